"""Reading and writing profiles as JSON, and what a user's settings state about the link."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, dataclass, field, fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from ..errors import InputError, check_version, get_table_entry
from ..files.limits import MAX_PROFILE_BYTES, check_byte_limit
from ..files.staging import stage_output
from .carriers import Carrier, parse_carriers
from .estimation import Prior
from .families import FAMILIES, Family
from .presets import PRESET_PATHS
from .profile import Profile
from .settings import RECEIVER_FIELDS, Settings

FORMAT_VERSION = 1
_NOTE_FIELD = "description"  # free text for the user


@dataclass(frozen=True)
class StatedProfile:
    """The parsed `fields` that a user has stated, and the `families` that have all of them.

    `receiver` has the stated RECEIVER_FIELDS, which hold for any waveform. A profile with
    `carriers` has no other fields.
    """

    families: list[Family] = field(default_factory=lambda: list(FAMILIES.values()))
    fields: Mapping[str, Any] = field(default_factory=dict)
    receiver: Mapping[str, Any] = field(default_factory=dict)
    carriers: tuple[Carrier, ...] = ()

    def build_prior(self, modulation: str | None, sps: float | None) -> Prior:
        """Return what estimation may assume, with a burst's `modulation` and the `sps` setting."""
        return Prior(self.fields, modulation, self.fields.get("sps", sps))

    def iterate_profiles(self, *, with_defaults: bool) -> Iterator[Profile]:
        """Yield the profiles that need no estimation.

        `with_defaults` selects those with a default for a field that is better estimated.
        """
        for family in self.families:
            required = {each.name for each in fields(family.profile) if each.default is MISSING}
            if required <= self.fields.keys():
                profile = family.profile(**self.fields)
                if bool(profile.list_estimable_fields() - self.fields.keys()) == with_defaults:
                    yield profile


def _reject_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for key, value in pairs:
        if key in document:
            raise InputError(f"{key[:40]!r} is given twice; remove one")
        document[key] = value
    return document


def _read_document(source: str | Path) -> Any:
    """Read the preset named `source`, or else the file at that path."""
    path = PRESET_PATHS.get(str(source).lower()) or Path(source).expanduser()
    if not path.is_file():
        raise InputError(
            "there is no such file; write one with `advshield advise --save-profile`, or name a "
            f"preset: {', '.join(PRESET_PATHS)}"
        )
    check_byte_limit("it", path.stat().st_size, MAX_PROFILE_BYTES, "a profile", "shorten its lists")
    try:
        return json.loads(path.read_bytes(), object_pairs_hook=_reject_duplicates)
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not valid JSON ({error})") from error


def parse_profile(document: Any) -> StatedProfile:
    """Validate a JSON document. A field that is `null` counts as left out."""
    if not isinstance(document, Mapping):
        raise InputError("it must be a JSON object with a format_version")
    given = {
        key: value for key, value in document.items() if value is not None and key != _NOTE_FIELD
    }
    version = given.pop("format_version", None)
    if isinstance(version, bool) or not isinstance(version, int) or version < 1:
        raise InputError(f"format_version must be {FORMAT_VERSION}, not {version!r}")
    check_version(f"its format_version {version}", version, FORMAT_VERSION)
    if "carriers" in given:
        for name in given.keys() - {"carriers"}:
            raise InputError(f"{str(name)[:40]!r} must be in each carrier's own profile")
        return StatedProfile(carriers=parse_carriers("carriers", given["carriers"]))
    family_name = given.pop("family", None)
    families = (
        list(FAMILIES.values())
        if family_name is None
        else [get_table_entry(FAMILIES, family_name, "family")]
    )
    for name in given:
        if not (matching := [family for family in families if name in family.field_names]):
            if owners := [key for key, family in FAMILIES.items() if name in family.field_names]:
                raise InputError(
                    f"{name!r} is a field of the family {' or '.join(owners)}, which the other "
                    "fields rule out"
                )
            known = set().union(*(family.field_names for family in families))
            (nearest,) = get_close_matches(str(name), sorted(known), 1, 0)
            scope = " or ".join(family.profile.family for family in families)
            raise InputError(
                f"{str(name)[:40]!r} is no field of the family {scope}; did you mean {nearest}?"
            )
        families = matching
    parsers = {each.name: each.metadata["parse"] for each in fields(families[-1].profile)}
    parsed = {name: parsers[name](name, value) for name, value in given.items()}
    if isinstance(parsed.get("pulse"), tuple) and "sps" not in parsed:
        raise InputError("sps must be given, since pulse is a list of taps")
    for family in families:
        family.profile.check_fields(parsed)
    receiver = {name: parsed.pop(name) for name in RECEIVER_FIELDS if name in parsed}
    return StatedProfile(families, parsed, receiver)


def _get_receiver(settings: Settings) -> dict[str, Any]:
    return {name: value for name in RECEIVER_FIELDS if (value := getattr(settings, name))}


def _apply_settings(
    stated: StatedProfile, settings: Settings, modulation: str | None
) -> StatedProfile:
    """Let `modulation`, `sps`, `rolloff` and the receiver's settings override the profile."""
    if stated.carriers:  # each of them gets the settings
        return stated
    families, overrides = stated.families, {}
    if modulation:
        conversions = [
            (family, family.profile.convert_modulation(modulation)) for family in families
        ]
        if not (
            matching := [(family, found) for family, found in conversions if found is not None]
        ):
            raise InputError(f"its family has no modulation {modulation}; leave one of them out")
        families, overrides = [family for family, _ in matching], dict(matching[0][1])
    for name in ("sps", "rolloff"):
        if getattr(settings, name) and all(name in family.field_names for family in families):
            overrides[name] = float(getattr(settings, name))
    return StatedProfile(
        families, {**stated.fields, **overrides}, {**stated.receiver, **_get_receiver(settings)}
    )


def load_stated_profile(settings: Settings, modulation: str | None) -> StatedProfile:
    """Return what `settings.profile` states. Without one, nothing is stated."""
    source = settings.profile
    if source is None or source == "":
        return StatedProfile(receiver=_get_receiver(settings))
    is_document = isinstance(source, Mapping)
    try:
        document = source if isinstance(source, Mapping) else _read_document(source)
        return _apply_settings(parse_profile(document), settings, modulation)
    except InputError as error:
        raise InputError(f"profile{'' if is_document else f' {source}'}: {error}") from error


def to_document(profile: Profile) -> dict[str, Any]:
    """Return the JSON document of `profile`."""
    head = {"format_version": FORMAT_VERSION, _NOTE_FIELD: profile.describe_waveform()}
    return head | profile.to_json()


def write_profile(path: Path, document: Mapping[str, Any]) -> None:
    """Write `document` with one field per line."""
    lines = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in document.items()]
    with stage_output(path) as scratch:
        scratch.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
