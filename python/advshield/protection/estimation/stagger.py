"""Estimation of an offset modulation such as OQPSK, whose envelope has no symbol-rate line.

Its square has two lines instead, one symbol rate on either side of twice the carrier.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy import fft, signal

from ...signals.band import Band
from ..constellation import Array
from ..modems.stagger import IQ_STAGGER, shift_quadrature
from .pulse import MIN_LINE_SNR, extract_band, whiten_spectrum
from .tones import refine_line

_MIN_LINE_DISTANCE = 0.3  # of the band's width; BPSK and AM have their line at twice the carrier


class AlignedSignal(NamedTuple):
    """`samples` at 0 Hz with Q advanced by half a symbol, and the original's rate and carrier."""

    samples: Array
    sps: float
    carrier: float


def align_components(samples: Array, band: Band) -> AlignedSignal | None:
    """Return `samples` without their I/Q stagger, if they have one."""
    count, size = len(samples), 2 * fft.next_fast_len(len(samples))
    centre = round(band.centre * size) / size
    spectrum = extract_band(samples * signal.windows.tukey(count, 0.1), size, centre, band.width)
    if not spectrum.any():
        return None
    # At twice the sample rate, so that the lines of the square cannot alias.
    white = fft.ifftshift(np.pad(whiten_spectrum(spectrum)[0], size // 2))
    squares, autocorrelation = fft.ifft([white, np.abs(white) ** 2]) ** 2
    noise = 2 * np.abs(fft.fft(autocorrelation)) / (2 * size)
    snr = np.abs(fft.fft(squares)) ** 2 / (noise + 1e-3 * noise.max()) * count / size
    frequencies, lines = fft.fftfreq(2 * size, 0.5), []
    central_snr = snr[np.abs(frequencies) <= _MIN_LINE_DISTANCE * band.width].max()
    for sign in (1, -1):
        peak = (snr * (sign * frequencies > _MIN_LINE_DISTANCE * band.width)).argmax()
        if snr[peak] < max(MIN_LINE_SNR, central_snr):
            return None
        lines.append(refine_line(squares[: 2 * count], frequencies[peak] / 2))
    (upper, upper_amplitude), (lower, lower_amplitude) = lines
    rate, carrier = upper - lower, centre + (upper + lower) / 2
    baseband = samples * np.exp(-2j * np.pi * carrier * np.arange(count))
    axis = np.exp(0.5j * np.angle(upper_amplitude * lower_amplitude))
    phasors = np.exp(2j * np.pi * fft.fftfreq(size) * IQ_STAGGER / rate)
    tensors = map(torch.tensor, (fft.fft(baseband, size)[None], axis, phasors))
    return AlignedSignal(fft.ifft(shift_quadrature(*tensors)[0].numpy())[:count], 1 / rate, carrier)
