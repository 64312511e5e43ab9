"""The minimal-power attack, after Sadeghi and Larsson (arXiv:1808.07713)."""

import torch
from torch import Tensor

from ...models.classifier import MAX_BATCH_SAMPLES
from ...signals.power import apply_real_gain, scale_to_energy
from ..gradients.loss import complete_labels, compute_wrong_log_odds
from .program import PaperMethod, Task


class Mpa(PaperMethod):
    """The minimum-power step along any other class's gradient that changes the prediction.

    `steps` rounds of bisection find it. Where the whole budget changes nothing, it goes along the
    gradient that comes closest.
    """

    minimum_norm = True
    is_graph_safe = False  # its search depends on what it finds

    def _compute_directions(self, frames: Tensor, declared: Tensor) -> tuple[Tensor, Tensor]:
        """`(frames, classes, samples)` gradients towards each class, and the right classes."""
        with torch.enable_grad():
            point = frames.detach().requires_grad_()
            logits = self.classifier.compute_logits(point)
            classes = torch.eye(logits.shape[1], dtype=torch.bool, device=frames.device)
            losses = (compute_wrong_log_odds(logits, target).sum() for target in classes)
            gradients = [torch.autograd.grad(loss, point, retain_graph=True)[0] for loss in losses]
        labels = complete_labels(declared, logits)
        return -torch.stack(gradients, 1), self.classifier.get_equivalence_mask(labels)

    def perturb_frames(self, task: Task) -> Tensor:
        frames, epsilon = task.frames, task.epsilon
        directions, right = self._compute_directions(frames, task.declared)
        directions = directions * (task.envelope > 0)[:, None]  # only these samples are sent
        directions = scale_to_energy(directions, 2 * frames.shape[1] * epsilon[..., None] ** 2)

        def compute_margins(candidates: Tensor, fraction: Tensor) -> Tensor:
            """By how much a wrong class leads, for each candidate at `fraction` of the budget."""
            found = torch.full(candidates.shape, -torch.inf, device=frames.device)
            for pairs in candidates.nonzero().split(max(MAX_BATCH_SAMPLES // frames.shape[1], 1)):
                rows, classes = pairs.T
                moved = frames[rows] + apply_real_gain(directions[rows, classes], fraction[rows])
                logits = self.classifier.compute_logits(moved)
                best_wrong = logits.masked_fill(right[rows], -torch.inf).amax(1)
                best_right = logits.masked_fill(~right[rows], -torch.inf).amax(1)
                found[rows, classes] = best_wrong - best_right
            return found

        low, high = torch.zeros_like(epsilon), torch.ones_like(epsilon)
        leads = compute_margins(~right, high)
        for _ in range(self.steps):
            if not (leads > 0).any():
                break
            # A class that fails where another succeeds cannot be the cheapest, and drops out.
            middle = (low + high) / 2
            trial = compute_margins(leads > 0, middle)
            fooled = (trial > 0).any(1, keepdim=True)
            low, high = torch.where(fooled, low, middle), torch.where(fooled, middle, high)
            leads = torch.where(fooled, trial, leads)
        return apply_real_gain(directions[torch.arange(len(frames)), leads.argmax(1)], high)
