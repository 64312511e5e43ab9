"""The paper's Figures 1, 3 and 4, and the fool rate over PSR."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...signals import Samples
from ...signals.modulations import get_canonical_name
from ..plots import find_max_energy_range, plot_spectra, plot_waveforms
from .study import PAPER_METHODS, PaperStudy, Row

_TITLES = dict(zip(PAPER_METHODS, ("FGSM", "PGD", "C&W", "MPA", "DC-PGD"), strict=True))


def _save_figure(figure: Figure, legend_axes: list[Axes], path: Path) -> None:
    """Add one legend for all of `legend_axes`, and save `path` as PDF and PNG."""
    entries = {line.get_label(): line for axes in legend_axes for line in axes.lines}
    legend_entries = {
        str(label): line for label, line in entries.items() if not str(label).startswith("_")
    }
    figure.legend(
        legend_entries.values(), legend_entries, loc="outside upper center", ncols=3, frameon=False
    )
    for suffix in (".pdf", ".png"):
        figure.savefig(path.with_suffix(suffix), dpi=150)


def _draw_psr_sweep(rows: Sequence[Row], path: Path) -> None:
    figure = Figure((7.2, 5), layout="constrained")
    axes = figure.subplots()
    for index, method in enumerate(dict.fromkeys(row["method"] for row in rows)):
        method_rows = [row for row in rows if row["method"] == method and row["fool_rate"]]
        points = (
            [row["psr_db"] for row in method_rows],
            [100 * row["fool_rate"]["rate"] for row in method_rows],
        )
        axes.plot(*points, "o-" if index < 10 else "s--", ms=4, label=method)
    axes.set(xlabel="PSR (dB)", ylabel="fool rate behind the brick wall (%)", ylim=(-2, 102))
    axes.grid(alpha=0.3)
    _save_figure(figure, [axes], path)


def draw_figures(study: PaperStudy, psr_rows: Sequence[Row], output_directory: Path) -> None:
    """Save the PSR sweep, and Figures 1, 3 and 4 for those of the paper's methods that were run."""
    _draw_psr_sweep(psr_rows, output_directory / "over-psr")
    if titles := {name: title for name, title in _TITLES.items() if name in study.perturbations}:
        _draw_paper_figures(study, titles, output_directory)


def _draw_paper_figures(study: PaperStudy, titles: dict[str, str], output_directory: Path) -> None:
    """Save one frame's waveform and the mean spectrum, for 16QAM or else the first class."""
    names = np.array([get_canonical_name(label) for label in study.received.true_labels])
    rows = np.flatnonzero(names == ("16QAM" if "16QAM" in names else names[0]))
    clean, samp_rate = study.received.frames.numpy()[rows], study.settings.samp_rate or 1.0

    def get_shielded(method: str) -> Samples:
        return clean + study.perturbations[method].numpy()[rows]

    sample_range = find_max_energy_range(
        get_shielded([*titles][-1])[0] - clean[0], min(128, clean.shape[1])
    )

    def plot_waveform(axes: Axes, method: str) -> None:
        plot_waveforms(axes, clean[0], get_shielded(method)[0], sample_range)

    def plot_spectrum(axes: Axes, method: str) -> None:
        plot_spectra(axes, clean, get_shielded(method), samp_rate)
        for side in (-0.5, 0.5):
            edge = (study.band.centre + side * study.band.width) * samp_rate / 1e3
            axes.axvline(edge, color="0.4", linestyle=":", linewidth=1, label="filter's edge")
        axes.set_ylim(-45, 3)

    figure = Figure((7.2, 2.7), layout="constrained")
    left, right = figure.subplots(1, 2)
    baseline = "pgd" if "pgd" in titles else next(iter(titles))
    plot_waveform(left, baseline)
    plot_spectrum(right, baseline)
    left.set_title(f"(a) waveform under {titles[baseline]}", fontsize=10)
    right.set_title(f"(b) spectrum under {titles[baseline]}", fontsize=10)
    _save_figure(figure, [left, right], output_directory / "figure1")

    panels: dict[str, Callable[[Axes, str], None]] = {
        "figure3": plot_waveform,
        "figure4": plot_spectrum,
    }
    for name, plot_panel in panels.items():
        figure = Figure((12, 2.7), layout="constrained")
        grid = figure.subplots(1, len(titles), sharey=True, squeeze=False)[0]
        for letter, axes, (method, title) in zip("abcde", grid, titles.items(), strict=False):
            plot_panel(axes, method)
            axes.set_title(f"({letter}) {title}", fontsize=10)
            axes.label_outer()
        _save_figure(figure, [grid[0]], output_directory / name)
