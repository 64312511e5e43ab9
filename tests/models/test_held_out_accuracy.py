"""The held-out classifiers are about as accurate as `resnet18`, so that their verdicts count."""

import numpy as np
import pytest
import torch
from gnuradio.advshield import load_model
from gnuradio.advshield.evaluation.accuracy import match_labels
from gnuradio.advshield.models import HELD_OUT_MODELS
from gnuradio.advshield.signals.channels import make_torch_rng
from gnuradio.advshield.signals.link import InterceptLink
from gnuradio.advshield.signals.modulations import Modulator, Waveform, get_modulation_family

BASE_SEED = 1 << 42  # disjoint from the training seeds


def generate_frames(modulation, frames_per_sps):
    """Return RRC frames at 2, 3, 4 and 8 samples per symbol and 18 dB SNR, behind a brick wall."""
    rng, torch_rng = np.random.default_rng([BASE_SEED, *modulation.encode()]), make_torch_rng(0)
    frames = []
    for sps in (2, 3, 4, 8):
        waveform = Waveform(modulation, sps, "rrc")
        windows = torch.from_numpy(Modulator(waveform, rng, frames_per_sps).take(1280))
        frames.append(InterceptLink(band=waveform.band)(windows, 1024, torch_rng))
    return torch.cat(frames)


def measure_class_accuracies(frames_per_sps):
    """Return each model's merged accuracy on each digital class of `resnet18`."""
    frames_by_class = {
        name: generate_frames(name, frames_per_sps)
        for name in load_model("resnet18").classes
        if get_modulation_family(name) != "analog"
    }
    accuracies = {}
    for model_name in ("resnet18", *HELD_OUT_MODELS):
        model = load_model(model_name).tuned("cpu", torch.float32)
        accuracies[model_name] = np.array(
            [match_labels(model.names(x), name).mean() for name, x in frames_by_class.items()]
        )
    return accuracies


def test_accuracy_is_close_to_resnet18_on_every_digital_class():
    accuracies = measure_class_accuracies(20)
    for name in HELD_OUT_MODELS:
        deficits = accuracies["resnet18"] - accuracies[name]
        assert deficits.mean() <= 0.05
        assert deficits.max() <= 0.15


@pytest.mark.parametrize("name", HELD_OUT_MODELS)
def test_oqpsk_is_distinguished_from_qpsk(name):
    assert load_model(name).names(generate_frames("OQPSK", 8)).count("OQPSK") >= 30
    assert "OQPSK" not in load_model(name).names(generate_frames("QPSK", 8))
