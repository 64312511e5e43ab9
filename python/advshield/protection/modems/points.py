"""What linear signals and OFDM share: decisions among constellation points."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...signals.power import apply_real_gain, compute_frame_energy, compute_sample_power
from ..constellation import ScaledConstellation, get_constellation
from ..error_rate import NO_BOUNDARY, compute_margin_loss_db
from ..framing import Framing
from ..profile import Profile, declare_field, parse_constellations
from . import MAX_RESIDUAL, Demodulation, Modem, is_repetitive
from .masks import add_tensors, mask_below

# The radius that a symbol may reach, over the outermost point's. A fast AGC follows the peaks,
# which matters where the amplitude carries bits.
_PSK_PEAK_GROWTH, _MIN_PEAK_GROWTH, _PEAK_HALF_DISTANCES = 1.4, 1.1, 0.6
_PSK_GAINS = 0.45, 2.5  # the range by which a PSK symbol may be scaled
_MAX_PSK_ROTATION = 0.38  # of the angle to a boundary, where a receiver compares two symbols
_MAX_BOUNDARY_FRACTION = 0.62  # of the distance to a decision boundary
# 5.5 standard deviations of the noise on a strong link: 35 dB SNR at 2 samples per symbol.
_STRONG_LINK_MARGIN = 5.5 * 10 ** (-38 / 20) / 2**0.5
_INCOMPLETE_REACH = 0.7  # of the half distance, in any direction: unseen points may exist
_MIN_TOLERANCE = 10 ** (-32 / 10)  # a roll-off that is wrong enough to leak leaves more ISI
_TOLERANCE_OVER_RESIDUAL = 5
_PULL_IN = 0.5  # of the half distance: how far the predicted gain may misplace a point
_SYMBOL_TOLERANCE = 3  # one symbol's error power may exceed the tolerance by this factor


def gather_table_entries(table: Tensor, indices: Tensor) -> Tensor:
    """Return `table[indices]`, in half the time."""
    return table.index_select(0, indices.flatten()).view(*indices.shape, *table.shape[1:])


def quantise_plane(values: Tensor, density: float, count: int) -> Tensor:
    """Return the int32 cell of each of complex `values`, in a centred `count` × `count` grid.

    The grid has `density` cells per unit, and I selects its row.
    """
    levels = (torch.view_as_real(values) * density).add_(count / 2).short()
    # The clamp follows the cast, so that NaN is in range too. Unpacking I and Q from one 32-bit
    # word is twice as fast as a strided sum.
    pairs = levels.clamp_(0, count - 1).view(torch.int32)[..., 0]
    return (pairs >> 16).add_(pairs & 0xFFFF, alpha=count)


def remove_mean_gain(offsets: Tensor, points: Tensor) -> Tensor:
    """Adjust `(rows, symbols)` offsets so that they leave the gain and phase of `points` alone."""
    gain = torch.linalg.vecdot(points, offsets)[:, None] / (compute_frame_energy(points) + 1e-6)
    return (points * (-gain / (1 + gain))).addcmul_(offsets, 1 / (1 + gain))


@dataclass(frozen=True, kw_only=True)
class PointProfile(Profile):
    """A profile with constellations. The first is the one most in use."""

    constellations: tuple[ScaledConstellation, ...] = declare_field(parse_constellations)

    @classmethod
    def convert_modulation(cls, name: str) -> dict[str, Any] | None:
        constellation = get_constellation(name)
        return {"constellations": (ScaledConstellation(constellation),)} if constellation else None

    def get_constellations(self) -> tuple[ScaledConstellation, ...]:
        return self.constellations

    def select_constellation(self, index: int, *, drop_others: bool) -> Profile:
        entries = list(self.constellations)
        if len(entries) == 1:
            return self
        first = entries.pop(index)
        return replace(self, constellations=(first,) if drop_others else (first, *entries))


class Slicer(nn.Module):
    """The decision tables of one scaled constellation."""

    points: Tensor
    decisions: Tensor  # the nearest point for each cell of a square grid over the plane
    sides: Tensor  # (3 × boundaries, points): each unit normal's I and Q, and the distances

    def __init__(self, entry: ScaledConstellation, device: torch.device) -> None:
        super().__init__()
        self.constellation, self.gain = constellation, gain = entry
        self.half_distance = entry.half_distance
        # One point fits any constant signal at some gain, so the gain must be the predicted one.
        self.max_gain_error = _PULL_IN * constellation.half_distance / constellation.radius
        self._density = max(3 / constellation.half_distance, 16)  # cells per unit of amplitude
        self._cell_count = count = 2 * int(1.2 * constellation.radius * self._density) + 2
        axis = (np.arange(count) - count / 2 + 0.5) / self._density
        vectors = constellation.boundaries
        normals = np.where(vectors == NO_BOUNDARY, 0, np.exp(1j * np.angle(vectors * gain)))
        sides = np.concatenate([normals.real, normals.imag, np.abs(vectors * gain)])
        for name, table, dtype in (
            ("points", constellation.points * gain, torch.complex64),
            (
                "decisions",
                constellation.find_nearest((axis[:, None] + 1j * axis).ravel())[1],
                torch.int32,
            ),
            ("sides", sides, torch.float32),
        ):
            self.register_buffer(name, torch.from_numpy(table).to(device, dtype))
        self.boundary_fraction = float(
            np.clip(
                1 - _STRONG_LINK_MARGIN / constellation.half_distance, 0.15, _MAX_BOUNDARY_FRACTION
            )
        )

    def decide_points(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the int32 index of the nearest point to each of `values`, and that point."""
        unit_values = values if self.gain == 1 else values * (1 / self.gain)
        cells = quantise_plane(unit_values, self._density, self._cell_count)
        indices = gather_table_entries(self.decisions, cells)
        return indices, gather_table_entries(self.points, indices)


