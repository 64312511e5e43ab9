"""Reading a recording's excerpts, and finding their bursts at any level above the noise floor."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import ndimage, signal

from ...files.recording import Recording
from ...protection.framing.bursts import BurstDetector
from ...signals import FRAME_LEN, Samples
from ...signals.band import Band
from ...signals.front_end import ReceivedBurst, find_bursts
from ...signals.squelch import GAP_DEPTH_DB, is_white_noise
from ...signals.tuning import Tuning

_RAMP_LEN = FRAME_LEN // 4  # samples beside a burst that may hold its pulse tails
MIN_BURST_LEN = 128  # samples; fewer cannot be classified
_MIN_FLOOR_BANDWIDTH = 0.4
_MIN_FLOOR_KURTOSIS = 1.85  # Gaussian noise has 2, and more once it is coarsely quantised
_MIN_CP_SEARCH_LEN, _MIN_CP_LAG, _MIN_CP_CORRELATION = 4 * FRAME_LEN, 16, 0.05


def shift_burst(burst: ReceivedBurst, offset: int) -> ReceivedBurst:
    """Return `burst`, delayed by `offset` samples."""
    return replace(burst, start=burst.start + offset, stop=burst.stop + offset)


def _split_blocks(samples: Samples) -> np.ndarray:
    """Return the whole blocks of FRAME_LEN `samples` as rows, or one shorter row."""
    block_len = min(FRAME_LEN, len(samples))
    return samples[: len(samples) // block_len * block_len].astype(complex).reshape(-1, block_len)


def _has_cyclic_prefix(samples: Samples) -> bool:
    """Return whether the autocorrelation has a narrow peak. A spur raises it at all lags."""
    if (length := len(samples)) < _MIN_CP_SEARCH_LEN:
        return False
    correlation = np.abs(signal.correlate(samples, samples))[length - 1 :][: length // 2]
    peaks = correlation - ndimage.median_filter(correlation, _MIN_CP_LAG + 1)
    return bool(peaks[_MIN_CP_LAG:].max() > _MIN_CP_CORRELATION * correlation[0])


class ExcerptReader:
    """Reads `recording` as an eavesdropper would who tunes to `band`, or else to each burst."""

    def __init__(self, recording: Recording, band: Band | None) -> None:
        self.recording, self.band = recording, band

    @cached_property
    def _max_floor_power(self) -> float:
        chunks = self.recording.iterate_chunks()
        peak_power = max(np.mean(np.abs(_split_blocks(chunk)) ** 2, 1).max() for chunk in chunks)
        return float(peak_power) / 10 ** (GAP_DEPTH_DB / 10)

    def read_samples(self, start: int, stop: int) -> Samples:
        """Return the samples `[start, stop)`, with FRAME_LEN zeros inserted between two rows."""
        row_len = self.recording.header.row_len
        row_starts = np.arange(row_len - start % row_len, stop - start, row_len)
        return np.insert(self.recording.read(start, stop), row_starts.repeat(FRAME_LEN), 0)

    def find_bursts(self, samples: Samples) -> list[ReceivedBurst]:
        """Return the bursts in `samples`, in order. They include weak ones beside strong ones."""
        strong_bursts = find_bursts(samples, band=self.band)
        if strong_bursts:
            bursts = [*strong_bursts, *self._search_gaps(samples, strong_bursts)]
        else:  # the squelch takes a few OFDM symbols for coloured noise, and drops short bursts
            bursts = self._split_at_silence(samples)
        return [
            burst
            for burst in sorted(bursts, key=lambda burst: burst.start)
            if not self._is_noise_floor(samples[burst.start : burst.stop])
        ]

    def _split_at_silence(self, samples: Samples) -> list[ReceivedBurst]:
        if is_white_noise(samples[None])[0]:
            return []
        (detector := BurstDetector(None)).add_samples(samples, [])
        tuning = Tuning.from_band(self.band) if self.band else Tuning.from_samples(samples)
        return [
            ReceivedBurst(burst.start, burst.stop, tuning.limit_decimation(length, FRAME_LEN // 2))
            for burst in detector.bursts
            if (length := burst.stop - burst.start) >= MIN_BURST_LEN
        ]

    def _search_gaps(
        self, samples: Samples, bursts: list[ReceivedBurst]
    ) -> Iterator[ReceivedBurst]:
        edges = [0, *(edge for burst in bursts for edge in (burst.start, burst.stop)), len(samples)]
        for gap_start, gap_stop in zip(edges[::2], edges[1::2], strict=True):
            start, stop = gap_start + _RAMP_LEN, gap_stop - _RAMP_LEN
            if stop - start >= FRAME_LEN:
                for burst in find_bursts(samples[start:stop], band=self.band):
                    yield shift_burst(burst, start)

    def _is_noise_floor(self, samples: Samples) -> bool:
        """Return whether `samples` are a receiver's coloured noise and drifting DC offset.

        That is weak beside the recording's strongest part, wideband, and has no cyclic prefix.
        """
        blocks = _split_blocks(samples)
        if np.mean(np.abs(blocks) ** 2) > self._max_floor_power:
            return False
        residual = (blocks - blocks.mean(1, keepdims=True)).ravel()
        power = np.abs(residual) ** 2
        if not power.any():
            return True
        normalised = (residual / np.sqrt(power.max())).astype(np.complex64)
        return bool(
            np.mean((power / power.mean()) ** 2) > _MIN_FLOOR_KURTOSIS
            and Tuning.from_samples(normalised).band.width > _MIN_FLOOR_BANDWIDTH
            and not _has_cyclic_prefix(normalised)
        )
