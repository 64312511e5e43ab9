"""The choice of the chunks that a survey skips, where tracking all of them would take too long."""

import time
from enum import Enum, auto

import numpy as np
from scipy import fft

from ...signals import Samples

# The time limit at an offset is an initial allowance plus SECONDS_PER_SAMPLE for each sample.
SECONDS_PER_SAMPLE, MIN_TOTAL_SECONDS, MIN_INITIAL_SECONDS = 3e-7, 4.5, 1.5
CHANGE_SECONDS = 2.0  # an additional allowance, for chunks in which the signal changes
FAST_SECONDS_PER_SAMPLE = 8e-7  # a locked tracker needs less, and never skips
_BIN_COUNT = 64
_MAX_SPECTRUM_DISTANCE, _MAX_LOG_RATIOS = 0.15, np.array([1.0, 0.1])


class Choice(Enum):
    """What to do with a chunk."""

    TRACK = auto()
    EXTRAPOLATE = auto()  # it resembles the last tracked chunk
    SKIP = auto()  # it does not, but no time is left


def _compute_fingerprint(samples: Samples) -> tuple[np.ndarray, np.ndarray]:
    """Return the power fraction in each bin, and the logarithms of the power and the kurtosis."""
    padded = np.pad(samples.astype(complex), (0, -len(samples) % _BIN_COUNT))
    psd = np.square(np.abs(fft.fft(padded.reshape(-1, _BIN_COUNT)))).sum(0) + 1e-100
    power = np.square(np.abs(padded)) + 1e-100
    return psd / psd.sum(), np.log([power.mean(), np.mean(np.square(power / power.mean()))])


def _has_changed(earlier: Samples, later: Samples) -> bool:
    spectra, moments = zip(*map(_compute_fingerprint, (earlier, later)), strict=True)
    return bool(
        np.abs(spectra[0] - spectra[1]).sum() > _MAX_SPECTRUM_DISTANCE
        or (np.abs(moments[0] - moments[1]) > _MAX_LOG_RATIOS).any()
    )


class ChunkSelector:
    """Keeps this thread's CPU time for a stream of `length` samples near its limit.

    The limit is scaled by `time_fraction`. While it is exceeded, chunks that resemble the last
    tracked one are extrapolated; once CHANGE_SECONDS are used up too, the others are skipped.
    """

    def __init__(self, length: int, time_fraction: float) -> None:
        self._time_fraction = time_fraction
        self._limit_seconds = max(
            MIN_TOTAL_SECONDS - SECONDS_PER_SAMPLE * length, MIN_INITIAL_SECONDS
        )
        self._start_time = self._call_time = time.thread_time()
        self._selected: Samples | None = None
        self._is_skipping = False

    def select_chunk(self, samples: Samples) -> Choice:
        """Return the choice for `samples`. Call it once per chunk, in order."""
        now = time.thread_time()
        chunk_seconds, self._call_time = now - self._call_time, now
        excess_seconds = (now - self._start_time) / self._time_fraction - self._limit_seconds
        self._limit_seconds += SECONDS_PER_SAMPLE * len(samples)
        is_fast = not self._is_skipping and chunk_seconds < FAST_SECONDS_PER_SAMPLE * len(samples)
        choice = Choice.TRACK
        if self._selected is not None and not is_fast and excess_seconds > 0:
            if not _has_changed(self._selected, samples):
                choice = Choice.EXTRAPOLATE
            elif excess_seconds > CHANGE_SECONDS:
                choice = Choice.SKIP
        self._is_skipping = choice is not Choice.TRACK
        if not self._is_skipping:
            self._selected = samples
        return choice
