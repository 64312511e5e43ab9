"""The over-the-air test's schedule, slot detection and receiver."""

import numpy as np
import pytest
from gnuradio.advshield import measure
from gnuradio.advshield.evaluation.over_the_air import schedule
from gnuradio.advshield.evaluation.over_the_air.receiver import count_symbol_errors
from reference_signals import compute_power, generate_noise, generate_signal, shift_frequency
from scipy import stats


def test_receiver_error_rate_with_cfo_matches_theory():
    clean = schedule.get_payload("QPSK")
    received = 3j * shift_frequency(
        clean + np.float32(0.15) * generate_noise(len(clean)), 1e-4
    )  # Es/N0 is 6 dB
    error_count, symbol_count = count_symbol_errors(received, "QPSK")
    assert error_count / symbol_count == pytest.approx(2 * stats.norm.sf(2), rel=0.25)


def test_user_waveform_has_equal_power_off_and_on(advshield):
    generate_signal("16QAM", 30000, amplitude=5, sps=4, pulse="rrc").tofile("own.cf32")
    advshield(
        "air", "send", "--waveform", "own.cf32", "--out", "sent.cf32", "--method", "feedforward"
    )
    sent = np.fromfile("sent.cf32", np.complex64)
    off, on = sent.reshape(4, -1)[:2, -schedule.PAYLOAD_LEN :]
    assert compute_power(on) == pytest.approx(compute_power(off), rel=1e-4)
    (
        shift_frequency(np.roll(sent, 999), -0.02) + np.float32(0.02) * generate_noise(len(sent))
    ).tofile("received.cf32")
    (row,) = advshield("air", "listen", "received.cf32")["waveforms"].values()
    assert next(iter(row["off"]["labels"])) == "16QAM" != next(iter(row["on"]["labels"]))


@pytest.mark.parametrize(("options", "loss_db"), [((), 3), (("--max-loss", 1), 1)])
def test_schedule_loss_matches_budget(advshield, options, loss_db):
    advshield("air", "send", "--out", "sent.cf32", "--method", "feedforward", *options)
    slots = np.fromfile("sent.cf32", np.complex64).reshape(2 * len(schedule.MODULATIONS), -1)
    off, on = slots[:2, -schedule.PAYLOAD_LEN :]
    assert measure(off, on).loss_db == pytest.approx(loss_db, abs=0.6)


def test_listen_noise_input_is_rejected(run_failing_command):
    generate_noise(100000).tofile("received.cf32")
    assert "no pair" in run_failing_command("air", "listen", "received.cf32")


def test_slot_with_dropped_samples_is_skipped(advshield):
    advshield("air", "send", "--out", "sent.cf32", "--method", "noise")
    np.delete(np.fromfile("sent.cf32", np.complex64), slice(45000, 45100)).tofile("received.cf32")
    assert list(advshield("air", "listen", "received.cf32")["waveforms"]) == [
        *schedule.MODULATIONS[1:]
    ]
