"""The timing, carrier and gain of a locked signal, carried from batch to batch."""

from typing import NamedTuple

import numpy as np

from .constellation import Array
from .modems import Measurements, Modem

_HISTORY_LEN = 32  # frequency observations in the fit of a drift
_MIN_DRIFT_SIGMAS = 4.0
_SAME_START = 0.01  # the largest relative error of a gain, and error of a delay in symbols
_MIN_RATE_ERROR = 0.02  # symbols of accumulated timing error, before the rate is corrected


class Sync(NamedTuple):
    """The synchronisation of some windows. Each field is `(rows,)`; times are stream offsets."""

    centre: Array  # the time to which `gain` and `frequency` refer
    symbol_time: Array  # of the window's symbol 0
    gain: Array  # complex, in the stream's units
    frequency: Array  # in cycles per sample
    chirp: Array  # its change per sample

    def select_rows(self, rows: Array | slice) -> "Sync":
        """Return some of the rows."""
        return Sync(*(values[rows] for values in self))

    def extrapolate_to(self, window_starts: Array, modem: Modem, symbol_len: float) -> "Sync":
        """Return the prediction for the windows of `modem` at `window_starts`."""
        centre = window_starts + modem.framing.window_len / 2
        elapsed = centre - self.centre
        advance = np.ceil((window_starts - self.symbol_time) / symbol_len + modem.min_delay)
        cycles = elapsed * (self.frequency + self.chirp / 2 * elapsed) + modem.rotation * advance
        return Sync(
            centre,
            self.symbol_time + advance * symbol_len,
            self.gain * np.exp(2j * np.pi * cycles),
            self.frequency + self.chirp * elapsed,
            self.chirp + np.zeros_like(centre),
        )

    def needs_mixing(self, modem: Modem) -> bool:
        """Return whether any row's carrier is too far from 0 Hz to be ignored."""
        extent = np.abs(self.frequency) + np.abs(self.chirp) * modem.framing.window_len / 4
        return bool(extent.max() > modem.frequency_tolerance)

    def to_columns(self, modem: Modem) -> Array:
        """Return `(rows, 5)`: the delay in symbols, the gain's I and Q, frequency and chirp."""
        delay = (
            self.symbol_time - self.centre + modem.framing.window_len / 2
        ) / modem.profile.symbol_len
        return np.stack([delay, self.gain.real, self.gain.imag, self.frequency, self.chirp], 1)


class BurstStart(NamedTuple):
    """The gain of a burst at 0 Hz, and the time of one of its symbols after its first sample."""

    gain: complex
    symbol_delay: float
    symbol_len: float

    @classmethod
    def from_sync(cls, sync: Sync, offset: float, modem: Modem) -> "BurstStart | None":
        """Return that of the burst at `offset`, unless its one-row `sync` is of no use later."""
        if sync.needs_mixing(modem) or not modem.is_coherent:
            return None
        delay = float(sync.symbol_time[0] - offset)
        return cls(complex(sync.gain[0]), delay, modem.profile.symbol_len)

    def matches(self, other: "BurstStart") -> bool:
        """Return whether both have the same gain, phase and timing."""
        delay_error = abs(self.symbol_delay - other.symbol_delay) / self.symbol_len
        return max(abs(self.gain / other.gain - 1), delay_error) < _SAME_START

    def predict_sync(self, offsets: Array) -> Sync:
        """Return the synchronisation of bursts that start at `offsets`."""
        zeros = np.zeros(len(offsets))
        return Sync(offsets, offsets + self.symbol_delay, zeros + self.gain, zeros, zeros)


class SyncLoop:
    """Follows one burst from its acquired one-row `sync`. `symbol_len` is the tracked rate."""

    def __init__(self, sync: Sync, symbol_len: float) -> None:
        self.sync, self.symbol_len = sync, symbol_len
        self._first_symbol_time, self._symbol_count = float(sync.symbol_time[0]), 0.0
        self._observations = np.empty((0, 2))  # of times and frequencies

    def update_sync(self, predicted: Sync, measured: Measurements, modem: Modem) -> None:
        """Correct the state by consecutive verified rows, which were `predicted` from it."""
        nominal_len = modem.profile.symbol_len
        last = predicted.select_rows(slice(-1, None))
        symbol_time = last.symbol_time + measured.delay_error[-1] * nominal_len
        self._symbol_count += round(
            float(last.symbol_time[0] - self.sync.symbol_time[0]) / self.symbol_len
        )
        duration = float(symbol_time[0]) - self._first_symbol_time
        has_rate_error = abs(duration / nominal_len - self._symbol_count) > _MIN_RATE_ERROR
        if has_rate_error and self._symbol_count and not modem.switches_at_symbols:
            self.symbol_len = duration / self._symbol_count
        self._update_frequencies(predicted, measured, modem)
        frequency, chirp = self._fit_frequency(last)
        self.sync = Sync(
            last.centre, symbol_time, last.gain * measured.gain_ratio[-1], frequency, chirp
        )

    def _update_frequencies(self, predicted: Sync, measured: Measurements, modem: Modem) -> None:
        times, frequencies = predicted.centre, predicted.frequency + measured.frequency_error
        if modem.is_coherent:  # the phase from row to row is far more precise than any one row
            previous = np.r_[self.sync.centre, times[:-1]]
            phases = np.diff(np.angle(measured.gain_ratio), prepend=0) / (2 * np.pi)
            is_later, steps = times > previous, np.maximum(times - previous, 1)
            frequencies = (frequencies - predicted.chirp * steps / 2 + phases / steps)[is_later]
            times = (times - steps / 2)[is_later]
        new = np.stack([times, frequencies], 1)
        self._observations = np.concatenate([self._observations, new])[-_HISTORY_LEN:]

    def _fit_frequency(self, last: Sync) -> tuple[Array, Array]:
        """Return the frequency and the chirp at the time of `last`, from recent observations."""
        times, frequencies = self._observations.T
        if not len(times):
            return last.frequency, last.chirp
        times, chirp = times - last.centre, last.chirp
        if len(times) > 2:
            centred = times - times.mean()
            slope = centred @ frequencies / (centred @ centred)
            variance = np.var(frequencies - slope * centred, ddof=2) / (centred @ centred)
            chirp = np.array([slope if slope**2 > _MIN_DRIFT_SIGMAS**2 * variance else 0.0])
        return np.mean(frequencies - chirp * times, keepdims=True), chirp
