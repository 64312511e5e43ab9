"""The loss that the methods maximise: the log-odds of a misclassification."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...models.classifier import Classifier


def get_declared_labels(classifier: Classifier, modulations: Sequence[str | None]) -> Tensor:
    """Return the `(frames,)` class indices, with -1 for an undeclared or unknown class."""
    labels = [-1 if (n := classifier.find_class_index(name)) is None else n for name in modulations]
    if len(set(labels)) == 1:  # which needs no upload
        return torch.full((len(labels),), labels[0], device=classifier.device)
    return torch.tensor(labels, device=classifier.device)


def complete_labels(declared: Tensor, logits: Tensor) -> Tensor:
    """Replace each -1 in `declared` by the argmax of the `(frames, classes)` logits."""
    return torch.where(declared < 0, logits.argmax(1), declared)


def compute_wrong_log_odds(logits: Tensor, right: Tensor) -> Tensor:
    """Return the `(frames,)` log-odds of a prediction outside the classes that `right` marks.

    Both arguments are `(frames, classes)`.

    Cross-entropy is softplus of this, so their gradients point the same way, but this one's does
    not underflow when the classifier is sure.
    """
    wrong = logits.masked_fill(right, -torch.inf).logsumexp(1)
    return wrong - logits.masked_fill(~right, -torch.inf).logsumexp(1)
