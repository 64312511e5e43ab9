"""GNU Radio's example blocks `packet_tx` and `packet_rx`, as a chain and as a link."""

import functools
import runpy
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pmt
from gnuradio import blocks, digital, fec, gr
from gnuradio.filter import firdes

from ...evaluation.receiver import LinkUnavailableError
from ...signals import Samples
from .stock_links import StockLink, compute_target_packet_error_rate
from .stock_modulators import Array

PACKET_LENGTH_KEY, PAYLOAD_BYTE_COUNT = "packet_len", 60
_EXAMPLE_DIRECTORY = Path(gr.prefix()) / "share/gnuradio/examples/digital/packet"
_CRC_BYTE_COUNT, _BITS_PER_SYMBOL, _SPS, _ROLLOFF = 4, 2, 2, 0.22
_FILTER_COUNT, _MAX_FRAME_BITS, _HEADER_REPETITIONS, _ACCESS_CODE_THRESHOLD = 32, 8000, 3, 3
_COSTAS_LOOP_BW = 6.28 / 200  # fixed in packet_rx.grc, and twice that of its timing loop
_TRANSMIT_GAIN = 0.5  # keeps the peaks below full scale
_RECEIVE_GAIN = 2.3  # `corr_est_cc` has an absolute threshold, which needs an RMS above 1
_PADDING_LEN = 1000, 60_000  # the tail outlasts the longest payload that a corrupt header can state
_TRANSMIT_TIMEOUT_SECONDS, _POLL_SECONDS = 60, 0.02


@functools.cache
def _load_example_block(name: str) -> Any:
    """Compile GNU Radio's example `name`.grc, and return its hierarchical block's class."""
    path = _EXAMPLE_DIRECTORY / f"{name}.grc"
    if not path.is_file():
        raise LinkUnavailableError(f"{path} does not exist; install GNU Radio's examples")
    if not (executable := shutil.which("grcc")):
        raise LinkUnavailableError("grcc is not on the PATH; install it with GNU Radio")
    with tempfile.TemporaryDirectory() as output_directory:
        command = [executable, "-o", output_directory, str(path)]
        compiler = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
        script = Path(output_directory) / f"{name}.py"
        if compiler.returncode or not script.is_file():
            raise LinkUnavailableError(f"grcc cannot compile {path}; run it to see the cause")
        return runpy.run_path(str(script))[name]


class PduSender(gr.basic_block):
    """Publishes payloads as PDUs on its port `strobe`."""

    def __init__(self) -> None:
        super().__init__("sender", None, None)
        self.message_port_register_out(pmt.intern("strobe"))

    def send_payload(self, payload: Array) -> None:
        self.message_port_pub(pmt.intern("strobe"), pmt.cons(pmt.make_dict(), pmt.to_pmt(payload)))


