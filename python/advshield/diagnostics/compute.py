"""Checks of torch, the other Python packages and the GPU."""

import shlex

from .findings import QUOTED_PYTHON, Finding, run_program, run_python

# Requirements by import name. They repeat pyproject.toml, which a CMake installation lacks.
PACKAGES = {
    "torch": "torch>=2.13",
    "torchvision": "torchvision",
    "scipy.signal": "scipy>=1.13",
    "matplotlib.figure": "matplotlib>=3.7",
    "pytorch_grad_cam": "grad-cam>=1.5",
    "h5py": "h5py>=3.10",
    "jsonschema": "jsonschema",
    "onnx": "onnx>=1.17",
    "onnx2pytorch": "onnx2pytorch>=0.5.3",
    "safetensors": "safetensors>=0.4",
    "sigmf": "sigmf>=1.14",
    "soundfile": "soundfile>=0.12",
    "tqdm": "tqdm",
}
_IMPORT_CHECK_SCRIPT = f"""
import importlib.metadata, sys
from packaging.requirements import Requirement
for name, requirement in {PACKAGES}.items():
    try:
        requirement = Requirement(requirement)
        if (version := importlib.metadata.version(requirement.name)) not in requirement.specifier:
            raise ImportError(version + " is too old")
        importlib.import_module(name)
    except Exception as error:
        sys.exit(name + ": " + " ".join(str(error).split()))
print(sys.modules["torch"].__version__)
"""


def check_packages() -> Finding:
    """Check that each package in `PACKAGES` imports and meets its version requirement."""
    if (result := run_python(_IMPORT_CHECK_SCRIPT)).is_ok:
        return Finding("ok", f"torch {result.text} and the other packages import")
    failed_package = result.text.partition(":")[0]
    requirements = (
        [PACKAGES[failed_package]] if failed_package in PACKAGES else list(PACKAGES.values())
    )
    if failed_package == "torchvision":  # each release requires one torch version
        requirements.append("torch")
    return Finding(
        "fault",
        f"cannot use {result.text}",
        f"run `{QUOTED_PYTHON} -m pip install -U {shlex.join(requirements)}`",
    )


def check_cuda() -> Finding:
    """Check that torch can compute on the GPU that `nvidia-smi` reports."""
    driver = run_program("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader")
    if not driver.is_ok:
        return Finding("ok", "no NVIDIA driver responds, so the CPU is used")
    kernel_result = run_python(
        "import torch; print(torch.fft.fft(torch.ones(8, device='cuda'))[0].item())"
    )
    if kernel_result.is_ok:
        return Finding("ok", f"torch computes on {driver.text}")
    cuda_version = run_python("import torch; print(torch.version.cuda or 'none')").text
    return Finding(
        "fault",
        f"torch (CUDA: {cuda_version}) cannot compute on {driver.text} ({kernel_result.text})",
        'install a torch build for this GPU and driver ("Torch for your GPU" in '
        "docs/installing.md), and check CUDA_VISIBLE_DEVICES; until then set device=cpu",
    )
