"""FSK, GFSK and MSK: symbols on the frequency of a constant envelope."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...errors import InputError, check_flag
from ...signals import Samples
from ...signals.band import Band
from ...signals.modulations import get_scheme
from ...signals.schemes import FrequencyShift
from ..adjacent_power import mask_adjacent_bins
from ..framing import Framing
from ..framing.windows import TAPER_FRACTION, Windows
from ..profile import Profile, declare_field, make_number_parser
from ..settings import DEFAULT_ROLLOFF, MAX_SPS
from . import (
    Acquisition,
    Modem,
)
from .fsk_demodulation import FskDemodulation
from .fsk_offsets import AdditiveDemodulation, PhaseDemodulation
from .fsk_receivers import compute_channel_filter, has_msk_receiver
from .masks import mask_interior
from .pulses import Pulse, PulseFilter, parse_pulse
from .sync_words import SyncWordDetector, parse_sync_words, to_digits

ORDERS = (2, 4, 8, 16, 32)
_WORKING_SPS = (2, 4, 8, 16)
# The gain's one-sided bandwidth in symbol rates: for any pulse, and for a band-limited one.
_GAIN_BANDWIDTH, _NYQUIST_GAIN_BANDWIDTH, _GAIN_TRANSITION = 0.7, 0.55, 0.5
_ADJACENT_DISTANCES = 0.3, 0.5, 0.75, 1, 1.3, 1.8  # from the outer tones, in symbol rates
_NGRAM_BITS = 24  # of a sync word; they fit between a window's taper and its frame


def _parse_order(name: str, value: Any) -> int:
    if value not in ORDERS:
        raise InputError(f"{name} must be one of {', '.join(map(str, ORDERS))}, not {value!r}")
    return int(value)


@dataclass(frozen=True, kw_only=True)
class FskProfile(Profile):
    """`order` tones around the carrier, `modulation_index` symbol rates apart."""

    family = "fsk"

    sps: float = declare_field(make_number_parser(2, MAX_SPS))
    pulse: str | tuple[float, ...] = declare_field(parse_pulse)
    bt: float = declare_field(make_number_parser(0.2, 1.2), 0.35)
    rolloff: float = declare_field(make_number_parser(0.05, 1), DEFAULT_ROLLOFF)
    order: int = declare_field(_parse_order)
    modulation_index: float = declare_field(make_number_parser(0.005, 64))
    sync_words: tuple[str, ...] = declare_field(parse_sync_words, ())
    strict_mask: bool = declare_field(check_flag, False)

    @classmethod
    def check_fields(cls, stated: Mapping[str, Any]) -> None:
        highest = int(max("".join(stated.get("sync_words", ())), default=0))
        if highest >= (order := stated.get("order", ORDERS[-1])):
            raise InputError(f"sync_words must have digits below the order {order}, not {highest}")

    def list_estimable_fields(self) -> set[str]:
        return {"rolloff"} if self.is_nyquist else {"bt"} if self.pulse == "gaussian" else set()

    @property
    def is_nyquist(self) -> bool:
        """Whether the frequency pulse is band-limited, with a `rolloff`."""
        return self.pulse in ("rrc", "rc", "c4fm")

    @property
    def is_additive(self) -> bool:
        """Whether the envelope may vary. That costs a coherent or filtered receiver too much."""
        is_sensitive = self.order > 2 or self.is_nyquist or has_msk_receiver(self)
        return self.amplifier == "linear" and not is_sensitive

    @classmethod
    def convert_modulation(cls, name: str) -> dict[str, Any] | None:
        scheme = get_scheme(name)
        return {"order": scheme.order} if isinstance(scheme, FrequencyShift) else None

    @property
    def symbol_len(self) -> float:
        return self.sps

    @property
    def pulse_shape(self) -> Pulse:
        """The frequency pulse."""
        shape = self.rolloff if self.is_nyquist else self.bt if self.pulse == "gaussian" else 1.0
        return Pulse(self.pulse, shape, self.sps)

    @property
    def tone_span(self) -> float:
        """The distance between the outer tones, in symbol rates."""
        return self.modulation_index * (self.order - 1)

    @property
    def name(self) -> str:
        if self.order == 2 and self.pulse == "gaussian":
            return "GMSK" if abs(self.modulation_index - 0.5) < 0.02 else "GFSK"
        return f"{self.order}FSK"

    @property
    def band(self) -> Band:
        return Band(min((self.tone_span + 1) / self.sps, 1.0), self.carrier)

    @property
    def channel_width(self) -> float:
        """What a perturbation may fill, in symbol rates. Close tones need their side lobes too."""
        return min(self.tone_span + (1.2 if self.order == 2 else 2.6), self.sps + 0.2)

    @property
    def working_sps(self) -> int:
        """Samples per symbol at the working rate."""
        width = min(self.channel_width, self.sps)
        return next((sps for sps in _WORKING_SPS if width <= sps), _WORKING_SPS[-1])

    @property
    def framing(self) -> Framing:
        return Framing.from_ratio(self.sps / self.working_sps)

    @cached_property
    def error_power(self) -> float:
        """For a receiver that decides by the phase rotation over a symbol."""
        frequency = np.linspace(-3, 3, 121)
        pulse = self.pulse_shape
        ideal = Pulse(pulse.kind, pulse.shape, math.inf) if isinstance(pulse.kind, str) else pulse
        response = ideal.compute_response(frequency).real * (np.abs(frequency) <= ideal.sps / 2)
        own_fraction = min(float(response @ np.sinc(frequency)) / 20 + 0.034, 1)
        margin = math.pi * min(self.modulation_index, 1) * (2 * own_fraction - 1)
        return max(margin, 0.05) ** 2 / 2  # all of it may fall on the phase, at both instants

    def describe_waveform(self) -> str:
        return (
            f"{self.name}, index {self.modulation_index:.2f}, {self.pulse_shape.describe_shape()}"
        )


class FskModem(Modem):
    """A frequency discriminator, and a zero-ISI filter for the frequency pulse."""

    profile: FskProfile
    is_coherent = False
    inner: Tensor  # (symbols,): 0 in the window's tapered ends
    channel_filter: Tensor
    gain_filter: Tensor  # (2 × symbols,): the band of the offsets
    adjacent_bins: Tensor  # (window_len, distances): 1 beyond each of _ADJACENT_DISTANCES

    def __init__(self, profile: FskProfile, framing: Framing, device: torch.device) -> None:
        super().__init__(profile, framing, device)
        self.symbol_count = count = framing.working_len // profile.working_sps
        self.frequency_tolerance = 0.005 * profile.modulation_index / profile.sps
        self.typical_delay = (profile.sps - 1) / 2 % 1 / profile.sps  # symbols begin on a sample
        self.filter = PulseFilter(profile.pulse_shape, count, device)
        self.taper_len = math.ceil(TAPER_FRACTION * framing.margin / profile.sps) + 1
        self.register_buffer("inner", mask_interior(count, self.taper_len, device))
        gains = compute_channel_filter(
            profile.channel_width, framing.working_len, profile.working_sps
        )
        self.register_buffer("channel_filter", gains.to(device, torch.complex64))
        bandwidth = _NYQUIST_GAIN_BANDWIDTH if profile.is_nyquist else _GAIN_BANDWIDTH
        gains = compute_channel_filter(2 * bandwidth, 2 * count, 2, _GAIN_TRANSITION)
        self.register_buffer("gain_filter", gains.to(device, torch.complex64))
        edges = profile.tone_span / 2 + torch.tensor(_ADJACENT_DISTANCES, device=device)
        self.register_buffer(
            "adjacent_bins", mask_adjacent_bins(framing.window_len, edges / profile.sps)
        )
        words = list(map(to_digits, profile.sync_words))
        ngram_len = math.ceil(_NGRAM_BITS / math.log2(profile.order))
        self.word_detector = SyncWordDetector(words, ngram_len, device) if words else None

    def demodulate_windows(
        self,
        windows: Windows,
        delay: Tensor | None,
        gain: Tensor,
        masked: bool = True,
        search_frequency: bool = False,
    ) -> FskDemodulation:
        """Without a `delay`, it estimates one."""
        kind = AdditiveDemodulation if self.profile.is_additive else PhaseDemodulation
        return kind(self, windows, delay, gain, masked, search_frequency)

    def acquire_sync(
        self, windows: Windows, expected_gain: Tensor, search_frequency: bool
    ) -> Acquisition:
        ones = torch.ones_like(expected_gain)
        found = self.demodulate_windows(windows, None, ones, True, search_frequency)
        measured, zeros = found.measurements, 0 * ones[:, 0]
        is_significant = measured.frequency_error.abs() > self.frequency_tolerance
        return Acquisition(
            measured.is_verified & found.clock.is_reliable[:, 0],
            found.clock.delay[:, 0],
            measured.gain_ratio,
            measured.frequency_error * is_significant,
            zeros,
            zeros,
            found.labels,
            torch.full((len(windows),), self.profile.order),
        )

    def count_sync_ngrams(self, windows: Windows) -> int:
        indices = self.demodulate_windows(windows, None, torch.ones(len(windows), 1)).indices
        return self.word_detector.count_ngrams(indices) if self.word_detector else 0

    def generate_signal(self, rng: np.random.Generator, row_count: int) -> Samples:
        profile = self.profile
        indices = rng.integers(profile.order, size=(row_count, self.symbol_count))
        tones = (indices - (profile.order - 1) / 2) * profile.modulation_index / profile.sps
        phase = np.cumsum(profile.pulse_shape.shape_symbols(tones, self.typical_delay).real, 1)
        return np.exp(2j * np.pi * phase).astype(np.complex64)
