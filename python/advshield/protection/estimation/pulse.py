"""Estimation of the symbol rate, pulse and carrier, for a linear signal or FSK's frequency.

A pulse that is wider than the symbol rate sends the same data twice, at frequencies one symbol rate
apart. Matching those two copies gives the parameters, whatever the symbols are.
"""

import itertools
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from scipy import fft, ndimage, signal

from ..constellation import Array
from ..modems.pulses import PULSES, Pulse
from ..settings import MAX_SPS

MIN_LINE_SNR = 14.0  # of the symbol rate's line in the envelope's spectrum
# Of the spectrum's level. The low one reveals a steep roll-off. It also lifts side lobes, whose
# lines have the opposite sign and can cancel the main lobe's; the high one does not.
_WHITENING_FLOORS = 1e-3, 0.1
_RATE_CANDIDATE_COUNT = 4  # a rectangular pulse has harmonics as strong as its fundamental
_MAX_MISMATCH = 0.02  # between the two copies, over their energy
_TRUNCATION_MISMATCH = 2e-3  # what a pulse of few taps may add
_MIN_SYMBOL_COUNT = 24
_BIN_GROUP_COUNT = 160
# So few symbols give a weak line and a coarse rate, so whole numbers of samples are tried too.
_SHORT_SYMBOL_COUNT, _WHOLE_SPS_COUNT, _MAX_SHORT_DRIFT = 300, 3, 0.2  # the last in symbols
_MAX_WHOLE_SPS = 16  # above it, whole numbers lie too close to tell
_TYPICAL_WIDTH = 1.3  # of a linear signal's band, in symbol rates


class PulseEstimate(NamedTuple):
    """`shape` is the roll-off or BT, and `carrier` is in cycles per sample."""

    kind: str
    shape: float
    carrier: float
    mismatch: float = np.inf


