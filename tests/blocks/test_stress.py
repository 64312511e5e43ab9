"""Short versions of benchmarks/stress.py, and out-of-distribution signals."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from gnuradio import advshield, blocks, gr
from gnuradio.advshield.protection.gradients.gradcam import compute_library_heat_map
from graphs import create_source, get_samples, run_in_background, wait_until
from parameter_sets import list_pairwise_cases
from reference_signals import compute_psr_db, generate_noise, generate_signal, shift_frequency
from scipy import signal
from soak import METHOD_FAMILIES, measure_resident_mb, run_soak_test

SAMPLE_COUNT = 6144
EDGE_CASE_SIGNALS = {
    "DC": np.ones(SAMPLE_COUNT, np.complex64),
    "tone": shift_frequency(np.ones(SAMPLE_COUNT), 0.1234),
    "noise": generate_noise(SAMPLE_COUNT),
    "whole band": generate_signal("QPSK", 2 * SAMPLE_COUNT, amplitude=1)[::2].copy(),
    "1% of the band": signal.resample(
        generate_signal("16QAM", 91, amplitude=1), SAMPLE_COUNT
    ).astype(np.complex64),
    "impulses": (np.arange(SAMPLE_COUNT) % 20 == 0).astype(np.complex64),
}


@pytest.mark.parametrize("family", METHOD_FAMILIES)
def test_soak_loses_no_samples_or_tags(tiny_classifier, family):
    result = run_soak_test(family, 3, max_burst_len=1 << 14, model=tiny_classifier, steps=1)
    assert (result["lost"], result["faults"]) == (0, [])
    assert result["tags"] > 20


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.usefixtures("profile_cache")
@pytest.mark.parametrize(
    ("name", "amplitude", "method"),
    list_pairwise_cases(
        list(EDGE_CASE_SIGNALS), [1e-12, 1e6], ["dc-pgd", "dc-pgd-link", "feedforward"]
    ),
)
def test_edge_case_signal_meets_budget(name, amplitude, method):
    clean = EDGE_CASE_SIGNALS[name] * np.float32(amplitude)
    settings = {"method": method, "steps": 2 if method == "dc-pgd" else None}
    shielded = advshield.protect(clean, **settings, psr_db=-20)
    assert -21 < compute_psr_db(clean, shielded) < -19.8
    assert advshield.measure(clean, shielded).psr_db == pytest.approx(
        compute_psr_db(clean, shielded), abs=1e-3
    )
    default_psr_db = compute_psr_db(clean, advshield.protect(clean, **settings))
    if name in ("DC", "tone") and method != "dc-pgd":  # it could be one point of idle 4096QAM
        assert default_psr_db == pytest.approx(-44.3, abs=0.3)
    else:
        assert -45 < default_psr_db < -5


@pytest.mark.parametrize("amplitude", [1e-12, 1e6])
def test_other_blocks_accept_edge_case_signals(amplitude):
    clean = np.concatenate(list(EDGE_CASE_SIGNALS.values())) * np.float32(amplitude)
    graph, source, channel = (
        gr.top_block(),
        create_source(clean),
        advshield.fading_channel("rician"),
    )
    sinks = [advshield.amc_sink(), advshield.amc_sink(tune=True, remove_dc=True)]
    for sink, kind in zip(sinks, ("fft", "cheby2"), strict=True):
        graph.connect(channel, advshield.intercept_filter(kind), sink)
    graph.connect(source, channel, (probe := advshield.link_probe(sps=4), 1))
    graph.connect(source, probe)
    graph.run()
    assert [block.error for block in (*sinks, channel, probe)] == [None] * 4
    assert sinks[0].tally.pair_counts.total() == len(clean) // 1024
    assert np.isfinite([value or 0 for value in vars(probe.costs).values()]).all()


@pytest.mark.parametrize("method", ["dc-pgd", "pgd"])
def test_single_bin_band_meets_budget(method):
    clean = signal.resample(generate_signal("16QAM", 149), 100000)[:16384].astype(np.complex64)
    assert -21 < compute_psr_db(clean, advshield.protect(clean, method=method)) < -19.8


def test_repeated_restarts_leak_no_resources():
    graph, source = gr.top_block(), advshield.modulation_source("16QAM")
    shield, sink = advshield.shield(method="feedforward"), advshield.amc_sink("cumulant")
    graph.connect(source, shield, advshield.intercept_filter(), sink)
    resource_usage = []
    for iteration in range(200):
        with run_in_background(graph):
            target_count = shield.core.consumed_count + iteration % 3  # some stop before any work
            wait_until(lambda target_count=target_count: shield.core.consumed_count >= target_count)
            if iteration % 10 == 9:  # samples still reach the sink
                frame_count = sink.tally.pair_counts.total() + 6
                wait_until(lambda count=frame_count: sink.tally.pair_counts.total() >= count)
        resource_usage.append(
            (
                measure_resident_mb(),
                *(len(list(Path("/proc/self", name).iterdir())) for name in ("task", "fd")),
            )
        )
    assert (shield.error, sink.error) == (None, None)
    assert sink.tally.pair_counts.total() > 100
    assert (
        np.min(resource_usage[-50:], 0) <= np.max(resource_usage[:50], 0) + np.array([100, 0, 0])
    ).all()


def test_deleted_flowgraphs_release_blocks():
    def run_once():
        graph, channel, sink = gr.top_block(), advshield.fading_channel(), advshield.amc_sink()
        graph.connect(create_source(generate_signal()), channel, sink)
        graph.run()
        return weakref.ref(channel), weakref.ref(sink.core)

    first_references = run_once()
    for _ in range(3):
        gc.collect()
        run_once()
    gc.collect()
    assert [block() for block in first_references] == [None, None]


def test_concurrent_shields_and_sinks_are_independent():
    cases = [
        (generate_signal("16QAM", 30720), {"method": "dc-pgd", "cam": "layercam", "steps": 2}),
        (generate_signal("8PSK", 30720, sps=4), {"method": "feedforward", "psr_db": -12}),
    ]
    graph, sink_pairs = gr.top_block(), []
    for clean, settings in cases:
        shield = advshield.shield(flush_ms=np.inf, **settings)
        sink_pairs.append((blocks.vector_sink_c(), advshield.amc_sink()))
        graph.connect(create_source(clean), shield, sink_pairs[-1][0])
        graph.connect(shield, sink_pairs[-1][1])
    graph.run()
    for (clean, settings), (sent, sink) in zip(cases, sink_pairs, strict=True):
        expected = advshield.protect(clean, **settings)
        assert compute_psr_db(expected - clean, get_samples(sent) - clean + 1e-9) < -10
        assert sink.tally.pair_counts.total() == 30


def test_heat_map_is_unaffected_by_concurrent_inference(resnet):
    model, done = resnet.tuned("cpu"), threading.Event()
    frames, labels = (
        torch.from_numpy(generate_signal(sample_count=4096).reshape(4, -1)),
        torch.zeros(4, dtype=int),
    )
    expected = compute_library_heat_map(model, frames, labels, "layercam")

    def classify_until_done():
        while not done.is_set():
            model.names(generate_noise(1024)[None])

    with ThreadPoolExecutor() as pool:
        pool.submit(classify_until_done)
        try:
            heat_maps = [
                compute_library_heat_map(model, frames, labels, "layercam") for _ in range(10)
            ]
        finally:
            done.set()
    torch.testing.assert_close(torch.stack(heat_maps), expected.expand(10, -1, -1))


def test_protect_works_in_inference_mode():
    with torch.inference_mode():
        shielded = advshield.protect(
            clean := generate_signal(), model="cldnn", method="dc-pgd", steps=1
        )
    assert compute_psr_db(clean, shielded) == pytest.approx(-20, abs=0.3)
