"""Classifiers on polar and spectrogram representations, which diversify the surrogate set."""

import torch
from torch import Tensor, nn

from ..signals.power import compute_sample_power
from .layers import PooledNet, build_conv_relu, convert_to_frames

_LAGS = (1, 2, 4)
_FFT_LEN = 32


class PolarFeatures(nn.Module):
    """Features: the envelope, and the phase difference at each of `_LAGS`."""

    def forward(self, planes: Tensor) -> Tensor:
        frames = convert_to_frames(planes)
        envelope = (compute_sample_power(frames) + 1e-2).sqrt()
        phasors = frames / envelope
        lag_products = torch.stack(
            [phasors * phasors.roll(lag, 1).conj_physical() for lag in _LAGS], 2
        )
        features = torch.cat(
            [2 * envelope[..., None] - 2, torch.view_as_real(lag_products).flatten(2)], 2
        )
        return features[:, None].permute(0, 3, 1, 2).to(planes.dtype)


class SpectrogramFeatures(nn.Module):
    """Features: log-power STFTs of the signal, its power, its square and its fourth power."""

    def forward(self, planes: Tensor) -> Tensor:
        frames = convert_to_frames(planes)
        square = frames * frames
        signals = torch.stack(
            [frames, frames * frames.conj_physical() - 1, square, square * square / 2], 2
        )
        window = torch.hann_window(_FFT_LEN, device=frames.device)
        spectra = torch.fft.fft(signals.unfold(1, _FFT_LEN, _FFT_LEN // 4) * window, norm="ortho")
        log_power = (compute_sample_power(spectra) + 1e-2).log().flatten(2)
        return log_power[:, None].permute(0, 3, 1, 2).to(planes.dtype)


def build_polar_net(class_count: int, width: int) -> PooledNet:
    """Build a classifier with strided convolutions over amplitude and phase features."""
    layers = [
        PolarFeatures(),
        build_conv_relu(1 + 2 * len(_LAGS), width, 5),
        build_conv_relu(width, width, 1),
    ]
    layers += [build_conv_relu(width, 2 * width, 8, stride=4)]
    layers += [build_conv_relu(2 * width, 2 * width, 4, stride=2) for _ in range(3)]
    return PooledNet(nn.Sequential(*layers), 2 * width, class_count)


def build_spectrogram_net(class_count: int, width: int) -> PooledNet:
    """Build a classifier with convolutions over time, and one input channel per frequency bin."""
    layers = [SpectrogramFeatures(), build_conv_relu(4 * _FFT_LEN, 3 * width, 1)]
    layers += [build_conv_relu(3 * width, 3 * width, 3, stride) for stride in (1, 2, 1)]
    return PooledNet(nn.Sequential(*layers), 3 * width, class_count)
