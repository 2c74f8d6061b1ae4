"""Write the columns of another coding of the factors as combinations of a design's own.

Every column is a polynomial in the indicators of levels other than the first, and in the
numeric variables. Matching the coefficients of their products needs no data.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from fastanova.design.formula.terms import Design, Variable, combinations
from fastanova.kernels.simd.arrays import Floats, Ints

_Product = frozenset[tuple[str, int]]
_Polynomial = dict[_Product, int]
_ONE: _Product = frozenset()

Levels = Mapping[str, Sequence[int]]


def _indicator(variable: Variable, level: int) -> _Polynomial:
    if level or not variable.is_factor:
        return {frozenset([(variable.name, level)]): 1}
    others = range(1, len(variable.labels))
    return {_ONE: 1} | {frozenset([(variable.name, other)]): -1 for other in others}


def _treatment(variable: Variable, levels: Sequence[int]) -> list[_Polynomial]:
    return [_indicator(variable, level) for level in levels[1:]]


def _sum_to_zero(variable: Variable, levels: Sequence[int]) -> list[_Polynomial]:
    columns = [_indicator(variable, level) for level in levels[:-1]]
    for column in columns:
        [last] = _indicator(variable, levels[-1])
        column[last] = column.get(last, 0) - 1
    return columns


def _columns(
    design: Design,
    present: Levels,
    contrasts: Callable[[Variable, Sequence[int]], list[_Polynomial]],
) -> tuple[list[_Polynomial], Ints]:
    columns = [{_ONE: 1}] * design.intercept
    bounds = [len(columns)]
    for term in design.terms:
        parts = []
        for variable, skip in zip(term.variables, term.skips, strict=True):
            levels = present.get(variable.name, range(len(variable.labels)))
            parts.append(
                contrasts(variable, levels) if skip else [_indicator(variable, k) for k in levels]
            )
        for polynomials in combinations(parts):
            choices = combinations([list(polynomial.items()) for polynomial in polynomials])
            columns.append(
                {
                    _ONE.union(*(key for key, _ in choice)): math.prod(c for _, c in choice)
                    for choice in choices
                }
            )
        bounds.append(len(columns))
    return columns, np.array(bounds)


def recode(design: Design, present: Levels, sum_to_zero: bool) -> tuple[Floats, Ints] | None:
    """Express the columns that the ``present`` levels alone would give in the design's columns.

    Returns the weights and each term's bounds, or None if the design does not span those columns. A
    row weights the design's columns, then a constant. Factors not in ``present`` keep all levels.
    """
    own, _ = _columns(design, {}, _treatment)
    wanted, bounds = _columns(design, present, _sum_to_zero if sum_to_zero else _treatment)
    place = {
        key: k
        for k, key in enumerate(dict.fromkeys(key for column in own + wanted for key in column))
    }
    matrix = np.zeros((len(place), len(own) + len(wanted)))
    for j, column in enumerate(own + wanted):
        matrix[[place[key] for key in column], j] = list(column.values())
    basis, target = matrix[:, : len(own)], matrix[:, len(own) :]
    # Shares are whole numbers, or simple fractions where the design's own columns overlap.
    shares = np.linalg.lstsq(basis, target, rcond=None)[0]
    whole = np.rint(shares)
    shares = np.where(np.abs(shares - whole) < 1e-9, whole, shares)
    if not np.allclose(basis @ shares, target, rtol=0, atol=1e-9):
        return None
    return np.ascontiguousarray(np.vstack([shares, np.zeros(len(wanted))]).T), bounds
