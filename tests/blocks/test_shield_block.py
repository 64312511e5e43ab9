import gc
import os
import time
import weakref

import numpy as np
import pytest
from gnuradio import advshield, blocks, gr
from graphs import (
    StallingSource,
    create_source,
    create_tag,
    get_samples,
    get_tags,
    run_blocks,
    run_in_background,
    run_to_sink,
    wait_until,
)
from hypothesis import given
from hypothesis import strategies as st
from reference_signals import compute_psr_db, generate_signal, push_and_flush


@pytest.fixture
def make_shield(tiny_classifier):
    return lambda **settings: advshield.shield(
        **{"model": tiny_classifier, "steps": 1, "psr_db": -20} | settings
    )


@given(st.data())
def test_sample_count_and_tag_offsets_are_preserved(make_shield, data):
    count = data.draw(st.sampled_from([0, 1, 1023, 1024, 1025, 5000, 20000]))
    call_size = data.draw(st.sampled_from([13, 1000, 4096]))
    offsets = st.one_of(st.integers(0, count), st.sampled_from([0, 1023, 1024, count - 1]))
    keys = st.sampled_from(["note", "tx_sob", "tx_eob", "tx_time"])
    tag_positions = [
        position
        for position in data.draw(st.lists(st.tuples(offsets, keys)))
        if 0 <= position[0] < count
    ]
    expected = sorted((offset, key, n + 1) for n, (offset, key) in enumerate(tag_positions))
    clean = generate_signal(
        sample_count=count, amplitude=data.draw(st.sampled_from([1e-9, 0.2, 1e4]))
    )
    source = create_source(clean, [create_tag(*entry) for entry in expected])
    sink = run_to_sink(source, make_shield(flush_ms=np.inf), call_size=call_size)
    assert get_tags(sink) == expected
    assert len(sink.data()) == count
    if count:
        assert -21 < compute_psr_db(clean, get_samples(sink)) < -19.8


def test_block_output_matches_engine(tiny_classifier):
    clean, settings = (
        generate_signal(sample_count=3000),
        {"model": tiny_classifier, "method": "dc-pgd", "steps": 1},
    )
    engine = advshield.Engine(advshield.Settings(**settings))
    expected = push_and_flush(engine, clean, [advshield.Mark(1500, "FM")])
    source = create_source(clean, [create_tag(1500, "modulation", "FM")])
    sink = run_to_sink(source, advshield.shield(flush_ms=np.inf, **settings))
    assert compute_psr_db(expected - clean, get_samples(sink) - clean + 1e-9) < -15


@pytest.mark.parametrize(("flush_ms", "tags"), [(20, []), (np.inf, [create_tag(1499, "tx_eob")])])
def test_partial_frame_flushes_on_timeout_or_burst_end(make_shield, flush_ms, tags):
    clean, graph, sink = generate_signal(sample_count=1500), gr.top_block(), blocks.vector_sink_c()
    source = StallingSource(clean, tags)
    graph.connect(source, make_shield(flush_ms=flush_ms), sink)
    with run_in_background(graph):
        wait_until(lambda: len(sink.data()) == 1500)
    assert compute_psr_db(clean, get_samples(sink)) == pytest.approx(-20, abs=0.7)


def test_stalled_sink_stops_input_consumption(make_shield):
    class StalledSink(gr.sync_block):
        def work(self, *_):
            time.sleep(0.01)
            return 0

    graph, shield, sink = (
        gr.top_block(),
        make_shield(enabled=False),
        StalledSink("r", [np.complex64], None),
    )
    graph.connect(blocks.vector_source_c(generate_signal().tolist(), True), shield, sink)
    with run_in_background(graph):
        wait_until(lambda: shield.core.nitems_written(0) > 2000)
        time.sleep(0.3)
        assert shield.core.nitems_read(0) < 20_000  # a tenth of a second


def test_model_failure_stops_flowgraph_without_output(make_shield, capfd):
    shield = make_shield(method="dc-pgd")
    shield.engine.classifier.network.head.weight.fill_(np.nan)
    assert not run_to_sink(blocks.vector_source_c(generate_signal().tolist(), True), shield).data()
    assert "model" in str(shield.error)
    assert str(shield.error) in "".join(capfd.readouterr())


def test_nan_and_overload_are_logged(make_shield, capfd):
    clean = generate_signal(sample_count=2000)
    clean[[5, 900]] = np.nan, 4
    assert run_blocks(clean, make_shield())[5] == 0
    log = "".join(capfd.readouterr())
    assert "NaN" in log
    assert "scale it by 0.225" in log


def test_setters_apply_and_validate(make_shield):
    shield, clean = make_shield(), generate_signal()
    shield.set_psr_db(-30)
    assert compute_psr_db(clean, run_blocks(clean, shield)) == pytest.approx(-30, abs=0.4)
    shield.set_enabled(False)
    np.testing.assert_array_equal(run_blocks(clean, shield), clean)
    with pytest.raises(advshield.InputError, match="psr_db"):
        shield.set_psr_db(10)


def test_companion_advanced_tab_methods_work(make_shield, capfd):
    shield, clean = make_shield(), generate_signal()
    shield.unset_processor_affinity()
    shield.set_processor_affinity([core := min(os.sched_getaffinity(0))])
    shield.set_block_alias("mine")
    shield.set_min_output_buffer(1 << 16)
    shield.set_log_level("error")
    assert len(run_blocks(clean * 9, shield)) == len(clean)
    assert (shield.processor_affinity(), shield.log_level()) == ([core], "error")
    assert "scale it" not in "".join(capfd.readouterr())


def test_feedforward_with_custom_model_warns(make_shield, capfd):
    make_shield(method="feedforward")
    advshield.shield(method="feedforward")
    assert "".join(capfd.readouterr()).count("does not use the given model") == 1


def test_block_lifetime_matches_flowgraph(make_shield):
    graph, sink, shield = gr.top_block(), blocks.vector_sink_c(), make_shield()
    graph.connect(create_source(generate_signal()), shield, sink)
    engine = weakref.ref(shield.engine)
    del shield
    make_shield()
    gc.collect()
    graph.run()
    assert len(sink.data()) == 8192
    del graph
    make_shield()
    gc.collect()
    assert engine() is None


@pytest.mark.parametrize(
    "settings", [{"bandwidth": 3e5}, {"samp_rate": 0}, {"samp_rate": None}, {"flush_ms": -1}]
)
def test_constructor_rejects_invalid_settings(make_shield, settings):
    with pytest.raises(advshield.InputError, match=next(iter(settings))):
        make_shield(**settings)


@pytest.mark.parametrize("name", ["enabled", "flush_ms", "length_tag_key", "state_tag_key"])
def test_stream_options_are_validated_before_engine_is_built(name):
    with pytest.raises(advshield.InputError, match=name):
        advshield.shield(model="missing.safetensors", **{name: -1})
    with pytest.raises(advshield.InputError, match=name):
        advshield.symbol_shield("QPSK", network="missing.safetensors", **{name: -1})


@pytest.mark.parametrize(("samp_rate", "warning_count"), [(10, 0), (1e10, 1)])
def test_low_throughput_warns_once_and_still_shields(make_shield, capfd, samp_rate, warning_count):
    clean = generate_signal()
    shielded = run_blocks(clean, make_shield(samp_rate=samp_rate, method="dc-pgd"))
    assert compute_psr_db(clean, shielded) == pytest.approx(-20, abs=0.2)
    assert "".join(capfd.readouterr()).count("use feedforward") == warning_count
