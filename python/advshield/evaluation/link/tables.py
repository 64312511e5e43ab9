"""The link study as Markdown."""

from collections.abc import Callable, Iterator, Sequence

from ..markdown import escape_markdown, format_number, format_table
from ..receiver import HIGH_SNR_DB
from ..scores import VOTE_FRAMES
from .study import Row

_NOT_MEASURABLE, _NOT_KNOWN = "not measurable", "not known"
# sweep: (section title, heading of the first column, function that labels a row)
_SWEEPS: dict[str, tuple[str, str, Callable[[Row], str]]] = {
    "stock": ("Links", "signal", lambda row: row["signals"]),
    "loss": ("Loss", "signal", lambda row: row["signals"]),
    "channel": ("Channels", "channel", lambda row: row["channel"]),
    "snr": ("Noise", "SNR (dB)", lambda row: f"{row['snr_db']:g}"),
    "psr": ("Fixed PSR", "PSR (dB)", lambda row: f"{row['psr_db']:g}"),
    "rate": ("Other rates", "signal", lambda row: row["signals"]),
    "modulator": ("GNU Radio's modulators at other settings", "signal", lambda row: row["signals"]),
    "analog": ("Analog classes, without waveform detection", "signal", lambda row: row["signals"]),
    "matched": ("Behind a matched filter", "signal", lambda row: row["signals"]),
    "packets": (
        "Packets",
        "signal",
        lambda row: (
            f"{row['signals']}, "
            + (f"{row['packet_symbols']} symbols" if row["packet_symbols"] else "continuous")
        ),
    ),
    "transparent": (
        "Transparent, on linear modulations",
        "eavesdropper's filter",
        lambda row: "matched" if row["matched_filter"] else "brick wall",
    ),
}


def _format_relative_accuracy(result: Row | None) -> str:
    if result is None or result["left"] is None:
        return _NOT_MEASURABLE
    low, high = result["left_interval"]
    return f"{result['left']:.2f} ±{(high - low) / 2:.2f}"


def _format_accuracy_pair(result: Row | None) -> str:
    if result is None:
        return "too few frames"
    if result["left"] is None:
        return f"{result['clean']:.0%}, {_NOT_MEASURABLE}"
    return f"{result['clean']:.0%} → {result['shielded']:.0%}"


def format_budget(row: Row) -> str:
    """Return the `max_loss_db` and `psr_db` limits of `row` as text."""
    limits = (("max loss", row["max_loss_db"]), ("PSR", row["psr_db"]))
    return ", ".join(f"{name} {limit_db:g} dB" for name, limit_db in limits if limit_db is not None)


def _format_costs(cost: Row) -> dict[str, str]:
    """Return the table cells of the costs that the case has, by column heading."""
    cells = {"predicted loss (dB)": format_number(cost["mean_loss_db"], ".1f", _NOT_KNOWN)}
    if "measured_loss_db" in cost:
        cells["measured loss (dB)"] = format_number(cost["measured_loss_db"], ".1f", "link fails")
        cells[f"error rate at {HIGH_SNR_DB:g} dB"] = (
            f"{cost['clean_strong_error_rate']:.2g} → {cost['strong_error_rate']:.2g}"
        )
    if cost["bit_error_rate"] is not None:
        cells["bit error rate"] = f"{cost['bit_error_rate']:.1e}"
    return cells | {
        "EVM (dB)": f"{cost['evm_db']:.1f}",
        "out of band (dBc)": f"{cost['out_of_band_dbc']:.0f}",
        "peak growth (dB)": f"{cost['peak_growth_db']:+.1f}",
    }


def _format_sweep_table(rows: Sequence[Row], heading: str, get_label: Callable[[Row], str]) -> str:
    cases: dict[tuple[str, str, str], list[Row]] = {}
    for row in rows:
        cases.setdefault((get_label(row), row["method"], format_budget(row)), []).append(row)
    order = list(dict.fromkeys(key[0] for key in cases))
    costs = {key: _format_costs(case[0]["cost"]) for key, case in cases.items()}
    columns = list(dict.fromkeys(name for cells in costs.values() for name in cells))
    body = [
        [
            *key,
            *(_format_relative_accuracy(row["accuracy"]) for row in cases[key]),
            *(costs[key].get(name, "n/a") for name in columns),
        ]
        for key in sorted(cases, key=lambda key: order.index(key[0]))
    ]
    eavesdroppers = dict.fromkeys(row["eavesdropper"] for row in rows)
    return format_table([heading, "method", "budget", *eavesdroppers, *columns], body)


