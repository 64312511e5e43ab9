"""Device placement and transfer counts of all GPU code paths, on a simulated GPU."""

import contextlib
import threading
import time
import warnings
from unittest import mock

import numpy as np
import pytest
import torch
from gnuradio.advshield import Engine, InputError, Settings, load_model
from gnuradio.advshield.models import device
from gnuradio.advshield.protection.cuda import CudaGraph
from gnuradio.advshield.protection.methods import METHODS
from reference_modems import make_square_qam, modulate_ofdm
from reference_signals import compute_psr_db, generate_signal, shift_frequency
from simulated_gpu import simulate_gpu

pytestmark = [
    pytest.mark.skipif(torch.cuda.is_available(), reason="test_cuda.py has a real GPU"),
    pytest.mark.usefixtures("profile_cache"),
]
SIGNALS = {
    "linear": generate_signal("16QAM", 5000),
    "off centre, fractional": shift_frequency(
        generate_signal("QPSK", 8000, sps=3.25, pulse="rrc"), 0.2
    ),
    "full scale": generate_signal("QPSK", 5000, amplitude=0.6),
    "FSK": generate_signal("GFSK", 6000, sps=4),
    "OFDM": modulate_ofdm(np.random.default_rng(0).choice(make_square_qam(4), (80, 52))),
    "undetected": generate_signal("FM", 5000),
    "two carriers": shift_frequency(generate_signal("QPSK", 9000, sps=8), 0.2)
    + generate_signal("BPSK", 9000, 1, 0.05, sps=8),
    "modulation change": np.concatenate(
        [
            generate_signal("QPSK", 3000),
            generate_signal("16QAM", 3000),
            0.1 * generate_signal("BPSK", 900),
        ]
    ),
}


def protect_on_device(samples, device_name, **settings):
    return Engine(Settings(device=device_name, steps=2, seed=0, **settings)).shield(samples)


def test_simulated_gpu_enforces_device_rules():
    with simulate_gpu() as counts:
        gpu_tensor = torch.ones(3).to("cuda")
        with pytest.raises(RuntimeError, match="two devices"):
            gpu_tensor + torch.ones(3)
        with pytest.raises(TypeError):
            gpu_tensor.numpy()
        assert (gpu_tensor * 2).cpu().numpy().sum() == 2 * float(gpu_tensor.sum())
    assert counts == {"uploads": 1, "read-backs": 2}


@pytest.mark.float32
@pytest.mark.parametrize(
    ("signal_name", "settings"),
    [
        *(("linear", {"method": method}) for method in METHODS),
        *((name, {}) for name in SIGNALS),
        *((name, {"psr_db": -15}) for name in ("FSK", "OFDM", "two carriers", "modulation change")),
        *((name, {"disguise": "64QAM"}) for name in ("off centre, fractional", "OFDM")),
        ("linear", {"transparent": True, "sps": 2}),
        ("linear", {"samp_rate": 1, "bandwidth": 0.5, "max_loss_db": 2, "cam_weight": 0.5}),
    ],
    ids=str,
)
def test_gpu_psr_matches_cpu_psr(signal_name, settings):
    clean = SIGNALS[signal_name]
    with simulate_gpu() as counts:
        sent = protect_on_device(clean, "cuda", **settings)
    assert counts["uploads"]
    assert compute_psr_db(clean, sent) == pytest.approx(
        compute_psr_db(clean, protect_on_device(clean, "cpu", **settings)), abs=0.5
    )


@pytest.mark.parametrize(
    ("settings", "max_upload_count", "max_read_back_count"),
    [
        ({"method": "feedforward"}, 1, 1),
        ({"disguise": "16QAM"}, 1, 1),
        ({"method": "dc-pgd-link"}, 6, 13),
        ({"method": "dc-pgd"}, 4, 5),
    ],
    ids=str,
)
def test_transfer_count_per_batch_is_bounded(settings, max_upload_count, max_read_back_count):
    clean = generate_signal("QPSK", 3 * 8192).reshape(3, -1)
    with simulate_gpu() as counts:
        engine = Engine(Settings(device="cuda", steps=2, **settings))
        engine.push(clean[:2].ravel())
        counts.clear()
        engine.push(clean[2])
    assert 0 < counts["uploads"] <= max_upload_count
    assert 0 < counts["read-backs"] <= max_read_back_count


def test_gpu_classifier_accepts_cpu_frames():
    with simulate_gpu():
        assert load_model("vgg").tuned("cuda").names(generate_signal("BPSK", 1024)[None]) == [
            "BPSK"
        ]


@pytest.mark.parametrize(
    "options",
    [
        "--architecture vgg --width 4 --steps 2 --batch-size 8",
        "--architecture feedforward --width 4 --steps 2 --batch-size 6 --model vgg",
    ],
)
def test_trainer_runs_on_gpu(advshield, options):
    with simulate_gpu() as counts:
        advshield("train", "out.safetensors", "--device", "cuda", *options.split())
    assert counts["uploads"]


@contextlib.contextmanager
def patch_gpu_without_kernels():
    def raise_kernel_error(*args, **kwargs):
        warnings.warn("GTX 1080 with CUDA capability sm_61 is not compatible\nmore", stacklevel=1)
        raise RuntimeError("no kernel image is available")

    device.find_gpu_error.cache_clear()
    with (
        mock.patch.object(torch.cuda, "device_count", return_value=1),
        mock.patch("torch.ones", raise_kernel_error),
    ):
        yield
    device.find_gpu_error.cache_clear()


def test_gpu_without_kernels_is_rejected():
    with patch_gpu_without_kernels():
        with pytest.warns(UserWarning, match=r"using the CPU.*sm_61 is not compatible\).*doctor"):
            assert device.select_device("auto").type == "cpu"
        with pytest.raises(InputError, match=r"sm_61.*use cpu, or see `advshield doctor`"):
            device.select_device("cuda")


def test_bfloat16_support_is_queried_per_device():
    with mock.patch.object(
        torch.cuda, "get_device_capability", lambda d: [(7, 0), (8, 6)][d.index]
    ):
        dtypes = [device.get_fastest_dtype(torch.device("cuda", n)) for n in (0, 1)]
    assert dtypes == [torch.float32, torch.bfloat16]


def test_graph_captures_are_serialised():
    active_captures, concurrency_counts = [], []

    @contextlib.contextmanager
    def record_capture(*args, **kwargs):
        active_captures.append(None)
        time.sleep(0.02)
        concurrency_counts.append(len(active_captures))
        yield
        active_captures.pop()

    mocks = {name: mock.MagicMock() for name in ("Stream", "CUDAGraph", "stream", "current_stream")}
    with (
        mock.patch.multiple(torch.cuda, graph=record_capture, **mocks),
        mock.patch.object(torch._C, "_cuda_clearCublasWorkspaces", create=True),
    ):
        threads = [
            threading.Thread(target=CudaGraph(abs)._record_graph, args=[[1]]) for _ in range(3)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert concurrency_counts == [1, 1, 1]
