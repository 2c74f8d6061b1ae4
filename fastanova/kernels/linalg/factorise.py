"""Factor one design as X'WX = R'R, by Cholesky's method in double-double.

Forming X'WX squares the condition number. With 32 digits that costs nothing that matters, so this
is more accurate than a float64 QR on every design that float64 can hold.
"""

from typing import NamedTuple

import numpy as np

from fastanova.kernels.linalg.tolerances import ALIASED_BELOW, EPSILON
from fastanova.kernels.linalg.triangular import back_solve, forward_solve, rounding_level
from fastanova.kernels.simd.arrays import Flags, Floats, padded, scratch
from fastanova.kernels.simd.bits import (
    EXPONENT_BIAS,
    MANTISSA_BITS,
    bit_count,
    from_leading_bits,
    leading_bits,
)
from fastanova.kernels.simd.compiling import helper, inlined, kernel
from fastanova.kernels.simd.double_double import (
    CHUNK,
    add_dots,
    at,
    clear,
    inner,
    lane_norms,
    minus_product,
    negated,
    plus,
    put,
    root,
)
from fastanova.kernels.simd.lanes import (
    HALVINGS,
    LANES,
    Lanes,
    lane,
    load,
    present,
    set_bits,
    splat,
    sqrt,
    store,
    unzip,
    where,
)
from fastanova.kernels.simd.views import Problems, copy_rows, locate, offset_of

_BAND = 128  # columns whose chunks stay in cache together


# Why a design cannot be factored. These are also whole values of a fit's ``status``.
BAD_WEIGHT = 128
INFINITE_PREDICTOR = 129


class Factors(NamedTuple):
    """Double-double triangular factors of p design columns and then of a column of ones.

    ``upper`` is (factors, p + 1, p, 2), as in ``triangular``. The last of ``kept`` tells
    whether the design spans a constant; if not, that last column is zero.
    """

    upper: Floats
    kept: Flags


class Factor(NamedTuple):
    """A design and its factor. Column j holds ``x_j * scales[j] - shifts[j]``, exactly.

    After the p design columns comes a column of ones, whose ``kept`` says whether the
    design spans it. Rows that do not count are zero. ``involved`` marks the columns that
    take part in the aliasing of a ``wanted`` one. ``inverse`` is laid out like ``upper``.
    ``reach[j]`` is at least the sum over k of ``norms[k] * abs(inverse[j, k])``. ``parts`` has
    each chunk's ``lane_norms`` of each column.
    """

    kept: Flags
    columns: Floats
    weights: Floats
    scales: Floats
    shifts: Floats
    norms: Floats
    upper: Floats
    coef: Floats
    wanted: Flags
    involved: Flags
    inverse: Floats
    reach: Floats
    parts: Floats


