"""Run an example flowgraph or another .grc file without the Companion."""

import argparse
from pathlib import Path
from typing import NoReturn

from ..errors import InputError

_EXAMPLES = {
    path.stem: path
    for path in sorted((Path(__file__).parents[1] / "blocks" / "examples").glob("*.grc"))
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help=f"a .grc file, or {', '.join(_EXAMPLES)}")
    parser.add_argument(
        "options", nargs=argparse.REMAINDER, help="the flowgraph's options; NAME --help lists them"
    )


def run_command(args: argparse.Namespace) -> NoReturn:
    path = _EXAMPLES.get(args.name, Path(args.name))
    if not path.is_file():
        raise InputError(
            f"{args.name} is neither a file nor an example; "
            f"give a .grc file, or one of {', '.join(_EXAMPLES)}"
        )

    from ..blocks.companion.flowgraphs import run_flowgraph

    run_flowgraph(path, args.options)
