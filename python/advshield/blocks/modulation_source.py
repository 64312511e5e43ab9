"""The Modulation Source block, which modulates random data."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
import pmt

from ..errors import InputError, check_positive, check_range
from ..signals import FRAME_LEN, Samples
from ..signals.modulations import Modulator, Waveform
from .base import STREAM, Block
from .stream_tags.parser import MODULATION_KEY


class modulation_source(Block):
    """An endless stream of RMS `amplitude`, with a `modulation` tag at each modulation change.

    If `modulation` is a list or is comma-separated, the source cycles through it with `dwell`
    samples each.
    """

    def __init__(
        self,
        modulation: str | Sequence[str] = "QPSK",
        *,
        sps: float = 2,
        pulse: str = "rc",
        rolloff: float = 0.35,
        amplitude: float = 0.2,
        dwell: int = 16 * FRAME_LEN,
        seed: int = 0,
    ) -> None:
        super().__init__("modulation_source", None, STREAM)
        check_positive("amplitude", amplitude)
        check_range("dwell", dwell, 1, 2**62)
        check_range("seed", seed, 0, 2**63)
        self._pulse_parameters, self._amplitude, self._dwell = (
            (sps, pulse, rolloff),
            amplitude,
            int(dwell),
        )
        self._rng = np.random.default_rng(seed)
        self._modulation, self._remaining_count = "", 0
        self.set_modulation(modulation)

    def set_modulation(self, modulation: str | Sequence[str]) -> None:
        """Switch to another modulation, or cycle of modulations, from the next sample."""
        names = modulation.split(",") if isinstance(modulation, str) else modulation
        if not names:
            raise InputError("the list of modulations is empty; name at least one")
        self._pending_waveforms = [
            Waveform(name.strip(), *self._pulse_parameters) for name in names
        ]

    def process(self, output: Samples) -> int:
        if self._pending_waveforms:
            self._waveform_cycle, self._pending_waveforms, self._remaining_count = (
                cycle(self._pending_waveforms),
                [],
                0,
            )
        if not self._remaining_count:
            waveform, self._remaining_count = next(self._waveform_cycle), self._dwell
            if waveform.modulation != self._modulation:
                self._modulation, self._modulator = (
                    waveform.modulation,
                    Modulator(waveform, self._rng),
                )
                self.add_item_tag(
                    0, self.nitems_written(0), MODULATION_KEY, pmt.intern(self._modulation)
                )
        sample_count = min(len(output), self._remaining_count)
        output[:sample_count] = self._modulator.take(sample_count)[0] * self._amplitude
        self._remaining_count -= sample_count
        return sample_count
