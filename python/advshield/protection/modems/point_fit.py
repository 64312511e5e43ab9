"""Acquisition of a constellation's gain, phase and frequency, for any payload."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...signals.channels import compute_phasor
from ...signals.power import compute_sample_power
from ..framing.windows import generate_oscillator
from .masks import mask_below
from .points import Slicer

_INLIER_RADIUS, _CAPTURE_RADIUS = 0.35, 0.7  # of the half distance; by chance 10% and 38% lie there
_REFERENCE_COUNT = 3  # parts of a window; any one of them may hold another signal
_PROBES_PER_ROW, _MIN_PROBES_PER_CALL = 36, 288
_MAX_HYPOTHESIS_COUNT = 64
SAME_GAIN = 0.03  # two magnitudes that differ by less than this fraction are one level
_SIGNIFICANCE = 5.0  # standard deviations, for a frequency error or a chirp to count
_PHASE_BIAS = 0.1  # of a symmetric rotation; usual phases such as 45° are then no tie
_MIN_PHASE_TERM = 2e-3  # radians at the window's ends


class PointFit(NamedTuple):
    """A phase polynomial around the middle of `(rows, steps, ...)` values, and their decisions."""

    gain: Tensor  # (rows,), complex
    frequency: Tensor  # (rows,), in cycles per step
    chirp: Tensor  # (rows,), its change per step
    values: Tensor  # (rows, symbols), corrected
    points: Tensor  # (rows, symbols)
    inliers: Tensor  # (rows, symbols): 1 near a point
    labels: Tensor  # (rows, symbols): the inliers' indices in the most used constellation, or -1
    alphabet_size: Tensor  # (rows,), of that constellation
    symmetry_order: Tensor  # (rows,): rotations by which the gain is ambiguous

    def resolve_gain(self, max_order: int = 0) -> Tensor:
        """Return the equivalent of `gain` whose phase is nearest to 0, whatever the payload.

        With `max_order`, only rotations by multiples of 1 / `max_order` cycles are equivalent.
        """
        order = self.symmetry_order.gcd(torch.tensor(max_order))
        steps = (self.gain.angle() / (2 * torch.pi) * order - _PHASE_BIAS).round()
        return self.gain * compute_phasor(-steps / order)

    @property
    def residual(self) -> Tensor:
        """`(rows,)`: the inliers' mean error power."""
        errors = compute_sample_power(self.values - self.points) * self.inliers
        return errors.sum(1) / self.inliers.sum(1).clamp_min(1)


