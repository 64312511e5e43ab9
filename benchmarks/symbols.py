"""The Symbol Shield's throughput, relative to an FFT round trip in the same run.

The first figure is by the wall clock, through a flowgraph. The second is by the CPU time of the
block's own thread, on one thread, and so also holds on a busy host.
"""

import sys
import time
from functools import partial
from typing import Any

import numpy as np

from gnuradio import advshield  # isort: skip  sets OpenMP's options before torch loads

import torch
from gnuradio.advshield.blocks.companion.flowgraphs import disable_gnuradio_log
from gnuradio.advshield.protection.constellation import get_constellation
from gnuradio.advshield.signals import Samples
from locked import REPEAT_COUNT, measure_block_rate, measure_round_trip_rate
from timing import measure_flowgraph_rate, print_rate

SYMBOL_COUNT, PASS_COUNT = 1 << 20, 64
OFDM_PROFILE = {
    "format_version": 1,
    "fft_len": 64,
    "cp_lens": [16],
    "occupied_carriers": [*range(-24, 0), *range(1, 25)],
}
# label: (constellation, settings, whether every 12th value is a pilot)
CASES: dict[str, tuple[str, dict[str, Any], bool]] = {
    "QPSK": ("QPSK", {}, False),
    "16QAM": ("16QAM", {}, False),
    "QPSK with pilots": ("QPSK", {}, True),
    "QPSK as 16QAM": ("QPSK", {"disguise": "16QAM"}, False),
    "QPSK as 16QAM, with pilots": ("QPSK", {"disguise": "16QAM"}, True),
    "QPSK, OFDM profile": ("QPSK", {"profile": OFDM_PROFILE}, False),
}


def measure_cpu_time_ratio(symbols: Samples, shield: Any) -> float:
    """Return the round trip's CPU time per sample over that of `shield` per symbol."""
    rows, work, seconds = torch.randn(32, 4096, dtype=torch.complex64), shield.core.process, []

    def run_timed(*buffers: Any) -> int:
        start = time.thread_time()
        count = work(*buffers)
        seconds.append(time.thread_time() - start)
        return count

    shield.core.process = run_timed
    measure_flowgraph_rate([shield], symbols, symbol_count := 16 * len(symbols))
    torch.fft.ifft(torch.fft.fft(rows))
    start = time.thread_time()
    for _ in range(symbol_count // rows.numel()):
        torch.fft.ifft(torch.fft.fft(rows))
    return (time.thread_time() - start) / sum(seconds)


def main(pattern: str = "") -> None:
    disable_gnuradio_log()
    advshield.Engine()  # sets the allocator's thresholds, which also affect the reference
    thread_count = torch.get_num_threads()
    print_rate(f"FFT round trip, {thread_count} threads", measure_round_trip_rate())
    for label, (name, settings, has_pilots) in CASES.items():
        if pattern in label:
            points = get_constellation(name).points.astype(np.complex64)
            symbols = np.random.default_rng(0).choice(points, SYMBOL_COUNT)
            if has_pilots:
                symbols[::12] = 4 / 3
            create_block = partial(advshield.symbol_shield, name, **settings)
            rate, ratio = measure_block_rate(symbols, create_block, PASS_COUNT)
            torch.set_num_threads(1)
            cpu_ratio = np.median(
                [measure_cpu_time_ratio(symbols, create_block()) for _ in range(REPEAT_COUNT)]
            )
            torch.set_num_threads(thread_count)
            note = f"{ratio:.0%} of the round trip; {cpu_ratio:.0%} by CPU time"
            print_rate(label, rate, note=note)


if __name__ == "__main__":
    main(*sys.argv[1:])
