"""`advise`: whether the Shield hides a user's recording, from which classifiers, at what cost."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...errors import InputError
from ...files.encodings import Encoding
from ...files.recording import Recording
from ...models import CLASSICAL_MODEL, HELD_OUT_MODELS
from ...models.classifier import Classifier, load_inference_model
from ...protection.advice import describe_disguise, list_shortfalls
from ...protection.carriers import MAX_CARRIER_COUNT, estimate_carriers
from ...protection.engine import Engine
from ...protection.modems.linear import LinearProfile
from ...protection.profile_file import FORMAT_VERSION, load_stated_profile, to_document
from ...protection.recordings import ShieldedRecording
from ...protection.settings import LOSS_RANGE_DB, Settings
from ...signals import Samples
from ...signals.modulations import MODULATIONS, Waveform, get_canonical_name
from ..costs import measure_peak_growth_db
from ..labels import is_measurable
from ..receiver import UserLink
from ..scores import find_majority_label
from .advice_text import Advice, describe_exposures
from .informed import measure_informed_detection
from .kind_study import Eavesdroppers, Trial
from .recording_study import KindResult, RecordingStudy, study_recording
from .remedies import find_disguise, get_loss_method, get_screening_method, run_loss_trial
from .segment_kinds import SECOND_CARRIER, SegmentKind
from .study import Row, StudyCase
from .verdicts import HIDDEN, is_made_right

# A disguise needs more groups, to show that the informed eavesdropper is at chance level.
_INFORMED_GROUPS, _DISGUISE_GROUPS = 24, 144
_CARRIER_SAMPLE_COUNT = 1 << 18
_NOISE_LOSS_STEP = 3  # the figure has a noise control for every third loss of the sweep


def _load_eavesdroppers(settings: Settings, extras: Mapping[str, Classifier]) -> Eavesdroppers:
    attacked_name = settings.model if isinstance(settings.model, str) else "your model"
    names = [name for name in HELD_OUT_MODELS if name != attacked_name]
    held_out = {name: load_inference_model(name, settings.device) for name in names} | dict(extras)
    models = {attacked_name: load_inference_model(settings.model, settings.device), **held_out}
    models.setdefault(CLASSICAL_MODEL, load_inference_model(CLASSICAL_MODEL, settings.device))
    return Eavesdroppers(models, list(held_out))


def _check_disguise(recording: Recording, settings: Settings) -> list[str]:
    """Disguise all of `recording`, so that a refusal raises `InputError`. Return its notes."""
    if not settings.disguise:
        return []
    deque(ShieldedRecording(recording, engine := Engine(settings), Encoding()), maxlen=0)
    note = describe_disguise(engine.disguiser.nestings.values(), engine.main_waveform)
    return [note] if note else []


def _measure_accuracies(result: KindResult) -> dict[str, list[float]]:
    """Return each eavesdropper's clean and shielded accuracy, and that with equal-budget noise."""
    study, trial = result.study, result.trial
    if trial.settings.disguise:
        loss_db = float(np.clip(trial.totals.loss_db or 0, *LOSS_RANGE_DB))
        control = run_loss_trial(study, "noise", loss_db)
    else:
        control = study.run_trial(method="noise")
    return {
        name: [accuracy["clean"], accuracy["shielded"], control.accuracies[name]["shielded"]]
        for name, accuracy in trial.accuracies.items()
    }


def _report_eavesdroppers(
    accuracies: Mapping[str, Sequence[float]], held_out: Sequence[str]
) -> dict[str, Row]:
    return {
        name: {
            "unseen": name in held_out,
            "off": clean,
            "on": shielded,
            "noise": noise,
            "kept": shielded / clean if is_measurable(clean) else None,
            "made_right": is_made_right(clean, shielded),
        }
        for name, (clean, shielded, noise) in accuracies.items()
    }


