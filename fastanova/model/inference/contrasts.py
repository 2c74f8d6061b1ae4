"""The general linear F test."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from fastanova.design.arguments import suggestion
from fastanova.design.data.labels import labels_of, require_same_rows
from fastanova.design.data.matrices import as_numbers
from fastanova.design.formula.equations import read_equations
from fastanova.design.formula.terms import Design
from fastanova.kernels.inference.hypothesis import of_contrasts
from fastanova.kernels.simd.arrays import Floats
from fastanova.model.fitting.stats import Stats
from fastanova.model.inference import sums_of_squares
from fastanova.model.inference.cautions import warn_if_liberal
from fastanova.model.inference.clustered import Question
from fastanova.model.inference.coefficients import Coefficients
from fastanova.model.inference.directions import estimable
from fastanova.model.inference.state import FitState
from fastanova.model.inference.sums_of_squares import Tested
from fastanova.model.inference.term_tests import TestState

_DEPENDENT_WITHIN = 1e-12


def names_a_term(design: Design, text: Any) -> bool:
    """Anything else is a hypothesis. Text that is neither gets the error for a term."""
    if not isinstance(text, str) or text in design.term_names:
        return isinstance(text, str)
    try:
        design.find(text)
    except KeyError:
        pass
    else:
        return True
    try:
        read_equations(design, text)
    except KeyError, ValueError:
        return not set("=+-") & set(text)
    return False


def _read_matrix(design: Design, matrix: Any, rhs: Any) -> Floats:
    names = list(design.coef_names[design.shown])
    one_row = len(getattr(matrix, "shape", ())) == 1
    require_same_rows(L=None if one_row else matrix, rhs=rhs)
    labels = labels_of(matrix, 0 if one_row else 1)
    if isinstance(matrix, Mapping) and matrix:
        matrix = np.column_stack(np.broadcast_arrays(*matrix.values()))
    values = as_numbers(matrix, "L")[0]
    if labels is not None:
        given, values = values, np.zeros((*values.shape[:-1], len(names)))
        for k, name in enumerate(labels):
            if name not in names:
                raise KeyError(f"the model has no coefficient {name!r}. {suggestion(name, names)}")
            values[..., names.index(name)] += given[..., k]
    if values.ndim not in (1, 2) or values.shape[-1] != len(names) or not values.size:
        raise TypeError(
            f"test() takes a term's name, equations, or a matrix with a column for each of the "
            f"{len(names)} coefficients, but this has shape {values.shape}"
        )
    values, sides = np.atleast_2d(values), as_numbers(rhs, "rhs")[0].ravel()
    if sides.size not in (1, len(values)):
        raise ValueError(f"rhs has {sides.size} values, but the hypothesis has {len(values)} rows")
    hidden = np.zeros((len(values), design.shown.start))
    return np.column_stack([hidden, values, np.broadcast_to(sides, len(values))]).astype(np.float64)


def _independent(rows: Floats) -> Floats:
    """Leave out the rows that others imply, by elimination, in which units do not matter."""
    if not np.isfinite(rows).all():
        raise ValueError("the hypothesis has a value that is missing or infinite")
    rest, sizes, kept = rows.copy(), np.abs(rows), []
    for k, row in enumerate(rest):
        row[np.abs(row) <= _DEPENDENT_WITHIN * sizes[k]] = 0.0
        if row[:-1].any():
            pivot = np.argmax(np.abs(row[:-1]) / np.maximum(sizes[k, :-1], np.finfo(float).tiny))
            multiples = rest[k + 1 :, pivot, None] / row[pivot]
            rest[k + 1 :] -= multiples * row
            sizes[k + 1 :] += np.abs(multiples) * sizes[k]
            kept.append(k)
        elif row[-1]:
            raise ValueError("the hypothesis contradicts itself")
    if not kept:
        raise ValueError("the hypothesis says nothing of the coefficients")
    return rows[kept]


def read_hypothesis(fit: FitState, hypothesis: Any, rhs: Any) -> tuple[str, Floats]:
    """Its name, and its independent rows, each of which ends with its right side."""
    design, stats, name = fit.design, fit.stats, "hypothesis"
    listed = isinstance(hypothesis, list | tuple) and hypothesis
    if isinstance(hypothesis, str) or (listed and all(isinstance(x, str) for x in hypothesis)):
        name = ", ".join(hypothesis) if listed else hypothesis
        rows = read_equations(design, name)
        if np.any(rhs) and ("=" in name or rows[:, -1].any()):
            raise ValueError("give the right side once: in the equations, or as rhs=")
        rows = _read_matrix(
            design, rows[:, design.shown.start : -1], rhs if np.any(rhs) else rows[:, -1]
        )
    else:
        rows = _read_matrix(design, hypothesis, rhs)
    rows = _independent(rows)
    contrasts = np.ascontiguousarray(rows[:, :-1])
    if not estimable(stats.factorisation.factors, contrasts)[1].all():
        aliased = np.array(design.coef_names)[~stats.factorisation.estimable].tolist()
        raise ValueError(
            f"the hypothesis is not estimable: {', '.join(aliased[:5])} cannot be told from the "
            "other columns, and it depends on how their effect is shared out"
        )
    return name, rows


def test_hypothesis(fit: FitState, hypothesis: Any, rhs: Any) -> TestState:
    name, rows = read_hypothesis(fit, hypothesis, rhs)
    stats, contrasts = fit.stats, np.ascontiguousarray(rows[:, :-1])
    warn_if_liberal(fit, ["this hypothesis"], partial(Question, of_contrasts(rows), 1, False))
    tested = Tested(stats, partial(sums_of_squares.of_hypothesis, stats, rows))
    estimates = partial(_estimates, stats, contrasts) if len(rows) == 1 else dict
    return TestState.of_fit(fit, name, tested.tests, estimates=estimates)


def _estimates(stats: Stats, contrast: Floats) -> dict[str, Floats]:
    found = Coefficients(stats, of_contrasts(contrast))
    names = "estimate", "std_error", "conf_low", "conf_high"
    values = found.estimate, found.se, *found.interval(0.95)
    return {name: rows[0] for name, rows in zip(names, values, strict=True)}
