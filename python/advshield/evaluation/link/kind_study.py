"""Measurement of one kind of segment: its excerpts are shielded, intercepted and classified."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...models import CLASSICAL_MODEL
from ...models.classifier import Classifier
from ...protection.advice import list_contradictions
from ...protection.engine import Engine
from ...protection.meter import Totals
from ...protection.modems.linear import LinearProfile
from ...protection.profile import Profile
from ...protection.profile_file import to_document
from ...protection.settings import Settings
from ...signals import FRAME_LEN, Samples
from ...signals.channels import make_torch_rng
from ...signals.front_end import ReceivedBurst
from ...signals.link import InterceptLink
from ...signals.modulations import get_canonical_name
from ..accuracy import match_labels
from ..scores import compare_accuracies, find_majority_label
from ..transmissions import Transmission
from .excerpt_cutter import EXCERPT_FRAME_COUNT
from .excerpt_reader import shift_burst
from .segment_kinds import POINT_SUBSET, SECOND_CARRIER, SegmentKind
from .study import Row, StudyCase
from .verdicts import NOT_HIDDEN, PARTLY_HIDDEN, decide_kind_verdict

MIN_FRAME_COUNT = 32  # classified per kind; few samples are reused at other offsets
_MAX_EMPTY_EXCERPT_COUNT = 3  # then the bursts count as too short to classify
_MAX_GAIN_RATIO = 3.0  # between the constellations of one link


@dataclass(frozen=True)
class Eavesdroppers:
    """The classifiers by name. Only those in `held_out` decide a verdict."""

    models: Mapping[str, Classifier]
    held_out: Sequence[str]


@dataclass(frozen=True)
class Trial:
    """One kind's excerpts under one set of `settings`.

    `accuracies` and the shielded `labels` are by eavesdropper, and empty if no burst is long enough
    to classify. `totals` covers the excerpts only.
    """

    settings: Settings
    verdict: str
    accuracies: dict[str, Row]
    labels: dict[str, list[str]]
    totals: Totals
    shielded: Samples


def _join_excerpts(kind: SegmentKind, frame_count: int) -> Transmission:
    """Return excerpts of `kind` with about `frame_count` frames, separated by silence."""
    parts, bursts, offset = list[Samples](), list[ReceivedBurst](), 0
    for excerpt in kind.excerpts:
        # The context is shielded but not classified, since the Shield skips symbols that are cut.
        (lead_len, tail_len), reader = excerpt.context_lens, kind.reader
        samples = reader.read_samples(excerpt.start - lead_len, excerpt.stop + tail_len)
        found = reader.find_bursts(samples[lead_len : len(samples) - tail_len])
        bursts += [shift_burst(burst, offset + lead_len) for burst in found]
        parts.append(np.pad(samples, (0, FRAME_LEN)))
        offset += len(parts[-1])
        frames_found = Transmission(samples, bursts).frame_count
        is_futile = not bursts and len(parts) >= _MAX_EMPTY_EXCERPT_COUNT
        if is_futile or frames_found > frame_count - EXCERPT_FRAME_COUNT / 2:
            break
    return Transmission(np.concatenate(parts), bursts)


def _build_pinned_profile(kind: SegmentKind) -> dict[str, Any]:
    """Return the profile document of `kind`, with the kind's own constellation first.

    The tracker also keeps those of adjacent segments. They are left out if their level differs, or
    if an excerpt of a single carrier could be acquired as a subset of one that it does not use.
    """
    profile, waveform = kind.profile, kind.waveform
    assert profile
    assert isinstance(waveform, Profile)
    entries, own_entries = profile.get_constellations(), waveform.get_constellations()[:1]
    if len(entries) < 2:
        return to_document(profile)
    own = next((e for e in entries if e.constellation == own_entries[0].constellation), entries[0])
    others = [
        entry
        for entry in entries
        if entry is not own and 1 / _MAX_GAIN_RATIO < abs(entry.gain / own.gain) < _MAX_GAIN_RATIO
    ]
    if isinstance(profile, LinearProfile):
        used = {
            each.constellations[0].constellation
            for excerpt in kind.excerpts
            for each in excerpt.airtime_by_waveform
            if isinstance(each, LinearProfile)
        }
        max_point_count = max(map(len, used | {own.constellation}))
        others = [entry for entry in others if len(entry.constellation) <= max_point_count]
    changes: dict[str, Any] = {"constellations": (own, *others)}
    return to_document(replace(profile, **changes))


class KindStudy:
    """Measures excerpts of `kind` that hold about `frame_count` frames.

    `settings` are the kind's with the budget resolved. `true_label` is the class that counts as
    correct, and `label_source` is "read", "declared" or "model-labelled".
    """

    def __init__(self, kind: SegmentKind, eavesdroppers: Eavesdroppers, frame_count: int) -> None:
        self.kind, self._eavesdroppers = kind, eavesdroppers
        self.clean = _join_excerpts(kind, frame_count)
        self._frame_count = max(frame_count, MIN_FRAME_COUNT)
        engine = Engine(kind.settings)
        self.budget, self.is_stated = engine.budget, engine.is_stated
        self.contradictions = list_contradictions(self.budget, kind.waveform, engine.modulation)
        self.settings = replace(
            kind.settings,
            max_loss_db=self.budget.max_loss_db,
            psr_db=self.budget.psr_db,
            seed=kind.settings.repeatable_seed,
        )
        self._clean_labels = self._classify_samples(self.clean.samples, list(eavesdroppers.models))
        self.true_label, self.label_source = self._infer_true_label(engine.modulation)
        self._frame_labels: str | list[str] = self.true_label
        if self.label_source == "model-labelled":  # undetected airtime may hold several signals
            self._frame_labels = self._vote_on_frames()
            self.true_label = find_majority_label(self._frame_labels or ["unknown"])

    def is_ignored(self, setting_name: str) -> bool:
        """Return whether the waveform contradicts the hint `setting_name`."""
        return any(note.startswith(f"ignoring {setting_name} ") for note in self.contradictions)

    def _infer_true_label(self, declared: str | None) -> tuple[str, str]:
        waveform = self.kind.waveform
        if POINT_SUBSET in self.kind.conditions:  # it may be a sparser modulation, or idle
            return "", "model-labelled"
        if declared and not self.is_ignored("modulation"):
            return declared, "declared"
        # A staggered or rotating constellation has a class of its own, in some classifiers.
        for name in filter(None, (waveform.to_report()["modulation"], waveform.name)):
            models = (self._eavesdroppers.models[key] for key in self._eavesdroppers.held_out)
            if any(model.find_class_index(name) is not None for model in models):
                return get_canonical_name(name), "read"
        return "", "model-labelled"

    def _vote_on_frames(self) -> list[str]:
        """Return the neural classifiers' majority label for each clean frame."""
        votes = [labels for name, labels in self._clean_labels.items() if name != CLASSICAL_MODEL]
        return [find_majority_label(labels) for labels in zip(*votes, strict=True)]

    def _classify_samples(self, samples: Samples, names: Sequence[str]) -> dict[str, list[str]]:
        """Return each model's labels. Every call uses the same frame offsets and noise."""
        if not self.clean.bursts:
            return {}
        transmission, link = (
            replace(self.clean, samples=samples),
            InterceptLink(snr_db=StudyCase.snr_db),
        )
        models = {name: self._eavesdroppers.models[name] for name in names}
        frames_by_len = {
            frame_len: transmission.intercept_frames(
                link, self._frame_count, frame_len, make_torch_rng(self.settings.repeatable_seed)
            )
            for frame_len in {model.frame_len for model in models.values()}
        }
        return {name: model.names(frames_by_len[model.frame_len]) for name, model in models.items()}

    def _pin_profile(self, settings: Settings) -> Settings:
        """State the surveyed profile, since an excerpt may be too short to estimate it again."""
        if not self.kind.profile:
            return settings
        hints: dict[str, Any] = {
            name: None
            for name in ("sps", "rolloff")
            if self.is_ignored(name) and not settings.transparent
        }
        return replace(settings, profile=_build_pinned_profile(self.kind), modulation=None, **hints)

    def run_trial(self, *, held_out_only: bool = False, **changes: Any) -> Trial:
        """Shield the excerpts with `changes` to the settings, and score the eavesdroppers."""
        settings, held_out = replace(self.settings, **changes), self._eavesdroppers.held_out
        # `real_time` keeps a cut symbol from raising a disguise's refusal for the whole excerpt.
        engine = Engine(self._pin_profile(settings), real_time=bool(settings.disguise))
        shielded, totals = engine.shield(self.clean.samples), engine.meter.totals
        if not self.kind.profile and totals.undetected_fraction < 0.5 and not settings.psr_db:
            # The Shield detects these excerpts only in isolation; in the recording it does not.
            shielded, totals = self.clean.samples, Totals(totals.airtime, totals.airtime)
        names = held_out if held_out_only else list(self._eavesdroppers.models)
        labels = self._classify_samples(shielded, names)
        accuracies = {
            name: compare_accuracies(
                match_labels(self._clean_labels[name], self._frame_labels).tolist(),
                match_labels(shielded_labels, self._frame_labels).tolist(),
            )
            or {}
            for name, shielded_labels in labels.items()
        }
        verdict = decide_kind_verdict(accuracies, held_out)
        if verdict != NOT_HIDDEN and SECOND_CARRIER in self.kind.conditions:
            verdict = PARTLY_HIDDEN  # an eavesdropper can tune to the other carrier
        return Trial(settings, verdict, accuracies, labels, totals, shielded)
