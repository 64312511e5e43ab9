"""A frozen ResNet18 whose forward pass and input gradient both run in 8-bit integers.

Autograd does not support integer tensors, so each layer has an explicit `backpropagate`.
"""

import copy
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from .int8 import SIGNED_ZERO_POINT, QuantisedConv, QuantisedTensor
from .layers import ConvNorm, PooledNet
from .polyphase import PolyphaseTranspose
from .resnet import BasicBlock

# Full scale relative to the calibration peak: resolution matters more than rare clipping.
_ACTIVATION_CLIP_FRACTION = 0.85
# Gradients have crest factors up to 70, so their full scale is a multiple of the RMS instead.
_GRADIENT_CREST_FACTOR = 14.0


def _estimate_activation_full_scale(activations: Tensor) -> float:
    return _ACTIVATION_CLIP_FRACTION * float(activations.abs().max())


def _estimate_gradient_full_scale(gradient: Tensor) -> float:
    return _GRADIENT_CREST_FACTOR * float(gradient.square().mean().sqrt())


def _apply_relu_mask(gradient: QuantisedTensor, relu_mask: Tensor) -> QuantisedTensor:
    """Zero `gradient` where the uint8 `relu_mask` is 0, in place. `masked_fill_` is much slower."""
    gradient.integers.bitwise_xor_(SIGNED_ZERO_POINT).mul_(relu_mask).bitwise_xor_(
        SIGNED_ZERO_POINT
    )
    return gradient


class _QuantisedLayer:
    """A `ConvNorm` with a folded batch norm, and its transpose."""

    def __init__(self, layer: ConvNorm) -> None:
        convolution = layer.convolution
        self._stride, self._transpose = convolution.stride[1], PolyphaseTranspose(convolution)
        self.convolve = QuantisedConv(
            convolution.weight,
            convolution.bias,
            int(convolution.padding[1]),
            self._stride,
            _estimate_activation_full_scale,
        )
        self._convolve_gradient = QuantisedConv(
            self._transpose.weight, None, self._transpose.padding, 1, _estimate_gradient_full_scale
        )

    def backpropagate(
        self, gradient: QuantisedTensor, addend: QuantisedTensor | None = None
    ) -> QuantisedTensor:
        """Return the input gradient for the output `gradient`, plus `addend` (overwritten)."""
        frame_count, _, _, output_len = gradient.integers.shape
        if addend is not None:  # into the transpose's layout, which has the phases as channels
            rows = addend.integers.permute(0, 2, 3, 1).view(frame_count, 1, output_len, -1)
            addend = addend._replace(integers=rows.permute(0, 3, 1, 2))
        phases = self._convolve_gradient(gradient, addend)
        integers = self._transpose.interleave_phases(phases.integers, self._stride * output_len)
        return phases._replace(integers=integers.contiguous(memory_format=torch.channels_last))


class _QuantisedBlock:
    """The layers of a `BasicBlock`."""

    def __init__(self, block: BasicBlock) -> None:
        self.first, self.last = map(_QuantisedLayer, _find_layers(block.body))
        self.shortcut = next(map(_QuantisedLayer, _find_layers(block.shortcut)), None)


def _find_layers(module: nn.Module) -> list[ConvNorm]:
    return [layer for layer in module.modules() if isinstance(layer, ConvNorm)]


