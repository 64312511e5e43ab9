"""The paper's method: dual-domain constrained PGD."""

import torch
from torch import Tensor

from ...models.classifier import Classifier, load_int8_model
from ...signals.power import apply_real_gain
from ..constraints.full_scale import clip_components
from ..gradients.descent import run_descent
from ..gradients.gradcam import CamLoss
from ..settings import Settings
from .program import PaperMethod, Task, compute_sign


def compute_time_mask(heat: Tensor, settings: Settings, envelope: Tensor | float = 1.0) -> Tensor:
    """Equation 5's mask, `(frames, samples)` like `heat`. All ones if it would miss a burst."""
    inside = heat >= settings.mask_threshold
    if least := round(settings.min_mask_share * heat.shape[1]):  # not in the paper
        inside = inside.scatter(1, heat.topk(least, sorted=False).indices, True)
    mask = inside.float()
    return torch.where((mask * envelope).any(1, keepdim=True), mask, torch.ones_like(mask))


class DcPgd(PaperMethod):
    """Algorithm 1, then equation 5. After the first step, the network runs in int8 if it can."""

    def __init__(self, settings: Settings, classifier: Classifier) -> None:
        super().__init__(settings, classifier)
        self._int8_classifier = load_int8_model(settings.model, classifier.device)

    def perturb_frames(self, task: Task) -> Tensor:
        beta = task.epsilon * (self.settings.step_size or 1 / self.steps)
        start = task.apply_h(task.frames)  # S'₀ = H·S
        loss = CamLoss(self.classifier, task.declared, self.settings.cam, self._int8_classifier)
        delta_f = run_descent(
            torch.zeros_like(start),
            self.steps,
            loss=lambda delta, _: loss(start + delta),  # line 1
            step=lambda gradient, _: beta * compute_sign(task.apply_h(gradient)),  # lines 2 and 3
            project=lambda delta: clip_components(
                delta, task.epsilon
            ),  # binds only if β is above ε / N
        )
        mask = compute_time_mask(loss.heat, self.settings, task.envelope)
        return apply_real_gain(delta_f, mask)  # equation 5
