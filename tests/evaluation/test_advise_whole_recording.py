"""`advise` judges all of a recording, by kind of segment."""

import tracemalloc

import numpy as np
import pytest
from gnuradio.advshield import InputError, Settings, advise, measure
from gnuradio.advshield.cli import advise as command
from gnuradio.advshield.evaluation.link import advice, chunk_selector, verdicts
from gnuradio.advshield.evaluation.link.segment_kinds import (
    POINT_SUBSET,
    SECOND_CARRIER,
    UNEXAMINED,
)
from gnuradio.advshield.evaluation.link.survey import survey_recording
from gnuradio.advshield.files.formats import open_recording
from gnuradio.advshield.files.recording import Header, Recording
from reference_modems import make_square_qam, modulate_rrc
from reference_signals import generate_noise, generate_signal, shift_frequency

pytestmark = pytest.mark.usefixtures("skip_slow_advice")


@pytest.fixture
def exhausted_time_limit(monkeypatch):
    for name in ("SECONDS_PER_SAMPLE", "MIN_TOTAL_SECONDS", "MIN_INITIAL_SECONDS"):
        monkeypatch.setattr(chunk_selector, name, 0)
    monkeypatch.setattr(chunk_selector, "FAST_SECONDS_PER_SAMPLE", 0)
    monkeypatch.setattr(chunk_selector, "CHANGE_SECONDS", 0)


def generate_shaped(modulation, sample_count, amplitude=0.15, sps=4):
    return generate_signal(modulation, sample_count, amplitude=amplitude, sps=sps, pulse="rrc")


def advise_on_parts(*parts, **settings):
    return advise(np.concatenate(parts), method="feedforward", **settings)


def survey_parts(*parts, may_skip=False):
    recording = Recording.from_array(np.concatenate(parts))
    return survey_recording(recording, Settings(), may_skip=may_skip)


def get_segment(result, modulation):
    return next(s for s in result.segments if s["waveform"]["modulation"] == modulation)


@pytest.mark.parametrize(
    ("modulation", "start", "amplitude"),
    [("8PSK", 0, 0.15), ("8PSK", 1_100_000, 0.15), ("8PSK", 500_000, 1e-3), ("FM", 700_000, 1e-3)],
    ids=["start", "end", "weak middle", "weak undetected"],
)
def test_small_exposed_part_is_located(modulation, start, amplitude):
    hidden = np.tile(generate_shaped("16QAM", 100_000), 11)
    exposed = generate_shaped(modulation, 16_000, amplitude)
    result = advise_on_parts(hidden[:start], exposed, hidden[start:])
    segment = get_segment(result, None if modulation == "FM" else modulation)
    assert result.verdict == "partly hidden"
    assert get_segment(result, "16QAM")["verdict"] == "hidden"
    assert segment["verdict"] in verdicts.EXPOSED_VERDICTS
    assert segment["share"] == pytest.approx(16 / 1116, rel=0.3)
    assert segment["ranges"] == [pytest.approx([start, start + 16_000], abs=4500)]
    assert sum(s["share"] for s in result.segments) == pytest.approx(1)
    assert f"samples {segment['ranges'][0][0]:,} to" in result.notes[0]


def test_command_reports_exposed_oqpsk_after_qpsk(advshield):
    parts = generate_shaped("QPSK", 20_000), np.zeros(100), generate_shaped("OQPSK", 80_000)
    np.concatenate(parts).astype(np.complex64).tofile("in.cf32")
    options = "--method", "feedforward", "--samp-rate", "1e5"
    report = advshield("advise", "in.cf32", *options)
    oqpsk = report["segments"][0]
    assert (oqpsk["truth"], oqpsk["share"]) == ("OQPSK", pytest.approx(0.8, abs=0.01))
    assert {oqpsk["verdict"], report["verdict"]} <= {*verdicts.EXPOSED_VERDICTS}
    assert "samples 20,100 to 100,100 (0.201 to 1.001 s)" in report["notes"][0]
    assert "80%" in command.format_report(report).splitlines()[1]


