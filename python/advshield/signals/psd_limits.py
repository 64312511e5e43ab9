"""Differentiable limits on one signal's PSD relative to that of a reference signal."""

from typing import Any

import torch
from torch import Tensor

from .power import apply_real_gain, compute_block_means, compute_sample_power, interpolate_rows

_BINS_PER_CELL = 4
_MAX_POWER_GAIN = 30.0  # a higher gain would amplify spectral leakage
_EDGE_GUARD_CELLS = 5  # margin at a band edge: a ramp in time spreads the spectrum by this much
_HOPS_PER_WINDOW = 4  # of the STFT
_KAISER_BETA = 10.0  # side lobes at -75 dB


def _average_neighbours(values: Tensor, dim: int) -> Tensor:
    """Return the circular three-point moving average along `dim`."""
    return values.roll(1, dim).add_(values).add_(values.roll(-1, dim)).div_(3)


def _estimate_psd(spectra: Tensor) -> Tensor:
    """Return `(frames, cells)`: the smoothed mean power in cells of `_BINS_PER_CELL` bins."""
    cell_count = max(spectra.shape[1] // _BINS_PER_CELL, 3)
    return _average_neighbours(compute_block_means(compute_sample_power(spectra), cell_count), 1)


def _apply_power_gains(spectra: Tensor, power_gains: Tensor) -> Tensor:
    return apply_real_gain(
        spectra, interpolate_rows(power_gains.clamp_min(1e-12).sqrt(), spectra.shape[1])
    )


def limit_psd_to_reference(spectra: Tensor, reference: Tensor, max_ratio: float) -> Tensor:
    """Attenuate `(frames, bins)` `spectra` to at most `max_ratio` times the PSD of `reference`."""
    return _apply_power_gains(
        spectra,
        (max_ratio * _estimate_psd(reference) / (_estimate_psd(spectra) + 1e-15)).clamp_max(1),
    )


def constrain_psd_ratio(
    spectra: Tensor, reference: Tensor, ratio_limits: tuple[Tensor, Tensor]
) -> Tensor:
    """Scale `(frames, bins)` `spectra` so that their PSD over `reference`'s is within limits.

    `ratio_limits` is `(min, max)`, each `(frames, 1)`. The reference PSD is lowered near its steep
    edges, which smoothing would blur, but not at its spectral lines.
    """
    reference_psd, psd = _estimate_psd(reference), _estimate_psd(spectra) + 1e-15
    neighbours = reference_psd.roll(_EDGE_GUARD_CELLS, 1), reference_psd.roll(-_EDGE_GUARD_CELLS, 1)
    tone_psd = reference_psd * (reference_psd > 10 * torch.maximum(*neighbours))
    reference_psd = reference_psd.minimum(5 * torch.minimum(*neighbours) + tone_psd)
    target_psd = psd.clamp(ratio_limits[0] * reference_psd, ratio_limits[1] * reference_psd)
    return _apply_power_gains(spectra, (target_psd / psd).clamp_max(_MAX_POWER_GAIN))


def constrain_spectrogram_ratio(
    direction: Tensor, reference: Tensor, ratio_limits: tuple[Tensor, Tensor], stft_len: int
) -> Tensor:
    """Scale `direction` so that its spectrogram over `reference`'s is within `ratio_limits`.

    Both signals are `(frames, samples)`, and `ratio_limits` is `(min, max)`, each `(frames, 1)`.
    The reference counts as absent in the STFT frames next to its start and its end.
    """
    window = torch.kaiser_window(stft_len, True, _KAISER_BETA, device=reference.device)
    stft_options: dict[str, Any] = {
        "n_fft": stft_len,
        "hop_length": stft_len // _HOPS_PER_WINDOW,
        "window": window,
    }
    stft = torch.stft(torch.cat([direction, reference]), **stft_options, pad_mode="constant")
    stft = stft.transpose(1, 2)  # memory order: (frames, times, frequencies)
    psd, reference_psd = _average_neighbours(
        _average_neighbours(compute_sample_power(stft), 2), 2
    ).chunk(2)
    neighbour_min = reference_psd.minimum(reference_psd.roll(1, 1)).minimum(
        reference_psd.roll(-1, 1)
    )
    psd, reference_psd = (
        _average_neighbours(psd, 1) + 1e-20,
        _average_neighbours(reference_psd, 1).minimum(6 * neighbour_min),
    )
    low, high = (ratio[..., None] * reference_psd for ratio in ratio_limits)
    gains = (psd.clamp(low, high) / psd).sqrt()
    return torch.istft(
        (stft[: len(direction)] * gains).transpose(1, 2),
        **stft_options,
        length=reference.shape[1],
        return_complex=True,
    )
