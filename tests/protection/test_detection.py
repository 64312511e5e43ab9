"""Blind waveform detection on clean samples, and its interaction with declared modulations."""

import numpy as np
import pytest
from gnuradio import blocks, digital
from gnuradio.advshield import Engine, InputError, Mark, Settings, protect
from gnuradio.advshield.blocks.links.stock_modulators import generate_stock_signal, run_chain
from gnuradio.advshield.protection.advice import list_contradictions, list_shortfalls
from gnuradio.advshield.signals.modulations import MODULATIONS, get_scoring_class
from reference_modems import (
    count_decision_errors,
    demodulate_rrc,
    make_apsk,
    make_square_qam,
    modulate_ofdm,
    modulate_packet,
    modulate_rrc,
)
from reference_signals import (
    compute_psr_db,
    generate_noise,
    generate_signal,
    push_in_chunks,
    shift_frequency,
)
from scipy import signal

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
ANALOG_MODULATIONS = [name for name, entry in MODULATIONS.items() if entry.family == "analog"]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def detect_waveform(samples, **settings):
    """Return the dominant waveform's profile, and the detected fraction of the airtime."""
    engine = Engine(Settings(method="noise", **settings))
    engine.enabled = False
    engine.shield(np.asarray(samples, np.complex64))
    totals = engine.meter.totals
    return engine.main_waveform, 1 - totals.undetected_fraction


@pytest.mark.parametrize(
    ("name", "sps"),
    [
        ("BPSK", 4),
        ("QPSK", 2),
        ("QPSK", 8),
        ("8PSK", 4),
        ("16QAM", 2),
        ("16QAM", 3.37),
        ("GMSK", 2),
        ("GMSK", 4),
        ("GFSK", 2),
        ("GFSK", 8),
    ],
)
def test_gnuradio_modulator_is_detected(name, sps):
    profile, detected_fraction = detect_waveform(generate_stock_signal(name, sps, 20000))
    assert (profile.name, detected_fraction) == (name, 1)
    assert profile.sps == pytest.approx(sps, rel=1e-4)
    assert profile.pulse_shape.shape == pytest.approx(0.35, abs=0.02)
    if name == "GFSK":  # its sensitivity is 1 radian per sample
        assert profile.tone_span == pytest.approx(sps / np.pi, rel=0.02)


def test_gfsk_transitions_are_not_counted_as_tones(rng):
    data = rng.integers(256, size=500).astype(np.uint8)
    profile, _ = detect_waveform(
        run_chain(data, [digital.gfsk_mod(4, np.pi / 4, 0.5)], blocks.vector_sink_c())[50:]
    )
    assert (profile.name, profile.sps) == ("GFSK", 4)


def test_gnuradio_ofdm_and_pilots_are_detected():
    profile, detected_fraction = detect_waveform(generate_stock_signal("OFDM", 0, 20000))
    assert (profile.fft_len, *profile.cp_lens, detected_fraction) == (64, 16, 1)
    assert profile.constellations[0].constellation.name == "BPSK"
    assert profile.pilot_carriers == ((-21, -7, 7, 21),)


def test_recorded_vendor_qpsk_is_detected(recordings_directory):
    profile, detected_fraction = detect_waveform(
        np.fromfile(recordings_directory / "qpsk_4sps_rrc025.cf32", np.complex64)
    )
    assert (
        profile.to_report()["description"] == "QPSK, 4 samples per symbol, RRC pulse, roll-off 0.25"
    )
    assert detected_fraction == 1


@pytest.mark.parametrize("name", [name for name in MODULATIONS if name not in ANALOG_MODULATIONS])
def test_digital_class_is_detected_at_fractional_sps_and_offset(name):
    profile, detected_fraction = detect_waveform(
        shift_frequency(generate_signal(name, 16000, sps=5.25, pulse="rrc", rolloff=0.25), 0.13)
    )
    assert get_scoring_class(profile.name) == get_scoring_class(name)
    assert profile.carrier == pytest.approx(0.13, abs=2e-4)
    assert detected_fraction > 0.7


