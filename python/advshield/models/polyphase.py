"""A convolution's input gradient, expressed as a forward convolution of the output gradient."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class PolyphaseTranspose:
    """The transpose of a `convolution` of height 1, decomposed into its `stride` input phases.

    Each phase has its own kernel in `weight`, and therefore its own group of output channels. Apply
    `pad_gradient`, a convolution with `weight` and `padding`, and then `interleave_phases`.
    """

    def __init__(self, convolution: nn.Conv2d) -> None:
        weight, stride = convolution.weight.detach(), convolution.stride[1]
        padding, kernel_size = int(convolution.padding[1]), weight.shape[3]
        lags_before = (kernel_size - 1 - padding) // stride
        lags_after = (stride - 1 + padding) // stride
        # Input stride × n + phase gets tap (padding + phase - stride × lag) of output n + lag.
        lags = torch.arange(-lags_before, lags_after + 1)
        tap_indices = padding + torch.arange(stride)[:, None] - stride * lags
        is_valid_tap = (tap_indices >= 0) & (tap_indices < kernel_size)
        phases = weight[:, :, 0, tap_indices.clamp(0, kernel_size - 1)] * is_valid_tap
        self.weight = phases.permute(2, 1, 0, 3).flatten(0, 1)[:, :, None]
        self.padding = max(lags_before, lags_after)
        self._skip_count = self.padding - lags_before
        self._channel_count, self._stride = weight.shape[1], stride

    def pad_gradient(self, gradient: Tensor, input_len: int) -> Tensor:
        """Append one position to `gradient` if there are inputs after the last full stride."""
        if input_len > self._stride * gradient.shape[3]:
            return functional.pad(gradient, (0, 1))
        return gradient

    def interleave_phases(self, phases: Tensor, input_len: int) -> Tensor:
        """Convert the convolution's output to the `(frames, channels, 1, input_len)` gradient."""
        phases = phases.permute(0, 2, 3, 1)[:, :, self._skip_count :]
        input_gradient = phases.flatten(2).unflatten(2, (-1, self._channel_count))
        return input_gradient[:, :, :input_len].permute(0, 3, 1, 2)
