"""The informed eavesdropper's front ends, which take intercepted frames to symbols."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...protection.constellation import Constellation, ScaledConstellation, get_constellation
from ...protection.families import CPU
from ...protection.modems.point_fit import raise_to_power
from ...protection.modems.points import get_slicer
from ...protection.modems.pulses import Pulse, PulseFilter, SymbolSynchroniser
from ...signals import Samples
from ...signals.channels import compute_phasor
from ...signals.link import InterceptLink
from ...signals.modulations import Modulator, Waveform
from ...signals.power import compute_frame_energy, compute_sample_power, scale_to_unit_power

ReadSamples = Callable[[int], Samples]  # returns the next `count` samples of a stream

_EDGE_SYMBOLS = 16  # discarded at each end of a frame, where truncation distorts them
_GAIN_ITERATIONS = 3
_FFT_LEN, _CP_LEN, _CARRIERS = 64, 16, np.r_[-26:0, 1:27]  # the layout of IEEE 802.11a
_SYMBOL_LEN = _FFT_LEN + _CP_LEN
# What the cyclic prefixes leave uncorrected: in samples, and in cycles per OFDM symbol.
_DELAYS, _FREQUENCIES = torch.linspace(-2, 2, 65), torch.linspace(-0.012, 0.012, 9)


class FrontEnd(NamedTuple):
    """`create_source` takes a waveform and a seed, and gives random data at unit power.

    `recover_symbols` takes `(frames, samples)`, the waveform and its points. It returns
    `(frames, symbols)`, with timing, frequency, phase and gain locked to those points.
    """

    label_format: str  # of a modulation's name
    create_source: Callable[[Waveform, int], ReadSamples]
    recover_symbols: Callable[[Tensor, Waveform, Constellation], Tensor]


def decide_points(symbols: Tensor, cover: Constellation) -> Tensor:
    """Return the point of `cover` that is nearest to each symbol."""
    return get_slicer(ScaledConstellation(cover), CPU).decide_points(symbols)[1]


def _correct_gain(symbols: Tensor, cover: Constellation) -> tuple[Tensor, Tensor]:
    """Return `symbols` at the gain of their decisions, and those decisions, or 0 if unreliable."""
    points = decide_points(symbols, cover)
    points = points * (compute_sample_power(symbols - points) < (0.7 * cover.half_distance) ** 2)
    # The added 1 keeps the gain of a frame that has no symbol near a point.
    correlation = torch.linalg.vecdot(points, symbols)[:, None]
    return symbols * (compute_frame_energy(points) + 1) / (correlation + 1), points


def _compute_line_phasor(lines: Tensor, cover: Constellation) -> Tensor:
    """Return the phase correction for `lines`, which are sums of symbols to `cover.line_order`."""
    phase = (lines / complex(np.mean(cover.points**cover.line_order))).angle() / cover.line_order
    return compute_phasor(-phase / (2 * torch.pi))


def _create_linear_source(waveform: Waveform, seed: int) -> ReadSamples:
    modulator = Modulator(waveform, seed)
    return lambda count: modulator.take(count)[0]


def _recover_linear_symbols(frames: Tensor, waveform: Waveform, cover: Constellation) -> Tensor:
    pulse = PulseFilter(Pulse(waveform.pulse, waveform.rolloff, 2), frames.shape[1] // 2, CPU)
    symbols = scale_to_unit_power(
        SymbolSynchroniser(pulse, torch.fft.fft(frames)).symbols[:, _EDGE_SYMBOLS:-_EDGE_SYMBOLS]
    )
    symbol_count, order = symbols.shape[1], cover.line_order
    spectra = torch.fft.fft(raise_to_power(symbols, order), 8 * symbol_count)
    frequency = torch.fft.fftfreq(8 * symbol_count) / order
    peak_bin = (
        compute_sample_power(spectra) * (frequency.abs() < 3 * InterceptLink.max_freq_error)
    ).argmax(1, True)
    symbols = symbols * compute_phasor(-frequency[peak_bin] * torch.arange(symbol_count))
    symbols = symbols * _compute_line_phasor(spectra.gather(1, peak_bin), cover)
    for _ in range(_GAIN_ITERATIONS):
        symbols = _correct_gain(symbols, cover)[0]
    return symbols


def _create_ofdm_source(waveform: Waveform, seed: int) -> ReadSamples:
    constellation, rng = get_constellation(waveform.modulation), np.random.default_rng(seed)
    assert constellation
    buffered = np.empty(0, np.complex64)

    def read_samples(count: int) -> Samples:
        nonlocal buffered
        cells = np.zeros((count // _SYMBOL_LEN + 1, _FFT_LEN), complex)
        cells[:, _CARRIERS] = rng.choice(constellation.points, (len(cells), len(_CARRIERS)))
        bodies = np.fft.ifft(cells, norm="forward") / np.sqrt(len(_CARRIERS))
        stream = np.r_[buffered, np.c_[bodies[:, -_CP_LEN:], bodies].ravel().astype(np.complex64)]
        buffered = stream[count:]
        return stream[:count]

    return read_samples


def _demodulate_cells(frames: Tensor) -> Tensor:
    """Return `(frames, OFDM symbols, carriers)`, synchronised by the cyclic prefixes."""
    count = (frames.shape[1] - _FFT_LEN) // _SYMBOL_LEN

    def sum_over_prefixes(values: Tensor) -> Tensor:
        folded = values[:, : count * _SYMBOL_LEN].unflatten(1, (count, -1)).sum(1)
        return torch.cat([folded, folded[:, : _CP_LEN - 1]], 1).unfold(1, _CP_LEN, 1).sum(2)

    late, early = frames[:, _FFT_LEN:], frames[:, :-_FFT_LEN]
    products = sum_over_prefixes(late * early.conj())
    energies = sum_over_prefixes(compute_sample_power(late) + compute_sample_power(early))
    start = (2 * products.abs() - energies).argmax(1, True)
    frequency = products.gather(1, start).angle() / (2 * torch.pi * _FFT_LEN)
    baseband = frames * compute_phasor(-frequency * torch.arange(frames.shape[1]))
    # The FFT starts in the middle of the prefix, so that a timing error causes no ISI.
    symbols = baseband.gather(1, start + torch.arange((count - 1) * _SYMBOL_LEN))
    bodies = symbols.unflatten(1, (count - 1, -1))[..., _CP_LEN // 2 :][..., :_FFT_LEN]
    return torch.fft.fft(bodies.roll(-_CP_LEN // 2, 2))[..., _CARRIERS]


def _recover_ofdm_symbols(frames: Tensor, waveform: Waveform, cover: Constellation) -> Tensor:
    """A residual delay and frequency offset are phase slopes over the carriers and over time."""
    cells, order = _demodulate_cells(frames), cover.line_order
    symbols = scale_to_unit_power(cells.flatten(1))
    times = torch.arange(cells.shape[1]) - (cells.shape[1] - 1) / 2
    carriers = torch.from_numpy(_CARRIERS / _FFT_LEN).float()
    axes = torch.cartesian_prod(times, carriers).T  # (2, symbols)
    by_frequency, by_delay = (
        compute_phasor(-order * torch.outer(*pair))
        for pair in ((_FREQUENCIES, times), (carriers, _DELAYS))
    )
    lines = (by_frequency @ raise_to_power(symbols, order).view_as(cells) @ by_delay).flatten(1)
    best = compute_sample_power(lines).argmax(1, True)
    slopes = torch.cartesian_prod(_FREQUENCIES, _DELAYS)[best[:, 0]]
    symbols = symbols * _compute_line_phasor(lines.gather(1, best), cover)
    for _ in range(2 * _GAIN_ITERATIONS):
        symbols, points = _correct_gain(symbols * compute_phasor(-slopes @ axes), cover)
        weights = compute_sample_power(points) @ axes.square().T + 1
        slopes = (symbols * points.conj()).imag @ axes.T / (2 * torch.pi * weights)
    return symbols


LINEAR_FRONT_END = FrontEnd("{}", _create_linear_source, _recover_linear_symbols)
OFDM_FRONT_END = FrontEnd("OFDM, {} carriers", _create_ofdm_source, _recover_ofdm_symbols)
