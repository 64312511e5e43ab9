"""The delay and the phase of each OFDM symbol, from the fourth power of its QAM cells."""

import torch
from torch import Tensor

from ...signals.power import compute_sample_power, scale_to_unit_peak
from .masks import compute_moving_average
from .ofdm_grid import scatter_bins
from .point_fit import raise_to_power

_ORDER = 4  # at which square QAM has a mean
# At the largest delay. A symbol with only a comb of pilots fits several, and takes the least.
_DELAY_PENALTY = 0.1
_PHASE_STEP, _PHASE_BIN_COUNT = 0.04, 32  # of the histogram of the fourth powers' phases
_MIN_RAISED_POWER = 1e-10  # at unit peak; it leaves out the empty cells


def _raise_cells(cells: Tensor) -> Tensor:
    return raise_to_power(scale_to_unit_peak(cells)[0], _ORDER)


def estimate_symbol_delays(
    cells: Tensor, bins: Tensor, fft_len: int, max_delay: int, *, has_fraction: bool
) -> tuple[Tensor, Tensor]:
    """Return the `(rows, symbols)` whole delays of `(rows, symbols, bins)` `cells`, in samples.

    Also return the `(rows, 1)` fraction of a sample that all share, to a quarter. It is 0 unless
    `has_fraction`.
    """
    lines = torch.fft.ifft(scatter_bins(_raise_cells(cells), bins, fft_len))
    steps = torch.arange(-_ORDER * max_delay, _ORDER * max_delay, device=cells.device)
    levels = compute_sample_power(lines.index_select(2, steps % fft_len))
    levels *= 1 - _DELAY_PENALTY * steps.abs() / (_ORDER * max_delay)
    peaks, delays = levels.unflatten(2, (-1, _ORDER)).max(2)
    quarters = peaks.sum(1, keepdim=True).argmax(2, keepdim=True) * has_fraction
    delays = delays.gather(2, quarters.expand(-1, cells.shape[1], 1))[..., 0]
    return delays - max_delay, quarters[..., 0] / _ORDER


def estimate_symbol_rotations(cells: Tensor) -> Tensor:
    """Return the `(rows, symbols)` unit phasors that rotate square QAM into `cells`, modulo 90°.

    The mean of the fourth powers is only near the diagonals' phase. The cells on the diagonals
    agree exactly, so the commonest phase near that mean is theirs.
    """
    raised = -_raise_cells(cells)
    mean_phases = raised.sum(2, keepdim=True).angle()
    errors = (raised.angle() - mean_phases + torch.pi) % (2 * torch.pi) - torch.pi
    is_present = (compute_sample_power(raised) > _MIN_RAISED_POWER).float()
    bins = (errors / _PHASE_STEP + _PHASE_BIN_COUNT / 2).long()
    is_present *= (bins >= 0) & (bins < _PHASE_BIN_COUNT)
    counts = is_present.new_zeros(*bins.shape[:2], _PHASE_BIN_COUNT)
    counts.scatter_add_(2, bins.clamp(0, _PHASE_BIN_COUNT - 1), is_present)
    commonest = compute_moving_average(counts.flatten(0, 1), 3).view_as(counts).argmax(2, True)
    weights = is_present * ((bins - commonest).abs() <= 1)
    angles = mean_phases[..., 0] + (errors * weights).sum(2) / weights.sum(2).clamp_min(1)
    return torch.polar(torch.ones_like(angles), angles / _ORDER)
