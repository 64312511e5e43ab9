"""Plot the Grad-CAM heat map, DC-PGD's mask and its perturbation for one frame."""

import argparse

from ..errors import InputError
from .options import Report, add_band, add_figure, add_model, add_recording, parse_nonnegative_int
from .shield_options import add_budget, add_tuning, build_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recording(parser)
    add_figure(parser, "explain.png")
    parser.add_argument(
        "--frame",
        type=parse_nonnegative_int,
        help="frame index, from 0 (default: the middle of the first burst)",
    )
    parser.add_argument("--modulation", help="the modulation in IN (default: detected)")
    add_budget(parser, has_max_loss=False)
    add_band(parser, "measured")
    add_model(parser)
    add_tuning(parser)


def run_command(args: argparse.Namespace) -> Report:
    from ..files.formats import open_recording

    recording = open_recording(args.input, args.format, args.samp_rate)

    from dataclasses import replace

    from ..evaluation.explanation import explain_frame
    from ..evaluation.explanation_figure import draw_explanation
    from ..files.excerpts import iterate_recording_segments
    from ..files.staging import stage_output
    from ..models.classifier import load_model

    model = load_model(args.model)
    settings = replace(build_settings(args, recording.header.samp_rate), model=model)
    frame_len, row_len = model.frame_len, recording.header.row_len
    frame_count = recording.header.length // row_len * (frames_per_row := row_len // frame_len)
    burst_centres = (
        segment.start + (burst.start + burst.stop) // 2
        for segment in iterate_recording_segments(recording)
        for burst in segment.bursts
    )
    if not frame_count or (burst_centre := next(burst_centres, None)) is None:
        raise InputError(f"{args.input} has no whole frame of {frame_len} samples with a signal")
    frame_index = burst_centre // row_len * frames_per_row + min(
        burst_centre % row_len // frame_len, frames_per_row - 1
    )
    if (frame_index := frame_index if args.frame is None else args.frame) >= frame_count:
        raise InputError(f"{args.input} has frames 0 to {frame_count - 1}; choose one of those")
    start = frame_index // frames_per_row * row_len + frame_index % frames_per_row * frame_len
    frame = recording.read(start, start + frame_len)
    if not frame.any():
        raise InputError(f"frame {frame_index} is silence; choose another, or omit --frame")
    explanation = explain_frame(frame, settings)
    with stage_output(args.figure) as figure_path:
        draw_explanation(explanation, settings.mask_threshold, figure_path)
    return {
        "figure": str(args.figure),
        "frame": frame_index,
        "target": explanation.target,
        "before": explanation.clean_label,
        "after": explanation.shielded_label,
        "layer": explanation.layer,
        "mask_share": float(explanation.mask.mean()),
    }


def format_report(report: Report) -> str:
    return (
        f"Frame {report['frame']}: {report['before']} before, {report['after']} after. "
        f"The mask for {report['target']} covers {report['mask_share']:.0%} of it.\n"
        f"The map's layer: {report['layer'] or 'none, as no convolution lies on the main path'}\n"
        f"Figure: {report['figure']}"
    )
