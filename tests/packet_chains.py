"""GNU Radio's own packet transmitters and receivers, with a Shield and noise between them."""

import time

import numpy as np
from gnuradio import blocks, digital, filter, gr, pdu
from gnuradio.advshield.blocks.links.packet_link import (
    PACKET_LENGTH_KEY,
    PAYLOAD_BYTE_COUNT,
    PduSender,
    PskPacketChain,
)
from gnuradio.filter import firdes
from graphs import StallingSource, get_samples, get_tags, run_in_background, wait_until
from reference_signals import compute_power, generate_noise


class OfdmChain:
    """`ofdm_tx` and `ofdm_rx`, with a QPSK payload."""

    def build_transmitter(self, graph, source):
        stream = pdu.pdu_to_tagged_stream(gr.types.byte_t, PACKET_LENGTH_KEY)
        graph.msg_connect(source, "strobe", stream, "pdus")
        graph.connect(
            stream,
            digital.ofdm_tx(packet_length_tag_key=PACKET_LENGTH_KEY, bps_payload=2),
            gain_block := blocks.multiply_const_cc(0.015),
        )
        return gain_block

    def build_receiver(self, graph, source, store):
        packets = pdu.tagged_stream_to_pdu(gr.types.byte_t, PACKET_LENGTH_KEY)
        graph.connect(
            source, digital.ofdm_rx(packet_length_tag_key=PACKET_LENGTH_KEY, bps_payload=2), packets
        )
        graph.msg_connect(packets, "pdus", store, "store")


class GmskChain:
    """`gmsk_mod` and `gmsk_demod`. The length tags count bytes, not samples."""

    def build_transmitter(self, graph, source):
        stream = pdu.pdu_to_tagged_stream(gr.types.byte_t, PACKET_LENGTH_KEY)
        crc = digital.crc32_bb(False, PACKET_LENGTH_KEY)
        header = digital.protocol_formatter_bb(
            digital.header_format_default(_ACCESS_CODE, 0), PACKET_LENGTH_KEY
        )
        mux = blocks.tagged_stream_mux(1, PACKET_LENGTH_KEY)
        graph.msg_connect(source, "strobe", stream, "pdus")
        graph.connect(stream, crc, header, (mux, 1))
        graph.connect(crc, (mux, 2))
        for port, length in ((0, 24), (3, 4)):  # padding to lock and flush the receiver
            padding = blocks.vector_source_b([0x33, 0x55], True)
            graph.connect(
                padding,
                blocks.stream_to_tagged_stream(1, 1, length, PACKET_LENGTH_KEY),
                (mux, port),
            )
        graph.connect(mux, modulator := digital.gmsk_mod(4))
        return modulator

    def build_receiver(self, graph, source, store):
        packets = pdu.tagged_stream_to_pdu(gr.types.byte_t, PACKET_LENGTH_KEY)
        graph.connect(
            source,
            filter.fir_filter_ccf(1, firdes.low_pass(1, 4, 0.6, 0.2)),
            digital.gmsk_demod(4),
            digital.correlate_access_code_bb_ts(_ACCESS_CODE, 4, PACKET_LENGTH_KEY),
            blocks.repack_bits_bb(1, 8, PACKET_LENGTH_KEY, False, gr.GR_MSB_FIRST),
            digital.crc32_bb(True, PACKET_LENGTH_KEY),
            packets,
        )
        graph.msg_connect(packets, "pdus", store, "store")


CHAINS = {"packet_tx": PskPacketChain, "ofdm_tx": OfdmChain, "gmsk_mod": GmskChain}
_ACCESS_CODE = digital.packet_utils.default_access_code


def transmit_packets(chain, shield, packet_count):
    """Return `[clean, shielded]`, each a list with one array of samples per packet.

    Each packet is sent only after `shield` has output all samples of the previous one.
    """
    graph, sender, clean, sent = (
        gr.top_block(),
        PduSender(),
        blocks.vector_sink_c(),
        blocks.vector_sink_c(),
    )
    transmitter = chain.build_transmitter(graph, sender)
    graph.connect(transmitter, clean)
    graph.connect(transmitter, shield, sent)
    end_offsets, buffers_tail = [0], getattr(chain, "buffers_tail", False)
    shape = packet_count + buffers_tail, PAYLOAD_BYTE_COUNT  # an extra packet flushes the tail
    with run_in_background(graph):
        for payload in np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8):
            sender.send_payload(payload)
            wait_until(lambda: sent.nitems_read(0) == clean.nitems_read(0) > end_offsets[-1] + 300)
            end_offsets.append(sent.nitems_read(0))
    if buffers_tail:
        end_offsets = np.cumsum(
            [0, *(length for _, key, length in get_tags(clean) if key == PACKET_LENGTH_KEY)]
        )
    return [np.split(get_samples(sink), end_offsets[1:])[:packet_count] for sink in (clean, sent)]


def count_valid_packets(chain, bursts, snr_db, seed=0):
    """Count the `bursts` that pass the receiver's CRC, in white noise at `snr_db`."""
    stream = np.concatenate([np.pad(burst, (1000, 1000)) for burst in bursts] + [np.zeros(30000)])
    noise_amplitude = np.sqrt(compute_power(np.concatenate(bursts))) * 10 ** (-snr_db / 20)
    graph, store = gr.top_block(), blocks.message_debug()
    source = StallingSource(stream + noise_amplitude * generate_noise(len(stream), seed))
    chain.build_receiver(graph, source, store)
    with run_in_background(graph):  # poll, because an end of stream would drop the queued messages
        progress = None
        while progress != (progress := (source.nitems_written(0), store.num_messages())):
            time.sleep(0.25)
    return store.num_messages()
