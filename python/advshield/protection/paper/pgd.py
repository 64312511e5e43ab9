"""Projected gradient descent, a baseline of the paper. It knows nothing of the band."""

import torch
from torch import Tensor

from ..constraints.full_scale import clip_components
from ..gradients.descent import run_descent
from ..gradients.gradcam import CamLoss
from .program import PaperMethod, Task, compute_sign

_REACH = 2.5  # how many times ε the steps cover together, as Madry et al. choose it


class Pgd(PaperMethod):
    """Sign steps from the signal itself, kept within ε in I and in Q."""

    def compute_penalty_step(self, delta: Tensor, beta: Tensor) -> Tensor | float:
        """Return what a penalty subtracts after each step."""
        return 0.0

    def perturb_frames(self, task: Task) -> Tensor:
        frames, epsilon = task.frames, task.epsilon
        beta = epsilon * (self.settings.step_size or _REACH / self.steps)
        loss = CamLoss(self.classifier, task.declared)
        return run_descent(
            torch.zeros_like(frames),
            self.steps,
            loss=lambda delta, _: loss(frames + delta),
            step=lambda gradient, _: beta * compute_sign(gradient),
            project=lambda delta: clip_components(
                delta - self.compute_penalty_step(delta, beta), epsilon
            ),
        )
