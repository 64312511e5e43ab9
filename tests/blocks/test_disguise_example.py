import json
from pathlib import Path


def test_disguised_qpsk_classifies_as_16qam_and_decodes(fork_server, tmp_path, monkeypatch):
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    script = Path(__file__).with_name("drive_disguise.py")
    output = fork_server.run_python(script, cwd=tmp_path)
    results = json.loads(output.splitlines()[-1])
    assert (results["off"]["label"], results["on"]["label"]) == ("QPSK", "16QAM")
    assert results["off"]["inner_level_fraction"] < 0.01
    assert 0.45 < results["on"]["inner_level_fraction"] < 0.55  # 16QAM has 0.5
    assert results["on"]["bit_error_rate"] < 2e-4
    width, height = results["window"]["size"]
    assert width <= 1366
    assert height <= 768 - 100  # allows for a desktop panel and a title bar
    assert results["window"]["scroll_range"] == [0, 0]
