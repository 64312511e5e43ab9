"""Signals whose samples suggest another waveform than the one that the receiver expects."""

import warnings

import numpy as np
import pytest
from gnuradio import blocks, digital, gr
from gnuradio.advshield import Engine, InputError, Settings, load_model, protect, shield
from gnuradio.filter import firdes
from graphs import create_source, get_samples, run_blocks
from payloads import (
    FskLink,
    LinearLink,
    count_symbol_errors,
    count_zeroed_samples,
    generate_indices,
    make_nonuniform_qam,
    unpack_indices,
)
from reference_modems import make_square_qam, mix_with_carrier, modulate_ofdm, modulate_packet
from reference_signals import compute_psr_db, generate_noise

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

QPSK_LINK = LinearLink("QPSK", make_square_qam(4))
MIN_QPSK_PSR_DB = -14  # the default budget gives -10 dB, and an undetected waveform -44 dB
DISGUISE_PSR_DB = -6.8  # of QPSK as 16QAM
FEEDFORWARD = {"method": "feedforward", "seed": 0}
QPSK_PROTECTIONS = pytest.mark.parametrize(
    "settings", [{}, {"disguise": "16QAM"}], ids=["default", "disguise"]
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def transmit_checked(link, indices):
    """Return the clean samples, which must decode without errors."""
    clean = link.modulate_indices(indices)
    assert count_symbol_errors(link, clean, indices) == 0
    return clean


def modulate_ofdm_packets(packets, **options):
    graph, sink = gr.top_block(), blocks.vector_sink_c()
    graph.connect(
        blocks.vector_source_b(list(b"".join(packets))),
        blocks.stream_to_tagged_stream(gr.sizeof_char, 1, len(packets[0]), "length"),
        digital.ofdm_tx(packet_length_tag_key="length", **options),
        sink,
    )
    graph.run()
    return get_samples(sink) / 80


def demodulate_ofdm_packets(samples, **options):
    """Return the bytes of all packets that pass their CRC."""
    received = np.pad(samples, (400, 4000))
    received += 1e-4 * generate_noise(len(received))  # the synchroniser divides by the power
    graph, sink = gr.top_block(), blocks.vector_sink_b()
    graph.connect(create_source(received), digital.ofdm_rx(**options), sink)
    graph.run()
    return bytes(sink.data())


@pytest.mark.parametrize(
    ("fill_byte", "settings"),
    [(0x20, {}), (0x30, {}), (0x20, {"modulation": "16QAM"}), (0x7E, {"disguise": "64QAM"})],
    ids=["spaces", "digits", "spaces-modulation", "flags-disguise"],
)
def test_16qam_with_fill_bytes_has_no_errors(rng, fill_byte, settings):
    link = LinearLink("16QAM", np.array(digital.constellation_16qam().points()))
    payload = b"".join(rng.bytes(600) + 600 * bytes([fill_byte]) for _ in range(4))
    indices = unpack_indices(payload, 16)
    clean = transmit_checked(link, indices)
    sent = protect(clean, **FEEDFORWARD, **settings)
    assert count_symbol_errors(link, sent, indices) == 0
    assert compute_psr_db(clean[:4000], sent[:4000]) > -20


@pytest.mark.parametrize("random_byte_count", [0, 3000])
def test_idle_256qam_has_no_errors(rng, random_byte_count):
    link = LinearLink("256QAM", make_square_qam(256))
    indices = unpack_indices(rng.bytes(random_byte_count) + 5000 * b"\x7e", 256)
    sent = protect(transmit_checked(link, indices), **FEEDFORWARD)
    assert count_symbol_errors(link, sent, indices) == 0


@pytest.mark.parametrize("random_byte_count", [0, 10])
def test_zero_padded_8psk_ofdm_loses_no_packet(rng, random_byte_count):
    packets = [rng.bytes(random_byte_count) + bytes(98 - random_byte_count) for _ in range(40)]
    clean = modulate_ofdm_packets(packets, bps_payload=3)
    assert demodulate_ofdm_packets(clean, bps_payload=3) == b"".join(packets)
    received = demodulate_ofdm_packets(protect(clean, **FEEDFORWARD), bps_payload=3)
    assert len(received) // 98 == 40
    assert received == b"".join(packets)


@pytest.mark.parametrize(
    ("alpha", "settings"),
    [
        (4, {}),
        (10, {}),
        (10, {"modulation": "16QAM"}),
        (4, {"disguise": "16QAM"}),
        (4, {"disguise": "64QAM"}),
    ],
    ids=["4", "10", "10-modulation", "4-as-16QAM", "4-as-64QAM"],
)
def test_nonuniform_16qam_has_no_errors(rng, alpha, settings):
    link, indices = LinearLink(None, make_nonuniform_qam(alpha)), rng.integers(16, size=5000)
    clean = transmit_checked(link, indices)
    try:
        sent = protect(clean, **FEEDFORWARD, **settings)
    except InputError:
        assert "disguise" in settings  # no listed constellation nests in this one
    else:
        assert count_symbol_errors(link, sent, indices) == 0


def run_disguise_block(clean):
    """Return the stream Shield's output, in which no part of the signal may be zeroed."""
    sent = run_blocks(clean, shield(disguise="16QAM", seed=1))
    assert count_zeroed_samples(clean, sent) == 0
    return sent


def test_disguise_sends_ramped_bursts(rng):
    """Each burst has a ramp of 10 alternating symbols on either side, as from the Burst Shaper."""
    ramp = np.hanning(20)[:10] * (-1) ** np.arange(10)
    indices = rng.integers(4, size=(12, 600))
    bursts = [
        modulate_packet(np.r_[ramp, QPSK_LINK.points[row], -ramp[::-1]], 4) for row in indices
    ]
    clean = np.pad(bursts, ((0, 0), (0, 96))).ravel()
    sent = run_disguise_block(clean)
    for samples in (clean, sent):
        received = [QPSK_LINK.decode_samples(burst)[10:-10] for burst in samples.reshape(12, -1)]
        np.testing.assert_array_equal([row[:600] for row in received], indices)
    assert compute_psr_db(clean, sent) == pytest.approx(DISGUISE_PSR_DB, abs=1)


def test_disguise_sends_windowed_ofdm(rng):
    packets = [rng.bytes(96) for _ in range(30)]
    clean = modulate_ofdm_packets(packets, bps_payload=2, rolloff=2)
    # The preambles, the headers and the pilots may stay clean.
    assert (
        DISGUISE_PSR_DB - 3 < compute_psr_db(clean, run_disguise_block(clean)) < DISGUISE_PSR_DB + 1
    )


def modulate_unequal_prefixes(rng):
    """QPSK on the axes, without pilots, and with prefixes of 10, 9, 9, 9, 9, 9, 9 samples."""
    cells = np.zeros((280, 128), complex)
    cells[:, np.r_[-36:0, 1:37]] = 1j ** rng.integers(4, size=(280, 72))
    bodies = 2 * np.fft.ifft(cells)
    return np.concatenate([np.r_[x[-9 - (n % 7 == 0) :], x] for n, x in enumerate(bodies)])


@pytest.mark.parametrize("rolloff", [2, 4, None], ids=["rolloff 2", "rolloff 4", "unequal"])
def test_windowed_ofdm_and_unequal_prefixes_are_hidden(rng, rolloff):
    packets = [rng.bytes(96) for _ in range(40)]
    clean = (
        modulate_ofdm_packets(packets, bps_payload=2, rolloff=rolloff)
        if rolloff
        else modulate_unequal_prefixes(rng)
    )

    def count_recognised(samples):
        frames = samples[: 32 * 1024]
        noise = generate_noise(len(frames))
        noisy = frames + noise * (frames.std() / noise.std() * 10 ** (-18 / 20))
        return load_model("cldnn").names(noisy.reshape(32, -1).astype(np.complex64)).count("OFDM")

    assert count_recognised(clean) >= 30
    assert count_recognised(protect(clean, seed=0)) <= 3


@pytest.mark.parametrize("flank_len", [3, 7])
def test_disguise_sends_continuous_windowed_ofdm(rng, flank_len):
    """A flank's first sample is nearly the previous symbol's extension, as if its prefix moved."""
    symbols = modulate_ofdm(rng.choice(make_square_qam(4), (400, 52))).reshape(-1, 80)
    rising_edge = np.hanning(2 * flank_len + 3)[1 : flank_len + 1]
    extensions = symbols[:-1, 16 : 16 + flank_len] * (1 - rising_edge)
    symbols[:, :flank_len] *= rising_edge
    symbols[1:, :flank_len] += extensions
    sent = protect(symbols.ravel(), disguise="16QAM")
    assert compute_psr_db(symbols.ravel(), sent) == pytest.approx(DISGUISE_PSR_DB, abs=0.5)


@pytest.mark.parametrize("carrier", [0, 0.1, -0.17, 0.23])
def test_zero_padded_burst_is_never_sent_undisguised(rng, carrier):
    link = LinearLink("16QAM", make_square_qam(16))
    indices = np.resize(unpack_indices(rng.bytes(10).ljust(64, b"\0"), 16), 400)
    clean = mix_with_carrier(link.modulate_indices(indices), carrier)
    sent = run_blocks(clean, shield(disguise="64QAM", profile=link.get_profile()))
    assert compute_psr_db(clean, sent) > -18  # zeros, for a refused burst, give 0 dB


@pytest.mark.parametrize("alpha", [2, 4])
def test_table_is_built_for_any_order_of_nonuniform_points(rng, alpha):
    for _ in range(4):
        link = LinearLink(
            None, rng.permutation(make_nonuniform_qam(alpha)) * np.exp(6j * rng.random())
        )
        indices = rng.integers(16, size=1000)
        sent = protect(link.modulate_indices(indices), profile=link.get_profile(), **FEEDFORWARD)
        assert count_symbol_errors(link, sent, indices) == 0


def test_disguise_sends_zero_runs(rng):
    kinds = 3 * ["random", "zeros"]
    indices = np.concatenate([generate_indices(rng, kind, 1000, 4) for kind in kinds])
    clean = transmit_checked(QPSK_LINK, indices)
    sent = run_disguise_block(clean)
    assert count_symbol_errors(QPSK_LINK, sent, indices) == 0
    segment_psr_db = compute_psr_db(clean.reshape(16, -1), sent.reshape(16, -1))
    np.testing.assert_allclose(segment_psr_db, DISGUISE_PSR_DB, atol=1)


def test_ble_packets_are_hidden(rng):
    """GNU Radio's Gaussian taps put the symbol centres between samples."""
    link, taps = FskLink("GFSK", 2, 4, 0.5, bt=0.5), firdes.gaussian(1, 4, 0.5, 17)
    header = np.unpackbits(np.uint8([0xAA, 0xD6, 0xBE, 0x89, 0x8E]), bitorder="little")
    indices = np.array([np.r_[header, rng.integers(2, size=336)] for _ in range(16)])
    frequency = [np.convolve(np.repeat(2 * row - 1, 4), taps, "same") for row in indices]
    clean = (0.2 * np.exp(1j * np.pi / 8 * np.cumsum(frequency, 1))).astype(np.complex64)
    packet_len, stream = clean.shape[1], np.pad(clean, ((0, 0), (0, 400)))
    engine = Engine(Settings(**FEEDFORWARD))
    sent = engine.shield(stream.ravel()).reshape(stream.shape)[:, :packet_len]
    for packets in (clean, sent):  # the discriminator needs the initial phase, 0
        np.testing.assert_array_equal(
            [link.decode_samples(np.r_[1, row]) for row in packets], indices
        )
    assert (engine.profile.name, engine.profile.strict_mask) == ("GMSK", True)
    assert engine.meter.totals.undetected_fraction == 0

    def count_recognised(packets):
        labels = load_model("transformer").names(np.ascontiguousarray(packets[:, 256:1280]))
        return sum(label in ("GFSK", "GMSK") for label in labels)

    assert count_recognised(clean) >= 14
    # Phase modulation alone, which holds for any amplifier, leaves too little room to hide GFSK.
    sent = protect(stream.ravel(), detector="noncoherent", amplifier="linear", **FEEDFORWARD)
    assert count_recognised(sent.reshape(stream.shape)) <= 4


def protect_single_carrier(clean, settings):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*second carrier")
        return protect(clean.astype(np.complex64), **FEEDFORWARD, **settings)


@QPSK_PROTECTIONS
@pytest.mark.parametrize("channel_count", [4, 8])
def test_hopping_qpsk_is_protected_without_errors(rng, channel_count, settings):
    indices = rng.integers(4, size=(24, 300))
    frequencies = 0.03 * (np.arange(24) % channel_count - channel_count // 2)
    clean = np.array([transmit_checked(QPSK_LINK, row) for row in indices])
    carriers = np.array(
        [mix_with_carrier(np.ones(clean.shape[1]), frequency) for frequency in frequencies]
    )
    stream = np.pad(clean * carriers, ((0, 0), (0, 64)))
    sent = (
        protect_single_carrier(stream.ravel(), settings).reshape(stream.shape)[:, :-64] / carriers
    )
    np.testing.assert_array_equal([QPSK_LINK.decode_samples(hop) for hop in sent], indices)
    assert compute_psr_db(clean, sent).min() > MIN_QPSK_PSR_DB


@QPSK_PROTECTIONS
@pytest.mark.parametrize("drift_hz_per_second", [100, 800, 3000])
def test_drifting_qpsk_is_protected_without_errors(rng, drift_hz_per_second, settings):
    indices = rng.integers(4, size=30000)
    clean = transmit_checked(QPSK_LINK, indices)
    carrier = np.exp(1j * np.pi * drift_hz_per_second * (np.arange(len(clean)) / 200e3) ** 2)
    sent = protect_single_carrier(clean * carrier, settings) / carrier
    assert count_symbol_errors(QPSK_LINK, sent, indices) == 0
    assert compute_psr_db(clean.reshape(16, -1), sent.reshape(16, -1)).min() > MIN_QPSK_PSR_DB


def compute_correlation(first, second):
    return abs(np.vdot(first, second)) / np.linalg.norm(first) / np.linalg.norm(second)


@pytest.mark.parametrize("method", ["feedforward", "dc-pgd-link"])
def test_equal_rows_get_independent_perturbations_unless_seeded(rng, method):
    rows = np.tile(QPSK_LINK.modulate_indices(rng.integers(4, size=600)), (3, 1))

    def get_perturbation(seed):
        return protect(rows, method=method, seed=seed) - rows

    seeded = get_perturbation(1)
    np.testing.assert_array_equal(get_perturbation(1), seeded)
    # The symbols determine a part of the perturbation, so independent draws still correlate.
    max_correlation = compute_correlation(seeded, get_perturbation(2)) + 0.15
    assert max_correlation < 0.95
    first_run, second_run = get_perturbation(None), get_perturbation(None)
    assert compute_correlation(first_run, second_run) < max_correlation
    assert compute_correlation(first_run[:-1], first_run[1:]) < max_correlation
