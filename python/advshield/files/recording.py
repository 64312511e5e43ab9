"""The format-independent interface to a recording that is open for reading."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..signals import Samples
from .encodings import Encoding

CHUNK_LEN = 1 << 18


def describe_length_mismatch(path: Path, declared_count: int, actual_count: int) -> tuple[str, ...]:
    """Return a one-element tuple with a warning if the two sample counts differ, else `()`."""
    note = (
        f"the header of {path} states {declared_count:,} samples; "
        f"the {actual_count:,} in the file are read"
    )
    return () if declared_count == actual_count else (note,)


@dataclass(frozen=True)
class Header:
    """The metadata of a recording.

    `shape` is `(samples,)`, or `(rows, samples)` with an independent signal in each row. `sigmf`
    and `wav_chunks` are metadata that is copied to an output of the same format.
    """

    shape: tuple[int, ...]
    encoding: Encoding = Encoding()
    samp_rate: float | None = None
    sigmf: Mapping[str, Any] = field(default_factory=dict)
    wav_chunks: tuple[tuple[bytes, bytes], ...] = ()

    @property
    def row_len(self) -> int:
        """Samples per signal. A column vector, as MATLAB saves it, counts as one signal."""
        return self.shape[-1] if self.shape[-1] > 1 else self.length

    @property
    def length(self) -> int:
        """The total number of samples in all rows."""
        return math.prod(self.shape)


@dataclass(frozen=True)
class Recording:
    """A recording stored in `files`. `read_range(start, stop)` reads samples in row-major order.

    `notes` are warnings about mismatches between the data and its metadata.
    """

    files: tuple[Path, ...]
    header: Header
    read_range: Callable[[int, int], Samples]
    notes: tuple[str, ...] = ()

    @classmethod
    def from_array(cls, samples: Samples) -> "Recording":
        """Wrap `(samples,)` or `(rows, samples)` in memory. Messages call them "the input"."""
        stream = samples.ravel()
        return cls(
            (Path("the input"),), Header(samples.shape), lambda *bounds: stream[slice(*bounds)]
        )

    def __post_init__(self) -> None:
        if not self.header.length:
            raise InputError(f"{self.files[0]} holds no samples; check how it was recorded")

    def read(self, start: int = 0, stop: int | None = None) -> Samples:
        """Return samples `[start, stop)`. Raise `InputError` if any is missing or not finite."""
        stop = self.header.length if stop is None else min(stop, self.header.length)
        samples = self.read_range(start, stop)
        if len(samples) != stop - start:
            raise InputError(f"{self.files[0]} ends before sample {stop}; copy it again")
        if not (finite_mask := np.isfinite(samples.view(np.float32))).all():
            raise InputError(
                f"{self.files[0]} has a NaN or infinite value at sample "
                f"{start + finite_mask.argmin() // 2}; repair the recording, or check its format"
            )
        return samples

    def iterate_chunks(self, min_chunk_len: int = 0) -> Iterator[Samples]:
        """Yield the whole recording in chunks of `max(min_chunk_len, CHUNK_LEN)` samples."""
        chunk_len = max(min_chunk_len, CHUNK_LEN)
        for start in range(0, self.header.length, chunk_len):
            yield self.read(start, start + chunk_len)
