"""Markdown tables."""

import re
from collections.abc import Sequence


def escape_markdown(text: str) -> str:
    """Escape Markdown syntax and collapse whitespace, since names come from users' files."""
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split()))


def format_table(header: Sequence[str], body: Sequence[Sequence[str]]) -> str:
    """Return a Markdown table, padded so that its columns also align in a terminal."""
    rows = [[escape_markdown(text) for text in row] for row in (header, *body)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def format_number(value: float | None, format_spec: str, fallback: str = "n/a") -> str:
    """Return a table cell for `value`, or `fallback` if there is none."""
    return fallback if value is None else format(value, format_spec)
