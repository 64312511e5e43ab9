"""Limits on the resources that an input file can demand, and their checks. See docs/limits.md."""

from collections.abc import Collection
from pathlib import Path

from ..errors import InputError

MIB = 1 << 20
# Also limits the total size of an ONNX model's intermediate tensors for one frame.
MAX_MODEL_BYTES = 1024 * MIB
MAX_CHECKPOINT_BYTES = 2048 * MIB
MAX_METADATA_BYTES = 64 * MIB
MAX_UNPACKED_BYTES = 4096 * MIB  # of a compressed archive, which unpacks to a temporary file
MAX_PART_COUNT = 1024  # an archive's members, or a WAV file's chunks
MAX_INTERFACE_BYTES = 1 * MIB
MAX_PROFILE_BYTES = 4 * MIB
# A pickle loads entirely, into twice its size; RadioML 2016.10a is 612 MiB.
MAX_PICKLE_BYTES = 700 * MIB
MAX_CSV_ROW_BYTES = 16 * MIB
MAX_HDF5_CHUNK_BYTES = 256 * MIB
MAX_DATASET_FRAMES = 1 << 25  # RadioML 2018.01A has 2.6 million
MAX_ANNOTATIONS = 400_000  # keeps a label log within MAX_METADATA_BYTES
MAX_CAPTURES = 100_000  # of a File Meta Sink recording
MAX_CLASSES = 1024
MAX_NAME_LEN = 200
MAX_WIDTH = 256


def check_byte_limit(
    name: str | Path, size: int, limit: int, description: str, remedy: str
) -> None:
    """Raise `InputError` if `size` exceeds `limit`, both in bytes."""
    if size > limit:
        raise InputError(
            f"{name} is over the limit of {limit // MIB} MiB for {description}; {remedy}"
        )


def check_part_count(name: str | Path, count: int, description: str) -> None:
    """Raise `InputError` if `count` exceeds `MAX_PART_COUNT`. Even empty parts cost time."""
    if count > MAX_PART_COUNT:
        raise InputError(
            f"{name} is over the limit of {MAX_PART_COUNT} {description}; save it with fewer"
        )


def check_frame_count(name: str | Path, count: int) -> None:
    """Raise `InputError` if `count` exceeds `MAX_DATASET_FRAMES`. Call before allocating labels."""
    if count > MAX_DATASET_FRAMES:
        raise InputError(f"{name} is over the limit of {MAX_DATASET_FRAMES:,} frames; split it")


def check_classes(name: str | Path, classes: Collection[str]) -> None:
    """Raise `InputError` for too many `classes`, or a name that is too long or not printable.

    Class names are written to tables, plots and terminals, which may interpret control characters.
    """
    if len(classes) > MAX_CLASSES:
        raise InputError(f"{name} is over the limit of {MAX_CLASSES} classes; merge some")
    for label in classes:
        if len(label) > MAX_NAME_LEN or not (label.strip() and label.isprintable()):
            raise InputError(
                f"{name} has the class {label[:30]!r}, which is not printable text of up to "
                f"{MAX_NAME_LEN} characters; rename it"
            )
