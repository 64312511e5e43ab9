"""DC-PGD for a real link: its steps pass through a model of the link, and stay in band."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...models import DEFAULT_MODEL, SURROGATE_MODELS
from ...models.classifier import MAX_BATCH_SAMPLES, Classifier, load_inference_model
from ...signals.channels import make_torch_rng
from ...signals.power import apply_real_gain, compute_frame_energy, scale_to_energy
from ..batch import Batch
from ..constellation import Array
from ..framing import LINK_WINDOW_LEN
from ..gradients.descent import MomentumStep, run_descent
from ..gradients.window_loss import compute_window_log_odds
from ..profile import Profile
from ..settings import Settings
from .eot import LinkSampler
from .feedforward import Feedforward
from .pacing import Pacer
from .probing import RefinementProbe

# The network was trained against the shipped models, so those need few steps.
STEP_COUNT, OWN_MODEL_STEP_COUNT = 3, 48
# Under a PSR the network alone is weak, so all windows get these steps, each with a surrogate.
_UNCONDITIONAL_STEP_COUNT = 2
_SAMPLE_STEP_SIZE, _OFFSET_STEP_SIZE = 1.2, 0.4  # of the first step, over the perturbation's norm
_MIN_REFINED_ENERGY = 0.7  # relative to the feed-forward output
_MIN_DUTY_CYCLE, _GATE_LEN = 0.6, 32
# Misclassification log-odds at which a window's refinement stops, and at which the loss saturates.
EARLY_STOP_LOG_ODDS, OWN_MODEL_EARLY_STOP_LOG_ODDS, _SATURATION_LOG_ODDS = 1.5, 4.0, 6.0


class DcPgdLink(Feedforward):
    """Starts from the feed-forward output, and refines the windows that are still recognised.

    Each step passes them through a new random link to the user's model. The network's output
    transfers to held-out classifiers, which steps against one model would undo, so a window's
    refinement stops once that model misclassifies it. With a `pacer`, it takes only the steps that
    real time allows. As `auto` with a shipped model, it skips most windows of a signal that the
    steps do not help.
    """

    def __init__(
        self, settings: Settings, classifier: Classifier, pacer: Pacer | None = None
    ) -> None:
        super().__init__(settings, classifier)
        self._target, self._pacer, self._settings = classifier, pacer, settings
        is_own = settings.has_own_model
        self._step_count = settings.steps or (OWN_MODEL_STEP_COUNT if is_own else STEP_COUNT)
        self._stop_log_odds = OWN_MODEL_EARLY_STOP_LOG_ODDS if is_own else EARLY_STOP_LOG_ODDS
        names = (*SURROGATE_MODELS, DEFAULT_MODEL) if is_own else SURROGATE_MODELS
        self._surrogates = [
            load_inference_model(name, str(classifier.device)) for name in names[: self._step_count]
        ]
        self._torch_rng = make_torch_rng(settings.draw_seed())
        is_adaptive = settings.method.lower() == "auto" and not (is_own or settings.steps)
        self._probe = RefinementProbe() if is_adaptive else None

    @property
    def batch_samples(self) -> int:  # type: ignore[override]
        is_fast = self._pacer or (self._probe and self._probe.is_probing)
        return Feedforward.batch_samples if is_fast else 2 * MAX_BATCH_SAMPLES

    def select_refined_rows(self, profile: Profile, row_count: int) -> Array:
        rows = np.ones(row_count, bool)
        if self._probe:
            rows = self._probe.select_rows(
                (profile.describe_waveform(), profile.detector), row_count
            )
        return rows & (not self._pacer or self._pacer.has_time_for(int(rows.sum())))

    def _start_step(self, row_count: int) -> bool:
        return self._pacer.start_step(row_count) if self._pacer else row_count > 0

    def __call__(self, batch: Batch) -> Tensor:
        start = super().__call__(batch)
        # A short burst's window is too short for a classifier.
        if start.shape[1] < LINK_WINDOW_LEN or not self._start_step(len(start)):
            return start
        is_confined = batch.constraint.demodulation or batch.constraint.uses_null_space
        refined = self._refine_windows(batch, start if is_confined else batch.confine(start))
        if self._probe and batch.table_perturbation is not None:
            self._probe.record_result(len(start), int((refined != start).any(1).sum()))
        return refined

    def _refine_windows(self, batch: Batch, start: Tensor) -> Tensor:
        links, constraint, settings = (
            LinkSampler(batch, self._torch_rng),
            batch.constraint,
            self._settings,
        )
        names, activation_map = links.label_windows(
            self._target, settings.cam if settings.cam_weight else None
        )
        uses_offsets = constraint.demodulation is not None
        rows = torch.arange(len(start), device=start.device)

        def compute_log_odds(model: Classifier, received: Tensor) -> Tensor:
            return compute_window_log_odds(model, received, [names[row] for row in rows.tolist()])

        def select_unconverged_rows(log_odds: Tensor) -> Tensor:
            return rows[~(log_odds.detach() > self._stop_log_odds)]

        def compute_loss(perturbation: Tensor, step: int) -> Tensor | None:
            nonlocal rows
            if (step or uses_offsets) and not self._start_step(len(rows)):
                return None
            received = links.sample_link(
                (batch.frames + constraint.predict_sent(perturbation))[rows]
            )
            log_odds = compute_log_odds(self._target, received)
            surrogate = self._surrogates[step % len(self._surrogates)]
            if not uses_offsets and step < _UNCONDITIONAL_STEP_COUNT:
                return log_odds + compute_log_odds(surrogate, received)
            losses = -functional.softplus(_SATURATION_LOG_ODDS - log_odds)
            if uses_offsets:  # the surrogates must still misclassify
                losses = losses - functional.softplus(
                    _SATURATION_LOG_ODDS - compute_log_odds(surrogate, received)
                )
            rows = select_unconverged_rows(log_odds)
            return losses

        def normalise_gradient(gradient: Tensor) -> Tensor:
            if constraint.uses_null_space:
                return constraint.confine(gradient)
            return scale_to_energy(
                constraint.project_direction(gradient), compute_frame_energy(start)
            )

        def project_step(perturbation: Tensor) -> Tensor:
            if activation_map is not None:
                perturbation = apply_real_gain(
                    perturbation,
                    torch.lerp(
                        torch.ones_like(activation_map), activation_map, settings.cam_weight
                    ),
                )
            return constraint.project_step(perturbation)

        refined_rows = rows
        if uses_offsets:
            # A classifier's gradient for a window that is mostly silence is uninformative.
            rows = rows[batch.windows.compute_burst_gate(_GATE_LEN).mean(1) > _MIN_DUTY_CYCLE]
            if len(rows):
                rows = select_unconverged_rows(
                    compute_log_odds(self._target, links.sample_link((batch.frames + start)[rows]))
                )
            refined_rows = rows
        size = settings.step_size or (_OFFSET_STEP_SIZE if uses_offsets else _SAMPLE_STEP_SIZE)
        take_step = MomentumStep(normalise_gradient, self._step_count, size)
        refined = run_descent(start, self._step_count, compute_loss, take_step, project_step)
        if refined is start:  # no step was taken
            return start
        if uses_offsets:
            # A step that breaks a limit shrinks the whole perturbation, and steps after which a
            # shipped model still predicts the true class only reduce transferability.
            is_worse = (
                compute_frame_energy(refined) < _MIN_REFINED_ENERGY * compute_frame_energy(start)
            )[:, 0]
            if len(rows) and not settings.has_own_model:
                received = links.sample_link((batch.frames + refined)[rows])
                is_worse[rows] |= compute_log_odds(self._target, received) < 0
            refined = torch.where(is_worse[:, None], start, refined)
        return start.index_copy(0, refined_rows, refined[refined_rows])
