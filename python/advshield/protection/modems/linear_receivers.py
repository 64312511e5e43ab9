"""Receiver models for linear signals: coherent with its loops, and differential."""

import cmath
import math
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from ...signals.power import compute_frame_energy, compute_sample_power
from ..constellation import Constellation, ScaledConstellation
from ..error_rate import compute_margin_loss_db, compute_required_snr_db
from ..settings import DEFAULT_LOOP_BW
from .point_fit import raise_to_power
from .points import Decisions, get_slicer

if TYPE_CHECKING:
    from .linear import LinearProfile

_MAX_DIFFERENTIAL_ORDER = 16
_DIFFERENTIAL_CODING_GAIN = 0.6  # of a coherent receiver's
# A band-edge FLL turns channel noise into phase jitter, whatever the offsets are. This is the
# jitter's variance in rad² over the noise's variance per axis, at DEFAULT_LOOP_BW and at these
# samples per symbol. It is fitted to the losses of `generic_demod`.
_FLL_JITTER = (2, 4, 6, 8), (0.7, 4.0, 10.0, 24.0)
# With more points, a receiver needs narrower loops and a slower equaliser anyway.
_MAX_WIDE_LOOP_ORDER, _DENSE_JITTER_FRACTION = 8, 0.1
_FAST_LOOP_SCALE = 0.2
_MIN_FLL_JITTER = 0.05  # less changes no loss by 0.05 dB
# The loss in dB that a CMA equaliser with a step size of 0.003 adds on PSK, for offsets
# as large as the half distance: radial ones, and echoes of the symbols at _ECHO_LAGS.
_MODULUS_LOSS_DB, _ECHO_LOSS_DB, _ECHO_LAGS = 6.0, 110.0, (-2, -1, 1, 2)
_MAX_ECHO_LOSS_DB = 2.5  # it succeeds in cancelling a stronger echo
_ISI_LOSS_DB = 40.0  # for ISI as large as the half distance, which acts as noise
_CHANCE_FACTOR, _MIN_CMA_CURVATURE = 2.5, 0.3
_MAX_DISPERSION_RATIO = 0.7  # of the dispersion at which a CMA equaliser loses BPSK
_MIN_DETECTOR_GAIN = 0.05
_NOISE_BANDWIDTH = 2.1  # of the loop, over its `loop_bw`


@lru_cache(maxsize=8)
def _compute_loop_response(loop_bw: float, symbol_count: int, device: torch.device) -> Tensor:
    """Return the closed-loop response of GNU Radio's second-order loop, at an rFFT's bins."""
    damping = 0.5**0.5
    denominator = 1 + 2 * damping * loop_bw + loop_bw**2
    alpha, beta = 4 * damping * loop_bw / denominator, 4 * loop_bw**2 / denominator
    step = np.exp(2j * np.pi * np.fft.rfftfreq(symbol_count)) - 1
    forward = (alpha + beta) * step + beta
    return torch.from_numpy(forward / (step**2 + forward)).to(device, torch.complex64)


def compute_phase_detector_gain(decisions: Decisions, offsets: Tensor) -> Tensor:
    """Return the `(rows, 1)` strength of a Costas loop's carrier line, over the clean one."""
    order = decisions.slicer.constellation.line_order
    clean, moved = map(decisions.apply_weights, (decisions.points, decisions.points + offsets))
    growth = compute_frame_energy(moved) / compute_frame_energy(clean).clamp_min(1e-6)
    before, after = (raise_to_power(x, order).sum(1, keepdim=True) for x in (clean, moved))
    line = (after * before.conj()).real / compute_sample_power(before).clamp_min(1e-6)
    return line / growth.clamp_min(1e-6) ** (order / 2)


