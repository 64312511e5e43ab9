"""The Shield's throughput on a locked waveform, relative to an FFT round trip in the same run."""

import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gnuradio import advshield  # isort: skip  sets OpenMP's options before torch loads

import torch
from gnuradio.advshield.blocks.companion.flowgraphs import disable_gnuradio_log
from gnuradio.advshield.blocks.links.stock_modulators import generate_stock_signal
from gnuradio.advshield.signals import Samples
from gnuradio.advshield.signals.modulations import Modulator, Waveform
from timing import measure_call_rate, measure_flowgraph_rate, print_rate

SAMPLE_COUNT, REPEAT_COUNT, HOP_SYMBOLS = 1 << 22, 3, 300
FEEDFORWARD: dict[str, Any] = {"method": "feedforward"}


def generate_signal(name: str, sps: int, deviation: float = 1.0) -> Samples:
    waveform = Waveform(name, sps, "rrc", deviation=deviation)
    return np.float32(0.15) * Modulator(waveform, 78).take(SAMPLE_COUNT)[0]


def generate_hops(stationary: Samples, channel_count: int) -> Samples:
    """Return bursts of HOP_SYMBOLS at 4 samples per symbol, each on a random channel."""
    burst_len = 4 * HOP_SYMBOLS
    bursts = stationary[: len(stationary) // burst_len * burst_len].reshape(-1, burst_len)
    channels = np.random.default_rng(0).integers(channel_count, size=(len(bursts), 1))
    carriers = np.exp(0.06j * np.pi * (channels - channel_count / 2) * np.arange(burst_len))
    return (
        np.pad(bursts * carriers, ((0, 0), (0, 64))).ravel()[: len(stationary)].astype(np.complex64)
    )


def generate_drift(stationary: Samples, hz_per_second: float) -> Samples:
    """Return `steady` with a linear Doppler drift, at 200 kS/s."""
    seconds = (np.arange(len(stationary)) - len(stationary) / 2) / 200e3
    return (stationary * np.exp(1j * np.pi * hz_per_second * seconds**2)).astype(np.complex64)


def measure_round_trip_rate() -> float:
    rows = torch.randn(32, 4096, dtype=torch.complex64)
    return measure_call_rate(lambda: torch.fft.ifft(torch.fft.fft(rows)), rows.numel(), 0.3)


def measure_block_rate(
    samples: Samples, create_block: Callable[[], Any], pass_count: int = 12
) -> tuple[float, float]:
    """Return the median rate, and the median of its ratio to the round trip just before it."""
    results = []
    for _ in range(REPEAT_COUNT):
        shield = create_block()
        reference = measure_round_trip_rate()
        rate = measure_flowgraph_rate([shield], samples, pass_count * len(samples))
        results.append((rate, rate / reference))
    rate, ratio = np.median(results, 0)
    return rate, ratio


def measure_cpu_seconds(samples: Samples, settings: dict[str, Any]) -> float:
    seconds = []
    for _ in range(REPEAT_COUNT):
        start = time.process_time()
        advshield.protect(samples, **settings)
        seconds.append(time.process_time() - start)
    return min(seconds)


def main(pattern: str = "") -> None:
    disable_gnuradio_log()
    warnings.simplefilter("ignore", UserWarning)
    advshield.Engine()  # sets the allocator's thresholds, which also affect the reference
    print_rate(f"FFT round trip, {torch.get_num_threads()} threads", measure_round_trip_rate())
    cases = {
        "QPSK, 4 sps": (lambda: generate_signal("QPSK", 4), "16QAM"),
        "16QAM, 4 sps": (lambda: generate_signal("16QAM", 4), "64QAM"),
        "QPSK, 2 sps": (lambda: generate_signal("QPSK", 2), "16QAM"),
        "16QAM, 2 sps": (lambda: generate_signal("16QAM", 2), "64QAM"),
        "GFSK, 4 sps": (lambda: generate_signal("GFSK", 4), None),
        "gfsk_mod, 4 sps": (lambda: 0.15 * generate_stock_signal("GFSK", 4, SAMPLE_COUNT), None),
        "OFDM, 16QAM carriers": (lambda: generate_signal("OFDM", 2), "256QAM"),
        "ofdm_tx": (lambda: 0.01 * generate_stock_signal("OFDM", 2, SAMPLE_COUNT), "4PAM"),
    }
    for name, (generate, disguise) in cases.items():
        if pattern in name:
            samples = generate()
            for settings in (FEEDFORWARD, {"disguise": disguise})[: 1 + bool(disguise)]:
                advshield.protect(samples[:20000], **settings)  # builds the tables
                create_block = partial(advshield.shield, 1e8, flush_ms=np.inf, **settings)
                rate, ratio = measure_block_rate(samples, create_block)
                label = f"{name}, {next(iter(settings.values()))}"
                print_rate(label, rate, note=f"{ratio:.1%} of the round trip")
    if pattern not in "hops and drift":
        return
    stationary = generate_signal("QPSK", 4)
    variants = {
        "8 hop channels": generate_hops(stationary, 8),
        "800 Hz/s": generate_drift(stationary, 800),
    }
    for settings in (FEEDFORWARD, {"disguise": "16QAM"}):
        baseline = measure_cpu_seconds(stationary, settings)
        for name, samples in variants.items():
            ratio = measure_cpu_seconds(samples, settings) / baseline
            print(f"{name}, {next(iter(settings.values()))}: {ratio:.1f} times the steady CPU time")


if __name__ == "__main__":
    main(*sys.argv[1:])
