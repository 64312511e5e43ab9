"""The paper's eavesdropper: ResNet18 (He et al., 2016) in one dimension."""

from itertools import pairwise

from torch import Tensor, nn

from .layers import ConvNorm, PooledNet, build_conv_relu


class BasicBlock(nn.Module):
    """A residual block: two convolutions in parallel with a shortcut."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        stride = out_channels // in_channels
        last = ConvNorm(out_channels, out_channels, 3)
        nn.init.constant_(last.get_parameter("1.weight"), 0.3)  # start near the identity
        self.body = nn.Sequential(build_conv_relu(in_channels, out_channels, 3, stride), last)
        self.shortcut = (
            ConvNorm(in_channels, out_channels, 1, stride) if stride > 1 else nn.Identity()
        )

    def forward(self, planes: Tensor) -> Tensor:
        first, last = self.body
        return last(first(planes), self.shortcut(planes), relu=True)


def build_resnet18(class_count: int, width: int) -> PooledNet:
    """Build a ResNet18 whose stem decimates by 4 only after a 1×1 layer at the full rate.

    The constellation is visible in individual samples, and earlier pooling would blur it.
    """
    stem = nn.Sequential(
        build_conv_relu(2, width, 7),
        build_conv_relu(width, width, 1),
        build_conv_relu(width, width, 4, stride=4),
    )
    return _append_stages(stem, class_count, width)


def build_textbook_resnet18(class_count: int, width: int) -> PooledNet:
    """Build a ResNet18 with the original stem: a strided convolution and max pooling."""
    stem = nn.Sequential(build_conv_relu(2, width, 7, 2), nn.MaxPool2d((1, 3), (1, 2), (0, 1)))
    return _append_stages(stem, class_count, width)


def _append_stages(stem: nn.Module, class_count: int, width: int) -> PooledNet:
    """Add four stages of two residual blocks, with `width` to 8 × `width` channels."""
    widths = [width * factor for factor in (1, 1, 2, 4, 8)]
    stages = [
        nn.Sequential(BasicBlock(in_channels, out_channels), BasicBlock(out_channels, out_channels))
        for in_channels, out_channels in pairwise(widths)
    ]
    return PooledNet(nn.Sequential(stem, *stages), widths[-1], class_count)
