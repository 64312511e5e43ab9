"""Tracking of a signal's occupied band over time."""

from dataclasses import replace

import numpy as np

from . import Samples
from .band import Band
from .occupancy import (
    PERIODOGRAM_LEN,
    compute_periodogram,
    estimate_band,
    extract_signal_psd,
    find_gaps,
)

_FORGETTING_FACTOR = 0.75  # weight of the previous PSD average in each update
# A PSD with 99% of its power in this many bins is a tone or an idle pattern.
_MAX_TONE_BIN_COUNT = 20


def _compute_relative_edge_error(reference: Band, other: Band) -> float:
    """Return the largest distance between corresponding band edges, over `reference.width`."""
    return (
        float(
            reference.compute_centre_distance(other.centre) + abs(reference.width - other.width) / 2
        )
        / reference.width
    )


def _has_same_gaps(reference: Band, other: Band) -> bool:
    return len(reference.gaps) == len(other.gaps) and np.allclose(
        reference.gaps, other.gaps, 0, 0.02
    )


class BandTracker:
    """Estimates a transmitter's `band` from an exponential average of its PSD.

    Noise, and tones or idle patterns inside the current band, do not indicate the bandwidth of the
    data, so they leave the estimate unchanged. Until a signal is detected, `band` is the whole
    spectrum.
    """

    def __init__(self) -> None:
        self.band = Band()
        self._signal_psd = self._total_psd = np.zeros(PERIODOGRAM_LEN)
        self._has_seen_data = False

    def update_psd(self, samples: Samples, starts_burst: bool = False) -> None:
        """Update `band` from up to `PERIODOGRAM_LEN` consecutive samples of one burst."""
        if len(samples) < (128 if self._has_seen_data else 16) and self._signal_psd.any():
            return
        bins_per_cell = PERIODOGRAM_LEN / len(samples)
        if not (psd := compute_periodogram(samples)).any():
            return
        signal_psd = extract_signal_psd(psd, bins_per_cell)
        power = signal_psd.sum()
        if power <= 0.05 * psd.sum():
            return
        tone_bin_count = int(min(_MAX_TONE_BIN_COUNT * bins_per_cell, PERIODOGRAM_LEN / 8))
        tone_power_fraction = (
            np.partition(signal_psd, -tone_bin_count)[-tone_bin_count:].sum() / power
        )
        is_data, current_band = tone_power_fraction < 0.99, estimate_band(signal_psd)
        has_moved = signal_psd[self.band.get_bin_mask(PERIODOGRAM_LEN)].sum() < power / 2
        if self._has_seen_data and not is_data and not has_moved:
            return
        # Ignore two artefacts: the band appears to narrow where data is followed by an idle
        # pattern, and to move where the signal is weak.
        is_resized = (
            starts_burst or tone_power_fraction < 0.5
        ) and not 0.7 < current_band.width / self.band.width < 1.4
        is_credible = starts_burst or power > self._signal_psd.sum() / 1000
        if ((has_moved or is_resized) and is_credible) or (is_data and not self._has_seen_data):
            self._signal_psd = self._total_psd = np.zeros(PERIODOGRAM_LEN)
            self._has_seen_data = is_data
        self._signal_psd = _FORGETTING_FACTOR * self._signal_psd + signal_psd
        # The minimum between FSK tones can be mistaken for the noise floor, so find gaps in the
        # total PSD.
        self._total_psd = _FORGETTING_FACTOR * self._total_psd + psd
        band = estimate_band(self._signal_psd)
        band = replace(band, gaps=find_gaps(band, self._total_psd, bins_per_cell))
        if _compute_relative_edge_error(self.band, band) > 0.02 or not _has_same_gaps(
            self.band, band
        ):
            self.band = band


def measure_band(samples: Samples) -> Band:
    """Return the band that a Shield's `BandTracker` reports after the last of `samples`."""
    tracker = BandTracker()
    for start in range(0, max(len(samples) - PERIODOGRAM_LEN, 0) + 1, PERIODOGRAM_LEN):
        tracker.update_psd(samples[start : start + PERIODOGRAM_LEN])
    return tracker.band
