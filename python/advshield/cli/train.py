"""Train an eavesdropper, or the feed-forward method's network."""

import argparse
import shlex
from pathlib import Path
from typing import Any

from ..errors import InputError, check_range
from ..files.limits import MAX_WIDTH
from ..models import DEFAULT_MODEL, OFFSET_KINDS, SURROGATE_MODELS
from . import train_eavesdropper, train_feedforward
from .options import Report, add_dataset, add_device, add_format, add_seed

_RECORDED_OPTIONS = (
    "architecture",
    "width",
    "batch_size",
    "seed",
    "modulation",
    "dataset",
    "recording",
)
_OPTIONS_BY_RECIPE = {"quick": ("steps", "signals"), "paper": ("recipe", "epochs", "patience")}
_OPTION_RANGES = {
    "steps": (1, 1e9),
    "batch_size": (2, 4096),
    "epochs": (1, 1e6),
    "patience": (1, 1e6),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", type=Path, metavar="OUT", help="the .safetensors file to write")
    parser.add_argument(
        "--architecture",
        help="resnet18 (default), resnet18-textbook, vgg, inception, cldnn, transformer, "
        "cumulant, polar, spectrogram or feedforward",
    )
    parser.add_argument("--width", type=int, help="channels of the first layer (default: 32)")
    parser.add_argument("--from", dest="start", help="continue training this shipped model or file")
    parser.add_argument(
        "--steps", type=int, default=10000, help="number of batches (default: %(default)s)"
    )
    parser.add_argument(
        "--batch-size", type=int, default=64, help="frames per batch (default: %(default)s)"
    )
    parser.add_argument(
        "--signals", default="varied", help="varied (default), paper, strong, close or impaired"
    )
    parser.add_argument(
        "--checkpoint-every",
        type=float,
        default=30,
        metavar="SECONDS",
        help="time between checkpoints (default: %(default)s)",
    )
    add_seed(parser)
    add_device(parser)
    group = parser.add_argument_group("an eavesdropper")
    group.add_argument(
        "--recipe",
        choices=_OPTIONS_BY_RECIPE,
        default="quick",
        help="the training recipe (default: %(default)s)",
    )
    group.add_argument(
        "--epochs", type=int, default=200, help="maximum epochs for --recipe paper (default: 200)"
    )
    group.add_argument(
        "--patience",
        type=int,
        default=30,
        help="stop after this many epochs without a lower validation loss (default: 30)",
    )
    group.add_argument(
        "--add-class",
        action="append",
        metavar="NAME",
        help="add an output for this class to the --from model; repeatable",
    )
    add_dataset(group)
    group.add_argument(
        "--min-snr",
        type=float,
        default=10.0,
        metavar="DB",
        help="lowest SNR of the frames to train on (default: 10)",
    )
    group.add_argument(
        "--frames", type=int, help="maximum number of training frames (default: all)"
    )
    group = parser.add_argument_group("feedforward")
    group.add_argument(
        "--model",
        action="append",
        help="a target classifier; repeatable "
        f"(default: {', '.join((DEFAULT_MODEL, *SURROGATE_MODELS))})",
    )
    group.add_argument(
        "--part",
        action="append",
        choices=("psr", *OFFSET_KINDS),
        help="train only the network for a PSR, or for one kind of waveform; repeatable "
        "(default: all that the signals need, --steps each)",
    )
    group.add_argument("--recording", type=Path, help="train only on this recording")
    add_format(group)
    group.add_argument(
        "--modulation", help="train only on this class; with --recording, its modulation"
    )


def _format_command(args: argparse.Namespace, previous_command: str | None) -> str:
    """Return the shell command that reproduces the model, with paths reduced to file names.

    `previous_command` is the command that trained the `--from` model.
    """
    names = [*_RECORDED_OPTIONS, *_OPTIONS_BY_RECIPE[args.recipe]]
    names += ["min_snr", "frames"] if args.dataset or args.recipe == "paper" else []
    options = [(name, getattr(args, name)) for name in names]
    options += [("model", Path(model)) for model in args.model or ()]
    options += [("part", part) for part in args.part or ()]
    options += [("add_class", name) for name in args.add_class or ()]
    argv = ["advshield", "train", "OUT", *(["--from", "OUT"] if previous_command else [])]
    for name, value in options:
        if value is not None:
            argv += [f"--{name.replace('_', '-')}", getattr(value, "name", str(value))]
    return f"{previous_command} && {shlex.join(argv)}" if previous_command else shlex.join(argv)


def _build_metadata(args: argparse.Namespace) -> dict[str, Any]:
    """Return the model file's metadata: `architecture`, `width` and `command`."""
    from ..models import store
    from ..models.architectures import ARCHITECTURES
    from ..models.feedforward import ARCHITECTURE
    from ..protection.settings import parse_choice

    start_metadata = store.read_metadata(args.start) if args.start else {}
    if start_metadata and (args.architecture or args.width):
        raise InputError(
            "--from fixes the architecture and the width; omit --architecture and --width"
        )
    architecture = start_metadata.get("architecture") or args.architecture or DEFAULT_MODEL
    width = int(start_metadata.get("width", 32 if args.width is None else args.width))
    check_range("--width", width, 4, MAX_WIDTH)
    return {
        "architecture": parse_choice((*ARCHITECTURES, ARCHITECTURE), "architecture", architecture),
        "width": width,
        "command": _format_command(args, start_metadata.get("command")),
    }


def run_command(args: argparse.Namespace) -> Report | None:
    for name, (low, high) in _OPTION_RANGES.items():
        check_range(f"--{name.replace('_', '-')}", getattr(args, name), low, high)
    if args.out.suffix != ".safetensors":
        raise InputError(f"{args.out} is not a model file name; use the extension .safetensors")

    if args.add_class and not args.start:
        raise InputError("--add-class needs --from; a new model has every class of its data")

    import torch

    from ..files.staging import check_output
    from ..models.feedforward import ARCHITECTURE
    from ..training import distributed
    from ..training.checkpoint import Checkpoint

    check_output(args.out)
    metadata = _build_metadata(args)
    checkpoint = Checkpoint(
        args.out.with_suffix(".checkpoint"), metadata["command"], args.checkpoint_every
    )
    is_feedforward = metadata["architecture"] == ARCHITECTURE
    train_model = (
        train_feedforward.train_model if is_feedforward else train_eavesdropper.train_model
    )
    torch.manual_seed(args.seed)
    with distributed.join_process_group(args.device) as device:
        report = train_model(args, metadata, device, checkpoint)
    if report is None:
        return None
    checkpoint.path.unlink(missing_ok=True)
    return {"output": str(args.out), **report}


def format_report(report: Report) -> str:
    if "confusion" in report:
        summary = train_eavesdropper.format_report(report)
    else:
        summary = train_feedforward.format_report(report)
    return f"Wrote {report['output']}.\n{summary}"
