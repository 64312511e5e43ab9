"""Training of the feed-forward network for a PSR budget, against surrogates over random links."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from ..models.classifier import Classifier
from ..models.feedforward import FeedforwardNet
from ..signals.channels import make_torch_rng
from ..signals.power import compute_sample_power
from . import distributed
from .checkpoint import Checkpoint
from .link_batches import BATCH_ROW_COUNT, LinkBatch
from .loop import TrainingLoop, build_trapezoid_schedule
from .surrogates import SurrogateEnsemble

LEARNING_RATE = 1.5e-2
# Impulsive perturbations cause misclassification at less power, but also symbol errors at the
# receiver. Complex Gaussian noise has a kurtosis of 2.
_MAX_KURTOSIS, _KURTOSIS_WEIGHT = 2.2, 0.5


def _compute_kurtosis_penalty(perturbation: Tensor) -> Tensor:
    power = compute_sample_power(perturbation)
    return (power.square().mean(1) / power.mean(1).square() - _MAX_KURTOSIS).relu().mean()


def train_feedforward(
    network: FeedforwardNet,
    surrogates: Sequence[Classifier],
    generate_batches: Callable[[int], Iterator[LinkBatch]],
    step_count: int,
    batch_size: int,
    seed: int,
    checkpoint: Checkpoint | None = None,
) -> float:
    """Train `network` in place on `generate_batches(seed)`; return the surrogates' accuracy."""
    loop, replica = (
        TrainingLoop(network, checkpoint=checkpoint),
        distributed.wrap_data_parallel(network),
    )
    seed = distributed.derive_rank_seed(seed, loop.step)
    batches, torch_rng = generate_batches(seed), make_torch_rng(seed)
    ensemble = SurrogateEnsemble(surrogates, np.random.default_rng([seed, 1]))

    def compute_loss(group: list[LinkBatch]) -> Tensor:
        def receive_frames(perturbations: Sequence[Tensor | float]) -> Tensor:
            pairs = zip(group, perturbations, strict=True)
            return torch.cat(
                [item.receive_frames(perturbation, torch_rng) for item, perturbation in pairs]
            )

        perturbations = [
            item.batch.confine(replica(item.batch.frames, item.batch.constraint.uses_null_space))
            for item in group
        ]
        modulations = [name for item in group for name in item.batch.modulations]
        classifier_loss = ensemble.compute_loss(
            receive_frames(perturbations), modulations, lambda: receive_frames([0.0] * len(group))
        )
        return classifier_loss + _KURTOSIS_WEIGHT * _compute_kurtosis_penalty(
            torch.cat(perturbations)
        )

    groups = (list(islice(batches, -(-batch_size // BATCH_ROW_COUNT))) for _ in range(step_count))
    loop.run_steps(
        map(compute_loss, groups), step_count, build_trapezoid_schedule(LEARNING_RATE, step_count)
    )
    return ensemble.accuracy
