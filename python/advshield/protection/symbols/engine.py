"""The engine for symbols: it has the stream engine's settings, and detects nothing."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from ...errors import InputError, check_range
from ...signals import Samples
from ...signals.band import Band
from ...signals.power import compute_frame_energy
from ..advice import list_shortfalls
from ..constellation import Array
from ..engine import Engine
from ..framing.bursts import Mark
from ..keystream import KeystreamGenerator
from ..meter import Totals
from ..methods import Method
from ..methods.feedforward import Feedforward
from ..output_sampler import OutputSampler, Protection, SentRows
from ..perturber import Perturber
from ..profile import Profile
from ..profile_file import load_stated_profile
from ..settings import RECEIVER_FIELDS, Budget, Settings
from .buffer import RowBuffer, SymbolRows
from .layouts import build_layout
from .perturber import RowOffsets, SymbolPerturber
from .profile import build_symbol_profile, parse_constellation
from .sampler import SymbolSampler

MAX_VLEN = 1 << 16
_SETTINGS = {
    *("samp_rate", "method", "max_loss_db", "psr_db", "max_evm_db", "disguise", "profile"),
    *("sps", "rolloff", "network", "device", "seed", *RECEIVER_FIELDS),
}
_BATCH_CELL_COUNT = 1 << 19


def _check_settings(settings: Settings) -> None:
    """Raise `InputError` for a setting that needs the transmitted samples."""
    for field in fields(settings):
        value = getattr(settings, field.name)
        if field.name not in _SETTINGS and value and value != field.default:
            raise InputError(f"{field.name} does not apply to symbols; leave it out")
    if settings.method.lower() not in ("auto", "feedforward"):
        raise InputError(
            f"method {settings.method} needs the transmitted samples; for symbols use feedforward"
        )


def list_symbol_shortfalls(budget: Budget, totals: Totals) -> dict[str, str]:
    """Return messages by topic, on where the symbols in `totals` got less than `budget`."""
    notes = list_shortfalls(budget, replace(totals, undetected_airtime=0.0))
    if "capped" in notes:
        notes["capped"] = (
            f"the PSR is {totals.psr_db:.1f} dB, not {budget.psr_db:g} dB, because larger offsets "
            "would approach the decision boundaries"
        )
    if totals.is_mostly_passed:
        notes["undetected"] = (
            f"{totals.undetected_fraction:.0%} of the items are no point of the constellation, "
            "and pass unprotected; give the transmitter's own points, at its scale, and put the "
            "Symbol Shield ahead of any gain or filter"
        )
    return notes


class SymbolEngine(Engine):
    """Shields a stream of items, each of `vlen` symbols of `constellation`.

    Lengths and offsets count items, and `samp_rate` is in symbols per second. `passed_count` is the
    number of values that were no point, or in a preamble or on a pilot carrier.
    """

    def __new__(cls, *arguments: Any, **keywords: Any) -> "SymbolEngine":
        """No profile selects another class of engine."""
        return object.__new__(cls)

    def __init__(self, constellation: Any, settings: Settings | None = None, vlen: int = 1) -> None:
        _check_settings(settings := settings or Settings())
        check_range("vlen", vlen, 1, MAX_VLEN)
        if vlen % 1:
            raise InputError(f"vlen must be an integer, not {vlen:g}")
        stated = load_stated_profile(settings, None)
        profile = build_symbol_profile(
            parse_constellation(constellation), stated, settings, int(vlen)
        )
        self._layout = layout = build_layout(profile, int(vlen))
        self._keystream = KeystreamGenerator(settings.seed)
        self._rows = RowBuffer(layout.row_len, layout.margin)
        self.vlen, self._released_offset = layout.vlen, 0  # in cells
        self._held_items = np.empty((0, self.vlen), np.complex64)  # only with `layout.columns`
        # A table lookup is faster than the transfer to a GPU.
        super().__init__(replace(settings, profile=None, device="cpu", **stated.receiver))

    def _create_method(self, settings: Settings) -> Method:
        return Feedforward(settings, self.classifier)

    def _build_plan(self, settings: Settings, method: Method) -> tuple[Settings, Perturber]:
        _check_settings(settings)
        plan = super()._build_plan(settings, method)
        assert isinstance(method, Feedforward)
        self._perturber = SymbolPerturber(
            self._layout, plan[1].budget, method.offset_networks, self._keystream
        )
        return plan

    def start_sampling(self) -> list[OutputSampler]:
        self._sampler = SymbolSampler(self.classifier.frame_len, self._layout.profile)
        return [self._sampler]

    @property
    def method(self) -> str:
        return "disguise" if self.settings.disguise else "feedforward"

    @property
    def passed_count(self) -> int:
        """The number of values that passed unchanged while the engine was enabled."""
        return round(self.meter.totals.passed)

    @property
    def _end_offset(self) -> int:
        return self._rows.end_offset // self._layout.cells_per_item

    @property
    def held(self) -> int:
        return (self._rows.end_offset - self._released_offset) // self._layout.cells_per_item

    @property
    def delay(self) -> int:
        layout = self._layout
        cell_count = 0 if self.settings.disguise else layout.row_len + layout.margin
        return -(-cell_count // layout.cells_per_item)

    @property
    def batch_samples(self) -> int:
        return _BATCH_CELL_COUNT // self.vlen

    @property
    def waveform(self) -> Profile:
        return self._layout.profile

    @property
    def profile(self) -> Profile:
        return self._layout.profile

    def push(self, samples: npt.ArrayLike, marks: Sequence[Mark] = ()) -> Samples:
        """Take in `(items,)`, or `(items, vlen)`, and return all shielded items that are ready."""
        layout, items = self._layout, np.asarray(samples, np.complex64)
        if items.ndim == 0 or items.shape[1:] != self._item_shape:
            raise InputError(f"with vlen={self.vlen}, items cannot have the shape {items.shape}")
        self._check_marks(marks, len(items))
        burst_starts = [mark.offset for mark in marks if mark.starts_burst]
        burst_starts += [mark.offset + 1 for mark in marks if mark.ends_burst]
        if layout.columns is not None:
            self._held_items = np.concatenate([self._held_items, items])
            items = items.take(layout.columns, 1)
        self._rows.add_cells(
            items.ravel(), np.array(burst_starts, np.int64) * layout.cells_per_item
        )
        return self._release_items(with_incomplete=not (self.delay and self.enabled))

    def flush(self) -> Samples:
        """Return all items that are still held. The burst may continue afterwards."""
        return self._release_items(with_incomplete=True)

    def _join_bursts(self, samples: Samples) -> tuple[Samples, int]:
        """Vectors are one burst. With `vlen=1`, each row of a 2-D array is a burst."""
        return super()._join_bursts(samples) if self.vlen == 1 else (samples, len(samples))

    def _discard_samples(self) -> None:
        """No item is held after the end of a burst."""

    @property
    def _item_shape(self) -> tuple[int, ...]:
        return () if self.vlen == 1 else (self.vlen,)

    def _release_items(self, with_incomplete: bool) -> Samples:
        """Return the shielded items, with zeros for values that are not finite."""
        passed_count, items = self.passed_count, self._shield_items(with_incomplete)
        has_only_points = self.enabled and self.passed_count == passed_count
        # A sum is several times faster than a test of each value.
        if not (has_only_points or np.isfinite(np.einsum("i->", items.ravel().view(np.float32)))):
            self.nonfinite_count += int(np.count_nonzero(is_nonfinite := ~np.isfinite(items)))
            items[is_nonfinite] = 0
        return items

    @torch.inference_mode(False)
    @torch.no_grad()
    def _shield_items(self, with_incomplete: bool) -> Samples:
        layout, first, perturber = self._layout, self._released_offset, self._perturber
        rows, stop = self._rows.take_rows(with_incomplete)
        self._released_offset = stop = max(stop, first)
        cells = clean = self._rows.get_cells(first, stop)
        if self.enabled and len(cells):
            origin, step = rows.starts[0], -(-_BATCH_CELL_COUNT // layout.row_len)
            shielded = np.empty(stop - origin, np.complex64)
            for row in range(0, len(rows.starts), step):
                batch = rows.select_rows(slice(row, row + step))
                self._shield_rows(perturber, batch, first, shielded[batch.starts[0] - origin :])
            cells = shielded[first - origin :]
        else:
            cells = cells.copy()
        if self._sampler and len(cells):
            self._sample_cells(self._sampler, rows, first, clean, cells)
        if layout.columns is None:
            return cells.reshape(-1, *self._item_shape)
        items, self._held_items = np.split(self._held_items, [len(cells) // len(layout.columns)])
        items[:, layout.columns] = cells.reshape(-1, len(layout.columns))
        if self.enabled:
            self.meter.add_passed(items.size - len(cells))
        return items

    def _sample_cells(
        self, sampler: OutputSampler, rows: SymbolRows, first: int, clean: Samples, sent: Samples
    ) -> None:
        """Give `sampler` the released cells of `rows`, which start at the offset `first`."""
        starts = rows.starts.clip(first, first + len(sent))
        lengths = np.diff(starts, append=first + len(sent))
        bounds = np.c_[rows.burst_starts, np.where(rows.is_closed, rows.burst_stops, np.inf)]
        band = Band(self.waveform.band.width)
        sampler.add_rows(
            SentRows(self.waveform, starts, lengths, bounds, clean, sent, lambda _: band),
            Protection(self._perturber.budget, Feedforward) if self.enabled else None,
        )

    def _shield_rows(
        self, perturber: SymbolPerturber, rows: SymbolRows, first_offset: int, output: Samples
    ) -> None:
        """Write `rows` to the start of `output`. Cells before `first_offset` are not counted."""
        layout, windows = self._layout, torch.from_numpy(self._rows.get_windows(rows.starts))
        result = perturber.perturb_rows(windows, rows)
        clean = windows[:, layout.margin : layout.margin + layout.row_len]
        lengths = np.minimum(rows.burst_stops - rows.starts, layout.row_len)
        span = torch.from_numpy(output[: lengths.sum()])
        if (lengths[:-1] == layout.row_len).all():
            torch.add(clean[:-1], result.offsets[:-1], out=span[: -lengths[-1]].view_as(clean[:-1]))
            span[-lengths[-1] :] = (clean[-1] + result.offsets[-1])[: lengths[-1]]
        else:
            is_own = np.arange(layout.row_len) < lengths[:, None]
            output[: len(span)] = (clean + result.offsets).numpy()[is_own]
        self.disguiser.nestings |= {each.sent.name: each for each in perturber.nestings}
        self._count_rows(result, lengths, (first_offset - rows.starts).clip(0, lengths))

    def _count_rows(self, result: RowOffsets, lengths: Array, released_lens: Array) -> None:
        """Add rows to the totals, without their first `released_lens` cells, which are in them."""
        offsets, weights = result[:2]
        for row in np.flatnonzero(released_lens):
            for values in [offsets] if weights is None else [offsets, weights]:
                values[row, : released_lens[row]] = 0
        lengths = lengths - released_lens
        point_counts = lengths if weights is None else weights.sum(1).numpy().astype(np.int64)
        energies = point_counts * abs(self._layout.slicer.gain) ** 2  # at the points' mean power
        spent = compute_frame_energy(offsets)[:, 0].numpy()
        self.meter.add_input(self.waveform, point_counts, energies, peak=0.0)
        self.meter.add_passed(int(lengths.sum() - point_counts.sum()))
        self.meter.add_output(point_counts, spent, result.loss_db, result.flags)
