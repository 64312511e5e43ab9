"""Measure the sample rate that this host sustains with each method."""

import argparse

from .options import Report, add_model
from .shield_options import add_receiver, add_tuning, build_settings

_DEFAULT_METHODS = ("feedforward", "dc-pgd-link", "dc-pgd")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--method",
        action="append",
        dest="methods",
        help=f"repeatable (default: {', '.join(_DEFAULT_METHODS)})",
    )
    parser.add_argument(
        "--seconds", type=float, default=2.0, help="duration per method (default: %(default)g)"
    )
    add_receiver(parser)
    add_model(parser)
    add_tuning(parser)


def run_command(args: argparse.Namespace) -> Report:
    from dataclasses import replace

    import torch

    from ..errors import check_range
    from ..models.device import get_fastest_dtype, select_device
    from ..protection.methods import resolve_method_name
    from ..protection.methods.pacing import HEADROOM
    from ..protection.realtime import measure_sustained_rate

    check_range("--seconds", args.seconds, 0.01, 600)
    device, settings = select_device(args.device), build_settings(args, None)
    rates = {
        name: measure_sustained_rate(replace(settings, method=name), args.seconds)
        for name in map(resolve_method_name, args.methods or _DEFAULT_METHODS)
    }
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "precision": str(get_fastest_dtype(device)).removeprefix("torch."),
        "threads": torch.get_num_threads(),
        "methods": {
            name: {"rate": rate, "serves": rate / HEADROOM} for name, rate in rates.items()
        },
    }


def format_report(report: Report) -> str:
    lines = [
        f"{report['device']}, {report['threads']} threads, {report['precision']}\n",
        f"{'method':16}{'samples/s':>18}{'max. radio sample rate':>24}",
    ]
    for name, result in report["methods"].items():
        lines.append(f"{name:16}{result['rate']:18,.0f}{result['serves']:24,.0f}")
    return "\n".join(lines)
