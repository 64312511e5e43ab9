"""Classification of the frames of a recording."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
from tqdm import tqdm

from ..files.excerpts import iterate_recording_segments, list_segment_bounds
from ..files.recording import Recording
from ..models.classifier import MAX_BATCH_SAMPLES, Classifier
from ..signals import Samples
from ..signals.band import Band
from ..signals.front_end import find_bursts
from ..signals.squelch import has_gap, is_white_noise
from .labels import LabelCounter, is_measurable

SAMPLED_FRAMES = 256
_SAMPLED_SEGMENTS = 4  # more if rows are short, to reach SAMPLED_FRAMES frames


def _count_labels(
    classifier: Classifier, frames: Iterable[Samples], true_label: str | None
) -> LabelCounter:
    counter, rows = LabelCounter(), iter(frames)
    while batch := list(islice(rows, max(MAX_BATCH_SAMPLES // classifier.frame_len, 1))):
        for label in classifier.names(np.stack(batch)):
            counter.add_label(label, true_label)
    return counter


def _iterate_raw_frames(recording: Recording, frame_len: int) -> Iterator[Samples]:
    """Yield consecutive frames of each row, except those with a gap or only white noise."""
    length, row_len = recording.header.length, recording.header.row_len
    usable_len, batch_len = (
        row_len // frame_len * frame_len,
        max(MAX_BATCH_SAMPLES // frame_len, 1) * frame_len,
    )
    for row_start in range(0, length, row_len):
        for start in range(row_start, row_start + usable_len, batch_len):
            frames = recording.read(start, min(start + batch_len, row_start + usable_len)).reshape(
                -1, frame_len
            )
            yield from frames[~(has_gap(frames) | is_white_noise(frames))]


def _iterate_tuned_frames(
    recording: Recording, frame_len: int, band: Band | None
) -> Iterator[Samples]:
    """Yield the frames of each detected burst, after tuning and decimation."""
    for segment in iterate_recording_segments(recording, frame_len, band):
        for burst in segment.bursts:
            yield from burst.extract_frames(frame_len, segment.samples)[0]


def classify_recording(
    classifier: Classifier,
    recording: Recording,
    band: Band | None = None,
    true_label: str | None = None,
    raw: bool = False,
) -> LabelCounter:
    """Return the label counts of the frames that contain a signal.

    Frames pass through the front end (burst detection and tuning) unless `raw` is set.
    """
    frame_len = classifier.frame_len
    frames = (
        _iterate_raw_frames(recording, frame_len)
        if raw
        else _iterate_tuned_frames(recording, frame_len, band)
    )
    return _count_labels(classifier, tqdm(frames, unit="frame", delay=2, leave=False), true_label)


def compare_recording_labels(
    classifier: Classifier,
    clean: Recording,
    shielded: Recording,
    band: Band | None,
    true_label: str | None,
) -> dict[str, Any]:
    """Return the label counts of the same frames in `clean` and `shielded`.

    Up to `SAMPLED_FRAMES` frames are sampled evenly from the bursts of `clean`.
    """
    bounds, frame_len = list_segment_bounds(clean), classifier.frame_len
    segment_count = max(_SAMPLED_SEGMENTS, SAMPLED_FRAMES * frame_len // clean.header.row_len)
    pairs: list[tuple[Samples, ...]] = []
    # Read every `step`-th segment. If none has a signal, repeat from the next index.
    step = -(-len(bounds) // segment_count)
    for first_index in range(step):
        for start, stop in bounds[first_index::step]:
            segments = clean.read(start, stop), shielded.read(start, stop)
            for burst in find_bursts(segments[0], frame_len, band):
                pairs += zip(*burst.extract_frames(frame_len, *segments), strict=True)
        if pairs:
            break
    pairs = pairs[:: -(-len(pairs) // SAMPLED_FRAMES) or 1]
    before, after = (
        _count_labels(classifier, (pair[index] for pair in pairs), true_label) for index in (0, 1)
    )
    return {
        "before": before.to_report(),
        "after": after.to_report(),
        "measurable": None if before.accuracy is None else is_measurable(before.accuracy),
    }
