"""Tests that the manual's examples run, and that its links and tables are valid."""

import re
import shlex
from pathlib import Path

import pytest
import yaml
from gnuradio.advshield import __version__
from gnuradio.advshield.cli import COMMANDS, _build_parser
from gnuradio.advshield.protection.constraints.evm import compute_tolerated_evm_db
from gnuradio.advshield.protection.methods import METHODS

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def extract_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if extract_code_blocks(p, "python")], ids=lambda p: p.name
)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for code in extract_code_blocks(page, "python"):
        exec(code, {})


def test_command_examples_run(advshield):
    lines = "".join(extract_code_blocks(ROOT / "docs" / "commands.md", "sh")[:2]).splitlines()
    *_, classify_report, _ = (advshield(*shlex.split(line)[1:]) for line in lines)
    assert classify_report["accuracy"] < 0.3


def test_all_command_lines_parse():
    lines = [
        line
        for page in PAGES
        for code in extract_code_blocks(page, "sh")
        for line in code.splitlines()
    ]
    command_pattern = r"\s*(?:\./run|advshield|.* -m gnuradio\.advshield) (?!test)(.*)"
    commands = [match[1] for line in lines if (match := re.match(command_pattern, line))]
    assert len(commands) > 10
    for command in commands:
        assert _build_parser().parse_args(shlex.split(command, comments=True)).module


def test_manual_lists_every_command_method_and_block():
    blocks = [
        file.name.split(".")[0].removeprefix("advshield_") for file in (ROOT / "grc").iterdir()
    ]
    for page, names in (("commands", COMMANDS), ("methods", METHODS), ("blocks", blocks)):
        text = (ROOT / "docs" / f"{page}.md").read_text()
        assert [name for name in names if not re.search(f"`{name}[` ]", text)] == []


def test_documented_evm_limits_match_code():
    text = (ROOT / "docs" / "blocks.md").read_text().replace("−", "-")
    tables = re.findall(r"^\| modulation \|(.*)\|\n.*\n\| cap \(dB\) \|(.*)\|", text, re.MULTILINE)
    assert len(tables) == 2
    for names, limits_db in tables:
        expected_db = [
            round(compute_tolerated_evm_db(name.strip()), 1) for name in names.split("|")
        ]
        assert expected_db == list(map(float, limits_db.split("|")))


def test_version_matches_in_all_files():
    for name in ("CITATION.cff", "MANIFEST.yml"):
        assert yaml.safe_load((ROOT / name).read_text())["version"] == __version__
    assert f"## {__version__}" in (ROOT / "CHANGELOG.md").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_exist(page):
    for target, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
