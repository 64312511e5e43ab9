"""Reading and writing of tar and zip archives, in bounded memory and time."""

import lzma
import shutil
import tarfile
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from gzip import BadGzipFile
from io import BufferedReader
from pathlib import Path, PurePosixPath
from typing import Any

from ..errors import InputError, get_first_line
from . import raw
from .limits import MAX_UNPACKED_BYTES, MIB, check_byte_limit, check_part_count
from .staging import translate_disk_full_error

_CORRUPTION_ERRORS = (
    tarfile.TarError,
    zipfile.BadZipFile,
    BadGzipFile,
    lzma.LZMAError,
    zlib.error,
    EOFError,
)
_EXTENDED_HEADER_TYPES = (b"x", b"g", b"X", b"L", b"K")  # tar's types for PAX fields and long names
_GZIP_LEVEL = 6  # gzip's default; tarfile's 9 is slower for a negligible gain


@dataclass(frozen=True)
class ArchiveMember:
    """A file of `size` bytes in an archive.

    Call `open_content` while the archive is open. Its result stays valid after the archive closes.
    """

    size: int
    open_content: Callable[[], raw.ByteSource]


def check_unpacked_size(
    path: Path, size: int, remedy: str = "unpack it and pass the unpacked file"
) -> None:
    """Raise `InputError` if the unpacked `size` in bytes exceeds `MAX_UNPACKED_BYTES`."""
    check_byte_limit(path, size, MAX_UNPACKED_BYTES, "an archive's unpacked size", remedy)


def _extract_member(path: Path, open_entry: Callable[[Any], Any], entry: Any) -> raw.ByteSource:
    """Extract `entry` to an unlinked temporary file, which cannot outlive even a killed process."""
    temporary_file = tempfile.TemporaryFile()  # noqa: SIM115 (closed by the finalizer below)
    read = partial(raw.read_byte_range, temporary_file.fileno())
    weakref.finalize(read, temporary_file.close)
    with (
        translate_disk_full_error(f"unpacking {path} in TMPDIR, {tempfile.gettempdir()}"),
        open_entry(entry) as source,
    ):
        shutil.copyfileobj(source, temporary_file, MIB)
        temporary_file.flush()
    return raw.ByteSource(temporary_file.tell(), read)


def _iterate_zip_members(
    path: Path, archive: zipfile.ZipFile
) -> Iterator[tuple[str, ArchiveMember]]:
    entries = archive.infolist()
    check_part_count(path, len(entries), "members")
    check_unpacked_size(path, sum(entry.file_size for entry in entries))

    def open_entry(entry: zipfile.ZipInfo) -> Any:
        try:
            return archive.open(entry.filename)
        except RuntimeError as error:  # encryption, or an unsupported method such as Deflate64
            raise InputError(f"{path} cannot be unpacked here ({error}); unzip it") from error

    for entry in entries:
        if not entry.is_dir():
            yield (
                entry.filename,
                ArchiveMember(entry.file_size, partial(_extract_member, path, open_entry, entry)),
            )


class _BoundedTarInfo(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        # Overrides tarfile's subclass hook, which would read an extended header of any size into
        # memory.
        if self.type in _EXTENDED_HEADER_TYPES and self.size > MIB:
            raise InputError(
                f"{archive.name!s} has a header over the limit of 1 MiB; pack it again"
            )
        return super()._proc_member(archive)  # type: ignore[misc]


def _iterate_tar_members(
    path: Path, archive: tarfile.TarFile
) -> Iterator[tuple[str, ArchiveMember]]:
    is_compressed, unpacked_size = not isinstance(archive.fileobj, BufferedReader), 0
    for member_count, entry in enumerate(archive, 1):
        check_part_count(path, member_count, "members")
        open_content = partial(
            raw.make_file_source(path).slice_range,
            entry.offset_data,
            entry.offset_data + entry.size,
        )
        if is_compressed or entry.issparse():
            # Check now, because advancing to the next member decompresses this one.
            check_unpacked_size(path, unpacked_size := unpacked_size + entry.size)
            open_content = partial(_extract_member, path, archive.extractfile, entry)
        if entry.isfile():
            yield entry.name, ArchiveMember(entry.size, open_content)
    archive.fileobj.read(MIB)  # read past the padding, so that gzip and xz verify their checksums


def _is_apple_double(name: PurePosixPath) -> bool:
    """Return whether `name` is a macOS AppleDouble file, which holds another file's attributes."""
    return name.name.startswith("._") or "__MACOSX" in name.parts


@contextmanager
def open_members(
    path: Path, format_description: str
) -> Iterator[dict[PurePosixPath, ArchiveMember]]:
    """Open a zip or tar archive, and yield its regular files by name.

    A corrupt archive raises an `InputError` that says it is not `format_description`.
    """
    is_zip = path.suffix.lower() == ".zip"
    try:
        with (
            zipfile.ZipFile(path)
            if is_zip
            else tarfile.open(path, tarinfo=_BoundedTarInfo) as archive
        ):
            if isinstance(archive, zipfile.ZipFile):
                members = _iterate_zip_members(path, archive)
            else:
                members = _iterate_tar_members(path, archive)
            normalised_members = (
                (PurePosixPath(name.replace("\\", "/")), member) for name, member in members
            )
            yield {
                name: member for name, member in normalised_members if not _is_apple_double(name)
            }
    except _CORRUPTION_ERRORS as error:
        cause = get_first_line(error).rstrip(":")
        raise InputError(
            f"{path} is truncated or not {format_description} ({cause}); copy it again"
        ) from error


def pack_directory(path: Path, directory: Path, member_name: str) -> None:
    """Archive `directory` as `member_name` in `path`, whose suffix selects the compression."""
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as zip_archive:
            for file in sorted(directory.iterdir()):
                zip_archive.write(file, f"{member_name}/{file.name}")
        return
    options_by_suffix: dict[str, dict[str, Any]] = {
        ".gz": {"mode": "w:gz", "compresslevel": _GZIP_LEVEL},
        ".xz": {"mode": "w:xz"},
    }
    directory.chmod(0o755)
    with tarfile.open(path, **options_by_suffix.get(suffix, {"mode": "w"})) as archive:
        archive.add(directory, member_name)
