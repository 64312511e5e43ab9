import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from gnuradio.advshield import load_model
from gnuradio.advshield.cli import main
from gnuradio.advshield.files.datasets.generated import make_synthetic_dataset
from gnuradio.advshield.models import store
from gnuradio.advshield.models.classifier import create_model
from gnuradio.advshield.training import paper_recipe, standard_layouts
from gnuradio.advshield.training.data_loader import DataLoader
from gnuradio.advshield.training.eavesdropper import add_classes
from gnuradio.advshield.training.muon import orthogonalise_matrix
from reference_signals import compute_out_of_band_fraction, generate_signal

SMALL_MODEL_ARGS = ("--architecture", "vgg", "--width", 8, "--batch-size", 16)
PAPER_RECIPE_ARGS = (
    "train",
    "m.safetensors",
    *SMALL_MODEL_ARGS,
    "--recipe",
    "paper",
    "--dataset",
    "set.sigmf-meta",
)


@pytest.fixture
def dataset_file(advshield):
    classes = ("--modulation", "BPSK,FM,AM-USB", "--snr", 15)
    advshield("generate", "set.sigmf-meta", *classes, "--samples", 100 * 1024)


def test_train_accuracy_exceeds_chance(advshield):
    options = ("--architecture", "vgg", "--width", 16, "--steps", 120, "--batch-size", 32)
    assert advshield("train", "m.safetensors", *options)["accuracy"] > 0.2  # chance is 0.03
    model = load_model("m.safetensors")
    assert (model.frame_len, len(model.classes)) == (1024, 34)
    assert list(model.classes) == json.loads(store.read_metadata("m.safetensors")["classes"])


def test_continued_model_gains_added_class(advshield):
    options = ("--from", "vgg", "--add-class", "oqpsk", "--steps", 2, "--batch-size", 4)
    advshield("train", "m.safetensors", *options)
    assert load_model("m.safetensors").classes == (*load_model("vgg").classes, "OQPSK")
    assert store.read_metadata("m.safetensors")["command"].endswith("--add-class oqpsk")


def test_added_classes_change_no_prediction():
    frames = generate_signal("16QAM").reshape(-1, 1024)
    expected_names = load_model("cldnn").names(frames)
    model = add_classes(load_model("cldnn"), ["qpsk", "LoRa", "LoRa"])
    assert model.classes == (*load_model("cldnn").classes, "LoRa")
    assert model.probabilities(frames).shape == (8, len(model.classes))
    assert model.names(frames) == expected_names


@pytest.mark.parametrize("seed", range(8))
def test_standard_ofdm_layout_fills_its_bandwidth(seed):
    rng = np.random.default_rng(seed)
    samples, bandwidth = standard_layouts.generate_ofdm(rng, 20_000, 0.5, np.array([1, -1]))
    assert len(samples) >= 20_000
    assert 0.45 < bandwidth <= 0.5
    assert compute_out_of_band_fraction(samples, 1.05 * bandwidth) < 0.02
    assert compute_out_of_band_fraction(samples, 0.5 * bandwidth) > 0.2


def test_muon_orthogonalisation_keeps_singular_vectors():
    matrix = torch.randn(48, 24, generator=torch.Generator().manual_seed(0)) * torch.arange(1, 25)
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    inner = left.T @ orthogonalise_matrix(matrix).float() @ right.T
    torch.testing.assert_close(inner, torch.eye(24), atol=0.35, rtol=0)


@pytest.mark.usefixtures("dataset_file")
def test_paper_recipe_reports_confusion_matrix_and_plot(advshield):
    report = advshield(*PAPER_RECIPE_ARGS, "--epochs", 12)
    assert report["classes"] == ["AM-USB", "BPSK", "FM"]
    assert np.sum(report["confusion"]) == 100  # 5 parts in 15
    assert np.trace(report["confusion"]) / 100 == report["accuracy"] > 0.9
    assert report["accuracy_by_snr"] == [[15, report["accuracy"]]]
    assert sorted(p.name for p in Path().glob("m*")) == ["m-accuracy.png", "m.safetensors"]


