"""The texts of the displays, by caption. `None` is a value that is not known."""

from collections.abc import Mapping
from typing import Any

from ...signals.modulations import get_canonical_name, get_scoring_class
from ..recent_accuracy import RecentAccuracy

Rows = dict[str, str | None]


def _format_value(value: float | None, template: str) -> str | None:
    return None if value is None else template.format(value)


def _format_error_row(error: Exception | None) -> Rows:
    return {"Last error": str(error)} if error else {}


def format_label_rows(
    entry: Mapping[str, Any], frame_count: int, accuracy: RecentAccuracy, error: Exception | None
) -> Rows:
    """Return the AMC Sink's rows. `entry` is its latest message, or empty."""
    label, truth = entry.get("label"), entry.get("truth")
    if label and label != truth and get_canonical_name(label) != get_scoring_class(label):
        label = f"{label} (scored as {get_scoring_class(label)})"
    return {
        "Label": label,
        "Confidence": _format_value(entry.get("confidence"), "{:.0%}"),
        "True modulation": truth,
        "Accuracy": truth and accuracy.format_accuracies(truth),
        "Frames": f"{frame_count:,}",
    } | _format_error_row(error)


def format_status_rows(status: Mapping[str, Any], error: Exception | None) -> Rows:
    """Return a Shield's rows. `status` is its latest message, with the current settings."""
    measured = status if status["enabled"] else {}
    loss = _format_value(measured.get("loss_db"), "{:.1f} dB") or "unknown"
    rows = {
        "Method": status["method"] if status["enabled"] else "off; the signal is unprotected",
        "Waveform": status.get("waveform"),
        "SNR loss": _format_value(measured.get("psr_db"), loss + ", at a PSR of {:.1f} dB"),
        "Residual accuracy": _format_value(measured.get("residual_accuracy"), "{:.0%}"),
        "Undetected airtime": _format_value(status.get("undetected_fraction"), "{:.0%}"),
    }
    if error and "refused" in status:
        rows["Muted airtime"] = _format_value(status["refused"], "{:.0%}")
    return rows | _format_error_row(error)
