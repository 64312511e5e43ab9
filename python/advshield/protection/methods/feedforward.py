"""The one-pass method."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ...models import SHIPPED_MODELS
from ...models.classifier import Classifier
from ...models.device import get_fastest_dtype
from ...models.feedforward import FeedforwardNet, load_feedforward
from ...models.layers import create_inference_copy
from ...signals.band import Band
from ..batch import Batch
from ..constellation import Array
from ..constraints.power import PowerConstraint
from ..framing import Framing
from ..profile import Profile
from ..settings import Settings


def _load_networks(
    network: str | Path, device: torch.device, dtype: torch.dtype
) -> tuple[FeedforwardNet, nn.ModuleDict]:
    """Return the sample-domain network on `device`, and the offset networks on the CPU."""
    loaded = load_feedforward(network)
    offset_networks, loaded.moves = loaded.moves.requires_grad_(False), nn.ModuleDict()
    return create_inference_copy(loaded, device, dtype), offset_networks


_load_shipped_networks = lru_cache(maxsize=4)(_load_networks)


class Feedforward:
    """The perturbation from a trained network, which does not use declared labels.

    For a locked waveform under `max_loss_db`, the engine precomputes the outputs of
    `offset_networks` as lookup tables.
    """

    batch_samples = 1 << 19
    defaults_to_loss = True

    def __init__(self, settings: Settings, classifier: Classifier) -> None:
        load = _load_shipped_networks if settings.network in SHIPPED_MODELS else _load_networks
        device = classifier.device
        self._network, self.offset_networks = load(
            settings.network, device, get_fastest_dtype(device)
        )

    def framing(self, band: Band) -> Framing:
        return Framing.for_link(band)

    def select_refined_rows(self, profile: Profile, row_count: int) -> Array:
        """Return `(row_count,)`: whether it may improve on the tables' output for each row."""
        return np.zeros(row_count, bool)

    def __call__(self, batch: Batch) -> Tensor:
        constraint = batch.constraint
        if batch.table_perturbation is not None:
            return batch.table_perturbation
        if not isinstance(constraint, PowerConstraint):  # the file has no network for this family
            return batch.fill_budget(self._network(batch.frames))
        frames = constraint.envelope.flat_frames
        if not constraint.uses_null_space:
            return batch.fill_budget(self._network(frames))
        # The part that the receiver sees is the same as without the null space.
        hidden = self._network(frames, null_space=True)
        return constraint.confine(
            hidden if batch.budget.transparent else self._network(frames), hidden
        )
