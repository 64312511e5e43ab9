"""The Markdown table of the standards study."""

from collections.abc import Sequence

from .markdown import format_number, format_table
from .receiver import HIGH_SNR_DB
from .receiver_study import Row


def _format_result(result: Row) -> list[str]:
    return [
        format_number(result["measured_loss_db"], ".1f", "link fails"),
        f"{result['clean_strong_error_rate']:.2g} → {result['strong_error_rate']:.2g}",
        format_number(result["out_of_band_growth_db"], ".1f"),
        *(format_number(accuracy, ".2f") for accuracy in result["relative_accuracy"].values()),
    ]


def format_standards_table(rows: Sequence[Row]) -> str:
    """Return two lines for each of `compare_receiver_settings`' rows: preset and no settings."""
    header = ["link", "profile", "loss (dB)", f"error rate at {HIGH_SNR_DB:g} dB"]
    header += ["out-of-band growth (dB)", *rows[0]["default"]["relative_accuracy"]]
    body = [
        [row["link"], profile, *_format_result(row[key])]
        for row in rows
        for profile, key in ((row["settings"]["profile"], "stated"), ("none", "default"))
    ]
    return format_table(header, body)
