"""DVB-T through gr-dtv's transmitter and receiver."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gnuradio import blocks, digital, dtv, fft, gr

from ...evaluation.receiver import SimulatedLink
from ...signals import Samples
from ...signals.power import compute_total_energy
from .stock_modulators import Array, run_chain

PACKET_LEN, _CODED_PACKET_LEN, _SYNC_BYTE = 188, 204, 0x47
_REED_SOLOMON = 2, 8, 0x11D, 255, 239, 8, 51, 8
_OUTER_INTERLEAVER = 136, 12, 17
_GUARD_DIVISOR = 32
_MODES = {2048: dtv.T2k, 8192: dtv.T8k}
_CONSTELLATIONS = {2: dtv.MOD_QPSK, 4: dtv.MOD_16QAM, 6: dtv.MOD_64QAM}


@dataclass(eq=False)
class DvbtLink(SimulatedLink):
    """Code rate 1/2 and guard interval 1/32. The error rate is per transport packet.

    The receiver starts to decode at the second superframe, which is symbol 272, and its buffers
    keep the last 128 packets or more.
    """

    fft_len: int = 2048
    bits_per_cell: int = 2
    symbol_count: int = 560
    sps: int = 1
    target_error_rate = 0.1
    snr_search_range_db = 0.0, 19.0

    @property
    def _cell_count(self) -> int:
        return 1512 * self.fft_len // 2048

    @property
    def _mapping(self) -> tuple[Any, ...]:
        return self._cell_count, _CONSTELLATIONS[self.bits_per_cell], dtv.NH, _MODES[self.fft_len]

    @property
    def _signalling(self) -> tuple[Any, ...]:
        return *self._mapping[1:3], dtv.C1_2, dtv.C1_2, dtv.GI_1_32, _MODES[self.fft_len], 1, 0

    @cached_property
    def packets(self) -> Array:
        """The `(packets, 188)` transport stream."""
        count = (
            self.symbol_count * self._cell_count * self.bits_per_cell // (16 * _CODED_PACKET_LEN)
        )
        packets = np.random.default_rng(self.seed).integers(256, size=(count, PACKET_LEN))
        packets[:, 0] = _SYNC_BYTE
        return packets.astype(np.uint8)

    @cached_property
    def clean(self) -> Samples:  # type: ignore[override]
        """The transmitted samples, scaled to an RMS of 0.15."""
        fft_len, count = self.fft_len, self._cell_count
        chain = [
            dtv.dvbt_energy_dispersal(1),
            dtv.dvbt_reed_solomon_enc(*_REED_SOLOMON),
            dtv.dvbt_convolutional_interleaver(*_OUTER_INTERLEAVER),
            dtv.dvbt_inner_coder(1, *self._mapping[:3], dtv.C1_2),
            dtv.dvbt_bit_inner_interleaver(*self._mapping),
            dtv.dvbt_symbol_inner_interleaver(count, _MODES[fft_len], 1),
            dtv.dvbt_map(*self._mapping, 1),
            dtv.dvbt_reference_signals(gr.sizeof_gr_complex, count, fft_len, *self._signalling),
            digital.ofdm_cyclic_prefixer(fft_len, fft_len + fft_len // _GUARD_DIVISOR, 0, ""),
        ]
        samples = run_chain(self.packets.ravel(), chain, blocks.vector_sink_c()).astype(
            np.complex64
        )
        return samples * np.float32(0.15 * (len(samples) / compute_total_energy(samples)) ** 0.5)

    def receive_packets(self, received: Samples) -> set[bytes]:
        """Return the transmitted packets that the receiver delivers."""
        fft_len, count, item_size = self.fft_len, self._cell_count, gr.sizeof_gr_complex
        carrier_count = 1704 * fft_len // 2048 + 1
        chain = [
            dtv.dvbt_ofdm_sym_acquisition(1, fft_len, carrier_count, fft_len // _GUARD_DIVISOR, 30),
            fft.fft_vcc(fft_len, True, [], True),
            dtv.dvbt_demod_reference_signals(item_size, fft_len, count, *self._signalling),
            dtv.dvbt_demap(*self._mapping, 1),
            dtv.dvbt_symbol_inner_interleaver(count, _MODES[fft_len], 0),
            dtv.dvbt_bit_inner_deinterleaver(*self._mapping),
            blocks.vector_to_stream(1, count),
            dtv.dvbt_viterbi_decoder(*self._mapping[1:3], dtv.C1_2, 768),
            dtv.dvbt_convolutional_deinterleaver(*_OUTER_INTERLEAVER),
            dtv.dvbt_reed_solomon_dec(*_REED_SOLOMON),
            dtv.dvbt_energy_descramble(8),
        ]
        stream = run_chain(received, chain, blocks.vector_sink_b()).astype(np.uint8)
        rows = stream[: len(stream) // PACKET_LEN * PACKET_LEN].reshape(-1, PACKET_LEN)
        return {row.tobytes() for row in rows} & {row.tobytes() for row in self.packets}

    @cached_property
    def decodable_packets(self) -> set[bytes]:
        """The packets that the receiver delivers from `clean`, once it has synchronised."""
        return self.receive_packets(self.clean)

    def measure_error_rate(self, received: Samples) -> float:
        return len(self.decodable_packets - self.receive_packets(received)) / len(
            self.decodable_packets
        )
