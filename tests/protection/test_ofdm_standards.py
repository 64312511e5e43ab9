"""802.11a, LTE, 5G NR and DVB-T, with their presets and with no settings."""

from pathlib import Path

import numpy as np
import pytest
from gnuradio.advshield import Engine, InputError, Settings, protect
from gnuradio.advshield.blocks.links import wifi_link
from gnuradio.advshield.blocks.links.cellular_links import LteLink, NrLink
from gnuradio.advshield.blocks.links.dvbt_link import DvbtLink
from gnuradio.advshield.blocks.links.wifi_link import WifiLink
from gnuradio.advshield.evaluation.out_of_band import measure_out_of_band_growth_db
from gnuradio.advshield.protection.modems.ofdm import OfdmModem
from gnuradio.advshield.protection.modems.ofdm_demodulation import OfdmDemodulation
from gnuradio.advshield.protection.profile_file import to_document
from reference_modems import count_decision_errors, make_square_qam
from reference_signals import compute_psr_db, generate_noise, push_in_chunks
from scipy import signal

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:OFDM with .* is not hidden")

FEEDFORWARD = {"method": "feedforward", "seed": 0}
MAX_LOSS_DB, HIGH_SNR_DB, MAX_RELATIVE_ACCURACY = 3.3, 35, 0.2
MAX_KNOWN_CELL_ERROR = 2e-3  # over a data cell's amplitude
DISGUISE_PSR_DB = -6.8  # of QPSK as 16QAM
MIN_QPSK_OFFSET_DB = -18  # in any one symbol; an undetected waveform gets -44 dB
QPSK = make_square_qam(4) / abs(make_square_qam(4)[0])


def read_third_party_file(name, dtype):
    path = Path(__file__).parents[3] / "shared" / "standards" / name
    if not path.is_file():
        pytest.skip("the third-party waveforms of ../shared/standards are absent")
    return np.fromfile(path, dtype).astype(np.float32).view(np.complex64)


def assert_out_of_band_power_holds(clean, sent, band_edge):
    frequencies, psds = signal.welch(np.array([clean, sent]), nperseg=1024, return_onesided=False)
    clean_power, sent_power = psds[:, np.abs(frequencies) > 1.05 * band_edge].sum(1)
    assert 10 * np.log10(sent_power / clean_power) <= 1


