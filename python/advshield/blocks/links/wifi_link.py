"""An IEEE 802.11a transmitter and receiver at 20 MS/s, written from the standard's OFDM clause."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import signal

from ...evaluation.receiver import SimulatedLink, apply_carrier_offset
from ...signals import Samples
from .stock_modulators import Array

FFT_LEN, CP_LEN, SYMBOL_LEN, TRAINING_LEN = 64, 16, 80, 320
PILOT_CARRIERS = [-21, -7, 7, 21]
DATA_CARRIERS = [n for n in range(-26, 27) if n and n not in PILOT_CARRIERS]
_SERVICE_BITS, _TAIL_BITS, _SCRAMBLER_ORDER = 16, 6, 7
_GENERATORS = 0o133, 0o171
_FFT_ADVANCE = 4  # samples into the prefix
_MIN_CORRELATION = 0.4  # with both long training symbols; noise has 0.11
_GAP_LEN = 320  # SIFS


class Rate(NamedTuple):
    """`code` is the RATE field, first bit highest. `kept` is the puncturing pattern."""

    code: int
    bits_per_cell: int
    kept: tuple[int, ...]

    @property
    def bits_per_symbol(self) -> int:
        """Data bits in one OFDM symbol."""
        return len(DATA_CARRIERS) * self.bits_per_cell * len(self.kept) // (2 * sum(self.kept))

    def count_symbols(self, byte_count: int) -> int:
        """Return the number of DATA symbols for a PSDU of `byte_count`."""
        return -(-(_SERVICE_BITS + 8 * byte_count + _TAIL_BITS) // self.bits_per_symbol)


_HALF, _TWO_THIRDS, _THREE_QUARTERS = (1, 1), (1, 1, 1, 0), (1, 1, 1, 0, 0, 1)
RATES = {  # by Mb/s
    6: Rate(0b1101, 1, _HALF),
    9: Rate(0b1111, 1, _THREE_QUARTERS),
    12: Rate(0b0101, 2, _HALF),
    18: Rate(0b0111, 2, _THREE_QUARTERS),
    24: Rate(0b1001, 4, _HALF),
    36: Rate(0b1011, 4, _THREE_QUARTERS),
    48: Rate(0b0001, 6, _TWO_THIRDS),
    54: Rate(0b0011, 6, _THREE_QUARTERS),
}


def _to_spectrum(signs: str, step: int) -> Array:
    """Return 64 bins with `signs` on every `step`th carrier, centred on DC."""
    spectrum = np.zeros(FFT_LEN, complex)
    spectrum[step * (np.arange(len(signs)) - len(signs) // 2)] = ["-0+".index(x) - 1 for x in signs]
    return spectrum


_SHORT_TRAINING = (13 / 6) ** 0.5 * (1 + 1j) * _to_spectrum("+-+--+0--++++", 4)
_LONG_TRAINING = _to_spectrum("++--++-+-++++++--++-+-++++0+--++-+-+-----++--+-+-++++", 1)


def _run_scrambler(history: Array, count: int) -> Array:
    """Return the `count` bits of x^7 + x^4 + 1 that follow the 7 bits of `history`."""
    bits = [*history]
    for _ in range(127):
        bits.append(bits[-7] ^ bits[-4])
    return np.resize(np.array(bits[_SCRAMBLER_ORDER:], np.uint8), count)


def _generate_pilots(symbol_count: int) -> Array:
    polarity = 1 - 2.0 * _run_scrambler(np.ones(_SCRAMBLER_ORDER, np.uint8), symbol_count)
    return np.outer(polarity, [1, 1, 1, -1])


def _compute_interleaver(rate: Rate) -> Array:
    """Return the position of each coded bit of a symbol."""
    count, step = len(DATA_CARRIERS) * rate.bits_per_cell, max(rate.bits_per_cell // 2, 1)
    first = count // 16 * (np.arange(count) % 16) + np.arange(count) // 16
    return step * (first // step) + (first + count - 16 * first // count) % step


def _list_points(rate: Rate) -> Array:
    """Return the Gray-coded points at unit power, by their bits with the first one highest."""
    order = 1 << max(rate.bits_per_cell // 2, 1)
    levels = np.argsort(np.arange(order) ^ (np.arange(order) >> 1)) * 2.0 - (order - 1)
    points = (levels[:, None] + 1j * levels).ravel() if rate.bits_per_cell > 1 else levels + 0j
    return points / np.sqrt(np.mean(np.abs(points) ** 2))


def _encode_cells(bits: Array, rate: Rate) -> Array:
    """Return `(symbols, 48)` cells: `bits` encoded, punctured, interleaved and mapped."""
    taps = [[generator >> (6 - lag) & 1 for lag in range(7)] for generator in _GENERATORS]
    coded = np.stack([np.convolve(bits, each)[: len(bits)] % 2 for each in taps], 1).ravel()
    coded = coded[np.resize(rate.kept, len(coded)) > 0].reshape(
        len(bits) // rate.bits_per_symbol, -1
    )
    groups = coded[:, np.argsort(_compute_interleaver(rate))].reshape(
        len(coded), -1, rate.bits_per_cell
    )
    return _list_points(rate)[groups @ (1 << np.arange(rate.bits_per_cell)[::-1])]


def _run_viterbi(metrics: Array) -> Array:
    """Return `(frames, bits)` from `(frames, bits, 2)` metrics, which are positive for a 1."""
    registers = np.arange(128)  # the newest bit is the highest
    signs = np.array([[(n & g).bit_count() % 2 * 2 - 1 for n in range(128)] for g in _GENERATORS])
    scores = np.tile(np.where(np.arange(64) == 0, 0, -1e9), (len(metrics), 1))
    choices = []
    for step in metrics.transpose(1, 0, 2):
        candidates = scores[:, registers & 63] + step @ signs
        choices.append(candidates[:, 1::2] > candidates[:, ::2])
        scores = np.maximum(candidates[:, 1::2], candidates[:, ::2])
    states, rows, bits = np.zeros(len(metrics), int), np.arange(len(metrics)), []
    for choice in reversed(choices):
        bits.append(states >> 5)
        states = (2 * states + choice[rows, states]) & 63
    return np.array(bits[::-1], np.uint8).T


def _decode_cells(cells: Array, gains: Array, rate: Rate, bit_count: int) -> Array:
    """Return `bit_count` bits up to the tail's end, from `(frames, symbols, 48)` `cells`."""
    points, width = _list_points(rate), rate.bits_per_cell
    distances = np.abs(cells[..., None] - gains[:, None, :, None] * points) ** 2
    masks = [np.arange(len(points)) >> shift & 1 > 0 for shift in reversed(range(width))]
    ratios = np.stack([distances[..., ~x].min(3) - distances[..., x].min(3) for x in masks], 3)
    ratios = ratios.reshape(*cells.shape[:2], -1)[..., _compute_interleaver(rate)]
    metrics = np.zeros((len(cells), 2 * cells.shape[1] * rate.bits_per_symbol))
    metrics[:, np.resize(rate.kept, metrics.shape[1]) > 0] = ratios.reshape(len(cells), -1)
    return _run_viterbi(metrics.reshape(len(cells), -1, 2)[:, :bit_count])


