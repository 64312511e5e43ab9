"""Carlini and Wagner's attack, a baseline of the paper."""

from torch import Tensor

from ...signals.power import scale_to_energy
from .pgd import Pgd

_PENALTY = 0.5  # C&W's λ: the pull back to the signal, over the length of a step


class CarliniWagner(Pgd):
    """The paper's form: PGD, with a step down the gradient of λ·‖δ‖₂ after each sign step."""

    minimum_norm = True

    def compute_penalty_step(self, delta: Tensor, beta: Tensor) -> Tensor:
        return scale_to_energy(delta, 2 * delta.shape[1] * (_PENALTY * beta) ** 2)
