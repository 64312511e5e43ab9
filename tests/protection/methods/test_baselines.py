"""FGSM and PGD against Foolbox, and MPA against an exhaustive search of classes and powers."""

import foolbox
import numpy as np
import pytest
import torch
from gnuradio.advshield import load_model, protect
from reference_signals import compute_power, compute_psr_db, generate_noise, generate_signal

pytestmark = pytest.mark.float32
SETTINGS = {"model": "vgg", "device": "cpu", "max_evm_db": 0}


def generate_noisy_frames(name, frame_count):
    rows = (
        generate_signal(name, 1024 * frame_count, amplitude=1)
        + 0.126 * generate_noise(1024 * frame_count)
    ).reshape(frame_count, -1)
    return (rows / np.sqrt(compute_power(rows))[:, None]).astype(np.complex64)


class RealInputAdapter(torch.nn.Module):
    def __init__(self, classifier):
        super().__init__()
        self.classifier = classifier

    def forward(self, iq_components):
        return self.classifier.compute_logits(torch.view_as_complex(iq_components)).double()


@pytest.mark.parametrize(
    ("settings", "attack"),
    [
        ({"method": "fgsm"}, foolbox.attacks.FGSM()),
        (
            {"method": "pgd"},
            foolbox.attacks.LinfPGD(rel_stepsize=0.25, steps=10, random_start=False),
        ),
        (
            {"method": "pgd", "steps": 4, "step_size": 0.7},
            foolbox.attacks.LinfPGD(rel_stepsize=0.7, steps=4, random_start=False),
        ),
    ],
)
def test_attack_matches_foolbox_at_equal_power(settings, attack):
    frames, model = generate_noisy_frames("16QAM", 4), load_model("vgg")
    iq_components, labels = (
        torch.view_as_real(torch.from_numpy(frames)),
        torch.full((4,), model.find_class_index("16QAM")),
    )
    target = foolbox.PyTorchModel(RealInputAdapter(model).eval(), (-100, 100), "cpu")
    expected = torch.view_as_complex(
        attack(target, iq_components, labels, epsilons=0.1 / 2**0.5)[1] - iq_components
    ).numpy()
    expected *= np.sqrt(0.01 / compute_power(expected))[:, None]
    actual = protect(frames, modulation="16QAM", **SETTINGS, **settings) - frames
    # Rounding can flip a gradient's sign, which changes PGD's later steps.
    assert compute_psr_db(expected, actual + 1e-9).max() < (
        -25 if settings["method"] == "fgsm" else -13
    )


def test_cw_causes_misclassification_with_less_power_than_pgd():
    frames, model = generate_noisy_frames("32QAM", 6), load_model("vgg")
    sent = protect(frames, method="cw", modulation="32QAM", **SETTINGS)
    assert compute_psr_db(frames, sent).max() < -21
    assert "32QAM" not in model.names(sent)


def test_mpa_matches_brute_force_search():
    model = load_model("vgg")
    frames = generate_noisy_frames("16QAM", 4)
    frames = frames[np.array(model.names(frames)) == "16QAM"][:2]
    sent = protect(frames, method="mpa", **SETTINGS)
    assert "16QAM" not in model.names(sent)
    amplitudes = torch.linspace(0.001, 0.1, 100)
    for frame, mpa_amplitude in zip(
        torch.from_numpy(frames), np.sqrt(compute_power(sent - frames)), strict=True
    ):
        min_amplitude = 0.1
        for target in set(range(len(model.classes))) - {model.find_class_index("16QAM")}:
            model_input = frame[None].clone().requires_grad_()
            loss = torch.nn.functional.cross_entropy(
                model.compute_logits(model_input), torch.tensor([target])
            )
            (gradient,) = torch.autograd.grad(loss, model_input)
            candidates = amplitudes[amplitudes <= min_amplitude]
            labels = model.names(
                frame - candidates[:, None] * gradient / gradient.abs().square().mean().sqrt()
            )
            min_amplitude = min(
                [
                    min_amplitude,
                    *(
                        float(amplitude)
                        for amplitude, label in zip(candidates, labels, strict=True)
                        if label != "16QAM"
                    ),
                ]
            )
        assert mpa_amplitude == pytest.approx(min_amplitude, abs=0.0012)
