"""Textbook receivers that GNU Radio lacks, with ideal timing, and their transmitters."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt
from scipy import signal

from ..protection.modems.pulses import Pulse
from ..signals import Samples, pulses
from .receiver import ROLLOFF, SimulatedLink, apply_matched_filter
from .transmissions import AMPLITUDE

Array = npt.NDArray[Any]

_SKIPPED_SYMBOLS = 40  # at each end, where the filters settle
_LAND_MOBILE_SYMBOL_RATE, _LAND_MOBILE_ROLLOFF = 4800, 0.2
_DEVIATION_HZ = {"DMR": 648, "P25": 600}  # of the inner tones


def filter_periodic(samples: Array, response: Array) -> Array:
    """Return `samples` circularly filtered by `response`, which is given at their FFT bins."""
    return np.fft.ifft(np.fft.fft(samples) * response)


def shape_symbols(symbols: Array, sps: int) -> Samples:
    """Return `symbols` on root-raised-cosine pulses at AMPLITUDE, with symbol 0 on sample 0."""
    taps = pulses.design_pulse_taps(pulses.evaluate_root_raised_cosine, ROLLOFF, sps)
    samples = signal.upfirdn(taps, symbols, sps)[len(taps) // 2 :][: len(symbols) * sps]
    return (samples * (AMPLITUDE / np.sqrt(np.mean(np.abs(samples) ** 2)))).astype(np.complex64)


def sample_symbols(samples: Samples, sps: int) -> Array:
    """Invert `shape_symbols`, up to a positive gain."""
    return apply_matched_filter(np.pad(samples, pulses.HALF_SPAN_SYMBOLS * sps), sps, ROLLOFF)[
        ::sps
    ]


@dataclass(frozen=True, kw_only=True)
class ReferenceLink(SimulatedLink):
    """`symbol_count` random symbols from 0 to `order` - 1, at `sps` samples per symbol."""

    sps: int = 4
    order: int = 2
    symbol_count: int = 30000
    seed: int = 0
    snr_search_range_db = -10.0, 26.0

    @cached_property
    def symbols(self) -> Array:
        """The transmitted symbol indices."""
        return np.random.default_rng(self.seed).integers(self.order, size=self.symbol_count)

    @cached_property
    def frequency(self) -> Array:
        """The FFT bin frequencies of the whole signal, in units of the symbol rate."""
        return np.fft.fftfreq(self.symbol_count * self.sps, 1 / self.sps)

    def compute_error_rate(self, is_wrong: Array) -> float:
        """Return the mean of `is_wrong`, without the symbols at the ends."""
        return float(np.mean(is_wrong[_SKIPPED_SYMBOLS:-_SKIPPED_SYMBOLS]))


@dataclass(frozen=True, kw_only=True)
class DifferentialLink(ReferenceLink):
    """Differential PSK, whose points advance by `rotation` cycles per symbol."""

    rotation: float = 0.0

    @cached_property
    def clean(self) -> Samples:  # type: ignore[override]
        """The transmitted samples."""
        cycles = np.cumsum(self.symbols / self.order + self.rotation)
        return shape_symbols(np.exp(2j * np.pi * cycles), self.sps)

    def detect_steps(self, received: Samples) -> Array:
        """Return the phasor from the previous symbol to each symbol."""
        values = sample_symbols(received, self.sps)
        return values * np.roll(values, 1).conj()

    def measure_error_rate(self, received: Samples) -> float:
        cycles = np.angle(self.detect_steps(received)) / (2 * np.pi) - self.rotation
        return self.compute_error_rate(np.round(cycles * self.order) % self.order != self.symbols)


@dataclass(frozen=True, kw_only=True)
class LandMobileLink(ReferenceLink):
    """DMR or P25 4FSK, received by a channel filter of `cutoff_hz` and a discriminator.

    DMR splits a raised cosine between transmitter and receiver. P25 applies all of it at the
    transmitter, with an inverse sinc for the receiver's integrate-and-dump filter.
    """

    standard: str
    cutoff_hz: float = 4500
    sps: int = 10
    order: int = 4
    symbol_count: int = 16000

    @cached_property
    def _responses(self) -> tuple[Array, Array]:
        """The responses of the transmit and receive filters on the instantaneous frequency."""
        rrc = Pulse("rrc", _LAND_MOBILE_ROLLOFF, self.sps).compute_response(self.frequency)
        sinc = np.sinc(self.frequency)
        return (rrc, rrc) if self.standard == "DMR" else (rrc**2 / np.maximum(sinc, 0.1), sinc)

    @property
    def _sensitivity(self) -> float:
        return 2 * np.pi * _DEVIATION_HZ[self.standard] / (_LAND_MOBILE_SYMBOL_RATE * self.sps)

    @cached_property
    def clean(self) -> Samples:  # type: ignore[override]
        """The transmitted samples."""
        impulses = np.kron(2.0 * self.symbols - 3, self.sps * np.eye(self.sps)[0])
        phase = self._sensitivity * np.cumsum(filter_periodic(impulses, self._responses[0]).real)
        return (AMPLITUDE * np.exp(1j * phase)).astype(np.complex64)

    def detect_levels(self, received: Samples) -> Array:
        """Return the filtered discriminator's output for each sample. Symbols are at ±1 and ±3."""
        samp_rate = _LAND_MOBILE_SYMBOL_RATE * self.sps
        taps = signal.firwin(12 * self.sps + 1, self.cutoff_hz, fs=samp_rate)
        filtered = signal.oaconvolve(received, taps, "same")
        phase_steps = np.angle(filtered * np.roll(filtered, 1).conj()) / self._sensitivity
        return filter_periodic(phase_steps, self._responses[1]).real

    def sample_levels(self, levels: Array) -> Array:
        """Return `levels` at the symbol instants."""
        return levels[:: self.sps]

    def measure_error_rate(self, received: Samples) -> float:
        levels = self.sample_levels(self.detect_levels(received))
        return self.compute_error_rate(np.digitize(levels, (-2, 0, 2)) != self.symbols)


@dataclass(frozen=True, kw_only=True)
class CoherentMskLink(ReferenceLink):
    """GMSK with BT product `bt`, received as OQPSK with a half-sine filter and an ideal carrier."""

    bt: float = 0.35

    @cached_property
    def clean(self) -> Samples:  # type: ignore[override]
        """The transmitted samples. Symbol n ends on sample `sps` × (n + 1) - 1."""
        gaussian = 2 ** (-((self.frequency / self.bt) ** 2) / 2)
        frequency = filter_periodic(np.repeat(2.0 * self.symbols - 1, self.sps), gaussian).real
        phase = np.pi / 2 / self.sps * np.cumsum(frequency)
        return (AMPLITUDE * np.exp(1j * phase)).astype(np.complex64)

    def measure_error_rate(self, received: Samples) -> float:
        half_sine = np.sin(np.linspace(0, np.pi, 2 * self.sps + 1))
        values = signal.oaconvolve(received, half_sine, "same")[self.sps - 1 :: self.sps]
        derotated = values * (1j ** (np.cumsum(2 * self.symbols - 1) % 4)).conj()
        return self.compute_error_rate((derotated * derotated.sum().conj()).real < 0)
