"""Refuse text that would become a factor, or two levels, only by a slip in the data."""

import re

import numpy as np

from ..kernels.jit import Flags
from .inputs import Categories

_NUMBER = re.compile(r"\s*[-+−]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?\s*")
_MOST_FRACTIONAL_LEVELS = 20


def _texts_used(factor: Categories, used: Flags) -> list[str]:
    if factor.declared or not (len(factor.levels) and isinstance(factor.levels[0], str)):
        return []
    seen = np.zeros(len(factor.levels) + 1, dtype=np.bool_)
    seen[factor.codes[used]] = True
    return factor.levels[seen[:-1]].tolist()


def refuse_twin_levels(name: str, factor: Categories, used: Flags) -> None:
    spellings: dict[str, str] = {}
    for text in _texts_used(factor, used):
        if (twin := spellings.setdefault("".join(text.casefold().split()), text)) != text:
            raise ValueError(
                f"{name!r} has the levels {twin!r} and {text!r}, which differ only in case or "
                "spaces. Correct the data; if both are meant, make the column categorical."
            )


def refuse_stray_words(name: str, factor: Categories, used: Flags) -> None:
    texts = _texts_used(factor, used)
    words = [text for text in texts if not _NUMBER.fullmatch(text)]
    numbers = len(texts) - len(words)
    if not numbers:
        return
    rows = np.bincount(factor.codes[used], minlength=len(factor.levels))
    in_words = rows[np.isin(factor.levels, words)].sum()
    if words and (numbers > len(words) or (numbers > 1 and 2 * in_words < rows.sum())):
        raise ValueError(
            f"{name!r} holds numbers, but also the text {words[0]!r}. Correct that value or set it "
            "to missing; if it is a factor, make the column categorical."
        )
    marks = "[.,]" if numbers > min(_MOST_FRACTIONAL_LEVELS, max(5, rows.sum() / 2)) else ","
    if not words and (marked := [text for text in texts if re.search(rf"\d{marks}\d", text)]):
        raise ValueError(
            f"{name!r} holds numbers stored as text, such as {marked[0]!r}. Convert them; if it "
            "is a factor, make the column categorical."
        )
