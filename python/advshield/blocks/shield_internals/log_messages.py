"""The Shield blocks' log messages: every setting change, and each diagnostic once."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...errors import InputError
from ...models import DEFAULT_NETWORK
from ...protection.advice import (
    describe_budget,
    describe_disguise,
    describe_receiver,
    list_contradictions,
    list_shortfalls,
    list_warnings,
)
from ...protection.constraints.full_scale import FITTED_PEAK, describe_overload
from ...protection.engine import Engine
from ...protection.exposure_advice import TRAINING_ADVICE
from ...protection.framing.bursts import Mark
from ...protection.meter import Totals
from ...protection.methods import METHODS
from ...protection.monitor import Monitor
from ...protection.paper.program import PaperMethod
from ...signals.modulations import resolve_modulation_name

_LEAKAGE_WARNING = "is for study only and emits out-of-band power, so do not radiate it"
_REFUSAL_PREFIX = "sending zeros, because "
_REFUSAL_KEY_LEN = 26  # leading characters that identify a reason; numbers come later
_MAX_REFUSED_FRACTION = 0.25  # of recent windows, for which the pacer had no time for steps
_MAX_LOGGED_KEYS = 64  # bounds the memory use of an endless stream
_SHORTFALL_CHECK_FRAMES = 8  # the interval over which a shortfall is evaluated


def is_paper_method(method: str) -> bool:
    """Return whether `method` is one of the paper's, which are not confined to the band."""
    method_class = METHODS.get(method.lower())
    return isinstance(method_class, type) and issubclass(method_class, PaperMethod)


