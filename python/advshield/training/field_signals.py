"""Deployed variants of each modulation, with transmitter and receiver impairments.

`MODULATIONS` has one textbook form of each class. This module adds FSK with any modulation index
and pulse, unshaped OOK, other OFDM layouts, and data with preambles and patterns. The private
generators return `(row_count, sample_count)` samples and their bandwidth in cycles per sample.
"""

import math

import numpy as np
import numpy.typing as npt
import torch
from scipy import ndimage

from ..signals import Samples, pulses
from ..signals.band import Band
from ..signals.constellations import make_psk_points, make_qam_points
from ..signals.modulations import Modulator, Waveform, get_scheme
from ..signals.resampling import resample_frames
from ..signals.schemes import FrequencyShift, Linear, Ofdm, SignalArray, interpolate_symbols
from . import standard_layouts

_BANDWIDTH_RANGE = 0.07, 0.8  # cycles per sample; the front end decimates narrower signals
_PULSE_WIDTH_CODES = (
    [[1, 0, 0], [1, 1, 0]],
    [[1, 0, 0, 0], [1, 1, 1, 0]],
    [[1, 0, 0, 0], [1, 0, 1, 0]],
)
_MAX_RESAMPLING_RATIO = 1.25  # applied after modulation at an integer sps
# The fractions of linear and OFDM signals that use standard_layouts.py.
_FRAMED_FRACTION, _CW_PILOT_FRACTION, _STANDARD_OFDM_FRACTION = 0.2, 0.1, 0.5


