import numpy as np
import pytest
import torch
from gnuradio import advshield, blocks, gr
from gnuradio.advshield.signals.band import Band
from gnuradio.advshield.signals.filter_design import FILTERS, design_iir_sections
from gnuradio.advshield.signals.filters import apply_circular_filter
from graphs import (
    StallingSource,
    create_source,
    create_tag,
    get_tags,
    run_blocks,
    run_in_background,
    run_to_sink,
    wait_until,
)
from hypothesis import given
from hypothesis import strategies as st
from reference_signals import compute_power, generate_noise, shift_frequency, to_db
from scipy import signal

IIR_KINDS = ["cheby1", "cheby2", "butter"]
call_sizes = st.sampled_from([1, 7, 1000, 1024, 4096])


@given(st.sampled_from(IIR_KINDS), st.floats(0.005, 0.95), st.integers(1, 12), call_sizes)
def test_iir_equals_scipy(kind, width, order, call_size):
    samples = generate_noise(3000)
    block = advshield.intercept_filter(kind, 1, width, order=order)
    expected = signal.sosfilt(
        design_iir_sections(kind, Band(width), order), samples.astype(complex)
    )
    np.testing.assert_allclose(run_blocks(samples, block, call_size=call_size), expected, atol=1e-6)


@given(st.sampled_from([0, 1, 1023, 1024, 1025, 20_001]), st.floats(0.01, 1), call_sizes)
def test_fft_equals_numpy(sample_count, width, call_size):
    samples = generate_noise(sample_count)
    spectra = np.fft.fft(np.pad(samples, (0, -sample_count % 1024)).reshape(-1, 1024))
    expected = np.fft.ifft(spectra * (np.abs(np.fft.fftfreq(1024)) <= width / 2)).ravel()[
        :sample_count
    ]
    filtered = run_blocks(samples, advshield.intercept_filter("fft", 1, width), call_size=call_size)
    np.testing.assert_allclose(filtered, expected, atol=3e-6)


@pytest.mark.parametrize("max_output_buffer", [4096, 65536])
def test_fft_outputs_each_complete_block_at_once_across_reconfiguration(max_output_buffer):
    graph, sink = gr.top_block(), blocks.vector_sink_c()
    source, block = StallingSource(generate_noise(1500)), advshield.intercept_filter("fft")
    block.set_max_output_buffer(0, max_output_buffer)
    graph.connect(source, block, sink)
    with run_in_background(graph):
        wait_until(lambda: len(sink.data()) == 1024)
        graph.lock()
        graph.unlock()
        source.samples = generate_noise(1024)
        wait_until(lambda: len(sink.data()) == 2048)


@pytest.mark.parametrize(("kind", "edge_db"), [("cheby1", -0.5), ("cheby2", -3), ("butter", -3)])
def test_bandwidth_is_two_sided(kind, edge_db):
    def measure_gain_db(frequency_hz):
        tone = shift_frequency(np.ones(4000), frequency_hz / 200e3)
        return to_db(
            compute_power(run_blocks(tone, advshield.intercept_filter(kind, 200e3, 135e3))[2000:])
        )

    assert measure_gain_db(67.5e3) == pytest.approx(edge_db, abs=0.05)
    assert measure_gain_db(-67.5e3) == pytest.approx(edge_db, abs=0.05)
    assert measure_gain_db(90e3) < -55


@pytest.mark.parametrize("kind", FILTERS)
def test_torch_filter_matches_block(kind):
    frame = generate_noise(1024)
    steady_state = run_blocks(np.tile(frame, 2), advshield.intercept_filter(kind))[1024:]
    torch_output = apply_circular_filter(torch.from_numpy(frame), kind, Band(0.675))
    np.testing.assert_allclose(torch_output.numpy(), steady_state, atol=1e-5)


@pytest.mark.parametrize("kind", FILTERS)
def test_filter_preserves_tags_and_contains_nan(kind):
    samples = generate_noise(2500)
    samples[100] = np.nan
    sink = run_to_sink(
        create_source(samples, [create_tag(0, "a"), create_tag(2499, "b")]),
        advshield.intercept_filter(kind),
    )
    assert np.isfinite(sink.data()).all()
    assert get_tags(sink) == [(0, "a", True), (2499, "b", True)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kind": "elliptic"}, "unknown filter"),
        ({"bandwidth": 300e3}, "above the sample rate"),
        ({"bandwidth": -1}, "bandwidth"),
        ({"kind": "butter", "order": 0}, "order"),
    ],
)
def test_constructor_rejects_invalid_settings(settings, message):
    with pytest.raises(advshield.InputError, match=message):
        advshield.intercept_filter(**settings)
