"""Estimation of OFDM's symbol timing from its cyclic prefixes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...signals import Samples
from ...signals.band import Band
from ..constellation import Array
from ..modems.ofdm_profile import MAX_FFT_LEN
from . import compute_autocorrelation

MIN_CARRIER_COUNT = 8
MAX_OBSERVATION_LEN = 5 * MAX_FFT_LEN  # holds 3 whole symbols of any length
_MIN_FFT_LEN = 16
_LONG_FFT_LENS = [MAX_FFT_LEN >> shift for shift in range(6)]
_LAG_CANDIDATE_COUNT, _EXACT_CANDIDATE_COUNT = 3, 12  # the test for exact prefixes is cheap
_MAX_PERIODICITY = 0.9  # the correlation over all samples; above it, not only a prefix recurs
_MIN_COHERENCE = 0.7  # of a prefix with its source; PSK's magnitudes recur, but not its phases
_EXACT = 1e-4  # relative error of a prefix's samples, in a signal that is not filtered
_MIN_RUN_LEN = 3  # fewer samples may recur by chance
_MIN_KURTOSIS = 1.8  # many carriers' sum has 2, and more if their payload is nearly constant
_REAL_COHERENCE, _MAX_REAL_KURTOSIS = 0.95, 4  # real Gaussian noise has 1 and 3; an impulse more
_WIDTH_RANGE = 0.25, 0.97  # of the sample rate, with guard carriers and 2 or 3 times oversampled


class PrefixLayout(NamedTuple):
    """`exact_len` samples of a prefix recur exactly. `carrier` is in cycles per sample."""

    fft_len: int
    cp_len: int
    exact_len: int
    carrier: float
    has_longer_prefixes: bool


def compute_kurtosis(samples: Samples) -> float:
    """Return the mean fourth power of the magnitudes over the square of their mean power."""
    power = np.abs(samples) ** 2
    return float(np.mean(power**2) / max(np.mean(power) ** 2, 1e-30))


def resembles_ofdm(samples: Samples, band: Band) -> bool:
    """Return whether `samples` could be part of an OFDM symbol that is too long to show."""
    power, kurtosis = np.abs(samples) ** 2, compute_kurtosis(samples)
    if abs(np.mean(samples**2)) > _REAL_COHERENCE * power.mean() and kurtosis < _MAX_REAL_KURTOSIS:
        return False  # a real-valued signal, such as DSB
    return bool(kurtosis > _MIN_KURTOSIS and _WIDTH_RANGE[0] < band.width < _WIDTH_RANGE[1])


def _list_lags(unit: Samples, band: Band) -> list[int]:
    """Return the lags of the highest autocorrelation peaks, as candidates for `fft_len`."""
    shortest = max(_MIN_FFT_LEN, int(MIN_CARRIER_COUNT / band.width))
    lags = np.arange(shortest, min(len(unit) // 4, MAX_FFT_LEN) + 1)
    # Phases only, or the impulses of nearly constant payloads would dominate.
    correlation = np.abs(compute_autocorrelation(unit / (np.abs(unit) + 1e-6)))
    peaks = lags[
        (correlation[lags] >= correlation[lags - 1]) & (correlation[lags] >= correlation[lags + 1])
    ]
    return peaks[np.argsort(-correlation[peaks])[:_EXACT_CANDIDATE_COUNT]].tolist()


def _find_exact_prefixes(magnitude: Array, lag: int) -> tuple[int, int, bool, Array] | None:
    """Return `cp_len`, `exact_len`, whether some prefixes are longer, and a mask of their samples.

    The runs of exactly recurring samples end one symbol apart, however long a preamble's run is.
    """
    late, early = magnitude[lag:], magnitude[:-lag]
    is_exact = (np.abs(late - early) < _EXACT) & (late + early > 0)
    runs = np.flatnonzero(np.diff(is_exact, prepend=False, append=False)).reshape(-1, 2)
    runs = runs[(np.diff(runs)[:, 0] >= _MIN_RUN_LEN) & (runs[:, 1] < len(is_exact))]
    cp_lens, run_lens = np.diff(runs[:, 1]) - lag, np.diff(runs)[1:, 0]
    is_symbol = (cp_lens >= 2) & (cp_lens <= lag // 2)
    if not is_symbol.any():
        return None
    cp_len = int(np.bincount(cp_lens[is_symbol]).argmax())
    exact_len = int(np.bincount(run_lens[cp_lens == cp_len]).argmax())
    if exact_len < cp_len / 3:
        return None
    is_longer = is_symbol & (cp_lens > cp_len) & (run_lens - exact_len == cp_lens - cp_len)
    return cp_len, exact_len, bool(is_longer.any()), is_exact


def _find_filtered_prefixes(magnitude: Array, lag: int) -> tuple[int, int, bool, Array] | None:
    """Return the same for prefixes that recur only approximately, but once in every symbol."""
    similarity = np.exp(-100 * (magnitude[lag:] - magnitude[:-lag]) ** 2) * (magnitude[lag:] > 0.1)
    runs = np.convolve(similarity, np.ones(4) / 4, "same") ** 6  # single samples agree by chance
    recurrence = compute_autocorrelation(runs - runs.mean()).real
    symbol_len = lag + 2 + int(recurrence[lag + 2 : lag + lag // 2 + 1].argmax())
    length = len(similarity) // symbol_len * symbol_len
    folded = similarity[:length].reshape(-1, symbol_len).mean(0)
    if folded.max() < 0.7 or np.median(folded) > 0.5:
        return None
    return symbol_len - lag, 0, False, np.resize(folded > 0.93 * folded.max(), len(similarity))


def find_layouts(samples: Samples, band: Band) -> Iterator[PrefixLayout]:
    """Yield candidates: a prefix recurs after `fft_len`, once in every symbol."""
    unit = samples / np.sqrt(np.mean(np.abs(samples) ** 2))
    magnitude = np.abs(unit)
    peaks = _list_lags(unit, band)
    # Scattered pilots give many peaks that are higher than a short prefix's.
    powers_of_two = [n for n in _LONG_FFT_LENS if 4 * n <= len(unit)]
    for rank, lag in enumerate(dict.fromkeys(peaks + powers_of_two)):
        found = _find_exact_prefixes(magnitude, lag)
        if not found and rank < _LAG_CANDIDATE_COUNT:
            found = _find_filtered_prefixes(magnitude, lag)
        if not found:
            continue
        cp_len, exact_len, has_longer_prefixes, in_prefix = found
        products = unit[lag:] * unit[:-lag].conj()
        if abs(products.sum()) > _MAX_PERIODICITY * np.sum(magnitude[lag:] ** 2):
            continue
        products = products[in_prefix]
        if abs(products.sum()) < _MIN_COHERENCE * np.abs(products).sum():
            continue
        phase = np.angle(products.sum()) / (2 * np.pi)
        carrier = float(round(band.centre * lag - phase) + phase) / lag
        yield PrefixLayout(lag, cp_len, exact_len, carrier, has_longer_prefixes)
