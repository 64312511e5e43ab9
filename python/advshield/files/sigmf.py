"""Reader and writer for SigMF: a pair of metadata and data files, or an archive of both."""

import hashlib
import json
import re
import tempfile
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import sigmf
from jsonschema import ValidationError

from ..errors import InputError, check_positive, check_range, get_first_line
from ..signals import Samples
from . import archives, raw
from .encodings import Encoding
from .limits import MAX_METADATA_BYTES, MIB, check_byte_limit
from .recording import Header, Recording
from .sigmf_metadata import build_valid_metadata

META_SUFFIX, DATA_SUFFIX, ARCHIVE_SUFFIX = ".sigmf-meta", ".sigmf-data", ".sigmf"
ARCHIVE_SUFFIXES = (ARCHIVE_SUFFIX, ".sigmf.gz", ".sigmf.xz", ".sigmf.zip")
_DATATYPE_PATTERN = re.compile(r"c(f32|f64|[iu]32|[iu]16|[iu]8)(?:_(le|be))?")
# These keys describe the bytes of the input file, so they must not be copied to an output.
_FILE_SPECIFIC_KEYS = tuple(
    f"core:{name}"
    for name in ("sha512", "dataset", "trailing_bytes", "header_bytes", "metadata_only")
)
_CORRUPTION_ERRORS = (sigmf.error.SigMFError, ValidationError, RecursionError, ValueError)


def supports_encoding(encoding: Encoding) -> bool:
    """Return whether SigMF has a datatype for `encoding`."""
    return bool(_DATATYPE_PATTERN.fullmatch(_format_datatype(encoding)))


def get_pair_paths(path: Path) -> tuple[Path, Path]:
    """Return `(data_path, meta_path)` for `path`, which is either file or their common stem."""
    if path.suffix.lower() not in (META_SUFFIX, DATA_SUFFIX):
        path = path.with_name(path.name + META_SUFFIX)
    convert_case = str.upper if path.suffix.isupper() else str.lower
    return path.with_suffix(convert_case(DATA_SUFFIX)), path.with_suffix(convert_case(META_SUFFIX))


def get_archive_suffix(path: Path) -> str:
    """Return the entry of `ARCHIVE_SUFFIXES` that `path` ends in, or an empty string."""
    return next(
        (suffix for suffix in ARCHIVE_SUFFIXES if path.name[1:].lower().endswith(suffix)), ""
    )


def has_sigmf_suffix(path: Path) -> bool:
    """Return whether `path` has the suffix of a SigMF metadata file, data file or archive."""
    return path.suffix.lower() in (META_SUFFIX, DATA_SUFFIX) or bool(get_archive_suffix(path))


def _format_datatype(encoding: Encoding) -> str:
    order = "" if encoding.bits == 8 else {"<": "_le", ">": "_be"}[encoding.byte_order]
    return f"c{encoding.kind}{encoding.bits}{order}"


def _parse_encoding(path: Path, file: sigmf.SigMFFile) -> Encoding:
    datatype, channel_count = file.get_global_field("core:datatype"), file.num_channels
    if not (match := _DATATYPE_PATTERN.fullmatch(str(datatype).lower())):
        raise InputError(
            f"{path} has the datatype {datatype}, which is not I/Q; use one such as cf32_le"
        )
    if int(channel_count) != 1:
        raise InputError(f"{path} has {channel_count} channels; save the one to use on its own")
    return Encoding(match[1][0], int(match[1][1:]), ">" if match[2] == "be" else "<")


def _check_metadata_size(path: Path, size: int) -> None:
    check_byte_limit(path, size, MAX_METADATA_BYTES, "metadata", "split the recording")


