"""Options that several commands share."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from ..models import DEFAULT_MODEL

Report = dict[str, Any]


def parse_nonnegative_int(text: str) -> int:
    """Parse an integer in [0, 2**62), as an argparse `type`."""
    if not 0 <= int(text) < 2**62:
        raise argparse.ArgumentTypeError(f"{text} is not a non-negative integer below 2**62")
    return int(text)


def add_commands(
    parser: argparse.ArgumentParser, modules: Mapping[str, ModuleType], metavar: str
) -> None:
    """Add a subcommand for each of `modules`.

    Every module defines `add_arguments(parser)`. Unless it only groups other subcommands, it also
    defines `run_command(args)`, which returns a report, and `format_report(report)`.
    """
    commands = parser.add_subparsers(metavar=metavar, required=True)
    for name, module in modules.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        if hasattr(module, "run_command"):
            command.add_argument("--json", action="store_true", help="print the report as JSON")
            command.set_defaults(module=module, prog=command.prog)


def add_seed(parser: argparse.ArgumentParser) -> None:
    """Add `--seed`."""
    parser.add_argument(
        "--seed",
        type=parse_nonnegative_int,
        default=0,
        help="the random seed (default: %(default)s)",
    )


def add_device(parser: argparse.ArgumentParser) -> None:
    """Add `--device`."""
    parser.add_argument("--device", default="auto", help="auto (default), cpu, cuda or cuda:N")


def add_model(parser: argparse.ArgumentParser) -> None:
    """Add `--model` and `--device`."""
    parser.add_argument(
        "--model",
        default=DEFAULT_MODEL,
        help="a shipped model, or a .safetensors or .onnx file (default: %(default)s)",
    )
    add_device(parser)


def add_format(parser: "argparse._ActionsContainer") -> None:
    """Add `--format`."""
    parser.add_argument(
        "--format",
        help="the file format (default: by extension): cf32, cs16, cs8, cu8, sigmf, wav or npy",
    )


def add_dataset(parser: "argparse._ActionsContainer") -> None:
    """Add `--dataset`."""
    parser.add_argument(
        "--dataset",
        type=Path,
        help="a HisarMod, RadioML or labelled SigMF data set (default: generated signals)",
    )


def _parse_figure_path(text: str) -> Path:
    if Path(text).suffix.lower() not in (".png", ".pdf", ".svg"):
        raise argparse.ArgumentTypeError(f"{text} does not end in .png, .pdf or .svg")
    return Path(text)


def add_figure(parser: argparse.ArgumentParser, default: str) -> None:
    """Add `--figure`, with the file name `default`."""
    parser.add_argument(
        "--figure",
        type=_parse_figure_path,
        default=default,
        help="the figure to write (default: %(default)s)",
    )


def add_recording(parser: argparse.ArgumentParser, optional_help: str | None = None) -> None:
    """Add IN, `--format` and `--samp-rate`. With `optional_help`, IN is optional."""
    parser.add_argument(
        "input",
        type=Path,
        nargs=optional_help and "?",
        metavar="IN",
        help=optional_help or "a recording",
    )
    add_format(parser)
    parser.add_argument(
        "--samp-rate", type=float, metavar="HZ", help="the sample rate (default: from the file)"
    )


def add_samp_rate(parser: argparse.ArgumentParser) -> None:
    """Add `--samp-rate`, for a command that generates its signal."""
    parser.add_argument(
        "--samp-rate",
        type=float,
        default=200e3,
        metavar="HZ",
        help="the sample rate (default: 200e3)",
    )


def add_band(parser: argparse.ArgumentParser, default_help: str) -> None:
    """Add `--bandwidth` and `--offset`. `default_help` describes the default bandwidth."""
    parser.add_argument(
        "--bandwidth",
        type=float,
        metavar="HZ",
        help=f"two-sided bandwidth (default: {default_help})",
    )
    parser.add_argument(
        "--offset",
        type=float,
        default=0.0,
        metavar="HZ",
        help="the band's centre frequency offset (default: 0)",
    )


def add_channel(parser: argparse.ArgumentParser, snr_db: float) -> None:
    """Add `--channel`, and `--snr` with the default `snr_db`."""
    parser.add_argument(
        "--channel", default="awgn", help="awgn (default), static, rayleigh, rician or nakagami"
    )
    parser.add_argument(
        "--snr", type=float, default=snr_db, metavar="DB", help="the SNR (default: %(default)g)"
    )
