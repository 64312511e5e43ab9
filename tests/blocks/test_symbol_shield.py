"""`protect_symbols` and the Symbol Shield block, against GNU Radio's transmitters and receivers."""

import math
from dataclasses import replace

import numpy as np
import pmt
import pytest
from gnuradio import advshield, blocks, digital, fft, gr
from gnuradio.advshield import InputError, protect_symbols
from gnuradio.advshield.blocks.companion.flowgraphs import load_examples, run_and_record
from gnuradio.advshield.blocks.links.receiver_links import GenericDemodLink
from gnuradio.advshield.blocks.links.stock_links import LinearLink, OfdmLink
from gnuradio.advshield.blocks.links.stock_modulators import LENGTH_TAG_KEY, run_chain
from gnuradio.advshield.evaluation.receiver_study import _compute_relative_accuracy
from gnuradio.advshield.evaluation.transmissions import Transmission
from gnuradio.advshield.protection.symbols.engine import SymbolEngine
from graphs import (
    StallingSource,
    create_source,
    create_tag,
    get_messages,
    get_samples,
    get_tags,
    run_in_background,
    run_to_sink,
    wait_until,
)
from scipy import special, stats

QPSK = np.array([1 + 1j, -1 + 1j, 1 - 1j, -1 - 1j]) / 2**0.5
QAM16 = (np.arange(-3, 4, 2)[:, None] + 1j * np.arange(-3, 4, 2)).ravel() / 10**0.5
PILOT_CARRIERS = [-21, -7, 7, 21]
DATA_CARRIERS = [index for index in range(-26, 27) if index not in (0, *PILOT_CARRIERS)]
OFDM_TX_PROFILE = {
    "format_version": 1,
    "fft_len": 64,
    "cp_lens": [16],
    "occupied_carriers": DATA_CARRIERS,
    "pilot_carriers": [PILOT_CARRIERS],
}


def draw_symbols(points, shape, seed=0):
    return np.random.default_rng(seed).choice(points, shape).astype(np.complex64)


def decide_points(symbols, points):
    return points[np.abs(symbols[..., None] - points).argmin(-1)].astype(np.complex64)


def shield_generic_mod(link, **settings):
    """Return the samples of `link`, with a Symbol Shield ahead of `generic_mod`'s pulse filter."""
    (modulator,) = link.build_transmitter()
    shield = advshield.symbol_shield(modulator._constellation, **settings)
    modulator.disconnect(modulator.chunks2symbols, modulator.rrc_filter)
    modulator.connect(modulator.chunks2symbols, shield, modulator.rrc_filter)
    return run_chain(link.data, [modulator], blocks.vector_sink_c()).astype(np.complex64)


