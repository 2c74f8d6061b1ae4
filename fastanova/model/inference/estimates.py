"""The estimates that stand beside a term's test.

They are the term's coefficients in the model of that term and those that it is adjusted for. So
they are all zero just when the tested hypothesis is true, and for one df (estimate / se)² = F.
"""

from collections.abc import Sequence

import numpy as np

from fastanova.design.formula.terms import Design
from fastanova.kernels.inference.hypothesis import Hypotheses
from fastanova.kernels.simd.arrays import Floats, Ints
from fastanova.model.inference import sums_of_squares
from fastanova.model.inference.coefficients import Coefficients
from fastanova.model.inference.state import FitState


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
) -> Hypotheses:
    """However the other terms are recoded, this one keeps its own columns."""
    if coding.size:
        own = np.eye(design.width + 1)[slice(*design.bounds[position : position + 2])]
        coding = np.vstack([coding[: bounds[position]], own, coding[bounds[position + 1] :]])
        widths = np.diff(bounds, prepend=0)
        widths[position + 1] = len(own)
        bounds = np.cumsum(widths)
    return sums_of_squares.entering_last([position], [later], coding, bounds)


def of_model(fit: FitState) -> dict[str, Floats]:
    """For the overall test."""
    if not fit.design.intercept and fit.stats.factorisation.any_spans_a_constant:
        return {}  # what is tested is how the coefficients differ, not their values
    found, columns = fit.coefficients, slice(fit.design.intercept, None)
    return named(fit.design.coef_names[columns], found.estimate[columns], found.se[columns])


def of_term(fit: FitState, position: int, kind: int) -> dict[str, Floats]:
    """For a test of type ``kind``."""
    stats, design, rows = fit.stats, fit.design, fit.source
    columns = slice(*design.bounds[position : position + 2])
    names = design.coef_names[columns]
    later = sums_of_squares.later_terms(design, position, kind)
    coding, bounds = sums_of_squares.coding_for(design, kind)
    if not names or not (later or coding.size or not stats.factorisation.all_of_full_rank):
        whole = fit.coefficients
        return named(names, whole.estimate[columns], whole.se[columns])
    found = Coefficients(stats, _question(design, position, later, coding, bounds))
    for index, recoded in sums_of_squares.lone_codings(stats, design, rows, kind):
        found.replace(index, recoded and _question(design, position, later, *recoded))
    return named(names, found.estimate, found.se)
