"""The Modulation Source, the Fading Channel and the AMC Sink's basic behaviour."""

import numpy as np
import pytest
from gnuradio import advshield, blocks, gr
from gnuradio.advshield.signals.channels import CHANNELS
from graphs import (
    create_source,
    create_tag,
    get_messages,
    get_samples,
    get_tags,
    run_blocks,
    run_to_sink,
)
from reference_signals import compute_power, compute_psr_db, generate_noise, generate_signal


def create_head(count):
    return blocks.head(gr.sizeof_gr_complex, count)


def test_source_cycles_and_tags_modulations():
    source = advshield.modulation_source("bpsk, FM", amplitude=0.5, dwell=5000)
    sink = run_to_sink(source, create_head(15000))
    assert [(offset, name) for offset, _, name in get_tags(sink)] == [
        (0, "BPSK"),
        (5000, "FM"),
        (10000, "BPSK"),
    ]
    bpsk, fm, _ = get_samples(sink).reshape(3, -1)
    assert not bpsk.imag.round(5).any()
    assert compute_power(bpsk) == pytest.approx(0.25, rel=0.05)
    np.testing.assert_allclose(np.abs(fm), 0.5, rtol=1e-5)


@pytest.mark.parametrize("amplitude", [1e-4, 30])
def test_channel_snr_is_relative_to_input_power(amplitude):
    clean = np.pad(generate_signal(sample_count=30000, amplitude=amplitude), (5000, 0))
    received = run_blocks(clean, advshield.fading_channel("awgn", 10))
    assert compute_psr_db(clean[6000:], received[6000:]) == pytest.approx(-10, abs=0.2)


@pytest.mark.parametrize("kind", CHANNELS)
def test_channel_keeps_tags_and_ignores_call_size(kind):
    clean = generate_signal(sample_count=5000)
    sink = run_to_sink(
        create_source(clean, [create_tag(4999, "a")]), advshield.fading_channel(kind), call_size=97
    )
    assert get_tags(sink) == [(4999, "a", True)]
    expected = run_blocks(clean, advshield.fading_channel(kind))
    np.testing.assert_allclose(get_samples(sink), expected, atol=1e-5)


def test_sink_labels_each_valid_frame(resnet):
    segments = [
        generate_signal("BPSK", 2560),
        generate_signal("FM", 1536),
        np.zeros(1024),
        np.full(1024, np.nan),
    ]
    samples = np.concatenate([*segments, generate_signal("FM", 1500)]).astype(np.complex64)
    samples[:4096] += 0.02 * generate_noise(4096)
    tags = [create_tag(0, "modulation", "BPSK"), create_tag(2560, "modulation", "FM")]
    graph, sink, store = gr.top_block(), advshield.amc_sink(), blocks.message_debug()
    graph.connect(create_source(samples, tags), sink)
    graph.msg_connect(sink, "labels", store, "store")
    graph.run()
    messages = get_messages(store)
    assert [message["offset"] for message in messages] == [0, 1024, 2048, 3072, 6144]
    assert [message.get("truth") for message in messages] == ["BPSK", "BPSK", None, "FM", "FM"]
    assert [messages[n]["label"] for n in (0, 1, 3)] == ["BPSK", "BPSK", "FM"]
    expected = resnet.probabilities(samples[None, :1024]).max().item()
    assert messages[0]["confidence"] == pytest.approx(expected, abs=0.02)
    assert sink.tally.to_report()["frames"] == 5


@pytest.mark.parametrize(
    ("block", "settings", "error_pattern"),
    [
        ("modulation_source", {"modulation": "QPSK,7QAM"}, "7QAM"),
        ("modulation_source", {"dwell": 0}, "dwell"),
        ("fading_channel", {"kind": "space"}, "unknown channel"),
        ("fading_channel", {"snr_db": np.nan}, "snr_db"),
        ("amc_sink", {"model": __file__}, "damaged"),
        ("amc_sink", {"device": "cuda:99"}, "no GPU"),
    ],
)
def test_constructors_reject_invalid_settings(block, settings, error_pattern):
    with pytest.raises(advshield.InputError, match=error_pattern):
        getattr(advshield, block)(**settings)


def test_keep_up_counts_skipped_frames():
    graph, sink = gr.top_block(), advshield.amc_sink(keep_up=True)
    graph.connect(
        blocks.vector_source_c(generate_signal().tolist(), True), create_head(5000 * 1024), sink
    )
    graph.run()
    assert sink.skipped > 0
    assert sink.skipped + sink.tally.to_report()["frames"] == 5000
