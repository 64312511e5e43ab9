"""The `Engine`'s invariants for every method: length, budget, silence, full scale and errors."""

import copy

import hypothesis
import numpy as np
import pytest
import torch
from gnuradio.advshield import Engine, InputError, Mark, ModelError, Settings, measure
from gnuradio.advshield.models import classifier
from gnuradio.advshield.models.device import select_device
from gnuradio.advshield.protection.methods import METHODS
from hypothesis import given
from hypothesis import strategies as st
from parameter_sets import BOTH_PRECISIONS, list_cycled_cases, list_pairwise_cases
from reference_modems import (
    count_decision_errors,
    demodulate_rrc,
    make_square_qam,
    modulate_packet,
    modulate_rrc,
)
from reference_signals import (
    LinkMethodBase,
    compute_iq_peak,
    compute_power,
    compute_psr_db,
    generate_noise,
    generate_signal,
    push_and_flush,
    push_in_chunks,
    shift_frequency,
)

pytestmark = pytest.mark.usefixtures("profile_cache")

CALL_SIZES = [[700], [0, 1, 31, 500], [1024], [1500, 31, 9000]]
STREAM_AXES = (
    [0, 1, 2, 31, 100, 1023, 1024, 1025, 2048, 5000],  # sample counts
    [1e-3, 0.1, 1e-30, 0.1, 1e30, 1e-12, 30, 1e6, 1e-30, 1e30],  # amplitudes
    CALL_SIZES,
)
each_stream = pytest.mark.parametrize(
    ("sample_count", "amplitude", "sizes"), list_cycled_cases(*STREAM_AXES), ids=str
)
call_sizes = st.lists(st.sampled_from([0, 1, 31, 500, 1024, 1500, 9000]), max_size=4).map(
    lambda sizes: [*sizes, 700]
)


MARGIN_METHODS = ["feedforward", "dc-pgd-link"]  # their default budget is `max_loss_db=3`
MINIMUM_NORM_METHODS = ["cw", "mpa"]  # they may stay far under their budget
FULL_BUDGET_METHODS = [name for name in METHODS if name not in MINIMUM_NORM_METHODS]
QPSK = make_square_qam(4)
QPSK_PSR_RANGE_DB = -14, -8  # under the default budget; an undetected waveform gets -44 dB


@pytest.fixture(scope="module")
def tuned_classifiers():
    return {}


@pytest.fixture(autouse=True)
def tuned_classifier_cache(tiny_classifier, tuned_classifiers, monkeypatch):
    """Make all engines share one inference copy of `tiny_classifier` per dtype."""

    def load_cached_model(model, device):
        if model is not tiny_classifier:
            return classifier.load_inference_model(model, device)
        key = device, classifier.get_fastest_dtype(select_device(device))
        if key not in tuned_classifiers:
            tuned_classifiers[key] = classifier.load_inference_model(model, device)
        return tuned_classifiers[key]

    monkeypatch.setattr(
        "gnuradio.advshield.protection.engine.load_inference_model", load_cached_model
    )


def bind_engine(model, method, budget_psr_db):
    """Return a function that creates a seeded engine, from settings that override these."""
    defaults = {"method": method, "model": model, "psr_db": budget_psr_db}
    defaults |= {"steps": 2, "samp_rate": 1.0, "seed": 0}
    return lambda **settings: Engine(Settings(**defaults | settings))


@pytest.fixture(params=FULL_BUDGET_METHODS)
def make_psr_engine(request, tiny_classifier):
    """An engine factory for each method that uses its full budget, at `psr_db=-20`."""
    return bind_engine(tiny_classifier, request.param, -20)


@pytest.fixture(params=MARGIN_METHODS)
def make_default_engine(request, tiny_classifier):
    """An engine factory for each of `MARGIN_METHODS`, under the default budget."""
    return bind_engine(tiny_classifier, request.param, None)


