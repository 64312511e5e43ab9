"""Bursts and setting changes in a running flowgraph."""

import inspect
import re
import time
from types import SimpleNamespace

import numpy as np
import pmt
import pytest
from gnuradio import advshield, blocks, gr
from gnuradio.advshield.blocks.shield_internals.status import StatusReporter
from gnuradio.advshield.protection.monitor import Monitor
from graphs import (
    StallingSource,
    create_source,
    create_tag,
    get_samples,
    get_tags,
    run_in_background,
    run_to_sink,
    wait_until,
)
from reference_signals import (
    compute_out_of_band_fraction,
    compute_power,
    compute_psr_db,
    generate_signal,
    to_db,
)

FAST_SETTINGS = {"method": "feedforward", "psr_db": -20}


@pytest.mark.parametrize(
    "tags", [[create_tag(0, "length", 700)], [create_tag(0, "tx_sob"), create_tag(699, "tx_eob")]]
)
def test_single_burst_is_output_without_timeout(tags):
    graph, sink, source = (
        gr.top_block(),
        blocks.vector_sink_c(),
        StallingSource(generate_signal(sample_count=700), tags),
    )
    graph.connect(
        source, advshield.shield(length_tag_key="length", flush_ms=np.inf, **FAST_SETTINGS), sink
    )
    with run_in_background(graph):
        wait_until(lambda: len(sink.data()) == 700)


@pytest.mark.parametrize("declared_len", [87, 702])
def test_wrong_length_tag_does_not_stall_output(declared_len):
    graph, sink = gr.top_block(), blocks.vector_sink_c()
    source = StallingSource(
        generate_signal(sample_count=700), [create_tag(0, "length", declared_len)]
    )
    graph.connect(source, advshield.shield(length_tag_key="length", **FAST_SETTINGS), sink)
    with run_in_background(graph):
        wait_until(lambda: len(sink.data()) == 700)


def test_adjacent_bursts_keep_own_budgets_and_tags():
    lengths, gains = np.array([300, 50, 2500, 900]), np.float32([1, 1e-3, 1, 1e-2])
    clean, starts = (
        generate_signal(sample_count=lengths.sum()) * np.repeat(gains, lengths),
        np.cumsum(lengths) - lengths,
    )
    tags = [
        create_tag(int(start), "length", int(n)) for start, n in zip(starts, lengths, strict=True)
    ]
    tags.append(create_tag(300, "tx_time", (5, 0.25)))
    sink = run_to_sink(
        create_source(clean, tags), advshield.shield(length_tag_key="length", **FAST_SETTINGS)
    )
    assert (300, "tx_time", (5, 0.25)) in get_tags(sink)
    for burst in zip(
        np.split(clean, starts[1:]), np.split(get_samples(sink), starts[1:]), strict=True
    ):
        assert -21 < compute_psr_db(*burst) < -19.8


class ShieldHarness:
    """A flowgraph whose Shield receives one 40960-sample segment at a time."""

    def __init__(self, **settings):
        self.clean = generate_signal("16QAM", 40960, sps=4, pulse="rrc")
        self.source, self.sink = StallingSource(self.clean[:0]), blocks.vector_sink_c()
        self.shield = advshield.shield(1e5, flush_ms=np.inf, **FAST_SETTINGS | settings)
        self.graph, self.status, self.fed_count = gr.top_block(), blocks.message_debug(), 0
        self.graph.connect(self.source, self.shield, self.sink)
        self.graph.msg_connect(self.shield, "status", self.status, "store")
        self.pushed_count = self.released_count = 0
        self._push, self.shield.engine.push = self.shield.engine.push, self._count_push

    def _count_push(self, samples, marks):
        """Count only completed batches: `engine.held` also changes in the middle of one."""
        released = self._push(samples, marks)
        self.released_count += len(released)
        self.pushed_count += len(samples)  # last, because `feed_segment` waits for it
        return released

    def feed_segment(self):
        """Feed one segment, and return the perturbation of its middle part."""
        self.source.samples, self.fed_count = self.clean, self.fed_count + len(self.clean)
        # Wait until only the engine holds samples: a restart clears the scheduler's buffers.
        wait_until(lambda: self.pushed_count == self.fed_count)
        wait_until(lambda: len(self.sink.data()) == self.released_count)
        assert (
            self.fed_count - self.released_count == self.shield.engine.held <= self.shield.delay()
        )
        return (
            get_samples(self.sink)[self.fed_count - 40960 :][12000:30000] - self.clean[12000:30000]
        )

    def measure_psr_db(self):
        return to_db(compute_power(self.feed_segment()) / compute_power(self.clean) + 1e-20)


