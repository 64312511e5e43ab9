"""The symbol rate of FSK whose pulse and tones are stated, from as few as some dozen symbols.

So short a burst shows no line at the symbol rate. But only at that rate, and at the right timing,
do all symbols lie on the tones.
"""

import math

import numpy as np
from scipy import fft

from ..constellation import Array
from ..modems.pulses import Pulse
from ..settings import MAX_SPS
from .pulse import round_sps

_OVERSHOOT_RANGE = 0.9, 1.9  # of the peak frequency, over the outer tone's
_SYMBOL_COUNT_RANGE = 24, 96
_EDGE_SYMBOLS = 4  # whose pulses may be cut
_FILTER_STEP = 1.04  # one receive filter serves rates within this ratio
_COARSE_STEP, _FINE_STEP = 0.1, 0.01  # in symbols of drift over the observation
_MIN_SCORE = 0.8


def _score_rates(
    frequency: Array, pulse: Pulse, spacing: float, sps_values: Array, step: float
) -> Array:
    """Return 0 to 1 for each of `sps_values`: how well the symbols lie on tones `spacing` apart."""
    size = fft.next_fast_len(2 * len(frequency))
    position = fft.rfftfreq(size) * pulse.sps
    response, alias = (pulse.compute_response(f) * (position < 1) for f in (position, 1 - position))
    gains = response.conj() / (np.abs(response) ** 2 + np.abs(alias) ** 2).clip(1e-6)
    factor = math.ceil(16 / pulse.sps)  # linear interpolation needs that many samples per symbol
    filtered = fft.irfft(fft.rfft(frequency, size) * gains, factor * size) * factor
    count = min(int(len(frequency) / pulse.sps), _SYMBOL_COUNT_RANGE[1])
    symbols = np.arange(_EDGE_SYMBOLS, count - _EDGE_SYMBOLS) - count / 2
    sps = sps_values[:, None, None]
    instants = count / 2 * pulse.sps + sps * (symbols + np.arange(0, 1, step)[:, None])
    tones = np.interp(factor * instants, np.arange(len(filtered)), filtered) * sps
    return np.abs(np.exp(2j * np.pi / spacing * tones).mean(2)).max(1)


def search_sps(frequency: Array, pulse: Pulse, order: int, modulation_index: float) -> float | None:
    """Return the samples per symbol of `frequency`, which is in cycles per sample.

    The `sps` of `pulse` is ignored.
    """
    peak = np.ptp(np.quantile(frequency, [0.005, 0.995])) / 2
    lowest, highest = np.array(_OVERSHOOT_RANGE) * modulation_index * (order - 1) / 2 / (peak or 1)
    lowest, highest = max(lowest, 2), min(highest, MAX_SPS, len(frequency) / _SYMBOL_COUNT_RANGE[0])
    if lowest > highest:
        return None
    frequency = frequency[: round(highest * (_SYMBOL_COUNT_RANGE[1] + _EDGE_SYMBOLS))]

    def find_best(centre: float, spread: float, step: float) -> tuple[float, float]:
        count = min(len(frequency) / centre, _SYMBOL_COUNT_RANGE[1])
        sps_values = centre * (1 + np.arange(-spread, spread, step / count))
        nominal = Pulse(pulse.kind, pulse.shape, centre)
        scores = _score_rates(frequency, nominal, modulation_index, sps_values, step)
        return float(scores.max()), float(sps_values[scores.argmax()])

    centres = lowest * _FILTER_STEP ** np.arange(math.log(highest / lowest, _FILTER_STEP) + 1)
    _, sps = max(find_best(centre, (_FILTER_STEP - 1) / 2, _COARSE_STEP) for centre in centres)
    count = min(len(frequency) / sps, _SYMBOL_COUNT_RANGE[1])
    score, sps = find_best(sps, 2 * _COARSE_STEP / count, _FINE_STEP)
    return round_sps(1 / sps, count / 2) if score > _MIN_SCORE else None
