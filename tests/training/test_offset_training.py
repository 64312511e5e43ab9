import numpy as np
import pytest
import torch
from gnuradio.advshield.training.offsets import compute_budget_penalty
from gnuradio.advshield.training.profiled_signals import analyse_transmission
from reference_signals import generate_signal


@pytest.mark.parametrize(
    ("modulation", "loss_db", "is_penalised"),
    [("8PSK", 2.0, True), ("8PSK", 7.0, False), ("64PSK", 7.0, False), ("16QAM", 7.0, True)],
)
def test_excess_loss_is_not_penalised_for_shared_offsets(modulation, loss_db, is_penalised):
    """Offsets that cost 16PSK 3 dB cost 8PSK 7 dB, so a penalty would expose 16PSK."""
    transmission = analyse_transmission(generate_signal(modulation, 16384), modulation)
    demodulation = transmission.demodulate_windows(
        "linear", np.random.default_rng(0), torch.device("cpu")
    )
    loss = torch.tensor(loss_db, requires_grad=True)
    compute_budget_penalty(demodulation, loss, 3.0).backward()
    assert (loss.grad > 0) == is_penalised
