"""Constellations, each normalised to a mean power of 1."""

import numpy as np
import numpy.typing as npt

Points = npt.NDArray[np.complex128]

# Maps the order to (column_count, row_count).
_GRID_SHAPES = {8: (4, 2), 32: (6, 6), 128: (12, 12), 512: (24, 24)}


def _normalise_power(points: npt.ArrayLike) -> Points:
    constellation = np.asarray(points, complex).ravel()
    return constellation / np.sqrt(np.mean(np.abs(constellation) ** 2))


def _make_odd_levels(count: int) -> npt.NDArray[np.int64]:
    return np.arange(1 - count, count, 2)


def make_psk_points(order: int) -> Points:
    """Return `order` points evenly spaced on the unit circle."""
    return _normalise_power(np.exp(2j * np.pi * np.arange(order) / order))


def make_pam_points(order: int) -> Points:
    """Return `order` bipolar levels on the real axis."""
    return _normalise_power(_make_odd_levels(order))


def make_qam_points(order: int) -> Points:
    """Return a square QAM grid; a 4 by 2 rectangle for order 8, and a cross for 32, 128 and 512."""
    column_count, row_count = _GRID_SHAPES.get(order, (round(order**0.5),) * 2)
    grid = (_make_odd_levels(column_count)[:, None] + 1j * _make_odd_levels(row_count)).ravel()
    indices_corners_last = np.argsort(
        np.minimum(np.abs(grid.real), np.abs(grid.imag)), kind="stable"
    )
    return _normalise_power(grid[np.sort(indices_corners_last[:order])])


def make_apsk_points(rings: dict[int, float]) -> Points:
    """Return concentric rings of points. `rings` maps each ring's point count to its radius."""
    return _normalise_power(
        np.concatenate(
            [
                radius * make_psk_points(point_count) * np.exp(1j * np.pi / point_count)
                for point_count, radius in rings.items()
            ]
        )
    )


def make_ook_points() -> Points:
    """Return the two points of on-off keying."""
    return _normalise_power([0, 1])