def assert_hidden(model, clean, sent):
    counts = []
    for samples in (clean, sent):
        frames = samples[: len(samples) // 1024 * 1024].reshape(-1, 1024)[-48:]
        noise = generate_noise(frames.size).reshape(frames.shape)
        noisy = frames + noise * (frames.std() / noise.std() * 10 ** (-18 / 20))
        counts.append(model.names(noisy.astype(np.complex64)).count("OFDM"))
    assert counts[0] > 0.6 * len(frames)
    assert counts[1] <= MAX_RELATIVE_ACCURACY * counts[0]


def list_wifi_offsets(link, sent):
    """Assert clean preambles and pilots, and return each frame's data offsets in dB."""
    starts = np.flatnonzero(np.diff(np.convolve(link.clean != 0, np.ones(99)) > 0, prepend=0) > 0)
    powers_db = []
    for start, frame in zip(starts, link.frames, strict=True):
        added = (sent - link.clean)[start : start + len(frame) // 80 * 80].reshape(-1, 80)
        offsets = np.abs(np.fft.fft(added[5:, 16:]))
        assert np.abs(added[:5]).max() < 1e-5
        assert offsets[:, [-21, -7, 7, 21]].max() < MAX_KNOWN_CELL_ERROR
        powers_db.append(10 * np.log10(np.mean(offsets**2, 1).min() * 64 / 48 + 1e-12))
    return np.array(powers_db)


def test_wifi_receiver_decodes_third_party_capture():
    psdus = list(wifi_link.receive_psdus(read_third_party_file("dot11a_12mbps_20000k.cs16", "i2")))
    assert sorted(map(len, psdus)) == 10 * [14] + 10 * [138]  # data frames and their ACKs


@pytest.mark.parametrize(("rate_mbps", "profile"), [(6, None), (12, "802.11a")])
def test_wifi_meets_targets(resnet, rate_mbps, profile):
    link = WifiLink((rate_mbps,), 25 * rate_mbps, 16)
    sent = protect(link.clean, profile=profile, **FEEDFORWARD)
    assert list_wifi_offsets(link, sent).min() > -12
    assert link.simulate_error_rate(sent, HIGH_SNR_DB) == 0
    assert link.measure_loss_db(sent) <= MAX_LOSS_DB
    assert_out_of_band_power_holds(link.clean, sent, 26.5 / 64)
    assert_hidden(resnet, link.clean, sent)


@pytest.mark.parametrize("profile", ["802.11a", None])
@pytest.mark.parametrize(("rate_mbps", "byte_count"), [(6, 6), (12, 14), (18, 5)])
def test_first_short_wifi_frame_is_protected(rate_mbps, byte_count, profile):
    link = WifiLink((rate_mbps,), byte_count, 1, is_windowed=rate_mbps > 6)
    assert len(link.frames[0]) <= 8 * 80 + 1
    sent = protect(link.clean, profile=profile, **FEEDFORWARD)
    assert list_wifi_offsets(link, sent).min() > -12
    assert link.simulate_error_rate(sent, HIGH_SNR_DB) == 0


def test_each_wifi_frame_gets_its_own_constellations_offsets():
    rates_mbps = 54, 12, 6, 24, 18, 48, 9, 36, 12, 6
    link = WifiLink(rates_mbps, 80, len(rates_mbps))
    sent = protect(link.clean, profile="802.11a", **FEEDFORWARD)
    min_offsets_db = [-12 if rate < 24 else -22 if rate < 48 else -29 for rate in rates_mbps]
    assert (list_wifi_offsets(link, sent) > min_offsets_db).all()
    assert link.simulate_error_rate(sent, HIGH_SNR_DB) == 0


def test_wifi_traffic_of_all_rates_needs_neither_acquisitions_nor_masks(monkeypatch):
    link = WifiLink((54, 12, 6, 24, 18, 48, 9, 36), 100, 24)
    engine = Engine(Settings(profile="802.11a", **FEEDFORWARD))
    engine.shield(link.clean)
    monkeypatch.delattr(OfdmModem, "sample_cells")
    monkeypatch.delattr(OfdmDemodulation, "_verify_cells")
    sent = engine.shield(link.clean)
    assert list_wifi_offsets(link, sent).min() > -29
    assert link.simulate_error_rate(sent, HIGH_SNR_DB) == 0


def test_wifi_frames_at_other_gains_keep_their_link():
    link, rng = WifiLink((54, 12, 24, 6), 100, 24), np.random.default_rng(0)
    gains = np.r_[np.ones(8), rng.uniform(0.3, 1.5, 16) * np.exp(2j * np.pi * rng.random(16))]
    lengths = [len(frame) + 320 for frame in link.frames]
    per_sample = gains.repeat(lengths).astype(np.complex64)
    sent = protect(link.clean * per_sample, profile="802.11a", **FEEDFORWARD) / per_sample
    assert (list_wifi_offsets(link, sent) > [-29, -12, -22, -12] * 6).all()
    assert link.simulate_error_rate(sent, HIGH_SNR_DB) == 0


def modulate_wifi_cells(cells, gain):
    """Return a frame with the `(symbols, 48)` payload `cells`, and its gap."""
    frame = wifi_link.modulate_psdu(bytes(1), wifi_link.RATES[54], 1, False)[:400]
    grid = np.zeros((len(cells), 64), complex)
    grid[:, wifi_link.DATA_CARRIERS], grid[:, wifi_link.PILOT_CARRIERS] = cells, [1, 1, 1, -1]
    return gain * np.r_[frame, np.fft.ifft(grid)[:, np.arange(-16, 64)].ravel(), np.zeros(320)]


@pytest.mark.parametrize(
    ("settings", "first_order", "levels", "gain"),
    [
        ({"profile": "802.11a"}, 64, [-5, 5], 1),
        ({}, 64, [-7, 7], 0.8 * np.exp(0.4j)),
        ({"profile": "802.11a"}, 4, [-5, 5], 1),
        ({"profile": "802.11a", "disguise": "64QAM"}, 4, range(-7, 8, 2), 0.75),
    ],
    ids=["subset", "subset-blind", "subset-after-qpsk", "disguise"],
)
def test_64qam_frame_keeps_the_gain_of_its_pilots(settings, first_order, levels, gain):
    rng = np.random.default_rng(0)
    first, points = (x / np.std(x) for x in map(make_square_qam, (first_order, 64)))
    cells = rng.choice(levels, (25, 48, 2)) @ [1, 1j] / np.sqrt(42)
    frames = modulate_wifi_cells(rng.choice(first, (25, 48)), 1), modulate_wifi_cells(cells, gain)
    engine = Engine(Settings(**FEEDFORWARD, **settings))
    sent = engine.shield(np.concatenate(frames))[len(frames[0]) + 400 : -320]
    received = np.fft.fft(sent.reshape(-1, 80)[:, 16:])[:, wifi_link.DATA_CARRIERS] / gain
    assert count_decision_errors(received.ravel(), cells.ravel(), points) == 0


@pytest.mark.parametrize("profile", ["802.11a", None])
def test_wifi_disguise_is_sent_whole(profile):
    link = WifiLink((12, 18), 150, 8)
    sent = protect(link.clean, profile=profile, disguise="16QAM", seed=0)
    np.testing.assert_allclose(list_wifi_offsets(link, sent), DISGUISE_PSR_DB, atol=0.7)
    assert link.simulate_error_rate(sent, HIGH_SNR_DB) == 0


def measure_cell_offsets(link, clean, sent):
    """Assert that only the payload has offsets, and return their power in dB for each symbol."""
    offsets, is_payload = np.abs(link.demodulate_grid(sent - clean)), link.payload != 0
    assert offsets[~is_payload].max() < MAX_KNOWN_CELL_ERROR
    counts = is_payload.sum(1)
    return 10 * np.log10((offsets**2).sum(1)[counts > 0] / counts[counts > 0] + 1e-12)


@pytest.mark.parametrize(
    ("link", "profile"),
    [
        (LteLink(slot_count=6), "lte"),
        (LteLink(slot_count=6, window_len=16, cell_id=302), None),
        (NrLink(1024, 51, 4), None),
        (NrLink(512, 24, 6, window_len=8, cell_id=77), "nr"),
    ],
    ids=["lte", "lte-windowed-blind", "nr-blind", "nr-windowed"],
)
def test_cellular_link_meets_targets(resnet, link, profile):
    sent = protect(link.clean, profile=profile, **FEEDFORWARD)
    assert measure_cell_offsets(link, link.clean, sent).min() > MIN_QPSK_OFFSET_DB
    assert link.simulate_error_rate(sent, HIGH_SNR_DB) == 0
    assert link.measure_loss_db(sent) <= MAX_LOSS_DB
    assert_out_of_band_power_holds(link.clean, sent, 6.05 * link.block_count / link.fft_len)
    assert_hidden(resnet, link.clean, sent)


@pytest.mark.parametrize(
    ("link", "min_offset_db"),
    [
        (LteLink(slot_count=6, load=0.4), MIN_QPSK_OFFSET_DB),
        (LteLink(slot_count=3, order=16), -22),
        (NrLink(1024, 51, 4, load=0.3), MIN_QPSK_OFFSET_DB),
        (NrLink(512, 24, 12, order=64), -29),
    ],
    ids=["lte-partial", "lte-16QAM", "nr-partial", "nr-64QAM"],
)
def test_partial_or_dense_grid_keeps_link(link, min_offset_db):
    sent = protect(link.clean, **FEEDFORWARD)
    assert measure_cell_offsets(link, link.clean, sent).min() > min_offset_db
    assert link.simulate_error_rate(sent, HIGH_SNR_DB) == 0
    assert link.measure_loss_db(sent) <= MAX_LOSS_DB


@pytest.mark.parametrize(
    ("link", "taps", "profile"),
    [
        (LteLink(slot_count=4), signal.firwin(63, 0.66), None),
        (LteLink(slot_count=4), signal.firwin(32, 0.72), "lte"),
        (NrLink(1024, 51, 4), signal.firwin(127, 0.64), None),
    ],
    ids=["lte-blind", "lte-half-sample-delay", "nr-blind"],
)
def test_filtered_cellular_link_is_hidden_with_clean_pilots(resnet, link, taps, profile):
    clean = signal.convolve(link.clean, taps).astype(np.complex64)
    sent, delayed = protect(clean, profile=profile, **FEEDFORWARD), slice(len(taps) // 2, None)
    assert measure_cell_offsets(link, clean[delayed], sent[delayed]).min() > MIN_QPSK_OFFSET_DB
    assert measure_out_of_band_growth_db(clean, sent) <= 1
    assert_hidden(resnet, clean, sent)


@pytest.mark.parametrize(("order", "min_offset_db"), [(4, MIN_QPSK_OFFSET_DB), (64, -29)])
def test_phase_compensated_nr_is_protected(order, min_offset_db):
    """TS 38.211 rotates each symbol by the carrier's phase at its start."""
    link = NrLink(1024, 51, 3, order=order)
    rotations = np.exp(2j * np.pi * np.random.default_rng(0).random((14, 1))).repeat(3, 1)
    rotations = rotations.T.reshape(-1, 1)
    clean = link.modulate_grid((link.signals + link.payload) * rotations)
    sent = protect(clean, profile="nr", **FEEDFORWARD)
    assert measure_cell_offsets(link, clean, sent).min() > min_offset_db
    expected, received = (
        x[link.payload != 0] for x in (link.payload, link.demodulate_grid(sent) / rotations)
    )
    assert count_decision_errors(received, expected, np.unique(expected)) == 0


@pytest.mark.parametrize("dense_gain", [1, 0.6])
def test_users_in_one_symbol_get_their_own_offsets(dense_gain):
    """The lower carriers have QPSK, and the upper ones 16QAM at `dense_gain`."""
    sparse, dense = LteLink(slot_count=3), LteLink(slot_count=3, order=16)
    is_dense = np.arange(300) >= 180
    payload = np.where(is_dense, dense_gain * dense.payload, sparse.payload)
    clean = sparse.modulate_grid(sparse.signals + payload)
    cells = sparse.demodulate_grid(protect(clean, profile="lte", **FEEDFORWARD))
    for link, mask, gain, min_psr_db in (
        (sparse, ~is_dense, 1, -13),
        (dense, is_dense, dense_gain, -22),
    ):
        expected, received = (x[(payload != 0) & mask] for x in (link.payload, cells / gain))
        assert count_decision_errors(received, expected, np.unique(expected)) == 0
        assert compute_psr_db(expected, received) > min_psr_db


@pytest.mark.parametrize(
    "link", [LteLink(slot_count=6, window_len=20), NrLink(1024, 51, 4, load=0.5)], ids=["lte", "nr"]
)
def test_cellular_disguise_is_sent_whole(link):
    sent = protect(link.clean, disguise="16QAM", seed=0)
    np.testing.assert_allclose(
        measure_cell_offsets(link, link.clean, sent), DISGUISE_PSR_DB, atol=0.4
    )
    assert link.simulate_error_rate(sent, HIGH_SNR_DB) == 0
    assert_out_of_band_power_holds(link.clean, sent, 6.05 * link.block_count / link.fft_len)


@pytest.mark.parametrize("settings", [{"profile": "lte"}, {}, {"disguise": "16QAM"}], ids=str)
def test_third_party_lte_frame_is_protected(resnet, settings):
    clean, link = read_third_party_file("lte_5mhz_7680k.cf32", "f4"), LteLink(slot_count=10)
    sent = protect(clean, **FEEDFORWARD, **settings)
    clean_cells, sent_cells = map(link.demodulate_grid, (clean, sent))
    is_known, level = link.signals != 0, np.median(np.abs(clean_cells))
    for cells in (clean_cells, sent_cells):
        assert np.abs(cells / level - link.signals)[is_known].max() < MAX_KNOWN_CELL_ERROR
    is_data = ~is_known & (np.minimum(abs(clean_cells.real), abs(clean_cells.imag)) > 0.1)
    for component in (np.real, np.imag):
        assert (component(sent_cells) * component(clean_cells))[is_data].min() > 0
    assert compute_psr_db(clean.reshape(20, -1), sent.reshape(20, -1)).min() > -11
    if "disguise" not in settings:
        assert_hidden(resnet, clean, sent)


def test_saved_lte_profile_and_small_pushes_leave_pilots_clean():
    link, engine = LteLink(slot_count=3, window_len=8), Engine(Settings(**FEEDFORWARD))
    engine.shield(link.clean)
    pinned = Engine(Settings(profile=to_document(engine.profile), **FEEDFORWARD))
    sent = push_in_chunks(pinned, link.clean, [700, 31])
    assert measure_cell_offsets(link, link.clean, sent).min() > MIN_QPSK_OFFSET_DB


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"flexible_grid": True, "pilot_spacings": [6]}, "must be given together"),
        ({"pilot_recurrence": [3, 7], "pilot_spacings": [6]}, "needs flexible_grid"),
    ],
)
def test_incomplete_pilot_sequence_is_refused(fields, message):
    with pytest.raises(InputError, match=message):
        Engine(Settings(profile={"format_version": 1} | fields))


