"""The Link Probe's receiver and profile parameters."""

import numpy as np
import pytest
from gnuradio import advshield, blocks, gr
from gnuradio.advshield.signals.modulations import Modulator, Waveform

SAMPLE_COUNT = 16384


def measure_probe_loss_db(clean, shielded, **parameters):
    graph, probe = gr.top_block(), advshield.link_probe(interval=SAMPLE_COUNT, **parameters)
    for port, samples in enumerate((clean, shielded)):
        graph.connect(blocks.vector_source_c(samples), (probe, port))
    graph.run()
    return probe.costs.loss_db


def test_loss_is_for_specified_receiver():
    receiver = {"detector": "coherent", "loop_bw": 0.005}
    clean = Modulator(Waveform("QPSK", 4, "rrc")).take(SAMPLE_COUNT)[0] * np.float32(0.2)
    shielded = advshield.protect(clean, method="feedforward", seed=0, **receiver)
    assert 1.5 < measure_probe_loss_db(clean, shielded, **receiver) < 3.1
    assert measure_probe_loss_db(clean, shielded) > 4  # a differential detector loses more


def test_invalid_profile_is_refused_at_construction(tmp_path):
    with pytest.raises(advshield.InputError, match=r"missing\.json"):
        advshield.link_probe(profile=tmp_path / "missing.json")