def _compute_jitter_growth(
    decisions: Decisions, offsets: Tensor, power_growth: Tensor, loop_bw: float
) -> Tensor:
    """Return the `(rows, 1)` factor by which the loop's phase noise raises the effective noise."""
    constellation = decisions.slicer.constellation
    order, bandwidth = constellation.line_order, _NOISE_BANDWIDTH * loop_bw
    if order > 2:  # half of a phase error then lies across a boundary
        sensitivity = clean_sensitivity = torch.full_like(power_growth, 0.5)
    else:  # collinear points are insensitive to phase, until offsets take them off their line
        sensitivity, clean_sensitivity = (
            (power_growth - 1).clamp_min(0),
            torch.zeros_like(power_growth),
        )
    if constellation.is_psk and order <= 8:
        gain = compute_phase_detector_gain(decisions, offsets).clamp(_MIN_DETECTOR_GAIN, 1)
        # QPSK's loop works at the lowest SNR for its order, and is the first to slip.
        sensitivity = sensitivity / (gain.square() if order == 4 else gain)
    return (1 + bandwidth * sensitivity) / (1 + bandwidth * clean_sensitivity)


def has_differential_detector(profile: "LinearProfile", constellation: Constellation) -> bool:
    """Return whether the receiver of `constellation` may compare adjacent symbols."""
    is_suitable = constellation.is_psk and len(constellation) <= _MAX_DIFFERENTIAL_ORDER
    return is_suitable and profile.detector != "coherent"


def has_coherent_detector(profile: "LinearProfile", constellation: Constellation) -> bool:
    """Return whether the receiver of `constellation` may recover the carrier."""
    return profile.detector == "any" or not has_differential_detector(profile, constellation)


def _compute_loop_scale(profile: "LinearProfile") -> float:
    """A receiver with narrow loops is taken to have a slow FLL and a slow equaliser too."""
    return (profile.loop_bw / DEFAULT_LOOP_BW) ** 3


def has_fast_equaliser(profile: "LinearProfile", constellation: Constellation) -> bool:
    """Return whether a CMA equaliser's misadjustment takes a large part of the budget."""
    is_modelled = constellation.is_psk and len(constellation) <= _MAX_WIDE_LOOP_ORDER
    return is_modelled and _compute_loop_scale(profile) > _FAST_LOOP_SCALE


def compute_fll_jitter(profile: "LinearProfile", constellation: Constellation) -> float:
    """Return the variance of an FLL's phase jitter, over that of the noise on one axis."""
    fraction = 1 if len(constellation) <= _MAX_WIDE_LOOP_ORDER else _DENSE_JITTER_FRACTION
    return fraction * float(np.interp(profile.sps, *_FLL_JITTER)) * _compute_loop_scale(profile)


@lru_cache(maxsize=64)
def _compute_jittered_snr_db(constellation: Constellation, jitter: float) -> float:
    """Return the Es/N0 that the clean `constellation` requires under that phase `jitter`."""
    slicer = get_slicer(ScaledConstellation(constellation), torch.device("cpu"))
    clean = Decisions(slicer, torch.arange(len(constellation))[None], slicer.points[None])
    margins = clean.compute_margins(torch.zeros_like(clean.points), jitter)
    weights = torch.ones(1, len(constellation))
    return float(compute_required_snr_db(margins, weights, constellation.clean_snr_db))


def _compute_equaliser_loss_db(points: Tensor, offsets: Tensor, half_distance: float) -> Tensor:
    """Return the `(rows,)` loss that CMA adds. Invalid symbols are zero in both tensors."""
    total, back = compute_frame_energy(points)[:, 0].clamp_min(1e-6), points.conj_physical()
    count = total / compute_sample_power(points).amax(1).clamp_min(1e-6)
    radial_power = (offsets * back).real.square().sum(1) * count / total.square()
    echoes = torch.stack([(offsets * back.roll(lag, 1)).sum(1) for lag in _ECHO_LAGS], 1)
    by_chance = len(_ECHO_LAGS) * compute_frame_energy(offsets)[:, 0] / (total * count)
    echo_power = (compute_frame_energy(echoes)[:, 0] / total.square() - 2 * by_chance).relu()
    echo_db = (
        _MAX_ECHO_LOSS_DB
        * (_ECHO_LOSS_DB / _MAX_ECHO_LOSS_DB * echo_power / half_distance**2).tanh()
    )
    return _MODULUS_LOSS_DB * radial_power / half_distance**2 + echo_db


