"""The exact disguise, checked against a matched filter, theory and GNU Radio's receivers."""

import numpy as np
import pytest
from gnuradio import advshield
from gnuradio.advshield import Engine, InputError, Mark, Settings, protect
from gnuradio.advshield.blocks.links.stock_links import create_stock_link
from gnuradio.advshield.evaluation.link.informed import (
    measure_detection_accuracy,
    measure_informed_detection,
)
from gnuradio.advshield.signals.modulations import Waveform
from graphs import run_blocks
from reference_modems import (
    demodulate_ofdm,
    demodulate_rrc,
    make_square_qam,
    modulate_ofdm,
    modulate_rrc,
)
from reference_signals import (
    compute_out_of_band_fraction,
    compute_power,
    generate_signal,
    push_and_flush,
    push_in_chunks,
    shift_frequency,
    to_db,
)
from scipy import optimize, stats


def make_pam(order):
    levels = np.arange(1 - order, order, 2) + 0j
    return levels / np.sqrt(compute_power(levels))


POINTS = {"BPSK": make_pam(2), "4PAM": make_pam(4), "8PAM": make_pam(8), "QPSK": make_square_qam(4)}
POINTS |= {f"{order}QAM": make_square_qam(order) for order in (16, 64, 256)}
PAIRS = [
    ("BPSK", "4PAM"),
    ("BPSK", "8PAM"),
    ("QPSK", "16QAM"),
    ("QPSK", "64QAM"),
    ("16QAM", "64QAM"),
    ("64QAM", "256QAM"),
]


def draw_symbols(name, symbol_count, seed=0):
    return np.random.default_rng(seed).choice(POINTS[name], symbol_count)


def decide_indices(symbols, name):
    return np.abs(symbols[..., None] - POINTS[name]).argmin(-1)


def compute_point_distances(symbols, name):
    return np.abs(symbols - POINTS[name][decide_indices(symbols, name)])


def transmit_symbols(symbols, sps=4, centre=0.0, **settings):
    """Return the protected symbols after a matched filter, divided by the clean signal's gain."""
    clean = modulate_rrc(symbols, sps)
    sent = shift_frequency(protect(shift_frequency(clean, centre), **settings), -centre)
    gain = np.vdot(symbols, demodulate_rrc(clean, sps)) / np.vdot(symbols, symbols)
    return demodulate_rrc(sent, sps) / gain


@pytest.mark.parametrize(("sps", "centre"), [(2, 0), (5, 0.21)])
@pytest.mark.parametrize(("name", "disguise"), PAIRS)
def test_disguised_symbols_stay_in_their_decision_regions(name, disguise, sps, centre):
    symbols = draw_symbols(name, 8000)
    received, symbols = (
        transmit_symbols(symbols, sps, centre, disguise=disguise, seed=1)[12:-12],
        symbols[12:-12],
    )
    assert compute_point_distances(received, disguise).max() < 0.01
    np.testing.assert_array_equal(decide_indices(received, name), decide_indices(symbols, name))
    counts = np.bincount(decide_indices(received, disguise), minlength=len(POINTS[disguise]))
    assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize(("name", "disguise"), PAIRS)
def test_reported_loss_matches_theory(name, disguise):
    def compute_required_snr_db(original, disguise):
        """Return the SNR for a symbol error rate of 2e-3, with I and Q decided independently."""
        levels, original_levels = (np.unique(POINTS[n].real.round(9)) for n in (disguise, original))
        decided_levels = original_levels[np.abs(levels[:, None] - original_levels).argmin(1)]
        thresholds = (
            np.convolve(original_levels, [0.5, 0.5], "valid")
            * (levels @ decided_levels)
            / (decided_levels @ decided_levels)
        )
        margins, dimension_count = (
            np.abs(levels[:, None] - thresholds),
            2 if POINTS[original].imag.any() else 1,
        )

        def compute_symbol_error_rate(snr_db):
            return (
                dimension_count * stats.norm.sf(margins * 10 ** ((snr_db + 3) / 20)).sum(1).mean()
            )

        return optimize.brentq(lambda snr_db: compute_symbol_error_rate(snr_db) - 2e-3, 0, 60)

    engine = Engine(Settings(disguise=disguise))
    engine.shield(modulate_rrc(draw_symbols(name, 2000), 2))
    expected_db = compute_required_snr_db(name, disguise) - compute_required_snr_db(name, name)
    assert engine.meter.totals.loss_db == pytest.approx(expected_db, abs=0.15)


