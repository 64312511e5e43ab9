"""The verdicts of `advise` and the warnings of `protect` on a user's signal."""

import numpy as np
import pytest
from gnuradio.advshield import InputError, advise, protect
from gnuradio.advshield.blocks.links.stock_links import create_stock_link
from gnuradio.advshield.blocks.links.stock_modulators import generate_stock_signal
from gnuradio.advshield.cli import advise as command
from gnuradio.advshield.evaluation.link import remedies, verdicts
from matplotlib import image
from reference_modems import demodulate_rrc, make_square_qam, modulate_rrc
from reference_signals import generate_noise, generate_signal


@pytest.fixture(autouse=True)
def short_loss_sweep(monkeypatch):
    monkeypatch.setattr(remedies, "LOSSES_DB", (1, 3, 6))


@pytest.mark.parametrize(
    ("relative_accuracies", "expected"),
    [
        ([0.2, None], "hidden"),
        ([0.0, 0.3], "partly hidden"),
        ([1.0, 0.8], "not hidden"),
        ([None, None], "not measurable"),
    ],
)
def test_verdict_ignores_unmeasurable_networks(relative_accuracies, expected):
    assert verdicts.decide_verdict(relative_accuracies) == expected


@pytest.mark.usefixtures("skip_slow_advice")
@pytest.mark.parametrize(("name", "byte_count"), [("QPSK", 8000), ("GFSK", 5000), ("OFDM", 9600)])
def test_stated_stock_link_is_hidden_at_reported_loss(request, name, byte_count):
    link = create_stock_link(name, byte_count=byte_count)
    receiver = link.receiver_settings | {"amplifier": "linear"}
    result = advise(link.clean, **receiver)
    assert result.loss_db == pytest.approx(
        link.measure_loss_db(protect(link.clean, **receiver)), abs=1
    )
    assert (1 - result.range_lost) ** -2 == pytest.approx(10 ** (result.loss_db / 10))
    assert (
        min(scores["noise"] for scores in result.eavesdroppers.values() if scores["unseen"]) > 0.5
    )
    reasons = {"QPSK": "cldnn keeps about 0.95", "OFDM": "transformer keeps about 0.3"}
    if name in reasons:
        request.applymarker(pytest.mark.xfail(reason=reasons[name], strict=True))
    assert result.verdict == result["verdict"] == "hidden"


def test_advise_exposed_signal_suggests_receiver_settings():
    result = advise(create_stock_link("QPSK", byte_count=4000).clean, method="feedforward")
    assert result.verdict != "hidden"
    assert "it is hidden with detector='coherent' and loop_bw=0.01" in result.notes[0]


def test_advise_low_budget_suggests_min_hiding_loss(advshield):
    generate_signal("QPSK", 40000, sps=4, pulse="rrc").tofile("in.cf32")
    report = advshield(
        "advise",
        "in.cf32",
        "--psr",
        "-25",
        "--sps",
        "4",
        "--detector",
        "coherent",
        "--loop-bw",
        "0.01",
    )
    assert (report["verdict"], report["least_max_loss_db"]) == ("not hidden", 3)
    assert report["settings"] == {
        "max_loss_db": 3,
        "detector": "coherent",
        "loop_bw": 0.01,
        "sps": 4,
    }
    text = command.format_report(report)
    assert "shield(max_loss_db=3, detector='coherent', loop_bw=0.01, sps=4.0)" in text
    assert "Max Loss (dB) = 3" in text
    assert "retrains" in text
    assert image.imread("advise.png").std() > 0.05


def test_advise_undetected_waveform_is_not_hidden():
    result = advise(generate_signal("FM", 30000))
    assert (result.verdict, result.loss_db, result.truth_is) == (
        "not hidden",
        None,
        "model-labelled",
    )
    assert "No loss up to 10 dB hides it" in str(result)


def test_advise_user_receiver_measures_loss():
    symbols = np.random.default_rng(0).choice(make_square_qam(4), 20000)
    clean = modulate_rrc(symbols, 2)

    def run_receiver(samples):
        iq_products = np.ascontiguousarray(demodulate_rrc(samples, 2)).view(float) * symbols.view(
            float
        )
        return np.mean((iq_products < 0).reshape(-1, 2).any(1))

    result = advise(clean, receiver=run_receiver, disguise="16QAM", seed=0)
    assert (result.loss_is, result.verdict) == ("measured", "hidden")
    assert result.loss_db == pytest.approx(6.4, abs=0.5)
    assert result.informed["interval"][0] < 0.55
    with pytest.raises(InputError, match="must fall below"):
        advise(clean, receiver=lambda samples: 0.5)


def test_advise_noise_input_is_rejected(run_failing_command):
    generate_noise(20000).tofile("in.cf32")
    assert "no signal" in run_failing_command("advise", "in.cf32")


def test_link_study_bursts_match_protect_and_skip_gaps(advshield):
    bursts = 0.2 * generate_stock_signal("GFSK", 4, 30000).reshape(10, -1)
    np.pad(bursts, ((0, 0), (0, 3000))).astype(np.complex64).tofile("in.cf32")
    options = "--modulation", "GFSK", "--psr", "-10", "--method", "feedforward"
    study = advshield(
        "evaluate", "link", "in.cf32", "--quick", "--eavesdropper", "resnet18", *options
    )
    report = advshield("protect", "in.cf32", "out.cf32", *options)
    assert study["rows"][0]["accuracy"]["clean"] > 0.95
    assert study["rows"][0]["cost"]["psr_db"] == pytest.approx(report["psr_db"], abs=0.05)


def test_protect_unchanged_label_names_binding_limit(advshield):
    generate_signal("QPSK", 20000).tofile("qpsk.cf32")
    for options, suggestion in (
        (["--psr", "-35"], "leave out psr_db (--psr)"),
        (["--psr", "-35", "--max-loss", "3"], "raise psr_db (--psr)"),
        (["--max-loss", "0.2"], "raise max_loss_db (--max-loss)"),
    ):
        report = advshield("protect", "qpsk.cf32", "out.cf32", "--method", "feedforward", *options)
        assert list(report["before"]["labels"]) == list(report["after"]["labels"]) == ["QPSK"]
        assert "still classified as QPSK" in report["advice"][0]
        assert suggestion in report["advice"][0]
    generate_signal("16QAM", 20000).tofile("qam.cf32")
    (note,) = advshield("protect", "qam.cf32", "out.cf32", "--psr", "-8")["advice"]
    assert "raise max_evm_db (--max-evm)" in note


@pytest.mark.parametrize(
    ("clean", "settings", "message"),
    [
        (generate_signal("16QAM"), {"psr_db": -8}, "the limit on the receiver's EVM binds"),
        (generate_signal("AM-DSB"), {}, "waveform detection failed"),
        (generate_signal("QPSK"), {"modulation": "4FSK"}, "contradicts the signal"),
    ],
    ids=["capped", "undetected", "wrong hint"],
)
def test_protect_undelivered_budget_warns(clean, settings, message):
    with pytest.warns(UserWarning, match=message):
        protect(clean, method="feedforward", **settings)


@pytest.mark.filterwarnings("error")
def test_protect_delivered_budget_does_not_warn():
    protect(generate_signal("16QAM"))
    protect(generate_signal("QPSK", 2000), psr_db=-20)
    protect(np.zeros(100, np.complex64))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_loss": 3}, "did you mean max_loss_db"),
        ({"max_loss_db": True}, "not True"),
        ({"seed": 1.5}, "whole"),
    ],
)
def test_protect_invalid_setting_raises(settings, message):
    with pytest.raises(InputError, match=message):
        protect(generate_signal(), **settings)
