"""The estimates that stand beside a term's test.

They are the term's coefficients in the model of that term and those that it is adjusted for. So
they are all zero just when the tested hypothesis is true, and for one df (estimate / se)² = F.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ..design.terms import Design
from ..kernels.hypothesis import Questions
from ..kernels.jit import Floats, Ints
from . import squares
from .coefficients import Coefficients
from .rows import Rows
from .stats import Stats


def named(names: Sequence[str], estimate: Floats, se: Floats) -> dict[str, Floats]:
    """The columns of a test's frame."""
    if len(names) == 1:
        return {"estimate": estimate[0], "std_error": se[0]}
    columns: dict[str, Floats] = {}
    for k, values in enumerate(estimate):
        name = f"estimate_{names[k]}"  # as in R, level b of g and a column gb have one name
        columns[f"{name}.{k}" if name in columns else name] = values
    return columns


def _question(
    design: Design, position: int, later: Sequence[int], coding: Floats, bounds: Ints
) -> Questions:
    """However the other terms are recoded, this one keeps its own columns."""
    if coding.size:
        own = np.eye(design.width + 1)[slice(*design.bounds[position : position + 2])]
        coding = np.vstack([coding[: bounds[position]], own, coding[bounds[position + 1] :]])
        widths = np.diff(bounds, prepend=0)
        widths[position + 1] = len(own)
        bounds = np.cumsum(widths)
    return squares.entering_last([position], [later], coding, bounds)


def of_term(
    stats: Stats,
    design: Design,
    rows: Rows | None,
    position: int,
    kind: int,
    coefficients: Callable[[], Coefficients],
) -> dict[str, Floats]:
    """For a test of type ``kind``. ``coefficients`` gives the whole model's."""
    columns = slice(*design.bounds[position : position + 2])
    names = design.coef_names[columns]
    later = {
        1: range(position + 1, len(design.terms)),
        2: design.containing(position),
        3: range(0),
    }[kind]
    coding, bounds = squares.coding_for(design, kind)
    if not names or not (later or coding.size or not stats.factors.kept[:, :-1].all()):
        whole = coefficients()
        return named(names, whole.estimate[columns], whole.se[columns])
    found = Coefficients(stats, _question(design, position, later, coding, bounds))
    for index, recoded in squares.lone_codings(stats, design, rows, kind):
        found.replace(index, recoded and _question(design, position, later, *recoded))
    return named(names, found.estimate, found.se)
