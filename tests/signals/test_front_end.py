"""The eavesdropper's front end, on signals with known bursts and carriers."""

import numpy as np
import pytest
from gnuradio.advshield.blocks.links.stock_modulators import generate_stock_signal
from gnuradio.advshield.signals.front_end import find_bursts
from gnuradio.advshield.signals.modulations import MODULATIONS
from reference_signals import generate_noise, generate_signal, shift_frequency
from scipy import signal


def classify_samples(advshield, samples, *options):
    np.asarray(samples, np.complex64).tofile("in.cf32")
    return advshield("classify", "in.cf32", *options)


@pytest.mark.parametrize("amplitude", [1e-12, 1, 1e12])
@pytest.mark.parametrize("noise_amplitude", [0, 0.02])
def test_find_bursts_estimates_edges_carrier_and_dc(noise_amplitude, amplitude):
    capture, expected_bursts = (
        np.zeros(60000, complex),
        [(3000, 9000, 0.3), (20000, 20700, -0.1), (41000, 60000, 0.05)],
    )
    for start, stop, centre in expected_bursts:
        capture[start:stop] = shift_frequency(
            generate_signal("8PSK", stop - start, sps=8, pulse="rrc"), centre
        )
    capture = amplitude * (capture + noise_amplitude * (generate_noise(len(capture)) + 3))
    bursts = find_bursts(capture.astype(np.complex64))
    assert len(bursts) == len(expected_bursts)
    for burst, (start, stop, centre) in zip(bursts, expected_bursts, strict=True):
        assert start - 8 <= burst.start < start + 100
        assert stop - 100 < burst.stop <= stop + 8
        assert burst.tuning.carrier == pytest.approx(centre, abs=0.01)
        assert burst.tuning.dc == pytest.approx(
            3 * noise_amplitude * amplitude, abs=0.003 * amplitude
        )


@pytest.mark.parametrize(
    "samples",
    [
        generate_noise(30000),
        generate_noise(30000) + 5,
        signal.lfilter(signal.firwin(31, 0.8), 1, generate_noise(60000)),
        np.ones(9000),
        np.zeros(9000),
    ],
    ids=["white", "with DC", "low-pass filtered", "DC only", "silence"],
)
def test_classify_noise_reports_no_frames(advshield, samples):
    report = classify_samples(advshield, samples, "--modulation", "OFDM")
    assert (report["frames"], report["labels"], report["accuracy"]) == (0, {}, None)


@pytest.mark.parametrize("name", MODULATIONS)
def test_find_bursts_detects_every_modulation_and_keeps_carrier(name):
    (burst,) = find_bursts(generate_signal(name, 16384) + np.float32(0.025) * generate_noise(16384))
    assert (burst.start, burst.stop, burst.tuning.decimation) == (0, 16384, 1)
    assert abs(burst.tuning.carrier) < 0.005
    assert abs(burst.tuning.dc) < 0.015


def generate_ook(sps):
    bits = np.random.default_rng(0).integers(2, size=(4, 24))
    chips = np.array([[1, 0, 0, 0], [1, 1, 1, 0]])[bits].reshape(4, -1)
    return 0.3 * np.pad(chips, ((0, 0), (0, 31))).repeat(sps)


def insert_gaps(samples):
    return np.pad(samples[:30000].reshape(10, -1), ((0, 0), (0, 3000))).ravel()


@pytest.mark.parametrize(
    ("generate_signal", "label"),
    [
        (
            lambda: shift_frequency(
                insert_gaps(0.2 * generate_stock_signal("GFSK", 4, 30000)), 0.2
            ),
            "GMSK",
        ),
        (lambda: shift_frequency(generate_ook(40), -0.11), "OOK"),
        (lambda: shift_frequency(generate_ook(300), 0.3), "OOK"),
        (lambda: generate_signal("QPSK", 30000, sps=4, pulse="rrc"), "QPSK"),
        (
            lambda: shift_frequency(generate_signal("BPSK", 200000, sps=64, pulse="rrc"), 0.49),
            "BPSK",
        ),
        (lambda: shift_frequency(generate_signal("2FSK", 60000, sps=40, deviation=6), 0.1), "2FSK"),
        (lambda: 0.02 * generate_stock_signal("OFDM", 0, 30000), "OFDM"),
    ],
)
def test_classify_impaired_capture_needs_no_options(advshield, generate_signal, label):
    samples = generate_signal()
    report = classify_samples(
        advshield, samples + 0.02 * generate_noise(len(samples)) + 0.06 + 0.05j
    )
    assert report["labels"][label] > 0.9 * report["frames"]


def test_classify_raw_skips_tuning(advshield):
    samples = shift_frequency(generate_signal("QPSK", 20480, sps=4, pulse="rrc"), 0.25)
    assert classify_samples(advshield, samples)["labels"] == {"QPSK": 20}
    assert classify_samples(advshield, samples, "--raw")["labels"].get("QPSK", 0) < 10


def test_classify_accepts_band_across_nyquist(advshield):
    samples = shift_frequency(generate_signal("BPSK", 20480, sps=4, pulse="rrc"), 0.45)
    band_options = "--samp-rate", "1e6", "--bandwidth", "350e3", "--offset", "450e3"
    assert classify_samples(advshield, samples, *band_options)["labels"] == {"BPSK": 20}


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("qpsk_4sps_rrc025.cf32", "PSK"),
        ("dmr_tier3_control_48k.sigmf-meta", "FSK"),
        ("fsk.complex", "FSK"),
        ("homematic.complex32s", "FSK"),
        ("wmbus_868.625M_2400k.cu8", "FSK"),
        ("vdl2_d8psk_1050k.wav", "PSK"),
    ],
)
def test_classify_and_protect_identify_family_of_real_recordings(
    advshield, recordings_directory, name, family
):
    labels = advshield("classify", recordings_directory / name)
    assert labels["families"][family] > 0.6 * labels["frames"]
    modulation_options = ["--modulation", "2FSK"] if family == "FSK" and "dmr" not in name else []
    report = advshield(
        "protect",
        recordings_directory / name,
        "out.cf32",
        "--method",
        "feedforward",
        *modulation_options,
    )
    assert report["before"]["labels"] == labels["labels"]
    assert report["measurable"] is (True if modulation_options else None)