get_slicer = lru_cache(maxsize=64)(Slicer)


@dataclass
class Decisions:
    """`(rows, symbols)` decisions of one slicer. `weights` is 1 where they are valid.

    A steady demodulation has no `weights`.
    """

    slicer: Slicer
    indices: Tensor
    points: Tensor
    weights: Tensor | None = None

    def apply_weights(self, values: Tensor) -> Tensor:
        """Return `values` with zeros where the decisions are not valid."""
        return values if self.weights is None else values * self.weights

    @cached_property
    def _sides(self) -> Tensor:
        table = self.slicer.sides
        sides = table.gather(1, self.indices.long().view(1, -1).expand(len(table), -1))
        return sides.view(3, -1, *self.indices.shape)

    def _project_on_normals(self, offsets: Tensor) -> Tensor:
        along = self._sides[0] * offsets.real.contiguous()
        return along.addcmul_(self._sides[1], offsets.imag.contiguous())

    def compute_margins(self, offsets: Tensor, jitter: float = 0.0) -> Tensor:
        """Return `(boundaries, rows, symbols)` distances to the boundaries, at unit power.

        `jitter` is the variance of a phase error, over that of the noise on one axis. It adds noise
        across each boundary, and the distances shrink in proportion.
        """
        gain = abs(self.slicer.gain)
        margins = (self._sides[2] - self._project_on_normals(offsets)) / gain
        if not jitter:
            return margins
        slopes = self._project_on_normals(1j * (self.points + offsets))
        return margins * (1 + jitter / gain**2 * slopes.square()).rsqrt()

    def clip_rotation(self, offsets: Tensor) -> Tensor:
        """Limit PSK offsets so that the rotation between any two symbols crosses no boundary."""
        angle = math.asin(min(self.slicer.constellation.half_distance, 1))
        relative = offsets * self.points.conj_physical() * abs(self.slicer.gain) ** -2
        radial = (relative.real + 1).clamp(*_PSK_GAINS)
        reach = radial * math.tan(_MAX_PSK_ROTATION * angle)
        tangential = relative.imag.contiguous().clamp(-reach, reach)
        return torch.complex(radial - 1, tangential) * self.points

    def compute_snr_loss_db(
        self, margins: Tensor, guess_db: Tensor | float, code_rate: float | None
    ) -> Tensor:
        """Return the `(rows,)` loss of `margins`, which are as from `compute_margins`."""
        assert self.weights is not None
        constellation, clean_margins = self.slicer.constellation, self._sides[2]
        if coding_gain_db := constellation.compute_coding_gain_db(code_rate):
            clean_margins = clean_margins / abs(self.slicer.gain)  # unused without a code
        return compute_margin_loss_db(
            margins,
            clean_margins,
            self.weights,
            constellation.clean_snr_db,
            guess_db,
            coding_gain_db,
        )

    def clip_to_regions(self, offsets: Tensor) -> Tensor:
        """Shorten the offsets that come too near a boundary, or raise the peaks too far."""
        slicer, constellation = self.slicer, self.slicer.constellation
        growth = 1 + _PEAK_HALF_DISTANCES * constellation.half_distance / constellation.radius
        growth = _PSK_PEAK_GROWTH if constellation.is_psk else max(growth, _MIN_PEAK_GROWTH)
        moved = self.points + offsets
        excess = (
            compute_sample_power(moved) / (growth * constellation.radius * abs(slicer.gain)) ** 2
        )
        offsets = apply_real_gain(moved, excess.clamp_min(1).rsqrt()) - self.points
        excess = (self._project_on_normals(offsets) / self._sides[2]).amax(0)
        offsets = apply_real_gain(offsets, 1 / (excess / slicer.boundary_fraction).clamp_min(1))
        if constellation.is_complete:
            return offsets
        return clip_magnitude(offsets, _INCOMPLETE_REACH * slicer.half_distance)


