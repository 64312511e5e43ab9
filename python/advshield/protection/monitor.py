"""The monitor, which classifies an engine's output as an eavesdropper would receive it."""

import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch

from ..models import CLASSICAL_MODEL
from ..models.classifier import Classifier, load_inference_model, load_labelling_model
from ..signals import Samples
from ..signals.band import Band
from ..signals.channels import make_torch_rng
from ..signals.filters import apply_brick_wall
from ..signals.link import InterceptLink
from ..signals.modulations import get_scoring_class, is_correct_label
from ..signals.power import compute_ratio_db, compute_total_energy
from .engine import Engine
from .output_sampler import Excerpt, OutputSampler, SampledSignal

# Output frames are received, and added to a verdict, in groups. Receiving them one by one would
# take over twice as long, and testing a verdict after each would cause more false warnings.
GROUP_FRAME_COUNT = 4
_MIN_CHECK_SECONDS = 1 / 16
# A stream waits for each check, so a routine check classifies only one frame of a group, and
# another for each multiple of this in the CPU time of the preceding batch.
_BATCH_SECONDS_PER_FRAME = 0.1
# Sampling and checks get this fraction of the engine's CPU time, so the total stays under 5%. A new
# signal's first checks use a reserve of frames instead, which later groups pay back one by one.
_CPU_FRACTION, _MAX_CREDIT_SECONDS, _RESERVE_FRAME_COUNT = 0.046, 0.02, 96
_MIN_VERDICT_FRAMES, _MAX_VERDICT_FRAMES, _MAX_CLEAN_FRAMES = 8, 32, 16
_AIRTIME_PER_FINAL_FRAME = 1 << 20  # samples that take over 20 times as long as a frame
# A signal is exposed if its accuracy is so many standard errors above that of a hidden one.
_HIDDEN_ACCURACY, _STANDARD_ERROR_COUNT = 0.2, 2
_MAX_UNMEASURABLE_ACCURACY = 0.25  # on the clean signal
# The networks take perturbed 2FSK, which includes MSK, for 4FSK, while a classical classifier still
# recognises it. So with a shipped model, a frame of that class is tested against both.
_CLASSICAL_CLASS = "2FSK"
_LINK = InterceptLink(filter=None)  # each excerpt has a passband of its own


def _compute_mean(flags: deque[bool]) -> float:
    return sum(flags) / max(len(flags), 1)


@dataclass
class _FrameGroup:
    """Received frames, and the results of those that have been classified so far.

    `clean_frames` are the inputs of the first `sent_frames`. `true_class` is that of the detected
    waveform, if any.
    """

    true_class: str | None
    sent_frames: torch.Tensor
    clean_frames: torch.Tensor
    psr_db: float
    sent_matches: list[bool] = field(default_factory=list)
    clean_labels: list[str] = field(default_factory=list)


@dataclass
class Score:
    """Whether the model labelled a signal's recent frames correctly, at the output and the input.

    An undetected signal has no known class, so the label of its clean frame counts as correct.
    `clean_label` is the latest such label. `has_class` is false if no label could be correct.
    `pending_group` counts only towards `latest_accuracy` until all of it is classified.
    """

    has_class: bool = True
    sent_matches: deque[bool] = field(default_factory=lambda: deque(maxlen=_MAX_VERDICT_FRAMES))
    clean_matches: deque[bool] = field(default_factory=lambda: deque(maxlen=_MAX_CLEAN_FRAMES))
    clean_label: str = ""
    psr_db: float = -np.inf  # of the last excerpts
    checked_airtime: float = 0.0  # the signal's airtime when the last group was received
    reported_airtime: float = 0.0  # and at the last call of `take_accuracy`
    pending_group: _FrameGroup | None = None

    def add_group(self, group: _FrameGroup) -> None:
        """Add the results of a completely classified `group`."""
        labels = group.clean_labels
        self.sent_matches += group.sent_matches
        self.clean_matches += [is_correct_label(x, group.true_class or x) for x in labels]
        if labels:
            self.clean_label = get_scoring_class(max(labels, key=labels.count))
        self.psr_db, self.pending_group = group.psr_db, None

    @property
    def accuracy(self) -> float:
        """On the output."""
        return _compute_mean(self.sent_matches)

    @property
    def latest_accuracy(self) -> float:
        """On the output, including the classified frames of `pending_group`."""
        pending_matches = self.pending_group.sent_matches if self.pending_group else []
        return _compute_mean(deque([*self.sent_matches, *pending_matches], _MAX_VERDICT_FRAMES))

    @property
    def is_exposed(self) -> bool:
        """Whether `accuracy` is significantly above `_HIDDEN_ACCURACY`."""
        if (count := len(self.sent_matches)) < GROUP_FRAME_COUNT:
            return False
        standard_error = (_HIDDEN_ACCURACY * (1 - _HIDDEN_ACCURACY) / count) ** 0.5
        return self.accuracy > _HIDDEN_ACCURACY + _STANDARD_ERROR_COUNT * standard_error

    @property
    def is_measurable(self) -> bool:
        """Whether the model recognises the signal at all, so that a low `accuracy` is a result."""
        return max(self.accuracy, _compute_mean(self.clean_matches)) > _MAX_UNMEASURABLE_ACCURACY

    @property
    def needs_clean_frames(self) -> bool:
        """Whether it is still in doubt that the model recognises the signal."""
        is_unproven = len(self.clean_matches) < GROUP_FRAME_COUNT
        return is_unproven or (max(self.accuracy, _compute_mean(self.clean_matches)) <= 0.5)

    @property
    def is_settled(self) -> bool:
        """Whether there are enough frames for a verdict."""
        if (count := len(self.sent_matches)) < _MIN_VERDICT_FRAMES:
            return False
        if self.is_exposed or count == _MAX_VERDICT_FRAMES or not self.has_class:
            return True
        is_clean_known = not self.needs_clean_frames or len(self.clean_matches) == _MAX_CLEAN_FRAMES
        return is_clean_known and self.accuracy <= _HIDDEN_ACCURACY / 2


