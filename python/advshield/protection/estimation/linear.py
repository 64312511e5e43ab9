"""Estimation of a linear profile."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from ...signals.band_tracker import measure_band
from ...signals.channels import compute_phasor
from ...signals.power import compute_frame_energy
from ..constellation import ScaledConstellation, get_constellation, match_named_constellation
from ..framing.windows import Windows
from ..modems.linear import RUN_LEN, LinearModem, LinearProfile
from ..modems.point_fit import find_spectral_line, raise_to_power
from ..modems.pulses import Pulse
from ..modems.stagger import IQ_STAGGER
from ..modems.undetected import find_strongest_carrier, has_constant_envelope
from . import Observation, Prior
from .constellation import ConstellationSearch, Match, identify_remainder
from .pulse import estimate_pulses
from .stagger import align_components
from .tones import cancel_tones

_GOOD_COVERAGE, _CLEAN_RESIDUAL = 0.85, 1e-3  # a match so good ends the search
_MAX_CARRIER_ERROR = 0.012  # of the pulse's estimated centre, in symbol rates
_SAME_RAMP_CYCLES = 4e-3  # per window; the fit corrects so small a difference, even for 256QAM
_MAX_HEADER_ORDER = 4  # the lines of a BPSK header and a QPSK payload cancel at this power
_MIN_PILOT_DISTANCE = 0.25  # of the band's width; a line nearer to the centre may be OOK's carrier
# In amplitude, relative to the signal. A larger mean may be that of a dense constellation's subset.
_CENTRE_PILOT_RANGE = 0.01, 0.4


def _find_constellations(
    profile: LinearProfile, samples: Observation, prior: Prior
) -> Match | None:
    """Return the match at the pulse of `profile`. Its ramp is in cycles per symbol."""
    modem = LinearModem(profile, profile.framing, torch.device("cpu"))
    windows = Windows.from_burst(samples.samples, modem.framing, profile.carrier)
    clock, values = modem.sample_symbols(modem.cancel_pilots(windows))
    if not clock.is_reliable:
        return None
    present = modem.mask_symbols(windows, values)[1]
    steps, unit = torch.arange(values.shape[1]), values * present / values.abs().max()
    nominal_ramp = (prior.fields.get("carrier", 0.0) - profile.carrier) * profile.sps

    def remove_ramps(order: int) -> tuple[Tensor, Tensor, float]:
        # The points stand still or, as in π/4-DQPSK, rotate by half of their symmetry per symbol.
        raised = raise_to_power(unit, order)
        lines = torch.cat([raised, raised * (1 - 2 * (steps % 2))])
        frequencies, levels = find_spectral_line(lines, min(order * _MAX_CARRIER_ERROR, 0.25))
        ramps = [nominal_ramp] if abs(nominal_ramp) < _MAX_CARRIER_ERROR else []
        ramps.append(float(frequencies[0]) / order)
        if order <= _MAX_HEADER_ORDER:
            doubled = find_spectral_line(raised.square(), 2 * order * _MAX_CARRIER_ERROR)[0]
            ramps.append(float(doubled) / (2 * order))
        if levels[1] > levels[0] and "rotation" not in prior.fields and not profile.iq_stagger:
            ramps.append((float(frequencies[1]) + 0.5) / order)
        if max(ramps) - min(ramps) < _SAME_RAMP_CYCLES / len(steps):
            del ramps[1:]
        tensor = torch.tensor(ramps, dtype=torch.float64)
        strength = float(levels.max() / (present.sum() * compute_frame_energy(raised)).sqrt())
        return values * compute_phasor(-tensor[:, None] * steps), tensor, strength

    match = ConstellationSearch(
        remove_ramps, present[0], prior, RUN_LEN, RUN_LEN, restore_fit=modem.restore_fit
    ).find_match()
    if not match or match.coverage > _GOOD_COVERAGE:
        return match
    other = identify_remainder(match.fit.values[0], present[0] - match.valid, prior, RUN_LEN)
    if not other:
        return match
    return match._replace(constellations=(*match.constellations, other), coverage=_GOOD_COVERAGE)


def _apply_match(profile: LinearProfile, match: Match) -> LinearProfile:
    """Split the match's ramp into a rotation of the points and a correction of the carrier."""
    ramp = match.ramp + float(match.fit.frequency)
    step = 1 / (2 * match.constellations[0].constellation.line_order)
    rotation = round(ramp / step) * step if abs(ramp) > _MAX_CARRIER_ERROR * 2 else 0.0
    carrier = profile.carrier + (ramp - rotation) / profile.sps
    carrier *= abs(carrier) * profile.framing.window_len > 1e-3
    return replace(
        profile,
        constellations=match.constellations,
        rotation=profile.rotation + rotation,
        carrier=carrier,
    )


