"""The single-carrier presets and blind estimation, on links that follow their standards."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from gnuradio.advshield import Engine, Settings
from gnuradio.advshield.blocks.links.dvb_s2_link import DvbS2Link
from gnuradio.advshield.blocks.links.msk_packet_links import BleLink, Ieee802154Link
from gnuradio.advshield.blocks.links.single_carrier_standard_cases import (
    list_single_carrier_standard_cases,
)
from gnuradio.advshield.evaluation.land_mobile_links import FramedFskLink, TetraLink
from gnuradio.advshield.evaluation.out_of_band import measure_out_of_band_growth_db
from gnuradio.advshield.evaluation.receiver import HIGH_SNR_DB
from gnuradio.advshield.evaluation.reference_links import sample_symbols
from reference_signals import compute_psr_db
from scipy import signal, spatial

LINKS = {
    "dvb-s2": DvbS2Link(modcods=("QPSK 1/2",) * 3),
    "tetra": TetraLink(symbol_count=12000),
    "ble": BleLink(packet_count=8),
    "802.15.4": Ieee802154Link(packet_count=6, byte_count=40),
    "dmr": FramedFskLink(standard="DMR", sps=5, symbol_count=8000),
    "p25": FramedFskLink(standard="P25", sps=5, symbol_count=8000, cutoff_hz=4000),
}


def run_engine(samples, **settings):
    engine = Engine(Settings(method="feedforward", seed=0, **settings))
    return engine, engine.shield(samples)


@cache
def shield_link(name, is_stated):
    return run_engine(LINKS[name].clean, profile=name if is_stated else None)


def sample_dvb_s2_symbols(link, samples):
    filtered = signal.fftconvolve(samples, link.taps)[len(link.taps) - 1 :: link.sps]
    return filtered[: len(link.is_known)] / np.sqrt(np.mean(np.abs(link.clean) ** 2))


def test_each_preset_has_a_long_enough_case():
    cases = list_single_carrier_standard_cases()
    assert {case.stated["profile"] for case in cases} == LINKS.keys()
    assert min(len(case.link.clean) for case in cases) >= 110_000


@pytest.mark.parametrize("is_stated", [True, False], ids=["preset", "blind"])
@pytest.mark.parametrize("name", LINKS)
def test_link_keeps_its_budget_and_its_channel(name, is_stated):
    link, (engine, sent) = LINKS[name], shield_link(name, is_stated)
    assert engine.meter.totals.undetected_fraction == 0
    assert compute_psr_db(link.clean, sent) > -35
    assert link.simulate_error_rate(sent, HIGH_SNR_DB) == 0
    assert link.measure_loss_db(sent) <= 3.3
    assert measure_out_of_band_growth_db(link.clean, sent) < 1


@pytest.mark.parametrize(("name", "loop_bw"), [("dvb-s2", 0.005), ("tetra", 2 * np.pi / 100)])
def test_only_many_sync_symbols_select_a_presets_receiver(name, loop_bw):
    assert shield_link(name, False)[0].profile.loop_bw == pytest.approx(loop_bw)
    assert shield_link(name, False)[0].profile.detector == ("coherent" if loop_bw < 0.01 else "any")


def test_stated_receiver_overrides_a_recognised_standards():
    engine, _ = run_engine(LINKS["dvb-s2"].clean[:20000], loop_bw=0.05)
    assert engine.profile.sync_words
    assert engine.profile.loop_bw == 0.05


@pytest.mark.parametrize("sps", [2, 5, 8])
@pytest.mark.parametrize("name", ["tetra", "ble", "802.15.4", "dmr", "p25"])
def test_shortest_first_packet_is_detected_with_the_preset(name, sps):
    for seed in range(3):
        link = replace(LINKS[name], sps=sps, seed=seed)
        if name in ("ble", "802.15.4"):  # an empty PDU, and an acknowledgement
            clean = replace(link, packet_count=1, byte_count=5).clean
        else:  # a control burst, a traffic burst, and a terminator
            clean = link.clean[: {"tetra": 103, "dmr": 132, "p25": 72}[name] * link.sps]
        engine, sent = run_engine(clean, profile=name)
        assert engine.meter.totals.undetected_fraction == 0
        assert engine.profile.sps == pytest.approx(link.sps, rel=0.002)
        assert compute_psr_db(clean, sent) > -40


def test_tetra_training_sequences_are_not_perturbed():
    link = LINKS["tetra"]
    offsets = np.abs(sample_symbols(shield_link("tetra", True)[1] - link.clean, link.sps))
    assert offsets[link.sync_indices].max() < 0.02
    assert np.median(offsets) > 0.15


@pytest.mark.parametrize("is_stated", [True, False], ids=["preset", "blind"])
@pytest.mark.parametrize("name", ["dmr", "p25"])
def test_fsk_sync_words_are_not_perturbed(name, is_stated):
    link = LINKS[name]
    offsets = np.abs(shield_link(name, is_stated)[1] - link.clean)[:: link.sps]
    assert np.std(offsets[link.sync_indices]) < 0.02 * np.std(offsets)


@pytest.mark.parametrize(("name", "preamble_len"), [("ble", 40), ("802.15.4", 320)])
def test_preambles_are_not_perturbed(name, preamble_len):
    link = LINKS[name]
    offsets = np.abs(shield_link(name, True)[1] - link.clean).reshape(link.packet_count, -1)
    stop = np.flatnonzero(link.clean)[0] + preamble_len * link.sps
    assert offsets[:, :stop].max() < 0.05 * offsets.max()


VCM_LINK = DvbS2Link(
    modcods=("QPSK 1/2", "8PSK 3/5", "16APSK 2/3", "32APSK 3/4", "16APSK 5/6", "QPSK 3/4"),
    rolloff=0.35,
)


@pytest.mark.parametrize("is_stated", [True, False], ids=["preset", "blind"])
def test_dvb_s2_constellation_may_change_in_each_frame(is_stated):
    link = VCM_LINK
    _, sent = run_engine(link.clean, profile="dvb-s2" if is_stated else None)
    assert link.simulate_error_rate(sent, HIGH_SNR_DB) == 0
    offsets = np.abs(sample_dvb_s2_symbols(link, sent - link.clean))
    for frame in np.split(offsets, np.cumsum(list(map(len, link.frames)))[:-1]):
        assert np.mean(frame > 0.02) > 0.8
    assert offsets[link.is_known].max() < 0.01


def test_scrambled_qpsk_after_8psk_gets_its_own_offsets():
    """An 8PSK symbol stays within 22.5° of its point, and a QPSK symbol need not."""
    link = DvbS2Link(modcods=("8PSK 3/5", "QPSK 1/2") * 2)
    _, sent = run_engine(link.clean, profile="dvb-s2")
    assert link.simulate_error_rate(sent, HIGH_SNR_DB) == 0
    angles = np.angle(sample_dvb_s2_symbols(link, sent) / np.concatenate(link.frames), deg=True)
    frames = np.split(np.abs(angles), np.cumsum(list(map(len, link.frames)))[:-1])
    assert [np.quantile(frame, 0.95) > 15 for frame in frames] == [False, True] * 2


@pytest.mark.parametrize("is_stated", [True, False], ids=["preset", "blind"])
def test_disguised_dvb_s2_is_sent_whole_and_decodes(is_stated):
    link = DvbS2Link(modcods=("QPSK 1/2",), is_short=False)
    _, sent = run_engine(link.clean, profile="dvb-s2" if is_stated else None, disguise="16QAM")
    assert link.simulate_error_rate(sent, HIGH_SNR_DB) == 0
    values = sample_dvb_s2_symbols(link, sent)
    grid = np.stack(np.meshgrid(*[np.arange(-3, 4, 2) / np.sqrt(10)] * 2), -1).reshape(-1, 2)
    is_disguised = spatial.KDTree(grid).query(np.c_[values.real, values.imag])[0] < 0.03
    assert is_disguised[~link.is_known].mean() > 0.998
    assert not is_disguised[link.is_known].any()
