"""A classical eavesdropper: higher-order cumulants and spectral lines into a small network."""

import torch
from torch import Tensor, nn

from ..signals.power import compute_sample_power
from .layers import PooledNet, build_conv_relu, convert_to_frames

_FEATURE_COUNT = 18


def _compute_spectral_peak(values: Tensor) -> Tensor:
    """Return the magnitude of each row's strongest spectral line.

    This estimates the magnitude of a moment when the carrier frequency offset is unknown.
    """
    return torch.fft.fft(values, 2 * values.shape[1]).abs().amax(1) / values.shape[1]


class CumulantFeatures(nn.Module):
    """Fixed features of a unit-power frame, invariant to carrier phase and symbol timing."""

    def forward(self, planes: Tensor) -> Tensor:
        frames = convert_to_frames(planes)
        square, power = frames * frames, compute_sample_power(frames)
        fourth_power = square * square
        m20, m40, m41 = (
            _compute_spectral_peak(square),
            _compute_spectral_peak(fourth_power),
            _compute_spectral_peak(square * power),
        )
        m42, m63 = (power**2).mean(1), (power**3).mean(1)
        c42 = m42 - m20**2 - 2
        c63 = m63 - 9 * m42 + 12 - 6 * m20 * m41 + 18 * m20**2
        spectral_peaks = [
            _compute_spectral_peak(frames),
            m20,
            m40,
            m41,
            _compute_spectral_peak(fourth_power * fourth_power),
            _compute_spectral_peak(power - 1),
        ]
        lag_products = [frames[:, lag:] * frames[:, :-lag].conj() for lag in (1, 2, 4)]
        lag_moments = [
            (product**order).mean(1).abs() for product in lag_products for order in (1, 2)
        ]
        log_features = [(value + 1e-3).log() for value in (*spectral_peaks, m42 - 1, m63 - 1)]
        features = [c42.clamp(-4, 4), c63.clamp(-40, 40) / 8, *log_features, *lag_moments]
        features += [lag_products[0].imag.mean(1), power.sqrt().mean(1) * 4]
        return torch.stack(features, 1)[..., None, None].to(planes.dtype)


def build_cumulant_net(class_count: int, width: int) -> PooledNet:
    """Build a classifier with fixed cumulant features and trainable decision layers."""
    decision_layers = (
        build_conv_relu(_FEATURE_COUNT, 4 * width, 1),
        build_conv_relu(4 * width, 2 * width, 1),
    )
    return PooledNet(nn.Sequential(CumulantFeatures(), *decision_layers), 2 * width, class_count)
