"""Links of GNU Radio's stock transmitters and receivers, to measure the Shield's SNR penalty."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from gnuradio import blocks, digital, filter
from gnuradio.filter import firdes
from scipy import signal

from ...evaluation.receiver import SimulatedLink, apply_carrier_offset
from ...protection.error_rate import ERROR_RATE
from ...signals import Samples
from ...signals.power import compute_total_energy
from .stock_modulators import (
    LENGTH_TAG_KEY,
    ROLLOFF,
    Array,
    build_linear_modulator,
    build_ofdm_modulator,
    create_constellation,
    run_chain,
)

_ACQUISITION_SYMBOLS = 3000  # excluded from the error rate while the loops converge
_CORRELATION_SYMBOLS = 2000  # of the sent symbols that locate the delay
_TAIL_SYMBOLS = 200
_PACKET_BYTES = 96
_DEFAULT_BYTE_COUNT = 8000


def _compute_symbol_error_rate(
    sent: Array, received: Array, points: Array, rotation_count: int
) -> float:
    """Return the symbol error rate after aligning `received` to `sent`.

    One delay and one of `rotation_count` phase rotations apply to the whole run, as if resolved by
    a preamble.
    """
    sent = sent[_ACQUISITION_SYMBOLS:-_TAIL_SYMBOLS]
    search_len = 2 * _ACQUISITION_SYMBOLS + _CORRELATION_SYMBOLS
    correlation = signal.correlate(
        received[:search_len], sent[:_CORRELATION_SYMBOLS], "valid", method="fft"
    )[: 2 * _ACQUISITION_SYMBOLS]
    delay = int(np.abs(correlation).argmax())
    rotation_index = round(np.angle(correlation[delay]) * rotation_count / (2 * np.pi))
    rotation = np.exp(-2j * np.pi / rotation_count * rotation_index)
    aligned = rotation * received[delay : delay + len(sent)]
    decided = points[np.abs(aligned[:, None] - points).argmin(1)]
    return float(np.mean(np.abs(decided - sent[: len(aligned)]) > 1e-3))


def compute_bit_error_rate(data: Array, bits: Array) -> float:
    """Return the error rate of unpacked `bits` against the bytes `data`, at the best delay."""
    return _compute_symbol_error_rate(
        2.0 * np.unpackbits(data) - 1, 2.0 * bits - 1, np.array([-1.0, 1.0]), 1
    )


def compute_target_packet_error_rate(byte_count: int, bits_per_symbol: int) -> float:
    """Return the error rate of packets whose symbols fail independently at `ERROR_RATE`."""
    return float(1 - (1 - ERROR_RATE) ** (8 * byte_count / bits_per_symbol))


@dataclass(frozen=True)
class StockLink(SimulatedLink):
    """A link that carries `byte_count` random bytes. Subclasses define the modem."""

    name: str
    sps: int = 4
    byte_count: int = _DEFAULT_BYTE_COUNT
    loop_bw: float | None = None  # of the receiver's carrier loop or, for FSK, its timing loop
    seed: int = 0
    snr_search_range_db = -8.0, 28.0

    @cached_property
    def data(self) -> Array:
        """The transmitted bytes."""
        return np.random.default_rng(self.seed).integers(256, size=self.byte_count).astype(np.uint8)

    @cached_property
    def clean(self) -> Samples:  # type: ignore[override]
        """The transmitted samples, scaled to an RMS of 0.2."""
        samples = self.modulate_data().astype(np.complex64)
        return samples * np.float32(0.2 * math.sqrt(len(samples) / compute_total_energy(samples)))

    def modulate_data(self) -> Array:
        """Return the transmitter's unscaled samples for `data`."""
        return run_chain(self.data, self.build_transmitter(), blocks.vector_sink_c())

    def build_transmitter(self) -> list[Any]:
        """Return the chain of blocks that modulates bytes."""
        raise NotImplementedError

    @property
    def receiver_settings(self) -> dict[str, Any]:
        """The Shield settings that describe this receiver."""
        return {}

    def replace_loop_bw(self, loop_bw: float | None) -> "StockLink":
        return replace(self, loop_bw=loop_bw)

    def apply_channel(self, sent: Samples) -> Samples:
        """Return `sent` at unit power, with a carrier phase and frequency offset."""
        gain = math.sqrt(len(sent) / compute_total_energy(sent))
        return apply_carrier_offset(sent * gain, 2e-4 / max(self.sps, 1))


