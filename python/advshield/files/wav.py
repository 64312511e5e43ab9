"""Reader and writer for stereo WAV files, with I in the left channel and Q in the right."""

import io
import struct
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import soundfile

from ..errors import InputError
from ..signals import Samples
from . import raw, riff
from .encodings import Encoding
from .recording import Header, Recording, describe_length_mismatch

_SUBTYPES = {  # libsndfile's names
    Encoding("i", 8): "PCM_U8",  # WAV's zero level is 128, so the levels equal those of int8
    Encoding("i", 16): "PCM_16",
    Encoding("i", 24): "PCM_24",
    Encoding("i", 32): "PCM_32",
    Encoding("f", 32): "FLOAT",
    Encoding("f", 64): "DOUBLE",
}
_FORMAT_TAGS = {"i": 1, "f": 3}
_EXTENSIBLE_TAG = 0xFFFE
_FMT_STRUCT = "HHIIHH"  # tag, channels, sample rate, byte rate, bytes per sample, bits
# These chunks hold sizes, peaks or a hash of the input's samples, so they must not be copied to an
# output.
_FILE_SPECIFIC_CHUNK_IDS = (b"ds64", b"PEAK", b"levl", b"MD5 ")


def supports_encoding(encoding: Encoding) -> bool:
    """Return whether WAV has a subtype for `encoding`."""
    return encoding in _SUBTYPES


def _parse_fmt_chunk(path: Path, wave: riff.WaveFile) -> tuple[Encoding, int]:
    """Return the encoding and the sample rate in Hz from the `fmt ` chunk."""
    fmt = dict(wave.chunks).get(b"fmt ", b"")
    try:
        tag, channel_count, samp_rate, _, _, bits = struct.unpack_from(
            wave.byte_order + _FMT_STRUCT, fmt
        )
        if tag == _EXTENSIBLE_TAG:
            (tag,) = struct.unpack_from(f"{wave.byte_order}I", fmt, 24)
    except struct.error as error:
        raise InputError(f"{path} is damaged or is not a WAV file; check its format") from error
    kind = next((kind for kind, kind_tag in _FORMAT_TAGS.items() if kind_tag == tag), "")
    encoding = Encoding(kind, -(-bits // 8) * 8)
    if channel_count != 2 or not supports_encoding(encoding):
        subtype = _SUBTYPES.get(encoding, f"{bits}-bit format {tag}")
        raise InputError(
            f"{path} has {channel_count} channel(s) of {subtype}; I/Q needs two, of PCM or float"
        )
    return encoding, samp_rate


def read_file(path: Path) -> Recording:
    """Open a WAV or RF64 file.

    libsndfile is used only for decoding, because it would stop at the size in a stale header.
    """
    wave = riff.parse_wave(path, raw.make_file_source(path))
    encoding, samp_rate = _parse_fmt_chunk(path, wave)
    bytes_per_sample = encoding.bytes_per_sample
    if wave.is_finalised:
        raw.count_whole_samples(path, wave.samples.size, encoding)
    sample_count = wave.samples.size // bytes_per_sample

    def read_range(start: int, stop: int) -> Samples:
        components, _ = soundfile.read(
            io.BytesIO(wave.samples.read(start * bytes_per_sample, stop * bytes_per_sample)),
            dtype="float32",
            samplerate=1,
            channels=2,
            format="RAW",
            subtype=_SUBTYPES[encoding],
            endian="BIG" if wave.byte_order == ">" else "LITTLE",
        )
        return components.view("c8")[:, 0]

    retained_chunks = tuple(
        chunk for chunk in wave.chunks if chunk[0] not in _FILE_SPECIFIC_CHUNK_IDS
    )
    header = Header((sample_count,), encoding, samp_rate or None, wav_chunks=retained_chunks)
    return Recording(
        (path,),
        header,
        read_range,
        describe_length_mismatch(path, wave.declared_size // bytes_per_sample, sample_count),
    )


def _encode_samples(samples: Samples, encoding: Encoding) -> bytes:
    components = encoding.quantise_samples(samples).view(np.float32).reshape(-1, 2)
    # libsndfile scales floats by 32767 on writing but by 32768 on reading. Integer input is written
    # exactly.
    if encoding.kind == "i":
        components = np.minimum(components.astype(float) * 2**31, 2**31 - 1).astype(np.int32)
    soundfile.write(buffer := io.BytesIO(), components, 1, _SUBTYPES[encoding], "LITTLE", "RAW")
    return buffer.getvalue()


def write_file(path: Path, header: Header, chunks: Iterable[Samples]) -> None:
    """Write a WAV file, or RF64 above 4 GiB, including the chunks in `header.wav_chunks`."""
    if header.samp_rate is None or not 1 <= header.samp_rate < 2**31:
        raise InputError("a WAV file needs a sample rate from 1 Hz to 2 GHz; give --samp-rate")
    encoding, rate, bytes_per_sample = (
        header.encoding,
        round(header.samp_rate),
        header.encoding.bytes_per_sample,
    )
    fields = (
        _FORMAT_TAGS[encoding.kind],
        2,
        rate,
        min(rate * bytes_per_sample, 2**32 - 1),
        bytes_per_sample,
        encoding.bits,
    )
    updated_chunks = {
        b"fmt ": struct.pack(f"<{_FMT_STRUCT}", *fields),
        b"fact": struct.pack("<I", min(header.length, 2**32 - 1)),
    }
    required_ids = (b"fmt ", b"fact", b"data") if encoding.kind == "f" else (b"fmt ", b"data")
    input_chunks = header.wav_chunks or tuple((chunk_id, b"") for chunk_id in required_ids)
    layout = [
        (chunk_id, updated_chunks.get(chunk_id, content)) for chunk_id, content in input_chunks
    ]
    leading_bytes, trailing_bytes = riff.build_header_and_trailer(
        layout, header.length * bytes_per_sample, header.length
    )
    with path.open("wb") as file:
        file.write(leading_bytes)
        file.writelines(_encode_samples(chunk, encoding) for chunk in chunks)
        file.write(trailing_bytes)
