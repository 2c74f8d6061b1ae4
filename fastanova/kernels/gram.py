"""Small Gram matrices and their Cholesky factors in float64, a problem to a lane.

A design ``x`` is (columns, rows) if the lanes share it, else (columns, rows, LANES). Its
columns are padded to a multiple of four. Matrices are lower triangular.
"""

from .jit import Floats, Ints, helper, inlined
from .lanes import Lanes, cell, fma, load, splat, sqrt, store

Quad = tuple[Lanes, Lanes, Lanes, Lanes]


@inlined
def _plus_columns(sums: Quad, multiple: Lanes, x: Floats, first: int, row: int) -> Quad:
    return (
        fma(multiple, cell(x, first, row), sums[0]),
        fma(multiple, cell(x, first + 1, row), sums[1]),
        fma(multiple, cell(x, first + 2, row), sums[2]),
        fma(multiple, cell(x, first + 3, row), sums[3]),
    )


@inlined
def _add_to(matrix: Floats, row: int, first: int, sums: Quad) -> None:
    for k in range(4):
        store(load(matrix, row, first + k) + sums[k], matrix, row, first + k)


@helper
def add_gram(
    x: Floats, p: int, offset: int, rows: Ints, count: int, weights: Floats, gram: Floats
) -> None:
    """Add ``weights[i]`` times the outer product of row ``offset + i``, for i in ``rows[:count]``."""
    zero = splat(0.0)
    for a in range(0, p, 2):
        for b in range(0, a + 2, 4):
            upper = lower = (zero, zero, zero, zero)
            for k in range(count):
                weight, row = load(weights, rows[k]), offset + rows[k]
                upper = _plus_columns(upper, weight * cell(x, a, row), x, b, row)
                lower = _plus_columns(lower, weight * cell(x, a + 1, row), x, b, row)
            _add_to(gram, a, b, upper)
            _add_to(gram, a + 1, b, lower)


@helper
def add_moments(
    x: Floats, p: int, offset: int, count: int, weights: Floats, values: Floats, moments: Floats
) -> None:
    """Add X'W values to ``moments[0]``, and X'W 1 to ``moments[1]``."""
    zero = splat(0.0)
    for b in range(0, p, 4):
        of_values = of_ones = (zero, zero, zero, zero)
        for i in range(count):
            weight = load(weights, i)
            of_values = _plus_columns(of_values, weight * load(values, i), x, b, offset + i)
            of_ones = _plus_columns(of_ones, weight, x, b, offset + i)
        _add_to(moments, 0, b, of_values)
        _add_to(moments, 1, b, of_ones)


@inlined
def combine(x: Floats, row: int, coef: Floats, count: int) -> Quad:
    """Four consecutive rows of the first ``count`` columns, times ``coef``."""
    s0 = s1 = s2 = s3 = splat(0.0)
    for a in range(count):
        c = load(coef, a)
        s0, s1 = fma(c, cell(x, a, row), s0), fma(c, cell(x, a, row + 1), s1)
        s2, s3 = fma(c, cell(x, a, row + 2), s2), fma(c, cell(x, a, row + 3), s3)
    return s0, s1, s2, s3


@inlined
def dot(a: Floats, b: Floats, count: int) -> Lanes:
    total = splat(0.0)
    for k in range(count):
        total = fma(load(a, k), load(b, k), total)
    return total


@helper
def reset(matrix: Floats, diagonal: float) -> None:
    for a in range(matrix.shape[0]):
        for b in range(matrix.shape[1]):
            store(diagonal if a == b else 0.0, matrix, a, b)


@helper
def factor_and_invert(gram: Floats, p: int, sizes: Floats, inverse: Floats) -> Lanes:
    """Overwrite a Gram matrix with its Cholesky factor L, and fill the inverse of L.

    Returns the factor by which errors grow, where those of row and column a are in
    proportion to the root of ``sizes[a]``. It is NaN if the matrix is not positive.
    """
    for a in range(p):
        for b in range(a):
            store((load(gram, a, b) - dot(gram[a], gram[b], b)) * load(inverse, b, b), gram, a, b)
        pivot = sqrt(load(gram, a, a) - dot(gram[a], gram[a], a))
        store(pivot, gram, a, a)
        store(1.0 / pivot, inverse, a, a)
    worst = unordered = splat(0.0)
    for b in range(p):
        square = load(inverse, b, b) * load(inverse, b, b)
        for a in range(b + 1, p):
            total = splat(0.0)
            for k in range(b, a):
                total = fma(load(gram, a, k), load(inverse, k, b), total)
            value = -total * load(inverse, a, a)
            store(value, inverse, a, b)
            square = fma(value, value, square)
        growth = square * load(sizes, b)
        worst, unordered = max(worst, growth), fma(0.0, growth, unordered)
    return worst + unordered
