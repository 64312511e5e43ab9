"""The search for the settings that hide one kind of segment."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from ...errors import InputError
from ...protection.advice import describe_disguise
from ...protection.disguiser import require_nestings
from ...protection.methods import resolve_method_name
from ...protection.nesting import list_nestings
from ...protection.profile import Profile
from ...protection.settings import DEFAULT_MAX_LOSS_DB, Settings
from .kind_study import KindStudy, Trial
from .verdicts import HIDDEN

LOSSES_DB = (0.5, 1, 1.5, 2, 3, 4, 5, 6, 8, 10)
_RECEIVER_OPTIONS: dict[str, list[dict[str, Any]]] = {
    "linear": [{"detector": "coherent", "loop_bw": 0.01}, {"detector": "noncoherent"}],
    "fsk": [{"detector": "noncoherent", "amplifier": "linear"}, {"detector": "coherent"}],
}
_MAX_CONFIRMATION_COUNT = 2  # trials with the slow method, per search


@dataclass
class Remedies:
    """Each of `receiver_options` hides the kind, and so does `least_max_loss_db` if it is set.

    `sweep` holds the trials over `max_loss_db`.
    """

    least_max_loss_db: float | None = None
    receiver_options: list[dict[str, Any]] = field(default_factory=list)
    sweep: list[Trial] = field(default_factory=list)


def get_loss_method(settings: Settings) -> str:
    """Return the method for a loss-only budget, which the paper's methods cannot use."""
    return settings.method if settings.psr_db is None else "auto"


def get_screening_method(method: str) -> str:
    """Return `feedforward` for the method that refines its output, and else `method` itself."""
    return "feedforward" if resolve_method_name(method) == "dc-pgd-link" else method


def run_loss_trial(
    study: KindStudy, method: str, loss_db: float, *, held_out_only: bool = False
) -> Trial:
    """Return the trial of `method`, with `loss_db` as the only budget."""
    return study.run_trial(
        method=method, max_loss_db=loss_db, psr_db=None, disguise=None, held_out_only=held_out_only
    )


def _confirm_hiding(study: KindStudy, screened: Trial, method: str) -> bool:
    """Return whether the `screened` settings hide the kind, and also do so with `method`."""
    if screened.verdict != HIDDEN or screened.settings.method == method:
        return screened.verdict == HIDDEN
    changes = vars(screened.settings) | {"method": method}
    return study.run_trial(held_out_only=True, **changes).verdict == HIDDEN


def _find_least_loss_db(study: KindStudy, base: Trial, sweep: Sequence[Trial]) -> float | None:
    """Return the lowest `max_loss_db` that hides the kind, or `None`.

    The next higher value must hide it too, because a single result may be due to chance.
    """
    settings, is_hidden = base.settings, [trial.verdict == HIDDEN for trial in sweep]
    base_loss_db = None if settings.psr_db or settings.disguise else settings.max_loss_db
    candidates = [trial for index, trial in enumerate(sweep) if all(is_hidden[index : index + 2])]
    if base_loss_db:  # its result is known
        is_lower = base.verdict == HIDDEN
        candidates = [
            trial
            for trial in candidates
            if (loss_db := trial.settings.max_loss_db or 0) != base_loss_db
            and (loss_db < base_loss_db) == is_lower
        ]
    for trial in candidates[:_MAX_CONFIRMATION_COUNT]:
        if _confirm_hiding(study, trial, get_loss_method(settings)):
            return trial.settings.max_loss_db
    return base_loss_db if base.verdict == HIDDEN else None


def _list_receiver_options(study: KindStudy, profile: Profile) -> list[dict[str, Any]]:
    """Return the statements about the receiver under which the kind is hidden."""
    method = study.settings.method
    return [
        stated
        for stated in _RECEIVER_OPTIONS.get(profile.family, ())
        if all(getattr(profile, name) == getattr(Profile, name) for name in stated)
        and _confirm_hiding(
            study,
            study.run_trial(held_out_only=True, method=get_screening_method(method), **stated),
            method,
        )
    ]


def find_remedies(study: KindStudy, base: Trial, *, is_plotted: bool) -> Remedies:
    """Return what hides the kind, whose trial with the user's settings is `base`.

    Unless it `is_plotted`, the sweep has only the held-out classifiers, and ends once it is hidden.
    """
    settings, profile, remedies = base.settings, study.kind.profile, Remedies()
    if not profile:  # a loss-only budget needs a model of the receiver
        return remedies
    method = get_screening_method(get_loss_method(settings))
    tried_loss_db = 0 if is_plotted or settings.psr_db else settings.max_loss_db or 0
    losses_db = [loss_db for loss_db in LOSSES_DB if loss_db > tried_loss_db]
    if not is_plotted and losses_db:  # if the highest loss does not hide it, the sweep is futile
        highest = run_loss_trial(study, method, losses_db[-1], held_out_only=True)
        losses_db = losses_db if highest.verdict == HIDDEN else []
    for loss_db in losses_db:
        remedies.sweep.append(run_loss_trial(study, method, loss_db, held_out_only=not is_plotted))
        if not is_plotted and [trial.verdict for trial in remedies.sweep[-2:]] == [HIDDEN] * 2:
            break
    remedies.least_max_loss_db = _find_least_loss_db(study, base, remedies.sweep)
    if base.verdict != HIDDEN and settings.max_loss_db and not settings.disguise:
        remedies.receiver_options = _list_receiver_options(study, profile)
    return remedies


def find_disguise(studies: Sequence[KindStudy]) -> dict[str, str] | None:
    """Return a disguise for the constellations of all `studies`, if one fits the budget."""
    budget = studies[0].budget
    profiles = [p for study in studies if (p := study.kind.profile) and p.get_constellations()]
    if budget.disguise or len(profiles) < len(studies):
        return None
    entries = (entry for profile in profiles for entry in profile.get_constellations())
    sparsest = min((entry.constellation for entry in entries), key=len)
    names = [nesting.shown.name for nesting in list_nestings(sparsest)]
    # QAM and PAM keep more clearance from the boundaries than PSK does.
    for name in sorted(names, key=lambda name: name.endswith("PSK")):
        limits = replace(
            budget, disguise=name, max_loss_db=budget.max_loss_db or DEFAULT_MAX_LOSS_DB
        )
        with suppress(InputError):
            texts = (describe_disguise(require_nestings(p, limits), p) for p in profiles)
            return {"name": name, "description": "; ".join(dict.fromkeys(texts))}
    return None
