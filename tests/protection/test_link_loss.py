"""The link's SNR loss under each budget, from GNU Radio's receivers and from theory."""

from functools import cache

import numpy as np
import pmt
import pytest
import torch
from gnuradio import blocks, digital, gr
from gnuradio.advshield import Engine, InputError, Settings, measure, protect
from gnuradio.advshield.blocks.links.receiver_links import EqualiserLink
from gnuradio.advshield.blocks.links.stock_links import create_stock_link
from gnuradio.advshield.protection.methods import METHODS
from parameter_sets import BOTH_PRECISIONS, list_pairwise_cases
from reference_modems import (
    count_decision_errors,
    demodulate_ofdm,
    demodulate_rrc,
    make_apsk,
    make_square_qam,
    modulate_ofdm,
    modulate_packet,
    modulate_rrc,
)
from reference_signals import (
    LinkMethodBase,
    compute_iq_peak,
    compute_power,
    compute_psr_db,
    generate_noise,
    generate_signal,
    to_db,
)
from scipy import optimize, stats

pytestmark = pytest.mark.usefixtures("profile_cache")

LINK_METHODS = ["feedforward", "dc-pgd-link"]
IDEAL_RECEIVER = {"detector": "coherent", "loop_bw": 0.01}
BYTE_COUNTS = {"BPSK": 5000, "QPSK": 10000, "8PSK": 15000, "16QAM": 20000, "GFSK": 5000}


def run_engine(clean, **settings):
    """Return the protected samples, and the loss in dB that the engine reports."""
    engine = Engine(Settings(**{"method": "feedforward"} | settings))
    return engine.shield(clean), engine.meter.totals.loss_db


@cache
def protect_stock_link(name, loop_bw):
    link = create_stock_link(name, byte_count=BYTE_COUNTS[name], loop_bw=loop_bw)
    settings = link.receiver_settings | {"amplifier": "linear"}
    return link, settings, protect(link.clean, method="feedforward", seed=0, **settings)


@pytest.mark.parametrize(
    ("name", "loop_bw"),
    [
        ("BPSK", 0.01),
        ("BPSK", 0.05),
        ("8PSK", 0.01),
        ("QPSK", 0.01),
        ("QPSK", 0.03),
        ("16QAM", 0.005),
        ("16QAM", 0.03),
        ("GFSK", 0.02),
        ("GFSK", None),
    ],
)
def test_predicted_loss_matches_gnuradio_receiver(name, loop_bw):
    link, settings, sent = protect_stock_link(name, loop_bw)
    measured_db = link.measure_loss_db(sent)
    assert measure(link.clean, sent, **settings).loss_db == pytest.approx(measured_db, abs=0.7)
    assert 1 < measured_db < 3.5
    assert link.simulate_error_rate(sent, 35) == 0


@pytest.mark.parametrize("name", ["QPSK", "8PSK"])
def test_wide_loop_loses_no_more_than_predicted(name):
    """The prediction allows for an FLL and an equaliser, which this receiver lacks."""
    link, settings, sent = protect_stock_link(name, 0.05)
    assert 1 < link.measure_loss_db(sent) < measure(link.clean, sent, **settings).loss_db <= 3


def measure_equalised_error_rate(cells, sent, snr_db, alpha):
    """Return the symbol error rate after the decision-feedback equaliser of `ofdm_rx`.

    Its estimate is reset to the true channel every 8 symbols. `alpha=1` freezes the estimate.
    """
    grid = np.zeros((len(cells), 64), complex)
    carriers = np.r_[-26:0, 1:27]
    grid[:, carriers + 32] = cells / np.sqrt(compute_power(cells.ravel())) + 10 ** (
        -snr_db / 20
    ) * generate_noise(cells.size).reshape(cells.shape)
    points = digital.constellation_calcdist(make_square_qam(4).tolist(), [], 4, 1)
    equaliser = digital.ofdm_equalizer_simpledfe(
        64, points.base(), [carriers.tolist()], [], [], 0, alpha
    )
    taps = pmt.init_c32vector(64, [1] * 64)
    tags = [
        gr.tag_utils.python_to_tag((n, pmt.intern("ofdm_sync_chan_taps"), taps, pmt.PMT_F))
        for n in range(0, len(cells), 8)
    ]
    graph, sink = gr.top_block(), blocks.vector_sink_c(64)
    graph.connect(
        blocks.vector_source_c(grid.ravel().tolist(), False, 64, tags),
        blocks.stream_to_tagged_stream(8, 64, 8, "length"),
        digital.ofdm_frame_equalizer_vcvc(equaliser.base(), 16, "length"),
        sink,
    )
    graph.run()
    received = np.reshape(sink.data(), (-1, 64))[:, carriers + 32]
    return np.mean(
        np.sign(received.real) + 1j * np.sign(received.imag)
        != np.sign(sent.real) + 1j * np.sign(sent.imag)
    )