@pytest.fixture(
    params=[(name, -20) for name in FULL_BUDGET_METHODS] + [(n, None) for n in MARGIN_METHODS],
    ids=lambda param: f"{param[0]}-{'PSR' if param[1] else 'margin'}",
)
def make_engine(request, tiny_classifier):
    """The factories of both `make_psr_engine` and `make_default_engine`."""
    return bind_engine(tiny_classifier, *request.param)


def draw_symbols(symbol_count, points=QPSK, seed=0):
    return np.random.default_rng(seed).choice(points, symbol_count)


def check_default_qpsk_psr(clean, shielded):
    assert QPSK_PSR_RANGE_DB[0] < compute_psr_db(clean, shielded) < QPSK_PSR_RANGE_DB[1]


@pytest.mark.parametrize("method", [m for m in FULL_BUDGET_METHODS if m not in MARGIN_METHODS])
def test_other_methods_default_to_psr_of_minus_20_db(tiny_classifier, method):
    clean = generate_signal()
    shielded = push_and_flush(bind_engine(tiny_classifier, method, None)(), clean)
    assert compute_psr_db(clean, shielded) == pytest.approx(-20, abs=0.3)


@pytest.mark.both_precisions
@pytest.mark.parametrize(
    ("precision", "make_default_engine", "order", "amplitude"),
    list_pairwise_cases(BOTH_PRECISIONS, MARGIN_METHODS, [4, 16, 64], [1e-30, 0.1, 1e30]),
    indirect=["precision", "make_default_engine"],
)
def test_default_budget_costs_3_db_and_no_symbol_errors(make_default_engine, order, amplitude):
    points, min_loss_db = make_square_qam(order), 0.5 if order == 64 else 2
    symbols = draw_symbols(2048, points)
    clean = modulate_rrc(symbols, 4, level=amplitude)
    shielded = push_in_chunks(make_default_engine(), clean, [31, 1500, 700]) / np.float32(amplitude)
    assert count_decision_errors(demodulate_rrc(shielded, 4), symbols, points) == 0
    assert min_loss_db < measure(clean / np.float32(amplitude), shielded).loss_db < 3.1


@each_stream
def test_default_budget_perturbs_any_length_and_amplitude(
    make_default_engine, sample_count, amplitude, sizes
):
    clean = generate_signal("16QAM", sample_count, amplitude=amplitude)
    shielded = push_in_chunks(make_default_engine(), clean, sizes)
    assert shielded.shape == clean.shape
    # From the PSR for an undetected short burst, -44 dB, to the PSR for QPSK.
    assert not sample_count or -47 < compute_psr_db(clean, shielded) < QPSK_PSR_RANGE_DB[1]


def test_default_budget_keeps_full_scale(make_default_engine):
    symbols = draw_symbols(2048)
    clean = modulate_rrc(symbols, 4)
    clean = np.clip((clean / compute_iq_peak(clean)).view(np.float32), -1, 1).view(np.complex64)
    shielded = push_and_flush(make_default_engine(), clean)
    assert compute_iq_peak(shielded) <= 1
    assert count_decision_errors(demodulate_rrc(shielded, 4), symbols, QPSK) == 0
    assert compute_psr_db(clean, shielded) > -23


@hypothesis.settings(max_examples=8)
@given(st.lists(st.tuples(st.integers(32, 1500), st.integers(300, 700)), min_size=1, max_size=3))
def test_default_budget_keeps_silence_and_protects_each_burst(make_default_engine, layout):
    parts = []
    for gap_len, symbol_count in layout:
        burst = modulate_packet(draw_symbols(symbol_count, seed=gap_len), 4, level=gap_len / 1e4)
        parts += [np.zeros(gap_len, np.complex64), burst]
    shielded = push_in_chunks(make_default_engine(), np.concatenate(parts), [500, 1500])
    shielded_parts = np.split(shielded, np.cumsum([len(part) for part in parts[:-1]]))
    assert not any(gap.any() for gap in shielded_parts[::2])
    for burst, shielded_burst in zip(parts[1::2], shielded_parts[1::2], strict=True):
        check_default_qpsk_psr(burst, shielded_burst)