def clip_magnitude(values: Tensor, limit: float) -> Tensor:
    """Scale each of `values` down to a magnitude of at most `limit`."""
    return apply_real_gain(
        values, compute_sample_power(values).mul_(limit**-2).clamp_min(1).rsqrt_()
    )


class PointModem(Modem):
    """A modem with one slicer for each of the profile's constellations."""

    profile: PointProfile

    def __init__(self, profile: PointProfile, framing: Framing, device: torch.device) -> None:
        super().__init__(profile, framing, device)
        self.slicers = [get_slicer(entry, device) for entry in profile.constellations]
        # A symbol that fits two constellations goes to the denser, whose offsets are safe for both.
        self.claim_order = sorted(
            range(len(self.slicers)),
            key=lambda n: (round(self.slicers[n].half_distance, 2), -len(self.slicers[n].points)),
        )

    def _get_tolerance(self, slicer: Slicer) -> float:
        """Return the largest mean error power that still verifies."""
        residual = 10 ** ((self.profile.residual_db or 0) / 10)
        tolerance = max(_MIN_TOLERANCE, _TOLERANCE_OVER_RESIDUAL * residual)
        return min(tolerance, (MAX_RESIDUAL * slicer.half_distance) ** 2)

    def get_cell_limit(self, slicer: Slicer) -> float:
        """Return the largest error power of one symbol or cell that still verifies."""
        return _SYMBOL_TOLERANCE * self._get_tolerance(slicer)

    def mask_sparser_runs(self, decisions: Decisions) -> Tensor | None:
        """Return 1 for the `decisions` that are known to belong to a sparser constellation."""
        return None

    def verify_blocks(self, values: Tensor, counted: Tensor) -> tuple[Decisions, Tensor, Tensor]:
        """Decide `(rows, symbols)` values by the first slicer, and verify them in equal blocks.

        `counted` broadcasts to `(rows, blocks)`, and is 1 for the blocks that should hold points.
        Return the decisions, the `(rows, 1)` gain ratio, and whether each row's blocks all match.
        """
        slicer = self.slicers[0]
        indices, points = slicer.decide_points(values)
        received, decided = (x.unflatten(1, (counted.shape[-1], -1)) for x in (values, points))
        cross, point_energy = (
            torch.linalg.vecdot(decided, received),
            compute_frame_energy(decided)[..., 0],
        )
        ratio = ((cross * counted).sum(1) / (point_energy * counted).sum(1).clamp_min(1e-6))[
            :, None
        ]
        errors = compute_frame_energy(received)[..., 0] - 2 * (cross * ratio.conj()).real
        errors = (errors + ratio.abs().square() * point_energy) * counted
        matches = (errors < received.shape[2] * self._get_tolerance(slicer)).all(1)
        decisions = Decisions(slicer, indices, points)
        if (is_sparser := self.mask_sparser_runs(decisions)) is not None:
            matches &= is_sparser.sum(1) == 0
        return decisions, ratio, matches & ((ratio[:, 0] - 1).abs() < slicer.max_gain_error)

    def assign_points(
        self, values: Tensor, select_runs: Callable[[Tensor], Tensor]
    ) -> tuple[list[Decisions], Tensor]:
        """Give each of `(rows, symbols)` values to at most one constellation.

        `select_runs` takes a mask of values that are near a point, and removes chance matches.
        Return each slicer's decisions, and the `(rows, 1)` gain ratio.
        """
        parts = [Decisions(slicer, *slicer.decide_points(values)) for slicer in self.slicers]
        sparser_masks = list(map(self.mask_sparser_runs, parts))

        def claim_symbols(values: Tensor, get_limit: Callable[[Slicer], float]) -> None:
            claimed: Tensor | None = None
            for part, is_sparser in ((parts[n], sparser_masks[n]) for n in self.claim_order):
                near = select_runs(
                    mask_below(compute_sample_power(values - part.points), get_limit(part.slicer))
                )
                near = near if is_sparser is None else near - near * is_sparser
                part.weights = near if claimed is None else near * (1 - claimed)
                claimed = part.weights if claimed is None else claimed + part.weights

        claim_symbols(values, lambda slicer: (_PULL_IN * slicer.half_distance) ** 2)
        points = add_tensors([part.apply_weights(part.points) for part in parts])
        ratio = (torch.linalg.vecdot(points, values)[:, None] + 1e-6) / (
            compute_frame_energy(points) + 1e-6
        )
        claim_symbols(values * (1 / ratio), self.get_cell_limit)
        return parts, ratio