def test_predicted_ofdm_loss_matches_worse_equaliser():
    sent = np.random.default_rng(0).choice(make_square_qam(4), (1200, 52))
    shielded_samples, predicted_db = run_engine(modulate_ofdm(sent))

    def compute_required_snr_db(cells, alpha):
        return optimize.brentq(
            lambda snr: measure_equalised_error_rate(cells, sent, snr, alpha) - 2e-3,
            5,
            30,
            xtol=0.05,
        )

    cells = demodulate_ofdm(shielded_samples, sent)
    losses_db = [
        compute_required_snr_db(cells, alpha) - compute_required_snr_db(sent, alpha)
        for alpha in (0.1, 1.0)
    ]
    assert max(losses_db) == pytest.approx(predicted_db, abs=0.7)
    assert measure_equalised_error_rate(cells, sent, 35, 0.1) == 0


def test_ofdm_disguise_needs_frozen_equaliser():
    sent = np.random.default_rng(0).choice(make_square_qam(4), (203, 52))
    cells = demodulate_ofdm(protect(modulate_ofdm(sent), disguise="16QAM", seed=0), sent)
    frozen_error_rate, adaptive_error_rate = (
        measure_equalised_error_rate(cells[3:], sent[3:], 35, alpha) for alpha in (1.0, 0.1)
    )
    assert frozen_error_rate == 0 < adaptive_error_rate


@pytest.mark.parametrize("bits_per_symbol", [1, 2])
def test_ofdm_rx_loss_matches_prediction_with_clean_preamble_and_pilots(bits_per_symbol):
    link = create_stock_link("OFDM", byte_count=96 * 100, bits=bits_per_symbol)
    sent, predicted_db = run_engine(link.clean)
    assert link.measure_loss_db(sent) == pytest.approx(predicted_db, abs=0.7)
    packets = np.stack([link.clean, sent - link.clean]).reshape(2, 100, -1, 80)
    clean, perturbation = np.abs(np.fft.fft(packets[..., 16:])) ** 2
    assert to_db(perturbation[:, :3].mean() / clean.mean()) < -35
    assert to_db(perturbation[:, 3:, [7, 21, -7, -21]].mean() / clean.mean()) < -30
    assert to_db(perturbation[:, 3:].mean() / clean.mean()) > -15


@pytest.mark.parametrize("method", LINK_METHODS)
@pytest.mark.parametrize("name", ["16QAM", "4PAM", "8PSK"])
def test_perturbation_preserves_signal_gain(name, method):
    clean = generate_signal(name, 20000, sps=4, pulse="rrc")
    gain = np.vdot(clean, protect(clean, method=method)) / np.vdot(clean, clean)
    assert gain == pytest.approx(1, abs=0.025)


@pytest.mark.filterwarnings("ignore:waveform detection failed")
@pytest.mark.parametrize("points", [make_square_qam(1024), np.exp(2j * np.pi * np.arange(64) / 64)])
def test_undetected_dense_constellation_has_no_errors(points):
    symbols = np.random.default_rng(0).choice(points, 6000)
    assert count_decision_errors(protect(0.2 * symbols) / 0.2, symbols, points) <= 1
    for burst in symbols[:600].reshape(6, -1):
        received = demodulate_rrc(protect(modulate_rrc(np.pad(burst, 12), 4)), 4)[12:-12]
        assert count_decision_errors(received, burst, points) == 0


def test_1024qam_with_untracked_chirp_has_no_errors():
    points = make_square_qam(1024)
    symbols = np.random.default_rng(0).choice(points, 5000)
    chirp = np.exp(1j * np.pi * 2e-7 * np.arange(4 * len(symbols)) ** 2)
    engine = Engine(Settings(method="feedforward"))
    sent = engine.shield((modulate_rrc(symbols, 4) * chirp).astype(np.complex64))
    assert engine.meter.totals.undetected_fraction > 0.5
    assert count_decision_errors(demodulate_rrc(sent / chirp, 4), symbols, points) == 0


