"""The monitor's share of the stream Shield's CPU time, its rate of checks, and their duration."""

import sys
import time
from statistics import median
from typing import Any

from gnuradio import advshield, blocks
from gnuradio.advshield.blocks.companion.flowgraphs import disable_gnuradio_log
from gnuradio.advshield.blocks.shield_internals.stream_core import ShieldCore
from gnuradio.advshield.protection.monitor import Monitor
from gnuradio.advshield.protection.output_sampler import OutputSampler
from gnuradio.advshield.signals.modulations import Modulator, Waveform
from timing import measure_flowgraph_rate

START_SECONDS = 2.0  # the first verdict falls in this time, which is reported separately
# By method name: the monotonic time at which each call ended, the call's CPU time, and its
# thread's cumulative CPU time.
calls: dict[str, list[tuple[float, float, float]]] = {}


def record_calls(owner: type, name: str) -> None:
    """Replace the method `name` of `owner` with one that appends to `calls[name]`."""
    method, records = getattr(owner, name), calls.setdefault(name, [])

    def call_method(*arguments: Any) -> Any:
        start = time.thread_time()
        result = method(*arguments)
        stop = time.thread_time()
        records.append((time.monotonic(), stop - start, stop))
        return result

    setattr(owner, name, call_method)


def measure_case(modulation: str, samp_rate: float, method: str, seconds: float) -> None:
    samples = 0.15 * Modulator(Waveform(modulation, 4, "rrc"), 1).take(1 << 20)[0]
    chain = [blocks.throttle(8, samp_rate), advshield.shield(samp_rate, method=method)]
    for records in calls.values():
        records.clear()
    rate = measure_flowgraph_rate(chain, samples, seconds * samp_rate)
    start, stop = calls["process"][0][0] + START_SECONDS, calls["process"][-1][0]
    steady = {name: [cpu for end, cpu, _ in each if end > start] for name, each in calls.items()}
    own_names = ("run_due_check", "add_segment", "list_verdicts", "take_accuracy")
    monitor_seconds = sum(sum(steady[name]) for name in own_names)
    # The block's thread also spends CPU time outside `process`, in GNU Radio's Python gateway.
    thread_seconds = [total for end, _, total in calls["process"] if end > start]
    total_seconds = thread_seconds[-1] - thread_seconds[0]
    first_seconds = sum(cpu for name in own_names for end, cpu, _ in calls[name] if end <= start)
    # Most calls of `run_due_check` run no check, so the longest ones are the checks.
    check_count = len(steady["_run_check"])
    check_seconds = sorted(steady["run_due_check"], reverse=True)[: max(check_count, 1)]
    print(
        f"{modulation}, {method}, {rate / 1e6:.3g} of {samp_rate / 1e6:g} MS/s: "
        f"{monitor_seconds / total_seconds:.1%} of the thread's CPU time "
        f"({monitor_seconds / sum(steady['process']):.1%} of `process`), "
        f"{check_count / (stop - start):.1f} checks per second "
        f"(median {1e3 * median(check_seconds):.1f} ms, at most {1e3 * check_seconds[0]:.1f} ms); "
        f"{1e3 * first_seconds:.0f} ms in the first {START_SECONDS:g} s",
        flush=True,
    )


def main(seconds: str = "10") -> None:
    disable_gnuradio_log()
    record_calls(ShieldCore, "process")
    record_calls(OutputSampler, "add_segment")
    for name in ("run_due_check", "list_verdicts", "take_accuracy", "_run_check"):
        record_calls(Monitor, name)
    for samp_rate in (200e3, 25e6):
        for modulation, method in (("16QAM", "feedforward"), ("QPSK", "auto")):
            measure_case(modulation, samp_rate, method, float(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
