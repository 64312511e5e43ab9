"""Estimation of the ring ratios of APSK, which satellite standards vary with the code rate."""

from collections.abc import Iterator

import numpy as np

from ...signals.constellations import make_psk_points
from ..constellation import Array, Constellation, get_constellation

# For each ring from the centre: its point count, its first point's phase in cycles, and a quantile
# of the magnitudes that lies in it even if a header at unit power takes a fifth of the symbols.
_LAYOUTS = {
    "16APSK": ((4, 1 / 8, 0.1), (12, 1 / 24, 0.7)),
    "32APSK": ((4, 1 / 8, 0.045), (12, 1 / 24, 0.27), (16, 0, 0.8)),
}
_RING_WIDTH = 0.04  # of the outer radius, on each side
_MIN_ON_RING_FRACTION = 0.75
_RING_RATIO_RANGE = 1.4, 4.0  # between adjacent rings
_SAME_POINT_RADIUS = 0.004


def fit_apsk_rings(magnitudes: Array) -> Iterator[Constellation]:
    """Yield APSK with the radii at which `magnitudes` gather, unless it is the named one."""
    for name, rings in _LAYOUTS.items():
        counts, phases, quantiles = zip(*rings, strict=True)
        rough = np.quantile(magnitudes, quantiles)
        is_on_ring = np.abs(magnitudes - rough[:, None]) < _RING_WIDTH * rough[-1]
        if is_on_ring.any(0).mean() < _MIN_ON_RING_FRACTION or not is_on_ring.any(1).all():
            continue
        radii = is_on_ring @ magnitudes / is_on_ring.sum(1)
        low, high = _RING_RATIO_RANGE
        if not np.all((low * radii[:-1] < radii[1:]) & (radii[1:] < high * radii[:-1])):
            continue
        points = [
            round(float(radius / radii[0]), 2) * np.exp(2j * np.pi * phase) * make_psk_points(count)
            for count, phase, radius in zip(counts, phases, radii, strict=True)
        ]
        fitted, named = Constellation(name, np.concatenate(points)), get_constellation(name)
        if named and named.find_nearest(fitted.points)[0].max() > _SAME_POINT_RADIUS:
            yield fitted
