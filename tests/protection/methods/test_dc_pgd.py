"""DC-PGD against a direct implementation of the paper's Algorithm 1, and pytorch-grad-cam."""

import numpy as np
import pytest
import torch
from gnuradio.advshield import Classifier, Engine, InputError, Settings
from gnuradio.advshield.evaluation.explanation import explain_frame
from gnuradio.advshield.models import classifier as classifier_module
from gnuradio.advshield.models.int8 import has_int8_kernels
from gnuradio.advshield.protection.gradients.gradcam import (
    CamLoss,
    compute_heat_map,
    compute_logits_and_cam,
)
from gnuradio.advshield.protection.gradients.loss import compute_wrong_log_odds
from gnuradio.advshield.protection.paper.dc_pgd import compute_time_mask
from gnuradio.advshield.signals.modulations import get_scoring_class
from pytorch_grad_cam import GradCAM, GradCAMPlusPlus, LayerCAM
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget
from reference_signals import compute_power, generate_noise, generate_signal, push_and_flush
from torch import nn

PAPER_SETTINGS = {
    "samp_rate": 200e3,
    "bandwidth": 135e3,
    "method": "dc-pgd",
    "device": "cpu",
    "max_evm_db": 0,
}


def generate_noisy_frames(name, frame_count):
    samples = generate_signal(name, 1024 * frame_count, amplitude=1) + 0.126 * generate_noise(
        1024 * frame_count
    )
    rows = samples.reshape(frame_count, 1024)
    return torch.from_numpy(rows / np.sqrt(compute_power(rows))[:, None]).to(torch.complex64)


def to_iq_planes(frames):
    frames = frames / frames.abs().square().mean(1, keepdim=True).sqrt()
    return torch.stack([frames.real, frames.imag], 1)[:, :, None]


def apply_band_filter(frames):
    """Apply the paper's filter h: a brick-wall low-pass of 135 kHz at 200 kS/s."""
    return torch.fft.ifft(torch.fft.fft(frames) * (torch.fft.fftfreq(1024).abs() <= 0.675 / 2))


def compute_reference_heat_map(network, frames, label, cam_class=GradCAM):
    with cam_class(network, [network.features[-1]]) as cam:
        return torch.from_numpy(
            cam(to_iq_planes(frames), [ClassifierOutputTarget(label)] * len(frames))
        )[:, 0]


def compute_unshifted_grad_cam(network, frames, label):
    """Return pytorch-grad-cam's map divided by its maximum, without subtracting its minimum."""
    with GradCAM(network, [network.features[-1]]) as cam:
        cam(to_iq_planes(frames), targets := [ClassifierOutputTarget(label)] * len(frames))
        (activations,), (gradients,) = (
            cam.activations_and_grads.activations,
            cam.activations_and_grads.gradients,
        )
        raw_map = cam.get_cam_image(
            None, None, targets, np.asarray(activations), np.asarray(gradients)
        )
    heat_map = torch.nn.functional.interpolate(
        torch.from_numpy(raw_map).relu(), 1024, mode="linear"
    )[:, 0]
    return (heat_map / heat_map.amax(1, keepdim=True)).nan_to_num(1)


def run_algorithm_1(network, s, y, epsilon, n=10):
    """Return the adversarial frames for frames `s` of class `y`, in the paper's notation."""
    beta, s_t = epsilon / n, apply_band_filter(s)
    for _ in range(n):
        s_t.requires_grad_()
        logits = network(to_iq_planes(s_t)).double()
        loss = torch.nn.functional.cross_entropy(logits, torch.full((len(s),), y))
        constrained = apply_band_filter(torch.autograd.grad(loss, s_t)[0])
        s_t = s_t.detach() + beta * torch.complex(constrained.real.sign(), constrained.imag.sign())
    return s_t


def compute_cosine_similarity(first, second):
    return ((first * second.conj()).real.sum(1) / first.norm(dim=1) / second.norm(dim=1)).numpy()


