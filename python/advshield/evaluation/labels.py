"""Counts of a classifier's predicted labels."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from ..signals.modulations import get_modulation_family, get_scoring_class, is_correct_label
from .report_text import format_label_fractions

NO_SIGNAL, UNKNOWN = "no signal", "unknown"


def is_measurable(clean_accuracy: float) -> bool:
    """Return whether `clean_accuracy` is high enough, 50%, to measure protection against."""
    return clean_accuracy >= 0.5


@dataclass
class LabelCounter:
    """Frame counts by `(true_label, predicted_label)`. `true_label` is `None` if it is unknown."""

    pair_counts: Counter[tuple[str | None, str]] = field(default_factory=Counter)
    _correct_count = _scored_count = 0

    def add_label(self, label: str, true_label: str | None = None) -> None:
        """Count one frame under its merged class. A `NO_SIGNAL` frame is not scored."""
        true_label = None if label == NO_SIGNAL else true_label
        self.pair_counts[true_label, get_scoring_class(label)] += 1
        if true_label:
            self._correct_count, self._scored_count = (
                self._correct_count + is_correct_label(label, true_label),
                self._scored_count + 1,
            )

    @property
    def labels(self) -> Counter[str]:
        """The frame count of each predicted label."""
        counts: Counter[str] = Counter()
        for (_, label), count in self.pair_counts.copy().items():  # a block's thread may be writing
            counts[label] += count
        return counts

    @property
    def accuracy(self) -> float | None:
        """The accuracy on frames with a known true label, or `None` if there are none."""
        return self._correct_count / self._scored_count if self._scored_count else None

    def format_summary(self) -> str:
        """Return the label fractions and the accuracy as one log line."""
        report = self.to_report()
        text = f"{report['frames']:,} frames: {format_label_fractions(report, 6)}"
        return text if report["accuracy"] is None else f"{text}; accuracy {report['accuracy']:.1%}"

    def to_report(self) -> dict[str, Any]:
        """Return the counts as a JSON report, with the most frequent label first."""
        labels, families = dict(self.labels.most_common()), Counter[str]()
        for label, count in labels.items():
            families[get_modulation_family(label)] += count
        return {
            "frames": self.pair_counts.total(),
            "labels": labels,
            "families": dict(families.most_common()),
            "accuracy": self.accuracy,
        }
