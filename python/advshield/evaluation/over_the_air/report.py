"""Scoring of the over-the-air test: accuracy and symbol error rate, Shield off and on."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from ...errors import InputError
from ...files.recording import Recording
from ...models.classifier import Classifier
from ...signals import Samples
from ...signals.front_end import find_bursts
from ..labels import LabelCounter, is_measurable
from .receiver import count_symbol_errors
from .search import find_slots

USER_WAVEFORM = "own waveform"


@dataclass
class _SlotTotals:
    label_counter: LabelCounter = field(default_factory=LabelCounter)
    error_count: int = 0
    symbol_count: int = 0

    def to_report(self) -> dict[str, Any]:
        error_rate = self.error_count / self.symbol_count if self.symbol_count else None
        return {**self.label_counter.to_report(), "symbol_error_rate": error_rate}


def _classify_payload(model: Classifier, received: Samples) -> list[str]:
    """Return the frame labels, with frames misaligned to the Shield's as an eavesdropper's are."""
    samples, frame_len = received[model.frame_len // 3 :], model.frame_len
    bursts = find_bursts(samples, frame_len)
    return [
        label
        for burst in bursts
        for label in model.names(burst.extract_frames(frame_len, samples)[0])
    ]


def score_recording(recording: Recording, model: Classifier) -> dict[str, Any]:
    """Return a report row for each waveform that was received with the Shield both off and on."""
    totals: defaultdict[str, defaultdict[bool, _SlotTotals]] = defaultdict(
        lambda: defaultdict(_SlotTotals)
    )
    for slot, received in find_slots(recording):
        slot_totals = totals[slot.modulation or USER_WAVEFORM][slot.is_shielded]
        for label in _classify_payload(model, received):
            slot_totals.label_counter.add_label(label, slot.modulation)
        error_count, symbol_count = (
            count_symbol_errors(received, slot.modulation) if slot.modulation else (0, 0)
        )
        slot_totals.error_count += error_count
        slot_totals.symbol_count += symbol_count
    rows = {
        name: {"off": pair[False].to_report(), "on": pair[True].to_report()}
        for name, pair in totals.items()
        if len(pair) == 2
    }
    if not rows:
        raise InputError(
            "no pair of the test's slots was found; check frequency, sample rate and gains"
        )
    for row in rows.values():
        clean_accuracy = row["off"]["accuracy"]
        row["measurable"] = None if clean_accuracy is None else is_measurable(clean_accuracy)  # type: ignore[assignment]
    return rows
