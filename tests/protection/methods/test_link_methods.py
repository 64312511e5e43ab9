"""The link methods, `feedforward` and `dc-pgd-link`: accuracy, leakage and real-time pacing."""

from functools import cache

import numpy as np
import pytest
import torch
from gnuradio.advshield import (
    Classifier,
    Engine,
    InputError,
    Mark,
    Settings,
    load_model,
    protect,
    shield,
)
from gnuradio.advshield.blocks.links.stock_modulators import generate_stock_signal
from gnuradio.advshield.evaluation.accuracy import match_labels
from gnuradio.advshield.models import HELD_OUT_MODELS, SURROGATE_MODELS, store
from gnuradio.advshield.models.feedforward import load_feedforward
from gnuradio.advshield.protection.methods import dc_pgd_link
from gnuradio.advshield.protection.methods.pacing import Pacer
from gnuradio.advshield.signals.link import InterceptLink
from gnuradio.advshield.signals.modulations import Modulator, Waveform
from gnuradio.advshield.signals.power import scale_to_unit_power
from graphs import run_blocks
from parameter_sets import BOTH_PRECISIONS, list_pairwise_cases
from reference_signals import (
    compute_iq_peak,
    compute_out_of_band_fraction,
    compute_power,
    compute_psr_db,
    generate_signal,
    push_and_flush,
    shift_frequency,
    simulate_interception,
    to_db,
)
from torch import nn

pytestmark = pytest.mark.usefixtures("profile_cache")

LINK_METHODS = ["dc-pgd-link", "feedforward"]


def run_method(samples, method, marks=(), **settings):
    return push_and_flush(
        Engine(Settings(method=method, **{"psr_db": -20, "max_evm_db": 0} | settings)),
        samples,
        marks,
    )


def measure_held_out_accuracy(method, sps, centre):
    """Return the accuracy of `cldnn`, on the clean signals if `method` is `None`."""
    held_out_model, correct = load_model("cldnn"), []
    for name in ("16PSK", "16QAM", "4PAM", "4FSK"):
        clean = shift_frequency(generate_signal(name, 13 * 1024, sps=sps, pulse="rrc"), centre)
        sent = run_method(clean, method) if method else clean
        frames = simulate_interception(sent, 1.4 / sps, centre)
        correct += list(match_labels(held_out_model.names(frames), name))
    return np.mean(correct)


@cache
def measure_control_accuracies(sps, centre):
    """Return the accuracies on clean signals and under `noise`, which no precision affects."""
    return [measure_held_out_accuracy(method, sps, centre) for method in (None, "noise")]


@pytest.mark.both_precisions
@pytest.mark.parametrize(
    ("precision", "method", "sps", "centre"),
    [
        *((name, method, 2, 0) for name in BOTH_PRECISIONS for method in LINK_METHODS),
        *(("float32", method, 4, 0) for method in LINK_METHODS),
        *(("bfloat16", method, 8, 0.21) for method in LINK_METHODS),
    ],
    indirect=["precision"],
)
def test_link_method_lowers_held_out_accuracy(request, method, sps, centre):
    if method == "feedforward" and sps > 2:
        reason = "at a PSR of -20 dB, cldnn keeps up to 0.75 of its accuracy; the target is 0.7"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError))
    clean_accuracy, noise_accuracy = measure_control_accuracies(sps, centre)
    accuracy = measure_held_out_accuracy(method, sps, centre)
    assert clean_accuracy > 0.6
    assert accuracy < 0.7 * clean_accuracy
    assert accuracy < noise_accuracy - 0.2


@pytest.mark.both_precisions
@pytest.mark.parametrize("is_external", [False, True], ids=["shipped", "external"])
def test_dc_pgd_link_outperforms_feedforward_on_target_model(resnet, is_external):
    model = resnet
    if is_external:  # an architecture that the engine does not recognise, with shorter frames
        network, classes = torch.nn.Sequential(resnet.network), resnet.classes
        model = Classifier.from_module(network, classes=classes, frame_len=512, layout="NC1L")

    def measure_accuracy(method):
        correct = []
        for name in ("8PSK", "16PSK"):
            sent = run_method(generate_signal(name, 13 * 1024), method, model=model)
            frames = simulate_interception(sent, 0.7).reshape(-1, model.frame_len)
            correct += list(match_labels(model.names(frames), name))
        return np.mean(correct)

    assert measure_accuracy("dc-pgd-link") < measure_accuracy("feedforward") - 0.4


@pytest.mark.parametrize("steps", [1, 2, 4])
def test_first_two_steps_each_use_one_surrogate(tiny_classifier, steps, monkeypatch):
    loaded_names, executed_names = [], set()

    def load_with_hook(name, device):
        loaded_names.append(name)
        model = load_model(name).tuned(device)
        model.network.head.register_forward_hook(lambda *_: executed_names.add(name))
        return model

    monkeypatch.setattr(dc_pgd_link, "load_inference_model", load_with_hook)
    run_method(
        generate_signal(sample_count=1024), "dc-pgd-link", model=tiny_classifier, steps=steps
    )
    assert executed_names == set(SURROGATE_MODELS[: min(steps, 2)])
    assert len(loaded_names) == steps


