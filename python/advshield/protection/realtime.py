"""Measuring and preparing an engine for real time."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..errors import check_positive
from ..models.device import MIN_GPU_BATCH_SIZE
from ..signals import FRAME_LEN, Samples
from ..signals.modulations import Modulator, Waveform
from .engine import Engine
from .monitor import warm_up_monitor
from .settings import DEFAULT_PSR_DB, Settings

_WARM_UP_SECONDS = 0.15


def _create_source(settings: Settings) -> Callable[[int], Samples]:
    # Many of 32QAM's windows need refining steps; most signals need fewer, and go faster.
    name = "BPSK" if settings.disguise else "32QAM"
    modulator = Modulator(Waveform(name, min(settings.sps or 2, 64), "rrc"))
    return lambda count: modulator.take(count)[0] * np.float32(0.15)


def _remove_signal_settings(settings: Settings) -> Settings:
    """Return settings that accept the test signal. BPSK nests in every disguise."""
    unstated = replace(settings, profile=None)
    return replace(unstated, modulation=None, max_loss_db=None) if settings.disguise else unstated


def measure_sustained_rate(
    settings: Settings, seconds: float, max_batch_len: float = np.inf
) -> float:
    """Return the median over batches, in samples per second. This also warms the kernels."""
    engine = Engine(settings := _remove_signal_settings(settings))
    count = int(max(min(engine.batch_samples, max_batch_len), 4 * FRAME_LEN * (settings.sps or 2)))
    take, rates = _create_source(settings), list[float]()
    spent = 0.0
    while len(rates) < 2 or (len(rates) < 20 * seconds and spent < seconds):
        samples = take(count)
        start = time.perf_counter()
        released = len(engine.push(samples))
        rates.append(released / (elapsed := time.perf_counter() - start))
        spent += elapsed
    return float(np.median(rates[1:]))  # the first pays for the warming


def create_live_engine(settings: Settings) -> tuple[Engine, float]:
    """Return an engine for a flowgraph with warm kernels, and the rate that it sustains."""
    check_positive("samp_rate", settings.samp_rate)  # type: ignore[arg-type]
    engine, max_len = Engine(settings, real_time=True), _get_max_batch_len(settings)
    warm_up_monitor(engine)
    if settings.method.lower() == "auto" and not settings.disguise:
        measure_sustained_rate(replace(settings, steps=1), 0, 0)
        settings = replace(settings, method="feedforward")
    return engine, measure_sustained_rate(settings, _WARM_UP_SECONDS, max_len)


def _get_max_batch_len(settings: Settings) -> float:
    """A Shield that keeps up with a radio never gathers more samples."""
    return (settings.samp_rate or np.inf) / 4


def warm_up_gpu(engine: Engine) -> None:
    """On a GPU, make the plans and graphs for each size of batch. They belong to this thread."""
    if engine.classifier.device.type != "cuda":
        return
    warm_up_monitor(engine)
    settings = _remove_signal_settings(engine.settings)
    engines = [engine.create_warmup_engine(settings)]
    if not settings.disguise:  # under a PSR every window takes the refining steps
        engines.append(
            engine.create_warmup_engine(replace(settings, max_loss_db=None, psr_db=DEFAULT_PSR_DB))
        )
    max_len = min(engine.batch_samples, _get_max_batch_len(settings))
    for other in engines:
        take, count = _create_source(settings), MIN_GPU_BATCH_SIZE * FRAME_LEN
        other.push(take(count))
        while count < 2 * max_len:
            other.push(take(count))
            count *= 2
