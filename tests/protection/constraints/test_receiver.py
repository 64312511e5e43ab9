"""EVM limits and transparent mode, measured after GNU Radio's root-raised-cosine filter."""

import numpy as np
import pytest
from gnuradio.advshield import Engine, InputError, Mark, Settings
from gnuradio.advshield.evaluation.accuracy import match_labels
from gnuradio.advshield.protection.methods import METHODS
from gnuradio.advshield.signals.modulations import MODULATIONS
from gnuradio.filter import firdes
from reference_signals import (
    compute_power,
    compute_psr_db,
    generate_noise,
    generate_signal,
    push_and_flush,
    shift_frequency,
    to_db,
)
from scipy import signal


def sample_matched_filter(samples, sps, rolloff=0.35):
    """Return the matched filter's output at multiples of `sps`, which is a multiple of 0.5."""
    upsampled = signal.resample_poly(samples, 2, 1, window=("kaiser", 12))
    taps = firdes.root_raised_cosine(1, 2 * sps, 1, rolloff, round(80 * sps) + 1)
    return signal.convolve(upsampled, taps, "same")[:: round(2 * sps)][50:-50]


def measure_evm_db(clean, sent, sps, rolloff=0.35):
    return compute_psr_db(
        sample_matched_filter(clean, sps, rolloff), sample_matched_filter(sent, sps, rolloff)
    )


@pytest.mark.parametrize("method", [name for name in METHODS if name not in ("cw", "mpa")])
@pytest.mark.parametrize(("sps", "rolloff"), [(2, 0.35), (2.5, 0.5), (7, 0.2)])
def test_transparent_has_low_evm_after_matched_filter(tiny_classifier, method, sps, rolloff):
    clean = generate_signal("16QAM", 10000, amplitude=0.1, sps=sps, pulse="rrc", rolloff=rolloff)
    settings = Settings(
        method=method, model=tiny_classifier, psr_db=-16, transparent=True, sps=sps, rolloff=rolloff
    )
    sent = push_and_flush(Engine(settings), clean)
    assert -16.8 < compute_psr_db(clean, sent) < -15.8
    assert measure_evm_db(clean, sent, sps, rolloff) < (
        -30 if method in ("dc-pgd", "dc-pgd-aligned") else -35
    )


@pytest.mark.parametrize("band", [{}, {"bandwidth": 0.35, "offset": 0.2}])
def test_transparent_estimates_timing_and_carrier(band):
    clean = generate_signal("QPSK", 20000, sps=4, pulse="rrc")
    delay_response = np.exp(-2j * np.pi * 1.37 * np.fft.fftfreq(len(clean)))
    delayed = shift_frequency(np.fft.ifft(np.fft.fft(clean) * delay_response), 0.2)
    engine = Engine(Settings(samp_rate=1, psr_db=-16, transparent=True, sps=4, **band))
    sent = np.fft.ifft(
        np.fft.fft(shift_frequency(push_and_flush(engine, delayed), -0.2)) / delay_response
    )
    assert measure_evm_db(clean, sent, 4) < -35


@pytest.mark.parametrize("method", ["dc-pgd", "dc-pgd-link", "feedforward"])
@pytest.mark.parametrize("name", ["64QAM", "256QAM"])
@pytest.mark.parametrize("sps", [None, 4])
def test_declared_dense_qam_decodes(method, name, sps):
    clean, points = (
        generate_signal(name, 12288, sps=4, pulse="rrc"),
        MODULATIONS[name].scheme.points,
    )
    sent = push_and_flush(
        Engine(Settings(method=method, modulation=name, sps=sps, steps=2, psr_db=-20)), clean
    )
    clean_indices, sent_indices = (
        np.abs(sample_matched_filter(x, 4)[:, None] / 0.2 - points).argmin(1) for x in (clean, sent)
    )
    assert np.mean(clean_indices != sent_indices) < 1e-3
    assert compute_psr_db(clean, sent) > -20.5 if sps else compute_psr_db(clean, sent) < -25


@pytest.mark.parametrize("order", [8, 16])
def test_fsk_evm_limit_prevents_discriminator_errors(order):
    def decide_tones(samples):
        phase_steps = np.angle(samples[2:-3] * samples[1:-4].conj())[:32000].reshape(-1, 4).sum(1)
        return np.abs(phase_steps[:, None] - np.linspace(-np.pi, np.pi, order)).argmin(1)

    clean = generate_signal(f"{order}FSK", 32768, sps=4)
    limited_ser, unlimited_ser = (
        np.mean(decide_tones(push_and_flush(Engine(settings), clean)) != decide_tones(clean))
        for settings in (Settings(psr_db=-20), Settings(psr_db=-20, max_evm_db=0))
    )
    assert limited_ser < 2e-4 < unlimited_ser


@pytest.mark.parametrize("sps", [None, 2])
def test_max_evm_db_limits_receiver_evm(sps):
    clean = generate_signal("QPSK", 12288, pulse="rrc")
    sent = push_and_flush(Engine(Settings(psr_db=-15, max_evm_db=-28, sps=sps)), clean)
    assert -34 < measure_evm_db(clean, sent, 2) < -27.7
    assert compute_psr_db(clean, sent) == pytest.approx(-15 if sps else -28, abs=0.4)


def test_tag_sets_evm_limit_unless_disabled():
    clean = np.concatenate([generate_signal(name, 4096) for name in ("QPSK", "256QAM")])
    marks = [Mark(0, "QPSK"), Mark(4096, "256qam")]

    def measure_psrs_db(**settings):
        perturbation = (
            push_and_flush(
                Engine(Settings(method="feedforward", psr_db=-20, **settings)), clean, marks
            )
            - clean
        )
        return to_db(
            compute_power(perturbation.reshape(2, -1)) / compute_power(clean.reshape(2, -1))
        )

    np.testing.assert_allclose(measure_psrs_db(), [-20, -32.2], atol=0.4)
    np.testing.assert_allclose(measure_psrs_db(max_evm_db=0), [-20, -20], atol=0.4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"transparent": True}, "sps"),
        ({"sps": 1}, "sps"),
        ({"max_evm_db": 25}, "max_evm_db"),
        ({"sps": 4, "samp_rate": 4, "bandwidth": 1}, "symbol rate"),
    ],
)
def test_invalid_settings_raise_input_error(settings, message):
    with pytest.raises(InputError, match=message):
        Settings(**settings)


def test_correct_sps_hint_does_not_reduce_protection(resnet):
    clean = generate_signal("QPSK", 64 * 1024, sps=4, pulse="rrc")

    def measure_accuracy(**hint):
        settings = Settings(method="feedforward", psr_db=-10, max_evm_db=-12.9, **hint)
        received = push_and_flush(Engine(settings), clean) + np.float32(0.025) * generate_noise(
            len(clean)
        )
        return match_labels(resnet.names(received.reshape(-1, 1024)), "QPSK").mean()

    assert measure_accuracy(sps=4) < measure_accuracy() + 0.1