def append_fcs(frame: bytes) -> bytes:
    """Return the PSDU: `frame` with its frame check sequence."""
    return frame + zlib.crc32(frame).to_bytes(4, "little")


def modulate_psdu(psdu: bytes, rate: Rate, scrambler_state: int, is_windowed: bool) -> Samples:
    """Return one PPDU at an RMS of 0.11. With `is_windowed`, its fields overlap by one sample."""
    header = np.r_[rate.code >> np.arange(4)[::-1] & 1, 0, len(psdu) >> np.arange(12) & 1]
    header = np.r_[header, header.sum() % 2, np.zeros(_TAIL_BITS, int)]
    bits = np.zeros(rate.count_symbols(len(psdu)) * rate.bits_per_symbol, np.uint8)
    stop = _SERVICE_BITS + 8 * len(psdu)
    bits[_SERVICE_BITS:stop] = np.unpackbits(np.frombuffer(psdu, np.uint8), bitorder="little")
    bits ^= _run_scrambler(scrambler_state >> np.arange(_SCRAMBLER_ORDER) & 1, len(bits))
    bits[stop : stop + _TAIL_BITS] = 0
    cells = np.r_[_encode_cells(header, RATES[6]), _encode_cells(bits, rate)]
    grid = np.zeros((len(cells), FFT_LEN), complex)
    grid[:, DATA_CARRIERS], grid[:, PILOT_CARRIERS] = cells, _generate_pilots(len(cells))
    fields = [(_SHORT_TRAINING, 0, 160), (_LONG_TRAINING, -2 * CP_LEN, 160)]
    fields += [(row, -CP_LEN, SYMBOL_LEN) for row in grid]
    samples, start = np.zeros(TRAINING_LEN + len(grid) * SYMBOL_LEN + 1, np.complex64), 0
    for spectrum, first, length in fields:
        field = np.fft.ifft(spectrum)[np.arange(first, first + length + 1) % FFT_LEN]
        field[[0, -1]] *= (0.5, 0.5) if is_windowed else (1, 0)
        samples[start : start + length + 1] += field
        start += length
    return samples if is_windowed else samples[:-1]


def _find_frames(samples: Samples) -> Array:
    """Return the index of each frame's first sample, from its two long training symbols."""
    template = np.fft.ifft(_LONG_TRAINING)
    energy = np.convolve(np.abs(samples) ** 2, np.ones(FFT_LEN), "valid")
    scale = np.linalg.norm(template) * np.sqrt(energy + 1e-3 * energy.mean())
    match = np.abs(signal.correlate(samples, template, "valid")) / scale
    both = np.minimum(match[:-FFT_LEN], match[FFT_LEN:])
    peaks = signal.find_peaks(both, _MIN_CORRELATION, distance=TRAINING_LEN)[0]
    return peaks - (TRAINING_LEN - 2 * FFT_LEN)


