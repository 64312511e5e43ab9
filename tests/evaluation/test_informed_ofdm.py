"""The informed eavesdropper's OFDM front end."""

import numpy as np
import pytest
import torch
from gnuradio.advshield import Settings
from gnuradio.advshield.evaluation.link.front_ends import OFDM_FRONT_END, decide_points
from gnuradio.advshield.evaluation.link.informed import measure_detection_accuracy
from gnuradio.advshield.evaluation.link.plan import StudyPlan, run_informed_study
from gnuradio.advshield.protection.constellation import get_constellation
from gnuradio.advshield.signals.channels import make_torch_rng
from gnuradio.advshield.signals.link import InterceptLink
from gnuradio.advshield.signals.modulations import Waveform


@pytest.mark.parametrize(("name", "snr_db"), [("QPSK", 18), ("16QAM", 22), ("64QAM", 30)])
def test_recovered_cells_have_the_channels_snr(name, snr_db):
    waveform, points = Waveform(name), get_constellation(name)
    windows = torch.from_numpy(OFDM_FRONT_END.create_source(waveform, 0)(64 * 1280)).view(64, -1)
    frames = InterceptLink(snr_db=snr_db, filter=None)(windows, 1024, make_torch_rng(0))
    symbols = OFDM_FRONT_END.recover_symbols(frames, waveform, points)
    error_power = (symbols - decide_points(symbols, points)).abs().square().mean()
    expected_db = -snr_db + 10 * np.log10(52 / 64)  # the unused carriers hold noise too
    assert 10 * np.log10(float(error_power)) == pytest.approx(expected_db, abs=1)


def test_inexact_constellation_is_detected():
    sources = [OFDM_FRONT_END.create_source(Waveform("QPSK"), seed) for seed in (1, 2)]

    def read_hierarchical_qam(count):  # true 16QAM has a ratio of 0.5
        return sources[0](count) + np.float32(0.47) * sources[1](count)

    row = measure_detection_accuracy(
        read_hierarchical_qam, Waveform("16QAM"), 18, 24, 0, OFDM_FRONT_END
    )
    assert row["accuracy"] > 0.9


def test_study_detects_default_but_not_disguise():
    plan = StudyPlan(disguises=(), ofdm_disguises=[("QPSK", "16QAM")], informed_groups=48)
    rows = run_informed_study(plan, Settings(), [], [])
    assert {(row["sent"], row["passes_for"]) for row in rows} == {
        ("OFDM, QPSK carriers", "OFDM, 16QAM carriers")
    }
    assert [row["method"] for row in rows] == ["feedforward"] * 2 + ["disguise"] * 2
    assert all(row["accuracy"] > 0.9 for row in rows[:2])
    assert all(row["interval"][0] < 0.55 for row in rows[2:])
