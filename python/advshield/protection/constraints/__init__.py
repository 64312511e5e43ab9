"""Projections that hold a perturbation to its budget. They keep no state between calls."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor

from ..modems import Demodulation
from .envelope import Envelope


class Enforced(NamedTuple):
    """A perturbation that keeps its budget, shaped and scaled like `Windows.samples`."""

    samples: Tensor
    loss_db: Tensor | None = None  # (rows,), where that is the budget


class Constraint(ABC):
    """For one batch of windows. Its arguments are shaped like `Windows.frames`."""

    psr: Tensor  # (rows, 1): the most power that a perturbation may have, over the signal's
    envelope: Envelope
    demodulation: Demodulation | None = None  # set if the budget is SNR loss
    clipping_round_count: int  # of clipping to full scale, before the level is lowered instead
    uses_null_space = False  # whether part of the budget goes to the matched filter's null space

    @property
    @abstractmethod
    def min_power(self) -> Tensor:
        """`(rows, 1)`, over the signal's: a weaker perturbation is far under its budget."""

    @abstractmethod
    def project_direction(self, direction: Tensor) -> Tensor:
        """Return the part of `direction` that lies where a perturbation may, at any power."""

    @abstractmethod
    def confine(self, direction: Tensor) -> Tensor:
        """Return `direction`, of any magnitude, within the limits and scaled to the budget."""

    @abstractmethod
    def project_step(self, perturbation: Tensor) -> Tensor:
        """Return `perturbation` within the limits again, after a gradient step."""

    @abstractmethod
    def predict_sent(self, perturbation: Tensor) -> Tensor:
        """Return a differentiable estimate of what is transmitted for a valid `perturbation`."""

    @abstractmethod
    def enforce_budget(self, proposal: Tensor, *, is_clipped: bool = False) -> Enforced:
        """Return `proposal` within the limits. Only one that `is_clipped` may be enlarged."""
