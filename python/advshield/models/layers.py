"""Building blocks of the networks.

A 1-D convolution is stored as a 2-D one of height 1. Inputs and activations, called `planes`, have
the shape `(frames, channels, 1, samples)` in channels-last order. That is the memory layout of
interleaved I/Q, and the one with the fastest kernels.
"""

import copy
from typing import TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from .fused import FusedConv, has_onednn

Net = TypeVar("Net", bound=nn.Module)


def view_as_planes(frames: Tensor) -> Tensor:
    """Return a real `(frames, 2, 1, samples)` view of complex `(frames, samples)`."""
    return torch.view_as_real(frames).unsqueeze(1).permute(0, 3, 1, 2)


def convert_to_frames(planes: Tensor) -> Tensor:
    """Convert `(frames, 2, 1, samples)` planes to complex64 `(frames, samples)`."""
    return torch.complex(*planes[:, :, 0].float().unbind(1))


class ConvNorm(nn.Sequential):
    """A convolution and its batch norm. If set, `fused_conv` is an optimised equivalent."""

    fused_conv: FusedConv | None = None

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int, stride: int = 1
    ) -> None:
        padding = (kernel_size - stride + 1) // 2
        super().__init__(
            nn.Conv2d(
                in_channels, out_channels, (1, kernel_size), (1, stride), (0, padding), bias=False
            ),
            nn.BatchNorm2d(out_channels),
        )

    def forward(self, planes: Tensor, residual: Tensor | None = None, relu: bool = False) -> Tensor:
        """Apply the layer, add `residual`, then the optional ReLU."""
        # In float32, torch's own input gradient is as fast as the fused one.
        if self.fused_conv and not (planes.requires_grad and planes.dtype == torch.float32):
            return self.fused_conv(planes, residual, relu)
        output = super().forward(planes)
        output = output if residual is None else output.add_(residual)
        return output.relu_() if relu else output

    @property
    def convolution(self) -> nn.Conv2d:
        """The convolution layer."""
        return cast(nn.Conv2d, self[0])

    def fold_batch_norm(self) -> None:
        """Merge the batch norm into the convolution's weights, for inference."""
        convolution, norm = self
        self[0] = fuse_conv_bn_eval(convolution, norm)  # type: ignore[type-var, arg-type]
        del self[1]


class _ConvNormRelu(nn.Sequential):
    def forward(self, planes: Tensor) -> Tensor:
        return self[0](planes, relu=True)


def build_conv_relu(
    in_channels: int, out_channels: int, kernel_size: int, stride: int = 1
) -> nn.Sequential:
    """Build a convolution, a batch norm and a ReLU."""
    return _ConvNormRelu(ConvNorm(in_channels, out_channels, kernel_size, stride))


class StagedNet(nn.Module):
    """A classifier split at the Grad-CAM activations into `features` and `classify_features`."""

    features: nn.Module

    def classify_features(self, features: Tensor) -> Tensor:
        """Return the logits for the last convolutional stage's activations."""
        raise NotImplementedError

    def forward(self, planes: Tensor) -> Tensor:
        return self.classify_features(self.features(planes))


class PooledNet(StagedNet):
    """A classifier that ends in global average pooling and one linear layer."""

    def __init__(self, features: nn.Module, channel_count: int, class_count: int) -> None:
        super().__init__()
        self.features = features
        self.head = nn.Linear(channel_count, class_count)

    def classify_features(self, features: Tensor) -> Tensor:
        return self.head(features.mean((2, 3)))


def freeze_weights(network: Net) -> Net:
    """Put `network` in evaluation mode and disable its weight gradients, in place."""
    for module in network.eval().requires_grad_(False).modules():
        if isinstance(module, nn.RNNBase):  # cuDNN has no RNN backward pass in evaluation mode
            module.train().dropout = 0.0
    return network


def create_inference_copy(network: Net, device: torch.device, dtype: torch.dtype) -> Net:
    """Return a copy for inference and input gradients, with folded norms and frozen weights."""
    network = copy.deepcopy(network).eval()
    for module in list(network.modules()):
        if isinstance(module, ConvNorm) and len(module) > 1:
            module.fold_batch_norm()
    freeze_weights(network).to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if device.type == "cpu" and has_onednn(dtype):
        for module in network.modules():
            if isinstance(module, ConvNorm):
                module.fused_conv = FusedConv(module.convolution)
    return network
