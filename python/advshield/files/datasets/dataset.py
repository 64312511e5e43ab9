"""The layout-independent interface to a data set, and its training, validation and test split."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
from tqdm import tqdm

from ...errors import InputError, check_range
from ...signals import MAX_FRAME_LEN, Samples
from ..limits import check_classes

IndexArray = npt.NDArray[np.int64]
TRAIN, VALIDATION, TEST = range(3)
CHUNK_SAMPLES = 1 << 20


def combine_iq(iq_components: npt.NDArray[Any]) -> Samples:
    """Convert `(frames, samples, 2)` I and Q components to complex64 frames."""
    return (iq_components[..., 0] + 1j * iq_components[..., 1]).astype(np.complex64)


def split_rows(rows: IndexArray, frame_len: int) -> list[IndexArray]:
    """Split `rows` into chunks whose frames total about `CHUNK_SAMPLES` samples."""
    rows_per_chunk = max(CHUNK_SAMPLES // frame_len, 1)
    return [rows[start : start + rows_per_chunk] for start in range(0, len(rows), rows_per_chunk)]


@dataclass(frozen=True, eq=False)
class Dataset:
    """Labelled frames. Row n has class `classes[labels[n]]` and SNR `snrs_db[n]`, NaN if unknown.

    `read_frames(rows)` yields the frames of ascending row indices in `(frames, frame_len)` chunks.
    If the data set defines its own test split, that starts at `test_start_row`.
    """

    name: str
    classes: tuple[str, ...]
    frame_len: int
    labels: IndexArray
    snrs_db: npt.NDArray[np.float64]
    read_frames: Callable[[IndexArray], Iterator[Samples]]
    test_start_row: int | None = None

    def __post_init__(self) -> None:
        check_range(f"the frame length of {self.name}", self.frame_len, 32, MAX_FRAME_LEN)
        check_classes(self.name, self.classes)

    def select_rows(
        self,
        split: int,
        min_snr_db: float = -math.inf,
        max_row_count: int | None = None,
        seed: int = 0,
    ) -> IndexArray:
        """Return the row indices of one `split` of the paper's 8:2:5, at `min_snr_db` or above.

        If `max_row_count` is given, return a random subset of at most that size. A row's split
        depends only on its index, so test rows are never used in training.
        """
        row_indices = np.arange(len(self.labels))
        # Golden-ratio sequence: uniform over any range of rows, and aperiodic.
        split_position = row_indices * ((5**0.5 - 1) / 2) % 1
        if self.test_start_row is not None:
            split_position = np.where(
                row_indices < self.test_start_row, split_position * 10 / 15, 1
            )
        row_splits = np.digitize(split_position, (8 / 15, 10 / 15))
        rows = np.flatnonzero((row_splits == split) & ~(self.snrs_db < min_snr_db))
        if not len(rows):
            raise InputError(f"{self.name} has too few frames at {min_snr_db:g} dB SNR or more")
        return sample_rows(rows, max_row_count, seed)

    def iterate_frames(self, rows: IndexArray) -> Iterator[Samples]:
        """Yield the chunks of `read_frames(rows)`, checked to be finite, with a progress bar."""
        read_count = 0
        with tqdm(total=len(rows), desc="reading", unit="frame", delay=2, leave=False) as progress:
            for chunk in self.read_frames(rows):
                if not (finite_mask := np.isfinite(chunk).all(1)).all():
                    row = rows[read_count + finite_mask.argmin()] + 1
                    raise InputError(f"{self.name} has a NaN or infinite value in row {row}")
                read_count += len(chunk)
                progress.update(len(chunk))
                yield chunk


def sample_rows(rows: IndexArray, max_count: int | None, seed: int) -> IndexArray:
    """Return a sorted random subset of at most `max_count` of `rows`, or all if that is `None`."""
    if max_count is None or len(rows) <= max_count:
        return rows
    return np.sort(np.random.default_rng(seed).choice(rows, max_count, replace=False))