def compute_perturbation(frames, **settings):
    shielded = push_and_flush(Engine(Settings(**PAPER_SETTINGS | settings)), frames.ravel().numpy())
    return torch.from_numpy(shielded).view_as(frames) - frames


@pytest.mark.float32
@pytest.mark.parametrize("name", ["8PSK", "16QAM", "4FSK"])
def test_engine_matches_algorithm_1_and_equation_5(resnet, name):
    s, y = generate_noisy_frames(name, 4), resnet.classes.index(name)
    delta_f = run_algorithm_1(resnet.network, s, y, epsilon=0.1 / 2**0.5) - apply_band_filter(s)
    expected = delta_f * (
        compute_unshifted_grad_cam(resnet.network, apply_band_filter(s), y) >= 0.6
    )
    delta = compute_perturbation(s, modulation=name)
    # Rounding can flip a gradient's sign, which changes the later steps.
    assert compute_cosine_similarity(delta, expected).min() > 0.95
    np.testing.assert_allclose(compute_power(delta.numpy()), 0.01, rtol=0.01)


@pytest.mark.skipif(not has_int8_kernels(), reason="int8 needs a CPU with AVX2")
def test_int8_descent_keeps_time_mask_and_loss_increase(resnet):
    frames = torch.cat([generate_noisy_frames(name, 6) for name in ("8PSK", "16QAM", "4FSK")])
    clean_logits = resnet.compute_logits(apply_band_filter(frames))
    true_class_mask = resnet.get_equivalence_mask(clean_logits.argmax(1))
    # Only the default model, given by name, is quantised.
    int8_delta, float_delta = (
        compute_perturbation(frames, model=model) for model in ("resnet18", resnet)
    )
    int8_increase, float_increase = (
        compute_wrong_log_odds(
            resnet.compute_logits(apply_band_filter(frames + delta)), true_class_mask
        ).mean()
        - compute_wrong_log_odds(clean_logits, true_class_mask).mean()
        for delta in (int8_delta, float_delta)
    )
    assert not torch.equal(int8_delta, float_delta)
    assert ((int8_delta != 0) != (float_delta != 0)).float().mean() < 0.02
    assert int8_increase > 0.95 * float_increase


@pytest.mark.parametrize("name", ["QPSK", "64QAM", "FM"])
def test_heat_map_matches_grad_cam(resnet, name):
    frames, label = generate_noisy_frames(name, 8), resnet.classes.index(name)
    loss = CamLoss(resnet.tuned("cpu", torch.float32), torch.full((8,), label), "gradcam")
    loss(frames.clone().requires_grad_())
    expected = compute_unshifted_grad_cam(resnet.network, frames, label)
    torch.testing.assert_close(loss.heat, expected, atol=0.03, rtol=0)
    assert (compute_time_mask(loss.heat, Settings()) != (expected >= 0.6)).float().mean() < 0.01


def test_zero_heat_map_masks_nothing():
    features = torch.ones(1, 4, 1, 32, requires_grad=True)
    logits = -features.mean((2, 3))
    assert compute_time_mask(
        compute_heat_map([features], logits, torch.tensor([0]), 1024), Settings()
    ).all()


