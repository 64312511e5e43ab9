"""Messages that report how a signal was shielded."""

from collections.abc import Iterable

from ..signals.modulations import get_canonical_name, get_scoring_class
from .constraints.evm import PowerLevels
from .engine import Engine
from .exposure_advice import describe_receiver_settings, describe_undetected_remedy, list_exposures
from .families import FAMILIES, select_offset_kind
from .meter import Totals
from .monitor import Monitor
from .nesting import Nesting
from .profile import Profile, WaveformModel
from .settings import Budget

_MIN_REPORTED_FRACTION = 0.2  # the frames around a change of waveform are often undetected
_NEGLIGIBLE_PSR = 1e-6
_SAME_CLASS = {"MSK": "GMSK", "2FSK": "GMSK", "DBPSK": "BPSK", "D8PSK": "8PSK"}


def describe_budget(budget: Budget) -> str:
    """Return the limits of `budget`, for the log."""
    if budget.disguise:
        return f"the disguise {budget.disguise}"
    limits = [] if budget.max_loss_db is None else [f"a loss of at most {budget.max_loss_db:g} dB"]
    limits += [] if budget.psr_db is None else [f"PSR {budget.psr_db:g} dB"]
    return " and ".join(limits)


def describe_disguise(nestings: Iterable[Nesting], waveform: WaveformModel) -> str:
    """Return what the receiver loses and needs, for the `nestings` that were sent."""
    texts = []
    for each in nestings:
        text = (
            f"{each.sent.name} as {each.shown.name} costs an ideal receiver {each.loss_db:.1f} dB"
        )
        if each.max_loop_bw and waveform.name == "OFDM":
            text += ", and ofdm_rx's equaliser needs an alpha of 1 (it has 0.1)"
        elif each.max_loop_bw:
            text += f", and its carrier loop needs a bandwidth of at most {each.max_loop_bw:g}"
        texts.append(text)
    return "; ".join(texts)


def describe_receiver(budget: Budget, waveform: WaveformModel, declared: str | None) -> str:
    """Return what the perturbation costs the intended receiver of `waveform`."""
    if budget.transparent:
        return "the matched filter removes the perturbation"
    if waveform.name and budget.max_loss_db is not None:
        promise = f"the receiver needs at most {budget.max_loss_db:g} dB more SNR"
        if settings := describe_receiver_settings(waveform):
            promise += f"; it may not be hidden unless you set {settings}, where true of your link"
        return promise
    if budget.max_loss_db is not None:
        return "its receiver is not known, so it gets what the densest likely signal tolerates"
    evm_db = PowerLevels.from_budget(budget, waveform, declared).evm_db
    return f"the receiver's EVM floor is at most {evm_db:.1f} dB"


def _get_class(name: str) -> str:
    name = get_canonical_name(name)
    return (
        "QPSK"
        if name.endswith("QPSK")
        else get_scoring_class(_SAME_CLASS.get(name, name.removeprefix("PI/2-")))
    )


def list_contradictions(budget: Budget, waveform: WaveformModel, declared: str | None) -> list[str]:
    """Return a message for each hint that `waveform` shows to be wrong."""
    found, wrong = waveform.to_report(), []
    if declared and waveform.name and _get_class(declared) != _get_class(waveform.name):
        is_on_carriers = (
            waveform.name == "OFDM" and get_canonical_name(declared) in found["description"]
        )
        wrong += [] if is_on_carriers else [f"modulation {declared}"]
    if budget.pulse:
        (sps, rolloff), matched = budget.pulse, waveform.get_matched_filter(budget)
        if not (matched or waveform.name) or abs(sps / (found["sps"] or sps) - 1) > 0.01:
            wrong.append(f"sps {sps:g}")
        elif matched and abs(matched[1] - rolloff) > 0.03:
            wrong.append(f"rolloff {rolloff:g}")
    return [
        f"ignoring {hint}, which contradicts the signal ({found['description']})" for hint in wrong
    ]


def list_shortfalls(budget: Budget, totals: Totals, is_stated: bool = False) -> dict[str, str]:
    """Return messages by topic, on where the signal in `totals` got less than `budget`.

    `is_stated` means that a profile or a modulation was given.
    """
    notes: dict[str, str] = {}
    if budget.disguise:  # which is given whole, or not at all
        if totals.modelled and totals.spent < _NEGLIGIBLE_PSR * totals.signal:
            notes["same"] = (
                f"the signal already is {budget.disguise}, so it is sent unchanged; "
                "choose a denser disguise to hide that"
            )
        return notes
    if budget.max_loss_db is not None and totals.undetected_fraction > _MIN_REPORTED_FRACTION:
        cause, remedy = "waveform detection failed", describe_undetected_remedy(budget, is_stated)
        if is_stated:
            cause = "the signal does not match the stated profile or modulation"
        notes["undetected"] = (
            f"{cause} for {totals.undetected_fraction:.0%} of the airtime, which gets a PSR of "
            f"-20 dB or less and is probably not hidden; {remedy}"
        )
    if totals.capped > _MIN_REPORTED_FRACTION * (totals.airtime - totals.passed):
        notes["capped"] = (
            f"the PSR is {totals.psr_db:.1f} dB, not {budget.psr_db:g} dB, because the limit on "
            "the receiver's EVM binds; raise max_evm_db (--max-evm) if the receiver tolerates "
            "that, or leave the PSR out to spend link margin"
        )
    if totals.mixed > totals.airtime / 2:
        notes["mixed"] = (
            "a part of the signal, such as a second carrier, was not detected and is probably not "
            "hidden; list the carriers in a profile, as `advise --save-profile` does, or give each "
            "carrier a Shield of its own, before they are added"
        )
    if totals.under_budget > _MIN_REPORTED_FRACTION / 4 * totals.airtime:
        cause = (
            "it lies outside the stated band"
            if budget.band
            else "its bursts are too short or too close to full scale"
        )
        notes["under_budget"] = f"some of the signal got far less than its budget, because {cause}"
    return notes


def list_missing_networks(engine: Engine) -> dict[str, str]:
    """Return a message for each detected waveform that the `network` file has no offsets for."""
    if (networks := engine.offset_networks) is None:
        return {}
    families = {
        waveform.family
        for waveform in engine.meter.airtime_by_waveform
        if isinstance(waveform, Profile)
        and FAMILIES[waveform.family].offset_kinds
        and not select_offset_kind(waveform, list(networks))
    }
    return {
        f"network {family}": f"the network file has no offset network for this {family} waveform, "
        "so its sample-domain network is used, which is slower and hides less; train the file "
        "again, or leave network out"
        for family in sorted(families)
    }


def list_warnings(engine: Engine, monitor: Monitor, shortfalls: dict[str, str]) -> dict[str, str]:
    """Return messages by topic: `shortfalls`, missing networks, and the verdicts of `monitor`."""
    notes = shortfalls | list_missing_networks(engine)
    if engine.meter.totals.is_mostly_passed:  # the monitor has no true class to look for
        return notes
    exposures = list_exposures(monitor.list_verdicts(), engine.settings, engine.is_stated)
    return notes | {topic: text for topic, text in exposures.items() if topic not in notes}