def _report_segments(study: RecordingStudy, held_out: Sequence[str]) -> list[Row]:
    """Return the report of each kind of segment. Fields that were not measured are `None`."""

    def report_kind(kind: SegmentKind) -> Row:
        result = study.results.get(kind)
        remedies = result and result.remedies
        return {
            "waveform": kind.waveform.to_report(),
            "conditions": list(kind.conditions),
            "share": kind.airtime / study.survey.airtime,
            "ranges": kind.ranges,
            "verdict": study.get_verdict(kind),
            "truth": result and result.study.true_label,
            "truth_is": result and result.study.label_source,
            "eavesdroppers": result
            and _report_eavesdroppers(_measure_accuracies(result), held_out),
            "loss_db": result and result.trial.totals.loss_db,
            "least_max_loss_db": remedies and remedies.least_max_loss_db,
            "hidden_with": remedies and remedies.receiver_options,
        }

    return list(map(report_kind, study.survey.kinds))


def _pool_eavesdroppers(segments: Sequence[Row], held_out: Sequence[str]) -> dict[str, Row]:
    """Return the eavesdroppers' report for the measured `segments`, weighted by their shares."""
    measured = [segment for segment in segments if segment["eavesdroppers"]]
    accuracies = {
        name: np.average(
            [[s["eavesdroppers"][name][key] for key in ("off", "on", "noise")] for s in measured],
            axis=0,
            weights=[segment["share"] for segment in measured],
        ).tolist()
        for name in (measured[0]["eavesdroppers"] if measured else ())
    }
    return _report_eavesdroppers(accuracies, held_out)


def _measure_informed_eavesdropper(result: KindResult) -> Row | None:
    """Return the informed eavesdropper's row, for random data on the kind's waveform.

    It supports only linear modulations, so the result is `None` for others.
    """
    detected, settings = result.study.kind.waveform, result.trial.settings
    labels = [find_majority_label(labels) for labels in result.trial.labels.values()]
    if not (labels and isinstance(detected, LinearProfile) and detected.name in MODULATIONS):
        return None
    if (
        cover := get_canonical_name(settings.disguise or find_majority_label(labels))
    ) == detected.name:
        return None
    waveform = Waveform(
        detected.name, 2, "rc" if detected.pulse == "rc" else "rrc", detected.pulse_shape.shape
    )
    return measure_informed_detection(
        waveform,
        cover,
        replace(settings, method=get_screening_method(settings.method)),
        StudyCase.snr_db,
        _DISGUISE_GROUPS if settings.disguise else _INFORMED_GROUPS,
        settings.repeatable_seed,
    )


def _find_whole_least_loss_db(study: RecordingStudy) -> float | None:
    """Return the lowest `max_loss_db` that is known to hide every kind, or `None`."""
    losses_db = []
    for kind in study.judged_kinds:
        if not (result := study.results.get(kind)):
            return None
        settings, is_hidden = result.trial.settings, result.trial.verdict == HIDDEN
        known_db = settings.max_loss_db if is_hidden and not settings.psr_db else None
        losses_db.append(result.remedies.least_max_loss_db if result.remedies else known_db)
    return max(filter(None, losses_db)) if all(losses_db) else None


def _select_advised_settings(study: RecordingStudy, settings: Settings) -> dict[str, Any]:
    """Return the settings that differ from the defaults, with the loss that the exposed kinds need.

    Hints that every kind contradicts are left out.
    """
    results = list(study.results.values())
    budget, defaults = Engine(settings).budget, vars(Settings())
    settings = replace(settings, max_loss_db=budget.max_loss_db, psr_db=budget.psr_db)
    losses_db = [
        result.remedies.least_max_loss_db
        for result in results
        if result.trial.verdict != HIDDEN and result.remedies and result.remedies.least_max_loss_db
    ]
    if losses_db and not settings.disguise:
        method = get_loss_method(settings)
        settings = replace(settings, method=method, max_loss_db=max(losses_db), psr_db=None)
    return {
        name: value if isinstance(value, int | float | dict) else str(value)
        for name, value in vars(settings).items()
        if value != defaults[name] and not all(r.study.is_ignored(name) for r in results)
    }


