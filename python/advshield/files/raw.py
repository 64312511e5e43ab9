"""Raw interleaved I/Q samples, and the byte sources that the other formats' readers share."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..signals import Samples
from .encodings import Encoding
from .recording import Header, Recording


@dataclass(frozen=True)
class ByteSource:
    """`size` bytes on disk. `read(start, stop)` returns a writable copy of a range of them."""

    size: int
    read: Callable[[int, int], bytearray]

    def concatenate_ranges(self, starts: Sequence[int], stops: Sequence[int]) -> "ByteSource":
        """Return the concatenation of the byte ranges `[starts[i], stops[i])`."""
        output_stops = np.cumsum(np.subtract(stops, starts))

        def read(start: int, stop: int) -> bytearray:
            first_index, last_index = output_stops.searchsorted([start, stop - 1], "right")
            parts = []
            for index in range(first_index, min(last_index + 1, len(output_stops))):
                source_offset = stops[index] - int(output_stops[index])
                parts.append(
                    self.read(
                        max(start + source_offset, starts[index]),
                        min(stop + source_offset, stops[index]),
                    )
                )
            return parts[0] if len(parts) == 1 else bytearray().join(parts)

        return ByteSource(int(output_stops[-1]), read)

    def slice_range(self, start: int, stop: int) -> "ByteSource":
        """Return a view of the byte range `[start, stop)`."""
        return ByteSource(
            stop - start,
            lambda read_start, read_stop: self.read(start + read_start, start + read_stop),
        )


def read_byte_range(descriptor: int, start: int, stop: int) -> bytearray:
    """Return bytes `[start, stop)` of the file, or fewer if it ends before `stop`."""
    content, total_count = bytearray(stop - start), 0
    # Linux reads at most 2 GiB per call.
    while byte_count := os.preadv(
        descriptor, [memoryview(content)[total_count:]], start + total_count
    ):
        total_count += byte_count
    return content if total_count == len(content) else content[:total_count]


def make_file_source(path: Path) -> ByteSource:
    """Return a source that reopens `path` for each read: data sets can have thousands of files."""

    def read(start: int, stop: int) -> bytearray:
        with path.open("rb", buffering=0) as file:
            return read_byte_range(file.fileno(), start, stop)

    return ByteSource(path.stat().st_size, read)


def count_whole_samples(path: Path, size: int, encoding: Encoding) -> int:
    """Return the number of samples in `size` bytes.

    Raise `InputError` if they end in a partial sample.
    """
    sample_count, remainder = divmod(size, encoding.bytes_per_sample)
    if remainder:
        raise InputError(
            f"{path} ends {remainder} bytes into a sample of {encoding.bytes_per_sample}; "
            "trim the file, or check its format"
        )
    return sample_count


def make_recording(
    files: tuple[Path, ...], content: ByteSource, header: Header, notes: Sequence[str] = ()
) -> Recording:
    """Return a `Recording` that decodes its samples from `content`."""
    encoding, bytes_per_sample = header.encoding, header.encoding.bytes_per_sample

    def read_range(start: int, stop: int) -> Samples:
        encoded = content.read(start * bytes_per_sample, stop * bytes_per_sample)
        return encoding.decode_samples(
            np.frombuffer(encoded, encoding.component_dtype, len(encoded) // bytes_per_sample * 2)
        )

    return Recording(files, header, read_range, tuple(notes))


def read_file(path: Path, encoding: Encoding) -> Recording:
    """Open a raw file of samples in `encoding`."""
    content = make_file_source(path)
    sample_count = count_whole_samples(path, content.size, encoding)
    return make_recording((path,), content, Header((sample_count,), encoding))


def write_file(path: Path, header: Header, chunks: Iterable[Samples]) -> None:
    """Append `chunks` to `path` in `header.encoding`."""
    with path.open("ab") as file:
        for chunk in chunks:
            file.write(header.encoding.encode_samples(chunk).data)
