"""Rows of symbols as demodulations, to which the offset tables and receiver models apply."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...errors import InputError
from ...signals.power import compute_frame_energy
from ..constellation import Array
from ..families import CPU, get_modem
from ..modems import Measurements
from ..modems.linear import LinearDemodulation, LinearProfile
from ..modems.masks import mask_interior
from ..modems.ofdm_demodulation import OfdmDemodulation
from ..modems.ofdm_profile import OfdmProfile
from ..modems.points import Decisions, PointDemodulation, get_slicer

_ROW_LEN = 512  # symbols over which the loss is held, about as in the stream Shield's frames
_NEIGHBOUR_COUNT = 2  # symbols on each side that a table's key includes


def _build_measurements(row_count: int) -> Measurements:
    """Symbols need no synchronisation, and have one constellation."""
    return Measurements(*[torch.zeros(row_count)] * len(Measurements._fields))


class SymbolLayout(ABC):
    """Divides a stream into rows of `row_len` cells, with `margin` more on each side.

    The cells of an item of `vlen` values are those at `columns`, or all if that is `None`. The
    first `preamble_len` cells of a burst get no offsets. Its last group of up to `tail_len` cells
    gets only a disguise.
    """

    row_len: int
    margin = preamble_len = tail_len = 0
    random_bit_count = 8  # of each random byte, which its networks' keys use
    columns: Array | None = None

    def __init__(self, profile: LinearProfile | OfdmProfile, vlen: int) -> None:
        self.profile, self.vlen = profile, vlen
        self.slicer = get_slicer(profile.constellations[0], CPU)
        self.modem: Any = get_modem(profile, profile.framing)

    @property
    def cells_per_item(self) -> int:
        """The number of an item's values that may be data symbols."""
        return self.vlen if self.columns is None else len(self.columns)

    @property
    def window_len(self) -> int:
        """The length of a row with its margins."""
        return self.row_len + 2 * self.margin

    @property
    def symbol_count(self) -> int:
        """The number of the modem's symbols in a window."""
        return self.window_len // self.modem.points_per_symbol

    @abstractmethod
    def build_demodulation(self, decisions: Decisions) -> PointDemodulation:
        """Return the demodulation whose only part is the `(rows, window_len)` `decisions`."""


class _LinearDemodulation(LinearDemodulation):
    def __init__(self, layout: "LinearLayout", decisions: Decisions) -> None:
        self.modem, self.parts = layout, [decisions]  # type: ignore[assignment]
        self.measurements = _build_measurements(len(decisions.indices))

    @property
    def _is_interior(self) -> Tensor:
        return self.weights


class LinearLayout(SymbolLayout):
    """For symbols that are sent one after another. The rows' margins hold their neighbours."""

    margin, random_bit_count = _NEIGHBOUR_COUNT, 4

    def __init__(self, profile: LinearProfile, vlen: int) -> None:
        super().__init__(profile, vlen)
        self.row_len, self.preamble_len = vlen * -(-_ROW_LEN // vlen), profile.preamble_len
        self.inner = mask_interior(self.window_len, self.margin, CPU)

    def build_demodulation(self, decisions: Decisions) -> PointDemodulation:
        return _LinearDemodulation(self, decisions)


class _Grid(NamedTuple):
    """The `(rows, symbols)` fields of a `ResourceGrid` that the offsets and their loss use."""

    is_data: Tensor
    is_movable: Tensor
    energies: Tensor


class _OfdmDemodulation(OfdmDemodulation):
    def __init__(self, layout: "OfdmCellLayout", decisions: Decisions) -> None:
        self.modem, self.parts = layout.modem, [decisions]
        self.measurements = _build_measurements(len(decisions.indices))
        energies = compute_frame_energy(self.to_grid(self.points))[..., 0] / layout.fft_len
        is_data = torch.ones_like(energies)
        self.grid = _Grid(is_data, is_data, energies)  # type: ignore[assignment]
        self._equaliser = torch.ones(len(energies), 1, 1, dtype=torch.complex64)
        self._index_shift = torch.zeros(len(energies), 1, dtype=torch.long)


class OfdmCellLayout(SymbolLayout):
    """For symbols that fill the data carriers in ascending order, from each burst's start.

    Items of `fft_len` values are whole OFDM symbols instead, with carrier 0 at `fft_len // 2`.
    """

    def __init__(self, profile: OfdmProfile, vlen: int) -> None:
        super().__init__(profile, vlen)
        self.fft_len, carrier_count = profile.fft_len, len(profile.data_carriers)
        self.row_len = self.modem.symbol_count * carrier_count
        # Offsets on the symbol before the next preamble would shift where a detector triggers.
        self.tail_len = carrier_count
        if vlen == profile.fft_len:
            self.columns = np.array(profile.data_carriers) + vlen // 2
            self.preamble_len = profile.preamble_len * carrier_count
        elif carrier_count % vlen:
            raise InputError(
                f"with this OFDM profile, vlen must be 1, its {carrier_count} data carriers or "
                f"its fft_len of {profile.fft_len}, not {vlen}"
            )

    def build_demodulation(self, decisions: Decisions) -> PointDemodulation:
        return _OfdmDemodulation(self, decisions)


def build_layout(profile: LinearProfile | OfdmProfile, vlen: int) -> SymbolLayout:
    """Return the layout of items of `vlen` values for `profile`."""
    if isinstance(profile, OfdmProfile):
        return OfdmCellLayout(profile, vlen)
    return LinearLayout(profile, vlen)
