"""Reproduce the paper's tables and figures, with its published values beside the measured ones."""

import argparse
import sys

from ..errors import InputError, check_range
from .custom_methods import add_custom_methods, select_methods
from .options import Report, add_band, add_model, add_samp_rate
from .shield_options import add_budget, add_tuning, build_settings
from .studies import add_study, check_output_directory, load_models, stage_study_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_study(parser, "paper-study", eavesdroppers_help="only --model")
    parser.add_argument(
        "--frames", type=int, help="number of frames (default: 1040, or 52 with --quick)"
    )
    parser.add_argument(
        "--snr", type=float, default=18.0, metavar="DB", help="the SNR (default: %(default)g)"
    )
    add_custom_methods(parser, "all")
    parser.add_argument(
        "--sps",
        type=float,
        default=2.0,
        dest="signal_sps",
        metavar="SPS",
        help="samples per symbol of the generated signals (default: 2)",
    )
    add_samp_rate(parser)
    add_band(parser, "1.35 times the symbol rate")
    add_budget(parser, has_max_loss=False)
    add_model(parser)
    add_tuning(parser)


def run_command(args: argparse.Namespace) -> Report:
    frame_count = (52 if args.quick else 1040) if args.frames is None else args.frames
    check_range("--frames", frame_count, 1, 10000)
    check_range("--sps", args.signal_sps, 2, 64)
    check_output_directory(args.out)

    from dataclasses import replace

    from ..evaluation.paper.figures import draw_figures
    from ..evaluation.paper.study import (
        ADDITIONAL_METHODS,
        PAPER_METHODS,
        PSRS_DB,
        QUICK_PSRS_DB,
        PaperStudy,
        ReceivedFrames,
    )
    from ..evaluation.paper.tables import format_accuracy_table, format_paper_report
    from ..files.datasets.generated import make_synthetic_dataset
    from ..files.datasets.layouts import open_dataset
    from ..models import SHIPPED_MODELS
    from ..protection.settings import DEFAULT_PSR_DB
    from ..signals.modulations import PAPER_CLASSES

    args.bandwidth = args.bandwidth or 1.35 / args.signal_sps * args.samp_rate
    methods = select_methods(args, (*PAPER_METHODS, *ADDITIONAL_METHODS))
    models = load_models([args.model, *(args.eavesdropper or ())], args.device)
    target_model = models[args.model]
    if any(model.frame_len > target_model.frame_len for model in models.values()):
        raise InputError("an eavesdropper's frames are longer than --model's; use `evaluate link`")
    if args.dataset:
        dataset = open_dataset(args.dataset, target_model.frame_len)
    else:
        classes = PAPER_CLASSES if args.model in SHIPPED_MODELS else target_model.classes
        dataset = make_synthetic_dataset(classes, target_model.frame_len, args.signal_sps)
    received = ReceivedFrames.sample_dataset(
        dataset, target_model, args.snr, frame_count, args.seed or 0
    )
    psr_db = DEFAULT_PSR_DB if args.psr_db is None else args.psr_db
    settings = replace(build_settings(args, args.samp_rate), max_evm_db=0, psr_db=psr_db)
    if args.model not in SHIPPED_MODELS:  # avoid loading the file again
        settings = replace(settings, model=target_model)
    study = PaperStudy(received, settings)
    report = {
        "folder": str(args.out),
        "data": dataset.name,
        "frames": len(received.true_labels),
        "snr_db": args.snr,
        "psr_db": settings.psr_db,
        "clean": study.measure_clean_accuracies(models),
    }
    print(format_accuracy_table(report["clean"]), file=sys.stderr)
    report |= study.measure_tables(models, methods, QUICK_PSRS_DB if args.quick else PSRS_DB)
    with stage_study_output(
        args.out / "paper", report, format_paper_report(report)
    ) as figure_directory:
        draw_figures(study, report["over_psr"], figure_directory)
    return report


def format_report(report: Report) -> str:
    from ..evaluation.paper.tables import format_paper_report

    tables = format_paper_report(report)
    return f"{tables}\nThese tables, JSON and the figures are in {report['folder']}"
