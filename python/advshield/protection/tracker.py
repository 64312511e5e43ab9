"""The waveform tracker: which profile holds for each frame of a stream.

    SEARCHING --a candidate verifies--> LOCKED --every attempt fails on a frame--> SEARCHING
    SEARCHING --no candidate is left--> BACKOFF --its time is up, or the signal changes--> SEARCHING

All decisions go by offsets in the stream, so the sizes of the pushes change nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from itertools import takewhile

import numpy as np

from ..signals import FRAME_LEN
from ..signals.band import Band
from .acquisition import Link
from .families import CPU, get_modem
from .framing import Framing
from .framing.buffer import MIN_BURST_LEN, Rows, SampleBuffer, count_leading
from .framing.bursts import Burst
from .keystream import SymbolKeystream
from .lock import MAX_BACKOFF_FRAMES, Backoff, LinkLock, ProgramLoader
from .modems.undetected import UndetectedWaveform
from .profile import Profile, WaveformModel
from .profile_file import StatedProfile
from .program import LockedProgram
from .search import LONG_OBSERVATION_LEN, ProfileSearch
from .segment import Segment, extract_segment
from .settings import Budget

_RECENT_LINK_COUNT = 4  # which are tried before a new estimate
_MIN_ROW_LIMIT, _MAX_ROW_LIMIT = 8, 1 << 16  # rows per batch; it grows while all of them verify
_RETRY_ROW_LIMIT = 32  # after a row has failed, since the next attempt is likely to fail on it too
_MAX_DISGUISE_BACKOFF_FRAMES = 4  # those frames are not sent
# If the signal changes or a burst starts, the back-off is this much shorter, and at most that long.
_CHANGE_DIVISOR, _MAX_CHANGE_BACKOFF = 8, 4 * FRAME_LEN
_KEYED_FRAMING = Framing(160, 16, 64, follows_waveform=True)  # most pulses are short


class State(Enum):
    """See the module's diagram."""

    SEARCHING = auto()
    LOCKED = auto()
    BACKOFF = auto()


def _load_bare_program(profile: Profile, framing: Framing, level: float) -> LockedProgram:
    return LockedProgram(get_modem(profile, framing), None, CPU)


@dataclass(frozen=True)
class Request:
    """What the caller needs of the next segment. By default it gets no offsets."""

    select_framing: Callable[[Band], Framing]
    budget: Budget
    max_sample_count: int
    get_program: ProgramLoader = _load_bare_program


