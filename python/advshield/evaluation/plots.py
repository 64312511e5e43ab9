"""Plot panels and colours that several figures share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
from matplotlib.axes import Axes
from scipy import signal

from ..signals import Samples

CLEAN_COLOUR, SHIELDED_COLOUR, PERTURBATION_COLOUR = "#0072b2", "#e69f00", "#d55e00"


def plot_waveforms(axes: Axes, clean: Samples, shielded: Samples, sample_range: slice) -> None:
    """Plot the in-phase component of `clean` and `shielded` over `sample_range`."""
    time = np.arange(len(clean))[sample_range]
    axes.plot(time, clean[sample_range].real, color=CLEAN_COLOUR, linewidth=1.6, label="clean")
    axes.plot(
        time, shielded[sample_range].real, color=SHIELDED_COLOUR, linewidth=1, label="shielded"
    )
    axes.set(xlabel="sample", ylabel="in-phase amplitude")
    axes.margins(x=0)


def find_max_energy_range(perturbation: Samples, length: int = 128) -> slice:
    """Return the range of `length` samples in which `perturbation` has the most energy."""
    start = int(np.convolve(np.abs(perturbation) ** 2, np.ones(length), "valid").argmax())
    return slice(start, start + length)


def plot_spectra(axes: Axes, clean: Samples, shielded: Samples, samp_rate: float) -> None:
    """Plot the row-averaged PSDs of signal and perturbation, with the signal's peak at 0 dB."""
    pair = np.stack([clean, shielded - clean]).reshape(2, -1, clean.shape[-1])
    fft_len = min(256, clean.shape[-1])
    frequency, psd = signal.welch(
        pair, samp_rate, "blackmanharris", fft_len, detrend=False, return_onesided=False
    )
    order, psd = frequency.argsort(), psd.mean(1)
    psd_db = 10 * np.log10(psd[:, order] / psd[0].max() + 1e-20)
    axes.plot(frequency[order] / 1e3, psd_db[0], color=CLEAN_COLOUR, label="clean")
    axes.plot(frequency[order] / 1e3, psd_db[1], color=PERTURBATION_COLOUR, label="perturbation")
    axes.set(xlabel="frequency (kHz)", ylabel="power density (dB)")
    axes.margins(x=0)


def plot_confusion_matrix(
    axes: Axes,
    counts: npt.NDArray[Any],
    true_labels: Sequence[str],
    predicted_labels: Sequence[str],
) -> None:
    """Plot `counts`, of shape `(true_labels, predicted_labels)`, with each row normalised."""
    fractions = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    axes.set_xticks(range(len(predicted_labels)), predicted_labels, rotation=90, parse_math=False)
    axes.set_yticks(range(len(true_labels)), true_labels, parse_math=False)
    axes.set(xlabel="predicted label", ylabel="true label")
