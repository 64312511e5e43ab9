"""The program for the paper's methods, which perturb aligned frames in any part of the spectrum."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ...errors import ModelError
from ...models.classifier import MAX_BATCH_SAMPLES, Classifier
from ...signals.band import Band
from ...signals.filters import apply_spectral_gains, compute_filter_response
from ...signals.power import apply_real_gain, compute_frame_energy
from ..batch import Batch
from ..constraints.full_scale import clip_and_restore, clip_components
from ..constraints.loss import UNUSABLE_MODEL
from ..constraints.power import PowerConstraint
from ..cuda import CudaGraph
from ..framing import Framing
from ..gradients.gradcam import is_built_in
from ..gradients.loss import get_declared_labels
from ..settings import Settings


def compute_sign(values: Tensor) -> Tensor:
    """Return the sign of I and of Q. NaN stays NaN, so that a failed model shows."""
    components = torch.view_as_real(values)
    return torch.view_as_complex(components.sign() + 0 * components)


class Task(NamedTuple):
    """All that a method needs, as tensors with one row per frame, so that a GPU can replay it."""

    frames: Tensor  # (frames, samples)
    epsilon: Tensor  # (frames, 1): the step in I and Q of every sample that uses the whole budget
    declared: Tensor  # (frames,): labels, or -1
    envelope: Tensor  # (frames, samples): 0 outside the frame's burst
    passband: Tensor  # (frames, samples): the response of H at each FFT bin

    def apply_h(self, frames: Tensor) -> Tensor:
        """Pass `(frames, samples)` through the paper's filter H."""
        return apply_spectral_gains(frames, self.passband)


class PaperMethod:
    """A subclass implements `perturb_frames`."""

    batch_samples = MAX_BATCH_SAMPLES
    default_steps = 10
    minimum_norm = False  # whether its result may stay under the budget
    is_graph_safe = True

    def __init__(self, settings: Settings, classifier: Classifier) -> None:
        self.settings, self.classifier = settings, classifier
        self.steps = settings.steps or self.default_steps
        can_record = self.is_graph_safe and is_built_in(classifier, settings.cam)
        self._graph = CudaGraph(lambda *x: self.perturb_frames(Task(*x))) if can_record else None

    def framing(self, band: Band) -> Framing:
        return Framing.from_frame_len(self.classifier.frame_len, self.settings.sps)

    def perturb_frames(self, task: Task) -> Tensor:
        """Return a perturbation shaped like `task.frames`."""
        raise NotImplementedError

    def __call__(self, batch: Batch) -> Tensor:
        framing, weights = batch.framing, batch.constraint.envelope.weights
        frames = batch.frames[:, framing.frame]
        task = Task(
            frames,
            (batch.constraint.psr / 2).sqrt(),
            get_declared_labels(self.classifier, batch.modulations),
            torch.ones_like(frames.real) if weights is None else weights[:, framing.frame],
            compute_filter_response("fft", batch.band, framing.frame_len, frames.device).expand_as(
                frames
            ),
        )
        delta = self._graph(*task) if self._graph else self.perturb_frames(task)
        return functional.pad(delta, (framing.margin, framing.look_ahead))


def run_paper_method(method: PaperMethod, batch: Batch, peak_limit: Tensor) -> Tensor:
    """Return the method's perturbation at its budget and within the `(rows, 1)` `peak_limit`.

    It is shaped and scaled like `windows.samples`, and keeps its own spectrum.
    """
    constraint, windows, delta = batch.constraint, batch.windows, method(batch)
    assert isinstance(constraint, PowerConstraint)
    perturbation = (
        constraint.confine if constraint.uses_null_space else constraint.scale_to_budget
    )(delta)
    if method.minimum_norm:
        fraction = compute_frame_energy(delta) / compute_frame_energy(
            constraint.envelope.apply_weights(perturbation)
        )
        perturbation = apply_real_gain(perturbation, fraction.clamp_max(1).sqrt())
    if not ((power := compute_frame_energy(perturbation)).isfinite() & (power > 0)).all():
        raise ModelError(UNUSABLE_MODEL)

    def restore_budget(clipped: Tensor) -> Tensor:
        return constraint.enforce_budget(windows.apply_taper(clipped), is_clipped=True).samples

    signal, limit = windows.samples, peak_limit / windows.level
    added = constraint.to_samples(perturbation)
    added, excess = clip_and_restore(
        signal, added, limit, restore_budget, constraint.clipping_round_count
    )
    if excess is None:
        return added
    bounds = torch.view_as_real(signal).abs().maximum(limit[..., None])
    return clip_components(signal + added, bounds) - signal
