"""Tests of the first start of `./run`, in a copy where every external program is a stub."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PYTHON_STUB = """
case "$*" in
*"gr.version()"*) echo "$GNU_RADIO" ;;
*numpy.__version__*) echo 1 ;;
*purelib*) echo "$PWD/.venv/site" ;;
"-m venv"*) mkdir -p .venv/bin; cp "$0" .venv/bin/python ;;
"-m pip list"*) printf '%s\\n' onnx2pytorch==1 torch==2.14.0+x torchvision==0.29.0+x ;;
"-m pip install"*) echo "pip $*" >>calls; [[ $* != *cu999* ]] ;;
esac
"""
STUB_SCRIPTS = {
    "python3": PYTHON_STUB,
    "cmake": "mkdir -p build",
    "sudo": '"$@"',
    "apt-get": 'echo "apt-get $*" >>calls',
    "apt-cache": 'echo "  Candidate: $GNU_RADIO-2"',
    "dpkg-query": 'echo "$PACKAGES"',
    "readlink": '[[ $2 == *gnuradio-config-info ]] && echo /usr/bin/x || command -p readlink "$@"',
    "nvidia-smi": """
        [[ $GPUS && ($GPUS == *,* || $1 != *compute_cap*) ]] && echo "$GPUS" && exit
        echo 'It has failed'; exit 9""",
}


@pytest.fixture
def run_setup(tmp_path):
    """A function that runs `./run` and returns `(status, stderr, pip and apt-get calls)`."""
    for name in ("run", "requirements.txt"):
        shutil.copy(ROOT / name, tmp_path)
    for name, script in STUB_SCRIPTS.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{script}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "calls").touch()

    def run_script(**host_env):
        env = {"PATH": f"{tmp_path}:{os.defpath}", "GNU_RADIO": "3.10.5.1", "PACKAGES": "installed"}
        process = subprocess.run(
            ["./run"], cwd=tmp_path, env=env | host_env, capture_output=True, text=True
        )
        return process.returncode, process.stderr, (tmp_path / "calls").read_text().splitlines()

    return run_script


@pytest.mark.parametrize(
    "host_env",
    [
        {"GPUS": "535.261.03, 8.6"},  # Debian 12's driver
        {"GPUS": "580.95, 6.1"},
        {"GPUS": "580.95, 8.9\n580.95, 7.0"},
        {"TORCH_BUILD": "cu126"},
    ],
)
def test_old_driver_or_gpu_selects_cuda_12_torch(run_setup, host_env):
    status, stderr, (torch_call, requirements_call) = run_setup(**host_env)
    assert status == 0, stderr
    assert torch_call.endswith("/cu126")
    assert " torch<=" in torch_call
    assert " torchvision<=" in torch_call
    assert "requirements.txt torch==2.14.0+x torchvision==0.29.0+x numpy" in requirements_call


@pytest.mark.parametrize(
    ("gpus", "advice"),
    [
        ("", None),
        ("580.95, 7.5", None),
        ("590.1, 6.1\n590.1, 12.0", None),
        ("570.86, 12.0", "install driver 580"),
        ("515.43, 8.6", "install driver 525"),
        ("470.256", "install driver 525"),
        ("515.43, 3.7", "no build for this GPU"),
    ],
)
def test_other_hosts_select_default_torch(run_setup, gpus, advice):
    status, stderr, (call,) = run_setup(GPUS=gpus)
    assert status == 0, stderr
    assert "requirements.txt numpy" in call
    assert advice in stderr if advice else "GPU" not in stderr


@pytest.mark.parametrize(("build", "fix"), [("cu999", "TORCH_BUILD=default"), ("12.6", "cu126")])
def test_unknown_torch_build_aborts_setup(run_setup, tmp_path, build, fix):
    status, stderr, calls = run_setup(TORCH_BUILD=build)
    assert status == 1
    assert fix in stderr
    assert not any("requirements.txt" in call for call in calls)
    assert not (tmp_path / ".venv" / "recipe").exists()


@pytest.mark.parametrize("packages", ["installed", "absent"])
@pytest.mark.parametrize("version", ["3.10.1.1", "3.10.5.0"])
def test_old_gnuradio_is_rejected_before_installation(run_setup, version, packages):
    status, stderr, calls = run_setup(GNU_RADIO=version, PACKAGES=packages)
    assert status == 1
    assert f"GNU Radio {version} is too old" in stderr
    assert set(calls) <= {"apt-get update"}


def test_bare_host_installs_radio_packages(run_setup):
    status, stderr, (_, install, _) = run_setup(GNU_RADIO="3.10.12.0", PACKAGES="absent")
    assert status == 0, stderr
    assert {"gnuradio", "uhd-host", "soapysdr-module-rtlsdr"} <= set(install.split())
