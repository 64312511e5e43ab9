"""Checks that reject a disguise before it replaces a signal with zeros."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch

from ..errors import InputError
from ..signals.power import compute_frame_peak
from .constellation import Array
from .constraints.full_scale import compute_peak_limit
from .disguiser import Disguiser, require_nestings
from .families import CPU
from .nesting import get_disguise, iterate_named_constellations, require_nesting
from .profile import Profile
from .profile_file import StatedProfile
from .segment import Segment
from .settings import Budget

_RECENT_FRAME_COUNT = 8
_PEAK_MARGIN = 1.05  # a long stream reaches higher peaks than those few frames
_PLACEHOLDER_SPS = 4  # completes a stated profile; no nesting depends on it


def _get_limits(stated: StatedProfile, budget: Budget) -> tuple[float | None, float | None, str]:
    receiver = stated.receiver
    return budget.max_loss_db, receiver.get("code_rate"), receiver.get("detector", "any")


def check_stated_waveform(stated: StatedProfile, modulation: str | None, budget: Budget) -> None:
    """Raise `InputError` if `stated` or `modulation` rules out the disguise of `budget`."""
    disguise, limits = str(budget.disguise), _get_limits(stated, budget)
    get_disguise(disguise)
    if modulation and modulation != "OFDM":
        require_nesting(modulation, disguise, *limits)
    for constellation, _ in stated.fields.get("constellations", ()):
        require_nesting(constellation, disguise, *limits)
    if not any("constellations" in family.field_names for family in stated.families):
        require_nesting(stated.families[0].profile.family.upper(), disguise)
    if all("sps" in family.field_names for family in stated.families):
        stated = replace(stated, fields={"sps": _PLACEHOLDER_SPS, **stated.fields})
    for with_defaults in (False, True):
        for profile in stated.iterate_profiles(with_defaults=with_defaults):
            require_nestings(replace(profile, **stated.receiver), budget)


def check_unknown_waveform(stated: StatedProfile, budget: Budget) -> None:
    """Raise `InputError` if no sparser constellation can have the disguise within `budget`."""
    shown, limits = get_disguise(str(budget.disguise)), _get_limits(stated, budget)
    for constellation in iterate_named_constellations():
        if len(constellation) < len(shown):
            with suppress(InputError):
                require_nesting(constellation, shown.name, *limits)
                return
    raise InputError(
        f"no modulation can be disguised as {shown.name} with max_loss_db={budget.max_loss_db} "
        f"and detector={limits[2]}; raise max_loss_db or leave it out, or choose another disguise"
    )


def _measure_disguised_peaks(segment: Segment, rows: Array, budget: Budget) -> Array:
    """Return the `(len(rows),)` peaks of those frames of `segment` with a trial disguise."""
    assert segment.lock
    windows, demodulation, _ = segment.open_windows(CPU, rows)
    assert demodulation
    modem, level_gains = segment.lock.modem, (1.0,) * len(segment.lock.profile.get_constellations())
    source = Disguiser().build_offsets(modem, budget, level_gains)
    assert source
    shape = len(rows), modem.symbol_count * source.bytes_per_symbol
    random_bytes = torch.from_numpy(np.random.default_rng(0).integers(256, size=shape, dtype="u1"))
    added = demodulation.synthesise_samples(source(demodulation, random_bytes)[0], windows.level)
    peaks = compute_frame_peak(segment.frames[rows] + added[:, segment.rows.framing.frame])
    return peaks[:, 0].numpy()


def _check_segment(segment: Segment, row_count: int, budget: Budget) -> None:
    """Raise `InputError` if the disguise would zero one of the last `row_count` frames."""
    rows, peaks = np.arange(len(segment.rows))[-row_count:], np.zeros(len(segment.rows))
    if isinstance(segment.waveform, Profile):
        require_nestings(segment.waveform, budget)
        if not segment.lock:  # the frames of the paper's methods are not demodulated
            return
        peaks[rows] = _PEAK_MARGIN * _measure_disguised_peaks(segment, rows, budget)
    limits = compute_peak_limit(compute_frame_peak(segment.frames))[:, 0].numpy()
    is_refused, reason = Disguiser().find_refusals(segment, budget, peaks, limits)
    if is_refused[rows].any():
        raise InputError(reason)


class RecentFrames:
    """The last `_RECENT_FRAME_COUNT` frames of a stream. Another thread may check them."""

    def __init__(self) -> None:
        self._segments: list[tuple[Segment, int]] = []  # with a row count; the latest first

    def add_segment(self, segment: Segment) -> None:
        """Append `segment`, and drop the frames that are no longer recent."""
        kept, remaining_count = [], _RECENT_FRAME_COUNT
        for each, row_count in [(segment, len(segment.rows)), *self._segments]:
            if remaining_count > 0:
                kept.append((each, min(row_count, remaining_count)))
                remaining_count -= row_count
        self._segments = kept

    @torch.no_grad()
    def check_disguise(self, budget: Budget) -> None:
        """Raise `InputError` if the disguise of `budget` would zero one of these frames."""
        for segment, row_count in self._segments:
            _check_segment(segment, row_count, budget)
