"""The moving-window accuracy of an AMC Sink's labels."""

from collections import deque
from collections.abc import Mapping
from typing import Any

from ..evaluation.labels import NO_SIGNAL
from ..signals.modulations import is_correct_label

_STATE_PREFIXES = {None: "", False: "Shield off ", True: "Shield on "}
_MAX_WINDOW_COUNT = 1024  # a stream may have any number of distinct modulation tags


def format_state_accuracies(accuracy_by_state: Mapping[bool | None, float | None]) -> str:
    """Format the known accuracies, by the Shield's state; that is `None` without a state tag."""
    return ", ".join(
        f"{_STATE_PREFIXES[state]}{accuracy:.0%}"
        for state, accuracy in accuracy_by_state.items()
        if accuracy is not None
    )


class RecentAccuracy:
    """The accuracy of the last `frame_count` labels, per true modulation and Shield state.

    A cumulative accuracy would respond too slowly to a changed setting. One thread may add entries
    while another reads.
    """

    def __init__(self, frame_count: int = 200) -> None:
        self._frame_count = frame_count
        self._windows: dict[tuple[str, bool | None], deque[bool]] = {}

    def add_entry(self, entry: Mapping[str, Any]) -> None:
        """Record whether the label in an AMC Sink's message `entry` is correct."""
        if "truth" not in entry or entry["label"] == NO_SIGNAL:
            return
        if (key := (entry["truth"], entry.get("shield"))) not in self._windows:
            if len(self._windows) == _MAX_WINDOW_COUNT:
                del self._windows[next(iter(self._windows))]
            self._windows[key] = deque(maxlen=self._frame_count)
        self._windows[key].append(is_correct_label(entry["label"], entry["truth"]))

    def get_accuracy(self, modulation: str, shield: bool | None) -> float | None:
        """Return the accuracy for `modulation` and the state `shield`, or `None` without frames."""
        results = self._windows.get((modulation, shield), deque()).copy()
        return sum(results) / len(results) if results else None

    def format_accuracies(self, modulation: str) -> str:
        """Format the accuracy for `modulation` in each state of the Shield that has frames."""
        return format_state_accuracies(
            {state: self.get_accuracy(modulation, state) for state in _STATE_PREFIXES}
        )
