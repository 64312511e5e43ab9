"""Noise for the part of a window that a method's perturbation does not reach."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ...signals.band import Band
from ...signals.filters import apply_brick_wall
from ...signals.power import apply_real_gain, interpolate_rows
from ...signals.psd_limits import limit_psd_to_reference
from ..framing.windows import Windows
from ..modems.masks import compute_moving_average
from ..modems.undetected import UndetectedWaveform
from ..settings import Budget
from .envelope import Envelope
from .mask import MAX_PSD_RATIO
from .power import PowerConstraint


def draw_gaussian_noise(rng: np.random.Generator, like: Tensor) -> Tensor:
    """Return noise shaped like `like`. NumPy's stream does not depend on the size of calls."""
    components = torch.from_numpy(rng.standard_normal((*like.shape, 2), np.float32))
    return torch.view_as_complex(components).to(like.device)


def generate_noise_for_others(
    windows: Windows,
    covered_width: float,
    coverage: Tensor | None,
    modulations: Sequence[str | None],
    budget: Budget,
    rng: np.random.Generator,
) -> Tensor:
    """Return `(rows, window_len)` noise, within the budget of an undetected signal.

    It goes on what lies outside `covered_width` around the carrier, in cycles per sample, or
    outside the `(rows, steps)` `coverage` in time.
    """
    samples, envelope = windows.apply_taper(windows.samples), Envelope(windows)
    in_band = windows.to_carrier(
        apply_brick_wall(windows.to_baseband(samples), Band(covered_width))
    )
    covered = samples - envelope.suppress_ringing(samples - in_band)
    if coverage is not None:
        span = (
            windows.framing.smoothing_len // 8 | 1
        )  # an abrupt edge would look like a distant signal
        weights = compute_moving_average(interpolate_rows(coverage, samples.shape[1]), span)
        covered = apply_real_gain(covered, compute_moving_average(weights, span))
    others = Windows(samples - covered, replace(windows.framing, ratio=1), windows.edges)
    budget, bands = (
        replace(budget, pulse=None, transparent=False),
        (budget.band or Band(), budget.band),
    )
    is_steady = torch.zeros(len(others), dtype=torch.bool, device=samples.device)
    constraint = PowerConstraint(
        others, UndetectedWaveform(), modulations, budget, bands, is_steady
    )
    noise = apply_real_gain(
        constraint.to_samples(constraint.confine(draw_gaussian_noise(rng, samples))), others.level
    )
    # The split has left edges in `others`, whose spectrum is no part of the signal's.
    spectra = [
        torch.fft.fft(apply_real_gain(x, 1 / others.level.clamp_min(1e-15)), norm="forward")
        for x in (noise, samples)
    ]
    noise = torch.fft.ifft(
        limit_psd_to_reference(spectra[0], spectra[1], MAX_PSD_RATIO), norm="forward"
    )
    return envelope.limit_to_level(apply_real_gain(noise, others.level))
