"""LTE and 5G NR downlinks with uncoded payloads, written from 3GPP TS 36.211 and TS 38.211."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy import ndimage, signal

from ...evaluation.receiver import SimulatedLink, apply_carrier_offset
from ...signals import Samples
from ...signals.constellations import make_qam_points
from .stock_modulators import Array

SLOT_SYMBOLS, BLOCK_CARRIERS = 14, 12  # in an NR slot or an LTE subframe, and in a resource block
_GOLD_OFFSET = 1600
_ESTIMATION_SPAN = 2 * SLOT_SYMBOLS + 1, 4 * BLOCK_CARRIERS + 1  # symbols and carriers


def _run_shift_register(initial: Array, taps: tuple[int, ...], count: int) -> Array:
    """Return `count` bits, where bit `n + len(initial)` is the XOR of the bits `n + taps`."""
    order, bits = len(initial), np.resize(initial, count + len(initial))
    step = order - max(taps)
    for first in range(0, count - order, step):
        bits[first + order : first + order + step] = (
            sum(bits[first + n : first + n + step] for n in taps) % 2
        )
    return bits[:count]


def generate_gold_symbols(seed: int, count: int) -> Array:
    """Return `count` QPSK symbols of the length-31 Gold sequence with `c_init = seed`."""
    first, second = (
        _run_shift_register(state >> np.arange(31) & 1, taps, _GOLD_OFFSET + 2 * count)
        for state, taps in ((1, (0, 3)), (seed, (0, 1, 2, 3)))
    )
    return ((1 - 2.0 * (first ^ second)[_GOLD_OFFSET:]) / 2**0.5).view(complex)


@dataclass(eq=False)
class CellularLink(SimulatedLink):
    """The error rate is that of the payload's cells, behind a channel estimate from the pilots.

    In each slot, a contiguous fraction `load` of the resource blocks has a payload of `order`-QAM.
    `window_len` samples before each prefix cross-fade with the previous symbol.
    """

    fft_len: int = 512
    block_count: int = 25
    slot_count: int = 20
    order: int = 4
    load: float = 1.0
    window_len: int = 0
    cell_id: int = 1
    sps: int = 1
    long_prefix_period: ClassVar[int]  # symbols in half a millisecond
    has_dc_carrier: ClassVar[bool]

    def generate_signals(self) -> tuple[Array, Array]:
        """Return the `(symbols, carriers)` known signals, and the mask of reserved cells."""
        raise NotImplementedError

    @property
    def grid_shape(self) -> tuple[int, int]:
        """The numbers of symbols and of carriers."""
        return SLOT_SYMBOLS * self.slot_count, BLOCK_CARRIERS * self.block_count

    @cached_property
    def _carriers(self) -> Array:
        carriers = np.arange(self.grid_shape[1]) - self.grid_shape[1] // 2
        return carriers if self.has_dc_carrier else carriers + (carriers >= 0)

    @cached_property
    def _cp_lens(self) -> Array:
        is_long = np.arange(self.grid_shape[0]) % self.long_prefix_period == 0
        return (144 + 16 * self.long_prefix_period // 7 * is_long) * self.fft_len // 2048

    @cached_property
    def _body_starts(self) -> Array:
        return np.cumsum(self._cp_lens + self.fft_len) - self.fft_len

    @cached_property
    def _signal_layout(self) -> tuple[Array, Array]:
        return self.generate_signals()

    @property
    def signals(self) -> Array:
        """The grid of reference and synchronisation signals."""
        return self._signal_layout[0]

    @cached_property
    def _points(self) -> Array:
        points = make_qam_points(self.order)
        return points / np.sqrt(np.mean(np.abs(points) ** 2))

    @cached_property
    def payload(self) -> Array:
        """The grid of payload cells, which is zero elsewhere."""
        rng, count = np.random.default_rng(self.seed), round(self.load * self.block_count)
        firsts = rng.integers(self.block_count - count + 1, size=(self.slot_count, 1))
        offsets = np.arange(self.block_count) - firsts
        is_used = np.kron(
            (offsets >= 0) & (offsets < count), np.ones((SLOT_SYMBOLS, BLOCK_CARRIERS))
        )
        return rng.choice(self._points, self.grid_shape) * is_used * ~self._signal_layout[1]

    def modulate_grid(self, grid: Array) -> Samples:
        """Return the samples of `grid`, at an RMS of 0.15 if it is full."""
        spectra = np.zeros((len(grid), self.fft_len), complex)
        spectra[:, self._carriers] = grid * (0.15 / np.sqrt(grid.shape[1]))
        window_len = self.window_len
        rise = np.sin(np.pi / 2 * (np.arange(window_len) + 0.5) / max(window_len, 1)) ** 2
        samples = np.zeros(self._body_starts[-1] + self.fft_len, np.complex64)
        bodies = np.fft.ifft(spectra, norm="forward")
        for body, start, cp_len in zip(bodies, self._body_starts, self._cp_lens, strict=True):
            time = np.arange(-cp_len - window_len, self.fft_len)
            weights = np.r_[rise, np.ones(len(time) - 2 * window_len), rise[::-1]]
            samples[start + time] += body[time] * weights
        return samples

    @cached_property
    def clean(self) -> Samples:  # type: ignore[override]
        """The transmitted samples."""
        return self.modulate_grid(self.signals + self.payload)

    def demodulate_grid(self, samples: Array) -> Array:
        """Return the cells of synchronised `samples`. The FFT starts inside the prefix."""
        advance = self._cp_lens.min() // 2
        time = (np.arange(self.fft_len) + advance) % self.fft_len - advance
        bodies = samples.take(self._body_starts[:, None] + time, mode="clip")
        return np.fft.fft(bodies, norm="forward")[:, self._carriers] * (
            self.grid_shape[1] ** 0.5 / 0.15
        )

    def apply_channel(self, transmitted: Samples) -> Samples:
        """Add a carrier offset of 2% of the carrier spacing, and a delay of 100 samples."""
        scaled = super().apply_channel(transmitted)
        return np.roll(apply_carrier_offset(scaled, 0.04 * np.pi / self.fft_len), 100)

    def _synchronise_samples(self, received: Samples) -> Array:
        """Take the timing from the first slot's known signals, the carrier from the prefixes."""
        slot_len = self._body_starts[SLOT_SYMBOLS - 1] + self.fft_len
        template = self.modulate_grid(self.signals)[:slot_len]
        correlation = signal.correlate(received[: 2 * slot_len], template, "valid")
        samples = np.roll(received, -np.abs(correlation).argmax())
        prefixes = self._body_starts[:, None] - np.arange(1, self._cp_lens.min())
        phase = np.angle(np.vdot(samples[prefixes], samples[prefixes + self.fft_len]))
        return samples * np.exp(-1j * phase / self.fft_len * np.arange(len(samples)))

    def measure_error_rate(self, received: Samples) -> float:
        cells = self.demodulate_grid(self._synchronise_samples(received))
        products, weights = (
            ndimage.uniform_filter(x * self.signals.conj(), _ESTIMATION_SPAN, mode="constant")
            for x in (cells, self.signals)
        )
        is_payload = self.payload != 0
        equalised = cells[is_payload] * weights[is_payload] / products[is_payload]
        decided = self._points[np.abs(equalised[:, None] - self._points).argmin(1)]
        return float(np.mean(decided != self.payload[is_payload]))


