"""Evaluate the protection, and write tables, figures and JSON."""

import argparse

from . import evaluate_link, evaluate_paper, evaluate_standards
from .options import add_commands

STUDIES = {"paper": evaluate_paper, "link": evaluate_link, "standards": evaluate_standards}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_commands(parser, STUDIES, "STUDY")
