"""A factor's inverse, the orthonormal basis Q = XR⁻¹, and the leverages h = w ‖q‖² of its rows."""

import numpy as np

from fastanova.kernels.linalg.factorise import Factor
from fastanova.kernels.linalg.tolerances import EPSILON
from fastanova.kernels.linalg.triangular import back_solve, rounding_level
from fastanova.kernels.simd.arrays import Floats, Ints
from fastanova.kernels.simd.compiling import kernel
from fastanova.kernels.simd.double_double import (
    anchored,
    at,
    clear,
    plus_anchored,
    plus_product,
    released,
)
from fastanova.kernels.simd.lanes import LANES, load, set_bits, splat, sqrt, store


@kernel
def invert(factor: Factor, start: int, stop: int) -> None:
    """Fill these columns of ``factor.inverse``, and make their ``reach`` exact."""
    for j in range(start, stop):
        column = factor.inverse[j]
        clear(column[: j + 1])
        column[j, 0] = 1.0
        back_solve(factor.upper, factor.kept, j + 1, column)
        factor.reach[j] = rounding_level(0.0, column, factor.norms, j + 1) / EPSILON


@kernel
def conditioning(factor: Factor, intercept: int) -> tuple[float, float]:
    """The root of the largest variance inflation factor, and how far offsets magnify rounding."""
    p, worst, offsets = factor.kept.size - 1, 0.0, 0.0
    for k in range(intercept, p):
        sensitivity = spread = 0.0
        for j in range(k, p):
            sensitivity += factor.inverse[j, k, 0] ** 2
        for j in range(intercept, k + 1):
            spread += factor.upper[k, j, 0] ** 2
        worst, offsets = (
            max(worst, sensitivity * spread),
            offsets + sqrt(sensitivity) * factor.norms[k],
        )
    return sqrt(worst), offsets


@kernel
def fill_basis(
    factor: Factor, start: int, stop: int, places: Ints, basis: Floats, one_minus_leverage: Floats
) -> None:
    """After `invert`, fill ``basis`` with X times the inverse, and ``one_minus_leverage``.

    Every element is right to its last bit, however ill-conditioned the design. ``places`` is
    scratch for the columns that are not zero, which for a large factor are few.
    """
    zero, p, inverse = splat(0.0), factor.kept.size - 1, factor.inverse
    for i in range(start, stop, LANES):
        squares, size, count = (zero, zero), zero, 0
        for j0 in range(0, p, 4):
            for j in range(j0, min(j0 + 4, p)):
                x, places[count] = load(factor.columns, j, i), j
                count += set_bits(~(x == 0.0)) != 0
                size = max(size, abs(x) * (1.0 / factor.norms[j]))
            j1, j2, j3 = min(j0 + 1, p - 1), min(j0 + 2, p - 1), min(j0 + 3, p - 1)
            s0, s1 = anchored(size * factor.reach[j0]), anchored(size * factor.reach[j1])
            s2, s3 = anchored(size * factor.reach[j2]), anchored(size * factor.reach[j3])
            starts = s0, s1, s2, s3
            for place in places[:count]:
                x, k = load(factor.columns, place, i), np.uint64(place)
                s0 = plus_anchored(s0, at(inverse[j0], k), x)
                s1 = plus_anchored(s1, at(inverse[j1], k), x)
                s2 = plus_anchored(s2, at(inverse[j2], k), x)
                s3 = plus_anchored(s3, at(inverse[j3], k), x)
            totals = s0, s1, s2, s3
            for t in range(4):
                if j0 + t < p:
                    value = released(totals[t], starts[t])
                    squares = plus_product(squares, value, value)
                    store(value[0], basis, j0 + t, i)
        rest = plus_product((splat(1.0), zero), squares, (-load(factor.weights, i), zero))
        store(rest[0] + rest[1], one_minus_leverage, i)
