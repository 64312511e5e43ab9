"""WAV files from recorders: with stale sizes, above 4 GiB, or with extra chunks."""

import os
import struct
from pathlib import Path

import numpy as np
import pytest
import soundfile
from gnuradio.advshield import InputError
from gnuradio.advshield.files import riff
from gnuradio.advshield.files.formats import open_recording, resolve_format, write_recording

INT16 = np.random.default_rng(0).integers(-4000, 4000, 6000).astype("<i2")
PCM, CLEAN = INT16.tobytes(), (INT16 / 32768).view(complex)
pytestmark = pytest.mark.usefixtures("advshield")  # changes to a temporary directory


def pack_chunk(name, content, size=None):
    size = len(content) if size is None else size
    return struct.pack("<4sI", name, size) + content + bytes(len(content) % 2)


FMT = pack_chunk(b"fmt ", struct.pack("<HHIIHH", 1, 2, 48000, 192000, 4, 16))
AUXI, LIST = (
    pack_chunk(b"auxi", bytes(range(67))),
    pack_chunk(b"LIST", b"INFO" + pack_chunk(b"ICMT", b"hi")),
)


def save_wav(declared_size=None, leading_bytes=b"", trailing_bytes=b"", magic=b"RIFF"):
    body = (
        b"WAVE"
        + leading_bytes
        + FMT
        + AUXI
        + pack_chunk(b"data", PCM, declared_size)
        + trailing_bytes
    )
    Path("a.wav").write_bytes(magic + struct.pack("<I", len(body)) + body)
    return "a.wav"


@pytest.mark.parametrize("trailing_bytes", [b"", LIST + AUXI], ids=["bare", "chunks follow"])
@pytest.mark.parametrize("declared_size", [0, 4096, 4097, 20000, 0x7FFFFFFF, 0xFFFFFFFF])
def test_wrong_data_size_yields_all_samples_and_note(caplog, declared_size, trailing_bytes):
    np.testing.assert_array_equal(
        open_recording(save_wav(declared_size, trailing_bytes=trailing_bytes)).read(), CLEAN
    )
    assert f"states {declared_size // 4:,} samples; the 3,000" in caplog.text


@pytest.mark.parametrize(
    "trailing_bytes",
    [
        b"",
        LIST,
        pack_chunk(b"mine", b"odd"),
        pack_chunk(b"mine", b"odd")[:-1],
        LIST[:-5],
        b"TAG" + bytes(125),
    ],
    ids=["nothing", "known", "unknown", "unpadded", "truncated", "ID3v1"],
)
def test_trailing_chunks_are_not_read_as_samples(caplog, trailing_bytes):
    np.testing.assert_array_equal(
        open_recording(save_wav(trailing_bytes=trailing_bytes)).read(), CLEAN
    )
    assert not caplog.text


@pytest.mark.parametrize("pad", [b"", b" ", b"\xff"])
def test_odd_chunk_with_wrong_padding_is_skipped(pad):
    leading_bytes = pack_chunk(b"mine", b"odd")[:-1] + pad
    np.testing.assert_array_equal(
        open_recording(save_wav(leading_bytes=leading_bytes)).read(), CLEAN
    )


@pytest.mark.parametrize("declared_size", [0, 4096, len(PCM)])
def test_rf64_yields_all_samples(declared_size):
    ds64 = pack_chunk(b"ds64", struct.pack("<QQQI", 0, declared_size, 0, 0))
    recording = open_recording(save_wav(0xFFFFFFFF, ds64, magic=b"RF64"))
    np.testing.assert_array_equal(recording.read(), CLEAN)
    assert bool(recording.notes) == (declared_size != len(PCM))


def test_unfinalised_file_drops_partial_sample():
    np.testing.assert_array_equal(open_recording(save_wav(0, trailing_bytes=b"\1\2")).read(), CLEAN)


@pytest.mark.parametrize("trailing_bytes", [b"", pack_chunk(b"mine", bytes(100))])
def test_data_size_wrapped_at_4_gib_is_recovered(trailing_bytes):
    with Path(save_wav(2 * len(PCM))).open("r+b") as file:
        file.seek(1 << 32, os.SEEK_END)  # a sparse region, which uses no disk space
        file.write(PCM + trailing_bytes)
    recording = open_recording("a.wav")
    assert recording.header.length == (1 << 30) + 6000
    np.testing.assert_array_equal(recording.read((1 << 30) + 3000), CLEAN)


def test_libsndfile_reads_written_rf64_header():
    sample_count = (1 << 30) + 5
    leading_bytes, _ = riff.build_header_and_trailer(
        [(b"fmt ", FMT[8:]), (b"data", b"")], 4 * sample_count, sample_count
    )
    Path("a.wav").write_bytes(leading_bytes)
    os.truncate("a.wav", len(leading_bytes) + 4 * sample_count)
    info = soundfile.info("a.wav")
    assert (info.format, info.frames) == ("RF64", sample_count)


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
@pytest.mark.parametrize(
    ("container", "endian"), [("WAV", "FILE"), ("WAV", "BIG"), ("WAVEX", "FILE"), ("RF64", "FILE")]
)
def test_round_trip_matches_libsndfile(subtype, container, endian):
    soundfile.write("a.wav", INT16.reshape(-1, 2), 48000, subtype, endian, container)
    expected = soundfile.read("a.wav", dtype="float32")[0]
    recording, output_path = open_recording("a.wav"), Path("b.wav")
    np.testing.assert_array_equal(recording.read(7, 99), expected.view("c8")[7:99, 0])
    assert not recording.notes
    write_recording(
        output_path, resolve_format(output_path), recording.header, recording.iterate_chunks()
    )
    np.testing.assert_array_equal(soundfile.read(output_path, dtype="float32")[0], expected)
    assert soundfile.info(output_path).subtype == subtype
    assert b"PEAK" not in output_path.read_bytes()[:200]


def test_protect_changes_only_samples(advshield):
    advshield("protect", save_wav(trailing_bytes=LIST), "b.wav", "--method", "noise", "--psr", -20)
    clean, shielded = Path("a.wav").read_bytes(), Path("b.wav").read_bytes()
    start, stop = clean.index(PCM), -len(LIST)
    assert (shielded[:start], shielded[stop:]) == (clean[:start], LIST)
    assert len(shielded) == len(clean)
    assert shielded != clean


@pytest.mark.parametrize(
    ("trailing_bytes", "cause"),
    [
        (pack_chunk(b"data", PCM), "more than one run"),
        (pack_chunk(b"RIFF", b"WAVE" + FMT + pack_chunk(b"data", PCM)), "more than one run"),
        (pack_chunk(b"JUNK", b"") * 2000, "1024 chunks"),
    ],
    ids=["second data chunk", "joined with cat", "many chunks"],
)
def test_extra_data_or_too_many_chunks_is_rejected(trailing_bytes, cause):
    with pytest.raises(InputError, match=cause):
        open_recording(save_wav(trailing_bytes=trailing_bytes))
