"""The modulation table, modulation name handling, and a seeded signal generator."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from fractions import Fraction
from functools import lru_cache

import numpy as np

from ..errors import InputError, check_range, get_table_entry
from . import Samples, schemes
from .band import Band
from .constellations import (
    make_apsk_points,
    make_ook_points,
    make_pam_points,
    make_psk_points,
    make_qam_points,
)
from .pulses import PULSES


@dataclass(frozen=True)
class Modulation:
    """A classifier's class, with its family and the scheme that generates it."""

    name: str
    family: str
    scheme: schemes.Scheme


_PAPER_MODULATIONS = [
    Modulation("BPSK", "PSK", schemes.Linear(make_psk_points(2))),
    Modulation("QPSK", "PSK", schemes.Linear(make_psk_points(4))),
    *(
        Modulation(f"{order}PSK", "PSK", schemes.Linear(make_psk_points(order)))
        for order in (8, 16, 32, 64)
    ),
    *(
        Modulation(f"{order}QAM", "QAM", schemes.Linear(make_qam_points(order)))
        for order in (4, 8, 16, 32, 64, 128, 256)
    ),
    *(Modulation(f"{order}FSK", "FSK", schemes.FrequencyShift(order)) for order in (2, 4, 8, 16)),
    *(
        Modulation(f"{order}PAM", "PAM", schemes.Linear(make_pam_points(order)))
        for order in (4, 8, 16)
    ),
    Modulation("AM-DSB", "analog", schemes.DoubleSideband(carrier_power_fraction=0.85)),
    Modulation("AM-DSB-SC", "analog", schemes.DoubleSideband(carrier_power_fraction=0.0)),
    Modulation("AM-USB", "analog", schemes.SingleSideband(side=1)),
    Modulation("AM-LSB", "analog", schemes.SingleSideband(side=-1)),
    Modulation("FM", "analog", schemes.Angle(is_fm=True)),
    Modulation("PM", "analog", schemes.Angle(is_fm=False)),
]
_EXTRA_MODULATIONS = [
    Modulation("OFDM", "OFDM", schemes.Ofdm()),
    Modulation("GMSK", "FSK", schemes.FrequencyShift(2, tone_span=0.5, bt=0.35)),
    Modulation("GFSK", "FSK", schemes.FrequencyShift(2, tone_span=0.8, bt=0.5)),
    Modulation("OOK", "PAM", schemes.Linear(make_ook_points())),
    Modulation("16APSK", "QAM", schemes.Linear(make_apsk_points({4: 1, 12: 2.57}))),
    Modulation("32APSK", "QAM", schemes.Linear(make_apsk_points({4: 1, 12: 2.53, 16: 4.3}))),
    Modulation("PI/4-DQPSK", "PSK", schemes.Linear(make_psk_points(4), rotation_cycles=1 / 8)),
    Modulation("OQPSK", "PSK", schemes.Linear(make_qam_points(4), iq_stagger=0.5)),
]
MODULATIONS = {
    modulation.name: modulation for modulation in _PAPER_MODULATIONS + _EXTRA_MODULATIONS
}
PAPER_CLASSES = tuple(modulation.name for modulation in _PAPER_MODULATIONS)

# Classes that are indistinguishable within one frame, or that are two names of one signal.
_EQUIVALENT_CLASSES = {"4QAM": "QPSK", "32PSK": "16PSK", "64PSK": "16PSK", "GFSK": "GMSK"}
# Other labels that reveal a true class: Gaussian FSK is 2FSK, π/4-DQPSK uses the points of QPSK and
# 8PSK, and OQPSK those of QPSK.
_ACCEPTED_LABELS = {"2FSK": ("GMSK",), "PI/4-DQPSK": ("QPSK", "8PSK"), "OQPSK": ("QPSK",)}


# Modulations that no shipped classifier has a class for. They can be declared but not generated.
_DECLARABLE_SCHEMES: dict[str, schemes.Linear | schemes.FrequencyShift] = {
    **{f"{order}QAM": schemes.Linear(make_qam_points(order)) for order in (512, 1024, 4096)},
    "64APSK": schemes.Linear(make_apsk_points({4: 1, 12: 2.4, 20: 4.3, 28: 7})),
    **dict.fromkeys(("DBPSK", "PI/2-BPSK"), schemes.Linear(make_psk_points(2))),
    "DQPSK": schemes.Linear(make_psk_points(4)),
    "D8PSK": schemes.Linear(make_psk_points(8)),
    "MSK": schemes.FrequencyShift(2, tone_span=0.5),
    "32FSK": schemes.FrequencyShift(32),
}


def _normalise_name(name: str) -> str:
    """Return `name` in upper case, without separators, and with the modulation order first."""
    compact_name = re.sub(r"[\s_-]", "", name.upper().replace("Π", "PI"))
    return re.sub(r"^([A-Z]+)(\d+)$", r"\2\1", compact_name)


_CANONICAL_NAMES = {_normalise_name(name): name for name in (*MODULATIONS, *_DECLARABLE_SCHEMES)}
_CANONICAL_NAMES |= {"WBFM": "FM", "2PSK": "BPSK", "4PSK": "QPSK", "PI/4QPSK": "PI/4-DQPSK"}


