"""Expectation over transformations (EOT): each gradient is taken through another random link."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ...models.classifier import Classifier
from ...signals.band import Band
from ...signals.link import InterceptLink
from ...signals.resampling import resample_frames
from ..batch import Batch
from ..gradients.window_loss import compute_window_heat, label_windows

_MAX_OVERSAMPLING = 4  # over the working rate; above it, an eavesdropper decimates
_MAX_SHIFT = 128  # working samples by which the link may shift a window


class LinkSampler:
    """Random links from a batch to an eavesdropper.

    The eavesdropper samples at the transmitter's rate, and tunes only if the band is far from 0 Hz.
    """

    def __init__(self, batch: Batch, torch_rng: torch.Generator) -> None:
        self._batch, self._torch_rng = batch, torch_rng
        working_len, ratio = batch.frames.shape[1], batch.framing.ratio
        oversampling = min(max(ratio, 1), _MAX_OVERSAMPLING)
        self._length = round(working_len * oversampling)
        self._received_len = self._length - math.ceil(_MAX_SHIFT * oversampling)
        # A single sideband lies beside its carrier, and is received where it is.
        is_near = abs(offset := batch.carrier * ratio) < 0.75 * batch.band.width
        self._shift = round(offset * working_len) if is_near else 0
        width = batch.band.width + 2 * abs(self._shift) / working_len
        # With so few steps, noise would only blur the gradient.
        self._link = InterceptLink(
            snr_db=math.inf, band=Band(width / oversampling).add_guard_band()
        )

    def _to_receiver_rate(self, frames: Tensor) -> Tensor:
        return resample_frames(frames, self._length, shift=self._shift)

    def sample_link(self, frames: Tensor) -> Tensor:
        """Pass each of `frames`, which are shaped like `batch.frames`, through a new link."""
        return self._link(self._to_receiver_rate(frames), self._received_len, self._torch_rng)

    def label_windows(
        self, classifier: Classifier, cam: str | None
    ) -> tuple[list[str], Tensor | None]:
        """Return each window's detected, declared or predicted class, and with `cam` its map."""
        frames, detected = self._batch.frames, self._batch.waveform.name
        is_known = classifier.find_class_index(detected) is not None
        known = [detected if is_known else name for name in self._batch.modulations]
        names = label_windows(classifier, known, lambda: self._to_receiver_rate(frames))
        if not cam:
            return names, None
        heat = compute_window_heat(classifier, self._to_receiver_rate(frames), names, cam)
        return names, functional.interpolate(heat[:, None], frames.shape[1], mode="linear")[:, 0]
