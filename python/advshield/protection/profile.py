"""The link profile: the waveform as data. docs/profiles.md gives the format."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, field, fields
from functools import partial
from typing import Any, ClassVar

import numpy as np

from ..errors import InputError, check_range
from ..signals.band import Band
from .constellation import Constellation, ScaledConstellation, get_constellation
from .framing import Framing, shorten_framing
from .settings import (
    AMPLIFIERS,
    CODE_RATE_RANGE,
    DEFAULT_LOOP_BW,
    DETECTORS,
    LOOP_BW_RANGE,
    RECEIVER_FIELDS,
    Budget,
    parse_choice,
)

Parser = Callable[[str, Any], Any]  # takes a field's name and JSON value; raises `InputError`

MAX_CONSTELLATION_COUNT = 8
_MAX_POINT_COUNT = 4096
_MIN_HALF_DISTANCE = 0.005  # at unit power; 4096QAM has 0.019


def declare_field(parse: Parser, default: Any = MISSING) -> Any:
    """Declare a profile field. One without a `default` must be stated or estimated."""
    return field(default=default, metadata={"parse": parse})


def make_number_parser(low: float, high: float, *, is_integer: bool = False) -> Parser:
    """Return a parser for a number from `low` to `high`."""

    def parse_number(name: str, value: Any) -> float:
        if isinstance(value, list | tuple):
            raise InputError(f"{name} must be a number, not a list")
        check_range(name, value, low, high)
        if is_integer and value % 1:
            raise InputError(f"{name} must be an integer, not {value:g}")
        return int(value) if is_integer else float(value)

    return parse_number


def make_list_parser(parse_item: Parser, min_len: int, max_len: int) -> Parser:
    """Return a parser that converts a list of `min_len` to `max_len` items into a tuple."""

    def parse_list(name: str, value: Any) -> tuple[Any, ...]:
        value = value.tolist() if isinstance(value, np.ndarray) else value
        if not isinstance(value, list | tuple) or not min_len <= len(value) <= max_len:
            count = f"{min_len} to {max_len}" if min_len < max_len else min_len
            raise InputError(f"{name} must be a list of {count} items, not {repr(value)[:40]}")
        return tuple(parse_item(f"{name}[{index}]", item) for index, item in enumerate(value))

    return parse_list


def _parse_complex(name: str, value: Any) -> complex:
    return complex(*make_list_parser(make_number_parser(-1e6, 1e6), 2, 2)(name, value))


def _parse_constellation(name: str, value: Any) -> ScaledConstellation:
    entry = value if isinstance(value, Mapping) else {"points": value}
    if "points" not in entry or entry.keys() - {"points", "gain", "complete"}:
        raise InputError(f"{name} must have the key points, and may have gain and complete")
    if not isinstance(is_complete := entry.get("complete", True), bool):
        raise InputError(f"{name}.complete must be true or false, not {is_complete!r}")
    if not (gain := _parse_complex(f"{name}.gain", entry.get("gain", [1, 0]))):
        raise InputError(f"{name}.gain must not be zero")
    if isinstance(entry["points"], str):
        if not (named := get_constellation(entry["points"])):
            raise InputError(
                f"{name} must be a name such as '16QAM' or a list of [re, im] points, "
                f"not {entry['points'][:40]!r}"
            )
        return ScaledConstellation(
            named if is_complete else Constellation(named.name, named.points, False), gain
        )
    values = np.array(make_list_parser(_parse_complex, 2, _MAX_POINT_COUNT)(name, entry["points"]))
    rms = float(np.sqrt(np.mean(np.abs(values) ** 2)))
    points = Constellation(f"{len(values)}-point", values, is_complete) if rms else None
    if not points or points.half_distance < _MIN_HALF_DISTANCE:
        raise InputError(f"{name} has points that are less than 1% of their RMS apart")
    return ScaledConstellation(points, gain * rms)


def parse_constellations(name: str, value: Any) -> tuple[ScaledConstellation, ...]:
    """Parse a list of constellations, and scale their gains so that the first one's is 1."""
    entries = make_list_parser(_parse_constellation, 1, MAX_CONSTELLATION_COUNT)(name, value)
    return tuple(entry._replace(gain=entry.gain / entries[0].gain) for entry in entries)


