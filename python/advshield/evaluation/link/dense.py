"""High-order waveforms, on which the Shield must cause no symbol errors in the absence of noise."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt

from ...protection.engine import Engine
from ...protection.settings import Settings
from ...signals import Samples, pulses
from ...signals.constellations import Points, make_apsk_points, make_pam_points, make_qam_points
from ...signals.power import compute_total_energy
from ..receiver import ROLLOFF, apply_matched_filter
from ..reference_links import shape_symbols
from ..transmissions import AMPLITUDE

Array = npt.NDArray[Any]
# The samples, their constellation, and a receiver that returns one soft value per symbol
DenseLink = tuple[Array, Points, Callable[[Samples], Array]]

_SPS = 4
_FSK_SPS, _FSK_PEAK_DEVIATION = 16, 0.7  # the outer tones, in radians per sample
_FFT_LEN, _CP_LEN, _CARRIERS = 64, 16, np.r_[1:27, -26:0]


def _generate_linear(points: Points, sample_count: int, rng: np.random.Generator) -> DenseLink:
    transient_len = pulses.HALF_SPAN_SYMBOLS * _SPS
    samples = shape_symbols(rng.choice(points, sample_count // _SPS), _SPS)[
        transient_len:-transient_len
    ]
    return samples, points, lambda x: apply_matched_filter(x, _SPS, ROLLOFF)[::_SPS]


def _generate_fsk(order: int, sample_count: int, rng: np.random.Generator) -> DenseLink:
    def demodulate_samples(samples: Samples) -> Array:
        phase_steps = np.angle(samples[1:] * samples[:-1].conj())
        return phase_steps.reshape(-1, _FSK_SPS).mean(1)

    tones = make_pam_points(order)
    phase_steps = np.repeat(rng.choice(tones.real, sample_count // _FSK_SPS), _FSK_SPS)
    phase = np.cumsum(np.r_[0, phase_steps]) * _FSK_PEAK_DEVIATION / tones.real.max()
    return np.exp(1j * phase), tones, demodulate_samples


def _generate_ofdm(points: Points, sample_count: int, rng: np.random.Generator) -> DenseLink:
    def demodulate_samples(samples: Samples) -> Array:
        bodies = samples.reshape(-1, _CP_LEN + _FFT_LEN)[:, _CP_LEN:]
        return np.fft.fft(bodies)[:, _CARRIERS].ravel()

    spectra = np.zeros((sample_count // (_CP_LEN + _FFT_LEN), _FFT_LEN), complex)
    spectra[:, _CARRIERS] = rng.choice(points, (len(spectra), len(_CARRIERS)))
    bodies = np.fft.ifft(spectra)
    return np.hstack([bodies[:, -_CP_LEN:], bodies]).ravel(), points, demodulate_samples


DENSE_GENERATORS: dict[str, Callable[[int, np.random.Generator], DenseLink]] = {
    **{
        f"{order}QAM": partial(_generate_linear, make_qam_points(order))
        for order in (64, 256, 1024)
    },
    "32APSK": partial(_generate_linear, make_apsk_points({4: 1, 12: 2.53, 16: 4.3})),
    "16FSK": partial(_generate_fsk, 16),
    "OFDM with 256QAM": partial(_generate_ofdm, make_qam_points(256)),
}


def count_symbol_errors(link: DenseLink, clean: Samples, shielded: Samples) -> tuple[int, int]:
    """Return `(error_count, symbol_count)` of `shielded` against the decisions on `clean`.

    The receiver has ideal timing, phase and gain.
    """
    _, points, demodulate_samples = link
    clean_symbols, shielded_symbols = demodulate_samples(clean), demodulate_samples(shielded)
    # Normalise by the peak: the sample mean power varies too much for a dense constellation.
    reference = clean_symbols * np.abs(points).max() / np.abs(clean_symbols).max()
    shielded_symbols = (
        shielded_symbols * np.vdot(reference, reference) / np.vdot(reference, shielded_symbols)
    )
    decisions = [
        np.abs(values[:, None] - points).argmin(1) for values in (reference, shielded_symbols)
    ]
    return int(np.count_nonzero(decisions[0] != decisions[1])), len(reference)


def measure_dense_waveform(
    name: str, settings: Settings, sample_count: int, seed: int
) -> dict[str, Any]:
    """Shield the waveform `name` without hints, and return its detection result and errors."""
    link, engine = (
        DENSE_GENERATORS[name](sample_count, np.random.default_rng(seed)),
        Engine(settings),
    )
    clean = link[0].astype(np.complex64)
    clean *= np.float32(AMPLITUDE * np.sqrt(len(clean) / compute_total_energy(clean)))
    error_count, symbol_count = count_symbol_errors(link, clean, engine.shield(clean))
    return {
        "signals": name,
        "method": settings.method,
        "read_as": engine.main_waveform.to_report()["description"],
        "loss_db": engine.meter.totals.loss_db,
        "symbol_errors": error_count,
        "symbols": symbol_count,
    }
