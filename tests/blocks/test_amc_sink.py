import csv

import numpy as np
import pytest
import sigmf
from gnuradio import advshield, blocks, gr
from graphs import create_source, create_tag, get_messages
from reference_signals import generate_noise, generate_signal, shift_frequency


def run_amc_sink(samples, tags=(), **settings):
    graph, sink, store = gr.top_block(), advshield.amc_sink(**settings), blocks.message_debug()
    graph.connect(create_source(samples, tags), sink)
    graph.msg_connect(sink, "labels", store, "store")
    graph.run()
    return sink, get_messages(store)


def classify_samples(samples, **settings):
    return [message["label"] for message in run_amc_sink(samples, **settings)[1]]


def test_noise_and_squelched_frames_are_labelled_no_signal():
    assert set(classify_samples(generate_noise(20480) + np.complex64(2))) == {"no signal"}
    signals = [generate_signal(name, 1024) for name in ("OFDM", "2FSK", "256QAM", "AM-DSB", "FM")]
    assert "no signal" not in classify_samples(
        np.concatenate(signals) + np.float32(0.06) * generate_noise(5120)
    )
    assert classify_samples(
        np.concatenate(
            [generate_signal("BPSK", 1024, amplitude=amplitude) for amplitude in (0.2, 0.002)]
        ),
        squelch_db=-40,
    ) == ["BPSK", "no signal"]


def test_average_and_min_confidence_apply(resnet):
    samples = generate_signal("128QAM", 8192) + np.float32(0.05) * generate_noise(8192)
    mean = resnet.probabilities(samples.reshape(8, -1))[-4:].mean(0)
    last = run_amc_sink(samples, average=4)[1][-1]
    assert last["confidence"] == pytest.approx(mean.max().item(), abs=0.03)
    assert set(classify_samples(samples, min_confidence=0.95)) == {"unknown"}


@pytest.mark.parametrize("sps", [8, 64])
def test_tuning_ignores_dc_spike(sps):
    samples = shift_frequency(
        generate_signal("BPSK", 2048 * sps, sps=sps, pulse="rrc"), -0.3
    ) + np.complex64(0.2)
    samples += np.float32(0.02) * generate_noise(len(samples))
    assert set(classify_samples(samples, tune=True)[1:]) == {"BPSK"}


def test_framing_restarts_after_overflow():
    times = [(0, (100, 0.0)), (2500, (101, 0.5))]
    time_tags = [create_tag(offset, "rx_time", time) for offset, time in times]
    _, messages = run_amc_sink(generate_signal(sample_count=5000), time_tags, samp_rate=1024)
    assert [(message["offset"], message["time"]) for message in messages] == [
        (0, 100),
        (1024, 101),
        (2500, 101.5),
        (3524, 102.5),
    ]


def test_tally_is_logged_on_stop(capfd):
    run_amc_sink(generate_signal("BPSK", 2048), modulation="BPSK")
    assert "2 frames: BPSK 100%; accuracy 100.0%" in "".join(capfd.readouterr())


def test_rx_rate_tag_sets_time_base():
    _, messages = run_amc_sink(
        generate_signal(sample_count=2048),
        [create_tag(0, "rx_time", (9, 0.0)), create_tag(0, "rx_rate", 512.0)],
    )
    assert [message["time"] for message in messages] == [9, 11]


def test_sigmf_log_offsets_continue_after_restart(tmp_path):
    graph, sink = gr.top_block(), advshield.amc_sink(log=tmp_path / "log.sigmf-meta")
    graph.connect(source := create_source(generate_signal("BPSK", 2048)), sink)
    graph.run()
    source.set_data(generate_signal("FM", 1024).tolist())
    graph.run()
    log = sigmf.fromfile(tmp_path / "log.sigmf-meta")
    log.validate()
    assert [annotation["core:sample_start"] for annotation in log.get_annotations()] == [0, 2048]


def test_shield_states_are_scored_and_logged_separately(tmp_path):
    samples = np.concatenate([generate_signal("BPSK", 3072), generate_signal("FM", 2048)])
    tags = [
        create_tag(0, "shield", False),
        create_tag(3072, "shield", True),
        create_tag(4096, "modulation", "=1+1"),
    ]
    tags.append(create_tag(0, "modulation", "BPSK"))
    sink, messages = run_amc_sink(samples, tags, log=tmp_path / "log.csv")
    assert (sink.accuracy(False), sink.accuracy(True), sink.accuracy()) == (1, 0, 0.6)
    assert [message["accuracy"] for message in messages] == [1, 1, 1, 0, 0]
    rows = list(csv.DictReader((tmp_path / "log.csv").read_text().splitlines()))
    assert [(row["label"], row["truth"]) for row in rows[2::2]] == [
        ("BPSK", "BPSK"),
        ("FM", "'=1+1"),
    ]
    samples.tofile(tmp_path / "log.sigmf-data")
    run_amc_sink(samples, log=tmp_path / "log.sigmf-meta")
    log = sigmf.fromfile(tmp_path / "log.sigmf-meta")
    log.validate()
    assert [(n["core:sample_count"], n["core:label"]) for n in log.get_annotations()] == [
        (3072, "BPSK"),
        (2048, "FM"),
    ]
    with pytest.raises(advshield.InputError, match="exists"):
        advshield.amc_sink(log=tmp_path / "log.sigmf-meta")


def test_tuning_tracks_carrier_change():
    samples = np.concatenate(
        [
            shift_frequency(generate_signal("BPSK", 40960, sps=4), frequency)
            for frequency in (0.25, -0.25)
        ]
    )
    assert classify_samples(samples, tune=True).count("BPSK") >= 76


def test_partly_silent_frames_are_skipped():
    assert set(classify_samples(np.tile(np.pad(generate_signal("BPSK", 3000), (0, 3000)), 4))) == {
        "BPSK"
    }


def test_input_buffer_size_persists_after_restart():
    graph, sink = gr.top_block(), advshield.amc_sink(tune=True)
    source, counts = create_source(generate_signal("BPSK", 65536, sps=64)), []
    graph.connect(source, sink)
    for _ in range(2):
        source.rewind()
        graph.run()
        counts.append(sink.tally.pair_counts.total())
    assert counts[1] >= counts[0] + 3


def test_unrelated_csv_is_rejected_as_log(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n1,2")
    with pytest.raises(advshield.InputError, match="other than a log"):
        advshield.amc_sink(log=tmp_path / "a.csv")