def _open_pair(path: Path) -> tuple[sigmf.SigMFFile, tuple[Path, ...], raw.ByteSource]:
    data_path, meta_path = get_pair_paths(path)
    if not meta_path.is_file():
        raise InputError(
            f"the metadata file {meta_path} does not exist; keep the two files together"
        )
    _check_metadata_size(meta_path, meta_path.stat().st_size)
    file = sigmf.SigMFFile(meta_path.read_bytes())
    if name := file.get_global_field("core:dataset"):
        data_path = meta_path.parent / Path(name).name
    if not data_path.is_file():
        raise InputError(f"the data file {data_path} does not exist; keep the two files together")
    return file, (data_path, meta_path), raw.make_file_source(data_path)


def _open_archive(path: Path) -> tuple[sigmf.SigMFFile, tuple[Path, ...], raw.ByteSource]:
    """Return an archive's metadata, its path in a tuple, and its data.

    The sigmf package's reader is not used, because it unpacks into memory and can mistake a `._`
    file for the data.
    """
    with archives.open_members(path, "valid SigMF") as members:
        meta_names = [name for name in members if name.suffix.lower() == META_SUFFIX]
        if len(meta_names) != 1:
            raise InputError(f"{path} holds {len(meta_names)} recordings; unpack it and name one")
        _check_metadata_size(path, size := members[meta_names[0]].size)
        file = sigmf.SigMFFile(bytes(members[meta_names[0]].open_content().read(0, size)))
        dataset_name = Path(file.get_global_field("core:dataset") or "").name
        data_names = [name for name in members if name.name == dataset_name]
        data_names = data_names or [name for name in members if name.suffix.lower() == DATA_SUFFIX]
        if len(data_names) != 1:
            raise InputError(f"{path} holds {len(data_names)} data files; pack it again with one")
        return file, (path,), members[data_names[0]].open_content()


def _get_nonnegative_int(fields: Mapping[str, Any], key: str) -> int:
    value = fields.get(key) or 0
    if not (isinstance(value, int | float) and 0 <= value < 2**63 and value == int(value)):
        raise ValueError(f"{key} is {value!r}, not a non-negative integer")
    return int(value)


def _select_sample_ranges(
    path: Path, file: sigmf.SigMFFile, data: raw.ByteSource, encoding: Encoding
) -> raw.ByteSource:
    """Return `data` without each capture's `core:header_bytes` and the `core:trailing_bytes`."""
    fields, captures = file.get_global_info(), file.get_captures() or [{}]
    starts, stops = (
        [total_header_size := _get_nonnegative_int(captures[0], "core:header_bytes")],
        [],
    )
    for capture in captures[1:]:
        if header_size := _get_nonnegative_int(capture, "core:header_bytes"):
            origin = min(
                _get_nonnegative_int(fields, "core:offset"),
                _get_nonnegative_int(captures[0], "core:sample_start"),
            )
            preceding_sample_count = _get_nonnegative_int(capture, "core:sample_start") - origin
            stops.append(total_header_size + preceding_sample_count * encoding.bytes_per_sample)
            starts.append(stops[-1] + header_size)
            total_header_size += header_size
    stops.append(data.size - _get_nonnegative_int(fields, "core:trailing_bytes"))
    if any(stop < start for start, stop in zip(starts, stops, strict=True)):
        raise InputError(
            f"{path} is too short for the header_bytes and trailing_bytes that its metadata "
            "states; correct them, or copy it again"
        )
    return data.concatenate_ranges(starts, stops)


def _check_hash(path: Path, data: raw.ByteSource, expected_hash: object) -> None:
    digest = hashlib.sha512()
    for start in range(0, data.size, MIB):
        digest.update(data.read(start, min(start + MIB, data.size)))
    if digest.hexdigest() != str(expected_hash).strip().lower():
        raise InputError(
            f"{path} does not match the hash in its metadata; copy the recording again, or "
            "delete core:sha512 if the samples were changed on purpose"
        )


