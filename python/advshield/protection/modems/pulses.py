"""Pulse shapes, and the matched filter with symbol timing for linear signals and FSK."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...errors import InputError
from ...signals.channels import compute_phasor
from ...signals.power import compute_frame_energy
from ...signals.pulses import compute_rrc_response
from ...signals.symbol_space import estimate_timing_line
from ..constellation import Array
from ..framing.windows import generate_oscillator
from ..profile import make_list_parser, make_number_parser
from .point_fit import PointFit

_MAX_TAP_COUNT = 8192
_MIN_TIMING_LINE = 0.04  # relative to random data; a constant payload has no timing information
_MIN_COHERENCE = 0.99  # less means that the window holds a second signal, at another timing


def _compute_rc_response(frequency: Array, rolloff: Any, sps: float) -> Array:
    return compute_rrc_response(frequency, rolloff) ** 2


def _compute_c4fm_response(frequency: Array, rolloff: Any, sps: float) -> Array:
    """P25's raised cosine, divided by the response of its receiver's integrate-and-dump filter."""
    return _compute_rc_response(frequency, rolloff, sps) / np.sinc(frequency).clip(0.1)


def _compute_rect_response(frequency: Array, shape: Any, sps: float) -> Array:
    return np.sinc(frequency) / np.sinc(frequency / sps) + 0 * shape


def _compute_gaussian_response(frequency: Array, bt: Any, sps: float) -> Array:
    return _compute_rect_response(frequency, bt, sps) * 2 ** (-((frequency / bt) ** 2) / 2)


# Each pulse's response over frequency in symbol rates, and the range of its shape parameter.
PULSES: dict[str, tuple[Callable[[Array, Any, float], Array], tuple[float, float]]] = {
    "rrc": (lambda frequency, rolloff, sps: compute_rrc_response(frequency, rolloff), (0.05, 1)),
    "rc": (_compute_rc_response, (0.05, 1)),
    "c4fm": (_compute_c4fm_response, (0.05, 0.5)),
    "rect": (_compute_rect_response, (1, 1)),
    "gaussian": (_compute_gaussian_response, (0.2, 1.2)),
}


def parse_pulse(name: str, value: Any) -> str | tuple[float, ...]:
    """Parse a key of PULSES, or a list of real taps."""
    if isinstance(value, str) and value.lower() in PULSES:
        return value.lower()
    if not isinstance(value, list | tuple | np.ndarray):
        raise InputError(f"{name} must be {', '.join(PULSES)} or a list of taps, not {value!r:.40}")
    taps = make_list_parser(make_number_parser(-1e9, 1e9), 2, _MAX_TAP_COUNT)(name, value)
    if abs(sum(taps)) <= 0.01 * sum(map(abs, taps)):
        raise InputError(f"{name} must have low-pass taps, but these sum to about zero")
    return taps


@dataclass(frozen=True)
class Pulse:
    """`kind` is a key of PULSES, or taps at `sps`. `shape` is the roll-off, or a Gaussian's BT."""

    kind: str | tuple[float, ...]
    shape: float
    sps: float

    def compute_response(self, frequency: Array) -> Array:
        """Return the gain at `frequency` in symbol rates, which is 1 at 0 Hz."""
        if isinstance(self.kind, str):
            return PULSES[self.kind][0](frequency, self.shape, self.sps)
        taps = np.array(self.kind)
        time = (np.arange(len(taps)) - (len(taps) - 1) / 2) / self.sps
        return np.exp(-2j * np.pi * frequency[..., None] * time) @ taps / taps.sum()

    def shape_symbols(self, symbols: Array, delay: float = 0.0) -> Array:
        """Return the periodic waveform of `(rows, count)` symbols. `count × sps` must be whole."""
        count = symbols.shape[1]
        length = round(count * self.sps)
        bins = np.round(np.fft.fftfreq(length) * length).astype(int)
        spectra = np.fft.fft(symbols)[:, bins % count] * self.compute_response(bins / count)
        return np.fft.ifft(spectra * np.exp(-2j * np.pi * delay * bins / count)) * (length / count)

    def describe_shape(self) -> str:
        """Return the rate and the shape, for the log."""
        if not isinstance(self.kind, str):
            return f"{self.sps:.4g} samples per symbol, pulse of {len(self.kind)} taps"
        shapes = {"rect": "rectangular pulse", "gaussian": f"Gaussian pulse, BT {self.shape:.2f}"}
        shape = shapes.get(self.kind, f"{self.kind.upper()} pulse, roll-off {self.shape:.2f}")
        return f"{self.sps:.4g} samples per symbol, {shape}"


