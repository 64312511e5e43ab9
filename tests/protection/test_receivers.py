"""`max_loss_db` on real receivers and amplifiers, with default and stated receiver settings."""

import numpy as np
import pytest
from gnuradio.advshield import Engine, InputError, Settings, advise, load_model, measure, protect
from gnuradio.advshield.blocks.links.receiver_cases import list_receiver_cases
from gnuradio.advshield.blocks.links.receiver_links import CodedLink
from gnuradio.advshield.cli import main
from gnuradio.advshield.evaluation.receiver_study import measure_receiver
from gnuradio.advshield.evaluation.reference_links import (
    CoherentMskLink,
    DifferentialLink,
    LandMobileLink,
)
from gnuradio.advshield.protection.constellation import get_constellation
from gnuradio.advshield.protection.profile_file import to_document
from gnuradio.advshield.protection.settings import RECEIVER_FIELDS
from reference_signals import compute_psr_db, generate_signal, simulate_interception
from scipy import optimize, signal, special, stats

CASES = {case.label: case for case in list_receiver_cases()}
STATED_LABELS = [
    "differential detector, BPSK at 4 sps",
    "differential detector, PI/4-DQPSK at 4 sps",
    "symbol_sync, carrier loop at 0.005, 16QAM at 3 sps",
    "soft Viterbi, rate 1/2, QPSK at 2 sps",
    "DMR discriminator, 4500 Hz, 4FSK at 10 sps",
    "P25 discriminator, 4000 Hz, 4FSK at 10 sps",
    "coherent MSK, BT 0.3, GMSK at 4 sps",
]
DEFAULT_LABELS = [
    *STATED_LABELS,
    "generic_demod, BPSK at 4 sps",
    "generic_demod, QPSK at 2 sps",
    "PSK tutorial, CMA at 0.003, BPSK at 4 sps",
    "PSK tutorial, CMA at 0.003, QPSK at 4 sps",
    "PSK tutorial, CMA at 0.003, 8PSK at 4 sps",
    "gfsk_demod, GFSK at 4 sps",
    "gmsk_demod, GMSK at 3 sps",
]
# The links that also get the refining steps of `auto`, which take most of a test's time.
REFINED_LABELS = {
    "differential detector, PI/4-DQPSK at 4 sps",
    "symbol_sync, carrier loop at 0.005, 16QAM at 3 sps",
    "DMR discriminator, 4500 Hz, 4FSK at 10 sps",
    "P25 discriminator, 4000 Hz, 4FSK at 10 sps",
    "generic_demod, QPSK at 2 sps",
    "gfsk_demod, GFSK at 4 sps",
}


@pytest.mark.parametrize("label", DEFAULT_LABELS)
def test_default_loss_is_within_budget(label):
    method = "auto" if label in REFINED_LABELS else "feedforward"
    result = measure_receiver(CASES[label], Settings(method=method), {})
    # For DMR and P25, the limit on out-of-band power binds before the loss does.
    min_loss_db = 1.0 if label.startswith(("DMR", "P25")) else 1.5
    assert min_loss_db < result["predicted_loss_db"] <= 3
    assert result["measured_loss_db"] <= 3.3
    assert result["strong_error_rate"] == result["clean_strong_error_rate"] == 0


@pytest.mark.parametrize("label", STATED_LABELS)
def test_stated_receiver_loss_matches_prediction(label):
    case = CASES[label]
    result = measure_receiver(case, Settings(method="feedforward", **case.stated), {})
    assert result["measured_loss_db"] == pytest.approx(result["predicted_loss_db"], abs=0.7)
    assert result["strong_error_rate"] == 0


@pytest.mark.parametrize("method", ["noise", "dc-pgd-link"])
def test_other_methods_keep_differential_budget(method):
    link = DifferentialLink(order=4, symbol_count=20000)
    assert link.measure_loss_db(protect(link.clean, method=method, max_loss_db=2, seed=0)) <= 2.3


