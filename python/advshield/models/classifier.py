"""A modulation classifier: a network, its class names and its frame length."""

import copy
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn

from ..errors import InputError, check_range, get_table_entry
from ..files.limits import MAX_CLASSES, check_classes
from ..signals import FRAME_LEN, MAX_FRAME_LEN, Samples
from ..signals.channels import make_torch_rng
from ..signals.link import WINDOW_MARGIN_LEN, InterceptLink
from ..signals.modulations import (
    Modulator,
    Waveform,
    get_canonical_name,
    get_scoring_class,
    is_correct_label,
)
from ..signals.power import scale_to_unit_peak, scale_to_unit_power
from . import DEFAULT_MODEL, SHIPPED_MODELS, feedforward, store
from .architectures import ARCHITECTURES
from .device import get_fastest_dtype, pad_gpu_batch, select_device
from .external import ExternalNet, Interface
from .int8 import has_int8_kernels
from .int8_resnet import quantise_resnet
from .layers import PooledNet, StagedNet, create_inference_copy, freeze_weights, view_as_planes

MAX_BATCH_SAMPLES = 64 * FRAME_LEN  # a larger batch does not fit in the CPU cache
GPU_BATCH_FACTOR = 16


@dataclass(frozen=True, eq=False)
class Classifier:
    """A classifier whose `network` maps unit-power `(frames, 2, 1, frame_len)` input to logits."""

    network: nn.Module
    classes: tuple[str, ...]
    frame_len: int = FRAME_LEN

    @classmethod
    def from_module(cls, network: nn.Module, **interface: Any) -> "Classifier":
        """Wrap a copy of any torch `network`. The keywords are the fields of `Interface`."""
        wrapped = ExternalNet(copy.deepcopy(network), Interface(**interface)).to(
            "cpu", torch.float32
        )
        wrapped.eval().check_interface("the network")
        return _wrap_external_network(wrapped)

    @property
    def device(self) -> torch.device:
        """The device that holds the network's parameters."""
        return next(self.network.parameters()).device

    def tuned(self, device: str = "auto", dtype: torch.dtype | None = None) -> "Classifier":
        """Return a frozen copy on `device` in `dtype`, by default the device's fastest dtype."""
        target_device = select_device(device)
        if isinstance(self.network, ExternalNet):  # it may not support another dtype or layout
            return replace(
                self, network=freeze_weights(copy.deepcopy(self.network)).to(target_device)
            )
        return replace(
            self,
            network=create_inference_copy(
                self.network, target_device, dtype or get_fastest_dtype(target_device)
            ),
        )

    def resolve_class_name(self, modulation: str) -> str:
        """Return this classifier's spelling of the class `modulation`, or raise `InputError`."""
        if (index := self.find_class_index(modulation)) is not None:
            return self.classes[index]
        return get_table_entry({known: known for known in self.classes}, modulation, "modulation")

    def find_class_index(self, modulation: str | None) -> int | None:
        """Return the output index of `modulation` in any spelling, or `None` if it is no class."""
        return self._index_by_name.get(get_canonical_name(modulation or "").lower())

    @cached_property
    def _index_by_name(self) -> dict[str, int]:
        return {get_canonical_name(name).lower(): index for index, name in enumerate(self.classes)}

    def get_equivalence_mask(self, labels: Tensor) -> Tensor:
        """Return a `(frames, classes)` mask of the classes that count as correct for `labels`.

        These are each label's own class, and the classes that are indistinguishable from it.
        """
        return self._equivalence_matrix[labels]

    @cached_property
    def _equivalence_matrix(self) -> Tensor:
        names = [get_scoring_class(name) for name in self.classes]
        table = [[is_correct_label(label, truth) for label in names] for truth in names]
        return torch.tensor(table, device=self.device)

    def prepare_input(self, frames: Tensor) -> Tensor:
        """Convert complex `frames` to unit-power `(frames, 2, 1, samples)` network input."""
        return view_as_planes(scale_to_unit_power(frames)).to(next(self.network.parameters()).dtype)

    def compute_logits(self, frames: Tensor) -> Tensor:
        """Return differentiable float32 logits of shape `(frames, classes)`."""
        needs_padding = (
            frames.is_cuda and isinstance(self.network, StagedNet) and not self.network.training
        )
        planes = self.prepare_input(pad_gpu_batch(frames) if needs_padding else frames)
        return self.network(planes)[: len(frames)].float()

    @torch.no_grad()
    def probabilities(self, frames: Samples | Tensor) -> Tensor:
        """Return `(frames, classes)` probabilities on the CPU, for any frame count and scale."""
        frames = torch.as_tensor(frames)
        if not frames.is_complex() or frames.shape[1:] != (self.frame_len,):
            raise InputError(
                f"the model takes complex frames of shape (frames, {self.frame_len}), "
                f"not {frames.dtype} of shape {tuple(frames.shape)}"
            )
        max_sample_count = MAX_BATCH_SAMPLES * (
            GPU_BATCH_FACTOR if self.device.type == "cuda" else 1
        )
        batches = frames.to(torch.complex64).split(max(max_sample_count // self.frame_len, 1))
        logits = [
            self.compute_logits(scale_to_unit_peak(batch.to(self.device))[0]) for batch in batches
        ]
        return torch.cat(logits).softmax(1).cpu()

    def names(self, frames: Samples | Tensor) -> list[str]:
        """Return the name of each frame's most probable class."""
        return [self.classes[index] for index in self.probabilities(frames).argmax(1).tolist()]


def _wrap_external_network(network: ExternalNet) -> Classifier:
    return Classifier(network, tuple(network.interface.classes), int(network.interface.frame_len))


def _build_network(metadata: dict[str, str]) -> StagedNet:
    if metadata["architecture"] == feedforward.ARCHITECTURE:
        raise InputError(
            "a feed-forward network is no classifier; pass it as `network`, not as `model`"
        )
    classes = json.loads(metadata["classes"])
    if not isinstance(classes, list) or not all(isinstance(name, str) for name in classes):
        raise ValueError("classes is not a list of strings")
    check_classes("the model", classes)
    check_range("a model's frame length", int(metadata["frame_len"]), 32, MAX_FRAME_LEN)
    return ARCHITECTURES[metadata["architecture"]](len(classes), int(metadata["width"]))


def load_model(model: str | Path | Classifier = DEFAULT_MODEL) -> Classifier:
    """Load a shipped classifier by name, or a model file, in float32 on the CPU."""
    if isinstance(model, Classifier):
        return model
    if not isinstance(model, str | Path):
        raise InputError(
            "model must be a name, a path, or a network wrapped by `Classifier.from_module`"
        )
    if Path(model).suffix.lower() == ".onnx":
        from .onnx_files import load_onnx  # slow to import

        return _wrap_external_network(load_onnx(Path(model)))
    network, metadata = store.load_network(model, _build_network)
    return Classifier(network, tuple(json.loads(metadata["classes"])), int(metadata["frame_len"]))


def create_model(
    description: Mapping[str, Any], classes: Sequence[str], frame_len: int
) -> Classifier:
    """Return an untrained classifier with the `architecture` and `width` of `description`."""
    check_range("the frame length to train on", frame_len, 64, MAX_FRAME_LEN)
    check_range("the number of classes", len(classes), 2, MAX_CLASSES)
    network = ARCHITECTURES[description["architecture"]](len(classes), description["width"])
    return Classifier(network, tuple(classes), frame_len)


def save_model(path: Path, model: Classifier, description: Mapping[str, Any]) -> None:
    """Write the weights and the metadata that `load_model` needs to `path`."""
    interface = {"classes": model.classes, "frame_len": model.frame_len}
    store.save_network(path, model.network, {**description, **interface})


def load_inference_model(model: str | Path | Classifier, device: str) -> Classifier:
    """Load `model` and freeze it on `device`. Shipped models are immutable, so they are cached."""
    if isinstance(model, str) and model in SHIPPED_MODELS:
        target_device = select_device(device)
        return _load_shipped_model(model, str(target_device), get_fastest_dtype(target_device))
    return load_model(model).tuned(device)


def load_labelling_model(model: str | Path | Classifier, device: str) -> Classifier:
    """Load `model` as `load_inference_model` does, but in int8 if `load_int8_model` supports it."""
    return load_int8_model(model, select_device(device)) or load_inference_model(model, device)


def load_int8_model(model: str | Path | Classifier, device: torch.device) -> Classifier | None:
    """Return `model` in int8, or `None` unless it is the default model on a CPU with AVX2.

    The loss of accuracy has been measured for that model only.
    """
    is_supported = model == DEFAULT_MODEL and device.type == "cpu" and has_int8_kernels()
    return _quantise_default_model() if is_supported else None


@cache
@torch.inference_mode(False)  # the calibration needs gradients
def _quantise_default_model() -> Classifier:
    """Return the default model in int8, calibrated on each class at 2 and 8 samples per symbol."""
    model = _load_shipped_model(DEFAULT_MODEL, "cpu", torch.float32)
    waveforms = [Waveform(name, sps) for name in model.classes for sps in (2, 8)]
    windows = [
        torch.from_numpy(Modulator(waveform).take(FRAME_LEN // 4 + WINDOW_MARGIN_LEN))
        for waveform in waveforms
    ]
    calibration_planes = model.prepare_input(
        InterceptLink(snr_db=30)(torch.cat(windows), FRAME_LEN // 4, make_torch_rng(0))
    )
    return replace(
        model, network=quantise_resnet(cast(PooledNet, model.network), calibration_planes)
    )


@lru_cache(maxsize=16)
@torch.inference_mode(False)  # a later caller may need gradients
def _load_shipped_model(name: str, device: str, dtype: torch.dtype) -> Classifier:
    return load_model(name).tuned(device, dtype)
