"""Tests that files written by earlier releases still load. Never regenerate `written_by`.

`answers.npz` holds the outputs of that release's networks for the frames of `data`. Users write
`exported.onnx` and its interface, `exported.json`; the release wrote their entry in `answers.npz`.
"""

import csv
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from gnuradio import blocks, gr
from gnuradio.advshield import amc_sink, load_model, measure, protect
from gnuradio.advshield.blocks.companion.flowgraphs import BLOCK_DEFINITIONS_DIRECTORY
from gnuradio.advshield.cli import main
from gnuradio.advshield.files.datasets.layouts import open_dataset
from gnuradio.advshield.models.feedforward import load_feedforward
from graphs import create_source, get_samples, run_in_background, wait_until
from reference_modems import (
    count_decision_errors,
    demodulate_ofdm,
    demodulate_rrc,
    make_square_qam,
    modulate_ofdm,
    modulate_rrc,
)
from reference_signals import compute_psr_db, generate_signal
from scipy import signal

WRITTEN_BY = Path(__file__).with_name("written_by")
RELEASES = ["0.1.0", "0.2.0"]
QPSK = make_square_qam(4)
FEEDFORWARD_OPTIONS = "--architecture feedforward --batch-size 12 --model vgg"


@pytest.fixture(autouse=True, params=RELEASES)
def release(request, tmp_path, monkeypatch):
    """Change to a copy of one release's files."""
    shutil.copytree(WRITTEN_BY / request.param, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def select_releases(*versions):
    return pytest.mark.parametrize("release", versions, indirect=True)


def load_frames():
    return np.fromfile("data.sigmf-data", np.complex64).reshape(2, 1024)


def test_model_gives_stored_probabilities():
    actual = load_model("eavesdropper.safetensors").probabilities(load_frames())
    np.testing.assert_allclose(actual, np.load("answers.npz")["probabilities"], rtol=1e-4)


@select_releases("0.2.0")
def test_onnx_model_with_interface_gives_stored_probabilities():
    model = load_model("exported.onnx")
    assert list(model.classes) == ["BPSK", "FM"]
    expected = np.load("answers.npz")["onnx_probabilities"]
    np.testing.assert_allclose(model.probabilities(load_frames()), expected, rtol=1e-4)


def test_feedforward_network_gives_stored_output_and_meets_psr():
    network, clean = load_feedforward("feedforward.safetensors"), generate_signal()
    actual = network(torch.from_numpy(8 * load_frames()[:1, :128])).detach()
    np.testing.assert_allclose(actual, np.load("answers.npz")["direction"], atol=1e-4)
    shielded = protect(clean, method="feedforward", network="feedforward.safetensors", psr_db=-20)
    assert compute_psr_db(clean, shielded) == pytest.approx(-20, abs=0.5)


def make_qpsk_link(rng):
    """Return the samples, and a function that counts the symbol errors in a copy of them."""
    symbols = rng.choice(QPSK, 4096)
    return modulate_rrc(symbols, 4), lambda shielded: count_decision_errors(
        demodulate_rrc(shielded, 4), symbols, QPSK
    )


def make_gfsk_link(rng):
    levels, pulse = rng.choice([-1, 1], 4096), signal.windows.gaussian(9, 1.06)  # BT 0.5
    frequency = np.convolve(np.repeat(levels, 4), pulse / pulse.sum(), "same")

    def count_errors(shielded):
        phase_steps = np.angle(shielded * np.r_[1, shielded[:-1]].conj()).reshape(-1, 4).sum(1)
        return np.count_nonzero(np.sign(phase_steps) != levels)

    return (0.2 * np.exp(1j * np.pi / 8 * np.cumsum(frequency))).astype(np.complex64), count_errors


def make_ofdm_link(rng):
    grid_symbols = rng.choice(QPSK, (200, 52))
    return modulate_ofdm(grid_symbols), lambda shielded: count_decision_errors(
        demodulate_ofdm(shielded, grid_symbols).ravel(), grid_symbols.ravel(), QPSK
    )


@select_releases("0.2.0")
@pytest.mark.parametrize("make_link", [make_qpsk_link, make_gfsk_link, make_ofdm_link])
def test_format_2_network_shields_each_family_within_max_loss(make_link):
    clean, count_errors = make_link(np.random.default_rng(0))
    settings = {"method": "feedforward", "max_loss_db": 2, "seed": 0}
    shielded = protect(clean, network="feedforward.safetensors", **settings)
    assert count_errors(shielded) == 0
    # A network trained for 40 steps may use little of the budget.
    assert 0.25 < measure(clean, shielded).loss_db < 2 + 0.25
    assert (
        compute_psr_db(shielded, protect(clean, **settings)) > -30
    )  # not the shipped network's output


@pytest.mark.parametrize(
    ("release", "name", "options"),
    [
        ("0.1.0", "eavesdropper", "--architecture vgg --batch-size 8"),
        ("0.1.0", "feedforward", FEEDFORWARD_OPTIONS),
        ("0.2.0", "eavesdropper", "--architecture vgg --batch-size 8"),
        ("0.2.0", "feedforward", f"{FEEDFORWARD_OPTIONS} --part psr"),
        ("0.2.0", "feedforward", f"{FEEDFORWARD_OPTIONS} --part linear"),
    ],
    ids=["0.1.0-vgg", "0.1.0-feedforward", "0.2.0-vgg", "0.2.0-psr", "0.2.0-linear"],
    indirect=["release"],
)
def test_training_resumes_from_checkpoint(name, options, capsys):
    (model := Path(f"{name}.safetensors")).unlink()
    assert main(shlex.split(f"train {model} --width 4 --steps 4 {options}")) == 0
    assert "resuming from step 2" in capsys.readouterr().err
    assert model.exists()


def load_labels_and_snrs(path):
    dataset = open_dataset(Path(path))
    dataset_frames = np.concatenate(list(dataset.iterate_frames(np.arange(len(dataset.labels)))))
    np.testing.assert_array_equal(dataset_frames, load_frames())
    return [dataset.classes[label] for label in dataset.labels], dataset.snrs_db


def test_dataset_keeps_frames_labels_and_snr():
    labels, snrs_db = load_labels_and_snrs("data.sigmf-meta")
    assert (labels, list(snrs_db)) == (["BPSK", "FM"], [20, 20])


def test_sigmf_label_log_opens_as_dataset():
    shutil.copy("data.sigmf-data", "labels.sigmf-data")
    assert load_labels_and_snrs("labels.sigmf-meta")[0] == ["BPSK", "FM"]


def test_csv_label_log_is_appended():
    log, graph = Path("labels.csv"), gr.top_block()
    original_bytes = log.read_bytes()
    graph.connect(create_source(load_frames().ravel()), amc_sink(log=str(log)))
    graph.run()
    assert log.read_bytes().startswith(original_bytes)
    rows = csv.DictReader(log.read_text().splitlines())
    assert [row["label"] for row in rows] == ["BPSK", "FM"] * 2


def run_saved_flowgraph(monkeypatch):
    """Return the flowgraph of `saved.grc`, and its stream Shield's input and output."""
    monkeypatch.setenv("GRC_BLOCKS_PATH", str(BLOCK_DEFINITIONS_DIRECTORY))
    grcc = [sys.executable, "-c", "from gnuradio.grc.compiler import main; main()"]
    subprocess.run([*grcc, "-o", ".", "saved.grc"], check=True)
    graph = runpy.run_path("saved.py")["saved"]()
    clean, shielded = blocks.vector_sink_c(), blocks.vector_sink_c()
    graph.connect(graph.head, clean)
    graph.connect(graph.shield, shielded)
    with run_in_background(graph):
        wait_until(lambda: len(shielded.data()) == len(clean.data()) == 16384)
        wait_until(graph.debug.num_messages)
    return graph, get_samples(clean), get_samples(shielded)


@select_releases("0.1.0")
def test_saved_flowgraph_keeps_its_psr(monkeypatch):
    graph, clean, shielded = run_saved_flowgraph(monkeypatch)
    assert compute_psr_db(clean, shielded) == pytest.approx(-20, abs=0.5)
    assert graph.pdu_shield.engine.settings.psr_db == -20


@select_releases("0.2.0")
def test_saved_flowgraph_keeps_its_disguise_and_max_loss(monkeypatch):
    graph, clean, shielded = run_saved_flowgraph(monkeypatch)
    assert load_model().names(shielded.reshape(-1, 1024)).count("16QAM") >= 15
    assert compute_psr_db(clean, shielded) == pytest.approx(
        -6.8, abs=0.5
    )  # that of QPSK disguised as 16QAM
    stream, pdu = graph.shield.engine.settings, graph.pdu_shield.engine.settings
    assert (stream.disguise, stream.max_loss_db, stream.seed) == ("16QAM", 8, 1)
    assert (pdu.method, pdu.max_loss_db, pdu.psr_db) == ("feedforward", 2, None)
