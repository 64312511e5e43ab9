"""The OFDM modem: its tables, and its synchronisation."""

import math

import numpy as np
import torch
from torch import Tensor

from ...signals import Samples
from ...signals.channels import compute_phasor
from ...signals.power import compute_sample_power
from ..framing import Framing
from ..framing.windows import Windows
from . import MIN_VALID_FRACTION, Acquisition
from .masks import mask_below
from .ofdm_demodulation import OfdmDemodulation
from .ofdm_flexible import MIN_FLEXIBLE_FRACTION, FlexibleDemodulation
from .ofdm_grid import ResourceGrid, find_symbol_starts, scatter_bins, select_bins
from .ofdm_pilots import MAX_QAM_POWER, mask_commonest_power, mask_unboosted_cells
from .ofdm_profile import OfdmProfile
from .ofdm_steady import SteadyOfdmDemodulation
from .ofdm_symbol_sync import estimate_symbol_delays, estimate_symbol_rotations
from .point_fit import PointFit, find_spectral_line, fit_points, raise_to_power
from .points import PointModem, Slicer

_NULL_RADIUS = 0.35  # of the half distance: a smaller cell is not in use
# The fraction of its decisions' loss that `ofdm_rx` loses in packets: at 0 dB, and more per dB.
_STOCK_LOSS_FRACTION = 0.17, 0.03  # measured with BPSK and QPSK carriers, at 1.5 to 6 dB
_MAX_TIMING_BLUR = 2.5  # samples by which a filter may shift the apparent start of a symbol
_SAME_LEVEL_RADIUS = 0.04  # a cell this near to a point is not of a channel at another power
# Of the half distance. QPSK's points are 0.31 of it from 256QAM's nearest.
_MAX_CELL_ERROR = 0.25


def _select_better_fit(first: PointFit, second: PointFit) -> tuple[PointFit, Tensor]:
    """Return each row's better fit, and `(rows, 1)`: whether that is the `second`."""
    scores = [each.inliers.sum(1) - 10 * each.residual for each in (first, second)]
    is_better = scores[1] > scores[0]
    fields = (
        torch.where(is_better.view(-1, *[1] * (a.ndim - 1)), b, a)
        for a, b in zip(first, second, strict=True)
    )
    return PointFit(*fields), is_better[:, None]


