"""Offsets for a locked waveform, as lookup tables: the networks' outputs, and the disguise."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ..modems import Demodulation
from ..profile import Profile

LookUp = Callable[[Tensor], Tensor]  # from int32 keys to entries

MAX_OFFSET_UNIT = 0.6  # the scale of a network's output where no decision boundary is near
_MAX_TRAINED_LOSS_DB = 8.0
_CODED_BUDGET_GAIN = 3.3  # at code rate 1/2, a budget buys the offsets of 2.7 times as much uncoded


class OffsetSource(nn.Module, ABC):
    """Gives a demodulation's offsets, with no branch on a tensor's value."""

    bytes_per_symbol: int = 1
    is_antithetic: bool = False  # whether every second random byte complements the one before
    part_count: int  # of the profile's constellations, or 1

    @abstractmethod
    def compute_part_offsets(
        self, demodulation: Any, part_index: int, random_bytes: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return one constellation's offsets, and their loss in dB as a scalar or `(rows,)`."""

    def forward(self, demodulation: Demodulation, random_bytes: Tensor) -> tuple[Tensor, Tensor]:
        """Return offsets that keep all limits, and their `(rows,)` loss in dB.

        `random_bytes` is `(rows, symbols × bytes_per_symbol)`.
        """
        results = [
            self.compute_part_offsets(
                demodulation, n, demodulation.select_random_bytes(n, random_bytes)
            )
            for n in range(self.part_count)
        ]
        dominant = demodulation.measurements.constellation_index.long()[None]
        losses_db = torch.stack([loss_db.expand(len(random_bytes)) for _, loss_db in results])
        offsets = demodulation.merge_offsets([offsets for offsets, _ in results])
        return offsets, losses_db.gather(0, dominant)[0]


class OffsetModel(ABC):
    """One family's networks, for a profile's first constellation and one `max_loss_db`.

    Each symbol's input is one of `key_count` keys, made of quantised neighbours and random bits.
    Training evaluates the networks on the keys that occur; a table holds their output for all.
    """

    key_count: int
    bytes_per_symbol: int = 1
    is_antithetic: ClassVar[bool] = False

    def __init__(self, networks: nn.ModuleDict, profile: Profile, max_loss_db: float) -> None:
        self.networks, self.device = networks, next(networks.parameters()).device
        uncoded_db = max_loss_db * (1 + _CODED_BUDGET_GAIN * (1 - (profile.code_rate or 1)))
        self._budget_feature = min(uncoded_db, _MAX_TRAINED_LOSS_DB) ** 0.5 - 1.5

    def build_context(self, *features: float) -> Tensor:
        """Return the networks' context vector: the budget, then `features` of the profile."""
        return torch.tensor(
            [self._budget_feature, *features], dtype=torch.float32, device=self.device
        )

    @abstractmethod
    def evaluate_keys(self, keys: Tensor) -> Tensor:
        """Return the complex entries for `keys`, by the networks."""

    @abstractmethod
    def compute_offsets(
        self, demodulation: Any, part_index: int, random_bytes: Tensor, look_up: LookUp
    ) -> Tensor:
        """Return the offsets for one constellation of `demodulation`, before they are clipped."""

    def propose_offsets(self, demodulation: Demodulation, random_bytes: Tensor) -> Tensor:
        """Return clipped offsets straight from the networks, with gradients."""
        offsets = self.compute_offsets(demodulation, 0, random_bytes, self.evaluate_keys)
        return demodulation.clip_offsets(offsets)


def to_complex(components: Tensor) -> Tensor:
    """Convert `(..., 2 × n)` interleaved real values to `(..., n)` complex ones."""
    return torch.view_as_complex(components.unflatten(-1, (-1, 2)).contiguous())


def pack_digits(digits: list[Tensor], radices: list[int]) -> Tensor:
    """Return int32 keys from their `digits`, the most significant first."""
    keys = digits[0].int()
    for digit, radix in zip(digits[1:], radices[1:], strict=True):
        keys = keys if radix == 1 else torch.add(digit, keys, alpha=radix)
    return keys


def unpack_digits(keys: Tensor, radices: list[int]) -> list[Tensor]:
    """Invert `pack_digits`."""
    digits = []
    for radix in reversed(radices):
        digits.append(keys % radix)
        keys = keys // radix
    return digits[::-1]
