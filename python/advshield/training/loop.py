"""The training loop that all recipes share."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from ..errors import ModelError
from . import distributed
from .checkpoint import Checkpoint
from .muon import Muon


def build_muon_and_adamw(network: nn.Module) -> list[torch.optim.Optimizer]:
    """Return AdamW and Muon. Muon gets the hidden weight matrices, and AdamW the rest."""
    hidden_weights: list[Tensor] = []
    other_weights: list[Tensor] = []
    for name, weight in network.named_parameters():
        is_hidden = weight.ndim > 1 and min(weight.shape[:2]) >= 16 and not name.startswith("head")
        (hidden_weights if is_hidden else other_weights).append(weight)
    return [torch.optim.AdamW(other_weights, weight_decay=0.01, fused=True), Muon(hidden_weights)]


def build_trapezoid_schedule(learning_rate: float, step_count: int) -> Callable[[int], float]:
    """Return a schedule with linear warm-up for 2% of the steps and linear decay for 70%."""
    return lambda step: (
        learning_rate * min((step + 1) / (0.02 * step_count), 1, (1 - step / step_count) / 0.7)
    )


class TrainingLoop:
    """Minimises a sequence of losses over `network`, resuming from `checkpoint` if it exists.

    `recipe_state` holds a recipe's additional state, and is saved in the checkpoint.
    """

    def __init__(
        self,
        network: nn.Module,
        build_optimisers: Callable[
            [nn.Module], Sequence[torch.optim.Optimizer]
        ] = build_muon_and_adamw,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        self._network = network.to(memory_format=torch.channels_last)
        self._optimisers, self._checkpoint = build_optimisers(network), checkpoint
        self._last_save_time = time.monotonic()
        self.step = 0
        self.recipe_state: dict[str, Any] = {}
        if checkpoint and (state := checkpoint.load_state()):
            network.load_state_dict(state["network"])
            for optimiser, optimiser_state in zip(
                self._optimisers, state["optimisers"], strict=True
            ):
                optimiser.load_state_dict(optimiser_state)
            self.step, self.recipe_state = state["step"], state["notes"]
            self.log_message(f"resuming from step {self.step} of {checkpoint.path}")

    @staticmethod
    def log_message(text: str) -> None:
        """Print `text` to stderr on rank 0."""
        if distributed.get_rank() == 0:
            tqdm.write(text, sys.stderr)

    def run_steps(
        self, losses: Iterator[Tensor], stop_step: int, schedule: Callable[[int], float]
    ) -> None:
        """Take one optimiser step per loss up to `stop_step`, and show progress on stderr."""
        self._network.train()
        start_step, mean_loss = self.step, 0.0
        with tqdm(
            total=stop_step,
            initial=start_step,
            unit="step",
            mininterval=2,
            leave=False,
            disable=distributed.get_rank() > 0,
        ) as progress:
            while self.step < stop_step:
                loss = self._take_step(next(losses), schedule(self.step))
                self.step += 1
                mean_loss += (loss - mean_loss) / min(self.step - start_step, 100)
                progress.set_postfix(loss=f"{mean_loss:.3f}", refresh=False)
                progress.update()
                self._save_if_due()
        self._network.eval()

    def _take_step(self, loss: Tensor, learning_rate: float) -> float:
        self._network.zero_grad()
        loss.backward()
        if not nn.utils.clip_grad_norm_(self._network.parameters(), 2.0).isfinite():
            raise ModelError(
                f"training gave a NaN gradient at step {self.step}; check the data and models"
            )
        for optimiser in self._optimisers:
            optimiser.param_groups[0]["lr"] = learning_rate
            optimiser.step()
        return loss.item()

    def _save_if_due(self) -> None:
        if (
            self._checkpoint
            and time.monotonic() - self._last_save_time >= self._checkpoint.interval_seconds
        ):
            self._checkpoint.save_state(
                {
                    "network": self._network.state_dict(),
                    "optimisers": [optimiser.state_dict() for optimiser in self._optimisers],
                    "step": self.step,
                    "notes": self.recipe_state,
                }
            )
            self._last_save_time = time.monotonic()
