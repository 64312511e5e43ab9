"""The link study: scores, cost measurements, reference receivers and reports."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from gnuradio import advshield as module
from gnuradio import blocks, gr
from gnuradio.advshield.blocks.links import packet_link
from gnuradio.advshield.blocks.links.stock_links import create_stock_link
from gnuradio.advshield.cli.evaluate_link import _evaluate_receivers
from gnuradio.advshield.evaluation.costs import measure_costs
from gnuradio.advshield.evaluation.link import plan as link_plan
from gnuradio.advshield.evaluation.link.dense import DENSE_GENERATORS, count_symbol_errors
from gnuradio.advshield.evaluation.link.headline import build_headline
from gnuradio.advshield.evaluation.link.study import LinkStudy, SignalSet, StudyCase
from gnuradio.advshield.evaluation.markdown import format_table
from gnuradio.advshield.evaluation.receiver import (
    make_reference_waveform,
    measure_bit_error_rate,
    measure_receiver_costs,
)
from gnuradio.advshield.evaluation.scores import (
    Predictions,
    compute_wilson_interval,
    score_predictions,
)
from gnuradio.advshield.evaluation.transmissions import AMPLITUDE, Transmission
from gnuradio.advshield.protection.settings import Settings
from graphs import create_source, get_messages
from reference_signals import generate_noise, generate_signal, shift_frequency, to_db
from scipy import stats

pytestmark = pytest.mark.usefixtures("profile_cache")


def test_scores_match_known_values():
    clean = [Predictions("QPSK", ["4QAM"] * 16), Predictions("FM", ["PM"] * 12 + ["FM"] * 4)]
    shielded = [Predictions("QPSK", ["QPSK"] * 5 + ["8PSK"] * 11), Predictions("FM", ["GMSK"] * 16)]
    result = score_predictions(clean, shielded)
    assert result["accuracy"]["left"] == 5 / 20
    assert result["family_accuracy"]["shielded"] == 0.5
    assert (result["vote_accuracy"]["clean"], result["vote_accuracy"]["shielded"]) == (0.5, 0)
    assert result["by_family"]["PSK"]["left"] == 5 / 16
    assert result["by_family"]["analog"]["left"] is None
    assert result["by_modulation"]["QPSK"]["left"] == 5 / 16
    assert result["not_measurable"] == ["FM"]


def test_wilson_interval_matches_known_values():
    np.testing.assert_allclose(compute_wilson_interval(5, 10), [0.2366, 0.7634], atol=1e-4)


def test_tone_costs_match_theory():
    clean = generate_signal("QPSK", 1 << 15, amplitude=1, sps=4, pulse="rrc")
    in_band, out_of_band = (
        shift_frequency(np.full(len(clean), amplitude), frequency)
        for amplitude, frequency in ((0.1, 0.02), (0.01, 0.3))
    )
    costs = measure_costs(clean, clean + in_band + out_of_band, Settings())
    assert costs.psr_db == pytest.approx(to_db(0.0101), abs=0.1)
    assert costs.nb_psr_db == pytest.approx(-20, abs=0.1)
    assert costs.evm_db == pytest.approx(-20, abs=0.2)
    assert costs.out_of_band_dbc == pytest.approx(-40, abs=0.1)
    carrier = np.ones(len(clean), np.complex64)
    growth_db = measure_costs(carrier, carrier + in_band, Settings()).peak_growth_db
    assert growth_db == pytest.approx(to_db(1.1**2 / 1.01), abs=0.01)


def test_white_noise_evm_matches_theory():
    clean = generate_signal("QPSK", 1 << 15, amplitude=1, sps=4, pulse="rrc")
    costs = measure_costs(clean, clean + np.float32(0.1) * generate_noise(len(clean)), Settings())
    assert costs.evm_db == pytest.approx(-20 - to_db(4), abs=0.3)


def test_reference_receiver_ber_matches_theory():
    clean = generate_signal("16QAM", 1 << 17, amplitude=AMPLITUDE, pulse="rrc")
    expected = 0.75 * stats.norm.sf(np.sqrt(2 * 10**1.2 / 5))
    assert measure_bit_error_rate(clean, clean, make_reference_waveform(2), 12) == pytest.approx(
        expected, rel=0.1
    )
    amplified_ber = measure_bit_error_rate(clean, 2 * clean, make_reference_waveform(2), 12)
    assert amplified_ber == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("sps", [4, 32])
def test_link_probe_measures_running_shield(sps):
    source = create_source(generate_signal("16QAM", 70000, amplitude=0.1, sps=sps, pulse="rrc"))
    shield = module.shield(
        method="feedforward", psr_db=-20, sps=sps, max_evm_db=-30, flush_ms=np.inf
    )
    graph, store = gr.top_block(), blocks.message_debug()
    probe = module.link_probe(sps=sps, interval=32768)
    graph.connect(source, shield, (probe, 1))
    graph.connect(source, (probe, 0))
    graph.msg_connect(probe, "costs", store, "store")
    graph.run()
    first, second = get_messages(store)
    assert (first["offset"], second["offset"]) == (0, 32768)
    assert second["psr_db"] == probe.costs.psr_db == pytest.approx(-20, abs=0.5)
    assert -33 < second["evm_db"] < -29.5
    assert second["out_of_band_dbc"] < -60
    assert 0 < second["loss_db"] < 1


def test_table_escapes_markdown():
    assert format_table(["a"], [["x|<b>*\ny"]]).splitlines()[2] == r"| x\|\<b\>\* y |"


@pytest.fixture
def run_study(advshield, monkeypatch):
    """Return a function that runs `evaluate link` on a small plan, with field `overrides`."""
    plan = link_plan.StudyPlan(
        ("4FSK", "4PAM", "FM"),
        16,
        ("awgn", "rician"),
        (-12,),
        (6,),
        (),
        3,
        (1, 6),
        ("QPSK",),
        48,
        ("64QAM",),
        disguises=(),
        ofdm_disguises=(),
        receivers=(),
    )

    def run_command(*options, **overrides):
        monkeypatch.setattr(link_plan, "QUICK_PLAN", replace(plan, **overrides))
        return advshield("evaluate", "link", "--quick", "--eavesdropper", "resnet18", *options)

    return run_command


def select_rows(report, **fields):
    return [row for row in report["rows"] if fields.items() <= row.items()]


def test_link_study_writes_tables_figure_and_json(run_study):
    informed = {"disguises": [("QPSK", "16QAM")], "informed_groups": 6}
    options = [
        "--method",
        "noise",
        "--method",
        "feedforward",
        "--detector",
        "coherent",
        "--loop-bw",
        "0.02",
    ]
    receivers = ("symbol_sync, carrier loop at 0.03, QPSK",)
    report = run_study(*options, other_sps=(4,), receivers=receivers, **informed)
    assert json.loads(Path("link-study/link.json").read_text()) == report
    assert Path("link-study/link.png").stat().st_size > 10000
    assert {row["sweep"] for row in report["rows"]} == {
        *("channel", "psr", "snr", "stock", "loss", "rate", "modulator", "analog"),
        *("matched", "packets", "transparent", "retrained"),
    }
    control, feedforward = select_rows(report, sweep="channel", channel="awgn")
    assert [(row["max_loss_db"], row["psr_db"]) for row in (control, feedforward)] == [
        (3, None)
    ] * 2
    assert list(feedforward["by_modulation"]) == ["4FSK", "4PAM"]
    assert feedforward["accuracy"]["left"] < control["accuracy"]["left"]
    assert select_rows(report, sweep="analog")[0]["cost"]["unread"] == ["FM"]
    *loss_rows, fixed_psr_row = select_rows(report, sweep="loss", method="noise")
    assert [row["cost"]["measured_loss_db"] for row in loss_rows] == pytest.approx([1, 6], abs=1)
    assert fixed_psr_row["cost"]["psr_db"] == pytest.approx(-20, abs=0.5)
    stream, packets = (row["cost"] for row in select_rows(report, sweep="packets", method="noise"))
    assert stream["psr_db"] != packets["psr_db"]
    assert [row["symbol_errors"] for row in report["dense"]] == [0, 0]
    (stated,) = (row["stated"] for row in report["receivers"])
    assert stated["measured_loss_db"] == pytest.approx(stated["predicted_loss_db"], abs=0.7)
    text = Path("link-study/link.md").read_text()
    for title in (
        "Headline",
        "Receivers",
        "Links",
        "Behind a matched filter",
        "Dense",
        "A retrained",
    ):
        assert f"## {title}" in text


def test_link_study_without_gnuradio_uses_psr_budget(run_study, monkeypatch):
    monkeypatch.setitem(sys.modules, "gnuradio.advshield.blocks.links.stock_modulators", None)
    no_sweeps = {"psrs_db": (), "snrs_db": (), "losses_db": (), "channels": ("awgn",)}
    report = run_study("--method", "noise", "--psr", -17, classes=("4PAM",), **no_sweeps)
    (link,) = select_rows(report, sweep="stock")
    assert link["max_loss_db"] is None
    assert link["cost"]["psr_db"] == pytest.approx(-17, abs=0.5)
    assert "measured_loss_db" not in link["cost"]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("no examples", "packet_tx.grc does not exist"),
        ("no grcc", "grcc is not on the PATH"),
        ("damaged example", "grcc cannot compile"),
    ],
)
def test_receiver_study_skips_unavailable_link(fault, message, tmp_path, monkeypatch, capsys):
    packet_link._load_example_block.cache_clear()
    if fault == "no grcc":
        monkeypatch.setenv("PATH", str(tmp_path))
    else:
        monkeypatch.setattr(packet_link, "_EXAMPLE_DIRECTORY", tmp_path)
    if fault == "damaged example":
        (tmp_path / "packet_tx.grc").write_text("not a flowgraph")
    next_label = "differential detector, QPSK at 2 sps"
    plan = link_plan.StudyPlan(receivers=("packet_rx", next_label))
    rows = _evaluate_receivers(plan, Settings(method="noise"), {})
    assert [row["link"] for row in rows] == [next_label]
    error_output = capsys.readouterr().err
    assert "skipped the receiver 'packet_rx, QPSK at 2 sps'" in error_output
    assert message in error_output


@pytest.mark.parametrize("options", [(), ("--max-loss", 1), ("--psr", -12)])
def test_link_study_costs_match_protect(run_study, advshield, options):
    generate_signal("64QAM", 20000, sps=4, pulse="rrc").tofile("own.cf32")
    options = ("--method", "feedforward", "--seed", 0, *options)
    cost = run_study("own.cf32", *options)["rows"][0]["cost"]
    protected = advshield("protect", "own.cf32", "sent.cf32", *options)
    assert cost["psr_db"] == pytest.approx(protected["psr_db"], abs=0.05)
    assert cost["loss_db"] == pytest.approx(protected["loss_db"], abs=0.3)


def test_link_study_explains_unknown_loss(run_study):
    generate_signal("FM", 20000, sps=4).tofile("own.cf32")
    assert run_study("own.cf32", "--method", "noise")["rows"][0]["cost"]["mean_loss_db"] is None
    assert "No loss is known for own.cf32" in Path("link-study/link.md").read_text()


def test_headline_pools_only_measurable_held_out_models():
    def make_row(name, clean, shielded):
        accuracy = {"clean": clean, "shielded": shielded, "left": 1 if clean >= 0.5 else None}
        case = {"sweep": "channel", "signals": "set", "channel": "awgn", "method": "noise"}
        return case | {"eavesdropper": name, "accuracy": accuracy}

    rows = [make_row("a", 1, 0.2), make_row("b", 0.6, 0.2), make_row("wrong", 0.4, 0)]
    rows += [make_row("mine", 1, 0), make_row("vgg", 1, 0), make_row("cumulant", 0.8, 0.4)]
    assert {
        line["measure"]: line["values"]["noise"] for line in build_headline(rows, [], "mine")
    } == {
        "relative accuracy, unseen": 0.25,
        "relative accuracy, mine": 0,
        "relative accuracy, cumulant": 0.5,
    }


def test_matched_filter_shapes_eavesdropper_input():
    class SpectrumProbe:
        frame_len = 1024

        def find_class_index(self, _):
            return 0

        def names(self, frames):
            assert frames.shape[1] == self.frame_len
            psd = (np.abs(np.fft.fft(frames * np.hanning(1024))) ** 2).mean(0)
            self.edge_ratio = psd[120:137].mean() / psd[:64].mean()  # at half the symbol rate
            return ["QPSK"] * len(frames)

    transmission = Transmission.from_samples(
        generate_signal("QPSK", 1 << 16, sps=4, pulse="rrc"), "QPSK"
    )
    case = StudyCase(
        "", SignalSet("", [transmission], transmission, sps=4, rolloff=0.35), "noise", psr_db=-60
    )
    for has_matched_filter, expected_ratio in ((False, 0.5), (True, 0.25)):
        model = SpectrumProbe()
        LinkStudy(Settings(), 64).measure_case(
            replace(case, matched_filter=has_matched_filter), "", model, model
        )
        assert model.edge_ratio == pytest.approx(expected_ratio, rel=0.2)


@pytest.mark.parametrize("name", DENSE_GENERATORS)
def test_dense_receiver_has_errors_only_at_low_snr(name):
    link = DENSE_GENERATORS[name](16384, np.random.default_rng(0))
    clean = (link[0] / link[0].std()).astype(np.complex64)
    high_snr_counts, low_snr_counts = (
        count_symbol_errors(link, clean, clean + amplitude * generate_noise(len(clean)))
        for amplitude in (1e-3, 0.5)
    )
    assert high_snr_counts[0] == 0
    assert low_snr_counts[0] > low_snr_counts[1] / 50


def test_failed_link_reports_no_loss():
    link = create_stock_link("QPSK", byte_count=2000)
    costs = measure_receiver_costs(
        link, link.clean + np.float32(0.3) * generate_noise(len(link.clean))
    )
    assert costs["measured_loss_db"] is None
    assert costs["strong_error_rate"] > 0.01 > costs["clean_strong_error_rate"]


@pytest.mark.parametrize(("declared", "expects_measurable"), [("BPSK", True), ("FM", False)])
def test_link_study_wrong_modulation_is_not_measurable(advshield, declared, expects_measurable):
    shift_frequency(generate_signal("BPSK", 20000, sps=4, pulse="rrc"), 0.2).tofile("own.cf32")
    options = ("--quick", "--method", "feedforward", "--eavesdropper", "vgg")
    row = advshield("evaluate", "link", "own.cf32", "--modulation", declared, *options)["rows"][0]
    assert (row["accuracy"]["left"] is not None) == expects_measurable
    cell = Path("link-study/link.md").read_text().split("| vgg")[1][:30]
    assert ("not measurable" in cell) != expects_measurable
