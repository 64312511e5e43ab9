"""Shield and AMC Sink throughput, against Foolbox with pytorch-grad-cam on the same weights."""

import json
import os
import subprocess
import sys
import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gnuradio import advshield, blocks, gr
from gnuradio.advshield.blocks.companion.flowgraphs import disable_gnuradio_log
from gnuradio.advshield.protection.realtime import measure_sustained_rate
from gnuradio.advshield.signals import Samples
from gnuradio.advshield.signals.modulations import Modulator, Waveform
from timing import (
    generate_test_signal,
    load_one_core,
    measure_call_rate,
    measure_flowgraph_rate,
    print_rate,
)

SAMPLES = generate_test_signal(1 << 18)


def measure_reference_rates() -> dict[str, float]:
    """Run peers.py in a separate process, as the package's OpenMP settings would slow it down."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("OMP_WAIT", "GOMP"))
    }
    script = Path(__file__).with_name("peers.py")
    return json.loads(subprocess.check_output([sys.executable, script], env=environment))


def generate_other_signals() -> dict[str, Samples]:
    def modulate_signal(name: str, sps: int, pulse: str = "rrc") -> Samples:
        return 0.15 * Modulator(Waveform(name, sps, pulse), 77).take(1 << 18)[0]

    packets = np.pad(modulate_signal("QPSK", 4)[4096:].reshape(-1, 256), ((0, 0), (0, 64))).ravel()
    return {
        "QPSK": modulate_signal("QPSK", 2),
        "GFSK": modulate_signal("GFSK", 4),
        "OFDM": modulate_signal("OFDM", 2),
        "OOK at 40 samples per bit": modulate_signal("OOK", 40, "rect"),
        "64 symbols in each 320 samples": np.concatenate(
            [modulate_signal("QPSK", 4)[:4096], packets]
        ),
    }


class TimestampSink(gr.sync_block):
    """Records `(sample offset, time)` at each call of `work`."""

    def __init__(self) -> None:
        super().__init__("timestamp_sink", [np.complex64], None)
        self.timestamps: list[tuple[int, float]] = []

    def work(self, inputs: list[Any], outputs: list[Any]) -> int:
        self.timestamps.append((self.nitems_read(0), time.perf_counter()))
        return len(inputs[0])


def print_latency(method: str, samp_rate: float, seconds: float = 5.0) -> None:
    """Print the Shield's input-to-output latency, with the input throttled frame by frame."""
    graph, input_sink, output_sink = gr.top_block(), TimestampSink(), TimestampSink()
    throttle = blocks.throttle(8, samp_rate)
    throttle.set_max_noutput_items(1024)
    source, head = (
        blocks.vector_source_c(SAMPLES.tolist(), True),
        blocks.head(8, int(samp_rate * seconds)),
    )
    graph.connect(source, head, throttle, advshield.shield(samp_rate, method=method), output_sink)
    graph.connect(throttle, input_sink)
    graph.run()
    (input_offsets, input_times), (output_offsets, output_times) = (
        np.array(sink.timestamps).T for sink in (input_sink, output_sink)
    )
    delays_ms = (
        output_times - input_times[input_offsets.searchsorted(output_offsets, "right") - 1]
    )[output_offsets > samp_rate] * 1e3
    note = f"delay: median {np.median(delays_ms):.1f} ms, max {delays_ms.max():.1f} ms"
    print_rate(f"{method}, block, paced", samp_rate, note=note)


