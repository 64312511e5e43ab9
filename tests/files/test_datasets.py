"""Data set readers, on small generated files in each data set's published layout."""

import json
import pickle
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
from gnuradio.advshield import InputError, load_model
from gnuradio.advshield.files.datasets.csv_files import parse_complex_row, read_column
from gnuradio.advshield.files.datasets.dataset import TEST, TRAIN, VALIDATION
from gnuradio.advshield.files.datasets.generated import make_synthetic_dataset
from gnuradio.advshield.files.datasets.layouts import open_dataset
from reference_signals import generate_noise, generate_signal

FRAMES = generate_noise(30 * 64).reshape(30, 64).round(4)
CODES, NAMES = [10, 1, 61, 54, 3] * 6, ["QPSK", "4QAM", "256QAM", "PM", "4PAM"] * 6
SNRS = np.repeat([-4, 10, 18], 10)


def read_contents(dataset, rows=None):
    rows = np.arange(len(dataset.labels)) if rows is None else np.array(rows)
    names = [dataset.classes[label] for label in dataset.labels[rows]]
    return np.concatenate(list(dataset.iterate_frames(rows))), names, dataset.snrs_db[rows].tolist()


def assert_dataset_matches(dataset, expected_names=NAMES):
    for rows in (range(30), [0, 7, 8, 29]):
        frames, actual_names, snrs = read_contents(dataset, rows)
        np.testing.assert_allclose(frames, FRAMES[rows], atol=1e-6)
        assert (actual_names, snrs) == ([expected_names[n] for n in rows], SNRS[rows].tolist())


def write_hisarmod(
    directory,
    cell_format="{0.real:.4f}{0.imag:+.4f}i",
    number_format="{}",
    line_ending="\n",
    file_ending="",
    encoding="utf-8",
):
    for split, rows in (("Train", slice(20)), ("Test", slice(20, 30))):
        (directory / split).mkdir()
        tables = {
            "data": [",".join(map(cell_format.format, frame)) for frame in FRAMES[rows]],
            "labels": map(number_format.format, CODES[rows]),
            "snr": map(number_format.format, SNRS[rows]),
        }
        for name, lines in tables.items():
            text = line_ending.join(lines) + file_ending
            (directory / split / f"{split.lower()}_{name}.csv").write_bytes(text.encode(encoding))
    return directory


@pytest.mark.parametrize(
    "style",
    [
        {},
        {"line_ending": "\r\n", "file_ending": "\r\n\r\n", "encoding": "utf-8-sig"},
        {
            "cell_format": "{0.real:.6e} + {0.imag:.6e}i",
            "number_format": "{:.7e}",
            "line_ending": ",\n",
            "file_ending": "\n",
        },
        {"cell_format": '"{0.real:.4f}{0.imag:+.4f}i"', "number_format": '"{}"'},
    ],
    ids=["plain", "windows", "matlab", "quoted"],
)
def test_hisarmod_csv_is_read(tmp_path, style):
    dataset = open_dataset(write_hisarmod(tmp_path, **style))
    assert_dataset_matches(dataset)
    assert dataset.classes == ("QPSK", "4QAM", "256QAM", "4PAM", "PM")
    assert dataset.select_rows(TEST).tolist() == list(range(20, 30))


def test_hisarmod_mat_is_read(tmp_path):
    write_hisarmod(tmp_path)
    for split, frames in (("Train", FRAMES[:20]), ("Test", FRAMES[20:])):
        (tmp_path / split / f"{split.lower()}_data.csv").unlink()
        with h5py.File(tmp_path / split / f"{split.lower()}.mat", "w", userblock_size=512) as file:
            file["data_save"] = np.stack([frames.real.T, frames.imag.T], 1).astype(float)
    assert_dataset_matches(open_dataset(tmp_path))


