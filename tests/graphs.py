"""Running samples through GNU Radio blocks."""

import time
from contextlib import contextmanager

import numpy as np
import pmt
from gnuradio import blocks, gr


def create_tag(offset, key, value=True):
    return gr.tag_utils.python_to_tag((offset, pmt.intern(key), pmt.to_pmt(value), pmt.PMT_F))


def run_to_sink(source, *chain, call_size=None):
    """Run `source` through `chain`, up to `call_size` samples per call; return the vector sink."""
    graph, sink = gr.top_block(), blocks.vector_sink_c()
    if call_size:
        chain = (blocks.copy(gr.sizeof_gr_complex), *chain)
        chain[0].set_max_noutput_items(call_size)
    graph.connect(source, *chain, sink)
    graph.run()
    graph.disconnect_all()  # so that a block can join another graph before this one is collected
    return sink


def get_samples(sink):
    return np.array(sink.data(), np.complex64)


def get_messages(store):
    """Return the messages that a `message_debug` has stored, as Python values."""
    return [pmt.to_python(store.get_message(index)) for index in range(store.num_messages())]


def get_tags(sink):
    """Return the sorted `(offset, key, value)` tuples of a vector sink's tags."""
    return sorted(
        (stream_tag.offset, str(stream_tag.key), pmt.to_python(stream_tag.value))
        for stream_tag in sink.tags()
    )


def create_source(samples, tags=()):
    return blocks.vector_source_c(np.asarray(samples).tolist(), False, 1, list(tags))


def run_blocks(samples, *chain, call_size=None):
    """Return the output of the blocks in `chain` for the input `samples`."""
    return get_samples(run_to_sink(create_source(samples), *chain, call_size=call_size))


class StallingSource(gr.sync_block):
    """Outputs `samples`, then stalls without ending the stream."""

    def __init__(self, samples, tags=()):
        super().__init__("trickle", None, [np.complex64])
        self.samples, self.pending_tags = samples, list(tags)

    def work(self, _, outputs):
        # Do not assign `samples` when it is empty: a test may be replacing it concurrently.
        if sample_count := min(len(self.samples), len(outputs[0])):
            outputs[0][:sample_count], self.samples = (
                self.samples[:sample_count],
                self.samples[sample_count:],
            )
        while self.pending_tags:
            self.add_item_tag(0, self.pending_tags.pop())
        time.sleep(0.002)
        return sample_count


def wait_until(condition):
    """Poll `condition` until it is true, and fail after 30 seconds."""
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextmanager
def run_in_background(*graphs):
    """Run `graphs` for the duration of the context."""
    for graph in graphs:
        graph.start()
    try:
        yield
    finally:
        for graph in graphs:
            graph.stop()
            graph.wait()