def select_main_rows(rows: Sequence[Row]) -> list[Row]:
    """Return the rows at the study's base budget and SNR, on its first channel."""
    return [
        row for row in rows if row["sweep"] == "channel" and row["channel"] == rows[0]["channel"]
    ]


def format_accuracy_summary(rows: Sequence[Row]) -> str:
    """Return the table of the main rows' frame, family and vote accuracies."""
    measures = ("accuracy", "family_accuracy", "vote_accuracy")
    header = ["method", "eavesdropper", "relative accuracy", "accuracy", "family"]
    header += [f"vote of {VOTE_FRAMES}", "predicted loss (dB)"]
    body = [
        [
            row["method"],
            row["eavesdropper"],
            _format_relative_accuracy(row["accuracy"]),
            *(_format_accuracy_pair(row[measure]) for measure in measures),
            format_number(row["cost"]["mean_loss_db"], ".1f", _NOT_KNOWN),
        ]
        for row in select_main_rows(rows)
    ]
    return format_table(header, body)


def format_headline_table(lines: Sequence[Row]) -> str:
    """Return the table of the headline rows, with one column per method."""

    def format_cell(line: Row, method: str) -> str:
        if method not in line["values"]:
            return ""
        value, is_db = line["values"][method], "(dB)" in line["measure"]
        format_spec = ".1f" if is_db else "d" if isinstance(value, int) else ".2f"
        return format_number(value, format_spec, "n/a" if is_db else _NOT_MEASURABLE)

    methods = list(dict.fromkeys(method for line in lines for method in line["values"]))
    body = [
        [line["measure"], line["signals"], *(format_cell(line, method) for method in methods)]
        for line in lines
    ]
    return format_table(["measure", "signal", *methods], body)


def _format_breakdown_table(rows: Sequence[Row], key: str) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row[key]))
    body = [
        [
            row["method"],
            row["eavesdropper"],
            *(_format_accuracy_pair(row[key].get(name)) for name in names),
        ]
        for row in rows
    ]
    return format_table(["method", "eavesdropper", *names], body)


def _format_dense_table(dense_rows: Sequence[Row]) -> str:
    body = [
        [
            *(row[key] for key in ("signals", "method", "read_as")),
            format_number(row["loss_db"], ".1f", _NOT_KNOWN),
            f"{row['symbol_errors']} of {row['symbols']}",
        ]
        for row in dense_rows
    ]
    return format_table(
        ["signal", "method", "detected as", "predicted loss (dB)", "symbol errors"], body
    )


def format_informed_table(rows: Sequence[Row]) -> str:
    """Return the table of the informed eavesdropper's detection accuracy."""
    header = ["sent", "method", "cover class", "SNR (dB)", "detection accuracy (50% is chance)"]
    header += ["predicted loss (dB)", "measured loss (dB)", f"error rate at {HIGH_SNR_DB:g} dB"]
    body = [
        [
            *(row[key] for key in ("sent", "method", "passes_for")),
            f"{row['snr_db']:g}",
            f"{row['accuracy']:.0%} ±{50 * (row['interval'][1] - row['interval'][0]):.0f}",
            format_number(row["loss_db"], ".1f", _NOT_KNOWN),
            format_number(row.get("measured_loss_db"), ".1f", "n/a"),
            format_number(row.get("strong_error_rate"), ".2g", "n/a"),
        ]
        for row in rows
    ]
    return format_table(header, body)


def _format_receiver_table(rows: Sequence[Row]) -> str:
    def format_setting(name: str, value: object) -> str:
        return f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"

    def list_cells(result: Row) -> list[str]:
        accuracies = result["relative_accuracy"].values()
        return [
            format_number(result["predicted_loss_db"], ".1f", _NOT_KNOWN),
            format_number(result["measured_loss_db"], ".1f", "link fails"),
            f"{result['clean_strong_error_rate']:.2g} → {result['strong_error_rate']:.2g}",
            *(format_number(accuracy, ".2f", _NOT_MEASURABLE) for accuracy in accuracies),
        ]

    header = ["link", "settings", "predicted loss (dB)", "measured loss (dB)"]
    header += [f"error rate at {HIGH_SNR_DB:g} dB", *rows[0]["default"]["relative_accuracy"]]
    body = []
    for row in rows:
        body.append([row["link"], "none", *list_cells(row["default"])])
        if stated := ", ".join(format_setting(*item) for item in row["settings"].items()):
            body.append([row["link"], stated, *list_cells(row["stated"])])
    return format_table(header, body)


