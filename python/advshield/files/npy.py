"""Reader and writer for .npy files: a complex `(samples,)` or `(frames, samples)` array."""

from collections.abc import Iterable
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from ..errors import InputError
from ..signals import Samples
from . import raw
from .encodings import Encoding
from .recording import Header, Recording


def supports_encoding(encoding: Encoding) -> bool:
    """Return whether `encoding` is a float type, because NumPy has no complex integers."""
    return encoding.kind == "f"


def read_file(path: Path) -> Recording:
    """Open an array. An array of pickled objects raises `InputError` without being loaded."""
    try:
        array = npy.open_memmap(path, "r")
    except (ValueError, TokenError) as error:
        raise InputError(f"{path} is truncated or is not an array of numbers ({error})") from error
    if array.dtype.kind != "c" or array.itemsize > 16 or array.ndim not in (1, 2):
        raise InputError(
            f"{path} holds {array.dtype} of shape {array.shape}; "
            "save complex64 of shape (samples,) or (frames, samples)"
        )
    header = Header(array.shape, Encoding("f", 4 * array.itemsize, array.dtype.str[0]))
    content, array_stop = raw.make_file_source(path), array.offset + array.nbytes
    # Trailing bytes result from repeated np.save calls on one open file.
    trailing_note = (
        f"{path} has {content.size - array_stop:,} more bytes after its array, which are not read"
    )
    notes = (trailing_note,) if content.size > array_stop else ()
    if array.flags.c_contiguous:
        return raw.make_recording(
            (path,), content.slice_range(array.offset, array_stop), header, notes
        )

    def read_fortran_order(start: int, stop: int) -> Samples:
        # Map the file for each read, so that earlier pages do not stay resident.
        values = npy.open_memmap(path, "r").flat[start:stop]
        return header.encoding.decode_samples(
            np.asarray(values).view(header.encoding.component_dtype)
        )

    return Recording((path,), header, read_fortran_order, notes)


def write_file(path: Path, header: Header, chunks: Iterable[Samples]) -> None:
    """Write `chunks` as one array of shape `header.shape`."""
    descr = f"{header.encoding.byte_order}c{header.encoding.bytes_per_sample}"
    with path.open("wb") as file:
        npy.write_array_header_1_0(
            file, {"descr": descr, "fortran_order": False, "shape": header.shape}
        )
    raw.write_file(path, header, chunks)
