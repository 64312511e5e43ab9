"""Command-line options for a USRP."""

import argparse

from ..errors import check_positive, check_range


def add_radio(parser: argparse.ArgumentParser, gain: float, seconds: float) -> None:
    """Add `--freq`, `--device-args`, `--gain` and `--seconds`, the last two with these defaults."""
    group = parser.add_argument_group("the USRP")
    group.add_argument("--freq", type=float, metavar="HZ", help="the centre frequency; no default")
    group.add_argument(
        "--device-args", default="", help="UHD device arguments, such as serial=1234"
    )
    group.add_argument(
        "--gain",
        type=float,
        default=gain,
        help="normalised gain, from 0 to 1 (default: %(default)g)",
    )
    group.add_argument(
        "--seconds", type=float, default=seconds, help="the duration (default: %(default)g)"
    )


def get_radio_settings(
    args: argparse.Namespace, samp_rate: float
) -> tuple[str, float, float, float]:
    """Validate the radio options, and return `(device_args, freq, samp_rate, gain)`."""
    for name, value in (
        ("--freq", args.freq),
        ("--samp-rate", samp_rate),
        ("--seconds", args.seconds),
    ):
        check_positive(name, value)
    check_range("--gain", args.gain, 0, 1)
    return args.device_args, args.freq, samp_rate, args.gain
