"""An undetected signal. Only its band is known, so it is perturbed in the sample domain."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy import ndimage, signal
from torch import Tensor

from ...signals import Samples
from ...signals.band import GUARD_FACTOR, Band
from ...signals.power import compute_frame_energy, compute_sample_power
from ..framing import Framing, select_ratio
from ..framing.windows import Windows
from ..profile import WaveformModel
from ..settings import Budget

_MAX_RIPPLE = 0.01  # the mean square by which a constant envelope's power may deviate
_GMSK_DB, _4096QAM_DB = -20.0, -44.3  # what each tolerates
_JUMP_COSINE, _MAX_JUMP_RATE = 0.8, 0.004  # PSK's phase often jumps by over 143°, and FSK's never
_TONE_WIDTH, _TONE_RATIO = 0.004, 4  # so narrow a band is a tone, not the band of its data
_MAX_PHASE_STEP = 0.02  # one step of 12° in a keyed carrier's phase
# An idle payload has this fraction of its power in so many bins: one strong line, or a few.
_ONE_LINE, _FEW_LINES = (6, 0.6), (48, 0.95)
_GAP_DEPTH = 1e-4
_FADES_PER_GAP = 8  # a fade this many times a gap's reciprocal width spreads no power into it
_FADES_PER_CARRIER = 16
_WINDOW_SCALES = (1, 2, 4, 8)
_SIGNATURE_TOLERANCE = (0.08, 0.25, 0.5, 0.5)


def has_constant_envelope(samples: Tensor) -> Tensor:
    """Return `(rows,)` flags for `(rows, samples)` at about unit power. Zeros do not count."""
    power = compute_sample_power(samples)
    first, second, third = (power.pow(order).sum(1) for order in (1, 2, 3))
    return first * third < (1 + _MAX_RIPPLE) * second.square()


def _is_single_tone_pulse(samples: Tensor) -> Tensor:
    """Return `(rows,)` flags: whether each row is one gapless pulse of constant frequency.

    This test is for noise-free transmit samples. It ignores the amplitude, and a single phase step
    or gap fails it, since such a burst may carry symbols. `squelch.is_keyed_carrier`, for noisy
    received samples, accepts both.
    """
    units = samples * compute_sample_power(samples).clamp_min_(1e-30).rsqrt_()
    advance = (units[:, 1:] * units[:, :-1].conj_physical()).sum(1)
    return advance.abs() > compute_frame_energy(units)[:, 0] - 1 - _MAX_PHASE_STEP


def detect_spectral_lines(windows: Windows) -> tuple[Tensor, Tensor]:
    """Return `(rows,)` flags: whether an idle payload has most of the power, and nearly all."""
    power = compute_sample_power(windows.spectra)
    fractions = power.topk(_FEW_LINES[0]).values.cumsum(1) / power.sum(1, keepdim=True)
    is_idle = fractions[:, -1] > _FEW_LINES[1]
    return is_idle | (fractions[:, _ONE_LINE[0] - 1] > _ONE_LINE[1]), is_idle


def find_strongest_carrier(samples: Samples, band: Band) -> Band:
    """Return the part of `band` between its gaps that holds most of the power of `samples`."""
    edges = np.reshape([-0.5, *np.ravel(band.gaps), 0.5], (-1, 2)) * band.width
    parts = [
        Band(high - low, (band.centre + (low + high) / 2 + 0.5) % 1 - 0.5) for low, high in edges
    ]
    if len(parts) == 1:
        return parts[0]
    power = np.abs(np.fft.fft(samples)) ** 2
    return max(parts, key=lambda part: power[part.get_bin_mask(len(power))].sum())


def _measure_narrowest_gap(samples: Samples, band: Band) -> float:
    """Return the width of the narrowest empty range inside `band`, in cycles per sample."""
    count = len(samples)
    power = np.abs(np.fft.fft(samples.astype(complex) * signal.windows.blackmanharris(count))) ** 2
    first_bin = round((band.centre - band.width / 2) * count)
    inside = np.roll(power, -first_bin)[: round(band.width * count)]
    if len(inside) < 32:
        return 1.0
    level = np.convolve(inside, np.ones(3) / 3, "same")
    sides = np.minimum(np.maximum.accumulate(level), np.maximum.accumulate(level[::-1])[::-1])
    is_gap = level < _GAP_DEPTH * np.minimum(sides, inside.mean())
    lengths = (run.stop - run.start for (run,) in ndimage.find_objects(ndimage.label(is_gap)[0]))
    # The analysis window hides 4 bins on each side of a gap.
    return min((length + 8 for length in lengths if length >= 4), default=count) / count


def _can_fill_band(band: Band, sps: float | None) -> bool:
    """Return whether a pulse at `sps` samples per symbol could fill `band`."""
    return bool(sps and 0.9 < band.width * sps < 2.2 and not band.gaps)


def select_framing(samples: Samples, band: Band, sps: float | None) -> Framing:
    """Return the windows for `samples` in `band`. A plausible `sps` sets the working rate."""
    ratio = _TONE_RATIO if band.width < _TONE_WIDTH else select_ratio(band)
    if sps and _can_fill_band(band, sps):
        ratio = sps / 2
    # Longer windows resolve narrow carriers, and keep the gaps between them empty.
    width = max(find_strongest_carrier(samples, band).width, band.width / 16)
    min_fade = _FADES_PER_GAP / _measure_narrowest_gap(samples, band)
    min_fade = max(min_fade, _FADES_PER_CARRIER / width * bool(band.gaps))
    min_scale = min_fade / Framing.from_ratio(ratio).fade
    scale = next(
        (n for n in _WINDOW_SCALES if n >= min_scale or n * ratio > 16), _WINDOW_SCALES[-1]
    )
    return Framing.from_ratio(ratio, scale)


@dataclass(frozen=True)
class UndetectedWaveform(WaveformModel):
    """`signature` summarises the signal, for `matches_windows`.

    A carrier that `is_keyed` on and off comes as short bursts with no symbols inside. A signal that
    `is_idle` repeats a short pattern, which shows no modulation.
    """

    band: Band = Band()
    framing: Framing = Framing.from_ratio(1)
    signature: tuple[float, ...] = (0.0,) * len(_SIGNATURE_TOLERANCE)
    is_keyed: bool = False
    is_idle: bool = False
    name = error_power = None

    @classmethod
    def from_samples(
        cls, samples: Samples, band: Band, sps: float | None, is_whole_burst: bool
    ) -> "UndetectedWaveform":
        """Describe `samples` in `band`."""
        if (
            is_whole_burst
            and len(samples) > 2
            and _is_single_tone_pulse(torch.from_numpy(samples)[None])
        ):
            return cls(band, is_keyed=True)
        waveform = cls(band, select_framing(samples, band, sps))
        windows = Windows.from_burst(samples, waveform.framing, waveform.carrier)
        return replace(waveform, signature=tuple(waveform._compute_signatures(windows)[0].tolist()))

    @property
    def carrier(self) -> float:  # type: ignore[override]
        """A keyed carrier's edges need the full sample rate."""
        return 0.0 if self.is_keyed else self.band.carrier

    def get_matched_filter(self, budget: Budget) -> tuple[float, float] | None:
        is_plausible = budget.pulse and _can_fill_band(self.band, budget.pulse[0])
        return budget.pulse if budget.transparent or is_plausible else None

    def to_report(self) -> dict[str, Any]:
        return {
            "kind": "unknown",
            "modulation": None,
            "sps": None,
            "description": "unknown waveform",
        }

    def _compute_signatures(self, windows: Windows) -> Tensor:
        """Return `(rows, 4)`: the energy outside the band and outside its middle, and two flags."""
        ratio = windows.framing.ratio
        width, centre = self.band.width * ratio, (self.band.centre - self.carrier) * ratio
        fractions = [
            windows.compute_out_of_band_fraction(n * width, centre) for n in (GUARD_FACTOR, 0.5)
        ]
        flags = has_constant_envelope(windows.samples), detect_spectral_lines(windows)[0]
        return torch.stack([*fractions, *(flag.float() for flag in flags)], 1)

    def matches_windows(self, windows: Windows) -> Tensor:
        """Return `(rows,)`: whether each window seems to hold the same signal."""
        if self.is_keyed:
            return _is_single_tone_pulse(windows.samples)
        errors = self._compute_signatures(windows) - torch.tensor(self.signature)
        return (errors.abs() < torch.tensor(_SIGNATURE_TOLERANCE)).all(1)

    def compute_tolerated_psr_db(self, windows: Windows) -> Tensor:
        """Return `(rows,)`: what the densest signal that each could be tolerates, at 3 dB loss."""
        samples = windows.samples
        advances = samples[:, 1:] * samples[:, :-1].conj_physical()
        mean = advances.sum(1, keepdim=True)
        is_jump = (
            advances * mean.conj_physical()
        ).real < -_JUMP_COSINE * advances.abs() * mean.abs()
        is_fsk = has_constant_envelope(samples) & (is_jump.float().mean(1) < _MAX_JUMP_RATE)
        if not self.is_keyed:  # an idle payload may rest on a dense constellation's outer points
            is_fsk &= ~detect_spectral_lines(windows)[0]
        # A chirp or a little noise can make the search fail on any constellation.
        return torch.where(is_fsk, _GMSK_DB, _4096QAM_DB)
