"""The link study's figure: accuracy against the margin lost, by signal and by eavesdropper."""

from collections.abc import Callable, Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from .headline import get_loss_db
from .study import Row

_COLOURS = ("#0072b2", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#e69f00")
_NOISE_COLOUR = "#999999"

Points = list[tuple[float, Row]]  # (x coordinate, accuracy result)


def _collect_points(rows: Sequence[Row], get_x: Callable[[Row], float | None]) -> Points:
    return [(x, row["accuracy"]) for row in rows if (x := get_x(row)) is not None]


def _plot_curve(axes: Axes, points: Points, style: str, colour: str, label: str) -> None:
    if points:
        x, results = zip(*points, strict=True)
        marker_size = 7 if style == "x" else 4
        axes.plot(
            x,
            [result["shielded"] for result in results],
            style,
            color=colour,
            ms=marker_size,
            label=label,
        )
        low, high = zip(*(result["shielded_interval"] for result in results), strict=True)
        axes.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)


def _plot_panel(axes: Axes, rows: Sequence[Row], is_loss_axis: bool) -> None:
    """Plot one eavesdropper's accuracy on one signal, with one curve per method."""

    def get_x(row: Row) -> float | None:
        return get_loss_db(row["cost"]) if is_loss_axis else row["cost"]["psr_db"]

    accuracy = rows[0]["accuracy"]
    axes.axhline(accuracy["clean"], color="k", linestyle="--", linewidth=1, label="clean")
    for index, method in enumerate(dict.fromkeys(row["method"] for row in rows)):
        colour = _NOISE_COLOUR if method == "noise" else _COLOURS[index % len(_COLOURS)]
        method_rows = [row for row in rows if row["method"] == method]
        fixed_psr_rows = [row for row in method_rows if is_loss_axis and row["psr_db"] is not None]
        swept_rows = [row for row in method_rows if row not in fixed_psr_rows]
        _plot_curve(axes, _collect_points(swept_rows, get_x), "o-", colour, method)
        for row in fixed_psr_rows:
            label = f"{method}, PSR {row['psr_db']:g} dB"
            _plot_curve(axes, _collect_points([row], get_x), "x", colour, label)
    if accuracy["left"] is None:
        axes.text(0.5, 0.75, "not measurable", ha="center", transform=axes.transAxes)
    axes.set_ylim(-0.04, 1.04)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)


def draw_sweeps(rows: Sequence[Row], path: Path) -> None:
    """Save accuracy over loss with 95% confidence bands, or over PSR if no loss is known."""
    plotted_rows = [
        row for row in rows if row["sweep"] == "loss" and get_loss_db(row["cost"]) is not None
    ]
    if is_loss_axis := bool(plotted_rows):
        kind = "measured" if "measured_loss_db" in plotted_rows[0]["cost"] else "predicted"
        label = f"link margin lost, {kind} (dB)"
    else:
        plotted_rows = [row for row in rows if row["sweep"] == "psr"] or list(rows)
        label = "PSR (dB)"
    signals, names = (
        list(dict.fromkeys(row[key] for row in plotted_rows)) for key in ("signals", "eavesdropper")
    )
    figure = Figure((max(2.6 * len(names), 7), 1.7 * len(signals) + 1.8), layout="constrained")
    grid = figure.subplots(len(signals), len(names), sharex=True, sharey=True, squeeze=False)
    for axes_row, signal in zip(grid, signals, strict=True):
        axes_row[0].set_ylabel(f"{signal}\naccuracy", parse_math=False)
        for axes, name in zip(axes_row, names, strict=True):
            panel_rows = [
                row
                for row in plotted_rows
                if (row["signals"], row["eavesdropper"]) == (signal, name)
            ]
            _plot_panel(axes, panel_rows, is_loss_axis)
    for top, bottom, name in zip(grid[0], grid[-1], names, strict=True):
        top.set_title(name, parse_math=False)
        bottom.set_xlabel(label)
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=100)
