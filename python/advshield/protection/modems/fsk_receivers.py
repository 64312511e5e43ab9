"""Receiver models for FSK: discriminators behind narrow and wide filters, and coherent MSK."""

import math
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from ...signals.channels import compute_phasor
from ...signals.power import (
    apply_real_gain,
    compute_block_means,
    compute_frame_energy,
    compute_sample_power,
)
from ..constellation import get_constellation
from ..error_rate import (
    NO_BOUNDARY,
    compute_margin_loss_db,
    compute_required_snr_db,
    compute_worst_margin_loss_db,
    estimate_snr_db,
)
from .masks import compute_moving_average

if TYPE_CHECKING:
    from .fsk import FskProfile
    from .fsk_demodulation import FskDemodulation

_TRANSITION_WIDTH = 0.2  # of the channel filter, in symbol rates
# The loss of a stock Mueller and Müller loop, in dB for a disturbance as strong as the deviation.
# Measured on `gfsk_demod` at these samples per symbol; with few, its interpolator sees aliases too.
# Phase modulation keeps the zero crossings, and costs less.
_TIMING_LOSS_DB, _PHASE_TIMING_LOSS_DB = ((4, 8), (22.0, 13.0)), ((4, 8), (10.0, 8.0))
# Its interpolator also samples between the symbols, where dips in the envelope cause clicks. This
# is that loss, for a ripple as strong as the signal and decisions midway between two samples. A
# deviation above _WIDE_DEVIATION radians per sample survives most clicks.
_RIPPLE_LOSS_DB = (2, 3, 4, 5, 6, 8), (9.0, 46.0, 39.0, 9.0, 1.0, 0.0)
_WIDE_DEVIATION, _WIDE_RIPPLE_LOSS_DB = 0.65, 10.0
# By how much the worst decision's loss may exceed the link's, with no errors on a strong link.
_WORST_CASE_ALLOWANCE_DB, _BINARY_WORST_CASE_ALLOWANCE_DB = 5.0, 11.0
# Two-sided channel filters, in symbol rates beyond the outer tones: DMR's 7 and 12.5 kHz.
_EXCESS_WIDTHS = 0.65, 1.8
_MSK_INDEX_TOLERANCE, _CARRIER_SPAN = 0.03, 33
_NONCOHERENT_CODING_GAIN = 0.5  # of a coherent receiver's, since clicks set in at a low SNR


def compute_channel_filter(
    width: float, bin_count: int, sps: int, transition: float = _TRANSITION_WIDTH
) -> Tensor:
    """Return the gains at `sps` samples per symbol. `width` is two-sided, in symbol rates."""
    frequency = torch.fft.fftfreq(bin_count, 1 / sps).abs()
    position = ((width / 2 - frequency) / transition + 0.5).clamp(0, 1)
    return torch.sin(math.pi / 2 * position).square()


def compute_angle(values: Tensor) -> Tensor:
    """Return the angle of `values`, with a finite gradient at zero."""
    return torch.atan2(values.imag.contiguous(), values.real + 1e-9)


def has_msk_receiver(profile: "FskProfile") -> bool:
    """Return whether the receiver may be coherent, which is modelled only for MSK and GMSK."""
    is_msk = profile.order == 2 and abs(profile.modulation_index - 0.5) < _MSK_INDEX_TOLERANCE
    return is_msk and profile.detector != "noncoherent"


def has_discriminator(profile: "FskProfile") -> bool:
    """Return whether the receiver may be a discriminator."""
    return profile.detector == "any" or not has_msk_receiver(profile)


