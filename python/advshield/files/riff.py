"""Chunks of RIFF, RIFX and RF64 files, tolerating the wrong sizes that recorders may leave."""

import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from .limits import MAX_METADATA_BYTES, MAX_PART_COUNT, MIB, check_byte_limit, check_part_count
from .raw import ByteSource

Chunk = tuple[bytes, bytes]  # (chunk_id, content)
MAGIC = re.compile(rb"(RIFF|RIFX|RF64|BW64)....WAVE", re.DOTALL)
_SIZE_MODULUS = 1 << 32
_SIZE_IN_DS64 = _SIZE_MODULUS - 1
_MIN_PLACEHOLDER_SIZE = 0x7FFF0000  # writers that cannot seek declare a size of about 2 or 4 GiB
_CHUNK_ID_PATTERN = re.compile(rb"[ -~]{4}")
# Sample data can match any chunk ID, so only these IDs are accepted at an offset that no valid size
# points to.
_KNOWN_CHUNK_IDS = re.compile(rb"LIST|auxi|id3 |ID3 |bext|iXML|axml|cue |smpl|PEAK|JUNK|_PMX")
_TAIL_SEARCH_BYTES = MIB
_ID3V1_BYTES = 128


@dataclass(frozen=True)
class WaveFile:
    """A parsed WAV file. `chunks` are in file order; the `data` chunk's content is in `samples`.

    `declared_size` is the data size in the header, in bytes. `is_finalised` is whether the writer
    updated that size before it exited.
    """

    byte_order: str
    chunks: tuple[Chunk, ...]
    samples: ByteSource
    declared_size: int
    is_finalised: bool


@dataclass(frozen=True)
class _ChunkParser:
    path: Path
    file: ByteSource
    byte_order: str

    def read_chunk_header(self, offset: int) -> tuple[bytes, int]:
        """Return the ID and size of the chunk at `offset`, or `(b"", 0)` if there is none."""
        header = bytes(self.file.read(offset, offset + 8))
        if len(header) < 8 or not _CHUNK_ID_PATTERN.match(header):
            return b"", 0
        return struct.unpack(f"{self.byte_order}4sI", header)

    def is_end_of_chunks(self, offset: int) -> bool:
        """Return whether `offset` is at the end of the file, or at an appended ID3 tag."""
        magic, remaining_size = self.file.read(offset, offset + 4), self.file.size - offset
        is_id3v1 = magic[:3] == b"TAG" and remaining_size == _ID3V1_BYTES
        return remaining_size == 0 or is_id3v1 or magic in (b"ID3\x02", b"ID3\x03", b"ID3\x04")

    def scan_chunks(self, offset: int) -> tuple[list[tuple[bytes, int, int]], int]:
        """Return the complete chunks from `offset` up to any `data` chunk, and their end offset.

        Each chunk is `(chunk_id, start, stop)`, with the byte range of its content.
        """
        chunk_ranges: list[tuple[bytes, int, int]] = []
        while len(chunk_ranges) <= MAX_PART_COUNT:
            chunk_id, size = self.read_chunk_header(offset)
            if chunk_id in (b"", b"data", b"RIFF") or offset + 8 + size > self.file.size:
                break
            chunk_ranges.append((chunk_id, offset + 8, offset + 8 + size))
            offset += 8 + size
            # The pad byte after an odd-sized chunk may have any value, and some writers omit it.
            if size % 2 and (pad := self.file.read(offset, offset + 1)) and not pad.isalpha():
                offset += 1
        check_part_count(self.path, len(chunk_ranges), "chunks")
        return chunk_ranges, offset

    def find_data_end(self, start: int, declared_size: int) -> int:
        """Return the offset at which valid chunks follow the samples, or else the file size."""
        for stop in range(start + declared_size, self.file.size + 1, _SIZE_MODULUS):
            chunk_ranges, end = self.scan_chunks(stop)
            if self.read_chunk_header(end)[0] in (b"data", b"RIFF"):
                raise InputError(f"{self.path} holds more than one run of samples; split it")
            next_id = chunk_ranges[0][0] if chunk_ranges else self.read_chunk_header(stop)[0]
            if self.is_end_of_chunks(end) or _KNOWN_CHUNK_IDS.match(next_id):
                return stop
        tail_start = max(start, self.file.size - _TAIL_SEARCH_BYTES)
        matches = _KNOWN_CHUNK_IDS.finditer(self.file.read(tail_start, self.file.size))
        stops = (
            tail_start + match.start()
            for match, _ in zip(matches, range(MAX_PART_COUNT), strict=False)
        )
        return next(
            (offset for offset in stops if self.is_end_of_chunks(self.scan_chunks(offset)[1])),
            self.file.size,
        )


