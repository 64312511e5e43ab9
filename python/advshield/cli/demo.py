"""Run GNU Radio's stock links and two examples with the Shield off and on, and plot the results."""

import argparse
import gc
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..models import HELD_OUT_MODELS
from .options import Report, add_channel, add_figure
from .shield_options import add_budget, add_method, build_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_method(parser)
    add_budget(parser)
    add_channel(parser, snr_db=18.0)
    add_figure(parser, "demo.png")


def run_command(args: argparse.Namespace) -> Report:
    # The workers occupy every core, and OpenBLAS's threads would busy-wait after each call.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from ..blocks.companion.flowgraphs import compile_examples
    from ..files.staging import stage_output

    with stage_output(args.figure) as figure_path, tempfile.TemporaryDirectory() as directory:
        with ThreadPoolExecutor(1) as pool:  # the compiler's process runs during the import
            scripts = pool.submit(compile_examples, Path(directory), "loopback", "link")
            gc.disable()  # the import leaves little garbage, and collections take a fifth of it
            try:
                from ..blocks.links.demo import run_demo
            finally:
                gc.freeze()
                gc.enable()
        settings, link = build_settings(args, None), (args.channel, args.snr)
        report = run_demo(settings, *link, scripts.result(), figure_path, with_costs=args.json)
    return {**report, "figure": str(args.figure)}


def _format_links_table(links: Report) -> str:
    from ..evaluation.labels import is_measurable
    from ..evaluation.markdown import format_table

    def format_accuracy(before: Report, after: Report) -> str:
        if not is_measurable(before["accuracy"]):
            return f"{before['accuracy']:.0%}, not measurable"
        return f"{before['accuracy']:.0%} → {after['accuracy']:.0%}"

    def format_cells(link: Report) -> list[str]:
        loss_db = link["measured_loss_db"]
        return [
            *(
                format_accuracy(states["off"], states["on"])
                for states in link["eavesdroppers"].values()
            ),
            "link fails" if loss_db is None else f"{loss_db:.1f} dB",
            f"{link['peak_growth_db']:+.1f} dB",
        ]

    names = next(iter(links.values()))["eavesdroppers"]
    header = ["link", *(f"{name} (unseen)" if name in HELD_OUT_MODELS else name for name in names)]
    return format_table(
        [*header, "margin lost", "peak growth"],
        [[name, *format_cells(link)] for name, link in links.items()],
    )


def _format_heading(report: Report) -> str:
    from ..evaluation.link.tables import format_budget

    return f"{report['method']}, {format_budget(report)}"


def format_report(report: Report) -> str:
    from ..evaluation.labels import is_measurable

    off, on = report["off"], report["on"]

    def format_line(title: str, before: float, after: float, format_spec: str) -> str:
        return f"  {title:44}{before:12{format_spec}}{after:12{format_spec}}"

    def format_accuracy_line(before: Report, after: Report) -> str:
        text = format_line("eavesdropper's accuracy", before["accuracy"], after["accuracy"], ".1%")
        return text if is_measurable(before["accuracy"]) else f"{text}  (protection not measurable)"

    lines = [
        "GNU Radio's stock links: each eavesdropper's accuracy with the Shield off → on,",
        f"over {report['channel']} at {report['snr_db']:g} dB SNR, and what the stock receiver "
        "loses in white noise.\n",
        _format_heading(report),
        _format_links_table(report["links"]),
    ]
    if stated_report := report["stated"]:
        lines += [
            "\nThe same, with the receiver and a linear amplifier stated",
            _format_links_table(stated_report["links"]),
        ]
    if paper_report := report["paper"]:
        lines += [
            f"\nThe paper's {_format_heading(paper_report)}",
            _format_links_table(paper_report["links"]),
        ]
    bit_error_rates = (result["link"]["bit_error_rate"] for result in (off, on))
    lines += [
        f"\n{'The examples, with ' + report['method']:46}{'Shield off':>12}{'Shield on':>12}",
        f"14 modulations, {report['channel']} channel (loopback.grc)",
        format_accuracy_line(off, on),
        "16QAM through stock blocks (link.grc)",
        format_accuracy_line(off["link"], on["link"]),
        format_line(
            "intended receiver's bit error rate",
            next(bit_error_rates),
            next(bit_error_rates),
            ".1e",
        ),
        f"\nFigure: {report['figure']}",
    ]
    return "\n".join(lines)