def test_unequal_prefix_ofdm_is_judged_to_its_end():
    rng, spectra = np.random.default_rng(0), np.zeros((140, 512), complex)
    spectra[:, np.r_[-150:0, 1:151]] = rng.choice([-1, 1], (140, 300, 2)) @ [1, 1j]
    prefix_lens = np.where(np.arange(140) % 14, 36, 44)
    pairs = zip(np.fft.ifft(spectra), prefix_lens, strict=True)
    clean = np.concatenate([body[np.arange(-length, 512)] for body, length in pairs])
    clean = (0.15 * clean / clean.std()).astype(np.complex64)
    assert survey_parts(clean).kinds[0].ranges == [[0, len(clean)]]
    # The Shield cannot lock on it with this profile, and then it is exposed.
    hidden = generate_shaped("16QAM", 20_000)
    result = advise_on_parts(hidden, clean, profile={"format_version": 1, "family": "linear"})
    assert result.verdict != "hidden"
    assert result.undetected_fraction == pytest.approx(0.79, abs=0.03)


@pytest.mark.parametrize("modulation", ["8PSK", "16APSK", "64QAM", "PI/4-DQPSK"])
def test_dense_and_rotating_constellations_get_verdict(modulation):
    result = advise_on_parts(generate_shaped(modulation, 20_000, sps=3))
    assert (result.truth, result.truth_is) == (modulation, "read")
    assert result.verdict != "not measurable"


def test_several_hidden_waveforms_and_gaps_are_hidden():
    gap = np.zeros(30_000, np.complex64)
    parts = generate_shaped("16QAM", 30_000), gap, generate_shaped("16APSK", 10_000, sps=2), gap
    result = advise_on_parts(*parts)
    assert result.verdict == "hidden"
    assert [s["share"] for s in result.segments] == pytest.approx([0.75, 0.25], abs=0.01)


def test_sparser_modulation_after_denser_one_is_judged_as_shielded():
    rng = np.random.default_rng(0)
    symbols = np.r_[rng.choice(make_square_qam(16), 34_000), rng.choice(make_square_qam(4), 6000)]
    samples = modulate_rrc(symbols, 4)
    result = advise_on_parts(samples, detector="coherent", loop_bw=0.01)
    assert result.verdict == "hidden"
    assert get_segment(result, "QPSK")["loss_db"] > 2  # as 16QAM's corners it would cost 0.5 dB


def test_sparser_modulation_under_stated_one_is_exposed():
    parts = generate_shaped("16QAM", 40_000), generate_shaped("QPSK", 16_000)
    result = advise_on_parts(*parts, modulation="16QAM")
    assert result.verdict == "partly hidden"
    assert (result.segments[1]["conditions"], result.segments[1]["truth"]) == (
        [POINT_SUBSET],
        "QPSK",
    )


def test_second_carrier_is_exposed_or_judged_alone():
    clean = shift_frequency(generate_shaped("16QAM", 30_000, sps=8), -0.2)
    clean += shift_frequency(generate_shaped("8PSK", 30_000, 0.08, sps=8), 0.2)
    assert SECOND_CARRIER in survey_parts(clean).kinds[0].conditions
    carriers = [{"centre": centre, "width": 0.2} for centre in (-0.2, 0.2)]
    result = advise_on_parts(clean, profile={"format_version": 1, "carriers": carriers})
    assert get_segment(result, "16QAM")["verdict"] == "hidden"
    assert get_segment(result, "8PSK")["verdict"] in verdicts.EXPOSED_VERDICTS


def test_noise_is_not_airtime():
    survey = survey_parts(
        generate_shaped("16QAM", 20_000), np.float32(1e-3) * generate_noise(60_000)
    )
    assert survey.airtime == pytest.approx(20_000, rel=0.1)


@pytest.mark.parametrize(
    ("samples", "message"),
    [(np.zeros(9000, np.complex64), "no signal"), (generate_signal("QPSK", 100), "at least 128")],
    ids=["silence", "too short"],
)
def test_unusable_input_raises(samples, message):
    with pytest.raises(InputError, match=message):
        advise(samples)


def test_burst_shorter_than_frame_gets_verdict():
    assert advise_on_parts(generate_shaped("16QAM", 300)).verdict != "not measurable"