def _draw_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _draw_symbol_indices(
    rng: np.random.Generator, row_count: int, symbol_count: int, order: int
) -> npt.NDArray[np.int64]:
    """Return `(row_count, symbol_count)` symbol indices below `order`.

    Some rows start with a preamble, repeat symbols or are Manchester coded.
    """
    indices, positions = (
        rng.integers(order, size=(row_count, symbol_count)),
        np.arange(symbol_count),
    )
    for row, pattern_draw in zip(indices, rng.random(row_count), strict=True):
        if pattern_draw < 0.2:  # only a binary signal is identifiable from its preamble alone
            period = rng.choice([1, 1, 2])
            preamble_len = int(symbol_count * rng.uniform(0.1, 1.3 if order == 2 else 0.4))
            row[:preamble_len] = (positions[:preamble_len] // period % 2) * (order - 1)
        elif pattern_draw < 0.35:
            row[:] = row[np.maximum.accumulate(positions * (rng.random(symbol_count) < 0.7))]
        elif pattern_draw < 0.45 and order == 2:
            row[1::2] = 1 - row[: symbol_count - 1 : 2]
    return indices


def _shape_symbols(
    symbols: SignalArray, taps: pulses.RealArray, sps: int, length: int
) -> SignalArray:
    return interpolate_symbols(symbols, taps, sps)[:, taps.shape[-1] // 2 + 2 * sps :][:, :length]


def _generate_linear(
    scheme: Linear, rng: np.random.Generator, row_count: int, sample_count: int
) -> tuple[SignalArray, float]:
    rolloff, sps = rng.uniform(0.15, 0.7), int(rng.choice([2, 3, 4, 4, 5, 6, 8, 8, 10, 12, 16]))
    pulse = str(rng.choice(["rc", "rrc", "rrc", "rect"][: 3 + (sps >= 4)]))
    symbols = scheme.points[
        _draw_symbol_indices(rng, row_count, sample_count // sps + 8, len(scheme.points))
    ]
    symbols *= np.exp(2j * np.pi * scheme.rotation_cycles * np.arange(symbols.shape[1]))
    width = _draw_log_uniform(rng, 2, 8) if pulse == "rect" else 1 + rolloff
    if rng.random() < _FRAMED_FRACTION:
        standard_layouts.insert_header_and_pilots(symbols, rng)
    samples = _shape_symbols(symbols, scheme.design_taps(pulse, rolloff, sps), sps, sample_count)
    if rng.random() < _CW_PILOT_FRACTION:
        samples = standard_layouts.add_cw_pilot(samples, (1 + rolloff) / sps, rng)
    return samples, width / sps


def generate_fsk(
    name: str, rng: np.random.Generator, row_count: int, sample_count: int
) -> tuple[SignalArray, float]:
    """Return FSK with a random index and pulse, and its bandwidth in cycles per sample.

    The samples are `(row_count, sample_count)`.
    """
    order = int(name[:-3]) if name[0].isdigit() else 2
    pulse, shape = pulses.PULSES["rect"], 0.0
    if name == "GMSK":
        tone_span, pulse, shape = 0.5, pulses.evaluate_gaussian, rng.uniform(0.25, 0.5)
    elif name == "GFSK":
        tone_span, pulse, shape = (
            _draw_log_uniform(rng, 0.25, 4),
            pulses.evaluate_gaussian,
            rng.uniform(0.3, 0.7),
        )
    else:
        tone_span = _draw_log_uniform(rng, 0.7, 10 if order == 2 else 2 * order)
        if order == 4 and rng.random() < 0.6:  # as in land mobile radio
            tone_span, shape = _draw_log_uniform(rng, 0.6, 2), rng.uniform(0.2, 0.5)
            pulse = pulses.PULSES[rng.choice(["rc", "rrc"])]
        elif rng.random() < 0.3:
            pulse, shape = pulses.evaluate_gaussian, rng.uniform(1.2, 3)
    width = tone_span + rng.uniform(0.7, 1.6)
    sps = math.ceil(width / _draw_log_uniform(rng, *_BANDWIDTH_RANGE))
    tones = (
        _draw_symbol_indices(rng, row_count, sample_count // sps + 8, order) / (order - 1) - 0.5
    ) * tone_span
    taps = pulses.design_pulse_taps(pulse, shape, sps)
    return np.exp(
        2j * np.pi * _shape_symbols(tones, taps / taps.sum(), sps, sample_count).cumsum(1)
    ), width / sps


def _generate_ook(
    rng: np.random.Generator, row_count: int, sample_count: int
) -> tuple[SignalArray, float]:
    """Generate a carrier keyed by the bits directly, or by a pulse-width code."""
    sps = round(_draw_log_uniform(rng, 4, 64))
    bits = _draw_symbol_indices(rng, row_count, sample_count // sps + 8, 2)
    if rng.random() < 0.5:
        bits = np.array(_PULSE_WIDTH_CODES[rng.integers(3)])[bits].reshape(row_count, -1)
    levels = bits.repeat(sps, 1)[:, :sample_count] + rng.choice([0.003, 0.03, 0.15])
    rise_len = _draw_log_uniform(rng, 0.02, 0.2) * sps
    return ndimage.gaussian_filter1d(levels, rise_len, 1) + 0j, _draw_log_uniform(rng, 4, 16) / sps


def generate_ofdm_packets(
    rng: np.random.Generator,
    symbol_count: int,
    fft_len: int,
    max_carrier: int,
    points: SignalArray,
    cp_len: int,
) -> Samples:
    """Return `symbol_count` OFDM symbols on carriers ±1 to ±`max_carrier`.

    With a probability of 0.7, they include pilots and periodic preambles.
    """
    carriers = np.r_[-max_carrier:0, 1 : max_carrier + 1]
    cells = rng.choice(points, (symbol_count, len(carriers)))
    if rng.random() < 0.7:
        signs = rng.choice([-1, 1], (symbol_count, len(carriers)))
        pilots, packet_symbol_count = (
            slice(max_carrier // 5, None, max_carrier // 2 + 1),
            int(rng.integers(9, 45)),
        )
        cells[:, pilots] = signs[:, :1]
        cells[1::packet_symbol_count], cells[2::packet_symbol_count] = (
            signs[1],
            signs[2::packet_symbol_count],
        )
        cells[::packet_symbol_count] = signs[0] * (carriers % 2) * np.sqrt(2)
    grid = np.zeros((symbol_count, fft_len), complex)
    grid[:, carriers] = cells
    bodies = np.fft.ifft(grid)
    return np.c_[bodies[:, -cp_len:], bodies].ravel().astype(np.complex64)


def _generate_ofdm(
    rng: np.random.Generator, row_count: int, sample_count: int
) -> tuple[SignalArray, float]:
    width = (
        rng.uniform(0.7, 0.9) if rng.random() < 0.4 else _draw_log_uniform(rng, *_BANDWIDTH_RANGE)
    )
    points = (make_psk_points(2), *map(make_qam_points, (4, 16, 64)))[rng.integers(4)]
    stream_len = row_count * sample_count
    if rng.random() < _STANDARD_OFDM_FRACTION:
        stream, width = standard_layouts.generate_ofdm(rng, stream_len, width, points)
    else:
        max_carrier = int(rng.choice([12, 26, 26, 26, 28, 36, 36, 56, 90, 150, 300, 600, 852]))
        fft_len = round(2 * max_carrier / width)
        cp_len = fft_len // rng.choice([4, 4, 8, 14, 14, 32])
        stream = generate_ofdm_packets(
            rng, stream_len // fft_len + 3, fft_len, max_carrier, points, cp_len
        )
        width = (2 * max_carrier + 1) / fft_len
    return stream[:stream_len].reshape(row_count, sample_count), width


def _generate_analog(
    name: str, rng: np.random.Generator, row_count: int, sample_count: int
) -> tuple[SignalArray, float]:
    sps = _draw_log_uniform(rng, 3, 20)
    waveform = Waveform(
        name, sps, "rrc", rng.uniform(0.2, 0.5), _draw_log_uniform(rng, 0.5, sps / 3)
    )
    return Modulator(waveform, rng, row_count).take(sample_count), waveform.band.width


def _add_impairments(
    clean: SignalArray, width: float, excess_db: float, rng: np.random.Generator
) -> SignalArray:
    """Add compression, phase noise, I/Q imbalance and DC, up to `excess_db` above the default.

    If `excess_db` is not 0, also apply gain fluctuations of bandwidth `width`, in cycles per
    sample.
    """
    row_count = len(clean)

    def draw_level(low_db: float, high_db: float) -> SignalArray:
        return 10 ** (rng.uniform(low_db, high_db + excess_db, (row_count, 1)) / 20)

    samples = clean / np.sqrt(np.mean(np.abs(clean) ** 2, 1, keepdims=True))
    samples /= (1 + (np.abs(samples) * draw_level(-20, -3)) ** 4) ** 0.25
    phase_noise = rng.standard_normal(samples.shape, np.float32).cumsum(1) * np.sqrt(width)
    samples *= np.exp(
        1j * (phase_noise * draw_level(-60, -32) + rng.uniform(0, 2 * np.pi, (row_count, 1)))
    )
    if excess_db:
        noise = ndimage.gaussian_filter1d(rng.standard_normal((2, *samples.shape)), 0.6 / width)
        amplitude, phase = noise / noise.std()
        samples *= 1 + amplitude * draw_level(-36, -22) + 1j * phase * draw_level(-36, -22)
    return samples + draw_level(-50, -26) * samples.conj() + draw_level(-50, -22)


def generate_field_windows(
    name: str, rng: np.random.Generator, row_count: int, length: int, impairment_db: float = 0.0
) -> tuple[torch.Tensor, Band]:
    """Return `(row_count, length)` samples of a random variant of class `name`, and its band."""
    scheme, max_sample_count = get_scheme(name), round(length * _MAX_RESAMPLING_RATIO)
    if name == "OOK" and rng.random() < 0.8:
        samples, width = _generate_ook(rng, row_count, max_sample_count)
    elif isinstance(scheme, Linear):
        samples, width = _generate_linear(scheme, rng, row_count, max_sample_count)
    elif isinstance(scheme, FrequencyShift):
        samples, width = generate_fsk(name, rng, row_count, max_sample_count)
    elif isinstance(scheme, Ofdm):
        samples, width = _generate_ofdm(rng, row_count, max_sample_count)
    else:
        samples, width = _generate_analog(name, rng, row_count, max_sample_count)
    max_ratio = max(min(0.9 / width, _MAX_RESAMPLING_RATIO), 1)
    source_len = 32 * int(length * rng.uniform(1 / _MAX_RESAMPLING_RATIO, max_ratio) / 32)
    impaired = _add_impairments(samples[:, :source_len], min(width, 1), impairment_db, rng)
    windows = torch.from_numpy(impaired.astype(np.complex64))
    return resample_frames(windows, length), Band(min(width * source_len / length, 1))
