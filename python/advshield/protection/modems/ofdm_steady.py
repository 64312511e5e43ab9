"""The fast demodulation of OFDM windows whose payload has one constellation each."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ...signals.power import compute_frame_energy, compute_frame_peak
from . import REPETITION_LAG, has_excess_repeats
from .ofdm_demodulation import OfdmDemodulation, Verification
from .ofdm_grid import ResourceGrid, select_bins
from .points import Decisions, Slicer


def _list_selected(mask: Tensor) -> Tensor:
    """Return indices that include all true entries of the 1-D `mask`, and at least one index.

    On a GPU they are all indices, since a CUDA graph needs fixed shapes.
    """
    if mask.is_cuda:
        return torch.arange(len(mask), device=mask.device)
    indices = mask.nonzero()[:, 0]
    return indices if len(indices) else indices.new_zeros(1)


@dataclass(kw_only=True)
class SymbolDecisions(Decisions):
    """Decisions of shape `(symbols, data carriers)`, for some of the grid's symbols.

    `symbols` indexes the flattened `(rows, symbols)` grid. `rows` has the row of each, and
    `is_used` is 0 for those that do not belong to this part.
    """

    symbols: Tensor
    rows: Tensor
    is_used: Tensor


class SteadyOfdmDemodulation(OfdmDemodulation):
    """Transforms only the payload symbols that reach the output, each for one constellation.

    Its offsets are `(symbols, data carriers)`, for the symbols of all `parts` in turn.
    """

    parts: list[SymbolDecisions]  # type: ignore[assignment]

    def _build_grid(self, delay: Tensor) -> ResourceGrid:
        """Only a longer prefix is searched for. Any other shift fails the verification."""
        is_regular = not self.modem.profile.layout.max_extension_len
        return self.modem.build_grid(self.windows, delay, is_regular)

    def _mask_required_symbols(self) -> Tensor:
        """Return `(rows, symbols)`: whether a symbol is payload that reaches the output."""
        grid, layout, span = self.grid, self.grid.layout, self.windows.framing.frame_and_fade
        if self.modem.profile.filtered:  # the filter spreads each symbol over the window
            return grid.is_data > 0
        stops = grid.starts + layout.symbol_len + layout.overlap
        return (grid.is_data > 0) & (stops > span.start) & (grid.prefix_starts < span.stop)

    def _decide_symbols(
        self, slicer: Slicer, symbols: Tensor, is_used: Tensor
    ) -> tuple[SymbolDecisions, Tensor]:
        """Return the decisions and the equalised cells of the flat indices `symbols`."""
        modem, rows = self.modem, symbols // self.modem.symbol_count
        cells = torch.fft.fft(self.grid.bodies.flatten(0, 1).index_select(0, symbols))
        values = select_bins(cells, modem.bins).mul_(self._equaliser[:, 0].index_select(0, rows))
        unused_energy = compute_frame_energy(select_bins(cells, modem.unused_bins))[:, 0]
        self._unused_energy.index_add_(0, rows, unused_energy * is_used)
        # `ofdm_tx` leaves the last carriers of each packet empty.
        weights = 1 - modem.mask_null_cells(values) if modem.profile.has_sync_words else None
        part = SymbolDecisions(
            slicer,
            *slicer.decide_points(values),
            weights,
            symbols=symbols,
            rows=rows,
            is_used=is_used,
        )
        return part, part.apply_weights(values)

    def _match_points(self, part: Decisions, values: Tensor, ratio: Tensor) -> Tensor:
        """Return `(symbols,)`: whether all `values` are at `ratio` times their points."""
        errors = torch.addcmul(values, part.apply_weights(part.points), -ratio)
        return compute_frame_peak(errors)[:, 0].square() < self.modem.get_cell_limit(part.slicer)

    def _classify_rows(self, is_required: Tensor) -> Tensor:
        """Return the `(rows,)` index of the densest constellation that fits each first symbol."""
        modem, zeros = self.modem, torch.zeros_like(self._unused_energy)
        indices = zeros.long()
        if len(modem.slicers) == 1:
            return indices
        rows = torch.arange(len(zeros), device=zeros.device)
        symbols = rows * modem.symbol_count + is_required.byte().argmax(1)
        for index in reversed(modem.claim_order):
            part, values = self._decide_symbols(modem.slicers[index], symbols, zeros)
            indices.masked_fill_(self._match_points(part, values, zeros[:, None] + 1), index)
        return indices

    def _sum_by_row(self, part: SymbolDecisions, values: Tensor) -> Tensor:
        """Return the `(rows,)` sums of the `(symbols,)` `values` of the part's own symbols."""
        values = values * part.is_used
        return values.new_zeros(len(self.windows)).index_add_(0, part.rows, values)

    def _verify_cells(self) -> Verification:
        """Set `parts`. A row verifies only if every cell of every required symbol does."""
        is_required, self.parts = self._mask_required_symbols(), []
        self._unused_energy = self.grid.energies.new_zeros(len(self.windows))
        indices = self._classify_rows(is_required)
        ratio, failures = self._unused_energy + (1 + 0j), torch.zeros_like(self._unused_energy)
        for index, slicer in enumerate(self.modem.slicers):
            mask = (is_required & (indices == index)[:, None]).flatten()
            symbols = _list_selected(mask)
            part, values = self._decide_symbols(slicer, symbols, mask[symbols].float())
            cross = self._sum_by_row(part, torch.linalg.vecdot(part.points, values))
            energy = compute_frame_energy(part.apply_weights(part.points))[:, 0]
            ratio = ratio * (cross + 1e-6) / (self._sum_by_row(part, energy) + 1e-6)
            matches = self._match_points(part, values, ratio[part.rows, None])
            matches &= ((ratio - 1).abs() < slicer.max_gain_error)[part.rows]
            failures += self._sum_by_row(part, ~matches)
            self.parts.append(part)
        is_covered = failures == 0
        is_verified = is_covered & is_required.any(1)
        is_explained = self.grid.is_data * is_covered[:, None]
        return Verification(
            ratio[:, None], is_explained, is_verified, is_covered, self._unused_energy, indices
        )

    def _check_coverage(self, found: Verification) -> Tensor:
        return found.is_steady

    def _has_typical_payload(self) -> Tensor:
        is_typical = torch.ones_like(self._unused_energy, dtype=torch.bool)
        for part in self.parts:
            indices, carrier_count = part.indices.flatten(), part.indices.shape[1]
            repeats = (indices - indices.roll(REPETITION_LAG)).eq_(0).view_as(part.indices)
            lag = math.ceil(REPETITION_LAG / carrier_count)  # in symbols
            is_paired = part.symbols - part.symbols.roll(lag) == lag
            is_typical &= ~has_excess_repeats(
                self._sum_by_row(part, repeats.sum(1, dtype=torch.int32) * is_paired),
                self._sum_by_row(part, carrier_count * is_paired),
                len(part.slicer.points),
            )
        return is_typical

    def select_random_bytes(self, part_index: int, random_bytes: Tensor) -> Tensor:
        by_row = super().select_random_bytes(part_index, random_bytes)
        by_symbol = by_row.reshape(len(by_row) * self.modem.symbol_count, -1)
        return by_symbol.index_select(0, self.parts[part_index].symbols)

    def clip_part_offsets(self, part_index: int, offsets: Tensor) -> Tensor:
        part = self.parts[part_index]
        is_movable = self.grid.is_movable.flatten()[part.symbols, None]
        return self._clip_part(part, offsets).mul_(is_movable)

    def merge_offsets(self, part_offsets: list[Tensor]) -> Tensor:
        return part_offsets[0] if len(part_offsets) == 1 else torch.cat(part_offsets)

    def _modulate_offsets(self, offsets: Tensor, gains: Tensor) -> Tensor:
        symbols, rows, is_used = (
            torch.cat([getattr(part, name) for part in self.parts])
            for name in ("symbols", "rows", "is_used")
        )
        cells = gains.index_select(0, rows).mul_(offsets).mul_(is_used[:, None])
        return self.grid.synthesise_samples(cells, self.modem.bins, symbols)
