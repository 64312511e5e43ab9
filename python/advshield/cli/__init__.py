"""The `advshield` command. Each subcommand's module defers slow imports to `run_command`."""

import argparse
import importlib
import json
import os
import re
import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from .. import __version__
from ..errors import InputError, ModelError
from .options import add_commands

COMMANDS = (
    "demo",
    "advise",
    "protect",
    "classify",
    "generate",
    "train",
    "evaluate",
    "explain",
    "bench",
    "doctor",
    "air",
    "example",
    "companion",
)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # the default rejects -2e5

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see `{self.prog} --help`\n")


def _build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="advshield", description="Hide a signal's modulation from classifiers.")
    parser.add_argument("--version", action="version", version=__version__)
    modules = {name: importlib.import_module(f".{name}", __name__) for name in COMMANDS}
    add_commands(parser, modules, "COMMAND")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the subcommand in `argv`, print its report, and return the exit status."""
    args = _build_parser().parse_args(argv)
    # Raise KeyboardInterrupt on these signals too, so that temporary files are removed.
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) != signal.SIG_IGN:  # nohup ignores SIGHUP
            signal.signal(signal_number, signal.default_int_handler)
    try:
        report = args.module.run_command(args)
    except (InputError, ModelError, OSError) as error:
        print(f"{args.prog}: {error}", file=sys.stderr)
        return 2
    except ImportError as error:
        print(f"{args.prog}: {error}; `advshield doctor` lists what to install", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    if report is None:  # under torchrun, only rank 0 reports
        return 0
    text = json.dumps(report, indent=2) if args.json else args.module.format_report(report)
    try:
        print(text, flush=True)
    except BrokenPipeError:  # e.g. piped to `head`; avoid a second error in the flush at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 1 if report.get("faults") else 0
