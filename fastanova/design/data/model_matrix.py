"""Build a formula's design columns from the values of its variables."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastanova.design.arguments import suggestion
from fastanova.design.data.columns import Categories, Column, numbers_of
from fastanova.design.data.levels import level_label
from fastanova.design.formula.terms import Design, Term, Variable
from fastanova.kernels.simd.arrays import Flags, Floats
from fastanova.runtime.memory import require_memory
from fastanova.runtime.messages import Hint, Message

MOST_COLUMNS = 5_000

Values = Mapping[str, NDArray[Any]]


def as_factor(
    name: str, factor: Categories, used: Flags, reference: Any
) -> tuple[Variable, NDArray[Any]]:
    """Keep the levels that are used, the reference first. Other rows get the code -1."""
    seen = np.zeros(len(factor.levels) + 1, dtype=np.bool_)
    seen[factor.codes[used]] = True
    levels = np.flatnonzero(seen[:-1])
    if levels.size > MOST_COLUMNS:
        raise ValueError(
            Message(
                f"the factor {name!r} has {levels.size:,} levels, and a design may have "
                f"{MOST_COLUMNS:,} columns. If it is only adjusted for, absorb it: y ~ x | {name}. "
                "If it is an id or a number stored as text, leave it out or convert it",
                Hint.ONEWAY,
                ".",
            )
        )
    texts = [level_label(level) for level in factor.levels[levels]]
    labels = list(texts)
    if reference is not None:
        first = level_label(reference)
        if first not in labels:
            raise ValueError(
                f"{name!r} has no level {first!r} in the rows used. {suggestion(first, labels)}"
            )
        labels.insert(0, labels.pop(labels.index(first)))
    place = {text: code for code, text in enumerate(labels)}
    recoded = np.full(seen.size, -1, dtype=np.int32)
    recoded[levels] = [place[text] for text in texts]
    return Variable(name, True, tuple(labels)), recoded[factor.codes]


def codes_for(variable: Variable, factor: Categories) -> NDArray[Any]:
    """Code new rows by the levels that a factor was fitted with."""
    place = {text: code for code, text in enumerate(variable.labels)}
    unknown = len(place)
    known = [place.get(level_label(level), unknown) for level in factor.levels]
    codes = np.array([*known, -1], dtype=np.int32)[factor.codes]
    if codes.max(initial=0) == unknown:
        level = level_label(factor.levels[factor.codes[codes.argmax()]])
        raise ValueError(
            f"{variable.name!r} has the level {level!r}, which the model was not fitted to. "
            f"{suggestion(level, list(variable.labels))}"
        )
    return codes


def as_numeric(name: str, column: Column) -> tuple[Variable, NDArray[Any]]:
    values = numbers_of(column, f"the predictor {name!r}")
    if values.ndim == 1 or len(values) == 1:
        return Variable(name), values.reshape(1, values.shape[-1])
    return Variable(name, False, tuple(str(k + 1) for k in range(len(values)))), values


def require_room(design: Design, rows: int) -> None:
    width = design.width
    if width > MOST_COLUMNS:
        widest = max(design.terms, key=lambda term: term.width)
        raise ValueError(
            f"the design would have {width:,} columns, and the limit is {MOST_COLUMNS:,}. "
            f"Its widest term is {widest.name!r}, with {widest.width:,}."
            + f" If it is only adjusted for, absorb it: y ~ x | {widest.name}."
            * bool(widest.factors)
        )
    if width == 0:
        raise ValueError("the model has no columns; give it a predictor or an intercept")
    require_memory(
        24 * rows * width,
        f"a design of {rows:,} rows by {width:,} columns",
        "Use fewer terms or rows, or absorb a large factor, as in y ~ x | subject.",
    )


def term_columns(term: Term, values: Values) -> NDArray[Any]:
    """A term's columns as the rows of an array, with NaN where a level is missing.

    A factor's values are codes, or (levels, rows) shares of each level.
    """
    block: NDArray[Any] | None = None
    for variable, skip in zip(term.variables, term.skips, strict=True):
        part = values[variable.name]
        if variable.is_factor and part.ndim == 2:
            part = part[skip:]
        elif variable.is_factor:
            codes, part = part, part == np.arange(skip, len(variable.labels))[:, None]
            part = np.where(codes < 0, np.nan, part) if codes.min(initial=0) < 0 else part
        if block is not None:
            with np.errstate(over="ignore", invalid="ignore"):
                part = np.multiply(part[:, None], block, dtype=np.float64).reshape(
                    len(part) * len(block), part.shape[1]
                )
        block = part
    assert block is not None
    return block


def fill_matrix(design: Design, values: Values, matrix: Floats) -> None:
    """Fill the (columns, rows) matrix, which has no intercept."""
    bounds = design.bounds - design.intercept
    for term, start, stop in zip(design.terms, bounds, bounds[1:], strict=False):
        matrix[start:stop] = term_columns(term, values)


def require_finite(name: str, values: NDArray[Any], used: Flags) -> None:
    """Raise if ``values``, which is (columns, rows), is infinite in a used row."""
    if values.dtype.kind == "f" and np.isinf(values).any():
        rows = np.flatnonzero(np.isinf(values).any(axis=0) & used)
        if rows.size:
            raise ValueError(
                Message(
                    f"{name} is infinite in {rows.size} row(s), first at position {rows[0]}. "
                    "Correct those values, or ",
                    Hint.SET_NAN,
                    " to drop the rows.",
                )
            )
