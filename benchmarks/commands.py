"""Command start-up time, and `protect` on large files. It needs 4 GB of temporary space."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gnuradio import advshield
from gnuradio.advshield.blocks.companion.flowgraphs import disable_gnuradio_log
from gnuradio.advshield.signals import Samples
from timing import generate_test_signal, measure_flowgraph_rate, print_rate


def measure_command(*args: str | Path) -> tuple[float, float]:
    """Run `advshield` with `args`. Return the elapsed seconds and peak resident memory in MB."""
    command, start = [sys.executable, "-m", "gnuradio.advshield", *args], time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status and args[-1] != "protect":
        raise RuntimeError(f"{args} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1e3


def write_repeated(path: Path, samples: Samples, repeat_count: int) -> None:
    """Write `samples` to `path` `repeat_count` times, without holding the result in memory."""
    with path.open("wb") as file:
        for _ in range(repeat_count):
            samples.tofile(file)


def main() -> None:
    help_seconds, error_seconds = measure_command("--help")[0], measure_command("protect")[0]
    print(f"--help: {help_seconds:.2f} s; a usage error: {error_seconds:.2f} s")
    # The default method refines few windows of 16QAM.
    samples, results = generate_test_signal(1 << 22, modulation="16QAM"), {}
    with tempfile.TemporaryDirectory() as directory:
        input_path, output_path = Path(directory, "in.cf32"), Path(directory, "out.cf32")
        for chunk, repeat_count in ((samples[: 1 << 18], 1), (samples, 6), (samples, 64)):
            write_repeated(input_path, chunk, repeat_count)
            results[repeat_count * len(chunk)] = measure_command("protect", input_path, output_path)
    disable_gnuradio_log()
    block_rate = measure_flowgraph_rate([advshield.shield(1e8, method="feedforward")], samples, 1e8)
    for sample_count, (seconds, memory_mb) in results.items():
        note = f"the block; {seconds:.1f} s, {memory_mb:.0f} MB"
        print_rate(
            f"protect on {8 * sample_count / 1e6:.0f} MB", sample_count / seconds, block_rate, note
        )


if __name__ == "__main__":
    main()
