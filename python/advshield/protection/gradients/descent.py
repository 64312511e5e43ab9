"""The one descent loop. A method supplies its start, loss, step and projection."""

from collections.abc import Callable

import torch
from torch import Tensor

from ...signals.power import compute_frame_energy, scale_to_energy

_MOMENTUM = 0.9


def run_descent(
    start: Tensor,
    steps: int,
    loss: Callable[[Tensor, int], Tensor | None],
    step: Callable[[Tensor, int], Tensor],
    project: Callable[[Tensor], Tensor] = lambda perturbation: perturbation,
) -> Tensor:
    """Return the perturbation after `steps` steps from `start` that raise the classifier's loss.

    Perturbations, gradients and steps are `(frames, samples)`. `loss(perturbation, t)` gives
    `(frames,)`, or `None` to stop early, and `step(gradient, t)` the step to take.
    """
    perturbation = start
    for t in range(steps):
        # Grad mode is per thread, and a block's thread is not the one that built it.
        with torch.enable_grad():
            point = perturbation.detach().requires_grad_()
            if (losses := loss(point, t)) is None:
                break
            (gradient,) = torch.autograd.grad(losses.sum(), point)
        moved = project(perturbation + step(gradient, t))
        # In a band of one or two bins, sign steps can cancel in every sample at once.
        perturbation = torch.where(compute_frame_energy(moved) == 0, perturbation, moved)
    return perturbation


class MomentumStep:
    """An L2 step along a running mean of gradients. Its length falls from `size` towards zero.

    `confine` makes any direction an allowed perturbation, whose length is the unit of `size`.
    """

    def __init__(self, confine: Callable[[Tensor], Tensor], steps: int, size: float) -> None:
        self._confine, self._steps, self._size = confine, steps, size
        self._mean: Tensor | None = None

    def __call__(self, gradient: Tensor, t: int) -> Tensor:
        direction = self._confine(gradient)
        mean = direction if self._mean is None else direction + _MOMENTUM * self._mean
        self._mean = scale_to_energy(mean, compute_frame_energy(direction))
        return self._mean * (self._size * (1 - t / self._steps))