class OfdmModem(PointModem):
    """A gain of 1 gives each data cell unit power, and the signal about unit power."""

    profile: OfdmProfile
    switches_at_symbols, needs_masks_for_bursts = True, False
    carriers: Tensor  # of data, numbered from the centre
    pilot_carriers: Tensor  # the fixed ones
    bins: Tensor  # the same as FFT bins
    unused_bins: Tensor  # those that are neither data nor pilots

    def __init__(self, profile: OfdmProfile, framing: Framing, device: torch.device) -> None:
        super().__init__(profile, framing, device)
        self.symbol_count = framing.window_len // profile.symbol_len - 1
        self.points_per_symbol = len(profile.data_carriers)
        self.measures_gain = bool(profile.pilot_gain and profile.fixed_pilots)
        # Flanks and a filter's tails span the handover between two rows.
        self.shares_symbols = profile.layout.overlap > 1 or profile.filtered
        self.min_delay = -0.45 / profile.symbol_len
        self.cell_scale = math.sqrt(len(profile.active_carriers)) / profile.fft_len
        carriers, is_unused = torch.tensor(profile.data_carriers), torch.ones(profile.fft_len)
        is_unused[list(profile.active_carriers)] = 0
        for name, tensor in (
            ("carriers", carriers),
            ("pilot_carriers", torch.tensor(profile.fixed_pilots, dtype=torch.long)),
            ("bins", carriers % profile.fft_len),
            ("unused_bins", is_unused.nonzero()[:, 0]),
        ):
            self.register_buffer(name, tensor.to(device))

    def build_grid(
        self, windows: Windows, delay: Tensor | None = None, is_regular: bool = False
    ) -> ResourceGrid:
        """Return the grid whose first symbol starts at the `(rows, 1)` `delay` in samples.

        Without `delay`, the signal gives the timing. So it does for an irregular layout, unless
        `is_regular` takes the symbols as equally spaced.
        """
        profile, layout, baseband = self.profile, self.profile.layout, windows.baseband
        is_regular |= not layout.is_irregular
        fraction = torch.zeros_like(windows.level) if delay is None else delay - delay.round()
        is_predicted = delay is not None and is_regular
        start = delay.round().long() if is_predicted else layout.estimate_start(baseband)  # type: ignore[union-attr]
        starts = start + layout.symbol_len * torch.arange(self.symbol_count, device=start.device)
        if not (is_regular or profile.filtered):
            starts = find_symbol_starts(layout, baseband, starts)
        grid = ResourceGrid(layout, baseband, starts, profile.preamble_len)
        if profile.filtered and layout.max_extension_len:  # no prefix recurs exactly
            delays, quarters = estimate_symbol_delays(
                self._equalise_grid(grid, fraction),
                self.bins,
                profile.fft_len,
                layout.max_extension_len,
                has_fraction=delay is None,
            )
            grid = ResourceGrid(layout, baseband, starts + delays, profile.preamble_len)
            fraction = fraction + quarters
        if profile.symbol_phases:
            grid.remove_rotations(estimate_symbol_rotations(self._equalise_grid(grid, fraction)))
        return grid

    def _equalise_grid(self, grid: ResourceGrid, fractional_delay: Tensor) -> Tensor:
        """Return the `(rows, symbols, data carriers)` cells, at a gain of 1."""
        return select_bins(grid.cells, self.bins).mul_(self.compute_equaliser(fractional_delay, 1))

    def measure_pilots(self, grid: ResourceGrid, fractional_delay: Tensor) -> Tensor:
        """Return the `(rows, 1)` fixed pilots' complex amplitude, up to a multiple of 90°.

        It is measured on the middle payload symbol.
        """
        ranks, rows = (
            grid.is_data.cumsum(1),
            torch.arange(len(grid.starts), device=self.bins.device),
        )
        cells = torch.fft.fft(grid.bodies[rows, (ranks < ranks[:, -1:] / 2).sum(1)])
        equaliser = self.compute_equaliser(fractional_delay, 1, self.pilot_carriers)[:, 0]
        pilots = select_bins(cells, self.pilot_carriers % self.profile.fft_len) * equaliser
        phase = raise_to_power(pilots.sgn(), 4).sum(1, keepdim=True).angle() / 4
        return torch.polar(compute_sample_power(pilots).mean(1, keepdim=True).sqrt(), phase)

    def measure_gain(self, grid: ResourceGrid, fractional_delay: Tensor) -> Tensor:
        """Return the `(rows, 1)` gain that the pilots give, up to a multiple of 90°."""
        assert self.profile.pilot_gain
        reference = self.profile.pilot_gain * self.profile.constellations[0].gain
        return self.measure_pilots(grid, fractional_delay) * (1 / reference)

    def compute_equaliser(
        self, fractional_delay: Tensor, gain: Tensor | float, carriers: Tensor | None = None
    ) -> Tensor:
        """Return the `(rows, 1, carriers)` factors from cells to points, by default for data."""
        carriers = self.carriers if carriers is None else carriers
        delay = fractional_delay + (self.profile.layout.fft_advance + self.profile.window_advance)
        slope = compute_phasor(delay * carriers / self.profile.fft_len)
        return (slope * (self.cell_scale / gain))[:, None]

    def mask_null_cells(self, values: Tensor) -> Tensor:
        """Return 1 for the cells that carry nothing, as at the end of a packet."""
        radius = _NULL_RADIUS * min(slicer.half_distance for slicer in self.slicers)
        return mask_below(compute_sample_power(values), radius**2)

    def demodulate_windows(
        self, windows: Windows, delay: Tensor, gain: Tensor, masked: bool = True
    ) -> OfdmDemodulation:
        if self.profile.flexible_grid:
            return FlexibleDemodulation(self, windows, delay, gain)
        return (OfdmDemodulation if masked else SteadyOfdmDemodulation)(self, windows, delay, gain)

    def list_claim_limits(self) -> list[tuple[int, float]]:
        """Return each slicer's index and the largest error power of a cell, the densest first."""

        def compute_limit(slicer: Slicer) -> float:
            return min(self.get_cell_limit(slicer), (_MAX_CELL_ERROR * slicer.half_distance) ** 2)

        return [(index, compute_limit(self.slicers[index])) for index in self.claim_order]

    def sample_cells(self, windows: Windows) -> tuple[ResourceGrid, Tensor, Tensor]:
        """Find the symbols by their prefixes. Return the grid, `values` and `present`.

        Those two are `(rows, symbols × data carriers)`, and `present` is 1 for the payload's cells.
        """
        grid = self.build_grid(windows)
        cells = self._equalise_grid(grid, torch.zeros(1, 1))
        power = compute_sample_power(cells)
        present = grid.is_data[..., None] * (power > 0.002 * power.mean(2, keepdim=True))
        return grid, cells.flatten(1), present.flatten(1).float()

    def estimate_fractional_delay(self, values: Tensor, present: Tensor, order: int) -> Tensor:
        """Return the `(rows, 1)` delay in samples, from the phase slope of `values ** order`."""
        fft_len, unit = self.profile.fft_len, values * (present / values.abs().amax(1, True))
        sums = raise_to_power(unit, order).unflatten(1, (self.symbol_count, -1)).sum(1)
        lines = scatter_bins(sums, self.carriers + fft_len // 2, fft_len)
        slope = find_spectral_line(lines, min(_MAX_TIMING_BLUR * order / fft_len, 0.5))[0]
        return slope[:, None] * (-fft_len / order)

    def remove_delay(self, values: Tensor, delay: Tensor) -> Tensor:
        """Remove the phase slope of a `(rows, 1)` `delay` in samples from `values`."""
        slope = compute_phasor(delay * self.carriers / self.profile.fft_len)[:, None]
        return (values.unflatten(1, (self.symbol_count, -1)) * slope).flatten(1)

    def _fit_cells(self, values: Tensor, present: Tensor, expected_gain: Tensor) -> PointFit:
        """In a flexible grid, fit the main allocation, without pilots and other channels."""
        count = self.symbol_count
        if not self.profile.flexible_grid:
            return fit_points(self.slicers, values, present, expected_gain, count)
        # One constellation at two powers would make the gain ambiguous.
        slicers = list({each.constellation: each for each in self.slicers[::-1]}.values())[::-1]

        def fit_subset(subset: Tensor) -> PointFit:
            fit = fit_points(slicers, values, subset, expected_gain, count)
            ratios = (fit.values.abs() / fit.points.abs()).masked_fill(fit.inliers == 0, torch.nan)
            level = ratios.nanmedian(1, keepdim=True).values.nan_to_num(1)
            errors = compute_sample_power(fit.values / level - fit.points)
            kept = present * mask_below(errors, _SAME_LEVEL_RADIUS**2)
            return fit_points(slicers, values, kept, fit.gain.abs()[:, None] * level, count)

        # The gain search starts from the largest cells, which must therefore be no pilots.
        return _select_better_fit(
            fit_subset(mask_unboosted_cells(values, present, MAX_QAM_POWER)),
            fit_subset(mask_commonest_power(values, present)),
        )[0]

    def acquire_sync(
        self, windows: Windows, expected_gain: Tensor, search_frequency: bool
    ) -> Acquisition:
        profile, count, layout = self.profile, self.symbol_count, self.profile.layout
        frequency = torch.zeros(len(windows), dtype=torch.float64)
        if search_frequency:
            frequency = layout.estimate_frequency(windows.baseband).double()
            carrier = torch.stack([frequency, 0 * frequency], 1)
            carrier = carrier if windows.carrier is None else carrier + windows.carrier
            windows = Windows(windows.raw, windows.framing, windows.edges, carrier, windows.level)
        grid, values, present = self.sample_cells(windows)
        delay = torch.zeros(len(windows), 1)

        def fit_at_delay(delay: Tensor) -> PointFit:
            expected = self.measure_gain(grid, delay) if self.measures_gain else expected_gain
            aligned = self.remove_delay(values, delay) if profile.filtered else values
            return self._fit_cells(aligned, present, expected)

        fit = fit_at_delay(delay)
        if profile.filtered:  # the symbols may then start between two samples
            order = self.slicers[0].constellation.line_order
            estimate = self.estimate_fractional_delay(values, present, order)
            for candidate in (estimate, estimate.round()):
                fit, is_better = _select_better_fit(fit, fit_at_delay(candidate))
                delay = torch.where(is_better, candidate, delay)
        min_fraction = MIN_FLEXIBLE_FRACTION if profile.flexible_grid else MIN_VALID_FRACTION
        is_locked = fit.inliers.sum(1) > (min_fraction * present.sum(1)).clamp_min(1)
        if self.measures_gain:  # the payload may have a constellation that is not listed yet
            gain = torch.where(is_locked, fit.gain, self.measure_gain(grid, delay)[:, 0])
            fit = fit._replace(
                gain=gain, frequency=fit.frequency * is_locked, chirp=fit.chirp * is_locked
            )
            is_locked = present.any(1)
        start = grid.starts[:, 0] + delay[:, 0]
        # The fit's phase refers to the middle of its symbols, and the gain to that of the window.
        lag = start + (count + 1) / 2 * layout.symbol_len - windows.framing.window_len / 2
        residual_frequency = fit.frequency / layout.symbol_len
        return Acquisition(
            is_locked,
            start / layout.symbol_len,
            fit.resolve_gain() * compute_phasor(-residual_frequency * lag),
            frequency + residual_frequency,
            fit.chirp / layout.symbol_len**2,
            fit.residual,
            fit.labels,
            fit.alphabet_size,
        )

    def generate_signal(self, rng: np.random.Generator, row_count: int) -> Samples:
        profile, cp_len = self.profile, self.profile.layout.cp_len
        constellation, gain = profile.constellations[0]
        cells = np.zeros((row_count, self.symbol_count + 2, profile.fft_len), complex)
        shape = *cells.shape[:2], len(profile.active_carriers)
        cells[..., profile.active_carriers] = gain * rng.choice(constellation.points, shape)
        bodies = np.roll(np.fft.ifft(cells), profile.window_advance, 2) / self.cell_scale
        samples = np.concatenate([bodies[..., -cp_len:], bodies], 2).reshape(row_count, -1)
        return samples[:, : self.framing.window_len].astype(np.complex64)

    def convert_reported_loss(self, loss_db: Tensor) -> Tensor:
        """`ofdm_rx` loses most of its packets to its synchronisation, which offsets leave alone."""
        if not (self.profile.has_sync_words and self.slicers[0].constellation.is_psk):
            return loss_db
        return loss_db * (_STOCK_LOSS_FRACTION[0] + _STOCK_LOSS_FRACTION[1] * loss_db).clamp_max(1)