class FskReceiver(ABC):
    """Several variants of one receiver, of which the worst counts.

    A subclass sets up its filters, and then calls `_measure_clean_link`.
    """

    coding_gain_fraction = _NONCOHERENT_CODING_GAIN

    def __init__(self, demodulation: "FskDemodulation") -> None:
        self._demodulation, self._profile = demodulation, demodulation.modem.profile
        self._spectra, self._sps = demodulation.windows.spectra, self._profile.working_sps
        self._frequency = torch.fft.fftfreq(
            self._spectra.shape[1], 1 / self._sps, device=self._spectra.device
        )

    @abstractmethod
    def _compute_margins(self, spectra: Tensor) -> tuple[Tensor, Tensor | float]:
        """Return `(thresholds, variants, rows, symbols)` margins, and the loops' loss in dB.

        `spectra` is the perturbed signal, at the clean signal's power.
        """

    def _build_filter(self, width: float) -> Tensor:
        gains = compute_channel_filter(width, len(self._frequency), self._sps)
        return gains.to(self._frequency.device)

    def _sample_instants(self, spectra: Tensor, filters: Tensor) -> Tensor:
        """Return `(..., rows, symbols)` samples at the symbols' centres, behind `filters`."""
        aliases = spectra * compute_phasor(self._demodulation.instants * self._frequency) * filters
        return torch.fft.ifft(aliases.unflatten(-1, (self._sps, -1)).sum(-2), norm="forward")

    def _mask_outer_thresholds(self, margins: Tensor) -> Tensor:
        """The outer tones lack the first or the second of the two thresholds."""
        indices = self._demodulation.indices
        is_outer = torch.stack([indices == 0, indices == self._profile.order - 1])
        return margins.masked_fill(is_outer[:, None], NO_BOUNDARY)

    def _measure_clean_link(self) -> None:
        margins = self._compute_margins(self._spectra)[0]
        self._weights = weights = self._demodulation.weights.repeat(margins.shape[1], 1)
        self._clean_margins = margins = margins.flatten(1, 2)
        typical = (margins.amin(0) * weights).sum(1) / weights.sum(1).clamp_min(1)
        self._clean_db = compute_required_snr_db(margins, weights, estimate_snr_db(typical) + 1)

    def compute_loss_db(self, spectra: Tensor, guess_db: float) -> Tensor:
        """Return the `(rows,)` SNR loss for the perturbed signal's `spectra`."""
        order, weights = self._profile.order, self._weights
        margins, loop_loss_db = self._compute_margins(spectra)
        margins = margins.flatten(1, 2)
        levels = get_constellation({2: "BPSK", 4: "4PAM"}.get(order, "8PAM"))
        assert levels
        gain_db = self.coding_gain_fraction * levels.compute_coding_gain_db(self._profile.code_rate)
        loss_db = compute_margin_loss_db(
            margins, self._clean_margins, weights, self._clean_db, guess_db, gain_db
        )
        worst_db = compute_worst_margin_loss_db(margins, self._clean_margins, weights)
        loss_db, worst_db = (x.view(-1, len(spectra)).amax(0) for x in (loss_db, worst_db))
        allowance_db = _BINARY_WORST_CASE_ALLOWANCE_DB if order == 2 else _WORST_CASE_ALLOWANCE_DB
        return (worst_db - allowance_db).maximum(loss_db + loop_loss_db)


class SampledDiscriminator(FskReceiver):
    """Decides by the filtered signal's phase rotation between two instants around each symbol.

    For two tones the interval is one sample, as in GNU Radio, or two where its timing loop
    interpolates, or the whole symbol. For more tones it is the whole symbol.
    """

    def __init__(self, demodulation: "FskDemodulation") -> None:
        super().__init__(demodulation)
        profile, frequency = self._profile, self._frequency
        is_binary, span = profile.order == 2, profile.tone_span
        timing_table = _TIMING_LOSS_DB if profile.is_additive else _PHASE_TIMING_LOSS_DB
        self._timing_loss_db = float(np.interp(profile.sps, *timing_table))
        self._ripple_loss_db = float(np.interp(profile.sps, *_RIPPLE_LOSS_DB)) * is_binary
        if math.pi * span / profile.sps > _WIDE_DEVIATION:
            self._ripple_loss_db = min(self._ripple_loss_db, _WIDE_RIPPLE_LOSS_DB)
        shortest = min(0.5 if profile.sps <= 3 else 0.25, 0.4 / span)
        lengths = [shortest, 2 * shortest, min(1, 0.8 / span)] if is_binary else [min(1, 1 / span)]
        intervals = torch.tensor(lengths, device=frequency.device)[:, None, None]
        gains = self._build_filter(span + 0.7 if is_binary else profile.channel_width)
        self._filters = gains * compute_phasor(torch.stack([-intervals, intervals]) / 2 * frequency)
        noise = gains.square() / gains.square().sum()
        self._correlation = (torch.cos(2 * math.pi * intervals * frequency) @ noise)[..., None]
        self._deviation = math.pi * span * intervals

        first, last = self._sample_instants(self._spectra, self._filters)
        self._rotations = last * first.conj_physical()
        if is_binary:
            self._signs = (2.0 * demodulation.indices - 1)[None, None]
            angles = compute_angle(self._rotations) * self._signs[0]
            self._clean_angles = angles.clamp_min(0.1 * self._deviation)
        else:
            self._signs = torch.tensor([1.0, -1.0], device=frequency.device)[:, None, None, None]
            self._clean_angles = self._deviation / (profile.order - 1)
        self._measure_clean_link()

    def _compute_margins(self, spectra: Tensor) -> tuple[Tensor, Tensor]:
        """By Stein's approximation."""
        sampled, weights = self._sample_instants(spectra, self._filters), self._demodulation.weights
        errors = compute_angle(sampled[1] * (sampled[0] * self._rotations).conj_physical())
        errors = errors * weights
        angle = (self._clean_angles + self._signs * errors).clamp_max(math.pi / 2)
        (first, last), correlation = compute_sample_power(sampled), self._correlation
        product = 2 * (first * last + 1e-12).sqrt()
        total = (first + last - correlation * product * angle.cos()) / (1 - correlation**2)
        cross = product * angle.sin() / (1 - correlation**2).sqrt()
        margins = (total + cross).clamp_min(1e-9).sqrt() - (total - cross).clamp_min(1e-9).sqrt()
        disturbance = (errors / self._deviation)[:2].square().mean(0).sum(1)
        loss_db = self._timing_loss_db * disturbance / weights.sum(1).clamp_min(1)
        if self._ripple_loss_db:
            loss_db = loss_db + self._ripple_loss_db * self._compute_ripple(spectra)
        return (margins if len(margins) == 1 else self._mask_outer_thresholds(margins)), loss_db

    def _compute_ripple(self, spectra: Tensor) -> Tensor:
        """Return the `(rows,)` variance of the envelope, over the signal's power."""
        power = compute_sample_power(self._demodulation.windows.frames)
        radial = (
            compute_sample_power(torch.fft.ifft(spectra, norm="forward")) * power + 1e-12
        ).sqrt()
        total = power.square().sum(1)
        return radial.square().sum(1) / total - ((radial * power).sum(1) / total).square()


