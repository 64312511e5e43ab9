"""The demo's figure: each link's constellation, eavesdropper accuracies and spectrum."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpy.typing as npt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ..signals import PAPER_SAMP_RATE, Samples
from .labels import LabelCounter
from .plots import CLEAN_COLOUR, SHIELDED_COLOUR, plot_spectra
from .receiver import ROLLOFF, apply_matched_filter

_PLOTTED_SAMPLES = slice(8000, 16000)  # starts on a symbol boundary of every link
_FFT_LEN, _CP_LEN = 64, 16


@dataclass(frozen=True)
class DemoTrace:
    """One link's Shield input and output, and its label counts by eavesdropper and `off`/`on`."""

    name: str
    sps: int
    clean: Samples
    shielded: Samples
    loss_db: float | None
    tallies: Mapping[str, Mapping[str, LabelCounter]]


def _recover_symbols(trace: DemoTrace) -> npt.NDArray[np.complex128]:
    """Return the clean and the shielded soft symbols, as `(2, symbols)`."""
    pair = np.stack([trace.clean[_PLOTTED_SAMPLES], trace.shielded[_PLOTTED_SAMPLES]])
    if trace.name == "OFDM":
        values = np.fft.fft(pair.reshape(2, -1, _CP_LEN + _FFT_LEN)[..., _CP_LEN:]).reshape(2, -1)
        # Only the payload's carriers have a quadrature part.
        return values[:, np.abs(values[0].imag) > np.abs(values[0].imag).max() / 2][:, :2000]
    if trace.name == "GFSK":
        phase_steps = np.angle(pair[:, trace.sps :] * pair[:, : -trace.sps].conj())
        values = phase_steps[:, trace.sps :] + 1j * phase_steps[:, : -trace.sps]
    else:
        values = apply_matched_filter(pair, trace.sps, ROLLOFF)
    timing_offset = max(range(trace.sps), key=lambda offset: values[0, offset :: trace.sps].var())
    return values[:, timing_offset :: trace.sps]


def _plot_constellation(axes: Axes, trace: DemoTrace) -> None:
    clean, shielded = _recover_symbols(trace)
    for values, colour, label in (
        (shielded, SHIELDED_COLOUR, "Shield on"),
        (clean, CLEAN_COLOUR, "Shield off"),
    ):
        axes.plot(values.real, values.imag, ".", color=colour, ms=2, label=label)
    limit = 1.05 * max(np.abs(shielded.real).max(), np.abs(shielded.imag).max())
    axes.set(xlim=(-limit, limit), ylim=(-limit, limit), xticks=[], yticks=[], aspect="equal")
    axes.set_xlabel("consecutive phase steps" if trace.name == "GFSK" else "I and Q")


def _plot_accuracy(axes: Axes, trace: DemoTrace) -> None:
    """Plot each eavesdropper's accuracy off and on, above its most frequent label when on."""
    positions, tick_labels = np.arange(len(trace.tallies)), []
    for shift, state, colour in ((-0.2, "off", CLEAN_COLOUR), (0.2, "on", SHIELDED_COLOUR)):
        accuracies = [pair[state].accuracy or 0.0 for pair in trace.tallies.values()]
        bars = axes.bar(positions + shift, accuracies, 0.4, color=colour)
        axes.bar_label(bars, [f"{100 * accuracy:.0f}" for accuracy in accuracies], fontsize=8)
    for name, pair in trace.tallies.items():
        tick_labels.append(f"{name}\npredicts\n{pair['on'].labels.most_common(1)[0][0]}")
    axes.set_xticks(positions, tick_labels, fontsize=8)
    axes.set_ylim(0, 1.12)
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def draw_demo(traces: Sequence[DemoTrace], path: Path) -> None:
    """Save the figure to `path`, with one column per link."""
    figure = Figure((2.6 * len(traces), 8), layout="constrained")
    grid = figure.subplots(3, len(traces), height_ratios=(5, 4, 3), squeeze=False)
    for (constellation_axes, accuracy_axes, spectrum_axes), trace in zip(
        grid.T, traces, strict=True
    ):
        loss_text = "link fails" if trace.loss_db is None else f"{trace.loss_db:.1f} dB lost"
        constellation_axes.set_title(f"{trace.name}: {loss_text}")
        _plot_constellation(constellation_axes, trace)
        _plot_accuracy(accuracy_axes, trace)
        plot_spectra(spectrum_axes, trace.clean, trace.shielded, PAPER_SAMP_RATE)
        spectrum_axes.set_ylim(-100, 5)
    for axes in grid[1:, 1:].flat:
        axes.set_ylabel("")
        axes.tick_params(labelleft=False)
    grid[0, 0].set_ylabel("received symbols")
    grid[1, 0].set_ylabel("eavesdropper's accuracy")
    handles = [*reversed(grid[0, 0].lines), grid[2, 0].lines[1]]
    figure.legend(handles=handles, loc="outside lower center", ncols=3, markerscale=6)
    figure.savefig(path, dpi=90)
