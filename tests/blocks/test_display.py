"""The Qt displays of the AMC Sink and the Shields."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pmt
import pytest
from gnuradio import advshield
from gnuradio.advshield.blocks.companion.flowgraphs import compile_flowgraphs
from gnuradio.advshield.blocks.display.rows import format_label_rows, format_status_rows
from gnuradio.advshield.blocks.recent_accuracy import RecentAccuracy
from gnuradio.advshield.blocks.scoreboard import Scoreboard
from grc_files import build_connections, write_flowgraph

PLAIN_TEXT_FORMAT = 0
MARKUP = "<b>QPSK</b>"


def build_block_specs(**parameters_by_name):
    """Return a source, a Shield and an AMC Sink, with defaults except for those parameters."""
    block_ids = {"source": "modulation_source", "shield": "shield", "eavesdropper": "amc_sink"}
    return [("samp_rate", "variable", {"value": "32000"})] + [
        (name, f"advshield_{block_id}", parameters_by_name.get(name, {}))
        for name, block_id in block_ids.items()
    ]


@pytest.fixture
def run_qt_flowgraph(fork_server, tmp_path, monkeypatch):
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))

    def run_flowgraph(block_specs, connections):
        path = write_flowgraph(
            tmp_path / "a.grc", block_specs, connections, generate_options="qt_gui"
        )
        script = Path(__file__).with_name("drive_display.py")
        output = fork_server.run_python(script, path, cwd=tmp_path)
        return json.loads(output.splitlines()[-1])

    return run_flowgraph


def test_first_flowgraph_shows_values_while_it_runs(run_qt_flowgraph):
    results = run_qt_flowgraph(
        build_block_specs(), build_connections("source", "shield", "eavesdropper")
    )
    shield, eavesdropper = results["panels"]["Shield"], results["panels"]["AMC Sink"]
    assert shield["Waveform"].startswith("QPSK, 2 samples per symbol")
    assert 1 < float(shield["SNR loss"].split()[0]) <= 3
    assert shield["Undetected airtime"] == "0%"
    assert eavesdropper["Label"].split()[0] in advshield.load_model().classes
    assert eavesdropper["True modulation"] == "QPSK"
    assert all(re.fullmatch(r"\d+%", eavesdropper[name]) for name in ("Confidence", "Accuracy"))
    assert results["window"]["scroll_range"] == [0, 0]


def test_display_parameters_apply_and_tags_stay_plain_text(run_qt_flowgraph):
    block_specs = build_block_specs(
        shield={"display": "False", "method": "noise"},
        eavesdropper={"gui_hint": "0,0,1,2", "display_title": "'A & B'"},
    )
    strobe = {"key": "pmt.intern('modulation')", "value": f"pmt.intern('{MARKUP}')"}
    block_specs += [
        ("strobe", "blocks_tags_strobe", strobe | {"nsamps": "1000"}),
        ("adder", "blocks_add_xx", {}),
        ("symbols", "advshield_symbol_shield", {"gui_hint": "1,0"}),
        ("packets", "advshield_pdu_shield", {"gui_hint": "1,1", "method": "noise"}),
        ("zeros", "blocks_null_source", {}),
        ("head", "blocks_head", {}),
        ("discard", "blocks_null_sink", {}),
        ("messages", "blocks_message_strobe", {"period": "100"}),
        ("store", "blocks_message_debug", {}),
    ]
    connections = [
        *build_connections("source", "shield", "adder", "eavesdropper"),
        *build_connections("zeros", "head", "symbols", "discard"),
        ["strobe", "0", "adder", "1"],
        ["messages", "strobe", "packets", "pdus"],
        ["packets", "pdus", "store", "store"],
    ]
    results = run_qt_flowgraph(block_specs, connections)
    assert set(results["panels"]) == {"A && B", "Symbol Shield", "PDU Shield"}
    assert results["grid_count"] == 3
    assert results["panels"]["A && B"]["True modulation"] == MARKUP
    assert results["panels"]["Symbol Shield"]["Undetected airtime"] == "100%"
    assert results["panels"]["PDU Shield"]["Last error"].startswith("the message is not")
    assert results["text_formats"] == [PLAIN_TEXT_FORMAT]


def test_no_gui_flowgraph_runs_without_qt(tmp_path):
    block_specs = build_block_specs(shield={"gui_hint": "0,0", "method": "noise"})
    path = write_flowgraph(
        tmp_path / "a.grc",
        [*block_specs, ("head", "blocks_head", {"num_items": "4096"})],
        build_connections("source", "head", "shield", "eavesdropper"),
    )
    compile_flowgraphs(tmp_path, path)
    script = "import saved, sys; saved.main(); assert 'PyQt5' not in sys.modules"
    assert "4 frames" in subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, text=True
    )


def test_display_without_application_raises_input_error(tiny_classifier):
    with pytest.raises(advshield.InputError, match="QApplication"):
        advshield.amc_sink(tiny_classifier).create_display()


def test_status_rows_show_measurements_only_while_enabled():
    status = {"method": "disguise", "loss_db": 6.44, "psr_db": -7.0, "residual_accuracy": 0.25}
    status |= {"undetected_fraction": 0.5, "refused": 0.5}
    rows = format_status_rows(status | {"enabled": True}, ValueError("no lock"))
    assert rows["SNR loss"] == "6.4 dB, at a PSR of -7.0 dB"
    assert (rows["Residual accuracy"], rows["Undetected airtime"]) == ("25%", "50%")
    assert (rows["Muted airtime"], rows["Last error"]) == ("50%", "no lock")
    rows = format_status_rows(status | {"enabled": False}, None)
    assert "unprotected" in rows["Method"]
    assert rows["SNR loss"] is rows["Residual accuracy"] is None


@pytest.mark.parametrize(
    ("label", "expected"),
    [("4QAM", "4QAM (scored as QPSK)"), ("GFSK", "GFSK"), ("no signal", "no signal")],
)
def test_label_row_names_the_scoring_class(label, expected):
    rows = format_label_rows({"label": label, "truth": "GFSK"}, 1, RecentAccuracy(), None)
    assert rows["Label"] == expected


def test_scoreboard_counts_recent_frames_per_state():
    scoreboard = Scoreboard("QPSK", frames=4)
    results = [("BPSK", False), ("4QAM", False), *[("QPSK", True)] * 5, *[("FM", True)] * 3]
    for label, state in [*results, ("no signal", True)]:
        scoreboard.handle_label(pmt.to_pmt({"label": label, "truth": "QPSK", "shield": state}))
    assert scoreboard.scores() == "Shield off 50%, Shield on 25%"
    assert (scoreboard.accuracy("QPSK", True), scoreboard.accuracy("FM", True)) == (0.25, None)
