"""Modulation schemes, which generate waveforms from random data.

Each scheme yields an infinite sequence of `(rows, samples)` chunks at an integer number of samples
per symbol. Each row is an independent stream of unit mean power.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import repeat
from typing import Any, Protocol

import numpy as np
import numpy.typing as npt
from scipy import signal, spatial

from . import pulses
from .constellations import Points, make_psk_points, make_qam_points

SignalArray = npt.NDArray[Any]


def interpolate_symbols(symbols: SignalArray, taps: pulses.RealArray, sps: int) -> SignalArray:
    """Upsample `(rows, n)` symbols by `sps` and filter them. `(2, n)` taps filter I and Q apart."""
    if len(taps) == 2:
        in_phase, quadrature = map(signal.upfirdn, taps, (symbols.real, symbols.imag), (sps, sps))
        return in_phase + 1j * quadrature
    return signal.upfirdn(taps.ravel(), symbols, sps)


@dataclass(frozen=True)
class StreamContext:
    """The parameters, random generator and pulse-shaping operations that a scheme uses."""

    rng: np.random.Generator
    row_count: int
    chunk_symbol_count: int
    sps: int
    pulse: str
    rolloff: float
    deviation: float

    def draw_symbols(self, alphabet: npt.ArrayLike, symbol_count: int) -> SignalArray:
        """Return `(row_count, symbol_count)` symbols drawn uniformly from `alphabet`."""
        return self.rng.choice(np.asarray(alphabet), (self.row_count, symbol_count))

    def draw_gaussian_symbols(self, symbol_count: int) -> SignalArray:
        """Return `(row_count, symbol_count)` real standard normal symbols."""
        return self.rng.standard_normal((self.row_count, symbol_count))

    def apply_pulse_taps(
        self, draw_symbols: Callable[[int], SignalArray], taps: pulses.RealArray
    ) -> Iterator[SignalArray]:
        """Yield symbols interpolated by `taps`. Sample 0 is a symbol's peak, with no transient."""
        sps, history_len = (
            (taps.shape[-1] - 1) // (2 * pulses.HALF_SPAN_SYMBOLS),
            2 * pulses.HALF_SPAN_SYMBOLS,
        )
        symbol_count = self.chunk_symbol_count * self.sps // sps
        symbols = draw_symbols(history_len)
        while True:
            symbols = np.hstack([symbols[:, -history_len:], draw_symbols(symbol_count)])
            yield interpolate_symbols(symbols, taps, sps)[
                :, history_len * sps : (history_len + symbol_count) * sps
            ]

    def apply_pulse(
        self, draw_symbols: Callable[[int], SignalArray], rate_divisor: int = 1
    ) -> Iterator[SignalArray]:
        """Yield symbols shaped by `pulse` at unit power gain, at symbol rate / `rate_divisor`."""
        sps = self.sps * rate_divisor
        taps = pulses.design_pulse_taps(pulses.PULSES[self.pulse], self.rolloff, sps)
        return self.apply_pulse_taps(draw_symbols, taps * np.sqrt(sps / np.sum(taps**2)))

    def integrate_frequency(self, frequency: Iterator[SignalArray]) -> Iterator[SignalArray]:
        """Yield the constant-envelope signal whose `frequency` is given in symbol rates."""
        phase = np.zeros((1, 1))
        for chunk in frequency:
            phase = phase[:, -1:] % (2 * np.pi) + np.cumsum(chunk, 1) * (2 * np.pi / self.sps)
            yield np.exp(1j * phase)


class Scheme(Protocol):
    """The interface of a modulation scheme."""

    def generate_chunks(self, context: StreamContext) -> Iterator[SignalArray]:
        """Yield `(rows, samples)` chunks of the waveform indefinitely."""

    def compute_bandwidth(self, rolloff: float, deviation: float) -> float:
        """Return the waveform's two-sided bandwidth around the carrier, in symbol rates."""


class _PulseShaped:
    def compute_bandwidth(self, rolloff: float, deviation: float) -> float:
        return 1 + rolloff


@dataclass(frozen=True, eq=False)
class Linear(_PulseShaped):
    """Pulse-shaped symbols from `points`, each rotated by a further `rotation_cycles`.

    The Q component lags by `iq_stagger` symbols.
    """

    points: Points
    rotation_cycles: float = 0.0
    iq_stagger: float = 0.0

    @cached_property
    def error_power(self) -> float:
        """The power of an error whose standard deviation reaches the nearest decision boundary."""
        coordinates = np.c_[self.points.real, self.points.imag]
        min_distance = spatial.KDTree(coordinates).query(coordinates, [2])[0].min()
        # For a real constellation, all of the error power may lie on the real axis.
        dimension_count = 2 if np.abs(self.points.imag).max() > 1e-9 else 1
        return float(dimension_count * (min_distance / 2) ** 2)

    def design_taps(self, pulse: str, rolloff: float, sps: int) -> pulses.RealArray:
        """Return the `(1, taps)` pulse, or the `(2, taps)` pulses of I and Q if staggered."""
        return np.stack(
            [
                pulses.design_pulse_taps(pulses.PULSES[pulse], rolloff, sps, delay)
                for delay in sorted({0, self.iq_stagger})
            ]
        )

    def generate_chunks(self, context: StreamContext) -> Iterator[SignalArray]:
        dc_power = abs(self.points.mean()) ** 2
        taps = self.design_taps(context.pulse, context.rolloff, context.sps)
        # The constellation's mean is scaled by the pulse's DC gain, its variance by the pulse's
        # energy.
        power = (1 - dc_power) * np.sum(taps**2, 1).mean() / context.sps + dc_power * (
            taps[0].sum() / context.sps
        ) ** 2

        # Each chunk spans a whole number of rotation cycles.
        def draw_symbols(symbol_count: int) -> SignalArray:
            symbols = context.draw_symbols(self.points, symbol_count)
            return symbols * np.exp(2j * np.pi * self.rotation_cycles * np.arange(symbol_count))

        return context.apply_pulse_taps(draw_symbols, taps / np.sqrt(power))


