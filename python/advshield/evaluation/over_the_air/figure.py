"""The over-the-air test's figure."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ..plots import CLEAN_COLOUR, SHIELDED_COLOUR
from .report import USER_WAVEFORM


def draw_air_report(rows: dict[str, Any], path: Path) -> None:
    """Save accuracy and error rate by modulation, or label histograms for a user's waveform."""
    panels: dict[str, dict[str, list[float]]] = {}
    if user_row := rows.get(USER_WAVEFORM):
        pair = user_row["off"], user_row["on"]
        labels = dict.fromkeys(label for state in pair for label in state["labels"])
        fractions = {
            name: [state["labels"].get(name, 0) / state["frames"] for state in pair]
            for name in labels
        }
        panels["fraction of the eavesdropper's labels"] = fractions
    for key, title in (
        ("accuracy", "eavesdropper's accuracy"),
        ("symbol_error_rate", "receiver's symbol error rate"),
    ):
        if bars := {
            name: [row["off"][key], row["on"][key]]
            for name, row in rows.items()
            if row["off"][key] is not None
        }:
            panels[title] = bars
    figure = Figure((5.5 * len(panels), 4), layout="constrained")
    for axes, (title, bars) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
    ):
        positions, heights = np.arange(len(bars)), np.array(list(bars.values())).T
        for shift, height, colour, state in zip(
            (-0.2, 0.2), heights, (CLEAN_COLOUR, SHIELDED_COLOUR), ("off", "on"), strict=True
        ):
            container = axes.bar(
                positions + shift, height, 0.4, color=colour, label=f"Shield {state}"
            )
            axes.bar_label(container, fmt="%.2g", fontsize=7)
        axes.set_xticks(positions, list(bars), rotation=45, parse_math=False)
        axes.set(title=title, ylim=(0, None))
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.savefig(path, dpi=110)