def _compute_equaliser_bias_db(
    points: Tensor, offsets: Tensor, constellation: Constellation
) -> Tensor:
    """Return the `(rows,)` loss from the ISI that a CMA equaliser of any step size converges to.

    It arises where the modulus depends on the adjacent symbols. Invalid symbols are zero.
    """
    count = (points != 0).sum(1, keepdim=True).clamp_min(1)

    def compute_gradient_terms(symbols: Tensor) -> tuple[Tensor, Tensor]:
        symbols = symbols * (count / compute_frame_energy(symbols).clamp_min(1e-6)).sqrt()
        power = compute_sample_power(symbols)
        kurtosis = power.square().sum(1, keepdim=True) / count
        neighbours = torch.stack([symbols.roll(lag, 1) for lag in _ECHO_LAGS]).conj_physical()
        return (power - kurtosis) * symbols * neighbours, kurtosis

    terms, kurtosis = compute_gradient_terms(points + offsets)
    terms = (terms - compute_gradient_terms(points)[0]) / count
    by_chance = compute_frame_energy(terms).sum(0)
    gradient_power = compute_sample_power(terms.sum(2, keepdim=True)).sum(0)
    curvature = (2 - kurtosis).clamp_min(_MIN_CMA_CURVATURE)
    isi_power = (gradient_power - _CHANCE_FACTOR * by_chance).relu() / curvature.square()
    return _ISI_LOSS_DB * isi_power[:, 0] / constellation.half_distance**2


def _compute_coherent_loss_db(
    decisions: Decisions, offsets: Tensor, profile: "LinearProfile", guess_db: float
) -> Tensor:
    """The loop follows the slow part of the offsets, and its noise grows as its carrier fades."""
    constellation, loop_bw = decisions.slicer.constellation, profile.loop_bw
    points, offsets = map(decisions.apply_weights, (decisions.points, offsets))
    clean_energy = compute_frame_energy(points).clamp_min(1e-6)
    relative, moved = offsets * points.conj_physical(), points + offsets
    gain = 1 + relative.real.sum(1, keepdim=True) / clean_energy
    power_growth = (compute_frame_energy(moved) / clean_energy).clamp_min(1e-6)
    response = _compute_loop_response(loop_bw, offsets.shape[1], offsets.device)
    phase_errors = relative.imag / abs(decisions.slicer.gain) ** 2
    phase = torch.fft.irfft(torch.fft.rfft(phase_errors) * response, offsets.shape[1])
    magnitude = (gain.square() + phase.square()).rsqrt()
    correction = torch.complex(magnitude, -phase * magnitude / gain)
    residuals = moved * correction - points
    noise_growth = _compute_jitter_growth(decisions, offsets, power_growth, loop_bw)
    overhead_db = 10 * torch.log10(power_growth / gain.square() * noise_growth)[:, 0]
    if constellation.is_psk and len(constellation) <= _MAX_WIDE_LOOP_ORDER:
        equaliser_db = _compute_equaliser_loss_db(points, offsets, constellation.half_distance)
        overhead_db = overhead_db + _compute_loop_scale(profile) * equaliser_db
    if constellation.is_psk and len(constellation) > 4:
        overhead_db = overhead_db + _compute_equaliser_bias_db(points, offsets, constellation)
    guess = (guess_db - overhead_db.detach()).clamp_min(0)
    coding_gain_db = constellation.compute_coding_gain_db(profile.code_rate)

    def compute_slicer_loss_db(jitter: float) -> Tensor:
        assert decisions.weights is not None
        margins = decisions.compute_margins(residuals, jitter)
        clean_db = _compute_jittered_snr_db(constellation, jitter)
        if not coding_gain_db:
            return compute_required_snr_db(margins, decisions.weights, clean_db + guess) - clean_db
        clean_margins = decisions.compute_margins(torch.zeros_like(points), jitter)
        return compute_margin_loss_db(
            margins, clean_margins, decisions.weights, clean_db, guess, coding_gain_db
        )

    # Radial offsets cost most without an FLL, and tangential ones with it.
    loss_db, jitter = compute_slicer_loss_db(0.0), compute_fll_jitter(profile, constellation)
    if jitter > _MIN_FLL_JITTER:
        loss_db = loss_db.maximum(compute_slicer_loss_db(jitter))
    return loss_db + overhead_db


