"""Finding the values that are points of a constellation."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ...signals import Samples
from ..constellation import Array
from ..modems.points import Decisions, Slicer, gather_table_entries

POINT_TOLERANCE = 0.02  # of half the minimum distance, in each of I and Q
_CHUNK_LEN = 1 << 14  # values whose intermediate results fit in the CPU's cache


class PointMatcher:
    """A slicer for values that are on a point or are not used. It takes half the time."""

    def __init__(self, slicer: Slicer) -> None:
        self._points, self._tolerance = (
            slicer.points.numpy(),
            POINT_TOLERANCE * slicer.half_distance,
        )
        self._scale = np.float32(120 / float(torch.view_as_real(slicer.points).abs().max()))
        # I and Q are truncated to 8 bits each, and index the slicer's decisions as a pair.
        levels = np.arange(1 << 16, dtype=np.uint16).view(np.int8).astype(np.float32)
        centres = ((levels + np.sign(levels) / 2) / self._scale).view(np.complex64)
        self._decisions = slicer.decide_points(torch.from_numpy(centres))[0].numpy()

    def match_points(self, values: Samples) -> tuple[Array, Array]:
        """Return the int32 indices for `(rows, symbols)` values, and which are on their point."""
        indices, mask = np.empty(values.shape, np.int32), np.empty(values.shape, bool)
        step = -(-_CHUNK_LEN // values.shape[1])
        with np.errstate(all="ignore"):  # a value that overflows matches no point
            for rows in (slice(row, row + step) for row in range(0, len(values), step)):
                components = values[rows].view(np.float32)
                levels = (components * self._scale).astype(np.int8)
                self._decisions.take(levels.view(np.uint16), out=indices[rows], mode="wrap")
                errors = self._points.take(indices[rows], mode="wrap").view(np.float32)
                errors -= components
                is_near = np.abs(errors, out=errors) < self._tolerance
                # Comparing I and Q as one 16-bit pair is several times faster than a reduction.
                np.equal(is_near.view(np.uint16), 0x101, out=mask[rows])
        return indices, mask


class MatchedDecisions(Decisions):
    """Decisions whose `points` are looked up on demand; the linear tables need only indices."""

    def __init__(self, slicer: Slicer, indices: Tensor, weights: Tensor | None = None) -> None:
        self.slicer, self.indices, self.weights = slicer, indices, weights

    @cached_property
    def points(self) -> Tensor:  # type: ignore[override]
        """`(rows, symbols)`: the point of each index."""
        return gather_table_entries(self.slicer.points, self.indices)
