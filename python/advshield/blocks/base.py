"""Base classes that keep a Python block from hanging or crashing its flowgraph."""

from typing import Any

import numpy as np
from gnuradio import blocks, gr

from ..bindings.filters import get_use_count
from .runtime.block_references import register_hier_block, release_unused_blocks, retain_block
from .stream_tags.parser import Tag

WORK_DONE = -1  # gr.WORK_DONE is an enum, which the scheduler rejects from Python
DEFAULT_BUFFER_BYTES = 1 << 16  # of a stock block's output buffer
STREAM: list[Any] = [np.complex64]


class Block(gr.basic_block):
    """A block that stops the flowgraph if `process` raises, and stores the exception in `error`."""

    def __init__(self, name: str, in_sig: list[Any] | None, out_sig: list[Any] | None) -> None:
        super().__init__(name, in_sig, out_sig)
        self.error: Exception | None = None
        self.input_blocks: list[Any] = []
        self.max_output_buffer_len = -1
        self.is_running = False
        self.log = gr.logger(name)
        # Unlike `nitems_read`, this offset does not reset when the flowgraph restarts.
        self.consumed_count = 0
        self._baseline_owner_count = get_use_count(self.gateway)
        release_unused_blocks()

    def to_basic_block(self) -> Any:
        """Retain this Python object while connected. GNU Radio calls this for each connection."""
        retain_block(self, self._baseline_owner_count)
        return super().to_basic_block()

    def start(self) -> bool:
        # The scheduler records each buffer's size as its maximum, which after a restart would
        # override the requested minimum.
        self.apply_buffer_limits()
        self.is_running = True
        return True

    def apply_buffer_limits(self) -> None:
        """Apply `max_output_buffer_len`, in samples; -1 is no limit. The inputs have none."""
        for block in self.input_blocks:
            block.set_max_output_buffer(0, -1)
        if list(self.out_sig()):
            self.set_max_output_buffer(0, self.max_output_buffer_len)

    def stop(self) -> bool:
        self.is_running = False
        return True

    def general_work(self, inputs: list[Any], outputs: list[Any]) -> int:
        try:
            return self.process(*inputs, *outputs)
        except Exception as error:  # an uncaught exception would hang the flowgraph
            self.error = error
            self.log.error(f"stopping: {error}")
            return WORK_DONE

    def take(self, count: int) -> None:
        """Consume `count` samples from each input."""
        self.consume_each(count)
        self.consumed_count += count

    def get_next_tags(self, count: int) -> list[Tag]:
        """Return the tags on the next `count` samples of input 0, sorted by offset.

        Offsets are on the scale of `consumed_count`.
        """
        offset_shift = self.consumed_count - self.nitems_read(0)
        scheduler_tags = sorted(self.get_tags_in_window(0, 0, count), key=lambda tag: tag.offset)
        return [
            Tag(tag.offset + offset_shift, tag.key, tag.value, tag.srcid) for tag in scheduler_tags
        ]

    def process(self, *buffers: Any) -> int:
        """Process the input buffers followed by the output buffers; return the samples written."""
        raise NotImplementedError


class Batching(gr.hier_block2):
    """A hierarchical block that gives `core` buffers of at least `buffer_len` samples.

    GNU Radio's default buffer holds only 8 frames. A block cannot size its own input buffer, so a
    `copy` block precedes each input. `out_port` and `in_port` are message ports of `core` to
    expose.
    """

    def __init__(
        self, core: Block, buffer_len: int, out_port: str, in_port: str | None = None
    ) -> None:
        super().__init__(
            core.name(), core.in_sig().gr_io_signature(), core.out_sig().gr_io_signature()
        )
        self.core = core
        core.input_blocks = [blocks.copy(item_type.itemsize) for item_type in core.in_sig()]
        for port, input_block in enumerate(core.input_blocks):
            input_block.set_min_output_buffer(0, buffer_len)
            self.connect((self, port), input_block, (core, port))
        if list(core.out_sig()):
            core.set_min_output_buffer(0, buffer_len)
            self.connect(core, self)
        self.message_port_register_hier_out(out_port)
        self.msg_connect(core, out_port, self, out_port)
        if in_port:
            self.message_port_register_hier_in(in_port)
            self.msg_connect(self, in_port, core, in_port)
        register_hier_block(self)

    # GNU Radio's versions of these methods recurse infinitely in a block with a message port.
    def set_processor_affinity(self, cores: list[int]) -> None:
        for block in (self.core, *self.core.input_blocks):
            block.set_processor_affinity(cores)

    def unset_processor_affinity(self) -> None:
        for block in (self.core, *self.core.input_blocks):
            block.unset_processor_affinity()

    def processor_affinity(self) -> list[int]:
        return self.core.processor_affinity()

    def set_log_level(self, level: str) -> None:
        self.core.log.set_level(level)

    def log_level(self) -> str:
        return self.core.log.get_string_level()

    @property
    def error(self) -> Exception | None:
        """The exception with which the block stopped its flowgraph, or `None`."""
        return self.core.error