class PointDemodulation(Demodulation):
    """Offsets are `(rows, symbols)`, in the plane of the profile's constellations.

    `values` are the received symbols at the predicted gain. If masked, `unclaimed` is 1 for those
    that hold a signal but belong to none of the `parts`.
    """

    modem: PointModem
    values: Tensor
    parts: list[Decisions]
    unclaimed: Tensor

    @cached_property
    def weights(self) -> Tensor:
        """`(rows, symbols)`: 1 for the valid symbols of any constellation."""
        return self._sum_weights()

    def _sum_weights(self) -> Tensor:
        """Return `weights` without caching them, while the parts may still change."""
        return add_tensors([part.weights for part in self.parts if part.weights is not None])

    @cached_property
    def points(self) -> Tensor:
        """`(rows, symbols)`: the valid symbols' points, and zero elsewhere."""
        return add_tensors([part.apply_weights(part.points) for part in self.parts])

    def _has_typical_payload(self) -> Tensor:
        flags = [is_repetitive(x.indices, x.weights, len(x.slicer.points)) for x in self.parts]
        return ~torch.stack(flags).any(0)

    def _count_symbols(self) -> tuple[Tensor, Tensor]:
        """Return the `(rows,)` largest count of valid symbols in one part, and its index."""
        counts = torch.stack(
            [part.weights.sum(1) for part in self.parts if part.weights is not None]
        )
        return tuple(counts.max(0))  # type: ignore[return-value]
