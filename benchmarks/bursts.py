"""The Shield's speed on 802.11a, short packets, a keyed carrier, and single calls of `protect`.

The rates are by the CPU time of one thread, beside continuous QPSK and an FFT round trip in the
same run. 802.11a and the packets are also timed through the blocks, by the wall clock.
"""

import time
import timeit
import warnings
from functools import partial
from typing import Any

import numpy as np

from gnuradio import advshield  # isort: skip  sets OpenMP's options before torch loads

import pmt
import torch
from gnuradio import blocks, gr
from gnuradio.advshield.blocks.companion.flowgraphs import disable_gnuradio_log
from gnuradio.advshield.blocks.links import wifi_link
from gnuradio.advshield.signals import Samples
from gnuradio.filter import firdes
from locked import FEEDFORWARD, generate_signal, measure_block_rate
from scipy import signal
from timing import measure_flowgraph_rate, print_rate

SAMPLE_COUNT, PACKET_SYMBOL_COUNT, CALL_LEN = 1 << 21, 64, 2000
WIFI = {"profile": "802.11a"}
QPSK_PROFILE = {
    "format_version": 1,
    "sps": 4,
    "pulse": "rrc",
    "rolloff": 0.35,
    "constellations": ["QPSK"],
}


def generate_wifi(rng: np.random.Generator, rates_mbps: list[int]) -> Samples:
    """Return frames of 14 to 1500 bytes at random rates, one SIFS apart."""
    frames, sample_count = [], 0
    while sample_count < SAMPLE_COUNT:
        psdu, rate = rng.bytes(int(rng.integers(14, 1501))), wifi_link.RATES[rng.choice(rates_mbps)]
        frames.append(np.pad(wifi_link.modulate_psdu(psdu, rate, 1, True), (0, 320)))
        sample_count += len(frames[-1])
    return np.concatenate(frames)


def generate_packets(rng: np.random.Generator) -> Samples:
    """Return `(packets, samples)` QPSK at 4 samples per symbol, each packet with a gap."""
    symbols = rng.choice([-0.1, 0.1], (6000, PACKET_SYMBOL_COUNT, 2)) @ [1, 1j]
    packets = signal.upfirdn(firdes.root_raised_cosine(4, 4, 1, 0.35, 33), symbols, 4)
    return np.pad(packets, ((0, 0), (0, 64))).astype(np.complex64)


def measure_cpu_rate(function: Any, sample_count: int) -> float:
    """Return the samples per CPU second of the fastest call; the first builds the tables."""
    return sample_count / min(timeit.repeat(function, timer=time.process_time, number=1, repeat=4))


def measure_engine_rate(engine: Any, samples: Samples) -> tuple[float, float]:
    """Return the samples per CPU second, and their ratio to those of an FFT round trip."""
    chunks = np.split(samples, range(0, len(samples), engine.batch_samples)[1:])
    rate = measure_cpu_rate(lambda: [*map(engine.push, chunks), engine.flush()], len(samples))
    rows = torch.randn(32, 4096, dtype=torch.complex64)
    return rate, rate / measure_cpu_rate(lambda: torch.fft.ifft(torch.fft.fft(rows)), rows.numel())


def measure_pdu_rate(packets: Samples) -> float:
    """Return the PDUs per second of the PDU Shield, when all of `packets` are queued."""
    graph, store, shield = gr.top_block(), blocks.message_debug(), advshield.pdu_shield(1e6)
    graph.msg_connect(shield, "pdus", store, "store")
    for packet in packets:
        pdu = pmt.cons(pmt.PMT_NIL, pmt.to_pmt(packet))
        shield.to_basic_block()._post(pmt.intern("pdus"), pdu)
    start = time.perf_counter()
    graph.start()
    while store.num_messages() < len(packets):
        time.sleep(0.01)
    seconds = time.perf_counter() - start
    graph.stop()
    graph.wait()
    return len(packets) / seconds


def measure_tagged_packet_rate(packets: Samples) -> float:
    """Return the packets per second of the stream Shield, for packets with length tags."""
    packet_len = packets.shape[1]
    tagger = blocks.stream_to_tagged_stream(gr.sizeof_gr_complex, 1, packet_len, "packet_len")
    chain = [tagger, advshield.shield(10e6, length_tag_key="packet_len")]
    return measure_flowgraph_rate(chain, packets.ravel(), 10 * packets.size) / packet_len


def main() -> None:
    disable_gnuradio_log()
    warnings.simplefilter("ignore", UserWarning)
    rng, continuous = np.random.default_rng(0), generate_signal("QPSK", 4)[:SAMPLE_COUNT]
    packets = generate_packets(rng)
    cases = {
        "continuous QPSK": (continuous, {}),
        "802.11a, 12 Mb/s": (generate_wifi(rng, [12]), WIFI),
        "802.11a, all rates": (generate_wifi(rng, list(wifi_link.RATES)), WIFI),
        f"packets of {packets.shape[1]} samples": (packets.ravel(), {}),
        "OOK, 40 samples per bit": (0.5 * rng.integers(2, size=1 << 15).repeat(40) + 0j, {}),
    }
    for name, (samples, settings) in cases.items():
        if settings:
            create_block = partial(advshield.shield, 20e6, flush_ms=np.inf, **settings)
            rate, ratio = measure_block_rate(samples, create_block, 40)
            print_rate(f"{name}, through the block", rate, note=f"{ratio:.1%} of the round trip")
    for name, measure_rate in (("PDUs", measure_pdu_rate), ("tagged", measure_tagged_packet_rate)):
        rate = np.median([measure_rate(packets) for _ in range(3)])
        print(f"packets, {name}, through the block: {rate:.0f} per second")
    torch.set_num_threads(1)
    for name, (samples, settings) in cases.items():
        engine = advshield.Engine(advshield.Settings(**FEEDFORWARD, **settings))
        rate, ratio = measure_engine_rate(engine, samples)
        print_rate(f"{name}, one thread", rate, note=f"{ratio:.1%} of the round trip")
    for name, settings in (("with a profile", {"profile": QPSK_PROFILE}), ("blind", {})):
        seconds = [
            timeit.timeit(partial(advshield.protect, row, **FEEDFORWARD, **settings), number=1)
            for row in continuous[: 40 * CALL_LEN].reshape(-1, CALL_LEN)
        ]
        print(f"protect() on {CALL_LEN} samples, {name}: {1e3 * np.median(seconds):.1f} ms")


if __name__ == "__main__":
    main()
