"""Demodulation of FSK: a frequency discriminator, symbol timing and a slicer."""

import math
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ...signals.channels import compute_phasor
from ...signals.power import (
    apply_real_gain,
    compute_block_means,
    compute_sample_power,
    interpolate_rows,
)
from ...signals.resampling import Resampler
from ..adjacent_power import MAX_PURE_RIPPLE
from ..framing.windows import Windows, generate_oscillator
from . import MAX_RESIDUAL, MIN_VALID_FRACTION, Demodulation, Measurements, is_repetitive
from .fsk_receivers import FskReceiverBank
from .linear import RUN_LEN
from .masks import compute_moving_average, dilate_mask, erode_mask, mask_below
from .pulses import SymbolSynchroniser

if TYPE_CHECKING:
    from .fsk import FskModem

_MAX_RIPPLE = 0.02  # the mean square by which a constant envelope's power may deviate
MIN_POWER = 0.25  # of the burst's; the phase of weaker samples is not used
_FADE_SYMBOLS = 3  # a perturbation fades over twice this many, beside an invalid segment
_MAX_TIMING_ERROR, _ANY_TIMING_SPS = 0.1, 3  # the first in samples


def discriminate_frequency(samples: Tensor) -> Tensor:
    """Return the phase advance into each of `(rows, samples)`, in radians."""
    products = samples.roll(1, 1).conj_physical_().mul_(samples)
    return torch.atan2(products.imag.contiguous(), products.real.contiguous())


