"""The paper's recipe: Adam on cross-entropy, with early stopping on the validation loss."""

import copy
import math
from dataclasses import replace

import torch

from ..models.classifier import Classifier
from . import distributed
from .checkpoint import Checkpoint
from .data_loader import DataLoader
from .eavesdropper import compute_cross_entropy
from .loop import TrainingLoop

LEARNING_RATE = 1e-3  # Adam's default, since the paper states none


@torch.no_grad()
def _compute_validation_loss(classifier: Classifier, loader: DataLoader) -> float:
    totals = torch.zeros(2, device=classifier.device)
    for frames, labels in loader.iterate_validation_batches():
        totals[0] += compute_cross_entropy(classifier, frames, labels) * len(frames)
        totals[1] += len(frames)
    loss_sum, frame_count = distributed.all_reduce_sum(totals).tolist()
    return float(loss_sum / frame_count)


def train_by_epochs(
    classifier: Classifier,
    loader: DataLoader,
    max_epoch_count: int,
    early_stop_epochs: int,
    checkpoint: Checkpoint | None = None,
) -> list[float]:
    """Train `classifier`, restore its best epoch's weights, and return the validation losses.

    Training stops after `max_epoch_count` epochs, or `early_stop_epochs` without improvement.
    """
    network = classifier.network
    loop = TrainingLoop(network, lambda net: [torch.optim.Adam(net.parameters())], checkpoint)
    replica = replace(classifier, network=distributed.wrap_data_parallel(network))
    losses = (compute_cross_entropy(replica, *batch) for batch in loader.iterate_batches(loop.step))
    history: list[float] = loop.recipe_state.setdefault("history", [])
    while len(history) < max_epoch_count and (
        not history or min(history) in history[-early_stop_epochs:]
    ):
        loop.run_steps(losses, (len(history) + 1) * loader.steps_per_epoch, lambda _: LEARNING_RATE)
        loss = _compute_validation_loss(classifier, loader)
        if loss < min(history, default=math.inf):
            loop.recipe_state["best"] = copy.deepcopy(network.state_dict())
        history.append(loss)
        loop.log_message(
            f"epoch {len(history)}: validation loss {loss:.4f}, best {min(history):.4f}"
        )
    network.load_state_dict(loop.recipe_state["best"])
    return history
