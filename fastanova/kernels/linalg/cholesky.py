"""Cholesky's factor G = LL' of a small Gram matrix, and its inverse, in float64, one in each lane.

L[a, b] = (G[a, b] - sum over k < b of L[a, k] L[b, k]) / L[b, b], and the pivot L[a, a] is the root
of the same difference (Golub and Van Loan 2013, section 4.2). Only lower triangles are used.
"""

import numpy as np

from fastanova.kernels.linalg.gram import Quad, combine, dot
from fastanova.kernels.simd.arrays import Floats
from fastanova.kernels.simd.compiling import helper, inlined
from fastanova.kernels.simd.lanes import Lanes, fma, load, splat, sqrt, store, where


@inlined
def factor_and_invert(gram: Floats, p: int, lost_below: float, inverse: Floats) -> None:
    """Overwrite a Gram matrix with L, and fill the inverse of L.

    A pivot whose square is at most ``lost_below`` is lost, and its column of L is 0. It counts as 1
    in the inverse, whose row is then a direction that no row of the data has.
    """
    for a in range(p):
        for b in range(a):
            entry = (load(gram, a, b) - dot(gram[a], gram[b], b)) * load(inverse, b, b)
            store(where(load(gram, b, b) == 0.0, 0.0, entry), gram, a, b)
        square = load(gram, a, a) - dot(gram[a], gram[a], a)
        pivot, lost = sqrt(square), square <= lost_below
        store(where(lost, 0.0, pivot), gram, a, a)
        store(where(lost, 1.0, 1.0 / pivot), inverse, a, a)
    for b in range(p):
        for a in range(b + 1, p):
            total = splat(0.0)
            for k in range(b, a):
                total = fma(load(gram, a, k), load(inverse, k, b), total)
            store(-total * load(inverse, a, a), inverse, a, b)


@helper
def factor_full_rank(gram: Floats, p: int, sizes: Floats, inverse: Floats) -> Lanes:
    """`factor_and_invert` for a matrix that should lose no pivot.

    Returns the factor by which errors grow, where those of row and column a are in proportion to
    the root of ``sizes[a]``. It is NaN if the matrix is not positive.
    """
    factor_and_invert(gram, p, -np.inf, inverse)
    worst = unordered = splat(0.0)
    for b in range(p):
        square = splat(0.0)
        for a in range(b, p):
            square = fma(load(inverse, a, b), load(inverse, a, b), square)
        growth = square * load(sizes, b)
        worst, unordered = max(worst, growth), fma(0.0, growth, unordered)
    return worst + unordered


@inlined
def solve_transposed(inverse: Floats, p: int, vector: Floats, out: Floats) -> None:
    """Solve L' out = vector, which turns effects into coefficients. ``out`` may be ``vector``."""
    for b in range(p):
        total = splat(0.0)
        for a in range(b, p):
            total = fma(load(inverse, a, b), load(vector, a), total)
        store(total, out, b)


@inlined
def leverages(x: Floats, row: int, inverse: Floats, p: int) -> Quad:
    """‖L⁻¹x‖² of four consecutive rows x, which is each one's leverage at a weight of 1."""
    s0 = s1 = s2 = s3 = splat(0.0)
    for a in range(p):
        q = combine(x, row, inverse[a], a + 1)
        s0, s1 = fma(q[0], q[0], s0), fma(q[1], q[1], s1)
        s2, s3 = fma(q[2], q[2], s2), fma(q[3], q[3], s3)
    return s0, s1, s2, s3