class FilteredDiscriminator(FskReceiver):
    """A discriminator, then the filter that completes the frequency pulse, as in DMR and P25.

    Its noise is linearised, and grows where the envelope dips.
    """

    def __init__(self, demodulation: "FskDemodulation") -> None:
        super().__init__(demodulation)
        widths = [self._profile.tone_span + excess for excess in _EXCESS_WIDTHS]
        self._filters = torch.stack(list(map(self._build_filter, widths)))[:, None]
        self._clean = torch.fft.ifft(self._spectra * self._filters, norm="forward")
        self._floor = 0.01 * compute_frame_energy(self._spectra)
        response = demodulation.modem.filter.receive.flatten()
        kept = len(response) // 2
        response = torch.cat(
            [response[:kept], response.new_zeros(len(self._frequency) - 2 * kept), response[kept:]]
        )
        # From radians of phase to tone spacings.
        self._slope = response * self._frequency * (1j / self._profile.modulation_index)
        self._measure_clean_link()

    def _compute_margins(self, spectra: Tensor) -> tuple[Tensor, float]:
        filtered = torch.fft.ifft(spectra * self._filters, norm="forward")
        phase = compute_angle(filtered * self._clean.conj_physical() + self._floor)
        errors = self._sample_instants(torch.fft.fft(phase, norm="forward"), self._slope).real
        growth = (compute_sample_power(self._clean) + self._floor) / (
            compute_sample_power(filtered) + self._floor
        )
        # Squared, since clicks grow faster than the linearised noise.
        noise = compute_block_means(growth.square().flatten(0, 1), errors.shape[2])
        noise = compute_moving_average(noise, 3).view(errors.shape)
        margins = torch.stack([0.5 + errors, 0.5 - errors]) * noise.rsqrt()
        return self._mask_outer_thresholds(margins), 0.0


class CoherentMskReceiver(FskReceiver):
    """MSK as offset QPSK: a half-sine filter, and decisions on alternate axes between symbols."""

    coding_gain_fraction = 1.0

    def __init__(self, demodulation: "FskDemodulation") -> None:
        super().__init__(demodulation)
        frequency = self._frequency
        half_sine = torch.sinc(2 * frequency - 0.5) + torch.sinc(2 * frequency + 0.5)
        self._filter = half_sine * compute_phasor(frequency / 2)
        clean = self._sample_instants(self._spectra, self._filter)
        signs = 1 - 2 * (torch.arange(clean.shape[1], device=clean.device) % 2)
        squares = torch.view_as_real(clean * clean * signs).unbind(2)
        carrier = (
            torch.complex(*(compute_moving_average(x, _CARRIER_SPAN) for x in squares)) * signs
        )
        axes = compute_phasor(compute_angle(carrier) / (-4 * math.pi))
        self._axes = axes * (clean * axes).real.sign()
        self._measure_clean_link()

    def _compute_margins(self, spectra: Tensor) -> tuple[Tensor, float]:
        return (self._sample_instants(spectra, self._filter) * self._axes).real[None, None], 0.0


class FskReceiverBank:
    """The receivers that the profile's `detector` allows."""

    def __init__(self, demodulation: "FskDemodulation") -> None:
        self._demodulation, profile = demodulation, demodulation.modem.profile
        kinds: list[type[FskReceiver]] = [CoherentMskReceiver] * has_msk_receiver(profile)
        if has_discriminator(profile):
            kinds += [FilteredDiscriminator] * (profile.is_nyquist or profile.order > 2)
            kinds += [SampledDiscriminator] * (not profile.is_nyquist or profile.order == 2)
        self._receivers = [kind(demodulation) for kind in kinds]

    def compute_loss_db(self, perturbation: Tensor, guess_db: float) -> Tensor:
        """Return the `(rows,)` worst loss for a `perturbation` shaped like `windows.frames`."""
        clean = self._demodulation.windows.spectra
        spectra = clean + torch.fft.fft(perturbation, norm="forward")
        spectra = apply_real_gain(
            spectra,
            (compute_frame_energy(clean) / compute_frame_energy(spectra).clamp_min(1e-30)).sqrt(),
        )
        return torch.stack([x.compute_loss_db(spectra, guess_db) for x in self._receivers]).amax(0)
