"""Design of the eavesdropper's four filters.

The paper specifies no order or ripple, so those values are this project's choice.
"""

from collections.abc import Callable

import numpy as np
import numpy.typing as npt
from scipy import signal

from ..errors import InputError, check_range, get_table_entry
from .band import Band

Sections = npt.NDArray[np.float64]

DEFAULT_FILTER_ORDER = 8
PASSBAND_RIPPLE_DB = 0.5
STOPBAND_ATTENUATION_DB = 60.0


def _design_cheby2(order: int, cutoff: float) -> Sections:
    # SciPy takes the stopband edge. Choose it so that the gain at `cutoff` is -3 dB.
    edge_ratio = np.cosh(np.arccosh(np.sqrt(10 ** (STOPBAND_ATTENUATION_DB / 10) - 1)) / order)
    stopband_edge = 2 / np.pi * np.arctan(edge_ratio * np.tan(np.pi * cutoff / 2))
    return signal.cheby2(order, STOPBAND_ATTENUATION_DB, stopband_edge, output="sos")


# Each design function takes the order and the cutoff as a fraction of the Nyquist frequency. The
# brick-wall filter, "fft", needs no design.
FILTERS: dict[str, Callable[[int, float], Sections] | None] = {
    "fft": None,
    "cheby1": lambda order, cutoff: signal.cheby1(order, PASSBAND_RIPPLE_DB, cutoff, output="sos"),
    "cheby2": _design_cheby2,
    "butter": lambda order, cutoff: signal.butter(order, cutoff, output="sos"),
}


def design_iir_sections(
    kind: str, band: Band, order: int = DEFAULT_FILTER_ORDER
) -> Sections | None:
    """Return SciPy second-order sections of a low-pass filter as wide as `band`.

    Return `None` for the brick-wall filter.
    """
    design = get_table_entry(FILTERS, kind, "filter")
    if design is None:
        return None
    check_range("order", order, 1, 32)
    if band.width >= 1:
        raise InputError(f"a {kind} filter needs a bandwidth below the sample rate; lower it")
    return design(order, band.width)
