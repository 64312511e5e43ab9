"""The cells of OFDM windows, and the model of their receiver."""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ...signals.power import apply_real_gain, compute_frame_energy, compute_sample_power
from ...signals.psd_limits import limit_psd_to_reference
from ..framing.windows import Windows
from . import MIN_VALID_FRACTION, Measurements
from .masks import dilate_mask
from .ofdm_grid import ResourceGrid, select_bins
from .ofdm_pilots import classify_cell_phases
from .point_fit import raise_to_power
from .points import Decisions, PointDemodulation, clip_magnitude

if TYPE_CHECKING:
    from .ofdm import OfdmModem

_MIN_VALID_CELLS = 0.75  # of a symbol's occupied cells; the rest may be scattered pilots
_MAX_PILOT_ERROR = 0.2  # of the gain's fourth power: 5%, or 3°
_GUARD_SPAN = 15  # carriers
_MAX_SIDE_LOBE_RATIO = 0.2  # of the perturbation to a filtered signal, which adds 0.8 dB


class Verification(NamedTuple):
    """`is_explained` is `(rows, symbols)`, and `gain_ratio` `(rows, 1)`. The rest are `(rows,)`."""

    gain_ratio: Tensor
    is_explained: Tensor  # 1 for the payload symbols that match the profile
    is_verified: Tensor
    is_steady: Tensor
    unused_energy: Tensor  # of those symbols' unused bins
    constellation_index: Tensor


