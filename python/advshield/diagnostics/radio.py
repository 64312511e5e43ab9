"""Checks of GNU Radio and its compatibility with Python, NumPy, pybind11 and the block files."""

import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from .findings import QUOTED_PYTHON, Finding, find_gnuradio_python, run_program, run_python

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# In older releases the demo fails, and the Companion omits the radio examples' frequency check.
MIN_GNU_RADIO_VERSION = (3, 10, 5, 1)
_IMPORT_STATEMENT = "from gnuradio import gr"
_REBUILD_FIX = "rebuild gr-advshield in a clean build directory, or with pip's --no-cache-dir"


def _find_gnuradio_directory() -> Path | None:
    """Return the directory of `gnuradio.gr` for this interpreter, even if importing it fails."""
    found = run_python("import importlib.util as u; print(u.find_spec('gnuradio.gr').origin)")
    return Path(found.text).parent if found.is_ok else None


def _get_gnuradio_config(option: str) -> str:
    """Return the output of `gnuradio-config-info` for `option`."""
    prefixes = (
        gnuradio_directory.parents if (gnuradio_directory := _find_gnuradio_directory()) else ()
    )
    programs = (prefix / "bin" / "gnuradio-config-info" for prefix in prefixes)
    return run_program(next(filter(Path.exists, programs), "gnuradio-config-info"), option).text


def check_interpreter() -> Finding:
    """Check that this interpreter finds a supported GNU Radio 3.10 release."""
    if _find_gnuradio_directory():
        version = _get_gnuradio_config("--version").lstrip("v")
        version_numbers = tuple(map(int, re.findall(r"\d+", re.split(r"[-~+]", version)[0])))
        if MIN_GNU_RADIO_VERSION <= version_numbers < (3, 11):
            return Finding("ok", f"{sys.executable} finds GNU Radio {version}")
        return Finding(
            "fault",
            f"GNU Radio's version is {version}",
            f"install a GNU Radio 3.10 from {'.'.join(map(str, MIN_GNU_RADIO_VERSION))} on "
            "(Debian 12, Ubuntu 24.04 or conda-forge), then reinstall gr-advshield",
        )
    gnuradio_python = find_gnuradio_python()
    if gnuradio_python and run_python(_IMPORT_STATEMENT, gnuradio_python).is_ok:
        return Finding(
            "fault",
            f"GNU Radio is installed for {gnuradio_python}, not for {sys.executable}",
            "install into a venv from "
            f"`{shlex.quote(gnuradio_python)} -m venv --system-site-packages`",
        )
    return Finding(
        "note",
        "GNU Radio is not installed; only the blocks need it",
        "for the blocks, install GNU Radio 3.10 with its headers, then reinstall gr-advshield",
    )


def check_numpy() -> Finding:
    """Check that GNU Radio imports with the installed NumPy."""
    version = run_python("import numpy; print(numpy.__version__)").text
    pybind11_version = _get_gnuradio_config("--pybind")
    if re.match(r"2\.(\d|10|11)\.", pybind11_version) and not version.startswith("1."):
        return Finding(
            "fault",
            f"GNU Radio was built with pybind11 {pybind11_version}, "
            f"which cannot use NumPy {version}",
            f"run `{QUOTED_PYTHON} -m pip install 'numpy<2'`",
        )
    if not (import_result := run_python(_IMPORT_STATEMENT)).is_ok:
        return Finding(
            "fault",
            f"GNU Radio does not import with NumPy {version} ({import_result.text})",
            "use the Python and the NumPy that came with GNU Radio, and check PYTHONPATH",
        )
    return Finding("ok", f"{version} is compatible with GNU Radio")


def _read_abi_key(extensions: Iterable[Path]) -> str | None:
    """Return the pybind11 ABI key of `extensions`. Only modules with equal keys share types."""
    keys = (re.search(rb"__pybind11_internals_(v\w+?)__", file.read_bytes()) for file in extensions)
    return next((key[1].decode() for key in keys if key), None)


def check_bindings() -> Finding:
    """Check that the C++ bindings exist, have GNU Radio's pybind11 ABI, and import."""
    bindings_abi = _read_abi_key(_PACKAGE_DIRECTORY.glob("bindings/filters.*.so"))
    if bindings_abi is None:
        return Finding(
            "fault",
            "this installation has no bindings: it was built without GNU Radio",
            f"install GNU Radio's headers (gnuradio-dev on Debian), and {_REBUILD_FIX}",
        )
    gnuradio_abi = (
        _read_abi_key(gnuradio_directory.glob("gr_python*.so"))
        if (gnuradio_directory := _find_gnuradio_directory())
        else None
    )
    if gnuradio_abi not in (bindings_abi, None):
        return Finding(
            "fault",
            f"the bindings have pybind11's ABI {bindings_abi}, and GNU Radio has {gnuradio_abi}",
            f"with pybind11 {_get_gnuradio_config('--pybind')} and the compiler that "
            f"`gnuradio-config-info --cxx` names, {_REBUILD_FIX}",
        )
    if not (import_result := run_python("import gnuradio.advshield.bindings.filters")).is_ok:
        return Finding("fault", f"the bindings do not load ({import_result.text})", _REBUILD_FIX)
    return Finding("ok", f"the bindings load, with the ABI {bindings_abi}")


def _find_block_files(grcc: str, name: str) -> Iterator[Path]:
    """Yield each file called `name` on the Companion's block search path.

    `grcc` prints that path even if its flowgraph does not exist.
    """
    with tempfile.TemporaryDirectory() as empty_directory:
        listing = subprocess.run(
            [grcc, "none.grc"], cwd=empty_directory, capture_output=True, text=True
        )
    for directory in re.findall(r"^\t(/.*)", listing.stdout, re.MULTILINE):
        yield from Path(directory).rglob(name)


def check_block_path() -> Finding:
    """Check that the Companion finds this version's block files, and no other version's."""
    grcc, python = shutil.which("grcc"), find_gnuradio_python()
    if not (grcc and python):
        return Finding(
            "fault",
            "the Companion is not on the PATH, and the demo needs its compiler",
            "install it (gnuradio-grc on conda-forge), or activate its environment",
        )
    packaged_file = _PACKAGE_DIRECTORY / "blocks" / "grc" / "advshield_shield.block.yml"
    found_files = list(_find_block_files(grcc, packaged_file.name))
    for file in found_files:
        if file.read_bytes() != packaged_file.read_bytes():
            return Finding(
                "fault",
                f"the Companion finds another version's blocks in {file.parent}",
                "uninstall that version, or remove the directory from GRC_BLOCKS_PATH",
            )
    if not found_files:
        text = f"plain gnuradio-companion does not search {packaged_file.parent}"
    elif not run_python("import gnuradio.advshield, torch", python).is_ok:
        text = f"plain gnuradio-companion runs {python}, which lacks gr-advshield or torch"
    else:
        return Finding("ok", f"the Companion finds the blocks in {found_files[0].parent}")
    return Finding("note", text, "start it with `advshield companion`")
