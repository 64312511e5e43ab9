"""Bluetooth LE and IEEE 802.15.4 packets, received by GNU Radio's `gmsk_demod`."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from gnuradio import blocks, digital, filter
from gnuradio.filter import firdes
from scipy import signal

from ...evaluation.receiver import SimulatedLink
from ...evaluation.transmissions import AMPLITUDE
from ...signals import Samples
from .stock_modulators import Array, run_chain

_GAP_LEN = 150  # symbols between packets
_ACCESS_ADDRESS, _BT = 0x8E89BED6, 0.5
_FIRST_CHIPS = np.array(list(map(int, "11011001110000110101001000101110")))
_CHIPS = np.array([np.roll(_FIRST_CHIPS, 4 * n) for n in range(8)])
_CHIPS = np.r_[_CHIPS, _CHIPS ^ np.arange(32) % 2]  # (16, 32): for each value of 4 bits


@dataclass(frozen=True, kw_only=True)
class _PacketLink(SimulatedLink):
    """`packet_count` packets with `byte_count` random bytes each, and silence between them."""

    byte_count: int
    packet_count: int
    sps: int = 4
    seed: int = 0
    snr_search_range_db = -8.0, 28.0
    sync_slice: ClassVar[slice]  # of a packet's symbols, by which the receiver finds it

    @cached_property
    def data(self) -> Array:
        """`(packet_count, byte_count)`: the payloads."""
        shape = self.packet_count, self.byte_count
        return np.random.default_rng(self.seed).integers(256, size=shape, dtype=np.uint8)

    @cached_property
    def tones(self) -> Array:
        """`(packet_count, symbols)`: ±1 for the sign of each symbol's frequency."""
        raise NotImplementedError

    def modulate_packets(self) -> Array:
        """Return `(packet_count, samples)` at an amplitude of 1."""
        raise NotImplementedError

    @cached_property
    def clean(self) -> Samples:  # type: ignore[override]
        """The transmitted samples."""
        padded = np.pad(self.modulate_packets(), ((0, 0), (_GAP_LEN * self.sps // 2,) * 2))
        return (AMPLITUDE * padded.ravel()).astype(np.complex64)

    def receive_tones(self, received: Samples) -> Array:
        """Return decisions shaped like `tones`, from the best match of each packet's sync word."""
        channel = filter.fir_filter_ccf(1, firdes.low_pass(1, self.sps, 0.6, 0.2))
        chain = [channel, digital.gmsk_demod(self.sps)]
        period = len(received) / self.sps / self.packet_count
        decisions = 2.0 * run_chain(received, chain, blocks.vector_sink_b()) - 1
        decisions = np.pad(decisions, (0, round(2 * period)))
        sync = self.tones[0, self.sync_slice]
        scores = signal.correlate(decisions[self.sync_slice.start :], sync, "valid")
        starts, earliest = [], 0
        for _ in range(self.packet_count):
            starts.append(earliest + int(scores[earliest : earliest + _GAP_LEN].argmax()))
            earliest = round(starts[-1] + period - _GAP_LEN / 2)
        return decisions[np.array(starts)[:, None] + np.arange(self.tones.shape[1])]


@dataclass(frozen=True, kw_only=True)
class BleLink(_PacketLink):
    """The LE 1M PHY. The bytes are the whitened PDU and its CRC, and the error rate is per bit."""

    byte_count: int = 260
    packet_count: int = 14
    modulation_index: float = 0.5
    sync_slice = slice(8, 40)

    @cached_property
    def tones(self) -> Array:
        header = np.r_[[0, 1] * 4, _ACCESS_ADDRESS >> np.arange(32) & 1]
        bits = np.unpackbits(self.data, 1, bitorder="little")
        return 2.0 * np.c_[np.tile(header, (self.packet_count, 1)), bits] - 1

    def modulate_packets(self) -> Array:
        taps = np.array([firdes.gaussian(1, self.sps, _BT, 4 * self.sps + 1)])
        frequency = signal.fftconvolve(np.repeat(self.tones, self.sps, 1), taps, "same")
        return np.exp(1j * np.pi * self.modulation_index / self.sps * np.cumsum(frequency, 1))

    def measure_error_rate(self, received: Samples) -> float:
        is_wrong = self.receive_tones(received) != self.tones
        return float(np.mean(is_wrong[:, self.sync_slice.stop : -1]))  # the last bit is cut short


@dataclass(frozen=True, kw_only=True)
class Ieee802154Link(_PacketLink):
    """The 2.4 GHz O-QPSK PHY, at `sps` samples per chip. The error rate is per despread symbol."""

    byte_count: int = 60
    packet_count: int = 10
    target_error_rate = 0.01  # there are 32 times fewer symbols than chips
    sync_slice = slice(224, 319)  # the preamble's last symbol, and the SFD

    @cached_property
    def symbols(self) -> Array:
        """`(packet_count, symbols)`: the nibbles of the preamble, SFD, length and payload."""
        header = np.tile([0, 0, 0, 0, 0xA7, self.byte_count], (self.packet_count, 1))
        octets = np.c_[header, self.data]
        return np.stack([octets & 15, octets >> 4], 2).reshape(self.packet_count, -1)

    @staticmethod
    def _convert_chips(chips: Array) -> Array:
        """Return the sign of the frequency between each two chips along the last axis."""
        return 2.0 * (chips[..., 1:] ^ chips[..., :-1] ^ np.arange(1, chips.shape[-1]) % 2) - 1

    @cached_property
    def tones(self) -> Array:
        return self._convert_chips(_CHIPS[self.symbols].reshape(self.packet_count, -1))

    def modulate_packets(self) -> Array:
        chips = 2.0 * _CHIPS[self.symbols].reshape(self.packet_count, -1) - 1
        half_sine = np.sin(np.pi * np.arange(2 * self.sps) / (2 * self.sps))
        return signal.upfirdn(half_sine, chips * 1j ** (np.arange(chips.shape[1]) % 2), self.sps)

    def measure_error_rate(self, received: Samples) -> float:
        tones = np.pad(self.receive_tones(received), ((0, 0), (0, 1)))
        scores = tones.reshape(*self.symbols.shape, -1)[..., :-1] @ self._convert_chips(_CHIPS).T
        return float(np.mean((scores.argmax(2) != self.symbols)[:, 10:]))
