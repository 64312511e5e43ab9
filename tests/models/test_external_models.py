"""Tests of an external classifier: 128-sample frames, 2-D convolutions, custom names and scale."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from gnuradio import advshield as module
from gnuradio import gr
from gnuradio.advshield import Classifier, InputError, load_model, protect
from gnuradio.advshield.protection.methods import METHODS
from graphs import create_source
from pytorch_grad_cam import GradCAM
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget
from reference_signals import compute_psr_db, generate_noise, generate_signal
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore")  # the exporter's
INTERFACE = {
    "classes": ["QAM16", "qpsk", "WBFM"],
    "layout": "N1CL",
    "normalisation": "energy",
    "scale": 8.0,
    "output": "probabilities",
}


def generate_frames(name, count, seed=0):
    samples = generate_signal(name, 128 * count, seed, amplitude=1) + 0.1 * generate_noise(
        128 * count, seed
    )
    phase_rotations = np.exp(2j * np.pi * np.random.default_rng(seed).random((count, 1)))
    return (samples.reshape(count, 128) * phase_rotations).astype(np.complex64)


def format_training_input(frames):
    frames = 8 * frames / np.linalg.norm(frames, axis=1, keepdims=True)
    return torch.from_numpy(np.stack([frames.real, frames.imag], 1)[:, None])


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    layers = [
        nn.Conv2d(1, 32, (2, 3)),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.Conv2d(32, 16, 1),
        nn.ReLU(),
    ]
    net = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 3))
    inputs = format_training_input(
        np.concatenate([generate_frames(name, 400, 1) for name in ("16QAM", "QPSK", "FM")])
    )
    labels, optimiser = (
        torch.arange(3).repeat_interleave(400),
        torch.optim.Adam(net.parameters(), 0.01),
    )
    for _ in range(300):
        rows = torch.randint(len(inputs), (48,))
        optimiser.zero_grad()
        nn.functional.cross_entropy(net(inputs[rows]), labels[rows]).backward()
        optimiser.step()
    return nn.Sequential(*net, nn.Softmax(1)).eval()


@pytest.fixture(scope="module")
def onnx_path(network, tmp_path_factory):
    path = tmp_path_factory.mktemp("onnx") / "mine.onnx"
    example = (format_training_input(generate_frames("FM", 2)),)
    options = {"dynamic_shapes": ({0: "frames"},), "verbose": False}
    if sys.version_info < (3, 11):  # its onnx2pytorch lacks later opsets
        options = {"dynamo": False, "opset_version": 17, "input_names": ["x"]}
        options["dynamic_axes"] = {"x": {0: "frames"}}
    torch.onnx.export(network, example, path, **options)
    path.with_suffix(".json").write_text(json.dumps(INTERFACE), "utf-8-sig")
    return path


@pytest.fixture(params=["module", "onnx", "onnx of one frame"])
def model(request, network, onnx_path, tmp_path):
    if request.param == "module":
        return Classifier.from_module(network, frame_len=128, **INTERFACE)
    if request.param == "onnx":
        return load_model(onnx_path)
    torch.onnx.export(
        network,
        (format_training_input(generate_frames("FM", 1)),),
        tmp_path / "one.onnx",
        dynamo=False,
    )
    (tmp_path / "one.json").write_text(json.dumps(INTERFACE))
    return load_model(tmp_path / "one.onnx")


def test_input_matches_training_format(model, network):
    frames = 1e-3 * generate_frames("QPSK", 8)
    expected = network(format_training_input(frames)).detach()
    torch.testing.assert_close(model.tuned().probabilities(frames), expected, atol=1e-4, rtol=0)
    assert (model.frame_len, model.resolve_class_name("16qam"), model.resolve_class_name("FM")) == (
        128,
        "QAM16",
        "WBFM",
    )


def test_dc_pgd_lowers_accuracy_more_than_noise(model):
    frames = generate_frames("QPSK", 24)
    options = {
        "model": model,
        "modulation": "QPSK",
        "psr_db": -15,
        "samp_rate": 1,
        "bandwidth": 0.675,
    }
    accuracy_by_method = {
        method: np.mean(np.array(model.names(protect(frames, method=method, **options))) == "qpsk")
        for method in ("noise", "dc-pgd")
    }
    assert accuracy_by_method["dc-pgd"] < accuracy_by_method["noise"] - 0.3


def test_mask_matches_pytorch_grad_cam(network):
    frames = generate_frames("QPSK", 4)
    logits = nn.Sequential(*network[:-1], nn.LogSoftmax(1))
    with GradCAM(logits, [network[3]]) as cam:
        heat_map = cam(format_training_input(frames), [ClassifierOutputTarget(1)] * 4)[:, 0]
    model = Classifier.from_module(network, frame_len=128, **INTERFACE)
    shielded = protect(
        frames, model=model, method="dc-pgd", modulation="QPSK", samp_rate=1, bandwidth=1
    )
    assert np.mean((shielded != frames) != (heat_map >= 0.6)) < 0.02


@pytest.mark.parametrize("method", METHODS)
def test_every_method_supports_onnx_model(onnx_path, method):
    clean = generate_signal("QPSK", 3000, sps=4)
    shielded = protect(clean, model=onnx_path, method=method, psr_db=-20, steps=2, cam_weight=0.5)
    assert -45 < compute_psr_db(clean, shielded) < -19.8


def test_onnx_model_runs_in_flowgraph(onnx_path):
    def measure_accuracy(enabled):
        graph, sink = gr.top_block(), module.amc_sink(str(onnx_path), modulation="QPSK")
        shield = module.shield(model=str(onnx_path), method="pgd", psr_db=-15, enabled=enabled)
        graph.connect(create_source(0.2 * generate_frames("QPSK", 40).ravel()), shield, sink)
        graph.run()
        assert sink.tally.to_report()["frames"] == 40
        return sink.tally.accuracy

    assert measure_accuracy(True) < 0.3 < 0.8 < measure_accuracy(False)


@pytest.mark.usefixtures("skip_profile_estimation")
def test_studies_support_onnx_model(advshield, onnx_path):
    report = advshield("evaluate", "paper", "--quick", "--model", onnx_path, "--steps", 1)
    assert report["clean"][0]["accuracy"]["rate"] > 0.6
    generate_signal("QPSK", 20000).tofile("a.cf32")
    options = ("--quick", "--method", "noise", "--eavesdropper", onnx_path, "--modulation", "QPSK")
    assert advshield("evaluate", "link", "a.cf32", *options)["rows"][0]["accuracy"]["clean"] > 0.6


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [
        (None, "state the model's interface"),
        ({"layout": "NLC1"}, "layout"),
        ({"classes": ["a", "b"]}, "2 classes"),
        ({"output": "logits"}, "gives probabilities"),
        ({"normalisation": "max"}, "unknown normalisation"),
        ({"lay_out": "NCL"}, "lay_out"),
    ],
)
def test_invalid_interface_is_rejected(onnx_path, tmp_path, change, expected_message):
    onnx.save(onnx.load(onnx_path), tmp_path / "m.onnx")
    if change:
        (tmp_path / "m.json").write_text(json.dumps(INTERFACE | change))
    with pytest.raises(InputError, match=expected_message):
        load_model(tmp_path / "m.onnx")


def test_nonstandard_operator_is_rejected(onnx_path, tmp_path):
    model = onnx.load(onnx_path)
    model.graph.node[0].op_type, model.graph.node[0].domain = "Load", "mine"
    model.opset_import.append(onnx.helper.make_opsetid("mine", 1))
    onnx.save(model, tmp_path / "m.onnx")
    with pytest.raises(InputError, match="operator 'Load'"):
        load_model(tmp_path / "m.onnx")
    Path(tmp_path / "m.onnx").write_bytes(b"not a model")
    with pytest.raises(InputError, match="not a valid ONNX"):
        load_model(tmp_path / "m.onnx")


def test_module_with_wrong_layout_is_rejected(network):
    with pytest.raises(InputError, match="check layout and frame_len"):
        Classifier.from_module(network, frame_len=128, **INTERFACE | {"layout": "NCL1"})
