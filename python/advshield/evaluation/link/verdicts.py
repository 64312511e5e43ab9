"""The verdicts of `advise`, for one kind of segment and for a whole recording."""

from collections.abc import Mapping, Sequence

from ..labels import is_measurable
from .study import Row

HIDDEN, PARTLY_HIDDEN, NOT_HIDDEN = "hidden", "partly hidden", "not hidden"
NOT_MEASURABLE = "not measurable"
EXPOSED_VERDICTS = PARTLY_HIDDEN, NOT_HIDDEN
# The relative accuracy thresholds of the verdicts "hidden" and "not hidden".
MAX_HIDDEN_ACCURACY, MIN_EXPOSED_ACCURACY = 0.2, 0.8
MIN_WEAK_ACCURACY = 0.25  # dense QAM is often confused, yet this is 8 times the chance level
_MIN_ACCURACY_GAIN = 0.25  # a smaller one may be due to chance, on 32 frames


def decide_verdict(relative_accuracies: Sequence[float | None]) -> str:
    """Return the verdict for the held-out classifiers' `relative_accuracies`.

    A `None` marks a classifier whose clean accuracy is too low, and is ignored.
    """
    if not (measurable_values := [value for value in relative_accuracies if value is not None]):
        return NOT_MEASURABLE
    if max(measurable_values) <= MAX_HIDDEN_ACCURACY:
        return HIDDEN
    return NOT_HIDDEN if min(measurable_values) >= MIN_EXPOSED_ACCURACY else PARTLY_HIDDEN


def is_made_right(clean_accuracy: float, shielded_accuracy: float) -> bool:
    """Return whether a classifier that fails on the clean signal is better on the shielded."""
    gain = shielded_accuracy - clean_accuracy
    return not is_measurable(clean_accuracy) and gain >= _MIN_ACCURACY_GAIN


def decide_kind_verdict(accuracies: Mapping[str, Row], held_out: Sequence[str]) -> str:
    """Return the verdict for the classifiers' `clean` and `shielded` `accuracies`, by name.

    The `held_out` classifiers that are right on the clean signal decide it; if there are none,
    those that reach MIN_WEAK_ACCURACY. One that was made right counts with its shielded accuracy.
    If none of them counts, any other classifier can still show that the signal is not hidden.
    """
    pairs = {name: (row["clean"], row["shielded"]) for name, row in accuracies.items()}
    judges = [pair for name, pair in pairs.items() if name in held_out]
    made_right = [shielded for clean, shielded in judges if is_made_right(clean, shielded)]
    reliable = [shielded / clean for clean, shielded in judges if is_measurable(clean)]
    weak = [shielded / clean for clean, shielded in judges if clean >= MIN_WEAK_ACCURACY]
    if values := (reliable or weak) + made_right:
        return decide_verdict(values)
    is_exposed = any(shielded >= MIN_EXPOSED_ACCURACY for _, shielded in pairs.values())
    return NOT_HIDDEN if is_exposed else NOT_MEASURABLE


def combine_verdicts(verdicts: Sequence[str | None], airtimes: Sequence[float]) -> str:
    """Return a recording's verdict from those of its kinds. `None` marks an unmeasured kind."""
    if all(verdict == HIDDEN for verdict in verdicts):
        return HIDDEN
    pairs = [
        pair
        for pair in zip(verdicts, airtimes, strict=True)
        if pair[0] not in (None, NOT_MEASURABLE)
    ]
    if not pairs:
        return NOT_MEASURABLE
    exposed_airtime = sum(airtime for verdict, airtime in pairs if verdict == NOT_HIDDEN)
    is_exposed = exposed_airtime >= MIN_EXPOSED_ACCURACY * sum(airtime for _, airtime in pairs)
    return NOT_HIDDEN if is_exposed else PARTLY_HIDDEN
