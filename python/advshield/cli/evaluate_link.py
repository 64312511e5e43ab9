"""Evaluate the protection over a link, against held-out eavesdroppers."""

import argparse
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ..errors import InputError
from ..models import CLASSICAL_MODEL, HELD_OUT_MODELS
from .custom_methods import add_custom_methods, select_methods
from .options import Report, add_band, add_model, add_recording
from .shield_options import add_budget, add_receiver, add_tuning, build_settings
from .studies import add_study, check_output_directory, load_models, stage_study_output

if TYPE_CHECKING:
    from ..evaluation.link.plan import StudyPlan
    from ..evaluation.link.study import SignalSet
    from ..models.classifier import Classifier
    from ..protection.settings import Settings

_DEFAULT_METHODS = ("noise", "dc-pgd", "dc-pgd-link", "feedforward")
_MODULATION_SPS_PAIRS = (("QPSK", 2), ("QPSK", 8), ("16QAM", 2), ("GMSK", 4), ("GFSK", 2))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recording(parser, optional_help="study this recording, not generated signals")
    add_study(
        parser,
        "link-study",
        eavesdroppers_help=", ".join(("--model", *HELD_OUT_MODELS, CLASSICAL_MODEL)),
    )
    add_custom_methods(parser, ", ".join(_DEFAULT_METHODS))
    parser.add_argument(
        "--modulation",
        help="the modulation in IN (default: each eavesdropper's label for the clean signal)",
    )
    add_budget(parser)
    add_band(parser, "measured")
    add_receiver(parser)
    add_model(parser)
    add_tuning(parser)


def _generate_stock_signals(
    plan: "StudyPlan", seed: int
) -> "tuple[list[SignalSet], list[SignalSet]]":
    """Return the signals of GNU Radio's stock links, and of its modulators at other `sps` values.

    Both lists are empty if GNU Radio is not installed.
    """
    try:
        from ..blocks.companion.flowgraphs import disable_gnuradio_log
        from ..blocks.links.stock_links import create_link_of_length
        from ..blocks.links.stock_modulators import ROLLOFF, generate_stock_signal
    except ImportError:
        print("GNU Radio is not installed, so the loss is only predicted", file=sys.stderr)
        return [], []
    from ..evaluation.link.study import SignalSet
    from ..evaluation.transmissions import Transmission
    from ..signals import FRAME_LEN
    from ..signals.modulations import is_linear

    disable_gnuradio_log()
    links, modulators = [], []
    for name in plan.links:
        link = create_link_of_length(name, plan.frames_per_link * FRAME_LEN, seed)
        transmission = Transmission.from_samples(link.clean, name)
        sps, rolloff = 0 if name == "OFDM" else link.sps, ROLLOFF if is_linear(name) else 0.0
        links.append(
            SignalSet(name, [transmission], transmission, receiver=link, sps=sps, rolloff=rolloff)
        )
    for name, sps in _MODULATION_SPS_PAIRS if plan.other_sps else ():
        transmission = Transmission.from_samples(
            generate_stock_signal(name, sps, plan.frames_per_class * FRAME_LEN, seed), name
        )
        modulators.append(
            SignalSet(f"{name}, {sps} samples per symbol", [transmission], transmission)
        )
    return links, modulators


def _evaluate_receivers(
    plan: "StudyPlan", settings: "Settings", eavesdroppers: "Mapping[str, Classifier]"
) -> list[Report]:
    from tqdm import tqdm

    from ..blocks.links.receiver_cases import list_receiver_cases
    from ..evaluation.receiver import LinkUnavailableError
    from ..evaluation.receiver_study import compare_receiver_settings

    cases = [x for x in list_receiver_cases() if x.label.startswith(tuple(plan.receivers))]
    rows = []
    for case in tqdm(cases, unit="receiver", leave=False):
        try:
            rows.append(compare_receiver_settings(case, settings, eavesdroppers))
        except LinkUnavailableError as error:
            tqdm.write(f"skipped the receiver '{case.label}': {error}", file=sys.stderr)
    return rows


def run_command(args: argparse.Namespace) -> Report:
    from ..files.formats import open_recording

    recording = args.input and open_recording(args.input, args.format, args.samp_rate)
    if not recording and (args.modulation or args.bandwidth or args.sps):
        raise InputError("--modulation, --bandwidth and --sps describe a recording; give one as IN")
    if recording and args.dataset:
        raise InputError("give a recording or --dataset, not both")
    check_output_directory(args.out)

    from ..evaluation.link import plan as link_plan
    from ..evaluation.link.figure import draw_sweeps
    from ..evaluation.link.headline import build_headline
    from ..evaluation.link.tables import format_link_report
    from ..evaluation.transmissions import Transmission, load_transmissions
    from ..files.datasets.layouts import open_dataset
    from ..files.excerpts import read_excerpt
    from ..models.classifier import load_model

    settings = build_settings(args, recording.header.samp_rate if recording else None)
    methods = select_methods(args, _DEFAULT_METHODS)
    names = args.eavesdropper or (args.model, *HELD_OUT_MODELS, CLASSICAL_MODEL)
    eavesdroppers = load_models(names, args.device)
    plan = link_plan.QUICK_PLAN if args.quick else link_plan.StudyPlan()
    headline_rows: list[Report] = []
    dense_rows: list[Report] = []
    informed_rows: list[Report] = []
    receiver_rows: list[Report] = []
    if recording:
        true_label = args.modulation and load_model(args.model).resolve_class_name(args.modulation)
        band = settings.band
        transmission = Transmission.from_recording(
            read_excerpt(recording, band), true_label, band, 8 * plan.frames_per_class
        )
        rows = link_plan.run_user_study(
            plan, settings, methods, eavesdroppers, args.input.name, [transmission]
        )
    elif args.dataset:
        transmissions = load_transmissions(open_dataset(args.dataset), plan.frames_per_class)
        rows = link_plan.run_user_study(
            plan, settings, methods, eavesdroppers, args.dataset.name, transmissions
        )
    else:
        stock_signals = _generate_stock_signals(plan, settings.repeatable_seed)
        rows, dense_rows = link_plan.run_generated_study(
            plan, settings, methods, eavesdroppers, *stock_signals
        )
        informed_rows = link_plan.run_informed_study(plan, settings, rows, stock_signals[0])
        receiver_rows = (
            _evaluate_receivers(plan, settings, eavesdroppers) if stock_signals[0] else []
        )
        headline_rows = build_headline(rows, dense_rows, args.model)
    report = {
        "folder": str(args.out),
        "truth_known": not recording or bool(args.modulation),
        "headline": headline_rows,
        "dense": dense_rows,
        "informed": informed_rows,
        "receivers": receiver_rows,
        "rows": rows,
    }
    with stage_study_output(
        args.out / "link", report, format_link_report(report)
    ) as figure_directory:
        draw_sweeps(rows, figure_directory / "link.png")
    return report


def format_report(report: Report) -> str:
    from ..evaluation.link.tables import (
        format_accuracy_summary,
        format_conditions,
        format_headline_table,
        format_informed_table,
    )

    tables = (
        format_headline_table(report["headline"])
        if report["headline"]
        else format_accuracy_summary(report["rows"])
    )
    tables += f"\n\n{format_informed_table(report['informed'])}" if report["informed"] else ""
    return (
        f"{format_conditions(report)}\n\n{tables}\n\n"
        f"Receivers, costs and sweeps: link.md, link.png and link.json in {report['folder']}"
    )