def assert_only_qpsk_cells_move(clean, sent, fft_len, cp_len):
    clean_cells, sent_cells = (
        np.fft.fft(x.reshape(-1, fft_len + cp_len)[:, cp_len:]) for x in (clean, sent)
    )
    level = np.median(np.abs(clean_cells))
    is_data = np.abs(clean_cells.imag) > 0.5 * level
    offsets = np.abs(sent_cells - clean_cells) / level
    assert offsets[~is_data].max() < MAX_KNOWN_CELL_ERROR
    assert 10 * np.log10(np.mean(offsets**2, 1, where=is_data)).min() > MIN_QPSK_OFFSET_DB
    for component in (np.real, np.imag):
        assert (component(sent_cells) * component(clean_cells))[is_data].min() > 0


@pytest.mark.parametrize(
    ("fft_len", "symbol_count", "profile"), [(2048, 56, "dvb-t"), (8192, 16, None)]
)
def test_dvbt_is_hidden_with_clean_pilots(resnet, fft_len, symbol_count, profile):
    clean = DvbtLink(fft_len, 2, symbol_count).clean / 8  # the interleaver's fill gives impulses
    sent = protect(clean, profile=profile, **FEEDFORWARD)
    assert_only_qpsk_cells_move(clean, sent, fft_len, fft_len // 32)
    assert_out_of_band_power_holds(clean, sent, 852.5 / 2048)
    assert_hidden(resnet, clean, sent)


def test_32k_symbols_with_boosted_scattered_pilots_are_protected():
    """DVB-T2's pilot pattern PP7, with a guard interval of 1/128."""
    rng, carriers = np.random.default_rng(0), np.arange(-13632, 13633)
    cells = np.zeros((6, 32768), complex)
    cells[:, carriers] = rng.choice(QPSK, (6, len(carriers)))
    for index, row in enumerate(cells):
        pilots = carriers[24 * (index % 4) :: 96]
        row[pilots] = 7 / 3 * rng.choice([-1, 1], len(pilots))
    bodies = 25 * np.fft.ifft(cells)
    clean = np.c_[bodies[:, -256:], bodies].ravel().astype(np.complex64)
    assert_only_qpsk_cells_move(clean, protect(clean, disguise="16QAM", seed=0), 32768, 256)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("order", [4, 16])
@pytest.mark.parametrize("pilot_period", [1, 4], ids=["flexible", "fixed"])
def test_narrow_dense_allocation_has_no_errors(order, pilot_period):
    """Some points of 256QAM are near those of the surrounding constellation."""
    rng, carriers = np.random.default_rng(0), np.r_[-150:0, 1:151]
    sparse, dense = (x / np.std(x) for x in map(make_square_qam, (order, 256)))
    cells, is_dense = rng.choice(sparse, (200, 300)), np.zeros((200, 300), bool)
    is_dense[100:, 12:24] = True
    cells[is_dense] = rng.choice(dense, is_dense.sum())
    for symbol in range(0, 200, pilot_period):
        pilots = symbol, slice(symbol // pilot_period % 6, None, 6)
        cells[pilots], is_dense[pilots] = 1.41 * rng.choice(QPSK, 50), False
    grid = np.zeros((200, 512), complex)
    grid[:, carriers] = cells
    bodies = 3 * np.fft.ifft(grid)
    clean = np.c_[bodies[:, -64:], bodies].ravel().astype(np.complex64)
    sent = protect(clean, **FEEDFORWARD)
    received = np.fft.fft(sent.reshape(200, -1)[:, 64:])[:, carriers][is_dense] / 3
    np.testing.assert_array_equal(
        dense[np.abs(received[:, None] - dense).argmin(1)], cells[is_dense]
    )
    assert compute_psr_db(clean, sent) > {4: -12, 16: -21}[order]
