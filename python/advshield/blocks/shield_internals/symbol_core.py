"""The Symbol Shield's inner block, with its own log messages and status."""

from typing import Any

from ...protection.meter import Totals
from ...protection.symbols.engine import SymbolEngine, list_symbol_shortfalls
from .log_messages import ShieldLogger
from .status import StatusReporter
from .stream_core import ShieldCore

_MIN_CHECKED_COUNT = 4096  # values; fewer may all be a preamble or padding


class SymbolLogger(ShieldLogger):
    """Evaluates shortfalls over at least `_MIN_CHECKED_COUNT` values, or a whole stream."""

    def _describe_latency(self) -> str:
        return f"; latency: up to {self._engine.delay} items"

    def _is_shortfall_check_due(self) -> bool:
        return (self._engine.meter.totals - self._checked_totals).airtime >= _MIN_CHECKED_COUNT

    def _list_shortfalls(self, totals: Totals) -> dict[str, str]:
        return list_symbol_shortfalls(self._engine.budget, totals)


class SymbolStatusReporter(StatusReporter):
    """Adds `passed_count`. Symbols have no band, and timing figures only with a `samp_rate`."""

    _engine: SymbolEngine

    def record_batch(
        self, sample_count: int, *arguments: Any, **keywords: Any
    ) -> dict[str, Any] | None:
        engine = self._engine
        if not (report := super().record_batch(sample_count * engine.vlen, *arguments, **keywords)):
            return None
        omitted_keys = ["bandwidth", "offset", "refused", "lead_time"]
        omitted_keys += [] if engine.settings.samp_rate else ["margin"]
        kept = {key: value for key, value in report.items() if key not in omitted_keys}
        return kept | {"passed_count": engine.passed_count}


class SymbolCore(ShieldCore):
    """A `ShieldCore` for a `SymbolEngine`."""

    block_name, logger_class, reporter_class = "symbol_shield", SymbolLogger, SymbolStatusReporter
