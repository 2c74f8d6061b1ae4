"""Triangular factors in double-double, and the one rule that says what is only rounding.

``upper[j, k]`` is row k of column j. A column that is not ``kept`` has its coordinates on
the kept columns before it, and a row of zeros.
"""

import numpy as np

from .extended import add_multiple, at, divided, inner, negated, plus, put
from .jit import Flags, Floats, helper

EPSILON = float(np.finfo(np.float64).eps)

# Multiples of ``rounding_level`` up to which a residual norm counts as zero.
ALIASED_BELOW = 1000.0
EXACT_BELOW = 32.0


@helper
def forward_solve(upper: Floats, kept: Flags, count: int, column: Floats) -> None:
    """Overwrite ``column`` with the z that solves ``R.T @ z = column``."""
    first = 0
    while first < count and column[first, 0] == 0.0:
        first += 1
    for j in range(first, count):
        value = (0.0, 0.0)
        if kept[j]:
            value = plus(at(column, j), negated(inner(upper[j, first:], column[first:], j - first)))
            value = divided(value, at(upper[j], j))
        put(value, column, j)


@helper
def back_solve(upper: Floats, kept: Flags, count: int, column: Floats) -> None:
    """Overwrite ``column`` with the b that solves ``R @ b = column``."""
    for j in range(count - 1, -1, -1):
        value = (0.0, 0.0)
        if kept[j]:
            value = divided(at(column, j), at(upper[j], j))
            add_multiple(column, negated(value), upper[j], j)
        put(value, column, j)


@helper
def rounding_level(norm: float, coef: Floats, norms: Floats, count: int) -> float:
    """The residual norm that rounding the data can leave when v = X @ coef holds exactly.

    It is eps * (|v| + sum of |coef_j| |x_j|), with uncentred norms. A tolerance on |v|
    alone cannot tell a timestamp, which is real, from the difference of two.
    """
    total = norm
    for j in range(count):
        total += abs(coef[j, 0]) * norms[j]
    return EPSILON * total
