"""Modems: one per waveform family, to demodulate windows and to synthesise perturbations.

A `Modem` holds what depends only on the profile. Its `Demodulation` of some windows holds their
symbols, and models their receiver. A perturbation is held as *offsets*, in the form in which the
receiver sees it: of the symbols, of OFDM's data cells, or of FSK's spectrum.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...signals import Samples
from ..framing import Framing
from ..framing.windows import Windows
from ..profile import Profile
from .masks import add_tensors, compute_moving_average, dilate_mask

MIN_VALID_FRACTION = 0.5  # of a window's signal, for the window to verify
MAX_RESIDUAL = 0.2  # RMS, over half the minimum distance between points or tones
_SPLATTER = 0.4  # out-of-band energy of an abrupt burst edge, in symbols at the edge's power
REPETITION_LAG = 48  # symbols; it is a multiple of the period of any pattern of 1 to 3 bytes
_MAX_REPEATED_FRACTION, _CHANCE_SIGMAS = 0.07, 2
# A short packet has few pairs, and one false alarm sends its batch through the general path.
_FALSE_ALARM_SIGMAS = 3.6
_TAIL_STEPS = 3  # symbols over which the offsets' pulse tails fade out beside an invalid segment


def has_excess_repeats(
    repeat_count: Tensor, pair_count: Tensor | int, alphabet_size: int
) -> Tensor:
    """Return whether `repeat_count` equal pairs of symbols are too many for random data."""
    chance = pair_count / alphabet_size
    excess, deviation = repeat_count - chance, chance**0.5
    is_significant = (excess > _FALSE_ALARM_SIGMAS * deviation) | (repeat_count == pair_count)
    return is_significant & (
        excess > _MAX_REPEATED_FRACTION * pair_count + _CHANCE_SIGMAS * deviation
    )


def is_repetitive(indices: Tensor, weights: Tensor | None, alphabet_size: int) -> Tensor:
    """Return `(rows,)`: whether many valid `indices` repeat, as in a run of one fill pattern."""
    matches = (indices[:, REPETITION_LAG:] - indices[:, :-REPETITION_LAG]).eq_(0).float()
    count: Tensor | int = matches.shape[1]
    if weights is not None:
        pairs = weights[:, REPETITION_LAG:] * weights[:, :-REPETITION_LAG]
        matches, count = matches * pairs, pairs.sum(1)
    return has_excess_repeats(matches.sum(1), count, alphabet_size)


class Measurements(NamedTuple):
    """What a demodulation found in each row. Each field is `(rows,)`, as a tensor or an array."""

    is_verified: Any  # most of the signal matches the profile
    is_covered: Any  # so does all of the frame, apart from ramps, pilots and preambles
    is_steady: Any  # so does the whole window, with one constellation: masks are not needed
    is_typical: Any  # its loss is about that of random data, so a calibrated gain holds
    delay_error: Any  # measured minus predicted timing, in symbols
    gain_ratio: Any  # measured over predicted complex gain
    frequency_error: Any  # in cycles per sample; 0 from a coherent modem
    out_of_band_fraction: Any  # of the energy
    unmodelled_time_fraction: Any  # of the burst, far from any valid symbol
    constellation_index: Any  # of the one with most symbols
    handover: Any  # index in the frame of its first symbol, if rows switch between symbols

    def select_rows(self, rows: Any) -> "Measurements":
        """Return some of the rows."""
        return Measurements(*(values[rows] for values in self))


class Acquisition(NamedTuple):
    """Synchronisation from each window alone. Each field is `(rows,)`, as a tensor or an array."""

    is_locked: Any
    delay: Any  # of symbol 0 from the window's start, in symbols
    gain: Any  # complex, at the window's centre, relative to `Windows.level`
    frequency: Any  # to add to the window's carrier, in cycles per sample
    chirp: Any  # to add to its rate of change
    residual: Any  # mean power of the valid symbols' errors
    labels: Any  # (rows, symbols): each decision's index, or -1 where it is not valid
    alphabet_size: Any  # the number of values that `labels` could take


class Demodulation(ABC):
    """The symbols of `windows`. Without `masked`, it is right only for rows that are steady."""

    ignores_gain: ClassVar[bool] = False  # whether the receiver tolerates a slow change of level
    measurements: Measurements

    def __init__(self, modem: "Modem", windows: Windows) -> None:
        self.modem, self.windows = modem, windows

    @property
    @abstractmethod
    def coverage(self) -> Tensor:
        """`(rows, steps)` over the window's duration: 1 where the profile explains the signal."""

    @abstractmethod
    def project_perturbation(self, perturbation: Tensor) -> Tensor:
        """Return the offsets nearest to `perturbation`, which is shaped like `windows.frames`."""

    def shape_direction(self, offsets: Tensor) -> Tensor:
        """Attenuate the parts of a gradient or of noise that `clip_offsets` would remove."""
        return offsets

    @abstractmethod
    def clip_offsets(self, offsets: Tensor) -> Tensor:
        """Limit `offsets`, so that a strong link has no errors and the peaks grow little."""

    def select_random_bytes(self, part_index: int, random_bytes: Tensor) -> Tensor:
        """Return the rows' `random_bytes` in the order of one constellation's symbols."""
        return random_bytes

    def clip_part_offsets(self, part_index: int, offsets: Tensor) -> Tensor:
        """Return `clip_offsets` for the `offsets` of one constellation."""
        return self.clip_offsets(offsets)

    def merge_offsets(self, part_offsets: list[Tensor]) -> Tensor:
        """Return the offsets of all symbols, from those of each constellation."""
        return add_tensors(part_offsets)

    @abstractmethod
    def synthesise_frames(self, offsets: Tensor) -> Tensor:
        """Return the perturbation at the working rate, shaped like `windows.frames`."""

    @abstractmethod
    def synthesise_samples(self, offsets: Tensor, scale: Tensor | float = 1.0) -> Tensor:
        """Return the perturbation at the carrier, like `windows.samples` times `scale`."""

    @abstractmethod
    def compute_loss_db(self, offsets: Tensor, guess_db: float = 3.0) -> Tensor:
        """Return the `(rows,)` SNR loss. It is differentiable, and fastest near `guess_db`."""

    @cached_property
    def support(self) -> Tensor:
        """`(rows, steps)` weights that end the offsets' tails smoothly outside `coverage`."""
        near = dilate_mask(self.coverage, 2 * _TAIL_STEPS - 1)
        return compute_moving_average(compute_moving_average(near, _TAIL_STEPS), _TAIL_STEPS)

    def _subtract_splatter(self, out_of_band_fraction: Tensor) -> Tensor:
        """Remove from a `(rows,)` fraction what the burst's own abrupt edges can explain."""
        windows = self.windows
        if windows.edges is None:
            return out_of_band_fraction
        length = windows.framing.window_len
        positions = torch.stack([windows.edges[:, 0], windows.edges[:, 1] - 1], 1)
        edge_samples = windows.raw.gather(1, positions.clamp(0, length - 1).long())
        steps = (edge_samples.abs() / windows.level).square()
        step_power = (steps * ((positions > 0) & (positions < length))).sum(1)
        splatter = _SPLATTER * self.modem.profile.symbol_len / length * step_power
        return (out_of_band_fraction - splatter / windows.power[:, 0]).clamp_min(0)