def _to_json(value: Any) -> Any:
    if isinstance(value, ScaledConstellation):
        constellation, named = value.constellation, get_constellation(value.constellation.name)
        is_named = named and np.array_equal(named.points.round(6), constellation.points.round(6))
        points = constellation.name if is_named else _to_json(tuple(constellation.points))
        entry = {"gain": _to_json(complex(value.gain))} if value.gain != 1 else {}
        entry |= {} if constellation.is_complete else {"complete": False}
        return {"points": points, **entry} if entry else points
    if isinstance(value, complex):
        return [round(value.real, 6), round(value.imag, 6)]
    return list(map(_to_json, value)) if isinstance(value, tuple) else value


class WaveformModel(ABC):
    """What the constraints and reports need to know of a signal, detected or not."""

    carrier: float  # in cycles per sample

    @property
    @abstractmethod
    def name(self) -> str | None:
        """The modulation's class; `None` for an undetected signal."""

    @property
    @abstractmethod
    def band(self) -> Band:
        """The occupied band."""

    @property
    @abstractmethod
    def framing(self) -> Framing:
        """The windows that its modem takes."""

    @property
    @abstractmethod
    def error_power(self) -> float | None:
        """The relative power of noise whose standard deviation reaches a decision boundary."""

    @abstractmethod
    def to_report(self) -> dict[str, Any]:
        """Return the JSON report, with the keys kind, modulation, sps and description."""

    def get_matched_filter(self, budget: Budget) -> tuple[float, float] | None:
        """Return `(sps, rolloff)` of the receiver's root-raised-cosine filter, if it has one."""
        return budget.pulse if budget.transparent else None


@dataclass(frozen=True, kw_only=True)
class Profile(WaveformModel):
    """The fields that all waveform families share. Each family adds its own in a subclass."""

    family: ClassVar[str]

    carrier: float = declare_field(make_number_parser(-0.5, 0.5), 0.0)
    residual_db: float | None = declare_field(make_number_parser(-100, 0), None)
    preamble_len: int = declare_field(make_number_parser(0, 65536, is_integer=True), 0)
    pilot_tones: tuple[float, ...] = declare_field(
        make_list_parser(make_number_parser(-0.5, 0.5), 0, 16), ()
    )
    detector: str = declare_field(partial(parse_choice, DETECTORS), "any")
    loop_bw: float = declare_field(make_number_parser(*LOOP_BW_RANGE), DEFAULT_LOOP_BW)
    code_rate: float | None = declare_field(make_number_parser(*CODE_RATE_RANGE), None)
    amplifier: str = declare_field(partial(parse_choice, AMPLIFIERS), "any")

    @property
    @abstractmethod
    def symbol_len(self) -> float:
        """Samples from one symbol to the next."""

    @abstractmethod
    def describe_waveform(self) -> str:
        """Return one line for the log."""

    def get_burst_framing(self, sample_count: int) -> Framing:
        """Return the windows for a whole burst of at most `sample_count` samples."""
        return shorten_framing(self.framing, sample_count)

    @property
    def has_spectral_lines(self) -> bool:
        """Whether the band holds separate carriers, each with its own share of a PSR."""
        return False

    @property
    def has_gain_reference(self) -> bool:
        """Whether a receiver may take its gain from symbols that are never perturbed."""
        return bool(self.preamble_len or self.pilot_tones)

    @property
    def has_side_lobes(self) -> bool:
        """Whether the clean signal has substantial power outside `band`."""
        return False

    def to_report(self) -> dict[str, Any]:
        head = {"kind": self.family, "modulation": self.name, "sps": self.symbol_len}
        return head | {"description": self.describe_waveform()}

    def to_json(self) -> dict[str, Any]:
        """Return the family and the fields as JSON values, without receiver fields at defaults."""
        values = {
            each.name: _to_json(getattr(self, each.name))
            for each in fields(self)
            if each.name not in RECEIVER_FIELDS or getattr(self, each.name) != each.default
        }
        return {"family": self.family} | {k: v for k, v in values.items() if v is not None}

    @classmethod
    def convert_modulation(cls, name: str) -> dict[str, Any] | None:
        """Return the fields that the modulation `name` fixes; `None` if it is of another family."""
        return None

    @classmethod
    def check_fields(cls, stated: Mapping[str, Any]) -> None:
        """Raise `InputError` if the `stated` fields contradict each other."""

    def list_estimable_fields(self) -> set[str]:
        """Return the optional fields that are better estimated: a wrong default may verify."""
        return set()

    def select_constellation(self, index: int, *, drop_others: bool) -> "Profile":
        """Return the profile with its constellation `index` first."""
        return self

    def get_constellations(self) -> tuple[ScaledConstellation, ...]:
        """Return the constellations; none for a family that has no points."""
        return ()