@pytest.mark.both_precisions
@pytest.mark.parametrize(
    ("precision", "method", "sps"),
    list_pairwise_cases(BOTH_PRECISIONS, LINK_METHODS, (2, 5, 32)),
    indirect=["precision"],
)
def test_stream_leakage_is_below_minus_65_dbc(method, sps):
    centre = {2: 0, 5: 0.3, 32: -0.1}[sps]
    clean = shift_frequency(
        generate_signal("16QAM", 12000 * sps // 2, sps=sps, pulse="rrc"), centre
    )
    perturbation = run_method(clean, method) - clean
    leakage = (
        compute_out_of_band_fraction(perturbation, 1.1 * 1.35 / sps, centre)
        * compute_power(perturbation)
        / compute_power(clean)
    )
    assert to_db(leakage) < -65


@pytest.mark.parametrize("method", LINK_METHODS)
@pytest.mark.parametrize("length", [200, 1500])
def test_burst_leakage_is_15_db_below_clean_leakage(method, length):
    bursts = generate_signal("QPSK", 8 * length, sps=4, pulse="rrc").reshape(8, -1)
    clean = np.pad(bursts, ((0, 0), (300, 300))).ravel()
    out_of_band = np.abs(np.fft.fftfreq(len(clean))) > 1.1 * 1.35 / 8
    clean_leakage, leakage = (
        compute_power(np.fft.fft(x)[out_of_band])
        for x in (clean, run_method(clean, method) - clean)
    )
    assert to_db(leakage / clean_leakage) < -15


@pytest.mark.both_precisions
@pytest.mark.parametrize("method", LINK_METHODS)
def test_full_scale_gmsk_keeps_its_spectrum(method):
    clean = np.clip(generate_stock_signal("GMSK", 4, 16384).view(np.float32), -1, 1).view(
        np.complex64
    )
    sent = run_method(clean, method)
    assert compute_iq_peak(sent) <= 1
    assert -21.5 < compute_psr_db(clean, sent) < -19.8
    assert (
        to_db(compute_out_of_band_fraction(sent - clean, 0.4)) + compute_psr_db(clean, sent) < -60
    )


def test_feedforward_ignores_modulation_label():
    clean = generate_signal("16QAM")
    labelled, unlabelled = (
        run_method(clean, "feedforward", modulation=name) for name in ("FM", None)
    )
    np.testing.assert_array_equal(labelled, unlabelled)


def test_feedforward_network_is_phase_equivariant():
    network, frames = (
        load_feedforward("feedforward"),
        torch.from_numpy(generate_signal(amplitude=1)).view(8, -1),
    )
    rotation = np.exp(0.7j)
    torch.testing.assert_close(
        network(frames * rotation), network(frames) * rotation, atol=2e-3, rtol=1e-3
    )


def test_held_out_models_are_not_surrogates():
    training_command = store.read_metadata("feedforward")["command"]
    assert all(name in training_command for name in SURROGATE_MODELS)
    assert not any(name in training_command or name in SURROGATE_MODELS for name in HELD_OUT_MODELS)


def test_cam_weight_concentrates_perturbation_in_time():
    clean = generate_signal("16QAM", 16384)

    def measure_power_std_db(weight):
        perturbation = run_method(clean, "dc-pgd-link", cam_weight=weight) - clean
        return np.std(to_db(compute_power(perturbation[1024:-1024].reshape(-1, 64))))

    assert measure_power_std_db(1) > 1.5 * measure_power_std_db(0)


def test_label_and_band_changes_keep_psr():
    clean = np.concatenate(
        [
            generate_signal("QPSK", 5000),
            generate_signal("FM", 30000, sps=16),
            generate_signal("OFDM", 5000),
        ]
    )
    marks = [Mark(0, "QPSK"), Mark(5000, "FM"), Mark(35000, "OFDM")]
    assert compute_psr_db(clean, run_method(clean, "dc-pgd-link", marks)) == pytest.approx(
        -20.2, abs=0.4
    )


@pytest.mark.parametrize(("samp_rate", "steps"), [(10, 3), (1e9, 0)])
def test_auto_step_count_follows_sample_rate(samp_rate, steps):
    clean, settings = generate_signal(), Settings(samp_rate=samp_rate, psr_db=-30, seed=0)
    engine = Engine(settings, real_time=True)
    method = "dc-pgd-link" if steps else "feedforward"
    np.testing.assert_array_equal(
        engine.shield(clean), protect(clean, method=method, psr_db=-30, seed=0)
    )
    assert (engine.method, engine.pacer.step_count) == (method, steps)
    assert Engine(settings).method == "dc-pgd-link"  # offline processing has no deadline


def test_pacer_recovers_after_slow_batch():
    pacer = Pacer(samp_rate=1e5, seconds_per_row=1e-4)

    def count_allowed_steps(seconds):
        pacer.record_batch_duration(10_000, seconds)
        pacer.start_batch(10_000, row_count=10)
        return sum(pacer.start_step(10) for _ in range(2))

    assert [count_allowed_steps(seconds) for seconds in (0.01, 0.3, 0.01)] == [2, 0, 0]
    assert pacer.refused_fraction > 0
    assert [count_allowed_steps(0.01) for _ in range(5)][-1] == 2


def test_auto_takes_no_steps_on_misclassified_window():
    clean = generate_signal("BPSK", 20000, sps=4, pulse="rrc")
    settings = {"detector": "coherent", "loop_bw": 0.01, "seed": 0}  # which hide every window
    np.testing.assert_array_equal(
        protect(clean, **settings), protect(clean, method="feedforward", **settings)
    )


@pytest.fixture(scope="module")
def custom_model():
    """A small four-class classifier, trained on unperturbed signals."""
    names, torch_rng = ["BPSK", "QPSK", "16QAM", "GFSK"], torch.manual_seed(0)
    layers = [nn.Conv1d(2, 24, 7), nn.ReLU(), nn.Conv1d(24, 24, 5, 2), nn.ReLU()]
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(24, 4))
    sources = [Modulator(Waveform(name), 1, 8) for name in names]
    optimiser, labels = torch.optim.Adam(network.parameters(), 0.01), torch.arange(32) // 8
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, 600)
    for _ in range(600):
        windows = torch.from_numpy(np.concatenate([source.take(320) for source in sources]))
        frames = scale_to_unit_power(InterceptLink(filter=None)(windows, 256, torch_rng))
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(torch.view_as_real(frames).mT), labels).backward()
        optimiser.step()
        schedule.step()
    return Classifier.from_module(network, classes=names, frame_len=256)


