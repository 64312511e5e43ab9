"""Bit error rate of a blind receiver, whose delay and phase ambiguity are unknown."""

from collections.abc import Sequence

import numpy as np
from scipy import signal

_ACQUISITION_SYMBOLS = 4000  # skipped while the synchronisers converge
_TAIL_SYMBOLS = 256


def aligned_bit_error_rate(
    sent_bytes: Sequence[int], received_symbols: Sequence[int], points: Sequence[complex]
) -> float:
    """Return the bit error rate of a square QAM link that maps symbol index n to `points[n]`.

    One delay and one multiple of 90° are estimated for the whole run, as a preamble would resolve
    them. A symbol slip or a cycle slip therefore counts as errors.
    """
    alphabet, bits_per_symbol = np.array(points), round(np.log2(len(points)))
    sent_bits = np.unpackbits(np.array(sent_bytes, np.uint8)).reshape(-1, bits_per_symbol)
    sent_symbols = (sent_bits @ (1 << np.arange(bits_per_symbol)[::-1]))[
        _ACQUISITION_SYMBOLS:-_TAIL_SYMBOLS
    ]
    received = alphabet[np.array(received_symbols)]
    correlation = signal.correlate(received, alphabet[sent_symbols], "valid")
    delay = int(np.abs(correlation).argmax())
    rotation = 1j ** -round(np.angle(correlation[delay]) / (np.pi / 2))
    decisions = np.abs(
        rotation * received[delay : delay + len(sent_symbols), None] - alphabet
    ).argmin(1)
    return float(
        np.unpackbits((decisions ^ sent_symbols).astype(np.uint8)).sum()
        / (bits_per_symbol * len(sent_symbols))
    )