class LteLink(CellularLink):
    """FDD with a normal prefix and one antenna port. A slot here is a subframe."""

    long_prefix_period, has_dc_carrier = 7, False

    def _generate_sss(self, is_second_half: bool) -> Array:
        group, sector = divmod(self.cell_id, 3)
        index = group + (q := (group + group // 30 * (group // 30 + 1) // 2) // 30) * (q + 1) // 2
        shifts = [index % 31, (index % 31 + index // 31 + 1) % 31][:: -1 if is_second_half else 1]
        s, c, z = (
            1 - 2 * _run_shift_register(np.array([0, 0, 0, 0, 1]), taps, 31)
            for taps in ((0, 2), (0, 3), (0, 1, 2, 4))
        )
        even = np.roll(s, -shifts[0]) * np.roll(c, -sector)
        odd = np.roll(s, -shifts[1]) * np.roll(c, -sector - 3) * np.roll(z, -(shifts[0] % 8))
        return np.c_[even, odd].ravel()

    def generate_signals(self) -> tuple[Array, Array]:
        grid, count = np.zeros(self.grid_shape, complex), self.block_count
        for row, cells in enumerate(grid):
            half_slot, symbol = divmod(row % 140, 7)
            if symbol in (0, 4):
                cell_term = 2 * self.cell_id + 1
                seed = 1024 * (7 * (half_slot + 1) + symbol + 1) * cell_term + cell_term
                pilots = generate_gold_symbols(seed, 110 + count)[110 - count :]
                cells[(3 * (symbol == 4) + self.cell_id) % 6 :: 6] = pilots
        is_reserved, centre = grid != 0, grid.shape[1] // 2
        steps, root = np.delete(np.arange(63), 31), (25, 29, 34)[self.cell_id % 3]
        for row in range(5, len(grid), 70):
            grid[row, centre - 31 : centre + 31] = self._generate_sss(row % 140 > 70)
            grid[row + 1, centre - 31 : centre + 31] = np.exp(
                -1j * np.pi * root * steps * (steps + 1) / 63
            )
            is_reserved[row : row + 2, centre - 36 : centre + 36] = True
        return grid, is_reserved


class NrLink(CellularLink):
    """A PDSCH at 30 kHz, with type 1 DM-RS in symbols 2 and 11, 3 dB up and without data."""

    long_prefix_period, has_dc_carrier = 14, True

    def generate_signals(self) -> tuple[Array, Array]:
        grid, is_reserved = np.zeros(self.grid_shape, complex), np.zeros(self.grid_shape, bool)
        for row, cells in enumerate(grid):
            if row % SLOT_SYMBOLS in (2, 11):
                seed = (row % 280 + 1 << 17) * (2 * self.cell_id + 1) + 2 * self.cell_id
                cells[::2] = 2**0.5 * generate_gold_symbols(seed % 2**31, len(cells) // 2)
                is_reserved[row] = True
        return grid, is_reserved
