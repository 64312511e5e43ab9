"""The Muon optimiser: momentum with orthogonalised updates, which needs fewer steps than Adam.

`torch.optim.Muon` rejects convolution kernels, and uses bfloat16 even on a CPU that emulates it,
where a training step is then ten times slower.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from ..models.device import get_fastest_dtype

_MOMENTUM = 0.95
_WEIGHT_DECAY = 0.05


def orthogonalise_matrix(matrix: Tensor) -> Tensor:
    """Return `matrix` with its singular values near 1, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise_matrix(matrix.T).T
    x = (matrix / matrix.norm().clamp_min(1e-12)).to(get_fastest_dtype(matrix.device))
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Muon(torch.optim.Optimizer):
    """Muon with updates scaled to the RMS of AdamW's at the same learning rate."""

    def __init__(self, weights: Iterable[Tensor]) -> None:
        super().__init__([{"params": list(weights)}], {"lr": 0.0})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for weight in group["params"]:
            gradient = weight.grad.flatten(1)
            momentum = self.state[weight].setdefault("mean", torch.zeros_like(gradient))
            update = orthogonalise_matrix(
                gradient.lerp(momentum.lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)
            )
            step_size = 0.2 * group["lr"] * max(update.shape) ** 0.5
            weight.mul_(1 - group["lr"] * _WEIGHT_DECAY).sub_(
                update.reshape(weight.shape), alpha=step_size
            )