def _demodulate_symbols(samples: Samples, starts: Array, symbol_count: int) -> tuple[Array, Array]:
    """Return `(frames, symbols, 48)` cells from SIGNAL on, and `(frames, 48)` channel gains."""
    time = np.arange(TRAINING_LEN + symbol_count * SYMBOL_LEN)
    frames = samples.take(starts[:, None] + time - _FFT_ADVANCE, mode="clip").astype(complex)
    for first, stop, lag in ((32, 144, 16), (176, 256, FFT_LEN)):  # coarse, then fine
        products = frames[:, first + lag : stop + lag] * frames[:, first:stop].conj()
        frames *= np.exp(-1j * np.angle(products.sum(1))[:, None] / lag * time)
    training = frames[:, TRAINING_LEN - 2 * FFT_LEN : TRAINING_LEN].reshape(-1, 2, FFT_LEN)
    gains = np.fft.fft(training.mean(1)) * _LONG_TRAINING
    cells = np.fft.fft(frames[:, TRAINING_LEN:].reshape(len(frames), -1, SYMBOL_LEN)[..., CP_LEN:])
    expected = gains[:, None, PILOT_CARRIERS] * _generate_pilots(symbol_count)
    phases = np.angle((cells[..., PILOT_CARRIERS] * expected.conj()).sum(2, keepdims=True))
    return cells[..., DATA_CARRIERS] * np.exp(-1j * phases), gains[:, DATA_CARRIERS]


def receive_psdus(samples: Samples) -> Iterator[bytes]:
    """Yield the PSDUs that have a valid FCS, grouped by rate and length."""
    samples = np.pad(samples, TRAINING_LEN)
    if not len(starts := _find_frames(samples)):
        return
    headers = _decode_cells(*_demodulate_symbols(samples, starts, 1), RATES[6], 24).astype(int)
    fields = np.c_[headers[:, :4] @ [8, 4, 2, 1], headers[:, 5:17] @ (1 << np.arange(12))]
    rates = {rate.code: rate for rate in RATES.values()}
    for code, length in np.unique(fields[headers[:, :18].sum(1) % 2 == 0], axis=0).tolist():
        if not (rate := rates.get(code)) or length < 4:
            continue
        group, stop = starts[(fields == (code, length)).all(1)], _SERVICE_BITS + 8 * length
        cells, gains = _demodulate_symbols(samples, group, 1 + rate.count_symbols(length))
        for bits in _decode_cells(cells[:, 1:], gains, rate, stop + _TAIL_BITS):
            # The SERVICE field starts with zeros, which show the scrambler's state.
            history, scrambled = np.split(bits, [_SCRAMBLER_ORDER])
            plain = np.r_[history, scrambled ^ _run_scrambler(history, len(scrambled))]
            psdu = np.packbits(plain[_SERVICE_BITS:stop], bitorder="little").tobytes()
            if append_fcs(psdu[:-4]) == psdu:
                yield psdu


@dataclass(eq=False)
class WifiLink(SimulatedLink):
    """Frames of `byte_count` bytes that cycle through `rates_mbps`. The error rate is per frame."""

    rates_mbps: tuple[int, ...] = (12,)
    byte_count: int = 200
    frame_count: int = 60
    is_windowed: bool = True
    sps: int = 1
    target_error_rate = 0.1  # as for the standard's sensitivity
    snr_search_range_db = -4.0, 28.0

    @cached_property
    def psdus(self) -> list[bytes]:
        """The transmitted frames, with their FCS."""
        rng = np.random.default_rng(self.seed)
        return [append_fcs(rng.bytes(self.byte_count - 4)) for _ in range(self.frame_count)]

    @cached_property
    def frames(self) -> list[Samples]:
        """The samples of each PPDU."""
        rates = (RATES[mbps] for mbps in np.resize(self.rates_mbps, self.frame_count))
        return [
            modulate_psdu(psdu, rate, 1 + index % 127, self.is_windowed)
            for index, (psdu, rate) in enumerate(zip(self.psdus, rates, strict=True))
        ]

    @cached_property
    def clean(self) -> Samples:  # type: ignore[override]
        """The frames, one SIFS apart."""
        return np.concatenate([np.pad(frame, (0, _GAP_LEN)) for frame in self.frames])

    def apply_channel(self, transmitted: Samples) -> Samples:
        """Add a carrier offset of 20 kHz."""
        return apply_carrier_offset(super().apply_channel(transmitted), 2e-3 * np.pi)

    def measure_error_rate(self, received: Samples) -> float:
        return 1 - len(set(receive_psdus(received)) & set(self.psdus)) / self.frame_count
