"""User-supplied .grc files, run by `advshield example` and compiled by `grcc`."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from gnuradio.advshield.blocks.companion.flowgraphs import EXAMPLES_DIRECTORY, compile_flowgraphs
from grc_files import build_connections, write_flowgraph

ROOT = Path(__file__).parents[2]
BLOCK_SPECS = [
    ("count", "parameter", {"type": "intx", "value": "100"}),
    ("source", "advshield_modulation_source", {}),
    ("head", "blocks_head", {"num_items": "count"}),
    ("sink", "blocks_file_sink", {"file": "out.cf32"}),
]
CONNECTIONS = build_connections("source", "head", "sink")
MISSING_BLOCK = ("missing", "uninstalled_block", {})
HIER_BLOCK_SPECS = [("a", "pad_source", {}), ("copy", "blocks_copy", {}), ("b", "pad_sink", {})]
DOUBLER_SOURCE = """
import numpy as np
from gnuradio import gr
from my_gain import GAIN

class blk(gr.sync_block):
    def __init__(self):
        super().__init__("doubler", [np.complex64], [np.complex64])

    def work(self, inputs, outputs):
        outputs[0][:] = GAIN * inputs[0]
        return len(outputs[0])
"""


@pytest.fixture(autouse=True)
def isolated_path_and_argv(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "argv", [*sys.argv])


def write_hier_flowgraph(directory, inner_block_specs, *block_specs):
    """Write a flowgraph that chains a hierarchical block in `directory` and `block_specs`."""
    options = {"id": "inner", "generate_options": "hb"}
    write_flowgraph(
        directory / "inner.grc", inner_block_specs, build_connections("a", "copy", "b"), **options
    )
    block_specs = [("inside", "inner", {}), *block_specs]
    connections = build_connections("source", "head", *(name for name, *_ in block_specs), "sink")
    return write_flowgraph(
        directory / "my link.grc",
        [*BLOCK_SPECS, *block_specs, MISSING_BLOCK],
        connections,
        ["missing"],
    )


def test_flowgraph_runs_with_options_and_local_blocks(tmp_path):
    (directory := tmp_path / "mine").mkdir()
    (directory / "my_gain.py").write_text("GAIN = 2")
    path = write_hier_flowgraph(
        directory, HIER_BLOCK_SPECS, ("doubler", "epy_block", {"_source_code": DOUBLER_SOURCE})
    )
    command = [sys.executable, "-m", "gnuradio.advshield", "example", path, "--count", "5000"]
    subprocess.run(command, cwd=tmp_path, check=True)
    samples = np.fromfile(tmp_path / "out.cf32", np.complex64)
    assert len(samples) == 5000
    assert samples.std() == pytest.approx(0.4, rel=0.1)
    assert [file.name for file in directory.glob("*.py")] == ["my_gain.py"]


@pytest.mark.parametrize(
    ("block_specs", "connections", "options", "message"),
    [
        (
            [MISSING_BLOCK],
            [["source", "0", "missing", "0"]],
            {},
            "not installed (uninstalled_block)",
        ),
        ([], [["source", "7", "head", "0"]], {}, "a port that does not exist"),
        ([("unused", "blocks_null_sink", {})], [], {}, "'in' of unused (Port is not connected)"),
        ([("x", "variable", {"value": "y"})], [], {}, "name 'y' is not defined"),
        ([], [], {"generate_options": "hb"}, "is a hierarchical block"),
        ([], [], {"generate_options": "qt_gui"}, "no display"),
    ],
)
def test_invalid_flowgraph_is_rejected(
    block_specs, connections, options, message, run_failing_command, tmp_path, monkeypatch
):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"):
        monkeypatch.delenv(name, raising=False)
    write_flowgraph(
        tmp_path / "a.grc", BLOCK_SPECS + block_specs, CONNECTIONS + connections, **options
    )
    assert message in run_failing_command("example", "a.grc")


def test_missing_block_in_hier_block_is_rejected(run_failing_command, tmp_path):
    path = write_hier_flowgraph(tmp_path, [*HIER_BLOCK_SPECS, MISSING_BLOCK])
    assert "inner.grc needs blocks" in run_failing_command("example", path)


@pytest.mark.parametrize("content", [b"", b"\xff\xfe\x00", b"blocks: ["])
def test_malformed_grc_file_is_rejected(content, run_failing_command, tmp_path):
    (tmp_path / "a.grc").write_bytes(content)
    assert "a.grc is not a flowgraph" in run_failing_command("example", "a.grc")


def test_unknown_example_or_option_is_rejected(run_failing_command, tmp_path):
    assert "loopback_gui" in run_failing_command("example", "absent.grc")
    write_flowgraph(
        tmp_path / "a.grc", [("count", "variable", {"value": "9"}), *BLOCK_SPECS[1:]], CONNECTIONS
    )
    assert "takes no options" in run_failing_command("example", "a.grc", "--count", 5)


def test_all_examples_compile(tmp_path):
    examples = sorted(EXAMPLES_DIRECTORY.glob("*.grc"))
    scripts = compile_flowgraphs(tmp_path, *examples)
    assert [script.stem for script in scripts] == [example.stem for example in examples] != []


def test_documented_grcc_command_finds_blocks(tmp_path):
    (command,) = re.findall(r"^GRC_BLOCKS_PATH=.*", (ROOT / "docs/installing.md").read_text(), re.M)
    write_flowgraph(tmp_path / "my.grc", BLOCK_SPECS, CONNECTIONS)
    (tmp_path / "grc").symlink_to(ROOT / "grc")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run(command, shell=True, cwd=tmp_path, env=os.environ | {"PATH": path}, check=True)
    subprocess.run([sys.executable, "saved.py"], cwd=tmp_path, check=True)
    assert len(np.fromfile(tmp_path / "out.cf32", np.complex64)) == 100