def new_factor(rows: int, columns: int, values: Floats | None = None) -> Factor:
    rows, size = padded(rows, LANES), columns + 1
    by_row = scratch(size + 1 if values is None else 1, rows)
    by_column, flags = scratch(4, size), scratch(3, size, dtype=np.bool_)
    pairs = scratch(2 * size + 1, size, 2)
    return Factor(
        flags[0],
        by_row[1:] if values is None else values,
        by_row[0],
        by_column[0],
        by_column[1],
        by_column[2],
        pairs[:size],
        pairs[-1],
        flags[1],
        flags[2],
        pairs[size:-1],
        by_column[3],
        scratch(rows // CHUNK + 1, size, LANES),
    )


@inlined
def narrowed(factor: Factor, columns: int) -> Factor:
    """The same scratch space, for a design of fewer columns."""
    return Factor(factor.kept[: columns + 1], *factor[1:])


@inlined
def inverse_power_of_two(size: Lanes) -> Lanes:
    """A power of two that brings a positive size near 1."""
    exponent = min(leading_bits(size, MANTISSA_BITS), 2.0 * EXPONENT_BIAS - 1.0)
    return from_leading_bits(2.0 * EXPONENT_BIAS - exponent, MANTISSA_BITS)


@helper
def condition(values: Floats, weights: Floats, rows: int, may_shift: bool) -> tuple[float, float]:
    """Scale and shift a column without rounding. The scale is 0 if a value is infinite."""
    low, high = splat(np.inf), splat(-np.inf)
    for i in range(0, rows, LANES):
        value = where(load(weights, i) > 0.0, load(values, i), np.nan)
        low, high = min(low, value), max(high, value)
    for _ in range(HALVINGS):
        lows, highs = unzip(low), unzip(high)
        low, high = min(lows[0], lows[1]), max(highs[0], highs[1])
    least, most = lane(low, 0), lane(high, 0)
    size = max(-least, most)
    if size == np.inf:
        return 0.0, 0.0
    scale = inverse_power_of_two(size) if size > 0.0 else 1.0
    shift = 0.0
    # Numbers within a factor of two subtract exactly, and only they need a shift.
    if may_shift and size > 0.0:
        if 0.0 < most <= 2.0 * least:
            shift = least * scale
        elif 0.0 > least >= 2.0 * most:
            shift = most * scale
    for i in range(0, rows, LANES):
        store(where(load(weights, i) > 0.0, load(values, i) * scale - shift, 0.0), values, i)
    return scale, shift


@helper
def drop_missing(values: Floats, weights: Floats, rows: int) -> None:
    for i in range(0, rows, LANES):
        store(where(present(load(values, i)), load(weights, i), 0.0), weights, i)


@helper
def copy_design(problems: Problems, j: int, columns: Floats) -> None:
    """Copy a problem's design columns, with the intercept's."""
    response, first, rows = locate(problems, j)
    x, intercept = problems.x, problems.intercept
    for i in range(0, rows * intercept, LANES):
        store(1.0, columns, 0, i)
    for i in range(0, rows, CHUNK):
        for a in range(problems.columns - intercept):
            start = offset_of(x, response, first + i) + a * x.column_step
            copy_rows(x, start, min(CHUNK, rows - i), columns[a + intercept, i:])


@helper
def measure(factor: Factor, columns: int, rows: int) -> None:
    """Fill ``factor.parts``, which must be done again whenever the weights change."""
    for start in range(0, rows, CHUNK):
        for a in range(columns):
            norms = lane_norms(factor.weights, factor.columns[a], start, min(start + CHUNK, rows))
            store(norms, factor.parts, start // CHUNK, a)


@kernel
def load_design(problems: Problems, j: int, response: Floats, factor: Factor) -> int:
    """Load a problem's design, without the rows where ``response``, unless empty, is NaN.

    Returns the number of rows that count, or the negative of a status.
    """
    column, first, rows = locate(problems, j)
    columns, weights, p = factor.columns, factor.weights, problems.columns
    copy_rows(problems.weights, offset_of(problems.weights, column, first), rows, weights)
    for i in range(0, rows, LANES):
        weight = load(weights, i)
        if set_bits((weight < 0.0) | (weight == np.inf)):
            return -BAD_WEIGHT
        store(where(weight > 0.0, weight, 0.0), weights, i)
    copy_design(problems, j, columns)
    for a in range(problems.intercept, p):
        drop_missing(columns[a], weights, rows)
    if response.size:
        drop_missing(response, weights, rows)
    factor.scales[0] = factor.scales[p] = 1.0
    factor.shifts[0] = factor.shifts[p] = 0.0
    for a in range(problems.intercept, p):
        shifted = problems.intercept == 1
        factor.scales[a], factor.shifts[a] = condition(columns[a], weights, rows, shifted)
        if factor.scales[a] == 0.0:
            return -INFINITE_PREDICTOR
    count = 0
    for i in range(0, rows, LANES):
        counts = load(weights, i) > 0.0
        store(where(counts, 1.0, 0.0), columns, 0 if problems.intercept else p, i)
        count += bit_count(set_bits(counts))
    measure(factor, p + 1 - problems.intercept, rows)
    return count


@inlined
def add_products(
    factor: Factor, first: int, last: int, values: Floats, start: int, stop: int, sums: Floats
) -> None:
    """Add the weighted products of ``values`` with some columns, over one chunk, to ``sums``."""
    norms = factor.parts[start // CHUNK]
    add_dots(factor.weights, values, factor.columns, norms, first, last, start, stop, sums)


@kernel
def fill_gram(factor: Factor, first: int, last: int, start: int, stop: int, gram: Floats) -> None:
    """Columns ``first:last`` of the Gram matrix, over some of the rows."""
    for j in range(first, last):
        clear(gram[j])
    for row in range(start, stop, CHUNK):
        end = min(row + CHUNK, stop)
        for band in range(0, last, _BAND):
            for j in range(max(first, band), last):
                values = factor.columns[j]
                add_products(factor, band, min(band + _BAND, j + 1), values, row, end, gram[j])


@kernel
def add_gram(part: Floats, gram: Floats) -> None:
    for j in range(gram.shape[0]):
        for k in range(j + 1):
            put(plus(at(gram[j], k), at(part[j], k)), gram[j], k)


@helper
def solve_unshifted(factor: Factor, count: int, coef: Floats) -> None:
    """Turn coordinates on the first ``count`` columns into coefficients of them unshifted."""
    back_solve(factor.upper, factor.kept, count, coef)
    for k in range(1, count):
        if factor.shifts[k] != 0.0:
            put(minus_product(at(coef, 0), at(coef, k), (factor.shifts[k], 0.0)), coef, 0)


@kernel
def decompose(factor: Factor, intercept: int) -> None:
    """Turn the Gram matrix in ``factor.upper`` into its factor.

    With an intercept the last column, being the first again, needs no products.
    """
    upper, kept, coef, norms = factor.upper, factor.kept, factor.coef, factor.norms
    p = kept.size - 1
    total_weight = upper[0, 0, 0]
    for j in range(p + 1):
        factor.involved[j] = False
    for j in range(p + 1 - intercept):
        column, shift, square = upper[j], factor.shifts[j], at(upper[j], j)
        norms[j] = sqrt(square[0] + shift * (2.0 * column[0, 0] + shift * total_weight))
        forward_solve(upper, kept, j, column)
        residual = root(plus(square, negated(inner(column, column, j))))
        for k in range(j):
            put(at(column, k), coef, k)
        put(minus_product(at(coef, 0), at(upper[0], 0), (-shift, 0.0)), coef, 0)
        # This bound on the rounding level keeps most columns without solving for it.
        level = rounding_level(norms[j], coef, factor.reach, j)
        if not residual[0] > 2.0 * ALIASED_BELOW * level:
            solve_unshifted(factor, j, coef)
            level = rounding_level(norms[j], coef, norms, j)
        tolerance = ALIASED_BELOW * level
        kept[j] = residual[0] > tolerance
        factor.reach[j] = level / (EPSILON * residual[0]) if kept[j] else 0.0
        put(residual if kept[j] else (0.0, 0.0), column, j)
        if j < p and factor.wanted[j] and not kept[j]:
            for k in range(j):
                factor.involved[k] |= abs(coef[k, 0]) * norms[k] > tolerance
    if intercept:
        clear(upper[p])
        put(at(upper[0], 0), upper[p], 0)
        norms[p] = norms[0]
    kept[p] = intercept == 1 or not kept[p]


@inlined
def rank_of(kept: Flags) -> int:
    rank = 0
    for a in range(kept.size - 1):
        rank += kept[a]
    return rank


@kernel
def save_factor(factor: Factor, factors: Factors, slot: int) -> None:
    """Store the factor of the design in its own units."""
    p = factor.kept.size - 1
    for j in range(p + 1):
        factors.kept[slot, j] = factor.kept[j]
        for k in range(min(j + 1, p) if j < p or factor.kept[p] else 0):
            value = at(factor.upper[j], k)
            if k == 0:
                value = minus_product(value, at(factor.upper[0], 0), (-factor.shifts[j], 0.0))
            put(
                (value[0] / factor.scales[j], value[1] / factor.scales[j]),
                factors.upper[slot, j],
                k,
            )


@kernel
def factor_rows(problems: Problems, j: int, response: Floats, factor: Factor) -> int:
    """`load_design`, and if all is well factor it."""
    n = load_design(problems, j, response, factor)
    if n >= 0:
        columns, rows = problems.columns + 1 - problems.intercept, locate(problems, j)[2]
        fill_gram(factor, 0, columns, 0, rows, factor.upper)
        decompose(factor, problems.intercept)
    return n
