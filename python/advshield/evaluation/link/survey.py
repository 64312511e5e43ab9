"""One pass of the Shield's waveform tracker over a whole recording, in bounded memory."""

from dataclasses import dataclass, replace

import numpy as np
from tqdm import tqdm

from ...files.recording import Recording
from ...protection.carriers import Carrier, Channeliser
from ...protection.engine import Engine
from ...protection.framing import Framing
from ...protection.framing.buffer import SampleBuffer
from ...protection.framing.bursts import Mark
from ...protection.profile_file import load_stated_profile
from ...protection.settings import Settings
from ...protection.tracker import Request, WaveformTracker
from ...signals import Samples
from .chunk_selector import Choice, ChunkSelector
from .excerpt_cutter import ExcerptCutter
from .segment_kinds import KindCollector, SegmentKind

_CHUNK_LEN = 1 << 15


@dataclass(frozen=True)
class Survey:
    """The `kinds` by descending airtime, found in `tracked_fraction` of the recording's samples."""

    kinds: list[SegmentKind]
    tracked_fraction: float

    @property
    def airtime(self) -> float:
        """The total of all kinds, in samples."""
        return sum(kind.airtime for kind in self.kinds)


class _StreamSurvey:
    """Tracks chunks of a recording with one carrier, and collects their kinds."""

    def __init__(self, recording: Recording, settings: Settings) -> None:
        # With a disguise, the tracker would need its offsets in order to stay locked.
        engine = Engine(replace(settings, disguise=None))
        self._recording, self._buffer = recording, SampleBuffer(engine.modulation or None)
        stated = load_stated_profile(settings, engine.modulation)
        self._tracker = WaveformTracker(self._buffer, stated)
        self._request = Request(Framing.for_link, engine.budget, _CHUNK_LEN)
        self._cutter, self._collector = ExcerptCutter(), KindCollector(recording, settings)
        self._skipped_len = 0

    @property
    def tracked_len(self) -> int:
        """The number of samples given to the tracker so far."""
        return self._buffer.end_offset

    def track_chunk(self, samples: Samples) -> None:
        """Track the next `samples` of the recording."""
        row_len, first = self._recording.header.row_len, self.tracked_len
        row_starts = range(
            first + -(first + self._skipped_len) % row_len, first + len(samples), row_len
        )
        self._collector.start_chunk(first + self._skipped_len, len(samples))
        self._buffer.add_samples(
            samples, [Mark(offset, starts_burst=True) for offset in row_starts]
        )
        self._collect_segments()

    def skip_chunk(self, samples: Samples, is_similar: bool) -> None:
        """Count the next `samples` like the last tracked chunk if similar, else as unexamined."""
        self._end_burst()
        self._skipped_len += len(samples)
        stop = self.tracked_len + self._skipped_len
        if is_similar:
            self._collector.extrapolate_chunk(len(samples), stop)
        else:
            self._collector.add_unexamined(stop - len(samples), stop, np.count_nonzero(samples))

    def finish_kinds(self) -> list[SegmentKind]:
        """Return the kinds, after the last chunk."""
        self._end_burst()
        kinds = self._collector.finish_kinds()
        for kind in kinds:
            kind.profile = kind.profile and self._tracker.complete_profile(kind.profile)
        return kinds

    def _collect_segments(self) -> None:
        while segment := self._tracker.take_segment(self._request):
            for excerpt in self._cutter.add_segment(segment, self._skipped_len):
                self._collector.add_excerpt(excerpt)

    def _end_burst(self) -> None:
        self._buffer.detector.close_burst()
        self._collect_segments()
        for excerpt in self._cutter.close_excerpt():
            self._collector.add_excerpt(excerpt)


def _extract_carrier(recording: Recording, carriers: tuple[Carrier, ...], index: int) -> Recording:
    """Return the channel of `carriers[index]` at 0 Hz, filtered as the Shield filters it."""
    bands = [carrier.band for carrier in carriers]
    delay = Channeliser(bands, 0).delay

    def read_channel(start: int, stop: int) -> Samples:
        first = max(start - delay, 0)
        channels = Channeliser(bands, first).split_samples(
            recording.read(first, stop + delay), True
        )
        return np.ascontiguousarray(channels[index, start - first : stop - first])

    return replace(recording, read_range=read_channel)


def survey_recording(recording: Recording, settings: Settings, *, may_skip: bool) -> Survey:
    """Return the kinds of segment that a Shield with `settings` finds in `recording`.

    With `may_skip`, chunks are skipped where tracking is slow.
    """
    carriers, length = load_stated_profile(settings, None).carriers, recording.header.length
    streams = [
        (_extract_carrier(recording, carriers, index), carrier.derive_settings(settings))
        for index, carrier in enumerate(carriers)
    ] or [(recording, settings)]
    kinds, tracked_len = [], 0
    for stream, stream_settings in streams:
        survey = _StreamSurvey(stream, stream_settings)
        selector = ChunkSelector(length, 1 / len(streams))
        for start in tqdm(range(0, length, _CHUNK_LEN), unit="chunk", delay=2, leave=False):
            samples = stream.read(start, start + _CHUNK_LEN)
            choice = selector.select_chunk(samples) if may_skip else Choice.TRACK
            if choice is Choice.TRACK:
                survey.track_chunk(samples)
            else:
                survey.skip_chunk(samples, is_similar=choice is Choice.EXTRAPOLATE)
        kinds += survey.finish_kinds()
        tracked_len += survey.tracked_len
    return Survey(
        sorted(kinds, key=lambda kind: -kind.airtime), tracked_len / length / len(streams)
    )
