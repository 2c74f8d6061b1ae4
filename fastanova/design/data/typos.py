"""Refuse text columns in which a likely typo turns numbers into a factor, or splits a level."""

import re
import unicodedata

import numpy as np

from fastanova.design.data.columns import Categories
from fastanova.kernels.simd.arrays import Flags
from fastanova.runtime.messages import Hint, Message

_NUMBER = re.compile(
    r"\s*[-+−]?(\d[\d.,]*|[.,]\d+|\d{1,3}([\s'’]\d{3})+([.,]\d+)?)([eE][-+]?\d+)?\s*"
)
_MOST_FRACTIONAL_LEVELS = 20
_IF_A_FACTOR = "; if it is a factor, ", Hint.CATEGORICAL, "."


def _texts_used(factor: Categories, used: Flags) -> list[str]:
    if factor.declared or not (len(factor.levels) and isinstance(factor.levels[0], str)):
        return []
    seen = np.zeros(len(factor.levels) + 1, dtype=np.bool_)
    seen[factor.codes[used]] = True
    return factor.levels[seen[:-1]].tolist()


def refuse_twin_levels(name: str, factor: Categories, used: Flags) -> None:
    spellings: dict[str, str] = {}
    for text in _texts_used(factor, used):
        key = "".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")
        if (twin := spellings.setdefault(key, text)) != text:
            raise ValueError(
                Message(
                    f"{name!r} has the levels {twin!r} and {text!r}, which differ only in case or "
                    "spaces, a final point or the form of a letter. Correct the data; if both are "
                    "meant, ",
                    Hint.CATEGORICAL,
                    ".",
                )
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
        shown = ", ".join(map(repr, words[:3]))
        raise ValueError(
            Message(
                f"{name!r} holds numbers, but also the text {shown}. Correct that or ",
                Hint.SET_MISSING,
                *_IF_A_FACTOR,
            )
        )
    marks = (
        r"[.,\s'’]"
        if numbers > min(_MOST_FRACTIONAL_LEVELS, max(5, rows.sum() / 2))
        else r"[,\s'’]"
    )
    if not words and (marked := [text for text in texts if re.search(rf"\d{marks}\d", text)]):
        raise ValueError(
            Message(
                f"{name!r} holds numbers stored as text, such as {marked[0]!r}. ",
                Hint.CONVERT,
                *_IF_A_FACTOR,
            )
        )
