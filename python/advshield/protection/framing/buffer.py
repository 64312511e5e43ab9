"""The sample buffer, which cuts bursts into frames and windows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from ...signals import Samples
from . import MAX_WINDOW_LEN, Framing
from .bursts import Burst, BurstDetector, Mark

Array = npt.NDArray[Any]

MIN_BURST_LEN = 64  # samples; no waveform can be estimated from fewer
_SLIVER_FRACTION = 1 / 8  # of a frame


def count_leading(flags: Array) -> int:
    """Return the number of true values before the first false one."""
    return len(flags) if flags.all() else int(flags.argmin())


class Run(NamedTuple):
    """`count` consecutive frames of one burst, from the offset `start` to `stop`."""

    burst: Burst
    start: int
    stop: int  # the burst's end may cut the last frame short
    count: int  # type: ignore[assignment]


@dataclass(frozen=True)
class Rows:
    """Frames in stream order, one per row. `starts` are their offsets.

    `burst_bounds` is `(rows, 2)`: the start and stop of each row's burst, with an infinite stop
    while the burst is open.
    """

    runs: Sequence[Run]
    framing: Framing
    starts: Array
    burst_bounds: Array

    @classmethod
    def from_runs(cls, runs: Sequence[Run], framing: Framing) -> "Rows":
        """Expand `runs` into one row per frame."""
        table = [
            (r.start, r.burst.start, r.burst.stop if r.burst.is_closed else np.inf) for r in runs
        ]
        counts = [run.count for run in runs]
        rows = np.repeat(np.array(table, float), counts, 0)
        indices = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
        return cls(runs, framing, rows[:, 0] + indices * framing.frame_len, rows[:, 1:])

    def __len__(self) -> int:
        return len(self.starts)

    def truncate_rows(self, row_count: int) -> "Rows":
        """Return the first `row_count` rows."""
        if row_count == len(self):
            return self
        runs, remaining = [], row_count
        for burst, start, stop, count in self.runs:
            if (count := min(count, remaining)) > 0:
                runs.append(
                    Run(burst, start, min(start + count * self.framing.frame_len, stop), count)
                )
                remaining -= count
        return Rows(runs, self.framing, self.starts[:row_count], self.burst_bounds[:row_count])

    @property
    def modulations(self) -> list[str | None]:
        """Each row's declared modulation."""
        return [run.burst.modulation for run in self.runs for _ in range(run.count)]

    @property
    def starts_burst(self) -> Array:
        """`(rows,)`: whether the row is the first of its burst."""
        return self.starts == self.burst_bounds[:, 0]

    @property
    def lengths(self) -> Array:
        """`(rows,)`: the samples of the burst in each frame."""
        return np.minimum(self.burst_bounds[:, 1] - self.starts, self.framing.frame_len)

    @property
    def is_tiny(self) -> Array:
        """`(rows,)`: whether the whole burst is shorter than MIN_BURST_LEN."""
        return self.burst_bounds[:, 1] - self.burst_bounds[:, 0] < MIN_BURST_LEN

    @property
    def is_unverifiable(self) -> Array:
        """`(rows,)`: whether the frame is a tiny burst, or only the last sliver of a longer one."""
        is_sliver = self.lengths < _SLIVER_FRACTION * self.framing.frame_len
        return self.is_tiny | (is_sliver & ~self.starts_burst)

    def scatter_frames(self, frames: Samples, span: Samples) -> None:
        """Write `(rows, frame_len)` `frames` into the `span` of the stream that the runs cover."""
        span[:], samples, position, first = 0, frames.ravel(), 0, self.runs[0].start
        for _, start, stop, count in self.runs:
            span[start - first : stop - first] = samples[position : position + stop - start]
            position += count * self.framing.frame_len

    def get_window_starts(self, window_len: int) -> Array:
        """Return the offsets of windows of `window_len` that end where the rows' own windows do."""
        return self.starts + self.framing.latency - window_len


class SampleBuffer:
    """Holds the samples that have not been released, and up to a window of those that have."""

    def __init__(self, modulation: str | None) -> None:
        self.detector = BurstDetector(modulation)
        self.released_offset = 0  # all samples before it have been released, or are silence
        self._samples = np.empty(0, np.complex64)
        self._first_offset = 0

    @property
    def end_offset(self) -> int:
        """The number of samples received so far."""
        return self._first_offset + len(self._samples)

    def add_samples(self, samples: Samples, marks: Sequence[Mark]) -> None:
        """Append finite samples."""
        bursts, released = self.detector.bursts, self.released_offset
        first = max(released - MAX_WINDOW_LEN, bursts[0].start) if bursts else released
        first = min(max(first, self._first_offset), released)
        self._samples = np.concatenate([self.read_samples(first, self.end_offset), samples])
        self._first_offset = first
        self.detector.add_samples(samples, marks)

    def read_samples(self, start: int, stop: int) -> Samples:
        """Return a view of the buffered samples between two stream offsets."""
        return self._samples[max(start - self._first_offset, 0) : stop - self._first_offset]

    def release_until(self, offset: int) -> None:
        """Mark all samples before `offset` as released, and the silence that follows them."""
        bursts = self.detector.bursts
        while bursts and bursts[0].is_closed and bursts[0].stop <= offset:
            bursts.popleft()
        next_start = bursts[0].start if bursts else self.detector.decided_offset
        self.released_offset = max(offset, next_start)

    def peek_rows(
        self, get_framing: Callable[[Burst], Framing], max_row_count: int, max_sample_count: int
    ) -> Rows | None:
        """Return the next frames whose windows are complete, as far as they share a framing."""
        self.release_until(self.released_offset)
        if not self.detector.bursts:
            return None
        previous = self.detector.bursts[0]
        runs, framing = [], get_framing(previous)
        frame_len = framing.frame_len
        remaining = min(max_row_count, max(max_sample_count // frame_len, 1))
        for burst in self.detector.bursts:
            start = max(self.released_offset, burst.start)
            padding = frame_len - 1 if burst.is_closed else -framing.look_ahead
            count = min((burst.stop - start + padding) // frame_len, remaining)
            is_alike = burst.is_closed and burst.max_recent_len == previous.max_recent_len
            if count <= 0 or not (is_alike or get_framing(burst) == framing):
                break
            previous = burst
            runs.append(Run(burst, start, min(start + count * frame_len, burst.stop), count))
            remaining -= count
        return Rows.from_runs(runs, framing) if runs else None

    def read_windows(self, rows: Rows, window_len: int) -> tuple[Samples, Array]:
        """Return `(rows, window_len)` samples that are zero outside their bursts, and the edges.

        The edges are `(rows, 2)`: each burst's start and stop, relative to the window. The samples
        may be a view of the buffer, with overlapping rows.
        """
        starts = rows.get_window_starts(window_len)
        edges = rows.burst_bounds - starts[:, None]
        positions = starts.astype(np.int64) - self._first_offset
        lows = np.maximum(edges[:, 0], -positions).clip(0).astype(np.int64)
        highs = edges[:, 1].clip(0, window_len).astype(np.int64)
        if len(rows.runs) == 1 and not lows[0] and highs[-1] == window_len:
            samples, item_size = self._samples[positions[0] :], self._samples.itemsize
            strides = rows.framing.frame_len * item_size, item_size
            return np.ndarray((len(rows), window_len), np.complex64, samples, 0, strides), edges
        windows = np.zeros((len(rows), window_len), np.complex64)
        for window, (position, low, high) in zip(
            windows, np.c_[positions, lows, highs].tolist(), strict=True
        ):
            window[low:high] = self._samples[position + low : position + high]
        return windows, edges
