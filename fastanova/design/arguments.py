"""Check small arguments, and help with mistyped ones."""

import difflib
import numbers
from collections.abc import Collection
from typing import Any


def as_count(value: Any, what: str) -> int:
    """A whole number of at least 1, which may be written as 1e6."""
    if not (isinstance(value, numbers.Real) and float(value) >= 1 and float(value).is_integer()):
        raise ValueError(f"{what} must be a whole number of at least 1, not {value!r}")
    return int(float(value))


def suggestion(wanted: object, known: list[str]) -> str:
    by_lower = {name.lower(): name for name in known}
    close = difflib.get_close_matches(str(wanted).lower(), by_lower, n=1)
    if close:
        return f"Did you mean {by_lower[close[0]]!r}?"
    return f"There are: {', '.join(map(repr, known[:10])) or 'none'}{', ...' * (len(known) > 10)}."


def require_probability(value: float, name: str) -> None:
    if not 0 < value < 1:
        raise ValueError(f"{name} must lie between 0 and 1, not {value!r}")


def require_choice(value: Any, choices: Collection[str], name: str) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def as_flag(value: Any, name: str) -> bool:
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)
