"""The setters, ports and log that the stream Shield and the PDU Shield share."""

from unittest import mock

import pmt
import pytest
from gnuradio import advshield, blocks, gr
from gnuradio.advshield.blocks.shield_internals.log_messages import ShieldLogger
from graphs import run_in_background, wait_until
from reference_signals import compute_out_of_band_fraction, compute_psr_db, generate_signal


def test_pdu_shield_applies_commands_and_publishes_status():
    graph, shield = gr.top_block(), advshield.pdu_shield(1e5, method="feedforward")
    pdu_store, status = blocks.message_debug(), blocks.message_debug()
    graph.msg_connect(shield, "pdus", pdu_store, "store")
    graph.msg_connect(shield, "status", status, "store")
    clean = generate_signal("16QAM", 20000, sps=4, pulse="rrc")

    def post_message(port, message):
        shield.to_basic_block()._post(pmt.intern(port), message)

    def shield_pdu():
        count = pdu_store.num_messages()
        post_message("pdus", pmt.cons(pmt.PMT_NIL, pmt.to_pmt(clean)))
        wait_until(lambda: pdu_store.num_messages() > count)
        return pmt.to_python(pmt.cdr(pdu_store.get_message(count)))

    with run_in_background(graph):
        level_db = compute_psr_db(clean, shield_pdu())
        post_message("command", pmt.to_pmt({"enabled": False, "psr_db": 99}))  # invalid, so ignored
        post_message("command", pmt.to_pmt({"method": "noise", "psr_db": -26}))
        wait_until(lambda: shield.engine.method == "noise")
        assert compute_psr_db(clean, shield_pdu()) == pytest.approx(-26, abs=0.3)
        shield.set_bandwidth(1e4, 5e3)
        assert compute_out_of_band_fraction((shield_pdu() - clean)[2000:-2000], 0.12, 0.05) < 1e-3
        shield.set_enabled(False)
        assert (shield_pdu() == clean).all()
        wait_until(status.num_messages)
    report = pmt.to_python(status.get_message(0))
    assert report["waveform"].startswith("16QAM, 4 samples per symbol")
    assert report["psr_db"] == pytest.approx(level_db, abs=0.1)
    assert 1.5 < report["loss_db"] <= 3
    assert not {"backlog", "lead_time"} & set(report)


@pytest.mark.parametrize("block", ["shield", "pdu_shield"])
def test_enabled_requires_bool_and_disabling_is_logged(block, capfd):
    block_class = getattr(advshield, block)
    for settings in ({"enabled": None}, {"enabled": "false"}, {"transparent": "no", "sps": 4}):
        with pytest.raises(advshield.InputError, match="true or false"):
            block_class(method="noise", **settings)
    block_class(method="noise", enabled=False)
    assert "passes unprotected" in "".join(capfd.readouterr())


def test_refusal_is_logged_again_after_setting_change():
    logger = ShieldLogger(advshield.Engine(), log := mock.Mock(), is_stream=True)
    for max_loss_db in range(2):
        logger.log_refusal("it costs too much")
        logger.log_refusal("it costs too much")
        logger.log_change(
            {"max_loss_db": max_loss_db}, {"max_loss_db": max_loss_db + 1}, enabled=True
        )
    assert log.error.call_count == 2


def test_shortfall_check_excludes_frames_before_budget_change():
    engine, log = advshield.Engine(advshield.Settings(method="noise", psr_db=-10)), mock.Mock()
    logger, clean = ShieldLogger(engine, log, is_stream=True), generate_signal("256QAM", 20000)
    engine.shield(clean)
    assert engine.meter.totals.capped
    engine.change_settings(psr_db=None, max_loss_db=3)
    for _ in range(2):
        logger.log_output_diagnostics(len(engine.shield(clean)))
    log.warn.assert_not_called()


@pytest.mark.parametrize("block", ["shield", "pdu_shield"])
def test_setting_change_logs_one_line(block, capfd):
    shield = getattr(advshield, block)(method="feedforward", max_loss_db=3)
    capfd.readouterr()
    for _ in range(2):  # the second time, nothing changes
        shield.set_max_loss_db(1.5)
        shield.set_bandwidth(0)
    with pytest.raises(advshield.InputError):
        shield.set_method("none")
    shield.change_settings(method="fgsm", max_loss_db=None)
    shield.set_enabled(False)
    assert "".join(capfd.readouterr()).splitlines() == [
        f"{block} :info: set max_loss_db=1.5; now feedforward at a loss of at most 1.5 dB",
        f"{block} :warning: set method=fgsm, max_loss_db=None; now fgsm at PSR -20 dB, "
        "which is for study only and emits out-of-band power, so do not radiate it",
        f"{block} :info: set enabled=False; now the signal passes unprotected",
    ]


@pytest.mark.parametrize("method", ["fgsm", "noise"])
def test_study_method_logs_warning_at_construction(method, tiny_classifier, capfd):
    advshield.pdu_shield(method=method, model=tiny_classifier)
    assert ("do not radiate" in "".join(capfd.readouterr())) == (method == "fgsm")
