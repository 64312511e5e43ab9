"""The parameters of a Shield on a stream that are no engine settings."""

import math
from dataclasses import dataclass

from ...errors import InputError, check_flag, check_range


@dataclass(frozen=True)
class StreamOptions:
    """Construct it before the engine, whose warm-up takes seconds, so that bad values fail fast."""

    enabled: bool
    flush_ms: float
    length_tag_key: str
    state_tag_key: str

    def __post_init__(self) -> None:
        check_flag("enabled", self.enabled)
        check_range("flush_ms", self.flush_ms, 0, math.inf)
        for name in ("length_tag_key", "state_tag_key"):
            if not isinstance(key := getattr(self, name), str | None):
                raise InputError(f"{name} must be a string such as 'packet_len', not {key!r}")
