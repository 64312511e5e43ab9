"""Measure loss, accuracy and out-of-band power on radio standards, with and without presets."""

import argparse

from ..models import HELD_OUT_MODELS
from ..protection.presets import PRESET_PATHS
from .options import Report, add_model, add_seed
from .shield_options import build_settings
from .studies import add_output_directory, check_output_directory, load_models, stage_study_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--preset",
        action="append",
        choices=PRESET_PATHS,
        help="study only this standard; repeatable (default: all)",
    )
    add_output_directory(parser, "standards-study")
    parser.add_argument("--method", default="auto", help="the Shield's method (default: auto)")
    add_model(parser)
    add_seed(parser)


def run_command(args: argparse.Namespace) -> Report:
    check_output_directory(args.out)

    from tqdm import tqdm

    from ..blocks.companion.flowgraphs import disable_gnuradio_log
    from ..blocks.links.ofdm_standard_cases import list_ofdm_standard_cases
    from ..blocks.links.single_carrier_standard_cases import list_single_carrier_standard_cases
    from ..evaluation.receiver_study import compare_receiver_settings
    from ..evaluation.standards_report import format_standards_table

    disable_gnuradio_log()  # gr-dtv warns of its own buffer sizes
    settings = build_settings(args, None)
    eavesdroppers = load_models((args.model, *HELD_OUT_MODELS), args.device)
    cases = [
        case
        for case in (*list_ofdm_standard_cases(), *list_single_carrier_standard_cases())
        if case.stated["profile"] in (args.preset or PRESET_PATHS)
    ]
    rows = [
        compare_receiver_settings(case, settings, eavesdroppers)
        for case in tqdm(cases, unit="link", leave=False)
    ]
    report = {"folder": str(args.out), "rows": rows}
    with stage_study_output(args.out / "standards", report, format_standards_table(rows) + "\n"):
        return report


def format_report(report: Report) -> str:
    from ..evaluation.standards_report import format_standards_table

    table = format_standards_table(report["rows"])
    return f"{table}\n\nThis table and JSON are in {report['folder']}"