class OfdmDemodulation(PointDemodulation):
    """Offsets are `(rows, symbols × data carriers)`. Preambles and pilots get none."""

    modem: "OfdmModem"

    def __init__(self, modem: "OfdmModem", windows: Windows, delay: Tensor, gain: Tensor) -> None:
        super().__init__(modem, windows)
        framing, symbol_len = windows.framing, modem.profile.symbol_len
        start = (delay * symbol_len).round()
        self.grid = grid = self._build_grid(delay * symbol_len)
        self._index_shift = ((grid.starts[:, :1] - start) / symbol_len).round().long()
        self._equaliser = modem.compute_equaliser(delay * symbol_len - start, gain)
        found = self._verify_cells()
        self._equaliser = self._equaliser / found.gain_ratio[..., None]
        self._is_explained = (found.is_explained + 1 - grid.is_data).clamp_max(1)
        is_verified = found.is_verified
        if modem.measures_gain:  # a subset of the points can fit a sparser constellation otherwise
            pilot_gain = modem.measure_gain(grid, delay * symbol_len - start)
            errors = raise_to_power(pilot_gain / (gain * found.gain_ratio), 4)[:, 0] - 1
            is_verified = is_verified & (errors.abs() < _MAX_PILOT_ERROR)
        total = grid.energies.sum(1).clamp_min(1e-12)
        offsets = grid.prefix_starts - framing.frame.start
        last_delay = (grid.starts[:, -1:] - start) / symbol_len - self._index_shift
        self.measurements = Measurements(
            is_verified=is_verified,
            is_covered=self._check_coverage(found),
            is_steady=found.is_steady,
            is_typical=self._has_typical_payload(),
            delay_error=last_delay[:, 0] - (modem.symbol_count - 1),
            gain_ratio=found.gain_ratio[:, 0],
            frequency_error=torch.zeros_like(total),
            out_of_band_fraction=found.unused_energy / (total * modem.profile.fft_len),
            unmodelled_time_fraction=1 - self._is_explained[:, 1:-1].mean(1),
            constellation_index=found.constellation_index,
            handover=offsets.masked_fill(offsets < 0, framing.fade).amin(1),
        )

    def _build_grid(self, delay: Tensor) -> ResourceGrid:
        return self.modem.build_grid(self.windows, delay)

    def _check_coverage(self, found: Verification) -> Tensor:
        """Return `(rows,)`: whether all whole symbols that start in the frame are explained."""
        starts, edges, frame = self.grid.starts, self.windows.edges, self.windows.framing.frame
        burst_start, burst_stop = (-torch.inf, torch.inf) if edges is None else edges.T[..., None]
        is_whole = (starts >= burst_start) & (starts + self.grid.layout.symbol_len <= burst_stop)
        in_frame = (starts >= frame.start) & (starts < frame.stop)
        return ~(is_whole & in_frame & (self._is_explained == 0)).any(1)

    def _equalise_cells(self) -> None:
        """Set `values`, at the predicted gain."""
        self.values = select_bins(self.grid.cells, self.modem.bins).mul_(self._equaliser).flatten(1)

    def _measure_unused_energy(self, is_explained: Tensor) -> Tensor:
        energies = compute_frame_energy(select_bins(self.grid.cells, self.modem.unused_bins))
        return (energies[..., 0] * is_explained).sum(1)

    def _verify_cells(self) -> Verification:
        """Set `values`, `parts` and `unclaimed`. Each symbol has one constellation."""
        self._equalise_cells()
        grid, is_data = self.grid, self.grid.is_data
        used = self.to_grid(1 - self.modem.mask_null_cells(self.values)) * is_data[..., None]
        used_counts = used.sum(2, keepdim=True)

        def select_symbols(near: Tensor) -> Tensor:
            near = self.to_grid(near) * used
            return (near * (near.sum(2, keepdim=True) > _MIN_VALID_CELLS * used_counts)).flatten(1)

        self.parts, ratio = self.modem.assign_points(self.values, select_symbols)
        claimed = self.to_grid(self._sum_weights())
        is_valid = claimed.amax(2)
        self.unclaimed = (used * (1 - is_valid[..., None])).flatten(1)
        is_signal, is_diagonal = classify_cell_phases(
            self.to_grid(self.values / ratio).flatten(0, 1)
        )
        unknown = (used - claimed) * is_valid[..., None]
        self._release_guard_cells(unknown.flatten(0, 1) * ~(is_signal | is_diagonal))
        explained_energy = (grid.energies * (is_valid + 1 - is_data)).sum(1)
        is_verified = (is_valid.amax(1) > 0) & (
            explained_energy > MIN_VALID_FRACTION * grid.energies.sum(1)
        )
        largest_count, index = self._count_symbols()
        loaded = (
            used_counts[..., 0] if self.modem.profile.has_sync_words else is_data * used.shape[2]
        )
        is_steady = largest_count == loaded.sum(1)
        if not grid.layout.max_extension_len:
            is_steady &= (grid.starts.diff() == grid.layout.symbol_len).all(1)
        unused_energy = self._measure_unused_energy(is_valid)
        return Verification(ratio, is_valid, is_verified, is_steady, unused_energy, index)

    def _release_guard_cells(self, foreign: Tensor) -> None:
        """Give no offset to the cells near the `(rows × symbols, carriers)` mask `foreign`.

        They may belong to the same unlisted constellation, and be near a listed point by chance.
        """
        is_safe = (1 - dilate_mask(foreign, _GUARD_SPAN)).view_as(self.values)
        for part in self.parts:
            part.weights = part.apply_weights(is_safe)

    def count_loaded_cells(self, part: Decisions) -> Tensor | int:
        """Return how many cells of a symbol have the constellation of `part`."""
        return len(self.modem.bins)

    def select_random_bytes(self, part_index: int, random_bytes: Tensor) -> Tensor:
        """They were drawn for the predicted symbols, from which the grid's may be shifted."""
        if not self.modem.shares_symbols:
            return random_bytes
        count = self.modem.symbol_count
        by_symbol = random_bytes.unflatten(1, (count, -1))
        indices = (torch.arange(count, device=by_symbol.device) + self._index_shift) % count
        return by_symbol.gather(1, indices[..., None].expand_as(by_symbol)).flatten(1)

    def to_grid(self, cells: Tensor) -> Tensor:
        """Reshape from the form of the offsets to `(rows, symbols, data carriers)`."""
        return cells.unflatten(-1, (-1, len(self.modem.bins)))

    @cached_property
    def coverage(self) -> Tensor:
        time = torch.arange(self.windows.framing.window_len, device=self.values.device)
        indices = torch.searchsorted(self.grid.starts, time.repeat(len(self.values), 1), right=True)
        return self._is_explained.gather(1, (indices - 1).clamp_min(0))

    @property
    def support(self) -> Tensor:
        return self.coverage

    def project_perturbation(self, perturbation: Tensor) -> Tensor:
        baseband = self.windows.resampler.to_frames(torch.fft.fft(perturbation, norm="forward"))
        cells = select_bins(self.grid.transform_samples(baseband), self.modem.bins)
        return (cells * self._equaliser).flatten(1) * self.weights

    def _clip_part(self, part: Decisions, offsets: Tensor) -> Tensor:
        slicer = part.slicer
        if slicer.constellation.is_psk and slicer.constellation.is_complete:
            return part.apply_weights(part.clip_rotation(offsets))
        limit = slicer.boundary_fraction * slicer.half_distance
        return part.apply_weights(clip_magnitude(offsets, limit))

    def clip_part_offsets(self, part_index: int, offsets: Tensor) -> Tensor:
        """The symbol before a preamble gets none, since it shifts where a detector triggers."""
        clipped = self.to_grid(self._clip_part(self.parts[part_index], offsets))
        return apply_real_gain(clipped, self.grid.is_movable[..., None]).flatten(1)

    def clip_offsets(self, offsets: Tensor) -> Tensor:
        return self.merge_offsets(
            [self.clip_part_offsets(n, offsets) for n in range(len(self.parts))]
        )

    def _modulate_offsets(self, offsets: Tensor, gains: Tensor) -> Tensor:
        """Return the baseband samples of `offsets` times the `(rows, data carriers)` `gains`."""
        cells = (self.to_grid(offsets) * gains[:, None]).mul_(self.grid.is_data[..., None])
        return self.grid.synthesise_samples(cells.flatten(0, 1), self.modem.bins)

    def _synthesise_baseband(self, offsets: Tensor, scale: Tensor | float = 1.0) -> Tensor:
        windows, is_filtered = self.windows, self.modem.profile.filtered
        gains = (1.0 if is_filtered else scale) / self._equaliser[:, 0]
        baseband = self._modulate_offsets(offsets, gains)
        if not is_filtered:
            return baseband
        # The transmitter has removed its symbols' side lobes, so the perturbation must too.
        spectra = windows.resampler.to_spectra(windows.apply_taper(baseband))
        limited = limit_psd_to_reference(spectra, windows.spectra, _MAX_SIDE_LOBE_RATIO)
        frequencies = torch.fft.fftfreq(
            spectra.shape[1], windows.framing.ratio, device=spectra.device
        )
        is_in_band = frequencies.abs() < self.modem.profile.band.width / 2
        return windows.resampler.to_frames(torch.where(is_in_band, spectra, limited) * scale)

    def synthesise_frames(self, offsets: Tensor) -> Tensor:
        spectra = self.windows.resampler.to_spectra(
            self.windows.apply_taper(self._synthesise_baseband(offsets))
        )
        return torch.fft.ifft(spectra, norm="forward")

    def synthesise_samples(self, offsets: Tensor, scale: Tensor | float = 1.0) -> Tensor:
        return self.windows.to_carrier(self._synthesise_baseband(offsets, scale))

    def compute_loss_db(self, offsets: Tensor, guess_db: float = 3.0) -> Tensor:
        """It is the worse of a receiver that keeps the sync word's channel estimate and, for PSK
        carriers, `ofdm_rx`, which takes nearly all of its estimate from the previous symbol."""
        cell_energy = self.grid.energies.sum(1, keepdim=True) * self.modem.profile.fft_len
        sent_energy = cell_energy * compute_sample_power(self._equaliser[:, 0, :1])
        growth = 1 + (
            compute_frame_energy(self.points + offsets) - compute_frame_energy(self.points)
        ) / sent_energy.clamp_min(1e-6)
        growth_db = 10 * torch.log10(growth[:, 0])
        losses = [
            self._compute_part_loss_db(part, offsets, guess_db - growth_db.detach())
            for part in self.parts
        ]
        return torch.where(self.weights.any(1), torch.stack(losses).amax(0) + growth_db, 0)

    def _compute_part_loss_db(self, part: Decisions, offsets: Tensor, guess_db: Tensor) -> Tensor:
        assert part.weights is not None
        constellation, carrier_count = part.slicer.constellation, len(self.modem.bins)
        code_rate, offsets = self.modem.profile.code_rate, part.apply_weights(offsets)
        loss_db = part.compute_snr_loss_db(part.compute_margins(offsets), guess_db, code_rate)
        if constellation.is_psk:
            gains = 1 + offsets / part.points
            previous = functional.pad(gains, (carrier_count, -carrier_count), value=1)
            power, previous_power = (
                compute_sample_power(gains),
                compute_sample_power(previous).clamp_min(1e-3),
            )
            moved = apply_real_gain(
                part.points * gains * previous.conj_physical(), previous_power.rsqrt()
            )
            margins = (
                part.compute_margins(moved - part.points)
                * ((1 + power / previous_power) / 2).rsqrt()
            )
            loss_db = loss_db.maximum(part.compute_snr_loss_db(margins, guess_db, code_rate))
        return torch.where(part.weights.any(1), loss_db, -torch.inf)
