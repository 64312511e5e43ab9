"""Grouping of a keyed carrier's equal pulses, so that a method runs on a few of each."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch

from ..signals import Samples
from .constellation import Array

_VARIANT_COUNT = 8  # independent perturbations of one pulse in a batch
_RESOLUTION = 1e-3  # relative; rows that differ by more are in different groups


class PulseGroups(NamedTuple):
    """Each row equals row `representatives[group_indices]` times its unit phasor `rotations`."""

    representatives: Array
    group_indices: Array
    rotations: Samples


@lru_cache(maxsize=4)
def _draw_projection(length: int) -> torch.Tensor:
    return torch.from_numpy(
        np.random.default_rng(0).standard_normal(2 * length, np.float32).view(np.complex64)
    )


def group_equal_rows(samples: Samples, first_index: int, rng: np.random.Generator) -> PulseGroups:
    """Group `(rows, window_len)` `samples` that differ only in phase, each group split at random.

    Rows are compared by a random projection, relative to their sample at `first_index`.
    """
    references = samples[:, first_index].astype(complex)
    is_zero = references == 0
    references[is_zero] = 1
    projections = (torch.from_numpy(samples) @ _draw_projection(samples.shape[1])).numpy()
    features = np.log([projections / references + 1e-30, np.abs(references)]) / _RESOLUTION
    variants = np.where(
        is_zero, -1 - np.arange(len(samples)), rng.integers(_VARIANT_COUNT, size=len(samples))
    )
    keys = np.c_[features[0].real, features[0].imag, features[1].real, variants].round()
    _, representatives, indices = np.unique(keys, True, True, axis=0)
    phasors = references / np.abs(references)
    rotations = phasors / phasors[representatives][indices.ravel()]
    return PulseGroups(representatives, indices.ravel(), rotations.astype(np.complex64))
