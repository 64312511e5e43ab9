"""Reader for the output of GNU Radio's File Meta Sink: segment headers, inline or in NAME.hdr.

The headers are serialised PMT dictionaries. They are parsed here because recordings must open
without GNU Radio, and because its `parse_header` exits the process on a corrupt header.
"""

import re
import struct
from array import array
from pathlib import Path
from typing import Any, BinaryIO

from ..errors import InputError
from . import raw
from .encodings import Encoding
from .limits import MAX_CAPTURES
from .meta_sink_captures import CaptureList
from .recording import Header, Recording, describe_length_mismatch

_HEADER_BYTES = 149  # the fixed fields; `strt` also counts the extra ones
_MAX_SEARCHED_BYTES = 1 << 16  # of a header with its extra fields
_REQUIRED_KEYS = ("strt", "bytes", "cplx", "type", "size", "rx_rate")
# A PMT symbol, its value's type tag, and 8 bytes that may hold the value.
_FIELD_PATTERN = re.compile(
    rb"\x02\x00.(%b)(?=([\x00\x01\x03\x04\x0b])(.{8}))" % "|".join(_REQUIRED_KEYS).encode(),
    re.DOTALL,
)
_STRUCT_FORMATS_BY_TAG = {b"\x03": ">i", b"\x04": ">d", b"\x0b": ">Q"}
_TRUE_TAG = b"\x00"
_ENCODINGS = {  # by gr_file_types
    0: Encoding("i", 8),
    1: Encoding("i", 16),
    2: Encoding("i", 32),
    3: Encoding("i", 32),
    5: Encoding("f", 32),
    6: Encoding("f", 64),
}


def _parse_header(file: BinaryIO, offset: int) -> dict[str, Any] | None:
    """Return the required fields of the header at byte `offset`, or `None` if it is invalid."""
    file.seek(offset)
    fields = {
        key.decode(): struct.unpack_from(_STRUCT_FORMATS_BY_TAG[tag], value)[0]
        if tag in _STRUCT_FORMATS_BY_TAG
        else tag == _TRUE_TAG
        for key, tag, value in _FIELD_PATTERN.findall(file.read(_HEADER_BYTES) + bytes(8))
    }
    if len(fields) < len(_REQUIRED_KEYS) or not all(
        isinstance(fields[key], int) for key in _REQUIRED_KEYS[:2]
    ):
        return None
    return fields if fields["strt"] >= _HEADER_BYTES and fields["bytes"] >= 0 else None


def find_files(path: Path) -> tuple[Path, ...]:
    """Return the data file and any detached header file, or `()` if `path` is another format."""
    for header_path in filter(Path.is_file, (path, Path(f"{path}.hdr"))):
        with header_path.open("rb") as file:
            if _parse_header(file, 0):
                return (
                    (header_path.with_suffix(""), header_path)
                    if header_path.suffix == ".hdr"
                    else (path,)
                )
    return ()


def _resolve_encoding(
    path: Path, first_header: dict[str, Any], format_encoding: Encoding | None
) -> Encoding:
    if (encoding := _ENCODINGS.get(first_header["type"])) is None:
        raise InputError(f"{path} is a File Meta Sink's 64-bit integers; record complex floats")
    # The header does not say whether 8-bit items are signed, or whether real items are interleaved
    # I and Q. Only `format_encoding` does.
    if first_header["cplx"]:
        return (
            format_encoding
            if format_encoding and format_encoding.bits == encoding.bits == 8
            else encoding
        )
    if not format_encoding or (
        format_encoding.bits != encoding.bits
        and format_encoding.bytes_per_sample != first_header["size"]
    ):
        raise InputError(
            f"{path} is a File Meta Sink's real {encoding.bits}-bit items; "
            "if they are interleaved I and Q, give their --format"
        )
    return format_encoding


def read_file(path: Path, format_encoding: Encoding | None = None) -> Recording:
    """Open a recording. `format_encoding` is that of the file's extension or --format, if any."""
    files = find_files(path)
    if not files[0].is_file():
        raise InputError(f"the data file {files[0]} does not exist; keep it beside its headers")
    data, is_inline = raw.make_file_source(files[0]), len(files) == 1
    starts, stops, rates, capture_list = array("q"), array("q"), set(), CaptureList()
    offset, declared_size, file_size = 0, 0, files[-1].stat().st_size
    with files[-1].open("rb") as file:
        first_header = last_header = _parse_header(file, 0) or {}
        encoding = _resolve_encoding(path, first_header, format_encoding)
        bytes_per_sample = encoding.bytes_per_sample
        while offset < file_size and (fields := _parse_header(file, offset)):
            last_header, start = fields, min(offset + fields["strt"], file_size)
            if fields["bytes"] or not _parse_header(file, start):  # else the next one replaces it
                file.seek(offset)
                capture_list.add_segment(
                    file.read(min(fields["strt"], _MAX_SEARCHED_BYTES)),
                    declared_size // bytes_per_sample,
                    fields["bytes"] / (fields["size"] or 1),
                    fields["rx_rate"],
                )
            offset = start + (fields["bytes"] if is_inline else 0)
            starts.append(start)
            stops.append(min(offset, file_size))
            declared_size += fields["bytes"]
            if fields["bytes"]:
                rates.add(fields["rx_rate"])
    # The sink writes a segment's size when it closes the segment.
    is_finalised = last_header["bytes"] > 0
    if is_inline and not is_finalised:
        stops[-1] = file_size
    elif is_inline and file_size - offset >= _HEADER_BYTES:
        raise InputError(f"{path} lacks a File Meta Sink header at byte {offset}; copy it again")
    content = data.concatenate_ranges(starts, stops) if is_inline else data
    sample_count = (
        raw.count_whole_samples(path, content.size, encoding)
        if is_finalised
        else content.size // bytes_per_sample
    )
    notes, samp_rate = (
        describe_length_mismatch(files[0], declared_size // bytes_per_sample, sample_count),
        None,
    )
    if len(rates := rates or {last_header["rx_rate"]}) > 1:
        notes += (f"the sample rate changes within {files[0]}, so none is taken from it",)
    # Otherwise rx_rate may count I and Q components instead of samples.
    elif first_header["size"] >= bytes_per_sample and 0 < min(rates) < float("inf"):
        samp_rate = min(rates)
    if capture_list.is_truncated:
        notes += (f"only the first {MAX_CAPTURES:,} changes of rx_freq or rx_time are kept",)
    captures = [each for each in capture_list.captures if each["core:sample_start"] < sample_count]
    header = Header((sample_count,), encoding, samp_rate, {"captures": captures})
    return raw.make_recording(files, content, header, notes)
