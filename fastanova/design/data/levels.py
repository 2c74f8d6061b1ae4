"""Decide which values of a factor are the same level."""

import unicodedata
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastanova.design.formula.syntax import number_label


def composed(text: str) -> str:
    """Normalise text to NFC, since Unicode can write a letter such as ü in two ways."""
    return unicodedata.normalize("NFC", text)


def level_label(level: Any) -> str:
    """A level as R writes it in a coefficient's name. Values with one label are one level."""
    if isinstance(level, bool | np.bool_):
        return "TRUE" if level else "FALSE"
    if isinstance(level, float | np.floating):
        value = float(level)
        whole = value.is_integer() and abs(value) < 2**53
        return str(int(value)) if whole else number_label(float(f"{value:.15g}"))
    text = composed(str(level))
    return text.removesuffix(" 00:00:00") if isinstance(level, datetime) else text


def _surely_distinct(levels: NDArray[Any]) -> bool:
    """Cheaply rule out levels that share a label, as there may be millions. Floats are sorted."""
    if levels.dtype.kind == "f":
        with np.errstate(all="ignore"):
            return bool((np.diff(levels) > 1e-13 * np.abs(levels[1:])).all())
    if levels.dtype != object:
        return True
    kinds = set(map(type, levels))
    return kinds == {int} or (kinds == {str} and all(map(str.isascii, levels)))


def distinct_levels(levels: NDArray[Any], keep_order: bool) -> tuple[list[int], Any] | None:
    """Merge levels that share a label. Return the new codes and levels, or None if not needed."""
    if _surely_distinct(levels):
        return None
    labels = list(map(level_label, levels))
    kept: dict[str, Any] = {}
    for label, level in zip(labels, levels, strict=True):
        kept.setdefault(label, label if isinstance(level, str) else level)
    as_text = not keep_order and all(isinstance(level, str) for level in levels)
    code = {label: k for k, label in enumerate(sorted(kept) if as_text else kept)}
    return [code[x] for x in labels], np.fromiter(map(kept.get, code), levels.dtype, len(code))
