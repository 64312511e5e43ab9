"""Transmit the test schedule with a USRP, or write one repetition of it to a file."""

import argparse
from pathlib import Path

from ..errors import InputError
from .options import Report, add_format, add_model, add_samp_rate
from .radio_options import add_radio, get_radio_settings
from .shield_options import add_budget, add_method, build_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_radio(parser, gain=0.0, seconds=60.0)
    add_samp_rate(parser)
    parser.add_argument("--out", type=Path, help="write this recording, and do not transmit")
    parser.add_argument(
        "--waveform", type=Path, help="send this recording instead of generated signals"
    )
    add_format(parser)
    add_method(parser)
    add_budget(parser)
    add_model(parser)


def run_command(args: argparse.Namespace) -> Report:
    if (args.freq is None) == (args.out is None):
        raise InputError("give --freq to transmit, or --out to write a file")
    radio_settings = args.freq is not None and get_radio_settings(args, args.samp_rate)

    from ..evaluation.over_the_air.schedule import build_schedule
    from ..files.excerpts import read_burst_samples
    from ..files.formats import open_recording, resolve_format, write_recording
    from ..files.recording import Header

    recording = args.waveform and open_recording(args.waveform, args.format)
    samples = build_schedule(
        build_settings(args, args.samp_rate), read_burst_samples(recording) if recording else None
    )
    if radio_settings:
        from ..blocks.hardware.usrp import transmit_samples

        transmit_samples(samples, round(args.seconds * args.samp_rate), *radio_settings)
    else:
        header = Header(samples.shape, samp_rate=args.samp_rate)
        write_recording(
            args.out,
            resolve_format(args.out),
            header,
            [samples],
            recording.files if recording else (),
        )
    return {"round_samples": len(samples), "round_seconds": len(samples) / args.samp_rate}


def format_report(report: Report) -> str:
    return f"One round is {report['round_samples']:,} samples, {report['round_seconds']:.3g} s."