def main() -> None:
    disable_gnuradio_log()
    warnings.simplefilter("ignore", UserWarning)
    single_frame_rate, batch_rate, float32_rate, max_forward_rate = map(
        measure_reference_rates().get, ("one", "many", "plain", "limit")
    )
    print_rate("peer, one frame at a time", single_frame_rate)
    print_rate("peer, 64 frames at a time", batch_rate)

    def measure_block_rate(
        expected_rate: float, *downstream_blocks: Any, samples: Any = SAMPLES, **settings: Any
    ) -> float:
        chain = [advshield.shield(1e8, flush_ms=np.inf, **settings), *downstream_blocks]
        return measure_flowgraph_rate(
            chain, samples, 3 * expected_rate, has_sink=bool(downstream_blocks)
        )

    dc_pgd_rate, feedforward_rate = (
        measure_block_rate(6 * batch_rate, method="dc-pgd"),
        measure_block_rate(300 * batch_rate, method="feedforward"),
    )
    link_rate = measure_block_rate(20 * batch_rate, method="dc-pgd-link")
    print_rate("dc-pgd, block", dc_pgd_rate, single_frame_rate, "the peer, one at a time")
    print_rate(
        "dc-pgd, block",
        dc_pgd_rate,
        batch_rate,
        f"the peer; {20 * dc_pgd_rate / max_forward_rate:.0%} of the limit",
    )
    print_rate("dc-pgd-link, block", link_rate, batch_rate, "the peer")
    print_rate("feedforward, block", feedforward_rate, batch_rate, "the peer")
    transparent_rate = measure_block_rate(
        feedforward_rate / 2, method="feedforward", transparent=True, sps=2
    )
    print_rate("feedforward, block, transparent", transparent_rate, feedforward_rate, "plain")
    narrowband_rate = measure_block_rate(
        feedforward_rate, samples=generate_test_signal(1 << 18, 8, 0.25), method="feedforward"
    )
    print_rate(
        "feedforward, block, 8 samples per symbol off centre",
        narrowband_rate,
        feedforward_rate,
        "plain",
    )
    for name, samples in generate_other_signals().items():
        rate = measure_block_rate(feedforward_rate / 4, samples=samples, method="feedforward")
        print_rate(f"feedforward, block, {name}", rate, feedforward_rate, "plain")
    print_rate(
        "disguise, block",
        measure_block_rate(
            feedforward_rate, samples=generate_other_signals()["QPSK"], disguise="16QAM"
        ),
        feedforward_rate,
        "feedforward",
    )
    for method, rate in (
        ("dc-pgd", dc_pgd_rate),
        ("dc-pgd-link", link_rate),
        ("feedforward", feedforward_rate),
    ):
        reported_rate = measure_sustained_rate(advshield.Settings(method=method), 2)
        print_rate(f"{method}, as `bench` reports it", reported_rate, rate, "the block")

    sink_rate = measure_flowgraph_rate(
        [advshield.amc_sink()], SAMPLES, 12 * float32_rate, has_sink=True
    )
    print_rate(
        "amc_sink",
        sink_rate,
        float32_rate,
        f"plain float32; {sink_rate / max_forward_rate:.0%} of the limit",
    )
    rates = {"dc-pgd": dc_pgd_rate, "dc-pgd-link": link_rate, "feedforward": feedforward_rate}
    for method, rate in rates.items():
        combined_rate = measure_block_rate(
            min(rate, sink_rate) / 2, advshield.amc_sink(), method=method
        )
        print_rate(f"{method} and amc_sink in one graph", combined_rate, rate, "alone")
        with load_one_core():
            print_rate(
                f"{method} beside a busy core",
                measure_block_rate(rate / 3, method=method),
                rate,
                "alone",
            )
        for count in (2000, 1 << int(np.log2(rate))):
            batch = np.resize(SAMPLES, count)
            protect_batch = partial(advshield.protect, batch, method=method)
            protect_rate = measure_call_rate(protect_batch, count, 0.5)
            print_rate(f"{method}, protect() on {count} samples", protect_rate, rate, "the block")
    with load_one_core():
        contended_rate = measure_flowgraph_rate(
            [advshield.amc_sink()], SAMPLES, sink_rate, has_sink=True
        )
    print_rate("amc_sink beside a busy core", contended_rate, sink_rate, "alone")
    print_latency("dc-pgd-link", 200e3)
    print_latency("feedforward", 1e6)


if __name__ == "__main__":
    main()
