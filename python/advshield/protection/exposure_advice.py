"""Warnings on the monitor's verdicts: why a signal is exposed, and which settings would help."""

from typing import NamedTuple

from ..models import DEFAULT_NETWORK
from ..signals.modulations import is_correct_label
from .methods.feedforward import Feedforward
from .modems.fsk import FskProfile
from .modems.fsk_receivers import has_msk_receiver
from .modems.linear import LinearProfile
from .modems.ofdm import OfdmProfile
from .monitor import Verdict
from .nesting import list_nestings
from .profile import WaveformModel
from .settings import DEFAULT_MAX_LOSS_DB, Budget, Settings

TRAINING_ADVICE = (
    "set network to the output of `advshield train OUT --from feedforward --model MODEL`"
)
_MIN_AIRTIME_FRACTION = 0.05  # the frames around a change of waveform are often undetected
_BINDING_MARGIN_DB = 1.0
# The settings at which the monitor finds these signals hidden; the tests check each.
_NARROW_LOOP_BW, _BPSK_LOSS_DB, _OOK_LOSS_DB, _SCHEDULED_OFDM_LOSS_DB = 0.01, 4.5, 6.0, 6.0
_MAX_HIDDEN_POINT_COUNT, _MAX_HIDDEN_CARRIER_POINT_COUNT = 32, 4


class _Limitation(NamedTuple):
    """The `cause` that limits a waveform's offsets, and the budget that hides it, if any does."""

    cause: str
    required_loss_db: float | None = None


def _is_sparse_psk(profile: LinearProfile) -> bool:
    constellation = profile.constellations[0].constellation
    return constellation.is_psk and len(constellation) <= 8


def describe_receiver_settings(waveform: WaveformModel) -> str:
    """Return the receiver settings that are not yet in force and would hide `waveform`, if any."""
    if isinstance(waveform, LinearProfile) and _is_sparse_psk(waveform):
        narrow_loop = f"loop_bw={_NARROW_LOOP_BW:g}" * (waveform.loop_bw > _NARROW_LOOP_BW)
        if waveform.detector == "any":
            coherent = "detector=coherent" + (narrow_loop and f" with {narrow_loop}")
            return f"{coherent}, or detector=noncoherent"
        return narrow_loop if waveform.detector == "coherent" else ""
    if isinstance(waveform, FskProfile) and waveform.order == 2 and waveform.pulse == "gaussian":
        amplifier = "amplifier=linear" * (waveform.amplifier != "linear")
        if not has_msk_receiver(waveform):
            return amplifier
        if waveform.detector == "any":
            return "detector=coherent, or detector=noncoherent" + (
                amplifier and f" with {amplifier}"
            )
    return ""


def _find_limitation(waveform: WaveformModel) -> _Limitation:
    if isinstance(waveform, FskProfile):
        return _Limitation("its detector and its adjacent channels leave too little room")
    if not isinstance(waveform, LinearProfile | OfdmProfile):
        return _Limitation("its receiver leaves too little room")
    point_count = len(waveform.constellations[0].constellation)
    is_ofdm = isinstance(waveform, OfdmProfile)
    if isinstance(waveform, LinearProfile) and _is_sparse_psk(waveform):
        cause = "the offsets must suit every receiver that the settings allow"
        # Above two points, only the stated receiver hides it, and that needs the default budget.
        return _Limitation(cause, _BPSK_LOSS_DB if point_count == 2 else DEFAULT_MAX_LOSS_DB)
    if waveform.name == "OOK":
        return _Limitation("its off level must stay near zero", _OOK_LOSS_DB)
    if point_count <= (_MAX_HIDDEN_CARRIER_POINT_COUNT if is_ofdm else _MAX_HIDDEN_POINT_COUNT):
        cause = "the budget, with the symbols that must stay clean, leaves too little room"
        return _Limitation(cause, DEFAULT_MAX_LOSS_DB)
    is_scheduled = isinstance(waveform, OfdmProfile) and waveform.flexible_grid
    return _Limitation(
        "its constellation is too dense for large offsets",
        _SCHEDULED_OFDM_LOSS_DB if is_scheduled and point_count <= 16 else None,
    )


def _describe_power_limit(budget: Budget, psr_db: float) -> tuple[str, str] | None:
    """Return the cause and the remedy, if a limit on the power binds instead of `max_loss_db`."""
    if budget.transparent:
        return "transparent confines the perturbation", "turn transparent off"
    if budget.max_loss_db is None:
        return "a PSR alone hides little", "leave out psr_db (--psr) to spend link margin"
    for name, limit_db in (
        ("psr_db (--psr)", budget.psr_db),
        ("max_evm_db (--max-evm)", budget.max_evm_db),
    ):
        if limit_db and psr_db > limit_db - _BINDING_MARGIN_DB:
            return "a power limit binds before max_loss_db does", f"raise {name} or leave it out"
    return None


