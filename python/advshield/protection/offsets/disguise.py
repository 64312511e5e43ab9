"""The exact disguise: random offsets that make the signal a true, denser constellation."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..modems.points import PointDemodulation, gather_table_entries
from ..nesting import Nesting
from . import OffsetSource


class DisguiseOffsets(OffsetSource):
    """Moves each symbol to one of the denser points in its decision region, all equally likely.

    There is one of `nestings` for each of the profile's constellations, and one of `level_gains`,
    by which its shown points are scaled. It reads `points_per_symbol` random bytes.
    """

    losses_db: Tensor

    def __init__(
        self, nestings: Sequence[Nesting], level_gains: Sequence[float], points_per_symbol: int
    ) -> None:
        super().__init__()
        self.bytes_per_symbol, self.part_count = points_per_symbol, len(nestings)
        self.register_buffer("losses_db", torch.tensor([float(each.loss_db) for each in nestings]))
        for index, (nesting, gain) in enumerate(zip(nestings, level_gains, strict=True)):
            offsets = gain * nesting.choices - nesting.sent.points[:, None]
            self.register_buffer(f"offsets_{index}", torch.from_numpy(offsets).to(torch.complex64))

    def compute_part_offsets(
        self, demodulation: PointDemodulation, part_index: int, random_bytes: Tensor
    ) -> tuple[Tensor, Tensor]:
        part, table = demodulation.parts[part_index], self.get_buffer(f"offsets_{part_index}")
        choice_count = table.shape[1]  # a power of 2
        keys = torch.add(
            (random_bytes & (choice_count - 1)).int(), part.indices, alpha=choice_count
        )
        offsets = gather_table_entries(table.flatten() * part.slicer.gain, keys)
        return part.apply_weights(offsets), self.losses_db[part_index]