@pytest.mark.parametrize("value", [np.nan, complex(0, -np.inf)])
def test_default_budget_zeroes_nonfinite_sample_only(make_default_engine, value):
    engine, clean = make_default_engine(), modulate_rrc(draw_symbols(4096), 4)
    clean[5000] = value
    shielded = push_and_flush(engine, clean)
    clean[5000] = 0
    assert (shielded[5000], engine.nonfinite_count) == (0, 1)
    check_default_qpsk_psr(clean, shielded)


@pytest.mark.both_precisions
@pytest.mark.parametrize(
    ("sample_count", "amplitude", "sizes", "budget_db"),
    list_cycled_cases(*STREAM_AXES, [-40, -20, -10]),
    ids=str,
)
def test_output_keeps_length_and_per_frame_psr(
    make_psr_engine, sample_count, amplitude, sizes, budget_db
):
    clean = generate_signal("16QAM", sample_count, amplitude=amplitude)
    # 16QAM's EVM cap of -19.9 dB would otherwise replace a higher PSR.
    engine = make_psr_engine(psr_db=budget_db, max_evm_db=0, bandwidth=0.675)
    shielded = push_in_chunks(engine, clean, sizes)
    assert shielded.shape == clean.shape
    for start in range(0, sample_count, 1024):
        frame = slice(start, start + 1024)
        power_ratio = compute_power(shielded[frame].astype(complex) - clean[frame]) / compute_power(
            clean[frame]
        )
        assert power_ratio < 10 ** ((budget_db + 0.2) / 10)
    if sample_count:
        assert budget_db - 1 < compute_psr_db(clean, shielded) < budget_db + 0.2


@pytest.mark.parametrize("budget", [{"psr_db": -20}, {"max_loss_db": 3}], ids=["PSR", "margin"])
def test_call_sizes_do_not_change_method_input(tiny_classifier, monkeypatch, budget):
    clean = generate_signal("QPSK", 6000) * np.repeat(np.float32([1, 0.01, 0, 1]), 1500)
    recorded_frames = []

    class RecordingMethod(LinkMethodBase):
        def __call__(self, batch):
            recorded_frames.append(batch.frames.flatten().clone())
            return batch.confine(batch.frames.roll(5, 1))

    monkeypatch.setitem(METHODS, "recording", RecordingMethod)
    settings = Settings(method="recording", model=tiny_classifier, seed=0, **budget)

    def record_method_input(sizes):
        recorded_frames.clear()
        push_in_chunks(Engine(settings), clean, sizes)
        return torch.cat(recorded_frames)

    expected = record_method_input([len(clean)])

    @given(call_sizes)
    def check_call_sizes(sizes):
        torch.testing.assert_close(record_method_input(sizes), expected)

    check_call_sizes()


def test_call_sizes_do_not_change_psr(make_engine):
    """Methods may draw random numbers per batch, so their samples may differ."""
    clean = generate_signal("QPSK", 6000) * np.repeat(np.float32([1, 0.01, 0, 1]), 1500)
    unchunked = push_and_flush(make_engine(), clean)
    for sizes in CALL_SIZES:
        chunked = push_in_chunks(make_engine(), clean, sizes)
        np.testing.assert_array_equal(chunked == 0, unchunked == 0)
        for start in (0, 1024, 2048, 4500):
            span = slice(start, start + 950)
            assert compute_psr_db(clean[span], chunked[span]) == pytest.approx(
                compute_psr_db(clean[span], unchunked[span]), abs=2
            ), sizes


