"""Command-line options that map to the Shield's `Settings`."""

import argparse
from dataclasses import fields
from fractions import Fraction
from typing import TYPE_CHECKING

from ..models import DEFAULT_NETWORK
from ..protection.presets import PRESET_PATHS
from .options import add_band, add_model, parse_nonnegative_int

if TYPE_CHECKING:
    from ..protection.settings import Settings


def _parse_nonempty_string(text: str) -> str:
    """Reject an empty value, so that an unset shell variable does not select the default."""
    if not text:
        raise argparse.ArgumentTypeError("the value must not be empty")
    return text


def _parse_fraction(text: str) -> float:
    try:
        return float(Fraction(text))
    except (ValueError, ZeroDivisionError) as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number like 1/2 or 0.75") from error


def add_method(parser: argparse.ArgumentParser) -> None:
    """Add `--method`."""
    parser.add_argument(
        "--method",
        default="auto",
        help="auto (default), dc-pgd-link or feedforward; for study: dc-pgd, dc-pgd-aligned, "
        "fgsm, pgd, cw, mpa or noise",
    )


def add_budget(parser: argparse.ArgumentParser, has_max_loss: bool = True) -> None:
    """Add `--psr` and `--seed`, and `--max-loss` if `has_max_loss`."""
    if has_max_loss:
        parser.add_argument(
            "--max-loss",
            type=float,
            dest="max_loss_db",
            metavar="DB",
            help="largest SNR penalty at the intended receiver, in dB (default: 3, unless "
            "--psr is given)",
        )
    default_help = (
        "none, but -20 for the study methods and --transparent" if has_max_loss else "-20"
    )
    parser.add_argument(
        "--psr",
        type=float,
        dest="psr_db",
        metavar="DB",
        help=f"perturbation-to-signal power ratio (PSR), in dB (default: {default_help})",
    )
    parser.add_argument(
        "--seed",
        type=parse_nonnegative_int,
        help="a seed for repeatable output (default: new in each run; 0 in a study)",
    )


def add_receiver(parser: argparse.ArgumentParser) -> None:
    """Add the options that describe the intended receiver and limit its degradation."""
    group = parser.add_argument_group("the intended receiver")
    group.add_argument(
        "--detector",
        type=_parse_nonempty_string,
        help="any (default), coherent, or noncoherent: a differential detector for PSK, a "
        "discriminator for FSK",
    )
    group.add_argument(
        "--loop-bw",
        type=float,
        help="largest carrier or timing loop bandwidth, as GNU Radio's loop_bw (default: 0.0628)",
    )
    group.add_argument(
        "--code-rate",
        type=_parse_fraction,
        metavar="RATE",
        help="the rate of the soft-decision code, such as 1/2 or 0.75 (default: uncoded)",
    )
    group.add_argument(
        "--amplifier",
        type=_parse_nonempty_string,
        help="any (default) keeps the envelope of FSK constant; linear lets it vary",
    )
    group.add_argument(
        "--max-evm",
        type=float,
        dest="max_evm_db",
        metavar="DB",
        help="largest error vector magnitude (EVM) at the receiver, in dB; "
        "0 turns the limit off (default: what the waveform tolerates)",
    )
    group.add_argument(
        "--transparent",
        action="store_true",
        help="perturb only in the null space of the matched filter",
    )
    group.add_argument(
        "--sps",
        type=float,
        help="samples per symbol of a root-raised-cosine signal (default: detected)",
    )
    group.add_argument("--rolloff", type=float, help="root-raised-cosine roll-off (default: 0.35)")


def add_tuning(parser: argparse.ArgumentParser) -> None:
    """Add the options for the methods' hyperparameters."""
    group = parser.add_argument_group("tuning")
    group.add_argument(
        "--steps", type=int, help="number of gradient steps (default: depends on --method)"
    )
    group.add_argument("--step-size", type=float, help="length of one step, relative to the budget")
    group.add_argument(
        "--cam", help="the activation map: gradcam (default), gradcam++, layercam, ..."
    )
    group.add_argument(
        "--mask-threshold",
        type=float,
        help="dc-pgd perturbs where the activation map reaches this value (default: 0.6)",
    )
    group.add_argument(
        "--min-mask-share",
        type=float,
        help="minimum fraction of a frame that dc-pgd perturbs; 0.75 makes it about as strong "
        "as pgd (default: 0, as in the paper)",
    )
    group.add_argument(
        "--cam-weight", type=float, help="0 to 1: how closely dc-pgd-link follows the Grad-CAM map"
    )
    group.add_argument(
        "--network", default=DEFAULT_NETWORK, help="a feed-forward network from `advshield train`"
    )


def add_shield(parser: argparse.ArgumentParser) -> None:
    """Add all of the Shield's options, for a command that protects the recording IN."""
    add_method(parser)
    add_budget(parser)
    parser.add_argument(
        "--disguise",
        type=_parse_nonempty_string,
        metavar="NAME",
        help="map the symbols exactly onto this higher-order constellation, such as 16QAM",
    )
    parser.add_argument(
        "--profile",
        type=_parse_nonempty_string,
        metavar="NAME|FILE",
        help=f"a preset ({', '.join(PRESET_PATHS)}), or a JSON link profile as "
        "`advise --save-profile` writes it (default: estimated)",
    )
    parser.add_argument("--modulation", help="the modulation in IN (default: detected)")
    add_band(parser, "measured")
    add_receiver(parser)
    add_model(parser)
    add_tuning(parser)


def build_settings(args: argparse.Namespace, samp_rate: float | None) -> "Settings":
    """Return the `Settings` whose fields are set by the options of the same names in `args`."""
    from ..protection.settings import Settings

    values = {field.name: getattr(args, field.name, None) for field in fields(Settings)}
    values["samp_rate"] = samp_rate
    return Settings(**{name: value for name, value in values.items() if value is not None})
