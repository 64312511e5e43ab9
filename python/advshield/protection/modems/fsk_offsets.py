"""The two forms of an FSK perturbation: phase modulation, and an additive one."""

import torch
from torch import Tensor

from ...signals.power import (
    apply_real_gain,
    compute_frame_energy,
    compute_peak_power,
    compute_sample_power,
)
from ...signals.psd_limits import limit_psd_to_reference
from ...signals.resampling import Resampler
from ..adjacent_power import compute_adjacent_gain
from ..framing.windows import TAPER_FRACTION
from .fsk_demodulation import MIN_POWER, FskDemodulation
from .fsk_receivers import compute_angle

MAX_PHASE = 1.2  # radians
_DIRECTION_BANDWIDTH = 0.25  # in symbol rates; faster phase modulation fills the adjacent channels
_MAX_PSD_RATIO = 0.5  # of a filtered perturbation to the signal, at any frequency
# Offsets that would keep the adjacent-channel limit at this many times their size raise the
# out-of-band power by less than 1 dB.
_STRICT_MASK_MARGIN = 1.7
# Over the mean power: where peaks are clipped, and how far the filters may restore them.
_CLIPPED_PEAK, _MAX_PEAK = 10 ** (3.0 / 10), 10 ** (3.5 / 10)


class PhaseDemodulation(FskDemodulation):
    """Offsets are `(rows, 2 × symbols)` spectra of a + jφ, for a gain of (1 + a) exp(jφ).

    Clipping sets a to 0. The envelope then stays constant, so no amplifier spreads the spectrum.
    """

    def shape_gains(self, gains: Tensor) -> Tensor:
        """Return the offsets for values of jφ, as `transform_gains` takes them."""
        return self.transform_gains(self._apply_gate(gains)) * self.modem.gain_filter

    def project_perturbation(self, perturbation: Tensor) -> Tensor:
        frames, count = self.windows.frames, 2 * self.modem.symbol_count
        power = compute_sample_power(frames)
        power = power.maximum(MIN_POWER**2 * power.mean(1, keepdim=True)) + 1e-30
        gains = 1 + apply_real_gain(perturbation * frames.conj_physical(), 1 / power)
        gains = torch.complex((compute_sample_power(gains) + 1e-9).sqrt() - 1, compute_angle(gains))
        return Resampler(frames.shape[1], count, frames.shape[1]).to_spectra(gains)

    def shape_direction(self, offsets: Tensor) -> Tensor:
        frequency = torch.fft.fftfreq(offsets.shape[1], 0.5, device=offsets.device)
        phase = 1j * torch.fft.ifft(offsets).imag
        return torch.fft.fft(phase) * torch.exp(-((frequency / _DIRECTION_BANDWIDTH) ** 2))

    def clip_offsets(self, offsets: Tensor) -> Tensor:
        """It also holds the power in the adjacent channels."""
        phase = torch.fft.ifft(offsets, norm="forward").imag.clamp(-MAX_PHASE, MAX_PHASE)
        offsets = torch.fft.fft(self._apply_gate(1j * phase), norm="forward")
        offsets = offsets * (3 * self.modem.gain_filter.real).clamp_max(1)  # nearly idempotent
        return apply_real_gain(offsets, self.compute_adjacent_gain(offsets))

    def compute_adjacent_gain(self, offsets: Tensor, *, pools_rows: bool = False) -> Tensor:
        """Return the `(rows, 1)` gain of at most 1 that holds the adjacent-channel power."""
        clean = self.windows.apply_taper(self.windows.baseband)
        if self.modem.profile.strict_mask:
            offsets = offsets * _STRICT_MASK_MARGIN
        sent = clean + self._apply_gains(clean, offsets, self.windows.resampler.period)
        gain = compute_adjacent_gain(clean, sent, self.modem.adjacent_bins, pools_rows)
        return torch.where(self._is_pure, gain, 1)

    def _apply_gains(self, samples: Tensor, offsets: Tensor, period: float) -> Tensor:
        """Return the change that `offsets` make to `samples`, which span `period` of them."""
        gains = Resampler(samples.shape[1], offsets.shape[1], period).to_frames(offsets)
        phase = gains.imag.contiguous()
        real, imaginary = phase.cos(), phase.sin()
        if self._masked:  # else the offsets come from a table, where a is 0
            magnitude = gains.real + 1
            real, imaginary = real * magnitude, imaginary * magnitude
        return torch.complex(real - 1, imaginary).mul_(samples)

    def synthesise_frames(self, offsets: Tensor) -> Tensor:
        return self._apply_gains(self.windows.frames, offsets, self.modem.framing.working_len)

    def synthesise_samples(self, offsets: Tensor, scale: Tensor | float = 1.0) -> Tensor:
        windows, resampler = self.windows, self.windows.resampler
        direct = self._apply_gains(windows.samples, offsets, resampler.period)
        if self._masked:
            # A transmit filter applies to the perturbation too, and another signal must get none.
            spectra = resampler.to_spectra(windows.apply_taper(windows.to_baseband(direct)))
            spectra = limit_psd_to_reference(
                spectra * self.modem.channel_filter, windows.spectra, _MAX_PSD_RATIO
            )
            direct = torch.where(
                self._is_pure, direct, windows.to_carrier(resampler.to_frames(spectra))
            )
        return direct * scale


