"""Time and memory of the file commands at 1 and 10 times a typical size. Needs 3 GB of disk."""

import json
import os
import pickle
import tempfile
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np
from commands import measure_command, write_repeated
from timing import generate_test_signal

_TRAIN_COMMAND = "train m.safetensors --architecture vgg --steps 2 --dataset"


def _write_recording(size: int) -> None:
    write_repeated(Path("in.cf32"), generate_test_signal(1 << 18), size)


def _write_rows(size: int) -> None:
    np.save("in.npy", np.resize(generate_test_signal(1 << 18), (1000 * size, 128)))


def _write_annotated_recording(size: int) -> None:
    annotation_count = 10_000 * size
    np.resize(generate_test_signal(1 << 18), 128 * annotation_count).tofile("in.sigmf-data")
    annotations = [
        {
            "core:sample_start": 128 * index,
            "core:sample_count": 128,
            "core:label": f"class {index % 9}",
        }
        for index in range(annotation_count)
    ]
    metadata = {"global": {"core:datatype": "cf32_le"}, "captures": [], "annotations": annotations}
    Path("in.sigmf-meta").write_text(json.dumps(metadata))


def _write_hisarmod(size: int) -> None:
    row = ",".join(f"{x.real:.5f}{x.imag:+.5f}i" for x in generate_test_signal(1024))
    for name, lines in (("data", f"{row}\n" * 2), ("labels", "0\n10\n"), ("snr", "18\n18\n")):
        with Path(f"train_{name}.csv").open("w") as file:
            file.writelines([lines] * 1000 * size)


def _write_radioml_2016(size: int) -> None:
    rng, keys = (
        np.random.default_rng(0),
        [(name, 10 + n) for name in "AB" for n in range(10 * size)],
    )
    groups = {key: rng.standard_normal((1000, 2, 128), np.float32) for key in keys}
    Path("in.pkl").write_bytes(pickle.dumps(groups))


def _write_radioml_2018(size: int) -> None:
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("X", (10_000 * size, 1024, 2), "f4", fillvalue=1)
        file["Y"] = np.eye(24, dtype=int)[np.arange(10_000 * size) % 24]
        file["Z"] = np.full((10_000 * size, 1), 18)


JOBS: tuple[tuple[str, Callable[[int], None], int, str], ...] = (
    ("protect, 4 MB", _write_recording, 2, "protect in.cf32 out.cs16"),
    (
        "protect, feedforward, 84 MB",
        _write_recording,
        40,
        "protect in.cf32 o.sigmf --method feedforward",
    ),
    ("protect, 1000 rows", _write_rows, 1, "protect in.npy out.npy --method feedforward"),
    (
        "protect, 10,000 annotations",
        _write_annotated_recording,
        1,
        "protect in out --method feedforward",
    ),
    ("classify, 21 MB", _write_recording, 10, "classify in.cf32"),
    ("train, 10,000 annotations", _write_annotated_recording, 1, f"{_TRAIN_COMMAND} in.sigmf-meta"),
    ("train, 2000 rows of CSV", _write_hisarmod, 1, f"{_TRAIN_COMMAND} ."),
    ("train, a pickle of 20 MB", _write_radioml_2016, 1, f"{_TRAIN_COMMAND} in.pkl"),
    ("train, 10,000 frames of HDF5", _write_radioml_2018, 1, f"{_TRAIN_COMMAND} in.h5"),
)


def main() -> None:
    for name, write_input, size, command in JOBS:
        cells = []
        for factor in (1, 10):
            with tempfile.TemporaryDirectory() as directory:
                os.chdir(directory)
                write_input(size * factor)
                cells += ["{:.1f} s, {:.0f} MB".format(*measure_command(*command.split()))]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
