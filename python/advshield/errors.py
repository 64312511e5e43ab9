"""The package's exceptions, and the validation functions that raise `InputError`."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import TypeVar

T = TypeVar("T")


class InputError(ValueError):
    """Invalid user input. The message is one sentence that names the cause and the fix."""


class ModelError(RuntimeError):
    """A model returned no usable output, so no samples may be transmitted."""


def get_table_entry(table: Mapping[str, T], name: str, description: str) -> T:
    """Return the entry of `table` whose key matches `name`, ignoring case.

    If there is none, raise an `InputError` that calls the name a `description`.
    """
    for key, entry in table.items():
        if key.lower() == str(name).lower():
            return entry
    raise InputError(f"unknown {description} {name!r}; choose one of {', '.join(table)}")


def get_first_line(error: object) -> str:
    """Return the first line of a library's error message, for use inside another message."""
    return str(error).partition("\n")[0]


def _format_value(value: object) -> str:
    return f"{value:g}" if isinstance(value, Real) and value is not True else repr(value)


def check_range(name: str, value: float, minimum: float, maximum: float) -> None:
    """Raise `InputError` unless `value` is a number in `[minimum, maximum]`. NaN is rejected."""
    if isinstance(value, bool) or not (isinstance(value, Real) and minimum <= value <= maximum):
        raise InputError(
            f"{name} must be between {minimum:g} and {maximum:g}, not {_format_value(value)}"
        )


def check_flag(name: str, value: object) -> bool:
    """Return `value` as a bool. Raise `InputError` unless it is True, False, 1 or 0."""
    if value not in (True, False):
        raise InputError(f"{name} must be true or false, not {value!r}")
    return bool(value)


def check_positive(name: str, value: float) -> None:
    """Raise `InputError` unless `value` is a finite number above zero."""
    if not (isinstance(value, Real) and 0 < value < math.inf):
        raise InputError(f"{name} must be a number above 0, not {_format_value(value)}")


def check_version(name: object, version: int, max_version: int) -> None:
    """Raise `InputError` if the format `version` of the file `name` exceeds `max_version`."""
    if version > max_version:
        raise InputError(f"{name} is from a newer gr-advshield; upgrade to open it")
