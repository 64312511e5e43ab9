"""The change in out-of-band power that a perturbation causes."""

import numpy as np
from scipy import signal

from ..signals import Samples
from ..signals.band_tracker import measure_band

_FFT_LEN = 1024
_FLOOR_DBC = -65.0  # below it, a transmitter's own noise and distortion dominate


def estimate_bin_energies(streams: np.ndarray, fft_len: int) -> np.ndarray:
    """Return the `(streams, fft_len)` energy per FFT bin, by Welch's method with low side lobes."""
    _, psds = signal.welch(
        streams, 1, "blackmanharris", fft_len, detrend=False, return_onesided=False
    )
    return psds * (streams.shape[1] / fft_len)


def measure_out_of_band_growth_db(clean: Samples, shielded: Samples) -> float | None:
    """Return the growth of the power fraction beyond the band of `clean` and its guard band.

    Fractions below _FLOOR_DBC count as that floor. Return `None` if no FFT bin is out of band.
    """
    psds = estimate_bin_energies(np.stack([clean, shielded]), _FFT_LEN)
    is_outside = ~measure_band(clean).add_guard_band().get_bin_mask(_FFT_LEN)
    if not is_outside.any():
        return None
    before, after = np.maximum(psds[:, is_outside].sum(1) / psds.sum(1), 10 ** (_FLOOR_DBC / 10))
    return float(10 * np.log10(after / before))
