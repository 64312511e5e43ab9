"""Text formatting of report values, for command output and block logs."""

from collections.abc import Mapping
from typing import Any


def format_label_fractions(
    report: Mapping[str, Any], max_label_count: int = 4, key: str = "labels"
) -> str:
    """Format the top entries of `report[key]` as percentages. `key` is "labels" or "families"."""
    top_counts = list(report[key].items())[:max_label_count]
    return ", ".join(f"{label} {count / report['frames']:.0%}" for label, count in top_counts)


def format_band(band: Mapping[str, Any]) -> str:
    """Format a band in Hz, or as fractions of the sample rate if that is unknown."""
    if band["bandwidth"] is None:
        return f"{band['width']:.1%} of the sample rate, centred on {band['centre']:+.1%} of it"
    return f"{band['bandwidth']:,.0f} Hz, centred on {band['offset']:+,.0f} Hz"
