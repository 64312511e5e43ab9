"""Adaptive batch length of the stream Shield."""

import time

import numpy as np

from ...protection.engine import Engine
from ...protection.methods.pacing import HEADROOM
from ...signals import FRAME_LEN

_BATCH_SECONDS = 0.02  # signal duration per batch in a rate-limited flowgraph
_MAX_BUSY_FRACTION = 0.85  # above this share of the time, the Shield is the bottleneck


class BatchLengthController:
    """Keeps batches short, so that setting changes reach the radio with low latency.

    The length grows for throughput if no radio limits the stream's rate, or if the method barely
    runs in real time. Lengths count items of `vlen` samples, and are multiples of `frame_len` at
    their minimum. Without a `samp_rate` they are the fastest.
    """

    def __init__(self, engine: Engine, vlen: int = 1) -> None:
        self._engine, self.item_rate = engine, (engine.settings.samp_rate or np.inf) / vlen
        self.frame_len = frame_len = -(-FRAME_LEN // vlen)
        frame_count = (
            np.clip(_BATCH_SECONDS * self.item_rate, frame_len, 2 * engine.batch_samples)
            / frame_len
        )
        self.min_length = frame_len * round(frame_count)
        # The radio plays the second batch in the buffer while a slow one is computed.
        self.buffer_len = max(min(2 * self.min_length, 2 * engine.batch_samples), self.min_length)
        self._length, self._last_end_time = self.min_length, time.monotonic()

    def get_length(self, enabled: bool) -> int:
        """Return the next batch's length: minimal unless `enabled`, to queue few clean samples."""
        return min(self._length if enabled else self.min_length, self._engine.batch_samples)

    def record_batch(self, sample_count: int, start_time: float) -> None:
        """Adapt the length after a batch whose processing began at the monotonic `start_time`."""
        now = time.monotonic()
        cycle_seconds, self._last_end_time = now - self._last_end_time, now
        needs_throughput = (
            sample_count > HEADROOM * self.item_rate * cycle_seconds
            or now - start_time > _MAX_BUSY_FRACTION * cycle_seconds
        )
        length = 2 * self._length if needs_throughput else self._length * 3 // 4
        self._length = min(
            max(length, self.min_length), max(self._engine.batch_samples, self.min_length)
        )