def parse_wave(path: Path, file: ByteSource) -> WaveFile:
    """Locate the metadata chunks and the sample data of a WAV file."""
    magic = MAGIC.match(file.read(0, 12))
    parser = _ChunkParser(path, file, ">" if magic and magic[1] == b"RIFX" else "<")
    leading_chunks, offset = parser.scan_chunks(12) if magic else ([], 0)
    chunk_id, declared_size = parser.read_chunk_header(offset)
    if not magic or chunk_id != b"data":
        raise InputError(f"{path} is damaged or is not a WAV file; check its format")
    if declared_size == _SIZE_IN_DS64 and leading_chunks and leading_chunks[0][0] == b"ds64":
        declared_size = int.from_bytes(
            file.read(leading_chunks[0][1] + 8, leading_chunks[0][1] + 16), "little"
        )
    start = offset + 8
    stop = parser.find_data_end(start, declared_size)
    chunk_ranges = [*leading_chunks, (b"data", 0, 0), *parser.scan_chunks(stop)[0]]
    metadata_size = sum(chunk_stop - chunk_start for _, chunk_start, chunk_stop in chunk_ranges)
    check_byte_limit(
        path, metadata_size, MAX_METADATA_BYTES, "metadata", "remove the largest chunks"
    )
    chunks = tuple(
        (chunk_id, bytes(file.read(chunk_start, chunk_stop)))
        for chunk_id, chunk_start, chunk_stop in chunk_ranges
    )
    is_finalised = (
        stop - start - declared_size
    ) % _SIZE_MODULUS == 0 or stop - start < declared_size < _MIN_PLACEHOLDER_SIZE
    return WaveFile(
        parser.byte_order, chunks, file.slice_range(start, stop), declared_size, is_finalised
    )


def _pack_chunks(chunks: Sequence[Chunk]) -> bytes:
    return b"".join(
        struct.pack("<4sI", chunk_id, len(content)) + content + bytes(len(content) % 2)
        for chunk_id, content in chunks
    )


def build_header_and_trailer(
    chunks: Sequence[Chunk], data_size: int, sample_count: int
) -> tuple[bytes, bytes]:
    """Return the bytes that precede and follow `data_size` bytes of samples; RF64 above 4 GiB."""
    data_index = [chunk_id for chunk_id, _ in chunks].index(b"data")
    leading_bytes, trailing_bytes = (
        _pack_chunks(chunks[:data_index]),
        _pack_chunks(chunks[data_index + 1 :]),
    )
    riff_size, magic = 12 + len(leading_bytes) + data_size + len(trailing_bytes), b"RIFF"
    if riff_size >= _SIZE_IN_DS64:
        ds64 = struct.Struct("<QQQI")
        leading_bytes = (
            _pack_chunks(
                [(b"ds64", ds64.pack(riff_size + 8 + ds64.size, data_size, sample_count, 0))]
            )
            + leading_bytes
        )
        riff_size, data_size, magic = _SIZE_IN_DS64, _SIZE_IN_DS64, b"RF64"
    header = struct.pack("<4sI4s", magic, riff_size, b"WAVE")
    return header + leading_bytes + struct.pack("<4sI", b"data", data_size), trailing_bytes
