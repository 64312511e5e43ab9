"""The eavesdropper's downconversion: DC removal, tuning, filtering and decimation."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import ndimage

from . import Samples
from .band import Band
from .channels import compute_phasor
from .filters import apply_brick_wall
from .occupancy import (
    PERIODOGRAM_LEN,
    Spectrum,
    compute_mean_periodogram,
    estimate_band,
    extract_signal_psd,
)
from .power import scale_to_unit_peak
from .resampling import resample_frames

_MIN_TRAINED_BANDWIDTH = 1.35 / 16  # the classifiers are trained on up to 16 samples per symbol
_MAX_DECIMATION = 256
_MIN_CARRIER_POWER_FRACTION = 0.3  # a tone this strong near the centre of a band is its carrier
_TONE_HALF_WIDTH_BINS = 4  # bins on each side of a spectral line that belong to it
# Maximum distance of an SSB band's edge from its carrier, in bandwidths.
_SSB_OFFSET_TOLERANCE = 0.12


def choose_decimation(band: Band) -> int:
    """Return the decimation factor: 1, unless `band` is narrower than the classifiers' range."""
    if band.width >= 0.8 * _MIN_TRAINED_BANDWIDTH:
        return 1
    return min(round(2 * _MIN_TRAINED_BANDWIDTH / band.width), _MAX_DECIMATION)


@dataclass(frozen=True)
class Tuning:
    """Subtracts `dc`, shifts `carrier` to 0 Hz, filters to `band`, and decimates."""

    band: Band
    carrier: float = 0.0
    decimation: int = 1
    dc: complex = 0

    @classmethod
    def from_band(cls, band: Band, dc: complex = 0) -> "Tuning":
        """Return the tuning for a known `band`."""
        return cls(band, band.carrier, choose_decimation(band), dc)

    @classmethod
    def from_samples(cls, samples: Samples, dc: complex = 0) -> "Tuning":
        """Return the tuning estimated from `samples` after subtracting `dc`."""
        signal_psd = _estimate_signal_psd(baseband := samples - np.complex64(dc))
        band = estimate_band(signal_psd).add_guard_band() if signal_psd.any() else Band()
        return cls(band, _estimate_carrier(baseband, signal_psd, band), choose_decimation(band), dc)

    @property
    def output_band(self) -> Band:
        """`band` after the frequency shift and decimation."""
        centre = (self.band.centre - self.carrier + 0.5) % 1 - 0.5
        return Band(min(self.band.width * self.decimation, 1), centre * self.decimation)

    def limit_decimation(self, sample_count: int, frame_len: int) -> "Tuning":
        """Return a copy with `decimation` limited so that `sample_count` inputs fill a frame."""
        return replace(self, decimation=max(min(self.decimation, sample_count // frame_len), 1))

    def __call__(self, samples: Samples) -> Samples:
        """Downconvert a stream or frames along the last axis, scaled to a peak of about 1."""
        output_len = samples.shape[-1] // self.decimation
        baseband = scale_to_unit_peak(
            torch.from_numpy(samples[..., : output_len * self.decimation] - np.complex64(self.dc))
        )[0]
        if self.carrier:
            baseband = baseband * compute_phasor(
                -self.carrier * torch.arange(baseband.shape[-1], dtype=torch.float64)
            )
        baseband = resample_frames(baseband, output_len)
        return (
            apply_brick_wall(baseband, self.output_band) if self.output_band.width < 1 else baseband
        ).numpy()


def _estimate_signal_psd(samples: Samples) -> Spectrum:
    """Return the PSD above the noise floor, which is the passband's if the receiver filters."""
    psd, bins_per_cell = compute_mean_periodogram(samples), max(PERIODOGRAM_LEN / len(samples), 1)
    psd_without_peak = np.roll(psd, -_TONE_HALF_WIDTH_BINS - int(psd.argmax()))[
        : -2 * _TONE_HALF_WIDTH_BINS
    ]
    smoothed = ndimage.uniform_filter1d(psd_without_peak, 33)
    noise_bins = smoothed[smoothed < smoothed @ smoothed / (smoothed.sum() or 1) / 30]
    floor = np.median(noise_bins) if len(noise_bins) > PERIODOGRAM_LEN / 2 else 0
    return extract_signal_psd(np.maximum(psd, floor), bins_per_cell)


def _estimate_carrier(samples: Samples, signal_psd: Spectrum, band: Band) -> float:
    """Return the carrier frequency, or 0 unless the signal's offset from 0 is significant."""
    tone_powers = ndimage.uniform_filter1d(signal_psd, 5, mode="wrap") * 5
    tone_frequency = float(np.fft.fftfreq(PERIODOGRAM_LEN)[tone_powers.argmax()])
    if (
        tone_powers.max() > _MIN_CARRIER_POWER_FRACTION * signal_psd.sum()
        and band.compute_centre_distance(tone_frequency) < band.width / 8
    ):
        return tone_frequency
    power = np.abs(samples / np.abs(samples).max(initial=1e-30)) ** 2
    is_gaussian = np.mean(power**2) > 1.8 * np.mean(power) ** 2
    if is_gaussian and abs(abs(band.centre) / band.width - 0.48) < _SSB_OFFSET_TOLERANCE:
        return 0.0
    # Relative error of a measured centre.
    centre_tolerance = max(2 / np.sqrt(len(samples) * band.width), 0.01)
    return band.centre if abs(band.centre) > centre_tolerance * band.width else 0.0
