"""The objects that running Shields exclude from garbage collection."""

import gc

import pytest
from gnuradio import advshield, blocks, gr
from graphs import StallingSource, run_in_background, wait_until


def build_graph():
    graph, shield = gr.top_block(), advshield.symbol_shield("QPSK")
    graph.source = StallingSource([])  # a flowgraph does not keep a Python block alive
    graph.connect(graph.source, shield, blocks.null_sink(gr.sizeof_gr_complex))
    return graph, shield


def is_collectable(value):
    return any(each is value for each in gc.get_objects())


@pytest.fixture
def unfrozen_objects():
    gc.unfreeze()
    yield
    gc.collect()
    gc.freeze()  # as in conftest.py


@pytest.mark.usefixtures("unfrozen_objects")
@pytest.mark.parametrize("is_frozen_by_application", [False, True])
def test_objects_are_frozen_until_last_shield_stops(is_frozen_by_application):
    (first_graph, first_shield), (second_graph, second_shield) = build_graph(), build_graph()
    marker = []
    if is_frozen_by_application:
        gc.freeze()
    with run_in_background(first_graph):
        with run_in_background(second_graph):
            wait_until(lambda: first_shield.core.is_running and second_shield.core.is_running)
            assert not is_collectable(marker)
        assert not is_collectable(marker)
    assert is_collectable(marker) != is_frozen_by_application
