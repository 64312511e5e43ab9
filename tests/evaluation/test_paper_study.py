"""The paper study's metrics, tables and figures, and `advshield explain`."""

import json
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import torch
from gnuradio.advshield.cli.custom_methods import select_methods
from gnuradio.advshield.evaluation.paper import metrics, study
from gnuradio.advshield.protection.methods import METHODS
from gnuradio.advshield.signals.band import Band
from gnuradio.advshield.signals.filter_design import design_iir_sections
from gnuradio.advshield.signals.filters import apply_circular_filter
from matplotlib import image
from reference_signals import generate_noise, generate_signal, shift_frequency, to_db
from scipy import signal

pytestmark = pytest.mark.usefixtures("profile_cache")


def make_tone(amplitude, bin_index):
    return torch.from_numpy(shift_frequency(np.full(64, amplitude), bin_index / 64))[None]


def test_psr_and_nb_psr_match_known_values():
    # The signal has power 4 in band and 1 outside; the perturbation has 0.01 and 0.04.
    clean, perturbation, band = (
        make_tone(2, 3) + make_tone(1, 30),
        make_tone(0.1, -5) + make_tone(0.2, 25),
        Band(0.5),
    )
    assert metrics.compute_psr_db(clean, perturbation) == pytest.approx(-20, abs=1e-4)
    assert metrics.compute_nb_psr_db(clean, perturbation, band) == pytest.approx(
        to_db(0.01 / 4), abs=1e-4
    )
    assert metrics.compute_delta_psr_db(clean, perturbation, band) == pytest.approx(
        to_db(1 / 4), abs=1e-4
    )


def test_fool_rate_matches_known_values():
    true_labels = ["BPSK", "BPSK", "QPSK", "FM", "FM"]
    before = ["BPSK", "BPSK", "QPSK", "PM", "FM"]  # the fourth is misclassified, so excluded
    after = ["4PAM", "BPSK", "4QAM", "GMSK", "FM"]  # QPSK and 4QAM are one merged class
    assert metrics.compute_fooled_mask(true_labels, before, after).tolist() == [
        True,
        False,
        False,
        False,
    ]
    assert metrics.compute_delta_fool_rate(0.9188, 0.4108) == pytest.approx(-0.508)


def test_paper_study_writes_all_tables_and_figures(advshield, monkeypatch):
    monkeypatch.setattr(study, "PSRS_DB", (-30, -10))  # the report also has -20 dB
    monkeypatch.setattr(study, "_SWEPT_FRAMES", 4)
    advshield(
        "generate",
        "set.sigmf-meta",
        "--modulation",
        "16QAM,8PSK,4FSK",
        "--snr",
        18,
        "--samples",
        16384,
    )
    models = ("--model", "vgg", "--eavesdropper", "cldnn")
    report = advshield("evaluate", "paper", "--dataset", "set.sigmf-meta", *models)
    assert json.loads(Path("paper-study/paper.json").read_text()) == report
    rows = {row["method"]: row for row in report["table_1"]}
    assert all(row["psr_db"] == pytest.approx(-20, abs=0.01) for row in rows.values())
    assert (
        rows["pgd"]["delta_psr_db"]
        < rows["dc-pgd"]["delta_psr_db"]
        < rows["dc-pgd-aligned"]["delta_psr_db"]
    )
    assert rows["noise"]["filtered_fool_rate"]["rate"] < 0.4
    assert rows["dc-pgd-aligned"]["filtered_fool_rate"]["rate"] > 0.8
    assert [(row["filter"], row["bandwidth"]) for row in report["table_2"]][2:4] == [
        ("fft", 155e3),
        ("cheby1", 135e3),
    ]
    assert len(report["table_2"]) == 21
    fool_rates = [row["fool_rate"]["rate"] for row in report["over_psr"] if row["method"] == "pgd"]
    assert fool_rates[0] < fool_rates[-1] == max(fool_rates)
    assert len(report["transfer"]["cldnn"]) == len(rows)
    text = Path("paper-study/paper.md").read_text()
    assert "(90.17)" in text
    assert "No transmitter can do that" in text
    for number in (1, 3, 4):
        assert image.imread(f"paper-study/figure{number}.png").std() > 0.05
        assert Path(f"paper-study/figure{number}.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.usefixtures("skip_profile_estimation")
def test_studies_accept_user_method(advshield, monkeypatch):
    monkeypatch.setitem(METHODS, "mine", None)  # so that teardown removes the entry
    Path("mine.py").write_text(
        "from gnuradio.advshield.protection.methods import METHODS\n"
        "METHODS['mine'] = METHODS['noise']\n"
    )
    options = "--quick", "--module", "mine.py", "--model", "vgg"
    paper = advshield("evaluate", "paper", *options, "--method", "mine", "--sps", 8, "--frames", 26)
    assert [row["method"] for row in paper["table_1"]] == ["mine"]
    assert paper["clean"][0]["accuracy"]["rate"] > 0.5
    generate_signal().tofile("a.cf32")
    link = advshield(
        "evaluate", "link", "a.cf32", *options, "--method", "mine", "--eavesdropper", "vgg"
    )
    assert {row["method"] for row in link["rows"]} == {"mine"}
    assert select_methods(Namespace(modules=None, methods=None), ("pgd",)) == ["pgd", "mine"]


@pytest.mark.parametrize("kind", ["cheby1", "cheby2", "butter"])
def test_zero_phase_filter_matches_sosfiltfilt(kind):
    frame, band = generate_noise(1024), Band(0.675)
    actual = apply_circular_filter(torch.from_numpy(frame), kind, band, zero_phase=True).numpy()
    expected = signal.sosfiltfilt(design_iir_sections(kind, band), frame)
    np.testing.assert_allclose(actual[300:-300], expected[300:-300], atol=2e-3)


def test_explain_mask_matches_dc_pgd(advshield):
    clean = generate_signal("16QAM", 3072)
    clean.tofile("a.cf32")
    options = ("--samp-rate", 1, "--bandwidth", 0.675, "--min-mask-share", 0.75)
    report = advshield("explain", "a.cf32", "--frame", 2, *options)
    advshield("protect", "a.cf32", "b.cf32", "--method", "dc-pgd", *options)
    is_perturbed = (np.fromfile("b.cf32", np.complex64) != clean)[2048:]
    assert report["mask_share"] == pytest.approx(is_perturbed.mean(), abs=0.03)
    assert report["before"] == "16QAM" != report["after"]
    assert report["layer"] == "the last stage"
    assert image.imread("explain.png").std() > 0.05


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["explain", "a.cf32", "--frame", 8], "frames 0 to 7"),
        (["explain", "a.cf32", "--cam", "x"], "unknown cam"),
        (["evaluate", "paper", "--snr", 19], "no test frame at 19 dB"),
        (["evaluate", "paper", "--out", "a.cf32/study"], "--out"),
        (["evaluate", "paper", "--module", "absent"], "absent does not load"),
        (["evaluate", "link", "--method", "x"], "unknown method"),
    ],
)
def test_invalid_arguments_are_rejected(run_failing_command, args, cause):
    generate_signal().tofile("a.cf32")
    assert cause in run_failing_command(*args)
