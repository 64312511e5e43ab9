"""The Shield block."""

from typing import Any

from ..protection.realtime import create_live_engine
from ..protection.settings import Settings
from ..signals import PAPER_SAMP_RATE
from .shield_internals.stream_options import StreamOptions
from .shield_internals.stream_shield import StreamShield


class shield(StreamShield):
    """Adds a perturbation that hides the stream's modulation from classifiers.

    The output has as many samples as the input, and tags keep their offsets. A partial frame is
    flushed at the end of a burst or of the stream, or after the input has stalled for `flush_ms`.
    The other parameters are those of `Settings`. Setters are thread-safe and apply from the next
    frame.
    """

    def __init__(
        self,
        samp_rate: float = PAPER_SAMP_RATE,
        *,
        enabled: bool = True,
        flush_ms: float = 100.0,
        length_tag_key: str = "",
        state_tag_key: str = "",
        **settings: Any,
    ) -> None:
        options = StreamOptions(enabled, flush_ms, length_tag_key, state_tag_key)
        engine, throughput = create_live_engine(
            Settings.from_keywords({"samp_rate": samp_rate, **settings})
        )
        super().__init__(engine, options)
        if throughput < samp_rate:
            advice = (
                "lower the sample rate" if engine.method == "feedforward" else "use feedforward"
            )
            self.core.log.warn(
                f"{engine.method} reaches about {throughput:,.0f} of the {samp_rate:,.0f} "
                "samples per second on this host, so a radio would underflow; "
                f"{advice}, or use a GPU"
            )
