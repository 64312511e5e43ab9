"""A classifier's loss on windows, which need not have the length of its frames.

Windows are `(windows, samples)`, with one name each.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from ...models.classifier import Classifier
from ...models.layers import StagedNet
from ...signals import FRAME_LEN
from .gradcam import compute_logits_and_cam
from .loss import complete_labels, compute_wrong_log_odds, get_declared_labels

_EXCLUDED_LOGIT = -1e4
_SOFTMIN_TEMPERATURE = 1.5  # in log-odds: frames this near to a window's minimum count with it


def _extract_frames(classifier: Classifier, windows: Tensor, cover: int = 1) -> Tensor:
    """Return `(windows × k, frame_len)` frames that cover each window `cover` times."""
    frame_len = classifier.frame_len
    if isinstance(classifier.network, StagedNet):  # these take any length
        frame_len = min(frame_len, windows.shape[1])
    windows = windows.tile(1, -(-frame_len // windows.shape[1]))
    slack = windows.shape[1] - frame_len
    count = round(windows.shape[1] / frame_len)
    if count == 1:
        return windows[:, slack // 2 : slack // 2 + frame_len]
    count *= cover
    return windows.unfold(1, frame_len, max(slack // (count - 1), 1))[:, :count].flatten(0, 1)


def _label_frames(classifier: Classifier, names: Sequence[str | None], logits: Tensor) -> Tensor:
    """Return the label of each frame's window."""
    by_window = logits.unflatten(0, (len(names), -1))
    labels = complete_labels(get_declared_labels(classifier, names), by_window.mean(1))
    return labels.repeat_interleave(by_window.shape[1])


@torch.no_grad()
def label_windows(
    classifier: Classifier, declared: Sequence[str | None], clean: Callable[[], Tensor]
) -> list[str]:
    """Return the declared classes, or the prediction on the `clean` window for unknown ones."""
    if all(classifier.find_class_index(name) is not None for name in declared):
        return list(map(str, declared))
    labels = _label_frames(
        classifier, declared, classifier.compute_logits(_extract_frames(classifier, clean()))
    )
    return [classifier.classes[label] for label in labels[:: len(labels) // len(declared)].tolist()]


def compute_window_heat(
    classifier: Classifier, windows: Tensor, names: Sequence[str], cam: str
) -> Tensor:
    """`(windows, k × frame_len)`: the activation maps of each window's frames, end to end."""
    label = partial(_label_frames, classifier, names)
    return compute_logits_and_cam(classifier, _extract_frames(classifier, windows), label, cam)[
        2
    ].reshape(len(names), -1)


def compute_window_log_odds(
    classifier: Classifier, received: Tensor, names: Sequence[str], excluded: Tensor | None = None
) -> Tensor:
    """Return the `(windows,)` soft minimum over each window's frames; 0 for an unknown class.

    The `(classes,)` flags `excluded` remove wrong classes from the softmax.
    """
    # Short frames overlap, or the steps would leave those between them right.
    cover = 2 if classifier.frame_len < FRAME_LEN else 1
    logits = classifier.compute_logits(_extract_frames(classifier, received, cover))
    right = classifier.get_equivalence_mask(_label_frames(classifier, names, logits))
    if excluded is not None:
        logits = logits.masked_fill(excluded & ~right, _EXCLUDED_LOGIT)
    odds = compute_wrong_log_odds(logits, right)
    known = [classifier.find_class_index(name) is not None for name in names]
    odds = odds.view(len(received), -1)
    minimum = -_SOFTMIN_TEMPERATURE * (
        (-odds / _SOFTMIN_TEMPERATURE).logsumexp(1) - math.log(odds.shape[1])
    )
    return minimum * torch.tensor(known, device=received.device)
