"""Report how well the Shield hides a recording from each classifier, and the SNR penalty."""

import argparse
from pathlib import Path

from ..errors import InputError
from .options import Report, add_figure, add_recording
from .shield_options import add_shield, build_settings
from .studies import load_models


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recording(parser)
    add_figure(parser, "advise.png")
    parser.add_argument(
        "--eavesdropper",
        action="append",
        help="an additional held-out model to evaluate; repeatable",
    )
    parser.add_argument(
        "--save-profile",
        type=Path,
        metavar="FILE",
        help="write the estimated link profile as JSON, for review and for use as --profile",
    )
    parser.add_argument(
        "--exhaustive",
        action="store_true",
        help="examine every sample and measure every kind of segment, however long that takes",
    )
    add_shield(parser)


def run_command(args: argparse.Namespace) -> Report:
    from ..files.formats import open_recording
    from ..files.staging import stage_output

    recording = open_recording(args.input, args.format, args.samp_rate)
    protected_paths = [*recording.files, args.figure]
    if args.save_profile and args.save_profile.resolve() in [
        path.resolve() for path in protected_paths
    ]:
        raise InputError(f"--save-profile would overwrite {args.save_profile}; give another name")
    settings = build_settings(args, recording.header.samp_rate)

    from ..evaluation.link.advice import compute_advice
    from ..evaluation.link.figure import draw_sweeps
    from ..protection.profile_file import write_profile

    with stage_output(args.figure) as figure_path:
        extra_eavesdroppers = load_models(args.eavesdropper or (), args.device)
        report = vars(
            compute_advice(
                recording,
                settings,
                extra_eavesdroppers=extra_eavesdroppers,
                is_exhaustive=args.exhaustive,
            )
        )
        draw_sweeps(report["rows"], figure_path)
        if args.save_profile:
            if not report["profile"]:
                raise InputError("no waveform was detected, so there is no profile to save")
            write_profile(args.save_profile, report["profile"])
    return {key: value for key, value in report.items() if key != "rows"} | {
        "figure": str(args.figure)
    }


def format_report(report: Report) -> str:
    from ..evaluation.link.advice_text import Advice

    advice = Advice(**{key: value for key, value in report.items() if key != "figure"})
    return f"{advice}\nFigure         {report['figure']}"
