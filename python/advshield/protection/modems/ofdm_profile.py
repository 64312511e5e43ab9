"""The profile of OFDM with a cyclic prefix."""

import cmath
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ...errors import InputError, check_flag
from ...signals.band import Band
from ..framing import Framing, select_ratio
from ..profile import Profile, declare_field, make_list_parser, make_number_parser
from .ofdm_grid import OfdmLayout
from .points import PointProfile

MAX_FFT_LEN = 32768
_FRAME_LEN = 2048  # approximate, and at the working rate
_MIN_FRAME_SYMBOLS, _MIN_LONG_FRAME_SYMBOLS, _LONG_FFT_LEN = 6, 3, 8192
# Of `fft_len`: how much longer an unlisted prefix may be. NR at 60 kHz has 1/32.
_MAX_PREFIX_EXTENSION = 1 / 20

_parse_sample_count = make_number_parser(0, MAX_FFT_LEN // 2, is_integer=True)
_parse_carriers = make_list_parser(
    make_number_parser(-MAX_FFT_LEN // 2, MAX_FFT_LEN // 2, is_integer=True), 0, MAX_FFT_LEN
)


def is_on_axis(value: complex) -> bool:
    """Return whether the phase of `value` is a multiple of 90°, to about 1°."""
    return abs(math.sin(2 * cmath.phase(value))) < 0.04


@dataclass(frozen=True, kw_only=True)
class OfdmProfile(PointProfile):
    """Carriers are numbered from the centre. `pilot_carriers` has one list for each symbol.

    With a `pilot_gain`, the fixed pilots lie on the first constellation's axes at that amplitude.
    A `flexible_grid` is scheduled: its symbols may have longer prefixes, and may mix
    constellations, pilots and empty cells. `ofdm_pilots` explains `pilot_recurrence`. With
    `symbol_phases` each symbol has a phase of its own, as from NR's phase compensation.
    """

    family = "ofdm"

    preamble_len: int = declare_field(make_number_parser(0, 32, is_integer=True), 3)
    fft_len: int = declare_field(make_number_parser(16, MAX_FFT_LEN, is_integer=True))
    cp_lens: tuple[int, ...] = declare_field(
        make_list_parser(make_number_parser(2, MAX_FFT_LEN // 2, is_integer=True), 1, 1024)
    )
    occupied_carriers: tuple[int, ...] = declare_field(_parse_carriers)
    pilot_carriers: tuple[tuple[int, ...], ...] = declare_field(
        make_list_parser(_parse_carriers, 0, 256), ()
    )
    pilot_gain: float | None = declare_field(make_number_parser(0.01, 100), None)
    pilot_recurrence: tuple[int, ...] = declare_field(
        make_list_parser(make_number_parser(1, 256, is_integer=True), 0, 64), ()
    )
    pilot_spacings: tuple[int, ...] = declare_field(
        make_list_parser(make_number_parser(1, 64, is_integer=True), 0, 8), ()
    )
    flexible_grid: bool = declare_field(check_flag, False)
    symbol_phases: bool = declare_field(check_flag, False)
    window_rolloff: int = declare_field(_parse_sample_count, 0)
    window_advance: int = declare_field(_parse_sample_count, 0)
    filtered: bool = declare_field(check_flag, False)
    has_sync_words: bool = declare_field(check_flag, False)

    def list_estimable_fields(self) -> set[str]:
        return {"pilot_carriers", "window_rolloff", "filtered", "has_sync_words"} | (
            {"symbol_phases"} if self.flexible_grid else set()
        )

    @classmethod
    def convert_modulation(cls, name: str) -> dict[str, Any] | None:
        return {} if name == "OFDM" else super().convert_modulation(name)

    @classmethod
    def check_fields(cls, stated: Mapping[str, Any]) -> None:
        fft_len, cp_lens = (
            stated.get("fft_len", MAX_FFT_LEN),
            stated.get("cp_lens", (MAX_FFT_LEN // 2,)),
        )
        pilots = {carrier for row in stated.get("pilot_carriers", ()) for carrier in row}
        for name, carriers in (
            ("occupied_carriers", stated.get("occupied_carriers", ())),
            ("pilot_carriers", pilots),
        ):
            if any(not -fft_len / 2 <= carrier < fft_len / 2 for carrier in carriers):
                raise InputError(
                    f"{name} must lie from {-(fft_len // 2)} to {(fft_len - 1) // 2}, "
                    f"as fft_len is {fft_len}"
                )
        if "occupied_carriers" in stated and len(set(stated["occupied_carriers"]) - pilots) < 2:
            raise InputError(
                "occupied_carriers must hold at least 2 carriers that are never pilots"
            )
        if "cp_lens" in stated and max(cp_lens) > fft_len:
            raise InputError(f"cp_lens must not exceed the fft_len of {fft_len}")
        if stated.get("window_rolloff", 0) >= min(cp_lens):
            raise InputError(
                f"window_rolloff must be less than the shortest of cp_lens, {min(cp_lens)}"
            )
        if bool(stated.get("pilot_recurrence")) != bool(stated.get("pilot_spacings")):
            raise InputError("pilot_recurrence and pilot_spacings must be given together")
        if stated.get("pilot_gain") and stated.get("flexible_grid"):
            raise InputError("pilot_gain needs flexible_grid to be false")
        for name in ("pilot_recurrence", "symbol_phases"):
            if stated.get(name) and not stated.get("flexible_grid"):
                raise InputError(f"{name} needs flexible_grid to be true")

    def select_constellation(self, index: int, *, drop_others: bool) -> Profile:
        selected = super().select_constellation(index, drop_others=drop_others)
        if not (index and self.pilot_gain):
            return selected
        ratio = self.constellations[0].gain / self.constellations[index].gain
        pilot_gain = round(self.pilot_gain * abs(ratio), 3) if is_on_axis(ratio) else None
        return replace(selected, pilot_gain=pilot_gain)  # type: ignore[call-arg]

    @cached_property
    def fixed_pilots(self) -> tuple[int, ...]:
        """The carriers that are a pilot in every symbol."""
        return tuple(sorted(set(self.active_carriers).intersection(*self.pilot_carriers or [()])))

    @cached_property
    def layout(self) -> OfdmLayout:
        """The timing of the symbols."""
        cp_len, overlap = min(self.cp_lens), max(self.window_rolloff - 1, 0)
        extension_len = max(self.cp_lens) - cp_len
        if self.flexible_grid:
            extension_len = max(extension_len, int(_MAX_PREFIX_EXTENSION * self.fft_len))
        return OfdmLayout(self.fft_len, cp_len, overlap, extension_len)

    @cached_property
    def data_carriers(self) -> tuple[int, ...]:
        """The occupied carriers that are a pilot in no symbol."""
        return tuple(sorted(set(self.occupied_carriers).difference(*self.pilot_carriers)))

    @cached_property
    def active_carriers(self) -> tuple[int, ...]:
        """The data carriers and the pilots."""
        return tuple(sorted(set(self.occupied_carriers).union(*self.pilot_carriers)))

    @property
    def symbol_len(self) -> int:
        return self.layout.symbol_len

    @property
    def name(self) -> str:
        return "OFDM"

    @cached_property
    def band(self) -> Band:
        reach = max(map(abs, self.active_carriers))
        return Band(min((2 * reach + 1) / self.fft_len, 1.0), self.carrier)

    @cached_property
    def framing(self) -> Framing:
        """Whole symbols, with margins in which to see a preamble that starts before the frame."""
        ratio, symbol_len = select_ratio(Band(0.85 * self.band.width)), self.symbol_len
        min_count = _MIN_FRAME_SYMBOLS if self.fft_len < _LONG_FFT_LEN else _MIN_LONG_FRAME_SYMBOLS
        frame_symbols = max(
            round(_FRAME_LEN * ratio / symbol_len), min_count, self.preamble_len + 3
        )
        min_margin = 2 if self.preamble_len or self.filtered or self.layout.overlap else 1
        margin = max(self.preamble_len - 1, min_margin) * symbol_len
        frame_len, fade = frame_symbols * symbol_len, symbol_len + self.layout.max_extension_len
        window_len = frame_len + fade + 2 * margin
        working_len = 32 * math.ceil(window_len / ratio / 32)
        return Framing(frame_len, margin, fade, window_len / working_len, True)

    @property
    def error_power(self) -> float:
        # The stock equaliser takes each PSK symbol as the next one's reference, so it errs twice.
        return min(c.error_power / (2 if c.is_psk else 1) for c, _ in self.constellations)

    @property
    def has_spectral_lines(self) -> bool:
        return True

    @property
    def has_gain_reference(self) -> bool:
        return True

    def describe_waveform(self) -> str:
        names = " or ".join(dict.fromkeys(c.name for c, _ in self.constellations))
        layout = (
            f"FFT length {self.fft_len}, prefix {'/'.join(map(str, dict.fromkeys(self.cp_lens)))}"
        )
        return f"OFDM, {layout}, {len(self.data_carriers)} carriers of {names}"

    def to_report(self) -> dict[str, Any]:
        return super().to_report() | {"sps": None}
