"""The distribution of waveforms and links from which training batches are drawn."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..signals import FRAME_LEN
from ..signals.band import Band
from ..signals.channels import CHANNELS, make_torch_rng
from ..signals.filter_design import FILTERS
from ..signals.link import WINDOW_MARGIN_LEN, InterceptLink
from ..signals.modulations import (
    Modulator,
    Waveform,
    get_modulation_family,
    get_scoring_class,
)
from .field_signals import generate_field_windows

_GROUP_ROW_COUNT = 16  # frames that share a waveform and a link type
_MULTI_VARIANT_CLASSES = ("2FSK", "4FSK", "GFSK", "OOK", "OFDM")
_FIELD_SNR_DB = 3, 20, 45
_SPS_CHOICES = (2, 2, 2.25, 2.5, 3, 3, 4, 4, 4, 4, 5, 6, 8, 8, 8, 10, 12, 16)


@dataclass(frozen=True)
class SignalMix:
    """The parameters of the training distribution.

    `field_fraction` of a classifier's signals come from field_signals.py, with impairments up to
    `impairment_db` above the default range. Of the others, `paper_fraction` have the paper's
    waveform parameters. Classes in `_CONFUSABLE_CLASSES` are drawn `confusable_weight` times as
    often as the rest.
    """

    paper_fraction: float = 0.4
    snr_db: tuple[float, float, float] = (4, 18, 30)  # minimum, mode and maximum
    confusable_weight: int = 1
    field_fraction: float = 0.0
    impairment_db: float = 0.0


SIGNAL_MIXES = {
    "varied": SignalMix(paper_fraction=0.5, field_fraction=0.35),
    "paper": SignalMix(paper_fraction=1, snr_db=(10, 18, 18)),
    "strong": SignalMix(paper_fraction=0.45, snr_db=(12, 19, 26)),
    # For fine-tuning a model that has converged on the other classes.
    "close": SignalMix(
        paper_fraction=0.65, snr_db=(7, 20, 30), confusable_weight=2, field_fraction=0.3
    ),
    "impaired": SignalMix(paper_fraction=0.3, field_fraction=0.8, impairment_db=8),
}
# Classes that differ from another only in modulation order, and converge slowest.
_CONFUSABLE_CLASSES = (
    "8PSK",
    "16PSK",
    "16QAM",
    "32QAM",
    "64QAM",
    "128QAM",
    "256QAM",
    "8PAM",
    "16PAM",
)


def draw_waveform(
    modulation: str, rng: np.random.Generator, mix: SignalMix = SIGNAL_MIXES["varied"]
) -> Waveform:
    """Return the paper's waveform for `modulation`, or one with random sps, pulse and deviation."""
    if rng.random() < mix.paper_fraction:
        return Waveform(modulation)
    sps = float(rng.choice(_SPS_CHOICES))
    is_unshaped = modulation == "OOK" and rng.random() < 0.5
    pulse = "rect" if is_unshaped else str(rng.choice(["rc", "rrc", "rrc"]))
    # GMSK's deviation is fixed. For other classes, the maximum grows with `sps`.
    max_deviation = min(sps / 1.8, 2.5)
    deviation = (
        1.0 if modulation == "GMSK" else float(np.exp(rng.uniform(-0.3, np.log(max_deviation))))
    )
    return Waveform(modulation, sps, pulse, rng.uniform(0.2, 0.5), deviation)


def draw_link(
    band: Band, row_count: int, rng: np.random.Generator, mix: SignalMix = SIGNAL_MIXES["varied"]
) -> InterceptLink:
    """Return a link with a random channel, an optional random filter, and `row_count` SNRs.

    10% of the rows have an SNR of 30 to 60 dB, to cover the Shield's noise-free input.
    """
    snr_db = np.where(
        rng.random(row_count) < 0.1,
        rng.uniform(30, 60, row_count),
        rng.triangular(*mix.snr_db, row_count),
    )
    width = band.width * (rng.uniform(1, 1.2) if rng.random() < 0.8 else rng.uniform(1, 3))
    return InterceptLink(
        channel=str(rng.choice(["awgn", *CHANNELS])),
        snr_db=torch.from_numpy(snr_db).float(),
        filter=[None, None, "fft", *FILTERS][rng.integers(3 + len(FILTERS))],
        band=Band(min(np.ceil(width * 80) / 80, 1.0)),  # quantised, to reuse filter designs
    )


def _generate_group(
    name: str, length: int, rng: np.random.Generator, mix: SignalMix
) -> tuple[Tensor, InterceptLink]:
    """Return `(_GROUP_ROW_COUNT, length)` samples of one waveform of class `name`, and a link."""
    # Classes with many deployed variants use the field generators twice as often.
    has_many_variants = name in _MULTI_VARIANT_CLASSES
    if rng.random() >= mix.field_fraction * (1.6 if has_many_variants else 0.8):
        waveform = draw_waveform(name, rng, mix)
        windows = torch.from_numpy(Modulator(waveform, rng, _GROUP_ROW_COUNT).take(length))
        return windows, draw_link(waveform.band, _GROUP_ROW_COUNT, rng, mix)
    windows, band = generate_field_windows(name, rng, _GROUP_ROW_COUNT, length, mix.impairment_db)
    link = draw_link(band, _GROUP_ROW_COUNT, rng, replace(mix, snr_db=_FIELD_SNR_DB))
    # Unbalanced data shifts the spectral centroid of FSK, which biases the receiver's tuning.
    max_freq_error = (
        band.width * (0.1 if get_modulation_family(name) == "FSK" else 0.02) * rng.random()
    )
    return windows, replace(link, max_freq_error=max_freq_error)


def generate_labelled_batches(
    classes: Sequence[str],
    batch_size: int,
    seed: int,
    mix: SignalMix = SIGNAL_MIXES["varied"],
    frame_len: int = FRAME_LEN,
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield `(frames, labels)` indefinitely. Each label is an index into `classes`."""
    rng, torch_rng = np.random.default_rng(seed), make_torch_rng(seed)
    window_len = frame_len + WINDOW_MARGIN_LEN
    weights = [
        mix.confusable_weight if get_scoring_class(name) in _CONFUSABLE_CLASSES else 1
        for name in classes
    ]
    weighted_labels = np.repeat(range(len(classes)), weights).tolist()
    group_labels = weighted_labels * -(-4 * batch_size // len(weighted_labels))
    while True:
        groups = []
        for label in group_labels:
            windows, link = _generate_group(classes[label], window_len, rng, mix)
            groups.append(link(windows, frame_len, torch_rng))
        frames, labels = (
            torch.cat(groups),
            torch.tensor(group_labels).repeat_interleave(_GROUP_ROW_COUNT),
        )
        permutation = torch.randperm(len(frames), generator=torch_rng)
        for row_indices in permutation[: len(permutation) // batch_size * batch_size].split(
            batch_size
        ):
            yield frames[row_indices], labels[row_indices]
