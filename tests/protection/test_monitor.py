"""The monitor: its figures, its warnings, and the settings that they suggest."""

import re
import warnings
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from gnuradio.advshield import Engine, Settings, load_model, protect, protect_symbols
from gnuradio.advshield.blocks.links.cellular_links import LteLink
from gnuradio.advshield.blocks.links.msk_packet_links import BleLink, Ieee802154Link
from gnuradio.advshield.blocks.links.wifi_link import WifiLink
from gnuradio.advshield.evaluation.land_mobile_links import FramedFskLink
from gnuradio.advshield.models.classifier import Classifier
from gnuradio.advshield.protection.constellation import get_constellation
from gnuradio.advshield.protection.methods import feedforward
from gnuradio.advshield.protection.monitor import Monitor
from reference_signals import generate_signal, push_in_chunks, shift_frequency

FEEDFORWARD = {"method": "feedforward", "seed": 0}
NARROW_LOOP = {"detector": "coherent", "loop_bw": 0.01}
NO_SETTING = "no setting is known"


def generate_rrc(modulation, sample_count=45_000, sps=4, **options):
    return generate_signal(modulation, sample_count, sps=sps, pulse="rrc", **options)


def draw_symbols(name, count=8000):
    return np.random.default_rng(0).choice(get_constellation(name).points, count)


def record_warnings(function, *arguments, **settings):
    """Return the texts of the warnings that `function` issues."""
    with warnings.catch_warnings(record=True) as records:
        warnings.simplefilter("always", UserWarning)
        function(*arguments, **FEEDFORWARD | settings)
    return [str(record.message) for record in records]


def measure_accuracy(samples, enabled=True, **settings):
    engine = Engine(Settings(**FEEDFORWARD | settings))
    engine.enabled, monitor = enabled, Monitor(engine)
    engine.shield(samples)
    monitor.run_final_checks()
    return monitor.take_accuracy()


@pytest.mark.parametrize(
    ("generate", "settings", "pattern"),
    [
        (lambda: generate_rrc("OOK"), {}, "^OOK is not hidden.*off level"),
        (lambda: generate_signal("OOK", 60_000, sps=40, pulse="rect"), {}, "detection failed"),
        (lambda: Ieee802154Link().clean, {}, f"^2FSK is not hidden.*{NO_SETTING}"),
        (lambda: Ieee802154Link().clean, {"profile": "802.15.4"}, NO_SETTING),
        (lambda: WifiLink((24,), 400).clean, {}, "16QAM carriers is not hidden.*disguise=64QAM"),
        (lambda: WifiLink((48,), 600).clean, {"profile": "802.11a"}, "64QAM carriers is not"),
        (lambda: FramedFskLink(standard="DMR").clean, {"profile": "dmr"}, NO_SETTING),
        (lambda: shift_frequency(generate_rrc("8PSK"), 0.21), {}, "^8PSK is not hidden"),
        (lambda: generate_rrc("8PSK", 100_000, sps=32), {}, "^8PSK is not hidden"),
        (lambda: generate_rrc("8PSK", 30 * 300).reshape(30, -1), {}, "^8PSK.* is not hidden"),
        (lambda: generate_signal("AM-DSB", 20_000), {"psr_db": -30}, "AM-DSB.*raise psr_db"),
    ],
    ids=[
        *("OOK", "keyed carrier", "802.15.4", "802.15.4 preset", "802.11a 16QAM", "802.11a 64QAM"),
        *("DMR", "off centre", "narrow", "packets", "undetected under a PSR"),
    ],
)
def test_exposed_signal_warns_once(generate, settings, pattern):
    (message,) = record_warnings(protect, generate()[:60_000], **settings)
    assert re.search(pattern, message)


@pytest.mark.parametrize(
    ("generate", "settings"),
    [
        (lambda: generate_rrc("16QAM"), {}),
        (lambda: generate_rrc("16QAM", 30 * 600).reshape(30, -1), {}),
        (lambda: shift_frequency(generate_rrc("16QAM", sps=8), -0.004), {}),
        (lambda: WifiLink((12,)).clean, {"profile": "802.11a"}),
        (lambda: LteLink().clean, {}),
        (lambda: generate_rrc("QPSK"), {"disguise": "16QAM"}),
        (lambda: generate_rrc("QPSK"), NARROW_LOOP),
    ],
    ids=["16QAM", "packets", "off centre", "802.11a", "LTE", "disguise", "narrow loop"],
)
def test_hidden_signal_has_low_accuracy_and_no_warning(generate, settings):
    clean = generate()[:60_000].astype(np.complex64)
    assert record_warnings(protect, clean, **settings) == []
    assert measure_accuracy(clean, **settings) <= 0.2
    assert measure_accuracy(clean, enabled=False, **settings) >= 0.7


