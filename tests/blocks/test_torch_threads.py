"""The division of torch's threads among running blocks."""

import numpy as np
import pytest
import torch
from gnuradio import blocks, gr
from gnuradio.advshield.blocks.base import STREAM
from gnuradio.advshield.blocks.runtime.torch_threads import ComputingBlock
from graphs import run_in_background, wait_until


class ThreadCountProbe(ComputingBlock):
    def __init__(self):
        super().__init__("thread_count_probe", STREAM, None)
        self.thread_count = 0

    def process(self, samples):
        self.thread_count = torch.get_num_threads()
        self.take(len(samples))
        return 0


@pytest.fixture
def four_threads():
    original_count = torch.get_num_threads()
    torch.set_num_threads(4)
    yield
    torch.set_num_threads(original_count)


def test_running_blocks_split_and_restore_threads(four_threads):
    graphs, probes = [gr.top_block(), gr.top_block()], [ThreadCountProbe(), ThreadCountProbe()]
    for graph, probe in zip(graphs, probes, strict=True):
        graph.connect(blocks.null_source(np.complex64().itemsize), probe)
    with run_in_background(graphs[0]):
        wait_until(lambda: probes[0].thread_count == 4)
        with run_in_background(graphs[1]):
            wait_until(lambda: [probe.thread_count for probe in probes] == [2, 2])
        wait_until(lambda: probes[0].thread_count == 4)
    assert torch.get_num_threads() == 4
