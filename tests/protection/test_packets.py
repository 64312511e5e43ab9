"""Short bursts, keyed carriers, and packets whose header has a different constellation."""

import numpy as np
import pytest
import torch
from gnuradio.advshield import Engine, Settings, load_model, protect
from gnuradio.advshield.protection.modems import is_repetitive
from gnuradio.advshield.protection.perturber import Perturber
from reference_modems import (
    TAIL_SYMBOL_COUNT,
    count_decision_errors,
    demodulate_rrc,
    make_square_qam,
    modulate_packet,
    modulate_rrc,
)
from reference_signals import (
    compute_psr_db,
    generate_signal,
    push_in_chunks,
    shift_frequency,
    simulate_interception,
)

BPSK, QPSK, PSK8 = np.array([1, -1 + 0j]), make_square_qam(4), np.exp(2j * np.pi * np.arange(8) / 8)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def batch_shapes(monkeypatch):
    """The shape of each batch of windows that gets a perturbation."""
    shapes, perturb_segment = [], Perturber.perturb_segment

    def record_shape(self, segment, *args):
        shapes.append(segment.samples.shape)
        return perturb_segment(self, segment, *args)

    monkeypatch.setattr(Perturber, "perturb_segment", record_shape)
    return shapes


@pytest.mark.parametrize(("samples_per_bit", "centre"), [(40, 0), (40, 0.21), (300, -0.1)])
def test_keyed_carrier_uses_few_small_batches(rng, batch_shapes, samples_per_bit, centre):
    clean = shift_frequency(0.3 * rng.integers(2, size=1000).repeat(samples_per_bit), centre)
    sent = Engine().shield(clean)
    assert len(batch_shapes) < 25
    assert sum(row_count * window_len for row_count, window_len in batch_shapes) < 5 * len(clean)
    assert not sent[clean == 0].any()
    assert -23 < compute_psr_db(clean, sent) < -19.8


def test_equal_pulses_share_a_few_perturbations_at_their_own_phase(rng):
    phasors = np.exp(2j * np.pi * rng.random((400, 1)))
    clean = np.pad(0.3 * phasors * np.ones(80), ((0, 0), (0, 40))).astype(np.complex64)
    clean[1::2] *= 0.1
    sent = Engine(Settings(method="feedforward")).shield(clean.ravel()).reshape(clean.shape)
    gains = (sent - clean)[:, :80] / clean[:, :80]
    np.testing.assert_allclose(np.mean(np.abs(gains) ** 2, 1), 0.01, rtol=0.3)
    assert len(np.unique(gains[:, 40].round(3))) < 150


def test_packet_after_keyed_carrier_is_detected(rng):
    keyed = 0.3 * np.r_[rng.integers(2, size=500), 0].repeat(40)
    clean = modulate_packet(rng.choice(QPSK, 1000), 4)
    engine = Engine(Settings(detector="coherent", loop_bw=0.01))
    sent = engine.shield(np.r_[keyed, clean].astype(np.complex64))
    assert compute_psr_db(clean, sent[len(keyed) :]) > -13


@pytest.mark.parametrize(("order", "sps"), [(4, 2), (4, 4), (16, 4), (4, 8)])
def test_first_packet_of_64_symbols_is_detected(rng, order, sps):
    for _ in range(4):
        engine = Engine(Settings(method="feedforward"))
        engine.shield(modulate_packet(rng.choice(make_square_qam(order), 64), sps))
        assert (engine.profile.name, engine.profile.sps) == ({4: "QPSK", 16: "16QAM"}[order], sps)


@pytest.mark.parametrize(
    "pattern", [[7 + 7j, -3 + 7j, 5 - 5j, -7 + 7j], [-1 - 1j, 3 + 3j, 1 - 3j, 3 - 1j]], ids=str
)
def test_idle_packet_is_not_taken_for_rotating_psk(pattern):
    engine = Engine(Settings(method="feedforward"))
    engine.shield(modulate_packet(np.resize(pattern, 100) / 7, 4))
    assert engine.meter.totals.undetected_fraction == 1


def test_predicted_burst_start_does_not_take_a_denser_subset_for_qpsk(rng):
    """The last packet has the corners of 16QAM, at the phase of QPSK and a gain of 1.2."""
    qam = make_square_qam(16) / np.abs(make_square_qam(16)).max() * 1.2 * abs(QPSK[0])
    corners = qam[np.abs(qam) > 0.99 * np.abs(qam).max()]
    payloads = [*rng.choice(QPSK, (6, 200)), np.resize(rng.choice(corners, 6), 200)]
    clean = np.array([np.pad(modulate_packet(each, 4), (0, 64)) for each in payloads])
    sent = Engine(Settings(method="feedforward")).shield(clean)
    assert compute_psr_db(clean[-2], sent[-2]) > -14
    assert compute_psr_db(clean[-1], sent[-1]) < -25


@pytest.mark.parametrize("name", ["QPSK", "GFSK"])
def test_short_packets_get_short_windows_and_their_budget(batch_shapes, name):
    stream = generate_signal(name, 4096 + 256 * 300, sps=4, pulse="rrc")
    clean = np.r_[stream[:4096], np.pad(stream[4096:].reshape(-1, 256), ((0, 0), (64, 0))).ravel()]
    engine = Engine()
    sent = engine.shield(clean)
    assert batch_shapes[-1][1] < 3 * 320
    assert 2 < engine.meter.totals.loss_db <= 3
    early_psr_db, late_psr_db = (
        compute_psr_db(clean[start:][:12800], sent[start:][:12800]) for start in (4096, -12800)
    )
    assert late_psr_db == pytest.approx(
        early_psr_db, abs=0.5
    )  # early packets use full-length windows