def _iterate_pulses(observation: Observation, prior: Prior) -> Iterator[tuple[Pulse, float, float]]:
    """Yield the pulses, carriers and I/Q staggers to try, the likeliest first."""
    samples, band, stated = observation.samples, observation.carrier_band, prior.fields
    # A shaped pulse ripples the envelope. Without that, FSK's samples could pass for dense PSK.
    is_flat = has_constant_envelope(torch.from_numpy(samples)[None])
    kinds = ("rect",) if is_flat else ("rrc", "rc", "rect")
    # GMSK is close to OQPSK, but its receiver may be a discriminator.
    staggers = [0.0] if is_flat else [0.0, IQ_STAGGER]
    for stagger in [stated["iq_stagger"]] if "iq_stagger" in stated else staggers:
        aligned, centre, shift, sps = samples, band.centre, 0.0, prior.sps
        if stagger:
            if not (found := align_components(samples, band)):
                continue
            (aligned, sps, shift), centre = found, 0.0
        if isinstance(taps := stated.get("pulse"), tuple):
            carriers = [shift] if stagger else [stated.get("carrier", 0.0), centre]
            yield from ((Pulse(taps, 1.0, stated["sps"]), each, stagger) for each in carriers)
            continue
        for pulse, carrier in estimate_pulses(aligned, kinds, centre, band.width, sps):
            yield pulse, shift if stagger else carrier, stagger


def _estimate_symbols(observation: Observation, prior: Prior) -> LinearProfile | None:
    """Return the profile that explains most symbols, with any pilots that `prior` states."""
    placeholder = get_constellation("QPSK")
    assert placeholder
    found, names = [], ("rotation", "sync_words", "pilot_tones")
    stated = {name: prior.fields[name] for name in names if name in prior.fields}
    for pulse, carrier, stagger in _iterate_pulses(observation, prior):
        nominal = prior.fields.get("carrier", 0.0)
        if stated.get("pilot_tones") and abs(carrier - nominal) * pulse.sps < _MAX_CARRIER_ERROR:
            carrier = nominal  # a pilot is cancelled only at its exact frequency
        profile = LinearProfile(
            sps=pulse.sps,
            pulse=pulse.kind,
            rolloff=pulse.shape,
            carrier=carrier,
            iq_stagger=stagger,
            constellations=(ScaledConstellation(placeholder),),
            **stated,
        )
        if match := _find_constellations(profile, observation, prior):
            residual = float(match.fit.residual)
            if stagger and "iq_stagger" not in prior.fields and residual > _CLEAN_RESIDUAL:
                continue  # it may be filtered GMSK
            found.append((round(match.coverage, 1), -residual, _apply_match(profile, match)))
            if match.coverage >= _GOOD_COVERAGE and residual < _CLEAN_RESIDUAL:
                return found[-1][2]
    # With noise, or with a truncated pulse, only the residual distinguishes the pulses.
    return max(found, key=lambda entry: entry[:2])[2] if found else None


def _estimate_beside_tones(observation: Observation, prior: Prior) -> LinearProfile | None:
    """Return the profile of a signal with prominent tones outside its Nyquist band."""
    samples, frequencies = cancel_tones(observation.samples)
    if not frequencies:
        return None
    band = measure_band(samples)
    if band.compute_centre_distance(min(frequencies, key=band.compute_centre_distance)) < (
        _MIN_PILOT_DISTANCE * band.width
    ):
        return None
    data = Observation(samples, band, find_strongest_carrier(samples, band))
    if not (found := _estimate_symbols(data, prior)):
        return None
    offsets = tuple(round((f - found.carrier + 0.5) % 1 - 0.5, 8) for f in frequencies)
    return replace(found, pilot_tones=offsets)


def _extract_centre_pilot(profile: LinearProfile) -> LinearProfile:
    """Return `profile` with a pilot, if its points are a known constellation plus a constant."""
    points = profile.constellations[0].constellation
    mean = points.points.mean()
    if points.is_complete or not _CENTRE_PILOT_RANGE[0] < abs(mean) < _CENTRE_PILOT_RANGE[1]:
        return profile
    known = match_named_constellation(points.points - mean)
    if not known or profile.rotation:
        return profile
    return replace(profile, constellations=(known._replace(gain=1),), pilot_tones=(0.0,))


def estimate_linear(observation: Observation, prior: Prior) -> LinearProfile | None:
    """Return the profile of the strongest carrier, if it is linear."""
    found = _estimate_beside_tones(observation, prior) or _estimate_symbols(observation, prior)
    return found and _extract_centre_pilot(found)
