"""Recognition of a standard in a single-carrier signal whose profile was estimated."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from ..signals import Samples
from .families import get_modem
from .framing.windows import Windows
from .modems.fsk import FskProfile
from .presets import PRESET_PATHS
from .profile import Profile
from .profile_file import StatedProfile, load_stated_profile
from .settings import Settings

# Distinct n-grams of the sync words. Random data may hold one or two, and an idle payload up to 10.
_MIN_NGRAM_COUNT = 12
_WAVEFORM_FIELDS = ("pulse", "order", "rotation", "iq_stagger")
_ESTIMATION_TOLERANCES = {"bt": 0.06, "rolloff": 0.06, "modulation_index": 0.06}
_MSK_INDEX = 0.5  # Bluetooth LE allows 0.45 to 0.55, so its preset leaves the index to estimation
_MASK_FIELD = "strict_mask"


@cache
def _load_presets() -> list[StatedProfile]:
    return [load_stated_profile(Settings(profile=name), None) for name in PRESET_PATHS]


def _is_compatible(preset: StatedProfile, profile: Profile, receiver: Mapping[str, Any]) -> bool:
    """Return whether `preset` fits the waveform of `profile`, and the stated detector."""
    fields = preset.fields
    if preset.families[0].profile is FskProfile:
        fields = {"modulation_index": _MSK_INDEX, **fields}
    return (
        isinstance(profile, preset.families[0].profile)
        and receiver.get("detector", "any") in ("any", preset.receiver.get("detector"))
        and all(getattr(profile, n) == fields[n] for n in _WAVEFORM_FIELDS if n in fields)
        and all(
            math.isclose(getattr(profile, name), fields[name], abs_tol=tolerance)
            for name, tolerance in _ESTIMATION_TOLERANCES.items()
            if name in fields
        )
    )


def apply_matching_preset(
    profile: Profile, samples: Samples, receiver: Mapping[str, Any]
) -> Profile:
    """Return `profile` with the fields of a preset whose sync words occur early in `samples`.

    A preset that matches only in its waveform gives its spectral mask, which no link can suffer
    from. `receiver` has the stated receiver fields.
    """
    for preset in (each for each in _load_presets() if _is_compatible(each, profile, receiver)):
        if preset.fields.get(_MASK_FIELD):
            profile = replace(profile, **{_MASK_FIELD: True})  # type: ignore[arg-type]
        if "sync_words" in preset.fields:
            fields = {k: v for k, v in preset.fields.items() if k != "constellations"}
            candidate = replace(profile, **fields, **preset.receiver)
            windows = Windows.from_burst(samples, candidate.framing, candidate.carrier)
            if (
                get_modem(candidate, candidate.framing).count_sync_ngrams(windows)
                >= _MIN_NGRAM_COUNT
            ):
                return candidate
    return profile
