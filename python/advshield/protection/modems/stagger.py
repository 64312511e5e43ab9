"""Offset modulations such as OQPSK, whose Q component lags by half a symbol.

Their spectrum is conjugate-symmetric around ±1/2 symbol rate. That gives the carrier without any
decisions, and with the carrier known, advancing Q leaves an ordinary linear signal.
"""

import torch
from torch import Tensor

from ...signals.channels import compute_phasor
from ...signals.power import compute_frame_energy
from .point_fit import PointFit, find_spectral_line
from .pulses import PulseFilter, SymbolSynchroniser

IQ_STAGGER = 0.5  # in symbols
_MIN_LINE = 0.04  # relative to random data; a constant payload has no such lines


def shift_quadrature(spectra: Tensor, axis: Tensor, phasors: Tensor) -> Tensor:
    """Multiply the Q component of `(rows, bins)` `spectra` by the `(bins,)` `phasors`.

    `axis` is `(rows, 1)`: the square of the unit phasor along I.
    """
    mirrored = spectra.flip(1).roll(1, 1).conj_physical() * axis
    return ((spectra + mirrored) + (spectra - mirrored) * phasors) / 2


def _filter_halves(pulse: PulseFilter, spectra: Tensor) -> Tensor:
    return spectra.unflatten(1, (2, -1)) * pulse.receive


def estimate_staggered_frequency(
    pulse: PulseFilter, spectra: Tensor, max_frequency: float
) -> Tensor:
    """Return the `(rows,)` carrier of `spectra` within ±`max_frequency`, in cycles per symbol."""
    halves = _filter_halves(pulse, spectra) * (pulse.transmit * pulse.receive).real.flip(0)
    squares = torch.fft.ifft(halves).square().flatten(0, 1)
    return find_spectral_line(squares, 2 * max_frequency)[0].view(-1, 2).mean(1) / 2


class StaggeredSynchroniser(SymbolSynchroniser):
    """Its symbols pair each I value with the next Q value. `axis` is as for `shift_quadrature`.

    A quarter turn of the carrier with half a symbol of delay gives the same signal. Of those two
    solutions it takes the one nearer to the phase of `gain`.
    """

    def __init__(
        self,
        pulse: PulseFilter,
        spectra: Tensor,
        delay: Tensor | None = None,
        gain: Tensor | float = 1.0,
        is_strict: bool = False,
    ) -> None:
        halves = _filter_halves(pulse, spectra)[..., 1:]
        product = (halves * halves.flip(2)).sum(2).prod(1, keepdim=True)
        expected = pulse.line_fraction * compute_frame_energy(halves.flatten(1))
        predicted = (torch.ones_like(product) * gain).sgn().square()
        error = (product * predicted.square().conj_physical()).angle() / (4 * torch.pi)
        has_lines = product.abs() > (_MIN_LINE * expected).square()
        self.axis = predicted * compute_phasor(torch.where(has_lines, error, 0))
        frequency = torch.fft.fftfreq(spectra.shape[1], 0.5, device=spectra.device)
        self._phasors = compute_phasor(IQ_STAGGER * frequency)
        super().__init__(pulse, self._align_spectra(spectra), delay, gain, is_strict)

    def _align_spectra(self, spectra: Tensor) -> Tensor:
        return shift_quadrature(spectra, self.axis, self._phasors)

    def resolve_gain(self, fit: PointFit) -> Tensor:
        is_across = (fit.gain.square() * self.axis[:, 0].conj()).real < 0
        return fit._replace(gain=torch.where(is_across, 1j * fit.gain, fit.gain)).resolve_gain(2)

    def sample_spectra(self, spectra: Tensor) -> Tensor:
        return super().sample_spectra(self._align_spectra(spectra))

    def modulate_symbols(self, symbols: Tensor, scale: Tensor | float = 1.0) -> Tensor:
        aligned = super().modulate_symbols(symbols, scale)
        return shift_quadrature(aligned, self.axis, self._phasors.conj_physical())
