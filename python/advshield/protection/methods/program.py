"""The program for any link method: propose a perturbation, then apply every constraint."""

import numpy as np
import torch
from torch import Tensor

from ...errors import ModelError
from ...signals.power import compute_frame_energy
from ..batch import Batch
from ..constraints.full_scale import clip_and_restore, compute_backoff_perturbation
from ..constraints.loss import UNUSABLE_MODEL
from ..constraints.other_signals import generate_noise_for_others
from ..segment import OTHER_SIGNAL_FRACTION


def check_proposal(batch: Batch, proposal: Tensor) -> Tensor:
    """Return `proposal`. Raise `ModelError` if its shape is wrong, or it is not finite."""
    if proposal.shape != (len(batch.windows), batch.framing.working_len):
        raise ModelError(
            f"the method gave the shape {tuple(proposal.shape)}, not that of batch.frames"
        )
    if not compute_frame_energy(proposal).isfinite().all():
        raise ModelError(UNUSABLE_MODEL)
    return proposal


def _generate_other_noise(
    batch: Batch, unmodelled: Tensor, rng: np.random.Generator
) -> Tensor | None:
    """Return noise for what lies outside the working band, or beside the demodulated symbols."""
    windows, demodulation = batch.windows, batch.constraint.demodulation
    if not batch.framing.follows_waveform:
        return None
    if not demodulation:
        unmodelled = windows.compute_out_of_band_fraction() * (unmodelled > OTHER_SIGNAL_FRACTION)
    if not len(rows := torch.nonzero(unmodelled > OTHER_SIGNAL_FRACTION)[:, 0]):
        return None
    width = (
        batch.waveform.band.add_guard_band().width
        if demodulation
        else min(1 / batch.framing.ratio, 1)
    )
    coverage = demodulation.coverage[rows] if demodulation else None
    names = [batch.modulations[row] for row in rows.tolist()]
    noise = generate_noise_for_others(
        windows.select_rows(rows), width, coverage, names, batch.budget, rng
    )
    return torch.zeros_like(windows.raw).index_copy(0, rows, noise)


def constrain_proposal(
    batch: Batch, proposal: Tensor, unmodelled: Tensor, peak_limit: Tensor, rng: np.random.Generator
) -> tuple[Tensor, Tensor | None]:
    """Return `proposal` within the budget and full scale, shaped like `windows.samples`.

    `unmodelled` is each row's `(rows,)` fraction of other signals, which get noise. `peak_limit` is
    `(rows, 1)`, in the stream's units. The second result is the loss, if that is the budget.
    """
    constraint, windows = batch.constraint, batch.windows
    perturbation, loss_db = constraint.enforce_budget(proposal)
    noise = _generate_other_noise(batch, unmodelled, rng)

    def restore_budget(clipped: Tensor) -> Tensor:
        working = windows.to_working_rate(
            windows.apply_taper(clipped if noise is None else clipped - noise)
        )
        restored = constraint.enforce_budget(working, is_clipped=True).samples
        return restored if noise is None else restored + noise

    signal, total = windows.samples, perturbation if noise is None else perturbation + noise
    total, excess = clip_and_restore(
        signal, total, peak_limit / windows.level, restore_budget, constraint.clipping_round_count
    )
    if excess is None:
        return total, loss_db
    frame, spends_power = batch.framing.frame, loss_db is None or batch.budget.psr_db is not None
    max_energy = constraint.psr * compute_frame_energy(signal[:, frame]) if spends_power else None
    return compute_backoff_perturbation(signal, total, excess, max_energy, frame), loss_db