@pytest.mark.float32
def test_call_sizes_do_not_change_feedforward_output():
    clean = generate_signal("QPSK", 6000) * np.repeat(np.float32([1, 0.01, 0, 1]), 1500)
    settings = Settings(method="feedforward", device="cpu", seed=0)
    expected = push_and_flush(Engine(settings), clean)

    @given(call_sizes)
    def check_call_sizes(sizes):
        chunked = push_in_chunks(Engine(settings), clean, sizes)
        np.testing.assert_allclose(chunked, expected, atol=1e-5)

    check_call_sizes()


@pytest.mark.both_precisions
@pytest.mark.parametrize("method", MINIMUM_NORM_METHODS)
@each_stream
def test_minimum_norm_method_perturbs_within_budget(
    tiny_classifier, method, sample_count, amplitude, sizes
):
    clean = generate_signal("16QAM", sample_count, amplitude=amplitude)
    shielded = push_in_chunks(
        Engine(Settings(method=method, model=tiny_classifier, steps=3, seed=0)), clean, sizes
    )
    assert shielded.shape == clean.shape
    # Three rounds of bisection reach an eighth of the amplitude, 18 dB under the budget.
    assert not sample_count or -44.5 < compute_psr_db(clean, shielded) < -19.8


@pytest.mark.both_precisions
def test_weak_frame_beside_strong_frame_keeps_psr(make_psr_engine):
    clean = (
        generate_signal("QPSK", 6144) * np.repeat(np.float32([1, 1e-3, 1, 1, 1e-3, 1e-3]), 1024)
    ).reshape(6, -1)
    psrs_db = compute_psr_db(
        clean, push_and_flush(make_psr_engine(bandwidth=0.675), clean.ravel()).reshape(6, -1)
    )
    assert psrs_db.max() < -19.8
    assert psrs_db.min() > -22


@pytest.mark.parametrize(
    "clean",
    [
        generate_signal("FM", amplitude=1),
        generate_signal("GMSK", amplitude=1, sps=4),
        generate_signal("GMSK", amplitude=1, sps=8),
        generate_signal("QPSK") / compute_iq_peak(generate_signal("QPSK")),
        shift_frequency(np.ones(8192), 0.1),
        np.ones(8192, np.complex64),
        np.full(8192, 1 + 1j, np.complex64),
        generate_signal("BPSK", amplitude=1, sps=8, pulse="rect"),
    ],
    ids=["FM", "GMSK4", "GMSK8", "QPSK", "tone", "DC", "corner", "square"],
)
def test_full_scale_input_is_perturbed_within_full_scale(make_psr_engine, clean):
    clean = np.clip(clean.view(np.float32), -1, 1).view(np.complex64)
    shielded = push_and_flush(make_psr_engine(), clean)
    assert compute_iq_peak(shielded) <= 1
    assert -23 < compute_psr_db(clean, shielded) < -19.8


@pytest.mark.both_precisions
def test_input_above_full_scale_is_not_clipped(make_psr_engine):
    engine, clean = make_psr_engine(), generate_signal("QPSK", amplitude=5)
    assert compute_psr_db(clean, push_and_flush(engine, clean)) == pytest.approx(-20, abs=0.3)
    assert engine.meter.input_peak == compute_iq_peak(clean)


@hypothesis.settings(max_examples=10)
@given(
    st.lists(st.tuples(st.integers(32, 1500), st.integers(1, 2500)), min_size=1, max_size=4),
    call_sizes,
)
def test_psr_budget_keeps_silence_and_protects_each_burst(make_psr_engine, layout, sizes):
    clean, bursts = np.zeros(sum(map(sum, layout)) + 32, np.complex64), []
    for gap, length in layout:
        start = gap + (bursts[-1].stop if bursts else 0)
        bursts.append(slice(start, start + length))
        clean[bursts[-1]] = generate_signal("QPSK", length, seed=gap, amplitude=gap / 1e4)
    shielded = push_in_chunks(make_psr_engine(bandwidth=0.675), clean, sizes)
    assert not shielded[clean == 0].any()
    for burst in bursts:
        assert -22 < compute_psr_db(clean[burst], shielded[burst]) < -19.8


