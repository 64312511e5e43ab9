"""Pulse shapes as functions of time in symbol periods, or of frequency in symbol rates."""

from collections.abc import Callable

import numpy as np
import numpy.typing as npt
from scipy import special

RealArray = npt.NDArray[np.float64]

# Pulses are truncated to this many symbols on each side of the peak.
HALF_SPAN_SYMBOLS = 12


def evaluate_raised_cosine(time: RealArray, rolloff: float) -> RealArray:
    """Return the raised-cosine pulse, computed as a sum of sincs to avoid singularities."""
    taper = np.sinc(rolloff * time + 0.5) + np.sinc(rolloff * time - 0.5)
    return np.sinc(time) * taper * np.pi / 4


def evaluate_root_raised_cosine(time: RealArray, rolloff: float) -> RealArray:
    """Return the root-raised-cosine pulse, as the sum of its flat-band and roll-off terms."""
    rolloff_terms = sum(
        np.sinc(rolloff * time + quarter) * np.cos(np.pi * (time + quarter))
        for quarter in (0.25, -0.25)
    )
    return (1 - rolloff) * np.sinc((1 - rolloff) * time) + rolloff * rolloff_terms


def compute_rrc_response(frequency: RealArray, rolloff: RealArray | float) -> RealArray:
    """Return the root-raised-cosine gain at `frequency` in symbol rates, which is 1 at 0 Hz."""
    return np.sin(np.pi / 2 * np.clip(((1 + rolloff) / 2 - np.abs(frequency)) / rolloff, 0, 1))


def evaluate_rectangle(time: RealArray, rolloff: float = 0.0) -> RealArray:
    """Return a rectangular pulse of one symbol period. `rolloff` is ignored."""
    return ((time >= -0.5) & (time < 0.5)).astype(float)


def evaluate_gaussian(time: RealArray, bt: float) -> RealArray:
    """Return a rectangular pulse after a Gaussian filter with bandwidth-time product `bt`."""
    slope = np.pi * bt * np.sqrt(2 / np.log(2))
    return (special.erf(slope * (time + 0.5)) - special.erf(slope * (time - 0.5))) / 2


def design_pulse_taps(
    pulse: Callable[[RealArray, float], RealArray], rolloff_or_bt: float, sps: int, delay: float = 0
) -> RealArray:
    """Sample `pulse` at `sps` samples per symbol, peaking `delay` symbols after the centre tap."""
    return pulse(
        np.arange(-HALF_SPAN_SYMBOLS * sps, HALF_SPAN_SYMBOLS * sps + 1) / sps - delay,
        rolloff_or_bt,
    )


PULSES: dict[str, Callable[[RealArray, float], RealArray]] = {
    "rc": evaluate_raised_cosine,
    "rrc": evaluate_root_raised_cosine,
    "rect": evaluate_rectangle,
}
