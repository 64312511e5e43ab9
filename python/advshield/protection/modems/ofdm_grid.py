"""OFDM symbol timing, and the transform between samples and cells."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from ...signals.power import compute_frame_energy, compute_sample_power
from ..framing.windows import compute_ramp
from .masks import reduce_runs

_EMPTY_POWER = 0.01  # of the window's mean: a weaker symbol is a gap
_SYNC_WORD_MATCH = 0.98  # correlation between a symbol's halves, if alternate carriers are empty
# Between a prefix and the samples that it repeats, over their energy: rounding, and the limit.
_MIN_MISMATCH, _MAX_MISMATCH = 1e-9, 1e-3
_MISMATCH_SPREAD = 4  # among the positions inside one prefix, if the samples have noise


def select_bins(spectra: Tensor, bins: Tensor) -> Tensor:
    """Return `spectra[..., bins]`, in a quarter of the time."""
    return spectra.gather(-1, bins.expand(*spectra.shape[:-1], -1))


def scatter_bins(values: Tensor, bins: Tensor, fft_len: int) -> Tensor:
    """Invert `select_bins`, with zeros in the other bins."""
    return values.new_zeros(*values.shape[:-1], fft_len).scatter_(
        -1, bins.expand_as(values), values
    )


@dataclass(frozen=True)
class OfdmLayout:
    """`overlap` samples at the start of each prefix fade in from the previous symbol.

    A prefix may be up to `max_extension_len` samples longer than `cp_len`.
    """

    fft_len: int
    cp_len: int
    overlap: int = 0
    max_extension_len: int = 0

    @property
    def is_irregular(self) -> bool:
        """Whether symbols may start over `symbol_len` apart, as after a packet's last flank."""
        return bool(self.overlap or self.max_extension_len)

    @property
    def symbol_len(self) -> int:
        """Samples in a symbol with its prefix."""
        return self.fft_len + self.cp_len

    @property
    def fft_advance(self) -> int:
        """Samples by which the FFT starts early, in the middle of the undistorted prefix."""
        return (self.cp_len - self.overlap + 1) // 2

    def sum_over_prefix(self, values: Tensor) -> Tensor:
        """Return, for each possible symbol start, the sum of `values` over its exact prefix."""
        return reduce_runs(values[:, self.overlap :], self.cp_len - self.overlap, torch.add, 1)

    def _fold_symbols(self, values: Tensor) -> Tensor:
        """Return `(rows, symbol_len)`: `sum_over_prefix` of `values`, added over all symbols."""
        count = values.shape[1] // self.symbol_len
        folded = values[:, : count * self.symbol_len].unflatten(1, (count, -1)).sum(1)
        return self.sum_over_prefix(torch.cat([folded, folded[:, : self.cp_len - 1]], 1))

    def estimate_start(self, baseband: Tensor) -> Tensor:
        """Return the `(rows, 1)` index at which the first symbol of each window starts."""
        mismatch = compute_sample_power(baseband[:, self.fft_len :] - baseband[:, : -self.fft_len])
        return self._fold_symbols(mismatch).argmin(1, keepdim=True)

    def estimate_frequency(self, baseband: Tensor) -> Tensor:
        """Return the `(rows,)` carrier offset in cycles per sample, within half a subcarrier."""
        late, early = baseband[:, self.fft_len :], baseband[:, : -self.fft_len]
        products = self._fold_symbols(late * early.conj_physical())
        energies = self._fold_symbols(compute_sample_power(late) + compute_sample_power(early))
        best = products.gather(1, (2 * products.abs() - energies).argmax(1, keepdim=True))
        return best[:, 0].angle() / (2 * torch.pi * self.fft_len)


def find_symbol_starts(layout: OfdmLayout, baseband: Tensor, predicted: Tensor) -> Tensor:
    """Return `(rows, symbols)` starts: the repeated prefix within half a symbol of `predicted`.

    A longer prefix matches at several positions, of which the last is aligned with the body.
    A symbol keeps its `predicted` start if no position is the last, as in a periodic preamble.
    """
    late, early = baseband[:, layout.fft_len :], baseband[:, : -layout.fft_len]
    mismatch, power = (
        layout.sum_over_prefix(compute_sample_power(x)) + 1e-12 for x in (late - early, early)
    )
    symbol_len, half = layout.symbol_len, layout.symbol_len // 2
    steps = torch.arange(symbol_len, device=baseband.device)
    ratios = functional.pad(mismatch / power, (half, symbol_len), value=1)
    slots = ratios.gather(1, (predicted[..., None] + steps).flatten(1)).unflatten(
        1, (-1, symbol_len)
    )
    limits = (_MISMATCH_SPREAD * slots.amin(2, keepdim=True)).clamp(_MIN_MISMATCH, _MAX_MISMATCH)
    is_exact = slots.lt_(limits)
    last = (is_exact * steps).amax(2).long()
    is_found, earlier = (last > 0) & (last < symbol_len - 1), (last - 1).clamp_min(0)
    # One more sample may match by chance, so an adjacent symbol's position wins. The previous
    # symbol has no say if this one's prefix could be longer.
    is_shared = functional.pad(last, (-1, 1)) == earlier
    if not layout.max_extension_len:
        is_shared |= functional.pad(last, (1, -1)) == earlier
    is_chance = is_shared & (is_exact.gather(2, earlier[..., None])[..., 0] > 0)
    return torch.where(
        is_found, predicted + torch.where(is_chance, earlier, last) - half, predicted
    )


