"""The windows that `auto` refines, given how often refining has helped."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from ..constellation import Array

_MIN_ROW_COUNT = 96  # of a signal, which are all checked before any is skipped
_MIN_HELPED_FRACTION = 0.04  # below it, checking every window is not worth its time
_PROBE_PERIOD, _PROBE_ROW_COUNT = 4096, 8  # afterwards, so many rows of each period are checked
_MAX_SIGNAL_COUNT = 64


@dataclass
class _Record:
    """`checked_count` and `helped_count` cover about the last _MIN_ROW_COUNT checked rows."""

    checked_count: float = 0.0
    helped_count: float = 0.0
    skipped_count: int = 0

    @property
    def is_probing(self) -> bool:
        is_known = self.checked_count >= _MIN_ROW_COUNT
        return is_known and self.helped_count < _MIN_HELPED_FRACTION * self.checked_count


class RefinementProbe:
    """Checks only a few windows of a signal that is hidden without steps, or not hidden by them."""

    def __init__(self) -> None:
        self._records: dict[Hashable, _Record] = {}
        self._record = _Record()

    @property
    def is_probing(self) -> bool:
        """Whether most rows of the last signal are skipped."""
        return self._record.is_probing

    def select_rows(self, signal: Hashable, row_count: int) -> Array:
        """Return `(row_count,)`: whether to check each of the next rows of `signal`."""
        self._record = record = self._records.pop(signal, _Record())
        self._records[signal] = record
        if len(self._records) > _MAX_SIGNAL_COUNT:
            del self._records[next(iter(self._records))]
        if not record.is_probing:
            return np.ones(row_count, bool)
        positions = record.skipped_count + np.arange(row_count)
        record.skipped_count += row_count
        return positions % _PROBE_PERIOD >= _PROBE_PERIOD - _PROBE_ROW_COUNT

    def record_result(self, checked_count: int, helped_count: int) -> None:
        """Count rows of the last signal, of which steps have improved `helped_count`."""
        record = self._record
        total = record.checked_count + checked_count
        decay = min(_MIN_ROW_COUNT / max(total, 1), 1.0)
        record.checked_count = min(total, _MIN_ROW_COUNT)
        record.helped_count = (record.helped_count + helped_count) * decay
