from gnuradio.advshield.blocks.companion.flowgraphs import load_examples


def test_dvbt_example_is_hidden_and_decodes():
    (example,) = load_examples("dvbt")
    graph = example()
    graph.run()
    stream = bytes(graph.sink.data())
    first = graph.packets.index(stream[:188])  # the receiver starts at the second superframe
    assert len(stream) >= 256 * 188
    assert stream == b"".join(graph.packets[first:])[: len(stream)]
    assert graph.eavesdropper.tally.accuracy < 0.2
