"""Interoperability of the readers and writers with NumPy, SciPy and the sigmf package."""

import hashlib
import json
import tarfile

import numpy as np
import pytest
import sigmf
from gnuradio.advshield import InputError
from gnuradio.advshield.files.formats import FORMATS, open_recording
from reference_signals import compute_psr_db, generate_signal
from scipy.io import wavfile

CLEAN = generate_signal("16QAM", 3000)
COMPONENTS = CLEAN.view(np.float32)
INT16 = (COMPONENTS * 32768).round().astype("<i2")
FAST_OPTIONS = ("--steps", 1, "--psr", -20)


def save_sigmf(stem, components=INT16, datatype="ci16_le", captures=({},), **fields):
    components.tofile(f"{stem}.sigmf-data")
    metadata = {
        "global": {"core:datatype": datatype, "core:version": "1.2.0", "core:author": "Zoë"}
        | {f"core:{key}": value for key, value in fields.items()},
        "captures": [
            {"core:sample_start": 0, "core:frequency": 9e8} | capture for capture in captures
        ],
        "annotations": [{"core:sample_start": 5, "core:sample_count": 9, "core:label": "=1+1"}],
    }
    stem.with_suffix(".sigmf-meta").write_text(
        json.dumps(metadata, ensure_ascii=False), "utf-8-sig"
    )
    return metadata


@pytest.mark.parametrize(
    ("extensions", "dtype", "scale", "zero_level"),
    [
        ("cf32 fc32 cfile c64 complex CF32", "<f4", 1, 0),
        ("cs16 ci16 sc16 complex32s", "<i2", 32768, 0),
        ("cs8 ci8 complex16s", "i1", 128, 0),
        ("cu8 complex16u Cu8", "u1", 127.5, 127.5),
    ],
)
def test_protect_raw_keeps_encoding(advshield, tmp_path, extensions, dtype, scale, zero_level):
    stored = (COMPONENTS if scale == 1 else (COMPONENTS * scale + zero_level).round()).astype(dtype)
    clean = ((stored.astype(float) - zero_level) / scale).view(complex)
    for extension in extensions.split():
        stored.tofile(path := tmp_path / f"in.{extension}")
        np.testing.assert_allclose(open_recording(path).read(), clean, atol=1e-7)
    report = advshield("protect", path, "out.dat", *FAST_OPTIONS)
    shielded = ((np.fromfile("out.dat", dtype).astype(float) - zero_level) / scale).view(complex)
    assert -21 < compute_psr_db(clean, shielded) < -19.8
    assert report["psr_db"] == pytest.approx(compute_psr_db(clean, shielded), abs=0.01)


@pytest.mark.parametrize(
    ("dtype", "scale", "zero_level"), [("<i2", 32768, 0), ("u1", 128, 128), ("<f4", 1, 0)]
)
@pytest.mark.filterwarnings("ignore:Chunk")
def test_protect_wav_keeps_encoding(advshield, dtype, scale, zero_level):
    stored = (COMPONENTS if scale == 1 else (COMPONENTS * scale + zero_level).round()).astype(dtype)
    wavfile.write("in.WAV", 44100, stored.reshape(-1, 2))
    report = advshield("protect", "in.WAV", "out.wav", "--samp-rate", 1e6, *FAST_OPTIONS)
    rate, written = wavfile.read("out.wav")
    assert (rate, written.dtype) == (1e6, stored.dtype)
    clean, shielded = (
        (x.ravel().astype(float) - zero_level).view(complex) for x in (stored, written)
    )
    assert -21 < compute_psr_db(clean, shielded) < -19.8
    assert report["psr_db"] == pytest.approx(compute_psr_db(clean, shielded), abs=0.01)
    assert report["band"]["bandwidth"] == pytest.approx(600e3, rel=0.15)


@pytest.mark.parametrize(
    "array",
    [
        CLEAN,
        CLEAN.astype(">c16"),
        CLEAN.reshape(3, -1) * np.float32([[1], [1e-3], [1]]),
        np.asfortranarray(CLEAN.reshape(2, -1)),
    ],
    ids=["stream", "double", "frames", "fortran"],
)
def test_protect_npy_keeps_shape_and_per_row_psr(advshield, array):
    np.save("in.npy", array)
    advshield("protect", "in.npy", "out.npy", *FAST_OPTIONS)
    shielded = np.load("out.npy")
    assert (shielded.shape, shielded.dtype) == (array.shape, array.dtype)
    np.testing.assert_allclose(compute_psr_db(array, shielded), -20.2, atol=0.4)


@pytest.mark.parametrize("name", ["in", "in.sigmf-meta", "in.sigmf-data", "in.sigmf"])
@pytest.mark.parametrize("output_name", ["out.sigmf-meta", "out.sigmf"])
def test_protect_sigmf_keeps_metadata(advshield, tmp_path, name, output_name):
    sha512 = hashlib.sha512(INT16).hexdigest()
    metadata = save_sigmf(tmp_path / "in", sample_rate=48000, sha512=sha512)
    with tarfile.open("in.sigmf", "w") as archive:
        for suffix in ("meta", "data"):
            archive.add(f"in.sigmf-{suffix}", f"in/in.sigmf-{suffix}")
    advshield("protect", name, output_name, *FAST_OPTIONS)
    written = sigmf.fromfile(output_name)  # fromfile verifies the hash
    written.validate()
    assert written.get_annotations() == metadata["annotations"]
    assert written.get_captures() == metadata["captures"]
    assert (written.author, written.sample_rate, written.datatype) == ("Zoë", 48000, "ci16_le")
    assert compute_psr_db(CLEAN, written.read_samples()) == pytest.approx(-20, abs=0.4)


