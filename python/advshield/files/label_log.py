"""Logs of an eavesdropper's predicted labels, as CSV rows or SigMF annotations."""

import csv
import io
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError
from . import sigmf_metadata
from .limits import MAX_ANNOTATIONS
from .staging import check_output, stage_output, translate_disk_full_error

CSV_FORMAT_VERSION = 1
_COLUMNS = ("offset", "length", "time", "label", "confidence", "truth", "shield", "format_version")
Entry = Mapping[str, Any]  # with the keys of the AMC Sink's messages


def _escape_formula(cell: Any) -> Any:
    """Prefix a string that a spreadsheet would evaluate as a formula with an apostrophe."""
    return f"'{cell}" if isinstance(cell, str) and cell[:1] in tuple("=+-@\t\r") else cell


class CsvLog:
    """Appends one CSV row per frame to a new or existing log."""

    def __init__(self, path: Path) -> None:
        self._path = path
        if path.exists():
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                if file.readline(1024).strip() not in ("", ",".join(_COLUMNS)):
                    raise InputError(f"{path} holds something other than a log; name a new file")

    def add_entries(self, entries: Sequence[Entry]) -> None:
        """Append `entries` to the file immediately."""
        initial_size = self._path.stat().st_size if self._path.exists() else 0
        writer = csv.DictWriter(buffer := io.StringIO(), _COLUMNS, extrasaction="ignore")
        if not initial_size:
            writer.writeheader()
        for entry in entries:
            cells = {key: _escape_formula(cell) for key, cell in entry.items()}
            writer.writerow(cells | {"format_version": CSV_FORMAT_VERSION})
        with translate_disk_full_error(self._path):
            try:
                with self._path.open("ab") as file:
                    file.write(buffer.getvalue().encode())
            except OSError:
                # A partial row would corrupt the next run's first row.
                os.truncate(self._path, initial_size)
                raise

    def save_entries(self, samp_rate: float) -> None:
        """Do nothing, because the entries are already written."""


class SigmfLog:
    """Writes one SigMF annotation per run of consecutive frames with the same label."""

    def __init__(self, path: Path) -> None:
        if path.exists():
            raise InputError(f"{path} exists and may describe a recording; name a new file")
        self._path = path
        self._annotations: list[dict[str, Any]] = []

    def add_entries(self, entries: Sequence[Entry]) -> None:
        """Buffer `entries` in memory until the log is saved."""
        for entry in entries:
            previous = self._annotations[-1] if self._annotations else {}
            previous_stop = previous.get("core:sample_start", 0) + previous.get(
                "core:sample_count", 0
            )
            if (previous.get("core:label"), previous_stop) == (entry["label"], entry["offset"]):
                previous["core:sample_count"] += entry["length"]
                continue
            if len(self._annotations) >= MAX_ANNOTATIONS:
                raise InputError(
                    f"{self._path} is at the limit of {MAX_ANNOTATIONS:,} annotations; use a .csv"
                )
            sample_range = {
                "core:sample_start": entry["offset"],
                "core:sample_count": entry["length"],
            }
            self._annotations.append({**sample_range, "core:label": entry["label"]})

    def save_entries(self, samp_rate: float) -> None:
        """Write the metadata file, which describes the stream as a File Sink would store it."""
        fields = {
            "core:datatype": "cf32_le",
            "core:sample_rate": samp_rate,
            "core:description": "Model-labelled by gr-advshield's AMC Sink",
            "advshield:format_version": sigmf_metadata.FORMAT_VERSION,
        }
        metadata = sigmf_metadata.build_valid_metadata({}, fields) | {
            "annotations": self._annotations
        }
        with stage_output(self._path) as temporary_path:
            temporary_path.write_text(json.dumps(metadata, indent=1))


LabelLog = CsvLog | SigmfLog


def open_label_log(path: Path) -> LabelLog:
    """Return a `CsvLog` or a `SigmfLog`, according to the suffix of `path`."""
    check_output(path)
    if path.suffix.lower() == ".csv":
        return CsvLog(path)
    if path.suffix == ".sigmf-meta":
        return SigmfLog(path)
    raise InputError(f"the log {path} must end in .csv or .sigmf-meta")
