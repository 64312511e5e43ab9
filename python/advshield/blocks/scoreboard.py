"""A message sink with the moving-window accuracy of an AMC Sink, for a Function Probe."""

from typing import Any

import pmt

from . import base
from .recent_accuracy import RecentAccuracy

_LABELS_PORT = "labels"


class Scoreboard(base.Block):
    """The accuracy of an AMC Sink's last `frames` labels, per modulation and Shield state."""

    def __init__(self, modulation: str = "16QAM", frames: int = 200) -> None:
        super().__init__("Scoreboard", None, None)
        self.message_port_register_in(pmt.intern(_LABELS_PORT))
        self.set_msg_handler(pmt.intern(_LABELS_PORT), self.handle_label)
        self.modulation, self._recent_accuracy = modulation, RecentAccuracy(frames)

    def handle_label(self, message: Any) -> None:
        """Record whether the label in an AMC Sink's `message` is correct."""
        self._recent_accuracy.add_entry(pmt.to_python(message))

    def accuracy(self, modulation: str, shield: bool) -> float | None:
        """Return the accuracy for `modulation` and the state `shield`, or `None` without frames."""
        return self._recent_accuracy.get_accuracy(modulation, shield)

    def scores(self) -> str:
        """Format the accuracy for `modulation` with the Shield off and on, for a GUI label."""
        return self._recent_accuracy.format_accuracies(self.modulation)
