"""Resource limits on input files, and class names with special characters."""

import json
import os
import pickle
import zipfile
from pathlib import Path

import h5py
import numpy as np
import onnx
import pytest
import safetensors.torch
from gnuradio.advshield import InputError, load_model
from gnuradio.advshield.files.datasets.layouts import open_dataset
from gnuradio.advshield.models import SHIPPED_MODELS, store
from gnuradio.advshield.training.checkpoint import Checkpoint
from onnx import helper
from reference_signals import generate_signal

INTERFACE = {"classes": ["a", "b"], "layout": "NCL", "normalisation": "power", "output": "logits"}


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_sparse_file(name, size):
    Path(name).touch()
    os.truncate(name, size)
    return name


def write_labelled_sigmf(labels, sample_count=1024):
    """Write a SigMF pair with one annotation per label, each covering the whole recording."""
    write_sparse_file("set.sigmf-data", 8 * sample_count)
    annotations = [{"core:sample_start": 0, "core:label": label} for label in labels]
    metadata = {"global": {"core:datatype": "cf32_le"}, "captures": [], "annotations": annotations}
    Path("set.sigmf-meta").write_text(json.dumps(metadata))
    return "set.sigmf-meta"


def write_hdf5(row_count, chunk_rows=1):
    with h5py.File("set.h5", "w") as file:
        file.create_dataset("X", (row_count, 1024, 2), "f4", chunks=(chunk_rows, 1024, 2))
        for key, width in (("Y", 24), ("Z", 1)):
            file.create_dataset(key, (row_count, width), "i8", chunks=(1, width))
    return "set.h5"


def write_repeated_array_pickle():
    frames = np.zeros((1000, 2, 128), np.float32)
    Path("set.pkl").write_bytes(pickle.dumps({("BPSK", snr): frames for snr in range(1000)}))
    return "set.pkl"


def write_oversized_csv_row():
    write_sparse_file("train_labels.csv", 1 << 34)
    return "."


@pytest.mark.parametrize(
    ("write_input", "cause"),
    [
        (lambda: write_hdf5(1 << 40), "33,554,432 frames"),
        (lambda: write_hdf5(1 << 18, 1 << 18), "one chunk"),
        (lambda: write_labelled_sigmf(["BPSK"] * 10000, 1 << 30), "33,554,432 frames"),
        (lambda: write_labelled_sigmf(map(str, range(2000))), "1024 classes"),
        (lambda: write_labelled_sigmf(["x" * 201]), "200 characters"),
        (lambda: write_labelled_sigmf(["\x1b[2J"]), "printable"),
        (lambda: write_labelled_sigmf(["\ud800"]), "printable"),
        (lambda: write_labelled_sigmf([" "]), "printable"),
        (lambda: write_sparse_file("set.sigmf-meta", 1 << 34), "64 MiB"),
        (lambda: write_sparse_file("set.pkl", 1 << 34), "700 MiB"),
        (write_repeated_array_pickle, "700 MiB"),
        (write_oversized_csv_row, "16 MiB"),
    ],
)
def test_dataset_over_limit_is_rejected(write_input, cause):
    with pytest.raises(InputError, match=cause):
        open_dataset(write_input())


def write_safetensors_model(**metadata):
    tensors = safetensors.torch.load_file(SHIPPED_MODELS["vgg"])
    safetensors.torch.save_file(tensors, "m.safetensors", store.read_metadata("vgg") | metadata)
    return "m.safetensors"


def write_onnx_model(nodes=(), weights=()):
    mean = helper.make_node("ReduceMean", ["x"], ["y"], axes=[2], keepdims=0)
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        for name, shape in (("x", ["n", 2, 128]), ("y", ["n", 2]))
    )
    graph = helper.make_graph([*nodes, mean], "m", [x], [y], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)])
    Path("m.onnx").write_bytes(model.SerializeToString())
    Path("m.json").write_text(json.dumps(INTERFACE))
    return "m.onnx"


def write_onnx_with_oversized_tensor():
    repeats = onnx.numpy_helper.from_array(np.array([1, 1 << 14, 1 << 14]), "repeats")
    return write_onnx_model([helper.make_node("Tile", ["x", "repeats"], ["huge"])], [repeats])


def write_onnx_with_oversized_external_data():
    weight = onnx.numpy_helper.from_array(np.zeros(1, np.float32), "w")
    onnx.external_data_helper.set_external_data(weight, write_sparse_file("m.data", 1 << 34))
    weight.ClearField("raw_data")
    return write_onnx_model(weights=[weight])


def write_onnx_with_oversized_interface():
    return write_onnx_model(), write_sparse_file("m.json", 1 << 34)


@pytest.mark.parametrize(
    ("write_input", "cause"),
    [
        (lambda: write_sparse_file("m.safetensors", 1 << 34), "1024 MiB"),
        (lambda: write_safetensors_model(classes=json.dumps(["a"] * 2000)), "1024 classes"),
        (write_onnx_with_oversized_tensor, "1024 MiB"),
        (write_onnx_with_oversized_external_data, "1024 MiB"),
        (lambda: write_onnx_with_oversized_interface()[0], "1 MiB"),
    ],
)
def test_model_over_limit_is_rejected(write_input, cause):
    assert load_model(write_onnx_model()).classes == ("a", "b")
    with pytest.raises(InputError, match=cause):
        load_model(write_input())


def test_checkpoint_over_unpacked_limit_is_rejected():
    with zipfile.ZipFile("m.checkpoint", "w") as archive:
        archive.writestr("data.pkl", b"")
        archive.infolist()[0].file_size = 1 << 34
    with pytest.raises(InputError, match="2048 MiB"):
        Checkpoint(Path("m.checkpoint"), "").load_state()


@pytest.mark.filterwarnings("ignore:Glyph")
def test_class_names_are_escaped_in_plots_and_markdown(advshield):
    names = ["$\\nonsense{$", "a|b\n<img src=x>", "_調制"]
    generate_signal(sample_count=30 * 1024).tofile(
        write_labelled_sigmf(names).replace("meta", "data")
    )
    model_options = ("--architecture", "vgg", "--width", 4, "--steps", 2)
    advshield("train", name := "$\\x|$.safetensors", "--dataset", "set.sigmf-meta", *model_options)
    advshield("explain", "set.sigmf-meta", "--model", name)
    study_options = (
        "--dataset",
        "set.sigmf-meta",
        "--eavesdropper",
        name,
        "--method",
        "noise",
        "--quick",
    )
    advshield("evaluate", "link", *study_options)
    text = Path("link-study/link.md").read_text()
    assert "a\\|b \\<img src=x\\>" in text
    assert "<img" not in text.replace("\\<", "")