def shield_ofdm_carriers(link, **settings):
    """Return the samples of `link`, with a Symbol Shield ahead of the OFDM modulator's IFFT."""
    cells = np.fft.fftshift(np.fft.fft(link.modulate_data().reshape(-1, 80)[:, 16:]), 1) / 64
    payload_len = -(-100 * 8 // link.bits // 48)  # OFDM symbols for 96 bytes and a CRC
    points = np.array(digital.ofdm_txrx._get_constellation(link.bits).points())
    tags = [
        create_tag(offset, LENGTH_TAG_KEY, payload_len + 3)
        for offset in range(0, len(cells), payload_len + 3)
    ]
    chain = [
        advshield.symbol_shield(points, 64, length_tag_key=LENGTH_TAG_KEY, **settings),
        fft.fft_vcc(64, False, (), True),
        digital.ofdm_cyclic_prefixer(64, 80, 0, LENGTH_TAG_KEY),
    ]
    source = blocks.vector_source_c(cells.ravel().tolist(), False, 64, tags)
    return get_samples(run_to_sink(source, *chain))


def measure_relative_accuracy(model, link, shielded):
    clean = Transmission.from_samples(link.clean, link.name)
    gain = np.float32(link.clean.std() / shielded.std())
    return _compute_relative_accuracy(model, clean, replace(clean, samples=gain * shielded))


@pytest.mark.parametrize(
    ("link", "is_stated"),
    [
        (GenericDemodLink("QPSK", 4, 6000), False),
        (LinearLink("QPSK", 2, 6000, 0.01), True),
        (LinearLink("16QAM", 4, 12000), False),
    ],
    ids=["generic_demod", "QPSK stated", "16QAM"],
)
def test_pulse_shaped_symbols_are_hidden_within_budget(link, is_stated, resnet):
    settings = {"sps": link.sps, **link.receiver_settings} if is_stated else {}
    shielded = shield_generic_mod(link, seed=0, **settings)
    assert link.simulate_error_rate(shielded, 35) == 0
    assert 1 < link.measure_loss_db(shielded) <= 3.3
    stream_shielded = advshield.protect(link.clean, method="feedforward", seed=0, **settings)
    accuracies = [measure_relative_accuracy(resnet, link, x) for x in (shielded, stream_shielded)]
    assert accuracies[0] <= max(0.2, accuracies[1] + 0.15) < 0.8


def test_ofdm_vectors_are_hidden_and_decode(resnet):
    link = OfdmLink("OFDM", 1, 9600)
    shielded = shield_ofdm_carriers(link, profile=OFDM_TX_PROFILE, seed=0)
    assert link.simulate_error_rate(shielded, 35) <= link.simulate_error_rate(link.clean, 35)
    assert link.measure_loss_db(shielded) <= 3.3
    assert measure_relative_accuracy(resnet, link, shielded) <= 0.2


def test_ofdm_profile_keeps_pilots_and_preamble():
    cells = np.zeros((40, 64), np.complex64)
    data_columns = np.array(DATA_CARRIERS) + 32
    cells[:, [*data_columns, *np.add(PILOT_CARRIERS, 32)]] = draw_symbols([-1, 1], (40, 52))
    shielded = protect_symbols(cells, "BPSK", 64, profile=OFDM_TX_PROFILE)
    expected_mask = np.zeros(cells.shape, bool)
    expected_mask[3:-1, data_columns] = True
    assert np.array_equal(shielded != cells, expected_mask)


@pytest.mark.parametrize("vlen", [1, 7, 1512])
def test_ofdm_profile_needs_no_layout(vlen):
    clean = draw_symbols(QPSK, 15120)
    shielded = protect_symbols(clean, "QPSK", vlen, profile={"format_version": 1, "family": "ofdm"})
    assert np.mean(shielded != clean) > 0.85
    assert np.abs(np.angle(shielded / clean)).max() < np.pi / 8  # which an equaliser may double


@pytest.mark.parametrize("points", [QPSK, QAM16], ids=["QPSK", "16QAM"])
@pytest.mark.parametrize("pattern", [[0], [0, 3], [1, 2, 2], None], ids=str)
def test_any_payload_stays_within_budget(points, pattern):
    clean = draw_symbols(points, 4000) if pattern is None else np.resize(points[pattern], 4000)
    shielded = protect_symbols(clean, points, detector="coherent", loop_bw=0.001, sps=2)
    assert np.array_equal(decide_points(shielded, points), clean.astype(np.complex64))
    boundaries = np.convolve(np.unique(points.real.round(6)), [0.5, 0.5], "valid")

    def compute_required_snr_db(symbols):
        distances = np.abs(np.r_[symbols.real, symbols.imag][:, None] - boundaries).ravel()
        snrs_db = np.arange(5, 25, 0.05)
        rates = [special.erfc(distances * 10 ** (snr / 20)).sum() / 2 / 4000 for snr in snrs_db]
        return snrs_db[np.argmax(np.less(rates, 2e-3))]

    growth_db = 20 * np.log10(np.linalg.norm(shielded) / np.linalg.norm(clean))
    assert compute_required_snr_db(shielded) + growth_db - compute_required_snr_db(clean) <= 3.3
    assert np.linalg.norm(shielded - clean) > 0.003 * np.linalg.norm(clean)


@pytest.mark.parametrize("gain", [1, 2, 1e-3j, np.exp(0.3j)])
def test_disguise_is_uniform_16qam_at_the_points_gain(gain):
    clean = draw_symbols(QPSK, 40000)
    shielded = protect_symbols(gain * clean, gain * QPSK[::-1], disguise="16QAM") / gain
    shown = decide_points(shielded, QAM16)
    np.testing.assert_allclose(shielded, shown, atol=1e-5)
    assert np.array_equal(decide_points(shielded, QPSK), clean)
    assert stats.chisquare(np.unique(shown, return_counts=True)[1]).pvalue > 1e-3
    # The keystream's bytes are split among symbols, so no lag may repeat a choice.
    levels = np.sign(np.abs(np.r_[shown.real, shown.imag]) - 0.6)
    correlation = np.fft.irfft(np.abs(np.fft.rfft(levels)) ** 2) / len(levels)
    assert np.abs(correlation[1:]).max() < 0.025


def test_offsets_repeat_only_with_a_seed():
    clean = np.tile(draw_symbols(QPSK, 600), (2, 1))
    first, second = (protect_symbols(clean, "QPSK", seed=1) for _ in range(2))
    assert np.array_equal(first, second)
    assert np.mean(first[0] == first[1]) < 0.3
    assert np.mean(protect_symbols(clean, "QPSK") == protect_symbols(clean, "QPSK")) < 0.3


@pytest.mark.parametrize("settings", [{"psr_db": -18}, {"max_evm_db": -18}], ids=str)
def test_power_limit_binds(settings):
    clean = draw_symbols(QPSK, 3000)
    offsets = protect_symbols(clean, "QPSK", **settings) - clean
    assert 10 * np.log10(np.mean(np.abs(offsets) ** 2)) == pytest.approx(-18, abs=0.05)


@pytest.mark.parametrize("settings", [{}, {"disguise": "16QAM"}], ids=str)
@pytest.mark.parametrize("call_size", [None, 37])
def test_block_equals_function_and_keeps_tags_and_other_values(settings, call_size):
    clean = draw_symbols(QPSK, (5, 701))
    clean[:, ::9], clean[:, 4::9] = 0, 4 / 3
    tags = [create_tag(offset, "packet_len", 701) for offset in range(0, clean.size, 701)]
    tags += [create_tag(offset, "note", offset) for offset in (0, 700, clean.size - 1)]
    source, shield = (
        create_source(clean.ravel(), tags),
        advshield.symbol_shield("QPSK", seed=3, flush_ms=np.inf, **settings),
    )
    sink = run_to_sink(source, shield, call_size=call_size)
    shielded = get_samples(sink).reshape(clean.shape)
    np.testing.assert_allclose(
        shielded, protect_symbols(clean, "QPSK", seed=3, **settings), atol=1e-4
    )
    is_point = np.isclose(np.abs(clean), 1)
    assert np.array_equal(shielded != clean, is_point)
    assert shield.passed_count == np.count_nonzero(~is_point)
    assert get_tags(sink) == get_tags(run_to_sink(create_source(clean.ravel(), tags)))


@pytest.mark.parametrize("vlen", [1, 48, 2048])
def test_flushes_lose_and_repeat_nothing(vlen):
    clean = draw_symbols(QAM16, (12288 // vlen, vlen)).squeeze()
    clean.ravel()[::7] = 0
    engine, pieces = SymbolEngine("16QAM", vlen=vlen), []
    cuts = np.array([0, 1, 513, 514, 1023, 1025, 5000, 5000, 9000]) // vlen
    for index, piece in enumerate(np.split(clean, cuts)):
        pieces += [engine.push(piece), *([engine.flush()] if index % 3 else [])]
        assert engine.held <= engine.delay
    shielded = np.concatenate([*pieces, engine.flush()])
    assert np.array_equal(shielded == 0, clean == 0)
    assert np.array_equal(decide_points(shielded, QAM16)[clean != 0], clean[clean != 0])
    totals = engine.meter.totals
    assert (engine.passed_count, totals.airtime) == (np.sum(clean == 0), clean.size)
    assert totals.spent == pytest.approx(np.sum(np.abs(shielded - clean) ** 2), rel=1e-3)


@pytest.mark.parametrize(
    ("tags", "flush_ms"),
    [([(0, "packet_len", 700)], np.inf), ([(699, "tx_eob", True)], np.inf), ([], 5)],
    ids=["length tag", "tx_eob", "timeout"],
)
def test_packet_leaves_without_further_input(tags, flush_ms):
    source = StallingSource(draw_symbols(QPSK, 700), [create_tag(*tag) for tag in tags])
    graph, sink = gr.top_block(), blocks.vector_sink_c()
    graph.connect(source, advshield.symbol_shield("QPSK", flush_ms=flush_ms), sink)
    with run_in_background(graph):
        wait_until(lambda: sink.nitems_read(0) == 700)


@pytest.mark.parametrize("samp_rate", [None, 32e3])
def test_carrier_allocator_receives_whole_packets(samp_rate):
    shield = advshield.symbol_shield("QPSK", profile=OFDM_TX_PROFILE, samp_rate=samp_rate)
    shield.set_min_output_buffer(40000)
    allocator = digital.ofdm_carrier_allocator_cvc(
        64, [DATA_CARRIERS], [PILOT_CARRIERS], [[1, 1, 1, -1]], [], "packet_len"
    )
    allocator.set_min_output_buffer(1024)
    packetiser = blocks.stream_to_tagged_stream(8, 1, 4800, "packet_len")
    clean, chain = draw_symbols(QPSK, (300, 48)), [packetiser, shield, allocator]
    sink = run_to_sink(create_source(clean.ravel()), *chain, blocks.vector_to_stream(8, 64))
    cells = get_samples(sink).reshape(-1, 64)[:, np.add(DATA_CARRIERS, 32)]
    assert np.array_equal(decide_points(cells, QPSK), clean)
    assert np.array_equal((cells != clean).all(1), np.arange(300) % 100 < 99)


def test_commands_apply_and_status_reports(capfd, monkeypatch):
    # The scheduler may split the symbols into any batches, so each batch must give a report.
    monkeypatch.setattr("gnuradio.advshield.blocks.shield_internals.status._INTERVAL_SECONDS", 0)
    clean, store = draw_symbols(QPSK, 1000), blocks.message_debug()
    clean[::10] = 0
    source, shield = StallingSource(clean[:0]), advshield.symbol_shield("QPSK", flush_ms=1)
    graph, sink = gr.top_block(), blocks.vector_sink_c()
    graph.connect(source, shield, sink)
    graph.msg_connect(shield, "status", store, "store")

    def send_symbols(**command):
        shield.core.handle_command(pmt.to_pmt(command))
        expected_count, source.samples = sink.nitems_read(0) + len(clean), clean
        wait_until(lambda: sink.nitems_read(0) == expected_count)
        return get_samples(sink)[-len(clean) :][clean != 0]

    with run_in_background(graph):
        disguised = send_symbols(disguise="16QAM")
        wait_until(lambda: any(report["passed_count"] == 100 for report in get_messages(store)))
        after_refusals = [send_symbols(disguise="4PAM"), send_symbols(max_loss_db=3)]
        after_refusals += [send_symbols(method="pgd"), send_symbols(bandwidth=1e3)]
        weak = send_symbols(disguise="", psr_db=-30)
        disabled = send_symbols(enabled=False)
    for symbols in (disguised, *after_refusals):
        np.testing.assert_allclose(symbols, decide_points(symbols, QAM16), atol=1e-6)
    assert "".join(capfd.readouterr()).count("ignoring the command") == 4
    assert np.mean(np.abs(weak - clean[clean != 0]) ** 2) == pytest.approx(1e-3, rel=0.1)
    assert np.array_equal(disabled, clean[clean != 0])
    status = get_messages(store)[0]
    assert status["method"] == "disguise"
    batch_len = status["passed_count"] / status["undetected_fraction"]
    assert math.ceil(round(batch_len) / 10) == status["passed_count"]
    assert status["loss_db"] == pytest.approx(6.4, abs=0.1)


@pytest.mark.parametrize("symbol_count", [100, 30000])
@pytest.mark.parametrize(("gain", "warning_count"), [(0.5, 1), (1, 0)])
def test_warns_once_if_nearly_nothing_is_a_point(symbol_count, gain, warning_count, capfd, recwarn):
    clean = gain * draw_symbols(QPSK, symbol_count)
    clean[::2] = 0
    run_to_sink(create_source(clean), advshield.symbol_shield("QPSK"), call_size=1000)
    assert "".join(capfd.readouterr()).count("no point of the constellation") == warning_count
    assert np.array_equal(protect_symbols(clean, "QPSK"), clean) == bool(warning_count)
    assert sum("no point" in str(warning.message) for warning in recwarn) == warning_count


def test_block_sends_zeros_for_nonfinite_values():
    clean = draw_symbols(QPSK, 2000)
    clean[[5, 900]] = np.nan, np.inf
    shielded = get_samples(run_to_sink(create_source(clean), advshield.symbol_shield("QPSK")))
    assert np.flatnonzero(shielded == 0).tolist() == [5, 900]
    assert np.isfinite(shielded).all()


@pytest.mark.parametrize(
    ("constellation", "settings", "message"),
    [
        ("GMSK", {}, "constellation must be one of"),
        ("PI/4-DQPSK", {}, "rotate"),
        (None, {}, "constellation must be a name"),
        ([1, np.nan], {}, "finite complex points"),
        ([1, 1, -1], {}, "less than 1%"),
        ("QPSK", {"vlen": 0}, "vlen"),
        ("QPSK", {"vlen": 7}, "vlen=7"),
        ("QPSK", {"vlen": 50, "profile": OFDM_TX_PROFILE}, "48 data carriers"),
        ("QPSK", {"profile": {"format_version": 1, "order": 2}}, "stream Shield"),
        ("QPSK", {"method": "dc-pgd-link"}, "needs the transmitted samples"),
        ("QPSK", {"modulation": "QPSK"}, "does not apply"),
        ("8PSK", {"disguise": "16QAM"}, "does not nest"),
        ("QPSK", {"disguise": "16QAM", "max_loss_db": 3}, "costs 6.4 dB"),
    ],
)
def test_invalid_arguments_are_refused(constellation, settings, message):
    with pytest.raises(InputError, match=message):
        protect_symbols(draw_symbols(QPSK, 100), constellation, **settings)


def test_dvbs2_example_is_16qam_and_decides_as_qpsk():
    (example,) = load_examples("dvbs2_disguise")
    graphs = [example(shield_on=shield_on, packet_count=30) for shield_on in (0, 1)]
    clean, disguised = (
        run_and_record(graph, {"symbols": graph.framer})["symbols"][::2].reshape(-1, 8370)
        for graph in graphs
    )
    assert len(clean) >= 6
    assert np.array_equal(decide_points(disguised, QPSK), decide_points(clean, QPSK))
    # A short QPSK frame has a header of 90 symbols, and 36 pilots after every 1440 of data.
    is_data = np.r_[np.zeros(90, bool), np.arange(8280) % 1476 < 1440]
    assert np.array_equal(disguised[:, ~is_data], clean[:, ~is_data])
    payload = disguised[:, is_data]
    np.testing.assert_allclose(payload, decide_points(payload, QAM16), atol=1e-5)
    labels = [graph.eavesdropper.tally.labels.most_common(1)[0][0] for graph in graphs]
    assert labels[0] in ("QPSK", "4QAM")
    assert labels[1] == "16QAM"
