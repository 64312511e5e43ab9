"""Division of the tracker's output into short excerpts that each hold one waveform."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...protection.modems.linear import LinearProfile
from ...protection.profile import Profile, WaveformModel
from ...protection.segment import SECOND_CARRIER_FRACTION, Segment
from ...signals import FRAME_LEN
from ...signals.power import compute_frame_peak
from ...signals.tuning import choose_decimation

EXCERPT_FRAME_COUNT = 8  # classifier frames per excerpt
_MAX_GAP_LEN = 4 * FRAME_LEN  # a longer silence ends an excerpt
_MIN_CONSTELLATION_ROWS = 3  # fewer rows with a constellation of their own are a packet's header
_HIGH_PEAK_RANGE = 0.85, 1.01  # of I or Q; here clipping limits the perturbation


@dataclass
class Excerpt:
    """The sample range `[start, stop)`, of which `airtime` samples are inside bursts.

    `profile` has every constellation in force, and is `None` if the waveform is undetected.
    `airtime_by_waveform` has one entry per constellation. `mixed_airtime` is the airtime with
    energy that the waveform does not explain, `high_peak_airtime` that near full scale, and
    `subset_airtime` that in which a linear modulation uses only some of its points.
    `context_lens` are the numbers of samples before and after it that continue the same burst and
    waveform, up to what a modem needs around a frame.
    """

    start: int
    stop: int
    profile: Profile | None
    airtime_by_waveform: Counter[WaveformModel] = field(default_factory=Counter)
    mixed_airtime: int = 0
    high_peak_airtime: int = 0
    subset_airtime: int = 0
    context_lens: tuple[int, int] = (0, 0)

    @property
    def airtime(self) -> int:
        """The number of samples inside bursts."""
        return self.airtime_by_waveform.total()

    @property
    def waveform(self) -> WaveformModel:
        """The waveform of most of the airtime."""
        return self.airtime_by_waveform.most_common(1)[0][0]

    def append_excerpt(self, later: "Excerpt") -> None:
        """Extend this excerpt to the end of `later`."""
        self.stop = later.stop
        self.airtime_by_waveform += later.airtime_by_waveform
        self.mixed_airtime += later.mixed_airtime
        self.high_peak_airtime += later.high_peak_airtime
        self.subset_airtime += later.subset_airtime
        if self.profile and later.profile:
            self.profile = select_fuller_profile(self.profile, later.profile)


def select_fuller_profile(first: Profile, second: Profile) -> Profile:
    """Return the profile with more constellations, or `first` if the counts are equal."""
    return max(first, second, key=lambda profile: len(profile.get_constellations()))


def get_modulation_key(waveform: WaveformModel) -> tuple[str | None, ...]:
    """Return the modulation's name, and that of its first constellation if it has any."""
    entries = waveform.get_constellations()[:1] if isinstance(waveform, Profile) else ()
    return waveform.to_report()["modulation"], *(entry.constellation.name for entry in entries)


def has_same_pulse(first: WaveformModel, second: WaveformModel) -> bool:
    """Return whether the symbol rates and bandwidths agree, or both waveforms are undetected."""
    if not (isinstance(first, Profile) and isinstance(second, Profile)):
        return first.name is None and second.name is None
    return (
        first.family == second.family
        and abs(first.symbol_len / second.symbol_len - 1) < 0.01
        and abs(first.band.width / second.band.width - 1) < 0.05
    )


def _compute_excerpt_len(waveform: WaveformModel) -> int:
    """Return the airtime that gives EXCERPT_FRAME_COUNT frames, and at least one window."""
    decimation = 1 if getattr(waveform, "is_keyed", False) else choose_decimation(waveform.band)
    return max(EXCERPT_FRAME_COUNT * FRAME_LEN * decimation, waveform.framing.window_len)


class _Part(NamedTuple):
    """Rows of one burst and constellation, which begin `burst_position` samples into the burst.

    `run_len` is the number of samples, in the segment, until the constellation changes.
    """

    excerpt: Excerpt
    burst_position: int
    run_len: int


