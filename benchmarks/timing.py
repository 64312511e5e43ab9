"""The benchmarks' test signal, throughput measurements and output format."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from gnuradio import blocks, gr
from gnuradio.advshield.signals import Samples
from gnuradio.advshield.signals.modulations import Modulator, Waveform

Clock = Callable[[], float]  # returns seconds


def generate_test_signal(
    sample_count: int, sps: int = 2, centre: float = 0.0, modulation: str = "32QAM"
) -> Samples:
    """Return RRC pulses at `centre` cycles per sample. No method was tuned on 32QAM."""
    samples = Modulator(Waveform(modulation, sps, "rrc"), 77).take(sample_count)[0]
    return (0.15 * samples * np.exp(2j * np.pi * centre * np.arange(sample_count))).astype(
        np.complex64
    )


def measure_call_rate(
    job: Callable[[], object],
    samples_per_call: int,
    seconds: float = 2.0,
    clock: Clock = time.perf_counter,
) -> float:
    """Return the throughput of `job` in samples per second, after one warm-up call."""
    job()
    run_count, start = 0, clock()
    while not run_count or clock() < start + seconds:
        job()
        run_count += 1
    return run_count * samples_per_call / (clock() - start)


def measure_flowgraph_rate(
    chain: list[Any],
    samples: Samples,
    sample_count: float,
    has_sink: bool = False,
    clock: Clock = time.perf_counter,
) -> float:
    """Return the throughput of the blocks in `chain` in samples per second, start-up included."""
    graph, source = gr.top_block(), blocks.vector_source_c(samples.tolist(), True)
    head = blocks.head(gr.sizeof_gr_complex, int(sample_count))
    graph.connect(source, head, *chain, *([] if has_sink else [blocks.null_sink(8)]))
    start = clock()
    graph.run()
    return sample_count / (clock() - start)


def measure_median_rates(
    jobs: Mapping[str, Callable[[], float]], round_count: int = 5
) -> dict[str, float]:
    """Return the median rate that each of `jobs` returns.

    The jobs are interleaved, so that a change in the host's load affects them all alike.
    """
    rounds = [[job() for job in jobs.values()] for _ in range(round_count)]
    return dict(zip(jobs, np.median(rounds, 0).tolist(), strict=True))


@contextmanager
def load_one_core() -> Iterator[None]:
    """Run a busy-loop process that occupies one core for the duration of the context."""
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def print_rate(name: str, rate: float, reference_rate: float | None = None, note: str = "") -> None:
    """Print `rate` in MS/s, and its ratio to `reference_rate` if that is given."""
    ratio = f"{rate / reference_rate:8.2f} times {note}" if reference_rate else f"  {note}"
    print(f"{name:58}{rate / 1e6:10.4g} MS/s{ratio}", flush=True)
