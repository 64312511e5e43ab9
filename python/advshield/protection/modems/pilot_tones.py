"""Cancellation of CW pilots, so that the symbols under or beside them can be demodulated."""

import torch
from torch import Tensor, nn

from ...signals.channels import compute_phasor
from ...signals.power import apply_real_gain
from ..framing.windows import Windows


class PilotCanceller(nn.Module):
    """For tones at `frequencies` from the carrier, in cycles per sample.

    `symbol_frequencies` are those that pass the matched filter, in cycles per symbol.
    """

    sample_tones: Tensor  # (tones, window_len)
    symbol_tones: Tensor  # (tones, symbol_count)

    def __init__(
        self,
        frequencies: list[float],
        window_len: int,
        symbol_frequencies: list[float],
        symbol_count: int,
        device: torch.device,
    ) -> None:
        super().__init__()
        for name, values, length in (
            ("sample_tones", frequencies, window_len),
            ("symbol_tones", symbol_frequencies, symbol_count),
        ):
            cycles = torch.tensor(values, dtype=torch.float64)[:, None] * torch.arange(length)
            self.register_buffer(name, compute_phasor(cycles).to(device))

    @staticmethod
    def _fit_tones(values: Tensor, weights: Tensor, tones: Tensor) -> Tensor:
        """Return the sum of `tones`, each at its weighted least-squares amplitude in `values`."""
        fitted = torch.zeros_like(values)
        for tone in tones:
            products = apply_real_gain(values - fitted, weights) * tone.conj_physical()
            amplitude = products.sum(1, keepdim=True) / weights.sum(-1, keepdim=True).clamp_min(1)
            fitted = fitted + amplitude * tone
        return fitted

    def cancel_in_windows(self, windows: Windows) -> Windows:
        """Return `windows` without the tones, and without the data's own component at them."""
        gate = windows.compute_burst_gate(windows.framing.window_len)
        tones = self._fit_tones(windows.baseband, windows.apply_taper(gate), self.sample_tones)
        raw = windows.raw - apply_real_gain(windows.to_carrier(tones), gate * windows.level)
        return Windows(raw, windows.framing, windows.edges, windows.carrier, windows.level)

    def restore_symbols(self, values: Tensor, points: Tensor, weights: Tensor) -> Tensor:
        """Return `values` with the data's component again, which their decided `points` give."""
        return values - self._fit_tones(values - points, weights, self.symbol_tones)
