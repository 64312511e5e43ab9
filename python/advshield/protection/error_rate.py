"""Conversion of a receiver's decision margins into the SNR that it requires."""

import math

import torch
from scipy import special
from torch import Tensor

ERROR_RATE = 2e-3  # the uncoded symbol error rate at which the SNR loss is defined
NO_BOUNDARY = 1e3  # the margin to a decision boundary that does not exist
_TARGET_MARGIN = float(special.erfcinv(2 * ERROR_RATE))
_CONVERGED_DB = 1.0  # a correction is accurate to about a tenth of its own size
_MAX_ITERATIONS = 6
_MAX_SPENT = 0.9  # of the noise power that a coded link tolerates
_ERFC_RANGE = 6  # beyond it erfc is negligible, and much slower to compute


def compute_error_probability(margins: Tensor) -> Tensor:
    """Return the union bound over `(boundaries, ...)` margins, in units of the noise's RMS."""
    return margins.clamp(-_ERFC_RANGE, _ERFC_RANGE).erfc().sum(0) / 2


def compute_snr_deficit_db(error_rate: Tensor) -> Tensor:
    """Return about how much more SNR takes `error_rate` to ERROR_RATE."""
    margin = -torch.special.ndtri(error_rate.clamp(1e-12, 0.3)) / math.sqrt(2)
    return 20 * torch.log10(_TARGET_MARGIN / margin)


def compute_required_snr_db(margins: Tensor, weights: Tensor, guess_db: Tensor | float) -> Tensor:
    """Return the `(rows,)` SNR at which the decisions reach ERROR_RATE. It is differentiable.

    `margins` is `(boundaries, rows, decisions)`, in units of the noise's RMS at 0 dB SNR.
    `weights` is `(rows, decisions)`: 1 for the decisions that count.
    """
    snr_db = torch.as_tensor(guess_db, device=margins.device).expand(len(weights))
    counts = weights.sum(1)
    for _ in range(_MAX_ITERATIONS):
        probabilities = compute_error_probability(margins * 10 ** (snr_db.detach()[:, None] / 20))
        error_rate = (probabilities * weights).sum(1) / counts.clamp_min(1e-6)
        correction_db = torch.where(counts > 0, compute_snr_deficit_db(error_rate), 0)
        snr_db = snr_db.detach() + correction_db
        if not (correction_db.abs() > _CONVERGED_DB).any():
            break
    return snr_db


def compute_margin_loss_db(
    margins: Tensor,
    clean_margins: Tensor,
    weights: Tensor,
    clean_db: Tensor | float,
    guess_db: Tensor | float,
    coding_gain_db: float,
) -> Tensor:
    """Return the `(rows,)` SNR loss of `margins`. Uncoded, `clean_margins` require `clean_db`.

    A soft-decision code works `coding_gain_db` lower. Its error rate follows the Chernoff bound on
    the unchanged decoder's metrics, so the loss is the rise in SNR that restores that bound.
    """
    if not coding_gain_db:
        return compute_required_snr_db(margins, weights, clean_db + guess_db) - clean_db
    snr = torch.as_tensor(10 ** ((clean_db - coding_gain_db) / 10), device=weights.device)
    typical = (clean_margins.amin(0) * weights).sum(1) / weights.sum(1).clamp_min(1e-6)
    exponent = (2 * snr * typical)[:, None]
    before, after = (
        ((-exponent * x).clamp(-30, 30).exp().sum(0) * weights).sum(1) + 1e-20
        for x in (clean_margins, margins)
    )
    spent = (after / before).log() / (snr * typical.square()).clamp_min(1e-9)
    # Past _MAX_SPENT the loss continues on its tangent, so that it stays finite.
    return -10 * torch.log10(1 - spent.clamp_max(_MAX_SPENT)) + 43 * (spent - _MAX_SPENT).relu()


def estimate_snr_db(margin: Tensor | float) -> Tensor:
    """Return the required SNR if every decision has a single boundary at `margin`."""
    return 20 * torch.log10(_TARGET_MARGIN / torch.as_tensor(margin).clamp_min(1e-6))


def compute_worst_margin_loss_db(margins: Tensor, clean_margins: Tensor, weights: Tensor) -> Tensor:
    """Return the `(rows,)` largest reduction of any one decision's margin."""
    ratios = margins.amin(0) / clean_margins.amin(0).clamp_min(1e-6)
    return -20 * torch.log10(torch.where(weights > 0, ratios, 1).amin(1).clamp_min(0.03))
