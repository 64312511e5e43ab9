"""Excerpts of a symbol stream, modulated as its profile describes."""

import math

import numpy as np

from ...signals import Samples
from ..modems.linear import LinearProfile
from ..modems.ofdm_profile import OfdmProfile
from ..output_sampler import Excerpt, OutputSampler
from ..profile import WaveformModel


def _shape_symbols(symbols: Samples, profile: LinearProfile) -> Samples:
    """Return `(rows, symbols)` behind the profile's pulse filter."""
    pulse = profile.pulse_shape
    if not profile.iq_stagger:
        return pulse.shape_symbols(symbols)
    quadrature = pulse.shape_symbols(symbols.imag, profile.iq_stagger)
    return pulse.shape_symbols(symbols.real) + 1j * quadrature


def _modulate_cells(cells: Samples, profile: OfdmProfile) -> Samples:
    """Return the OFDM signal of `(rows, cells)`, with BPSK pilots at the first row's power."""
    carrier_count, fft_len = len(profile.data_carriers), profile.fft_len
    data = np.pad(cells, ((0, 0), (0, -cells.shape[1] % carrier_count)), "wrap")
    grid = np.zeros((len(cells), data.shape[1] // carrier_count, fft_len), np.complex64)
    signs = np.random.default_rng(0).choice([-1, 1], (grid.shape[1], len(profile.active_carriers)))
    grid[..., profile.active_carriers] = signs * np.sqrt(np.mean(np.abs(cells[0]) ** 2))
    grid[..., profile.data_carriers] = data.reshape(len(cells), -1, carrier_count)
    symbols = np.fft.ifft(grid)
    return np.concatenate([symbols[..., -min(profile.cp_lens) :], symbols], 2).reshape(
        len(cells), -1
    )


class SymbolSampler(OutputSampler):
    """Offsets and lengths count the cells of `profile`, and an excerpt has whole OFDM symbols."""

    def __init__(self, frame_len: int, profile: LinearProfile | OfdmProfile) -> None:
        super().__init__(frame_len)
        self._profile = profile
        self.alignment = len(profile.data_carriers) if isinstance(profile, OfdmProfile) else 1

    def _get_excerpt_len(self, waveform: WaveformModel) -> int:
        sample_count = super()._get_excerpt_len(waveform)
        return math.ceil(sample_count / self._profile.symbol_len) * self.alignment

    def _modulate_excerpt(self, excerpt: Excerpt) -> Samples:
        cells = np.where(np.isfinite(excerpt.samples), excerpt.samples, np.complex64(0))
        if isinstance(self._profile, OfdmProfile):
            return _modulate_cells(cells, self._profile).astype(np.complex64)
        return _shape_symbols(cells, self._profile).astype(np.complex64)
