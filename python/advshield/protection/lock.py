"""Following one link from frame to frame, for as long as some attempt verifies it."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from ..signals import FRAME_LEN, Samples
from .acquisition import (
    Link,
    acquire_rows,
    apply_measured_residual,
    extend_constellations,
    is_same_phase,
)
from .constellation import Array
from .estimation import Prior
from .families import get_modem
from .framing import Framing
from .framing.buffer import Rows, SampleBuffer, count_leading
from .keystream import SymbolKeystream
from .modems import Measurements, Modem
from .modems.point_fit import SAME_GAIN
from .profile import Profile
from .program import LockedProgram, Variant
from .segment import LockedRows, Segment, extract_segment, has_burst_edges
from .settings import Budget
from .synchronisation import BurstStart, Sync, SyncLoop

MAX_BACKOFF_FRAMES = 256
_MAX_EXTENSIONS_PER_FRAME = 3
_SAME_CHANNEL = 0.01  # of the band's width
_STEADY_ROW_COUNT = 16  # after so many steady rows, masks are no longer used

ProgramLoader = Callable[[Profile, Framing, float], LockedProgram]  # the last is the signal's level


class Attempt(Enum):
    """What is tried on a frame, from the cheapest to the dearest."""

    TRACK = auto()  # with predicted synchronisation, and each window verified as a whole
    TRACK_MASKED = auto()  # the same, symbol by symbol
    # In those two, a new burst is predicted to start as the previous ones did, if they agreed.
    ACQUIRE = auto()  # with synchronisation from the window itself, at the last carrier
    ACQUIRE_HOP = auto()  # the same, at any carrier
    EXTEND = auto()  # with one more constellation, at the predicted synchronisation


@dataclass
class Backoff:
    """When to try again after failures: `duration` samples after the last, doubling each time."""

    duration: int = 0
    first_offset: int = -1
    last_offset: int = -1

    def record_failure(self, offset: int, max_duration: int) -> None:
        """Count a failure at `offset`."""
        self.first_offset = self.first_offset if self.duration else offset
        self.duration, self.last_offset = (
            min(max(2 * self.duration, FRAME_LEN), max_duration),
            offset,
        )

    def is_waiting(self, offsets: Array) -> Array:
        """Return whether it is too early at each of `offsets`."""
        return offsets - self.last_offset < max(self.duration, 1)


@dataclass(frozen=True)
class _Windows:
    """Synchronised `rows`. `is_acquired` is `(rows,)`: whether a row has a sync of its own.

    With `is_repeated`, that is the one with which earlier bursts started, and else its window's.
    """

    rows: Rows
    modem: Modem
    samples: Samples
    edges: Array
    sync: Sync
    is_acquired: Array
    is_repeated: bool

    def truncate_rows(self, count: int) -> "_Windows":
        arrays = self.samples[:count], self.edges[:count], self.sync.select_rows(slice(count))
        return _Windows(
            self.rows.truncate_rows(count),
            self.modem,
            *arrays,
            self.is_acquired[:count],
            self.is_repeated,
        )


class LinkLock:
    """Its `link` follows the level, the carrier and the constellations of the verified frames.

    A constellation stays in force while the symbols are a subset of it, at the same gain and rate.
    """

    def __init__(
        self, link: Link, prior: Prior, buffer: SampleBuffer, keystream: SymbolKeystream
    ) -> None:
        self.link, self._prior, self._buffer, self._keystream = link, prior, buffer, keystream
        self._loop: SyncLoop | None = None
        self._burst_start: BurstStart | None = None  # of the last burst that was acquired
        self._is_repeating = False  # whether the one before had the same
        self._extension_backoff = Backoff()
        self._needs_masks = self._is_hopping = False

    def _list_attempts(self, rows: Rows) -> list[Attempt]:
        acquisitions = [Attempt.ACQUIRE, Attempt.ACQUIRE_HOP][:: -1 if self._is_hopping else 1]
        if not self._loop:
            return acquisitions
        tracking = [Attempt.TRACK, Attempt.TRACK_MASKED][self._needs_masks :]
        if not rows.starts_burst[0]:
            return [*tracking, *acquisitions, Attempt.EXTEND]
        modem = get_modem(self.link.profile, self.link.profile.framing)
        if modem.needs_masks_for_bursts:
            return [Attempt.TRACK_MASKED, *acquisitions] if self._is_repeating else acquisitions
        can_extend = self._burst_start or modem.measures_gain
        return [*tracking, *acquisitions, *([Attempt.EXTEND] if can_extend else [])]

    def verify_rows(self, rows: Rows, budget: Budget, get_program: ProgramLoader) -> Segment | None:
        """Return the leading `rows` that verify, or `None` if every attempt fails on the first."""
        attempts, extension_count = self._list_attempts(rows), 0
        can_extend = budget.uses_symbol_offsets and rows.framing.follows_waveform
        can_extend &= bool(self.link.profile.get_constellations())
        while attempts:
            attempt = attempts.pop(0)
            if not (windows := self._synchronise_rows(rows, attempt, budget)):
                rows = rows.truncate_rows(1)  # further attempts are likely to fail too
                continue
            may_extend = extension_count < _MAX_EXTENSIONS_PER_FRAME
            if attempt is Attempt.EXTEND:
                if may_extend and self._extend_profile(windows, budget, rows.starts_burst[0]):
                    attempts += [Attempt.TRACK_MASKED, Attempt.ACQUIRE][: 1 + rows.starts_burst[0]]
                continue
            locked, is_valid = self._run_program(windows, attempt, get_program)
            is_uncovered = ~locked.result.measurements.is_covered & can_extend & may_extend
            is_uncovered &= ~self._extension_backoff.is_waiting(windows.rows.starts)
            if is_valid[0] and is_uncovered[0]:
                if self._extend_profile(windows, budget):
                    attempts, extension_count = [attempt, *attempts], extension_count + 1
                    continue
                is_uncovered &= ~self._extension_backoff.is_waiting(windows.rows.starts)
            if row_count := count_leading(is_valid & ~is_uncovered):
                return self._commit_rows(
                    windows.truncate_rows(row_count), locked.truncate_rows(row_count)
                )
            rows = rows.truncate_rows(1)
        return None

    def _synchronise_rows(self, rows: Rows, attempt: Attempt, budget: Budget) -> _Windows | None:
        """Predict the rows' sync, and acquire it where a burst starts, up to the first failure."""
        link, follows_waveform = self.link, rows.framing.follows_waveform
        framing = rows.framing if follows_waveform else link.profile.framing
        samples, edges = self._buffer.read_windows(rows, framing.window_len)
        starts, is_acquired = rows.get_window_starts(framing.window_len), rows.starts_burst
        is_tracking = attempt not in (Attempt.ACQUIRE, Attempt.ACQUIRE_HOP)
        is_acquired[0] |= not is_tracking
        is_repeated = is_tracking and self._is_repeating
        if attempt is Attempt.EXTEND:
            is_repeated = not get_modem(link.profile, framing).measures_gain
        references = [self._loop.sync] if self._loop and not is_acquired[0] else []
        row_count = len(rows)
        indices = np.flatnonzero(is_acquired)
        if is_repeated and self._burst_start:
            references.append(self._burst_start.predict_sync(rows.starts[indices]))
        elif len(indices):
            is_hop = attempt is Attempt.ACQUIRE_HOP or (
                self._is_hopping and attempt is not Attempt.ACQUIRE
            )
            picked = slice(None) if len(indices) == row_count else indices
            found = acquire_rows(
                link, framing, samples[picked], edges[picked], starts[picked], is_hop
            )
            references.append(found.sync)
            if not (
                row_count := int(np.append(indices, row_count)[count_leading(found.is_accepted)])
            ):
                return None
            self.link = link._replace(
                profile=apply_measured_residual(link.profile, found.residual[0])
            )
        modem, owners = (
            get_modem(self.link.profile, framing),
            np.cumsum(is_acquired) - is_acquired[0],
        )
        reference = Sync(
            *(np.concatenate(x)[owners[:row_count]] for x in zip(*references, strict=True))
        )
        sync = reference.extrapolate_to(starts[:row_count], modem, self._get_symbol_len())
        if budget.band or not follows_waveform:  # those filters take one carrier for a whole batch
            row_count = count_leading(~self._is_other_channel(sync.frequency - sync.frequency[0]))
        return _Windows(rows, modem, samples, edges, sync, is_acquired, is_repeated).truncate_rows(
            row_count
        )

    def _get_symbol_len(self) -> float:
        return self._loop.symbol_len if self._loop else self.link.profile.symbol_len

    def _is_other_channel(self, frequency_step: Array) -> Array:
        return np.abs(frequency_step) > _SAME_CHANNEL * self.link.profile.band.width

    def _run_program(
        self, windows: _Windows, attempt: Attempt, get_program: ProgramLoader
    ) -> tuple[LockedRows, Array]:
        """Return the program's result, and which rows are valid."""
        rows, modem, sync, profile = windows.rows, windows.modem, windows.sync, self.link.profile
        has_edges = has_burst_edges(
            windows.edges, modem.framing, profile.preamble_len * profile.symbol_len
        )
        is_masked = attempt is not Attempt.TRACK or (has_edges and modem.needs_masks_for_bursts)
        variant = Variant(is_masked, has_edges, sync.needs_mixing(modem))
        if not is_masked and modem.needs_masks_for_bursts:
            profile = profile.select_constellation(0, drop_others=True)
        program = get_program(profile, modem.framing, float(abs(sync.gain[0])))
        # Overlapping windows must agree on each symbol's random bytes, unless they never blend.
        previous = np.r_[
            self._loop.sync.symbol_time if self._loop else -np.inf, sync.symbol_time[:-1]
        ]
        advances = np.round((sync.symbol_time - previous) / profile.symbol_len)
        advances[rows.starts_burst | (not modem.shares_symbols)] = np.inf
        source = program.offsets
        layout = (
            (modem.symbol_count, source.bytes_per_symbol, source.is_antithetic)
            if source
            else (0, 0, False)
        )
        positions, random_bytes = self._keystream.draw_rows(advances, *layout)
        result = program.run_rows(
            variant, windows.samples, windows.edges, sync.to_columns(modem), random_bytes
        )
        # A burst's last frame may hold too little to verify, such as only its ramp.
        is_last = (rows.lengths < rows.framing.frame_len) & ~windows.is_acquired
        measured = result.measurements
        is_valid = measured.is_verified | (is_last & (measured.is_covered | rows.is_unverifiable))
        if windows.is_repeated:  # any other gain needs the evidence that an acquisition asks for
            is_valid &= ~windows.is_acquired | (np.abs(measured.gain_ratio - 1) < SAME_GAIN)
        return LockedRows(profile, modem, sync, result, random_bytes, positions), is_valid

    def _extend_profile(
        self, windows: _Windows, budget: Budget, needs_unit_gain: bool = False
    ) -> bool:
        """Try to add the constellation of the first row's unexplained symbols.

        A new burst's `needs_unit_gain`: at any other it is of another link, or a subset.
        """
        first, framing = windows.truncate_rows(1), windows.modem.framing
        extended = extend_constellations(
            self.link.profile, framing, first.samples, first.edges, first.sync, self._prior
        )
        if extended and needs_unit_gain:
            gain = extended.get_constellations()[-1].gain
            extended = extended if abs(gain**4 - 1) < SAME_GAIN else None
        if extended:
            self.link, self._extension_backoff = self.link._replace(profile=extended), Backoff()
        else:  # under a disguise such frames are not sent, so each one is tried
            max_duration = 0 if budget.disguise else MAX_BACKOFF_FRAMES * framing.frame_len
            self._extension_backoff.record_failure(int(first.rows.starts[0]), max_duration)
        return bool(extended)

    def _commit_rows(self, windows: _Windows, locked: LockedRows) -> Segment:
        measured, sync, profile = locked.result.measurements, windows.sync, self.link.profile
        self._keystream.commit_row(int(locked.key_positions[-1]), locked.random_bytes.shape[1])
        tracked = self._update_sync(windows, measured)
        self._needs_masks = not measured.is_steady[
            -min(len(sync.gain) // 2 + 1, _STEADY_ROW_COUNT) :
        ].all()
        index = int(measured.constellation_index[-1])
        profile, waveform = (
            x.select_constellation(index, drop_others=False) for x in (profile, locked.profile)
        )
        frequency = float(tracked.frequency[0]) * tracked.needs_mixing(windows.modem)
        self.link = self.link._replace(
            profile=profile, frequency=frequency, level=float(abs(tracked.gain[0]))
        )
        if not windows.rows.framing.follows_waveform:
            return extract_segment(self._buffer, windows.rows, waveform, sync.frequency)
        return Segment(
            windows.rows, waveform, windows.samples, windows.edges, sync.frequency, locked
        )

    def _record_burst_starts(self, windows: _Windows) -> None:
        """Predict later bursts if the last two that were acquired started alike, at 0 Hz."""
        for row in np.flatnonzero(windows.rows.starts_burst)[-2:]:
            sync, previous = windows.sync.select_rows(slice(row, row + 1)), self._burst_start
            start = BurstStart.from_sync(sync, windows.rows.starts[row], windows.modem)
            self._burst_start = start
            self._is_repeating = bool(start and previous and start.matches(previous))

    def _update_sync(self, windows: _Windows, measured: Measurements) -> Sync:
        """Correct the loop by the last burst's verified rows, and return its state."""
        sync, acquired = windows.sync, np.flatnonzero(windows.is_acquired)
        first = int(acquired.max(initial=0))
        if len(acquired):
            steps = np.diff(sync.frequency[acquired], prepend=self.link.frequency)
            self._is_hopping = bool(self.link.level and self._is_other_channel(steps).any())
            phases = np.angle(
                np.r_[self._loop.sync.gain if self._loop else [], sync.gain[acquired]]
            )
            # OFDM packets often change their constellation, so one burst's phase must do.
            has_evidence = len(phases) > 1 or windows.modem.switches_at_symbols
            is_fixed = has_evidence and all(is_same_phase(phases, phases[-1]))
            is_fixed = is_fixed and not (sync.needs_mixing(windows.modem) or windows.modem.rotation)
            self.link = self.link._replace(phase=float(phases[-1]) if is_fixed else None)
            self._loop = SyncLoop(sync.select_rows(slice(first, first + 1)), self._get_symbol_len())
        if not windows.is_repeated:
            self._record_burst_starts(windows)
        assert self._loop
        if len(rows := first + np.flatnonzero(measured.is_verified[first:])):
            self._loop.update_sync(
                sync.select_rows(rows), measured.select_rows(rows), windows.modem
            )
        return self._loop.sync