@pytest.mark.parametrize(
    ("name", "receiver"),
    [("BPSK", {"detector": "coherent", "loop_bw": 0.01}), ("QPSK", {}), ("GFSK", {})],
    ids=str,
)
def test_auto_lowers_custom_model_accuracy(custom_model, name, receiver):
    clean = generate_signal(name, 13 * 1024)
    clean_accuracy, shielded_accuracy = (
        match_labels(custom_model.names(simulate_interception(x, 1).reshape(-1, 256)), name).mean()
        for x in (clean, protect(clean, model=custom_model, **receiver))
    )
    assert clean_accuracy > 0.7
    assert shielded_accuracy <= 0.1 * clean_accuracy


def test_block_warns_if_real_time_prevents_steps(custom_model, capfd):
    run_blocks(generate_signal("16QAM", 200_000), shield(1e9, model=custom_model), call_size=4096)
    assert "real time does not allow the steps" in (log := "".join(capfd.readouterr()))
    assert "advshield train OUT --from feedforward --model" in log


def test_network_trained_on_recording_lowers_accuracy(advshield):
    clean = generate_signal("16QAM", 40 * 1024, sps=3, pulse="rrc")
    clean.tofile("own.cf32")
    options = "--architecture", "feedforward", "--model", "vgg", "--recording", "own.cf32"
    report = advshield("train", "all.safetensors", *options, "--steps", 2, "--batch-size", 24)
    assert list(report["parts"]) == ["psr", "linear"]
    options += "--part", "psr"  # the only part that a PSR budget uses
    advshield("train", "own.safetensors", *options, "--steps", 120, "--batch-size", 24)
    model = load_model("vgg")
    sent = run_method(clean, "feedforward", network="own.safetensors")
    clean_accuracy, shielded_accuracy = (
        match_labels(model.names(simulate_interception(x, 0.45)), "16QAM").mean()
        for x in (clean, sent)
    )
    assert clean_accuracy > 0.8
    assert shielded_accuracy < 0.2


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"network": "vgg"}, "feedforward"), ({"model": "feedforward"}, "no classifier")],
)
def test_wrong_model_kind_raises_input_error(settings, message):
    with pytest.raises(InputError, match=message):
        Engine(Settings(**settings))


@pytest.mark.parametrize("method", LINK_METHODS)
@pytest.mark.parametrize("gains", [(0.1, 1), (1, 0.01)])
def test_level_step_does_not_raise_psr_of_weak_segment(method, gains):
    clean = generate_signal(sample_count=12288, sps=8, pulse="rrc") * np.repeat(
        np.float32(gains), (6000, 6288)
    )
    psrs_db = compute_psr_db(clean.reshape(12, -1), run_method(clean, method).reshape(12, -1))
    assert psrs_db.max() < -14


def test_peak_just_above_full_scale_does_not_grow():
    clean = generate_signal("GMSK", amplitude=1.00002, sps=4)
    assert compute_iq_peak(run_method(clean, "feedforward")) <= compute_iq_peak(clean)
