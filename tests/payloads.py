"""Payload generators, and NumPy transmitters and receivers that share no code with the Shield.

A link maps symbol indices to samples and back. Its receiver is noiseless, and knows the timing,
the carrier and the gain.
"""

from dataclasses import dataclass

import numpy as np
from reference_modems import (
    ROLLOFF,
    TAIL_SYMBOL_COUNT,
    demodulate_ofdm,
    demodulate_rrc,
    get_carrier_indices,
    modulate_ofdm,
    modulate_packet,
)
from scipy import ndimage, signal

WORDS = ("the", "Station", "reports", "wind", "at", "12", "knots,", "over.", "    ", "OK\r\n")
IDLE_BYTES = (0x20, 0x30, 0x55, 0x7E, 0xFF)


def generate_random(rng, byte_count):
    return rng.bytes(byte_count)


def generate_idle(rng, byte_count):
    return bytes([rng.choice(IDLE_BYTES)]) * byte_count


def generate_zeros(rng, byte_count):
    return bytes(byte_count)


def generate_padded_packets(rng, byte_count):
    packets = (rng.bytes(rng.integers(1, 12)).ljust(96, b"\0") for _ in range(byte_count // 96 + 1))
    return b"".join(packets)[:byte_count]


def generate_text(rng, byte_count):
    return " ".join(rng.choice(WORDS, byte_count)).encode("ascii")[:byte_count]


def generate_repeated_packets(rng, byte_count):
    return (rng.bytes(rng.choice([3, 8, 40])) * byte_count)[:byte_count]


PAYLOADS = {
    "random": generate_random,
    "idle": generate_idle,
    "zeros": generate_zeros,
    "padded": generate_padded_packets,
    "text": generate_text,
    "repeated": generate_repeated_packets,
}


def unpack_indices(payload, order):
    """Split the bytes of `payload` into indices of `log2(order)` bits, most significant first."""
    bit_count = order.bit_length() - 1
    bits = np.unpackbits(np.frombuffer(payload, np.uint8))
    rows = bits[: len(bits) // bit_count * bit_count].reshape(-1, bit_count)
    return rows @ (1 << np.arange(bit_count)[::-1])


def generate_indices(rng, kind, symbol_count, order):
    """Return `symbol_count` indices below `order`, which carry a payload of `PAYLOADS[kind]`."""
    return unpack_indices(PAYLOADS[kind](rng, symbol_count), order)[:symbol_count]


def make_psk(order):
    return np.exp(2j * np.pi * np.arange(order) / order)


def make_nonuniform_qam(alpha):
    """Return DVB-T's hierarchical 16QAM at unit power. `alpha=1` is uniform."""
    levels = np.array([-alpha - 2, -alpha, alpha, alpha + 2])
    points = np.add.outer(levels, 1j * levels).ravel()
    return points / points.std()


def decide_indices(symbols, points):
    return np.abs(symbols[:, None] - points).argmin(1)


def describe_constellation(name, points):
    return name or [[point.real, point.imag] for point in points.tolist()]


@dataclass(frozen=True)
class LinearLink:
    """One burst of root-raised-cosine pulses. `modulation` is `None` if `points` have no name."""

    modulation: str | None
    points: np.ndarray
    sps: int = 4
    level: float = 0.2

    @property
    def order(self):
        return len(self.points)

    def modulate_indices(self, indices):
        return modulate_packet(self.points[indices], self.sps, level=self.level)

    def decode_samples(self, samples):
        symbols = (
            demodulate_rrc(samples, self.sps)[TAIL_SYMBOL_COUNT:-TAIL_SYMBOL_COUNT] / self.level
        )
        return decide_indices(symbols, self.points)

    def get_sample_index(self, symbol_index):
        return (TAIL_SYMBOL_COUNT + symbol_index) * self.sps

    def get_profile(self):
        return {
            "format_version": 1,
            "family": "linear",
            "sps": self.sps,
            "pulse": "rrc",
            "rolloff": ROLLOFF,
            "constellations": [describe_constellation(self.modulation, self.points)],
        }


@dataclass(frozen=True)
class OfdmLink:
    """52 data carriers without pilots. The count of indices must be a multiple of 52."""

    constellation: str | None
    points: np.ndarray

    modulation = "OFDM"
    carrier_count, fft_len, cp_len = 52, 64, 16

    @property
    def order(self):
        return len(self.points)

    def modulate_indices(self, indices):
        return modulate_ofdm(
            self.points[indices].reshape(-1, self.carrier_count), self.cp_len, self.fft_len
        )

    def decode_samples(self, samples):
        ones = np.ones((1, self.carrier_count))
        cells, gains = (
            demodulate_ofdm(signal_samples, ones, self.cp_len, self.fft_len)
            for signal_samples in (samples, modulate_ofdm(ones, self.cp_len, self.fft_len))
        )
        return decide_indices((cells / gains).ravel(), self.points)

    def get_sample_index(self, symbol_index):
        return symbol_index // self.carrier_count * (self.fft_len + self.cp_len)

    def get_profile(self):
        return {
            "format_version": 1,
            "family": "ofdm",
            "fft_len": self.fft_len,
            "cp_lens": [self.cp_len],
            "occupied_carriers": get_carrier_indices(np.ones((1, self.carrier_count))).tolist(),
            "constellations": [describe_constellation(self.constellation, self.points)],
        }


@dataclass(frozen=True)
class FskLink:
    """Continuous-phase FSK and an integrate-and-dump discriminator. `bt=None` is rectangular."""

    modulation: str
    order: int
    sps: int
    modulation_index: float
    bt: float | None = None

    def compute_frequency_pulse(self):
        """Return taps that span 5 symbols and sum to 1."""
        pulse = np.repeat([0, 0, 1 / self.sps, 0, 0], self.sps)
        if self.bt is None:
            return pulse
        sigma = self.sps * np.sqrt(np.log(2)) / (2 * np.pi * self.bt)
        gaussian = signal.windows.gaussian(4 * self.sps + 1, sigma)
        return np.convolve(pulse, gaussian / gaussian.sum(), "same")

    def get_levels(self):
        return np.arange(1 - self.order, self.order, 2)

    def modulate_indices(self, indices):
        pulse = self.compute_frequency_pulse()
        frequency = signal.upfirdn(pulse, self.get_levels()[indices], self.sps)[2 * self.sps :]
        phase = np.pi * self.modulation_index * np.cumsum(frequency[: len(indices) * self.sps])
        return (0.2 * np.exp(1j * np.r_[0, phase])).astype(np.complex64)

    def decode_samples(self, samples):
        phase_steps = np.angle(samples[1:] * samples[:-1].conj()).reshape(-1, self.sps).sum(1)
        main_weight = self.compute_frequency_pulse().reshape(5, -1)[2].sum()
        gain = np.pi * self.modulation_index * main_weight
        return decide_indices(phase_steps / gain, self.get_levels())

    def get_sample_index(self, symbol_index):
        return symbol_index * self.sps

    def get_profile(self):
        pulse = {"pulse": "rect"} if self.bt is None else {"pulse": "gaussian", "bt": self.bt}
        return {
            "format_version": 1,
            "family": "fsk",
            "sps": self.sps,
            **pulse,
            "order": self.order,
            "modulation_index": self.modulation_index,
        }


def count_symbol_errors(link, samples, indices):
    return np.count_nonzero(link.decode_samples(samples) != indices)


def count_zeroed_samples(clean, sent):
    """Count the samples above -60 dBFS in `clean` that lie in a run of 8 or more zeros in `sent`.

    Single zeros occur by chance, where the carriers of an OFDM symbol cancel.
    """
    zero_runs = ndimage.binary_opening(sent == 0, np.ones(8))
    return np.count_nonzero(zero_runs & (np.abs(clean) > 1e-3))