@pytest.mark.both_precisions
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_dc_pgd_changes_more_labels_than_noise(resnet, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    frames = torch.cat(
        [generate_noisy_frames(name, 6) for name in ("8PSK", "16QAM", "32QAM", "4FSK", "8PAM")]
    )
    clean_labels = np.array(resnet.names(apply_band_filter(frames)))
    noisy = frames + 0.1 * torch.from_numpy(generate_noise(frames.numel(), 9)).view_as(frames)
    shielded = frames + compute_perturbation(frames, device=device)
    noise_error_rate, shield_error_rate = (
        np.mean(resnet.names(apply_band_filter(x)) != clean_labels) for x in (noisy, shielded)
    )
    assert noise_error_rate < 0.25
    assert shield_error_rate > 0.6


@pytest.mark.float32
def test_min_mask_share_reaches_pgd_fooling_rate(resnet):
    frames = torch.cat(
        [generate_noisy_frames(name, 8) for name in ("QPSK", "8PSK", "16QAM", "2FSK", "4PAM")]
    )
    clean_labels = np.array(
        [get_scoring_class(name) for name in resnet.names(apply_band_filter(frames))]
    )

    def measure_fooling_rate(**settings):
        delta = compute_perturbation(frames, **settings)
        # Steps may cancel in a few samples.
        assert (delta != 0).float().mean(1).min() >= settings.get("min_mask_share", 0) - 0.05
        return np.mean(
            [get_scoring_class(name) for name in resnet.names(apply_band_filter(frames + delta))]
            != clean_labels
        )

    low_psr_rate, high_psr_rate = (
        measure_fooling_rate(min_mask_share=0.75, psr_db=budget_db) for budget_db in (-20, -10)
    )
    assert round(measure_fooling_rate(method="pgd") - low_psr_rate, 3) <= 0.1
    assert high_psr_rate > max(low_psr_rate, 0.85)


class AttentionNetwork(nn.Module):
    """A network whose last two convolutions are a small residual branch and a channel gate."""

    def __init__(self):
        super().__init__()
        self.first, self.main = nn.Conv1d(2, 8, 5), nn.Conv1d(8, 8, 5)
        self.side, self.gate, self.head = nn.Conv1d(8, 8, 1), nn.Conv1d(8, 8, 1), nn.Linear(8, 3)

    def forward(self, iq_components):
        x = self.main(self.first(iq_components).relu_()).relu_()
        x = (x + 0.05 * self.side(x)) * self.gate(x.mean(2, keepdim=True)).sigmoid()
        return self.head(x.mean(2))


def test_external_model_cam_layer_is_on_main_path():
    def create_classifier(**options):
        torch.manual_seed(0)
        return Classifier.from_module(
            AttentionNetwork(), classes=["a", "b", "c"], frame_len=1024, **options
        )

    frames = generate_noisy_frames("QPSK", 3)
    for model, layer in (
        (create_classifier(), "main"),
        (create_classifier(cam_layer="first"), "first"),
    ):
        assert explain_frame(frames[0].numpy(), Settings(model=model)).layer == layer
        native_map, library_map = (
            compute_logits_and_cam(model.tuned("cpu"), frames, lambda x: x.argmax(1), cam)[2]
            for cam in ("gradcam", "GradCAM++")
        )
        assert native_map.shape == library_map.shape == frames.shape
        assert native_map.std() > 0.05
    with pytest.raises(InputError, match="its convolutions are first, main, side, gate"):
        create_classifier(cam_layer="last")


def test_bfloat16_perturbation_correlates_with_float32(resnet, monkeypatch):
    frames, deltas = generate_noisy_frames("16QAM", 2), []
    for dtype in (torch.float32, torch.bfloat16):
        monkeypatch.setattr(
            classifier_module, "get_fastest_dtype", lambda device, dtype=dtype: dtype
        )
        deltas.append(compute_perturbation(frames, steps=1))
    assert compute_cosine_similarity(*deltas).min() > 0.8


@pytest.mark.float32
@pytest.mark.parametrize(
    ("cam", "cam_class"), [("gradcam++", GradCAMPlusPlus), ("layercam", LayerCAM)]
)
def test_cam_and_threshold_settings_select_time_mask(resnet, cam, cam_class):
    frames = generate_noisy_frames("16QAM", 2)
    heat_map = compute_reference_heat_map(
        resnet.network, apply_band_filter(frames), resnet.classes.index("16QAM"), cam_class
    )
    delta = compute_perturbation(frames, modulation="16QAM", cam=cam, mask_threshold=0.4, steps=1)
    assert ((delta != 0) != (heat_map >= 0.4)).float().mean() < 0.01
