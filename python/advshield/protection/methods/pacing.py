"""The number of refining steps that real time allows."""

import time

HEADROOM = 1.5  # the rest of the flowgraph needs time too
_MAX_CREDIT_SECONDS = 0.02  # of unused time; a radio's buffer covers that much
_MAX_DEBT_SECONDS = 1.0
_STEP_TIME_FRACTION = 0.8  # of a batch's time; demodulation and the constraints take the rest
_OVERHEAD_ROWS = 8  # a step's fixed cost, in windows
_MAX_OUTLIER = 5  # times the usual cost; one slow step, such as a GPU's first, counts as no more
_COST_DECAY, _IDLE_COST_DECAY, _REFUSAL_DECAY = 0.7, 0.98, 0.9


class Pacer:
    """Accounts for the time that a stream's samples allow, and that the engine spends on them.

    `step_count` is what the last batch got. `refused_fraction` is a running fraction of the windows
    that were refused a step.
    """

    def __init__(self, samp_rate: float, seconds_per_row: float) -> None:
        self.step_count, self.refused_fraction = 0, 0.0
        self._samp_rate, self._credit = samp_rate, 0.0
        self._cost = self._min_cost = seconds_per_row
        self._deadline, self._row_count = 0.0, 1
        self._running_step: tuple[float, int] | None = None  # its start time and its rows

    def record_batch_duration(self, sample_count: int, seconds: float) -> None:
        """Count a batch that released `sample_count` samples in `seconds`."""
        credit = self._credit + sample_count / self._samp_rate / HEADROOM - seconds
        self._credit = min(max(credit, -_MAX_DEBT_SECONDS), _MAX_CREDIT_SECONDS)

    def start_batch(self, sample_count: int, row_count: int) -> None:
        """Set the deadline for a batch of `sample_count` samples in `row_count` windows."""
        allowed = _STEP_TIME_FRACTION * sample_count / self._samp_rate / HEADROOM
        self._deadline, self._row_count = time.perf_counter() + self._credit + allowed, row_count
        self.step_count, self._running_step = 0, None
        self.refused_fraction *= _REFUSAL_DECAY
        # With no step to time, a host that was busy is gradually assumed to be free again.
        self._cost += (1 - _IDLE_COST_DECAY) * (self._min_cost - self._cost)

    def has_time_for(self, row_count: int) -> bool:
        """Return whether a step on `row_count` windows would meet the deadline. Count a refusal."""
        if time.perf_counter() + self._cost * (row_count + _OVERHEAD_ROWS) <= self._deadline:
            return True
        self.refused_fraction += (1 - _REFUSAL_DECAY) * row_count / self._row_count
        return False

    def start_step(self, row_count: int) -> bool:
        """Time the previous step, and return whether one on `row_count` windows may start."""
        now = time.perf_counter()
        if self._running_step:
            measured = (now - self._running_step[0]) / (self._running_step[1] + _OVERHEAD_ROWS)
            self._cost += (1 - _COST_DECAY) * (
                min(measured, _MAX_OUTLIER * self._cost) - self._cost
            )
            self._min_cost, self._running_step = min(self._min_cost, self._cost), None
        if not (row_count and self.has_time_for(row_count)):
            return False
        self.step_count, self._running_step = self.step_count + 1, (now, row_count)
        return True
