"""Run the over-the-air test: a known schedule of signals with the Shield off and on."""

import argparse

from . import air_listen, air_send
from .options import add_commands


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_commands(parser, {"send": air_send, "listen": air_listen}, "SIDE")
