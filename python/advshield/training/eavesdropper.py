"""Training of a modulation classifier with the `quick` recipe."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..models.classifier import Classifier
from ..models.device import get_fastest_dtype
from ..signals import FRAME_LEN
from ..signals.power import scale_to_unit_peak
from . import distributed
from .checkpoint import Checkpoint
from .loop import TrainingLoop, build_trapezoid_schedule

LEARNING_RATE = 4e-3
# This initial fraction of the steps uses only half of each long frame, which halves their cost.
_HALF_FRAME_STEP_FRACTION = 0.8

Batches = Iterator[tuple[Tensor, Tensor]]


def add_classes(classifier: Classifier, names: Sequence[str]) -> Classifier:
    """Append an output for each of `names` that `classifier` lacks, modifying its network.

    A new output starts as the mean of the others, so no prediction changes.
    """
    new_names = [name for name in dict.fromkeys(names) if classifier.find_class_index(name) is None]
    *_, head = (layer for layer in classifier.network.modules() if isinstance(layer, nn.Linear))
    head.weight, head.bias = (
        nn.Parameter(torch.cat([rows, *[rows.mean(0, keepdim=True)] * len(new_names)]))
        for rows in (head.weight, head.bias)
    )
    head.out_features = len(head.bias)
    return replace(classifier, classes=(*classifier.classes, *new_names))


def compute_autocast_logits(classifier: Classifier, frames: Tensor) -> Tensor:
    """Return `(frames, classes)` logits under autocast, or in float32 where that is faster."""
    device = classifier.device
    dtype = get_fastest_dtype(device)
    with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
        return classifier.compute_logits(scale_to_unit_peak(frames.to(device))[0])


def compute_cross_entropy(classifier: Classifier, frames: Tensor, labels: Tensor) -> Tensor:
    """Return the mean cross-entropy of `classifier` on `frames` with `labels`."""
    logits = compute_autocast_logits(classifier, frames)
    return functional.cross_entropy(logits, labels.to(logits.device))


def train_classifier(
    classifier: Classifier,
    iterate_batches: Callable[[int], Batches],
    step_count: int,
    learning_rate: float = LEARNING_RATE,
    checkpoint: Checkpoint | None = None,
) -> None:
    """Train `classifier` in place up to step `step_count`.

    `iterate_batches(step)` yields `(frames, labels)`, starting at `step`.
    """
    loop = TrainingLoop(classifier.network, checkpoint=checkpoint)
    replica = replace(classifier, network=distributed.wrap_data_parallel(classifier.network))

    def compute_loss(batch: tuple[Tensor, Tensor]) -> Tensor:
        frames, labels = batch
        if loop.step < _HALF_FRAME_STEP_FRACTION * step_count and frames.shape[1] >= FRAME_LEN:
            frames = frames[:, : frames.shape[1] // 2]
        return compute_cross_entropy(replica, frames, labels)

    loop.run_steps(
        map(compute_loss, iterate_batches(loop.step)),
        step_count,
        build_trapezoid_schedule(learning_rate, step_count),
    )
