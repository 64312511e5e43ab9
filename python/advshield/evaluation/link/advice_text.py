"""The result of `advise`, and its text form."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from .segment_kinds import NEAR_FULL_SCALE, POINT_SUBSET, SECOND_CARRIER, TRANSITIONS, UNEXAMINED
from .study import Row
from .verdicts import EXPOSED_VERDICTS, HIDDEN, NOT_MEASURABLE

_MAX_LISTED_RANGE_COUNT = 3
_RETRAINING_WARNING = "An eavesdropper who retrains on shielded signals is not covered"
_DISGUISE_NOTE = "An eavesdropper who retrains can learn only the family, symbol rate and patterns."


def _format_grc_label(name: str) -> str:
    """Return the label that GNU Radio Companion shows for the setting `name`."""
    words = (word.upper() if word in ("psr", "evm") else word.title() for word in name.split("_"))
    return " ".join(words).replace("Db", "(dB)").replace("Samp ", "Sample ")


def _format_share(share: float) -> str:
    """Return `share` as a percentage that is rounded neither to 0 nor to 100."""
    if share < 0.001:
        return "<0.1%"
    return f"{share:.0%}" if 0.1 <= share <= 0.99 or share == 1 else f"{min(share, 0.999):.1%}"


def _describe_kind(segment: Row) -> str:
    if UNEXAMINED in segment["conditions"]:
        return UNEXAMINED
    waveform = segment["waveform"]
    name = waveform["description"] if waveform["modulation"] else "undetected"
    return ", ".join([name, *segment["conditions"]])


def _describe_ranges(ranges: Sequence[Sequence[int]], samp_rate: float | None) -> str:
    texts = [
        f"{start:,} to {stop:,}"
        + (f" ({start / samp_rate:.4g} to {stop / samp_rate:.4g} s)" if samp_rate else "")
        for start, stop in ranges[:_MAX_LISTED_RANGE_COUNT]
    ]
    if len(ranges) > len(texts):
        texts.append(f"and more up to {ranges[-1][1]:,}")
    return f"samples {', '.join(texts)}"


def _describe_remedies(segment: Row) -> list[str]:
    """Return the settings and other changes that would hide the exposed `segment`."""
    if not segment["waveform"]["modulation"]:
        return [
            "the Shield cannot model its receiver, so max_loss_db has no effect on it; set profile "
            "if it is a digital waveform, or else raise psr_db as far as your receiver tolerates"
        ]
    if SECOND_CARRIER in segment["conditions"]:
        return ["list the carriers in a profile, or give each a Shield before they are added"]
    texts = []
    if options := segment["hidden_with"]:
        statements = (" and ".join(f"{k}={v!r}" for k, v in each.items()) for each in options)
        texts.append(
            f"it is hidden with {', or '.join(statements)}; set that if it matches your receiver"
        )
    if loss_db := segment["least_max_loss_db"]:
        texts.append(f"max_loss_db={loss_db:g} hides it{' too' * bool(texts)}")
    elif options is None:
        texts.append("run advise on those samples alone to find a setting")
    elif not options:
        texts.append("no max_loss_db up to 10 dB hides it")
    if POINT_SUBSET in segment["conditions"]:
        texts.append(
            f"it uses only some of the points and is classified as {segment['truth']}, so scramble "
            "the payload, or list that constellation in a profile if it is sent on purpose"
        )
    if NEAR_FULL_SCALE in segment["conditions"]:
        texts.append("a lower input level leaves more room for the perturbation")
    return texts


def describe_exposures(segments: Sequence[Row], samp_rate: float | None) -> list[str]:
    """Return a note on each measured kind that is not hidden: where it is, and what would help.

    Also return one on each classifier that is right only on the shielded signal.
    """
    notes = []
    for segment in filter(lambda segment: segment["verdict"], segments):
        name = segment["waveform"]["modulation"] or "an undetected signal"
        subject = (
            f"{name} ({_format_share(segment['share'])} of the airtime: "
            f"{_describe_ranges(segment['ranges'], samp_rate)})"
        )
        if segment["verdict"] in EXPOSED_VERDICTS:
            notes.append(
                "; ".join([f"{subject} is {segment['verdict']}", *_describe_remedies(segment)])
            )
        elif segment["verdict"] == NOT_MEASURABLE:
            cause = (
                f"no unseen network labels the clean signal {segment['truth']}; add one that does "
                "with --eavesdropper"
                if segment["eavesdroppers"]
                else "its bursts are too short to classify"
            )
            notes.append(f"{subject} may be exposed: {cause}")
        notes += [
            f"the Shield makes {model} right on {name}: its accuracy rises from "
            f"{result['off']:.0%} to {result['on']:.0%}"
            for model, result in segment["eavesdroppers"].items()
            if result["made_right"]
        ]
    return notes


@dataclass(frozen=True, kw_only=True)
class Advice:
    """The result of `advise`. docs/commands.md describes the fields.

    Fields can also be read by key, as in the JSON report: `advice["verdict"]`.
    """

    waveform: dict[str, Any]
    profile: dict[str, Any] | None  # in the format of a profile file
    truth: str
    truth_is: str
    verdict: str
    segments: list[Row]
    undetected_fraction: float
    tracked_fraction: float
    samp_rate: float | None
    eavesdroppers: dict[str, dict[str, Any]]
    informed: Row | None
    loss_db: float | None
    loss_is: str
    range_lost: float | None
    peak_growth_db: float
    least_max_loss_db: float | None
    disguise: dict[str, str] | None  # one that fits the budget
    settings: dict[str, Any]
    notes: list[str]
    rows: list[Row] = field(default_factory=list, repr=False)  # for the figure

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]

    def __str__(self) -> str:
        lines = [*self._format_segments(), *self._format_true_label(), ""]
        lines += [
            *self._format_accuracy_table(),
            *self._format_informed_result(),
            "",
            f"margin lost    {self._format_loss()}",
        ]
        lines += [
            f"peak growth    {self.peak_growth_db:+.1f} dB",
            f"verdict        {self.verdict}",
            "",
        ]
        paragraphs = [self._format_recommendation(), *(f"Note: {note}." for note in self.notes)]
        paragraphs += [*self._format_coverage_notes(), self._format_retraining_note()]
        lines += [textwrap.fill(paragraph, 100) for paragraph in paragraphs]
        keywords = ", ".join(f"{name}={value!r}" for name, value in self.settings.items())
        fields = ", ".join(
            f"{_format_grc_label(name)} = {value}" for name, value in self.settings.items()
        )
        return "\n".join(
            [
                *lines,
                "",
                f"Python         advshield.shield({keywords})",
                f"Companion      AdvShield > Shield, with {fields}",
            ]
        )

    def _format_segments(self) -> list[str]:
        if len(self.segments) == 1:
            return [f"waveform       {self.waveform['description']}"]
        lines = [f"{'airtime':>7}  {'verdict':16}segment"]
        for segment in self.segments:
            is_judged = TRANSITIONS not in segment["conditions"]
            verdict = segment["verdict"] or ("not measured" if is_judged else "too short")
            lines.append(
                f"{_format_share(segment['share']):>7}  {verdict:16}{_describe_kind(segment)}"
            )
        return lines

    def _format_coverage_notes(self) -> list[str]:
        if self.tracked_fraction == 1:
            return []
        return [
            f"Waveform detection is slow on this recording, so it ran on "
            f"{_format_share(self.tracked_fraction)} of the samples. Shares and positions are "
            "estimates, and short segments may be missing; --exhaustive examines all samples."
        ]

    def _format_retraining_note(self) -> str:
        if self.settings.get("disguise") and self.verdict != "not hidden":
            return _DISGUISE_NOTE
        if self.disguise:
            return (
                f"Recommended: disguise={self.disguise['name']!r}. It fits the budget and stops "
                f"any classifier, a retrained one too: {self.disguise['description']}."
            )
        if self.waveform["kind"] in ("linear", "ofdm"):
            return (
                f"{_RETRAINING_WARNING}: only a disguise stops one, and none fits this budget. "
                "On a coded link one costs far less, so set code_rate."
            )
        return f"{_RETRAINING_WARNING}, and no disguise suits this signal."

    def _format_true_label(self) -> list[str]:
        if self.truth_is == "read" or len(self.segments) > 1:
            return []
        source = (
            "as declared"
            if self.truth_is == "declared"
            else "the models' label; set modulation to override it"
        )
        return [f"scored as      {self.truth} ({source})"]

    def _format_accuracy_table(self) -> list[str]:
        lines = [f"{'accuracy at 18 dB SNR':28}{'off':>6}{'on':>6}{'noise, same budget':>22}"]
        for name, result in self.eavesdroppers.items():
            heading = f"{name} (unseen)" if result["unseen"] else name
            shielded_cells = f"{result['on']:6.0%}{result['noise']:22.0%}"
            remark = "  mostly wrong on the clean signal" if result["kept"] is None else ""
            remark = "  made right by the Shield" if result["made_right"] else remark
            lines.append(f"{heading:28}{result['off']:6.0%}{shielded_cells}{remark}")
        return lines

    def _format_informed_result(self) -> list[str]:
        if not (row := self.informed):
            return []
        low, high = row["interval"]
        return [
            f"An informed eavesdropper distinguishes {self.truth} from true {row['passes_for']} "
            f"{row['accuracy']:.0%} of the time ({low:.0%} to {high:.0%}); 50% is chance."
        ]

    def _format_loss(self) -> str:
        is_measured = self.loss_is == "measured"
        if self.loss_db is None:
            return (
                "your receiver fails at any SNR"
                if is_measured
                else "unknown, because the receiver is unknown"
            )
        source = "measured on your receiver" if is_measured else "predicted by the receiver model"
        source = (
            "for an ideal receiver" if self.settings.get("disguise") and not is_measured else source
        )
        return f"{self.loss_db:.1f} dB, or {self.range_lost:.0%} of the free-space range ({source})"

    def _format_recommendation(self) -> str:
        min_loss_db = self.least_max_loss_db
        if self.verdict == NOT_MEASURABLE:
            return "No unseen network classifies the clean signal, so protection is not measurable."
        if self.verdict == HIDDEN:
            hidden_text = "Every measurable unseen network has a relative accuracy of at most 0.2."
            if self.settings.get("disguise"):
                return hidden_text
            suffix = f" The lowest max_loss_db for that is {min_loss_db:g}." if min_loss_db else ""
            return hidden_text + suffix
        if self.settings.get("disguise"):
            return "The disguise is too similar to the signal's constellation; choose a denser one."
        if min_loss_db:
            return f"The settings below use the lowest max_loss_db that hides it, {min_loss_db:g}."
        if len(self.segments) > 1:
            exposed_share = sum(s["share"] for s in self.segments if s["verdict"] != HIDDEN)
            return (
                f"{_format_share(exposed_share)} of the airtime is not known to be hidden, and no "
                "max_loss_db was found that hides all of it."
            )
        return "No loss up to 10 dB hides it, so the settings below may not be worth their cost."
