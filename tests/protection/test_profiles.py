"""Stated profiles: the file format, and their effect through each interface."""

import json
import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import pmt
import pytest
from gnuradio import blocks, gr
from gnuradio.advshield import Engine, InputError, Settings, pdu_shield, protect, shield
from gnuradio.advshield.cli import main
from gnuradio.advshield.protection.presets import PRESET_PATHS
from gnuradio.advshield.protection.profile_file import (
    load_stated_profile,
    parse_profile,
    to_document,
)
from gnuradio.filter import firdes
from graphs import run_blocks, run_in_background, wait_until
from payloads import FskLink, LinearLink, OfdmLink, count_symbol_errors, make_nonuniform_qam
from reference_modems import make_square_qam
from reference_signals import compute_psr_db, generate_signal
from scipy import signal

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FEEDFORWARD = {"method": "feedforward", "seed": 0}
QAM_LINK = LinearLink("16QAM", make_square_qam(16))
LINEAR_PROFILE = QAM_LINK.get_profile()
OFDM_PROFILE = OfdmLink("QPSK", make_square_qam(4)).get_profile()
LINKS = {
    "16QAM": QAM_LINK,
    "nonuniform": LinearLink(None, make_nonuniform_qam(2)),
    "OFDM": OfdmLink("QPSK", make_square_qam(4)),
    "GFSK": FskLink("GFSK", 2, 4, 0.5, bt=0.5),
}


def draw_indices(link, symbol_count=4160):
    return np.random.default_rng(0).integers(link.order, size=symbol_count)


def run_engine(samples, **settings):
    engine = Engine(Settings(**FEEDFORWARD, **settings))
    return engine, engine.shield(samples)


@pytest.mark.parametrize("name", LINKS)
def test_saved_profile_gives_same_psr_as_estimate(name):
    link = LINKS[name]
    indices = draw_indices(link)
    clean = link.modulate_indices(indices)
    blind_engine, estimated = run_engine(clean)
    document = json.loads(json.dumps(to_document(blind_engine.profile)))
    profile_engine, stated = run_engine(clean, profile=document)
    assert to_document(profile_engine.profile).keys() == document.keys()
    assert profile_engine.profile.describe_waveform() == document["description"]
    assert compute_psr_db(clean, stated) == pytest.approx(compute_psr_db(clean, estimated), abs=0.2)
    assert count_symbol_errors(link, stated, indices) == 0


@pytest.mark.parametrize("name", LINKS)
def test_each_omitted_field_is_estimated(name):
    link = LINKS[name]
    clean, profile = link.modulate_indices(draw_indices(link)), link.get_profile()
    for omitted in profile.keys() - {"format_version"}:
        engine, _ = run_engine(clean, profile=profile | {omitted: None})
        assert engine.meter.totals.undetected_fraction == 0, omitted


@pytest.mark.parametrize(
    "changes",
    [{"sps": 8}, {"constellations": ["8PSK"]}, {"pulse": "rect"}, {"rolloff": 1.0}, OFDM_PROFILE],
    ids=str,
)
def test_mismatch_counts_as_undetected(changes):
    clean = QAM_LINK.modulate_indices(draw_indices(QAM_LINK))
    profile = changes if "family" in changes else LINEAR_PROFILE | changes
    with pytest.warns(
        UserWarning, match="does not match the stated profile .* 100% of the airtime"
    ):
        sent = protect(clean, profile=profile, **FEEDFORWARD)
    assert compute_psr_db(clean, sent) < -30


@pytest.mark.parametrize("name", PRESET_PATHS)
def test_preset_parses_and_is_listed_in_help(name, capsys):
    stated = load_stated_profile(Settings(profile=name.upper()), None)
    assert len(stated.families) == 1
    assert "detector" in stated.receiver
    with suppress(SystemExit):
        main(["protect", "--help"])
    assert name in re.sub(r"-\s+", "-", capsys.readouterr().out)


def test_settings_override_the_profile():
    clean = QAM_LINK.modulate_indices(draw_indices(QAM_LINK))
    wrong_profile = LINEAR_PROFILE | {"sps": 8, "constellations": ["BPSK"]}
    engine, _ = run_engine(clean, profile=wrong_profile, sps=4, modulation="16QAM")
    assert (engine.profile.name, engine.profile.sps) == ("16QAM", 4)


