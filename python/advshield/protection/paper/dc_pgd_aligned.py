"""`dc-pgd-link` for the paper's protocol, in which the eavesdropper gets the very same frame."""

import torch
from torch import Tensor

from ...signals.power import scale_to_energy
from ..gradients.descent import MomentumStep, run_descent
from ..gradients.gradcam import CamLoss
from .program import PaperMethod, Task


class DcPgdAligned(PaperMethod):
    """The same in-band momentum steps, with no link to take them through."""

    default_steps = 30

    def perturb_frames(self, task: Task) -> Tensor:
        def confine(direction: Tensor) -> Tensor:
            return scale_to_energy(
                task.apply_h(direction), 2 * direction.shape[1] * task.epsilon**2
            )

        start, loss = task.apply_h(task.frames), CamLoss(self.classifier, task.declared)
        return run_descent(
            torch.zeros_like(start),
            self.steps,
            loss=lambda delta, _: loss(start + delta),
            step=MomentumStep(confine, self.steps, self.settings.step_size or 1.0),
            project=confine,
        )
