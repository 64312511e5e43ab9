"""The test signals of the link study and the demo, and their interception by an eavesdropper."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from ..files.datasets.dataset import TEST, Dataset
from ..files.excerpts import make_no_signal_error
from ..protection.engine import Engine
from ..protection.settings import Settings
from ..signals import FRAME_LEN, Samples
from ..signals.band import Band
from ..signals.front_end import ReceivedBurst, find_bursts
from ..signals.link import WINDOW_MARGIN_LEN, InterceptLink
from ..signals.modulations import Modulator, Waveform
from ..signals.power import scale_to_unit_peak, scale_to_unit_power
from ..signals.tuning import Tuning

AMPLITUDE = 0.15  # RMS: every waveform's peaks stay within full scale
_ACQUISITION_SAMPLES = 16 * FRAME_LEN  # enough for an engine to detect the waveform
# The last intercepted frame's perturbation depends on this many later samples.
_TAIL_SAMPLES = 2 * FRAME_LEN


def _count_frames(burst: ReceivedBurst) -> int:
    return max((burst.stop - burst.start) // (burst.tuning.decimation * FRAME_LEN), 1)


@dataclass(frozen=True, eq=False)
class Transmission:
    """A sample stream, the bursts that an eavesdropper detects in it, and its modulation."""

    samples: Samples
    bursts: Sequence[ReceivedBurst]
    modulation: str | None = None

    @classmethod
    def from_waveform(
        cls, waveform: Waveform, frame_count: int, rng: np.random.Generator
    ) -> "Transmission":
        """Modulate `frame_count` frames of random data. The eavesdropper knows the band."""
        samples = Modulator(waveform, rng).take(frame_count * FRAME_LEN + WINDOW_MARGIN_LEN)[0]
        burst = ReceivedBurst(0, len(samples), Tuning.from_band(waveform.band))
        return cls(samples * np.float32(AMPLITUDE), [burst], waveform.modulation)

    @classmethod
    def from_samples(cls, samples: Samples, modulation: str | None) -> "Transmission":
        """Wrap one continuous signal. The eavesdropper estimates the band."""
        return cls(
            samples, [ReceivedBurst(0, len(samples), Tuning.from_samples(samples))], modulation
        )

    @classmethod
    def from_recording(
        cls, samples: Samples, modulation: str | None, band: Band | None, frame_count: int
    ) -> "Transmission":
        """Wrap a user's recording with its gaps, cut after the burst that reaches `frame_count`."""
        if not (bursts := find_bursts(samples, band=band)):
            raise make_no_signal_error("the input")
        cumulative_frames = np.cumsum([_count_frames(burst) for burst in bursts])
        stop = bursts[min(int(cumulative_frames.searchsorted(frame_count)), len(bursts) - 1)].stop
        kept_bursts = [burst for burst in bursts if burst.stop <= stop]
        return cls(
            samples[: stop + _TAIL_SAMPLES * kept_bursts[-1].tuning.decimation],
            kept_bursts,
            modulation,
        )

    @property
    def frame_count(self) -> int:
        """The approximate number of non-overlapping frames in the bursts."""
        return sum(map(_count_frames, self.bursts))

    def apply_shield(self, settings: Settings, packet_len: int | None = None) -> "Transmission":
        """Return a copy shielded by a new engine, whose only prior knowledge is `settings`.

        With `packet_len`, every `packet_len` samples are a separate burst, and the engine has
        already acquired the waveform.
        """
        engine = Engine(settings)
        if packet_len is None:
            return replace(self, samples=engine.shield(self.samples))
        engine.shield(self.samples[-_ACQUISITION_SAMPLES:])
        packets = np.split(self.samples, range(packet_len, len(self.samples), packet_len))
        return replace(self, samples=np.concatenate([engine.shield(packet) for packet in packets]))

    def intercept_frames(
        self, link: InterceptLink, frame_count: int, frame_len: int, torch_rng: torch.Generator
    ) -> Tensor:
        """Return `(frame_count, frame_len)` frames as received through `link`.

        Sampling is stratified: one frame starts at a random position in each of `frame_count` equal
        parts of the bursts.
        """
        window_len, frames = frame_len + WINDOW_MARGIN_LEN, []
        edges = np.cumsum([0, *map(_count_frames, self.bursts)]) / self.frame_count
        positions = (
            torch.arange(frame_count) + torch.rand(frame_count, generator=torch_rng).double()
        ) / frame_count
        for burst, (low, high) in zip(self.bursts, pairwise(edges), strict=True):
            burst_positions = (positions[(low <= positions) & (positions < high)] - low) / (
                high - low
            )
            if len(burst_positions):
                windows = torch.from_numpy(burst.extract_baseband(self.samples, window_len))
                windows = windows.unfold(0, window_len, 1)
                burst_link = replace(link, band=burst.tuning.output_band)
                starts = (burst_positions * len(windows)).long()
                frames.append(burst_link(windows[starts], frame_len, torch_rng))
        return torch.cat(frames)


def load_transmissions(dataset: Dataset, frame_count: int) -> list[Transmission]:
    """Return one transmission per class: its highest-SNR test frames, concatenated.

    Each has about `frame_count` × `FRAME_LEN` samples.
    """
    rows, max_row_count = (
        dataset.select_rows(TEST),
        -(-frame_count * FRAME_LEN // dataset.frame_len),
    )
    rows = rows[np.argsort(-dataset.snrs_db[rows], kind="stable")]
    labels = np.unique(dataset.labels[rows])
    rows = np.sort(
        np.concatenate([rows[dataset.labels[rows] == label][:max_row_count] for label in labels])
    )
    samples = torch.from_numpy(np.concatenate(list(dataset.iterate_frames(rows))))
    normalised = scale_to_unit_power(scale_to_unit_peak(samples)[0]).numpy() * np.float32(AMPLITUDE)
    return [
        Transmission.from_samples(
            normalised[dataset.labels[rows] == label].ravel(), dataset.classes[label]
        )
        for label in labels
    ]


def generate_transmissions(
    names: Sequence[str], frame_count: int, seed: int, sps: float = 2, pulse: str = "rc"
) -> list[Transmission]:
    """Return one transmission of `frame_count` frames for each modulation in `names`."""
    rng = np.random.default_rng(seed)
    return [
        Transmission.from_waveform(Waveform(name, sps, pulse), frame_count, rng) for name in names
    ]
