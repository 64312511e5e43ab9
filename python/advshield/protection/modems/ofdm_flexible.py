"""Cell-by-cell verification of a scheduled OFDM grid, as in LTE, NR and DVB-T."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from ...signals.power import compute_frame_energy, compute_sample_power
from .masks import compute_moving_average, dilate_mask, mask_below
from .ofdm_demodulation import OfdmDemodulation, Verification
from .ofdm_grid import select_bins
from .ofdm_pilots import classify_cell_phases, mask_sequence_pilots
from .points import Decisions

MIN_FLEXIBLE_FRACTION = 0.3  # of the used cells, for a window to verify
MIN_IDENTIFIED_CELLS = 24  # fewer give no evidence of their constellation
# An allocation has a span of carriers of which most used cells, and at least 4, are on its points.
_SPAN, _MIN_SPAN_FRACTION, _MIN_SPAN_COUNT = 9, 0.7, 3.5
# Cells of no listed constellation that a symbol may have. Control channels and pilots are QPSK at
# a power of their own; the other limit is for the ends of a synchronisation sequence.
_MAX_QPSK_FRACTION, _MAX_OTHER_COUNT = 0.25, 8
_MIN_TYPICAL_LOAD = 0.7  # of the cells; the offsets' gain is calibrated on a full grid
_MIN_CARRIER_POWER = 0.01  # of a data cell's


def fill_carrier_range(carriers: Iterable[int]) -> tuple[int, ...]:
    """Return all carriers from the lowest of `carriers` to the highest, without an unused DC."""
    used = set(carriers)
    return tuple(n for n in range(min(used), max(used) + 1) if n or n in used)


class FlexibleDemodulation(OfdmDemodulation):
    """A symbol may hold several allocations, each with a constellation and a power of its own."""

    def _claim_cells(self, candidates: Tensor) -> Tensor:
        """Set `parts` from the `(symbols, carriers)` `candidates`. Return those near any point."""
        modem, values = self.modem, self.values
        self.parts = [Decisions(slicer, *slicer.decide_points(values)) for slicer in modem.slicers]
        min_density = _MIN_SPAN_FRACTION * compute_moving_average(candidates, _SPAN)
        min_density = min_density.clamp_min(_MIN_SPAN_COUNT / _SPAN)
        available, is_near_any = candidates, torch.zeros_like(candidates)
        for index, limit in modem.list_claim_limits():
            part = self.parts[index]
            near = mask_below(compute_sample_power(values - part.points), limit)
            near = near.view_as(candidates) * available
            cores = mask_below(min_density, compute_moving_average(near, _SPAN))
            claimed = near * dilate_mask(cores, _SPAN)
            part.weights = claimed.view_as(values)
            available, is_near_any = available - claimed, is_near_any.maximum(near)
        return is_near_any

    def _verify_cells(self) -> Verification:
        """Set `parts` and `unclaimed`, at the predicted gain: a pull-in would merge two powers."""
        self._equalise_cells()
        self._cell_power_gain = compute_sample_power(self._equaliser[..., :1])
        profile, is_data = self.modem.profile, self.grid.is_data
        cells = self.to_grid(self.values).flatten(0, 1)
        used = (1 - self.modem.mask_null_cells(cells)) * is_data.reshape(-1, 1)
        pilots = used * mask_sequence_pilots(
            cells, profile.pilot_recurrence, profile.pilot_spacings
        )
        is_near = self._claim_cells(used - pilots)
        is_signal, is_diagonal = classify_cell_phases(cells)
        unknown = (used - pilots - is_near) * ~is_signal
        self._release_guard_cells(unknown * ~is_diagonal)
        used_counts, pilot_counts, unknown_counts, qpsk_counts = (
            mask.sum(1).view_as(is_data) for mask in (used, pilots, unknown, unknown * is_diagonal)
        )
        is_explained = (
            is_data
            * (qpsk_counts <= _MAX_QPSK_FRACTION * cells.shape[1])
            * (unknown_counts - qpsk_counts <= _MAX_OTHER_COUNT)
            * (self._measure_unused_cells().amax(2) < _MIN_CARRIER_POWER)
        )
        unclaimed = (used - pilots - self.weights.view_as(used)) * ~is_signal
        self.unclaimed = (unclaimed * (1 - is_explained.reshape(-1, 1))).view_as(self.values)
        ratio = (torch.linalg.vecdot(self.points, self.values)[:, None] + 1e-6) / (
            compute_frame_energy(self.points) + 1e-6
        )
        known_count = self.weights.sum(1) + pilot_counts.sum(1)
        is_verified = known_count > MIN_FLEXIBLE_FRACTION * used_counts.sum(1)
        return Verification(
            ratio,
            is_explained,
            is_verified,
            torch.zeros_like(is_verified),
            self._measure_unused_energy(is_explained),
            self._count_symbols()[1],
        )

    def _measure_unused_cells(self) -> Tensor:
        """Return the power of the unlisted carriers' cells over a data cell's, after one zero."""
        cells = select_bins(self.grid.cells, self.modem.unused_bins)
        power = compute_sample_power(cells) * self._cell_power_gain * self.grid.is_data[..., None]
        return torch.nn.functional.pad(power, (1, 0))

    def list_extended_carriers(self) -> tuple[int, ...]:
        """Return the occupied carriers with those that the first row adds; none if it adds none."""
        profile, half = self.modem.profile, self.modem.profile.fft_len // 2
        is_active = self._measure_unused_cells()[0, 1:-1, 1:].amax(0) >= _MIN_CARRIER_POWER
        added = (self.modem.unused_bins[is_active].numpy() + half) % profile.fft_len - half
        if not len(added):
            return ()
        return fill_carrier_range(np.r_[added, profile.occupied_carriers].tolist())

    def count_loaded_cells(self, part: Decisions) -> Tensor:
        assert part.weights is not None
        return self.to_grid(part.weights).sum(2, keepdim=True).clamp_min(1)

    def _has_typical_payload(self) -> Tensor:
        cell_count = self.grid.is_data.sum(1) * len(self.modem.bins)
        is_loaded = self._count_symbols()[0] > _MIN_TYPICAL_LOAD * cell_count
        return is_loaded & super()._has_typical_payload()
