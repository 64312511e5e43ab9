"""A temporary on-disk cache of a data set's frames."""

import os
import tempfile

import numpy as np

from ...signals import Samples
from ..staging import translate_disk_full_error
from .dataset import Dataset, IndexArray


class FrameCache:
    """The frames of ascending `rows` of a data set in a temporary file, for fast random access."""

    def __init__(self, dataset: Dataset, rows: IndexArray) -> None:
        self._rows, self._frame_bytes = rows, 8 * dataset.frame_len
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (open for the lifetime of the cache)
        with translate_disk_full_error(f"the training frames in TMPDIR, {tempfile.gettempdir()}"):
            for chunk in dataset.iterate_frames(rows):
                self._file.write(chunk.tobytes())
            self._file.flush()

    def __getitem__(self, rows: IndexArray) -> Samples:
        byte_offsets = self._rows.searchsorted(rows) * self._frame_bytes
        frames = bytearray().join(
            os.pread(self._file.fileno(), self._frame_bytes, offset) for offset in byte_offsets
        )
        return np.frombuffer(frames, np.complex64).reshape(len(rows), -1)