class AdditiveDemodulation(FskDemodulation):
    """Offsets are `(rows, working_len)` spectra of the perturbation, for a linear amplifier."""

    def _compute_burst_power(self, frames: Tensor) -> Tensor:
        return compute_frame_energy(frames) / (
            frames.shape[1] * self._burst_fraction * self._taper_efficiency
        )

    @property
    def _taper_efficiency(self) -> float:
        """The mean square of a raised-cosine taper is 3/8."""
        framing = self.windows.framing
        return 1 - 2 * (1 - 3 / 8) * TAPER_FRACTION * framing.margin / framing.window_len

    def project_perturbation(self, perturbation: Tensor) -> Tensor:
        frames = self.windows.frames
        total = frames + perturbation
        excess = compute_sample_power(total).div_(_CLIPPED_PEAK * self._compute_burst_power(total))
        perturbation = apply_real_gain(total, excess.clamp_min(1).rsqrt_()).sub_(frames)
        perturbation = self._apply_gate(perturbation)
        return torch.fft.fft(perturbation, norm="forward").mul_(self.modem.channel_filter)

    def clip_offsets(self, offsets: Tensor) -> Tensor:
        """It holds them under the signal's spectrum, and the peaks' growth under 4 dB."""
        offsets = limit_psd_to_reference(offsets, self.windows.spectra, _MAX_PSD_RATIO)
        return apply_real_gain(offsets, self.compute_peak_gain(offsets))

    def compute_mean_mask(self, offsets: Tensor) -> Tensor:
        """Return `(working_len,)` gains that hold the rows' mean spectrum under the signal's."""
        own, signal = (
            compute_sample_power(x).mean(0, keepdim=True).sqrt().to(torch.complex64)
            for x in (offsets, self.windows.spectra)
        )
        own += 1e-12
        return (limit_psd_to_reference(own, signal, _MAX_PSD_RATIO) / own)[0]

    def compute_peak_gain(self, offsets: Tensor) -> Tensor:
        """Return the `(rows, 1)` gain of at most 1 at which `offsets` meet the peak limit."""
        spectra = self.windows.spectra
        total = spectra + offsets
        crest = (
            compute_peak_power(self.synthesise_frames(total))
            / self._compute_burst_power(self.windows.frames)
        ).sqrt()
        clean_energy, offset_energy = compute_frame_energy(spectra), compute_frame_energy(offsets)
        cross_energy = compute_frame_energy(total) - clean_energy - offset_energy
        gain = torch.ones_like(crest)
        for _ in range(3):  # the mean power falls with the peaks
            growth = 1 + (gain * cross_energy + gain.square() * offset_energy) / clean_energy
            gain = (((_MAX_PEAK * growth).sqrt() - 1) / (crest - 1).clamp_min(1e-3)).clamp(0.1, 1)
        return gain

    def shape_gains(self, gains: Tensor) -> Tensor:
        """Return the offsets for relative changes, as `transform_gains` takes them."""
        frames, length = self.windows.frames, self.modem.framing.working_len
        resampler = Resampler(length, gains.shape[1], length)
        return self.project_perturbation(frames * resampler.to_frames(self.transform_gains(gains)))

    def synthesise_frames(self, offsets: Tensor) -> Tensor:
        return torch.fft.ifft(offsets, norm="forward")

    def synthesise_samples(self, offsets: Tensor, scale: Tensor | float = 1.0) -> Tensor:
        return self.windows.to_carrier(self.windows.resampler.to_frames(offsets * scale))
