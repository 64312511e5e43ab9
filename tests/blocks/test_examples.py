import json
import re
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from gnuradio import blocks
from gnuradio.advshield import measure
from gnuradio.advshield.blocks.companion.flowgraphs import compile_examples, load_examples
from gnuradio.advshield.signals.modulations import get_scoring_class
from graphs import get_samples, get_tags, run_in_background, wait_until
from matplotlib import image


def run_python(*args, cwd):
    return subprocess.run(
        [sys.executable, *args], cwd=cwd, check=True, capture_output=True, text=True
    ).stdout


@pytest.mark.timeout(480)  # three tables of links, on one thread
def test_demo_reduces_eavesdropper_accuracy(tmp_path):
    report = json.loads(run_python("-m", "gnuradio.advshield", "demo", "--json", cwd=tmp_path))
    assert report["off"]["frames"] == report["on"]["frames"] == 14 * 16
    assert report["off"]["accuracy"] > 0.85
    assert report["on"]["accuracy"] < report["off"]["accuracy"] - 0.2
    assert report["on"]["link"]["accuracy"] < 0.5 < report["off"]["link"]["accuracy"]
    assert report["on"]["link"]["bit_error_rate"] < 1e-3
    assert (report["max_loss_db"], report["psr_db"], report["paper"]["psr_db"]) == (3, None, -20)
    assert list(report["links"]) == ["BPSK", "QPSK", "16QAM", "GFSK", "OFDM"]
    for name, link in report["links"].items():
        assert link["measured_loss_db"] <= 3.3, name
    for name, link in report["stated"]["links"].items():
        off, on = (link["eavesdroppers"]["resnet18"][state]["accuracy"] for state in ("off", "on"))
        assert off > 0.9, name
        assert on < off - 0.2, name
        assert link["measured_loss_db"] <= 3.5, name
    assert image.imread(tmp_path / "demo.png").std() > 0.05


def test_loopback_runs_as_script(fork_server, tmp_path):
    (script,) = compile_examples(tmp_path, "loopback")
    output = fork_server.run_python(
        script, "--shield-on", "0", "--channel-kind", "rician", cwd=tmp_path
    )
    assert float(re.search(r"accuracy: ([\d.]+)%", output)[1]) > 75


def get_budget(graph):
    return graph.shield.engine.budget.max_loss_db, graph.shield.engine.budget.psr_db


def test_examples_accept_either_budget():
    for example in load_examples("loopback", "link"):
        assert get_budget(example()) == (3, None)
        create_graph = partial(example, method="feedforward")  # it has the shortest warm-up
        assert get_budget(create_graph(max_loss_db="1.5")) == (1.5, None)
        assert get_budget(create_graph(psr_db=0)) == (None, 0)
        assert get_budget(create_graph(max_loss_db="2", psr_db="-16")) == (2, -16)
        assert get_budget(example(method="dc-pgd")) == (None, -20)


def test_link_runs_as_script(fork_server, tmp_path):
    (script,) = compile_examples(tmp_path, "link")

    def measure_bit_error_rate(*args):
        output = fork_server.run_python(
            script, "--snr-db", "11.2", "--method", "feedforward", *args, cwd=tmp_path
        )
        return float(re.search(r"bit error rate: (\S+)", output)[1])

    clean_error_rate = measure_bit_error_rate("--shield-on", "0")
    assert 5e-4 < clean_error_rate < 2e-3  # theory has 5e-4 at this SNR
    # At this error rate, 0.5 dB is a factor of 1.7.
    assert measure_bit_error_rate("--transparent", "1", "--psr-db=-16") < 1.5 * clean_error_rate


def test_remote_shield_preserves_tags_and_budget():
    with socket.socket() as first_socket, socket.socket() as second_socket:
        ports = [
            probe.bind(("127.0.0.1", 0)) or probe.getsockname()[1]
            for probe in (first_socket, second_socket)
        ]
    clean, shielded = (f"tcp://127.0.0.1:{port}" for port in ports)
    addresses = {"clean_address": clean, "shielded_address": shielded}
    radio_host, shield_host = load_examples("remote_radio", "remote_shield")
    radio, remote = radio_host(**addresses), shield_host(method="feedforward", **addresses)
    sent, received = blocks.vector_sink_c(), blocks.vector_sink_c()
    for block, sink in ((radio.source, sent), (radio.pace, received)):
        radio.connect(block, sink)
    with run_in_background(remote, radio):
        wait_until(lambda: min(sent.nitems_read(0), received.nitems_read(0)) >= 50000)
    assert get_tags(received)[:3] == get_tags(sent)[:3]
    costs = measure(*(get_samples(sink)[:50000] for sink in (sent, received)))
    assert 2 < costs.loss_db < 3.2


def test_replay_reads_sigmf(advshield, tmp_path):
    advshield("generate", "a.sigmf-meta", "--modulation", "BPSK", "--sps", 4, "--samples", 8192)
    command = ("-m", "gnuradio.advshield", "example", "replay_eavesdropper")
    assert "{'BPSK': 8}" in run_python(*command, "--recording", "a.sigmf-meta", cwd=tmp_path)


def test_gui_shows_reduced_accuracy_and_low_error_rate(fork_server, tmp_path, monkeypatch):
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    output = fork_server.run_python(Path(__file__).with_name("drive_gui.py"), cwd=tmp_path)
    results = json.loads(output.splitlines()[-1])
    assert set(results["links"]) == {"QPSK", "16QAM", "GFSK"}
    for name, link in results["links"].items():
        assert get_scoring_class(link["detected_modulation"]) == get_scoring_class(name)
        accuracy_text = link["eavesdropper"]["Accuracy"]
        off, on = map(
            int, re.fullmatch(r"Shield off (\d+)%, Shield on (\d+)%", accuracy_text).groups()
        )
        assert off > 80 > 30 > on, name
        assert link["bit_error_rate"] < 2e-4, name
        assert 1 < float(link["shield"]["SNR loss"].split()[0]) <= 3, name
    assert results["max_loss_db"] == 6
    width, height = results["window"]["size"]
    assert width <= 1366
    assert height <= 768 - 100  # allows for a desktop panel and a title bar
    assert results["window"]["scroll_range"] == [0, 0]