def _compute_differential_margins(gains: Tensor, order: int) -> Tensor:
    """Return the margins of PSK symbols that are scaled by `gains`, by Stein's approximation."""
    angles = (math.pi / 2 - math.pi / order) * np.array([1, -1])[: order - 1]
    previous = torch.stack([gains.roll(1, 1) * cmath.rect(1, angle) for angle in angles])
    plus, minus = (
        (compute_sample_power(x) + 1e-6).sqrt() for x in (gains + previous, gains - previous)
    )
    return (plus - minus) / 2


@lru_cache(maxsize=8)
def _compute_differential_snr_db(order: int) -> tuple[float, float]:
    """Return the margin of clean differential PSK, and the Es/N0 that it requires."""
    margins = _compute_differential_margins(torch.ones(1, 1, dtype=torch.complex64), order)
    return float(margins.min()), float(compute_required_snr_db(margins, torch.ones(1, 1), 15.0))


def _compute_differential_loss_db(
    decisions: Decisions, offsets: Tensor, profile: "LinearProfile", guess_db: float
) -> Tensor:
    assert decisions.weights is not None
    constellation, weights = decisions.slicer.constellation, decisions.weights
    order = max(round(math.pi / math.asin(min(constellation.half_distance, 1))), 2)
    gains = 1 + decisions.apply_weights(offsets / decisions.points)
    power_growth = (compute_sample_power(gains) * weights).sum(1) / weights.sum(1).clamp_min(1)
    margins = _compute_differential_margins(gains, order)
    margins = margins * power_growth.clamp_min(1e-6).rsqrt()[:, None]
    clean_margin, clean_db = _compute_differential_snr_db(order)
    gain_db = _DIFFERENTIAL_CODING_GAIN * constellation.compute_coding_gain_db(profile.code_rate)
    clean_margins = torch.full_like(margins, clean_margin)
    return compute_margin_loss_db(margins, clean_margins, weights, clean_db, guess_db, gain_db)


def compute_linear_loss_db(
    decisions: Decisions, offsets: Tensor, profile: "LinearProfile", guess_db: float
) -> Tensor:
    """Return the `(rows,)` worst SNR loss among the profile's receivers, at equal power."""
    assert decisions.weights is not None
    constellation = decisions.slicer.constellation
    losses_db = [
        compute_loss_db(decisions, offsets, profile, guess_db)
        for has_receiver, compute_loss_db in (
            (has_coherent_detector, _compute_coherent_loss_db),
            (has_differential_detector, _compute_differential_loss_db),
        )
        if has_receiver(profile, constellation)
    ]
    return torch.where(decisions.weights.any(1), torch.stack(losses_db).amax(0), 0)


def _limit_dispersion(decisions: Decisions, offsets: Tensor) -> Tensor:
    """Reduce the modulus variation of BPSK to what a CMA equaliser tolerates, in each row.

    The equaliser can add an adjacent symbol in quadrature, which the receiver then cannot decode.
    For symbols s at unit power, that lowers its cost unless E|s|⁴ - 1 < 1 - |E s²|².
    """
    weights = decisions.apply_weights(torch.ones_like(offsets.real))
    weights = weights / weights.sum(1, keepdim=True).clamp_min(1)

    def compute_mean(values: Tensor) -> Tensor:
        return (values * weights).sum(1, keepdim=True)

    gains = 1 + offsets / decisions.points
    power = compute_sample_power(gains) + 1e-6
    mean_power = compute_mean(power) + 1e-6
    dispersion = compute_mean((power - mean_power).square()) + 1e-9
    allowed = mean_power.square() - compute_sample_power(compute_mean(gains * gains))
    factor = (_MAX_DISPERSION_RATIO * allowed / dispersion).clamp(1e-6, 1).sqrt()
    return (gains * (torch.lerp(mean_power, power, factor) / power).sqrt() - 1) * decisions.points


def clip_for_receivers(decisions: Decisions, offsets: Tensor, profile: "LinearProfile") -> Tensor:
    """Limit `offsets`, so that none of the profile's receivers errs on a strong link."""
    constellation = decisions.slicer.constellation
    if has_differential_detector(profile, constellation):
        offsets = decisions.clip_rotation(offsets)
    if constellation.is_psk and len(constellation) == 2:
        offsets = _limit_dispersion(decisions, offsets)
    return decisions.clip_to_regions(offsets)
