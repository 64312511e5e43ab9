"""Training batches for the PSR network, framed as in the engine."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..protection.batch import Batch
from ..protection.framing import Framing
from ..protection.framing.windows import Windows
from ..protection.modems.undetected import UndetectedWaveform
from ..protection.settings import Budget, Settings
from ..signals import Samples
from ..signals.band import Band
from ..signals.band_tracker import measure_band
from ..signals.link import InterceptLink
from ..signals.modulations import MODULATIONS, Modulator, is_linear
from ..signals.occupancy import PERIODOGRAM_LEN
from ..signals.tuning import Tuning
from .augmentation import SignalMix, draw_link, draw_waveform

BATCH_ROW_COUNT = 12
_CROP_LEN, _CROP_MARGIN = 512, 128  # half frames train as well as whole ones, at half the cost
_TRANSPARENT_FRACTION = 0.15  # of the batches of linear modulations


@dataclass(frozen=True)
class LinkBatch:
    """Windows of one transmission, and the link to the eavesdropper."""

    batch: Batch
    link: InterceptLink

    def receive_frames(self, perturbation: Tensor | float, torch_rng: torch.Generator) -> Tensor:
        """Return `(rows, _CROP_LEN)` received samples of the perturbed windows."""
        transmitted = self.batch.windows.to_stream_rate(self.batch.frames + perturbation)
        length = _CROP_LEN + _CROP_MARGIN
        start = int(torch.randint(transmitted.shape[1] - length + 1, (), generator=torch_rng))
        return self.link(transmitted[:, start : start + length], _CROP_LEN, torch_rng)


def _build_half_framing(band: Band, sps: float | None = None) -> Framing:
    framing = Framing.for_link(band, sps)
    return replace(framing, frame_len=framing.frame_len - framing.window_len // 2)


def _sample_batch(
    stream: Samples, band: Band, settings: Settings, rng: np.random.Generator, device: torch.device
) -> Batch:
    """Return a batch of `BATCH_ROW_COUNT` windows at random positions in `stream`."""
    framing = _build_half_framing(band, settings.sps)
    starts = rng.integers(len(stream) - framing.window_len + 1, size=(BATCH_ROW_COUNT, 1))
    samples = torch.from_numpy(stream[starts + np.arange(framing.window_len)]).to(device)
    windows, modulations = (
        Windows.from_samples(samples, framing, band.carrier),
        [settings.modulation] * BATCH_ROW_COUNT,
    )
    is_steady = torch.ones(
        BATCH_ROW_COUNT, dtype=torch.bool, device=device
    )  # a single known signal
    budget = Budget.from_settings(settings)
    return Batch(
        windows, UndetectedWaveform(band), modulations, budget, band, band.carrier, is_steady
    )


def _draw_settings(modulation: str | None, rng: np.random.Generator) -> Settings:
    return Settings(psr_db=rng.triangular(-22, -20, -14), max_evm_db=0, modulation=modulation)


def generate_synthetic_batches(
    modulation: str | None, mix: SignalMix, seed: int, device: torch.device
) -> Iterator[LinkBatch]:
    """Yield batches of `modulation`, or of all classes if it is `None`, indefinitely.

    Each batch's band is either measured or the waveform's nominal one.
    """
    rng = np.random.default_rng(seed)
    while True:
        for name in rng.permutation([modulation] if modulation else list(MODULATIONS)).tolist():
            waveform, settings = draw_waveform(name, rng, mix), _draw_settings(name, rng)
            if is_linear(name) and rng.random() < _TRANSPARENT_FRACTION:
                waveform = replace(waveform, pulse="rrc")
                settings = replace(settings, sps=waveform.sps, rolloff=waveform.rolloff)
                settings = replace(settings, psr_db=-16, transparent=True)
            modulator = Modulator(waveform, rng)
            head = modulator.take(PERIODOGRAM_LEN)[0]
            band = waveform.band if settings.sps or rng.random() < 0.2 else measure_band(head)
            tail = modulator.take(_build_half_framing(band, settings.sps).window_len)[0]
            batch = _sample_batch(np.concatenate([head, tail]), band, settings, rng, device)
            yield LinkBatch(batch, draw_link(waveform.band, BATCH_ROW_COUNT, rng, mix))


def generate_recorded_batches(
    samples: Samples, modulation: str | None, seed: int, device: torch.device
) -> Iterator[LinkBatch]:
    """Yield batches from the recorded `samples` indefinitely, after tuning to their band."""
    rng, stream = np.random.default_rng(seed), Tuning.from_samples(samples)(samples)
    band = measure_band(stream)
    stream = np.pad(stream, (0, max(_build_half_framing(band).window_len - len(stream), 0)), "wrap")
    while True:
        batch = _sample_batch(stream, band, _draw_settings(modulation, rng), rng, device)
        yield LinkBatch(batch, draw_link(band.add_guard_band(), BATCH_ROW_COUNT, rng))
