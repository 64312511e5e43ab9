"""An eavesdropper's accuracy on shielded signals, compared with its accuracy on clean ones."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from ..signals.modulations import get_modulation_family, get_scoring_class, is_correct_label
from .accuracy import match_labels
from .labels import is_measurable

VOTE_FRAMES = 16


def find_majority_label(labels: Sequence[str]) -> str:
    """Return the most frequent of `labels`, on merged classes."""
    return Counter(map(get_scoring_class, labels)).most_common(1)[0][0]


def compute_wilson_interval(success_count: int, trial_count: int) -> list[float]:
    """Return the 95% Wilson confidence interval of a binomial proportion."""
    return [
        float(bound)
        for bound in stats.binomtest(success_count, trial_count).proportion_ci(method="wilson")
    ]


@dataclass(frozen=True)
class Predictions:
    """An eavesdropper's predicted `labels` for the frames of one transmission."""

    true_label: str
    labels: Sequence[str]


def _match_frames(predictions: Sequence[Predictions]) -> list[bool]:
    """Return whether each frame's label is correct."""
    return [
        bool(is_correct)
        for entry in predictions
        for is_correct in match_labels(entry.labels, entry.true_label)
    ]


def _match_families(predictions: Sequence[Predictions]) -> list[bool]:
    """Return whether each frame's label is in the correct modulation family."""
    return [
        get_modulation_family(label) == get_modulation_family(entry.true_label)
        for entry in predictions
        for label in entry.labels
    ]


def _match_votes(predictions: Sequence[Predictions]) -> list[bool]:
    """Return whether the majority label of each group of `VOTE_FRAMES` frames is correct."""
    return [
        is_correct_label(
            find_majority_label(entry.labels[start : start + VOTE_FRAMES]), entry.true_label
        )
        for entry in predictions
        for start in range(0, len(entry.labels) - VOTE_FRAMES + 1, VOTE_FRAMES)
    ]


def compare_accuracies(clean: Sequence[bool], shielded: Sequence[bool]) -> dict[str, Any] | None:
    """Return both accuracies and the shielded one's 95% interval, or `None` without frames.

    `left` is the relative accuracy, shielded over clean. It is `None` if the clean accuracy is too
    low to measure protection.
    """
    if not clean:
        return None
    clean_accuracy, shielded_accuracy = float(np.mean(clean)), float(np.mean(shielded))
    bounds = compute_wilson_interval(sum(shielded), len(shielded))
    is_scorable = is_measurable(clean_accuracy)
    return {
        "count": len(clean),
        "clean": clean_accuracy,
        "shielded": shielded_accuracy,
        "shielded_interval": bounds,
        "left": shielded_accuracy / clean_accuracy if is_scorable else None,
        "left_interval": [bound / clean_accuracy for bound in bounds] if is_scorable else None,
    }


def score_predictions(
    clean: Sequence[Predictions], shielded: Sequence[Predictions]
) -> dict[str, Any]:
    """Return the accuracy on merged classes: per frame, family and vote, and by true class."""

    def match_in_family(predictions: Sequence[Predictions], name: str) -> list[bool]:
        return _match_frames(
            [entry for entry in predictions if get_modulation_family(entry.true_label) == name]
        )

    def match_in_modulation(predictions: Sequence[Predictions], name: str) -> list[bool]:
        return _match_frames([entry for entry in predictions if entry.true_label == name])

    families = dict.fromkeys(get_modulation_family(entry.true_label) for entry in clean)
    return {
        "accuracy": compare_accuracies(_match_frames(clean), _match_frames(shielded)),
        "family_accuracy": compare_accuracies(_match_families(clean), _match_families(shielded)),
        "vote_accuracy": compare_accuracies(_match_votes(clean), _match_votes(shielded)),
        "by_family": {
            name: compare_accuracies(match_in_family(clean, name), match_in_family(shielded, name))
            for name in families
        },
        "by_modulation": {
            entry.true_label: compare_accuracies(
                match_in_modulation(clean, entry.true_label),
                match_in_modulation(shielded, entry.true_label),
            )
            for entry in clean
        },
        "not_measurable": [
            entry.true_label
            for entry in clean
            if not is_measurable(float(np.mean(_match_frames([entry]))))
        ],
    }
