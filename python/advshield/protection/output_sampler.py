"""Excerpts of an engine's input and output, spread evenly over each signal's airtime."""

import random
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..signals import Samples
from ..signals.band import Band
from ..signals.front_end import ReceivedBurst
from ..signals.link import WINDOW_MARGIN_LEN
from ..signals.tuning import Tuning, choose_decimation
from .constellation import Array
from .profile import Profile, WaveformModel
from .segment import Segment
from .settings import Budget

_MAX_SIGNAL_COUNT, _MAX_EXCERPT_COUNT, _MAX_DECIMATION = 64, 64, 16  # these bound the memory use
_MIN_AIRTIME_EXCERPTS = 2  # a signal with less airtime is not sampled, and costs no time
_MIN_BURST_FRACTION = 0.1  # of an excerpt; the eavesdropper's front end drops shorter bursts too
_CENTRE_DIGITS = 5  # the intercept link's own frequency error is up to 1e-3 cycles per sample


class Protection(NamedTuple):
    """The budget and the method's class that some rows got."""

    budget: Budget
    method_class: type


class SentRows(NamedTuple):
    """Rows of one waveform. `clean` and `sent` are the stream from the offset `starts[0]` on.

    `starts` and `lengths` are `(rows,)`, and `burst_bounds` is `(rows, 2)`, as in `Rows`.
    `get_band` maps a row's index to its band.
    """

    waveform: WaveformModel
    starts: Array
    lengths: Array
    burst_bounds: Array
    clean: Samples
    sent: Samples
    get_band: Callable[[int], Band]


@dataclass
class Excerpt:
    """`samples` is `(2, length)`: the input and the output, from the stream offset `start` on."""

    waveform: WaveformModel
    band: Band
    start: int
    samples: Samples

    @property
    def tuning_key(self) -> Hashable:
        """Equal for excerpts of one signal that can be downconverted together."""
        return self.samples.shape[1], self.band.width, round(self.band.centre, _CENTRE_DIGITS)


