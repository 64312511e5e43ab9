"""Reader for SigMF recordings whose annotations give the modulation in `core:label`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...errors import InputError, check_version
from ...signals import FRAME_LEN, Samples
from ...signals.modulations import get_canonical_name
from .. import sigmf
from ..limits import check_frame_count
from ..recording import Recording
from ..sigmf_metadata import FORMAT_VERSION
from .dataset import Dataset, IndexArray


@dataclass(frozen=True)
class _LabelledSegment:
    recording: Recording
    start: int
    sample_count: int
    label: str
    snr_db: float


def find_recordings(directory: Path) -> list[Path]:
    """Return the SigMF metadata files and archives under `directory`, excluding hidden paths."""
    paths = (
        path
        for path in directory.rglob("*")
        if path.suffix.lower() == sigmf.META_SUFFIX or sigmf.get_archive_suffix(path)
    )
    return sorted(
        path
        for path in paths
        if not any(part[0] == "." for part in path.relative_to(directory).parts)
    )


def _iterate_segments(path: Path) -> Iterator[_LabelledSegment]:
    recording = sigmf.read_file(path)
    fields, length = recording.header.sigmf["global"], recording.header.length
    annotations = list(enumerate(recording.header.sigmf["annotations"], 1))
    annotation_number = 0
    try:
        check_version(path, fields.get("advshield:format_version", 1), FORMAT_VERSION)
        if not (
            annotations := [
                (index, annotation)
                for index, annotation in annotations
                if annotation.get("core:label")
            ]
        ):
            raise InputError(f"{path} has no annotation with a core:label; label it or move it out")
        for annotation_number, annotation in annotations:
            start = int(annotation["core:sample_start"]) - int(fields.get("core:offset", 0))
            sample_count = int(annotation.get("core:sample_count", length - start))
            if not 0 <= start < start + sample_count <= length:
                raise InputError(
                    f"{path}, annotation {annotation_number} lies outside its {length} samples"
                )
            snr_db = float(
                annotation.get("advshield:snr_db", fields.get("advshield:snr_db", "nan"))
            )
            label = get_canonical_name(" ".join(annotation["core:label"].split()))
            yield _LabelledSegment(recording, start, sample_count, label, snr_db)
    except InputError:
        raise
    except (KeyError, ValueError, TypeError, AttributeError, OverflowError) as error:
        raise InputError(
            f"{path}, annotation {annotation_number} is not valid SigMF; repair it"
        ) from error


def read_dataset(name: Path, paths: Sequence[Path], frame_len: int | None) -> Dataset:
    """Return the complete frames of every labelled segment in `paths`.

    `frame_len` defaults to the median segment length, up to `FRAME_LEN`.
    """
    segments = [segment for path in paths for segment in _iterate_segments(path)]
    frame_len = frame_len or min(
        FRAME_LEN, int(np.median([segment.sample_count for segment in segments]))
    )
    segments = [segment for segment in segments if segment.sample_count >= frame_len]
    if not segments:
        raise InputError(f"no labelled segment in {name} holds a frame of {frame_len} samples")
    classes = {
        label: index for index, label in enumerate(sorted({segment.label for segment in segments}))
    }
    frame_counts = [segment.sample_count // frame_len for segment in segments]
    check_frame_count(name, sum(frame_counts))
    first_rows = np.cumsum([0, *frame_counts])

    def read_frames(rows: IndexArray) -> Iterator[Samples]:
        for row, segment_index in zip(
            rows, first_rows.searchsorted(rows, "right") - 1, strict=True
        ):
            start = segments[segment_index].start + int(row - first_rows[segment_index]) * frame_len
            yield segments[segment_index].recording.read(start, start + frame_len)[None]

    labels = np.repeat([classes[segment.label] for segment in segments], frame_counts)
    snrs_db = np.repeat([segment.snr_db for segment in segments], frame_counts)
    return Dataset(str(name), tuple(classes), frame_len, labels, snrs_db, read_frames)