def test_real_recording_airtime_excludes_noise_floor(recordings_directory):
    recording = open_recording(recordings_directory / "fsk.complex", None, None)
    survey = survey_recording(recording, Settings(), may_skip=False)
    assert survey.airtime == pytest.approx(17_700, rel=0.15)


@pytest.mark.usefixtures("exhausted_time_limit")
def test_slow_survey_extrapolates_only_similar_chunks():
    parts = generate_shaped("16QAM", 3 << 15), generate_shaped("16QAM", 1 << 15, sps=2)
    survey = survey_parts(*parts, may_skip=True)
    assert survey.tracked_fraction == 0.25
    assert [(kind.conditions, kind.ranges) for kind in survey.kinds] == [
        ((), [[0, 3 << 15]]),
        ((UNEXAMINED,), [[3 << 15, 4 << 15]]),
    ]


@pytest.mark.usefixtures("exhausted_time_limit")
def test_hidden_verdict_needs_complete_survey():
    result = advise_on_parts(generate_shaped("16QAM", 1 << 16), generate_shaped("8PSK", 1 << 15))
    assert (result.verdict, result.tracked_fraction) == ("partly hidden", 1)


@pytest.mark.usefixtures("exhausted_time_limit")
def test_exhaustive_option_tracks_every_sample(advshield):
    generate_shaped("8PSK", 1 << 16).tofile("in.cf32")
    arguments = "advise", "in.cf32", "--method", "feedforward"
    assert advshield(*arguments)["tracked_fraction"] == 0.5
    assert advshield(*arguments, "--exhaustive")["tracked_fraction"] == 1


def test_survey_memory_does_not_grow_with_length():
    period = generate_shaped("16QAM", 1 << 18)

    def measure_peak_bytes(length):
        def read_range(start, stop):
            return period[np.arange(start, stop) % len(period)]

        tracemalloc.start()
        recording = Recording(("in",), Header((length,)), read_range)
        survey_recording(recording, Settings(), may_skip=False)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_bytes(1 << 19) + 2e6 > measure_peak_bytes(1 << 21)


@pytest.mark.parametrize(
    ("accuracies", "expected"),
    [
        ({"held out": (1.0, 0.0), "extra": (0.1, 0.9)}, "partly hidden"),
        ({"held out": (1.0, 0.0), "extra": (0.1, 0.2), "attacked": (1.0, 1.0)}, "hidden"),
        ({"held out": (0.4, 0.0), "extra": (0.1, 0.1)}, "hidden"),
        ({"held out": (0.1, 0.0), "attacked": (1.0, 1.0)}, "not hidden"),
        ({"held out": (0.1, 0.0), "attacked": (1.0, 0.0)}, "not measurable"),
    ],
    ids=["made right", "chance gain", "weak", "attacked is right", "attacked is wrong"],
)
def test_kind_verdict_selects_classifiers(accuracies, expected):
    rows = {name: {"clean": off, "shielded": on} for name, (off, on) in accuracies.items()}
    assert verdicts.decide_kind_verdict(rows, ["held out", "extra"]) == expected


def test_classifier_made_right_is_reported(resnet):
    # This eavesdropper names 16QAM wherever resnet18 does not.
    class Contrarian(type(resnet)):
        def names(self, frames):
            return ["FM" if name == "16QAM" else "16QAM" for name in super().names(frames)]

    recording = Recording.from_array(generate_shaped("16QAM", 10_000))
    extras = {"contrarian": Contrarian(resnet.network, resnet.classes)}
    result = advice.compute_advice(
        recording, Settings(method="feedforward"), extra_eavesdroppers=extras
    )
    assert (result.verdict, result.eavesdroppers["contrarian"]["made_right"]) == (
        "partly hidden",
        True,
    )
    assert "the Shield makes contrarian right on 16QAM" in " ".join(result.notes)


@pytest.mark.parametrize("modulation", ["QPSK", "8PSK", "16QAM", "4FSK", "GFSK", "OFDM"])
def test_unperturbed_signal_has_zero_loss(modulation):
    clean = generate_shaped(modulation, 12_000)
    assert measure(clean, clean).loss_db == 0
