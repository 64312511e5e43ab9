"""The GPU path. Only torch, NumPy, SciPy and safetensors are needed: no GNU Radio, and no build.

python -m pytest --noconftest tests/protection/test_cuda.py
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

sys.path.insert(0, str(Path(__file__).parents[2] / "python"))

from advshield import Engine, Settings, load_model
from advshield.protection.cuda import ConstantCollector, CudaGraph
from advshield.protection.methods import METHODS
from advshield.protection.modems import ofdm_steady
from advshield.protection.program import LockedProgram
from advshield.protection.realtime import warm_up_gpu
from advshield.signals.modulations import Modulator, Waveform
from advshield.training.field_signals import generate_ofdm_packets

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
GRAPHED_METHODS = ["fgsm", "pgd", "cw", "dc-pgd", "dc-pgd-aligned"]
MIN_POWER_RATIOS = {"cw": 1e-3, "mpa": 1e-5}  # these use less than the PSR budget of 0.01


def generate_clean(frame_count):
    return 0.15 * Modulator(Waveform("16QAM")).take(1024 * frame_count)[0]


def measure_power_ratio(samples, shielded):
    return np.mean(np.abs(shielded - samples) ** 2) / np.mean(np.abs(samples) ** 2)


def generate_signal(name, sps, centre=0.0):
    samples = 0.15 * Modulator(Waveform(name, sps, "rrc")).take(40_000)[0]
    return (samples * np.exp(2j * np.pi * centre * np.arange(len(samples)))).astype(np.complex64)


SIGNALS = {
    "linear": lambda: generate_signal("QPSK", 2),
    "off centre, fractional": lambda: generate_signal("QPSK", 3.25, 0.2),
    "FSK": lambda: generate_signal("GFSK", 4),
    "OFDM": lambda: generate_ofdm_packets(
        np.random.default_rng(0), 500, 64, 26, np.array([1, -1]), 16
    ),
    "undetected": lambda: generate_signal("FM", 4),
    "two carriers": lambda: generate_signal("QPSK", 8, 0.2) + generate_signal("BPSK", 8) / 3,
}


class ForbidHostTransfers(TorchDispatchMode):
    """Fails on host-device transfers, which a CUDA graph cannot capture."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        assert not any(word in str(operator) for word in ("_local_scalar", "nonzero", "lift_fresh"))
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize(
    ("signal", "settings"),
    [
        *((name, {"method": "feedforward"}) for name in list(SIGNALS)[:4]),
        ("linear", {"disguise": "16QAM"}),
        ("OFDM", {"disguise": "4PAM"}),
    ],
    ids=str,
)
def test_locked_program_is_capturable(signal, settings, monkeypatch):
    forward, variants = LockedProgram.forward, set()

    def check_forward(self, variant, *tensors):
        forward(self, variant, *tensors)  # a real capture also follows one eager call
        variants.add(variant)
        with ForbidHostTransfers():
            return forward(self, variant, *tensors)

    monkeypatch.setattr(LockedProgram, "forward", check_forward)
    # Only a CPU skips the symbols that need no offsets.
    monkeypatch.setattr(ofdm_steady, "_list_selected", lambda mask: torch.arange(len(mask)))
    samples = SIGNALS[signal]()
    Engine(Settings(device="cpu", **settings)).shield(0.5 * samples / np.abs(samples).max())
    assert any(variant.masked for variant in variants)


@pytest.mark.parametrize("method", GRAPHED_METHODS)
def test_descent_is_capturable(method, monkeypatch):
    calls = []

    def check_call(self, *tensors):
        self._function(*tensors)
        with ForbidHostTransfers():
            calls.append(self._function(*tensors))
        return calls[-1]

    monkeypatch.setattr(CudaGraph, "__call__", check_call)
    Engine(Settings(method=method, device="cpu", steps=2)).shield(generate_clean(1))
    assert len(calls) == 1