def _build_figure_rows(results: Sequence[KindResult]) -> list[Row]:
    """Return the rows that `draw_sweeps` takes: the first complete sweep, or else one trial."""
    swept = (result for result in results if result.remedies and result.remedies.sweep)
    result = next(swept, results[0])
    trials: list[Trial] = result.remedies.sweep if result.remedies else []
    controls = [
        run_loss_trial(result.study, "noise", trial.settings.max_loss_db or 0)
        for trial in trials[1::_NOISE_LOSS_STEP]
    ]
    return [
        {
            "sweep": "loss",
            "signals": result.study.true_label,
            "eavesdropper": name,
            "method": trial.settings.method,
            "psr_db": trial.settings.psr_db,
            "accuracy": accuracy,
            "cost": {"psr_db": trial.totals.psr_db, "mean_loss_db": trial.totals.loss_db},
        }
        for trial in [*trials, *controls] or [result.trial]
        for name, accuracy in trial.accuracies.items()
    ]


def _estimate_profile_document(
    recording: Recording, study: RecordingStudy, settings: Settings
) -> dict[str, Any] | None:
    """Return the main waveform's profile, or a list of carriers if others lie beside it."""
    kind = next((kind for kind in study.survey.kinds if kind.profile), None)
    if not (kind and kind.profile) or load_stated_profile(settings, None).carriers:
        return None
    if SECOND_CARRIER in kind.conditions:
        start = kind.ranges[0][0]
        carriers = estimate_carriers(recording.read(start, start + _CARRIER_SAMPLE_COUNT))
        if 1 < len(carriers) <= MAX_CARRIER_COUNT:
            return {"format_version": FORMAT_VERSION, "carriers": carriers}
    return to_document(kind.profile)


def compute_advice(
    recording: Recording,
    settings: Settings,
    *,
    receiver: Callable[[Samples], float] | None = None,
    extra_eavesdroppers: Mapping[str, Classifier] | None = None,
    is_exhaustive: bool = False,
) -> Advice:
    """Return the advice for all of `recording`.

    `receiver` maps all of its samples to an error rate; with it the loss is measured, not
    predicted. `extra_eavesdroppers` holds additional held-out classifiers by name.
    `is_exhaustive` lifts the limits on the tracking time and on the number of measured kinds.
    """
    if not (receiver is None or callable(receiver)):
        raise InputError("receiver must be a function that maps samples to an error rate")
    user_link = receiver and UserLink(recording.read().reshape(recording.header.shape), receiver)
    seeded_settings = replace(settings, seed=settings.repeatable_seed)
    eavesdroppers = _load_eavesdroppers(settings, extra_eavesdroppers or {})
    disguise_notes = _check_disguise(recording, seeded_settings)
    study = study_recording(recording, settings, eavesdroppers, is_exhaustive=is_exhaustive)
    results, totals = list(study.results.values()), study.estimate_totals()
    main, segments = results[0], _report_segments(study, eavesdroppers.held_out)
    loss_db = totals.loss_db
    if user_link:
        clean = user_link.clean.reshape(recording.header.shape)
        loss_db = user_link.try_measure_loss_db(Engine(seeded_settings).shield(clean))
    is_all_measured = len(results) == len(study.judged_kinds)
    return Advice(
        waveform=main.study.kind.waveform.to_report(),
        profile=_estimate_profile_document(recording, study, settings),
        truth=main.study.true_label,
        truth_is=main.study.label_source,
        verdict=study.verdict,
        segments=segments,
        undetected_fraction=totals.undetected_fraction,
        tracked_fraction=study.survey.tracked_fraction,
        samp_rate=settings.samp_rate,
        eavesdroppers=_pool_eavesdroppers(segments, eavesdroppers.held_out),
        informed=_measure_informed_eavesdropper(main),
        loss_db=loss_db,
        loss_is="measured" if user_link else "predicted",
        range_lost=None if loss_db is None else 1 - 10 ** (-max(loss_db, 0) / 20),
        peak_growth_db=max(
            measure_peak_growth_db(result.study.clean.samples, result.trial.shielded)
            for result in results
        ),
        least_max_loss_db=_find_whole_least_loss_db(study),
        disguise=find_disguise([result.study for result in results]) if is_all_measured else None,
        settings=_select_advised_settings(study, settings),
        notes=[
            *disguise_notes,
            *describe_exposures(segments, settings.samp_rate),
            *dict.fromkeys(note for result in results for note in result.study.contradictions),
            *list_shortfalls(main.study.budget, totals, main.study.is_stated).values(),
        ],
        rows=_build_figure_rows(results),
    )
