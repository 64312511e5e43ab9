"""Estimation of a signal's occupied band from its power spectrum."""

from functools import lru_cache

import numpy as np
import numpy.typing as npt
from scipy import fft, ndimage

from . import Samples
from .band import Band, Gaps

Spectrum = npt.NDArray[np.float64]

PERIODOGRAM_LEN = 4096  # samples per periodogram, and its number of bins
# A measured band contains this fraction of the power above the noise floor.
OCCUPIED_POWER_FRACTION = 0.995
_SKIRT_POWER_FRACTION = 0.9999
_GAP_PSD_RATIO = 1e-3  # a gap's PSD is below this fraction of the band's mean PSD


@lru_cache(maxsize=64)
def _make_hann_window(length: int) -> Spectrum:
    return np.hanning(length + 2)[1:-1]


def compute_periodogram(samples: Samples) -> Spectrum:
    """Return the `PERIODOGRAM_LEN`-bin Hann periodogram of up to `PERIODOGRAM_LEN` `samples`."""
    transform = fft.fft(samples * _make_hann_window(len(samples)), PERIODOGRAM_LEN)
    return (transform.real**2 + transform.imag**2) * (PERIODOGRAM_LEN / len(samples))


def compute_mean_periodogram(samples: Samples) -> Spectrum:
    """Return the `PERIODOGRAM_LEN`-bin Welch PSD of `samples` of any length and amplitude.

    The scale of the result is arbitrary.
    """
    segment_len = min(len(samples), PERIODOGRAM_LEN)
    segments = np.lib.stride_tricks.sliding_window_view(samples, segment_len)
    segments = segments[
        np.linspace(0, len(segments) - 1, -(-3 * len(samples) // (2 * segment_len))).astype(int)
    ]
    window = (
        _make_hann_window(segment_len) / np.abs(samples.view(np.float32)).max(initial=1e-30)
    ).astype(np.float32)
    transforms = fft.fft(segments * window, PERIODOGRAM_LEN)
    return np.mean(transforms.real**2 + transforms.imag**2, 0, dtype=float)


def _subtract_noise_floor(psd: Spectrum, bins_per_cell: float) -> Spectrum:
    """Return the part of `psd` that is well above the noise floor; all zeros if `psd` is flat."""
    smoothing_len = int(min(32 * bins_per_cell, PERIODOGRAM_LEN / 8)) | 1
    smoothed = ndimage.uniform_filter1d(psd, smoothing_len, mode="wrap")
    decimated = np.abs(smoothed[::8])
    noise_bins = np.sort(decimated[decimated < decimated @ decimated / (decimated.sum() or 1) / 4])
    if len(noise_bins) < len(decimated) / 20:
        return np.zeros_like(psd)
    floor = noise_bins[len(noise_bins) // 4]
    return np.where(smoothed > 4 * floor, np.maximum(psd - floor, 0), 0)


def estimate_band(psd: Spectrum) -> Band:
    """Return the occupied band, with equal fractions of the power below and above it."""
    # Start the cumulative sum at the weakest sub-band, so that a band across the Nyquist frequency
    # is not split.
    subband_powers = psd.reshape(32, -1).sum(1)
    smoothed_powers = ndimage.uniform_filter1d(
        subband_powers, 3, mode="wrap"
    ) + 1e-9 * subband_powers.sum() * np.abs(np.arange(32) - 16)
    first_bin = int((smoothed_powers.argmin() + 0.5) * PERIODOGRAM_LEN / 32)
    cumulative_power = np.cumsum(np.roll(psd, -first_bin))
    tail_fractions = (1 - np.array([OCCUPIED_POWER_FRACTION, _SKIRT_POWER_FRACTION])) / 2
    low_bins, high_bins = first_bin + np.searchsorted(
        cumulative_power, cumulative_power[-1] * np.array([tail_fractions, 1 - tail_fractions])
    )
    # Include the skirts if they are short, as for a shaped pulse. The side lobes of FSK and OFDM
    # decay too slowly to include.
    edge_index = int(high_bins[1] - low_bins[1] <= 1.2 * (high_bins[0] - low_bins[0]))
    low, high = low_bins[edge_index], high_bins[edge_index]
    return Band(
        float(high - low + 1) / PERIODOGRAM_LEN,
        float((low + high) / 2 / PERIODOGRAM_LEN + 0.5) % 1 - 0.5,
    )


def _remove_dc_spike(signal_psd: Spectrum, bins_per_cell: float) -> Spectrum:
    """Zero the bins around DC if the signal lies elsewhere, but keep a carrier inside its band."""
    psd_without_dc = np.where(
        Band(12 * bins_per_cell / PERIODOGRAM_LEN).get_bin_mask(PERIODOGRAM_LEN), 0, signal_psd
    )
    if not 0.2 * signal_psd.sum() < psd_without_dc.sum() < 0.999 * signal_psd.sum():
        return signal_psd
    band = estimate_band(psd_without_dc)
    return (
        psd_without_dc
        if band.compute_centre_distance(0) > 0.6 * band.width + 8 * bins_per_cell / PERIODOGRAM_LEN
        else signal_psd
    )


def extract_signal_psd(psd: Spectrum, bins_per_cell: float) -> Spectrum:
    """Return `psd` without its noise floor and the receiver's DC spike.

    `bins_per_cell` is the frequency resolution in bins, which is the zero-padding factor.
    """
    return _remove_dc_spike(_subtract_noise_floor(psd, bins_per_cell), bins_per_cell)


def find_gaps(band: Band, psd: Spectrum, bins_per_cell: float) -> Gaps:
    """Return the wide, unoccupied intervals between separate carriers inside `band`."""
    bin_count = round(band.width * PERIODOGRAM_LEN)
    first_bin = round(band.centre * PERIODOGRAM_LEN - (bin_count - 1) / 2)
    in_band_psd = np.roll(psd, -first_bin)[:bin_count]
    smoothing_len = int(max(bin_count / 64, 16, 8 * bins_per_cell))
    smoothed = ndimage.uniform_filter1d(in_band_psd, smoothing_len)
    empty_mask = smoothed < _GAP_PSD_RATIO * in_band_psd.mean()
    if not empty_mask.any():
        return ()
    runs = (run for (run,) in ndimage.find_objects(ndimage.label(empty_mask)[0]))
    return tuple(
        (run.start / bin_count - 0.5, run.stop / bin_count - 0.5)
        for run in runs
        if run.stop - run.start >= 2 * smoothing_len and run.start > 0 and run.stop < bin_count
    )
