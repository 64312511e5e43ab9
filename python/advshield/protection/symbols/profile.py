"""The profile of the waveform that a stream of symbols will become."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...errors import InputError
from ..constellation import (
    ScaledConstellation,
    get_constellation,
    list_constellation_names,
    match_named_constellation,
)
from ..modems.linear import LinearProfile
from ..modems.ofdm_profile import OfdmProfile
from ..profile import parse_constellations
from ..profile_file import StatedProfile
from ..settings import Settings
from .matching import POINT_TOLERANCE

# An FLL's phase jitter grows with the samples per symbol up to this value, so its offset tables
# hold the budget for any other.
DEFAULT_SPS = 8.0
_DEFAULT_CARRIER_COUNT = 48  # as in `ofdm_tx` and IEEE 802.11a


def parse_constellation(constellation: Any) -> ScaledConstellation:
    """Convert a name, complex points or a GNU Radio constellation object.

    A name has unit mean power. Points keep their scale and their phase.
    """
    if isinstance(constellation, str):
        if not (named := get_constellation(constellation)):
            raise InputError(
                f"constellation must be one of {', '.join(list_constellation_names())}, or a list "
                f"of points, not {constellation[:40]!r}"
            )
        if "/" in constellation:
            raise InputError(
                f"the points of {constellation} rotate from symbol to symbol; set constellation "
                "to all the points that occur"
            )
        return ScaledConstellation(named)
    if callable(getattr(constellation, "points", None)):
        if constellation.dimensionality() != 1:
            raise InputError("constellation must have a dimensionality of 1")
        constellation = constellation.points()
    try:
        points = np.asarray(constellation, complex)
    except (TypeError, ValueError):
        points = np.empty(0, complex)
    if points.ndim != 1 or len(points) < 2 or not np.isfinite(points).all():
        raise InputError(
            "constellation must be a name such as '16QAM', a GNU Radio constellation object or a "
            f"list of at least 2 finite complex points, not {repr(constellation)[:40]}"
        )
    (parsed,) = parse_constellations("constellation", [np.c_[points.real, points.imag]])
    rms = float(np.sqrt(np.mean(np.abs(points) ** 2)))
    return match_named_constellation(points, POINT_TOLERANCE / 4) or parsed._replace(gain=rms)


def _complete_ofdm_layout(given: dict[str, Any], vlen: int) -> dict[str, Any]:
    """Add the layout's fields that a preset leaves to estimation.

    The budget holds for any layout. Only the right one also shapes the envelope in time.
    """
    count = min(_DEFAULT_CARRIER_COUNT, given.get("fft_len", _DEFAULT_CARRIER_COUNT))
    count = vlen * max(count // vlen, 1)
    carriers = given.get("occupied_carriers") or tuple(range(-(count // 2), (count + 1) // 2))
    fft_len = given.get("fft_len") or max(1 << (2 * max(map(abs, carriers))).bit_length(), 16)
    return {"fft_len": fft_len, "cp_lens": (fft_len // 4,), "occupied_carriers": carriers} | given


def build_symbol_profile(
    constellation: ScaledConstellation, stated: StatedProfile, settings: Settings, vlen: int
) -> LinearProfile | OfdmProfile:
    """Return the `stated` profile with `constellation`. Without a family, it is linear."""
    if stated.carriers:
        raise InputError("a stream of symbols has one carrier; give that carrier's own profile")
    profile_classes = [family.profile for family in stated.families]
    given = {**stated.fields, **stated.receiver, "constellations": (constellation,)}
    if LinearProfile in profile_classes:
        pulse: dict[str, Any] = {"sps": float(settings.sps or DEFAULT_SPS), "pulse": "rrc"}
        pulse |= {"rolloff": settings.rolloff} if settings.rolloff else {}
        return replace(LinearProfile(**pulse | given), rotation=0.0)
    if OfdmProfile not in profile_classes:
        raise InputError(
            f"a profile of the family {profile_classes[0].family} has no constellation points; "
            "use the stream Shield after the modulator"
        )
    given = _complete_ofdm_layout(given, vlen)
    OfdmProfile.check_fields(given)
    return OfdmProfile(**given)