@dataclass(frozen=True)
class FrequencyShift:
    """Continuous-phase FSK whose outermost tones are `tone_span` symbol rates apart."""

    order: int
    tone_span: float = 1.0
    bt: float | None = None  # bandwidth-time product of the Gaussian filter, if any

    @property
    def error_power(self) -> float:
        """As `Linear.error_power`, for a receiver that detects the phase change over a symbol."""
        main_symbol_fraction = (
            pulses.evaluate_gaussian(np.linspace(-0.49, 0.49), self.bt).mean() if self.bt else 1
        )
        phase_margin = np.pi * self.tone_span / (self.order - 1) * (2 * main_symbol_fraction - 1)
        # All of the error power may be phase error, at both ends of the symbol.
        return float(phase_margin**2 / 2)

    def generate_chunks(self, context: StreamContext) -> Iterator[SignalArray]:
        tones = np.linspace(-0.5, 0.5, self.order) * self.tone_span * context.deviation
        pulse = pulses.evaluate_gaussian if self.bt else pulses.evaluate_rectangle
        taps = pulses.design_pulse_taps(pulse, self.bt or 0.0, context.sps)
        return context.integrate_frequency(
            context.apply_pulse_taps(partial(context.draw_symbols, tones), taps)
        )

    def compute_bandwidth(self, rolloff: float, deviation: float) -> float:
        return self.tone_span * deviation + (0.6 if self.bt else 0.35)


@dataclass(frozen=True)
class DoubleSideband(_PulseShaped):
    """AM of a Gaussian message, with `carrier_power_fraction` of the power in the carrier."""

    carrier_power_fraction: float

    def generate_chunks(self, context: StreamContext) -> Iterator[SignalArray]:
        for message in context.apply_pulse(context.draw_gaussian_symbols):
            yield (
                np.sqrt(self.carrier_power_fraction)
                + np.sqrt(1 - self.carrier_power_fraction) * message
            )


@dataclass(frozen=True)
class SingleSideband(_PulseShaped):
    """The analytic signal of a Gaussian message, above (`side` 1) or below (-1) the carrier."""

    side: int

    def generate_chunks(self, context: StreamContext) -> Iterator[SignalArray]:
        centre = np.full(
            (1, context.chunk_symbol_count * context.sps), self.side * (1 + context.rolloff) / 4
        )
        message = context.apply_pulse(
            lambda n: (
                (context.draw_gaussian_symbols(n) + 1j * context.draw_gaussian_symbols(n)) / 2**0.5
            ),
            2,
        )
        return map(np.multiply, message, context.integrate_frequency(repeat(centre)))


@dataclass(frozen=True)
class Angle:
    """FM or PM of a Gaussian message whose bandwidth is a quarter of the symbol rate."""

    is_fm: bool

    def generate_chunks(self, context: StreamContext) -> Iterator[SignalArray]:
        message = (
            context.deviation * chunk
            for chunk in context.apply_pulse(context.draw_gaussian_symbols, 2)
        )
        if self.is_fm:
            return context.integrate_frequency(0.2 * chunk for chunk in message)
        return (np.exp(1j * chunk) for chunk in message)

    def compute_bandwidth(self, rolloff: float, deviation: float) -> float:
        return 0.35 + deviation


class Ofdm:
    """OFDM with 52 subcarriers, 1/32 of the symbol rate apart, and a cyclic prefix of 1/4.

    At 2 samples per symbol this is the 64-point layout of IEEE 802.11a. Each row uses one of BPSK,
    QPSK and 16QAM.
    """

    def generate_chunks(self, context: StreamContext) -> Iterator[SignalArray]:
        fft_len, carriers = 32 * context.sps, np.r_[-26:0, 1:27]
        constellations = np.stack(
            [
                np.resize(points, 16)
                for points in (make_psk_points(2), make_qam_points(4), make_qam_points(16))
            ]
        )
        constellation_indices = context.rng.integers(3, size=(context.row_count, 1, 1))
        symbol_count = -(-context.chunk_symbol_count // 40)
        while True:
            grid = np.zeros((context.row_count, symbol_count, fft_len), complex)
            point_indices = context.rng.integers(
                16, size=(context.row_count, symbol_count, len(carriers))
            )
            grid[..., carriers] = constellations[constellation_indices, point_indices]
            ofdm_symbols = np.fft.ifft(grid) * fft_len / np.sqrt(len(carriers))
            yield np.concatenate([ofdm_symbols[..., -fft_len // 4 :], ofdm_symbols], -1).reshape(
                context.row_count, -1
            )

    def compute_bandwidth(self, rolloff: float, deviation: float) -> float:
        return 53 / 32
