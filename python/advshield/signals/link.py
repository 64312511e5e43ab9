"""A differentiable model of the path from a transmitter to an eavesdropper's classifier."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .band import Band
from .channels import Channel, compute_phasor
from .filters import apply_brick_wall, apply_circular_filter
from .power import compute_frame_energy

# Samples at the start of a window that multipath, an IIR filter's transient and the fractional
# delay's wrap-around corrupt. Frames exclude them.
SETTLING_LEN = 64
# Recommended excess of a window's length over the frame length, in samples.
WINDOW_MARGIN_LEN = 256


@dataclass(frozen=True)
class InterceptLink:
    """A channel, an unsynchronised receiver, and the receiver's filter."""

    channel: str = "awgn"
    snr_db: float | Tensor = 18.0
    filter: str | None = "fft"
    band: Band = Band()
    max_freq_error: float = 1e-3
    max_gain_db: float = 6.0

    def __call__(self, windows: Tensor, frame_len: int, torch_rng: torch.Generator) -> Tensor:
        """Return one received frame of `frame_len` samples for each of the longer `windows`.

        Each row has its own random frame start, fractional timing, phase, frequency error, gain,
        fading and noise. `snr_db` is relative to the row's own power.
        """
        (row_count, window_len), device = windows.shape, windows.device
        start, phase, freq_error, gain = torch.rand(4, row_count, 1, generator=torch_rng).to(device)
        margin_len = window_len - frame_len
        settling_len = min(SETTLING_LEN, margin_len // 2)
        # A fractional time advance is a linear phase ramp over frequency.
        advance = start * (margin_len - settling_len * 9 // 8)
        phase_ramp = compute_phasor(torch.fft.fftfreq(window_len, device=device) * advance + phase)
        samples = torch.fft.ifft(torch.fft.fft(windows) * phase_ramp)
        rms = (compute_frame_energy(windows.detach()) / window_len).sqrt()
        samples = Channel(self.channel, self.snr_db, torch_rng, row_count=row_count)(samples, rms)
        phase_drift = (
            (2 * freq_error - 1) * self.max_freq_error * torch.arange(window_len, device=device)
        )
        samples = samples * (
            compute_phasor(phase_drift) * 10 ** ((2 * gain - 1) * self.max_gain_db / 20)
        )
        if self.filter not in (None, "fft") and self.band.width < 1:
            samples = apply_circular_filter(samples, str(self.filter), self.band)
        frames = samples[:, settling_len : settling_len + frame_len]
        return apply_brick_wall(frames, self.band) if self.filter == "fft" else frames
