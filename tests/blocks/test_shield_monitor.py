"""The monitor in the Shield blocks: `residual_accuracy` and the warning."""

from dataclasses import dataclass, field
from unittest import mock

import numpy as np
import pmt
import pytest
from gnuradio import advshield, blocks, gr
from gnuradio.advshield.blocks.shield_internals.log_messages import ShieldLogger
from gnuradio.advshield.protection import monitor as monitor_module
from gnuradio.advshield.protection import output_sampler
from gnuradio.advshield.protection.constellation import get_constellation
from gnuradio.advshield.protection.monitor import GROUP_FRAME_COUNT, Monitor
from graphs import StallingSource, get_messages, run_blocks, run_in_background, wait_until
from reference_signals import generate_signal

FEEDFORWARD = {"method": "feedforward", "seed": 0}
CASES = [("8PSK", True, 1.0, 1), ("16QAM", True, 0.0, 0), ("16QAM", False, 1.0, 0)]


def generate_rrc(modulation, sample_count):
    return generate_signal(modulation, sample_count, sps=4, pulse="rrc")


def list_accuracies(status):
    reports = get_messages(status)
    return [x["residual_accuracy"] for x in reports if x["residual_accuracy"] is not None]


@pytest.mark.parametrize(("modulation", "enabled", "accuracy", "warning_count"), CASES)
@pytest.mark.parametrize("block", ["shield", "symbol_shield"])
def test_short_stream_gets_figure_and_warning(
    block, modulation, enabled, accuracy, warning_count, capfd
):
    if block == "shield":
        clean = generate_rrc(modulation, 100_000)
        shield = advshield.shield(enabled=enabled, **FEEDFORWARD)
    else:
        clean = np.random.default_rng(0).choice(get_constellation(modulation).points, 10_000)
        shield = advshield.symbol_shield(modulation, enabled=enabled, sps=4, seed=0)
    graph, status, sink = gr.top_block(), blocks.message_debug(), blocks.null_sink(8)
    graph.connect(source := StallingSource(clean), shield, sink)
    graph.msg_connect(shield, "status", status, "store")
    with run_in_background(graph):
        wait_until(lambda: not len(source.samples) and list_accuracies(status))
    assert list_accuracies(status)[-1] == pytest.approx(accuracy, abs=0.3)
    assert "".join(capfd.readouterr()).count(":warning:") == warning_count


@pytest.mark.parametrize(("modulation", "enabled", "accuracy", "warning_count"), CASES)
def test_thirty_pdus_get_figure_and_warning(modulation, enabled, accuracy, warning_count, capfd):
    graph, shield = gr.top_block(), advshield.pdu_shield(enabled=enabled, **FEEDFORWARD)
    pdus, status = blocks.message_debug(), blocks.message_debug()
    graph.msg_connect(shield, "pdus", pdus, "store")
    graph.msg_connect(shield, "status", status, "store")
    with run_in_background(graph):
        for packet in generate_rrc(modulation, 30 * 1000).reshape(30, -1):
            pdu = pmt.cons(pmt.PMT_NIL, pmt.to_pmt(packet))
            shield.to_basic_block()._post(pmt.intern("pdus"), pdu)
        wait_until(lambda: pdus.num_messages() == 30 and list_accuracies(status))
    assert list_accuracies(status)[-1] == pytest.approx(accuracy, abs=0.3)
    assert "".join(capfd.readouterr()).count(":warning:") == warning_count


def test_verdict_is_completed_when_the_stream_ends(capfd):
    run_blocks(generate_rrc("8PSK", 60_000), advshield.shield(1e7, **FEEDFORWARD))
    assert "".join(capfd.readouterr()).count("8PSK is not hidden") == 1


@dataclass
class SimulatedHost:
    """Replaces the `time` module. The default durations are those of `feedforward` at 200 kS/s."""

    batch_len: int = 4096
    batch_seconds: float = 0.02
    batch_cpu_seconds: float = 0.009
    elapsed_seconds: float = 0.0
    engine_cpu_seconds: float = 0.0
    monitor_cpu_seconds: float = 0.0
    check_frame_counts: list[int] = field(default_factory=list)

    def monotonic(self):
        return self.elapsed_seconds

    def thread_time(self):
        return self.engine_cpu_seconds + self.monitor_cpu_seconds