@pytest.mark.parametrize(
    ("name", "row", "text", "cause"),
    [
        ("train_labels.csv", 4, "77", "row 4: 77 is no HisarMod label code"),
        ("train_labels.csv", 1, "label", "row 1: 'label' is not a number"),
        ("train_snr.csv", 20, "", "has 19 rows .* has 20, so row 20"),
        ("train_data.csv", 20, "", "has 19 rows .* has 20, so row 20"),
        ("train_data.csv", 3, "1+2i,3", "row 3 has 2 cells, not 64"),
        ("train_data.csv", 3, "1+2i,x", "row 3: 'x' is not a number"),
        ("train_data.csv", 3, "NaN," * 64, "row 3 has a NaN"),
    ],
)
def test_invalid_csv_error_names_file_and_row(tmp_path, name, row, text, cause):
    path = write_hisarmod(tmp_path) / "Train" / name
    lines = path.read_text().splitlines()
    lines[row - 1] = text
    path.write_text("\n".join(lines))
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read_contents(open_dataset(tmp_path))


def stack_iq(frames, axis):
    return np.stack([frames.real, frames.imag], axis)


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_radioml_2016_is_read(tmp_path, protocol):
    keys = [("AM-DSB", -4), ("AM-DSB", 10), ("QAM16", 18)]
    groups = {
        key: stack_iq(FRAMES[10 * n : 10 * n + 10], 1) for n, key in reversed(list(enumerate(keys)))
    }
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(groups, protocol))
    assert_dataset_matches(open_dataset(tmp_path / "a.pkl"), ["AM-DSB"] * 20 + ["QAM16"] * 10)


def test_pickle_with_code_is_rejected_without_running(tmp_path):
    class FileCreator:
        def __reduce__(self):
            return Path.touch, (tmp_path / "created",)

    (tmp_path / "a.pkl").write_bytes(pickle.dumps({("BPSK", 0): FileCreator()}))
    with pytest.raises(InputError, match="would run"):
        open_dataset(tmp_path / "a.pkl")
    assert not (tmp_path / "created").exists()


def write_radioml_2018(path, **changes):
    arrays = {
        "X": stack_iq(FRAMES, 2),
        "Y": np.eye(24, dtype=int)[[0, 4, 23] * 10],
        "Z": SNRS[:, None],
    }
    with h5py.File(path, "w") as file:
        file.update(arrays | changes)
    return path


def test_radioml_2018_is_read(tmp_path):
    assert_dataset_matches(
        open_dataset(write_radioml_2018(tmp_path / "a.hdf5")), ["OOK", "QPSK", "OQPSK"] * 10
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"X": stack_iq(FRAMES, 1)}, r"X \(30, 2, 64\)"),
        ({"Z": SNRS[:29]}, "row 30"),
        ({"Y": np.eye(30, 24)}, "row 25 of Y"),
        ({"X": h5py.ExternalLink("other.h5", "X")}, "no array"),
    ],
)
def test_invalid_hdf5_is_rejected(tmp_path, change, cause):
    with pytest.raises(InputError, match=f"a.h5.*{cause}"):
        open_dataset(write_radioml_2018(tmp_path / "a.h5", **change))


