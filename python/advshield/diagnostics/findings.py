"""The result type of the diagnostic checks, and the subprocess calls that they use."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Literal, NamedTuple

QUOTED_PYTHON = shlex.quote(sys.executable)


class Finding(NamedTuple):
    """A check's result. A `note` is a limitation that may be intended; a `fault` is an error."""

    state: Literal["ok", "note", "fault"]
    text: str
    fix: str | None = None


class ProcessResult(NamedTuple):
    """A subprocess's success, and its last line of stdout, or of stderr if it failed."""

    is_ok: bool
    text: str


def run_program(*command: str | Path) -> ProcessResult:
    """Run `command`, and return its success and its last line of output."""
    try:
        process = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        return ProcessResult(False, str(error))
    lines = (process.stderr if process.returncode else process.stdout).strip().splitlines()
    return ProcessResult(
        not process.returncode, lines[-1] if lines else f"exit status {process.returncode}"
    )


def run_python(code: str, python: str = sys.executable) -> ProcessResult:
    """Run `code` in a subprocess of the interpreter `python`."""
    return run_program(python, "-c", code)


def find_gnuradio_python() -> str | None:
    """Return the interpreter named at the top of GNU Radio's `grcc` script, or `None`."""
    if (program := shutil.which("grcc")) is None:
        return None
    with Path(program).open(errors="replace") as script:
        match = re.search(r"[^\s!'\"]*python[\d.]*", script.read(1024))
    return match and shutil.which(match[0])
