"""Reader for HisarMod2019.1, with its frames in CSV or .mat files."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...signals import Samples
from . import csv_files, hdf5
from .dataset import CHUNK_SAMPLES, Dataset, IndexArray, combine_iq

# A label code is 10 * (index within the family) + (index of the family).
_FAMILIES = (
    ("BPSK", "QPSK", "8PSK", "16PSK", "32PSK", "64PSK"),
    ("4QAM", "8QAM", "16QAM", "32QAM", "64QAM", "128QAM", "256QAM"),
    ("2FSK", "4FSK", "8FSK", "16FSK"),
    ("4PAM", "8PAM", "16PAM"),
    ("AM-DSB", "AM-DSB-SC", "AM-USB", "AM-LSB", "FM", "PM"),
)
_NAMES_BY_CODE = {
    10 * index + family_index: name
    for family_index, family in enumerate(_FAMILIES)
    for index, name in enumerate(family)
}
_MAT_KEY = "data_save"


def find_label_files(directory: Path) -> list[Path]:
    """Return the training and then the test label files in `directory` or its subdirectories.

    Only one level of subdirectories is searched.
    """
    files = sorted([*directory.glob("*"), *directory.glob("*/*")])
    return [
        file
        for split in ("train", "test")
        for file in files
        if file.name.lower() == f"{split}_labels.csv"
    ]


@dataclass(frozen=True)
class _Split:
    """The files of the training or the test split."""

    labels_file: Path
    row_count: int

    def find_sibling_file(self, *suffixes: str) -> Path:
        split = self.labels_file.name.lower().removesuffix("_labels.csv")
        files = {file.name.lower(): file for file in self.labels_file.parent.iterdir()}
        matches = (files[split + suffix] for suffix in suffixes if split + suffix in files)
        return next(matches, self.labels_file.with_name(split + suffixes[0]))

    @property
    def data_file(self) -> Path:
        return self.find_sibling_file("_data.csv", "_data.mat", ".mat")

    def check_row_count(self, path: Path, row_count: int) -> None:
        if row_count != self.row_count:
            raise InputError(
                f"{path} has {row_count} rows and {self.labels_file} has {self.row_count}, "
                f"so row {min(row_count, self.row_count) + 1} is unmatched; copy them again"
            )

    def read_frame_len(self) -> int:
        path = self.data_file
        if path.suffix.lower() == ".csv":
            for line_number, line in csv_files.iterate_lines(path):
                return len(csv_files.parse_complex_row(path, line_number, line))
            raise InputError(f"{path} is empty; copy it again")
        with hdf5.open_array(path, _MAT_KEY) as array:
            if array.ndim != 3 or array.shape[1] != 2:
                raise InputError(f"{path} has the shape {array.shape}, not (samples, 2, frames)")
            self.check_row_count(path, array.shape[2])
            return int(array.shape[0])

    def read_frames(self, rows: IndexArray, frame_len: int) -> Iterator[Samples]:
        path = self.data_file
        if path.suffix.lower() != ".csv":
            with hdf5.open_array(path, _MAT_KEY) as array:
                for iq_components in hdf5.read_rows(array, rows, 2, 4 * CHUNK_SAMPLES // frame_len):
                    yield combine_iq(iq_components)
            return
        selected_rows, row_count = set(rows.tolist()), 0
        for row_count, (line_number, line) in enumerate(csv_files.iterate_lines(path), 1):
            if row_count - 1 in selected_rows:
                yield csv_files.parse_complex_row(path, line_number, line, frame_len)[None]
        self.check_row_count(path, row_count)


def _read_label_codes(path: Path) -> IndexArray:
    codes, line_numbers = csv_files.read_column(path)
    if (unknown_mask := ~np.isin(codes, list(_NAMES_BY_CODE))).any():
        first_index = unknown_mask.argmax()
        raise InputError(
            f"{path}, row {line_numbers[first_index]}: "
            f"{codes[first_index]:g} is no HisarMod label code"
        )
    return codes.astype(np.int64)


def read_dataset(directory: Path) -> Dataset:
    """Open the data set. If both splits are present, its own test split is used for testing."""
    files = find_label_files(directory)
    if len({file.name.lower() for file in files}) < len(files):
        raise InputError(f"{directory} holds more than one data set; name the directory of one")
    codes = [_read_label_codes(file) for file in files]
    splits = [_Split(file, len(values)) for file, values in zip(files, codes, strict=True)]
    snrs_db = [csv_files.read_column(split.find_sibling_file("_snr.csv"))[0] for split in splits]
    frame_len = splits[0].read_frame_len()
    for split, values in zip(splits, snrs_db, strict=True):
        split.check_row_count(split.find_sibling_file("_snr.csv"), len(values))
        if (split_frame_len := split.read_frame_len()) != frame_len:
            raise InputError(
                f"{split.data_file}, row 1 has {split_frame_len} samples, not {frame_len}"
            )

    def read_frames(rows: IndexArray) -> Iterator[Samples]:
        for split in splits:
            split_rows, rows = (
                rows[rows < split.row_count],
                rows[rows >= split.row_count] - split.row_count,
            )
            if len(split_rows):
                yield from split.read_frames(split_rows, frame_len)

    present_codes = [code for code in _NAMES_BY_CODE if any(code in values for values in codes)]
    labels = np.zeros(max(_NAMES_BY_CODE) + 1, np.int64)
    labels[present_codes] = range(len(present_codes))
    return Dataset(
        str(directory),
        tuple(_NAMES_BY_CODE[code] for code in present_codes),
        frame_len,
        labels[np.concatenate(codes)],
        np.concatenate(snrs_db),
        read_frames,
        test_start_row=splits[0].row_count if len(splits) == 2 else None,
    )
