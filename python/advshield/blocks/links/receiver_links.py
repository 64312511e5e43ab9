"""Links with GNU Radio's `generic_demod`, equalisers, `gmsk_demod` and FEC decoders."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from gnuradio import blocks, digital, fec, filter, gr
from gnuradio.filter import firdes

from ...evaluation.reference_links import ReferenceLink, sample_symbols, shape_symbols
from ...protection.settings import DEFAULT_LOOP_BW
from ...signals import Samples
from .stock_links import LinearLink, StockLink, compute_bit_error_rate
from .stock_modulators import ROLLOFF, Array, create_constellation, run_chain

_FILTER_COUNT, _EQUALISER_LEN = 32, 15
_FRAME_BITS, _POLYNOMIALS = 2048, [109, 79]  # the constraint-length-7 code of CCSDS and 802.11
_LDPC_SIGMA = 0.4  # the decoder's noise parameter at which the clean link needs the least SNR
_LDPC_MATRIX = "share/gnuradio/fec/ldpc/n_1800_k_0902_gap_28.alist"


class GenericDemodLink(StockLink):
    """`generic_mod` and `generic_demod`, with differential coding and their default loops."""

    def _build_constellation(self) -> Any:
        return create_constellation("DQPSK" if self.name == "QPSK" else self.name)

    def build_transmitter(self) -> list[Any]:
        return [digital.generic_mod(self._build_constellation(), True, self.sps)]

    def measure_error_rate(self, received: Samples) -> float:
        receiver = digital.generic_demod(self._build_constellation(), True, self.sps)
        return compute_bit_error_rate(
            self.data, run_chain(received, [receiver], blocks.vector_sink_b())
        )


@dataclass(frozen=True)
class EqualiserLink(LinearLink):
    """The PSK tutorial's receiver: `pfb_clock_sync`, a `cma` or `lms` equaliser, a Costas loop."""

    algorithm: str = "cma"
    step_size: float = 1e-4
    is_differential = True

    @property
    def receiver_settings(self) -> dict[str, Any]:
        return {"detector": "coherent", "loop_bw": self.loop_bw or DEFAULT_LOOP_BW}

    def recover_symbols(self, received: Samples) -> Array:
        sps, points = self.sps, self.points
        taps = firdes.root_raised_cosine(
            _FILTER_COUNT, _FILTER_COUNT, 1 / sps, ROLLOFF, 11 * sps * _FILTER_COUNT
        )
        timing = digital.pfb_clock_sync_ccf(sps, DEFAULT_LOOP_BW, taps, _FILTER_COUNT, 16, 1.5, 2)
        unit_constellation = digital.constellation_calcdist(points.tolist(), [], 4, 1).base()
        algorithm = (
            digital.adaptive_algorithm_cma(unit_constellation, self.step_size, 1)
            if self.algorithm == "cma"
            else digital.adaptive_algorithm_lms(unit_constellation, self.step_size)
        )
        equaliser = digital.linear_equalizer(_EQUALISER_LEN, 2, algorithm.base(), True, [], "")
        loop = digital.costas_loop_cc(self.receiver_settings["loop_bw"], len(points))
        return run_chain(received, [timing, equaliser, loop], blocks.vector_sink_c())


class GmskLink(StockLink):
    """`gmsk_mod`, received by a channel filter and `gmsk_demod`."""

    def build_transmitter(self) -> list[Any]:
        return [digital.gmsk_mod(self.sps)]

    def measure_error_rate(self, received: Samples) -> float:
        channel = filter.fir_filter_ccf(1, firdes.low_pass(1, self.sps, 0.8, 0.2))
        chain = [channel, digital.gmsk_demod(self.sps)]
        return compute_bit_error_rate(self.data, run_chain(received, chain, blocks.vector_sink_b()))


@dataclass(frozen=True, kw_only=True)
class CodedLink(ReferenceLink):
    """QPSK at code rate 1/2 with ideal synchronisation, into gr-fec's `viterbi` or `ldpc` decoder.

    `symbol_count` and the error rate refer to data bits.
    """

    code: str
    sps: int = 2
    snr_search_range_db = -5.0, 13.0

    def _build_coder(self, is_encoder: bool) -> Any:
        if self.code == "ldpc":
            path = str(Path(gr.prefix()) / _LDPC_MATRIX)
            return (
                fec.ldpc_encoder_make(path)
                if is_encoder
                else fec.ldpc_decoder.make(path, _LDPC_SIGMA, 20)
            )
        make_coder = fec.cc_encoder_make if is_encoder else fec.cc_decoder.make
        return make_coder(_FRAME_BITS, 7, 2, _POLYNOMIALS, mode=fec.CC_TERMINATED)

    @cached_property
    def clean(self) -> Samples:  # type: ignore[override]
        """The transmitted samples."""
        encoder = fec.extended_encoder(self._build_coder(True), None, "11")
        bits = run_chain(self.symbols.astype(np.uint8), [encoder], blocks.vector_sink_b())
        return shape_symbols((2.0 * bits - 1).view(complex), self.sps)

    def measure_error_rate(self, received: Samples) -> float:
        soft_bits = sample_symbols(received, self.sps).astype(np.complex64).view(np.float32)
        decoder = fec.extended_decoder(self._build_coder(False), None, None, "11")
        bits = run_chain(soft_bits * (1.2 / soft_bits.std()), [decoder], blocks.vector_sink_b())
        return self.compute_error_rate(bits != self.symbols[: len(bits)])
