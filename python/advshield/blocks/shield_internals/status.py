"""The Shield blocks' periodic `status` message."""

import time
from typing import Any

from ...protection.engine import Engine
from ...protection.monitor import Monitor

_INTERVAL_SECONDS = 0.25


class StatusReporter:
    """Accumulates batch statistics, and produces a report every `_INTERVAL_SECONDS`.

    The first `residual_accuracy` is reported at once, since a short run may end within an interval.
    """

    def __init__(self, engine: Engine, monitor: Monitor) -> None:
        self._engine, self._monitor = engine, monitor
        self._next_report_time, self._has_accuracy = 0.0, False
        self._reset_counters()

    def _reset_counters(self) -> None:
        self._sample_count, self._busy_seconds, self._max_batch_seconds = 0, 0.0, 0.0
        self._previous_totals = self._engine.meter.copy_totals()

    def record_batch(
        self,
        sample_count: int,
        start_time: float,
        backlog: int | None = None,
        flush_timeout_seconds: float = 0.0,
    ) -> dict[str, Any] | None:
        """Record a batch that began at the monotonic `start_time`; return a report if one is due.

        Only the stream Shield passes `backlog`, in samples, and `flush_timeout_seconds`. They
        determine the report's `lead_time`.
        """
        now, engine = time.monotonic(), self._engine
        self._sample_count += sample_count
        self._busy_seconds += now - start_time
        self._max_batch_seconds = max(self._max_batch_seconds, now - start_time)
        is_first_accuracy = not self._has_accuracy and self._monitor.has_accuracy
        if now < self._next_report_time and not is_first_accuracy:
            return None
        self._has_accuracy |= is_first_accuracy
        samp_rate, totals = (
            engine.settings.samp_rate or 1.0,
            engine.meter.totals - self._previous_totals,
        )
        throughput = self._sample_count / max(self._busy_seconds, 1e-9)
        report = {
            "enabled": engine.enabled,
            "method": engine.method,
            "waveform": engine.waveform.to_report()["description"],
            "loss_db": totals.loss_db,
            "psr_db": totals.psr_db,
            "refused": totals.refused / (totals.airtime or 1),
            "undetected_fraction": totals.undetected_fraction,
            "residual_accuracy": self._monitor.take_accuracy(),
            "bandwidth": float(engine.band.width * samp_rate),
            "offset": float(engine.band.centre * samp_rate),
            "margin": throughput / samp_rate,
        }
        if backlog is not None:
            queue_seconds = (
                backlog / throughput + engine.delay / samp_rate + min(flush_timeout_seconds, 1)
            )
            report |= {"backlog": backlog, "lead_time": self._max_batch_seconds + queue_seconds}
        self._next_report_time = now + _INTERVAL_SECONDS
        self._reset_counters()
        return report
