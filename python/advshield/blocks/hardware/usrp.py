"""Transmitting and recording with a USRP."""

from pathlib import Path
from typing import Any

from gnuradio import blocks, gr, uhd

from ...errors import InputError
from ...signals import Samples
from ..radio_errors import create_usrp_error, tuning_fault


def _open_usrp(
    block_class: type, device_args: str, frequency: float, samp_rate: float, gain: float
) -> Any:
    """Return a configured UHD source or sink. `gain` is normalised to the range 0 to 1."""
    try:
        radio = block_class(device_args, uhd.stream_args("fc32", channels=[0]))
    except RuntimeError as error:
        raise create_usrp_error(error) from error
    radio.set_samp_rate(samp_rate)
    radio.set_center_freq(frequency, 0)
    radio.set_normalized_gain(gain, 0)
    if error_message := tuning_fault(radio, frequency, samp_rate):
        raise InputError(error_message)
    return radio


def transmit_samples(samples: Samples, sample_count: int, *usrp_settings: Any) -> None:
    """Transmit `samples` cyclically, for `sample_count` samples in total.

    `usrp_settings` are the device arguments, frequency in Hz, sample rate and normalised gain.
    """
    graph, source = gr.top_block(), blocks.vector_source_c(samples.tolist(), True)
    graph.connect(
        source,
        blocks.head(gr.sizeof_gr_complex, sample_count),
        _open_usrp(uhd.usrp_sink, *usrp_settings),
    )
    graph.run()


def record_samples(path: Path, sample_count: int, *usrp_settings: Any) -> None:
    """Record `sample_count` samples to `path` as complex64.

    `usrp_settings` are the device arguments, frequency in Hz, sample rate and normalised gain.
    """
    graph, sink = gr.top_block(), blocks.file_sink(gr.sizeof_gr_complex, str(path))
    graph.connect(
        _open_usrp(uhd.usrp_source, *usrp_settings),
        blocks.head(gr.sizeof_gr_complex, sample_count),
        sink,
    )
    graph.run()
    sink.close()
