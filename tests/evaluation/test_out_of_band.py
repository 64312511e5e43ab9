import numpy as np
import pytest
from gnuradio.advshield.evaluation.out_of_band import measure_out_of_band_growth_db
from reference_signals import generate_signal


@pytest.mark.parametrize(("spur_dbc", "expected_db"), [(-50, 15), (-80, 0)])
def test_out_of_band_growth_counts_from_floor(spur_dbc, expected_db):
    spectrum = np.fft.fft(generate_signal("QPSK", 1 << 16, sps=8, pulse="rrc"))
    clean = np.fft.ifft(spectrum * (np.abs(np.fft.fftfreq(len(spectrum))) < 0.07))
    spur = np.std(clean) * 10 ** (spur_dbc / 20) * np.exp(0.6j * np.pi * np.arange(len(clean)))
    pair = (x.astype(np.complex64) for x in (clean, clean + spur))
    assert measure_out_of_band_growth_db(*pair) == pytest.approx(expected_db, abs=0.2)
