"""Estimation of a profile from clean samples, on the host."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import fft

from ...signals import Samples
from ...signals.band import Band
from ..constellation import Array


def compute_autocorrelation(values: Array) -> Array:
    """Return the linear autocorrelation of `values`, from lag 0 on."""
    return fft.ifft(np.abs(fft.fft(values, fft.next_fast_len(2 * len(values)))) ** 2)


def normalise_peak(samples: Samples) -> Samples:
    """Scale `samples` to a peak of 1, so that float32 can hold their powers."""
    return samples / max(np.abs(samples.view(np.float32)).max(initial=0), np.finfo(np.float32).tiny)


@dataclass(frozen=True)
class Prior:
    """What the user has said about the signal.

    `fields` are stated profile fields, which hold or leave the signal undetected. `modulation` is a
    declared name, which bounds the perturbation, and `sps` is the first rate to try.
    """

    fields: Mapping[str, Any] = field(default_factory=dict)
    modulation: str | None = None
    sps: float | None = None


@dataclass(frozen=True)
class Observation:
    """Samples of one burst at a peak of 1, their `band`, and the strongest carrier's part."""

    samples: Samples
    band: Band
    carrier_band: Band
