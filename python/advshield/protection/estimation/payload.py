"""Evidence that decisions are data of their own alphabet, not an idle subset of a larger one."""

from typing import NamedTuple

import numpy as np
import torch

from ...signals import Samples
from ..constellation import Array
from . import compute_autocorrelation

_NGRAM_BITS = 12
_RANDOM_BITS = 96  # a payload that repeats after fewer bits is an idle pattern
_MIN_DISTINCT_FRACTION = 0.9  # of a short burst's n-grams
_MIN_NGRAM_COUNT = 8  # distinct ones; with fewer, a wrong rate or carrier could fit by chance
_MIN_USAGE = 0.76  # a BPSK header and a QPSK payload use 0.75 of 8PSK's points
_MIN_TRANSITION_RATE = 0.04
_MAX_PATTERN_LEN, _MIN_PATTERN_COHERENCE = 4, 0.98
_IDLE_ERROR, _MIN_IDLE_FRACTION = 1e-3, 0.93  # the rest may be a ramp, or a change of pattern


class PayloadEvidence(NamedTuple):
    """`(rows,)` values. Each flag is a stronger claim than the one before."""

    novel_count: Array  # of distinct n-grams
    varies: Array  # it is no constant, and no very short pattern
    is_random: Array  # it holds enough information to be data
    uses_alphabet: Array  # it also uses about as many values as random data would


def _count_distinct(codes: Array, code_count: int) -> Array:
    """Return the `(rows,)` number of distinct `codes` from 0 to `code_count` - 1."""
    is_seen = torch.zeros(len(codes), code_count + 1, dtype=torch.uint8)
    is_seen.scatter_(1, torch.from_numpy(codes).clamp_min(-1).long().add_(1), 1)
    return np.count_nonzero(is_seen.numpy()[:, 1:], 1)


def evaluate_payload(labels: Array, alphabet_size: int) -> PayloadEvidence:
    """Judge `(rows, symbols)` decisions, which are -1 where they are not valid."""
    bits = np.log2(alphabet_size)
    length = max(int(_NGRAM_BITS / bits), 1)
    code_count, count = alphabet_size**length, labels.shape[1] - length + 1
    digits = np.where(labels < 0, -code_count, labels)  # one invalid label makes a code negative
    codes = digits[:, :count].copy()
    for lag in range(1, length):
        codes += digits[:, lag : lag + count] * alphabet_size**lag
    distinct, total = _count_distinct(codes, code_count), np.count_nonzero(codes >= 0, 1)
    varies = distinct >= _MIN_NGRAM_COUNT
    is_random = varies & (
        distinct >= np.minimum(_MIN_DISTINCT_FRACTION * total, _RANDOM_BITS / bits)
    )
    draw_count = distinct if length > 1 else total
    expected = alphabet_size * (1 - (1 - 1 / alphabet_size) ** draw_count)
    in_runs = np.where(codes < 0, -1, digits[:, :count])  # lone decisions may be valid by chance
    is_used = _count_distinct(in_runs, alphabet_size) > _MIN_USAGE * expected
    return PayloadEvidence(distinct, varies, is_random, is_random & is_used)


def has_transitions_everywhere(labels: Array) -> bool:
    """Return whether `(symbols,)` labels change at every position, as at the true symbol rate."""
    changes = (np.diff(labels) != 0) & (labels[1:] >= 0) & (labels[:-1] >= 0)
    minimum = _MIN_TRANSITION_RATE * changes.sum()
    return all(step * changes[n::step].sum() > minimum for step in (2, 3) for n in range(step))


def is_rotating_pattern(symbols: Array) -> bool:
    """Return whether `symbols` repeat after a few steps, apart from a constant rotation.

    At a wrong rate or carrier, an idle pattern visits the points of dense PSK in this way.
    """
    for lag in range(1, _MAX_PATTERN_LEN + 1):
        late, early = symbols[lag:], symbols[:-lag]
        energy = np.linalg.norm(late) * np.linalg.norm(early)
        if abs(np.vdot(early, late)) > _MIN_PATTERN_COHERENCE * energy:
            return True
    return False


def is_idle_signal(samples: Samples) -> bool:
    """Return whether nearly all `samples` repeat after a short lag, as a fill byte does."""
    count = len(samples)
    lags = np.arange(max(count // 16, 1), count // 4)
    if not len(lags):
        return False
    correlation = compute_autocorrelation(samples)
    lag = lags[np.abs(correlation[lags]).argmax()]
    late, early = samples[lag:], samples[:-lag]
    phases = np.angle(late * early.conj() * correlation[lag].conj())
    rotation = np.exp(1j * (np.angle(correlation[lag]) + np.median(phases)))
    is_repeated = np.abs(late - rotation * early) ** 2 < _IDLE_ERROR * np.mean(np.abs(samples) ** 2)
    has_copy = np.pad(is_repeated, (lag, 0)) | np.pad(is_repeated, (0, lag))
    return bool(has_copy.mean() > _MIN_IDLE_FRACTION)
