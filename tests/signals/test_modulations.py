"""Generated waveforms, against theory and GNU Radio's modulators and demodulators."""

import numpy as np
import pytest
import torch
from gnuradio import analog, blocks, digital, gr
from gnuradio.advshield import InputError
from gnuradio.advshield.blocks.links.stock_modulators import generate_stock_signal
from gnuradio.advshield.signals import pulses
from gnuradio.advshield.signals.channels import Channel, make_torch_rng
from gnuradio.advshield.signals.modulations import MODULATIONS, PAPER_CLASSES, Modulator, Waveform
from gnuradio.filter import firdes
from graphs import create_source
from reference_signals import compute_out_of_band_fraction, compute_power, generate_signal
from scipy import signal, stats


def get_points(name):
    return MODULATIONS[name].scheme.points


def find_nearest_indices(symbols, points):
    return np.abs(symbols[:, None] - points).argmin(1)


def run_demodulator(samples, demodulator, sink):
    graph = gr.top_block()
    graph.connect(create_source(samples), demodulator, sink)
    graph.run()
    return np.array(sink.data())


def test_paper_class_count_is_26():
    assert len(set(PAPER_CLASSES)) == 26


@pytest.mark.parametrize("name", MODULATIONS)
@pytest.mark.parametrize("pulse_options", [{}, {"sps": 5.5, "pulse": "rrc", "rolloff": 0.2}])
def test_waveform_has_unit_power_within_band(name, pulse_options):
    samples = generate_signal(name, 1 << 16, amplitude=1, **pulse_options)
    assert compute_power(samples) == pytest.approx(1, abs=0.06)
    has_side_lobes = MODULATIONS[name].family in ("FSK", "OFDM") or name in ("FM", "PM")
    assert compute_out_of_band_fraction(samples, Waveform(name, **pulse_options).band.width) < (
        0.2 if has_side_lobes else 1e-4
    )


@pytest.mark.parametrize("name", MODULATIONS)
def test_modulator_output_depends_on_seed_not_chunk_size(name):
    modulator = Modulator(Waveform(name, sps=3), 7)
    chunked_output = np.hstack([modulator.take(count) for count in (1, 0, 1023, 3000)])[0]
    np.testing.assert_array_equal(chunked_output, generate_signal(name, 4024, 7, 1, sps=3))
    assert not np.array_equal(chunked_output, generate_signal(name, 4024, 8, 1, sps=3))


@pytest.mark.parametrize("sps", [2, 4, 16])
@pytest.mark.parametrize("rolloff", [0.2, 0.25, 0.35, 0.5])
def test_rrc_taps_match_gnuradio(sps, rolloff):
    actual = pulses.design_pulse_taps(pulses.evaluate_root_raised_cosine, rolloff, sps)
    expected = firdes.root_raised_cosine(1, sps, 1, rolloff, len(actual))
    np.testing.assert_allclose(actual / actual.sum(), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["BPSK", "8PSK", "8QAM", "32QAM", "128QAM", "256QAM", "16PAM"])
def test_raised_cosine_symbols_cover_constellation_without_isi(name):
    symbols, points = generate_signal(name, 1 << 14, amplitude=1)[::2], get_points(name)
    symbols = symbols * np.sqrt(1 - 0.35 / 4)  # the pulse's energy
    point_indices = find_nearest_indices(symbols, points)
    np.testing.assert_allclose(symbols, points[point_indices], atol=2e-3)
    assert len(set(point_indices)) == len(points) == (2 if name == "BPSK" else int(name[:-3]))


@pytest.mark.parametrize("sps", [2, 3, 8])
def test_oqpsk_quadrature_lags_by_half_a_symbol(sps):
    samples = signal.resample_poly(generate_signal("OQPSK", 4096, amplitude=1, sps=sps), 2, 1)
    components = samples.real[:: 2 * sps], samples.imag[sps :: 2 * sps]
    levels = np.abs([component[20:400] for component in components])
    np.testing.assert_allclose(levels, (2 * (1 - 0.35 / 4)) ** -0.5, atol=0.01)


