"""Differentiable FFT resampling and frequency translation of frames."""

from dataclasses import dataclass
from functools import lru_cache

import torch
from scipy.fft import next_fast_len
from torch import Tensor

from .channels import compute_phasor

_PERIOD_TOLERANCE = 2e-6  # relative; the timing then drifts by 0.001 symbols over 640 symbols


def _resize_spectra(spectra: Tensor, length: int, source_bin: int, shift: int) -> Tensor:
    """Crop or zero-pad `spectra` to `length` bins around `source_bin`, moved to bin `shift`."""
    if source_bin:
        spectra = spectra.roll(-source_bin, -1)
    if length != spectra.shape[-1]:
        retained_count = min(length, spectra.shape[-1])
        padding = spectra.new_zeros(*spectra.shape[:-1], length - retained_count)
        spectra = torch.cat(
            [
                spectra[..., : retained_count - retained_count // 2],
                padding,
                spectra[..., -(retained_count // 2) :],
            ],
            -1,
        )
    return spectra.roll(shift, -1) if shift else spectra


def resample_frames(frames: Tensor, length: int, *, source_bin: int = 0, shift: int = 0) -> Tensor:
    """Resample `frames` to `length` samples by FFT, preserving duration and amplitude.

    FFT bin `source_bin` of the input becomes bin `shift` of the output. Bins outside the output
    bandwidth are discarded.
    """
    if length == frames.shape[-1] and source_bin == shift:
        return frames
    spectra = _resize_spectra(torch.fft.fft(frames, norm="forward"), length, source_bin, shift)
    return torch.fft.ifft(spectra, norm="forward")


@lru_cache(maxsize=16)
def _compute_bluestein_factors(
    input_indices: range, output_indices: range, period: float, device: torch.device
) -> tuple[Tensor, Tensor, Tensor]:
    """Return Bluestein's factors for Σ x[n] exp(-2πj mn / `period`).

    The sum is over n in `input_indices`, for each m in `output_indices`.
    """

    def make_chirp(start: int, stop: int) -> Tensor:
        return compute_phasor(
            torch.arange(start, stop, dtype=torch.float64).square() / (-2 * period)
        )

    lag_chirp = make_chirp(
        output_indices[0] - input_indices[-1], output_indices[-1] - input_indices[0] + 1
    ).conj_physical()
    factors = (
        make_chirp(input_indices.start, input_indices.stop),
        torch.fft.fft(lag_chirp, next_fast_len(len(lag_chirp))),
        make_chirp(output_indices.start, output_indices.stop),
    )
    input_chirp, kernel, output_chirp = (factor.to(device) for factor in factors)
    return input_chirp, kernel, output_chirp


def _compute_chirp_z(
    values: Tensor, input_indices: range, output_indices: range, period: float
) -> Tensor:
    input_chirp, kernel, output_chirp = _compute_bluestein_factors(
        input_indices, output_indices, period, values.device
    )
    convolved = torch.fft.ifft(torch.fft.fft(values * input_chirp, len(kernel)) * kernel)
    return convolved[..., len(input_indices) - 1 :][..., : len(output_indices)] * output_chirp


@dataclass(frozen=True)
class Resampler:
    """Converts between frames of `length` samples and `bin_count` spectral bins around 0 Hz.

    The bin spacing is 1 / `period` cycles per sample. `period` may be fractional, so that it can
    span a whole number of symbols at any symbol rate.
    """

    length: int
    bin_count: int
    period: float

    @property
    def _is_fft(self) -> bool:
        return abs(self.period - self.length) < _PERIOD_TOLERANCE * self.period

    @property
    def _retained_bins(self) -> range:
        count = min(self.bin_count, self.length)
        return range(-(count // 2), count - count // 2)

    def to_spectra(self, frames: Tensor) -> Tensor:
        """Return `(frames, bins)` spectra in FFT order, in which a tone's bin is its amplitude."""
        if self._is_fft:
            return _resize_spectra(torch.fft.fft(frames, norm="forward"), self.bin_count, 0, 0)
        retained = (
            _compute_chirp_z(frames, range(self.length), self._retained_bins, self.period)
            / self.period
        )
        return _resize_spectra(torch.fft.ifftshift(retained, -1), self.bin_count, 0, 0)

    def to_frames(self, spectra: Tensor) -> Tensor:
        """Return the `(frames, length)` time-domain frames of `spectra`: the inverse transform."""
        if self._is_fft:
            return torch.fft.ifft(_resize_spectra(spectra, self.length, 0, 0), norm="forward")
        retained = torch.fft.fftshift(_resize_spectra(spectra, len(self._retained_bins), 0, 0), -1)
        return _compute_chirp_z(retained, self._retained_bins, range(self.length), -self.period)
