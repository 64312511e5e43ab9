"""Classify the frames of a recording with the eavesdropper's model."""

import argparse

from ..errors import InputError
from ..evaluation.report_text import format_label_fractions
from .options import Report, add_band, add_model, add_recording


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recording(parser)
    parser.add_argument("--modulation", help="the modulation in IN, to score the labels")
    add_band(parser, "measured for each burst")
    parser.add_argument(
        "--raw", action="store_true", help="classify the frames without tuning or filtering"
    )
    add_model(parser)


def run_command(args: argparse.Namespace) -> Report:
    from ..files.formats import open_recording
    from ..signals.band import Band

    recording = open_recording(args.input, args.format, args.samp_rate)
    band = Band.from_optional_hz(recording.header.samp_rate, args.bandwidth, args.offset)
    if band and args.raw:
        raise InputError("--raw disables tuning; omit --bandwidth or --raw")

    from ..evaluation.recording_labels import classify_recording
    from ..models.classifier import load_labelling_model

    classifier = load_labelling_model(args.model, args.device)
    true_label = args.modulation and classifier.resolve_class_name(args.modulation)
    if recording.header.row_len < classifier.frame_len:
        raise InputError(
            f"{args.input} has no whole frame of {classifier.frame_len} samples; "
            "use a longer recording, or longer rows"
        )
    return classify_recording(classifier, recording, band, true_label, args.raw).to_report()


def format_report(report: Report) -> str:
    if not report["frames"]:
        return "no signal"
    lines = [
        f"{report['frames']:,} frames: {format_label_fractions(report, 8)}",
        f"family: {format_label_fractions(report, key='families')}",
    ]
    accuracy_lines = [] if report["accuracy"] is None else [f"accuracy {report['accuracy']:.1%}"]
    return "\n".join(lines + accuracy_lines)