class WaveformTracker:
    """Hands out the frames of `buffer` in segments. `waveform` and `band` are the last one's."""

    def __init__(self, buffer: SampleBuffer, stated: StatedProfile, seed: int | None = 0) -> None:
        self.state, self.band = State.SEARCHING, Band()
        self.waveform: WaveformModel = UndetectedWaveform()
        self._buffer, self._stated, self._keystream = buffer, stated, SymbolKeystream(seed)
        self._undetected = UndetectedWaveform()
        self._lock: LinkLock | None = None  # while SEARCHING, the candidate under test
        self._search: ProfileSearch | None = None
        self._recent: list[Link] = []  # that were locked, the latest first
        self._backoff, self._row_limit = Backoff(), _MIN_ROW_LIMIT

    def complete_profile(self, profile: Profile) -> Profile:
        """Return the recent profile that extends `profile` by more constellations, or itself."""
        entries = set(profile.get_constellations())
        profiles = (link.profile for link in self._recent)
        return next(
            (each for each in profiles if entries and entries < set(each.get_constellations())),
            profile,
        )

    def get_framing(self, select_framing: Callable[[Band], Framing]) -> Framing:
        """Return the framing of the next rows, for a method with this `select_framing`."""
        waveform = self._lock.link.profile if self._lock else self._undetected
        framing = select_framing(waveform.band)
        return waveform.framing if framing.follows_waveform else framing

    def _fit_framing(self, framing: Framing, budget: Budget, burst: Burst) -> Framing:
        """Give short bursts short frames. A network on the samples needs the whole window."""
        if not (budget.uses_symbol_offsets and framing.follows_waveform):
            return framing
        if not self._lock:
            return _KEYED_FRAMING if self._undetected.is_keyed else framing
        profile = self._lock.link.profile
        return profile.get_burst_framing(burst.max_recent_len) if burst.is_closed else framing

    def take_segment(self, request: Request) -> Segment | None:
        """Return the next frames that are ready, if any. They then count as released."""
        budget, segment = request.budget, None
        # The paper's frames depend on the waveform only for their band and their EVM limit.
        is_fixed = budget.band and budget.max_evm_db is not None and budget.max_loss_db is None
        while True:
            fit_framing = partial(
                self._fit_framing, self.get_framing(request.select_framing), budget
            )
            if not (
                rows := self._buffer.peek_rows(
                    fit_framing, self._row_limit, request.max_sample_count
                )
            ):
                return None
            if is_fixed and not rows.framing.follows_waveform:
                segment = extract_segment(self._buffer, rows, UndetectedWaveform())
            elif self.state is State.BACKOFF:
                segment = self._take_undetected_segment(rows, budget)
            elif self._lock:
                segment = self._take_locked_segment(self._lock, rows, request)
            elif not self._select_candidate(rows, budget):
                return None
            if segment:
                break
        row_count = len(segment.rows)
        is_whole = row_count == len(rows)
        limit = 4 * self._row_limit if is_whole else min(row_count, _RETRY_ROW_LIMIT)
        self._row_limit = min(max(limit, _MIN_ROW_LIMIT), _MAX_ROW_LIMIT)
        self.waveform, self.band = segment.waveform, segment.get_band(-1)
        self._buffer.release_until(segment.rows.runs[-1].stop)
        return segment

    def cancel_search(self) -> None:
        """Drop any search in progress, after its samples have been discarded."""
        if self.state is State.SEARCHING:
            self._lock = self._search = None

    def _start_search(self, rows: Rows, budget: Budget, recent: list[Link]) -> ProfileSearch:
        backoff = self._backoff
        since = backoff.first_offset if 0 < backoff.duration < LONG_OBSERVATION_LEN else None
        self.state, self._lock, self._row_limit = State.SEARCHING, None, _MIN_ROW_LIMIT
        self._search = ProfileSearch(self._buffer, rows, self._stated, budget, recent, since)
        return self._search

    def _select_candidate(self, rows: Rows, budget: Budget) -> bool:
        """Set up the next candidate, or back off. Return false if more samples are needed first."""
        search = self._search or self._start_search(rows, budget, self._recent)
        for link in search.candidates:
            self._undetected = search.undetected
            if not link:
                return False
            if not budget.disguise or all(
                c.is_complete for c, _ in link.profile.get_constellations()
            ):
                self._lock = LinkLock(link, search.prior, self._buffer, self._keystream)
                return True
        self.state, self._undetected, self._search = State.BACKOFF, search.undetected, None
        frame_count = _MAX_DISGUISE_BACKOFF_FRAMES if budget.disguise else MAX_BACKOFF_FRAMES
        if search.sample_count < MIN_BURST_LEN:
            self._backoff.last_offset = search.start
        elif budget.disguise and search.undetected.is_idle:  # data may begin in any frame
            self._backoff = Backoff(last_offset=search.start)
        else:
            self._backoff.record_failure(
                search.start, frame_count * search.undetected.framing.frame_len
            )
        return True

    def _take_locked_segment(self, lock: LinkLock, rows: Rows, request: Request) -> Segment | None:
        # A new modulation tag needs a new search, unless a profile overrules the tags.
        runs = takewhile(
            lambda run: self._stated.fields or run.burst.modulation == lock.link.modulation,
            rows.runs,
        )
        row_count = sum(run.count for run in runs)
        is_same_tag = row_count > 0  # then the latest link has just failed
        if row_count and (
            segment := lock.verify_rows(
                rows.truncate_rows(row_count), request.budget, request.get_program
            )
        ):
            if (
                request.budget.disguise
                and segment.lock
                and segment.lock.result.perturbations is None
            ):
                # It has no such disguise, so it must not claim a later signal that has one.
                self.state, self._lock, self._search, self._recent = State.SEARCHING, None, None, []
                return segment
            others = self._recent[1:] if self.state is State.LOCKED else self._recent
            others = [link for link in others if link.profile != segment.waveform]
            self._recent = [lock.link, *others][:_RECENT_LINK_COUNT]
            self.state, self._search, self._backoff.duration = State.LOCKED, None, 0
            return segment
        if self.state is State.SEARCHING:
            self._lock = None
        elif row_count := count_leading(
            rows.is_tiny
        ):  # they are uninformative, so the lock is kept
            return extract_segment(
                self._buffer,
                rows.truncate_rows(row_count),
                UndetectedWaveform(self.band, rows.framing),
            )
        else:
            self._start_search(rows, request.budget, self._recent[is_same_tag:])
        return None

    def _take_undetected_segment(self, rows: Rows, budget: Budget) -> Segment | None:
        waveform, backoff, buffer = self._undetected, self._backoff, self._buffer
        framing = rows.framing if rows.framing.follows_waveform else waveform.framing
        samples, edges = buffer.read_windows(rows, framing.window_len)
        probe = Segment(
            replace(rows, framing=framing), waveform, samples, edges, np.zeros(len(rows))
        )
        is_same = waveform.matches_windows(probe.open_windows(CPU).windows).numpy()
        if not waveform.is_keyed:  # whose pulses are bursts
            is_same = (is_same | (rows.lengths < rows.framing.frame_len)) & ~rows.starts_burst
        short_duration = (
            0 if budget.disguise else min(backoff.duration / _CHANGE_DIVISOR, _MAX_CHANGE_BACKOFF)
        )
        is_waiting = np.where(
            is_same,
            backoff.is_waiting(rows.starts) | waveform.is_keyed,  # such pulses hold no symbols
            rows.starts - backoff.last_offset <= short_duration,
        )
        if row_count := count_leading(is_waiting | rows.is_unverifiable):
            if row_count == len(rows) and framing is rows.framing:
                return replace(probe, carriers=probe.carriers + waveform.carrier)
            return extract_segment(buffer, rows.truncate_rows(row_count), waveform)
        self.state = State.SEARCHING
        return None