@pytest.fixture
def host(monkeypatch):
    """A `SimulatedHost` that charges the monitor for receiving and classifying frames."""
    host = SimulatedHost()
    receive_frames, predict_labels = Monitor._receive_frames, monitor_module._predict_labels

    def record_reception(*arguments):
        frames = receive_frames(*arguments)
        host.monitor_cpu_seconds += 0.001 + 0.0004 * len(frames)
        return frames

    def record_classification(classifier, frames):
        host.monitor_cpu_seconds += 0.0035 + 0.0007 * len(frames)
        host.check_frame_counts.append(len(frames))
        return predict_labels(classifier, frames)

    monkeypatch.setattr(monitor_module, "time", host)
    monkeypatch.setattr(output_sampler, "time", host)
    monkeypatch.setattr(Monitor, "_receive_frames", record_reception)
    monkeypatch.setattr(monitor_module, "_predict_labels", record_classification)
    return host


@pytest.fixture
def feed_batches(host):
    """A function that feeds batches to a logged engine, and returns its warnings and accuracy."""
    engine, log = advshield.Engine(advshield.Settings(**FEEDFORWARD)), mock.Mock()
    logger = ShieldLogger(engine, log, is_stream=True)

    def feed_batches(modulation, batch_count, **changes):
        engine.change_settings(**changes)
        for batch in generate_rrc(modulation, batch_count * host.batch_len).reshape(
            batch_count, -1
        ):
            host.elapsed_seconds += host.batch_seconds
            host.engine_cpu_seconds += host.batch_cpu_seconds
            logger.log_output_diagnostics(len(engine.push(batch)))
        return [call.args[0] for call in log.warn.call_args_list], logger.monitor.take_accuracy()

    return feed_batches


@pytest.mark.parametrize(
    ("modulation", "changes"), [("8PSK", {}), ("16QAM", {"max_loss_db": 0.1})], ids=["8PSK", "live"]
)
def test_late_exposure_warns_once(feed_batches, modulation, changes):
    messages, accuracy = feed_batches("16QAM", 100)
    assert not messages
    assert accuracy < 0.2
    (message,), accuracy = feed_batches(modulation, 30, **changes)
    assert message.startswith(modulation)
    assert "is not hidden" in message
    assert accuracy > 0.6


@pytest.mark.parametrize(
    ("batch_seconds", "batch_cpu_seconds", "batch_count", "frame_count", "min_check_rate"),
    [(0.02, 0.009, 250, 1, 3), (0.02, 0.02, 100, 1, 7), (0.32, 0.32, 20, GROUP_FRAME_COUNT, 3)],
    ids=["200 kS/s", "full load", "long batches"],
)
def test_routine_check_rate_size_and_cpu_fraction(
    host, feed_batches, batch_seconds, batch_cpu_seconds, batch_count, frame_count, min_check_rate
):
    host.batch_seconds, host.batch_cpu_seconds = batch_seconds, batch_cpu_seconds
    host.batch_len *= frame_count
    feed_batches("16QAM", 30)
    host.check_frame_counts.clear()
    previous_cpu_seconds = host.monitor_cpu_seconds
    feed_batches("16QAM", batch_count)
    assert set(host.check_frame_counts) == {frame_count}
    assert len(host.check_frame_counts) >= min_check_rate * batch_count * batch_seconds
    monitor_cpu_seconds = host.monitor_cpu_seconds - previous_cpu_seconds
    assert monitor_cpu_seconds <= 0.05 * batch_count * batch_cpu_seconds


def test_accuracy_follows_each_check_and_verdict_each_group(host):
    """The model starts to recognise a hidden signal, whose waveform and settings do not change."""
    engine = advshield.Engine(advshield.Settings(**FEEDFORWARD))
    monitor = Monitor(engine, is_live=True)
    batches = iter(generate_rrc("16QAM", 100 * 4096).reshape(100, -1))

    def run_batch():
        host.elapsed_seconds += 0.099
        host.engine_cpu_seconds += 0.099
        engine.push(next(batches))
        return monitor.run_due_check()

    def patch_label(label):
        return mock.patch.object(
            monitor_module, "_predict_labels", side_effect=lambda _, frames: [label] * len(frames)
        )

    while not run_batch():  # the first group, with its clean frames
        pass
    with patch_label("FM"):
        for _ in range(10):  # groups, which fill the window of 32 frames
            while not run_batch():
                pass
    assert monitor.take_accuracy() == 0
    results = {}  # by the number of correct labels
    with patch_label("16QAM") as classify:
        while classify.call_count < 12:
            run_batch()
            results[classify.call_count] = monitor.take_accuracy(), len(monitor.list_verdicts())
    # 11 of 32 is above the threshold already, but that frame does not complete a group.
    for count in range(1, 13):
        assert results[count] == (pytest.approx(count / 32), int(count == 12))
