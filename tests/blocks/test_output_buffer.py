"""Blocks that need many samples at once work after a Shield, as after a stock block."""

import numpy as np
import pytest
from gnuradio import advshield, blocks, gr, pdu
from gnuradio.advshield.blocks.base import STREAM, Block
from graphs import create_source, run_in_background, wait_until
from reference_signals import generate_signal

PACKET_COUNT = 3
SHIELD_FACTORIES = {
    "shield": lambda **settings: advshield.shield(32e3, method="noise", **settings),
    "symbol_shield": lambda **settings: advshield.symbol_shield("QPSK", samp_rate=32e3, **settings),
}


@pytest.fixture(params=SHIELD_FACTORIES)
def create_shield(request):
    return SHIELD_FACTORIES[request.param]


@pytest.mark.parametrize("enabled", [True, False])
@pytest.mark.parametrize(("packet_len", "min_buffer_len"), [(2000, 0), (8000, 0), (20000, 40000)])
def test_tagged_stream_block_gets_every_packet(create_shield, enabled, packet_len, min_buffer_len):
    graph, store, shield = gr.top_block(), blocks.message_debug(), create_shield(enabled=enabled)
    if min_buffer_len:
        shield.set_min_output_buffer(min_buffer_len)
    source = create_source(generate_signal(sample_count=PACKET_COUNT * packet_len))
    tagger = blocks.stream_to_tagged_stream(gr.sizeof_gr_complex, 1, packet_len, "packet_len")
    to_pdu = pdu.tagged_stream_to_pdu(gr.types.complex_t, "packet_len")
    graph.connect(source, tagger, shield, to_pdu)
    graph.msg_connect(to_pdu, "pdus", store, "store")
    with run_in_background(graph):
        wait_until(lambda: store.num_messages() == PACKET_COUNT)


class ChunkSink(Block):
    """Takes 6000 samples at a time, which neither a tag nor an output multiple announces."""

    def __init__(self):
        super().__init__("chunk_sink", STREAM, None)

    def forecast(self, output_count, input_port_count):
        return [6000]

    def process(self, samples):
        self.take(6000)
        return 0


@pytest.mark.parametrize("enabled", [True, False])
def test_block_with_large_forecast_gets_every_sample(enabled):
    graph, sink = gr.top_block(), ChunkSink()
    shield = SHIELD_FACTORIES["shield"](enabled=enabled)
    graph.connect(create_source(generate_signal(sample_count=18000)), shield, sink)
    with run_in_background(graph):
        wait_until(lambda: sink.consumed_count == 18000)


@pytest.mark.parametrize("vector_len", [1280, 4096])
def test_large_downstream_multiple_logs_no_buffer_warning(create_shield, vector_len, capfd):
    graph, sink = gr.top_block(), blocks.vector_sink_c(vector_len)
    source = create_source(generate_signal(sample_count=2 * vector_len))
    to_vector = blocks.stream_to_vector(gr.sizeof_gr_complex, vector_len)
    graph.connect(source, create_shield(), to_vector, sink)
    graph.run()
    assert len(sink.data()) == 2 * vector_len
    assert "output buffer" not in "".join(capfd.readouterr())


def test_vector_items_log_no_buffer_warning(capfd):
    graph, sink = gr.top_block(), blocks.vector_sink_c(48)
    source = blocks.vector_source_c(np.ones(480, complex).tolist(), False, 48)
    graph.connect(source, advshield.symbol_shield("BPSK", 48, samp_rate=32e3), sink)
    graph.run()
    assert len(sink.data()) == 480
    assert "output buffer" not in "".join(capfd.readouterr())
