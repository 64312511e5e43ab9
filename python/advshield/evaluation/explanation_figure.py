"""The figure of `advshield explain`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from .explanation import Explanation
from .plots import CLEAN_COLOUR, PERTURBATION_COLOUR


def draw_explanation(explanation: Explanation, threshold: float, path: Path) -> None:
    """Save three panels: waveform over heat map, heat map with `threshold`, and perturbation."""
    figure = Figure((11, 6.5), layout="constrained")
    top, middle, bottom = figure.subplots(3, sharex=True, height_ratios=(3, 2, 2))
    time, limit = np.arange(len(explanation.frame)), 1.05 * np.abs(explanation.frame).max()
    extent = (0, len(time), -limit, limit)
    image = top.imshow(
        explanation.heat_map[None],
        "Oranges",
        aspect="auto",
        extent=extent,
        vmin=0,
        vmax=1,
        alpha=0.7,
    )
    top.plot(time, explanation.frame.real, color=CLEAN_COLOUR, linewidth=0.7)
    top.set_ylabel("in-phase amplitude")
    source = (
        f"Heat map for {explanation.target}, from {explanation.layer}"
        if explanation.layer
        else "No layer supports Grad-CAM"
    )
    predictions = f"{explanation.clean_label} clean, {explanation.shielded_label} shielded"
    title = f"{source}. Prediction: {predictions}."
    top.set_title(title, parse_math=False)
    figure.colorbar(image, ax=top, pad=0.01, label="heat")
    middle.plot(time, explanation.heat_map, color="0.15", label="heat")
    middle.axhline(threshold, color="0.4", linestyle=":", label="threshold")
    middle.fill_between(time, explanation.mask, color="0.85", step="mid", label="mask")
    middle.set(ylabel="heat", ylim=(0, 1.3), yticks=(0, 0.5, 1))
    middle.legend(loc="upper right", ncols=3, frameon=False, borderpad=0)
    bottom.plot(time, explanation.perturbation.real, color=PERTURBATION_COLOUR, linewidth=0.7)
    bottom.set(xlabel="sample", ylabel="perturbation, in-phase", xlim=(0, len(time)))
    figure.savefig(path, dpi=110)
