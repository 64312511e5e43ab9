"""Several carriers in one stream: their entries in a profile, and their channel filters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
from scipy import ndimage, signal

from ..errors import InputError
from ..signals import Samples
from ..signals.band import Band
from .profile import make_list_parser, make_number_parser
from .settings import RECEIVER_FIELDS, Settings

MAX_CARRIER_COUNT = 16
_MIN_GUARD_BAND = 1e-3  # in cycles per sample; the channel filter then has 5,000 taps
_STOPBAND_DB = 80
_PSD_LEN, _MIN_CARRIER_BINS = 2048, 12  # a narrower line is a tone, which needs no protection
_MIN_PSD, _MIN_PSD_OVER_FLOOR = 10**-3.5, 10  # over the highest density, and over the lowest
_CHANNEL_MARGIN = 0.1  # of a carrier's width, on each side where its neighbour leaves room
_BUDGET_FIELDS = ("max_loss_db", "psr_db", "disguise")
_SETTING_FIELDS = ("profile", "modulation", "sps", "rolloff", *_BUDGET_FIELDS, *RECEIVER_FIELDS)


@dataclass(frozen=True)
class Carrier:
    """The channel `band` of one carrier, and the `settings` that it states for itself."""

    band: Band
    settings: Mapping[str, Any]

    def derive_settings(self, shared: Settings) -> Settings:
        """Return the Shield's `shared` settings with its own. Its budget replaces theirs whole."""
        has_budget = any(name in self.settings for name in _BUDGET_FIELDS)
        cleared = dict.fromkeys(("profile", *(_BUDGET_FIELDS if has_budget else ())))
        return replace(shared, **{**cleared, **self.settings})


def _parse_carrier(name: str, value: Any) -> Carrier:
    if not isinstance(value, Mapping) or not {"centre", "width"} <= value.keys():
        raise InputError(f"{name} must be an object with a centre and a width")
    settings = {key: item for key, item in value.items() if item is not None}
    centre = make_number_parser(-0.5, 0.5)(f"{name}.centre", settings.pop("centre", None))
    width = make_number_parser(1e-3, 1)(f"{name}.width", settings.pop("width", None))
    for key in settings.keys() - _SETTING_FIELDS:
        raise InputError(
            f"{str(key)[:40]!r} is no field of {name}; choose from {', '.join(_SETTING_FIELDS)}"
        )
    return Carrier(Band(width, centre), settings)


def _compute_guard_band(one: Band, other: Band) -> float:
    return float(one.compute_centre_distance(other.centre)) - (one.width + other.width) / 2


def parse_carriers(name: str, value: Any) -> tuple[Carrier, ...]:
    """Parse a list of carriers whose channels do not touch."""
    carriers = make_list_parser(_parse_carrier, 1, MAX_CARRIER_COUNT)(name, value)
    for (first, one), (second, other) in combinations(enumerate(carriers), 2):
        if _compute_guard_band(one.band, other.band) < 0.999 * _MIN_GUARD_BAND:
            raise InputError(
                f"{name}[{first}] and {name}[{second}] must be at least {_MIN_GUARD_BAND:g} cycles "
                "per sample apart; lower their width"
            )
    return carriers


def estimate_carriers(samples: Samples) -> list[dict[str, float]]:
    """Return a profile's `carriers` for those that gaps in the spectrum of `samples` separate."""
    padded = np.pad(samples, (0, max(_PSD_LEN - len(samples), 0))).astype(complex)
    psd = signal.welch(padded, 1, "blackmanharris", _PSD_LEN, None, None, False, False)[1]
    psd = ndimage.uniform_filter1d(psd, 3, mode="wrap")
    first_bin = int(psd.argmin())  # so that no carrier wraps around
    threshold = max(_MIN_PSD * psd.max(), _MIN_PSD_OVER_FLOOR * np.quantile(psd, 0.02))
    runs = ndimage.find_objects(ndimage.label(np.roll(psd, -first_bin) > threshold)[0])
    edges = [(run.start, run.stop) for (run,) in runs if run.stop - run.start >= _MIN_CARRIER_BINS]
    lows, highs = (np.reshape(edges, (-1, 2)).T + first_bin - 0.5) / _PSD_LEN
    gaps = (np.roll(lows, -1) - highs) % 1
    room = np.minimum(gaps, np.roll(gaps, 1)) / 2 - _MIN_GUARD_BAND
    widths = highs - lows + 2 * np.minimum(_CHANNEL_MARGIN * (highs - lows), room)
    centres = ((lows + highs) / 2 + 0.5) % 1 - 0.5
    channels = sorted(zip(centres.round(5).tolist(), widths.round(5).tolist(), strict=True))
    return [{"centre": centre, "width": width} for centre, width in channels]


class Channeliser:
    """Filters each of `bands` out of a stream, and moves it to 0 Hz.

    Its outputs are aligned with the input, and are released `delay` samples after it.
    """

    def __init__(self, bands: Sequence[Band], offset: int) -> None:
        guards = [_compute_guard_band(*pair) for pair in combinations(bands, 2)]
        transition = min([*guards, *(band.width / 4 for band in bands)])
        tap_count, beta = signal.kaiserord(_STOPBAND_DB, 2 * transition)
        self.delay, self._centres = tap_count // 2, np.array([[band.centre] for band in bands])
        steps = np.arange(-self.delay, self.delay + 1)
        cutoffs = np.array([[min(band.width + transition, 1)] for band in bands])
        low_pass = cutoffs * np.sinc(cutoffs * steps) * np.kaiser(len(steps), beta)
        self._taps = low_pass * np.exp(2j * np.pi * self._centres * steps)
        self._history = np.zeros(self.delay, np.complex64)
        self._offset = offset  # in the stream, of the next output

    def generate_oscillators(self, offset: int, count: int) -> Samples:
        """Return the `(bands, count)` phasors at the bands' centres, from the stream's `offset`."""
        cycles = self._centres * offset % 1 + self._centres * np.arange(count)
        return np.exp(2j * np.pi * cycles).astype(np.complex64)

    def split_samples(self, samples: Samples, ends_burst: bool) -> Samples:
        """Return the `(bands, count)` samples that are ready. Exact zeros stay zero."""
        padding = np.zeros(self.delay * ends_burst, np.complex64)
        stream = np.concatenate([self._history, samples, padding])
        count = max(len(stream) - 2 * self.delay, 0)
        self._history = padding if ends_burst else stream[count:]
        if not count:
            return np.zeros((len(self._taps), 0), np.complex64)
        channels = signal.oaconvolve(stream[None], self._taps, axes=1)[:, 2 * self.delay :]
        channels = channels[:, :count] * self.generate_oscillators(self._offset, count).conj()
        self._offset += count
        return (channels * (stream[self.delay :][:count] != 0)).astype(np.complex64)