def test_live_setting_changes_lose_no_samples():
    harness = ShieldHarness(state_tag_key="shield")
    with run_in_background(harness.graph):
        assert harness.measure_psr_db() == pytest.approx(-20, abs=0.3)
        harness.shield.set_enabled(False)
        assert harness.measure_psr_db() == -200
        command = pmt.to_pmt({"enabled": True, "psr_db": -26.0, "method": "noise"})
        for message in (pmt.cons(pmt.intern("psr_db"), pmt.from_long(99)), command):
            harness.shield.core.to_basic_block()._post(pmt.intern("command"), message)
        wait_until(lambda: harness.shield.engine.method == "noise" and harness.shield.core.enabled)
        assert harness.measure_psr_db() == pytest.approx(-26, abs=0.3)
        harness.shield.set_bandwidth(1e4, 5e3)
        assert compute_out_of_band_fraction(harness.feed_segment(), 0.12, 0.05) < 1e-3
        harness.shield.set_bandwidth(0)
        harness.shield.set_method("fgsm")
        assert harness.measure_psr_db() == pytest.approx(-26, abs=0.3)
    off_offset, on_offset = (offset for offset, _, _ in get_tags(harness.sink)[1:])
    perturbed_indices = np.flatnonzero(
        get_samples(harness.sink)[:122880] != np.tile(harness.clean, 3)
    )
    assert [state for *_, state in get_tags(harness.sink)] == [True, False, True]
    assert (
        perturbed_indices[perturbed_indices < on_offset].max(),
        perturbed_indices[perturbed_indices >= off_offset].min(),
    ) == (
        off_offset - 1,
        pytest.approx(on_offset, abs=2),
    )
    status = pmt.to_python(harness.status.get_message(0))
    assert status["psr_db"] == pytest.approx(-20, abs=0.3)
    assert status["bandwidth"] == pytest.approx(33e3, rel=0.15)


def test_status_reports_margin_and_lead_time(monkeypatch):
    engine = advshield.Engine(advshield.Settings(samp_rate=1e5, **FAST_SETTINGS))
    monkeypatch.setattr(
        inspect.getmodule(StatusReporter), "time", SimpleNamespace(monotonic=lambda: 10.05)
    )
    report = StatusReporter(engine, Monitor(engine)).record_batch(
        20000, start_time=10.0, backlog=4000, flush_timeout_seconds=0.1
    )
    assert report["margin"] == pytest.approx(4)  # 0.2 s of signal took 0.05 s
    # The batch, the backlog at that speed, the 1184 samples of a window, and the flush.
    assert report["lead_time"] == pytest.approx(0.05 + 0.01 + 0.01184 + 0.1)


def test_lock_and_restart_lose_no_samples():
    harness = ShieldHarness()
    with run_in_background(harness.graph):
        harness.feed_segment()
        harness.graph.lock()
        harness.graph.unlock()
        assert harness.measure_psr_db() == pytest.approx(-20, abs=0.3)
    with run_in_background(harness.graph):
        assert harness.measure_psr_db() == pytest.approx(-20, abs=0.3)


