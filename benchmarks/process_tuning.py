"""The effect of each process-wide setting that the package makes, by running without it."""

import importlib
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable


def disable_allocator_tuning() -> None:
    from gnuradio.advshield.models import device

    device.configure_allocator = lambda: None


def restore_kernel_cache_capacity() -> None:
    os.environ.update(ONEDNN_PRIMITIVE_CACHE_CAPACITY="1024", LRU_CACHE_CAPACITY="1024")


VARIANTS: dict[str, Callable[[], object]] = {
    "all settings": lambda: None,
    "without the allocator's": disable_allocator_tuning,
    "without OpenMP's": lambda: importlib.import_module("torch"),  # it then reads the defaults
    "without the kernel caches'": restore_kernel_cache_capacity,
}


def print_measurements(variant_name: str) -> None:
    """Print two blocks' rates beside a busy core, and the memory after many batch sizes."""
    VARIANTS[variant_name]()
    import numpy as np
    from gnuradio import advshield
    from gnuradio.advshield.blocks.companion.flowgraphs import disable_gnuradio_log
    from gnuradio.advshield.models.classifier import load_inference_model
    from timing import generate_test_signal, load_one_core, measure_flowgraph_rate, print_rate

    disable_gnuradio_log()
    samples = generate_test_signal(1 << 18)
    for name, block, sample_count in (
        ("dc-pgd", advshield.shield(1e8, flush_ms=np.inf, method="dc-pgd"), 1 << 17),
        ("feedforward", advshield.shield(1e8, flush_ms=np.inf, method="feedforward"), 1 << 23),
    ):
        start_seconds = time.process_time()
        with load_one_core():
            rate = measure_flowgraph_rate([block], samples, sample_count)
        note = f"{(time.process_time() - start_seconds) / sample_count * 1e9:.0f} ns of CPU time"
        print_rate(f"{variant_name}: {name}", rate, note=f"{note} per sample")
    classifier, frames = load_inference_model("resnet18", "cpu"), samples.reshape(-1, 1024)
    for frame_count in np.random.default_rng(0).integers(1, 65, 100):
        classifier.probabilities(frames[:frame_count])
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{variant_name}: peak memory {peak_megabytes:.0f} MB", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        print_measurements(sys.argv[1])
    else:
        for variant_name in VARIANTS:
            subprocess.run([sys.executable, __file__, variant_name], check=True)
