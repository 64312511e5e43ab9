"""The kinds of segment in a recording: their airtime, their positions and sample excerpts."""

import heapq
import random
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise

from ...files.recording import Recording
from ...protection.modems.undetected import UndetectedWaveform
from ...protection.profile import Profile, WaveformModel
from ...protection.settings import Settings
from ...signals import FRAME_LEN
from ...signals.band_tracker import measure_band
from ...signals.squelch import is_white_noise
from .excerpt_cutter import (
    Excerpt,
    get_modulation_key,
    has_same_pulse,
    select_fuller_profile,
)
from .excerpt_reader import ExcerptReader

SECOND_CARRIER, NEAR_FULL_SCALE = "beside an undetected carrier", "near full scale"
POINT_SUBSET = "using only some of its points"
TRANSITIONS, OTHER_WAVEFORMS = "at the edges of detected segments", "further waveforms"
UNEXAMINED = "not examined, to save time"
MAX_TRANSITION_SHARE = 0.05  # above it, the transitions are judged as undetected airtime
_MAX_KIND_COUNT, _MAX_RANGE_COUNT, _MAX_EXCERPT_COUNT = 256, 32, 64  # these bound the memory use
_MAX_TRANSITION_WINDOWS = 2  # the tracker needs this many windows to lock on a new waveform
_MAX_EDGE_ERROR = FRAME_LEN // 2  # of the burst detector in the eavesdropper's front end


@dataclass(eq=False)
class SegmentKind:
    """All segments of the `reader`'s recording with one `waveform` and the same `conditions`.

    `settings` are the Shield's for that recording. `profile` is `None` for undetected airtime.
    `ranges` holds `[start, stop)` sample offsets; past _MAX_RANGE_COUNT, the last is extended.
    """

    reader: ExcerptReader
    settings: Settings
    waveform: WaveformModel
    profile: Profile | None
    conditions: tuple[str, ...]
    airtime: float = 0.0
    ranges: list[list[int]] = field(default_factory=list)
    _reservoir: list[tuple[float, int, Excerpt]] = field(default_factory=list)

    @property
    def is_undetected(self) -> bool:
        """Whether the tracker found no waveform in it."""
        return not self.profile and UNEXAMINED not in self.conditions

    @property
    def excerpts(self) -> list[Excerpt]:
        """A random sample of the excerpts, weighted by airtime. So is every prefix of it."""
        return [excerpt for _, _, excerpt in sorted(self._reservoir, reverse=True)]

    def add_range(self, start: int, stop: int, is_continued: bool) -> None:
        """Record `[start, stop)`, as part of the previous range if it `is_continued`."""
        if self.ranges and (is_continued or len(self.ranges) >= _MAX_RANGE_COUNT):
            self.ranges[-1][1] = max(self.ranges[-1][1], stop)
        else:
            self.ranges.append([start, stop])

    def sample_excerpt(self, excerpt: Excerpt, priority: float) -> None:
        """Keep `excerpt` if its `priority` is among the _MAX_EXCERPT_COUNT highest."""
        heapq.heappush(self._reservoir, (priority, excerpt.start, excerpt))
        if len(self._reservoir) > _MAX_EXCERPT_COUNT:
            heapq.heappop(self._reservoir)

    def merge_kind(self, other: "SegmentKind") -> None:
        """Add the airtime, ranges and excerpts of `other`."""
        self.airtime += other.airtime
        ranges, self.ranges = sorted(self.ranges + other.ranges), []
        for start, stop in ranges:
            self.add_range(start, stop, bool(self.ranges) and start <= self.ranges[-1][1])
        for priority, _, excerpt in other._reservoir:
            self.sample_excerpt(excerpt, priority)


def _is_transition(excerpt: Excerpt, neighbour: Excerpt | None) -> bool:
    """Return whether the undetected `excerpt` is short, and adjoins a detected `neighbour`."""
    if not (neighbour and neighbour.profile):
        return False
    distance = max(neighbour.start - excerpt.stop, excerpt.start - neighbour.stop)
    max_len = _MAX_TRANSITION_WINDOWS * neighbour.profile.framing.window_len
    is_contiguous = excerpt.airtime == excerpt.stop - excerpt.start
    return is_contiguous and excerpt.airtime <= max_len and distance <= 0