@pytest.mark.filterwarnings("error")  # the validator only warns of an undeclared extension
@pytest.mark.parametrize("output_name", ["out.sigmf-meta", "out.sigmf"])
def test_protect_invalid_sigmf_writes_valid_metadata_without_loss(advshield, tmp_path, output_name):
    capture = {"core:datetime": 20240101, "lab:antenna": "whip"}
    metadata = save_sigmf(tmp_path / "in", captures=[capture], version="1.0", extensions={"a": "b"})
    metadata["annotations"].append({"core:sample_start": 0, "core:comment": None})
    (tmp_path / "in.sigmf-meta").write_text(json.dumps(metadata))
    advshield("protect", "in", output_name, *FAST_OPTIONS)
    written = sigmf.fromfile(output_name)
    written.validate()
    assert written.get_global_field("advshield:not_valid") == {"core:extensions": {"a": "b"}}
    (capture,) = written.get_captures()
    assert capture["advshield:not_valid"] == {"core:datetime": 20240101}
    assert capture["lab:antenna"] == "whip"
    assert [annotation["core:sample_start"] for annotation in written.get_annotations()] == [0, 5]


def test_big_endian_sigmf_with_header_is_read(tmp_path):
    components = np.concatenate([np.zeros(3), COMPONENTS, np.zeros(1)]).astype(">f8")
    save_sigmf(
        tmp_path / "in", components, "cf64_be", [{"core:header_bytes": 24}], trailing_bytes=8
    )
    np.testing.assert_array_equal(open_recording(tmp_path / "in").read(), CLEAN)


@pytest.mark.parametrize("extension", [file_format.extensions[0] for file_format in FORMATS])
def test_every_format_converts_to_and_from_cf32(advshield, extension):
    advshield("generate", f"a.{extension}", "--samples", 2000, "--level", -12)
    advshield("protect", f"a.{extension}", "b.cf32", *FAST_OPTIONS)
    advshield("protect", "b.cf32", f"c.{extension}", "--samp-rate", 1e5, *FAST_OPTIONS)
    generated_samples, first_output, second_output = (
        open_recording(name).read() for name in (f"a.{extension}", "b.cf32", f"c.{extension}")
    )
    assert (
        compute_psr_db(
            generate_signal("QPSK", 2000, amplitude=10 ** (-12 / 20)), generated_samples + 1e-9
        )
        < -35
    )
    assert compute_psr_db(generated_samples, first_output) == pytest.approx(-20, abs=0.5)
    assert compute_psr_db(first_output, second_output) == pytest.approx(-20, abs=0.5)


@pytest.mark.parametrize(
    ("name", "write_input", "cause"),
    [
        ("a.cf32", lambda path: None, "does not exist"),
        ("a.cf32", lambda path: path.mkdir(), "not a regular file"),
        ("a.cf32", lambda path: path.touch(), "empty"),
        ("a.cf32", lambda path: path.write_bytes(CLEAN.tobytes()[:-3]), "5 bytes into a sample"),
        ("a.dat", CLEAN.tofile, "--format"),
        ("a.cf32", np.where(np.arange(3000) == 1234, np.nan, CLEAN).tofile, "sample 1234"),
        ("a.wav", CLEAN.tofile, "not a WAV"),
        ("a.wav", lambda path: wavfile.write(path, 8000, INT16), "1 channel"),
        ("a.wav", lambda path: wavfile.write(path, 8000, INT16[:0].reshape(0, 2)), "no samples"),
        ("a.cs16", lambda path: wavfile.write(path, 8000, INT16.reshape(-1, 2)), "--format wav"),
        ("a.cf32.gz", CLEAN.tofile, "unpack it"),
        ("a.npy", lambda path: np.save(path, COMPONENTS), "float32"),
        ("a.npy", lambda path: np.save(path, np.array([{}])), "not an array of numbers"),
        ("a.sigmf", CLEAN.tofile, "not valid SigMF"),
        ("a.sigmf-data", CLEAN.tofile, "a.sigmf-meta does not exist"),
        ("a.sigmf-meta", lambda path: path.write_text("{"), "is not JSON"),
        ("a", lambda path: save_sigmf(path, sample_rate="n/a"), "sample rate in a"),
        ("a", lambda path: save_sigmf(path, datatype="rf32_le"), "not I/Q"),
        ("a", lambda path: save_sigmf(path, num_channels=2), "2 channels"),
        ("a", lambda path: save_sigmf(path, INT16[:-1]), "into a sample"),
        ("a", lambda path: save_sigmf(path, sample_rate=-1), "sample rate"),
    ],
)
def test_invalid_file_is_rejected(run_failing_command, tmp_path, name, write_input, cause):
    write_input(tmp_path / name)
    assert cause in run_failing_command("protect", name, "out.cf32", *FAST_OPTIONS)
    assert cause in run_failing_command("classify", name)


def test_npy_with_trailing_arrays_adds_note(tmp_path):
    with (tmp_path / "a.npy").open("wb") as file:
        np.save(file, CLEAN)
        np.save(file, CLEAN)
    (note,) = open_recording(tmp_path / "a.npy").notes
    assert "24,128 more bytes" in note


@pytest.mark.parametrize("name", ["a.wav", "a.npy"])
def test_file_truncated_within_sample_is_rejected(advshield, tmp_path, name):
    advshield("generate", name, "--samples", 2000)
    (path := tmp_path / name).write_bytes(path.read_bytes()[:-3])
    with pytest.raises(InputError, match=r"into a sample|truncated"):
        open_recording(path)