class PskPacketChain:
    """`packet_tx` and `packet_rx`, with a repetition-coded BPSK header and uncoded QPSK.

    The resampler emits blocks of 32 samples, and buffers a packet's tail until the next packet.
    The length tags therefore define the packet boundaries, not the pauses in the output.
    """

    buffers_tail = True

    def __init__(self) -> None:
        header, payload = (
            digital.constellation_calcdist(*points_and_map, symmetry, 1).base()
            for points_and_map, symmetry in ((digital.psk_2(), 2), (digital.psk_4(), 4))
        )
        for constellation in (header, payload):
            constellation.gen_soft_dec_lut(8)
        self._shared_options = {"hdr_const": header, "pld_const": payload, "sps": _SPS}

    def _create_options(self) -> dict[str, Any]:
        header_format = digital.header_format_counter(
            digital.packet_utils.default_access_code, _ACCESS_CODE_THRESHOLD, _BITS_PER_SYMBOL
        )
        return self._shared_options | {"hdr_format": header_format}

    def build_transmitter(self, graph: Any, sender: PduSender) -> Any:
        """Connect `packet_tx` to `sender`, and return the block that outputs its samples."""
        transmitter = _load_example_block("packet_tx")(
            hdr_enc=fec.repetition_encoder_make(_MAX_FRAME_BITS, _HEADER_REPETITIONS),
            pld_enc=fec.dummy_encoder_make(_MAX_FRAME_BITS),
            psf_taps=firdes.root_raised_cosine(
                _FILTER_COUNT, _FILTER_COUNT, 1, _ROLLOFF, 5 * _SPS * _FILTER_COUNT
            ),
            **self._create_options(),
        )
        graph.msg_connect(sender, "strobe", transmitter, "in")
        graph.connect((transmitter, 0), gain_block := blocks.multiply_const_cc(_TRANSMIT_GAIN))
        for port in (1, 2):
            graph.connect((transmitter, port), blocks.null_sink(gr.sizeof_gr_complex))
        return gain_block

    def build_receiver(self, graph: Any, source: Any, store: Any) -> None:
        """Connect `packet_rx` to `source`. The packets that pass the CRC go to `store`."""
        options = self._create_options()
        header_bit_count = options["hdr_format"].header_nbits()
        receiver = _load_example_block("packet_rx")(
            eb=_ROLLOFF,
            hdr_dec=fec.repetition_decoder.make(header_bit_count, _HEADER_REPETITIONS),
            pld_dec=fec.dummy_decoder.make(_MAX_FRAME_BITS),
            psf_taps=firdes.root_raised_cosine(
                _FILTER_COUNT, _SPS * _FILTER_COUNT, 1, _ROLLOFF, 11 * _SPS * _FILTER_COUNT
            ),
            **options,
        )
        graph.connect(source, blocks.multiply_const_cc(_RECEIVE_GAIN), receiver)
        graph.msg_connect(receiver, "pkt out", store, "store")
        for port in range(5):
            graph.connect((receiver, port), blocks.null_sink(gr.sizeof_gr_complex))


@dataclass(frozen=True)
class PacketLink(StockLink):
    """Back-to-back packets through `PskPacketChain`. The error rate is per packet.

    Using it raises `LinkUnavailableError` without GNU Radio's example files or `grcc`.
    """

    name: str = "QPSK"
    sps: int = _SPS
    byte_count: int = 200 * PAYLOAD_BYTE_COUNT
    snr_search_range_db = 2.0, 20.0
    target_error_rate = compute_target_packet_error_rate(
        PAYLOAD_BYTE_COUNT + _CRC_BYTE_COUNT, _BITS_PER_SYMBOL
    )

    @property
    def receiver_settings(self) -> dict[str, Any]:
        return {"detector": "coherent", "loop_bw": _COSTAS_LOOP_BW}

    @property
    def _payloads(self) -> Array:
        return self.data.reshape(-1, PAYLOAD_BYTE_COUNT)

    @functools.cached_property
    def _chain(self) -> PskPacketChain:
        return PskPacketChain()

    def modulate_data(self) -> Array:
        graph, sender, sink = gr.top_block(), PduSender(), blocks.vector_sink_c()
        graph.connect(self._chain.build_transmitter(graph, sender), sink)
        payloads, deadline = self._payloads, time.monotonic() + _TRANSMIT_TIMEOUT_SECONDS
        graph.start()  # a flowgraph that starts at a message port never finishes
        try:
            for payload in (*payloads, payloads[0]):  # an extra packet flushes the tail
                sender.send_payload(payload)
            while len(offsets := _list_packet_offsets(sink)) <= len(payloads):
                if time.monotonic() > deadline:
                    raise TimeoutError(f"packet_tx sent {len(offsets)} of {len(payloads)} packets")
                time.sleep(_POLL_SECONDS)
        finally:
            graph.stop()
            graph.wait()
        return np.array(sink.data()[: offsets[-1]])

    def measure_error_rate(self, samples: Samples) -> float:
        samples = np.pad(_TRANSMIT_GAIN * samples, _PADDING_LEN)  # they arrive at unit power
        graph, store = gr.top_block(), blocks.message_debug()
        self._chain.build_receiver(graph, blocks.vector_source_c(samples.tolist()), store)
        graph.run()
        return 1 - int(store.num_messages()) / len(self._payloads)


def _list_packet_offsets(sink: Any) -> list[int]:
    return [tag.offset for tag in sink.tags() if str(tag.key) == PACKET_LENGTH_KEY]
