"""Windows of the stream, at the stream's rate and at the working rate."""

import math
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from ...signals import Samples
from ...signals.channels import compute_phasor
from ...signals.power import apply_real_gain, compute_frame_energy, scale_to_unit_peak
from ...signals.resampling import Resampler
from . import Framing

TAPER_FRACTION = 2 / 3  # of each margin; without a taper, a window's ends would fill the spectrum
_BLOCK_LEN = 32  # samples over which an oscillator's frequency is constant
_MAX_DIRECT_LEN = 4 * _BLOCK_LEN  # over so few blocks, that would misrepresent a chirp


def compute_ramp(position: Tensor) -> Tensor:
    """Return a raised-cosine step from 0 to 1, as `position` goes from 0 to 1."""
    return torch.sin(torch.pi / 2 * position.clamp(0, 1)).square()


def generate_oscillator(
    frequency: Tensor, length: int, origin: float = 0, chirp: Tensor | float = 0
) -> Tensor:
    """Return `(rows, length)` phasors with phase 0 at the index `origin`.

    `frequency` is `(rows, 1)`, in cycles per sample at `origin`, and `chirp` is its change per
    sample. The result is an outer product, which is much faster than a sine per sample.
    """
    if length <= _MAX_DIRECT_LEN:
        time = torch.arange(length, device=frequency.device, dtype=torch.float64) - origin
        return compute_phasor(time * (frequency + chirp / 2 * time))
    steps = torch.arange(max(length // _BLOCK_LEN + 1, _BLOCK_LEN), device=frequency.device)
    centres = steps[: -(-length // _BLOCK_LEN)].double() * _BLOCK_LEN + (_BLOCK_LEN / 2 - origin)
    coarse = compute_phasor(centres * (frequency + chirp / 2 * centres))
    fine = compute_phasor((steps[:_BLOCK_LEN] - _BLOCK_LEN / 2) * frequency)
    return (coarse[..., None] * fine[:, None]).flatten(1)[:, :length]


@lru_cache(maxsize=64)
def get_taper(framing: Framing, device: torch.device) -> Tensor:
    """Return `(2, length)` weights that fade a window in and out, inside its margins."""
    duration = max(TAPER_FRACTION * framing.margin, 0.5)
    rise = compute_ramp((torch.arange(math.ceil(duration), device=device) + 0.5) / duration)
    return torch.stack([rise, rise.flip(0)])


class Windows:
    """`raw` is `(rows, window_len)` samples of any amplitude, and zero outside their bursts.

    `edges` is `(rows, 2)`: each burst's start and stop in samples of the window, or `None` if no
    edge is near. `carrier` is `(rows, 2)`: the frequency at the window's centre in cycles per
    sample and its change per sample, or `None` for 0 Hz. `level` is the `(rows, 1)` amplitude to
    normalise by; the default is each window's RMS.
    """

    def __init__(
        self,
        raw: Tensor,
        framing: Framing,
        edges: Tensor | None = None,
        carrier: Tensor | None = None,
        level: Tensor | None = None,
    ) -> None:
        self.raw, self.framing, self.edges, self.carrier = raw, framing, edges, carrier
        period = framing.working_len * framing.ratio
        self.resampler = Resampler(framing.window_len, framing.working_len, period)
        if level is None:
            unit, peaks = scale_to_unit_peak(raw)
            rms = (compute_frame_energy(unit) / raw.shape[1]).sqrt()
            level = (rms * peaks).clamp_min(torch.finfo(torch.float32).tiny)
        self.level = level

    @classmethod
    def from_samples(
        cls, raw: Tensor, framing: Framing, carrier: float, edges: Tensor | None = None
    ) -> "Windows":
        """Return windows that share one constant `carrier`."""
        pair = raw.new_tensor([carrier, 0], dtype=torch.float64) if carrier else None
        return cls(raw, framing, edges, None if pair is None else pair.expand(len(raw), 2))

    @classmethod
    def from_burst(cls, burst: Samples, framing: Framing, carrier: float) -> "Windows":
        """Return the first window of `burst`."""
        kept = burst[: framing.latency]
        raw = torch.from_numpy(np.pad(kept, (framing.margin, framing.latency - len(kept))))
        edges = torch.tensor([[framing.margin, framing.margin + len(burst)]], dtype=torch.float32)
        return cls.from_samples(raw[None], framing, carrier, edges)

    def __len__(self) -> int:
        return len(self.raw)

    def select_rows(self, rows: Tensor | slice) -> "Windows":
        """Return some of the windows."""
        edges, carrier = (None if x is None else x[rows] for x in (self.edges, self.carrier))
        return Windows(self.raw[rows], self.framing, edges, carrier, self.level[rows])

    @cached_property
    def samples(self) -> Tensor:
        """`raw` divided by `level`."""
        return apply_real_gain(self.raw, 1 / self.level)

    @cached_property
    def _oscillator(self) -> Tensor:
        assert self.carrier is not None
        length = self.framing.window_len
        return generate_oscillator(self.carrier[:, :1], length, length / 2, self.carrier[:, 1:])

    def to_baseband(self, samples: Tensor) -> Tensor:
        """Shift `(rows, window_len)` samples from the carrier to 0 Hz."""
        return samples if self.carrier is None else samples * self._oscillator.conj_physical()

    def to_carrier(self, baseband: Tensor) -> Tensor:
        """Shift `(rows, window_len)` samples from 0 Hz to the carrier."""
        return baseband if self.carrier is None else baseband * self._oscillator

    @cached_property
    def baseband(self) -> Tensor:
        """`samples` at 0 Hz."""
        return self.to_baseband(self.samples)

    def apply_taper(self, samples: Tensor, *, in_place: bool = False) -> Tensor:
        """Fade `(rows, window_len)` samples out in the margins."""
        rise, fall = get_taper(self.framing, samples.device)
        samples = samples if in_place else samples.clone()
        samples[:, : len(rise)] *= rise
        samples[:, -len(fall) :] *= fall
        return samples

    @cached_property
    def _tapered(self) -> Tensor:
        return self.apply_taper(
            self.to_baseband(apply_real_gain(self.raw, 1 / self.level)), in_place=True
        )

    @cached_property
    def spectra(self) -> Tensor:
        """`(rows, working_len)`: the working band of the tapered `baseband`."""
        return self.resampler.to_spectra(self._tapered)

    @cached_property
    def frames(self) -> Tensor:
        """`(rows, working_len)`: the tapered `baseband` at the working rate."""
        if self.framing.ratio == 1:
            return self._tapered
        return torch.fft.ifft(self.spectra, norm="forward")

    @cached_property
    def power(self) -> Tensor:
        """`(rows, 1)`: the mean power of the tapered `samples`."""
        return (compute_frame_energy(self._tapered) / self.resampler.period).clamp_min(1e-30)

    def compute_out_of_band_fraction(self, width: float = 1.0, centre: float = 0.0) -> Tensor:
        """Return the `(rows,)` energy fraction outside a band, in cycles per working sample."""
        bin_count = self.spectra.shape[1]
        count = min(round(width * bin_count) | 1, bin_count)
        first = round((centre - width / 2) * bin_count) % bin_count
        inside = compute_frame_energy(self.spectra[:, first : first + count])
        inside = inside + compute_frame_energy(self.spectra[:, : max(first + count - bin_count, 0)])
        return 1 - (inside / self.power)[:, 0]

    def to_working_rate(self, samples: Tensor) -> Tensor:
        """Convert `(rows, window_len)` samples at the carrier to the form of `frames`."""
        baseband = self.to_baseband(samples)
        if self.framing.ratio == 1:
            return baseband
        return torch.fft.ifft(self.resampler.to_spectra(baseband), norm="forward")

    def to_stream_rate(self, frames: Tensor) -> Tensor:
        """Invert `to_working_rate`."""
        if self.framing.ratio != 1:
            frames = self.resampler.to_frames(torch.fft.fft(frames, norm="forward"))
        return self.to_carrier(frames)

    def compute_burst_gate(self, length: int, fade: float = 0) -> Tensor:
        """Return `(rows, length)` weights over the window's duration.

        They are 0 outside the burst, and rise to 1 over `fade` stream samples from its edges.
        """
        if self.edges is None:
            return torch.ones(len(self), length, device=self.raw.device)
        step, fade = self.framing.window_len / length, max(fade, 0.5)
        time = torch.arange(length, device=self.edges.device) * step
        start, stop = self.edges.T[..., None]
        # A burst that is shorter than one step still owns the nearest one.
        rise, fall = (time + step - 0.5 - start) / fade, (stop - 0.5 - time) / fade
        return compute_ramp(rise) * compute_ramp(fall)

    def fade_burst_edges(self, samples: Tensor, fade_len: int) -> Tensor:
        """Ramp `(rows, window_len)` samples in place, over `fade_len` inside each burst edge."""
        if self.edges is None:
            return samples
        steps, last = torch.arange(fade_len, device=samples.device), samples.shape[1] - 1
        weights = compute_ramp((steps + 0.5) / fade_len)
        # An edge outside the window is clamped to a sample in the margin, which is never sent.
        for positions in (self.edges[:, :1] + steps, self.edges[:, 1:] - 1 - steps):
            indices = positions.clamp(0, last).long()
            samples.scatter_(1, indices, samples.gather(1, indices) * weights)
        return samples