@pytest.mark.parametrize(("name", "disguise"), [("BPSK", "4PAM"), ("QPSK", "16QAM")])
def test_gnuradio_receiver_decodes_disguise(name, disguise):
    link = create_stock_link(name, byte_count=10000, loop_bw=0.005)
    sent = protect(link.clean, disguise=disguise, seed=0)
    assert 5.5 < link.measure_loss_db(sent) <= 7.5
    assert link.simulate_error_rate(sent, 35) == 0
    assert to_db(compute_power(sent) / compute_power(link.clean)) == pytest.approx(0, abs=0.1)
    assert to_db(compute_out_of_band_fraction(sent - link.clean, 1.1 * 1.35 / 4)) < -60


def test_adaptive_modulation_shows_one_constellation_and_power():
    schedule = [
        ("QPSK", 1),
        ("16QAM", 1.2),
        ("BPSK", 0.9),
        ("64QAM", 1),
        ("QPSK", 1),
        ("16QAM", 1.2),
    ]
    segments = [draw_symbols(name, 700 + 431 * n % 900, n) for n, (name, _) in enumerate(schedule)]
    scaled_symbols = np.concatenate(
        [segment * gain for segment, (_, gain) in zip(segments, schedule, strict=True)]
    )
    received = transmit_symbols(scaled_symbols, disguise="64QAM", seed=0)
    assert np.mean(compute_point_distances(received, "64QAM") < 0.01) > 0.99
    received_segments = np.split(received, np.cumsum([len(segment) for segment in segments])[:-1])
    for segment, received_segment, (name, _) in zip(
        segments, received_segments, schedule, strict=True
    ):
        np.testing.assert_array_equal(
            decide_indices(received_segment, name)[12:-12], decide_indices(segment, name)[12:-12]
        )
        assert len(set(decide_indices(received_segment, "64QAM"))) == 64


def test_ofdm_data_carriers_are_disguised():
    cells = np.random.default_rng(0).choice(POINTS["QPSK"], (150, 52))
    received = demodulate_ofdm(protect(modulate_ofdm(cells), disguise="16QAM", seed=0), cells)[3:]
    received /= np.sqrt(compute_power(received.ravel()))
    assert compute_point_distances(received, "16QAM").max() < 0.04
    np.testing.assert_array_equal(
        decide_indices(received, "QPSK"), decide_indices(cells[3:], "QPSK")
    )


def test_ofdm_rx_decodes_bpsk_carriers_as_4pam():
    link = create_stock_link("OFDM", byte_count=96 * 30, bits=1)
    sent = protect(link.clean, disguise="4PAM", seed=0)
    assert to_db(compute_power(sent - link.clean) / compute_power(link.clean)) > -10
    assert link.simulate_error_rate(sent, 35) <= link.simulate_error_rate(link.clean, 35) < 0.2


def test_offsets_are_random_unless_seeded():
    clean = generate_signal("QPSK", 20000, sps=4, pulse="rrc")
    first, second = (protect(clean, disguise="16QAM") - clean for _ in range(2))
    assert abs(np.vdot(first, second)) < 0.3 * np.vdot(first, first).real
    expected = protect(clean, disguise="16QAM", seed=0)
    chunked = push_in_chunks(Engine(Settings(disguise="16QAM", seed=0)), clean, [700, 5000])
    np.testing.assert_allclose(chunked, expected, atol=1e-4)


def protect_short_burst_after_qpsk(name, symbol_count, marks=()):
    """Return the second burst's clean and disguised samples. BPSK's points are two of QPSK's."""
    first, second = (
        generate_signal("QPSK", 4096, sps=4, pulse="rrc"),
        generate_signal(name, 4 * symbol_count, sps=4, pulse="rrc"),
    )
    engine = Engine(Settings(disguise="16QAM", seed=0), real_time=True)
    clean = np.r_[first, np.zeros(2048), second].astype(np.complex64)
    return second, push_and_flush(engine, clean, marks)[-len(second) :]


@pytest.mark.parametrize("symbol_count", [20, 32, 50, 64])
@pytest.mark.parametrize("name", ["BPSK", "QPSK"])
def test_short_burst_on_locked_points_keeps_their_regions(name, symbol_count):
    clean, sent = protect_short_burst_after_qpsk(name, symbol_count)
    if (
        name == "BPSK" and symbol_count < 50 and not sent.any()
    ):  # too short to verify, so it is refused
        return
    clean_symbols, sent_symbols = (
        demodulate_rrc(x, 4)[2:-2] * np.exp(0.25j * np.pi) for x in (clean, sent)
    )
    np.testing.assert_array_equal(
        decide_indices(sent_symbols, "QPSK"), decide_indices(clean_symbols, "QPSK")
    )
    assert to_db(compute_power(sent - clean) / compute_power(clean)) > -10