class LinearLink(StockLink):
    """`generic_mod`, received by a matched filter, `symbol_sync` and a carrier loop."""

    is_differential = False  # whether the data is the rotation between adjacent decisions

    @cached_property
    def _constellation(self) -> Any:
        return create_constellation(self.name)

    def build_transmitter(self) -> list[Any]:
        return build_linear_modulator(self.name, self.sps, pre_diff_code=False)

    @cached_property
    def points(self) -> Array:
        """The constellation's points, at unit power."""
        points = np.array(self._constellation.points())
        return points / np.sqrt(np.mean(np.abs(points) ** 2))

    @property
    def receiver_settings(self) -> dict[str, Any]:
        default_loop_bw = math.pi / 100 if len(self.points) <= 8 else 0.01
        return {"detector": "coherent", "loop_bw": self.loop_bw or default_loop_bw}

    def recover_symbols(self, samples: Samples) -> Array:
        """Return one value per symbol, on the scale of `points`."""
        matched_filter = filter.fir_filter_ccf(
            1, firdes.root_raised_cosine(1, self.sps, 1, ROLLOFF, 22 * self.sps + 1)
        )
        timing_recovery = digital.symbol_sync_cc(
            digital.TED_GARDNER, self.sps, 0.01, 1.0, 1.0, 0.01
        )
        loop_bw = self.receiver_settings["loop_bw"]
        if len(self.points) <= 8:
            carrier_loop = digital.costas_loop_cc(loop_bw, len(self.points))
            return run_chain(
                samples, [matched_filter, timing_recovery, carrier_loop], blocks.vector_sink_c()
            )
        carrier_loop = digital.constellation_receiver_cb(self._constellation, loop_bw, -0.01, 0.01)
        scale = abs(self._constellation.points()[0] / self.points[0])
        chain = [matched_filter, timing_recovery, blocks.multiply_const_cc(scale), carrier_loop]
        return self.points[run_chain(samples, chain, blocks.vector_sink_b())]

    def measure_error_rate(self, samples: Samples) -> float:
        points, order = self.points, len(self.points)
        bits_per_symbol = round(math.log2(order))
        symbol_bits = np.unpackbits(self.data)[
            : 8 * self.byte_count // bits_per_symbol * bits_per_symbol
        ].reshape(-1, bits_per_symbol)
        sent = points[symbol_bits @ (1 << np.arange(bits_per_symbol)[::-1])]
        received = self.recover_symbols(samples)
        if not self.is_differential:
            return _compute_symbol_error_rate(sent, received, points, order if order <= 8 else 4)
        decided = points[np.abs(received[:, None] - points).argmin(1)]
        sent, received = (symbols[1:] * symbols[:-1].conj() for symbols in (sent, decided))
        return _compute_symbol_error_rate(sent, received, points / points[0], 1)


class GfskLink(StockLink):
    """`gfsk_mod` with modulation index 0.5, received by a channel filter and `gfsk_demod`."""

    @property
    def receiver_settings(self) -> dict[str, Any]:
        return {"detector": "noncoherent"}

    def build_transmitter(self) -> list[Any]:
        return [digital.gfsk_mod(self.sps, math.pi / 2 / self.sps)]

    def measure_error_rate(self, samples: Samples) -> float:
        channel_filter = filter.fir_filter_ccf(1, firdes.low_pass(1, self.sps, 0.6, 0.2))
        gain_mu = self.loop_bw and 2 * self.loop_bw
        demodulator = digital.gfsk_demod(self.sps, math.pi / 2 / self.sps, gain_mu)
        bits = run_chain(samples, [channel_filter, demodulator], blocks.vector_sink_b())
        return compute_bit_error_rate(self.data, bits)


@dataclass(frozen=True)
class OfdmLink(StockLink):
    """`ofdm_tx` and `ofdm_rx` with `bits` bits per carrier. The error rate is per packet."""

    bits: int = 2

    @property
    def target_error_rate(self) -> float:  # type: ignore[override]
        return compute_target_packet_error_rate(_PACKET_BYTES, self.bits)

    def build_transmitter(self) -> list[Any]:
        return build_ofdm_modulator(_PACKET_BYTES, self.bits)

    def measure_error_rate(self, samples: Samples) -> float:
        # Without padding, `ofdm_rx` drops the packets that it still buffers at the stream's end.
        samples = np.pad(samples, (500, 60_000))
        receiver = digital.ofdm_rx(packet_length_tag_key=LENGTH_TAG_KEY, bps_payload=self.bits)
        received = run_chain(samples, [receiver], blocks.vector_sink_b())
        return 1 - len(received) // _PACKET_BYTES / (self.byte_count // _PACKET_BYTES)


LINK_CLASSES: dict[str, Callable[..., StockLink]] = {
    "BPSK": LinearLink,
    "QPSK": LinearLink,
    "8PSK": LinearLink,
    "16QAM": LinearLink,
    "GFSK": GfskLink,
    "OFDM": OfdmLink,
}


def create_stock_link(
    name: str, *, byte_count: int = _DEFAULT_BYTE_COUNT, **options: Any
) -> StockLink:
    """Return the link `name` of `LINK_CLASSES`. `options` are further fields of its class."""
    return LINK_CLASSES[name](name, byte_count=byte_count, **options)


def create_link_of_length(name: str, sample_count: int, seed: int) -> StockLink:
    """Return the stock link `name`, with a payload of about `sample_count` samples."""
    probe_link = create_stock_link(name, byte_count=960)
    return create_stock_link(
        name, byte_count=sample_count * probe_link.byte_count // len(probe_link.clean), seed=seed
    )
