"""The Intercept Filter block: an eavesdropper's low-pass, designed in SciPy and run in C++."""

from typing import Any

from ..bindings import filters
from ..errors import check_range
from ..signals import FRAME_LEN, PAPER_BANDWIDTH, PAPER_SAMP_RATE
from ..signals.band import Band
from ..signals.filter_design import DEFAULT_FILTER_ORDER, design_iir_sections


def intercept_filter(
    kind: str = "fft",
    samp_rate: float = PAPER_SAMP_RATE,
    bandwidth: float = PAPER_BANDWIDTH,
    *,
    order: int = DEFAULT_FILTER_ORDER,
    fft_len: int = FRAME_LEN,
) -> Any:
    """Return a filter block with a passband of ±`bandwidth` / 2 Hz.

    The `kind` `fft` is a brick-wall filter on each block of `fft_len` samples. `cheby1`, `cheby2`
    and `butter` are causal IIR filters of the given `order`.
    """
    band = Band.from_hz(samp_rate, bandwidth)
    sections = design_iir_sections(kind, band, order)
    if sections is not None:
        return filters.sos_filter(sections)
    check_range("fft_len", fft_len, 2, 4096)
    return filters.brick_wall_filter(band.get_bin_mask(fft_len).tolist())
