"""The figure of a classification report: confusion matrix and accuracy over SNR."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from .plots import plot_confusion_matrix


def draw_classification_report(report: dict[str, Any], path: Path) -> None:
    """Save the confusion matrix and the accuracy over SNR, side by side, to `path`."""
    classes: Sequence[str] = report["classes"]
    figure = Figure((13, 7), layout="constrained")
    matrix_axes, curve_axes = figure.subplots(1, 2, width_ratios=(3, 2))
    plot_confusion_matrix(matrix_axes, np.array(report["confusion"]), classes, classes)
    matrix_axes.set_title(
        f"{report['accuracy']:.1%} accuracy at {report['min_snr_db']:g} dB SNR or more"
    )
    curve_axes.plot(*np.array(report["accuracy_by_snr"]).reshape(-1, 2).T, "o-")
    title = "Accuracy over SNR" if report["accuracy_by_snr"] else "The data set has no SNR labels"
    curve_axes.set(title=title, xlabel="SNR (dB)", ylim=(0, 1.02))
    curve_axes.yaxis.set_major_formatter(PercentFormatter(1))
    curve_axes.grid(alpha=0.3)
    figure.savefig(path, dpi=100)