def _is_continuation(current: Excerpt, part: _Part, excerpt_len: int) -> bool:
    """Return whether `part` belongs to `current`, which should have about `excerpt_len` samples."""
    later, waveform = part.excerpt, current.waveform
    if later.start - current.stop > _MAX_GAP_LEN or not has_same_pulse(waveform, later.waveform):
        return False
    is_full = current.airtime >= excerpt_len and not 0 < part.burst_position < excerpt_len
    if is_full or get_modulation_key(waveform) == get_modulation_key(later.waveform):
        return not is_full
    assert current.profile
    assert later.profile
    is_same_link = (
        len(select_fuller_profile(current.profile, later.profile).get_constellations()) > 1
    )
    header_len = _MIN_CONSTELLATION_ROWS * later.profile.framing.frame_len
    has_header = min(part.burst_position, part.run_len) < header_len
    return is_same_link and has_header and part.burst_position > 0


def _share_context(earlier: Excerpt, later: Excerpt) -> None:
    """Set the `context_lens` at the cut between two excerpts of one burst."""
    if later.profile and has_same_pulse(earlier.waveform, later.waveform):
        length = later.profile.framing.look_ahead
        earlier.context_lens = earlier.context_lens[0], min(length, later.airtime)
        later.context_lens = min(length, earlier.airtime), 0


class ExcerptCutter:
    """Merges consecutive rows into excerpts. It does not cut a burst shorter than an excerpt."""

    def __init__(self) -> None:
        self._open: Excerpt | None = None

    def add_segment(self, segment: Segment, shift: int) -> Iterator[Excerpt]:
        """Yield the excerpts that `segment` completes. `shift` is added to its stream offsets."""
        excerpt_len = _compute_excerpt_len(segment.waveform)
        for part in _split_segment(segment, shift, excerpt_len):
            if self._open and _is_continuation(self._open, part, excerpt_len):
                self._open.append_excerpt(part.excerpt)
            else:
                if self._open and part.burst_position:
                    _share_context(self._open, part.excerpt)
                yield from self.close_excerpt()
                self._open = part.excerpt

    def close_excerpt(self) -> Iterator[Excerpt]:
        """Yield the excerpt in progress, if there is one."""
        excerpt, self._open = self._open, None
        if excerpt:
            yield excerpt


def _split_segment(segment: Segment, shift: int, excerpt_len: int) -> Iterator[_Part]:
    """Yield the parts of `segment`, cut at multiples of about `excerpt_len` within a burst."""
    rows, lock = segment.rows, segment.lock
    starts, lengths = rows.starts.astype(int), rows.lengths.astype(int)
    positions = starts - rows.burst_bounds[:, 0].astype(int)
    indices, is_mixed = np.zeros(len(rows), int), np.zeros(len(rows), bool)
    waveforms, is_subset = [segment.waveform], is_mixed
    if lock:
        indices = lock.result.measurements.constellation_index.astype(int)
        is_mixed = segment.unmodelled_fraction > SECOND_CARRIER_FRACTION
        if isinstance(lock.profile, LinearProfile):
            is_subset = ~lock.result.measurements.is_typical & (lengths == rows.framing.frame_len)
        waveforms = [
            lock.profile.select_constellation(index, drop_others=True)
            for index in range(indices.max() + 1)
        ]
    peaks = compute_frame_peak(segment.frames)[:, 0].numpy()
    has_high_peak = (_HIGH_PEAK_RANGE[0] < peaks) & (peaks <= _HIGH_PEAK_RANGE[1])
    part_len = -(-excerpt_len // rows.framing.frame_len) * rows.framing.frame_len
    is_first = (positions == 0) | (np.diff(indices, prepend=-1) != 0)
    run_stops = (starts + lengths)[np.append(is_first[1:], True)][np.cumsum(is_first) - 1]
    is_first |= np.diff(positions // part_len, prepend=-1) != 0
    profile = segment.waveform if isinstance(segment.waveform, Profile) else None
    for first, end in pairwise([*np.flatnonzero(is_first).tolist(), len(rows)]):
        start, part_lengths = int(starts[first]) + shift, lengths[first:end]
        airtime = int(part_lengths.sum())
        excerpt = Excerpt(
            start,
            start + airtime,
            profile,
            Counter({waveforms[indices[first]]: airtime}),
            int(part_lengths @ is_mixed[first:end]),
            int(part_lengths @ has_high_peak[first:end]),
            int(part_lengths @ is_subset[first:end]),
        )
        yield _Part(excerpt, int(positions[first]), int(run_stops[first] - starts[first]))
