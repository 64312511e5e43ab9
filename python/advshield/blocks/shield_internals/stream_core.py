"""The stream Shield's inner block, which moves samples and tags through the engine."""

import time
from collections import deque

import numpy as np
import pmt
from gnuradio import gr

from ...protection.engine import Engine
from ...protection.framing.bursts import Mark
from ...signals import Samples
from ..base import DEFAULT_BUFFER_BYTES
from ..stream_tags.parser import Tag, TagParser
from .batch_length import BatchLengthController
from .control import ControlledBlock
from .output_limiter import OutputLimiter
from .stream_options import StreamOptions

_POLL_SECONDS = 0.001
_REFILL_SECONDS = 0.0001  # time for a faster upstream block to refill the input buffer


class ShieldCore(ControlledBlock):
    """Consumes input only after writing all previous output, so it holds at most one batch."""

    block_name = "shield"

    def __init__(
        self,
        engine: Engine,
        batch_controller: BatchLengthController,
        options: StreamOptions,
        vlen: int = 1,
    ) -> None:
        item_type = np.complex64 if vlen == 1 else (np.complex64, vlen)
        super().__init__(self.block_name, [item_type], engine)
        self.set_tag_propagation_policy(gr.TPP_DONT)
        self._batch_controller, self._flush_seconds = batch_controller, options.flush_ms / 1000
        self._tag_parser = TagParser(options.length_tag_key)
        self._state_tag_key = options.state_tag_key
        self.output_limiter = OutputLimiter(
            max(DEFAULT_BUFFER_BYTES // np.dtype(item_type).itemsize, batch_controller.buffer_len),
            batch_controller.min_length,
            batch_controller.item_rate,
        )
        self._pending_output: Samples = np.empty(0, np.complex64)
        self._input_chunks: list[Samples] = []
        self._marks: list[Mark] = []
        self._pushed_count = self._written_count = 0
        self._pending_tags: deque[Tag] = deque()
        self._tagged_state: bool | None = None
        self._last_input_time = 0.0

    def forecast(self, output_count: int, input_port_count: int) -> list[int]:
        # Requiring 0 samples keeps the scheduler calling while samples are held, even at the end.
        return [0 if self.consumed_count > self._written_count else 1]

    def process(self, samples: Samples, output: Samples) -> int:
        if not len(self._pending_output):
            missing_count = self._batch_controller.get_length(self.enabled) - (
                self.consumed_count - self._pushed_count
            )
            self._collect_input(samples[: max(missing_count, 0)])
            # The buffers are small, so a large batch is collected over several calls.
            if len(samples) >= missing_count or not self._is_input_arriving(len(samples)):
                self._run_engine(backlog=max(len(samples) - missing_count, 0))
        return self._write_output(output)

    def _is_input_arriving(self, available_count: int) -> bool:
        """Return whether to wait for more input before processing an incomplete batch."""
        if (
            not self._input_chunks
            or self._batch_controller.get_length(self.enabled) <= self._batch_controller.min_length
        ):
            return False
        if not available_count:
            time.sleep(_REFILL_SECONDS)
        return available_count > 0 or time.monotonic() - self._last_input_time < 4 * _REFILL_SECONDS

    def _run_engine(self, backlog: int) -> None:
        """Push the collected input, or flush the engine at the stream's end or on a timeout."""
        start_time = time.monotonic()
        self.engine.enabled = self.enabled
        if self._input_chunks:
            chunks, marks = self._input_chunks, self._marks
            samples = chunks[0] if len(chunks) == 1 else np.concatenate(chunks)
            self._input_chunks, self._marks, self._pushed_count = [], [], self.consumed_count
            self._shield_logger.validate_modulation_marks(marks)
            self._pending_output = self.engine.push(samples, marks)
            self._batch_controller.record_batch(len(samples), start_time)
            self._last_input_time = time.monotonic()
        elif (
            self._is_input_finished()
            or start_time - self._last_input_time >= self._get_flush_timeout_seconds()
        ):
            self._pending_output = self.engine.flush()
        else:
            time.sleep(_POLL_SECONDS)
        if len(self._pending_output):
            self._tag_state_change()
            self.report_batch(
                len(self._pending_output),
                start_time,
                self.engine.held + backlog,
                self._get_flush_timeout_seconds(),
            )

    def _get_flush_timeout_seconds(self) -> float:
        """Return how long the input may stall before a partial frame is flushed.

        A tagged burst arrives at once, so a stall within one indicates wrong tags, and the timeout
        is shorter.
        """
        return self._flush_seconds / (10 if self._tag_parser.has_seen_bursts else 1)

    def _collect_input(self, samples: Samples) -> None:
        if len(samples):
            self._pending_tags += (tags := self.get_next_tags(len(samples)))
            self.output_limiter.record_tags(tags)
            self._marks += self._tag_parser.parse_marks(tags, self.consumed_count + len(samples))
            self._input_chunks.append(samples.copy())  # upstream reuses the consumed buffer
            self.take(len(samples))
            self._last_input_time = time.monotonic()

    def _is_input_finished(self) -> bool:
        # Check `done` first: `nitems_written` is final only after that.
        (input_block,) = self.input_blocks
        return input_block.detail().done() and input_block.nitems_written(0) == self.nitems_read(0)

    def _tag_state_change(self) -> None:
        if self._state_tag_key and (state := self.engine.enabled) != self._tagged_state:
            key, self._tagged_state = pmt.intern(self._state_tag_key), state
            self._pending_tags.appendleft(Tag(self._written_count, key, pmt.from_bool(state)))

    def _write_output(self, output: Samples) -> int:
        """Copy pending samples to `output`, add their tags, and return the sample count."""
        sample_count = min(len(output), len(self._pending_output))
        if sample_count and self.output_limiter.is_active and not self.enabled:
            sample_count = min(sample_count, self.output_limiter.wait_for_space(self.detail()))
        if not sample_count:
            return 0
        output[:sample_count] = self._pending_output[:sample_count]
        self._pending_output = self._pending_output[sample_count:]
        offset_shift = self.nitems_written(0) - self._written_count
        self._written_count += sample_count
        while self._pending_tags and self._pending_tags[0].offset < self._written_count:
            offset, *tag_fields = self._pending_tags.popleft()
            self.add_item_tag(0, offset + offset_shift, *tag_fields)
        return sample_count
