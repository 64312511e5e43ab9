"""Open GNU Radio Companion with the AdvShield blocks."""

import argparse
from pathlib import Path
from typing import NoReturn

from ..errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", type=Path, nargs="*", metavar="FILE", help="a .grc flowgraph")


def run_command(args: argparse.Namespace) -> NoReturn:
    for file in args.files:
        if not file.is_file():
            raise InputError(f"{file} does not exist; check the name")

    from ..blocks.companion.flowgraphs import open_companion

    open_companion(args.files)