class Verdict(NamedTuple):
    """A signal that is exposed or not measurable. `carrier_index` is `None` for one carrier.

    `airtime_fraction` is of its carrier's airtime; until the final checks, since the signal began.
    """

    signal: SampledSignal
    score: Score
    carrier_index: int | None
    airtime_fraction: float


def _load_live_classifier(engine: Engine) -> Classifier:
    """Return `engine`'s model, in int8 if supported, which shortens a check by a third."""
    settings = engine.settings
    if settings.has_own_model:  # it has no int8 form, and its file is already loaded
        return engine.classifier
    return load_labelling_model(settings.model, settings.device)


@torch.no_grad()
def _predict_labels(classifier: Classifier, frames: torch.Tensor) -> list[str]:
    """Return `classifier.names(frames)` for received frames, which need no peak scaling."""
    indices = classifier.compute_logits(frames.to(classifier.device)).argmax(1)
    return [classifier.classes[index] for index in indices.tolist()]


def warm_up_monitor(engine: Engine) -> None:
    """Run the usual batch sizes of a stream's checks once, so that none waits for its kernels."""
    classifier = _load_live_classifier(engine)
    for frame_count in (1, 2, GROUP_FRAME_COUNT, 2 * GROUP_FRAME_COUNT):
        classifier.names(np.ones((frame_count, classifier.frame_len), np.complex64))


