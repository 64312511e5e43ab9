"""The Link Probe block, which measures the Shield's cost to the link."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pmt

from ..errors import check_range
from ..evaluation.costs import Costs, measure_costs
from ..protection.profile_file import load_stated_profile
from ..protection.settings import Settings
from ..signals import PAPER_SAMP_RATE, Samples
from .base import STREAM, Batching, Block

_COSTS_PORT = "costs"
# The clean input leads by all samples that the Shield holds, so a small buffer would deadlock.
_BUFFER_LEN = 1 << 21


class _LinkProbeCore(Block):
    def __init__(self, settings: Settings, interval: int) -> None:
        super().__init__("link_probe", STREAM * 2, None)
        self.message_port_register_out(pmt.intern(_COSTS_PORT))
        self.costs: Costs | None = None
        self._settings, self._interval = settings, interval

    def forecast(self, output_count: int, input_port_count: int) -> list[int]:
        return [self._interval] * input_port_count

    def process(self, *streams: Samples) -> int:
        clean, shielded = (
            np.nan_to_num(stream[: self._interval], posinf=0, neginf=0) for stream in streams
        )
        if clean.any():
            self.costs = measure_costs(clean, shielded, self._settings)
            message = asdict(self.costs) | {"offset": self.consumed_count}
            self.message_port_pub(pmt.intern(_COSTS_PORT), pmt.to_pmt(message))
        self.take(self._interval)
        return 0


class link_probe(Batching):
    """Compares the clean stream on input 0 with the shielded stream on input 1.

    For every `interval` samples that are not all zero, it publishes `Costs` and the sample `offset`
    as a dictionary on the message port `costs`. The other parameters are as for the Shield, and
    `loss_db` is for the receiver that they specify.
    """

    def __init__(
        self,
        samp_rate: float = PAPER_SAMP_RATE,
        *,
        bandwidth: float | None = None,
        offset: float = 0.0,
        sps: float | None = None,
        rolloff: float = 0.35,
        interval: int = 16384,
        profile: str | Path | Mapping[str, Any] | None = None,
        detector: str | None = None,
        loop_bw: float | None = None,
        code_rate: float | None = None,
        amplifier: str | None = None,
    ) -> None:
        check_range("interval", interval, 1024, 1 << 17)
        settings = Settings(
            samp_rate=samp_rate,
            bandwidth=bandwidth,
            offset=offset,
            sps=sps,
            rolloff=rolloff if sps else None,
            profile=profile,
            detector=detector,
            loop_bw=loop_bw,
            code_rate=code_rate,
            amplifier=amplifier,
        )
        load_stated_profile(settings, None)  # an invalid profile must fail before the start
        super().__init__(_LinkProbeCore(settings, int(interval)), _BUFFER_LEN, _COSTS_PORT)

    @property
    def costs(self) -> Costs | None:
        """The most recent measurement, or `None` before the first."""
        return self.core.costs
