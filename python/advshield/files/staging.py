"""Atomic output: files are written to a temporary directory and renamed when complete."""

import errno
import fcntl
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import InputError


def check_output(path: Path, size: int = 0) -> None:
    """Raise `InputError` unless a regular file of `size` bytes can be written at `path`."""
    if path.is_dir():
        raise InputError(f"{path} is a directory; name a file for the output")
    if not path.parent.is_dir():
        raise InputError(f"the directory {path.parent} does not exist; create it first")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file; name a file for the output")
    disk = shutil.disk_usage(path.parent)
    if disk.total and size > disk.free:  # some network file systems report a total size of 0
        raise InputError(
            f"{path} needs {size / 1e6:,.1f} MB, and its disk has {disk.free / 1e6:,.1f} free; "
            "free some disk space, or write it elsewhere"
        )


@contextmanager
def translate_disk_full_error(description: str | Path) -> Iterator[None]:
    """Convert a disk-full, quota or file-size `OSError` to an `InputError` naming `description`."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise InputError(
            f"there is no disk space for {description} ({error.strerror}); "
            "free some, and run it again"
        ) from error


@contextmanager
def _try_lock(directory: str | Path) -> Iterator[bool]:
    """Try to lock `directory` exclusively, and yield whether that succeeded.

    The kernel releases the lock when its process exits.
    """
    descriptor, is_acquired = os.open(directory, os.O_RDONLY), False
    try:
        with suppress(OSError):  # already locked, or the file system does not support locks
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_acquired = True
        yield is_acquired
    finally:
        os.close(descriptor)


@contextmanager
def stage_output(path: Path, size: int = 0) -> Iterator[Path]:
    """Yield a temporary path with the same name as `path`, on the same file system.

    If the block exits without an exception, that file and any others in its directory are moved to
    the directory of `path`. `size` is the disk space required, in bytes.
    """
    prefix = f".advshield-{zlib.crc32(os.fsencode(path.stem)):08x}-"
    for leftover_directory in path.parent.glob(f"{prefix}*"):
        with suppress(OSError), _try_lock(leftover_directory) as is_stale:
            if is_stale:
                shutil.rmtree(leftover_directory)
    check_output(path, size)
    try:
        temporary_directory = tempfile.TemporaryDirectory(prefix=prefix, dir=path.parent)
    except OSError as error:
        raise InputError(f"nothing can be written in {path.parent} ({error.strerror})") from error
    with translate_disk_full_error(path), temporary_directory as directory, _try_lock(directory):
        yield Path(directory, path.name)
        # Sort by name, so that SigMF metadata appears after its data file.
        for staged_file in sorted(Path(directory).iterdir()):
            if (target := path.parent / staged_file.name).exists():
                shutil.copymode(target, staged_file)
            staged_file.replace(target)
