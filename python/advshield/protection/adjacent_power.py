"""The limit on adjacent-channel power, for signals with a constant envelope."""

import torch
from torch import Tensor

from ..signals.power import compute_sample_power

MAX_PURE_RIPPLE = 2e-6  # mean square; more shows a transmit filter, or another signal
# Power beyond each edge may grow by this fraction (2.4 dB), and by this much of all (-69 dBc).
_MAX_GROWTH, _FLOOR = 0.74, 1.2e-7


def mask_adjacent_bins(bin_count: int, edges: Tensor) -> Tensor:
    """Return `(bin_count, edges)`: 1 for the FFT bins beyond ±`edges` cycles per sample."""
    return (torch.fft.fftfreq(bin_count, device=edges.device).abs()[:, None] > edges).float()


def compute_adjacent_gain(
    clean: Tensor, sent: Tensor, bins: Tensor, pools_rows: bool = False
) -> Tensor:
    """Return the `(rows, 1)` gain of at most 1 for the perturbation that makes `sent`.

    `clean` and `sent` are tapered `(rows, samples)` at 0 Hz. With `pools_rows` the result is one
    gain, for their mean spectrum.
    """
    power = compute_sample_power(torch.fft.fft(torch.stack([clean, sent])))
    power = power.sum(1, keepdim=True) if pools_rows else power
    before, after = power @ bins / (power.sum(2, keepdim=True) + 1e-30)
    excess = (after - before) / (_MAX_GROWTH * before + _FLOOR)
    return excess.amax(1, keepdim=True).clamp_min(1).rsqrt()
