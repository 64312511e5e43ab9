"""The spectral mask: at each time and frequency, a perturbation follows the signal's own level."""

from functools import cached_property

import torch
from torch import Tensor

from ...signals.band import Band
from ...signals.filters import compute_filter_response
from ...signals.power import compute_frame_energy, scale_to_energy
from ...signals.psd_limits import (
    constrain_psd_ratio,
    constrain_spectrogram_ratio,
    limit_psd_to_reference,
)

_CELL_RANGE = 0.8, 1.4  # of the PSR, at any time and frequency
_BIN_RANGE = 0.7, 1.4  # the same over a whole window, which resolves lines and gaps
MAX_PSD_RATIO = 0.7  # of the perturbation to the signal, under any budget


class SpectralMask:
    """For a `(rows, samples)` `signal` without steps in level, and `(rows, 1)` budgets `psr`.

    A row that `is_steady` holds one waveform in `band` throughout, so a method may shape its
    perturbation freely under the signal's level. Any other may hold several carriers, hops or
    lines, and each gets its own share. All of `bounds` apply to both. The spectrum counts as
    constant over `stft_len` samples.
    """

    def __init__(
        self,
        signal: Tensor,
        psr: Tensor,
        is_steady: Tensor,
        band: Band,
        bounds: list[Band],
        stft_len: int,
    ) -> None:
        self._signal, self._psr, self._band, self._bounds = signal, psr, band, bounds
        self._stft_len, self._varying_rows = stft_len, torch.nonzero(~is_steady)[:, 0]

    @cached_property
    def _spectra(self) -> Tensor:
        return torch.fft.fft(self._signal, norm="forward")

    def apply_mask(self, direction: Tensor) -> Tensor:
        """Return `direction` within the mask, at about the budget's power."""
        direction, rows = (
            scale_to_energy(direction, self._psr * compute_frame_energy(self._signal)),
            self._varying_rows,
        )
        if len(rows):
            low, high = (self._psr[rows] * factor for factor in _CELL_RANGE)
            shaped = constrain_spectrogram_ratio(
                direction[rows], self._signal[rows], (low, high), self._stft_len
            )
            direction = direction.index_copy(0, rows, shaped)
        return self.limit_spectrum(direction)

    def limit_spectrum(self, direction: Tensor) -> Tensor:
        """Apply only the mask's last stage, to a `direction` that has hardly left it."""
        rows, length, device = self._varying_rows, direction.shape[1], direction.device
        limited = spectra = torch.fft.fft(direction, norm="forward")
        if len(rows) < len(direction):
            in_band = spectra * compute_filter_response("fft", self._band, length, device)
            limited = limit_psd_to_reference(in_band, self._spectra, MAX_PSD_RATIO)
        if len(rows):
            low, high = (
                (factor * self._psr[rows]).clamp_max(MAX_PSD_RATIO) for factor in _BIN_RANGE
            )
            limited = limited.index_copy(
                0, rows, constrain_psd_ratio(spectra[rows], self._spectra[rows], (low, high))
            )
        for bound in self._bounds:
            limited = limited * compute_filter_response("fft", bound, length, device)
        return torch.fft.ifft(limited, norm="forward")
