"""Windows of the stream as a method's input, with the constraint on its output."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..errors import ModelError
from ..signals.band import Band
from ..signals.power import compute_frame_energy
from .constraints import Constraint
from .constraints.loss import UNUSABLE_MODEL, LossConstraint
from .constraints.power import PowerConstraint
from .framing.windows import Windows
from .modems import Demodulation
from .profile import WaveformModel
from .settings import Budget

_COVERED_FRACTION = 0.98  # a stated band that holds this much of the waveform's changes nothing


def covers_band(stated: Band, occupied: Band) -> bool:
    """Return whether the `stated` band contains the `occupied` band."""
    return bool(
        stated.compute_centre_distance(occupied.centre) + _COVERED_FRACTION * occupied.width / 2
        <= stated.width / 2
    )


class Batch:
    """Windows that share a waveform and a framing, whose first row fills `band` around `carrier`.

    `frames` holds them at unit power and at the working rate; where they overlap, also at 0 Hz and
    with tapered ends. The attribute `band` is the signal's band in that form. `is_steady` is
    `(rows,)`: whether a window holds the waveform and nothing else. `table_perturbation` is the
    feed-forward tables' output, where there are any.
    """

    def __init__(
        self,
        windows: Windows,
        waveform: WaveformModel,
        modulations: Sequence[str | None],
        budget: Budget,
        band: Band,
        carrier: float,
        is_steady: Tensor,
        demodulation: Demodulation | None = None,
    ) -> None:
        self.windows, self.framing, self.waveform = windows, windows.framing, waveform
        self.modulations, self.budget, self.carrier = modulations, budget, carrier
        self.demodulation = demodulation
        self.table_perturbation: Tensor | None = None
        is_covered = budget.band and covers_band(budget.band, band)
        stated = budget.band and self._to_working_rate(budget.band)
        self.band = (
            stated if stated and not (is_covered and demodulation) else self._to_working_rate(band)
        )
        self.constraint: Constraint
        if demodulation and budget.uses_symbol_offsets:
            self.constraint = LossConstraint(
                demodulation, budget, None if is_covered else stated, is_steady
            )
        else:
            has_lines = bool(demodulation and demodulation.modem.profile.has_spectral_lines)
            is_single = torch.zeros_like(is_steady) if has_lines else is_steady
            self.constraint = PowerConstraint(
                windows, waveform, modulations, budget, (self.band, stated), is_single
            )

    def _to_working_rate(self, band: Band) -> Band:
        ratio, centre = self.framing.ratio, (band.centre - self.carrier + 0.5) % 1 - 0.5
        if ratio == 1 or band.gaps:
            return Band(min(band.width * ratio, 1), centre * ratio, band.gaps)
        low, high = np.clip((centre + np.array([-0.5, 0.5]) * band.width) * ratio, -0.5, 0.5)
        return Band(float(high - low), float(low + high) / 2)

    @property
    def frames(self) -> Tensor:
        """`(rows, samples)`"""
        return self.windows.frames

    def check_direction(self, direction: Tensor) -> Tensor:
        """Return `direction`. Raise `ModelError` if it is zero in a row that holds a signal."""
        if ((compute_frame_energy(direction) == 0) & (compute_frame_energy(self.frames) > 1)).any():
            raise ModelError(UNUSABLE_MODEL)
        return direction

    def confine(self, direction: Tensor) -> Tensor:
        """Return `direction`, shaped like `frames`, within the mask and scaled to the budget."""
        return self.constraint.confine(self.check_direction(direction))

    def fill_budget(self, direction: Tensor) -> Tensor:
        """Return a proposal along `direction` that the engine maps to the result of `confine`."""
        if self.constraint.demodulation:
            return self.confine(direction)
        scale = compute_frame_energy(self.frames) / compute_frame_energy(
            self.check_direction(direction)
        ).clamp_min(1e-30)
        return direction * (scale / self.constraint.envelope.duty_cycle).sqrt()
