"""SigMF files from other programs: compressed, with capture headers, or truncated."""

import gzip
import hashlib
import io
import json
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import sigmf
from gnuradio.advshield import InputError
from gnuradio.advshield.files.datasets.layouts import open_dataset
from gnuradio.advshield.files.formats import SIGMF, open_recording, write_recording
from gnuradio.advshield.files.recording import Header
from reference_signals import compute_psr_db, generate_signal

CLEAN = generate_signal("QPSK", 3000)
DATA = CLEAN.tobytes()
COMPRESSED_NAMES = ["a.sigmf.gz", "a.sigmf.xz", "a.sigmf.zip"]
FILE_NAMES = ["a.sigmf-meta", "a.sigmf", *COMPRESSED_NAMES]
pytestmark = pytest.mark.usefixtures("advshield")  # changes to a temporary directory


def save_sigmf(name, data=DATA, captures=({"sample_start": 0},), extra_members=(), **fields):
    def add_core_prefix(entry):
        return {f"core:{key}": value for key, value in entry.items()}

    fields = {"datatype": "cf32_le", "sha512": hashlib.sha512(data).hexdigest().upper()} | fields
    label = add_core_prefix({"sample_start": 0, "sample_count": 3000, "label": "QPSK"})
    meta = {
        "global": add_core_prefix(fields),
        "captures": list(map(add_core_prefix, captures)),
        "annotations": [label],
    }
    files = {fields.get("dataset", "a.sigmf-data"): data, "a.sigmf-meta": json.dumps(meta).encode()}
    members = dict.fromkeys(extra_members, b"\0\5\x16\7") | {
        f"a/{file_name}": content_bytes for file_name, content_bytes in files.items()
    }
    if name.endswith("meta"):
        for file, content in files.items():
            Path(file).write_bytes(content)
    elif name.endswith("zip"):
        with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
            for member, content in members.items():
                archive.writestr(member, content)
    else:
        with tarfile.open(name, f"w:{name.partition('.sigmf.')[2]}") as archive:
            for member, content in members.items():
                (entry := tarfile.TarInfo(member)).size = len(content)
                archive.addfile(entry, io.BytesIO(content))
    return name


@pytest.mark.parametrize("name", COMPRESSED_NAMES)
def test_compressed_archive_round_trips_with_sigmf_package(advshield, name):
    sigmf.fromarray(CLEAN).tofile(name)
    np.testing.assert_array_equal(open_recording(name).read(), CLEAN)
    advshield("protect", name, output_name := f"out.{name}", "--method", "noise", "--psr", -20)
    assert (
        Path(output_name).read_bytes()[:2]
        == {"gz": b"\x1f\x8b", "xz": b"\xfd7", "ip": b"PK"}[name[-2:]]
    )
    assert compute_psr_db(CLEAN, sigmf.fromfile(output_name).read_samples()) == pytest.approx(
        -20, abs=1
    )


def test_directory_of_compressed_archives_opens_as_dataset():
    for name in COMPRESSED_NAMES:
        Path(save_sigmf(name)).rename(name.upper())
    assert len(open_dataset(".", 1000).labels) == 9


@pytest.mark.parametrize("name", FILE_NAMES[1:])
def test_apple_double_members_are_ignored(name):
    extra_members = ["._a", "a/._a.sigmf-meta", "a/._a.sigmf-data", "__MACOSX/a/._a.sigmf-meta"]
    np.testing.assert_array_equal(
        open_recording(save_sigmf(name, extra_members=extra_members)).read(), CLEAN
    )


@pytest.mark.parametrize("name", FILE_NAMES)
@pytest.mark.parametrize("offset", [0, 50000])
def test_header_and_trailing_bytes_are_skipped(name, offset):
    data = b"h" * 13 + DATA[:8000] + b"h" * 5 + DATA[8000:] + b"t" * 7
    captures = [
        {"sample_start": offset, "header_bytes": 13},
        {"sample_start": offset + 400},
        {"sample_start": offset + 1000, "header_bytes": 5},
    ]
    save_sigmf(name, data, captures, trailing_bytes=7, offset=offset, dataset="a.bin")
    recording = open_recording(name)
    np.testing.assert_array_equal(recording.read(), CLEAN)
    assert not recording.notes


@pytest.mark.parametrize("name", FILE_NAMES)
@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"sha512": "0" * 128}, "does not match the hash"),
        ({"trailing_bytes": -8}, "core:trailing_bytes is -8"),
        ({"trailing_bytes": 10**6}, "too short for"),
    ],
)
def test_inconsistent_metadata_is_rejected(name, fields, cause):
    with pytest.raises(InputError, match=cause):
        open_recording(save_sigmf(name, **fields))


def test_data_shorter_than_annotations_adds_note(caplog):
    open_recording(save_sigmf("a.sigmf-meta", DATA[:8000], sha512=None))
    assert "holds 1,000 samples where its metadata describes 3,000" in caplog.text


@pytest.mark.parametrize("name", FILE_NAMES[1:])
def test_truncated_archive_is_rejected(name):
    content = Path(save_sigmf(name)).read_bytes()
    Path(name).write_bytes(content[: len(content) // 2])
    with pytest.raises(InputError, match="truncated"):
        open_recording(name)


def test_wrong_gzip_checksum_is_rejected():
    content = Path(save_sigmf("a.sigmf.gz", sha512=None)).read_bytes()
    Path("a.sigmf.gz").write_bytes(content[:-8] + bytes(4) + content[-4:])
    with pytest.raises(InputError, match="CRC"):
        open_recording("a.sigmf.gz")


@pytest.mark.parametrize(
    ("extra_members", "cause"),
    [(["b/b.sigmf-meta"], "2 recordings"), (list(map(str, range(1100))), "1024 members")],
)
@pytest.mark.parametrize("name", ["a.sigmf.gz", "a.sigmf.zip"])
def test_archive_with_extra_members_is_rejected(name, extra_members, cause):
    with pytest.raises(InputError, match=cause):
        open_recording(save_sigmf(name, extra_members=extra_members))


@pytest.mark.parametrize(
    ("member_type", "cause"), [(tarfile.REGTYPE, "4096 MiB"), (tarfile.XHDTYPE, "limit of 1 MiB")]
)
def test_tar_member_over_limit_is_rejected_from_header(member_type, cause):
    entry = tarfile.TarInfo("a.sigmf-data")
    entry.size, entry.type = 5 << 30, member_type
    Path("a.sigmf.gz").write_bytes(gzip.compress(entry.tobuf() + bytes(10240)))
    with pytest.raises(InputError, match=cause):
        open_recording("a.sigmf.gz")


def test_zip_member_over_limit_is_rejected_from_header():
    with zipfile.ZipFile("a.sigmf.zip", "w") as archive:
        archive.writestr("a.sigmf-data", b"")
        archive.infolist()[0].file_size = 5 << 30
    with pytest.raises(InputError, match="4096 MiB"):
        open_recording("a.sigmf.zip")


@pytest.mark.parametrize(
    ("name", "length", "cause"),
    [("a.sigmf.xz", 1 << 29, "4096 MiB"), ("a.cf32.gz", 1, "would not be compressed")],
)
def test_unreadable_compressed_output_is_rejected(name, length, cause):
    with pytest.raises(InputError, match=cause):
        write_recording(Path(name), SIGMF, Header((length,)), [])
    assert not list(Path().iterdir())
