"""The layout of a burst in frames, and of the windows around them."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

from ...signals.band import Band
from ..settings import MAX_SPS

# The link methods' window at the working rate: a margin, the frame, the cross-fade, a margin.
_LINK_FRAME_LEN, _LINK_MARGIN, _LINK_FADE = 1024, 96, 64
LINK_WINDOW_LEN = _LINK_FRAME_LEN + _LINK_FADE + 2 * _LINK_MARGIN
MAX_WINDOW_LEN = LINK_WINDOW_LEN * MAX_SPS // 2
_SHORT_FRAME_LENS = (128, 256, 384, 512, 640, 768)  # at the working rate; their FFTs are fast
# Windows for one whole burst, and their margin, which holds the taper and the pulses' tails.
_BURST_WINDOW_LENS, _BURST_MARGIN = (128, 192, 256, 320, 384, 512, 640, 768, 896), 16
_MAX_WORKING_BAND = 0.72
_RATIOS = (1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, MAX_SPS // 2)


def select_ratio(band: Band) -> float:
    """Return the decimation at which `band` fills about as much as at 2 samples per symbol."""
    return max(r for r in _RATIOS if r == 1 or r * band.width <= _MAX_WORKING_BAND)


@dataclass(frozen=True)
class Framing:
    """Lengths in samples of the stream.

    A method gets the window `margin + frame_len + fade + margin` at the *working rate*, which is
    `ratio` times lower. Its perturbation cross-fades into the next frame's over the first `fade`
    samples of that frame. If `follows_waveform` is set, the engine uses the framing of the detected
    waveform instead.
    """

    frame_len: int
    margin: int = 0
    fade: int = 0
    ratio: float = 1
    follows_waveform: bool = False

    @classmethod
    def from_ratio(cls, ratio: float, scale: int = 1) -> "Framing":
        """Return overlapping windows of `scale` times LINK_WINDOW_LEN working samples."""
        lengths = LINK_WINDOW_LEN, _LINK_MARGIN, _LINK_FADE
        window_len, margin, fade = (round(length * scale * ratio) for length in lengths)
        return cls(window_len - fade - 2 * margin, margin, fade, ratio, follows_waveform=True)

    @classmethod
    def for_link(cls, band: Band, sps: float | None = None) -> "Framing":
        """Return overlapping windows at 2 samples per symbol, or at a rate that suits `band`."""
        return cls.from_ratio(sps / 2 if sps else select_ratio(band))

    @classmethod
    def from_frame_len(cls, frame_len: int, sps: float | None = None) -> "Framing":
        """Return the paper's aligned frames; with `sps`, in windows of whole symbols."""
        if not sps:
            return cls(frame_len)
        fade = min(round(_LINK_FADE * sps / 2), frame_len // 2)
        symbol_count = math.floor((frame_len + fade) / sps) + _LINK_MARGIN
        margin, remainder = divmod(round(symbol_count * sps) - frame_len - fade, 2)
        return cls(frame_len, margin, fade + remainder)

    @property
    def look_ahead(self) -> int:
        """Samples after its end that a frame waits for."""
        return self.fade + self.margin

    @property
    def smoothing_len(self) -> int:
        """Samples over which a perturbation's envelope may change; 0 for the paper's frames."""
        return self.fade or round(_LINK_FADE * self.ratio * self.follows_waveform)

    @property
    def latency(self) -> int:
        """The maximum number of samples that a sample waits for."""
        return self.frame_len + self.look_ahead

    @property
    def window_len(self) -> int:
        """Samples in a window."""
        return self.margin + self.latency

    @property
    def working_len(self) -> int:
        """Samples in a window at the working rate."""
        return round(self.window_len / self.ratio)

    @property
    def frame(self) -> slice:
        """The frame's position in its window."""
        return slice(self.margin, self.margin + self.frame_len)

    @property
    def frame_and_fade(self) -> slice:
        """The part of a window that reaches the output."""
        return slice(self.margin, self.margin + self.frame_len + self.fade)

    @property
    def working_frame(self) -> slice:
        """The frame's position at the working rate."""
        return slice(round(self.frame.start / self.ratio), round(self.frame.stop / self.ratio))


@lru_cache(maxsize=256)
def shorten_framing(framing: Framing, sample_count: int) -> Framing:
    """Return `framing` with the shortest frame that holds `sample_count`, if that is shorter."""
    overhead = framing.window_len - framing.frame_len
    for working_len in _SHORT_FRAME_LENS:
        window_len = round((LINK_WINDOW_LEN - _LINK_FRAME_LEN + working_len) * framing.ratio)
        if sample_count <= window_len - overhead < framing.frame_len:
            return replace(framing, frame_len=window_len - overhead)
    return framing


@lru_cache(maxsize=256)
def fit_burst_framing(framing: Framing, sample_count: int) -> Framing:
    """Return the shortest framing with all of a short burst in one frame, or else `framing`.

    It has no cross-fade, since no other frame continues that burst.
    """
    margin = round(_BURST_MARGIN * framing.ratio)
    for working_len in _BURST_WINDOW_LENS:
        frame_len = round(working_len * framing.ratio) - 2 * margin
        if sample_count <= frame_len < framing.frame_len:
            return replace(framing, frame_len=frame_len, margin=margin, fade=0)
    return framing
