"""Validated access to numeric arrays in HDF5 files."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...errors import InputError
from ..limits import MAX_HDF5_CHUNK_BYTES, check_byte_limit
from .dataset import IndexArray


@contextmanager
def open_array(path: Path, key: str) -> Iterator[h5py.Dataset]:
    """Yield the numeric array `key`, which must be stored in the file `path` itself."""
    if not h5py.is_hdf5(path):
        raise InputError(f"{path} is not an HDF5 file; in MATLAB, save it with -v7.3")
    with h5py.File(path) as file:
        array = file[key] if isinstance(file.get(key, getlink=True), h5py.HardLink) else None
        if not isinstance(array, h5py.Dataset) or array.dtype.kind not in "fiub":
            raise InputError(f"{path} has no array of numbers called {key}; check the file")
        if array.external or array.is_virtual:
            raise InputError(f"{path} keeps {key} in other files; save it as one file")
        # HDF5 decompresses a whole chunk at a time.
        chunk_bytes = math.prod(array.chunks or ()) * array.dtype.itemsize
        check_byte_limit(path, chunk_bytes, MAX_HDF5_CHUNK_BYTES, "one chunk", "use smaller ones")
        yield array


def read_rows(
    array: h5py.Dataset, rows: IndexArray, axis: int, max_slice_len: int
) -> Iterator[Any]:
    """Yield the ascending `rows` along `axis`, which becomes the first axis of each result.

    Contiguous slices of up to `max_slice_len` rows are read, as HDF5 is slow to select single rows.
    """
    for slice_rows in (
        np.split(rows, np.flatnonzero(np.diff(rows // max_slice_len)) + 1) if len(rows) else ()
    ):
        values = array[(slice(None),) * axis + (slice(slice_rows[0], slice_rows[-1] + 1),)]
        yield np.moveaxis(values, axis, 0)[slice_rows - slice_rows[0]]
