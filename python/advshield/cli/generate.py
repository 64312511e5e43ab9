"""Write a test signal, or a labelled data set of several modulations."""

import argparse
import math
from pathlib import Path

from ..errors import InputError, check_positive, check_range
from .options import Report, add_channel, add_format, add_samp_rate, add_seed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "out", type=Path, metavar="OUT", help="the file to write; its extension sets the format"
    )
    add_format(parser)
    parser.add_argument(
        "--modulation",
        default="QPSK",
        help="a modulation; or, for a labelled SigMF data set, several with commas or `all` "
        "(default: %(default)s)",
    )
    parser.add_argument(
        "--samples",
        type=int,
        default=102400,
        help="number of samples per modulation (default: %(default)s)",
    )
    add_samp_rate(parser)
    parser.add_argument(
        "--sps", type=float, default=2, help="samples per symbol (default: %(default)s)"
    )
    parser.add_argument("--pulse", default="rc", help="rc (default), rrc or rect")
    parser.add_argument(
        "--rolloff", type=float, default=0.35, help="the pulse's roll-off (default: %(default)s)"
    )
    add_channel(parser, snr_db=math.inf)
    parser.add_argument(
        "--level",
        type=float,
        default=-18.0,
        metavar="DB",
        help="signal power in dBFS (default: -18)",
    )
    add_seed(parser)


def run_command(args: argparse.Namespace) -> Report:
    from ..files.formats import SIGMF, resolve_format, write_recording
    from ..files.synthetic import SyntheticRecording
    from ..signals.modulations import PAPER_CLASSES, Waveform

    check_range("--samples", args.samples, 1, 1e13)
    check_range("--level", args.level, -300, 300)
    check_positive("--samp-rate", args.samp_rate)
    names = PAPER_CLASSES if args.modulation.lower() == "all" else args.modulation.split(",")
    waveforms = [Waveform(name.strip(), args.sps, args.pulse, args.rolloff) for name in names]
    file_format = resolve_format(args.out, args.format)
    if len(waveforms) > 1 and file_format is not SIGMF:
        raise InputError("only SigMF keeps the labels of several modulations; name OUT .sigmf-meta")
    signal = SyntheticRecording(
        waveforms, args.samples, args.channel, args.snr, args.level, args.seed
    )
    header = signal.make_header(args.samp_rate)
    write_recording(args.out, file_format, header, signal)
    modulations = [waveform.modulation for waveform in waveforms]
    return {"output": str(args.out), "samples": header.length, "modulations": modulations}


def format_report(report: Report) -> str:
    modulations = ", ".join(report["modulations"])
    return f"Wrote {report['samples']:,} samples of {modulations} to {report['output']}."