def _describe_truncation(
    path: Path, metadata: Mapping[str, Any], sample_count: int
) -> tuple[str, ...]:
    """Return a warning if `metadata` refers to samples beyond `sample_count`, else `()`.

    Without a hash, this is the only evidence that the data file is truncated.
    """
    try:
        entries = [*metadata["captures"], *metadata["annotations"]]
        ends = (
            _get_nonnegative_int(entry, "core:sample_start")
            + _get_nonnegative_int(entry, "core:sample_count")
            for entry in entries
        )
        described_count = max(ends, default=0) - _get_nonnegative_int(
            metadata["global"], "core:offset"
        )
    except ValueError:  # invalid annotations do not prevent reading the samples
        return ()
    note = f"{path} holds {sample_count:,} samples where its metadata describes {described_count:,}"
    return (note,) if described_count > sample_count else ()


def read_file(path: Path) -> Recording:
    """Open a SigMF file pair or archive."""
    is_pair = path.suffix.lower() in (META_SUFFIX, DATA_SUFFIX) or get_pair_paths(path)[1].is_file()
    open_files = _open_archive if get_archive_suffix(path) or not is_pair else _open_pair
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the relevant conditions raise errors below
            file, files, data = open_files(path)
        encoding = _parse_encoding(path, file)
        if samp_rate := file.get_global_field("core:sample_rate") or None:  # 0 means unknown
            with suppress(ValueError):  # accept a numeric string; check_positive reports any other
                samp_rate = float(samp_rate)
            check_positive(f"the sample rate in {path}", samp_rate)
        samples = _select_sample_ranges(files[0], file, data, encoding)
        metadata = {
            "global": _drop_file_specific_keys(file.get_global_info()),
            "captures": [_drop_file_specific_keys(capture) for capture in file.get_captures()],
            "annotations": [dict(annotation) for annotation in file.get_annotations()],
        }
    except InputError:
        raise
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path} is not valid SigMF, as its metadata is not JSON ({error}); repair it"
        ) from error
    except (*_CORRUPTION_ERRORS, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is not valid SigMF ({get_first_line(error)}); repair it"
        ) from error
    sample_count = raw.count_whole_samples(files[0], samples.size, encoding)
    if expected_hash := file.get_global_field("core:sha512"):
        _check_hash(files[0], data, expected_hash)
    header = Header((sample_count,), encoding, samp_rate, metadata)
    return raw.make_recording(
        files, samples, header, _describe_truncation(files[0], metadata, sample_count)
    )


def _drop_file_specific_keys(fields: dict[str, object]) -> dict[str, object]:
    return {key: value for key, value in fields.items() if key not in _FILE_SPECIFIC_KEYS}


def write_file(path: Path, header: Header, chunks: Iterable[Samples]) -> None:
    """Write a SigMF file pair, or an archive if `path` has an archive suffix."""
    if suffix := get_archive_suffix(path):
        if suffix != ARCHIVE_SUFFIX:  # a compressed archive over the limit could not be read back
            size = header.length * header.encoding.bytes_per_sample + MAX_METADATA_BYTES
            archives.check_unpacked_size(Path(path.name), size, f"write {ARCHIVE_SUFFIX} instead")
        stem = path.name[: -len(suffix)]
        with tempfile.TemporaryDirectory(dir=path.parent) as directory:
            write_file(Path(directory, stem + META_SUFFIX), header, chunks)
            archives.pack_directory(path, Path(directory), stem)
        return
    fields: dict[str, object] = {"core:datatype": _format_datatype(header.encoding)}
    if header.samp_rate:
        check_range("a sample rate for SigMF", header.samp_rate, 1, 1e12)
        fields["core:sample_rate"] = header.samp_rate
    (data_path, meta_path), metadata = (
        get_pair_paths(path),
        build_valid_metadata(header.sigmf, fields),
    )
    raw.write_file(data_path, header, chunks)
    metadata["global"]["core:sha512"] = sigmf.hashing.calculate_sha512(filename=data_path)
    meta_path.write_text(json.dumps(metadata, indent=2))