def _explain_detected(verdict: Verdict, budget: Budget) -> tuple[str, list[str]]:
    """Return the cause and the remedies for a detected waveform, under the link methods."""
    waveform, remedies = verdict.signal.waveform, []
    cause, required_loss_db = _find_limitation(waveform)
    if settings := describe_receiver_settings(waveform):
        remedies.append(f"set {settings}, if that is true of your link")
    if required_loss_db and (budget.max_loss_db or DEFAULT_MAX_LOSS_DB) < required_loss_db:
        remedies.append(f"raise max_loss_db (--max-loss) to {required_loss_db:g}")
    # The limits on the power matter only for a waveform that a loss budget can hide.
    can_be_hidden = remedies or required_loss_db or _has_stated_receiver(waveform)
    if can_be_hidden and (limit := _describe_power_limit(budget, verdict.score.psr_db)):
        return limit[0], [limit[1] + (f", and {'; or '.join(remedies)}" if remedies else "")]
    if isinstance(waveform, OfdmProfile) and not remedies:
        constellation = waveform.constellations[0].constellation
        if len(constellation) > _MAX_HIDDEN_CARRIER_POINT_COUNT:
            remedies.append("send BPSK or QPSK carriers")
            remedies += [
                f"set disguise={nesting.shown.name}, which hides only the carriers' constellation"
                for nesting in list_nestings(constellation)[:1]
            ]
    return cause, remedies


def _has_stated_receiver(waveform: WaveformModel) -> bool:
    """Return whether `waveform` is of a kind that its stated receiver lets a loss budget hide."""
    if isinstance(waveform, FskProfile):
        return waveform.order == 2 and waveform.pulse == "gaussian"
    return isinstance(waveform, LinearProfile) and _is_sparse_psk(waveform)


def describe_undetected_remedy(budget: Budget, is_stated: bool) -> str:
    """Return what gives an undetected signal more. `is_stated` is as in `list_shortfalls`."""
    if budget.max_loss_db is None:
        return "raise psr_db (--psr) if the receiver tolerates it"
    if is_stated:
        return "check the stated profile or modulation"
    return "set profile" + ", or psr_db if the receiver tolerates it" * (budget.psr_db is None)


def _explain_exposure(verdict: Verdict, settings: Settings, is_stated: bool) -> tuple[str, str]:
    """Return the cause and the remedy."""
    assert verdict.signal.protection
    budget, method_class = verdict.signal.protection
    if not issubclass(method_class, Feedforward):
        return "the method is weak over a real link", "set method=auto"
    if not verdict.signal.waveform.name:
        return "waveform detection failed", describe_undetected_remedy(budget, is_stated)
    cause, remedies = _explain_detected(verdict, budget)
    if settings.has_own_model and settings.network == DEFAULT_NETWORK:
        cause = "the shipped network was not trained against that model"
        remedies.insert(0, TRAINING_ADVICE)
    return cause, "; or ".join(remedies) or "no setting is known to hide it"


def _describe_signal(waveform: WaveformModel) -> str:
    if isinstance(waveform, OfdmProfile):
        return f"OFDM with {waveform.constellations[0].constellation.name} carriers"
    return waveform.to_report()["modulation"] or "a signal"


def _describe_verdict(verdict: Verdict, settings: Settings, is_stated: bool) -> str:
    score, subject = verdict.score, _describe_signal(verdict.signal.waveform)
    if verdict.airtime_fraction < 1 - _MIN_AIRTIME_FRACTION:
        subject += f" ({verdict.airtime_fraction:.0%} of the airtime)"
    if not score.is_exposed:
        cause = f"labels the clean signal as {score.clean_label}"
        if is_correct_label(score.clean_label, verdict.signal.waveform.name or ""):
            cause = "seldom recognises even the clean signal"
        return (
            f"{subject} is not known to be hidden, because the model "
            f"{cause if score.has_class else 'has no class for it'}; "
            "`advshield advise` asks other classifiers"
        )
    cause, remedy = _explain_exposure(verdict, settings, is_stated)
    label = verdict.signal.waveform.name or score.clean_label
    return (
        f"{subject} is not hidden: {score.accuracy:.0%} of its frames are still classified as "
        f"{label}, because {cause}; {remedy}"
    )


def list_exposures(verdicts: list[Verdict], settings: Settings, is_stated: bool) -> dict[str, str]:
    """Return a message for each kind of signal. An undetected one's topic is `undetected`.

    A disabled Shield hides nothing, and a disguise is exact, so neither gets a message.
    """
    notes = {}
    for verdict in verdicts:
        waveform, protection = verdict.signal.waveform, verdict.signal.protection
        is_definite = waveform.name and verdict.score.is_exposed
        is_significant = is_definite or verdict.airtime_fraction >= _MIN_AIRTIME_FRACTION
        if is_significant and protection and not protection.budget.disguise:
            prefix = "" if verdict.carrier_index is None else f"carriers[{verdict.carrier_index}]: "
            topic = f"{prefix}{_describe_signal(waveform)}, exposed={verdict.score.is_exposed}"
            notes[topic if waveform.name else "undetected"] = prefix + _describe_verdict(
                verdict, settings, is_stated
            )
    return notes
