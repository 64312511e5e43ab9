"""Coarse estimation of a known profile's carrier, as after a hop."""

from functools import lru_cache

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ...signals.power import compute_sample_power
from ..framing.windows import Windows
from ..modems import Modem

_TEMPLATE_ROW_COUNT = 16
_MAX_LINE = 10  # over the mean power; padding's lines would outweigh the data's band edges
_FLOOR = 1e-2  # of the peak density: what another signal or a burst's edge may put out of band


@lru_cache(maxsize=16)
def _compute_penalty_spectrum(modem: Modem) -> Tensor:
    """Return the conjugate rFFT of the inverse power spectrum of the modem's signal."""
    signal = torch.from_numpy(modem.generate_signal(np.random.default_rng(0), _TEMPLATE_ROW_COUNT))
    tapered = Windows(signal, modem.framing).apply_taper(signal)
    density = ndimage.uniform_filter1d(
        compute_sample_power(torch.fft.fft(tapered)).mean(0).numpy(), 3, mode="wrap"
    )
    penalty = 1 / (density / density.max() + _FLOOR)
    return torch.fft.rfft(torch.from_numpy(penalty)).conj_physical()


def estimate_coarse_carrier(modem: Modem, windows: Windows) -> Tensor:
    """Return the `(rows,)` maximum-likelihood carrier of a Gaussian signal, in cycles/sample."""
    length = windows.framing.window_len
    power = compute_sample_power(torch.fft.fft(windows.apply_taper(windows.samples)))
    power.clamp_(max=_MAX_LINE * power.mean(1, keepdim=True))
    costs = torch.fft.irfft(torch.fft.rfft(power) * _compute_penalty_spectrum(modem), length)
    return torch.fft.fftfreq(length, dtype=torch.float64)[costs.min(1).indices]
