"""The GUI example's selector between its transmitters."""

from collections.abc import Sequence

import pmt
from gnuradio import gr

from ..signals import Samples
from . import base
from .stream_tags.parser import MODULATION_KEY


class TaggingSelector(base.Block):
    """Forwards the input whose entry in `names` equals `modulation`, and tags each switch.

    The other inputs are not consumed. Assign to `modulation` to switch.
    """

    def __init__(
        self, names: Sequence[str] = ("QPSK", "16QAM", "GFSK"), modulation: str = "16QAM"
    ) -> None:
        super().__init__("Tagging Selector", base.STREAM * len(names), base.STREAM)
        self.set_tag_propagation_policy(gr.TPP_DONT)
        self._names, self._tagged_modulation, self.modulation = list(names), "", modulation

    def forecast(self, output_count: int, input_port_count: int) -> list[int]:
        return [1] * input_port_count

    def process(self, *buffers: Samples) -> int:
        name, output = self.modulation, buffers[-1]
        if name != self._tagged_modulation:
            self._tagged_modulation = name
            self.add_item_tag(0, self.nitems_written(0), MODULATION_KEY, pmt.intern(name))
        port = self._names.index(name)
        sample_count = min(len(output), len(buffers[port]))
        output[:sample_count] = buffers[port][:sample_count]
        self.consume(port, sample_count)
        return sample_count
