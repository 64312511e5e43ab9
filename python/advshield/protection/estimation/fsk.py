"""Estimation of an FSK profile."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ...signals import Samples
from ..constellation import Array
from ..framing.windows import Windows
from ..modems.fsk import ORDERS, FskModem, FskProfile
from ..modems.fsk_demodulation import FskDemodulation
from ..modems.linear import RUN_LEN
from ..modems.pulses import Pulse
from . import Observation, Prior
from .fsk_rate import search_sps
from .payload import evaluate_payload, has_transitions_everywhere
from .pulse import estimate_pulses

_MIN_FLAT_FRACTION = 0.85  # of the energy, at a power within 25% of the burst's
_MIN_ON_TONE_FRACTION = 0.8
_MAX_TRUSTED_ORDER = 4  # more tones may be fewer ones, sampled at a harmonic of their rate


def _demodulate_start(profile: FskProfile, samples: Samples) -> FskDemodulation:
    modem = FskModem(profile, profile.framing, torch.device("cpu"))
    windows = Windows.from_burst(samples, modem.framing, profile.carrier)
    return modem.demodulate_windows(windows, None, torch.ones(1, 1))


def _fit_tones(pulse: Pulse, carrier: float, samples: Samples, min_order: int) -> FskProfile | None:
    """Return the fewest evenly spaced tones that explain `samples`.

    The outermost frequencies in use count as the outer tones, which gives the narrowest spacing. A
    `min_order` above 0 is stated, and needs no evidence from the payload.
    """
    shape: Any = {"gaussian": {"bt": pulse.shape}, "rect": {}}.get(
        str(pulse.kind), {"rolloff": pulse.shape}
    )
    rough = FskProfile(
        sps=pulse.sps, pulse=pulse.kind, order=2, modulation_index=0.5, carrier=carrier, **shape
    )
    found = _demodulate_start(rough, samples)
    tones = found.tones[found.present > 0].numpy()
    if len(tones) < RUN_LEN:
        return None
    low, high = np.quantile(tones, [0.015, 0.985])
    positions = (tones - low) / max(high - low, 1e-6)
    for order in (order for order in ORDERS if order >= min_order):
        nearest = np.clip(np.round(positions * (order - 1)), 0, order - 1) / (order - 1)
        is_close = np.abs(positions - nearest) * (order - 1) < 0.2
        if is_close.mean() < _MIN_ON_TONE_FRACTION or np.ptp(nearest[is_close]) < 1:
            continue
        span, centre = np.polyfit(nearest[is_close] - 0.5, tones[is_close], 1)
        index, offset = float(span) / (order - 1), carrier + float(centre) / pulse.sps
        offset *= abs(offset * pulse.sps) > 0.01 * index
        profile = replace(
            rough, order=order, modulation_index=float(f"{index:.3g}"), carrier=offset
        )
        found = _demodulate_start(profile, samples)
        labels = found.labels.numpy()
        evidence = evaluate_payload(labels, order)
        is_plausible = evidence.varies if order == min_order else evidence.uses_alphabet
        if (
            found.measurements.is_verified
            and is_plausible
            and has_transitions_everywhere(labels[0])
        ):
            return profile
    return None


def _fit_stated_pulse(
    observation: Observation, frequency: Array, prior: Prior, min_order: int
) -> FskProfile | None:
    """Return the profile at the stated pulse, if the rate is stated or follows from the tones."""
    stated, required = prior.fields, {"order": 2, "modulation_index": 0.5, "sps": 2.0}
    if "pulse" not in stated:
        return None
    pulse, sps = FskProfile(**{**required, **stated}).pulse_shape, prior.sps
    if not sps and {"order", "modulation_index"} <= stated.keys():
        sps = search_sps(
            frequency / (2 * np.pi), pulse, stated["order"], stated["modulation_index"]
        )
    if not sps:
        return None
    pulse, samples = replace(pulse, sps=sps), observation.samples
    carriers = stated.get("carrier", 0.0), observation.band.centre
    return next(
        filter(None, (_fit_tones(pulse, each, samples, min_order) for each in carriers)), None
    )


def estimate_fsk(observation: Observation, prior: Prior) -> FskProfile | None:
    """Return the profile of the observed signal, if it is FSK."""
    samples, band = observation.samples, observation.band
    power = np.abs(samples) ** 2
    power *= power.sum() / (power @ power)
    if np.average(np.abs(power - 1) < 0.25, weights=power) < _MIN_FLAT_FRACTION:
        return None
    advances = samples[1:] * samples[:-1].conj() * np.exp(-2j * np.pi * band.centre)
    frequency = np.angle(advances) * (power[1:] > 0.25)
    declared = FskProfile.convert_modulation(prior.modulation or "") or {}
    min_order = (declared | dict(prior.fields)).get("order", 0)

    def search_at_rate(sps_hint: float | None) -> FskProfile | None:
        kinds, width = ("rect", "gaussian", "rrc", "rc", "c4fm"), min(2.5 * band.width, 1)
        pulses = estimate_pulses(frequency, kinds, None, width, sps_hint)
        best = None
        for found in filter(
            None, (_fit_tones(p, band.centre, samples, min_order) for p, _ in pulses)
        ):
            best = found if not best or found.order < best.order else best
            if best.order <= max(min_order, _MAX_TRUSTED_ORDER):
                break
        return best

    found = search_at_rate(prior.sps)
    if found and found.order > max(min_order, 2):
        # At twice their rate, the transitions between two tones can pass for more tones.
        slower = search_at_rate(2 * found.sps)
        return slower if slower and slower.order < found.order else found
    return found or _fit_stated_pulse(observation, frequency, prior, min_order)
