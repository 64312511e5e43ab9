"""Apply the Shield to a recording."""

import argparse
from pathlib import Path

from ..evaluation.report_text import format_band, format_label_fractions
from .options import Report, add_recording
from .shield_options import add_shield, build_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recording(parser)
    parser.add_argument(
        "out",
        type=Path,
        metavar="OUT",
        help="the file to write; in the format of IN, unless its extension sets another",
    )
    add_shield(parser)


def run_command(args: argparse.Namespace) -> Report:
    from ..files.formats import (
        get_format_by_extension,
        open_recording,
        resolve_format,
        write_recording,
    )

    # Open the input before the slow import of torch, so that a wrong path fails immediately.
    recording = open_recording(args.input, args.format, args.samp_rate)
    header = recording.header
    output_format = get_format_by_extension(args.out) or resolve_format(args.input, args.format)

    from ..evaluation.recording_labels import compare_recording_labels
    from ..models.classifier import load_labelling_model
    from ..protection.advice import (
        describe_disguise,
        describe_receiver,
        list_contradictions,
        list_shortfalls,
        list_warnings,
    )
    from ..protection.constraints.full_scale import describe_overload
    from ..protection.engine import Engine
    from ..protection.monitor import Monitor
    from ..protection.recordings import ShieldedRecording

    engine = Engine(build_settings(args, header.samp_rate))
    monitor = Monitor(engine)
    shielded = ShieldedRecording(recording, engine, output_format.select_encoding(header.encoding))
    write_recording(args.out, output_format, header, shielded, input_paths=recording.files)
    waveform, budget, output_recording = (
        engine.main_waveform,
        engine.budget,
        output_format.read(args.out),
    )
    band = budget.band or waveform.band
    contradictions = list_contradictions(budget, waveform, engine.modulation)
    true_label = (
        waveform.name
        if contradictions and engine.modulation and waveform.name
        else engine.modulation
    )
    labels = compare_recording_labels(
        load_labelling_model(args.model, args.device),
        recording,
        output_recording,
        budget.band,
        true_label,
    )
    advice = [describe_overload(engine.meter.input_peak)] if engine.meter.input_peak > 1 else []
    advice += contradictions
    monitor.run_final_checks()
    shortfalls = list_shortfalls(budget, engine.meter.totals, engine.is_stated)
    advice += list_warnings(engine, monitor, shortfalls).values()
    return {
        "output": str(output_recording.files[-1]),
        "samples": header.length,
        "method": engine.method,
        "band": {**band.to_report(header.samp_rate), "measured": not args.bandwidth},
        "waveform": waveform.to_report(),
        "loss_db": engine.meter.totals.loss_db,
        "undetected_fraction": engine.meter.totals.undetected_fraction,
        "residual_accuracy": monitor.take_accuracy(),
        "peak_growth_db": shielded.peak_growth_db,
        "psr_db": shielded.psr_db,
        "receiver": describe_disguise(engine.disguiser.nestings.values(), waveform)
        or describe_receiver(budget, waveform, engine.modulation),
        "advice": advice,
        **labels,
    }


def format_report(report: Report) -> str:
    lines = [f"Wrote {report['samples']:,} samples to {report['output']} with {report['method']}."]
    if report["psr_db"] is None:
        return f"{lines[0]} They are all silence."
    source = "measured" if report["band"]["measured"] else "as given"
    loss = "not known" if report["loss_db"] is None else f"{report['loss_db']:.1f} dB"
    accuracy = report["residual_accuracy"]
    residual = "not measured" if accuracy is None else f"{accuracy:.0%} at 18 dB SNR"
    lines += [
        f"waveform       {report['waveform']['description']}",
        f"band           {format_band(report['band'])} ({source})",
        f"margin lost    {loss}; {report['receiver']}",
        f"measured PSR   {report['psr_db']:.2f} dB",
        f"peak growth    {report['peak_growth_db']:+.1f} dB",
        f"accuracy left  {residual}; {report['undetected_fraction']:.0%} of the airtime undetected",
    ]
    if report["before"]["frames"]:
        lines += [
            f"labels {stage:8}{format_label_fractions(report[stage])}"
            for stage in ("before", "after")
        ]
    if report["measurable"] is False:
        lines.append(
            "The model is wrong on the clean signal, so protection is not measurable here."
        )
    lines += [f"Note: {note}." for note in report["advice"]]
    return "\n".join(lines)
