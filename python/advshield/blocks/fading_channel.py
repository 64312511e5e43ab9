"""The Fading Channel block, with the paper's five channel models."""

import torch

from ..errors import check_positive
from ..signals import PAPER_SAMP_RATE, Samples
from ..signals.channels import Channel, make_torch_rng
from ..signals.power import RunningPower
from .base import STREAM, Block


class fading_channel(Block):
    """A channel of unit mean gain, with white noise at `snr_db` over the sampled band.

    The SNR refers to `signal_power` or, if that is unset, to the running mean power of the
    non-silent input.
    """

    def __init__(
        self,
        kind: str = "awgn",
        snr_db: float = 18.0,
        *,
        samp_rate: float = PAPER_SAMP_RATE,
        doppler_hz: float = 10.0,
        signal_power: float | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__("fading_channel", STREAM, STREAM)
        check_positive("samp_rate", samp_rate)
        if signal_power:
            check_positive("signal_power", signal_power)
        self._channel = Channel(kind, snr_db, make_torch_rng(seed), doppler=doppler_hz / samp_rate)
        self._signal_power, self._measured_power = signal_power, RunningPower()

    def forecast(self, output_count: int, input_port_count: int) -> list[int]:
        return [1]

    def process(self, samples: Samples, output: Samples) -> int:
        sample_count = min(len(samples), len(output))
        input_batch = torch.from_numpy(samples[:sample_count])[None]
        rms = (self._signal_power or self._measured_power(input_batch)) ** 0.5
        output[:sample_count] = self._channel(input_batch, rms)[0].numpy()
        self.take(sample_count)
        return sample_count
