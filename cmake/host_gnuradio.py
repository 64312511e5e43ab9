"""Wheel metadata that depend on the host's GNU Radio. As a script, it prints GNU Radio's prefix."""

import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def find_gnuradio_prefix() -> str:
    """Return GNU Radio's install prefix, or "" if the base interpreter cannot import it.

    The query runs outside pip's isolated build environment.
    """
    python = Path(sys.base_prefix, "bin", "python{}.{}".format(*sys.version_info))
    code = "from gnuradio import gr; print(gr.prefix())"
    return subprocess.run([python, "-I", "-c", code], capture_output=True, text=True).stdout.strip()


def dynamic_metadata(settings: Mapping[str, Any], project: Mapping[str, Any]) -> dict[str, Any]:
    """Require `numpy<2` if GNU Radio was built with a pybind11 that cannot use NumPy 2."""
    if not (prefix := find_gnuradio_prefix()):
        return {"dependencies": []}
    pybind11 = subprocess.check_output(
        [f"{prefix}/bin/gnuradio-config-info", "--pybind"], text=True
    )
    version = [int(part) for part in pybind11.split(".")[:2]]
    return {"dependencies": ["numpy<2"] if version < [2, 12] else []}


def dynamic_wheel(settings: Mapping[str, Any]) -> dict[str, bool]:
    """Mark the dependencies as dynamic, as a source distribution cannot know the host."""
    return {"dependencies": True}


if __name__ == "__main__":
    print(find_gnuradio_prefix(), end="")