def extract_band(samples: Array, fft_len: int, centre: float, width: float) -> Array:
    """Return the spectrum with `centre` in its middle, and zeros well outside `width`."""
    spectrum = np.roll(fft.fft(samples, fft_len), fft_len // 2 - round(centre * fft_len))
    half = min(round(0.6 * width * fft_len), fft_len // 2)
    spectrum[: fft_len // 2 - half] = spectrum[fft_len // 2 + half :] = 0
    return spectrum


def whiten_spectrum(spectrum: Array) -> Array:
    """Return `spectrum` at a flat level, in one row for each of _WHITENING_FLOORS."""
    spectrum = spectrum / np.abs(spectrum).max()  # or a plain carrier's residue would underflow
    power = np.abs(spectrum) ** 2
    level = ndimage.uniform_filter1d(power, 33, mode="wrap").clip(0)
    floors = np.array(_WHITENING_FLOORS)[:, None] * np.average(level, weights=power)
    white = spectrum / np.sqrt(level + floors).astype(np.float32)
    return white / np.maximum(np.abs(white) / 2, 1)  # a tone is no data


def _find_symbol_rates(
    spectrum: Array, sample_count: int, lowest: float, highest: float
) -> list[float]:
    """Return the lines of the whitened signal's envelope in cycles per sample, strongest first."""
    size, white = len(spectrum), whiten_spectrum(spectrum)
    both = fft.ifft(np.stack([white, np.abs(white) ** 2]), 2 * size)
    lines, noise = np.abs(fft.rfft(np.abs(both) ** 2)[..., :size]) * 2 * size
    snr = (lines**2 / (noise + 1e-3 * noise[:, :1])).max(0) * sample_count / size
    peaks = signal.find_peaks(snr, MIN_LINE_SNR, distance=8)[0]
    peaks = peaks[(lowest * size <= peaks) & (peaks <= highest * size + 1)]
    return [float(peak / size) for peak in peaks[np.argsort(-snr[peaks])][:_RATE_CANDIDATE_COUNT]]


class SpectralCorrelation:
    """The spectrum above `carrier`, against the spectrum one symbol `rate` lower."""

    def __init__(self, tapered: Array, fft_len: int, rate: float, carrier: float) -> None:
        self.rate, self._fft_len = rate, fft_len
        bins = round(carrier * fft_len) + np.arange(round(rate * fft_len))
        self._frequency = bins / fft_len
        shifted = tapered * np.exp(2j * np.pi * rate * np.arange(len(tapered))).astype(np.complex64)
        self._upper, self._lower = fft.fft([tapered, shifted], fft_len).take(bins, 1, mode="wrap")
        product = self._upper * self._lower.conj()
        correlation = (product * np.exp(-1j * np.angle(product.sum()))).real
        # Sums over adjacent bins serve as well, and make the search over pulses fast.
        terms = np.abs(self._upper) ** 2, np.abs(self._lower) ** 2, correlation, self._frequency
        group = max(len(bins) // _BIN_GROUP_COUNT, 1)
        *self._sums, self._centres = (
            term[: len(term) // group * group].reshape(-1, group).mean(1) for term in terms
        )

    def _compute_gains(
        self, kind: str, shape: Any, carrier: Any, frequency: Array
    ) -> tuple[Array, Array]:
        position = ((frequency - carrier) / self.rate).astype(np.float32)
        upper, lower = (PULSES[kind][0](f, shape, 1 / self.rate) for f in (position, position - 1))
        length = np.hypot(upper, lower) + 1e-9
        return upper / length, lower / length

    def refine_pulse(
        self, estimate: PulseEstimate, spread: float, fixes_carrier: bool
    ) -> PulseEstimate:
        """Return the best shape and carrier on a grid within `spread` of `estimate`."""
        grid = np.linspace(-spread, spread, 9, dtype=np.float32)
        shapes = np.unique(np.clip(estimate.shape + grid, *PULSES[estimate.kind][1]))[:, None, None]
        carriers = (
            estimate.carrier + (np.zeros(1) if fixes_carrier else grid * self.rate / 4)[:, None]
        )
        upper, lower = self._compute_gains(estimate.kind, shapes, carriers, self._centres)
        above, below, correlation = self._sums
        errors = lower**2 @ above + upper**2 @ below - 2 * (upper * lower) @ correlation
        row, column = np.unravel_index(errors.argmin(), errors.shape)
        mismatch = float(errors[row, column] / (above + below).sum())
        return PulseEstimate(estimate.kind, shapes[row].item(), carriers[column].item(), mismatch)

    def refine_rate(self, estimate: PulseEstimate) -> float:
        """Return the rate, from the drift of the phase between the two copies."""
        upper, lower = self._compute_gains(*estimate[:3], self._frequency)
        one, other = fft.ifft([self._upper * lower, self._lower * upper], 2 * len(upper))
        product = one * other.conj()
        time = np.arange(len(product)) * self._fft_len / len(product)
        weights, angles = np.abs(product) + 1e-30, np.angle(product * product.sum().conj())
        time -= np.average(time, weights=weights)
        return self.rate + (weights * time) @ angles / ((weights * time) @ time) / (2 * np.pi)


def round_sps(rate: float, symbol_count: float) -> float:
    """Prefer a simple ratio, as transmitters use and as makes for fast FFTs."""
    simple = float(Fraction(1 / rate).limit_denominator(8))
    return max(simple if abs(simple * rate - 1) * symbol_count < 0.02 else float(1 / rate), 2.0)


def _list_sps_roundings(rate: float, symbol_count: float) -> list[float]:
    """Return `round_sps`, after the nearest whole number if a short burst leaves that possible."""
    sps, whole = round_sps(rate, symbol_count), float(max(round(1 / rate), 2))
    is_near = whole <= _MAX_WHOLE_SPS and abs(whole * rate - 1) * symbol_count < _MAX_SHORT_DRIFT
    return (
        [whole, sps] if sps != whole and is_near and symbol_count < _SHORT_SYMBOL_COUNT else [sps]
    )


def _list_whole_rates(sample_count: int, width: float) -> list[float]:
    """Return the likeliest rates with whole samples per symbol, for a short linear burst."""
    if sample_count * width / _TYPICAL_WIDTH > _SHORT_SYMBOL_COUNT:
        return []
    candidates = range(max(int(1 / width), 2), min(int(2 / width), _MAX_WHOLE_SPS) + 1)
    ranked = sorted(candidates, key=lambda sps: abs(sps * width - _TYPICAL_WIDTH))
    return [1 / sps for sps in ranked[:_WHOLE_SPS_COUNT]]


def estimate_pulses(
    samples: Array,
    kinds: Sequence[str],
    carrier: float | None,
    width: float,
    sps_hint: float | None,
) -> Iterator[tuple[Pulse, float]]:
    """Yield the pulses and carriers that `samples` could have, the likeliest first.

    The samples lie within `width` around `carrier`, in cycles per sample. For a real signal,
    `carrier` is `None`.
    """
    centre, count, is_real = carrier or 0.0, len(samples), carrier is None
    fft_len = fft.next_fast_len(2 * count)
    tapered = (samples * signal.windows.tukey(count, 0.3)).astype(np.complex64)
    spectrum = extract_band(tapered, fft_len, centre, width)
    if not spectrum.any():
        return
    lowest = max(1 / MAX_SPS, _MIN_SYMBOL_COUNT / count) * 0.99
    hinted = [1 / sps_hint] if sps_hint and lowest < 1 / sps_hint <= 1.1 * width else []
    lines = _find_symbol_rates(spectrum, count, lowest, min(1.1 * width, 0.5))
    guesses = [] if is_real else [rate for rate in _list_whole_rates(count, width) if rate > lowest]
    tried: set[Pulse] = set()  # several rates may converge to one, and each pulse costs many fits
    for index, rate in enumerate(hinted + lines + guesses):
        # No line supports a guess, so the two copies must match almost exactly.
        max_mismatch = _MAX_MISMATCH if index < len(hinted + lines) else _TRUNCATION_MISMATCH
        correlation = SpectralCorrelation(tapered, fft_len, rate, centre)
        starts = [PulseEstimate(kind, sum(PULSES[kind][1]) / 2, centre) for kind in kinds]
        estimates = [correlation.refine_pulse(start, 0.48, is_real) for start in starts]
        for spread in (0.12, 0.03, 0.008):
            best = min(estimates, key=lambda estimate: estimate.mismatch)
            correlation = SpectralCorrelation(
                tapered, fft_len, correlation.refine_rate(best), best.carrier
            )
            estimates = [correlation.refine_pulse(each, spread, is_real) for each in estimates]
            least = min(estimate.mismatch for estimate in estimates)
            limit = min(3 * least + spread**2 / 4 + _TRUNCATION_MISMATCH, 0.2)
            estimates = [estimate for estimate in estimates if estimate.mismatch < limit]
            if not estimates or not lowest < correlation.rate < 0.505:
                break
        else:
            roundings = _list_sps_roundings(correlation.rate, count * correlation.rate)
            # At 2 samples per symbol some pulses are the same. The first in `kinds` wins.
            estimates.sort(key=lambda each: each.mismatch + 2e-5 * kinds.index(each.kind))
            for (kind, shape, found_carrier, mismatch), sps in itertools.product(
                estimates, roundings
            ):
                if (
                    mismatch < max_mismatch
                    and (pulse := Pulse(kind, round(shape, 2), sps)) not in tried
                ):
                    tried.add(pulse)
                    yield pulse, found_carrier
