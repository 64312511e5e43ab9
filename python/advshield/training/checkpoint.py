"""Checkpoint files, from which an interrupted training run resumes."""

import io
import pickle
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ..errors import InputError, check_version
from ..files.limits import MAX_CHECKPOINT_BYTES, check_byte_limit
from ..files.staging import stage_output
from .distributed import get_rank

FORMAT_VERSION = 1
_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    pickle.UnpicklingError,
    RuntimeError,
    KeyError,
    TypeError,
    EOFError,
)


@dataclass(frozen=True)
class Checkpoint:
    """The file at `path`, valid only for `command`, and saved about every `interval_seconds`."""

    path: Path
    command: str
    interval_seconds: float = 30.0

    def load_state(self) -> dict[str, Any] | None:
        """Return the saved state, or `None` if there is no file. Unpickling is `weights_only`."""
        if not self.path.exists():
            return None
        try:
            with zipfile.ZipFile(self.path) as archive:
                byte_count = sum(entry.file_size for entry in archive.infolist())
            check_byte_limit(
                self.path, byte_count, MAX_CHECKPOINT_BYTES, "a checkpoint", "delete it"
            )
            document = torch.load(self.path, "cpu", weights_only=True)
            version, command, state = (
                document["format_version"],
                document["command"],
                document["state"],
            )
        except _CORRUPTION_ERRORS as error:
            raise InputError(f"{self.path} is damaged; delete it to restart training") from error
        check_version(self.path, version, FORMAT_VERSION)
        if command != self.command:
            raise InputError(f"{self.path} belongs to `{command}`; run that, or delete the file")
        return dict(state)

    def save_state(self, state: dict[str, Any]) -> None:
        """Write `state` atomically on rank 0. Other ranks do nothing."""
        if get_rank() == 0:
            document = {"format_version": FORMAT_VERSION, "command": self.command, "state": state}
            # Serialise in memory, because torch.save to a file masks the OSError of a full disk.
            torch.save(document, content := io.BytesIO())
            with stage_output(self.path) as temporary_path:
                temporary_path.write_bytes(content.getbuffer())