def test_clean_reference_receivers_match_theory():
    dbpsk_db = 10 * np.log10(-np.log(2 * 2e-3))  # the error rate is exp(-Es/N0) / 2
    msk_db = 10 * np.log10(stats.norm.isf(2e-3) ** 2 / 2)
    for link, expected_db in ((DifferentialLink(), dbpsk_db), (CoherentMskLink(bt=1), msk_db)):
        measured_db = link.find_required_snr_db(link.clean) + 10 * np.log10(link.sps)
        assert measured_db == pytest.approx(expected_db, abs=0.4)


def measure_adjacent_power_dbc(samples, back_off_db, edge):
    """Return the power beyond ±`edge` cycles per sample, behind a Rapp amplifier."""
    samples = samples.astype(complex)[2000:-2000]
    samples *= 10 ** (-back_off_db / 20) / np.sqrt(np.mean(np.abs(samples) ** 2))
    amplified = samples / (1 + np.abs(samples) ** 4) ** 0.25
    frequency, density = signal.welch(
        amplified, 1, "blackmanharris", 1024, detrend=False, return_onesided=False
    )
    return 10 * np.log10(density[np.abs(frequency) > edge].sum() / density.sum())


CONSTANT_ENVELOPES = {
    "GMSK": (lambda: CoherentMskLink(sps=8, symbol_count=3000).clean, 1 / 8),
    "GFSK": (lambda: generate_signal("GFSK", 24000, sps=8), 1.5 / 8),
    "DMR": (lambda: LandMobileLink(standard="DMR", symbol_count=2400).clean, 8250 / 48000),
    "P25": (lambda: LandMobileLink(standard="P25", symbol_count=2400).clean, 8250 / 48000),
    "undetected FM": (lambda: generate_signal("FM", 24000, sps=8), 0.2),
}


@pytest.mark.filterwarnings("ignore:waveform detection failed")
@pytest.mark.parametrize("method", ["auto", "noise"])
@pytest.mark.parametrize("name", CONSTANT_ENVELOPES)
def test_adjacent_power_holds_at_any_back_off(name, method):
    generate, edge = CONSTANT_ENVELOPES[name]
    shielded = protect(clean := generate(), method=method, max_loss_db=3, seed=0)
    assert compute_psr_db(clean, shielded) > -35
    for back_off_db in (40, 4, 0, -10):
        before, after = (
            measure_adjacent_power_dbc(x, back_off_db, edge) for x in (clean, shielded)
        )
        assert after < max(before + 3, -65)


@pytest.mark.filterwarnings("ignore:waveform detection failed")
def test_undetected_envelope_stays_constant_at_full_scale():
    clean = generate_signal("FM", 32000, sps=8)
    clean *= np.float32(0.9999) / np.abs(clean).max()
    shielded = protect(clean, method="feedforward", seed=0)
    assert compute_psr_db(clean, shielded) > -35
    assert np.std(np.abs(shielded) / np.abs(clean)) < 0.005


def test_envelope_varies_only_with_linear_amplifier():
    clean = CoherentMskLink(symbol_count=4000).clean
    default, linear = (
        np.std(np.abs(protect(clean, detector="noncoherent", amplifier=amplifier) / clean))
        for amplifier in (None, "linear")
    )
    assert default < 0.005 < 0.05 < linear


def test_phase_modulation_stays_hidden_behind_limiter():
    clean = CASES["gfsk_demod, GFSK at 4 sps"].link.clean
    limited = np.exp(1j * np.angle(protect(clean, detector="coherent", seed=0))).astype(
        np.complex64
    )
    model = load_model("cldnn")
    before, after = (
        np.isin(model.names(simulate_interception(x, 0.45)), ("GMSK", "GFSK")).mean()
        for x in (clean, limited)
    )
    assert before > 0.9
    assert after < 0.1


@pytest.mark.parametrize("code", ["viterbi", "ldpc"])
def test_coded_disguise_fits_default_budget(code):
    link = CodedLink(code=code, symbol_count=18040)
    engine = Engine(Settings(disguise="16QAM", code_rate=0.5, max_loss_db=3, seed=0))
    shielded = engine.shield(link.clean)
    assert link.measure_loss_db(shielded) == pytest.approx(engine.meter.totals.loss_db, abs=0.7)
    assert link.simulate_error_rate(shielded, 35) == 0


