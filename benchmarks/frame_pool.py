"""A pool of labelled frames in a device's memory, from which several classifiers can train.

`advshield train` generates each batch on one core and uses it once. Here every core generates the
pool once. It takes 4 bytes per sample.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import torch
from advshield.models import store
from advshield.models.classifier import load_model, save_model
from advshield.signals import FRAME_LEN
from advshield.signals.modulations import MODULATIONS
from advshield.signals.power import scale_to_unit_power
from advshield.training.augmentation import SIGNAL_MIXES, generate_labelled_batches
from advshield.training.eavesdropper import add_classes, compute_cross_entropy
from advshield.training.loop import TrainingLoop, build_trapezoid_schedule
from torch import Tensor
from torch.utils.data import DataLoader
from tqdm import tqdm

CLASSES = tuple(MODULATIONS)
SHARD_FRAME_COUNT = 4096


@dataclass(frozen=True)
class PoolRecipe:
    """Shard `index` has the seed `base_seed + index`, and the shards cycle through `mix_names`."""

    mix_names: Sequence[str]
    base_seed: int
    frame_len: int = FRAME_LEN

    def generate_shard(self, index: int) -> tuple[Tensor, Tensor]:
        """Return `(SHARD_FRAME_COUNT, frame_len, 2)` float16 I/Q components, and their labels."""
        mix = SIGNAL_MIXES[self.mix_names[index % len(self.mix_names)]]
        batches = generate_labelled_batches(
            CLASSES, 64, self.base_seed + index, mix, self.frame_len
        )
        shard = islice(batches, SHARD_FRAME_COUNT // 64)
        frames, labels = map(torch.cat, zip(*shard, strict=True))
        return torch.view_as_real(scale_to_unit_power(frames)).half(), labels

    def generate_pool(self, shard_count: int, device: str) -> tuple[Tensor, Tensor]:
        """Return the components and labels of `shard_count` shards, concatenated on `device`."""
        shape = shard_count, SHARD_FRAME_COUNT
        components = torch.empty(*shape, self.frame_len, 2, dtype=torch.half, device=device)
        labels = torch.empty(shape, dtype=torch.long, device=device)
        shards = DataLoader(
            range(shard_count), None, num_workers=os.cpu_count(), collate_fn=self.generate_shard
        )
        for index, shard in enumerate(tqdm(shards, unit="shard", mininterval=10)):
            components[index], labels[index] = shard
        return components.flatten(0, 1), labels.flatten()


def draw_batches(
    components: Tensor, labels: Tensor, batch_size: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield `(frames, labels)` indefinitely, shuffling the pool for each epoch."""
    while True:
        for rows in torch.randperm(len(labels), device=labels.device).split(batch_size):
            yield torch.view_as_complex(components[rows].float()), labels[rows]


@dataclass(frozen=True)
class FineTuning:
    """Further training of the shipped model `name`. `command` is added to its recorded recipe."""

    name: str
    command: str
    step_count: int
    learning_rate: float

    def train_and_save(
        self, batches: Iterator[tuple[Tensor, Tensor]], device: str, output_path: Path
    ) -> None:
        """Give the model an output for each of `CLASSES`, and train it on `batches`."""
        model = add_classes(load_model(self.name), CLASSES)
        model.network.to(device)
        TrainingLoop(model.network).run_steps(
            (compute_cross_entropy(model, *batch) for batch in batches),
            self.step_count,
            build_trapezoid_schedule(self.learning_rate, self.step_count),
        )
        metadata = store.read_metadata(self.name)
        metadata["command"] += f" && {self.command}"
        save_model(output_path, model, metadata)
