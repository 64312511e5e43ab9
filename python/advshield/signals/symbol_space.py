"""Differentiable projection onto the subspace that a matched filter and symbol sampler observe."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from .band import Band
from .pulses import compute_rrc_response


def estimate_timing_line(upper: Tensor, lower: Tensor) -> tuple[Tensor, Tensor]:
    """Return Oerder and Meyr's `(rows, 1)` symbol-rate line, and the per-bin terms of its sum.

    `upper` has `(rows, bins)` matched-filter spectra, and `lower` the bins one symbol rate below.
    The line's phase is -2π times the delay in symbols.
    """
    products = upper * lower.conj_physical()
    return products.sum(1, keepdim=True), products


@lru_cache(maxsize=64)
def _compute_alias_pairs(
    fft_len: int, sps: float, rolloff: float, band: Band, device: torch.device
) -> tuple[Tensor, Tensor, Tensor]:
    """Return per FFT bin the filter gain, the side of the carrier (±1) and the alias's index.

    Sampling at the symbol rate adds each bin to its alias, one symbol rate away on the other side
    of the carrier. The gains of each pair are normalised to unit L2 norm over the bins inside
    `band`.
    """
    frequency = (np.fft.fftfreq(fft_len) - band.centre + 0.5) % 1 - 0.5
    side = np.where(frequency >= 0, 1, -1)
    alias = (np.arange(fft_len) - side * round(fft_len / sps)) % fft_len
    gain = compute_rrc_response(frequency * sps, rolloff) * band.get_bin_mask(fft_len)
    gain /= np.maximum(np.hypot(gain, gain[alias]), 1e-12)
    gains, sides, aliases = (torch.from_numpy(array).to(device) for array in (gain, side, alias))
    return gains.float(), sides.float(), aliases


class SymbolSpace:
    """The subspace spanned by root-raised-cosine pulses at each frame's estimated symbol timing.

    The orthogonal complement is zero at the matched filter's output at the symbol instants. Frames
    should contain a whole number of symbols, at 2 or more samples per symbol.
    """

    def __init__(self, frames: Tensor, sps: float, rolloff: float, band: Band) -> None:
        gain, side, self._alias_indices = _compute_alias_pairs(
            frames.shape[1], sps, rolloff, band, frames.device
        )
        matched = torch.fft.fft(frames) * gain
        line, _ = estimate_timing_line(matched * (side > 0), matched[:, self._alias_indices])
        self._pulse_spectra = torch.polar(gain, line.angle() / 2 * side)

    def project_spectra(self, spectra: Tensor) -> Tensor:
        """Return the projection of `spectra` onto the subspace, which affects the decisions."""
        matched = spectra * self._pulse_spectra.conj()
        return (matched + matched[:, self._alias_indices]) * self._pulse_spectra