def test_uncoded_disguise_exceeds_default_budget():
    with pytest.raises(InputError, match=r"costs 6\.4 dB"):
        Engine(Settings(modulation="QPSK", disguise="16QAM", max_loss_db=3))


def test_noncoherent_detector_refuses_rotating_disguise():
    with pytest.raises(InputError, match="needs a coherent receiver"):
        Engine(Settings(modulation="QPSK", disguise="16QAM", detector="noncoherent"))


def test_coding_gain_follows_binary_input_capacity():
    nodes, weights = special.roots_hermitenorm(60)

    def compute_capacity(snr_db):
        mean = 4 * 10 ** (snr_db / 10)  # of the log-likelihood ratio
        return 1 - weights @ np.log2(1 + np.exp(-mean - np.sqrt(2 * mean) * nodes)) / weights.sum()

    rates, bpsk = (0.25, 0.5, 0.75), get_constellation("BPSK")
    limits_db = [optimize.brentq(lambda x, r=r: compute_capacity(x) - r, -20, 10) for r in rates]
    gaps_db = [
        bpsk.clean_snr_db - bpsk.compute_coding_gain_db(rate) - limit_db
        for rate, limit_db in zip(rates, limits_db, strict=True)
    ]
    assert gaps_db == pytest.approx([1.8] * 3, abs=0.35)
    assert bpsk.compute_coding_gain_db(1) == 0


def test_code_rate_allows_larger_offsets():
    clean = generate_signal("QPSK", 32000, sps=4, pulse="rrc")
    settings = {"method": "feedforward", "detector": "coherent", "loop_bw": 0.01}
    uncoded, coded = (protect(clean, code_rate=r, **settings) for r in (None, 0.5))
    assert compute_psr_db(clean, coded) > compute_psr_db(clean, uncoded) + 1
    assert measure(clean, coded, code_rate=0.5, detector="coherent", loop_bw=0.01).loss_db <= 3


def test_settings_override_profile_receiver():
    profile = {"format_version": 1, "detector": "Coherent", "loop_bw": 0.02, "code_rate": 0.75}
    engine = Engine(Settings(profile=profile, loop_bw=0.01, method="feedforward"))
    engine.shield(generate_signal("QPSK", 8000, sps=4, pulse="rrc"))
    merged_profile = engine.profile
    assert (merged_profile.detector, merged_profile.loop_bw, merged_profile.code_rate) == (
        "coherent",
        0.01,
        0.75,
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("detector", "costas"),
        ("amplifier", 3),
        ("loop_bw", 0),
        ("code_rate", 2),
        ("code_rate", "1/2"),
    ],
)
def test_bad_receiver_value_is_named(name, value):
    for settings in ({name: value}, {"profile": {"format_version": 1, name: value}}):
        with pytest.raises(InputError, match=name):
            Engine(Settings(**settings))


@pytest.mark.parametrize("stated", [{}, {"detector": "coherent", "loop_bw": 0.01}], ids=str)
def test_saved_profile_omits_default_receiver_fields(stated):
    engine = Engine(Settings(method="feedforward", **stated))
    engine.shield(generate_signal("QPSK", 8000, sps=4, pulse="rrc"))
    document = to_document(engine.profile)
    assert {name: document[name] for name in RECEIVER_FIELDS if name in document} == stated


def test_command_accepts_fractional_code_rate(tmp_path):
    generate_signal("QPSK", 8000, sps=4, pulse="rrc").tofile(source := tmp_path / "in.cf32")
    command = ["protect", str(source), str(tmp_path / "out.cf32"), "--disguise", "16QAM"]
    assert main([*command, "--max-loss", "3"]) != 0
    assert main([*command, "--max-loss", "3", "--code-rate", "1/2"]) == 0


@pytest.mark.usefixtures("skip_slow_advice")
def test_advise_recommends_disguise_that_fits():
    advice = advise(
        generate_signal("QPSK", 16000, sps=4, pulse="rrc"), method="feedforward", code_rate=0.5
    )
    assert advice.disguise["name"] == "16QAM"
    assert "Recommended: disguise='16QAM'" in str(advice)
