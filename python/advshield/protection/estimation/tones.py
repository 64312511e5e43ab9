"""Estimation of spectral lines, such as CW pilots."""

import numpy as np
from scipy import fft, ndimage, optimize, signal

from ...signals import Samples
from ..constellation import Array

_MIN_PROMINENCE = 100  # over the median of the surrounding bins, which data never reaches
_MEDIAN_SPAN = 33  # bins; the analysis window spreads a tone over 8
_POWER_RANGE = (
    1e-4,
    0.8,
)  # of the total: a weaker tone does no harm, and a stronger one is idle data
_MAX_TONE_COUNT = 4  # more lines are those of a periodic payload


def refine_line(values: Array, frequency: float) -> tuple[float, complex]:
    """Return the frequency and the amplitude of the line within one bin of `frequency`."""
    steps = np.arange(len(values))

    def compute_amplitude(bins: float) -> complex:
        return np.mean(values * np.exp(-2j * np.pi * (frequency + bins / len(steps)) * steps))

    found = optimize.minimize_scalar(
        lambda bins: -abs(compute_amplitude(bins)), bounds=(-1, 1), options={"xatol": 1e-4}
    )
    return float(frequency + found.x / len(steps)), compute_amplitude(found.x)


def cancel_tones(samples: Samples) -> tuple[Samples, list[float]]:
    """Return `samples` without their prominent tones, and those tones' frequencies."""
    window = signal.windows.blackmanharris(len(samples))
    window /= window.mean()
    power = np.abs(fft.fft(samples * window, norm="forward")) ** 2 / np.mean(np.abs(samples) ** 2)
    is_tone = power > _MIN_PROMINENCE * ndimage.median_filter(power, _MEDIAN_SPAN, mode="wrap")
    is_tone &= (power == ndimage.maximum_filter1d(power, 9, mode="wrap")) & (
        power > _POWER_RANGE[0]
    )
    if is_tone.sum() > _MAX_TONE_COUNT or power[is_tone].sum() > _POWER_RANGE[1]:
        return samples, []
    lines = [refine_line(samples * window, f) for f in fft.fftfreq(len(samples))[is_tone]]
    tones = sum(a * np.exp(2j * np.pi * f * np.arange(len(samples))) for f, a in lines)
    return (samples - tones).astype(np.complex64), [frequency for frequency, _ in lines]
