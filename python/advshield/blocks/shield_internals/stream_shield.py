"""The hierarchical block that the stream Shield and the Symbol Shield share."""

from collections.abc import Mapping
from typing import Any

from ...protection.engine import Engine
from ..base import Batching
from .batch_length import BatchLengthController
from .control import COMMAND_PORT, STATUS_PORT, ShieldSetters
from .stream_core import ShieldCore
from .stream_options import StreamOptions


class StreamShield(Batching, ShieldSetters):
    """Runs `engine` on a stream of items of `vlen` samples, in a block of `core_class`."""

    core: ShieldCore
    core_class = ShieldCore

    def __init__(self, engine: Engine, options: StreamOptions, vlen: int = 1) -> None:
        self._batch_controller = batch_controller = BatchLengthController(engine, vlen)
        core = self.core_class(engine, batch_controller, options, vlen)
        super().__init__(core, batch_controller.buffer_len, STATUS_PORT, COMMAND_PORT)
        self.engine = engine
        core.change_settings(enabled=options.enabled)

    def set_min_output_buffer(self, *port_and_buffer_len: int) -> None:
        """Enlarge the output buffer, as a tagged-stream block needs for its longest packet."""
        if (buffer_len := port_and_buffer_len[-1]) > self.core.min_output_buffer(0):
            self.core.max_output_buffer_len, self.core.output_limiter.is_active = -1, False
            self.core.set_min_output_buffer(0, buffer_len)
            self.core.apply_buffer_limits()

    def set_max_output_buffer(self, *port_and_buffer_len: int) -> None:
        """Limit the output buffer, and with it the unprotected samples queued in the Shield."""
        self.core.max_output_buffer_len = buffer_len = port_and_buffer_len[-1]
        self.core.output_limiter.is_active = False
        self.core.set_min_output_buffer(0, min(buffer_len, self._batch_controller.min_length))
        self.core.apply_buffer_limits()
        self._batch_controller.min_length = max(
            min(buffer_len, self._batch_controller.min_length), self._batch_controller.frame_len
        )

    def delay(self) -> int:
        """Return the maximum latency in samples for the current waveform."""
        return self.engine.delay

    def change_settings(self, **changes: Any) -> None:
        self.core.change_settings(**changes)

    def apply_variables(self, values: Mapping[str, Any]) -> None:
        """See `ControlledBlock.apply_variables`."""
        self.core.apply_variables(values)

    def create_display(self, title: str = "Shield") -> Any:
        """See `ControlledBlock.create_display`."""
        return self.core.create_display(title)