class FskDemodulation(Demodulation):
    """The tones of some windows. A subclass gives the form of the offsets.

    `tones` is each symbol's frequency in symbol rates, `indices` the decisions, `present` 1 inside
    a burst with a constant envelope, and `weights` 1 where the decisions are valid. All are
    `(rows, symbols)`.
    """

    modem: "FskModem"
    ignores_gain = True

    def __init__(
        self,
        modem: "FskModem",
        windows: Windows,
        delay: Tensor | None,
        gain: Tensor,
        masked: bool,
        search_frequency: bool = False,
    ) -> None:
        super().__init__(modem, windows)
        profile, count, self._masked = modem.profile, modem.symbol_count, masked
        power = compute_sample_power(windows.samples)
        total = power.sum(1, keepdim=True).clamp_min(1e-30)
        burst_power = (power.norm(dim=1, keepdim=True).square() / total).clamp_min(1e-30)
        self._burst_fraction = total / (burst_power * power.shape[1])
        deviation = power.div_(burst_power).sub_(1)  # relative, of each sample's power
        angles = discriminate_frequency(windows.baseband)
        if masked:
            angles = angles * mask_below(-deviation, 1 - MIN_POWER)
        resampler = Resampler(windows.framing.window_len, 2 * count, windows.resampler.period)
        spectra = resampler.to_spectra(windows.apply_taper(angles, in_place=True))
        self.clock = SymbolSynchroniser(modem.filter, spectra, delay, is_strict=masked)
        self.tones = self.clock.symbols.real * (profile.sps / (2 * math.pi))
        self.present = in_burst = modem.inner.expand(self.tones.shape)
        if masked:
            is_loud = mask_below(-compute_block_means(deviation, count), 1 - MIN_POWER)
            in_burst, ripple = (
                erode_mask(is_loud, 5) * modem.inner,
                compute_block_means(deviation.square(), count),
            )
            is_flat = mask_below(compute_moving_average(ripple * in_burst, RUN_LEN), _MAX_RIPPLE)
            self.present = in_burst * is_flat

        positions = (self.tones / profile.modulation_index + (profile.order - 1) / 2).nan_to_num()
        shift = torch.zeros_like(burst_power)
        if search_frequency:  # the tones' common offset from the grid, within half their spacing
            shift = (compute_phasor(positions) * self.present).sum(1, keepdim=True).angle() / (
                2 * math.pi
            )
            positions = positions - shift
        nearest = positions.round().clamp(0, profile.order - 1)
        self.indices, errors = nearest.int(), positions - nearest
        misses = compute_moving_average((4 * errors.square() * in_burst).clamp_max(1), RUN_LEN)
        self.weights = self.present * mask_below(misses, MAX_RESIDUAL**2)

        valid_count, inner_count = self.weights.sum(1), count - 2 * modem.taper_len
        zeros = unmodelled = torch.zeros_like(valid_count)
        if masked:
            mean_ripple = (ripple * self.weights).sum(1) / valid_count.clamp_min(1)
            far = modem.inner * (1 - dilate_mask(self.weights, 2 * RUN_LEN + 1))
            unmodelled = (far * windows.compute_burst_gate(count)).sum(1) / inner_count
        else:
            mean_ripple = torch.linalg.vector_norm(deviation, dim=1).square() / deviation.shape[1]
        self._is_pure = (mean_ripple < MAX_PURE_RIPPLE)[:, None]
        is_verified = is_steady = (valid_count == inner_count) & self._is_pure[:, 0]
        if masked:
            is_verified = valid_count > (MIN_VALID_FRACTION * in_burst.sum(1)).clamp_min(
                RUN_LEN - 1
            )
        shift = shift[:, 0] + (errors * self.weights).sum(1) / valid_count.clamp_min(1)
        self.measurements = Measurements(
            is_verified=is_verified,
            is_covered=is_verified,
            is_steady=is_steady,
            is_typical=self._is_typical(),
            delay_error=zeros if delay is None else (self.clock.delay - delay)[:, 0],
            gain_ratio=(burst_power.sqrt() / gain)[:, 0].to(torch.complex64),
            frequency_error=shift * (profile.modulation_index / profile.sps),
            out_of_band_fraction=mean_ripple / 2,  # any other signal beats with the carrier
            unmodelled_time_fraction=unmodelled,
            constellation_index=zeros,
            handover=zeros,
        )

    def _is_typical(self) -> Tensor:
        """Above two tones, single decisions set the loss. With few samples, timing does."""
        modem, profile = self.modem, self.modem.profile
        is_typical = ~is_repetitive(self.indices, self.weights, profile.order) & (
            profile.order == 2
        )
        timing_error = (
            (self.clock.delay[:, 0] - modem.typical_delay) * profile.sps + 0.5
        ) % 1 - 0.5
        return is_typical & (
            (timing_error.abs() < _MAX_TIMING_ERROR) | (profile.sps >= _ANY_TIMING_SPS)
        )

    @property
    def instants(self) -> Tensor:
        """`(rows, 1)`: the centre of symbol 0, in symbols. A phase advance lags half a sample."""
        return self.clock.delay - 0.5 / self.modem.profile.sps

    @property
    def labels(self) -> Tensor:
        """`indices`, with -1 where they are not valid."""
        return (self.indices + 1) * self.weights.int() - 1

    @property
    def coverage(self) -> Tensor:
        return self.weights

    @cached_property
    def _gate(self) -> Tensor:
        """`(rows, symbols)`: 0 near invalid symbols, in the preamble and in sync words."""
        modem, invalid = self.modem, self.modem.inner - self.weights
        if modem.profile.preamble_len and self.windows.edges is not None:
            end = self.windows.edges[:, :1] / modem.profile.sps + modem.profile.preamble_len + 1
            invalid = invalid.maximum(torch.arange(modem.symbol_count, device=end.device) < end)
        if modem.word_detector:
            invalid = invalid.maximum(modem.word_detector.mask_words(self.indices))
        gate = 1 - dilate_mask(invalid, 2 * _FADE_SYMBOLS - 1)
        gate = compute_moving_average(compute_moving_average(gate, _FADE_SYMBOLS), _FADE_SYMBOLS)
        return 1 - (1 - gate) * modem.inner

    def _apply_gate(self, values: Tensor) -> Tensor:
        """Multiply `(rows, steps)` `values` over the window's duration by `_gate`."""
        if not (self._masked or self.modem.word_detector):
            return values
        return apply_real_gain(values, interpolate_rows(self._gate, values.shape[1]))

    def transform_gains(self, gains: Tensor) -> Tensor:
        """Return the spectra of `(rows, 2 × symbols)` gains, whose even ones lie on symbols."""
        count = gains.shape[1]
        delays = generate_oscillator(self.instants * (-2 / count), count, count / 2)
        return torch.fft.fft(gains, norm="forward").mul_(delays.roll(count // 2, 1))

    @cached_property
    def _receivers(self) -> FskReceiverBank:
        return FskReceiverBank(self)

    def compute_loss_db(self, offsets: Tensor, guess_db: float = 3.0) -> Tensor:
        return self._receivers.compute_loss_db(self.synthesise_frames(offsets), guess_db)
