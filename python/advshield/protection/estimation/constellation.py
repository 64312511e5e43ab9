"""Identification of the constellations in some symbols.

Symbols show only the points that the payload used, and the receiver slices against all of them. So
a constellation that the user has not stated needs evidence from the payload.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...signals.modulations import get_canonical_name
from ..constellation import (
    LINE_ORDERS,
    Array,
    Constellation,
    ScaledConstellation,
    get_constellation,
    list_constellation_names,
)
from ..modems import MAX_RESIDUAL
from ..modems.masks import dilate_mask, erode_mask
from ..modems.point_fit import PointFit, fit_points, mask_captured, refine_gain, search_gain
from ..modems.points import get_slicer
from . import Prior
from .apsk import fit_apsk_rings
from .payload import (
    PayloadEvidence,
    evaluate_payload,
    has_transitions_everywhere,
    is_rotating_pattern,
)

FULL_COVERAGE = 0.97  # of the symbols; a burst's cut pulses spoil a few
_MAX_PARTIAL_ORDER = 256  # a denser constellation fits parts of anything
_MIN_PSK_LINE = 0.3  # the carrier line of PSK has a strength of 1, and less under a chirp
_CLUSTER_RADII = 0.07, 0.02
_MAX_STRAY_FRACTION, _MIN_SYMBOLS_PER_POINT = 0.04, 6
# A residual above this power is data if its kurtosis is below that; complex Gaussian noise has 2.
_MIN_DATA_POWER, _MAX_DATA_KURTOSIS = 1e-4, 1.55
_MAX_ISI_LAG, _SYMBOLS_PER_LAG = 8, 24
_CPU = torch.device("cpu")

# Takes the order of a carrier line. Gives `(hypotheses, symbols)` values with the phase ramps that
# the line suggests removed, a parameter of each ramp, and the line's relative strength
# or 0 if it is not measured.
Derotator = Callable[[int], tuple[Tensor, Tensor, float]]


class Match(NamedTuple):
    """Constellations that explain the fraction `coverage` of the symbols, behind `ramp`."""

    constellations: tuple[ScaledConstellation, ...]
    coverage: float
    ramp: float
    fit: PointFit  # of the first constellation, in one row
    valid: Tensor  # (symbols,)
    evidence: PayloadEvidence


def has_structured_residual(
    values: Array, points: Array, is_valid: Array, novel_count: int
) -> bool:
    """Return whether the errors of `values` are data, as in a hierarchical constellation.

    ISI, I/Q imbalance, compression and DC follow from the points, so they do not count. A payload
    of few distinct n-grams, `novel_count`, gets few such terms, or they would explain anything.
    """
    errors = (values - points)[is_valid]
    power = np.abs(errors) ** 2
    if power.mean() < _MIN_DATA_POWER:
        return False
    lag_count = min(novel_count // _SYMBOLS_PER_LAG, _MAX_ISI_LAG)
    terms = [np.roll(points, lag) for lag in range(-lag_count, lag_count + 1)]
    terms += [points.conj(), points * np.abs(points) ** 2, np.ones_like(points)]
    basis = np.stack(terms, 1)[is_valid]
    unexplained = np.abs(errors - basis @ np.linalg.lstsq(basis, errors, rcond=1e-4)[0]) ** 2
    kurtosis = min(np.mean(x**2) / np.mean(x) ** 2 for x in (power, unexplained + 1e-12))
    is_large = unexplained.mean() > max(_MIN_DATA_POWER, 0.5 * power.mean())
    return bool(is_large and kurtosis < _MAX_DATA_KURTOSIS)


def cluster_points(symbols: Array, radius: float) -> Constellation | None:
    """Return the points at which unit-power `symbols` gather, if nearly all occur repeatedly."""
    points: list[complex] = []
    remaining, stray_count = symbols, 0
    while len(remaining):
        if (
            stray_count > _MAX_STRAY_FRACTION * len(symbols)
            or len(points) > len(symbols) / _MIN_SYMBOLS_PER_POINT
        ):
            return None
        is_near = np.abs(remaining - remaining[0]) < radius
        if is_near.sum() > 1:
            points.append(remaining[is_near].mean())
        else:
            stray_count += 1
        remaining = remaining[~is_near]
    if len(points) < 2:
        return None
    ring_count = 1 + np.count_nonzero(np.diff(np.sort(np.abs(points))) > 0.04)
    kind = "PSK" if ring_count == 1 else "APSK" if len(points) >= 8 * ring_count else "-point"
    found = Constellation(f"{len(points)}{kind}", np.array(points, complex), is_complete=False)
    return found if found.half_distance > radius / 2 else None


def _is_stationary(labels: Array) -> bool:
    """Bursts at other levels or phases can pass for one constellation, each in a part of it."""
    early, late = (set(half.tolist()) for half in np.array_split(labels[labels >= 0], 2))
    return len(early & late) > 0.8 * len(early | late)


@dataclass
class ConstellationSearch:
    """For symbols of which the `(symbols,)` mask `present` selects the payload.

    A match counts only within `run_len` consecutive ones, and needs `min_count` symbols in all.
    They form `step_count` steps in time. `accepts` filters known constellations, and `can_cluster`
    allows unknown ones. `restore_fit` removes errors that the demodulation itself has caused.
    """

    derotate: Derotator
    present: Tensor
    prior: Prior
    run_len: int
    min_count: float
    step_count: int | None = None
    accepts: Callable[[Constellation], bool] = lambda constellation: True
    can_cluster: bool = True
    restore_fit: Callable[[PointFit], PointFit] = lambda fit: fit

    def __post_init__(self) -> None:
        self.derotate = cache(self.derotate)

    def _mask_runs(self, is_near: Tensor) -> Tensor:
        """Keep the part of the mask `is_near` in runs of `run_len`, which a gap does not end."""
        matches = is_near * self.present
        cores = erode_mask(matches + 1 - self.present, self.run_len) * self.present
        return dilate_mask(cores, self.run_len) * matches

    def _fit_entries(self, entries: Sequence[ScaledConstellation], order: int) -> Match | None:
        variants, ramps, _ = self.derotate(order)
        slicers, present = [get_slicer(entry, _CPU) for entry in entries], self.present[None]
        presence = present.expand(variants.shape)
        gain = search_gain(slicers, variants, presence, torch.zeros(len(variants), 1))
        # Most candidates are wrong, and this rejects them in a quarter of the time of a fit.
        if self._mask_runs(mask_captured(slicers, variants / gain)).sum(1).max() < self.run_len:
            return None
        fit = refine_gain(slicers, variants, presence, gain, self.step_count)
        valid = self._mask_runs(fit.inliers)
        counts = valid.sum(1)
        # A wrong ramp can drag two constellations onto one, but not without a residual.
        least = fit.residual[counts >= counts.max() / 2].min()
        counts *= fit.residual <= (10 * least).clamp_min(1e-3)
        best = int((counts >= counts.max() - 2).int().argmax())  # the earlier ramp is the likelier
        if counts[best] < self.min_count:
            return None
        fit, is_valid = PointFit(*(x[best : best + 1] for x in fit)), valid[best].bool().numpy()
        if counts[best] < FULL_COVERAGE * present.sum():  # the other symbols have biased the fit
            variant, gain = variants[best : best + 1], fit.gain.abs()[:, None]
            fit = fit_points(slicers, variant, valid[best : best + 1], gain, self.step_count)
        fit = self.restore_fit(fit)._replace(labels=fit.labels.masked_fill(valid[best] == 0, -1))
        labels, values, points = fit.labels.numpy(), fit.values[0].numpy(), fit.points[0].numpy()
        evidence = evaluate_payload(labels, int(fit.alphabet_size))
        if not (evidence.varies and has_transitions_everywhere(labels[0])):
            return None
        if is_rotating_pattern(values[is_valid]):
            return None
        is_noisy = fit.residual > (MAX_RESIDUAL * min(e.half_distance for e in entries)) ** 2
        if is_noisy or has_structured_residual(
            values, points, is_valid, int(evidence.novel_count[0])
        ):
            return None
        coverage = float(counts[best] / self.present.sum())
        return Match(tuple(entries), coverage, float(ramps[best]), fit, valid[best], evidence)

    def _fit_constellation(self, constellation: Constellation) -> Match | None:
        return self._fit_entries([ScaledConstellation(constellation)], constellation.line_order)

    def _lacks_carrier_line(self, constellation: Constellation) -> bool:
        """Return whether the PSK `constellation` cannot explain all symbols, by a quick test."""
        return 0 < self.derotate(constellation.line_order)[2] < _MIN_PSK_LINE

    def _iterate_clusters(self) -> Iterator[Match]:
        order = max(LINE_ORDERS[:-2], key=lambda order: self.derotate(order)[2])
        interior = erode_mask(self.present[None], self.run_len)[0]  # silence is no point
        for radius in _CLUSTER_RADII if interior.any() else ():
            for variant in self.derotate(order)[0]:
                symbols = variant[interior > 0].numpy()
                found = cluster_points(symbols / np.sqrt(np.mean(np.abs(symbols) ** 2)), radius)
                match = found and self._fit_entries([ScaledConstellation(found)], order)
                if match and match.evidence.is_random and _is_stationary(match.fit.labels.numpy()):
                    yield match

    def _find_unstated(self) -> Match | None:
        """Prefer a complete constellation for all symbols, then one for a part, then a subset."""
        interior = erode_mask(self.present[None], 2 * self.run_len - 1)[0]  # without pulse tails
        interior = interior if interior.sum() > self.present.sum() / 2 else self.present
        magnitudes = self.derotate(1)[0][0, interior > 0].abs().sort().values
        margin = int((1 - FULL_COVERAGE) / 2 * len(magnitudes))
        depth = float(magnitudes[margin] / magnitudes[-1 - margin])
        known = [
            c for c in map(get_constellation, list_constellation_names()) if c and self.accepts(c)
        ]
        for fitted in filter(self.accepts, fit_apsk_rings(magnitudes.numpy())):
            names = [each.name for each in known]
            known.insert(names.index(fitted.name) if fitted.name in names else len(known), fitted)
        fit_once = cache(self._fit_constellation)
        subset = None
        for constellation in known:
            if np.abs(constellation.points).min() / constellation.radius > depth + 0.15:
                continue  # its amplitudes cannot span those of the symbols
            if constellation.is_psk and self._lacks_carrier_line(constellation):
                continue
            match = fit_once(constellation)
            if match and (match.coverage > FULL_COVERAGE or (match.valid >= interior).all()):
                if match.evidence.uses_alphabet:
                    return match
                subset = subset or (match if match.evidence.is_random else None)
        matches = (fit_once(c) for c in known if len(c) <= _MAX_PARTIAL_ORDER)
        if parts := [match for match in matches if match and match.evidence.uses_alphabet]:
            return max(parts, key=lambda match: round(match.coverage, 1))
        if self.can_cluster and (clustered := next(self._iterate_clusters(), None)):
            return clustered
        if not subset:
            return None
        points = subset.constellations[0].constellation
        incomplete = Constellation(points.name, points.points, is_complete=False)
        return subset._replace(constellations=(ScaledConstellation(incomplete),))

    def find_match(self) -> Match | None:
        """Return the best constellation. Stated or declared points bound the result."""
        if self.present.sum() < self.min_count:
            return None
        if stated := self.prior.fields.get("constellations"):
            ordered = sorted(
                (entry.constellation for entry in stated), key=lambda c: c.half_distance
            )
            return next(filter(None, map(self._fit_constellation, ordered)), None)
        declared = get_constellation(self.prior.modulation)
        bound = self._fit_constellation(declared) if declared else None
        if bound and bound.coverage > FULL_COVERAGE:
            return bound
        found = self._find_unstated()
        if not (found and declared):
            return found or bound
        points = found.constellations[0].constellation
        is_safe = (
            points.half_distance <= declared.half_distance
            or points.name == get_canonical_name(declared.name)
        )
        is_better = not bound or found.coverage > bound.coverage + 0.1
        return found if is_safe and is_better else bound


def identify_remainder(
    values: Tensor, unclaimed: Tensor, prior: Prior, run_len: int, step_count: int | None = None
) -> ScaledConstellation | None:
    """Return the constellation of the `unclaimed` ones among synchronised `(symbols,)` values."""
    search = ConstellationSearch(
        lambda order: (values[None], torch.zeros(1), 0.0),
        unclaimed,
        prior,
        run_len,
        max(run_len + 4, 0.0 if run_len > 1 else 0.4 * float(unclaimed.sum())),
        step_count,
        can_cluster=False,
    )
    match = search.find_match()
    if not match or abs(match.fit.frequency) > 1e-6:
        return None
    if not match.constellations[0].constellation.is_complete:
        return None
    gain = complex(match.fit.gain)
    return match.constellations[0]._replace(gain=complex(round(gain.real, 4), round(gain.imag, 4)))
