"""The default budget lowers a held-out classifier's accuracy on GNU Radio's stock links."""

import numpy as np
import pytest
from gnuradio.advshield import load_model, protect
from gnuradio.advshield.blocks.links.stock_links import create_stock_link
from gnuradio.advshield.evaluation.accuracy import match_labels
from gnuradio.advshield.signals.band_tracker import measure_band
from reference_signals import simulate_interception

COHERENT_RECEIVER = {"detector": "coherent", "loop_bw": 0.01}


@pytest.mark.both_precisions
@pytest.mark.parametrize(
    ("name", "sps", "receiver"),
    [
        ("BPSK", 4, COHERENT_RECEIVER),
        ("QPSK", 4, COHERENT_RECEIVER),
        ("GFSK", 2, {"detector": "noncoherent", "amplifier": "linear"}),
        ("OFDM", 4, {}),
    ],
    ids=str,
)
def test_feedforward_hides_better_than_equal_loss_noise(name, sps, receiver):
    clean = create_stock_link(name, sps=sps, byte_count=16384).clean[1000 : 1000 + 25 * 1024]
    held_out_model, bandwidth = load_model("cldnn"), measure_band(clean).add_guard_band().width

    def measure_accuracy(sent):
        return np.mean(
            match_labels(held_out_model.names(simulate_interception(sent, bandwidth)), name)
        )

    clean_accuracy, shielded_accuracy = (
        measure_accuracy(clean),
        measure_accuracy(protect(clean, method="feedforward", **receiver)),
    )
    assert clean_accuracy > 0.8
    assert shielded_accuracy <= 0.2 * clean_accuracy
    assert (
        shielded_accuracy
        < measure_accuracy(protect(clean, method="noise", max_loss_db=3, **receiver)) - 0.3
    )
