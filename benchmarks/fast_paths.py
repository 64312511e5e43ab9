"""The hand-written forms of the default network, against what libraries offer for the same weights.

Run it with OMP_NUM_THREADS=1 on a shared host. `--onnxruntime` needs that package.
"""

from gnuradio import advshield  # isort: skip  sets OpenMP's options before torch loads

import argparse
import copy
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import torch
from gnuradio.advshield.models.classifier import load_int8_model
from gnuradio.advshield.models.fused import apply_linear
from timing import generate_test_signal, measure_call_rate, measure_median_rates, print_rate
from torch import Tensor, nn

Network = Callable[[Tensor], Tensor]
FRAME_LEN, FRAME_COUNTS = 1024, (64, 4)
REFERENCE_NAME = "torch"


def create_onnxruntime_networks(network: nn.Module, planes: Tensor) -> dict[str, Network]:
    """Return ONNX Runtime's float32 and int8 forms of `network`. They have no gradients."""
    import onnxruntime
    from onnxruntime import quantization

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")

    def load_session(path: Path) -> Network:
        session = onnxruntime.InferenceSession(path, options)
        return lambda planes: session.run(None, {"planes": planes.contiguous().numpy()})[0]

    with tempfile.TemporaryDirectory() as directory:
        float_path, int8_path = Path(directory, "float32.onnx"), Path(directory, "int8.onnx")
        export_options = {"input_names": ["planes"], "dynamic_shapes": [{0: "frames"}]}
        torch.onnx.export(network, (planes,), float_path, verbose=False, **export_options)
        batches = iter([{"planes": planes.contiguous().numpy()}, None])
        quantization.quantize_static(
            float_path,
            int8_path,
            SimpleNamespace(get_next=batches.__next__),
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
        )
        return {
            "ONNX Runtime, float32": load_session(float_path),
            "ONNX Runtime, int8": load_session(int8_path),
        }


def run_forward(network: Network, planes: Tensor) -> None:
    with torch.no_grad():
        network(planes)


def run_backward(network: Network, planes: Tensor) -> None:
    planes = planes.detach().requires_grad_()
    torch.autograd.grad(network(planes)[:, 0].sum(), planes)


def print_comparison(title: str, calls: dict[str, Callable[[], object]], sample_count: int) -> None:
    """Print the rate of each of `calls` on `sample_count` samples, relative to torch's."""
    # With one thread, CPU time excludes the load of other processes.
    clock = time.process_time if torch.get_num_threads() == 1 else time.perf_counter
    jobs = {
        name: partial(measure_call_rate, call, sample_count, 0.1, clock)
        for name, call in calls.items()
    }
    rates = measure_median_rates(jobs)
    for name, rate in rates.items():
        print_rate(f"{title}: {name}", rate, rates[REFERENCE_NAME], REFERENCE_NAME)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--onnxruntime", action="store_true")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    plain_model = advshield.load_model()
    fused_model = plain_model.tuned("cpu")
    frames = torch.from_numpy(generate_test_signal(FRAME_COUNTS[0] * FRAME_LEN)).view(-1, FRAME_LEN)
    float32_planes, native_planes = (
        model.prepare_input(frames) for model in (plain_model, fused_model)
    )
    folded_network = copy.deepcopy(fused_model.network)  # a copy uses torch's own layers
    cases: dict[str, tuple[Network, Tensor]] = {
        REFERENCE_NAME: (folded_network, native_planes),
        "fused.py": (fused_model.network, native_planes),
    }
    if int8_model := load_int8_model("resnet18", torch.device("cpu")):
        cases["int8.py"] = int8_model.network, float32_planes
    forward_cases = dict(cases)
    if args.onnxruntime:
        networks = create_onnxruntime_networks(plain_model.network, float32_planes)
        forward_cases |= {name: (network, float32_planes) for name, network in networks.items()}

    for frame_count in FRAME_COUNTS:
        for title, run_pass, pass_cases in (
            ("forward", run_forward, forward_cases),
            ("with gradient", run_backward, cases),
        ):
            calls = {
                name: partial(run_pass, network, planes[:frame_count])
                for name, (network, planes) in pass_cases.items()
            }
            print_comparison(f"{frame_count} frames, {title}", calls, frame_count * FRAME_LEN)
    rows, weight, bias = (
        torch.randn(shape, dtype=native_planes.dtype) for shape in ((1 << 15, 32), (32, 32), (32,))
    )
    linear_calls = {
        REFERENCE_NAME: lambda: nn.functional.linear(rows, weight, bias).relu_(),
        "fused.py": partial(apply_linear, rows, weight, bias, relu=True),
    }
    with torch.no_grad():
        print_comparison("a linear layer and a ReLU", linear_calls, len(rows))


if __name__ == "__main__":
    main()
