"""Segmentation of a recording, with the bursts that an eavesdropper detects in each segment."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ..errors import InputError
from ..signals import FRAME_LEN, Samples
from ..signals.band import Band
from ..signals.front_end import ReceivedBurst, find_bursts
from .recording import Recording

SEGMENT_LEN = 1 << 20  # samples per burst search; the last segment of a row has up to twice as many
_MAX_EXCERPT_FRAMES = 512


@dataclass(frozen=True)
class RecordingSegment:
    """The `samples` of a recording from offset `start`. Burst offsets are relative to `start`."""

    start: int
    samples: Samples
    bursts: list[ReceivedBurst]


def list_segment_bounds(recording: Recording) -> list[tuple[int, int]]:
    """Return the `(start, stop)` sample offsets of each segment. No segment spans two rows."""
    length, row_len = recording.header.length, recording.header.row_len
    edges = [*range(0, max(row_len - SEGMENT_LEN, 0) + 1, SEGMENT_LEN), row_len]
    return [
        (row_start + start, row_start + stop)
        for row_start in range(0, length, row_len)
        for start, stop in pairwise(edges)
    ]


def iterate_recording_segments(
    recording: Recording, frame_len: int = FRAME_LEN, band: Band | None = None
) -> Iterator[RecordingSegment]:
    """Yield the segments of `recording` in order, with their detected bursts."""
    for start, stop in list_segment_bounds(recording):
        samples = recording.read(start, stop)
        yield RecordingSegment(start, samples, find_bursts(samples, frame_len, band))


def make_no_signal_error(source: object) -> InputError:
    """Return the error for a recording or array, `source`, in which no burst was detected."""
    return InputError(f"{source} holds no signal, only noise or silence; check how it was made")


def read_excerpt(recording: Recording, band: Band | None = None) -> Samples:
    """Return about `SEGMENT_LEN` samples from the first segments that contain a burst.

    The segments are separated by `FRAME_LEN` zeros.
    """
    gap, parts = np.zeros(FRAME_LEN, np.complex64), list[Samples]()
    for segment in iterate_recording_segments(recording, band=band):
        if segment.bursts:
            parts += [gap, segment.samples] if parts else [segment.samples]
        if len(parts) > _MAX_EXCERPT_FRAMES or sum(map(len, parts)) >= SEGMENT_LEN:
            break
    if not parts:
        raise make_no_signal_error(recording.files[0])
    return np.concatenate(parts)


def read_burst_samples(recording: Recording) -> Samples:
    """Return the first bursts of `recording`, concatenated, up to `_MAX_EXCERPT_FRAMES` frames."""
    samples = read_excerpt(recording)
    burst_samples = np.concatenate(
        [samples[:0], *(samples[burst.start : burst.stop] for burst in find_bursts(samples))]
    )
    if len(burst_samples) < 2 * FRAME_LEN:
        raise InputError(
            f"{recording.files[0]} holds under {2 * FRAME_LEN} samples of signal; use a longer one"
        )
    return burst_samples[: _MAX_EXCERPT_FRAMES * FRAME_LEN]
