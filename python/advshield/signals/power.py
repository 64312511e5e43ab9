"""Power measurement and scaling for complex frames of shape `(..., samples)`."""

import numpy as np
import torch
from torch import Tensor

from . import Samples

_FLOOR_DB = -200.0


def compute_ratio_db(numerator: float, denominator: float) -> float:
    """Return the power ratio in dB, limited below to `_FLOOR_DB` so that it is always finite."""
    ratio = numerator / denominator if denominator else 0.0
    return float(10 * np.log10(max(ratio, 10 ** (_FLOOR_DB / 10))))


def compute_frame_energy(frames: Tensor) -> Tensor:
    """Return the sum of |x|² over each frame, as `(..., 1)`."""
    iq_components = torch.view_as_real(frames).flatten(-2)
    return torch.linalg.vector_norm(iq_components, dim=-1, keepdim=True).square()


def compute_frame_norm(frames: Tensor) -> Tensor:
    """Return the L2 norm of `(frames, samples)` as float64 `(frames, 1)`, for any amplitude."""
    iq_components = torch.view_as_real(frames).flatten(1)
    # On the CPU float64 is slow, and reading the result needs no device synchronisation.
    if not iq_components.is_cuda:
        float32_norm = torch.linalg.vector_norm(iq_components, dim=1, keepdim=True)
        # Otherwise the squares may overflow or underflow in float32.
        if ((float32_norm > 1e-12) & (float32_norm < 1e12)).all():
            return float32_norm.double()
    return torch.linalg.vector_norm(iq_components, dim=1, keepdim=True, dtype=torch.float64)


def compute_total_energy(samples: Samples) -> float:
    """Return the sum of |x|² over a stream, accumulated in float64 to allow any amplitude."""
    iq_components = samples.view(np.float32)
    return float(np.einsum("i,i", iq_components, iq_components, dtype=np.float64))


def apply_real_gain(frames: Tensor, gain: Tensor) -> Tensor:
    """Multiply `frames` by a real `gain`, which is given per frame or per sample."""
    if gain.shape[-1] > 1:
        return frames * gain
    iq_components = torch.view_as_real(frames).flatten(-2) * gain
    return torch.view_as_complex(iq_components.unflatten(-1, (-1, 2)))


def scale_to_energy(frames: Tensor, target_energy: Tensor | float) -> Tensor:
    """Scale each frame to `target_energy`. An all-zero frame stays zero."""
    return apply_real_gain(
        frames, target_energy**0.5 * compute_frame_energy(frames).clamp_min(1e-30).rsqrt()
    )


def scale_to_unit_power(frames: Tensor) -> Tensor:
    """Scale each frame to a mean power of 1."""
    return scale_to_energy(frames, frames.shape[-1])


def compute_sample_power(frames: Tensor) -> Tensor:
    """Return |x|² of each sample."""
    squares = torch.view_as_real(frames.resolve_conj()).square()
    return squares[..., 0] + squares[..., 1]


def compute_block_means(values: Tensor, block_count: int) -> Tensor:
    """Return `(frames, block_count)` means of equal blocks of real `(frames, samples)` `values`."""
    if values.shape[1] % block_count:
        return torch.nn.functional.adaptive_avg_pool1d(values[:, None], block_count)[:, 0]
    block_len = values.shape[1] // block_count  # a matrix product is many times faster than pooling
    return values.unflatten(1, (block_count, block_len)) @ values.new_full(
        (block_len,), 1 / block_len
    )


def interpolate_rows(values: Tensor, length: int) -> Tensor:
    """Interpolate real `(frames, steps)` `values` linearly to `(frames, length)`."""
    return torch.nn.functional.interpolate(values[:, None], length, mode="linear")[:, 0]


def compute_peak_power(frames: Tensor) -> Tensor:
    """Return the maximum |x|² of each frame, as `(..., 1)`."""
    return compute_sample_power(frames).amax(-1, keepdim=True)


def limit_crest_factor(frames: Tensor, crest_factor: Tensor | float = 2.2) -> Tensor:
    """Clip the magnitude of each frame to `crest_factor` times its RMS."""
    power = compute_sample_power(frames)
    max_power = crest_factor**2 * power.mean(-1, keepdim=True)
    return apply_real_gain(frames, (max_power / power.clamp_min(1e-30)).clamp_max(1).sqrt())


def compute_frame_peak(frames: Tensor) -> Tensor:
    """Return the maximum of |I| and |Q| over each frame, as `(..., 1)`."""
    iq_components = torch.view_as_real(frames).flatten(-2)
    return iq_components.amax(-1, keepdim=True).maximum(-iq_components.amin(-1, keepdim=True))


def scale_to_unit_peak(frames: Tensor) -> tuple[Tensor, Tensor]:
    """Return `frames` scaled to a peak of 1, and their original peaks.

    The scaled samples can be squared in float32 without overflow or underflow.
    """
    scale = compute_frame_peak(frames).clamp_min(torch.finfo(torch.float32).tiny)
    return apply_real_gain(frames, 1 / scale), scale


class RunningPower:
    """The cumulative mean power of a stream at each sample, excluding zeros and NaNs."""

    def __init__(self) -> None:
        self._sums = torch.zeros(2, 1, 1, dtype=torch.float64)

    def __call__(self, samples: Tensor) -> Tensor:
        """Return the `(1, n)` cumulative mean powers for the next `(1, n)` `samples`."""
        power = samples.abs().double().square().nan_to_num(0, 0)
        sums = self._sums + torch.stack([power, power > 0]).cumsum(-1)
        self._sums = sums[..., -1:]
        return sums[0] / sums[1].clamp_min(1)
