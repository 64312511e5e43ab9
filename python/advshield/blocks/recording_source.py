"""The Recording Source block."""

from pathlib import Path

from ..files.formats import open_recording
from ..signals import Samples
from .base import STREAM, WORK_DONE, Block


class recording_source(Block):
    """Plays a recording once, unthrottled, in any format that `advshield protect` reads."""

    def __init__(self, path: str | Path = "", format: str | None = None) -> None:
        super().__init__("recording_source", None, STREAM)
        self._recording = open_recording(path, format)
        self._read_offset = 0  # `nitems_written` resets when the flowgraph restarts

    def process(self, output: Samples) -> int:
        if self._read_offset >= self._recording.header.length:
            return WORK_DONE
        samples = self._recording.read(self._read_offset, self._read_offset + len(output))
        output[: len(samples)] = samples
        self._read_offset += len(samples)
        return len(samples)
