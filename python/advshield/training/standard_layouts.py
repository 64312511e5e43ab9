"""Randomised frame layouts of the kinds that standards use, for training classifiers.

They have the standards' structure, not their sequences, so a classifier cannot memorise those.
"""

import numpy as np

from ..signals.constellations import Points, make_qam_points
from ..signals.schemes import SignalArray

_HEADER_LEN, _PILOT_BLOCK_LEN = 90, 36  # symbols, as in DVB-S2
_CW_PILOT_RANGE_DB = -22, -6  # relative to the signal's power
_BROADCAST_CARRIER_COUNTS = 853, 1705, 1705, 3409, 6817, 6817, 13633, 27265
_RESOURCE_BLOCK_COUNTS = 6, 15, 25, 50, 52, 100, 106, 273  # of 12 carriers each
_QPSK_POINTS = make_qam_points(4)


def insert_header_and_pilots(symbols: SignalArray, rng: np.random.Generator) -> None:
    """Overwrite part of each row of `symbols` with a π/2-BPSK header, a pilot block, or both.

    Together they take at most 30% of a row, so that the payload determines the class.
    """
    symbol_count = symbols.shape[1]
    for row in symbols:
        header_len = min(_HEADER_LEN, symbol_count // 5)
        header = rng.choice([-1, 1], header_len) * 1j ** (np.arange(header_len) + 0.5)
        pilot_len = min(_PILOT_BLOCK_LEN, symbol_count // 10)
        pilots = np.resize(rng.choice(_QPSK_POINTS, rng.choice([1, pilot_len])), pilot_len)
        for field in ([header], [pilots], [header, pilots])[rng.integers(3)]:
            start = rng.integers(symbol_count - len(field))
            row[start : start + len(field)] = field


def add_cw_pilot(samples: SignalArray, bandwidth: float, rng: np.random.Generator) -> SignalArray:
    """Return `(rows, n)` `samples` plus a tone at 0 Hz or within `bandwidth` cycles per sample."""
    row_count, sample_count = samples.shape
    frequency = bandwidth * rng.uniform(-0.5, 0.5, (row_count, 1)) * (rng.random() < 0.7)
    amplitude = samples.std() * 10 ** (rng.uniform(*_CW_PILOT_RANGE_DB, (row_count, 1)) / 20)
    cycles = frequency * np.arange(sample_count) + rng.random((row_count, 1))
    return samples + amplitude * np.exp(2j * np.pi * cycles)


def _modulate_grid(
    cells: SignalArray, fft_len: int, cp_lens: list[int], rng: np.random.Generator
) -> SignalArray:
    """Return the samples of `(symbols, carriers)` `cells`, with `cp_lens` repeating in order.

    With a probability of 0.5, adjacent symbols overlap in a raised-cosine window.
    """
    symbol_count, carrier_count = cells.shape
    grid = np.zeros((symbol_count, fft_len), complex)
    grid[:, np.arange(carrier_count) - carrier_count // 2] = cells
    ramp_len = int(min(cp_lens) * rng.uniform(0.05, 0.6)) * (rng.random() < 0.5)
    ramp = np.sin(np.pi / 2 * (np.arange(ramp_len) + 0.5) / max(ramp_len, 1)) ** 2
    symbols, suffix = [], np.zeros(ramp_len)
    for body, cp_len in zip(np.fft.ifft(grid), np.resize(cp_lens, symbol_count), strict=True):
        symbols.append(symbol := np.r_[body[fft_len - cp_len :], body])
        symbol[:ramp_len] = ramp * symbol[:ramp_len] + (1 - ramp) * suffix
        suffix = body[:ramp_len]
    return np.concatenate(symbols)


def _generate_broadcast(
    rng: np.random.Generator, sample_count: int, bandwidth: float, points: Points
) -> tuple[SignalArray, float]:
    """A large FFT with boosted, scattered pilots, as in DVB-T and DVB-T2."""
    carrier_count = int(rng.choice(_BROADCAST_CARRIER_COUNTS))
    fft_len = 64 * int(np.ceil(carrier_count / bandwidth / 64))
    cells = rng.choice(points, (sample_count // fft_len + 1, carrier_count))
    step, period = rng.choice([3, 3, 6, 12]), rng.choice([2, 4, 4])
    pilots = rng.choice([-1, 1], carrier_count) * rng.choice([4 / 3, 4 / 3, 7 / 4, 7 / 3])
    for index, row in enumerate(cells):
        carriers = slice(index % period * step, None, period * step)
        row[carriers] = pilots[carriers]
    cp_len = fft_len // rng.choice([4, 8, 16, 32, 128])
    return _modulate_grid(cells, fft_len, [cp_len], rng), carrier_count / fft_len


def _generate_cellular(
    rng: np.random.Generator, sample_count: int, bandwidth: float, points: Points
) -> tuple[SignalArray, float]:
    """Slots with a longer first prefix, reference signals and idle blocks, as in LTE and NR."""
    block_count, slot_len = int(rng.choice(_RESOURCE_BLOCK_COUNTS)), int(rng.choice([7, 14]))
    fft_len = 16 * int(np.ceil(12 * block_count / bandwidth / 16))
    symbol_count = sample_count // fft_len + 1
    cells = rng.choice(points, (symbol_count, 12 * block_count))
    is_allocated = rng.random((symbol_count // 14 + 1, block_count)) < rng.choice([1, 1, 0.8, 0.6])
    is_allocated[:, block_count // 2] = True
    cells *= is_allocated.repeat(14, 0)[:symbol_count].repeat(12, 1)
    spacing, boost = rng.choice([2, 6]), rng.choice([1, np.sqrt(2)])
    for pilots in (cells[::slot_len, ::spacing], cells[4::slot_len, spacing // 2 :: spacing]):
        pilots[:] = boost * rng.choice(_QPSK_POINTS, pilots.shape)
    cp_len = 9 * fft_len // 128
    cp_lens = [cp_len + fft_len // rng.choice([64, 128]), *[cp_len] * (slot_len - 1)]
    return _modulate_grid(cells, fft_len, cp_lens, rng), 12 * block_count / fft_len


def _generate_wlan(
    rng: np.random.Generator, sample_count: int, bandwidth: float, points: Points
) -> tuple[SignalArray, float]:
    """Short packets with two training fields, a BPSK header and gaps, as in IEEE 802.11a."""
    carriers = np.arange(-26, 27)
    fft_len = 4 * int(np.ceil(len(carriers) / bandwidth / 4))
    cp_len, packets, stream_len = fft_len // 4, [], 0
    while stream_len < sample_count:
        cells = rng.choice(points, (rng.integers(4, 24), len(carriers)))
        cells[0] = rng.choice(_QPSK_POINTS, len(carriers)) * (carriers % 4 == 0) * np.sqrt(13 / 3)
        cells[1:3] = rng.choice([-1, 1], (2, len(carriers)))
        cells[2:, 5::14] = rng.choice([-1, 1], (len(cells) - 2, 1)) * [1, 1, 1, -1]
        cells[:, carriers == 0] = 0
        # Each training field is two periods of its symbol, after a double prefix.
        cp_lens = [2 * cp_len, 0, 2 * cp_len, 0]
        packets += [
            _modulate_grid(cells[:2].repeat(2, 0), fft_len, cp_lens, rng),
            _modulate_grid(cells[2:], fft_len, [cp_len], rng),
            np.zeros(rng.integers(300)),
        ]
        stream_len += sum(map(len, packets[-3:]))
    return np.concatenate(packets), len(carriers) / fft_len


def generate_ofdm(
    rng: np.random.Generator, sample_count: int, bandwidth: float, points: Points
) -> tuple[SignalArray, float]:
    """Return at least `sample_count` samples of a random layout, with a payload from `points`.

    Also return the exact bandwidth, which is at most `bandwidth`, in cycles per sample.
    """
    generate = (_generate_broadcast, _generate_cellular, _generate_wlan)[rng.integers(3)]
    return generate(rng, sample_count, bandwidth, points.astype(complex))
