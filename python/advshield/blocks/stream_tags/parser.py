"""Stream tag keys, and the conversion of tags to the engine's marks."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import pmt

from ...protection.framing.bursts import Mark

MODULATION_KEY = pmt.intern("modulation")
SHIELD_STATE_KEY = "shield"  # the AMC Sink keeps one tally per value of this tag


class Tag(NamedTuple):
    """A stream tag, with its fields in the argument order of `add_item_tag`."""

    offset: int
    key: Any
    value: Any
    source: Any = pmt.PMT_F


def format_pmt(value: Any) -> str:
    """Return a PMT symbol's name, or the printed form of any other PMT."""
    return pmt.symbol_to_string(value) if pmt.is_symbol(value) else str(value)


class TagParser:
    """Converts modulation, burst and length tags to `Mark` objects."""

    def __init__(self, length_tag_key: str = "") -> None:
        self._length_tag_key = length_tag_key
        self._declared_end_offset: int | None = None
        self.has_seen_bursts = False

    def parse_marks(self, tags: Iterable[Tag], stop_offset: int) -> list[Mark]:
        """Return the marks before `stop_offset`, given the `tags` sorted by offset."""
        marks: list[Mark] = []
        for offset, key, value, _ in tags:
            marks += self._iterate_due_marks(offset)
            if (name := format_pmt(key)) == "modulation":
                marks.append(Mark(offset, format_pmt(value)))
            elif name in ("tx_sob", "tx_eob") and not pmt.is_false(value):
                marks.append(
                    Mark(offset, starts_burst=name == "tx_sob", ends_burst=name == "tx_eob")
                )
                self.has_seen_bursts |= name == "tx_sob"
            elif name == self._length_tag_key and (pmt.is_integer(value) or pmt.is_uint64(value)):
                # Stock modulators leave wrong lengths, so the next tag overrides this length.
                length = pmt.to_long(value) if pmt.is_integer(value) else pmt.to_uint64(value)
                self._declared_end_offset = offset + length - 1 if length > 0 else None
                marks.append(Mark(offset, starts_burst=True))
                self.has_seen_bursts = True
        return [*marks, *self._iterate_due_marks(stop_offset)]

    def _iterate_due_marks(self, stop_offset: int) -> Iterator[Mark]:
        """Yield the end mark of a length-tagged burst that ends before `stop_offset`."""
        if (end_offset := self._declared_end_offset) is not None and end_offset < stop_offset:
            self._declared_end_offset = None
            yield Mark(end_offset, ends_burst=True)