def _iterate_sections(report: Row) -> Iterator[tuple[str, str]]:
    """Yield `(title, table)` for each section that `report` has data for."""
    rows, main_rows = report["rows"], select_main_rows(report["rows"])
    if report["headline"]:
        yield "Headline", format_headline_table(report["headline"])
    if report["receivers"]:
        yield "Receivers: loss and relative accuracy", _format_receiver_table(report["receivers"])
    yield "Accuracy, clean → shielded", format_accuracy_summary(rows)
    yield "By family of signal", _format_breakdown_table(main_rows, "by_family")
    yield "By modulation", _format_breakdown_table(main_rows, "by_modulation")
    if unmeasurable := {
        row["eavesdropper"]: ", ".join(row["not_measurable"])
        for row in main_rows
        if row["not_measurable"]
    }:
        yield (
            "Not measurable: clean accuracy below 50%",
            format_table(
                ["eavesdropper", "modulations"], [list(item) for item in unmeasurable.items()]
            ),
        )
    for sweep, (title, heading, get_label) in _SWEEPS.items():
        if selected := [row for row in rows if row["sweep"] == sweep]:
            yield f"{title}: relative accuracy", _format_sweep_table(selected, heading, get_label)
    if report["informed"]:
        yield "An eavesdropper who knows of the Shield", format_informed_table(report["informed"])
    if report["dense"]:
        yield "Dense waveforms without noise", _format_dense_table(report["dense"])
    if selected := [row for row in rows if row["sweep"] == "retrained"]:
        header = [
            "method",
            "trained and scored on clean → on shielded signals",
            "relative accuracy",
        ]
        body = [
            [
                row["method"],
                _format_accuracy_pair(row["accuracy"]),
                _format_relative_accuracy(row["accuracy"]),
            ]
            for row in selected
        ]
        yield (
            f"A retrained eavesdropper ({selected[0]['eavesdropper']})",
            format_table(header, body),
        )


def format_conditions(report: Row) -> str:
    """Return the measurement conditions of the main rows, and the reason for any missing loss."""
    main_rows = select_main_rows(report["rows"])
    first_row, budgets = main_rows[0], {row["method"]: format_budget(row) for row in main_rows}
    lines = [
        f"{first_row['channel']} at {first_row['snr_db']:g} dB SNR, "
        "random frame offsets, merged classes.",
        "Budgets: " + "; ".join(f"{method}, {text}" for method, text in budgets.items()) + ".",
        "Relative accuracy: shielded divided by clean; ± gives its 95% interval.",
    ]
    if undetected := first_row["cost"]["unread"]:
        lines.append(
            f"No loss is known for {escape_markdown(', '.join(undetected))}: no linear, FSK or "
            "OFDM waveform fits most of it, so its receiver is unknown, "
            "and it is probably not hidden."
        )
    if not report["truth_known"]:
        lines.append(
            "No modulation was given, so each eavesdropper's clean label is taken as the true one."
        )
    return "\n".join(lines)


def format_link_report(report: Row) -> str:
    """Return the whole report as Markdown."""
    introduction = (
        f"Unless a table says otherwise: {format_conditions(report)}\n"
        "The predicted loss is the mean over the signals whose waveform was detected."
    )
    if report["headline"]:
        introduction += (
            "\nThe measured loss and the error rate, clean → shielded, are those of GNU Radio's "
            "receivers: of symbols, and for OFDM of packets.\nFor a set of digital classes, the "
            "other costs are those of uncoded 16QAM with an ideal receiver, in white noise at the "
            "row's SNR."
        )
    sections = (f"## {title}\n\n{text}" for title, text in _iterate_sections(report))
    return "\n\n".join(["# Link study", introduction, *sections]) + "\n"