def test_large_hdf5_is_read_in_bounded_memory(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("X", (400_000, 1024, 2), "f4", chunks=(64, 1024, 2), fillvalue=1)
        file["Y"], file["Z"] = (
            np.tile(np.eye(24, dtype="i1"), (16667, 1))[:400_000],
            np.zeros(400_000),
        )
    tracemalloc.start()
    dataset = open_dataset(tmp_path / "a.h5")
    count = sum(
        len(chunk)
        for chunk in dataset.iterate_frames(dataset.select_rows(TRAIN, max_row_count=500))
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 500
    assert peak < 60e6


def write_labelled_sigmf(stem, samples, *annotations):
    samples.tofile(stem.with_suffix(".sigmf-data"))
    keys = ("core:sample_start", "core:sample_count", "core:label")
    metadata = {
        "global": {"core:datatype": "cf32_le", "core:version": "1.2.0"},
        "captures": [],
        "annotations": [dict(zip(keys, annotation, strict=True)) for annotation in annotations],
    }
    stem.with_suffix(".sigmf-meta").write_text(json.dumps(metadata))


def test_labelled_sigmf_directory_is_read(tmp_path):
    samples = FRAMES.ravel()
    write_labelled_sigmf(tmp_path / "a", samples, (5, 140, "qpsk"), (300, 64, "Mine"))
    (tmp_path / "more").mkdir()
    write_labelled_sigmf(tmp_path / "more" / "b", samples, (0, 64, "QPSK"))
    frames, names, _ = read_contents(open_dataset(tmp_path))
    assert names == ["QPSK", "QPSK", "Mine", "QPSK"]
    np.testing.assert_array_equal(frames, [samples[n : n + 64] for n in (5, 69, 300, 0)])
    write_labelled_sigmf(tmp_path / "c", samples, (0, 64, "FM"), (1900, 64, "FM"))
    with pytest.raises(InputError, match=r"c\.sigmf-meta, annotation 2 lies outside"):
        open_dataset(tmp_path)


def test_splits_are_disjoint_and_8_2_5_per_class():
    dataset = make_synthetic_dataset()
    splits = [dataset.select_rows(split, min_snr_db=10) for split in (TRAIN, VALIDATION, TEST)]
    assert len(np.unique(np.concatenate(splits))) == sum(map(len, splits)) == 26 * 5 * 1500
    for rows, weight in zip(splits, (8, 2, 5), strict=True):
        np.testing.assert_allclose(np.bincount(dataset.labels[rows]), 500 * weight, rtol=0.02)


@pytest.mark.usefixtures("skip_profile_estimation")
def test_training_takes_frame_len_and_classes_from_dataset(advshield, run_failing_command):
    def generate_group(name):
        return stack_iq(
            (generate_signal(name, 128 * 90, sps=4) + 0.02 * generate_noise(128 * 90)).reshape(
                90, 128
            ),
            1,
        )

    Path("a.pkl").write_bytes(
        pickle.dumps({("$x$", 18): generate_group("BPSK"), ("WBFM", 18): generate_group("FM")})
    )
    advshield("train", "m.safetensors", "--dataset", "a.pkl", "--width", 4, "--steps", 60)
    model = load_model("m.safetensors")
    assert (model.classes, model.frame_len) == (("$x$", "WBFM"), 128)
    dataset_options = ("--quick", "--dataset", "a.pkl", "--model", "m.safetensors")
    paper = advshield("evaluate", "paper", *dataset_options, "--steps", 1)
    assert paper["clean"][0]["accuracy"]["rate"] > 0.9
    link = advshield(
        "evaluate", "link", *dataset_options, "--method", "noise", "--eavesdropper", "m.safetensors"
    )
    assert list(link["rows"][0]["by_family"]) == ["$x$", "analog"]
    assert "frames of 128" in run_failing_command("evaluate", "paper", "--dataset", "a.pkl")


@pytest.mark.parametrize("separator", [";", "\t"])
def test_csv_other_separator_is_accepted_without_decimal_commas(separator):
    row = separator.join(["0.5i", "1.5-2i"])
    assert parse_complex_row(Path("a.csv"), 1, row).tolist() == [0.5j, 1.5 - 2j]
    with pytest.raises(InputError, match="decimal point"):
        parse_complex_row(Path("a.csv"), 1, row.replace(".", ","))


def test_csv_separator_directive_and_unicode_minus_are_parsed(tmp_path):
    (tmp_path / "snr.csv").write_text("sep=;\n−20\n4\n", "utf-8")
    values, rows = read_column(tmp_path / "snr.csv")
    assert (values.tolist(), rows.tolist()) == ([-20, 4], [2, 3])