class ResourceGrid:
    """The symbols of `baseband` that begin at the `(rows, symbols)` `starts`.

    `bodies` is `(rows, symbols, fft_len)`. The masks are `(rows, symbols)`: `is_data` excludes gaps
    and the `preamble_len` symbols from a gap or a Schmidl and Cox sync word on, and `is_movable`
    also the symbol before those. Consecutive sync words start one preamble. `is_sync_word` marks
    all of them, and `is_stock_sync_word` the ones of `ofdm_tx`.
    """

    def __init__(
        self, layout: OfdmLayout, baseband: Tensor, starts: Tensor, preamble_len: int
    ) -> None:
        self.layout, self.starts, self._length = layout, starts, baseband.shape[1]
        self._rotations: Tensor | None = None
        self.bodies = bodies = self._gather_bodies(baseband)
        self.energies = compute_frame_energy(bodies)[..., 0]
        is_present = self.energies > _EMPTY_POWER * self.energies.mean(1, keepdim=True)
        half = layout.fft_len // 2
        folded = bodies[..., :half] + bodies[..., half : 2 * half]
        match = compute_frame_energy(folded)[..., 0] - self.energies  # twice the correlation
        self.is_stock_sync_word = is_present & (match < -_SYNC_WORD_MATCH * self.energies)
        follows_gap = ~functional.pad(is_present, (1, -1), value=True)
        self.is_sync_word = is_present & (match.abs() > _SYNC_WORD_MATCH * self.energies)
        starts_run = self.is_sync_word & ~functional.pad(self.is_sync_word, (1, -1))
        is_first = (starts_run | (is_present & follows_gap)).float()
        self.is_present = self.is_data = self.is_movable = is_present.float()
        if preamble_len:
            in_preamble = functional.pad(is_first, (preamble_len - 1, 0)).unfold(1, preamble_len, 1)
            self.is_data = self.is_present * (1 - in_preamble.amax(2))
            self.is_movable = self.is_data * (1 - functional.pad(is_first, (-1, 1)))

    @cached_property
    def prefix_starts(self) -> Tensor:
        """`starts`, moved back by the extension of each longer prefix."""
        if not self.layout.max_extension_len:
            return self.starts
        gaps = functional.pad(self.starts.diff() - self.layout.symbol_len, (1, 0))
        return self.starts - gaps * ((gaps > 0) & (gaps <= self.layout.max_extension_len))

    @cached_property
    def cells(self) -> Tensor:
        """The FFT of `bodies`."""
        return torch.fft.fft(self.bodies)

    def remove_rotations(self, rotations: Tensor) -> None:
        """Divide `cells` by the `(rows, symbols)` unit phasors, and apply those in synthesis."""
        self._rotations = rotations
        self.cells = self.cells * rotations.conj_physical()[..., None]

    def _gather_bodies(self, baseband: Tensor) -> Tensor:
        layout, rows = self.layout, torch.arange(len(baseband), device=baseband.device)
        firsts = self.starts + (layout.cp_len - layout.fft_advance)
        firsts = firsts.clamp(0, self._length - layout.fft_len)
        return baseband.unfold(1, layout.fft_len, 1)[rows[:, None], firsts]

    def transform_samples(self, baseband: Tensor) -> Tensor:
        """Return the cells of other `(rows, window_len)` samples."""
        cells = torch.fft.fft(self._gather_bodies(baseband))
        return cells if self._rotations is None else cells / self._rotations[..., None]

    def synthesise_samples(
        self, cells: Tensor, bins: Tensor, symbols: Tensor | slice = slice(None)
    ) -> Tensor:
        """Return `(rows, window_len)` samples, with raised-cosine flanks of `overlap` samples.

        `cells` has the values of `bins` for each of `symbols`, which index the flattened `starts`.
        """
        layout, row_count = self.layout, len(self.starts)
        extension_len, overlap = layout.max_extension_len, layout.overlap
        if self._rotations is not None:
            cells = cells * self._rotations.flatten()[symbols, None]
        bodies = torch.fft.ifft(scatter_bins(cells, bins, layout.fft_len))
        head_len = extension_len + layout.cp_len - layout.fft_advance
        head, tail = (
            bodies[:, layout.fft_len - head_len :],
            bodies[:, : layout.fft_advance + overlap],
        )
        samples = torch.cat([head, bodies, tail], 1)
        steps = torch.arange(-extension_len, layout.symbol_len + overlap, device=cells.device)
        if layout.is_irregular:
            rise = steps[: extension_len + overlap] + 1
            if extension_len:
                rise = rise + (self.starts - self.prefix_starts).flatten()[symbols, None]
            fall = layout.symbol_len + overlap - steps[len(steps) - overlap :]
            samples[:, : extension_len + overlap] *= compute_ramp(rise / (overlap + 1))
            samples[:, len(steps) - overlap :] *= compute_ramp(fall / (overlap + 1))
        # The rows are padded by a symbol on each side, for those that extend past the window.
        pad_len = len(steps)
        row_len = self._length + 2 * pad_len
        origins = pad_len + row_len * torch.arange(row_count, device=cells.device)[:, None]
        starts = origins + self.starts.clamp(extension_len - pad_len, self._length)
        positions = starts.flatten()[symbols, None] + steps
        padded = samples.new_zeros(row_count * row_len)
        padded.scatter_add_(0, positions.flatten(), samples.flatten())
        return padded.view(row_count, row_len)[:, pad_len:-pad_len]