class KindCollector:
    """Sorts the excerpts of `recording`, given in order, into kinds. Noise is not airtime."""

    def __init__(self, recording: Recording, settings: Settings) -> None:
        self._reader, self._settings = ExcerptReader(recording, settings.band), settings
        self._kinds: list[SegmentKind] = []
        self._rng = random.Random(settings.repeatable_seed)
        self._last_kind: SegmentKind | None = None
        self._previous: Excerpt | None = None
        self._pending: Excerpt | None = None  # undetected; its kind depends on its successor
        self._chunk_start = self._chunk_len = 0
        self._chunk_airtimes: Counter[SegmentKind] = Counter()

    def start_chunk(self, start: int, length: int) -> None:
        """Begin the chunk of `length` samples at `start`, for `extrapolate_chunk`."""
        self._chunk_start, self._chunk_len, self._chunk_airtimes = start, length, Counter()

    def extrapolate_chunk(self, length: int, stop: int) -> None:
        """Count `length` skipped samples before `stop`, in the proportions of the last chunk."""
        self._count_pending(None)
        for kind, airtime in self._chunk_airtimes.items():
            kind.airtime += airtime * length / self._chunk_len
            is_continued = UNEXAMINED not in getattr(self._last_kind, "conditions", ())
            kind.add_range(stop - length, stop, is_continued)
        self._last_kind = next(reversed(self._chunk_airtimes), self._last_kind)

    def add_unexamined(self, start: int, stop: int, airtime: int) -> None:
        """Count the skipped samples `[start, stop)`, of which `airtime` are not zero."""
        self._count_pending(None)
        if airtime:
            excerpt = Excerpt(start, stop, None, Counter({UndetectedWaveform(): airtime}))
            kind = self._find_kind(excerpt, (UNEXAMINED,))
            kind.airtime += airtime
            kind.add_range(start, stop, kind is self._last_kind)
            self._last_kind = kind

    def add_excerpt(self, excerpt: Excerpt) -> None:
        """Count the next `excerpt`."""
        self._count_pending(excerpt)
        if excerpt.profile:
            self._count_excerpt(excerpt, self._list_conditions(excerpt))
        elif self._squelch_excerpt(excerpt):
            self._pending = excerpt

    def finish_kinds(self) -> list[SegmentKind]:
        """Return all kinds, after the last excerpt."""
        self._count_pending(None)
        max_airtime = MAX_TRANSITION_SHARE * sum(kind.airtime for kind in self._kinds)
        for kind in self._kinds.copy():
            if TRANSITIONS in kind.conditions and kind.airtime > max_airtime:
                self._kinds.remove(kind)
                self._find_kind(kind.excerpts[0], ()).merge_kind(kind)
        return self._kinds

    def _count_pending(self, successor: Excerpt | None) -> None:
        if self._pending:
            excerpt, self._pending = self._pending, None
            is_edge = _is_transition(excerpt, self._previous) or _is_transition(excerpt, successor)
            self._count_excerpt(excerpt, (TRANSITIONS,) if is_edge else ())

    def _squelch_excerpt(self, excerpt: Excerpt) -> bool:
        """Trim the undetected `excerpt` to its bursts. Return false if it holds only noise."""
        samples = self._reader.read_samples(excerpt.start, excerpt.stop)
        if excerpt.airtime < len(samples) or len(samples) < FRAME_LEN:
            return not is_white_noise(samples[None])[0]  # its gaps are zeros, so they are excluded
        if not (bursts := self._reader.find_bursts(samples)):
            return False
        lead_len, tail_len = (
            length if length > _MAX_EDGE_ERROR else 0
            for length in (bursts[0].start, len(samples) - bursts[-1].stop)
        )
        excerpt.start, excerpt.stop = excerpt.start + lead_len, excerpt.stop - tail_len
        gap_len = sum(later.start - burst.stop for burst, later in pairwise(bursts))
        waveform = excerpt.waveform
        excerpt.airtime_by_waveform.clear()
        excerpt.airtime_by_waveform[waveform] = excerpt.stop - excerpt.start - gap_len
        return True

    def _list_conditions(self, excerpt: Excerpt) -> tuple[str, ...]:
        """Return the properties of `excerpt` that reduce its protection."""
        conditions = [NEAR_FULL_SCALE] if 2 * excerpt.high_peak_airtime > excerpt.airtime else []
        conditions += [POINT_SUBSET] if 2 * excerpt.subset_airtime > excerpt.airtime else []
        assert excerpt.profile
        if 2 * excerpt.mixed_airtime > excerpt.airtime and not self._settings.band:
            # A noise floor is unexplained too, but it leaves no gap inside the occupied band.
            band = measure_band(self._reader.read_samples(excerpt.start, excerpt.stop))
            if band.gaps and not excerpt.profile.has_spectral_lines:
                conditions.append(SECOND_CARRIER)
        return tuple(conditions)

    def _find_kind(self, excerpt: Excerpt, conditions: tuple[str, ...]) -> SegmentKind:
        waveform = excerpt.waveform
        key = get_modulation_key(waveform)
        for kind in self._kinds:
            is_same = kind.conditions == conditions and has_same_pulse(kind.waveform, waveform)
            if is_same and get_modulation_key(kind.waveform) == key:
                return kind
        if excerpt.profile and len(self._kinds) >= _MAX_KIND_COUNT:
            conditions = (OTHER_WAVEFORMS,)
            for kind in self._kinds[_MAX_KIND_COUNT:]:
                if kind.conditions == conditions:
                    return kind
        self._kinds.append(
            SegmentKind(self._reader, self._settings, waveform, excerpt.profile, conditions)
        )
        return self._kinds[-1]

    def _count_excerpt(self, excerpt: Excerpt, conditions: tuple[str, ...]) -> None:
        kind, airtime = self._find_kind(excerpt, conditions), excerpt.airtime
        kind.airtime += airtime
        overlap_len = max(excerpt.stop - max(excerpt.start, self._chunk_start), 0)
        if overlap_len:
            self._chunk_airtimes[kind] += airtime * overlap_len // (excerpt.stop - excerpt.start)
        kind.add_range(excerpt.start, excerpt.stop, kind is self._last_kind)
        kind.sample_excerpt(excerpt, -self._rng.expovariate(airtime))
        if kind.profile and excerpt.profile:
            kind.profile = select_fuller_profile(kind.profile, excerpt.profile)
        if TRANSITIONS not in conditions:
            self._last_kind = kind
        self._previous = excerpt