def test_pulse_taps_give_same_psr_as_named_pulse():
    taps = firdes.root_raised_cosine(1, 4, 1, 0.2, 129)
    symbols = np.random.default_rng(0).choice(make_square_qam(4), 4096)
    clean = (0.8 * signal.upfirdn(taps, symbols, 4)).astype(np.complex64)
    profile = {"format_version": 1, "sps": 4, "pulse": np.array(taps), "constellations": ["QPSK"]}
    stated, estimated = (
        protect(clean, profile=profile, **FEEDFORWARD),
        protect(clean, **FEEDFORWARD),
    )
    assert compute_psr_db(clean, stated) == pytest.approx(compute_psr_db(clean, estimated), abs=1)


def test_preamble_is_not_perturbed():
    clean = QAM_LINK.modulate_indices(draw_indices(QAM_LINK))
    sent = protect(clean, profile=LINEAR_PROFILE | {"preamble_len": 200}, **FEEDFORWARD)
    assert compute_psr_db(clean[:720], sent[:720]) < -60
    assert compute_psr_db(clean[880:], sent[880:]) > -19


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (LINEAR_PROFILE | {"format_version": None}, "format_version must be 1"),
        (LINEAR_PROFILE | {"format_version": 2}, "format_version 2"),
        (LINEAR_PROFILE | {"family": "chirp"}, "family"),
        (LINEAR_PROFILE | {"roll_off": 0.3}, "'roll_off' is no field .* did you mean rolloff"),
        (LINEAR_PROFILE | {"fft_len": 64}, "'fft_len' is a field of the family ofdm"),
        ({}, "format_version must be 1"),
        (LINEAR_PROFILE | {"pulse": [1, 1], "sps": None}, "sps must be given"),
        (
            OFDM_PROFILE | {"occupied_carriers": [[1, 2]]},
            r"occupied_carriers\[0\] must be a number",
        ),
        (LINEAR_PROFILE | {"sps": 1}, "sps"),
        (LINEAR_PROFILE | {"sps": "4"}, "sps"),
        (LINEAR_PROFILE | {"rolloff": float("nan")}, "rolloff"),
        (LINEAR_PROFILE | {"pulse": [1, -1]}, "pulse must have low-pass taps"),
        (LINEAR_PROFILE | {"constellations": "16QAM"}, "constellations must be a list"),
        (LINEAR_PROFILE | {"constellations": ["17QAM"]}, r"constellations\[0\] must be a name"),
        (
            LINEAR_PROFILE | {"constellations": [[[1, 0], [1, 0]]]},
            r"constellations\[0\] has points",
        ),
        (OFDM_PROFILE | {"cp_lens": [16.5]}, r"cp_lens\[0\] must be an integer"),
        (
            OFDM_PROFILE | {"occupied_carriers": [1, 2, 40]},
            "occupied_carriers must lie from -32 to 31",
        ),
        (OFDM_PROFILE | {"window_rolloff": 16}, "window_rolloff must be less"),
        (LINEAR_PROFILE | {"iq_stagger": 0.25}, "iq_stagger must be 0 or 0.5"),
        (LINEAR_PROFILE | {"iq_stagger": 0.5, "rotation": 0.125}, "needs a rotation of 0"),
        (LINEAR_PROFILE | {"sync_words": ["0123"]}, r"sync_words\[0\] must be a string of 11"),
        ({"format_version": 1, "order": 2, "sync_words": ["2" * 24]}, "below the order 2"),
        ({"format_version": 1, "order": 3}, "order must be one of"),
        ([], "must be a JSON object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_profile_error_names_file_and_field(document, message, tmp_path):
    (path := tmp_path / "link.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match=rf"^profile .*link\.json: .*{message}[^\n]*$"):
        Engine(Settings(profile=path))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not valid JSON"),
        (b'{"format_version": 1,}', "not valid JSON .*line 1"),
        (b"[" * 100_000, "not valid JSON"),
        (b'{"format_version": 1, "sps": 4, "sps": 2}', "'sps' is given twice"),
        (b" " * (5 << 20), "4 MiB"),
        (None, "no such file"),
    ],
    ids=["empty", "trailing comma", "nested", "duplicate", "oversize", "missing"],
)
def test_unreadable_file_is_refused(content, message, tmp_path):
    if content is not None:
        (tmp_path / "link.json").write_bytes(content)
    with pytest.raises(InputError, match=message):
        Engine(Settings(profile=tmp_path / "link.json"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_unicode_encodings_give_equal_output(encoding, tmp_path):
    text = json.dumps(LINEAR_PROFILE | {"description": "π/4"}, indent=2, ensure_ascii=False)
    (path := tmp_path / "link.json").write_text(text, encoding, newline="\r\n")
    clean = QAM_LINK.modulate_indices(draw_indices(QAM_LINK, 1000))
    expected = protect(clean, profile=LINEAR_PROFILE, **FEEDFORWARD)
    np.testing.assert_array_equal(protect(clean, profile=path, **FEEDFORWARD), expected)


DVB_T_8K = {
    "fft_len": 8192,
    "cp_lens": [256],
    "preamble_len": 0,
    "occupied_carriers": list(range(-3408, 3409)),
    "pilot_carriers": [list(range(-3408 + 3 * symbol, 3409, 12)) for symbol in range(4)],
    "constellations": ["64QAM"],
}


@pytest.mark.parametrize(
    "fields",
    [
        DVB_T_8K,
        OFDM_PROFILE | {"fft_len": 128, "cp_lens": [10, 9, 9, 9, 9, 9, 9], "window_rolloff": 4},
        LINEAR_PROFILE | {"pilot_tones": [0.2]},
        LINEAR_PROFILE | {"iq_stagger": 0.5},
        LINEAR_PROFILE | {"rotation": 0.125, "sync_words": ["012345670123"]},
    ],
    ids=["DVB-T 8K", "unequal prefixes", "CW pilot", "stagger", "rotation and sync word"],
)
def test_format_preserves_standard_layouts(fields):
    stated = parse_profile({"format_version": 1} | fields)
    profile = stated.families[0].profile(**stated.fields)
    assert to_document(profile).items() >= fields.items()


def test_documented_802_11a_profile_preserves_preamble_and_pilots():
    manual = (Path(__file__).parents[2] / "docs" / "profiles.md").read_text()
    profile = json.loads(re.search(r"```json\n(.*?)```", manual, re.DOTALL)[1])
    rng, data, pilots = np.random.default_rng(0), profile["occupied_carriers"], [-21, -7, 7, 21]
    cells = np.zeros((8, 40, 64), complex)
    cells[..., data] = rng.choice(make_square_qam(16), (8, 40, 48))
    cells[:, :5, data] = rng.choice([-1, 1], (5, 48))
    cells[..., pilots] = rng.choice([-1, 1], (40, 1)) * [1, 1, 1, -1]
    bodies = np.fft.ifft(cells)
    clean = np.concatenate([bodies[..., -16:], bodies], 2).reshape(8, -1).astype(np.complex64)
    sent = protect(clean, profile=profile, **FEEDFORWARD).reshape(8, 40, 80)
    offsets = np.abs(np.fft.fft(sent[..., 16:]) - cells)
    assert offsets[:, :5].max() < 1e-3
    assert offsets[..., pilots].max() < 1e-3
    assert 0.08 < np.sqrt(np.mean(offsets[:, 5:, data] ** 2)) < 0.2


@pytest.mark.usefixtures("skip_slow_advice")
def test_commands_save_and_apply_a_profile(advshield):
    generate_signal("16QAM", 20000, sps=4, pulse="rrc").tofile("random.cf32")
    advshield("advise", "random.cf32", "--save-profile", "link.json")
    assert json.loads(Path("link.json").read_text())["constellations"] == ["16QAM"]
    QAM_LINK.modulate_indices(np.resize([0, 6], 3000)).tofile("idle.cf32")
    blind = advshield("protect", "idle.cf32", "blind.cf32")
    stated = advshield("protect", "idle.cf32", "stated.cf32", "--profile", "link.json")
    assert (blind["undetected_fraction"], stated["undetected_fraction"]) == (1, 0)


def test_stream_and_pdu_blocks_apply_profile():
    clean = QAM_LINK.modulate_indices(np.resize([0, 6], 3000))
    sent = run_blocks(clean, shield(profile=LINEAR_PROFILE, **FEEDFORWARD))
    assert compute_psr_db(clean, sent) > -25
    graph, store = gr.top_block(), blocks.message_debug()
    block = pdu_shield(profile=LINEAR_PROFILE, **FEEDFORWARD)
    graph.msg_connect(block, "pdus", store, "store")
    with run_in_background(graph):
        block.to_basic_block()._post(pmt.intern("pdus"), pmt.cons(pmt.PMT_NIL, pmt.to_pmt(clean)))
        wait_until(store.num_messages)
    assert compute_psr_db(clean, pmt.to_python(pmt.cdr(store.get_message(0)))) > -25
