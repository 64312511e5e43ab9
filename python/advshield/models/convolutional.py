"""Small convolutional eavesdroppers that the link methods are optimised against."""

import torch
from torch import Tensor, nn

from .layers import ConvNorm, PooledNet, build_conv_relu


def build_vgg(class_count: int, width: int) -> PooledNet:
    """Build alternating convolutions and max pooling, after the VGG of O'Shea et al., 2018."""
    layers: list[nn.Module] = [build_conv_relu(2, width, 5), build_conv_relu(width, width, 1)]
    widths = [width, width * 3 // 2, 2 * width, 2 * width, 3 * width]
    for in_channels, out_channels, pool_size in zip(widths, widths[1:], (4, 2, 2, 2), strict=False):
        layers += [nn.MaxPool2d((1, pool_size)), build_conv_relu(in_channels, out_channels, 3)]
    return PooledNet(nn.Sequential(*layers), widths[-1], class_count)


class _InceptionBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            ConvNorm(in_channels, out_channels // 2, kernel_size) for kernel_size in (1, 5)
        )

    def forward(self, planes: Tensor) -> Tensor:
        return nn.functional.silu(torch.cat([branch(planes) for branch in self.branches], 1))


def build_inception(class_count: int, width: int) -> PooledNet:
    """Build parallel short and long kernels (West and O'Shea, 2017), with SiLU and mean pooling."""
    channel_count = 2 * width
    layers = [
        ConvNorm(2, channel_count, 13, stride=2),
        nn.SiLU(),
        ConvNorm(channel_count, channel_count, 1),
        nn.SiLU(),
    ]
    for pool_size in (4, 2, 4):
        layers += [nn.AvgPool2d((1, pool_size)), _InceptionBlock(channel_count, channel_count)]
    return PooledNet(nn.Sequential(*layers), channel_count, class_count)