class Monitor:
    """Scores `engine`'s own model on excerpts of its output, at the studies' SNR of 18 dB.

    Create it before the first push. A stream calls `run_due_check` after each batch, and any user
    calls `run_final_checks` at the end. Nothing is classified in between, and the output does not
    depend on it. With `is_live`, construction takes up to 0.3 s longer, and checks are faster.
    """

    def __init__(self, engine: Engine, is_live: bool = False) -> None:
        self._classifier = _load_live_classifier(engine) if is_live else engine.classifier
        self._samplers, self._has_own_model = engine.start_sampling(), engine.settings.has_own_model
        self._scores: WeakKeyDictionary[SampledSignal, Score] = WeakKeyDictionary()
        self._group_count, self._is_finished = 0, False
        self._reserve_frame_count = _RESERVE_FRAME_COUNT
        self._credit_seconds = self._reserve_debt_seconds = 0.0
        self._next_check_time, self._cpu_seconds = 0.0, time.thread_time()

    def _iterate_scores(self) -> Iterator[tuple[OutputSampler, SampledSignal, Score]]:
        for sampler in self._samplers:
            for signal in sampler.signals.values():
                if (score := self._scores.get(signal)) is None:
                    score = self._scores[signal] = Score()
                yield sampler, signal, score

    def run_due_check(self) -> bool:
        """Run a check if one is due, and return whether the verdicts may have changed.

        The calling thread's CPU time since the last call counts as the engine's.
        """
        self._is_finished, start_seconds = False, time.thread_time()
        # The difference is negative after a restart, in a new thread.
        batch_seconds = max(start_seconds - self._cpu_seconds, 0)
        credit_seconds = _CPU_FRACTION * batch_seconds
        for sampler in self._samplers:
            credit_seconds, sampler.cpu_seconds = credit_seconds - sampler.cpu_seconds, 0.0
        self._credit_seconds = min(self._credit_seconds + credit_seconds, _MAX_CREDIT_SECONDS)
        if not (selected := self._select_signal()):
            self._cpu_seconds = time.thread_time()
            self._credit_seconds -= self._cpu_seconds - start_seconds
            return False
        sampler, signal, score = selected
        uses_reserve = self._reserve_frame_count > 0 and not score.is_settled
        airtime = signal.airtime - score.checked_airtime
        is_new_group = not score.pending_group
        if is_new_group:
            self._receive_group(sampler, signal, score, GROUP_FRAME_COUNT)
        routine_frame_count = 1 + int(batch_seconds / _BATCH_SECONDS_PER_FRAME)
        frame_count = self._run_check(
            score, GROUP_FRAME_COUNT if uses_reserve else routine_frame_count
        )
        if is_new_group and score.is_settled:  # about twice the excerpts that the next group needs
            signal.excerpts, signal.stride = [], airtime / (2 * GROUP_FRAME_COUNT)
        self._cpu_seconds = time.thread_time()
        check_seconds = self._cpu_seconds - start_seconds
        if uses_reserve:
            self._reserve_frame_count -= frame_count
            self._reserve_debt_seconds += check_seconds
        else:
            self._credit_seconds -= check_seconds
            self._next_check_time = time.monotonic() + _MIN_CHECK_SECONDS
            if is_new_group:
                self._repay_reserve_frame()
        return not score.pending_group

    def _repay_reserve_frame(self) -> None:
        """Add a frame to the reserve unless it is full, and charge its cost to the credit."""
        if missing_count := _RESERVE_FRAME_COUNT - self._reserve_frame_count:
            frame_seconds = self._reserve_debt_seconds / missing_count
            self._reserve_frame_count += 1
            self._reserve_debt_seconds -= frame_seconds
            self._credit_seconds -= frame_seconds

    def _select_signal(self) -> tuple[OutputSampler, SampledSignal, Score] | None:
        """Return the signal to check now, or `None` if no check is due.

        The priority is: no verdict yet, then a pending group, then the most unchecked airtime.
        """
        is_routine_due = self._credit_seconds > 0 and time.monotonic() >= self._next_check_time
        selected, highest_priority = None, (False, False, -np.inf)
        for sampler, signal, score in self._iterate_scores():
            has_group, is_new = bool(score.pending_group), not score.is_settled
            has_frames = has_group or len(signal.excerpts) >= GROUP_FRAME_COUNT
            is_due = is_routine_due or (is_new and self._reserve_frame_count > 0)
            priority = is_new, has_group, signal.airtime - score.checked_airtime
            if has_frames and is_due and priority > highest_priority:
                selected, highest_priority = (sampler, signal, score), priority
        return selected

    def run_final_checks(self) -> None:
        """Classify the excerpts that each signal's verdict needs, and more of a long signal."""
        self._is_finished = True
        for sampler, signal, score in self._iterate_scores():
            if score.pending_group:
                self._run_check(score, GROUP_FRAME_COUNT)
            unchecked_airtime = signal.airtime - score.checked_airtime
            count = min(int(unchecked_airtime / _AIRTIME_PER_FINAL_FRAME), _MAX_VERDICT_FRAMES)
            while signal.excerpts and not (score.is_settled and len(score.sent_matches) >= count):
                self._receive_group(sampler, signal, score, _MIN_VERDICT_FRAMES)
                self._run_check(score, _MIN_VERDICT_FRAMES)

    def _receive_group(
        self, sampler: OutputSampler, signal: SampledSignal, score: Score, frame_count: int
    ) -> None:
        """Convert up to `frame_count` excerpts of `signal` into `score.pending_group`."""
        excerpts, name = signal.take_excerpts(frame_count), signal.waveform.name
        clean_count = len(excerpts) if not name or score.needs_clean_frames else 0
        if name and not score.clean_matches:
            clean_count = min(clean_count, GROUP_FRAME_COUNT)
        if name and not score.sent_matches:
            score.has_class = any(is_correct_label(x, name) for x in self._classifier.classes)
        frames = self._receive_frames(sampler, excerpts, clean_count)
        samples = np.concatenate([excerpt.samples for excerpt in excerpts], 1)
        clean, sent = np.where(np.isfinite(samples), samples, 0)  # a Symbol Shield passes NaN on
        psr_db = compute_ratio_db(*map(compute_total_energy, (sent - clean, clean)))
        score.pending_group = _FrameGroup(
            name, frames[: len(excerpts)], frames[len(excerpts) :], psr_db
        )
        score.checked_airtime = signal.airtime

    def _run_check(self, score: Score, max_frame_count: int) -> int:
        """Classify up to `max_frame_count` outputs of `score.pending_group`, and their inputs.

        Return the total number of frames classified.
        """
        group = score.pending_group
        assert group
        rows = slice(len(group.sent_matches), len(group.sent_matches) + max_frame_count)
        sent_frames, name = group.sent_frames[rows], group.true_class
        labels = self._classify_frames(torch.cat([sent_frames, group.clean_frames[rows]]), name)
        sent_labels, clean_labels = labels[: len(sent_frames)], labels[len(sent_frames) :]
        truths = [name] * len(sent_labels) if name else clean_labels
        group.sent_matches += map(is_correct_label, sent_labels, truths)
        group.clean_labels += clean_labels
        if len(group.sent_matches) == len(group.sent_frames):
            score.add_group(group)
        return len(labels)

    def _receive_frames(
        self, sampler: OutputSampler, excerpts: list[Excerpt], clean_count: int
    ) -> torch.Tensor:
        """Return a received frame of each output, and then of the first `clean_count` inputs."""
        windows: list[Samples] = []
        bands: list[Band] = []
        for _, run in groupby(excerpts, lambda excerpt: excerpt.tuning_key):
            run_windows, band = sampler.downconvert_excerpts(list(run), len(windows) < clean_count)
            windows += list(run_windows)
            bands += [band] * len(run_windows)
        self._group_count += 1
        frames: list[torch.Tensor] = []
        # With a clean row for each output, both get the same timing and noise from one seed.
        for rows in filter(None, ([x[-1] for x in windows], [x[0] for x in windows[:clean_count]])):
            torch_rng = make_torch_rng(self._group_count)
            received = _LINK(
                torch.from_numpy(np.stack(rows)), self._classifier.frame_len, torch_rng
            )
            if len(set(bands)) == 1:
                frames.append(apply_brick_wall(received, bands[0]))
            else:
                frames += map(apply_brick_wall, received.split(1), bands)
        return torch.cat(frames)

    def _classify_frames(self, frames: torch.Tensor, true_class: str | None) -> list[str]:
        labels = _predict_labels(self._classifier, frames)
        if true_class != _CLASSICAL_CLASS or self._has_own_model:
            return labels
        classical = load_inference_model(CLASSICAL_MODEL, str(self._classifier.device))
        return [
            other if is_correct_label(other, true_class) else label
            for label, other in zip(labels, _predict_labels(classical, frames), strict=True)
        ]

    @property
    def has_accuracy(self) -> bool:
        """Whether any signal has been measured."""
        return any(score.is_measurable for score in self._scores.values())

    def take_accuracy(self) -> float | None:
        """Return the accuracy on the output since the last call, weighted by airtime.

        It is `None` unless most of that airtime belongs to signals that are measurable.
        """
        total_airtime = measured_airtime = correct_airtime = 0.0
        for _, signal, score in self._iterate_scores():
            airtime = signal.airtime - score.reported_airtime
            score.reported_airtime = signal.airtime
            total_airtime += airtime
            if score.is_measurable:
                measured_airtime += airtime
                correct_airtime += airtime * score.latest_accuracy
        return correct_airtime / measured_airtime if measured_airtime > total_airtime / 2 else None

    def list_verdicts(self) -> list[Verdict]:
        """Return the signals that are exposed, and those that the model does not recognise."""
        verdicts = []
        for sampler, signal, score in self._iterate_scores():
            is_complete = score.is_settled or (
                self._is_finished and len(score.sent_matches) >= GROUP_FRAME_COUNT
            )
            if score.is_exposed or (is_complete and not score.is_measurable):
                index = self._samplers.index(sampler) if len(self._samplers) > 1 else None
                airtime = sampler.airtime - (0 if self._is_finished else signal.earlier_airtime)
                verdicts.append(Verdict(signal, score, index, signal.airtime / airtime))
        return verdicts
