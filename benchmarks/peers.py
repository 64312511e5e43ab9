"""Print the reference rates for shield.py as JSON, in samples per second.

Torch is imported before the package, so it keeps its default OpenMP settings.
"""

import json
import sys
import time

import foolbox
import torch
from gnuradio import advshield
from gnuradio.advshield.models.device import get_fastest_dtype
from pytorch_grad_cam import GradCAM
from timing import Clock, generate_test_signal, measure_call_rate
from torch.utils.flop_counter import FlopCounterMode

SAMPLES, FLOAT32_MODEL = generate_test_signal(1 << 18), advshield.load_model("resnet18")


def make_input_planes(frame_count: int) -> torch.Tensor:
    return FLOAT32_MODEL.prepare_input(
        torch.from_numpy(SAMPLES[: frame_count * 1024]).view(frame_count, -1)
    ).contiguous()


def measure_attack_rate(frame_count: int, clock: Clock = time.perf_counter) -> float:
    """Return the rate of ten Foolbox PGD steps and one Grad-CAM mask, in float32."""
    network, planes = FLOAT32_MODEL.network, make_input_planes(frame_count)
    target, attack = foolbox.PyTorchModel(network, (-99, 99), "cpu"), foolbox.attacks.PGD(steps=10)
    labels = network(planes).argmax(1)

    def run_attack() -> torch.Tensor:
        delta = attack.run(target, planes, labels, epsilon=0.07) - planes
        with GradCAM(network, [network.features[-1]]) as cam:
            return delta * torch.from_numpy(cam(planes, None) >= 0.6)[:, None]

    return measure_call_rate(run_attack, frame_count * 1024, clock=clock)


def estimate_max_forward_rate() -> float:
    """Return the rate of a ResNet18 forward pass at this host's peak convolution FLOP/s."""
    dtype, layout = get_fastest_dtype(torch.device("cpu")), torch.channels_last
    inputs, weights = (
        torch.randn(size, 256, 1, length).to(dtype, memory_format=layout)
        for size, length in ((64, 64), (256, 3))
    )
    flops = measure_call_rate(
        lambda: torch.conv2d(inputs, weights), 2 * 64 * 62 * weights.numel(), 1
    )
    with FlopCounterMode(display=False) as counter:
        FLOAT32_MODEL.network(make_input_planes(64))
    host = f"{dtype}, {torch.get_num_threads()} threads, {flops / 1e9:.0f} GFLOP/s at best"
    print(host, file=sys.stderr)
    return flops * 65536 / counter.get_total_flops()


@torch.no_grad()
def measure_inference_rate(clock: Clock = time.perf_counter) -> float:
    """Return the rate of the classifier alone, in float32."""
    planes = make_input_planes(64)
    return measure_call_rate(lambda: FLOAT32_MODEL.network(planes), 65536, clock=clock)


if __name__ == "__main__":
    rates = {"one": measure_attack_rate(1), "many": measure_attack_rate(64)}
    print(
        json.dumps(
            rates | {"plain": measure_inference_rate(), "limit": estimate_max_forward_rate()}
        )
    )