def compute_ideal_qpsk_loss_db(clean, sent):
    def compute_required_snr_db(samples):
        received, reference = demodulate_rrc(samples, 4), demodulate_rrc(clean, 4).copy()
        iq_components = (
            received
            / np.sqrt(compute_power(samples) / compute_power(clean) * compute_power(reference))
        ).view(float)
        margins = iq_components * np.sign(reference.view(float))
        return optimize.brentq(
            lambda snr: 2 * stats.norm.sf(margins * 10 ** ((snr + 3) / 20)).mean() - 2e-3, 0, 60
        )

    return compute_required_snr_db(sent) - compute_required_snr_db(clean)


@pytest.fixture(scope="module")
def qpsk_signal():
    return modulate_rrc(np.random.default_rng(0).choice(make_square_qam(4), 6000), 4)


@pytest.mark.both_precisions
@pytest.mark.parametrize(
    ("precision", "method", "max_loss_db"),
    list_pairwise_cases(BOTH_PRECISIONS, [*LINK_METHODS, "noise"], [0.5, 3, 6]),
    indirect=["precision"],
)
def test_theoretical_loss_stays_within_max_loss_db(qpsk_signal, method, max_loss_db):
    sent, reported_db = run_engine(
        qpsk_signal, method=method, max_loss_db=max_loss_db, **IDEAL_RECEIVER
    )
    assert (
        0.5 * min(max_loss_db, 3)
        < compute_ideal_qpsk_loss_db(qpsk_signal, sent)
        < reported_db + 0.1
        <= max_loss_db + 0.11
    )


@pytest.mark.parametrize("violation", ["unconfined", "in place"])
def test_engine_enforces_max_loss_db_on_custom_method(qpsk_signal, violation, monkeypatch):
    class OverBudgetMethod(LinkMethodBase):
        def __call__(self, batch):
            delayed = batch.frames.roll(5, 1)
            return (
                delayed
                if violation == "unconfined"
                else batch.confine(delayed).mul_(torch.tensor(9))
            )

    monkeypatch.setitem(METHODS, "over-budget", OverBudgetMethod)
    sent = run_engine(qpsk_signal, method="over-budget", max_loss_db=2, **IDEAL_RECEIVER)[0]
    assert 1 < compute_ideal_qpsk_loss_db(qpsk_signal, sent) < 2.1


def test_psr_and_loss_budgets_apply_together(qpsk_signal):
    sent, loss_db = run_engine(qpsk_signal, psr_db=-20, max_loss_db=3, **IDEAL_RECEIVER)
    assert compute_psr_db(qpsk_signal, sent) == pytest.approx(-20, abs=0.3)
    assert loss_db == pytest.approx(compute_ideal_qpsk_loss_db(qpsk_signal, sent), abs=0.2)
    assert (
        compute_ideal_qpsk_loss_db(
            qpsk_signal, run_engine(qpsk_signal, psr_db=-5, max_loss_db=1)[0]
        )
        < 1.1
    )


def test_psr_budget_reports_measured_loss():
    link = create_stock_link("QPSK", byte_count=BYTE_COUNTS["QPSK"], loop_bw=np.pi / 100)
    sent, loss_db = run_engine(link.clean, psr_db=-14, **link.receiver_settings)
    assert loss_db == pytest.approx(link.measure_loss_db(sent), abs=0.7)


def test_psr_budget_report_covers_fast_equaliser():
    """With wide loops, the report allows for an FLL as well, which this receiver lacks."""
    link = EqualiserLink("QPSK", 4, BYTE_COUNTS["QPSK"], 2 * np.pi / 100, step_size=3e-3)
    sent, loss_db = run_engine(link.clean, psr_db=-14, **link.receiver_settings)
    assert 2 < link.measure_loss_db(sent) < loss_db


def test_paper_method_stays_within_max_loss_db(qpsk_signal):
    sent = protect(qpsk_signal[:8192], method="pgd", psr_db=-8, max_loss_db=1, steps=2)
    assert compute_ideal_qpsk_loss_db(qpsk_signal, np.r_[sent, qpsk_signal[8192:]]) < 1