def test_early_stopping_restores_best_epoch(monkeypatch):
    dataset = make_synthetic_dataset(["BPSK", "FM"], 128)
    model = create_model({"architecture": "vgg", "width": 4}, dataset.classes, 128)
    losses, biases = iter([5, 3, 4, 2, 2.5, 2.1, 9, 0]), []

    def get_validation_loss(*_):
        biases.append(model.network.head.bias.detach().clone())
        return next(losses)

    monkeypatch.setattr(paper_recipe, "_compute_validation_loss", get_validation_loss)
    history = paper_recipe.train_by_epochs(model, DataLoader(dataset, model, 8, 10, 16, 0), 200, 3)
    assert len(history) == 7
    assert torch.equal(model.network.head.bias, biases[3])
    assert not torch.equal(biases[3], biases[-1])


@pytest.mark.usefixtures("dataset_file")
def test_killed_run_resumes_with_same_losses(advshield, fork_server, capsys):
    args = [*map(str, PAPER_RECIPE_ARGS), "--epochs", "10"]
    command = "-m", "gnuradio.advshield", *args, "--checkpoint-every", 0
    with fork_server.start_python(*command) as process:  # the context's end kills it
        while "epoch 2:" not in process.read_output("stderr"):
            assert process.poll(0.005) is None
        time.sleep(0.02)
    assert not Path("m.safetensors").exists()
    assert main([*args, "--seed", "1"]) == 2
    assert "belongs to" in capsys.readouterr().err
    assert main([*args, "--json"]) == 0
    out, err = capsys.readouterr()
    assert "resuming" in err
    assert "epoch 1:" not in err
    uninterrupted_losses = advshield(*args)["validation_losses"]
    np.testing.assert_allclose(
        json.loads(out)["validation_losses"], uninterrupted_losses, rtol=0.02
    )


@pytest.mark.usefixtures("dataset_file")
def test_distributed_ranks_split_steps_and_match_weights(tmp_path):
    Path("job.py").write_text(
        "import os, sys, torch\n"
        "from gnuradio.advshield.cli import main\n"
        "from gnuradio.advshield.training.loop import TrainingLoop\n"
        "run = TrainingLoop.run_steps\n"
        "def run_and_save(loop, *args):\n"
        "    run(loop, *args)\n"
        "    torch.save((loop.step, loop._network.head.weight), 'rank' + os.environ['RANK'])\n"
        "TrainingLoop.run_steps = run_and_save\n"
        "sys.exit(main())\n"
    )
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={find_free_port()}"]
    args = [*map(str, PAPER_RECIPE_ARGS), "--epochs", "20", "--device", "cpu", "--json"]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    process = subprocess.run([*torchrun, "job.py", *args], env=env, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout)["accuracy"] > 0.9
    (steps, first), (_, second) = (torch.load(tmp_path / f"rank{n}") for n in (0, 1))
    assert steps == 20 * 160 // (2 * 16)
    assert torch.equal(first, second)


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.mark.parametrize(
    ("args", "expected_message"),
    [
        (["m.pt"], ".safetensors"),
        (["no/m.safetensors"], "does not exist"),
        (["m.safetensors", "--architecture", "mlp"], "unknown architecture"),
        (["m.safetensors", "--from", "vgg", "--width", 8], "--from"),
        (["m.safetensors", "--model", "vgg"], "feedforward"),
        (["m.safetensors", "--add-class", "OQPSK"], "needs --from"),
        (["m.safetensors", "--from", "vgg", "--add-class", "LoRa"], "unknown modulation"),
        (["m.safetensors", "--steps", 0], "--steps"),
    ],
)
def test_train_invalid_arguments_are_rejected(run_failing_command, args, expected_message):
    assert expected_message in run_failing_command("train", *args)