class Modem(nn.Module, ABC):
    """The filters and tables of one profile, for windows of one framing on one device."""

    is_coherent: ClassVar[bool] = True  # whether it measures the carrier's phase
    # Whether rows take over between two symbols, because a cross-fade would distort one. Its
    # timing is then in whole samples, and the symbol rate is not tracked.
    switches_at_symbols: ClassVar[bool] = False
    # Whether only a masked demodulation handles burst edges, and constellations after the first.
    needs_masks_for_bursts: ClassVar[bool] = True

    def __init__(self, profile: Profile, framing: Framing, device: torch.device) -> None:
        super().__init__()
        self.profile, self.framing = profile, framing
        self.symbol_count = round(framing.window_len / profile.symbol_len)
        self.points_per_symbol = 1
        self.typical_delay = 0.0  # in symbols, at which the offsets are calibrated
        self.rotation = 0.0  # of the points, in cycles per symbol
        self.measures_gain = False  # whether pilots give each window's gain and phase
        self.shares_symbols = True  # whether two rows both contribute to some symbols' offsets
        self.min_delay = -0.44  # delays wrap here, which is far from the usual whole samples
        self.frequency_tolerance = 5e-4 / framing.window_len  # a smaller offset needs no mixing

    @abstractmethod
    def demodulate_windows(
        self, windows: Windows, delay: Tensor, gain: Tensor, masked: bool = True
    ) -> Demodulation:
        """Demodulate with a predicted `(rows, 1)` `delay` and `gain`, as in `Acquisition`.

        It must not branch on a tensor's value, so that a CUDA graph can record it.
        """

    @abstractmethod
    def acquire_sync(
        self, windows: Windows, expected_gain: Tensor, search_frequency: bool
    ) -> Acquisition:
        """Estimate each window's synchronisation, on the CPU.

        Where the payload leaves the gain ambiguous, the result is the `(rows, 1)` magnitude
        `expected_gain` if that fits, and else the smallest. With `search_frequency`, the windows'
        carrier is only coarse.
        """

    @abstractmethod
    def generate_signal(self, rng: np.random.Generator, row_count: int) -> Samples:
        """Return `(row_count, window_len)` of random data, at `typical_delay`, gain 1."""

    def count_sync_ngrams(self, windows: Windows) -> int:
        """Return how many distinct n-grams of the profile's sync words `windows` hold."""
        return 0

    def convert_reported_loss(self, loss_db: Tensor) -> Tensor:
        """Return the loss of the whole stock receiver, given that of its decisions."""
        return loss_db
