"""Run-time control and status reporting, shared by all Shield blocks."""

import threading
from collections.abc import Mapping
from typing import Any

import pmt

from ...errors import InputError, check_flag
from ...protection.engine import Engine
from ...protection.realtime import warm_up_gpu
from ...protection.settings import Settings
from ..display.rows import Rows, format_status_rows
from ..runtime.garbage_collection import freeze_objects, unfreeze_objects
from ..runtime.torch_threads import ComputingBlock
from .log_messages import ShieldLogger
from .status import StatusReporter

COMMAND_PORT, STATUS_PORT = "command", "status"


class ControlledBlock(ComputingBlock):
    """A block that wraps an `Engine` and has the message ports `command` and `status`.

    `enabled` is the requested state. A subclass copies it to the engine between batches.
    """

    logger_class, reporter_class = ShieldLogger, StatusReporter

    def __init__(self, name: str, stream_signature: list[Any] | None, engine: Engine) -> None:
        super().__init__(name, stream_signature, stream_signature)
        self.message_port_register_out(pmt.intern(STATUS_PORT))
        self.message_port_register_in(pmt.intern(COMMAND_PORT))
        self.set_msg_handler(pmt.intern(COMMAND_PORT), self.handle_command)
        self.engine, self.enabled = engine, True
        self._shield_logger = self.logger_class(
            engine, self.log, is_stream=stream_signature is not None
        )
        self._status_reporter = self.reporter_class(engine, self._shield_logger.monitor)
        self._settings_lock = threading.Lock()  # GUI callbacks and commands use different threads
        self._variable_values = vars(engine.settings).copy()
        self._latest_status: dict[str, Any] = {}

    def start(self) -> bool:
        """Warm up the GPU in the block's thread. No block's work starts until this returns."""
        try:
            warm_up_gpu(self.engine)
        except Exception as error:  # an uncaught exception would hang the flowgraph
            self.log.warn(f"GPU warm-up failed: {error}")
        freeze_objects(self)
        return super().start()

    def stop(self) -> bool:
        """Log the warnings that the end of the stream leaves pending."""
        try:
            self._shield_logger.log_final_warnings()
        except Exception as error:  # an uncaught exception would hang the flowgraph
            self.log.error(f"the monitor failed: {error}")
        unfreeze_objects(self)
        return super().stop()

    def change_settings(self, **changes: Any) -> None:
        """Apply `enabled` and the keywords of `Engine.change_settings`, and log the changes."""
        with self._settings_lock:
            previous_values = self._get_setting_values(changes)
            settings = dict(changes)
            enabled = check_flag("enabled", settings.pop("enabled", self.enabled))
            if settings.get("bandwidth") == 0:
                settings.setdefault("offset", 0.0)
            if enabled and not self.enabled:
                self.engine.check_disguise(
                    Settings.from_keywords(vars(self.engine.settings) | settings)
                )
            self.engine.change_settings(**settings)
            self.enabled = enabled
            self._shield_logger.log_change(
                previous_values, self._get_setting_values(changes), self.enabled
            )

    def apply_variables(self, values: Mapping[str, Any]) -> None:
        """The Companion's callback: apply atomically those `values` that differ from the last ones.

        The other settings keep what a command gave them. A refused change is logged, because an
        exception in a widget's slot would abort the application.
        """
        previous = self._variable_values
        changes = {
            name: value
            for name, value in values.items()
            if name not in previous or value != previous[name]
        }
        try:
            self.change_settings(**changes)
        except InputError as error:
            self.log.error(f"ignoring the change {changes}: {error}")
        else:
            previous |= changes

    def _get_setting_values(self, names: dict[str, Any]) -> dict[str, Any]:
        settings = self.engine.settings
        # A bandwidth of 0 or `None` means that the band is estimated from the signal.
        current_values = vars(settings) | {
            "enabled": self.enabled,
            "bandwidth": settings.bandwidth or None,
        }
        return {name: current_values.get(name) for name in names}

    def handle_command(self, message: Any) -> None:
        """Apply a PMT dictionary or pair of settings. An invalid command changes nothing."""
        try:
            items = pmt.dict_items(message) if pmt.is_dict(message) else pmt.list1(message)
            self.change_settings(
                **dict(pmt.to_python(pmt.nth(index, items)) for index in range(pmt.length(items)))
            )
        except Exception as error:  # an uncaught exception would terminate the block
            self.log.error(f"ignoring the command {message}: {error}")

    def report_batch(
        self,
        sample_count: int,
        start_time: float,
        backlog: int | None = None,
        flush_timeout_seconds: float = 0.0,
    ) -> None:
        """Log a batch's diagnostics, and publish a status message if one is due.

        The arguments are those of `StatusReporter.record_batch`.
        """
        self._shield_logger.log_output_diagnostics(sample_count)
        if refusal := self.engine.refusal:
            self.engine.refusal, self.error = "", InputError(refusal)
            self._shield_logger.log_refusal(refusal)
        if status := self._status_reporter.record_batch(
            sample_count, start_time, backlog, flush_timeout_seconds
        ):
            self._latest_status = status
            self.message_port_pub(pmt.intern(STATUS_PORT), pmt.to_pmt(status))

    def create_display(self, title: str = "Shield") -> Any:
        """Return a Qt widget with the main values of the latest status message."""
        from ..display.panel import Panel

        return Panel(title, self._format_rows)

    def _format_rows(self) -> Rows:
        current = {"enabled": self.enabled, "method": self.engine.method}
        return format_status_rows(self._latest_status | current, self.error)


class ShieldSetters:
    """Each setter is thread-safe and applies from the next frame or PDU.

    An invalid value, or one that would mute the stream, raises `InputError` and changes nothing.
    """

    def change_settings(self, **changes: Any) -> None:
        """Apply several settings atomically. The keywords are the keys of the `command` port."""
        raise NotImplementedError

    def set_enabled(self, enabled: bool) -> None:
        """Enable or disable the perturbation."""
        self.change_settings(enabled=enabled)

    def set_max_loss_db(self, max_loss_db: float | None) -> None:
        """Set the limit on the receiver's SNR penalty in dB. `None` removes the limit."""
        self.change_settings(max_loss_db=max_loss_db)

    def set_psr_db(self, psr_db: float | None) -> None:
        """Set the perturbation-to-signal power ratio in dB. `None` removes this limit."""
        self.change_settings(psr_db=psr_db)

    def set_method(self, method: str) -> None:
        """Select the perturbation method by name."""
        self.change_settings(method=method)

    def set_disguise(self, disguise: str | None) -> None:
        """Set the constellation to imitate. `None` or "" reverts to the perturbation method."""
        self.change_settings(disguise=disguise or None)

    def set_bandwidth(self, bandwidth: float, offset: float = 0.0) -> None:
        """Set the signal's band in Hz. With `bandwidth=0` it is estimated from the signal."""
        self.change_settings(bandwidth=bandwidth, offset=offset)
