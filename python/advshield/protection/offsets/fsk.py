"""Offsets for FSK: two gains per symbol, from the surrounding tones and random bits."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ...signals.power import apply_real_gain
from ..modems import Demodulation
from ..modems.fsk import FskProfile
from ..modems.fsk_offsets import MAX_PHASE, AdditiveDemodulation, PhaseDemodulation
from ..modems.fsk_receivers import has_discriminator, has_msk_receiver
from . import LookUp, OffsetModel, pack_digits, to_complex, unpack_digits
from .table import OffsetTable

# For each order: the levels into which the tones at lags 0, ±1, ±2 and ±3 are quantised.
_LEVEL_COUNTS = {
    2: (2, 2, 2, 2),
    4: (4, 4, 4, 4),
    8: (8, 8, 4, 2),
    16: (16, 8, 4, 1),
    32: (16, 8, 4, 1),
}
_TONE_LAGS, _BIT_LAGS = range(-3, 4), (-1, 0, 1)
_GAIN_UNIT = 0.3


class _FskOffsetModel(OffsetModel):
    """FSK of 8 or more tones shares its offsets, which would otherwise reveal the order."""

    _receiver_features = 0, 0, 0

    def __init__(self, networks: nn.ModuleDict, profile: FskProfile, max_loss_db: float) -> None:
        super().__init__(networks, profile, max_loss_db)
        self._order, pulse = profile.order, profile.pulse_shape
        self._radices = [_LEVEL_COUNTS[profile.order][abs(lag)] for lag in _TONE_LAGS]
        self._radices += [2] * len(_BIT_LAGS)
        self.key_count = math.prod(self._radices)
        template_order = profile.order if profile.order < 8 else 16
        # The phase offset limit falls with the number of tones.
        self._phase_unit = min(profile.tone_span / (template_order - 1), 1)
        self._context = self.build_context(
            math.log2(min(profile.tone_span, 4)),
            math.log2(template_order) / 2 - 1,
            profile.order == 2,
            pulse.kind == "gaussian" and 2.4 - 2 * pulse.shape,
            profile.is_nyquist,
            math.log2(min(pulse.sps, 16)) / 2 - 1,
            pulse.sps < 2.4,
        )

    def evaluate_keys(self, keys: Tensor) -> Tensor:
        digits, order = unpack_digits(keys, self._radices), self._order
        tones = [
            ((digit + 0.5) * (order / count) - 0.5) * (2 / (order - 1)) - 1
            for digit, count in zip(digits[: len(_TONE_LAGS)], self._radices, strict=False)
        ]
        bits, unused = [2.0 * digit - 1 for digit in digits[len(_TONE_LAGS) :]], 0 * tones[0]
        receiver = [unused + feature for feature in self._receiver_features]
        features = [*tones, tones[3] * tones[2], tones[3] * tones[4], unused, *bits, *receiver]
        gains = to_complex(self.networks["symbols"](torch.stack(features, -1), self._context))
        return _GAIN_UNIT * torch.complex(gains.real, gains.imag * self._phase_unit)

    def _look_up_gains(self, demodulation: Any, random_bytes: Tensor, look_up: LookUp) -> Tensor:
        indices, bits = demodulation.indices, (random_bytes & 1).int()
        levels = {
            n: indices if n == self._order else indices // (self._order // n) for n in self._radices
        }
        digits = [levels[n].roll(lag, 1) for lag, n in zip(_TONE_LAGS, self._radices, strict=False)]
        return look_up(
            pack_digits(digits + [bits.roll(lag, 1) for lag in _BIT_LAGS], self._radices)
        )


class PhaseOffsetModel(_FskOffsetModel):
    """For any amplifier. Its gains are phase rotations."""

    def __init__(self, networks: nn.ModuleDict, profile: FskProfile, max_loss_db: float) -> None:
        super().__init__(networks, profile, max_loss_db)
        self._receiver_features = 1, has_msk_receiver(profile), has_discriminator(profile) - 1

    def evaluate_keys(self, keys: Tensor) -> Tensor:
        return 1j * super().evaluate_keys(keys).imag.clamp(-MAX_PHASE, MAX_PHASE)

    def compute_offsets(
        self,
        demodulation: PhaseDemodulation,
        part_index: int,
        random_bytes: Tensor,
        look_up: LookUp,
    ) -> Tensor:
        gains = self._look_up_gains(demodulation, random_bytes, look_up)
        return demodulation.shape_gains(gains.flatten(1))

    def propose_offsets(self, demodulation: Any, random_bytes: Tensor) -> Tensor:
        def evaluate_centred(keys: Tensor) -> Tensor:
            gains = self.evaluate_keys(keys)
            return gains - gains.mean()

        offsets = self.compute_offsets(demodulation, 0, random_bytes, evaluate_centred)
        return apply_real_gain(
            offsets, demodulation.compute_adjacent_gain(offsets, pools_rows=True)
        )


class PhaseOffsetTable(OffsetTable):
    """Its entries are scaled to the limit on adjacent-channel power, and to the loss."""

    needs_clipping = False

    def _calibrate_gain(self, demodulation: Demodulation, random_bytes: Tensor) -> None:
        assert isinstance(demodulation, PhaseDemodulation)
        self.entries -= self.entries.mean()  # a constant gain would hide nothing
        for _ in range(2):
            offsets = self._compute_unscaled(demodulation, 0, random_bytes)
            self.entries *= demodulation.compute_adjacent_gain(offsets, pools_rows=True).min()
        super()._calibrate_gain(demodulation, random_bytes)
        self.entries, self.gain = self.entries * self.gain, 1.0


class AdditiveOffsetModel(_FskOffsetModel):
    """For a linear amplifier. Its gains change mostly the envelope."""

    def compute_offsets(
        self,
        demodulation: AdditiveDemodulation,
        part_index: int,
        random_bytes: Tensor,
        look_up: LookUp,
    ) -> Tensor:
        gains = self._look_up_gains(demodulation, random_bytes, look_up)
        weights = demodulation.weights  # a constant gain would hide nothing
        total = apply_real_gain(gains[..., 0] + gains[..., 1], weights).sum(1, keepdim=True)
        gains = gains.flatten(1) - total / (2 * weights.sum(1, keepdim=True).clamp_min(1))
        return demodulation.shape_gains(gains)


class AdditiveOffsetTable(OffsetTable):
    """`mask` stands for `clip_offsets`, whose result hardly varies between rows of random data."""

    needs_clipping = False

    mask: Tensor

    def _calibrate_gain(self, demodulation: Demodulation, random_bytes: Tensor) -> None:
        assert isinstance(demodulation, AdditiveDemodulation)
        offsets = self.model.compute_offsets(demodulation, 0, random_bytes, self.look_up)
        mask = demodulation.compute_mean_mask(offsets)
        self.register_buffer("mask", mask * demodulation.compute_peak_gain(offsets * mask).min())
        super()._calibrate_gain(demodulation, random_bytes)

    def _compute_unscaled(self, demodulation: Any, part_index: int, random_bytes: Tensor) -> Tensor:
        offsets = super()._compute_unscaled(demodulation, part_index, random_bytes)
        mask = self.mask
        if (length := offsets.shape[1]) != len(mask):  # a short burst has a shorter window
            mask = mask[torch.arange(length, device=mask.device) * len(mask) // length]
        return offsets.mul_(mask)
