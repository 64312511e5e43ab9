"""The buffer that divides bursts of symbols into rows."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...signals import Samples
from ..constellation import Array


class SymbolRows(NamedTuple):
    """`(rows,)` stream offsets: of each row, and of the cells of its burst that have arrived.

    `is_closed` tells whether the burst ends there.
    """

    starts: Array
    burst_starts: Array
    burst_stops: Array
    is_closed: Array

    def select_rows(self, rows: slice) -> "SymbolRows":
        """Return some of the rows."""
        return SymbolRows(*(values[rows] for values in self))


class RowBuffer:
    """Rows start at a burst's first cell, so they do not depend on the sizes of the pushes.

    An incomplete row can be taken early. It then stays in the buffer, and is taken again with the
    cells that follow.
    """

    def __init__(self, row_len: int, margin: int) -> None:
        self._row_len, self._margin = row_len, margin
        self.row_offset = self.end_offset = 0  # of the first incomplete row, and of the stream
        self._burst_starts = np.zeros(1, np.int64)
        # It has a margin before `_first_offset`, and a window's length after `end_offset`.
        self._cells, self._first_offset = np.zeros(row_len + 3 * margin, np.complex64), 0

    def add_cells(self, cells: Samples, burst_starts: Array) -> None:
        """Append `cells`. `burst_starts` are stream offsets among them, or at their end."""
        kept = slice(
            self.row_offset - self._first_offset,
            self.end_offset - self._first_offset + self._margin,
        )
        padding = np.zeros(self._row_len + 2 * self._margin, np.complex64)
        self._cells = np.concatenate([self._cells[kept], cells, padding])
        self._first_offset, self.end_offset = self.row_offset, self.end_offset + len(cells)
        if len(burst_starts):
            self._burst_starts = np.union1d(self._burst_starts, burst_starts)

    def take_rows(self, with_incomplete: bool) -> tuple[SymbolRows, int]:
        """Return the complete rows, or all `with_incomplete`, and the offset at which they end."""
        row_len, burst_starts = self._row_len, self._burst_starts
        firsts = np.maximum(burst_starts, self.row_offset)
        stops = np.append(burst_starts[1:], self.end_offset)
        complete_count = max(self.end_offset - self._margin - firsts[-1], 0) // row_len
        self.row_offset = int(firsts[-1] + complete_count * row_len)
        counts = -(-(stops - firsts) // row_len)
        if not with_incomplete:
            counts[-1] = complete_count
        self._burst_starts = burst_starts[-1:]
        origins = np.repeat(firsts - row_len * (counts.cumsum() - counts), counts)
        starts = origins + row_len * np.arange(len(origins))
        is_closed = burst_starts < burst_starts[-1]
        rows = SymbolRows(starts, *(np.repeat(x, counts) for x in (burst_starts, stops, is_closed)))
        return rows, self.end_offset if with_incomplete else self.row_offset

    def get_windows(self, starts: Array) -> Samples:
        """Return the rows at `starts` with their margins. They are valid until `add_cells`."""
        windows = sliding_window_view(self._cells, self._row_len + 2 * self._margin, writeable=True)
        indices = starts - self._first_offset
        is_regular = (np.diff(indices) == self._row_len).all()
        return windows[slice(indices[0], indices[-1] + 1, self._row_len) if is_regular else indices]

    def get_cells(self, start: int, stop: int) -> Samples:
        """Return the cells between two stream offsets."""
        shift = self._margin - self._first_offset
        return self._cells[start + shift : stop + shift]
