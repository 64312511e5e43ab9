"""The feed-forward network, which maps a signal to the direction of its perturbation.

Its features are invariant to the carrier phase, and its output is a complex gain per sample. The
perturbation therefore rotates with the signal, which is necessary because the eavesdropper's
carrier phase is arbitrary. An unconstrained network of this size learns that equivariance poorly.
"""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..errors import InputError
from ..signals.power import apply_real_gain, compute_sample_power
from . import store
from .offset_networks import build_offset_networks

ARCHITECTURE = "feedforward"
_PHASE_COUNT = 4  # polyphase components: samples per position of the convolutions
_LAGS = (1, 2, 4)
_BLOCK_LEN = 32  # samples per estimate of the constellation's phase
_FEATURE_COUNT = 2 * (1 + len(_LAGS) + 2)


def _derotate_by_local_mean(values: Tensor, weight: float = 1.0) -> Tensor:
    """Multiply each value by `weight` times the conjugate of the local mean over 160 samples."""
    blocks = values.unflatten(1, (-1, _BLOCK_LEN))
    mean = blocks.mean(2)
    mean = mean + mean.roll(1, 1) + mean.roll(-1, 1) + (mean.roll(2, 1) + mean.roll(-2, 1)) / 2
    return (blocks * (weight * mean).conj_physical()[..., None]).flatten(1)


def _compute_features(frames: Tensor) -> Tensor:
    """Return envelope, phase-difference and constellation-position features.

    The shape is `(frames, 2 * _PHASE_COUNT, features, positions)`.
    """
    power = compute_sample_power(frames)
    envelope = power.sqrt()
    compression_gain = (envelope + 0.1).rsqrt()
    compressed = apply_real_gain(
        frames, compression_gain
    )  # a product of two is proportional to the envelope
    conjugate, square = compressed.conj_physical(), compressed * compressed
    fourth_power = apply_real_gain(square, compression_gain).square()
    features = [
        torch.complex(2 * envelope - 1.8, (power - 1).abs() - 0.5),
        *(compressed * conjugate.roll(lag, 1) for lag in _LAGS),
        _derotate_by_local_mean(square, 1 / 4),
        _derotate_by_local_mean(fourth_power),
    ]
    iq_components = torch.view_as_real(torch.stack(features, 1))
    return iq_components.view(len(frames), len(features), -1, 2 * _PHASE_COUNT).permute(0, 3, 1, 2)


def _apply_per_position(layer: nn.Linear, planes: Tensor) -> Tensor:
    """Apply `layer` to the rows and channels at each position, as a convolution to avoid a copy."""
    kernel = layer.weight.view(layer.out_features, planes.shape[2], 1, -1).permute(0, 3, 1, 2)
    return functional.conv2d(planes, kernel, layer.bias)


class FeedforwardNet(nn.Module):
    """A perturbation generator for unit-power frames at about 2 samples per symbol.

    The frame length must be a multiple of 32. `moves` holds the symbol-offset networks for each
    waveform kind in `kinds`.
    """

    def __init__(self, width: int, kinds: Iterable[str] = ()) -> None:
        super().__init__()
        self.first = nn.Linear(_FEATURE_COUNT * _PHASE_COUNT, width)
        self.near = nn.Conv2d(width, width, (1, 3), padding=(0, 1))
        self.far = nn.Conv2d(width, width, (1, 3), padding=(0, 2), dilation=(1, 2))
        # Feature-wise modulation: the frame's mean activations set each channel's gain and bias.
        self.summary = nn.Sequential(
            nn.Linear(width + 1, 4 * width), nn.ReLU(), nn.Linear(4 * width, 4 * width)
        )
        self.head = nn.Linear(width, 2 * _PHASE_COUNT)
        self.moves: Any = nn.ModuleDict(
            {kind: build_offset_networks(kind, width) for kind in kinds}
        )

    def forward(self, frames: Tensor, null_space: bool = False) -> Tensor:
        """Return the perturbation direction, with the `(frames, samples)` shape of `frames`.

        With `null_space`, the direction is meant to stay effective after projection onto the
        matched filter's null space.
        """
        features = _compute_features(frames).to(self.first.weight.dtype)
        planes = _apply_per_position(self.first, features).relu_()
        near = self.near(planes).relu_()
        mean = near.mean((2, 3))
        summary = self.summary(torch.cat([mean, torch.full_like(mean[:, :1], null_space)], 1))
        gain, bias, last_gain, last_bias = summary[..., None, None].chunk(4, 1)
        planes = torch.addcmul(bias, planes + near, 1 + gain)
        planes = torch.addcmul(last_bias, planes + self.far(planes).relu_(), 1 + last_gain)
        gains = _apply_per_position(self.head, planes).permute(0, 2, 3, 1).float()
        return frames * torch.view_as_complex(gains.reshape(len(frames), -1, 2))


def _build_network(metadata: dict[str, str]) -> FeedforwardNet:
    if metadata["architecture"] != ARCHITECTURE:
        raise InputError("the network must come from `advshield train --architecture feedforward`")
    return FeedforwardNet(int(metadata["width"]), json.loads(metadata.get("kinds", "[]")))


def load_feedforward(network: str | Path) -> FeedforwardNet:
    """Load the shipped network by name, or a network file, in float32 on the CPU."""
    return store.load_network(network, _build_network)[0]


def save_feedforward(path: Path, network: FeedforwardNet, description: Mapping[str, Any]) -> None:
    """Write the weights and the metadata that `load_feedforward` needs to `path`.

    Format version 2 added `kinds`, and version 3 added the kinds `psk` and `phase`.
    """
    store.save_network(
        path, network, {**description, "format_version": 3, "kinds": list(network.moves)}
    )
