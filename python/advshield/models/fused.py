"""Frozen CPU layers that run the convolution, residual addition and ReLU in one oneDNN call.

The weights are prepacked once. The input gradient, which is used in bfloat16 only, is also computed
as a forward convolution. benchmarks/fast_paths.py compares these layers with torch's own.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .polyphase import PolyphaseTranspose

_OPS = torch.ops.mkldnn
_DILATION = [1, 1]
_TYPICAL_SHAPE = 64, 256  # (frames, positions) that the packed layout is optimised for


@cache
def has_onednn(dtype: torch.dtype) -> bool:
    """Return whether this CPU and this torch build support oneDNN in `dtype`."""
    available = torch.backends.mkldnn.is_available()
    return available and (dtype == torch.float32 or _OPS._is_mkldnn_bf16_supported())


def apply_linear(
    rows: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False
) -> Tensor:
    """Apply a linear layer and an optional ReLU, fused on a CPU when gradients are disabled."""
    if not (torch.is_grad_enabled() or rows.is_cuda) and has_onednn(rows.dtype):
        return _OPS._linear_pointwise(rows, weight, bias, "relu" if relu else "none", [], "")
    output = functional.linear(rows, weight, bias)
    return output.relu_() if relu else output


class _PackedConv:
    """A oneDNN convolution of height 1 with prepacked weights."""

    def __init__(self, weight: Tensor, bias: Tensor | None, padding: int, stride: int) -> None:
        self._geometry = [0, padding], [1, stride], _DILATION, 1
        shape = [_TYPICAL_SHAPE[0], weight.shape[1], 1, _TYPICAL_SHAPE[1]]
        weight = weight.contiguous(memory_format=torch.channels_last)
        self._weights = _OPS._reorder_convolution_weight(weight, *self._geometry, shape), bias

    def __call__(
        self, planes: Tensor, residual: Tensor | None = None, relu: bool = False
    ) -> Tensor:
        planes, activation = (
            planes.contiguous(memory_format=torch.channels_last),
            "relu" if relu else None,
        )
        if residual is None:
            return _OPS._convolution_pointwise(
                planes, *self._weights, *self._geometry, activation or "none", [], ""
            )
        return _OPS._convolution_pointwise.binary(
            planes, residual, *self._weights, *self._geometry, "add", None, activation, [], None
        )


class _InputGradient:
    """A map from a convolution's output gradient to its input gradient."""

    def __init__(self, convolution: nn.Conv2d) -> None:
        self._transpose = PolyphaseTranspose(convolution)
        self._kernel = _PackedConv(self._transpose.weight, None, self._transpose.padding, 1)

    def __call__(self, gradient: Tensor, input_len: int) -> Tensor:
        phases = self._kernel(self._transpose.pad_gradient(gradient, input_len))
        return self._transpose.interleave_phases(phases, input_len)


class _FusedConvFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, layer: "FusedConv", planes: Tensor, residual: Tensor | None, relu: bool
    ) -> Tensor:
        output = layer.kernel(planes, residual, relu)
        ctx.input_gradient, ctx.input_len, ctx.has_residual = (
            layer.input_gradient,
            planes.shape[3],
            residual is not None,
        )
        ctx.save_for_backward(*([output] if relu else []))
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        for output in ctx.saved_tensors:
            gradient = torch.ops.aten.threshold_backward(
                gradient.contiguous(memory_format=torch.channels_last), output, 0
            )
        return (
            None,
            ctx.input_gradient(gradient, ctx.input_len),
            gradient if ctx.has_residual else None,
            None,
        )


class FusedConv:
    """A differentiable oneDNN replacement for a frozen `convolution` of height 1."""

    def __init__(self, convolution: nn.Conv2d) -> None:
        geometry = int(convolution.padding[1]), convolution.stride[1]
        self.kernel = _PackedConv(convolution.weight.detach(), convolution.bias, *geometry)
        self.input_gradient = _InputGradient(convolution)

    def __deepcopy__(self, memo: object) -> None:
        """Return `None`: a copied network may move or change, so it must use torch's layers."""

    def __call__(self, planes: Tensor, residual: Tensor | None, relu: bool) -> Tensor:
        if torch.is_grad_enabled() and planes.requires_grad:
            return _FusedConvFunction.apply(self, planes, residual, relu)
        return self.kernel(planes, residual, relu)