@pytest.mark.parametrize(
    ("generate", "settings", "suggestion", "change"),
    [
        (lambda: generate_rrc("BPSK"), {}, "detector=coherent with loop_bw=0.01", NARROW_LOOP),
        (lambda: generate_rrc("BPSK"), {}, r"\(--max-loss\) to 4.5", {"max_loss_db": 4.5}),
        (lambda: generate_rrc("8PSK"), {}, "detector=noncoherent", {"detector": "noncoherent"}),
        (lambda: generate_rrc("8PSK"), {"detector": "coherent"}, "set loop_bw=0.01", NARROW_LOOP),
        (lambda: generate_rrc("QPSK"), {"loop_bw": 0.01}, "set detector=coherent,", NARROW_LOOP),
        (lambda: generate_rrc("OOK"), {}, "to 6", {"max_loss_db": 6}),
        (lambda: generate_rrc("16QAM"), {"max_loss_db": 0.2}, "to 3", {"max_loss_db": 3}),
        (lambda: generate_rrc("16QAM"), {"psr_db": -35}, "leave out psr_db", {"psr_db": None}),
        (lambda: generate_rrc("16QAM"), {"method": "noise"}, "method=auto", {"method": "auto"}),
        (lambda: generate_rrc("GMSK"), {}, "detector=coherent", {"detector": "coherent"}),
        (lambda: BleLink().clean, {"profile": "ble"}, "set amplifier", {"amplifier": "linear"}),
        (lambda: LteLink(order=16).clean, {"profile": "lte"}, "to 6", {"max_loss_db": 6}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_suggested_setting_removes_the_warning(generate, settings, suggestion, change):
    clean = generate()[:60_000]
    (message,) = record_warnings(protect, clean, **settings)
    assert re.search(suggestion, message)
    assert not [name for name, value in settings.items() if f"{name}={value}" in message]
    assert record_warnings(protect, clean, **settings | change) == []


@pytest.mark.parametrize(("modulation", "gain"), [("FM", 0.3), ("AM-DSB", 0.01)])
def test_weak_undetected_bursts_count_by_airtime(modulation, gain):
    strong, weak = generate_rrc("16QAM", 20_000), gain * generate_signal(modulation, 16_000, sps=4)
    bursts = zip(strong.reshape(2, -1), weak.reshape(2, -1), strict=True)
    clean = np.concatenate([np.pad(burst, (0, 64)) for pair in bursts for burst in pair])
    (message,) = record_warnings(protect, clean)
    assert "waveform detection failed for 44% of the airtime" in message


def test_weak_oqpsk_bursts_between_hidden_ones_warn():
    strong, weak = generate_rrc("16QAM", 20_000), 0.3 * generate_rrc("OQPSK", 16_000)
    bursts = zip(strong.reshape(2, -1), weak.reshape(2, -1), strict=True)
    clean = np.concatenate([np.pad(burst, (0, 64)) for pair in bursts for burst in pair])
    (message,) = record_warnings(protect, clean)
    assert message.startswith("OQPSK (44% of the airtime) is not")


def test_accuracy_is_weighted_by_airtime_and_names_the_exposed_part():
    weak = 0.03 * generate_rrc("8PSK", 20_000)
    clean = np.concatenate([generate_rrc("16QAM", 60_000), np.zeros(64, np.complex64), weak])
    assert measure_accuracy(clean) == pytest.approx(0.25, abs=0.07)
    (message,) = record_warnings(protect, clean)
    assert message.startswith("8PSK (25% of the airtime) is not hidden")


@pytest.mark.parametrize("cause", ["has no class for it", "labels the clean signal as FM"])
def test_unrecognised_signal_is_not_reported_as_hidden(cause):
    model, clean = load_model(), generate_rrc("16QAM", 30_000)
    names = {"16QAM": "FM", "FM": "16QAM" if "FM" in cause else "WBFM2"}
    model = replace(model, classes=tuple(names.get(name, name) for name in model.classes))
    (message,) = record_warnings(protect, clean, model=model)
    assert f"16QAM is not known to be hidden, because the model {cause}" in message
    assert measure_accuracy(clean, model=model) is None


def test_low_clean_accuracy_is_not_reported_as_another_label(monkeypatch):
    monkeypatch.setattr("gnuradio.advshield.protection.monitor._MAX_UNMEASURABLE_ACCURACY", 1)
    (message,) = record_warnings(protect, generate_rrc("16QAM", 30_000), method="feedforward")
    assert "because the model seldom recognises even the clean signal" in message


def test_monitor_does_not_change_the_output():
    clean, settings = generate_rrc("QPSK", 20_000), Settings(seed=3, steps=1)
    engine, outputs = Engine(settings), []
    monitor = Monitor(engine)
    for chunk in clean.reshape(4, -1):
        outputs.append(engine.push(chunk))
        monitor.run_due_check()
    assert monitor.take_accuracy() is not None
    expected = push_in_chunks(Engine(settings), clean, [5000])
    np.testing.assert_array_equal(np.concatenate([*outputs, engine.flush()]), expected)


@pytest.mark.parametrize("chunk_len", [333, 50_000])
def test_excerpts_are_slices_of_the_stream(chunk_len):
    bursts = np.split(generate_rrc("16QAM", 40_000), [9000, 9700, 11_200, 11_500, 30_000])
    clean = np.concatenate([np.pad(burst, (0, 100)) for burst in bursts])
    engine = Engine(Settings(**FEEDFORWARD))
    (sampler,) = engine.start_sampling()
    streams = np.stack([clean, push_in_chunks(engine, clean, [chunk_len])])
    excerpts = [excerpt for signal in sampler.signals.values() for excerpt in signal.excerpts]
    assert len(excerpts) > 12
    for excerpt in excerpts:
        expected = streams[:, excerpt.start :][:, : excerpt.samples.shape[1]]
        np.testing.assert_array_equal(excerpt.samples, expected)
        assert excerpt.samples[0].all()


@pytest.mark.parametrize(("sample_count", "call_count"), [(2000, 0), (100_000, 1)])
def test_classifier_runs_only_on_enough_samples(sample_count, call_count):
    with mock.patch.object(
        Classifier, "compute_logits", autospec=True, side_effect=Classifier.compute_logits
    ) as spy:
        protect(generate_rrc("16QAM", sample_count), **FEEDFORWARD)
    assert spy.call_count == call_count


def test_each_carrier_has_its_own_verdict():
    centres = {"16QAM": -0.25, "8PSK": 0.25}
    clean = sum(shift_frequency(generate_rrc(n, sps=8), centre) for n, centre in centres.items())
    carriers = [{"centre": centre, "width": 0.2} for centre in centres.values()]
    profile = {"format_version": 1, "carriers": carriers}
    (message,) = record_warnings(protect, clean / 2, profile=profile)
    assert message.startswith("carriers[1]: 8PSK is not hidden")
    assert measure_accuracy(clean / 2, profile=profile) == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("8PSK", {}, ["8PSK"]),
        ("8PSK", {"sps": 4, **NARROW_LOOP}, []),
        ("16QAM", {}, []),
        ("QPSK", {"disguise": "16QAM"}, []),
        ("QPSK", {"profile": "802.11a"}, []),
        ("16QAM", {"profile": "802.11a"}, ["OFDM with 16QAM carriers"]),
    ],
)
def test_symbols_are_modulated_and_classified(name, settings, expected):
    messages = record_warnings(protect_symbols, draw_symbols(name), name, **settings)
    assert [message.partition(" is not hidden")[0] for message in messages] == expected


def test_network_file_without_the_family_warns(monkeypatch):
    def load_without_linear(*arguments):
        network, offset_networks = feedforward._load_networks(*arguments)
        del offset_networks["linear"]
        return network, offset_networks

    monkeypatch.setattr(feedforward, "_load_shipped_networks", load_without_linear)
    for modulation, expected_count in (("16QAM", 1), ("GFSK", 0)):
        messages = record_warnings(protect, generate_rrc(modulation, 8192))
        assert sum("no offset network for this linear" in x for x in messages) == expected_count


def test_protect_command_reports_both_figures(advshield):
    generate_rrc("8PSK", 100_000).tofile("in.cf32")
    arguments = "protect", "in.cf32", "out.cf32", "--method", "feedforward"
    exposed, hidden = advshield(*arguments), advshield(*arguments, "--detector", "noncoherent")
    assert exposed["residual_accuracy"] > 0.8
    assert hidden["residual_accuracy"] < 0.2
    assert exposed["undetected_fraction"] == 0
    assert [note.partition(":")[0] for note in exposed["advice"]] == ["8PSK is not hidden"]
    assert hidden["advice"] == []