@pytest.mark.gpu
@needs_gpu
@pytest.mark.filterwarnings("error:running without a CUDA graph")
@pytest.mark.parametrize("method", METHODS)
def test_gpu_protection_matches_cpu(method):
    samples, model, accuracies = generate_clean(37), load_model(), {}
    for device in ("cpu", "cuda"):
        settings = Settings(method=method, device=device, psr_db=-20, max_evm_db=0)
        shielded = Engine(settings).shield(samples)
        assert MIN_POWER_RATIOS.get(method, 0.009) < measure_power_ratio(samples, shielded) < 0.0105
        accuracies[device] = model.names(shielded.reshape(-1, 1024)).count("16QAM") / 37
    assert accuracies["cuda"] <= accuracies["cpu"] + (0.5 if method == "mpa" else 0.15)


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize(
    ("signal", "settings"),
    [*((name, {}) for name in SIGNALS), ("linear", {"disguise": "16QAM"})],
    ids=str,
)
def test_gpu_detection_and_psr_match_cpu(signal, settings):
    samples = SIGNALS[signal]()
    cpu, gpu = (Engine(Settings(device=device, seed=0, **settings)) for device in ("cpu", "cuda"))
    power_ratios = [measure_power_ratio(samples, engine.shield(samples)) for engine in (cpu, gpu)]
    assert gpu.waveform.name == cpu.waveform.name
    assert power_ratios[1] == pytest.approx(power_ratios[0], rel=0.15)


@pytest.mark.gpu
@needs_gpu
@pytest.mark.filterwarnings("error:running without a CUDA graph")
def test_concurrent_engines_meet_psr():
    samples = generate_clean(70)

    def run_method(method):
        settings = Settings(method=method, device="cuda", samp_rate=1e6, psr_db=-20, max_evm_db=0)
        warm_up_gpu(engine := Engine(settings))
        return measure_power_ratio(samples, engine.shield(samples))

    with ThreadPoolExecutor() as pool:
        power_ratios = list(pool.map(run_method, ["dc-pgd", "dc-pgd", "pgd", "dc-pgd-link"]))
    assert power_ratios == pytest.approx([0.01] * 4, rel=0.1)


@pytest.mark.gpu
@needs_gpu
def test_failed_capture_restores_stream_and_generator():
    rows, original_stream = torch.rand(3, 4, device="cuda"), torch.cuda.current_stream()
    with pytest.warns(UserWarning, match="without a CUDA graph"):
        doubled = CudaGraph(lambda rows: rows * (2 + 0 * rows.sum().item()))(rows)
    assert torch.equal(doubled, rows * 2)
    assert torch.cuda.current_stream() == original_stream
    assert not torch.equal(torch.rand_like(rows), rows)


@pytest.mark.parametrize("method", ["dc-pgd", "cw", "feedforward"])
def test_collector_leaves_results_unchanged(method):
    settings, samples = Settings(method=method, device="cpu", steps=2, seed=0), generate_clean(4)
    expected, engine = Engine(settings).shield(samples), Engine(settings)
    with ConstantCollector():
        np.testing.assert_allclose(engine.shield(samples), expected, atol=1e-6)


def test_collector_keeps_constants_but_no_intermediates():
    rows, taper = torch.ones(3, 4), torch.arange(8.0)
    with ConstantCollector() as collector:
        torch.cat([rows * taper[:4], rows + 1]).sum()
    assert sorted(map(id, collector.constants)) == sorted(map(id, (rows, taper)))


@pytest.mark.gpu
@needs_gpu
def test_graph_outlives_its_constants_and_other_graphs():
    cache, rows = [torch.rand(512, 512, device="cuda")], torch.rand(64, 512, device="cuda")
    graph, expected = CudaGraph(lambda rows: rows @ cache[0]), rows @ cache[0]
    graph(rows)
    cache.clear()
    for _ in range(40):  # more than torch's pool of streams
        CudaGraph(lambda rows: rows @ torch.ones(512, 512, device="cuda"))(rows)
    torch.testing.assert_close(graph(rows), expected)


@pytest.mark.gpu
@needs_gpu
def test_graph_replay_uses_new_input():
    graph = CudaGraph(lambda rows: rows * 2)
    for rows in (torch.rand(row_count, 4, device="cuda") for row_count in (3, 4, 3, 9)):
        assert torch.equal(graph(rows), rows * 2)


@pytest.mark.gpu
@needs_gpu
def test_gpu_batches_preserve_sample_order():
    engine = Engine(Settings(method="dc-pgd", device="cuda"))
    engine.enabled = False
    samples = np.arange(1, 3 * engine.batch_samples + 500).astype(np.complex64)
    np.testing.assert_array_equal(engine.shield(samples), samples)