def test_call_sizes_do_not_change_short_packets(rng):
    lengths = [1000, *rng.integers(32, 200, 100)]
    clean = np.concatenate([np.pad(modulate_packet(rng.choice(QPSK, n), 2), 40) for n in lengths])
    settings = Settings(method="noise", max_loss_db=3, seed=0)
    expected = Engine(settings).shield(clean)
    chunked = push_in_chunks(Engine(settings), clean, [700, 31])
    assert compute_psr_db(expected - clean, chunked - clean) < -25


@pytest.mark.parametrize("header_len", [64, 300])
def test_qpsk_payload_with_bpsk_header_is_hidden_and_decodes(rng, header_len):
    symbols = [np.r_[rng.choice(BPSK, header_len), rng.choice(QPSK, 300)] for _ in range(30)]
    clean = np.stack(
        [shift_frequency(modulate_packet(packet_symbols, 2), 0.002) for packet_symbols in symbols]
    )
    engine = Engine(Settings(detector="coherent", loop_bw=0.01))
    sent = engine.shield(clean)
    assert {entry.constellation.name for entry in engine.profile.constellations} == {"BPSK", "QPSK"}
    payloads = []
    for samples, packet_symbols in zip(sent, symbols, strict=True):
        received = demodulate_rrc(samples, 2, 0.002)[TAIL_SYMBOL_COUNT:-TAIL_SYMBOL_COUNT]
        assert not count_decision_errors(received[:header_len], packet_symbols[:header_len], BPSK)
        assert not count_decision_errors(received[header_len:], packet_symbols[header_len:], QPSK)
        payloads.append(received[header_len:])
    held_out_model = load_model("transformer")
    clean_correct_count, sent_correct_count = (
        sum(
            name in ("QPSK", "4QAM")
            for name in held_out_model.names(
                simulate_interception(modulate_rrc(np.concatenate(x), 2), 0.75)
            )
        )
        for x in ([packet_symbols[header_len:] for packet_symbols in symbols], payloads)
    )
    assert sent_correct_count < 0.2 * clean_correct_count


def test_qpsk_packets_after_16qam_at_the_same_power_are_detected(rng):
    engine = Engine(Settings(method="feedforward"))
    for name, points in (
        ("16QAM", make_square_qam(16)),
        ("QPSK", QPSK),
        ("16QAM", make_square_qam(16)),
    ):
        engine.shield(np.stack([modulate_packet(rng.choice(points, 300), 4) for _ in range(3)]))
        assert engine.waveform.name == name


def test_8psk_after_mixed_packet_has_no_errors(rng):
    symbols = np.r_[rng.choice(BPSK, 200), rng.choice(QPSK, 1100), rng.choice(PSK8, 3000)]
    received = demodulate_rrc(protect(modulate_packet(symbols, 2)), 2)[
        TAIL_SYMBOL_COUNT:-TAIL_SYMBOL_COUNT
    ]
    assert not count_decision_errors(received[1300:], symbols[1300:], PSK8)


@pytest.mark.parametrize(("order", "method"), [(16, "auto"), (64, "noise"), (256, "feedforward")])
def test_gain_estimate_from_preamble_is_unbiased(rng, order, method):
    points, preamble = make_square_qam(order), rng.choice(BPSK, 48)
    payloads = rng.choice(points, (12, 400))
    clean = np.stack([modulate_packet(np.r_[preamble, payload], 4) for payload in payloads])
    sent = Engine(Settings(method=method, max_loss_db=3)).shield(clean)
    assert compute_psr_db(clean.ravel(), sent.ravel()) > -33  # an undetected signal gets -44 dB
    for clean_packet, sent_packet in zip(clean, sent, strict=True):
        reference, received = (
            demodulate_rrc(x, 4)[TAIL_SYMBOL_COUNT:-TAIL_SYMBOL_COUNT]
            for x in (clean_packet, sent_packet)
        )
        gain = np.vdot(preamble, received[:48]) / np.vdot(preamble, reference[:48])
        assert abs(gain - 1) < 0.005


def test_disguise_gives_header_and_payload_their_own_offsets(rng):
    header, payload = rng.choice(BPSK, 250), rng.choice(QPSK, 250)
    clean, engine = modulate_packet(np.r_[header, payload], 2), Engine()
    engine.shield(clean)
    engine.change_settings(disguise="16QAM")
    for shield in (engine, Engine(engine.settings)):
        received = demodulate_rrc(shield.shield(clean), 2)[TAIL_SYMBOL_COUNT:-TAIL_SYMBOL_COUNT]
        assert not count_decision_errors(received[:250], header, BPSK)
        assert not count_decision_errors(received[250:], payload, QPSK)
        # With QPSK's offsets, the header's normalised second moment would be 0.8.
        assert abs(np.mean(received[:250] ** 2)) < 0.25 * np.mean(np.abs(received) ** 2)


@pytest.mark.parametrize("alphabet_size", [2, 4, 8, 16])
@pytest.mark.parametrize("symbol_count", [60, 80, 640])
def test_only_fill_pattern_is_repetitive_in_short_packet(rng, alphabet_size, symbol_count):
    indices = rng.integers(alphabet_size, size=(4000, symbol_count))
    indices[0] = np.resize(indices[0, :8], symbol_count)
    flags = is_repetitive(torch.from_numpy(indices), None, alphabet_size)
    assert flags[0]
    assert flags[1:].float().mean() < 0.008
