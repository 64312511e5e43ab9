"""The Symbol Shield block."""

from typing import Any

from ..protection.settings import Settings
from ..protection.symbols.engine import SymbolEngine
from .shield_internals.stream_options import StreamOptions
from .shield_internals.stream_shield import StreamShield
from .shield_internals.symbol_core import SymbolCore


class symbol_shield(StreamShield):
    """Adds offsets to the symbols of `constellation`, ahead of the pulse filter or the modulator.

    `constellation` is a GNU Radio constellation object, a name or a list of points. Other values
    pass unchanged, and tags keep their offsets. Held symbols are flushed at the end of a packet or
    of the stream, or after the input has stalled for `flush_ms`. The other parameters are those of
    `protect_symbols`. Setters are thread-safe and apply to the symbols that have not left.
    """

    core_class = SymbolCore
    engine: SymbolEngine

    def __init__(
        self,
        constellation: Any,
        vlen: int = 1,
        *,
        enabled: bool = True,
        flush_ms: float = 100.0,
        length_tag_key: str = "packet_len",
        state_tag_key: str = "",
        **settings: Any,
    ) -> None:
        options = StreamOptions(enabled, flush_ms, length_tag_key, state_tag_key)
        engine = SymbolEngine(constellation, Settings.from_keywords(settings), vlen)
        super().__init__(engine, options, engine.vlen)

    @property
    def passed_count(self) -> int:
        """The number of values that passed unchanged while the block was enabled."""
        return self.engine.passed_count