def test_live_max_loss_change_appears_in_status():
    harness = ShieldHarness(psr_db=None)

    def get_latest_status():
        for _ in range(2):  # a report covers the time since the one before
            time.sleep(0.3)
            count = harness.status.num_messages()
            measured_psr_db = harness.measure_psr_db()
            wait_until(lambda count=count: harness.status.num_messages() > count)
        return pmt.to_python(
            harness.status.get_message(harness.status.num_messages() - 1)
        ), measured_psr_db

    with run_in_background(harness.graph):
        status, default_psr_db = get_latest_status()
        assert status["waveform"] == "16QAM, 4 samples per symbol, RRC pulse, roll-off 0.35"
        assert 1.5 < status["loss_db"] <= 3
        harness.shield.core.to_basic_block()._post(
            pmt.intern("command"), pmt.to_pmt({"max_loss_db": 0.5})
        )
        wait_until(lambda: harness.shield.engine.budget.max_loss_db == 0.5)
        status, reduced_psr_db = get_latest_status()
        assert 0.2 < status["loss_db"] <= 0.5
        assert reduced_psr_db < default_psr_db - 1.5
        harness.shield.set_max_loss_db(None)
        harness.shield.set_psr_db(-30)
        assert harness.measure_psr_db() == pytest.approx(-30, abs=0.3)


class GatedSink(gr.sync_block):
    """A radio stub that consumes samples only up to `stop_offset`."""

    def __init__(self):
        super().__init__("valve", [np.complex64], None)
        self.stop_offset, self.chunks = 0, []

    def work(self, inputs, _):
        self.chunks.append(inputs[0][: self.stop_offset - sum(map(len, self.chunks))].copy())
        time.sleep(0.001)
        return len(self.chunks[-1])

    def receive_samples(self, count):
        self.stop_offset += count
        wait_until(lambda: sum(map(len, self.chunks)) == self.stop_offset)
        time.sleep(0.3)  # for all buffers to fill
        return np.concatenate(self.chunks)


def build_backpressured_graph(samp_rate, **settings):
    clean = generate_signal(sample_count=400_000)
    graph, shield, radio = (
        gr.top_block(),
        advshield.shield(samp_rate, **FAST_SETTINGS | settings),
        GatedSink(),
    )
    graph.connect(create_source(clean), shield, radio)
    return clean, graph, shield, radio


@pytest.mark.parametrize(
    ("samp_rate", "max_buffer_len"), [(48e3, None), (200e3, None), (1e6, None), (1e7, 4096)]
)
def test_enabling_takes_effect_within_100_ms(samp_rate, max_buffer_len):
    clean, graph, shield, radio = build_backpressured_graph(samp_rate, enabled=False)
    if max_buffer_len:
        shield.set_max_output_buffer(max_buffer_len)
    with run_in_background(graph):
        radio.receive_samples(50_000)
        shield.set_enabled(True)
        sent = radio.receive_samples(150_000)
    unprotected_count = np.argmax(sent != clean[:200_000]) - 50_000
    assert 0 <= unprotected_count < (3 * max_buffer_len if max_buffer_len else 0.1 * samp_rate)


def test_buffered_samples_fit_default_buffer():
    _, graph, shield, radio = build_backpressured_graph(200e3)
    with run_in_background(graph):
        radio.receive_samples(50_000)
        output_count = shield.core.nitems_written(0) - radio.nitems_read(0)
        input_count = shield.core.input_blocks[0].nitems_written(0) - shield.core.nitems_read(0)
    assert max(input_count, output_count) <= 8192  # a lock drops these, as for a stock block


def test_log_reports_waveform_and_latency(capfd):
    shield = advshield.shield(2e5, method="feedforward", flush_ms=np.inf)
    run_to_sink(
        create_source(np.r_[generate_signal(sps=2), generate_signal("GMSK", 40000, sps=16)]), shield
    )
    log = "".join(capfd.readouterr())
    assert "found QPSK, 2 samples per symbol" in log
    assert (
        re.findall(r"found GMSK.*latency: up to (\d+) samples", log)[-1]
        == str(shield.delay())
        == "9472"
    )


def test_undetected_waveform_warns_once(capfd):
    run_to_sink(
        create_source(generate_signal("AM-DSB", 20000)), advshield.shield(method="feedforward")
    )
    assert "".join(capfd.readouterr()).count("probably not hidden") == 1
