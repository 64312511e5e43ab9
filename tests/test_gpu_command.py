"""Both modes of .ci/gpu, at a tiny size on the CPU."""

import os
import subprocess
import sys
from pathlib import Path

from gnuradio.advshield.evaluation.paper.study import PAPER_METHODS
from gnuradio.advshield.protection.methods import METHODS

COMMAND = Path(__file__).parents[1] / ".ci" / "gpu"


def read_report_rows(directory, *mode):
    """Run the command, and return the cells of its report's tables by their first column."""
    environment = os.environ | {"PYTHON": sys.executable, "CUDA_VISIBLE_DEVICES": ""}
    arguments = [COMMAND, *mode, "--device", "cpu", "--tiny"]
    subprocess.run(arguments, cwd=directory, env=environment, check=True)
    lines = (directory / "gpu-report.md").read_text().splitlines()
    rows = [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines if "|" in line]
    return {name: cells for name, *cells in rows}


def test_default_mode_reports_every_method(tmp_path):
    rows = read_report_rows(tmp_path)
    assert all(float(rows[name][0]) > 0 for name in (*METHODS, "disguise", "Foolbox's PGD"))


def test_paper_mode_reports_table_one(tmp_path):
    assert {"resnet18-textbook", *PAPER_METHODS} <= read_report_rows(tmp_path, "paper").keys()