@pytest.mark.parametrize("name", [*ANALOG_MODULATIONS, "noise", "tone"])
def test_signal_without_symbols_is_undetected(name):
    synthetic_signals = {
        "noise": generate_noise(30000),
        "tone": shift_frequency(np.full(30000, 0.5), 0.1),
    }
    clean = (
        synthetic_signals[name]
        if name in synthetic_signals
        else generate_signal(name, 30000, sps=3)
    )
    engine = Engine(Settings(method="feedforward", amplifier="linear"))
    actual_psr_db = compute_psr_db(clean, engine.shield(clean))
    assert engine.meter.totals.undetected_fraction == 1
    assert engine.meter.totals.loss_db is None
    assert (
        "probably not hidden" in list_shortfalls(engine.budget, engine.meter.totals)["undetected"]
    )
    max_psr_db = -20 if name in ("FM", "PM") else -44.3  # any other signal could be 4096QAM
    assert max_psr_db - 3 < actual_psr_db < max_psr_db + 0.3


@pytest.mark.parametrize(
    ("points", "rotation", "name"),
    [
        (make_square_qam(1024), 0, "1024QAM"),
        (make_apsk((4, 1), (12, 2.84), (16, 5.27)), 0, "32APSK"),
        (make_apsk((4, 1), (12, 3.15)), 0, "16APSK"),
        (make_square_qam(4), np.pi / 4, "pi/4-QPSK"),
        (np.array([1, 1j, -0.5 - 0.5j, -1 + 0.7j, -0.2 - 1.4j]), 0, "5-point"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_arbitrary_constellation_is_detected(rng, points, rotation, name):
    symbols = rng.choice(points, 4096) * np.exp(1j * rotation * np.arange(4096))
    profile, detected_fraction = detect_waveform(modulate_rrc(symbols, 4, 0.0123))
    assert profile.to_report()["modulation"] == name
    assert detected_fraction > 0.85


@pytest.mark.parametrize(
    ("fft_len", "cp_len", "carrier_count", "upsampling_factor"),
    [(64, 16, 52, 2), (256, 32, 200, 1), (1024, 72, 600, 1)],
)
def test_resampled_offset_ofdm_is_detected(rng, fft_len, cp_len, carrier_count, upsampling_factor):
    sent = modulate_ofdm(
        rng.choice(make_square_qam(4), (100_000 // fft_len, carrier_count)), cp_len, fft_len
    )
    profile, detected_fraction = detect_waveform(
        shift_frequency(signal.resample_poly(sent, upsampling_factor, 1), 0.0371)
    )
    assert (profile.fft_len, *profile.cp_lens) == (
        upsampling_factor * fft_len,
        upsampling_factor * cp_len,
    )
    assert len(profile.active_carriers) == carrier_count
    assert detected_fraction > 0.75


@pytest.mark.parametrize("length", [32, 128])
def test_lock_persists_across_packet_phase_timing_and_level(rng, length):
    bursts = [
        modulate_packet(rng.choice(make_square_qam(16), n), 8)[rng.integers(2) :: 2]
        for n in [2000] + [length] * 30
    ]
    gains = np.r_[1e-3, rng.uniform(0.5, 2, 30) * np.exp(2j * np.pi * rng.random(30))]
    profile, detected_fraction = detect_waveform(
        np.concatenate([np.pad(gain * x, 40) for gain, x in zip(gains, bursts, strict=True)])
    )
    assert profile.name == "16QAM"
    assert detected_fraction > 0.9


def test_single_short_packet_is_detected(rng):
    assert (
        detect_waveform(modulate_packet(rng.choice(make_square_qam(4), 128), 4))[0].name == "QPSK"
    )


def test_waveform_change_is_detected_within_two_frames():
    schedule = [
        ("16QAM", 4),
        ("QPSK", 4),
        ("GMSK", 4),
        ("OFDM", 2),
        ("FM", 2),
        ("QPSK", 2),
        ("8PSK", 2),
    ]
    engine = Engine(Settings(method="noise"))
    for name, sps in schedule:
        engine.push(generate_signal(name, 9000, sps=sps, pulse="rrc"))
        assert engine.waveform.name == (None if name == "FM" else name)


@pytest.mark.parametrize("call_sizes", [[31, 700], [5000], [1024, 1]])
def test_call_sizes_do_not_change_perturbation(call_sizes):
    segments = [
        generate_signal("16QAM", 5000),
        generate_signal("FM", 5000, sps=8),
        np.zeros(50),
        generate_signal("OFDM", 6000),
        generate_signal("GMSK", 7000, sps=4),
    ]
    clean = np.concatenate(segments).astype(np.complex64)
    chunked = push_in_chunks(
        Engine(Settings(method="noise", max_loss_db=3, seed=0)), clean, call_sizes
    )
    expected = protect(clean, method="noise", max_loss_db=3, seed=0) - clean
    # The gain search for `max_loss_db` may converge a few percent apart.
    assert compute_psr_db(expected, chunked - clean + 1e-9) < -30
    assert expected.any()


@pytest.mark.parametrize("name", ["1024QAM", "16APSK", "MSK", "pi/4-DQPSK", "64 QAM", "qam_64"])
def test_modulation_hint_accepts_names_outside_model_classes(name):
    assert Engine(Settings(modulation=name)).modulation.upper().replace("QAM", "") in name.upper()


@pytest.mark.parametrize(
    ("modulation", "message"), [("QSPK", "QPSK"), ("65QAM", "64QAM"), (64, "must be a name")]
)
def test_unknown_modulation_error_suggests_nearest_name(modulation, message):
    with pytest.raises(InputError, match=message):
        Engine(Settings(modulation=modulation))


def protect_with_tag(clean, modulation, **settings):
    engine = Engine(Settings(method="feedforward", seed=0, **settings))
    return engine, np.r_[engine.push(clean, [Mark(0, modulation)]), engine.flush()]


@pytest.mark.parametrize("psr_db", [None, -20])
def test_sparser_declared_modulation_is_ignored_and_reported(psr_db):
    clean = generate_signal("64QAM", pulse="rrc")
    engine, tagged = protect_with_tag(clean, "BPSK", psr_db=psr_db)
    np.testing.assert_allclose(tagged, protect_with_tag(clean, None, psr_db=psr_db)[1], atol=1e-4)
    assert "BPSK" in list_contradictions(engine.budget, engine.waveform, "BPSK")[0]
    assert not list_contradictions(engine.budget, engine.waveform, "qam64")


@pytest.mark.parametrize("name", ["64QAM", "QPSK", "8PSK"])
def test_denser_declared_modulation_bounds_perturbation(name):
    clean = generate_signal(name, pulse="rrc")
    dense = modulate_rrc(np.random.default_rng(0).choice(make_square_qam(1024), 4096), 2)
    bound_db = compute_psr_db(dense, protect_with_tag(dense, None)[1])
    assert compute_psr_db(clean, protect_with_tag(clean, "1024QAM")[1]) < bound_db + 1 < -28


def test_verified_constellation_stays_for_random_subset(rng):
    """QPSK's points are 8PSK's even ones, and the receiver may still slice against all eight."""
    points = np.exp(2j * np.pi * np.arange(8) / 8)
    symbols = np.r_[rng.choice(points, 2000), rng.choice(points[::2], 6000)]
    engine = Engine(Settings(method="feedforward"))
    sent = engine.shield(modulate_rrc(symbols, 4))
    assert engine.main_waveform.name == "8PSK"
    assert count_decision_errors(demodulate_rrc(sent, 4), symbols, points) == 0
