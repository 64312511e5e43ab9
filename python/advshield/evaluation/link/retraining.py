"""An eavesdropper that is fine-tuned on the Shield's output."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ...models.classifier import Classifier
from ...signals.channels import make_torch_rng
from ...signals.link import InterceptLink
from ...training.eavesdropper import train_classifier
from ..transmissions import Transmission

_LEARNING_RATE = 1.5e-3
_BATCH_SIZE, _FRAMES_PER_EXAMPLE = 64, 32


def train_classifier_copy(
    classifier: Classifier,
    examples: Sequence[Transmission],
    link: InterceptLink,
    step_count: int,
    seed: int,
) -> Classifier:
    """Return a copy of `classifier`, trained for `step_count` more steps on `examples`.

    Every epoch intercepts new frames through `link`.
    """
    model = replace(classifier, network=copy.deepcopy(classifier.network))
    labels = [model.classes.index(str(example.modulation)) for example in examples]
    targets, torch_rng = (
        torch.from_numpy(np.repeat(labels, _FRAMES_PER_EXAMPLE)),
        make_torch_rng(seed),
    )

    def iterate_batches(step: int) -> Iterator[tuple[Tensor, Tensor]]:
        while True:
            frames = torch.cat(
                [
                    example.intercept_frames(link, _FRAMES_PER_EXAMPLE, model.frame_len, torch_rng)
                    for example in examples
                ]
            )
            for rows in torch.randperm(len(frames), generator=torch_rng).split(_BATCH_SIZE):
                yield frames[rows], targets[rows]

    train_classifier(model, iterate_batches, step_count, _LEARNING_RATE)
    return model