@lru_cache(maxsize=1024)
def get_canonical_name(name: str) -> str:
    """Return the canonical spelling of a name such as qam_16, or `name` itself if it is unknown."""
    return _CANONICAL_NAMES.get(_normalise_name(name), name)


def resolve_modulation_name(name: str, classes: Sequence[str] = ()) -> str:
    """Return the canonical spelling of `name`, a known modulation or one of a model's `classes`."""
    known_names = {
        _normalise_name(class_name): class_name for class_name in classes
    } | _CANONICAL_NAMES
    if _normalise_name(name) not in known_names:
        close_matches = get_close_matches(_normalise_name(name), known_names, cutoff=0)
        raise InputError(
            f"unknown modulation {name!r}; the nearest names are "
            f"{', '.join(dict.fromkeys(known_names[key] for key in close_matches))}, "
            "or leave it out"
        )
    return known_names[_normalise_name(name)]


def get_scheme(name: str) -> schemes.Scheme | None:
    """Return the scheme of a modulation that can be generated or declared, in any spelling."""
    entry = MODULATIONS.get(name := get_canonical_name(name))
    return entry.scheme if entry else _DECLARABLE_SCHEMES.get(name)


def is_linear(name: str) -> bool:
    """Return whether `name` is a linear modulation whose I and Q share their symbol instants."""
    scheme = get_scheme(name)
    return isinstance(scheme, schemes.Linear) and not scheme.iq_stagger


def get_error_power(name: str) -> float | None:
    """Return the `get_error_power` of a linear or FSK modulation, or `None` for any other."""
    scheme = get_scheme(name)
    return (
        scheme.error_power if isinstance(scheme, schemes.Linear | schemes.FrequencyShift) else None
    )


def get_scoring_class(name: str) -> str:
    """Return the class that `name` is scored as. For example, 4QAM is scored as QPSK."""
    return _EQUIVALENT_CLASSES.get(get_canonical_name(name), get_canonical_name(name))


def is_correct_label(label: str, true_class: str) -> bool:
    """Return whether the predicted `label` is scored as correct for `true_class`."""
    return get_scoring_class(label) in (
        get_scoring_class(true_class),
        *_ACCEPTED_LABELS.get(get_scoring_class(true_class), ()),
    )


def get_modulation_family(name: str) -> str:
    """Return PSK, QAM, FSK, PAM, analog or OFDM; or `name` itself if it is not in `MODULATIONS`."""
    modulation = MODULATIONS.get(get_scoring_class(name))
    return modulation.family if modulation else name


@dataclass(frozen=True)
class Waveform:
    """The parameters of a generated signal. The defaults are the paper's.

    `sps` is rounded to a multiple of 0.25. `deviation` scales the frequency or phase deviation of
    FSK, FM and PM.
    """

    modulation: str = "QPSK"
    sps: float = 2
    pulse: str = "rc"
    rolloff: float = 0.35
    deviation: float = 1.0

    def __post_init__(self) -> None:
        name = get_table_entry(MODULATIONS, get_canonical_name(self.modulation), "modulation").name
        get_table_entry(PULSES, self.pulse, "pulse")
        check_range("sps", self.sps, 2, 64)
        check_range("rolloff", self.rolloff, 0.05, 1)
        object.__setattr__(self, "modulation", name)
        object.__setattr__(self, "pulse", self.pulse.lower())
        object.__setattr__(self, "sps", round(4 * self.sps) / 4)

    @property
    def band(self) -> Band:
        """The full band of a pulse-shaped waveform, or the main lobe of FSK, FM, PM and OFDM."""
        width = MODULATIONS[self.modulation].scheme.compute_bandwidth(self.rolloff, self.deviation)
        return Band(min(width / self.sps, 1.0))


class Modulator:
    """Generates `rows` infinite, independent streams of one waveform, each of unit mean power."""

    def __init__(
        self, waveform: Waveform, seed: int | np.random.Generator | None = 0, rows: int = 1
    ) -> None:
        interpolation, self._decimation = Fraction(waveform.sps).as_integer_ratio()
        # Each chunk has a whole number of output samples and of half-rate message symbols.
        chunk_symbol_count = 8 * -(-160 // round(waveform.sps))
        rng = np.random.default_rng(seed)
        context = schemes.StreamContext(
            rng,
            rows,
            chunk_symbol_count,
            interpolation,
            waveform.pulse,
            waveform.rolloff,
            waveform.deviation,
        )
        self._chunks = MODULATIONS[waveform.modulation].scheme.generate_chunks(context)
        self._buffer = np.empty((rows, 0), np.complex64)

    def take(self, count: int) -> Samples:
        """Return the next `(rows, count)` samples. The stream does not depend on the call sizes."""
        chunks, buffered_count = [self._buffer], self._buffer.shape[1]
        while buffered_count < count:
            chunks.append(next(self._chunks)[:, :: self._decimation].astype(np.complex64))
            buffered_count += chunks[-1].shape[1]
        samples, self._buffer = np.hsplit(np.hstack(chunks), [count])
        return samples
