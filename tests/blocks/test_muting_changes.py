"""A live change that would replace the signal with zeros is refused, and changes nothing."""

import numpy as np
import pmt
import pytest
from gnuradio import advshield
from gnuradio.advshield import Engine, InputError, Settings
from graphs import run_blocks
from reference_modems import make_square_qam, modulate_ofdm
from reference_signals import generate_signal, push_and_flush, shift_frequency


def generate_shaped_signal(name, **options):
    return generate_signal(name, 16384, sps=4, pulse="rrc", **options)


QPSK = generate_shaped_signal("QPSK")
OFDM = modulate_ofdm(np.random.default_rng(0).choice(make_square_qam(4), (150, 52)))
TWO_CARRIERS = shift_frequency(QPSK, 0.25) + shift_frequency(generate_shaped_signal("8PSK"), -0.25)
CARRIERS_PROFILE = {
    "format_version": 1,
    "carriers": [{"centre": centre, "width": 0.4} for centre in (0.25, -0.25)],
}
TO_16QAM = {"disguise": "16QAM"}


def create_running_engine(clean, **settings):
    settings = {"method": "feedforward", "seed": 0} | settings
    engine = Engine(Settings(**settings), real_time=True)
    push_and_flush(engine, clean)
    return engine


@pytest.mark.parametrize(
    ("clean", "settings", "changes", "message"),
    [
        (QPSK, {"max_loss_db": 3}, TO_16QAM, "costs 6.4 dB"),
        (QPSK, TO_16QAM, {"max_loss_db": 6}, "costs 6.4 dB"),
        (QPSK, TO_16QAM | {"max_loss_db": 7}, {"disguise": "64QAM"}, "costs 11.9 dB"),
        (QPSK, {"detector": "noncoherent"}, TO_16QAM, "needs a coherent receiver"),
        (QPSK, {"method": "fgsm"}, {"method": "auto", "disguise": "4PAM"}, "does not nest"),
        (OFDM, {"max_loss_db": 3}, TO_16QAM, "costs 6.4 dB"),
        (generate_shaped_signal("8PSK"), {}, TO_16QAM, "does not nest"),
        (generate_signal("GMSK"), {}, TO_16QAM, "does not nest"),
        (generate_signal("FM"), {}, TO_16QAM, "waveform detection failed"),
        (generate_signal("QPSK", sps=8, pulse="rect"), {}, TO_16QAM, "shaped pulse"),
        (generate_shaped_signal("QPSK", amplitude=0.6), {}, TO_16QAM, "scale the signal"),
        (QPSK + shift_frequency(0.2 * QPSK[::-1], 0.45), {}, TO_16QAM, "second carrier"),
        (TWO_CARRIERS, {"profile": CARRIERS_PROFILE}, TO_16QAM, r"carriers\[1\].*8PSK"),
        (QPSK[:0], {"max_loss_db": 3}, TO_16QAM, "max_loss_db=3"),
        (QPSK[:0], {"modulation": "QPSK"} | TO_16QAM, {"max_loss_db": 3}, "costs 6.4 dB"),
        (QPSK[:0], {"profile": "ble"}, TO_16QAM, "FSK"),
        (QPSK[:0], {"profile": "tetra", "detector": "coherent"}, TO_16QAM, "pi/4-QPSK"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_muting_change_is_refused(clean, settings, changes, message):
    engine = create_running_engine(clean, **settings)
    previous_settings = engine.settings
    with pytest.raises(InputError, match=message):
        engine.change_settings(**changes)
    assert engine.settings == previous_settings
    assert np.count_nonzero(push_and_flush(engine, clean)) >= np.count_nonzero(clean)


@pytest.mark.parametrize(
    ("clean", "settings", "changes"),
    [
        (QPSK, {"max_loss_db": 3}, TO_16QAM | {"max_loss_db": None}),
        (QPSK, {"max_loss_db": 3, "code_rate": 0.5}, TO_16QAM),
        (QPSK, {"psr_db": -20}, TO_16QAM | {"psr_db": None}),
        (QPSK, TO_16QAM, {"max_loss_db": 7}),
        (QPSK, TO_16QAM | {"max_loss_db": 3}, {"max_loss_db": 7}),
        (OFDM, {}, TO_16QAM),
        (generate_shaped_signal("QPSK", amplitude=0.48), {}, TO_16QAM),
        (generate_signal("FM"), TO_16QAM, {"disguise": None}),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_feasible_change_is_accepted(clean, settings, changes):
    engine = create_running_engine(clean, **settings)
    engine.change_settings(**changes)
    assert {name: getattr(engine.settings, name) for name in changes} == changes
    assert np.count_nonzero(push_and_flush(engine, clean)) >= np.count_nonzero(clean)


def test_earlier_waveform_does_not_prevent_disguise():
    engine = create_running_engine(generate_signal("GMSK"))
    push_and_flush(engine, np.tile(QPSK, 2))
    engine.change_settings(**TO_16QAM)
    assert engine.method == "disguise"


@pytest.mark.parametrize("block", ["shield", "pdu_shield", "symbol_shield"])
def test_block_refuses_command_and_setter(block, capfd):
    first_argument = "QPSK" if block == "symbol_shield" else 1e5
    shield = getattr(advshield, block)(first_argument, method="feedforward", max_loss_db=3)
    core = getattr(shield, "core", shield)
    shield.engine.shield(QPSK)
    core.handle_command(pmt.to_pmt(TO_16QAM | {"enabled": False}))
    assert "ignoring the command" in "".join(capfd.readouterr())
    with pytest.raises(InputError, match=r"costs 6\.4 dB"):
        shield.set_disguise("16QAM")
    assert (core.enabled, shield.engine.method) == (True, "feedforward")
    shield.change_settings(max_loss_db=7, **TO_16QAM)
    with pytest.raises(InputError, match=r"costs 6\.4 dB"):
        shield.set_max_loss_db(3)
    assert shield.engine.budget.max_loss_db == 7


def test_enabling_an_unsuitable_disguise_is_refused():
    shield = advshield.shield(enabled=False, max_loss_db=3, **TO_16QAM)
    run_blocks(QPSK, shield)
    with pytest.raises(InputError, match=r"costs 6\.4 dB"):
        shield.set_enabled(True)
    assert not shield.core.enabled
    shield.change_settings(enabled=True, max_loss_db=7)
    assert run_blocks(QPSK, shield).all()
