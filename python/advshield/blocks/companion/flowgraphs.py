"""Compiling, loading and running the Companion's .grc flowgraphs."""

import json
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from gnuradio import blocks, gr

from ...errors import InputError
from ...signals import Samples
from ..radio_errors import translate_radio_errors

BLOCK_DEFINITIONS_DIRECTORY, EXAMPLES_DIRECTORY = (
    Path(__file__).parent.with_name("grc"),
    Path(__file__).parent.with_name("examples"),
)
REPORT_FILE_NAME = "compiled.json"  # a file, because flowgraphs print to the compiler's stdout
_DISPLAY_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")


def _build_grc_environment() -> dict[str, str]:
    """Return the environment with this package's block definitions on `GRC_BLOCKS_PATH`."""
    paths = os.pathsep.join(
        [str(BLOCK_DEFINITIONS_DIRECTORY), os.environ.get("GRC_BLOCKS_PATH", "")]
    )
    return {**os.environ, "GRC_BLOCKS_PATH": paths}


def open_companion(files: Sequence[Path]) -> NoReturn:
    """Replace this process with the Companion, and open `files`.

    It runs in this interpreter, so that it and its generated scripts can import the blocks.
    """
    executable = shutil.which("gnuradio-companion")
    if executable is None:
        raise InputError("gnuradio-companion is not on the PATH; install it with GNU Radio")
    os.execve(
        sys.executable, [sys.executable, executable, *map(str, files)], _build_grc_environment()
    )


def compile_flowgraphs(output_directory: Path, *paths: Path) -> list[Path]:
    """Compile each .grc file into `output_directory`, and return the scripts' paths.

    Raise `InputError` if a flowgraph is invalid or uses a block that is not installed.
    """
    compiler = subprocess.run(
        [sys.executable, "-m", f"{__package__}.grc_compiler", output_directory, *paths],
        env=_build_grc_environment(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if not (output_directory / REPORT_FILE_NAME).exists():
        cause = compiler.stderr.strip().rpartition("\n")[2] or "no error output"
        raise InputError(
            f"GNU Radio cannot compile {' or '.join(map(str, paths))} ({cause}); "
            "install all of GNU Radio, or open the flowgraph with `advshield companion`"
        )
    report = json.loads((output_directory / REPORT_FILE_NAME).read_text())
    (output_directory / REPORT_FILE_NAME).unlink()
    if "error" in report:
        raise InputError(report["error"])
    return [Path(script) for script in report["scripts"]]


def compile_examples(output_directory: Path, *names: str) -> list[Path]:
    """Compile the named examples into `output_directory`, and return the scripts' paths."""
    return compile_flowgraphs(
        output_directory, *(EXAMPLES_DIRECTORY / f"{name}.grc" for name in names)
    )


def load_script_namespaces(*paths: Path) -> list[dict[str, Any]]:
    """Compile each .grc file, and return its script's globals: class, `main` and snippets."""
    with tempfile.TemporaryDirectory() as script_directory:
        scripts = compile_flowgraphs(Path(script_directory), *paths)
        sys.path.insert(0, script_directory)  # embedded and hierarchical blocks are modules there
        try:
            return [runpy.run_path(str(script)) for script in scripts]
        finally:
            sys.path.remove(script_directory)


def load_examples(*names: str) -> list[type]:
    """Return the top block class of each named example."""
    namespaces = load_script_namespaces(*(EXAMPLES_DIRECTORY / f"{name}.grc" for name in names))
    return [namespace[name] for namespace, name in zip(namespaces, names, strict=True)]


def run_flowgraph(path: Path, options: Sequence[str]) -> NoReturn:
    """Run a .grc file as the main program, with its directory on the import path."""
    sys.path.insert(0, str(path.absolute().parent))
    (namespace,) = load_script_namespaces(path)
    sys.argv = [path.stem, *options]
    if "argument_parser" in namespace:
        namespace["argument_parser"]().parse_args()  # --help needs no display
    elif options:
        raise InputError(f"{path} has no Parameter blocks, so it takes no options; leave them out")
    if "Qt" in namespace and not any(map(os.environ.get, _DISPLAY_VARIABLES)):  # Qt would abort
        raise InputError(f"{path.name} opens a window, and there is no display; set DISPLAY")
    with translate_radio_errors():
        sys.exit(namespace["main"]())


def run_and_record(graph: Any, recorded_blocks: Mapping[str, Any]) -> dict[str, Samples]:
    """Run a finite flowgraph, and return the output samples of each of `recorded_blocks`."""
    sinks = {name: blocks.vector_sink_c() for name in recorded_blocks}
    for name, block in recorded_blocks.items():
        graph.connect(block, sinks[name])
    graph.run()
    for block in vars(graph).values():
        if isinstance(error := getattr(block, "error", None), Exception):
            raise error
    return {name: np.array(sink.data(), np.complex64) for name, sink in sinks.items()}


def disable_gnuradio_log() -> None:
    """Disable GNU Radio's log, which would mix with a command's report on standard output."""
    gr.logging().set_default_level(gr.log_levels.off)