def raise_to_power(values: Tensor, order: int) -> Tensor:
    """Return `values ** order` by squaring, which is many times faster for complex numbers."""
    if order == 1:
        return values
    half = raise_to_power(values * values, order // 2)
    return half * values if order % 2 else half


def find_spectral_line(values: Tensor, max_frequency: float) -> tuple[Tensor, Tensor]:
    """Return the `(rows,)` frequency and amplitude of the strongest line in ±`max_frequency`."""
    group = max(int(0.25 / max_frequency), 1)
    sums = values[:, : values.shape[1] // group * group].unflatten(1, (-1, group)).sum(2)
    size = 1 << (3 * sums.shape[1]).bit_length()
    levels = compute_sample_power(torch.fft.fft(sums, size)).sqrt()
    frequencies = torch.fft.fftfreq(size, group)
    best = (levels * (frequencies.abs() <= max_frequency)).argmax(1, keepdim=True)
    before, peak, after = levels.gather(1, (best + torch.arange(-1, 2)) % size).T
    vertex = (before - after) / (2 * (before - 2 * peak + after).clamp_max(-1e-30))
    return frequencies[best[:, 0]] + vertex.clamp(-1, 1) / (size * group), peak


@lru_cache(maxsize=64)
def _list_hypotheses(slicers: tuple[Slicer, ...]) -> Tensor:
    """Return the points that a large symbol could be, without those that differ by a symmetry."""
    symmetry = np.gcd.reduce([slicer.constellation.symmetry_order for slicer in slicers])
    lists = []
    for slicer in slicers:
        points = slicer.points.numpy()
        points = points[np.abs(points) > slicer.half_distance / 2]
        points = points[(np.angle(points) + 0.01) % (2 * np.pi) < 2 * np.pi / symmetry]
        lists.append(points[np.argsort(-np.abs(points))[:_MAX_HYPOTHESIS_COUNT]])
    return torch.from_numpy(np.concatenate(lists))


def decide_nearest(
    slicers: Sequence[Slicer], values: Tensor
) -> tuple[Tensor, list[Tensor], Tensor]:
    """Return the nearest points, each slicer's indices, and `(slicers, ...)` relative errors."""
    decisions = [slicer.decide_points(values) for slicer in slicers]
    errors = [
        compute_sample_power(values - points) * slicer.half_distance**-2
        for slicer, (_, points) in zip(slicers, decisions, strict=True)
    ]
    nearest, least = decisions[0][1], errors[0]
    for (_, points), error in zip(decisions[1:], errors[1:], strict=True):
        nearest, least = torch.where(error < least, points, nearest), least.minimum(error)
    return nearest, [indices for indices, _ in decisions], torch.stack([*errors, least])


def search_gain(
    slicers: Sequence[Slicer], values: Tensor, present: Tensor, expected: Tensor
) -> Tensor:
    """Return the `(rows, 1)` gain that puts most of some evenly spread symbols on points.

    Each hypothesis maps a large symbol onto one point, so the payload need not be random.
    """
    count = max(_PROBES_PER_ROW, _MIN_PROBES_PER_CALL // len(values)) // _REFERENCE_COUNT
    ranks = present.cumsum(1)
    # Irregular steps, or a periodic payload could show the same point in every probe.
    steps = torch.arange(count * _REFERENCE_COUNT)
    targets = (steps + steps * 0.618 % 1 + 1e-3) / (len(steps) + 0.01) * ranks[:, -1:]
    probes = values.gather(1, torch.searchsorted(ranks, targets).clamp_max(values.shape[1] - 1))
    groups = probes.unflatten(1, (_REFERENCE_COUNT, count))
    references = groups.gather(2, compute_sample_power(groups).argmax(2, keepdim=True))
    gains = (references / _list_hypotheses(tuple(slicers))).flatten(1)
    if expected.is_complex():
        gains, expected = torch.cat([expected, 1j * expected], 1), expected.abs()
    errors = decide_nearest(slicers, probes[:, None] * (1 / gains)[..., None])[2][-1]
    magnitudes = gains.abs()
    scores = mask_below(errors, _INLIER_RADIUS**2).sum(2)
    scores += 0.5 * ((magnitudes - expected).abs() < SAME_GAIN * expected)
    scores -= 0.4 * magnitudes / magnitudes.amax(1, keepdim=True).clamp_min(1e-30)
    gain = gains.gather(1, scores.argmax(1, keepdim=True))
    return torch.where(gain.abs() > 1e-12, gain, 1)


def mask_captured(slicers: Sequence[Slicer], values: Tensor) -> Tensor:
    """Return 1 for the `values` that are near enough to a point for `refine_gain` to use them."""
    return mask_below(decide_nearest(slicers, values)[2][-1], _CAPTURE_RADIUS**2)


def _fit_phase(phase_errors: Tensor, weights: Tensor, basis: Tensor, variance: Tensor) -> Tensor:
    """Return `(rows, 3)` least-squares coefficients of `basis`, with insignificant ones at zero."""
    products = (basis[:, :, None] * basis[:, None]).flatten(1)
    # NumPy has the lower overhead per call, but its solvers leave OpenBLAS's threads spinning.
    normal = (weights.double() @ products).numpy().reshape(-1, 3, 3) + 1e-9 * np.eye(3)
    right, noise = phase_errors.double() @ basis, _SIGNIFICANCE**2 * variance.numpy()
    for term in (2, 1):
        inverse = torch.linalg.inv(torch.from_numpy(normal)).numpy()[:, term]
        threshold = np.maximum(noise * inverse[:, term], _MIN_PHASE_TERM**2)
        normal[:, term, term] += 1e12 * ((inverse * right.numpy()).sum(1) ** 2 < threshold)
    return torch.linalg.solve(torch.from_numpy(normal), right)


def fit_points(
    slicers: Sequence[Slicer],
    values: Tensor,
    present: Tensor,
    expected_gain: Tensor,
    step_count: int | None = None,
) -> PointFit:
    """Lock `(rows, symbols)` `values` to the constellations, where `present` is 1.

    The symbols form `step_count` equal steps in time, by default one each. Among gains that fit
    equally well it takes the `(rows, 1)` magnitude `expected_gain`, else the smallest, whose
    decision regions are the narrowest. A complex `expected_gain` is known up to a multiple of 90°.
    """
    gain = search_gain(slicers, values, present, expected_gain)
    return refine_gain(slicers, values, present, gain, step_count)


def refine_gain(
    slicers: Sequence[Slicer], values: Tensor, present: Tensor, gain: Tensor, step_count: int | None
) -> PointFit:
    """Continue `fit_points` from the `(rows, 1)` result of `search_gain`."""
    step_count = step_count or values.shape[1]
    half = step_count / 2
    time = torch.arange(step_count, dtype=torch.float64) / half - 1
    basis = torch.stack([torch.ones_like(time), time, time.square()], 1)
    corrected = values * (1 / gain)
    terms = torch.zeros(len(values), 2, dtype=torch.float64)
    for iteration in range(4):
        points, indices, errors = decide_nearest(slicers, corrected)
        if iteration == 3:
            break
        radius = _CAPTURE_RADIUS if iteration == 0 else _INLIER_RADIUS
        used = points * (present * mask_below(errors[-1], radius**2))
        cross = (corrected * used.conj_physical()).unflatten(1, (step_count, -1)).sum(2)
        weights = compute_sample_power(used).unflatten(1, (step_count, -1)).sum(2)
        total = weights.sum(1).clamp_min(1e-6)
        magnitude = ((cross.real.sum(1) + 1e-6) / total)[:, None]
        variance = (cross.real - magnitude * weights).square().sum(1) / total
        step = _fit_phase(cross.imag, weights, basis, variance)
        if step.abs().max() < _MIN_PHASE_TERM and (magnitude - 1).abs().max() < _MIN_PHASE_TERM:
            gain = gain * magnitude * compute_phasor(step[:, :1] / (2 * torch.pi))
            break
        gain, terms = (
            gain * magnitude * compute_phasor(step[:, :1] / (2 * torch.pi)),
            terms + step[:, 1:],
        )
        corrected = values * (1 / gain)
        if terms.any():
            frequency, chirp = (
                terms[:, :1] / (2 * torch.pi * half),
                terms[:, 1:] / (torch.pi * half**2),
            )
            oscillator = generate_oscillator(-frequency, step_count, half, -chirp)
            corrected = (corrected.unflatten(1, (step_count, -1)) * oscillator[..., None]).flatten(
                1
            )
    inliers = mask_below(errors, _INLIER_RADIUS**2) * present
    best = inliers[:-1].sum(2).argmax(0)
    rows = torch.arange(len(values))
    labels = (torch.stack(indices)[best, rows] + 1) * inliers[best, rows].int() - 1
    orders = torch.tensor([slicer.constellation.symmetry_order for slicer in slicers])
    is_single = inliers[best, rows].sum(1) == inliers[-1].sum(1)
    return PointFit(
        gain[:, 0],
        terms[:, 0] / (2 * torch.pi * half),
        terms[:, 1] / (torch.pi * half**2),
        corrected,
        points,
        inliers[-1],
        labels,
        torch.tensor([len(slicer.points) for slicer in slicers])[best],
        torch.where(is_single, orders[best], int(np.gcd.reduce(orders.numpy()))),
    )
