"""Receive the test schedule from a USRP or a recording, and compare the Shield off and on."""

import argparse
import tempfile
from pathlib import Path

from ..errors import InputError
from ..evaluation.report_text import format_label_fractions
from .options import Report, add_figure, add_model, add_recording
from .radio_options import add_radio, get_radio_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recording(parser, optional_help="a recording at the transmitter's rate, in place of a USRP")
    add_radio(parser, gain=0.5, seconds=10.0)
    add_figure(parser, "air-test.png")
    add_model(parser)


def run_command(args: argparse.Namespace) -> Report:
    if (args.freq is None) == (args.input is None):
        raise InputError("give --freq to listen with a USRP, or a recording as IN")
    samp_rate = args.samp_rate or 200e3
    radio_settings = args.freq is not None and get_radio_settings(args, samp_rate)

    from ..evaluation.over_the_air.figure import draw_air_report
    from ..evaluation.over_the_air.report import score_recording
    from ..files.formats import open_recording
    from ..files.staging import stage_output
    from ..models.classifier import load_inference_model

    model = load_inference_model(args.model, args.device)
    with (
        stage_output(args.figure) as figure_path,
        tempfile.TemporaryDirectory() as temporary_directory,
    ):
        if radio_settings:
            from ..blocks.hardware.usrp import record_samples

            record_samples(
                capture_path := Path(temporary_directory, "heard.cf32"),
                round(args.seconds * samp_rate),
                *radio_settings,
            )
        recording = (
            open_recording(capture_path)
            if radio_settings
            else open_recording(args.input, args.format)
        )
        rows = score_recording(recording, model)
        draw_air_report(rows, figure_path)
    return {"waveforms": rows, "figure": str(args.figure)}


def _format_row(name: str, row: Report) -> str:
    off, on = row["off"], row["on"]
    if row["measurable"] is None:
        return (
            f"{name}\n  labels off  {format_label_fractions(off, 6)}\n"
            f"  labels on   {format_label_fractions(on, 6)}"
        )
    accuracy = (
        f"{off['accuracy']:.0%} → {on['accuracy']:.0%}" if row["measurable"] else "not measurable"
    )
    error_rates = [state["symbol_error_rate"] for state in (off, on)]
    error_rates_text = (
        "n/a" if None in error_rates else f"{error_rates[0]:.1e} → {error_rates[1]:.1e}"
    )
    return f"{name:8}{accuracy:>26}{error_rates_text:>32}"


def format_report(report: Report) -> str:
    header = (
        "off → on" + "eavesdropper's accuracy".rjust(26) + "receiver's symbol error rate".rjust(32)
    )
    lines = (_format_row(*item) for item in report["waveforms"].items())
    return "\n".join([header, *lines, f"Figure: {report['figure']}"])
