"""Readers for RadioML 2016.10a (a pickle) and 2018.01A (an HDF5 file)."""

import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...signals import Samples
from ..limits import MAX_PICKLE_BYTES, check_byte_limit, check_frame_count
from . import hdf5
from .dataset import CHUNK_SAMPLES, Dataset, IndexArray, combine_iq, split_rows

# The classes.txt that is distributed with the data set has the wrong order.
_CLASSES_2018 = (
    *("OOK", "4ASK", "8ASK", "BPSK", "QPSK", "8PSK", "16PSK", "32PSK", "16APSK", "32APSK"),
    *("64APSK", "128APSK", "16QAM", "32QAM", "64QAM", "128QAM", "256QAM", "AM-SSB-WC"),
    *("AM-SSB-SC", "AM-DSB-WC", "AM-DSB-SC", "FM", "GMSK", "OQPSK"),
)
_ALLOWED_GLOBALS = {
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    ("numpy.core.multiarray", "_reconstruct"),
    ("numpy.core.multiarray", "scalar"),
    ("numpy.core.numeric", "_frombuffer"),
    ("_codecs", "encode"),
}


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module.replace("._core", ".core"), name) not in _ALLOWED_GLOBALS:
            raise pickle.UnpicklingError(f"it would run {module}.{name}")
        return super().find_class(module, name)


def _load_pickle(path: Path) -> dict[tuple[str, float], Any]:
    check_byte_limit(path, path.stat().st_size, MAX_PICKLE_BYTES, "a pickle", "convert it to SigMF")
    try:
        with path.open("rb") as file:
            groups = _RestrictedUnpickler(file, encoding="latin1").load()
        names = {
            key: key[0].decode() if isinstance(key[0], bytes) else str(key[0]) for key in groups
        }
        return {(names[key], float(key[1])): np.asarray(groups[key]) for key in groups}
    except Exception as error:  # a corrupt pickle can raise any exception
        raise InputError(
            f"{path} is not a pickle of {{(name, snr): array}} ({error}); copy it again"
        ) from error


def read_radioml_2016(path: Path) -> Dataset:
    """Open a pickle of `{(name, snr_db): array}`. Only NumPy arrays are unpickled."""
    groups = sorted(_load_pickle(path).items(), key=lambda item: item[0])
    if not groups:
        raise InputError(f"{path} holds no frames; copy it again")
    shape = groups[0][1].shape[-1:]
    for key, array in groups:
        if array.shape[1:] != (2, *shape) or array.dtype.kind != "f":
            raise InputError(
                f"{path}, entry {key} is {array.dtype} of shape {array.shape}, "
                "not float of shape (frames, 2, samples) like the others"
            )
    classes = {
        name: index for index, name in enumerate(dict.fromkeys(name for (name, _), _ in groups))
    }
    frame_counts = [len(array) for _, array in groups]
    check_frame_count(path, sum(frame_counts))
    # A small pickle can reference one array many times, or declare arrays without storing them.
    size = sum(array.nbytes for _, array in groups)
    check_byte_limit(path, size, MAX_PICKLE_BYTES, "a pickle", "convert it to SigMF")
    starts = np.cumsum([0, *frame_counts])

    def read_frames(rows: IndexArray) -> Iterator[Samples]:
        for start, (_, array) in zip(starts, groups, strict=False):
            for chunk in split_rows(rows[(rows >= start) & (rows < start + len(array))], *shape):
                yield combine_iq(array[chunk - start].swapaxes(1, 2))

    labels = np.repeat([classes[name] for (name, _), _ in groups], frame_counts)
    snrs_db = np.repeat([snr for (_, snr), _ in groups], frame_counts)
    return Dataset(str(path), tuple(classes), shape[0], labels, snrs_db, read_frames)


def _decode_one_hot_labels(path: Path, array: Any) -> IndexArray:
    labels = np.empty(len(array), np.int64)
    for start in range(0, len(array), 1 << 16):
        one_hot = array[start : start + (1 << 16)] != 0
        if (invalid_mask := one_hot.sum(1) != 1).any():
            raise InputError(
                f"{path}, row {start + invalid_mask.argmax() + 1} of Y does not mark one class"
            )
        labels[start : start + len(one_hot)] = one_hot.argmax(1)
    return labels


def read_radioml_2018(path: Path) -> Dataset:
    """Open an HDF5 file with the frames in X, one-hot labels in Y and SNRs in dB in Z."""
    with (
        hdf5.open_array(path, "X") as x,
        hdf5.open_array(path, "Y") as y,
        hdf5.open_array(path, "Z") as z,
    ):
        if (
            x.shape[2:] != (2,)
            or y.shape[1:] != (len(_CLASSES_2018),)
            or z.shape[1:] not in ((), (1,))
            or not z.ndim
        ):
            raise InputError(
                f"{path} has X {x.shape}, Y {y.shape} and Z {z.shape}, "
                "not (frames, samples, 2), (frames, 24) and (frames, 1)"
            )
        if not len(x) == len(y) == len(z):
            raise InputError(
                f"{path} has {len(x)}, {len(y)} and {len(z)} rows in X, Y and Z, "
                f"so row {min(len(x), len(y), len(z)) + 1} is incomplete; copy it again"
            )
        check_frame_count(path, len(x))
        frame_len, labels, snrs_db = (
            x.shape[1],
            _decode_one_hot_labels(path, y),
            z[:].ravel().astype(float),
        )

    def read_frames(rows: IndexArray) -> Iterator[Samples]:
        with hdf5.open_array(path, "X") as array:
            for iq_components in hdf5.read_rows(
                array, rows, 0, max(CHUNK_SAMPLES // frame_len // 4, 1)
            ):
                yield combine_iq(iq_components)

    present_labels, labels = np.unique(labels, return_inverse=True)
    return Dataset(
        str(path),
        tuple(_CLASSES_2018[index] for index in present_labels),
        frame_len,
        labels,
        snrs_db,
        read_frames,
    )
