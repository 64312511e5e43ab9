"""Constellations and the geometry of their decision regions."""

from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import torch
from scipy import optimize, spatial, special
from torch import Tensor

from ..signals.constellations import Points, make_qam_points
from ..signals.modulations import get_canonical_name, get_scheme, get_scoring_class
from ..signals.schemes import Linear
from .error_rate import (
    NO_BOUNDARY,
    compute_margin_loss_db,
    compute_required_snr_db,
    estimate_snr_db,
)

Array = npt.NDArray[Any]

LINE_ORDERS = (1, 2, 3, 4, 6, 8, 12, 16, 32, 64)  # powers of the symbols that may show a carrier
_NEIGHBOUR_COUNT = 8  # nearest points whose bisectors may bound a decision region
_CAPACITY_GAP_DB = 1.8  # LDPC and turbo codes work nearer to capacity, and Viterbi decoders further
_CAPACITY_DRAW_COUNT = 1024
_SAME_POINT_RADIUS = 0.1  # of the half distance
_NAMES = (
    *("BPSK", "OOK", "QPSK", "4PAM", "8PSK", "8QAM", "8PAM", "16PSK", "16QAM", "16PAM", "16APSK"),
    *("32PSK", "32QAM", "32APSK", "64PSK", "64QAM", "64APSK"),
    *(f"{order}QAM" for order in (128, 256, 512, 1024, 4096)),
)
_SAME_POINTS = {"DBPSK": "BPSK", "PI/2-BPSK": "BPSK", "D8PSK": "8PSK"}
_SAME_POINTS |= dict.fromkeys(("DQPSK", "OQPSK", "PI/4-DQPSK"), "QPSK")


def to_plane(points: Points) -> Array:
    """Return complex `points` as `(..., 2)` real coordinates."""
    return np.stack([points.real, points.imag], -1)


class Constellation:
    """`points`, scaled to unit mean power.

    One that is not `is_complete` holds only the points that a payload has used so far, so the
    receiver may have more decision boundaries than it shows.
    """

    def __init__(self, name: str, points: Points, is_complete: bool = True) -> None:
        self.name, self.is_complete = name, is_complete
        self.points: Points = points / np.sqrt(np.mean(np.abs(points) ** 2))
        self._key = name, is_complete, np.round(self.points, 6).tobytes()
        self._tree = spatial.KDTree(to_plane(self.points))
        self.half_distance = float(self._tree.query(self._tree.data, [2])[0].min() / 2)
        magnitudes = np.abs(self.points)
        self.radius, self.kurtosis = float(magnitudes.max()), float(np.mean(magnitudes**4))
        self.is_psk = bool(np.ptp(magnitudes) < 0.02)
        self.has_origin = bool(magnitudes.min() < 0.3 * self.half_distance)
        powers = self.points ** np.array(LINE_ORDERS)[:, None]
        strengths = np.abs(powers.mean(1)) ** 2 / np.mean(np.abs(powers) ** 2, 1)
        # The lowest power of the symbols that shows a strong carrier line.
        self.line_order = LINE_ORDERS[int(np.argmax(strengths > 0.4 * strengths.max()))]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constellation) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __len__(self) -> int:
        return len(self.points)

    def find_nearest(self, values: Points, count: int = 1) -> tuple[Array, Array]:
        """Return the distances from `values` to the `count` nearest points, and their indices."""
        return self._tree.query(to_plane(values), count)

    @cached_property
    def error_power(self) -> float:
        """The power of noise whose standard deviation reaches the nearest decision boundary."""
        return Linear(self.points).error_power

    @cached_property
    def boundaries(self) -> Points:
        """`(boundaries, points)`: the vector from each point to each side of its region."""
        neighbours = self.find_nearest(self.points, min(_NEIGHBOUR_COUNT + 1, len(self)))[1][:, 1:]
        vectors = (self.points[neighbours] - self.points[:, None]) / 2
        # A bisector is a side of the region if some position on it lies inside all the others.
        positions = vectors[..., None] * (1 + 1j * np.linspace(-3, 3, 25))
        is_outside = (positions[:, :, None] / vectors[:, None, :, None]).real > 0.97
        is_side = (is_outside.sum(2) == 1).any(2)
        if self.has_origin:  # an envelope detector bounds that point in all directions
            is_origin = np.abs(self.points) == np.abs(self.points).min()
            vectors = np.c_[vectors, vectors[:, :1] * 1j ** np.arange(1, 4)]
            is_side = np.c_[is_side, np.tile(is_origin, (3, 1)).T]
        order = np.argsort(~is_side, 1, kind="stable")[:, : is_side.sum(1).max()]
        return np.take_along_axis(np.where(is_side, vectors, NO_BOUNDARY), order, 1).T

    def compute_boundary_distance(self, directions: Points) -> Array:
        """Return the distance to a boundary along each of `(count, points)` unit `directions`."""
        progress = (directions[:, None] / self.boundaries).real.max(1)
        return 1 / np.maximum(progress, 1 / NO_BOUNDARY)

    def _compute_margins(self, offsets: Points) -> Tensor:
        sides = self.boundaries[..., None]
        margins = np.abs(sides) * (1 - (offsets / sides).real)
        return torch.from_numpy(margins.reshape(len(sides), 1, -1)).float()

    def compute_required_snr_db(self, offsets: Points) -> float:
        """Return the Es/N0 for an ideal receiver, given `(points, choices)` symbol offsets."""
        margins = self._compute_margins(offsets)
        snr_db = estimate_snr_db(float(margins.min()))
        for _ in range(3):
            snr_db = compute_required_snr_db(margins, torch.ones_like(margins[0]), snr_db)
        return float(snr_db)

    def compute_loss_db(self, offsets: Points, code_rate: float | None) -> float:
        """Return the rise in the required Es/N0 that `offsets` cause at `code_rate`."""
        if not (gain_db := self.compute_coding_gain_db(code_rate)):
            return self.compute_required_snr_db(offsets) - self.clean_snr_db
        margins, clean = map(self._compute_margins, (offsets, 0 * offsets))
        weights = torch.ones_like(clean[0])
        return float(compute_margin_loss_db(margins, clean, weights, self.clean_snr_db, 0, gain_db))

    def compute_coding_gain_db(self, code_rate: float | None) -> float:
        """Return how far below `clean_snr_db` a soft-decision code of that rate works."""
        if code_rate is None or code_rate == 1:
            return 0.0
        threshold_db = _find_capacity_snr_db(self, code_rate) + _CAPACITY_GAP_DB
        return max(self.clean_snr_db - threshold_db, 0.0)

    @cached_property
    def clean_snr_db(self) -> float:
        """The Es/N0 that an ideal receiver requires without offsets."""
        return self.compute_required_snr_db(np.zeros((len(self), 1), complex))

    @cached_property
    def symmetry_order(self) -> int:
        """The number of phase rotations that map the points onto themselves."""
        errors = [
            self.find_nearest(self.points * np.exp(2j * np.pi / order))[0].max()
            for order in LINE_ORDERS
        ]
        return LINE_ORDERS[
            np.flatnonzero(np.array(errors) < min(0.2 * self.half_distance, 0.02))[-1]
        ]


