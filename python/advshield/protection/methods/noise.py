"""The control: what the same budget achieves without any knowledge of a classifier."""

import numpy as np
from torch import Tensor

from ...models.classifier import Classifier
from ...signals.band import Band
from ..batch import Batch
from ..constraints.other_signals import draw_gaussian_noise
from ..framing import Framing
from ..settings import Settings


class Noise:
    """In-band Gaussian noise. It is a baseline, and hides very little."""

    batch_samples = 1 << 18

    def __init__(self, settings: Settings, classifier: Classifier) -> None:
        self._rng = np.random.default_rng(settings.draw_seed())

    def framing(self, band: Band) -> Framing:
        return Framing.for_link(band)

    def __call__(self, batch: Batch) -> Tensor:
        return batch.fill_budget(draw_gaussian_noise(self._rng, batch.frames))
