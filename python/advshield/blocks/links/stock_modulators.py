"""GNU Radio's stock modulators, on which no shipped model was trained."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt
from gnuradio import blocks, digital, gr

from ...signals import Samples

Array = npt.NDArray[Any]

ROLLOFF, LENGTH_TAG_KEY = 0.35, "length"
_TRANSIENT_LEN = 1024


def run_chain(values: Array, chain: Sequence[Any], sink: Any) -> Array:
    """Run byte, real or complex `values` through `chain`; return the vector `sink`'s data."""
    source_by_dtype_kind = {
        "u": blocks.vector_source_b,
        "f": blocks.vector_source_f,
        "c": blocks.vector_source_c,
    }
    source_class = source_by_dtype_kind[values.dtype.kind]
    graph = gr.top_block()
    graph.connect(source_class(values.tolist()), *chain, sink)
    graph.run()
    return np.array(sink.data())


def create_constellation(name: str) -> Any:
    """Return GNU Radio's constellation object for BPSK, QPSK, 8PSK or 16QAM."""
    return getattr(digital, f"constellation_{name.lower()}")().base()


def build_linear_modulator(name: str, sps: int, pre_diff_code: bool = True) -> list[Any]:
    """Return the block chain of `generic_mod`, without differential coding."""
    return [digital.generic_mod(create_constellation(name), False, sps, pre_diff_code, ROLLOFF)]


def build_ofdm_modulator(packet_bytes: int, bits_per_carrier: int) -> list[Any]:
    """Return the block chain of `ofdm_tx`, for packets of `packet_bytes` bytes."""
    packetiser = blocks.stream_to_tagged_stream(1, 1, packet_bytes, LENGTH_TAG_KEY)
    return [
        packetiser,
        digital.ofdm_tx(packet_length_tag_key=LENGTH_TAG_KEY, bps_payload=bits_per_carrier),
    ]


# Each factory takes the samples per symbol, and returns the blocks that modulate bytes.
MODULATORS: dict[str, Callable[[int], list[Any]]] = {
    **{name: partial(build_linear_modulator, name) for name in ("BPSK", "QPSK", "8PSK", "16QAM")},
    "GMSK": lambda sps: [digital.gmsk_mod(sps)],
    "GFSK": lambda sps: [digital.gfsk_mod(sps)],
    "OFDM": lambda _: build_ofdm_modulator(240, bits_per_carrier=1),
}


def generate_stock_signal(modulation: str, sps: int, sample_count: int, seed: int = 0) -> Samples:
    """Return `sample_count` samples of random data at the modulator's default settings."""
    data = np.random.default_rng(seed).integers(256, size=sample_count // 2 + 4 * _TRANSIENT_LEN)
    chain = [
        *MODULATORS[modulation](sps),
        blocks.head(gr.sizeof_gr_complex, _TRANSIENT_LEN + sample_count),
    ]
    samples = run_chain(data.astype(np.uint8), chain, blocks.vector_sink_c())
    return samples[_TRANSIENT_LEN:].astype(np.complex64)