def test_tagged_short_bpsk_burst_gets_its_own_disguise():
    sent = protect_short_burst_after_qpsk("BPSK", 64, [Mark(4096 + 2048, "BPSK")])[1]
    assert (
        0 < abs(np.mean(sent**2)) <= 0.55 * compute_power(sent)
    )  # the ratio is 1 for undisguised BPSK


def test_signal_equal_to_disguise_is_reported(advshield):
    generate_signal("16QAM", pulse="rrc").tofile("in.cf32")
    report = advshield("protect", "in.cf32", "out.cf32", "--disguise", "16QAM")
    assert report["psr_db"] < -100
    assert "already is 16QAM" in report["advice"][0]


def generate_two_carriers(level):
    strong, weak = (generate_signal(name, 16384, sps=4, pulse="rrc") for name in ("QPSK", "BPSK"))
    return shift_frequency(strong, 0.25) + shift_frequency(level * weak, -0.25)


@pytest.mark.parametrize(
    ("clean", "settings", "message"),
    [
        (generate_signal("8PSK"), {"disguise": "16QAM"}, "8PSK; it can be disguised as 16PSK"),
        (generate_signal("GMSK"), {"disguise": "16QAM"}, "GMSK; the pairs that do include"),
        (generate_signal("PI/4-DQPSK"), {"disguise": "16QAM"}, "pi/4-QPSK"),
        (generate_signal("QPSK"), {"disguise": "FM"}, "the pairs that do include"),
        (generate_signal("QPSK"), {"disguise": "16QAM", "modulation": "64QAM"}, "as 256QAM"),
        (generate_signal("QPSK"), {"disguise": "foo"}, "unknown disguise"),
        (generate_two_carriers(0.7), {"disguise": "16QAM"}, "second carrier"),
        (generate_two_carriers(0.1), {"disguise": "16QAM"}, "second carrier"),
        (generate_signal("FM"), {"disguise": "16QAM"}, "waveform detection failed"),
        (generate_signal("QPSK", sps=8, pulse="rect"), {"disguise": "16QAM"}, "shaped pulse"),
        (generate_signal("QPSK", amplitude=0.58), {"disguise": "64QAM"}, "scale the signal by 0."),
        (generate_signal("QPSK"), {"disguise": "16QAM", "max_loss_db": 6}, "costs 6.4 dB"),
        (generate_signal("QPSK"), {"disguise": "16QAM", "psr_db": -10}, "leave psr_db out"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_disguise_raises_input_error(clean, settings, message):
    with pytest.raises(InputError, match=message):
        protect(clean, **settings)


def test_stream_block_zeroes_unsupported_burst_and_continues(capfd):
    bursts = [
        generate_signal("QPSK", 4096),
        generate_signal("FM", 4096),
        generate_signal("QPSK", 4096, seed=1),
    ]
    clean, shield = np.pad(bursts, ((0, 0), (0, 904))), advshield.shield(disguise="16QAM")
    sent = run_blocks(clean.ravel(), shield).reshape(clean.shape)
    assert not sent[1].any()
    assert to_db(compute_power(sent - clean) / compute_power(clean))[::2] == pytest.approx(
        -6.8, abs=0.5
    )
    log = "".join(capfd.readouterr())
    assert "sending zeros, because waveform detection failed" in log
    assert "costs an ideal receiver 6.4 dB, and its carrier loop needs a bandwidth" in log
    assert isinstance(shield.error, InputError)


def test_informed_eavesdropper_fails_only_on_exact_disguise():
    waveform, rng = Waveform("QPSK", pulse="rrc"), np.random.default_rng(0)

    def generate_inexact_disguise(symbol_count):
        """Return QPSK with symbol offsets that are 10% smaller than 16QAM needs."""
        offsets = rng.choice(POINTS["QPSK"], symbol_count // 2)
        return modulate_rrc(rng.choice(POINTS["QPSK"], symbol_count // 2) + 0.45 * offsets, 2)[
            :symbol_count
        ]

    exact_row = measure_informed_detection(
        waveform, "16QAM", Settings(disguise="16QAM", seed=0), 30, 96, 0
    )
    assert exact_row["interval"][0] < 0.55
    assert (
        measure_detection_accuracy(
            generate_inexact_disguise, Waveform("16QAM", pulse="rrc"), 18, 24, 0
        )["accuracy"]
        > 0.9
    )
    default_row = measure_informed_detection(
        waveform, "16QAM", Settings(method="feedforward"), 18, 12, 0
    )
    assert default_row["accuracy"] > 0.9
