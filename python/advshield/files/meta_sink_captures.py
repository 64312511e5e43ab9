"""Conversion of a File Meta Sink's `rx_freq` and `rx_time` into SigMF captures."""

import math
import re
import struct
from datetime import datetime, timezone
from typing import Any

from .limits import MAX_CAPTURES

_FREQUENCY_FORMATS_BY_TAG = {b"\x03": ">i", b"\x04": ">d", b"\x0b": ">Q", b"\x0d": ">q"}
# Each is a PMT symbol and its value: a number, or a tuple of a uint64 and a double.
_FREQUENCY_PATTERN = re.compile(rb"\x02\x00\x07rx_freq([\x03\x04\x0b\x0d])(.{4,8})", re.DOTALL)
_TIME_PATTERN = re.compile(rb"\x02\x00\x07rx_time\x0c\0\0\0\x02\x0b(.{8})\x04(.{8})", re.DOTALL)
_NS_PER_SECOND = 10**9
_MAX_SECONDS = 1 << 37  # `datetime` ends in the year 9999


def _parse_frequency(header: bytes) -> float | None:
    """Return the `rx_freq` in Hz of a serialised `header`, if it has a finite one."""
    if not (match := _FREQUENCY_PATTERN.search(header)):
        return None
    (frequency,) = struct.unpack_from(_FREQUENCY_FORMATS_BY_TAG[match[1]], match[2] + bytes(4))
    return float(frequency) if math.isfinite(frequency) else None


def _parse_time_ns(header: bytes) -> int | None:
    """Return the `rx_time` in nanoseconds of a serialised `header`, if it has a valid one."""
    if not (match := _TIME_PATTERN.search(header)):
        return None
    seconds, fraction = struct.unpack(">Qd", match[1] + match[2])
    if not (0 <= seconds + fraction < _MAX_SECONDS):
        return None
    return max(seconds * _NS_PER_SECOND + round(fraction * _NS_PER_SECOND), 0)


def _format_time(time_ns: int) -> str:
    seconds, nanoseconds = divmod(time_ns, _NS_PER_SECOND)
    time = datetime.fromtimestamp(min(seconds, _MAX_SECONDS), timezone.utc)
    return f"{time:%Y-%m-%dT%H:%M:%S}.{nanoseconds:09d}Z"


class CaptureList:
    """Starts a capture at each segment where the frequency changes or the time jumps.

    Without `rx_time` tags the sink counts from 0, and the captures then have no time.
    """

    def __init__(self) -> None:
        self.captures: list[dict[str, Any]] = []
        self.is_truncated = False
        self._header_time_ns, self._duration_ns = 0, 0.0  # of the previous segment
        self._tag_time_ns: int | None = None
        self._elapsed_ns = 0.0  # since that `rx_time` tag

    def _advance_time(self, header_time_ns: int | None, item_count: float, item_ns: float) -> bool:
        """Move to the next segment, and return whether an `rx_time` tag makes its time jump.

        The sink advances the header's time only after a segment of the maximum size. After any
        other tag it repeats the previous header's time, so all later headers are too early.
        """
        self._elapsed_ns += self._duration_ns
        time_ns = self._header_time_ns if header_time_ns is None else header_time_ns
        step_ns, tolerance_ns = time_ns - self._header_time_ns, max(item_ns / 2, 2)
        has_jump = step_ns != 0 and abs(step_ns - self._duration_ns) > tolerance_ns
        if has_jump:
            self._tag_time_ns, self._elapsed_ns = time_ns, 0.0
        self._header_time_ns, self._duration_ns = time_ns, item_count * item_ns
        return has_jump

    def add_segment(
        self, header: bytes, sample_start: int, item_count: float, item_rate: float
    ) -> None:
        """Add a segment of `item_count` items, which has `item_rate` items per second."""
        item_ns = _NS_PER_SECOND / item_rate if item_rate >= 1 else 0.0
        has_jump = self._advance_time(_parse_time_ns(header), item_count, item_ns)
        frequency = _parse_frequency(header)
        if self.captures and not has_jump and frequency == self.captures[-1].get("core:frequency"):
            return
        if len(self.captures) == MAX_CAPTURES:
            self.is_truncated = True
            return
        capture: dict[str, Any] = {"core:sample_start": sample_start}
        if frequency is not None:
            capture["core:frequency"] = frequency
        if self._tag_time_ns is not None:
            capture["core:datetime"] = _format_time(self._tag_time_ns + round(self._elapsed_ns))
        self.captures.append(capture)