@dataclass(eq=False)
class SampledSignal:
    """One kind of waveform under one `protection`, which is `None` while the engine is disabled.

    An excerpt is due every `stride` samples of airtime, the next at `due_airtime`.
    `earlier_airtime` is that of all other signals before this one began.
    """

    waveform: WaveformModel
    protection: Protection | None
    earlier_airtime: float
    airtime: float = 0.0
    stride: float = 1.0
    due_airtime: float = 0.0
    excerpts: list[Excerpt] = field(default_factory=list)

    def take_excerpts(self, count: int) -> list[Excerpt]:
        """Remove and return up to `count` excerpts, evenly spaced among those held."""
        count = min(count, held_count := len(self.excerpts))
        indices = [(2 * index + 1) * held_count // (2 * count) for index in range(count)]
        return [self.excerpts.pop(index) for index in reversed(indices)]


def _get_signal_kind(waveform: WaveformModel) -> Hashable:
    """Return a key that neither the carrier nor a new estimate of the same waveform changes."""
    if not isinstance(waveform, Profile):
        return None
    names = [entry.constellation.name for entry in waveform.get_constellations()[:1]]
    return waveform.name, round(waveform.symbol_len), *names


class OutputSampler:
    """Copies excerpts that give one frame of `frame_len` each. It never writes to the stream."""

    alignment = 1  # an excerpt starts a multiple of this after the start of its burst

    def __init__(self, frame_len: int) -> None:
        self.signals: dict[Hashable, SampledSignal] = {}  # the most recently sent one is last
        self.airtime, self._frame_len = 0.0, frame_len
        self.cpu_seconds = 0.0  # spent in `add_rows`
        self._window_len = frame_len + WINDOW_MARGIN_LEN
        self._rng = random.Random(0)
        self._sampled_offset = 0  # the end of the last excerpt; excerpts do not overlap
        # An excerpt that needs samples of the next rows, its signal and the start of its burst.
        self._incomplete: tuple[Excerpt, SampledSignal, float] | None = None

    def add_segment(
        self, segment: Segment, clean: Samples, sent: Samples, protection: Protection | None
    ) -> None:
        """Sample `segment`, whose span of the stream is `clean` at the input and `sent` after."""
        rows, bounds = segment.rows, segment.rows.burst_bounds
        if getattr(segment.waveform, "is_keyed", False):  # the off time is part of the signal
            bounds = np.broadcast_to([0, np.inf], bounds.shape)
        self.add_rows(
            SentRows(
                segment.waveform, rows.starts, rows.lengths, bounds, clean, sent, segment.get_band
            ),
            protection,
        )

    def add_rows(self, rows: SentRows, protection: Protection | None) -> None:
        """Count the airtime of `rows`, and copy the excerpts that are due in it."""
        start_seconds = time.thread_time()
        signal, airtime = self._find_signal(rows.waveform, protection), float(rows.lengths.sum())
        signal.due_airtime = max(signal.due_airtime, signal.airtime)
        signal.airtime += airtime
        self.airtime += airtime
        if self._incomplete:
            self._continue_excerpt(rows, signal)
        if signal.due_airtime < signal.airtime:
            excerpt_len = self._get_excerpt_len(rows.waveform)
            if signal.airtime >= _MIN_AIRTIME_EXCERPTS * excerpt_len:
                self._copy_due_excerpts(rows, signal, excerpt_len)
        self.cpu_seconds += time.thread_time() - start_seconds

    def _find_signal(self, waveform: WaveformModel, protection: Protection | None) -> SampledSignal:
        """Return the signal of this kind, which may be new, and make it the most recent one."""
        signal = next(reversed(self.signals.values()), None)
        if signal and signal.waveform is waveform and signal.protection == protection:
            return signal  # the usual case, for which hashing the key is a large part of the cost
        key = _get_signal_kind(waveform), protection
        signal = self.signals.pop(key, None) or SampledSignal(waveform, protection, self.airtime)
        self.signals[key], signal.waveform = signal, waveform
        if len(self.signals) > _MAX_SIGNAL_COUNT:
            del self.signals[next(iter(self.signals))]
        return signal

    def _copy_due_excerpts(self, rows: SentRows, signal: SampledSignal, excerpt_len: int) -> None:
        signal.stride = max(signal.stride, _MIN_BURST_FRACTION * excerpt_len)
        due_span = signal.airtime - signal.due_airtime
        while len(signal.excerpts) + due_span / signal.stride > _MAX_EXCERPT_COUNT:
            signal.excerpts, signal.stride = signal.excerpts[1::2], 2 * signal.stride
        row_airtimes = signal.airtime - rows.lengths[::-1].cumsum()[::-1]  # at each row's start
        while signal.due_airtime < signal.airtime:
            row = int(row_airtimes.searchsorted(signal.due_airtime, "right")) - 1
            offset = rows.starts[row] + signal.due_airtime - row_airtimes[row]
            # The jitter keeps the stride from aliasing with a packet period.
            signal.due_airtime += signal.stride * self._rng.uniform(0.5, 1.5)
            burst_start, burst_stop = rows.burst_bounds[row].tolist()
            start = int(max(min(offset, burst_stop - excerpt_len), burst_start))
            start -= (start - int(burst_start)) % self.alignment
            length = int(min(excerpt_len, burst_stop - start))
            is_available = start >= max(self._sampled_offset, rows.starts[0])
            if is_available and length >= _MIN_BURST_FRACTION * excerpt_len:
                samples = np.zeros((2, length), np.complex64)
                excerpt = Excerpt(rows.waveform, rows.get_band(row), start, samples)
                self._sampled_offset = start + length
                self._fill_excerpt(excerpt, rows, signal, burst_start)

    def _continue_excerpt(self, rows: SentRows, signal: SampledSignal) -> None:
        """Fill the incomplete excerpt from `rows`, or drop it if its signal or burst has ended."""
        assert self._incomplete
        (excerpt, own_signal, burst_start), self._incomplete = self._incomplete, None
        next_burst_start, burst_stop = rows.burst_bounds[0].tolist()
        is_cut = burst_stop < self._sampled_offset
        if own_signal is not signal or next_burst_start != burst_start:
            self._sampled_offset = 0
        elif is_cut and excerpt.start > burst_start:
            self._sampled_offset = int(burst_stop)
        else:
            self._sampled_offset = int(min(self._sampled_offset, burst_stop))
            excerpt.samples = excerpt.samples[:, : self._sampled_offset - excerpt.start]
            self._fill_excerpt(excerpt, rows, signal, burst_start)

    def _fill_excerpt(
        self, excerpt: Excerpt, rows: SentRows, signal: SampledSignal, burst_start: float
    ) -> None:
        shift, length = excerpt.start - int(rows.starts[0]), excerpt.samples.shape[1]
        for target, stream in zip(excerpt.samples, (rows.clean, rows.sent), strict=True):
            overlap = stream[max(shift, 0) : max(shift + length, 0)]
            target[max(-shift, 0) :][: len(overlap)] = overlap
        if shift + length > len(rows.sent):
            self._incomplete = excerpt, signal, burst_start
        elif excerpt.samples[1].any():  # a refused disguise sends zeros
            signal.excerpts.append(excerpt)

    def _choose_tuning(self, band: Band) -> Tuning:
        passband = band.add_guard_band()
        return Tuning(passband, band.centre, min(choose_decimation(passband), _MAX_DECIMATION))

    def _get_excerpt_len(self, waveform: WaveformModel) -> int:
        return self._window_len * self._choose_tuning(waveform.band).decimation

    def _modulate_excerpt(self, excerpt: Excerpt) -> Samples:
        """Return the excerpt's two rows as transmitted samples."""
        return excerpt.samples

    def downconvert_excerpts(
        self, excerpts: Sequence[Excerpt], with_clean: bool
    ) -> tuple[Samples, Band]:
        """Return the windows of `excerpts`, which have the same `tuning_key`, and their passband.

        The windows are `(excerpts, 2, window_len)`, or only the outputs' row unless `with_clean`.
        They are tuned, filtered and decimated. A short burst is repeated to fill them.
        """
        streams = np.stack([self._modulate_excerpt(x)[0 if with_clean else 1 :] for x in excerpts])
        tuning = self._choose_tuning(excerpts[0].band)
        tuning = tuning.limit_decimation(streams.shape[2], self._frame_len // 2)
        burst = ReceivedBurst(0, streams.shape[2], tuning)
        windows = burst.extract_baseband(streams, self._window_len)
        return windows[..., -self._window_len :], tuning.output_band
