"""A network's outputs for one profile and budget, as a table whose loss is calibrated once."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from ...errors import ModelError
from ..constraints.loss import UNUSABLE_MODEL, estimate_gain_for_loss
from ..framing.windows import Windows
from ..keystream import KeystreamGenerator
from ..modems import Demodulation, Modem
from ..modems.points import gather_table_entries
from . import OffsetModel, OffsetSource

_CALIBRATION_ROW_COUNT = 16
_CALIBRATION_QUANTILE = 0.85  # of the rows' losses, which is held to the budget
_CALIBRATION_TOLERANCE, _MAX_ITERATIONS = 0.02, 12
_KEYS_PER_CALL = 1 << 14  # more would not fit in the CPU's cache


def demodulate_random_signal(
    modem: Modem, row_count: int, rng: np.random.Generator
) -> Demodulation:
    """Return the demodulation of random data on the profile of `modem`, on the CPU."""
    samples = torch.from_numpy(modem.generate_signal(rng, row_count))
    ones = torch.ones(row_count, 1)
    windows = Windows(samples, modem.framing, level=ones)
    return modem.demodulate_windows(windows, modem.typical_delay * ones, ones.to(torch.complex64))


class OffsetTable(nn.Module):
    """The entries of `model` for all keys, and the `gain` at which they cost `loss_db`.

    `modem` has one constellation, at gain 1. Both are on the CPU.
    """

    entries: Tensor
    needs_clipping: ClassVar[bool] = True  # false if a subclass limits the offsets itself

    def __init__(self, model: OffsetModel, modem: Modem, max_loss_db: float) -> None:
        super().__init__()
        self.model, self.max_loss_db, self.gain = model, max_loss_db, 1.0
        keys = torch.arange(model.key_count, dtype=torch.int32).split(_KEYS_PER_CALL)
        self.register_buffer("entries", torch.cat([model.evaluate_keys(part) for part in keys]))
        if not self.entries.isfinite().all():
            raise ModelError(UNUSABLE_MODEL)
        demodulation = demodulate_random_signal(
            modem, _CALIBRATION_ROW_COUNT, np.random.default_rng(0)
        )
        row_len = modem.symbol_count * model.bytes_per_symbol
        positions = row_len * np.arange(_CALIBRATION_ROW_COUNT)
        random_bytes = KeystreamGenerator(0).generate_rows(positions, row_len, model.is_antithetic)
        self._calibrate_gain(demodulation, torch.from_numpy(random_bytes))

    def look_up(self, keys: Tensor) -> Tensor:
        """Return the entries for `keys`."""
        if self.entries.ndim == 1:
            return gather_table_entries(self.entries, keys)
        # A pair as one wide element takes a single copy.
        pairs = gather_table_entries(self.entries.view(torch.complex128)[:, 0], keys)
        return pairs[..., None].view(torch.complex64)

    def _compute_unscaled(self, demodulation: Any, part_index: int, random_bytes: Tensor) -> Tensor:
        offsets = self.model.compute_offsets(demodulation, part_index, random_bytes, self.look_up)
        return (
            demodulation.clip_part_offsets(part_index, offsets) if self.needs_clipping else offsets
        )

    def _calibrate_gain(self, demodulation: Demodulation, random_bytes: Tensor) -> None:
        offsets, safe_gain = self._compute_unscaled(demodulation, 0, random_bytes), 0.0
        self.loss_db, gain = 0.0, 1.0
        for _ in range(_MAX_ITERATIONS):
            losses_db = demodulation.compute_loss_db(offsets * gain, self.max_loss_db)
            high_db = losses_db.quantile(_CALIBRATION_QUANTILE)
            if high_db <= self.max_loss_db and gain > safe_gain:
                safe_gain, self.loss_db = gain, max(float(losses_db.mean()), 0.0)
                if gain == 1 or high_db > (1 - 2 * _CALIBRATION_TOLERANCE) * self.max_loss_db:
                    break
            target_db = (1 - _CALIBRATION_TOLERANCE) * self.max_loss_db
            gain = min(gain * float(estimate_gain_for_loss(high_db[None], target_db)), 1.0)
        self.gain = safe_gain

    def forward(
        self, demodulation: Any, part_index: int, random_bytes: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return one constellation's offsets, and their loss in dB as a scalar or `(rows,)`."""
        offsets = self._compute_unscaled(demodulation, part_index, random_bytes)
        loss_db = torch.full((), self.loss_db, device=offsets.device)
        return (offsets if self.gain == 1 else offsets * self.gain), loss_db


class NetworkOffsets(OffsetSource):
    """One table for each of a profile's constellations, or one for a profile without any."""

    def __init__(self, tables: Sequence[OffsetTable]) -> None:
        super().__init__()
        self.tables, self.part_count = nn.ModuleList(tables), len(tables)
        self.bytes_per_symbol = tables[0].model.bytes_per_symbol
        self.is_antithetic = all(table.model.is_antithetic for table in tables)

    def compute_part_offsets(
        self, demodulation: Demodulation, part_index: int, random_bytes: Tensor
    ) -> tuple[Tensor, Tensor]:
        return self.tables[part_index](demodulation, part_index, random_bytes)
