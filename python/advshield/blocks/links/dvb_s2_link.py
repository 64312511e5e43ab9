"""gr-dtv's DVB-S2 transmitter, and a pilot-aided receiver up to its symbol decisions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from gnuradio import blocks, digital, dtv
from gnuradio.filter import firdes
from scipy import signal

from ...evaluation.receiver import SimulatedLink, apply_carrier_offset
from ...evaluation.transmissions import AMPLITUDE
from ...signals import Samples
from .stock_modulators import Array, run_chain

_HEADER_LEN, _PILOT_LEN, _PILOT_PERIOD = 90, 36, 1476
_SYNC_BYTE, _PACKET_LEN = 0x47, 188
_PULSE_SPAN, _MATCHED_SPAN, _FILTER_COUNT = 50, 24, 32  # the spans are in symbols
_TIMING_LOOP_BW, _MAX_DELAY = 0.02, 200  # the second in symbols
_ACQUISITION_LEN = 3000  # symbols that do not count, while the timing loop converges


def generate_frame(modcod: str, is_short: bool, rng: np.random.Generator) -> Array:
    """Return the symbols of one PLFRAME with pilots, for a `modcod` such as "QPSK 1/2"."""
    name, code_rate = modcod.split()
    size = dtv.FECFRAME_SHORT if is_short else dtv.FECFRAME_NORMAL
    rate, points = getattr(dtv, f"C{code_rate.replace('/', '_')}"), getattr(dtv, f"MOD_{name}")
    code = dtv.STANDARD_DVBS2, size, rate
    chain = [
        dtv.dvb_bbheader_bb(*code, dtv.RO_0_20, dtv.INPUTMODE_NORMAL, dtv.INBAND_OFF, 168, 4000000),
        dtv.dvb_bbscrambler_bb(*code),
        dtv.dvb_bch_bb(*code),
        dtv.dvb_ldpc_bb(*code, dtv.MOD_OTHER),
        dtv.dvbs2_interleaver_bb(size, rate, points),
        dtv.dvbs2_modulator_bc(size, rate, points, dtv.INTERPOLATION_OFF),
        dtv.dvbs2_physical_cc(size, rate, points, dtv.PILOTS_ON, 0),
    ]
    coded_len = 16200 if is_short else 64800
    packets = rng.integers(256, size=(coded_len // 8 // _PACKET_LEN + 2, _PACKET_LEN))
    packets[:, 0] = _SYNC_BYTE
    symbols = run_chain(packets.astype(np.uint8).ravel(), chain, blocks.vector_sink_c())[::2]
    payload_len = coded_len // {"QPSK": 2, "8PSK": 3, "16APSK": 4, "32APSK": 5}[name]
    pilot_count = (payload_len - 1) // (_PILOT_PERIOD - _PILOT_LEN)
    return symbols[: _HEADER_LEN + payload_len + pilot_count * _PILOT_LEN]


def _mask_known_symbols(frame: Array) -> Array:
    steps = np.arange(len(frame)) - _HEADER_LEN
    return (steps < 0) | (steps % _PILOT_PERIOD >= _PILOT_PERIOD - _PILOT_LEN)


@dataclass(frozen=True, kw_only=True)
class DvbS2Link(SimulatedLink):
    """One frame for each of `modcods`. The error rate is per symbol, before the LDPC decoder.

    The receiver has GNU Radio's `pfb_clock_sync`, and interpolates the phase between pilot blocks.
    """

    modcods: tuple[str, ...] = ("QPSK 1/2",) * 7
    is_short: bool = True
    rolloff: float = 0.2
    sps: int = 2
    seed: int = 0
    snr_search_range_db = 0.0, 32.0

    @cached_property
    def frames(self) -> list[Array]:
        """The symbols of each frame."""
        rng = np.random.default_rng(self.seed)
        return [generate_frame(modcod, self.is_short, rng) for modcod in self.modcods]

    @cached_property
    def is_known(self) -> Array:
        """For each symbol: whether it belongs to a header or a pilot block."""
        return np.concatenate(list(map(_mask_known_symbols, self.frames)))

    @cached_property
    def taps(self) -> Array:
        """The pulse, with a gain of 1."""
        length = _PULSE_SPAN * self.sps + 1
        return np.array(firdes.root_raised_cosine(1, self.sps, 1, self.rolloff, length))

    @cached_property
    def clean(self) -> Samples:  # type: ignore[override]
        """The transmitted samples."""
        samples = signal.upfirdn(self.sps * self.taps, np.concatenate(self.frames), self.sps)
        return (AMPLITUDE * samples).astype(np.complex64)

    def apply_channel(self, transmitted: Samples) -> Samples:
        return apply_carrier_offset(super().apply_channel(transmitted) / AMPLITUDE, 2e-4 / self.sps)

    def _recover_symbols(self, received: Samples) -> Array:
        rate = _FILTER_COUNT * self.sps
        taps = firdes.root_raised_cosine(_FILTER_COUNT, rate, 1, self.rolloff, _MATCHED_SPAN * rate)
        chain = [digital.pfb_clock_sync_ccf(self.sps, _TIMING_LOOP_BW, taps, _FILTER_COUNT, 0, 0.1)]
        values = run_chain(np.pad(received, (0, 4 * _MAX_DELAY)), chain, blocks.vector_sink_c())
        known = np.concatenate(self.frames) * self.is_known
        edges = np.flatnonzero(np.diff(self.is_known, prepend=False, append=False)).reshape(-1, 2)
        scores = sum(
            np.abs(np.correlate(values[start : stop + _MAX_DELAY], known[start:stop]))
            for start, stop in edges
        )
        values = values[np.argmax(scores) :][: len(known)]
        gains = np.array([np.mean(values[a:b] * known[a:b].conj()) for a, b in edges])
        phase = np.interp(np.arange(len(known)), edges.mean(1), np.unwrap(np.angle(gains)))
        return values * np.exp(-1j * phase) / np.median(np.abs(gains))

    def measure_error_rate(self, received: Samples) -> float:
        boundaries = np.cumsum(list(map(len, self.frames)))[:-1]
        is_wrong = []
        for sent, values in zip(
            self.frames, np.split(self._recover_symbols(received), boundaries), strict=True
        ):
            points = np.unique(sent[~_mask_known_symbols(sent)].round(3))
            decided = points[np.abs(values[:, None] - points).argmin(1)]
            is_wrong.append(np.abs(decided - sent) > 0.01)
        # No pilot block follows the last symbols.
        counted = slice(_ACQUISITION_LEN, np.flatnonzero(self.is_known)[-1])
        return float(np.concatenate(is_wrong)[counted][~self.is_known[counted]].mean())
