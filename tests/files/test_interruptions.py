"""A signal or a full disk must leave the input and all earlier output files intact."""

import resource
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest
from gnuradio.advshield import InputError
from gnuradio.advshield.cli import main
from gnuradio.advshield.files.label_log import open_label_log
from gnuradio.advshield.files.staging import stage_output
from graphs import wait_until
from reference_signals import generate_signal

TRAIN_ARGS = ("train", "m.safetensors", "--architecture", "vgg", "--width", 16, "--batch-size", 4)


@contextmanager
def limit_file_size(size):
    """Make writes beyond `size` bytes fail in every file, to simulate a full disk."""
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)


def read_directory_files():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.fixture
def interrupt_command(fork_server):
    def run_until_ready(args, is_ready, signal_number):
        with fork_server.start_python("-m", "gnuradio.advshield", *args) as process:
            wait_until(is_ready)
            process.send_signal(signal_number)
            assert process.wait() in (130, -signal.SIGKILL)
            assert "Traceback" not in process.read_output("stderr")

    return run_until_ready


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM, signal.SIGHUP])
def test_protect_killed_while_writing_keeps_existing_files(
    advshield, interrupt_command, signal_number
):
    generate_signal(sample_count=1 << 21).tofile("in.cf32")
    advshield("generate", "out.sigmf-meta")
    initial_content, args = read_directory_files(), ("protect", "in.cf32", "out.sigmf-meta")
    interrupt_command(
        args,
        lambda: any(file.stat().st_size for file in Path().glob(".advshield-*/*")),
        signal_number,
    )
    assert read_directory_files() == initial_content
    assert len(list(Path().glob(".advshield-*"))) == (signal_number == signal.SIGKILL)
    generate_signal().tofile("in.cf32")
    advshield(*args[:-1], "out.sigmf-data", "--method", "noise")
    assert not list(Path().glob(".advshield-*"))


def test_concurrent_staging_keeps_first_writer_and_file_mode(tmp_path):
    (path := tmp_path / "out").touch(0o600)
    with stage_output(path) as first:
        first.write_text("first")
        with stage_output(path) as second:
            second.write_text("second")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("first", 0o600)


def test_train_killed_keeps_existing_model(advshield, interrupt_command):
    Path("m.safetensors").write_bytes(b"an earlier model")
    args = (*TRAIN_ARGS, "--steps", 150, "--checkpoint-every", 0)
    interrupt_command(args, Path("m.checkpoint").exists, signal.SIGKILL)
    assert Path("m.safetensors").read_bytes() == b"an earlier model"
    advshield(*args[:-1], 1000)
    assert set(read_directory_files()) == {"m.safetensors", "m-accuracy.png"}
    assert not list(Path().glob(".advshield-*"))


@pytest.mark.parametrize(
    "name", ["o.cs16", "o.npy", "o.wav", "o.sigmf-meta", "o.sigmf", "o.sigmf.gz"]
)
def test_protect_on_full_disk_reports_error(advshield, run_failing_command, name):
    advshield("generate", "in.sigmf-meta", "--samples", 30000)
    advshield("generate", name, "--samples", 100)
    with limit_file_size(50000):
        assert "disk space" in run_failing_command(
            "protect", "in.sigmf-meta", name, "--method", "noise"
        )


@pytest.mark.parametrize(
    "options", [("--checkpoint-every", 0), (), ("--recipe", "paper", "--frames", 64)]
)
def test_train_on_full_disk_keeps_existing_model(advshield, capsys, options):
    Path("m.safetensors").write_bytes(b"an earlier model")
    with limit_file_size(10000):
        assert main(list(map(str, (*TRAIN_ARGS, "--steps", 3, *options)))) == 2
    assert "no disk space" in capsys.readouterr().err
    assert [path.read_bytes() for path in Path().iterdir()] == [b"an earlier model"]


def test_output_larger_than_free_space_is_rejected(run_failing_command):
    assert "free" in run_failing_command("generate", "a.cf32", "--samples", 10**13)


def test_csv_log_on_full_disk_keeps_only_complete_rows(tmp_path):
    log, entry = open_label_log(path := tmp_path / "log.csv"), {"offset": 0, "label": "BPSK"}
    log.add_entries([entry])
    initial_content = path.read_bytes()
    with (
        limit_file_size(len(initial_content) + 30),
        pytest.raises(InputError, match="no disk space"),
    ):
        log.add_entries([entry] * 9)
    assert path.read_bytes() == initial_content