@lru_cache(maxsize=64)
def _find_capacity_snr_db(constellation: Constellation, code_rate: float) -> float:
    """Return the Es/N0 at which the mutual information is `code_rate` of the points' entropy."""
    points, rng = constellation.points, np.random.default_rng(0)
    noise = rng.standard_normal(_CAPACITY_DRAW_COUNT).view(complex)[:, None]
    noise = np.r_[noise, -noise] / np.sqrt(np.mean(np.abs(noise) ** 2))
    differences = np.tile(rng.choice(points, len(noise) // 2), 2)[:, None] - points

    def compute_excess(snr_db: float) -> float:
        metrics = np.abs(noise) ** 2 - np.abs(differences * 10 ** (snr_db / 20) + noise) ** 2
        return 1 - code_rate - special.logsumexp(metrics, 1).mean() / np.log(len(points))

    return optimize.brentq(compute_excess, -30, 60, xtol=0.02)


class ScaledConstellation(NamedTuple):
    """One of a profile's constellations. `gain` is relative to the others in that profile."""

    constellation: Constellation
    gain: complex = 1

    @property
    def half_distance(self) -> float:
        """Half the minimum distance between the scaled points."""
        return self.constellation.half_distance * abs(self.gain)


@cache
def _build_named(name: str) -> Constellation:
    scheme = get_scheme(name)
    assert isinstance(scheme, Linear)
    return Constellation(name, make_qam_points(4) if name == "QPSK" else scheme.points)


def get_constellation(name: str | None) -> Constellation | None:
    """Return the constellation of a linear modulation, in any spelling, or `None`."""
    name = "QPSK" if get_scoring_class(name or "") == "QPSK" else get_canonical_name(name or "")
    name = _SAME_POINTS.get(name, name)
    return _build_named(name) if name in _NAMES else None


def match_named_constellation(
    points: Array, tolerance: float = _SAME_POINT_RADIUS
) -> ScaledConstellation | None:
    """Return the named constellation that equals `points` up to a complex gain, in any order.

    `tolerance` is a fraction of half the minimum distance.
    """
    outermost = points[np.abs(points).argmax()]
    for named in filter(None, map(get_constellation, _NAMES)):
        if len(named) != len(points):
            continue
        gains = outermost / named.points[np.abs(named.points) > 0.999 * named.radius]
        for gain in gains[np.argsort(np.abs(np.angle(gains)))]:
            distances, indices = named.find_nearest(points / gain)
            is_close = distances.max() < tolerance * named.half_distance
            if is_close and len(set(indices)) == len(points):
                return ScaledConstellation(named, 1 if abs(gain - 1) < 1e-6 else complex(gain))
    return None


def list_constellation_names() -> tuple[str, ...]:
    """Return the names that `get_constellation` knows, from the sparsest to the densest."""
    return _NAMES
