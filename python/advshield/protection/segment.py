"""Consecutive frames that share a waveform, as the tracker returns them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..signals import Samples
from ..signals.band import Band
from .constellation import Array
from .cuda import upload_arrays
from .families import get_modem
from .framing import Framing
from .framing.buffer import Rows, SampleBuffer
from .framing.windows import Windows
from .modems import Demodulation, Modem
from .profile import Profile, WaveformModel
from .program import Result, Variant, demodulate_rows
from .synchronisation import Sync

OTHER_SIGNAL_FRACTION = 4e-4  # of a window's energy; a carrier 30 dB down exceeds it
SECOND_CARRIER_FRACTION = 5e-3  # the same for a carrier 20 dB down, which causes a warning


def has_burst_edges(edges: Array, framing: Framing, preamble_len: float = 0) -> bool:
    """Return whether a burst starts or stops near any window with these `(rows, 2)` edges."""
    is_near = (edges[:, 0] > -framing.fade - preamble_len) | (
        edges[:, 1] < framing.window_len + framing.fade
    )
    return bool(is_near.any())


@dataclass(frozen=True)
class LockedRows:
    """How some rows were synchronised, and what the program for `profile` made of them."""

    profile: Profile
    modem: Modem  # on the CPU
    sync: Sync
    result: Result
    random_bytes: Array
    key_positions: Array  # of those bytes in the keystream

    def truncate_rows(self, count: int) -> "LockedRows":
        """Return the first `count` rows."""
        kept = slice(count)
        arrays = self.sync.select_rows(kept), self.result.select_rows(kept), self.random_bytes[kept]
        return LockedRows(self.profile, self.modem, *arrays, self.key_positions[kept])


class OpenRows(NamedTuple):
    """Rows on a device. Only a locked waveform has a `demodulation`."""

    windows: Windows
    demodulation: Demodulation | None
    columns: list[Tensor]


@dataclass(frozen=True)
class Segment:
    """`samples` is `(rows, window_len)` on the host, with `(rows, 2)` burst `edges`.

    `carriers` is `(rows,)`, in cycles per sample. `lock` is `None` if the waveform is undetected,
    or if the frames do not follow it.
    """

    rows: Rows
    waveform: WaveformModel
    samples: Samples
    edges: Array
    carriers: Array
    lock: LockedRows | None = None

    def get_band(self, row: int) -> Band:
        """Return the waveform's band at the carrier of one row."""
        band = self.waveform.band
        return replace(band, centre=band.centre + float(self.carriers[row]) - self.waveform.carrier)

    @property
    def frames(self) -> Tensor:
        """`(rows, frame_len)`: the clean frames, on the host."""
        return torch.from_numpy(self.samples)[:, self.rows.framing.frame]

    @property
    def handover(self) -> Tensor | None:
        """`(rows, 1)`: the sample at which each row takes over, if a cross-fade would be wrong."""
        if not (self.lock and self.lock.modem.switches_at_symbols):
            return None
        return torch.from_numpy(self.lock.result.measurements.handover)[:, None]

    @cached_property
    def unmodelled_fraction(self) -> Array:
        """`(rows,)`: what the waveform does not explain, at other frequencies or at other times."""
        if not self.lock:
            return np.ones(len(self.rows))
        measured = self.lock.result.measurements
        return measured.out_of_band_fraction + measured.unmodelled_time_fraction

    def open_windows(
        self, device: torch.device, rows: Array | slice = slice(None), *columns: Array
    ) -> OpenRows:
        """Upload `rows` as unit-power windows, with those rows of the 2-D `columns`."""
        framing, edges, lock = self.rows.framing, self.edges[rows], self.lock
        sync_columns = lock.sync.to_columns(lock.modem) if lock else self.edges
        arrays = self.samples, self.edges.astype(np.float32), sync_columns, *columns
        samples, device_edges, sync, *extras = upload_arrays(device, *(x[rows] for x in arrays))
        if not lock:
            carrier = self.waveform.carrier if framing.follows_waveform else 0.0
            near_edges = device_edges if has_burst_edges(edges, framing) else None
            return OpenRows(
                Windows.from_samples(samples, framing, carrier, near_edges), None, extras
            )
        profile, modem = lock.profile, get_modem(lock.profile, framing, device)
        has_edges = has_burst_edges(edges, framing, profile.preamble_len * profile.symbol_len)
        variant = Variant(True, has_edges, lock.sync.select_rows(rows).needs_mixing(modem))
        found = demodulate_rows(modem, samples, device_edges, sync, variant, measure_level=True)
        return OpenRows(found.windows, found, extras)


def extract_segment(
    buffer: SampleBuffer, rows: Rows, waveform: WaveformModel, carriers: Array | None = None
) -> Segment:
    """Return `rows` of `buffer` as a segment that is not demodulated."""
    carriers = np.full(len(rows), waveform.carrier) if carriers is None else carriers
    return Segment(rows, waveform, *buffer.read_windows(rows, rows.framing.window_len), carriers)