def compute_square_qam_ser(order, snr):
    component_error_rate = 2 * (1 - order**-0.5) * stats.norm.sf(np.sqrt(3 * snr / (order - 1)))
    return 1 - (1 - component_error_rate) ** 2


@pytest.mark.parametrize(
    ("name", "es_n0_db", "compute_expected_ser"),
    [
        ("BPSK", 2, lambda snr: stats.norm.sf(np.sqrt(2 * snr))),
        ("QPSK", 6, lambda snr: compute_square_qam_ser(4, snr)),
        ("8PSK", 12, lambda snr: 2 * stats.norm.sf(np.sqrt(2 * snr) * np.sin(np.pi / 8))),
        ("16QAM", 13, lambda snr: compute_square_qam_ser(16, snr)),
        ("64QAM", 20, lambda snr: compute_square_qam_ser(64, snr)),
        ("4PAM", 10, lambda snr: 1.5 * stats.norm.sf(np.sqrt(0.4 * snr))),
    ],
)
def test_symbol_error_rate_matches_theory(name, es_n0_db, compute_expected_ser):
    sps, clean = 4, generate_signal(name, 200_000, amplitude=1, sps=4, pulse="rrc")
    channel = Channel("awgn", es_n0_db - 10 * np.log10(sps), make_torch_rng(0))
    matched_taps = firdes.root_raised_cosine(1, sps, 1, 0.35, 97)
    sent, received = (
        find_nearest_indices(
            signal.convolve(samples, matched_taps, "same")[100:-100:sps], get_points(name)
        )
        for samples in (clean, channel(torch.from_numpy(clean)[None])[0].numpy())
    )
    assert np.mean(sent != received) == pytest.approx(
        compute_expected_ser(10 ** (es_n0_db / 10)), rel=0.1
    )


@pytest.mark.parametrize(("name", "sps"), [("QPSK", 2), ("16QAM", 8), ("GMSK", 4)])
def test_spectrum_matches_gnuradio_modulator(name, sps):
    actual, expected = (
        generate_signal(name, 1 << 18, sps=sps, pulse="rrc"),
        generate_stock_signal(name, sps, 1 << 18),
    )
    for width in np.array([0.3, 0.6, 1.0, 1.2, 1.4]) / sps:
        assert compute_out_of_band_fraction(actual, width) == pytest.approx(
            compute_out_of_band_fraction(expected, width), abs=0.015
        )


def test_gnuradio_gmsk_demod_recovers_bits():
    samples = generate_signal("GMSK", 8000, amplitude=1, sps=4)
    sent = np.angle(samples[4::4] * samples[3:-1:4].conj()) > 0
    bits = run_demodulator(samples, digital.gmsk_demod(4), blocks.vector_sink_b())
    assert max(np.mean(sent[200:1800] == bits[200 + lag : 1800 + lag]) for lag in range(-5, 5)) == 1


@pytest.mark.parametrize("order", [2, 4, 8, 16])
def test_gnuradio_discriminator_recovers_fsk_tones(order):
    samples = generate_signal(f"{order}FSK", 8000, sps=8)
    tones = run_demodulator(
        samples, analog.quadrature_demod_cf(8 / (2 * np.pi)), blocks.vector_sink_f()
    )
    levels = (tones[8::8] + 0.5) * (order - 1)
    np.testing.assert_allclose(levels, levels.round(), atol=0.02)
    assert set(levels.round()) == set(range(order))


@pytest.mark.parametrize(("name", "side"), [("AM-USB", 1), ("AM-LSB", -1)])
def test_ssb_power_is_in_selected_sideband(name, side):
    assert compute_out_of_band_fraction(generate_signal(name, 1 << 15), 0.5, side * 0.25) < 1e-3


@pytest.mark.parametrize(
    "invalid_options", [{"modulation": "7QAM"}, {"sps": 1}, {"rolloff": 2}, {"pulse": "x"}]
)
def test_invalid_waveform_error_names_parameter(invalid_options):
    with pytest.raises(InputError, match=next(iter(invalid_options))):
        Waveform(**invalid_options)
