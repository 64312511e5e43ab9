"""Reading of recordings written by GNU Radio's File Meta Sink."""

import json
import os
from pathlib import Path

import numpy as np
import pmt
import pytest
import sigmf
from gnuradio import blocks, gr
from gnuradio.advshield import InputError
from gnuradio.advshield.files.formats import open_recording
from graphs import create_tag
from reference_signals import compute_psr_db, generate_signal

CLEAN = generate_signal("QPSK", 3000)
FREQUENCY_TAG = create_tag(300, "rx_freq", 9e8)
pytestmark = pytest.mark.usefixtures("advshield")  # changes to a temporary directory


def record_items(name, detached=False, items=CLEAN, tags=(FREQUENCY_TAG,)):
    """Record `items` and return the open sink. A segment starts at a tag and every 1001 items."""
    is_complex = items.dtype.kind == "c"
    source = blocks.vector_source_c if is_complex else blocks.vector_source_s
    item_type = blocks.GR_FILE_FLOAT if is_complex else blocks.GR_FILE_SHORT
    sink = blocks.file_meta_sink(
        items.itemsize, name, 1e6, 1, item_type, is_complex, 1001, pmt.make_dict(), detached
    )
    sink.set_unbuffered(True)
    graph = gr.top_block()
    graph.connect(source(items.tolist(), False, 1, list(tags)), sink)
    graph.run()
    return sink


@pytest.mark.parametrize("detached", [False, True])
@pytest.mark.parametrize("name", ["a.cf32", "a.dat", "a", "a.cs16", "a.wav"])
def test_recording_is_read_with_any_extension(name, detached):
    record_items(name, detached).close()
    recording = open_recording(name)
    np.testing.assert_array_equal(recording.read(), CLEAN)
    np.testing.assert_array_equal(recording.read(299, 1302), CLEAN[299:1302])
    assert (recording.header.samp_rate, recording.notes) == (1e6, ())


def test_recording_opens_by_detached_header_path():
    record_items("a.dat", detached=True).close()
    np.testing.assert_array_equal(open_recording("a.dat.hdr").read(), CLEAN)


def test_unclosed_recording_yields_all_samples():
    sink = record_items("a.dat")
    Path("killed.dat").write_bytes(Path("a.dat").read_bytes())
    sink.close()
    np.testing.assert_array_equal(open_recording("killed.dat").read(), CLEAN)


@pytest.mark.parametrize("detached", [False, True])
def test_truncated_recording_adds_note(caplog, detached):
    record_items("a.dat", detached).close()
    os.truncate("a.dat", Path("a.dat").stat().st_size - 800)
    np.testing.assert_array_equal(open_recording("a.dat").read(), CLEAN[:-100])
    assert "states 3,000 samples; the 2,900" in caplog.text


def test_missing_segment_header_is_rejected():
    record_items("a.dat").close()
    content = Path("a.dat").read_bytes()
    Path("a.dat").write_bytes(content[:1000] + content[1800:])
    with pytest.raises(InputError, match="File Meta Sink header"):
        open_recording("a.dat")


def test_sample_rate_change_adds_note():
    record_items("a.dat", tags=[create_tag(300, "rx_rate", 2e6)]).close()
    recording = open_recording("a.dat")
    assert recording.header.samp_rate is None
    assert "sample rate changes" in recording.notes[0]


def test_real_items_require_explicit_format():
    components = np.arange(-3000, 3000, dtype=np.int16)
    record_items("a.dat", items=components).close()
    with pytest.raises(InputError, match="File Meta Sink's real 16-bit"):
        open_recording("a.dat")
    expected = (components / 32768).view(complex)
    np.testing.assert_array_equal(open_recording("a.dat", "cs16").read(), expected)


def test_protect_writes_raw_samples(advshield):
    record_items("a.dat").close()
    advshield("protect", "a.dat", "b.dat", "--method", "noise", "--psr", -20)
    assert compute_psr_db(CLEAN, np.fromfile("b.dat", np.complex64)) == pytest.approx(-20, abs=1)


def create_time_tag(offset, seconds, fraction):
    tag = create_tag(offset, "rx_time")
    tag.value = pmt.make_tuple(pmt.from_uint64(seconds), pmt.from_double(fraction))
    return tag


def build_capture(sample_start, frequency, seconds):
    time = f"2023-11-14T22:13:{seconds:012.9f}Z"
    return {"core:sample_start": sample_start, "core:frequency": frequency, "core:datetime": time}


@pytest.mark.parametrize("detached", [False, True])
def test_frequency_and_time_are_kept_in_sigmf_output(advshield, detached):
    tags = [
        create_time_tag(0, 1_700_000_000, 0.25),
        create_tag(0, "rx_rate", 1e6),
        create_tag(0, "rx_freq", 915e6),
        create_tag(1500, "rx_freq", 2_400_000_000),  # a retune, as an integer
        create_tag(1700, "other", 1.0),
        create_time_tag(2800, 1_700_000_003, 0.000000125),  # an overflow
    ]
    record_items("a.dat", detached, tags=tags).close()
    advshield("protect", "a.dat", "b.sigmf-meta", "--method", "noise")
    sigmf.sigmffile.fromfile("b.sigmf-meta").validate()
    assert json.loads(Path("b.sigmf-meta").read_text())["captures"] == [
        build_capture(0, 915e6, 20.25),
        build_capture(1500, 2.4e9, 20.2515),
        build_capture(2800, 2.4e9, 23.000000125),
    ]


@pytest.mark.parametrize("is_closed", [False, True])
def test_recording_without_time_tags_has_no_datetime(is_closed):
    sink = record_items("a.dat", tags=[create_tag(2900, "rx_freq", 9e8)])
    if is_closed:
        sink.close()
    assert open_recording("a.dat").header.sigmf["captures"] == [
        {"core:sample_start": 0},
        {"core:sample_start": 2900, "core:frequency": 9e8},
    ]
