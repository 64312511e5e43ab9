import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import sigmf
from gnuradio.advshield import measure
from gnuradio.advshield.cli import main
from gnuradio.advshield.files.formats import open_recording
from reference_signals import compute_psr_db, generate_noise, generate_signal, shift_frequency

SINGLE_STEP_ARGS = ("--steps", 1)


def test_help_does_not_import_torch():
    script = (
        "import sys, contextlib\n"
        "from gnuradio.advshield.cli import main\n"
        "with contextlib.suppress(SystemExit): main(['protect', '--help'])\n"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_generate_and_protect_run_without_gnuradio(tmp_path):
    script = (
        "import sys\n"
        "sys.modules['gnuradio'] = sys.modules['pmt'] = None\n"
        f"sys.path.insert(0, {str(Path(__file__).parents[2] / 'python')!r})\n"
        "from advshield.cli import main\n"
        "sys.exit(main(['generate', 'a.cf32', '--samples', '2000'])"
        " or main(['protect', 'a.cf32', 'b.cf32']))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "b.cf32").stat().st_size == 16000


def test_protect_reports_band_psr_and_labels(advshield, capsys):
    shift_frequency(
        generate_signal("16QAM", 8192, sps=4) + 0.02 * generate_noise(8192), 0.2
    ).tofile("in.iq")
    args = ["protect", "in.iq", "out.iq", "--format", "cf32", "--samp-rate", "1e6"]
    report = advshield(*args)
    assert report["band"]["offset"] == pytest.approx(200e3, abs=10e3)
    assert report["band"]["bandwidth"] == pytest.approx(300e3, abs=40e3)
    assert (report["waveform"]["modulation"], round(report["waveform"]["sps"], 3)) == ("16QAM", 4)
    assert 1 < report["loss_db"] <= 3
    costs = measure(*(np.fromfile(name, np.complex64) for name in ("in.iq", "out.iq")))
    assert report["psr_db"] == pytest.approx(costs.psr_db, abs=0.01)
    assert report["peak_growth_db"] == pytest.approx(costs.peak_growth_db, abs=0.01)
    assert advshield(*args, "--max-loss", 1)["loss_db"] <= 1
    assert advshield(*args, "--psr", -25)["psr_db"] == pytest.approx(-25, abs=0.3)
    assert report["before"]["frames"] == report["after"]["frames"] == 8
    assert main([*args, "--steps", "1"]) == 0
    text = capsys.readouterr().out
    assert all(
        word in text
        for word in ("16QAM", "margin lost", "Hz", "PSR", "labels before", "labels after")
    )


def test_protect_misclassified_input_is_not_measurable(advshield, capsys):
    generate_signal("BPSK").tofile("in.cf32")
    args = ["protect", "in.cf32", "out.cf32", "--steps", "1", "--psr", "-20", "--modulation"]
    report = advshield(*args, "BPSK")
    assert report["measurable"] is True
    assert "still classified as BPSK" in report["advice"][0]
    assert main([*args, "FM"]) == 0
    assert "not measurable" not in capsys.readouterr().out  # only --modulation is wrong
    generate_signal("FM", sps=8).tofile("in.cf32")  # not detected, so --modulation is trusted
    assert main([*args, "BPSK"]) == 0
    assert "not measurable" in capsys.readouterr().out


def test_protect_negative_offset_reports_wrong_modulation(advshield):
    shift_frequency(generate_signal("16PAM", sps=4), -0.2).tofile("in.cf32")
    band = ("--samp-rate", "1e6", "--bandwidth", "3.4e5", "--offset", "-2e5")
    (note,) = advshield("protect", "in.cf32", "out.cf32", *band, "--modulation", "QPSK")["advice"]
    assert "contradicts the signal (16PAM" in note


def test_protect_silence_is_unchanged(advshield):
    np.zeros(3000, np.complex64).tofile("in.cf32")
    assert advshield("protect", "in.cf32", "out.cf32")["psr_db"] is None
    assert Path("out.cf32").read_bytes() == Path("in.cf32").read_bytes()


def test_protect_memory_is_independent_of_file_size(advshield):
    def measure_peak_bytes(count):
        np.pad(generate_signal(sample_count=2048), (0, count)).tofile("in.cf32")
        tracemalloc.start()
        advshield("protect", "in.cf32", "out.cs16", *SINGLE_STEP_ARGS)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert measure_peak_bytes(1 << 20) * 1.2 > measure_peak_bytes(1 << 23)


@pytest.mark.parametrize(
    ("amplitude", "args", "expected_message"),
    [
        (0.2, ["in.cf32"], "replace the input"),
        (0.2, ["link.cf32"], "replace the input"),
        (0.2, ["no/out.cf32"], "does not exist"),
        (0.2, ["out.wav"], "--samp-rate"),
        (0.2, ["out.cf32", "--format", "mp3"], "unknown format"),
        (0.2, ["out.cf32", "--samp-rate", 1e5, "--bandwidth", 2e5], "above the sample rate"),
        (0.2, ["out.cf32", "--model", "in.cf32"], "damaged"),
        (0.2, ["out.cf32", "--device", "cuda:99"], "no GPU"),
        (5, ["old.cs16"], ".cf32"),
        (0.005, ["out.cs8"], ".cf32"),
    ],
)
def test_protect_invalid_arguments_are_rejected(
    run_failing_command, amplitude, args, expected_message
):
    generate_signal(sample_count=2000, amplitude=amplitude).tofile("in.cf32")
    Path("link.cf32").symlink_to("in.cf32")
    Path("old.cs16").write_bytes(b"an earlier output")
    assert expected_message in run_failing_command("protect", "in.cf32", *args, *SINGLE_STEP_ARGS)


def test_protect_perturbation_below_quantisation_is_rejected(run_failing_command):
    (generate_signal(amplitude=1.2).view(np.float32)).round().astype(np.int8).tofile("in.cs8")
    assert ".cf32" in run_failing_command(
        "protect", "in.cs8", "out.cs8", "--psr", -30, *SINGLE_STEP_ARGS
    )


def test_protect_output_on_sigmf_input_is_rejected(advshield, run_failing_command):
    advshield("generate", "a.sigmf-meta", "--samples", 2000)
    assert "replace the input" in run_failing_command("protect", "a.sigmf-meta", "a.sigmf-data")


def test_protect_real_recordings_meet_psr(advshield, recordings_directory):
    paths = [p for p in recordings_directory.iterdir() if p.suffix not in (".md", ".sigmf-data")]
    assert len(paths) >= 6
    for path in paths:
        advshield("protect", path, path.name, "--psr", -20, *SINGLE_STEP_ARGS)
        assert (
            -21
            < compute_psr_db(open_recording(path).read(), open_recording(path.name).read())
            < -19.8
        )


def test_classify_generated_signal_is_correct(advshield):
    advshield("generate", "a.cs16", "--modulation", "4pam", "--snr", 18, "--samples", 10500)
    report = advshield("classify", "a.cs16", "--modulation", "4PAM")
    assert report == {"frames": 10, "labels": {"4PAM": 10}, "families": {"PAM": 10}, "accuracy": 1}


@pytest.mark.parametrize("sps", [4, 64])
def test_classify_tunes_to_given_band(advshield, sps):
    count = 1024 * sps
    shift_frequency(
        generate_signal("BPSK", count, sps=sps) + 0.02 * generate_noise(count), 0.25
    ).tofile("a.cf32")
    band = ("--samp-rate", 1, "--bandwidth", 1.4 / sps, "--offset", 0.25)
    assert advshield("classify", "a.cf32", "--modulation", "BPSK", *band)["accuracy"] == 1


def test_classify_partial_frame_is_rejected(run_failing_command):
    generate_signal(sample_count=1000).tofile("a.cf32")
    assert "no whole frame" in run_failing_command("classify", "a.cf32")


def test_generate_writes_labelled_dataset(advshield, run_failing_command):
    advshield("generate", "set.sigmf-meta", "--modulation", "all", "--samples", 1024)
    data = sigmf.fromfile("set.sigmf-meta")
    data.validate()
    starts = {note["core:label"]: note["core:sample_start"] for note in data.get_annotations()}
    assert len(starts) == 26
    np.testing.assert_allclose(np.abs(data.read_samples(starts["FM"], 1024)), 0.126, atol=1e-3)
    assert data.get_global_field("advshield:format_version") == 1
    assert "SigMF" in run_failing_command("generate", "set.cf32", "--modulation", "BPSK,FM")


def test_bench_reports_rate_per_method(advshield):
    report = advshield("bench", "--seconds", 0.01, "--method", "noise", "--method", "auto")
    assert list(report["methods"]) == ["noise", "dc-pgd-link"]
    assert all(0 < result["serves"] < result["rate"] for result in report["methods"].values())


def test_closed_stdout_prints_no_error(tmp_path):
    generate_signal(sample_count=2000).tofile(tmp_path / "in.cf32")
    command = [sys.executable, "-m", "gnuradio.advshield", "protect", "in.cf32", "out.cf32"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as process:
        process.stdout.close()
        assert not process.stderr.read()
    assert (tmp_path / "out.cf32").exists()
