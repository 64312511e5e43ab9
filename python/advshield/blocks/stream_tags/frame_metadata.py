"""Per-frame metadata for the AMC Sink, derived from stream tags."""

from collections import deque
from collections.abc import Iterable
from typing import Any

import pmt

from .parser import SHIELD_STATE_KEY, Tag, format_pmt


class FrameMetadataTracker:
    """Tracks the true modulation, the Shield's state and the radio's time base."""

    def __init__(self, truth: str | None, samp_rate: float) -> None:
        self._metadata: dict[str, Any] = {"truth": truth} if truth else {}
        self._has_fixed_truth, self.samp_rate = bool(truth), samp_rate
        self._time_reference: tuple[int, float] | None = None  # (sample offset, seconds)

    def describe_frames(
        self, tags: Iterable[Tag], frame_offsets: range, stop_offset: int
    ) -> list[dict[str, Any]]:
        """Return one metadata dict per frame, and apply all `tags` before `stop_offset`.

        A frame within which the true modulation or the Shield's state changes has neither `truth`
        nor `shield`.
        """
        pending_tags = deque(tag for tag in tags if tag.offset < stop_offset)
        entries = []
        for offset in frame_offsets:
            has_transition = False
            while pending_tags and pending_tags[0].offset < offset + frame_offsets.step:
                has_transition |= (
                    self._apply_tag(tag := pending_tags.popleft()) and tag.offset > offset
                )
            entry = {
                "offset": offset,
                "length": frame_offsets.step,
                **({} if has_transition else self._metadata),
            }
            if self._time_reference:
                entry["time"] = self._compute_time(offset)
            entries.append(entry)
        for tag in pending_tags:
            self._apply_tag(tag)
        return entries

    def _compute_time(self, offset: int) -> float:
        reference_offset, reference_time = self._time_reference or (0, 0.0)
        return reference_time + (offset - reference_offset) / self.samp_rate

    def _apply_tag(self, tag: Tag) -> bool:
        """Apply `tag`, and return whether the true modulation or the Shield's state changed."""
        key, previous_metadata = format_pmt(tag.key), dict(self._metadata)
        if key == "modulation" and not self._has_fixed_truth:
            self._metadata["truth"] = format_pmt(tag.value)
        elif key == SHIELD_STATE_KEY:
            self._metadata["shield"] = pmt.is_true(tag.value)
        elif key == "rx_time" and pmt.is_tuple(tag.value):
            self._time_reference = tag.offset, sum(pmt.to_python(tag.value))
        elif key == "rx_rate" and pmt.is_real(tag.value) and pmt.to_double(tag.value) > 0:
            self._time_reference = self._time_reference and (
                tag.offset,
                self._compute_time(tag.offset),
            )
            self.samp_rate = pmt.to_double(tag.value)
        return previous_metadata != self._metadata
