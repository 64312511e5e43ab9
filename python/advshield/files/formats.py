"""The table of recording formats, and functions that open or write a recording by its path."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from numpy.lib.format import MAGIC_PREFIX

from ..errors import InputError, check_positive, get_table_entry
from ..signals import Samples
from . import meta_sink, npy, raw, riff, sigmf, wav
from .encodings import Encoding
from .recording import Header, Recording
from .staging import stage_output


@dataclass(frozen=True)
class Format:
    """A file format. `select_encoding` maps an input encoding to the one that it writes."""

    extensions: tuple[str, ...]
    read: Callable[[Path], Recording]
    write: Callable[[Path, Header, Iterable[Samples]], None]
    select_encoding: Callable[[Encoding], Encoding]


def _make_raw_format(encoding: Encoding, *extensions: str) -> Format:
    return Format(
        extensions, partial(raw.read_file, encoding=encoding), raw.write_file, lambda _: encoding
    )


def _make_encoding_selector(
    supports_encoding: Callable[[Encoding], bool],
) -> Callable[[Encoding], Encoding]:
    """Return a function that keeps a supported encoding, and replaces any other by float32."""
    return lambda encoding: encoding if supports_encoding(encoding) else Encoding()


SIGMF = Format(
    tuple(suffix[1:] for suffix in (*sigmf.ARCHIVE_SUFFIXES, sigmf.META_SUFFIX, sigmf.DATA_SUFFIX)),
    sigmf.read_file,
    sigmf.write_file,
    _make_encoding_selector(sigmf.supports_encoding),
)
_RAW_FORMATS = (
    _make_raw_format(Encoding("f", 32), "cf32", "fc32", "cfile", "c64", "complex"),
    _make_raw_format(Encoding("i", 16), "cs16", "ci16", "sc16", "complex32s"),
    _make_raw_format(Encoding("i", 8), "cs8", "ci8", "complex16s"),
    _make_raw_format(Encoding("u", 8), "cu8", "complex16u"),
)
FORMATS = (
    *_RAW_FORMATS,
    SIGMF,
    Format(("wav",), wav.read_file, wav.write_file, _make_encoding_selector(wav.supports_encoding)),
    Format(("npy",), npy.read_file, npy.write_file, _make_encoding_selector(npy.supports_encoding)),
)
_FORMATS_BY_EXTENSION = {
    extension: file_format for file_format in FORMATS for extension in file_format.extensions
}
_COMPRESSION_SUFFIXES = (".gz", ".tgz", ".xz", ".zip", ".bz2", ".zst", ".7z")
_log = logging.getLogger(__name__)


def get_format_by_extension(path: Path) -> Format | None:
    """Return the format that the extension of `path` indicates, or `None`."""
    return _FORMATS_BY_EXTENSION.get((sigmf.get_archive_suffix(path) or path.suffix)[1:].lower())


def resolve_format(path: Path, format_name: str | None = None) -> Format:
    """Return the format called `format_name`, if given, or else the one inferred from `path`."""
    if format_name:
        return get_table_entry(_FORMATS_BY_EXTENSION, format_name.removeprefix("."), "format")
    if file_format := get_format_by_extension(path):
        return file_format
    if not path.is_file() and sigmf.get_pair_paths(path)[1].is_file():
        return SIGMF
    if meta_sink.find_files(path):  # output in this format is raw samples, without headers
        return _make_raw_format(meta_sink.read_file(path).header.encoding)
    names = ", ".join(file_format.extensions[0] for file_format in FORMATS)
    raise InputError(f"the format of {path} is unknown; give --format, one of {names}")


def _read_recording(path: Path, format_name: str | None) -> Recording:
    """Open `path`, checking its content so that headers or compressed data are not read as I/Q."""
    expected_format = (
        resolve_format(path, format_name) if format_name else get_format_by_extension(path)
    )
    if path.suffix.lower() in _COMPRESSION_SUFFIXES and expected_format is not SIGMF:
        remedy = "leave out --format" if get_format_by_extension(path) else "unpack it first"
        raise InputError(f"{path} is compressed; {remedy}")
    if expected_format is not SIGMF and meta_sink.find_files(path):
        return meta_sink.read_file(
            path,
            expected_format.select_encoding(Encoding())
            if expected_format and expected_format in _RAW_FORMATS
            else None,
        )
    file_format = resolve_format(path, format_name)
    if file_format in _RAW_FORMATS and not format_name:
        magic = raw.make_file_source(path).read(0, 12)
        if (is_wav := riff.MAGIC.match(magic)) or magic.startswith(MAGIC_PREFIX):
            detected_name = "wav" if is_wav else "npy"
            raise InputError(
                f"{path} has the header of a .{detected_name} file; give --format {detected_name}"
            )
    return file_format.read(path)


def open_recording(
    path: str | Path, format_name: str | None = None, samp_rate: float | None = None
) -> Recording:
    """Open a recording in any supported format, and log its `notes` as warnings.

    `format_name` overrides the file's extension, and `samp_rate` the sample rate in its metadata.
    """
    path = Path(path)
    if not path.is_file() and not (path.name and sigmf.get_pair_paths(path)[1].is_file()):
        problem = "is not a regular file" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}; check the name")
    if path.is_file() and not path.stat().st_size:
        raise InputError(f"{path} is empty; check how it was recorded")
    recording = _read_recording(path, format_name)
    for note in recording.notes:
        _log.warning("Note: %s.", note)
    if samp_rate is None:
        return recording
    check_positive("samp_rate", samp_rate)
    return replace(recording, header=replace(recording.header, samp_rate=samp_rate))


def write_recording(
    path: Path,
    file_format: Format,
    header: Header,
    chunks: Iterable[Samples],
    input_paths: Iterable[Path] = (),
) -> None:
    """Write a recording atomically. Raise `InputError` if `path` is one of `input_paths`."""
    if path.suffix.lower() in _COMPRESSION_SUFFIXES and not (
        file_format is SIGMF and get_format_by_extension(path)
    ):
        raise InputError(
            f"{path} would not be compressed; name it .sigmf.gz, .sigmf.xz or .sigmf.zip"
        )
    is_pair = file_format is SIGMF and not sigmf.get_archive_suffix(path)
    targets = [
        file for file in (sigmf.get_pair_paths(path) if is_pair else (path,)) if file.exists()
    ]
    if any(source.samefile(target) for source in input_paths for target in targets):
        raise InputError(f"{path} would replace the input; name another file for the output")
    header = replace(header, encoding=file_format.select_encoding(header.encoding))
    # An archive is packed from a temporary pair.
    copy_count = 2 if file_format is SIGMF and not is_pair else 1
    with stage_output(
        path, copy_count * header.length * header.encoding.bytes_per_sample
    ) as temporary_path:
        file_format.write(temporary_path, header, chunks)
