"""Segmentation of a stream into bursts."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...signals import Samples

SILENCE_LEN = 32  # this many consecutive exact zeros end a burst
_RECENT_BURST_COUNT = 64


@dataclass(frozen=True)
class Mark:
    """A tag on the sample at `offset`, counted from the start of the stream."""

    offset: int
    modulation: str | None = None  # what is sent from this sample on
    starts_burst: bool = False
    ends_burst: bool = False


@dataclass(slots=True)
class Burst:
    """Samples `start` to `stop`, of one declared modulation. `stop` grows until `is_closed`.

    After that, `max_recent_len` is the length of the longest among it and the recent bursts.
    """

    start: int
    stop: int
    modulation: str | None
    is_closed: bool = False
    max_recent_len: int = 0


class BurstDetector:
    """Appends a stream's bursts to `bursts`. All samples between them are zero."""

    def __init__(self, modulation: str | None) -> None:
        self.bursts: deque[Burst] = deque()
        self.decided_offset = 0  # zeros from here on may yet become silence
        self._ignores_tags, self._modulation = modulation is not None, modulation
        self._end_offset = self._trailing_zero_count = 0
        self._recent_lens: deque[int] = deque(maxlen=_RECENT_BURST_COUNT)

    def add_samples(self, samples: Samples, marks: Sequence[Mark]) -> None:
        """Scan the next samples, with the marks that lie on them."""
        first = self._end_offset
        cuts = [(mark.offset, mark.starts_burst, mark.modulation) for mark in marks]
        cuts += [(mark.offset + 1, True, None) for mark in marks if mark.ends_burst]
        for offset, is_edge, modulation in sorted(cuts, key=lambda cut: cut[0]):
            is_change = not self._ignores_tags and modulation not in (None, self._modulation)
            if is_edge or is_change:
                self._scan_samples(samples[self._end_offset - first : offset - first])
                self.close_burst()
            if is_change:
                self._modulation = modulation
        self._scan_samples(samples[self._end_offset - first :])

    def close_burst(self) -> None:
        """End the open burst. Its trailing zeros count as silence."""
        if self.bursts and not (burst := self.bursts[-1]).is_closed:
            self._recent_lens.append(burst.stop - burst.start)
            burst.is_closed, burst.max_recent_len = True, max(self._recent_lens)
        self.decided_offset = self._end_offset

    def _scan_samples(self, samples: Samples) -> None:
        first, self._end_offset = self._end_offset, self._end_offset + len(samples)
        if not len(samples):
            return
        # Any silence contains one of these samples, so a continuous stream needs no full scan.
        if samples[-1] and samples[::SILENCE_LEN].all() and self._trailing_zero_count < SILENCE_LEN:
            self._trailing_zero_count = 0
            self._extend_burst(self._end_offset)
            return
        # Runs of zeros as [start, stop), including the one in which the previous call ended.
        has_value = (samples.view(np.float32) != 0).view(np.uint16)
        is_zero = np.concatenate([[False, True], has_value == 0, [False]])
        edges = first - 1 + np.flatnonzero(is_zero[1:] != is_zero[:-1])
        starts, stops = edges[::2], edges[1::2]
        starts[0] = first - self._trailing_zero_count
        lengths = stops - starts
        self._trailing_zero_count = int(lengths[-1]) if stops[-1] == self._end_offset else 0
        for start, stop in np.c_[starts, stops][lengths >= SILENCE_LEN].tolist():
            self._extend_burst(start)
            self.close_burst()
            self.decided_offset = stop
        self._extend_burst(self._end_offset - self._trailing_zero_count)

    def _extend_burst(self, stop: int) -> None:
        if stop <= self.decided_offset:
            return
        if not self.bursts or self.bursts[-1].is_closed:
            self.bursts.append(Burst(self.decided_offset, stop, self._modulation))
        self.bursts[-1].stop = self.decided_offset = stop
