"""Headerless CSV files: one column of numbers, or rows of complex cells such as 0.1-0.3i."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import numpy.typing as npt

from ...errors import InputError
from ...signals import Samples
from ..limits import MAX_CSV_ROW_BYTES, check_byte_limit, check_frame_count

_TO_PYTHON_COMPLEX = str.maketrans({"i": "j", "I": "j", " ": None, '"': None, "(": None, ")": None})


def iterate_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield `(line_number, line)` for each non-empty line. Line numbers start at 1."""
    if not path.is_file():
        raise InputError(f"{path} does not exist; keep the data, label and SNR files together")
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for line_number, line in enumerate(
            iter(partial(file.readline, MAX_CSV_ROW_BYTES + 1), ""), 1
        ):
            check_byte_limit(path, len(line), MAX_CSV_ROW_BYTES, "one row", "check its line ends")
            check_frame_count(path, line_number)
            if line_number == 1 and line.startswith("sep="):  # Excel's separator directive
                continue
            if line := line.rstrip(",; \t\n\x1a").replace("\N{MINUS SIGN}", "-"):
                yield line_number, line


def _make_parse_error(path: Path, line_number: int, cell: str) -> InputError:
    return InputError(
        f"{path}, row {line_number}: {cell[:30]!r} is not a number; "
        "save UTF-8 with commas between cells, a decimal point and no header"
    )


def read_column(path: Path) -> tuple[npt.NDArray[np.float64], npt.NDArray[np.int64]]:
    """Return the finite number on each non-empty line, and the line numbers."""

    def parse_values() -> Iterator[tuple[float, int]]:
        for line_number, line in iterate_lines(path):
            try:
                value = float(line.strip(' "'))
                yield value + 0 * int(value), line_number  # int() raises for NaN and infinity
            except (ValueError, OverflowError):
                raise _make_parse_error(path, line_number, line) from None

    table = np.fromiter(parse_values(), [("value", float), ("row", np.int64)])
    return table["value"], table["row"]


def parse_complex_row(
    path: Path, line_number: int, line: str, expected_len: int | None = None
) -> Samples:
    """Parse the complex cells of `line`, and check their count if `expected_len` is given."""
    # With semicolons or tabs as separators, a comma is a decimal comma, and parsing the cell fails.
    separator = next((candidate for candidate in ";\t" if candidate in line), ",")
    cells = line.translate(_TO_PYTHON_COMPLEX).replace("+-", "-").split(separator)
    try:
        frame = np.array(list(map(complex, cells)), np.complex64)
    except ValueError:
        for cell, original_cell in zip(cells, line.split(separator), strict=True):
            try:
                complex(cell)
            except ValueError:
                raise _make_parse_error(path, line_number, original_cell) from None
        raise
    if expected_len not in (None, len(frame)):
        raise InputError(
            f"{path}, row {line_number} has {len(frame)} cells, not {expected_len}; repair it"
        )
    if not np.isfinite(frame).all():
        raise InputError(f"{path}, row {line_number} has a NaN or infinite value; repair it")
    return frame
