"""The over-the-air test's intended receiver."""

import numpy as np

from ...signals import Samples
from ...signals.modulations import MODULATIONS
from ...signals.schemes import Linear
from ..receiver import ROLLOFF, apply_matched_filter
from .schedule import SPS, get_payload
from .search import correct_cfo

_EQUALISER_TAPS, _BLOCK_SYMBOLS = 13, 1000


def count_symbol_errors(received: Samples, modulation: str) -> tuple[int, int]:
    """Return `(error_count, symbol_count)`, or `(0, 0)` for a non-linear `modulation`.

    The receiver is a matched filter and a least-squares equaliser fitted to the known symbols.
    """
    scheme, clean = MODULATIONS[modulation].scheme, get_payload(modulation)
    if not isinstance(scheme, Linear):
        return 0, 0
    reference, filtered = (
        apply_matched_filter(x, SPS, ROLLOFF) for x in (clean, correct_cfo(received, clean)[0])
    )
    half_span, error_count = _EQUALISER_TAPS // 2 * SPS // 2, 0
    instants = np.arange(half_span, len(reference) - half_span, SPS)
    for block in np.array_split(instants, len(instants) // _BLOCK_SYMBOLS):
        tap_inputs = filtered[block[:, None] + np.arange(-half_span, half_span + 1, SPS // 2)]
        equalised = tap_inputs @ np.linalg.lstsq(tap_inputs, reference[block], rcond=1e-3)[0]
        equalised *= np.vdot(reference[block], reference[block]) / np.vdot(
            reference[block], equalised
        )
        decisions = (
            np.abs(x[:, None] - scheme.points).argmin(1) for x in (equalised, reference[block])
        )
        error_count += int(np.count_nonzero(np.subtract(*decisions)))
    return error_count, len(instants)
