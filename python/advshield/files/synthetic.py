"""Generated recordings with SigMF labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ..signals import Samples
from ..signals.channels import Channel, make_torch_rng
from ..signals.modulations import Modulator, Waveform
from .recording import CHUNK_LEN, Header


@dataclass(frozen=True)
class SyntheticRecording:
    """An iterable of sample chunks: each of `waveforms` in sequence, through one channel."""

    waveforms: Sequence[Waveform]
    samples_per_waveform: int
    channel: str
    snr_db: float
    level_db: float
    seed: int

    def make_header(self, samp_rate: float) -> Header:
        """Return a `Header` that labels each waveform's modulation in a SigMF annotation."""
        fields = {
            "advshield:channel": self.channel,
            **({"advshield:snr_db": self.snr_db} if np.isfinite(self.snr_db) else {}),
        }
        annotations = [
            {
                "core:sample_start": index * self.samples_per_waveform,
                "core:sample_count": self.samples_per_waveform,
                "core:label": waveform.modulation,
            }
            for index, waveform in enumerate(self.waveforms)
        ]
        metadata = {"global": fields, "annotations": annotations}
        return Header(
            (len(self.waveforms) * self.samples_per_waveform,), samp_rate=samp_rate, sigmf=metadata
        )

    def __iter__(self) -> Iterator[Samples]:
        rng = np.random.default_rng(self.seed)
        channel = Channel(self.channel, self.snr_db, make_torch_rng(self.seed))
        for waveform in self.waveforms:
            modulator = Modulator(waveform, rng)
            for offset in range(0, self.samples_per_waveform, CHUNK_LEN):
                clean = torch.from_numpy(
                    modulator.take(min(CHUNK_LEN, self.samples_per_waveform - offset))
                )
                yield channel(clean)[0].numpy() * np.float32(10 ** (self.level_db / 20))
