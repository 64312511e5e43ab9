"""Totals of what an engine has detected, and of its perturbation power and SNR loss."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..signals.power import compute_ratio_db
from .constellation import Array
from .profile import WaveformModel

_MAX_WAVEFORM_COUNT = 256  # a stream may run for ever
_MAX_PASSED_FRACTION = 0.9  # pilots, guard carriers and zero stuffing stay below it


@dataclass
class Totals:
    """Sums over the released frames. The difference of two covers the time between them."""

    airtime: float = 0.0  # samples inside bursts
    undetected_airtime: float = 0.0
    passed: float = 0.0  # the undetected airtime that is a symbol stream's pilots and zeros
    mixed: float = 0.0  # the airtime in which a frame also held a second signal
    under_budget: float = 0.0  # the airtime that got far less than its budget
    capped: float = 0.0  # the airtime in which the EVM limit is below the stated PSR
    refused: float = 0.0  # the airtime in which zeros were sent in place of a disguise
    modelled: float = 0.0  # the airtime whose loss is known
    weighted_loss: float = 0.0  # that airtime, times the loss in dB
    signal: float = 0.0  # the energy of the input
    spent: float = 0.0  # the energy of the perturbation

    def __sub__(self, earlier: "Totals") -> "Totals":
        return Totals(*(now - vars(earlier)[name] for name, now in vars(self).items()))

    @property
    def psr_db(self) -> float:
        """The perturbation's power over the signal's."""
        return compute_ratio_db(self.spent, self.signal)

    @property
    def loss_db(self) -> float | None:
        """The mean SNR loss; `None` unless the receiver is modelled for most of the airtime."""
        is_known = self.modelled > (self.airtime - self.passed) / 2
        return max(self.weighted_loss / self.modelled, 0.0) if is_known else None

    @property
    def undetected_fraction(self) -> float:
        """The fraction of the airtime with no verified waveform."""
        return self.undetected_airtime / (self.airtime or 1)

    @property
    def is_mostly_passed(self) -> bool:
        """Whether nearly all values of a symbol stream were no point of its constellation."""
        return self.passed > _MAX_PASSED_FRACTION * self.airtime


class Meter:
    """Keeps the `totals`, the input's peak, and the airtime of each waveform."""

    def __init__(self) -> None:
        self.input_peak, self.totals = 0.0, Totals()
        self.airtime_by_waveform: Counter[WaveformModel] = Counter()

    def copy_totals(self) -> Totals:
        """Return the totals so far."""
        return replace(self.totals)

    def add_input(
        self, waveform: WaveformModel, lengths: Array, energies: Array, peak: float
    ) -> None:
        """Count clean frames by their `(rows,)` `lengths` and `energies`."""
        airtime, energy = float(lengths.sum()), float(energies.sum())
        self.input_peak = max(self.input_peak, peak)
        self.totals.airtime += airtime
        self.totals.undetected_airtime += 0.0 if waveform.name else airtime
        self.totals.signal += energy
        self.airtime_by_waveform[waveform] += airtime  # type: ignore[assignment]
        if len(self.airtime_by_waveform) > _MAX_WAVEFORM_COUNT:
            del self.airtime_by_waveform[self.airtime_by_waveform.most_common()[-1][0]]

    def add_passed(self, count: int) -> None:
        """Count values of a symbol stream that are no data symbols, as undetected airtime."""
        self.totals.airtime += count
        self.totals.undetected_airtime += count
        self.totals.passed += count

    def add_output(
        self, lengths: Array, spent: Array, loss_db: Array | None, flags: Mapping[str, Array]
    ) -> None:
        """Count the perturbation of frames of these `lengths`. `flags` has names of `Totals`."""
        for name, is_set in flags.items():
            vars(self.totals)[name] += float(lengths @ is_set)
        is_sent = ~flags.get("refused", np.zeros(len(lengths), bool))
        self.totals.spent += float(spent @ is_sent)
        if loss_db is not None:
            self.totals.modelled += float(lengths @ is_sent)
            self.totals.weighted_loss += float(lengths[is_sent] @ loss_db[is_sent])
