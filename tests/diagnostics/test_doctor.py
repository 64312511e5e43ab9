"""Tests of `advshield doctor`, with each mismatch reproduced in the subprocesses that it starts."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from gnuradio.advshield.blocks.companion.flowgraphs import BLOCK_DEFINITIONS_DIRECTORY
from gnuradio.advshield.cli import main
from gnuradio.advshield.diagnostics import compute, radio


@pytest.fixture
def write_overlay(tmp_path, monkeypatch):
    """A function that writes an executable file into a directory first on every search path."""
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("GRC_BLOCKS_PATH", str(tmp_path))

    def write_file(name, text):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)

    return write_file


def test_current_installation_has_no_fault(advshield):
    report = advshield("doctor")
    assert list(report["checks"]) == [
        *("interpreter", "NumPy", "pybind11", "block path"),
        *("USRP images", "USB rights", "network", "SoapySDR", "packages", "CUDA"),
    ]
    assert report["faults"] == 0


@pytest.mark.skipif(sys.prefix == sys.base_prefix, reason="this is GNU Radio's own interpreter")
def test_venv_without_gnuradio_is_fault(write_overlay):
    write_overlay(
        "sitecustomize.py", f"import sys\nif sys.prefix == {sys.prefix!r}: sys.path[:] = []"
    )
    state, _, fix = radio.check_interpreter()
    assert state == "fault"
    assert "--system-site-packages" in fix


def test_host_without_gnuradio_is_note(write_overlay):
    write_overlay("gnuradio/__init__.py", "")
    assert radio.check_interpreter().state == "note"


@pytest.mark.parametrize(("pybind11", "fix"), [("2.10.3", "numpy<2"), ("2.13.6", "PYTHONPATH")])
def test_gnuradio_import_failure_with_numpy_2_is_fault(write_overlay, capsys, pybind11, fix):
    write_overlay("numpy.py", "__version__ = '2.2.6'")
    write_overlay("gnuradio/__init__.py", "")
    write_overlay("gnuradio/gr.py", "raise ImportError('initialization failed')")
    write_overlay(
        "bin/gnuradio-config-info",
        f"#!/bin/sh\n[ $1 = --pybind ] && echo {pybind11} || echo 3.10.5.1",
    )
    assert main(["doctor", "--json"]) == 1
    checks = json.loads(capsys.readouterr().out)["checks"]
    assert checks["interpreter"]["state"] == "ok"
    assert fix in checks["NumPy"]["fix"]


@pytest.mark.parametrize(
    ("version", "state"),
    [
        ("3.10.1.1", "fault"),
        ("3.10.5.0-7-g1", "fault"),
        ("v3.10.12.0", "ok"),
        ("3.11.0.0", "fault"),
    ],
)
def test_gnuradio_version_is_checked(write_overlay, version, state):
    write_overlay("gnuradio/__init__.py", "")
    write_overlay("gnuradio/gr.py", "")
    write_overlay("bin/gnuradio-config-info", f"#!/bin/sh\necho {version}")
    assert radio.check_interpreter().state == state


def test_cmake_rejects_old_gnuradio(write_overlay, tmp_path):
    write_overlay("GnuradioConfig.cmake", "")
    write_overlay(
        "GnuradioConfigVersion.cmake",
        "set(PACKAGE_VERSION 3.10.5.0)\nset(PACKAGE_VERSION_COMPATIBLE TRUE)",
    )
    source = Path(__file__).parents[2]
    command = ["cmake", "-S", source, "-B", tmp_path / "build", f"-DGnuradio_DIR={tmp_path}"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode
    assert "GNU Radio 3.10.5.0 is too old" in process.stderr


def test_outdated_package_is_reported(write_overlay):
    write_overlay("torch-1.0.dist-info/METADATA", "Name: torch\nVersion: 1.0\n")
    assert "torch: 1.0 is too old" in compute.check_packages().text


@pytest.mark.parametrize(
    ("files", "expected_message"),
    [({}, "no bindings"), ({"filters.x.so": "__pybind11_internals_v99_clang__"}, "v99_clang")],
)
def test_missing_or_incompatible_bindings_are_fault(
    write_overlay, tmp_path, monkeypatch, files, expected_message
):
    for name, text in files.items():
        write_overlay(f"bindings/{name}", text)
    monkeypatch.setattr(radio, "_PACKAGE_DIRECTORY", tmp_path)
    finding = radio.check_bindings()
    assert finding.state == "fault"
    assert expected_message in finding.text


def test_block_files_of_other_version_are_fault(write_overlay, tmp_path):
    name = "advshield_shield.block.yml"
    shutil.copy(BLOCK_DEFINITIONS_DIRECTORY / name, tmp_path)
    assert radio.check_block_path().state != "fault"
    write_overlay(name, (BLOCK_DEFINITIONS_DIRECTORY / name).read_text() + "# older\n")
    state, text, _ = radio.check_block_path()
    assert state == "fault"
    assert str(tmp_path) in text


def test_unusable_gpu_and_broken_package_are_faults(write_overlay, monkeypatch, capsys):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    write_overlay("nvidia-smi", "#!/bin/sh\necho 'A GPU, 470.0'")
    write_overlay(
        "torchvision.py", "raise RuntimeError('operator torchvision::nms does not exist')"
    )
    assert main(["doctor", "--json"]) == 1
    checks = json.loads(capsys.readouterr().out)["checks"]
    assert checks["CUDA"]["state"] == checks["packages"]["state"] == "fault"
    assert "A GPU, 470.0" in checks["CUDA"]["text"]
    assert "torchvision torch" in checks["packages"]["fix"]


def test_package_list_covers_dependencies():
    tomllib = pytest.importorskip("tomllib")
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    unchecked = set(project["dependencies"]) - set(compute.PACKAGES.values())
    assert unchecked == {"numpy>=1.26", "packaging"}  # required by the other checks