class _QuantisedFeatures(nn.Module):
    """The `features` of `build_resnet18`. For gradients, the frame length must divide by 32."""

    def __init__(self, features: nn.Sequential, calibration_planes: Tensor) -> None:
        super().__init__()
        input_layer, *stem_layers = _find_layers(features[0])
        # The input layer's forward pass stays in float32: with 2 channels int8 is no faster, and it
        # would add noise to the constellation. Its output is in units of `_input_scale`.
        self._input_scale = (
            _estimate_activation_full_scale(input_layer(calibration_planes, relu=True)) / 255
        )
        self._input_convolution = copy.deepcopy(input_layer.convolution)
        self._input_convolution.weight.div_(self._input_scale)
        # The offset makes the truncation to an integer round to nearest.
        cast(Tensor, self._input_convolution.bias).div_(self._input_scale).add_(0.5)
        self._stem = [_QuantisedLayer(layer) for layer in (input_layer, *stem_layers)]
        self._blocks = [
            _QuantisedBlock(block) for block in features.modules() if isinstance(block, BasicBlock)
        ]

    def forward(self, planes: Tensor) -> Tensor:
        if torch.is_grad_enabled() and planes.requires_grad:
            return _QuantisedFeaturesFunction.apply(self, planes)
        return self.propagate(planes)

    def propagate(self, planes: Tensor, relu_masks: list[Tensor] | None = None) -> Tensor:
        """Return the float32 features, and append each ReLU's mask to `relu_masks` if given."""

        def record_mask(activations: QuantisedTensor) -> QuantisedTensor:
            if relu_masks is not None:
                relu_masks.append(activations.integers.clamp_max(1))
            return activations

        # Torch's conversion from float32 to uint8 is not vectorised, but that to int16 is.
        levels = self._input_convolution(planes).clamp_(0, 255).to(torch.int16).to(torch.uint8)
        activations = record_mask(QuantisedTensor(levels, self._input_scale))
        for layer in self._stem[1:]:
            activations = record_mask(layer.convolve(activations, relu=True))
        for block in self._blocks:
            hidden = record_mask(block.first.convolve(activations, relu=True))
            residual = block.shortcut.convolve(activations) if block.shortcut else activations
            activations = record_mask(block.last.convolve(hidden, residual, relu=True))
        return activations.dequantise()

    def backpropagate(self, feature_gradient: Tensor, relu_masks: list[Tensor]) -> Tensor:
        """Return the float32 input gradient, given the `relu_masks` of the forward pass."""
        # The map is linear, so each frame is normalised to use the whole integer range.
        frame_scales = feature_gradient.abs().amax((1, 2, 3), keepdim=True).clamp_min(1e-30) / 127
        levels = (feature_gradient / frame_scales).round_().to(torch.int8).view(torch.uint8)
        levels = levels.bitwise_xor_(SIGNED_ZERO_POINT).contiguous(
            memory_format=torch.channels_last
        )
        gradient, masks = QuantisedTensor(levels, 1.0, SIGNED_ZERO_POINT), reversed(relu_masks)
        for block in reversed(self._blocks):
            gradient = _apply_relu_mask(gradient, next(masks))
            hidden_gradient = _apply_relu_mask(block.last.backpropagate(gradient), next(masks))
            gradient = (
                block.shortcut.backpropagate(gradient, block.first.backpropagate(hidden_gradient))
                if block.shortcut
                else block.first.backpropagate(hidden_gradient, gradient)
            )
        for layer in reversed(self._stem):
            gradient = layer.backpropagate(_apply_relu_mask(gradient, next(masks)))
        return gradient.dequantise().mul_(frame_scales)


class _QuantisedFeaturesFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: _QuantisedFeatures, planes: Tensor) -> Tensor:
        ctx.features, ctx.relu_masks = features, []
        return features.propagate(planes, ctx.relu_masks)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, ctx.features.backpropagate(gradient, ctx.relu_masks)


@torch.enable_grad()
def quantise_resnet(network: PooledNet, calibration_planes: Tensor) -> PooledNet:
    """Return an int8 copy of a frozen float32 ResNet18, calibrated on `calibration_planes`.

    The gradients' ranges are calibrated on the margin between the two most probable classes.
    """
    quantised_network = copy.deepcopy(network)
    quantised_network.features = _QuantisedFeatures(
        cast(nn.Sequential, network.features), calibration_planes
    )
    planes = calibration_planes.clone().requires_grad_()
    quantised_network(planes).topk(2).values.diff().sum().backward()
    return quantised_network