def test_burst_end_flushes_output(make_engine):
    clean = generate_signal(sample_count=700)
    assert len(make_engine().push(clean)) == 0
    assert len(make_engine().push(clean, [Mark(699, ends_burst=True)])) == 700
    assert len(make_engine().push(np.pad(clean, (0, 32)))) == 732


@pytest.mark.parametrize(
    ("index", "value"), [(0, np.nan), (1024, np.inf), (1500, np.nan), (2999, complex(0, -np.inf))]
)
def test_psr_budget_zeroes_nonfinite_sample_only(make_psr_engine, index, value):
    engine, clean = make_psr_engine(), generate_signal(sample_count=3000)
    clean[index] = value
    shielded = push_and_flush(engine, clean)
    clean[index] = 0
    assert shielded[index] == 0
    assert engine.nonfinite_count == 1
    assert compute_psr_db(clean, shielded) == pytest.approx(-20, abs=0.7)


def test_disabled_engine_passes_input_unchanged(make_engine):
    engine, clean = make_engine(), generate_signal(sample_count=3000)
    engine.enabled = False
    np.testing.assert_array_equal(push_and_flush(engine, clean), clean)


def test_equal_seeds_give_equal_output(make_engine, profile_cache):
    clean = generate_signal()
    expected = push_and_flush(make_engine(seed=3), clean)
    profile_cache.clear()
    np.testing.assert_array_equal(push_and_flush(make_engine(seed=3), clean), expected)


@pytest.mark.both_precisions
@pytest.mark.parametrize(
    ("method", "weight_value"), [("dc-pgd", 0), ("dc-pgd", torch.nan), ("auto", torch.nan)]
)
def test_degenerate_model_raises_model_error(tiny_classifier, method, weight_value):
    faulty_model = copy.deepcopy(tiny_classifier)
    faulty_model.network.head.weight.data.fill_(weight_value)
    with pytest.raises(ModelError):
        Engine(Settings(method=method, model=faulty_model, seed=0)).push(generate_signal())


def test_label_priority_is_setting_then_mark_then_prediction(tiny_classifier):
    clean = generate_signal(sample_count=1024) + 0.01 * generate_noise(1024)

    def run_dc_pgd(parameter=None, mark=None):
        engine = Engine(
            Settings(method="dc-pgd", model=tiny_classifier, modulation=parameter, seed=0)
        )
        return push_and_flush(engine, clean, [Mark(0, mark)])

    def is_equal(first, second):
        return compute_power(first - second) == 0

    (predicted,) = tiny_classifier.names(clean[None])
    first_label, second_label = [name for name in ("BPSK", "FM", "PM") if name != predicted][:2]
    assert is_equal(run_dc_pgd(), run_dc_pgd(mark="no such class"))
    assert is_equal(run_dc_pgd(mark=first_label), run_dc_pgd(first_label))
    assert is_equal(run_dc_pgd(first_label, second_label), run_dc_pgd(first_label))
    assert not is_equal(run_dc_pgd(first_label), run_dc_pgd())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "magic"}, "unknown method"),
        ({"psr_db": 20}, "psr_db"),
        ({"psr_db": "-20"}, "psr_db"),
        ({"psr_db": np.nan}, "psr_db"),
        ({"samp_rate": 1e5, "bandwidth": 2e5}, "above the sample rate"),
        ({"samp_rate": 1e5, "bandwidth": 5e4, "offset": 6e4}, "is outside ±"),
        ({"bandwidth": 1e3}, "needs the sample rate"),
        ({"modulation": "7QAM"}, "unknown modulation"),
        ({"model": "nowhere.safetensors"}, "no model file"),
        ({"device": "cuda:99"}, "no GPU"),
    ],
)
def test_invalid_settings_raise_input_error(settings, message):
    with pytest.raises(InputError, match=message):
        Engine(Settings(**settings))
