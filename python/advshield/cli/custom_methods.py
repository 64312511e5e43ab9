"""Options that select a study's methods, and that load user-defined methods."""

import argparse
import importlib
import runpy
import sys

from ..errors import InputError, get_first_line


def add_custom_methods(parser: argparse.ArgumentParser, default_help: str) -> None:
    """Add `--method` and `--module`. `default_help` lists the default methods."""
    parser.add_argument(
        "--method",
        action="append",
        dest="methods",
        help=f"repeatable (default: {default_help}, and those from --module)",
    )
    parser.add_argument(
        "--module",
        action="append",
        dest="modules",
        help="a Python module or .py file that adds custom methods to METHODS; repeatable",
    )


def select_methods(args: argparse.Namespace, default_methods: tuple[str, ...]) -> list[str]:
    """Import each `--module`, and return the method names of `--method`.

    Without `--method`, return `default_methods` and all user-registered methods.
    """
    from ..protection.methods import BUILT_IN, METHODS, resolve_method_name

    for module in args.modules or ():
        try:
            if module.endswith(".py"):
                runpy.run_path(module)
            else:
                sys.path.append("")  # search the working directory, as `python -c` does
                importlib.import_module(module)
        except Exception as error:  # a user's module may raise any exception
            cause = f"{type(error).__name__}: {get_first_line(error)}"
            raise InputError(f"--module {module} does not load ({cause})") from error
    custom_methods = [name for name in METHODS if name not in BUILT_IN]
    return list(
        dict.fromkeys(map(resolve_method_name, args.methods or (*default_methods, *custom_methods)))
    )
