"""Statically quantised oneDNN convolutions: uint8 activations and int8 weights."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

_OPS = torch.ops.onednn
# Without VNNI, two products are summed in a saturating int16, and 2 × 255 × 64 just fits. Every CPU
# uses this limit, so that the results do not depend on the instruction set.
_MAX_WEIGHT = 64
_TYPICAL_SHAPE = 64, 256  # (frames, positions) that the packed layout is optimised for
SIGNED_ZERO_POINT = 128


def has_int8_kernels() -> bool:
    """Return whether oneDNN has vectorised int8 convolutions for this CPU, which need AVX2."""
    return bool(torch.backends.mkldnn.is_available() and torch.cpu.get_capabilities().get("avx2"))


class QuantisedTensor(NamedTuple):
    """The values `scale * (integers - zero_point)`, where `integers` is uint8."""

    integers: Tensor
    scale: float
    zero_point: int = 0

    def dequantise(self) -> Tensor:
        """Return the values in float32."""
        return self.integers.float().sub_(self.zero_point).mul_(self.scale)


class QuantisedConv:
    """A convolution of height 1, which calibrates itself on its first call.

    `estimate_full_scale` maps that call's exact output to the magnitude at which outputs saturate.
    Every later call must have the same input scale, zero point and `relu`.
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        padding: int,
        stride: int,
        estimate_full_scale: Callable[[Tensor], float],
    ) -> None:
        self._weight, self._bias, self._estimate_full_scale = weight, bias, estimate_full_scale
        self._geometry = [1, stride], [0, padding], [1, 1], 1
        self._weight_args: tuple[Tensor, ...] = ()

    def _calibrate(
        self, planes: QuantisedTensor, residual: QuantisedTensor | None, relu: bool
    ) -> None:
        output = torch.conv2d(planes.dequantise(), self._weight, self._bias, *self._geometry)
        output += 0 if residual is None else residual.dequantise()
        full_scale = self._estimate_full_scale(output.relu() if relu else output)
        self._output_qparams = (
            (full_scale / 255, 0) if relu else (full_scale / 127, SIGNED_ZERO_POINT)
        )
        scales = self._weight.abs().amax((1, 2, 3)).clamp_min(1e-9) / _MAX_WEIGHT
        packed_weight = _OPS.qconv_prepack(
            (self._weight / scales[:, None, None, None]).round().to(torch.int8),
            scales,
            planes.scale,
            planes.zero_point,
            *self._geometry,
            [_TYPICAL_SHAPE[0], self._weight.shape[1], 1, _TYPICAL_SHAPE[1]],
        )
        self._weight_args = packed_weight, scales, torch.zeros_like(scales, dtype=torch.long)

    def __call__(
        self, planes: QuantisedTensor, residual: QuantisedTensor | None = None, relu: bool = False
    ) -> QuantisedTensor:
        """Convolve `planes`, add `residual` (which is overwritten), then the optional ReLU."""
        if not self._weight_args:
            self._calibrate(planes, residual, relu)
        input_args = *planes, *self._weight_args
        output_args = self._bias, *self._geometry, *self._output_qparams, None
        activation_args: tuple[Any, ...] = "relu" if relu else "none", [], ""
        if residual is None:
            integers = _OPS.qconv_pointwise(*input_args, *output_args, *activation_args)
        else:
            sum_args = residual.scale, residual.zero_point, "sum", None
            integers = _OPS.qconv2d_pointwise.binary(
                *input_args, residual.integers, *output_args, *sum_args, *activation_args
            )
        return QuantisedTensor(integers, *self._output_qparams)
