"""Differentiable FFT-based filters for batches of frames."""

from functools import lru_cache

import numpy as np
import torch
from scipy import signal
from torch import Tensor

from .band import Band
from .filter_design import design_iir_sections

_design_sections_cached = lru_cache(maxsize=1024)(design_iir_sections)


@lru_cache(maxsize=32)  # small, because the responses for an eavesdropper that tunes are long
def compute_filter_response(kind: str, band: Band, fft_len: int, device: torch.device) -> Tensor:
    """Return the `(fft_len,)` complex frequency response of filter `kind` for `band`."""
    sections = _design_sections_cached(kind, band)
    if sections is None:
        return torch.from_numpy(band.get_bin_mask(fft_len)).to(device, torch.complex64)
    frequencies = np.fft.fftfreq(fft_len) - band.centre
    return torch.from_numpy(signal.sosfreqz(sections, frequencies, fs=1)[1]).to(
        device, torch.complex64
    )


def apply_spectral_gains(frames: Tensor, gains: Tensor) -> Tensor:
    """Return `frames` with the FFT of each multiplied by `gains`."""
    return torch.fft.ifft(torch.fft.fft(frames) * gains)


def apply_circular_filter(
    frames: Tensor, kind: str, band: Band, zero_phase: bool = False
) -> Tensor:
    """Filter each frame by circular convolution.

    For an IIR `kind` this equals the causal filter after its initial transient, or with
    `zero_phase` forward-backward filtering.
    """
    gains = compute_filter_response(kind, band, frames.shape[-1], frames.device)
    return apply_spectral_gains(frames, gains * gains.conj() if zero_phase else gains)


def apply_brick_wall(frames: Tensor, band: Band) -> Tensor:
    """Zero each frame's FFT bins outside `band`. This is the paper's filter H."""
    return apply_circular_filter(frames, "fft", band)