def _format_value(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


class ShieldLogger:
    """Writes to the GNU Radio logger `log`. The latency is reported only if `is_stream`.

    It runs the engine's `monitor`, and logs its verdicts.
    """

    def __init__(self, engine: Engine, log: Any, is_stream: bool) -> None:
        self._engine, self._log, self._is_stream = engine, log, is_stream
        self.monitor = Monitor(engine, is_live=True)
        self._logged_keys: set[str] = set()
        self._peak_warning_threshold, self._declared_modulation = 1.0, engine.modulation
        self._checked_totals, self._unchecked_sample_count = Totals(), 0
        self._budget = engine.budget
        self._logged_waveform: tuple[object, ...] = engine.waveform.name, engine.delay
        self._waveform, settings = engine.waveform, engine.settings
        log.info(f"{self._describe_method()}{self._describe_latency()}")
        if is_paper_method(settings.method):
            log.warn(f"{settings.method} {_LEAKAGE_WARNING}")
        if self._needs_gradient_steps and settings.method == "feedforward":
            log.warn(
                f"feedforward does not use the given model; use dc-pgd-link, or {TRAINING_ADVICE}"
            )

    @property
    def _needs_gradient_steps(self) -> bool:
        """Whether the feed-forward network was not trained against the target model."""
        settings = self._engine.settings
        return settings.has_own_model and settings.network == DEFAULT_NETWORK

    def _describe_method(self) -> str:
        settings, budget = self._engine.settings, describe_budget(self._engine.budget)
        return budget if settings.disguise else f"{settings.method} at {budget}"

    def _describe_latency(self) -> str:
        delay, samp_rate = self._engine.delay, self._engine.settings.samp_rate or 1
        return (
            f"; latency: up to {delay} samples ({1e3 * delay / samp_rate:.3g} ms)"
            if self._is_stream
            else ""
        )

    def log_change(
        self, old_values: Mapping[str, Any], new_values: Mapping[str, Any], enabled: bool
    ) -> None:
        """Log one line with the changed settings and the resulting method and budget."""
        changes = [
            f"{key}={_format_value(value)}"
            for key, value in new_values.items()
            if value != old_values[key]
        ]
        if not changes:  # the Companion calls every setter that depends on a variable
            return
        self._logged_keys = {
            key for key in self._logged_keys.copy() if not key.startswith(_REFUSAL_PREFIX)
        }
        prefix = f"set {', '.join(changes)}; now "
        if not enabled:
            self._log.info(f"{prefix}the signal passes unprotected")
        elif is_paper_method(self._engine.settings.method):
            self._log.warn(f"{prefix}{self._describe_method()}, which {_LEAKAGE_WARNING}")
        else:
            self._log.info(f"{prefix}{self._describe_method()}")

    def validate_modulation_marks(self, marks: Sequence[Mark]) -> None:
        """Record the modulation that `marks` declare, and warn once if its name is unknown."""
        for mark in marks:
            if mark.modulation is not None and not self._engine.modulation:
                self._declared_modulation = mark.modulation
                try:
                    self._declared_modulation = mark.modulation and resolve_modulation_name(
                        mark.modulation, self._engine.classifier.classes
                    )
                except InputError as error:
                    self._declared_modulation = None
                    self._log_once("class", f"ignoring a tag: {error}")

    def log_output_diagnostics(self, sample_count: int) -> None:
        """Log a new waveform, insufficient protection, and non-finite or over-range input."""
        engine = self._engine
        if (
            engine.waveform is not self._waveform
            and engine.waveform in engine.meter.airtime_by_waveform
        ):
            self._waveform = engine.waveform
            self._log_waveform()
        if (budget := engine.budget) != self._budget:  # earlier frames had other settings
            self._checked_totals, self._unchecked_sample_count, self._budget = (
                engine.meter.copy_totals(),
                0,
                budget,
            )
        self._unchecked_sample_count += sample_count
        has_new_scores = self.monitor.run_due_check()
        if self._is_shortfall_check_due():
            totals, self._unchecked_sample_count = engine.meter.copy_totals(), 0
            if engine.enabled:
                self._log_warnings(self._list_shortfalls(totals - self._checked_totals))
            self._checked_totals = totals
        elif has_new_scores:
            self._log_warnings({})
        if (
            engine.pacer
            and engine.pacer.refused_fraction > _MAX_REFUSED_FRACTION
            and self._needs_gradient_steps
        ):
            cause = "real time does not allow the steps needed to attack the given model"
            self._log_once("steps", f"{cause}; lower the sample rate, or {TRAINING_ADVICE}")
        for nesting in engine.disguiser.nestings.values():
            message = describe_disguise([nesting], engine.waveform)
            self._log_once(message, message)
        if engine.nonfinite_count:
            self._log_once("nan", "the input has NaN or infinite samples; zeros are sent instead")
        if (peak := engine.meter.input_peak) > self._peak_warning_threshold:
            self._peak_warning_threshold = peak / FITTED_PEAK
            self._log.warn(describe_overload(peak))

    def _is_shortfall_check_due(self) -> bool:
        count, delay = self._unchecked_sample_count, self._engine.delay
        return count >= _SHORTFALL_CHECK_FRAMES * delay or (
            not self._checked_totals.signal and count > 2 * delay * self._is_stream
        )

    def _list_shortfalls(self, totals: Totals) -> dict[str, str]:
        return list_shortfalls(self._engine.budget, totals, self._engine.is_stated)

    def _log_warnings(self, shortfalls: dict[str, str]) -> None:
        for key, message in list_warnings(self._engine, self.monitor, shortfalls).items():
            self._log_once(key, message)

    def log_final_warnings(self) -> None:
        """Complete the verdicts, and evaluate a stream that was too short for any check."""
        self.monitor.run_final_checks()
        is_unchecked = self._engine.enabled and not self._checked_totals.airtime
        self._log_warnings(self._list_shortfalls(self._engine.meter.totals) if is_unchecked else {})

    def log_refusal(self, reason: str) -> None:
        """Log why frames could not be disguised, once per `reason` until a setting changes."""
        self._log_once(
            _REFUSAL_PREFIX + reason[:_REFUSAL_KEY_LEN], _REFUSAL_PREFIX + reason, "error"
        )

    def _log_waveform(self) -> None:
        engine, waveform = self._engine, self._waveform
        description = waveform.to_report()["description"]
        if self._logged_waveform != (name_and_delay := (waveform.name, engine.delay)):
            self._logged_waveform = name_and_delay
            receiver = (
                ""
                if engine.settings.disguise
                else f"; {describe_receiver(engine.budget, waveform, self._declared_modulation)}"
            )
            self._log_once(
                f"{description}{engine.delay}",
                f"found {description}{receiver}{self._describe_latency()}",
                "info",
            )
        if not engine.held or engine.modulation or not self._is_stream or engine.settings.sps:
            # The latest tag may refer to samples that the engine has not released yet.
            declared_modulation = (
                self._declared_modulation if engine.modulation or not engine.held else None
            )
            for message in list_contradictions(engine.budget, waveform, declared_modulation):
                self._log_once(message.partition(",")[0], message)

    def _log_once(self, key: str, message: str, level: str = "warn") -> None:
        """Log `message` at `level`, unless a message with this `key` was already logged."""
        if key not in self._logged_keys and (
            level != "info" or len(self._logged_keys) < _MAX_LOGGED_KEYS
        ):
            self._logged_keys.add(key)
            getattr(self._log, level)(message)
