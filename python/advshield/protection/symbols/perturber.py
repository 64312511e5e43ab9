"""The offsets of rows of symbols, from the stream Shield's tables."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...errors import InputError
from ...signals.power import apply_real_gain, compute_frame_energy
from ..constellation import Array
from ..constraints.loss import scale_to_loss
from ..disguiser import require_nestings
from ..families import CPU, get_network_offsets
from ..keystream import KeystreamGenerator
from ..modems import is_repetitive
from ..modems.points import Decisions
from ..offsets import OffsetSource
from ..offsets.disguise import DisguiseOffsets
from ..perturber import CAPPED_FRACTION
from ..settings import Budget
from .buffer import SymbolRows
from .layouts import SymbolLayout
from .matching import MatchedDecisions, PointMatcher

_PSR_TABLE_LOSS_DB = 6.0  # under a PSR alone, the offsets for this loss are scaled down to it
_LOSS_ROW_COUNT = 4  # under a PSR the loss is only reported, so a few rows suffice


class RowOffsets(NamedTuple):
    """Tensors are `(rows, row_len)`, and arrays `(rows,)`. `flags` has names of `Totals`."""

    offsets: Tensor
    weights: Tensor | None  # 1 for the data symbols; `None` if all cells are
    loss_db: Array
    flags: dict[str, Array]


class SymbolPerturber:
    """One budget on one layout. It is replaced as a whole when a live setting changes."""

    def __init__(
        self,
        layout: SymbolLayout,
        budget: Budget,
        networks: nn.ModuleDict,
        keystream: KeystreamGenerator,
    ) -> None:
        self._layout, self.budget, self._keystream = layout, budget, keystream
        self._max_loss_db = budget.max_loss_db or _PSR_TABLE_LOSS_DB
        self.nestings = require_nestings(layout.profile, budget) if budget.disguise else []
        source: OffsetSource | None = (
            DisguiseOffsets(self.nestings, [1.0], layout.modem.points_per_symbol)
            if self.nestings
            else get_network_offsets(networks, layout.profile, self._max_loss_db, CPU)
        )
        if not source:
            raise InputError(
                f"the network file has no offsets for the family {layout.profile.family}; "
                "train it again, or leave network out"
            )
        self._source, self._bit_count = source, layout.random_bit_count
        if self.nestings:
            self._bit_count = max((self.nestings[0].choices.shape[1] - 1).bit_length(), 1)
        # The tables are calibrated on random neighbours, so a gap must not act as one point.
        self._gap_indices = np.random.default_rng(0).integers(
            len(layout.slicer.points), size=layout.window_len, dtype=np.int32
        )
        self._matcher = PointMatcher(layout.slicer)

    def _draw_random_bytes(self, starts: Array) -> Tensor:
        """Each row's bytes depend on its stream offset alone, and no two cells share any."""
        layout, source = self._layout, self._source
        byte_count = layout.symbol_count * source.bytes_per_symbol
        positions = starts * -(-byte_count // layout.window_len)
        return torch.from_numpy(
            self._keystream.generate_rows(
                positions, byte_count, source.is_antithetic, self._bit_count
            )
        )

    def _decide_points(self, windows: Tensor, rows: SymbolRows) -> Decisions:
        """Return decisions whose `weights` are 1 for the rows' own data symbols.

        Rows of nothing else may have no `weights`.
        """
        layout, slicer, margin = self._layout, self._layout.slicer, self._layout.margin
        indices, mask = self._matcher.match_points(windows.numpy())
        first, stop = (x - rows.starts + margin for x in (rows.burst_starts, rows.burst_stops))
        if layout.tail_len and not self.nestings:
            stop = np.where(rows.is_closed, (stop - 1) // layout.tail_len * layout.tail_len, stop)
        edge_rows = np.flatnonzero((first + layout.preamble_len > 0) | (stop < layout.window_len))
        if margin and not len(edge_rows) and mask.all():
            return MatchedDecisions(slicer, torch.from_numpy(indices))
        for row in edge_rows:
            mask[row, : max(first[row], 0)] = mask[row, stop[row] :] = False
        if margin and not self.nestings:
            np.copyto(indices, self._gap_indices, where=~mask)
        if margin:
            mask[:, :margin] = mask[:, -margin:] = False
        for row in np.flatnonzero(first + layout.preamble_len > margin):
            mask[row, : first[row] + layout.preamble_len] = False
        weights = torch.from_numpy(mask.view(np.uint8)).float()
        return MatchedDecisions(slicer, torch.from_numpy(indices), weights)

    def _select_rows(self, decisions: Decisions, rows: Tensor | slice) -> Decisions:
        """Return some rows of `decisions`, with `weights`."""
        indices = decisions.indices[rows]
        if decisions.weights is None:
            weights = torch.zeros(indices.shape)
            weights[:, self._layout.margin : -self._layout.margin] = 1
        else:
            weights = decisions.weights[rows]
        return MatchedDecisions(decisions.slicer, indices, weights)

    def _limit_repetitive_rows(
        self, decisions: Decisions, offsets: Tensor, loss_db: Tensor
    ) -> None:
        """Apply the receiver models to rows for which the tables' calibration does not hold."""
        alphabet_size = len(decisions.slicer.points)
        rows = is_repetitive(decisions.indices, decisions.weights, alphabet_size).nonzero()[:, 0]
        if len(rows):
            selected = self._select_rows(decisions, rows)
            demodulation = self._layout.build_demodulation(selected)
            clipped = demodulation.clip_offsets(selected.apply_weights(offsets[rows]))
            offsets[rows], loss_db[rows] = scale_to_loss(
                demodulation, clipped, self._max_loss_db, may_enlarge=False
            )

    def _estimate_loss_db(self, decisions: Decisions, offsets: Tensor) -> Tensor:
        """Return the `(rows,)` loss, from the receiver models on some of the rows."""
        rows = slice(None, None, step := -(-len(offsets) // _LOSS_ROW_COUNT))
        selected = self._select_rows(decisions, rows)
        demodulation = self._layout.build_demodulation(selected)
        loss_db = demodulation.compute_loss_db(selected.apply_weights(offsets[rows]))
        return loss_db.repeat_interleave(step)[: len(offsets)]

    def perturb_rows(self, windows: Tensor, rows: SymbolRows) -> RowOffsets:
        """Return the offsets of the `(rows, window_len)` `windows`; 0 for what is no point."""
        layout, budget, flags = self._layout, self.budget, {}
        own = slice(layout.margin, layout.margin + layout.row_len)
        random_bytes = self._draw_random_bytes(rows.starts)
        decisions = self._decide_points(windows, rows)
        offsets, loss_db = self._source(layout.build_demodulation(decisions), random_bytes)
        if not self.nestings:
            self._limit_repetitive_rows(decisions, offsets, loss_db)
        if budget.power_limit_db:
            points = decisions.apply_weights(decisions.points)[:, own]
            allowed = 10 ** (budget.power_limit_db / 10) * compute_frame_energy(points)
            excess = (compute_frame_energy(offsets[:, own]) / allowed).nan_to_num(1)
            offsets = apply_real_gain(offsets, excess.clamp_min(1).rsqrt())
            loss_db = self._estimate_loss_db(decisions, offsets).minimum(loss_db)
            if budget.max_loss_db is None and budget.power_limit_db == budget.psr_db:
                flags["capped"] = (excess[:, 0] < CAPPED_FRACTION).numpy()
        weights = None if decisions.weights is None else decisions.weights[:, own]
        return RowOffsets(offsets[:, own], weights, loss_db.numpy(), flags)
