"""Tests of the fused and int8 networks against their unoptimised float32 definitions."""

import numpy as np
import pytest
import torch
from gnuradio.advshield.evaluation.accuracy import match_labels
from gnuradio.advshield.files.datasets.dataset import TEST
from gnuradio.advshield.files.datasets.generated import make_synthetic_dataset
from gnuradio.advshield.models.architectures import ARCHITECTURES
from gnuradio.advshield.models.classifier import Classifier, load_int8_model, load_labelling_model
from gnuradio.advshield.models.fused import FusedConv
from gnuradio.advshield.models.int8 import QuantisedConv, QuantisedTensor, has_int8_kernels
from reference_signals import generate_noise, generate_signal

requires_int8 = pytest.mark.skipif(not has_int8_kernels(), reason="int8 needs a CPU with AVX2")


@pytest.mark.parametrize("length", [64, 67])
@pytest.mark.parametrize(("kernel", "stride"), [(1, 1), (1, 2), (3, 2), (4, 4), (7, 1), (13, 2)])
def test_fused_conv_matches_reference_output_and_gradients(kernel, stride, length):
    torch.manual_seed(0)
    reference = torch.nn.Conv2d(6, 8, (1, kernel), (1, stride), (0, (kernel - stride + 1) // 2))
    planes = torch.randn(3, 6, 1, length).to(memory_format=torch.channels_last).requires_grad_()
    residual, output_gradient = (
        torch.randn_like(reference(planes)).requires_grad_() for _ in range(2)
    )
    outputs = FusedConv(reference)(planes, residual, True), (reference(planes) + residual).relu()
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(
        *(torch.autograd.grad(y, (planes, residual), output_gradient) for y in outputs)
    )


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_tuned_architecture_keeps_input_gradient(name):
    torch.manual_seed(0)
    reference = Classifier(ARCHITECTURES[name](3, 8).eval(), ("a", "b", "c"))
    frames = (
        torch.from_numpy(generate_signal("32QAM", 2048) + 0.03 * generate_noise(2048))
        .view(2, -1)
        .requires_grad_()
    )
    expected, tuned = (
        torch.autograd.grad(model.compute_logits(frames)[:, 0].sum(), frames)[0]
        for model in (reference, reference.tuned("cpu", torch.float32))
    )
    assert (tuned - expected).norm() < 0.02 * expected.norm()


@requires_int8
def test_int8_convolution_does_not_saturate_at_extreme_values():
    """Without VNNI, full-range weights would overflow the int16 sum of two products."""
    planes = QuantisedTensor(torch.full((1, 32, 1, 8), 255, dtype=torch.uint8), 1 / 255)
    convolve = QuantisedConv(torch.ones(16, 32, 1, 1), None, 0, 1, lambda output: 64.0)
    torch.testing.assert_close(
        convolve(planes, relu=True).dequantise(), torch.full((1, 16, 1, 8), 32.0), atol=0.3, rtol=0
    )


@requires_int8
@pytest.mark.parametrize("name", ["QPSK", "64QAM", "4FSK", "FM"])
def test_int8_input_gradient_matches_float32_at_any_loss_scale(resnet, name):
    frames = torch.from_numpy(generate_signal(name, 4096, amplitude=1) + 0.1 * generate_noise(4096))
    frames = frames.view(4, -1).requires_grad_()
    loss_scales = torch.tensor([1e-6, 1.0, 1e6, 0.0])

    def compute_gradient(model):
        scores = model.compute_logits(frames)[:, resnet.classes.index(name)]
        return torch.view_as_real(torch.autograd.grad(scores @ loss_scales, frames)[0]).flatten(1)

    expected = compute_gradient(resnet)
    actual = compute_gradient(load_int8_model("resnet18", torch.device("cpu")))
    assert ((actual - expected).norm(dim=1) <= 0.6 * expected.norm(dim=1)).all()


def test_only_default_model_on_cpu_is_quantised(resnet):
    assert load_int8_model("resnet18", torch.device("cuda")) is None
    assert load_int8_model("vgg", torch.device("cpu")) is None
    assert load_int8_model(resnet, torch.device("cpu")) is None


@requires_int8
def test_int8_accuracy_is_within_1_point_of_float32(resnet):
    dataset = make_synthetic_dataset()
    rows = dataset.select_rows(TEST, 18, max_row_count=1300)
    frames = np.concatenate(list(dataset.iterate_frames(rows)))
    true_labels = np.array(dataset.classes)[dataset.labels[rows]]
    int8_accuracy, float32_accuracy = (
        match_labels(model.names(frames), true_labels).mean()
        for model in (load_labelling_model("resnet18", "cpu"), resnet)
    )
    assert int8_accuracy >= float32_accuracy - 0.01
