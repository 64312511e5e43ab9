"""Batches from a data set's training and validation splits."""

from itertools import count

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from ..files.datasets.dataset import TRAIN, VALIDATION, Dataset, IndexArray
from ..files.datasets.frame_cache import FrameCache
from ..models.classifier import Classifier
from . import distributed
from .eavesdropper import Batches


class DataLoader:
    """Loads the frames with at least `min_snr_db`, up to `max_frame_count` for training."""

    def __init__(
        self,
        dataset: Dataset,
        classifier: Classifier,
        batch_size: int,
        min_snr_db: float,
        max_frame_count: int | None,
        seed: int,
    ) -> None:
        if dataset.frame_len != classifier.frame_len:
            raise InputError(
                f"{dataset.name} has frames of {dataset.frame_len} samples, and the model "
                f"takes {classifier.frame_len}; train a new model"
            )
        class_indices = [
            classifier.classes.index(classifier.resolve_class_name(name))
            for name in dataset.classes
        ]
        self._labels, self._seed = np.array(class_indices)[dataset.labels], seed
        self._train_rows = dataset.select_rows(TRAIN, min_snr_db, max_frame_count, seed)
        self._validation_rows = dataset.select_rows(
            VALIDATION, min_snr_db, max_frame_count and -(-max_frame_count // 4), seed
        )
        self._batch_size = min(batch_size, len(self._train_rows) // distributed.get_world_size())
        if self._batch_size < 2:
            raise InputError(f"{dataset.name} has too few frames to train on")
        self._frame_cache = FrameCache(dataset, np.union1d(self._train_rows, self._validation_rows))

    @property
    def steps_per_epoch(self) -> int:
        """The number of steps per epoch, whose frames are divided among the ranks."""
        return len(self._train_rows) // (self._batch_size * distributed.get_world_size())

    def _load_batch(self, rows: IndexArray) -> tuple[Tensor, Tensor]:
        return torch.from_numpy(self._frame_cache[rows]), torch.from_numpy(self._labels[rows])

    def iterate_batches(self, step: int) -> Batches:
        """Yield this rank's training batches indefinitely, starting at `step`.

        Each epoch's shuffle depends only on the seed and the epoch, so a resumed run repeats it.
        """
        first_epoch, skipped_step_count = divmod(step, self.steps_per_epoch)
        shape = self.steps_per_epoch, distributed.get_world_size(), self._batch_size
        for epoch in count(first_epoch):
            shuffled_rows = np.random.default_rng([self._seed, epoch]).permutation(self._train_rows)
            yield from map(
                self._load_batch,
                shuffled_rows[: np.prod(shape)].reshape(shape)[
                    skipped_step_count:, distributed.get_rank()
                ],
            )
            skipped_step_count = 0

    def iterate_validation_batches(self) -> Batches:
        """Yield this rank's shard of the validation split."""
        rows, batch_size = (
            self._validation_rows[distributed.get_rank() :: distributed.get_world_size()],
            self._batch_size,
        )
        return (
            self._load_batch(rows[start : start + batch_size])
            for start in range(0, len(rows), batch_size)
        )
