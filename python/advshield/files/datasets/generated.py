"""A synthetic data set with the paper's layout, whose frames are generated on demand."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from ...errors import InputError
from ...signals import FRAME_LEN, Samples
from ...signals.channels import CHANNELS, make_torch_rng
from ...signals.link import WINDOW_MARGIN_LEN, InterceptLink
from ...signals.modulations import (
    MODULATIONS,
    PAPER_CLASSES,
    Modulator,
    Waveform,
    get_canonical_name,
)
from .dataset import Dataset, IndexArray, split_rows

_SNRS_DB = np.arange(-20.0, 20, 2)
_FRAMES_PER_CONDITION = 300  # per combination of class, channel and SNR
_BASE_SEED = 1 << 40  # disjoint from the seeds that the shipped models were trained with


def make_synthetic_dataset(
    classes: Sequence[str] = PAPER_CLASSES, frame_len: int = FRAME_LEN, sps: float = 2
) -> Dataset:
    """Return unfiltered frames over the paper's five channels, for `classes` in `MODULATIONS`."""
    names = tuple(name for name in classes if get_canonical_name(name) in MODULATIONS)
    if not names:
        raise InputError(
            "none of the model's classes can be generated; give its data with --dataset"
        )
    frames_per_channel = len(_SNRS_DB) * _FRAMES_PER_CONDITION
    labels = np.repeat(range(len(names)), len(CHANNELS) * frames_per_channel)
    snrs_db = np.resize(np.repeat(_SNRS_DB, _FRAMES_PER_CONDITION), len(labels))

    def generate_frames(rows: IndexArray) -> Iterator[Samples]:
        for group in np.split(rows, np.flatnonzero(np.diff(rows // frames_per_channel)) + 1):
            for chunk in split_rows(group, frame_len):
                seed, waveform = _BASE_SEED + int(chunk[0]), Waveform(names[labels[chunk[0]]], sps)
                channel = list(CHANNELS)[chunk[0] // frames_per_channel % len(CHANNELS)]
                windows = Modulator(waveform, seed, len(chunk)).take(frame_len + WINDOW_MARGIN_LEN)
                link = InterceptLink(channel, torch.from_numpy(snrs_db[chunk]).float(), filter=None)
                yield link(torch.from_numpy(windows), frame_len, make_torch_rng(seed)).numpy()

    return Dataset("generated signals", names, frame_len, labels, snrs_db, generate_frames)
