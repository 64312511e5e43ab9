"""The paper study as Markdown, with the paper's published values in brackets."""

from collections.abc import Sequence

from ..markdown import escape_markdown, format_table
from .study import Row

# Fool rate without and with the filter, ΔFR, NB-PSR and ΔPSR.
_PUBLISHED_TABLE_1 = {
    "fgsm": (91.88, 41.08, -50.80, -21.59, -1.59),
    "pgd": (97.65, 44.62, -53.03, -21.38, -1.38),
    "cw": (97.01, 45.26, -51.75, -21.25, -1.25),
    "mpa": (92.55, 44.07, -48.48, -21.47, -1.47),
    "dc-pgd": (92.84, 90.17, -2.67, -20.27, -0.27),
}
_PUBLISHED_TABLE_2 = {
    "fft": (90.17, 89.55, 90.02),
    "cheby1": (89.73, 87.90, 88.29),
    "cheby2": (88.11, 88.92, 88.38),
    "butter": (88.25, 89.18, 88.89),
}
_METHOD_HEADER = ("fool rate, no filter (%)", "filtered (%)", "ΔFR", "NB-PSR (dB)", "ΔPSR (dB)")
_NOT_MEASURABLE = "not measurable"


def _format_percent(result: Row | None) -> str:
    if result is None:
        return _NOT_MEASURABLE
    low, high = result["interval"]
    return f"{100 * result['rate']:.1f} ±{50 * (high - low):.1f}"


def _append_published(cells: Sequence[str], published: Sequence[float] | None) -> list[str]:
    if published is None:
        return list(cells)
    return [f"{text} ({value:.2f})" for text, value in zip(cells, published, strict=True)]


def format_method_table(rows: Sequence[Row], show_published: bool = False) -> str:
    body = []
    for row in rows:
        delta_fool_rate = row["delta_fool_rate"]
        cells = [
            _format_percent(row["fool_rate"]),
            _format_percent(row["filtered_fool_rate"]),
            _NOT_MEASURABLE if delta_fool_rate is None else f"{100 * delta_fool_rate:+.1f}",
            f"{row['nb_psr_db']:.2f}",
            f"{row['delta_psr_db']:+.2f}",
        ]
        published = _PUBLISHED_TABLE_1.get(row["method"]) if show_published else None
        body.append([row["method"], *_append_published(cells, published)])
    return format_table(["method", *_METHOD_HEADER], body)


def _group_fool_rates(rows: Sequence[Row], key: str) -> dict[str, list[str]]:
    """Return the formatted fool rates of `rows`, grouped by `row[key]`."""
    values = dict.fromkeys(row[key] for row in rows)
    return {
        value: [_format_percent(row["fool_rate"]) for row in rows if row[key] == value]
        for value in values
    }


def _format_filter_table(rows: Sequence[Row]) -> str:
    header = [f"{row['bandwidth'] / 1e3:.4g} kHz" for row in rows if row["filter"] == "fft"]
    body = [
        [name, *_append_published(cells, _PUBLISHED_TABLE_2.get(name))]
        for name, cells in _group_fool_rates(rows, "filter").items()
    ]
    return format_table(["filter", *header], body)


def format_psr_table(rows: Sequence[Row]) -> str:
    """Return the table of each method's fool rate at each PSR."""
    header = [f"{psr_db:g} dB" for psr_db in dict.fromkeys(row["psr_db"] for row in rows)]
    return format_table(
        ["method", *header],
        [[name, *cells] for name, cells in _group_fool_rates(rows, "method").items()],
    )


def format_accuracy_table(rows: Sequence[Row]) -> str:
    """Return the table of clean accuracies. It comes first, to expose wrong model input."""
    body = [
        [row["model"], _format_percent(row["accuracy"]), _format_percent(row["filtered_accuracy"])]
        for row in rows
    ]
    return format_table(["model", "clean accuracy, no filter (%)", "filtered (%)"], body)


def format_paper_report(report: Row) -> str:
    """Return the whole report as Markdown."""
    sections = {
        "Clean accuracy": format_accuracy_table(report["clean"]),
        "Table I: fool rate by method": format_method_table(report["table_1"], show_published=True),
        "Fool rate (%) over PSR, behind the brick wall": format_psr_table(report["over_psr"]),
    }
    if report["table_2"]:
        title = "Table II: DC-PGD's fool rate (%) behind each filter, at zero phase unless causal"
        sections |= {
            title: _format_filter_table(report["table_2"]),
            "Ablation": format_method_table(report["ablation"]),
        }
    parts = [f"## {title}\n\n{text}" for title, text in sections.items()]
    for name, rows in report["transfer"].items():
        parts.append(f"## Scored by {escape_markdown(name)}\n\n{format_method_table(rows)}")
    introduction = (
        f"{report['frames']} frames of {escape_markdown(report['data'])} "
        f"at {report['snr_db']:g} dB SNR; PSR {report['psr_db']:g} dB; merged classes; "
        "± is the 95% interval.\n"
        "In brackets: the paper's figures, on HisarMod2019.1 at 18 dB and PSR -20 dB.\n"
        "As in the paper, the received frame is perturbed, after fading and noise, and the "
        "eavesdropper cuts the same frame.\nNo transmitter can do that: `advshield evaluate link` "
        "measures a real link."
    )
    return "\n\n".join(["# The paper's study", introduction, *parts]) + "\n"
