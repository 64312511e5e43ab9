"""The link study's summary values, one for each claim in the manual."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from ...models import CLASSICAL_MODEL, SURROGATE_MODELS
from .study import Row

_RELATIVE_ACCURACY = "relative accuracy"


def get_loss_db(cost: Row) -> float | None:
    """Return the measured loss if the case has a receiver, and otherwise the predicted loss."""
    return cost.get("measured_loss_db", cost["mean_loss_db"])


def compute_pooled_accuracy(rows: Sequence[Row]) -> float | None:
    """Return total shielded over total clean accuracy, for the measurable eavesdroppers."""
    results = [row["accuracy"] for row in rows if row["accuracy"]["left"] is not None]
    if not results:
        return None
    return sum(result["shielded"] for result in results) / sum(
        result["clean"] for result in results
    )


def _select_rows(rows: Sequence[Row], **fields: object) -> list[Row]:
    return [row for row in rows if all(row[key] == value for key, value in fields.items())]


def _get_cost(key: str, rows: Sequence[Row]) -> float | None:
    return rows[0]["cost"][key]


def _group_rows(
    rows: Sequence[Row], sweep: str, key: str = "signals"
) -> Iterator[tuple[str, list[Row]]]:
    """Yield `(value, rows)` for each distinct `row[key]` in `sweep`."""
    selected = _select_rows(rows, sweep=sweep)
    for value in dict.fromkeys(row[key] for row in selected):
        yield value, _select_rows(selected, **{key: value})


def build_headline(rows: Sequence[Row], dense_rows: Sequence[Row], attacked_name: str) -> list[Row]:
    """Return the summary rows, each with a `measure`, its `signals`, and `values` by method.

    "Unseen" excludes the model `attacked_name`, the surrogates and the cumulant classifier.
    """
    lines: list[Row] = []

    def add_line(
        measure: str,
        signals: str,
        selected: Sequence[Row],
        compute_value: Callable[[list[Row]], object],
    ) -> None:
        methods = dict.fromkeys(row["method"] for row in selected)
        if values := {
            method: compute_value(_select_rows(selected, method=method)) for method in methods
        }:
            lines.append({"measure": measure, "signals": signals, "values": values})

    def select_held_out(selected: Sequence[Row]) -> list[Row]:
        return [
            row
            for row in selected
            if row["eavesdropper"] not in (attacked_name, CLASSICAL_MODEL, *SURROGATE_MODELS)
        ]

    links, digital = list(_group_rows(rows, "stock")), rows[0]["signals"]
    channels = [
        (f"{digital}, {kind}", group) for kind, group in _group_rows(rows, "channel", "channel")
    ]
    for name, selected in (
        *links,
        *channels,
        *_group_rows(rows, "rate"),
        *_group_rows(rows, "analog"),
    ):
        add_line(
            f"{_RELATIVE_ACCURACY}, unseen",
            name,
            select_held_out(selected),
            compute_pooled_accuracy,
        )
    for model in (attacked_name, CLASSICAL_MODEL):
        for name, selected in (*links, channels[0]):
            add_line(
                f"{_RELATIVE_ACCURACY}, {model}",
                name,
                _select_rows(selected, eavesdropper=model),
                compute_pooled_accuracy,
            )
    for name, selected in _group_rows(rows, "matched"):
        add_line(
            f"{_RELATIVE_ACCURACY}, unseen, matched filter",
            name,
            select_held_out(selected),
            compute_pooled_accuracy,
        )
    for name, selected in _group_rows(rows, "retrained"):
        add_line(f"{_RELATIVE_ACCURACY}, retrained", name, selected, compute_pooled_accuracy)
    for measure, key in (
        ("predicted loss (dB)", "loss_db"),
        ("measured loss (dB)", "measured_loss_db"),
        ("peak growth (dB)", "peak_growth_db"),
    ):
        for name, selected in links:
            add_line(
                measure,
                name,
                [row for row in selected if key in row["cost"]],
                partial(_get_cost, key),
            )
    packets = [
        (name, [row for row in selected if row["packet_symbols"]])
        for name, selected in _group_rows(rows, "packets")
    ]
    for name, selected in packets:
        add_line(
            f"{_RELATIVE_ACCURACY}, unseen, packets",
            name,
            select_held_out(selected),
            compute_pooled_accuracy,
        )
    for name, selected in packets:
        add_line("loss (dB), packets", name, selected, lambda group: get_loss_db(group[0]["cost"]))
    add_line(
        "symbol errors without noise",
        "dense waveforms",
        dense_rows,
        lambda group: sum(row["symbol_errors"] for row in group),
    )
    return lines
