"""The PSR and EVM limits that a budget gives where no receiver is modelled."""

import math
from typing import NamedTuple

from torch import Tensor

from ...signals.modulations import get_error_power
from ...signals.power import apply_real_gain, compute_frame_norm
from ..profile import WaveformModel
from ..settings import DEFAULT_MAX_LOSS_DB, Budget

# Decision boundaries stay this many standard deviations of the perturbation away. For Gaussian
# noise that is about one symbol error in 100,000, and it costs the default loss.
_MARGIN_SIGMAS = 4.4
_CREST_DB = 9.0  # keeps a peak just short of those boundaries
_PSR_TOLERANCE_DB = 0.15  # by which a frame's perturbation may exceed its budget


def _compute_cap_db(power: float | None) -> float:
    return 10 * math.log10(power / _MARGIN_SIGMAS**2) if power else 0.0


def compute_tolerated_evm_db(modulation: str | None) -> float:
    """Return the EVM that an uncoded link tolerates; 0 dB if its symbols are not known."""
    return _compute_cap_db(get_error_power(modulation or ""))


def _compute_relative_noise_db(max_loss_db: float) -> float:
    """Return the noise that costs `max_loss_db`, over the default's. More would cause errors."""
    fraction, default = (1 - 10 ** (-db / 10) for db in (max_loss_db, DEFAULT_MAX_LOSS_DB))
    return min(10 * math.log10(fraction / default), 0)


class PowerLevels(NamedTuple):
    """In dB over the frame's power. `evm_db` is what the receiver sees, and at most `psr_db`.

    Where the EVM cap binds, `peak_evm_db` also limits single samples: a perturbation that is
    concentrated in time would flip symbols at an EVM that an even one survives.
    """

    psr_db: float
    evm_db: float
    peak_evm_db: float

    @classmethod
    def from_budget(
        cls,
        budget: Budget,
        waveform: WaveformModel,
        declared: str | None,
        undetected_db: float = 0.0,
        excess_power_db: float = 0.0,
    ) -> "PowerLevels":
        """Take the lower cap of `waveform` and the `declared` modulation.

        `undetected_db` is what an undetected signal tolerates. `excess_power_db` is by how much the
        payload's power may exceed that of random data.
        """
        cap_db = min(_compute_cap_db(waveform.error_power), compute_tolerated_evm_db(declared))
        cap_db -= excess_power_db if cap_db else 0
        limit_db = cap_db if budget.max_evm_db is None else budget.max_evm_db
        if budget.max_loss_db is not None:
            limit_db = min(
                limit_db,
                min(cap_db, undetected_db) + _compute_relative_noise_db(budget.max_loss_db),
            )
        psr_db = 0.0 if budget.psr_db is None else budget.psr_db
        evm_db = -math.inf if budget.transparent else min(psr_db, limit_db)
        # The PSR above the EVM cap is usable only where a known matched filter removes it.
        may_hide_rest = budget.transparent or (budget.pulse and budget.max_loss_db is None)
        return cls(
            psr_db if may_hide_rest and waveform.get_matched_filter(budget) else evm_db,
            evm_db,
            evm_db + _CREST_DB if evm_db < psr_db else math.inf,
        )


def limit_frame_psr(perturbation: Tensor, clean_norm: Tensor, psr_db: float) -> Tensor:
    """Scale each of `(rows, frame_len)` down to `psr_db`, against the `(rows, 1)` `clean_norm`.

    A window's gain is shared with its neighbours' samples, so each frame needs its own limit.
    """
    allowed = clean_norm * 10 ** ((psr_db + _PSR_TOLERANCE_DB) / 20)
    return apply_real_gain(
        perturbation,
        (allowed / compute_frame_norm(perturbation)).nan_to_num(1).clamp_max(1).float(),
    )
