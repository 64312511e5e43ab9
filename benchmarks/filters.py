"""Throughput of the C++ intercept filter, compared with SciPy and GNU Radio's filters."""

from collections.abc import Callable
from typing import Any

import scipy.signal
from gnuradio import advshield
from gnuradio import filter as stock
from gnuradio.advshield.signals.band import Band
from gnuradio.advshield.signals.filter_design import design_iir_sections
from timing import (
    generate_test_signal,
    load_one_core,
    measure_call_rate,
    measure_flowgraph_rate,
    measure_median_rates,
    print_rate,
)

SAMPLES = generate_test_signal(1 << 16)


def create_job(create_block: Callable[[], Any], sample_count: float = 5e7) -> Callable[[], float]:
    """Return a function that measures the rate of a new block in a flowgraph."""
    return lambda: measure_flowgraph_rate([create_block()], SAMPLES, sample_count)


def main() -> None:
    sections = design_iir_sections("cheby1", Band(0.675))
    taps = stock.firdes.low_pass(1, 1, 0.675 / 2, 0.01)
    reference_jobs = {
        "scipy.signal.sosfilt": lambda: measure_call_rate(
            lambda: scipy.signal.sosfilt(sections, SAMPLES), len(SAMPLES), 0.3
        ),
        "iir_filter_ccd": create_job(
            lambda: stock.iir_filter_ccd(*scipy.signal.sos2tf(sections), False), 1e7
        ),
        "fft_filter_ccf": create_job(lambda: stock.fft_filter_ccf(1, taps)),
        "the flowgraph with no filter": lambda: measure_flowgraph_rate([], SAMPLES, 1e8),
    }
    filter_jobs = {
        "cheby1": create_job(lambda: advshield.intercept_filter("cheby1")),
        "fft": create_job(lambda: advshield.intercept_filter("fft")),
    }
    rates = measure_median_rates(reference_jobs | filter_jobs)
    for name in reference_jobs:
        print_rate(name, rates[name])
    with load_one_core():
        contended_rates = measure_median_rates(filter_jobs, 1)
    for kind, reference_rate in (
        ("cheby1", max(rates["scipy.signal.sosfilt"], rates["iir_filter_ccd"])),
        ("fft", rates["fft_filter_ccf"]),
    ):
        name = f"intercept_filter, {kind}"
        print_rate(name, rates[kind], reference_rate, "the best peer")
        print_rate(f"{name}, beside a busy core", contended_rates[kind], rates[kind], "alone")


if __name__ == "__main__":
    main()
