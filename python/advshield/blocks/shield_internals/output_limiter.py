"""A limit on the unprotected samples that a disabled Shield queues in its output buffer."""

import time
from collections.abc import Iterable
from typing import Any

import numpy as np
import pmt

from ..stream_tags.parser import Tag

_MAX_BUFFER_SECONDS = 0.05  # a buffer with less signal than this needs no limit
_STALL_TIMEOUT_SECONDS = 1.0
_POLL_SECONDS_RANGE = 0.0001, 0.005


class OutputLimiter:
    """Keeps the fill level of a buffer of `buffer_len` items at `max_fill_len`, at a low rate.

    Queued samples delay the effect of enabling the Shield. A smaller buffer would stop a block that
    needs a whole packet at once, so the buffer keeps its size, and the limit is removed for good
    when such a block may follow: on an integer tag above it, or if no item is read for
    `_STALL_TIMEOUT_SECONDS`.
    """

    def __init__(self, buffer_len: int, max_fill_len: int, item_rate: float) -> None:
        self.is_active = buffer_len > max(2 * max_fill_len, _MAX_BUFFER_SECONDS * item_rate)
        self._buffer_len, self._max_fill_len = buffer_len, max_fill_len
        self._fill_len, self._last_change_time = 0, 0.0

    def record_tags(self, tags: Iterable[Tag]) -> None:
        """Remove the limit if one of `tags` may be the length of a packet that exceeds it."""
        if self.is_active:
            lengths = (tag.value for tag in tags if pmt.is_integer(tag.value))
            self.is_active = all(pmt.to_long(length) <= self._max_fill_len for length in lengths)

    def wait_for_space(self, block_detail: Any) -> int:
        """Return how many items the block may write. If that is 0, sleep briefly first."""
        # The performance counter is the only fill level that GNU Radio exposes to Python.
        block_detail.stop_perf_counters(0, 0)
        fill_len = int(block_detail.pc_output_buffers_full(0) * self._buffer_len) - 1
        now = time.monotonic()
        if fill_len != self._fill_len or fill_len < self._max_fill_len:
            self._fill_len, self._last_change_time = fill_len, now
        if fill_len < self._max_fill_len:
            return self._max_fill_len - fill_len
        stall_seconds = now - self._last_change_time
        self.is_active = stall_seconds < _STALL_TIMEOUT_SECONDS
        time.sleep(np.clip(stall_seconds / 4, *_POLL_SECONDS_RANGE))
        return 0
