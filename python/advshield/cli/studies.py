"""Options and output handling shared by the studies of `evaluate`."""

import argparse
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InputError
from .options import Report, add_dataset

if TYPE_CHECKING:
    from ..models.classifier import Classifier


def add_output_directory(parser: argparse.ArgumentParser, default_directory: str) -> None:
    """Add `--out`."""
    parser.add_argument(
        "--out",
        type=Path,
        default=Path(default_directory),
        help="the output directory (default: %(default)s)",
    )


def add_study(
    parser: argparse.ArgumentParser, default_directory: str, eavesdroppers_help: str
) -> None:
    """Add `--out`, `--quick`, `--dataset` and `--eavesdropper`."""
    add_output_directory(parser, default_directory)
    parser.add_argument(
        "--quick", action="store_true", help="run a reduced study, in under a minute"
    )
    add_dataset(parser)
    parser.add_argument(
        "--eavesdropper",
        action="append",
        help=f"a model to score; repeatable (default: {eavesdroppers_help})",
    )


def check_output_directory(directory: Path) -> None:
    """Raise `InputError` if a file blocks `directory`, before a study runs for minutes."""
    if not next(
        path for path in (directory, *directory.absolute().parents) if path.exists()
    ).is_dir():
        raise InputError(
            f"{directory} or one of its parents is a file, not a directory; change --out"
        )


def load_models(names: Iterable[str], device: str) -> "dict[str, Classifier]":
    """Load each model in `names` for inference on `device`, and return them by name."""
    from ..models.classifier import load_inference_model

    return {name: load_inference_model(name, device) for name in names}


@contextmanager
def stage_study_output(stem: Path, report: Report, markdown: str) -> Iterator[Path]:
    """Stage `stem`.json and `stem`.md, and yield the staging directory for the figures.

    All files are moved to the directory of `stem` when the context exits.
    """
    from ..files.staging import stage_output

    stem.parent.mkdir(parents=True, exist_ok=True)
    with stage_output(stem.with_suffix(".json")) as json_path:
        json_path.write_text(json.dumps(report, indent=1))
        json_path.with_suffix(".md").write_text(markdown, "utf-8")
        yield json_path.parent
