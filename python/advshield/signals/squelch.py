"""Discrimination of signals from noise, silence and a receiver's DC offset.

Two-dimensional inputs have one frame or burst per row.
"""

import numpy as np
import numpy.typing as npt
from scipy import fft

from . import Samples

BoolArray = npt.NDArray[np.bool_]

GAP_DEPTH_DB = 15.0  # a segment this far below its surroundings is a gap between bursts
_WHITENESS_LAGS = (1, 2, 3, 4)
_GAP_BLOCK_LEN = 128  # samples per block in gap detection
_MIN_CP_SEARCH_LEN = 4096  # samples needed to detect a cyclic prefix reliably
_MIN_CP_LAG, _MAX_ANALYSIS_LEN = 16, 1 << 16
_MIN_OOK_COHERENCE = 0.8  # spectral peak over the sum of magnitudes; 1 for an ideal keyed carrier


def _normalise_peak(frames: Samples) -> Samples:
    """Scale each row to a peak of 1, so that its powers are within the range of float32."""
    peaks = np.abs(frames.view(np.float32)).max(-1, keepdims=True)
    return frames / np.maximum(peaks, np.finfo(np.float32).tiny)


def _compute_power(samples: Samples) -> npt.NDArray[np.float32]:
    return samples.real**2 + samples.imag**2


def _compute_kurtosis(samples: Samples) -> npt.NDArray[np.float32]:
    """Return E|x|⁴ / (E|x|²)², which is 1 for a constant envelope and 2 for Gaussian noise."""
    power = _compute_power(samples)
    return (power**2).mean(-1) / np.maximum(power.mean(-1) ** 2, 1e-30)


def _is_one_dimensional(samples: Samples) -> BoolArray:
    """Return whether `samples` lie mostly on one axis, as in PAM, whose kurtosis can be 2."""
    tone_power = _compute_power(fft.fft(samples * samples)).max(-1)
    return tone_power > (0.3 * _compute_power(samples).sum(-1)) ** 2


def is_white_noise(frames: Samples) -> BoolArray:
    """Return the mask of `frames` that are constant, or white Gaussian noise apart from DC."""
    normalised = _normalise_peak(frames - frames.mean(1, keepdims=True))
    thresholds, row_indices = (
        3.5 / np.sqrt(normalised.shape[1]) * _compute_power(normalised).sum(1),
        np.arange(len(normalised)),
    )
    for lag in _WHITENESS_LAGS:  # lag 1 already rejects most frames of a signal
        white_mask = (
            np.abs(np.einsum("ij,ij->i", normalised[:, lag:], normalised[:, :-lag].conj()))
            < thresholds[row_indices]
        )
        normalised, row_indices = normalised[white_mask], row_indices[white_mask]
    noise_mask = (frames == frames[:, :1]).all(1)
    noise_mask[row_indices] |= _compute_kurtosis(normalised) > 1.6
    return noise_mask


def is_noise(burst: Samples, width: float) -> bool:
    """Return whether `burst`, of normalised bandwidth `width`, contains only noise and DC.

    A receiver's filter colours its noise. Such noise is wideband and Gaussian like OFDM, but lacks
    the autocorrelation peak of a cyclic prefix.
    """
    burst = burst[:_MAX_ANALYSIS_LEN]
    if is_white_noise(burst[None])[0]:
        return True
    normalised, standard_error = (
        _normalise_peak(burst - burst.mean()),
        1 / np.sqrt(len(burst) * width),
    )
    if (
        width < 0.6
        or len(normalised) < _MIN_CP_SEARCH_LEN
        or abs(_compute_kurtosis(normalised) - 2) > 0.03 + 8 * standard_error
    ):
        return False
    if _is_one_dimensional(normalised):
        return False
    correlation = np.abs(
        fft.ifft(_compute_power(fft.fft(normalised, fft.next_fast_len(2 * len(normalised)))))
    )
    return (
        correlation[_MIN_CP_LAG : len(normalised) // 2].max()
        < (0.01 + 4.5 * standard_error) * correlation[0]
    )


def is_keyed_carrier(burst: Samples) -> bool:
    """Return whether `burst` is a single phase-coherent tone with any on-off pattern.

    This test is for received samples, so it tolerates noise and small phase errors. The transmit
    side has a stricter test for one noise-free pulse, in protection/modems/undetected.py.
    """
    normalised = _normalise_peak(burst[:_MAX_ANALYSIS_LEN])
    return (
        np.abs(fft.fft(normalised, fft.next_fast_len(2 * len(normalised)))).max()
        > _MIN_OOK_COHERENCE * np.abs(normalised).sum()
    )


def has_gap(frames: Samples) -> BoolArray:
    """Return the mask of `frames` that overlap a gap between bursts, and so resemble OOK."""
    block_count = max(frames.shape[1] // _GAP_BLOCK_LEN, 1)
    block_powers = _compute_power(_normalise_peak(frames))[
        :, : frames.shape[1] // block_count * block_count
    ]
    block_powers = block_powers.reshape(len(frames), block_count, -1).mean(2)
    # A signal's own power also fluctuates, so require low power in at least a quarter of the frame,
    # or else a block of zeros.
    low_power_mask = (
        block_powers < block_powers.max(1, keepdims=True) / 10 ** (GAP_DEPTH_DB / 10)
    ).mean(1) >= 0.25
    gap_mask = low_power_mask | (block_powers == 0).any(1)
    for row in np.flatnonzero(gap_mask & frames.any(1)):
        gap_mask[row] = not is_keyed_carrier(frames[row])
    return gap_mask


def estimate_receiver_dc(samples: Samples) -> complex:
    """Return the mean of `samples` as the DC offset, or 0 if it is the signal's own carrier."""
    normalised = _normalise_peak(samples[:_MAX_ANALYSIS_LEN])
    mean = normalised.mean()
    residual = normalised - mean
    # The sample mean of a signal without DC is about this large.
    if abs(mean) ** 2 < 1e-3 * _compute_power(residual).mean():
        return 0
    # AM and OOK vary in phase with their carrier, and PM in quadrature. FM has a constant envelope
    # only if its carrier is kept.
    circularity = np.mean((residual * np.exp(-1j * np.angle(mean))) ** 2) / (
        _compute_power(residual).mean() + 1e-30
    )
    is_carrier = (circularity.real > 0.5 and abs(circularity.imag) < 0.1) or _compute_kurtosis(
        normalised
    ) < np.minimum(_compute_kurtosis(residual), 1.2)
    return 0 if is_carrier else complex(samples.mean(dtype=complex))
