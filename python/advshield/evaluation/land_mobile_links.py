"""Continuous TETRA, DMR and P25 downlinks, whose receivers find the frames by their sync words."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..signals import Samples
from .receiver import apply_carrier_offset
from .reference_links import Array, DifferentialLink, LandMobileLink, ReferenceLink, sample_symbols

_CHANNEL_DELAY = 37  # samples
_CHANNEL_FREQUENCY = 2e-4  # radians per symbol


class FrameLayout(NamedTuple):
    """Frames of `frame_len` symbols, with the dibits `sync_bits` from the symbol `sync_index`."""

    frame_len: int
    sync_index: int
    sync_bits: str
    symbol_by_dibit: tuple[int, ...]

    @property
    def sync_symbols(self) -> Array:
        """The sync word's symbol indices."""
        dibits = np.array(list(map(int, self.sync_bits))).reshape(-1, 2) @ [2, 1]
        return np.array(self.symbol_by_dibit)[dibits]


_LAYOUTS = {
    "TETRA": FrameLayout(255, 122, "1101000011101001110100", (0, 1, 3, 2)),  # a normal burst
    "DMR": FrameLayout(144, 66, f"{0xDFF57D75DF5D:048b}", (2, 3, 1, 0)),  # CACH and a data burst
    "P25": FrameLayout(864, 0, f"{0x5575F5FF77FF:048b}", (2, 3, 1, 0)),  # a logical data unit
}


class _FramedLink(ReferenceLink):
    """Random symbols around the sync words of `standard`, at an unknown delay and phase."""

    standard: str

    @cached_property
    def sync_indices(self) -> Array:
        """`(frames, word_len)`: the index of each symbol of each sync word."""
        layout = _LAYOUTS[self.standard]
        starts = layout.frame_len * np.arange(self.symbol_count // layout.frame_len)
        return starts[:, None] + layout.sync_index + np.arange(len(layout.sync_symbols))

    @cached_property
    def symbols(self) -> Array:
        symbols = np.random.default_rng(self.seed).integers(self.order, size=self.symbol_count)
        symbols[self.sync_indices] = _LAYOUTS[self.standard].sync_symbols
        return symbols

    def apply_channel(self, transmitted: Samples) -> Samples:
        delayed = np.roll(super().apply_channel(transmitted), _CHANNEL_DELAY)
        return apply_carrier_offset(delayed, _CHANNEL_FREQUENCY / self.sps)

    def sample_frames(self, values: Array, alphabet: Array) -> Array:
        """Return `values` once per symbol, at the delay where the sync words match `alphabet`."""
        template = np.zeros(len(values), complex)
        template[self.sync_indices * self.sps] = alphabet[self.symbols[self.sync_indices]]
        correlation = np.fft.ifft(np.fft.fft(values) * np.fft.fft(template).conj()).real
        delay = correlation[: _LAYOUTS[self.standard].frame_len * self.sps].argmax()
        return np.roll(values, -delay)[:: self.sps]


@dataclass(frozen=True, kw_only=True)
class TetraLink(_FramedLink, DifferentialLink):
    """π/4-DQPSK into a matched filter and a differential detector."""

    standard: str = "TETRA"
    order: int = 4
    rotation: float = 1 / 8

    def detect_steps(self, received: Samples) -> Array:
        phases = [sample_symbols(np.roll(received, -n), self.sps) for n in range(self.sps)]
        powers = np.mean(np.abs(phases) ** 2, 1)  # the largest gives the symbol timing
        values = (np.stack(phases, 1) * (powers == powers.max())).ravel()
        alphabet = np.exp(2j * np.pi * (np.arange(self.order) / self.order + self.rotation))
        return self.sample_frames(values * np.roll(values, self.sps).conj(), alphabet)


@dataclass(frozen=True, kw_only=True)
class FramedFskLink(_FramedLink, LandMobileLink):
    """DMR or P25 into a discriminator."""

    sps: int = 10
    order: int = 4
    symbol_count: int = 16000

    def sample_levels(self, levels: Array) -> Array:
        return self.sample_frames(levels, 2.0 * np.arange(self.order) - 3)
