"""Measure each method's throughput and latency, from host memory to host memory.

It needs neither GNU Radio nor a build. `.ci/gpu` runs it.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from advshield import Engine, Settings, load_model
from advshield.protection.methods import METHODS
from advshield.signals import FRAME_LEN, Samples
from advshield.signals.constellations import make_qam_points
from advshield.signals.pulses import compute_rrc_response

CASES = {name: {"method": name} for name in METHODS} | {"disguise": {"disguise": "64QAM"}}
LATENCY_FRAME_COUNT = 32


def generate_periodic_stream(sample_count: int) -> Samples:
    """Return RRC 16QAM at 2 samples per symbol, which repeats without a discontinuity."""
    symbols = np.random.default_rng(77).choice(make_qam_points(16), sample_count // 2)
    response = compute_rrc_response(2 * np.fft.fftfreq(sample_count), 0.35)
    samples = np.fft.ifft(np.tile(np.fft.fft(symbols), 2) * response)
    return (0.15 * samples / samples.std()).astype(np.complex64)


def measure_median_seconds(function: Callable[[], object], run_count: int) -> float:
    """Return the median duration of `run_count` calls, after as many warm-up calls."""
    seconds = []
    for _ in range(2 * run_count):
        start = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds[run_count:]))


def measure_push_seconds(engine: Engine, stream: Samples, push_len: int, run_count: int) -> float:
    """Return the median duration of a push of `push_len` samples."""
    chunks = iter(np.resize(stream, (2 * run_count, push_len)))
    return measure_median_seconds(lambda: engine.push(next(chunks)), run_count)


def measure_peer_rate(frames: Samples, device: str, run_count: int) -> float:
    """Return the rate of ten steps of Foolbox's PGD in float32, in samples per second."""
    import foolbox

    model = load_model()
    target = foolbox.PyTorchModel(model.network.to(device), (-99, 99), device)

    def run_attack() -> torch.Tensor:
        planes = model.prepare_input(torch.from_numpy(frames).to(device)).contiguous()
        labels = target(planes).argmax(1)
        return foolbox.attacks.PGD(steps=10).run(target, planes, labels, epsilon=0.07).cpu()

    return frames.size / measure_median_seconds(run_attack, run_count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--tiny", action="store_true", help="one short push of each method")
    args = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    stream_len, run_count = (4 * FRAME_LEN, 1) if args.tiny else (1 << 23, 4)
    stream = generate_periodic_stream(stream_len)
    name = torch.cuda.get_device_name(args.device) if "cuda" in args.device else "CPU"
    print(f"{name}, torch {torch.__version__}, {torch.get_num_threads()} threads\n")
    print(f"| method | MS/s | ms for {LATENCY_FRAME_COUNT} frames |\n|---|---|---|")
    for name, options in CASES.items():
        engine = Engine(Settings(device=args.device, **options))
        batch_len, short_len = (
            min(length, stream_len)
            for length in (engine.batch_samples, LATENCY_FRAME_COUNT * FRAME_LEN)
        )
        rate = batch_len / measure_push_seconds(engine, stream, batch_len, run_count)
        seconds = measure_push_seconds(engine, stream, short_len, run_count)
        print(f"| {name} | {rate / 1e6:.3g} | {1e3 * seconds:.3g} |", flush=True)
    frames = stream.reshape(-1, FRAME_LEN)
    classify = partial(load_model().tuned(args.device).probabilities, frames)
    print(f"| resnet18 | {stream_len / measure_median_seconds(classify, run_count) / 1e6:.3g} | |")
    if find_spec("foolbox"):
        rate = measure_peer_rate(frames[:1024], args.device, run_count)
        print(f"| Foolbox's PGD | {rate / 1e6:.3g} | |")


if __name__ == "__main__":
    main()