@pytest.mark.parametrize("method", LINK_METHODS)
@pytest.mark.parametrize(
    "points",
    [*map(make_square_qam, (64, 256, 1024)), make_apsk((4, 1), (12, 2.84), (16, 5.27))],
    ids=["64", "256", "1024", "APSK"],
)
def test_undeclared_dense_constellation_has_no_errors(method, points):
    symbols = np.random.default_rng(0).choice(points, 4096)
    sent = protect(clean := modulate_rrc(symbols, 4), method=method)
    assert compute_psr_db(clean, sent) > -45
    assert count_decision_errors(demodulate_rrc(sent, 4), symbols, points) == 0


@pytest.mark.parametrize(
    ("method", "order", "settings"),
    list_pairwise_cases(LINK_METHODS, [64, 256], [{}, {"psr_db": -20, "modulation": "OFDM"}]),
    ids=str,
)
def test_dense_ofdm_has_no_errors(method, order, settings):
    cells = np.random.default_rng(0).choice(make_square_qam(order), (150, 52))
    received = demodulate_ofdm(protect(modulate_ofdm(cells), method=method, **settings), cells)
    assert count_decision_errors(received.ravel(), cells.ravel(), make_square_qam(order)) == 0


@pytest.mark.parametrize("method", LINK_METHODS)
@pytest.mark.parametrize("sps", [2, 4, 8])
def test_undeclared_16fsk_has_no_errors(method, sps):
    def decide_tones(samples):
        phase_steps = np.angle(samples[1:] * samples[:-1].conj())[sps // 2 - 1 :][: 4000 * sps]
        return np.abs(
            phase_steps.reshape(-1, sps).sum(1)[:, None] - np.linspace(-np.pi, np.pi, 16)
        ).argmin(1)

    sent = protect(clean := generate_signal("16FSK", 4010 * sps, sps=sps), method=method)
    assert (
        compute_psr_db(clean, sent) > -36
    )  # the narrow tone spacing limits the phase perturbation
    np.testing.assert_array_equal(decide_tones(sent), decide_tones(clean))


@pytest.mark.parametrize("method", LINK_METHODS)
def test_evm_limit_follows_detected_not_declared_waveform(method):
    link = create_stock_link("GFSK", byte_count=1500)
    assert (
        link.simulate_error_rate(
            protect(link.clean, method=method, modulation="GFSK", psr_db=-10), 60
        )
        == 0
    )


@pytest.mark.parametrize("method", LINK_METHODS)
def test_change_to_dense_constellation_causes_no_errors(method):
    rng = np.random.default_rng(0)
    schedule = [
        (make_square_qam(order), rng.choice(make_square_qam(order), 1800))
        for order in (4, 256, 4, 256)
    ]
    sent = protect(
        modulate_rrc(np.concatenate([symbols for _, symbols in schedule]), 2), method=method
    )
    for received, (points, symbols) in zip(
        demodulate_rrc(sent, 2).reshape(4, -1), schedule, strict=True
    ):
        assert count_decision_errors(received, symbols, points) == 0


def test_packet_loss_db_matches_stream_loss_db(qpsk_signal):
    rng = np.random.default_rng(1)
    packets = np.concatenate(
        [np.pad(modulate_packet(rng.choice(make_square_qam(4), 128), 4), 40) for _ in range(60)]
    )
    assert run_engine(packets)[1] == pytest.approx(run_engine(qpsk_signal)[1], abs=0.5)


@pytest.mark.parametrize("method", LINK_METHODS)
@pytest.mark.parametrize(
    ("name", "max_growth_db"),
    [("BPSK", 4), ("QPSK", 3), ("8PSK", 3), ("16QAM", 3), ("GFSK", 4), ("OFDM", 3)],
)
def test_peak_growth_is_bounded(method, name, max_growth_db):
    clean = create_stock_link(name, byte_count=960).clean
    assert measure(clean, protect(clean, method=method)).peak_growth_db < max_growth_db


@pytest.mark.parametrize("name", ["QPSK", "16QAM", "GFSK"])
def test_full_scale_link_meets_peak_and_loss_limits(name):
    link = create_stock_link(name, byte_count=BYTE_COUNTS[name])
    sent = protect(link.clean / np.float32(compute_iq_peak(link.clean)), method="feedforward")
    assert compute_iq_peak(sent) <= 1
    assert 1 < link.measure_loss_db(sent) < 3.5


@pytest.mark.parametrize("max_loss_db", [0, -3, 50, np.nan, "3"])
def test_invalid_max_loss_db_raises_input_error(max_loss_db):
    with pytest.raises(InputError, match=r"max_loss_db must be between 0\.1 and 20"):
        Settings(max_loss_db=max_loss_db)
