"""The eavesdropper's front end, which converts received samples into frames to classify.

It detects bursts, squelches noise, and for each burst removes DC, tunes, filters and resamples.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import ndimage

from . import FRAME_LEN, Samples
from .band import Band
from .squelch import GAP_DEPTH_DB, estimate_receiver_dc, is_keyed_carrier, is_noise
from .tuning import Tuning

_BLOCK_SYMBOLS = 8  # time resolution of burst edges, in units of 1 / bandwidth
_SMOOTHING_BLOCK_COUNT = 5
_MIN_POWER_RATIO, _MAX_POWER_RATIO = 6.0, 1e5  # of bursts to gaps
_MAX_OFF_TIME_PULSES = 12  # an off time of more median pulse lengths ends an OOK burst
_RETUNE_INTERVAL_FRAMES = 16  # the signal may change within a long burst
_MAX_FRAME_TO_BURST_RATIO = 8  # shorter bursts have too few samples to classify


@dataclass(frozen=True)
class ReceivedBurst:
    """A signal in the sample range `[start, stop)`, and the `tuning` that downconverts it."""

    start: int
    stop: int
    tuning: Tuning

    def extract_baseband(self, samples: Samples, min_len: int = 0) -> Samples:
        """Return the burst's range of the last axis, downconverted and repeated up to `min_len`."""
        tuned = self.tuning(samples[..., self.start : self.stop])
        tuned_len = tuned.shape[-1]
        return tuned if tuned_len >= min_len else tuned.take(range(min_len), -1, mode="wrap")

    def extract_frames(self, frame_len: int, *streams: Samples) -> Samples:
        """Return the burst of each stream, downconverted, as `(streams, frames, frame_len)`.

        There are as many frames as fit, and at least one. Frames that fall into an OOK signal's off
        time in the first stream are dropped.
        """
        baseband = np.stack([self.extract_baseband(samples, frame_len) for samples in streams])
        frame_count, remainder = divmod(baseband.shape[1], frame_len)
        frames = baseband[:, remainder // 2 :][:, : frame_count * frame_len].reshape(
            -1, frame_count, frame_len
        )
        energies = np.square(frames[0].view(np.float32)).sum(1)
        return frames[:, energies >= energies.mean() / 10 ** (GAP_DEPTH_DB / 10)]


def _find_active_intervals(samples: Samples, tuning: Tuning) -> list[tuple[int, int]]:
    """Return the `(start, stop)` ranges in which the in-band power is well above that of the gaps.

    If there are no gaps, return one range that covers all of `samples`.
    """
    block_len = round(_BLOCK_SYMBOLS / tuning.output_band.width)
    power, input_block_len = np.abs(tuning(samples)) ** 2, block_len * tuning.decimation
    if (block_count := len(power) // block_len) <= 2 * _SMOOTHING_BLOCK_COUNT:
        return [(0, len(samples))]
    block_powers = (
        power[: block_count * block_len].reshape(block_count, block_len).mean(1, dtype=float)
    )
    smoothed_powers = ndimage.uniform_filter1d(block_powers, _SMOOTHING_BLOCK_COUNT).clip(1e-30)
    burst_power, floor_power = (
        smoothed_powers @ smoothed_powers / smoothed_powers.sum(),
        np.percentile(smoothed_powers, 3),
    )
    if burst_power < _MIN_POWER_RATIO * floor_power:
        return [(0, len(samples))]
    threshold = max(
        np.sqrt(burst_power * max(floor_power, burst_power / _MAX_POWER_RATIO)), 2.5 * floor_power
    )
    intervals = []
    for (run,) in ndimage.find_objects(ndimage.label(smoothed_powers > threshold)[0]):
        # Smoothing has widened the run. Its first and last active blocks each contain an edge, so
        # exclude them.
        active_indices = run.start + np.flatnonzero(
            block_powers[run] > np.median(block_powers[run]) / 4
        )
        start = (active_indices[0] + 1) * input_block_len if active_indices[0] else 0
        intervals.append(
            (
                start,
                active_indices[-1] * input_block_len
                if active_indices[-1] < block_count - 1
                else len(samples),
            )
        )
    return [(start, stop) for start, stop in intervals if start < stop]


def _merge_ook_pulses(samples: Samples, intervals: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Merge adjacent OOK pulses into one interval, because the off time is part of the signal."""
    if len(intervals) < 2:
        return intervals
    ook_flags = [is_keyed_carrier(samples[start:stop]) for start, stop in intervals]
    pulse_lengths = [
        stop - start for (start, stop), is_ook in zip(intervals, ook_flags, strict=True) if is_ook
    ]
    max_off_len, merged = _MAX_OFF_TIME_PULSES * np.median(pulse_lengths or 0), intervals[:1]
    for (start, stop), flag_pair in zip(intervals[1:], pairwise(ook_flags), strict=True):
        if all(flag_pair) and start - merged[-1][1] < max_off_len:
            start = merged.pop()[0]
        merged.append((start, stop))
    return merged


def _estimate_dc(samples: Samples) -> complex:
    """Estimate the receiver's DC offset, from the gaps between bursts if there are any."""
    blocks = samples[: len(samples) // FRAME_LEN * FRAME_LEN].reshape(-1, FRAME_LEN)
    if len(blocks):
        power = np.mean(np.abs(blocks / np.abs(samples).max()) ** 2, 1)
        if (gap_mask := power < power.max() / _MIN_POWER_RATIO).any():
            return complex(blocks[gap_mask & (power <= 2 * power.min())].mean(dtype=complex))
    return estimate_receiver_dc(samples)


def _split_interval(
    samples: Samples, start: int, stop: int, dc: complex, band: Band | None, frame_len: int
) -> Iterator[ReceivedBurst]:
    """Split `[start, stop)` into separately tuned bursts, and yield those that are not noise."""

    def choose_tuning(segment_start: int, segment_stop: int) -> Tuning:
        tuning = (
            Tuning.from_band(band, dc)
            if band
            else Tuning.from_samples(samples[segment_start:segment_stop], dc)
        )
        return tuning.limit_decimation(segment_stop - segment_start, frame_len // 2)

    interval_tuning = choose_tuning(start, stop)
    segment_len = _RETUNE_INTERVAL_FRAMES * max(frame_len, FRAME_LEN) * interval_tuning.decimation
    edges = [*range(start, max(stop - segment_len, start) + 1, segment_len), stop]
    for segment_start, segment_stop in pairwise(edges):
        tuning = interval_tuning if len(edges) == 2 else choose_tuning(segment_start, segment_stop)
        if not is_noise(samples[segment_start:segment_stop], tuning.band.width):
            yield ReceivedBurst(segment_start, segment_stop, tuning)


def find_bursts(
    samples: Samples, frame_len: int = FRAME_LEN, band: Band | None = None
) -> list[ReceivedBurst]:
    """Return the bursts in `samples` that are long enough to classify, within `band` if given."""
    if not samples.any():
        return []
    dc = _estimate_dc(samples)
    intervals = _find_active_intervals(
        samples, Tuning.from_band(band, dc) if band else Tuning.from_samples(samples, dc)
    )
    return [
        burst
        for start, stop in _merge_ook_pulses(samples - np.complex64(dc), intervals)
        if (stop - start) * _MAX_FRAME_TO_BURST_RATIO >= min(frame_len, FRAME_LEN)
        for burst in _split_interval(samples, start, stop, dc, band, frame_len)
    ]