class PulseFilter(nn.Module):
    """The pulse and its zero-ISI receive filter, over `symbol_count` symbols at 2 samples each.

    Both are `(2, symbol_count)`: the bins above the carrier, and those one symbol rate lower. The
    `overlap` bins carry the same symbols in both halves.
    """

    transmit: Tensor
    receive: Tensor

    def __init__(self, pulse: Pulse, symbol_count: int, device: torch.device) -> None:
        super().__init__()
        response = pulse.compute_response(np.fft.fftfreq(2 * symbol_count, 0.5).reshape(2, -1))
        folded_power = (np.abs(response) ** 2).sum(0).clip(1e-6)
        for name, gains in (("transmit", response), ("receive", response.conj() / folded_power)):
            self.register_buffer(name, torch.from_numpy(gains).to(device, torch.complex64))
        upper, lower = np.abs(response) ** 2 / folded_power
        shared = np.flatnonzero(upper * lower > 1e-4 * (upper * lower).max())
        self.overlap = slice(int(shared[0]), int(shared[-1]) + 1) if len(shared) else slice(0, 1)
        self.line_fraction = float(upper @ lower / (upper @ upper + lower @ lower))


class SymbolSynchroniser:
    """Samples `(rows, 2 × symbols)` `spectra` at the symbol instants, and divides by `gain`.

    Timing is Oerder and Meyr's, from the phase between the two halves' `overlap`. A predicted
    `(rows, 1)` `delay` in symbols is kept wherever that estimate is not reliable; `is_strict` also
    rejects the estimate of a window with two timings.
    """

    def __init__(
        self,
        pulse: PulseFilter,
        spectra: Tensor,
        delay: Tensor | None = None,
        gain: Tensor | float = 1.0,
        is_strict: bool = False,
    ) -> None:
        self._pulse, self.gain, count = pulse, gain, spectra.shape[1] // 2
        filtered = spectra.unflatten(1, (2, count)) * pulse.receive
        line, products = estimate_timing_line(*filtered[..., pulse.overlap].unbind(1))
        expected = pulse.line_fraction * compute_frame_energy(filtered.flatten(1))
        self.is_reliable = line.abs() > _MIN_TIMING_LINE * expected
        self.delay = line.angle() / (-2 * torch.pi)
        if delay is not None:
            if is_strict:
                magnitudes = torch.hypot(products.real, products.imag).sum(1, keepdim=True)
                self.is_reliable = self.is_reliable & (line.abs() > _MIN_COHERENCE * magnitudes)
            error = (self.delay - delay + 0.5) % 1 - 0.5
            self.delay = delay + torch.where(self.is_reliable, error, 0)
        self._alias_phase = compute_phasor(-self.delay)
        self._advance = generate_oscillator(self.delay / count, count)
        self.symbols = self._fold_spectra(filtered)

    def _fold_spectra(self, filtered: Tensor) -> Tensor:
        folded = torch.addcmul(filtered[:, 0], filtered[:, 1], self._alias_phase)
        return torch.fft.ifft(folded.mul_(self._advance).mul_(1 / self.gain), norm="forward")

    def resolve_gain(self, fit: PointFit) -> Tensor:
        """Return the equivalent of the `(rows,)` gain with which later windows sample alike."""
        return fit.resolve_gain()

    def sample_spectra(self, spectra: Tensor) -> Tensor:
        """Return the `(rows, symbols)` values that the receiver gets from other `spectra`."""
        return self._fold_spectra(spectra.unflatten(1, (2, -1)) * self._pulse.receive)

    def modulate_symbols(self, symbols: Tensor, scale: Tensor | float = 1.0) -> Tensor:
        """Invert `sample_spectra`, and multiply by `scale`."""
        count, alias = symbols.shape[1], self._alias_phase.conj()
        delayed = torch.fft.fft(symbols).mul_(self._advance.conj_physical())
        gains = torch.cat([torch.ones_like(alias), alias], 1) * (self.gain * (scale / count))
        return (delayed[:, None] * gains[..., None]).mul_(self._pulse.transmit).flatten(1)
