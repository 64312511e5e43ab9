"""Recognition of OFDM pilots that move between symbols, from the cells alone."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

from ...signals.power import compute_sample_power
from .masks import compute_moving_average, mask_below, reduce_runs

# Power over the mean: no cell of QPSK exceeds the first, and none of 256QAM the second.
MAX_QPSK_POWER, MAX_QAM_POWER = 1.3, 2.7
_CHECK_COUNT = 25  # consecutive parity checks; random cells pass them once in 2 ** 25
# In bits: the period of the pattern that a phase rotation or a cover code adds.
_SIGN_PERIOD = 4
_MIN_CHANGE_FRACTION = 0.2  # of the bits, over that period; a Gold sequence has about 0.5
_POWER_BIN_COUNT = 512
_MAX_ANGLE_ERROR = 0.03  # radians from an axis or a diagonal
_MAX_POWER_STEP = 0.02  # between adjacent cells of a constant-amplitude sequence


def _mask_recurrence(bits: Tensor, lags: Sequence[int]) -> Tensor:
    """Return 1 for the uint8 `(bits, sequences)` `bits` in a run that obeys the recurrence."""
    changes = bits[_SIGN_PERIOD:] ^ bits[:-_SIGN_PERIOD]
    order, length = max(lags), len(changes)
    failures = reduce(torch.bitwise_xor, (changes[order - n : length - n] for n in (0, *lags)))
    # A constant payload obeys any recurrence.
    change_counts = reduce_runs(changes.short(), order + _CHECK_COUNT, torch.add, 0)
    varies = change_counts.gt_(int(_MIN_CHANGE_FRACTION * (order + _CHECK_COUNT))).byte()
    starts_run = varies & ~reduce_runs(failures, _CHECK_COUNT, torch.bitwise_or, 0)
    run_len = order + _SIGN_PERIOD + _CHECK_COUNT
    padded = functional.pad(starts_run, (0, 0, run_len - 1, run_len - 1))
    return reduce_runs(padded, run_len, torch.bitwise_or, 0)


def mask_sequence_pilots(cells: Tensor, lags: Sequence[int], spacings: Sequence[int]) -> Tensor:
    """Return which of `(symbols, carriers)` `cells` are QPSK pilots from a shift register.

    Such pilots lie on a comb with one of `spacings`. Their sign bits, I then Q, are each the XOR of
    the bits `lags` earlier. That holds for any seed, so no cell identity or slot number is needed.
    """
    if not spacings:
        return torch.zeros_like(cells, dtype=torch.bool)
    # With the symbols on the last axis, each operation has long contiguous rows.
    signs = torch.view_as_real(cells).signbit().view(torch.uint8).flatten(1).T.contiguous()
    signs, carrier_count = signs.unflatten(0, (-1, 2)), cells.shape[1]
    is_pilot = torch.zeros_like(signs[:, 0])
    for spacing in spacings:
        padded = functional.pad(signs, (0, 0, 0, 0, 0, -carrier_count % spacing))
        combs = padded.unflatten(0, (-1, spacing)).transpose(1, 2).flatten(2)
        if 2 * len(combs) < max(lags) + _SIGN_PERIOD + _CHECK_COUNT:
            continue
        for bits in (combs, combs.flip(1)):  # a rotation by 90° swaps I and Q
            found = _mask_recurrence(bits.flatten(0, 1), lags)
            is_pilot |= (found[::2] & found[1::2]).view(-1, len(cells))[:carrier_count]
    return is_pilot.T.contiguous().view(torch.bool)


def mask_unboosted_cells(values: Tensor, present: Tensor, max_ratio: float) -> Tensor:
    """Return `(rows, cells)` `present`, without cells above `max_ratio` times the mean power."""
    power = compute_sample_power(values) * present
    limit = max_ratio * power.sum(1, keepdim=True) / present.sum(1, keepdim=True).clamp_min(1)
    return present * mask_below(power, limit)


def mask_commonest_power(values: Tensor, present: Tensor) -> Tensor:
    """Return `(rows, cells)` `present`, with only the cells of each row's commonest power."""
    power = compute_sample_power(values)
    mean = (power * present).sum(1, keepdim=True) / present.sum(1, keepdim=True).clamp_min(1)
    bins = (power / (mean * _MAX_POWER_STEP)).long().clamp(0, _POWER_BIN_COUNT - 1)
    counts = present.new_zeros(len(values), _POWER_BIN_COUNT).scatter_add_(1, bins, present)
    commonest = compute_moving_average(counts, 3).argmax(1, keepdim=True)
    return present * ((bins - commonest).abs() <= 1)


def classify_cell_phases(cells: Tensor) -> tuple[Tensor, Tensor]:
    """Return two masks of `(symbols, carriers)` `cells`: non-QAM signals, and the diagonals.

    The first has BPSK pilots, which lie on an axis, and Zadoff-Chu sequences, whose amplitude is
    constant. QPSK at any power lies on the diagonals.
    """
    real, imag = cells.real.square(), cells.imag.square()
    power = real + imag
    is_on_axis = real.minimum(imag) < _MAX_ANGLE_ERROR**2 * power
    is_diagonal = (real - imag).abs() < 2 * _MAX_ANGLE_ERROR * power
    is_constant = ((power - power.roll(1, 1)).abs() < _MAX_POWER_STEP * power).float()
    in_sequence = (compute_moving_average(is_constant, 5) > 0.7) & ~is_diagonal
    return is_on_axis | in_sequence, is_diagonal
