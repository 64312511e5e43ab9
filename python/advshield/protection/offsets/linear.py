"""Offsets for linear signals, from each symbol's point, its neighbours and random bits."""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from ..constellation import Array, Constellation, get_constellation
from ..error_rate import compute_error_probability, compute_snr_deficit_db
from ..modems import Demodulation
from ..modems.linear import LinearDemodulation, LinearProfile
from ..modems.linear_receivers import (
    clip_for_receivers,
    compute_fll_jitter,
    has_coherent_detector,
    has_differential_detector,
)
from ..modems.points import Decisions, gather_table_entries
from . import MAX_OFFSET_UNIT, LookUp, OffsetModel, to_complex, unpack_digits
from .table import OffsetTable

_BIT_COUNT = 3  # random bits per symbol
_OUTCOME_COUNT = 2**_BIT_COUNT
_RANDOM_START, _NEIGHBOUR_WEIGHT = 0.35, 0.5
_MAX_KEY_COUNT = 1 << 17  # the table then fits in the CPU's cache
# Classes into which the adjacent symbols and the next ones are quantised, from fine to coarse.
_CLASS_COUNTS = (16, 4), (8, 4), (16, 1), (8, 1), (4, 1), (1, 1)
_MAX_FLL_JITTER = 0.2  # more restricts the rotation of BPSK and QPSK
_LAGS = (-2, -1, 1, 2)
_CLASS_BITS = 4


def _wrap_neighbours(values: Tensor) -> Tensor:
    """Extend each row circularly by the largest of _LAGS on each side."""
    return torch.cat([values[:, -max(_LAGS) :], values, values[:, : max(_LAGS)]], 1)


def has_shared_offsets(constellation: Constellation) -> bool:
    """Return whether `constellation` is PSK of 8 to 64 points, which all get the same offsets.

    These orders are hard to distinguish when clean. Separate offsets for each would reveal the
    order to an eavesdropper who retrains.
    """
    return constellation.is_psk and 8 <= len(constellation) <= 64


def _select_template(constellation: Constellation) -> Constellation:
    """Return the constellation whose offsets this one gets."""
    densest = get_constellation("64PSK")
    return densest if densest and has_shared_offsets(constellation) else constellation


@lru_cache(maxsize=64)
def _quantise_points(constellation: Constellation, class_count: int) -> tuple[Array, Array]:
    """Return at most `class_count` centroids, and the class of each point."""
    if len(constellation) <= class_count:
        return constellation.points, np.arange(len(constellation))
    # Sectors keep a symmetric constellation's symmetry; collinear points need ranges instead.
    points = constellation.points
    is_collinear = abs(np.mean(points**2)) > 0.99
    ranks = points.real if is_collinear else (np.angle(points) + 1e-3) % (2 * np.pi)
    groups = np.array_split(np.argsort(ranks, kind="stable"), class_count)
    centroids = np.array([points[group].mean() for group in groups])
    for _ in range(3):  # k-means, in which an empty class keeps its centroid
        classes = np.abs(points[:, None] - centroids).argmin(1)
        for index in np.unique(classes):
            centroids[index] = points[classes == index].mean()
    return centroids, classes


@lru_cache(maxsize=32)
def _compute_point_features(constellation: Constellation) -> tuple[Array, Array, Array]:
    """Return `(points × outcomes, 16)` features, each point's direction, and its offsets' unit."""
    points, template = constellation.points, _select_template(constellation)
    outwards = np.exp(1j * np.angle(points))
    directions = np.exp(1j * (np.angle(template.points) + np.pi / 4 * np.arange(8)[:, None]))
    distances = template.compute_boundary_distance(directions)[:, : len(points)]  # alike in any PSK
    phases = [outwards**order * np.mean(points**order).conj() for order in (2, 4)]
    own = [*(2 * template.half_distance / distances - 1), 2 * np.abs(points) - 2]
    own += [component for phase in phases for component in (phase.real, phase.imag)]
    bits = 2.0 * (np.arange(_OUTCOME_COUNT)[:, None] >> np.arange(_BIT_COUNT) & 1) - 1
    features = np.c_[
        np.repeat(np.transpose(own), _OUTCOME_COUNT, 0), np.tile(bits, (len(points), 1))
    ]
    radial, tangential = (np.minimum(distances[n::4].max(0), MAX_OFFSET_UNIT) for n in (0, 2))
    return features, outwards, radial + 1j * tangential


