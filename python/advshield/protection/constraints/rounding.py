"""Keeping the budget when the output is rounded to integers."""

import numpy as np

from ...files.encodings import Encoding
from ...signals import Samples
from ...signals.power import compute_total_energy

_SLACK = 10 ** (0.03 / 10)
_ROUNDS = 10


def round_within_budget(
    clean: Samples, shielded: Samples, encoding: Encoding, budget: float
) -> Samples:
    """Round `shielded` as `encoding` stores it, at most the energy `budget` from `clean`.

    Rounding adds noise, so the perturbation is reduced by that energy. The result is over
    the budget only if `clean` alone rounds that badly.
    """
    best = encoding.quantise_samples(shielded)
    if compute_total_energy(best - clean) <= budget * _SLACK:
        return best
    perturbation, low, high = shielded - clean, 0.0, 1.0
    best = encoding.quantise_samples(clean)
    for _ in range(_ROUNDS):
        gain = (low + high) / 2
        trial = encoding.quantise_samples(clean + np.float32(gain) * perturbation)
        if (spent := compute_total_energy(trial - clean)) > budget * _SLACK:
            high = gain
            continue
        best, low = trial, gain
        if spent >= budget / _SLACK:
            break
    return best
