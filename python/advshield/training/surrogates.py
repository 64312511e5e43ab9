"""The classifiers that a perturbation is trained against, and their loss."""

from collections import deque
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..models.classifier import Classifier
from ..protection.gradients.window_loss import compute_window_log_odds, label_windows
from ..signals.modulations import PAPER_CLASSES, get_scoring_class

_MODELS_PER_STEP = 3
_SATURATION_LOG_ODDS = 4.5  # above it, a misclassification lowers the loss only slightly
_ACCURACY_SMOOTHING = 0.02
_MIN_WEIGHT = 0.1  # the sampling weight of a surrogate with an accuracy of 0
# The probability that an eavesdropper lacks a class: one of the paper's, and any other.
_PAPER_EXCLUSION_PROBABILITY, _OTHER_EXCLUSION_PROBABILITY = 0.25, 0.6


class SurrogateEnsemble:
    """Draws a few of `models` for each step, and prefers those with the highest recent accuracy."""

    def __init__(self, models: Sequence[Classifier], rng: np.random.Generator) -> None:
        self._models, self._rng = models, rng
        self._smoothed_accuracies = np.full(len(models), 0.3)
        self._recent_accuracies: deque[float] = deque(maxlen=300)

    @property
    def accuracy(self) -> float:
        """The mean accuracy over the last 300 surrogate evaluations."""
        return sum(self._recent_accuracies) / max(len(self._recent_accuracies), 1)

    def _draw_excluded_classes(self, model: Classifier) -> Tensor | None:
        """Return a random `(classes,)` mask of wrong classes to exclude from the loss.

        Another eavesdropper may lack the class that `model` mistakes a signal for.
        """
        if len(model.classes) < len(PAPER_CLASSES):
            return None
        is_paper_class = [get_scoring_class(name) in PAPER_CLASSES for name in model.classes]
        probabilities = np.where(
            is_paper_class, _PAPER_EXCLUSION_PROBABILITY, _OTHER_EXCLUSION_PROBABILITY
        )
        is_excluded = self._rng.random(len(probabilities)) < probabilities
        return torch.from_numpy(is_excluded).to(model.device)

    def compute_loss(
        self,
        received: Tensor,
        modulations: Sequence[str | None],
        receive_clean: Callable[[], Tensor],
    ) -> Tensor:
        """Return the mean loss for the perturbed `(windows, samples)` that are `received`.

        A window whose entry in `modulations` is unknown gets its label from `receive_clean()`.
        """
        weights = self._smoothed_accuracies + _MIN_WEIGHT
        count, losses = min(len(weights), _MODELS_PER_STEP), []
        for index in self._rng.choice(len(weights), count, False, weights / weights.sum()):
            model = self._models[index]
            labels = label_windows(model, modulations, receive_clean)
            excluded = self._draw_excluded_classes(model)
            log_odds = compute_window_log_odds(model, received, labels, excluded)
            self._recent_accuracies.append(accuracy := float((log_odds < 0).float().mean()))
            change = accuracy - self._smoothed_accuracies[index]
            self._smoothed_accuracies[index] += _ACCURACY_SMOOTHING * change
            losses.append(functional.softplus(_SATURATION_LOG_ODDS - log_odds).mean())
        return torch.stack(losses).mean()