class LinearOffsetModel(OffsetModel):
    """A wide network runs once per point and random outcome; a narrow one adds the neighbours.

    Both work in the symbol's own radial frame, so they add no carrier. Antithetic bits keep the
    random part out of the band of a carrier loop or an AGC.
    """

    is_antithetic = True

    def _list_receiver_features(self, profile: LinearProfile) -> list[float]:
        return []

    def _select_outcomes(self, random_bytes: Tensor) -> Tensor:
        return random_bytes & (_OUTCOME_COUNT - 1)

    def __init__(self, networks: nn.ModuleDict, profile: LinearProfile, max_loss_db: float) -> None:
        super().__init__(networks, profile, max_loss_db)
        constellation, pulse = profile.constellations[0].constellation, profile.pulse_shape
        count = len(constellation)
        for class_counts in _CLASS_COUNTS:
            near, far = (min(count, n) for n in class_counts)
            if (key_count := count * _OUTCOME_COUNT * (near * far) ** 2) <= _MAX_KEY_COUNT:
                break
        self.key_count, self._radices = key_count, [count, _OUTCOME_COUNT, far, near, near, far]
        quantised = [_quantise_points(constellation, n) for n in (far, near)]
        self._centroids = [
            self._copy_to_device(centroids, torch.complex64) for centroids, _ in quantised
        ]
        self._classes = [classes for _, classes in quantised]
        self._class_tables: dict[torch.device, Tensor] = {}
        features, outwards, units = _compute_point_features(constellation)
        self._outwards, self._units = (
            self._copy_to_device(x, torch.complex64) for x in (outwards, units)
        )
        self._context = self.build_context(
            math.log(_select_template(constellation).half_distance) + 1.3,
            *(2 * abs(np.mean(constellation.points**order)) - 1 for order in (2, 4)),
            3 * constellation.kurtosis - 4,
            3 * constellation.radius - 4,
            constellation.is_psk,
            math.log2(min(pulse.sps, 16)) / 2 - 1,
            pulse.kind == "rc",
            2 * min(pulse.shape, 0.6) - 0.7,
            *self._list_receiver_features(profile),
        )
        inputs = self._copy_to_device(features, torch.float32)
        outputs = networks["points"](inputs, self._context)
        # Two bits start as a radial and a tangential offset; from zero, training finds only one.
        self._own = outputs[:, :2] + _RANDOM_START * inputs[:, -2:]
        self._states = outputs[:, 2:].contiguous()

    def _copy_to_device(self, values: Array, dtype: torch.dtype) -> Tensor:
        return torch.from_numpy(values).to(self.device, dtype)

    def compute_keys(self, indices: Tensor, random_bytes: Tensor) -> Tensor:
        """Return the `(rows, symbols)` keys of int32 point `indices`."""
        if indices.device not in self._class_tables:
            packed = torch.from_numpy(self._classes[0] << _CLASS_BITS | self._classes[1])
            self._class_tables[indices.device] = packed.to(indices.device, torch.int16)
        # All digits but the first fit in 16 bits, which halves the time.
        if min(self._radices[2:]) == self._radices[0]:
            far = near = _wrap_neighbours(indices.short())
        else:
            classes = gather_table_entries(self._class_tables[indices.device], indices)
            classes = _wrap_neighbours(classes)
            far, near = classes >> _CLASS_BITS, classes & (2**_CLASS_BITS - 1)
        keys = self._select_outcomes(random_bytes).short()
        for x, lag, radix in zip((far, near, near, far), _LAGS, self._radices[2:], strict=True):
            if radix > 1:
                torch.add(x.narrow(1, max(_LAGS) - lag, keys.shape[1]), keys, alpha=radix, out=keys)
        return keys.int().add_(indices, alpha=self.key_count // self._radices[0])

    def evaluate_keys(self, keys: Tensor) -> Tensor:
        indices, outcomes, *classes = unpack_digits(keys, self._radices)
        outwards, states = (
            gather_table_entries(self._outwards, indices),
            indices * _OUTCOME_COUNT + outcomes,
        )
        tables = *self._centroids, *self._centroids[::-1]
        neighbours = torch.stack(list(map(gather_table_entries, tables, classes)), -1)
        features = torch.view_as_real(neighbours * outwards.conj_physical()[..., None]).flatten(-2)
        added = self.networks["neighbours"](
            features, self._context, (self._states, states.flatten())
        )
        components = gather_table_entries(self._own, states).add(added, alpha=_NEIGHBOUR_WEIGHT)
        units = torch.view_as_real(gather_table_entries(self._units, indices))
        return to_complex(components * units)[..., 0] * outwards

    def compute_offsets(
        self,
        demodulation: LinearDemodulation,
        part_index: int,
        random_bytes: Tensor,
        look_up: LookUp,
    ) -> Tensor:
        part = demodulation.parts[part_index]
        return part.apply_weights(look_up(self.compute_keys(part.indices, random_bytes)))


class PskOffsetModel(LinearOffsetModel):
    """For BPSK and QPSK that may meet a differential detector, or an FLL.

    Adjacent symbols share a random bit, so that the network can correlate their rotations: a
    differential detector sees only the difference.
    """

    is_antithetic = False

    def _list_receiver_features(self, profile: LinearProfile) -> list[float]:
        constellation = profile.constellations[0].constellation
        is_coherent = has_coherent_detector(profile, constellation)
        jitter = compute_fll_jitter(profile, constellation) * is_coherent
        return [
            not is_coherent,
            math.log1p(3 * jitter) / 2,
            2 * abs(profile.rotation) * len(constellation),
        ]

    def _select_outcomes(self, random_bytes: Tensor) -> Tensor:
        return random_bytes & 6 | (random_bytes.roll(-1, 1) >> 2 & 1)


def has_sensitive_psk_receiver(profile: LinearProfile) -> bool:
    """Return whether the profile is BPSK or QPSK, for a receiver that tolerates little rotation."""
    points = profile.constellations[0].constellation
    if not (points.is_psk and points.is_complete and len(points) in (2, 4)):
        return False
    has_jitter = compute_fll_jitter(profile, points) > _MAX_FLL_JITTER
    return has_jitter or has_differential_detector(profile, points)


class LinearOffsetTable(OffsetTable):
    """Its entries are already clipped and scaled. `error_rates` has what each costs the receiver.

    So each row's loss follows from its own keys, and a payload that costs more than random data is
    scaled down.
    """

    needs_clipping = False

    model: LinearOffsetModel
    error_rates: Tensor

    def _calibrate_gain(self, demodulation: Demodulation, random_bytes: Tensor) -> None:
        assert isinstance(demodulation, LinearDemodulation)
        part, points = demodulation.parts[0], demodulation.points
        keys, slicer = self.model.compute_keys(part.indices, random_bytes), part.slicer
        mean_gain = (self.look_up(keys) * points.conj()).sum() / (points * points.conj()).sum()
        indices = torch.arange(self.model.key_count)[None] // (
            self.model.key_count // len(slicer.points)
        )
        every = Decisions(slicer, indices, slicer.points[indices])
        entries = (every.points + self.entries) / (1 + mean_gain) - every.points
        self.entries = clip_for_receivers(every, entries, demodulation.modem.profile)[0]
        super()._calibrate_gain(demodulation, random_bytes)
        self.entries *= self.gain
        snr = 10 ** ((slicer.constellation.clean_snr_db + self.loss_db) / 20)
        error_rates = compute_error_probability(every.compute_margins(self.entries[None]) * snr)[0]
        self.register_buffer("error_rates", error_rates)
        typical = gather_table_entries(error_rates, keys)[demodulation.weights > 0].mean()
        self._typical_deficit_db = float(compute_snr_deficit_db(typical))

    def forward(
        self, demodulation: LinearDemodulation, part_index: int, random_bytes: Tensor
    ) -> tuple[Tensor, Tensor]:
        part = demodulation.parts[part_index]
        keys = self.model.compute_keys(part.indices, random_bytes)
        weights = demodulation.modem.inner if part.weights is None else part.weights
        error_rates = gather_table_entries(self.error_rates, keys).mul_(weights).sum(1)
        deficit_db = compute_snr_deficit_db(error_rates / weights.sum(-1).clamp_min(1))
        loss_db = (deficit_db + self.loss_db - self._typical_deficit_db).clamp_min(0)
        # The loss is convex in the offsets' size, so this gain cannot be too large.
        gain = self.max_loss_db / loss_db.clamp_min(self.max_loss_db)
        offsets = self.look_up(keys)  # a copy, so it is scaled in place
        row_gains = gain[:, None] * demodulation.mask_payload_rows(part_index)
        torch.view_as_real(offsets).flatten(1).mul_(row_gains)
        if part.weights is not None:
            offsets.mul_(part.weights)
        return (
            offsets if part.slicer.gain == 1 else offsets.mul_(part.slicer.gain)
        ), loss_db * gain
