"""Solve R'z = v and Rb = z in double-double, and say how large a residual is only rounding.

``upper[j, k]`` is row k of column j of R. A column that is not ``kept`` is aliased: it has its
coordinates on the kept columns before it, and its row is zero.
"""

from fastanova.kernels.linalg.tolerances import EPSILON
from fastanova.kernels.simd.arrays import Flags, Floats
from fastanova.kernels.simd.compiling import helper
from fastanova.kernels.simd.double_double import (
    add_multiple,
    at,
    divided,
    inner,
    negated,
    plus,
    put,
)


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
