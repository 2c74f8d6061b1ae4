"""Small Gram matrices G = X'WX and moments X'Wy, in float64, one in each lane.

A design ``x`` is (columns, rows) if the lanes share it, else (columns, rows, LANES). Its columns
are padded to a multiple of four. Only the lower triangle of a matrix is used.
"""

from fastanova.kernels.simd.arrays import Floats, Ints, padded
from fastanova.kernels.simd.compiling import helper, inlined
from fastanova.kernels.simd.lanes import LANES, Lanes, cell, fma, lane, load, splat, store

Quad = tuple[Lanes, Lanes, Lanes, Lanes]


@inlined
def plus_columns(sums: Quad, multiple: Lanes, x: Floats, first: int, row: int) -> Quad:
    return (
        fma(multiple, cell(x, first, row), sums[0]),
        fma(multiple, cell(x, first + 1, row), sums[1]),
        fma(multiple, cell(x, first + 2, row), sums[2]),
        fma(multiple, cell(x, first + 3, row), sums[3]),
    )


@inlined
def _add_to(row: Floats, first: int, sums: Quad) -> None:
    for k in range(4):
        store(load(row, first + k) + sums[k], row, first + k)


@helper
def add_gram(
    x: Floats, p: int, offset: int, rows: Ints, count: int, weights: Floats, gram: Floats
) -> None:
    """Add the weighted outer products of the rows ``offset + rows[:count]``."""
    zero = splat(0.0)
    zeros = (zero, zero, zero, zero)
    # A last pair of columns is too little work for a pass, so it joins the block beside it.
    last_pair = padded(p, 2) - 2 if p > 4 and padded(p, 2) % 4 else p
    for a in range(0, last_pair, 4):
        s00 = s10 = s11 = s20 = s21 = s22 = zero
        last = zeros
        for k in range(count):
            weight, row = load(weights, rows[k]), offset + rows[k]
            x0, x1, x2 = cell(x, a, row), cell(x, a + 1, row), cell(x, a + 2, row)
            w0, w1, w2 = weight * x0, weight * x1, weight * x2
            s00, s10, s11 = fma(w0, x0, s00), fma(w1, x0, s10), fma(w1, x1, s11)
            if p > 2:
                s20, s21, s22 = fma(w2, x0, s20), fma(w2, x1, s21), fma(w2, x2, s22)
                last = plus_columns(last, weight * cell(x, a + 3, row), x, a, row)
        _add_to(gram[a], a, (s00, zero, zero, zero))
        _add_to(gram[a + 1], a, (s10, s11, zero, zero))
        _add_to(gram[a + 2], a, (s20, s21, s22, zero))
        _add_to(gram[a + 3], a, last)
    for a in range(4, p, 2):
        for b in range(0, a - 3, 4):
            with_diagonal = a == last_pair and b == 0
            upper, lower, s00, s10, s11 = zeros, zeros, zero, zero, zero
            for k in range(count):
                weight, row = load(weights, rows[k]), offset + rows[k]
                x0, x1 = cell(x, a, row), cell(x, a + 1, row)
                w0, w1 = weight * x0, weight * x1
                upper, lower = (
                    plus_columns(upper, w0, x, b, row),
                    plus_columns(lower, w1, x, b, row),
                )
                if with_diagonal:
                    s00, s10, s11 = fma(w0, x0, s00), fma(w1, x0, s10), fma(w1, x1, s11)
            _add_to(gram[a], b, upper)
            _add_to(gram[a + 1], b, lower)
            if with_diagonal:
                _add_to(gram[a], a, (s00, zero, zero, zero))
                _add_to(gram[a + 1], a, (s10, s11, zero, zero))


@helper
def add_moments(
    x: Floats, p: int, offset: int, count: int, weights: Floats, values: Floats, moments: Floats
) -> None:
    """Add the weighted products of the values with each column."""
    zero = splat(0.0)
    for b in range(0, p, 8):
        first, s4, s5, s6, s7 = (zero, zero, zero, zero), zero, zero, zero, zero
        for i in range(count):
            weighted, row = load(weights, i) * load(values, i), offset + i
            first = plus_columns(first, weighted, x, b, row)
            if p - b > 4:
                s4, s5 = (
                    fma(weighted, cell(x, b + 4, row), s4),
                    fma(weighted, cell(x, b + 5, row), s5),
                )
            if p - b > 6:
                s6, s7 = (
                    fma(weighted, cell(x, b + 6, row), s6),
                    fma(weighted, cell(x, b + 7, row), s7),
                )
        _add_to(moments, b, first)
        if p - b > 4:
            _add_to(moments, b + 4, (s4, s5, s6, s7))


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


@inlined
def consecutive(positions: Ints) -> bool:
    """Whether there is a position for each lane, and they follow one another."""
    if positions.size != LANES:
        return False
    gaps = 0
    for k in range(1, LANES):
        gaps |= positions[k] - positions[0] - k
    return gaps == 0


@inlined
def scatter(value: Lanes, positions: Ints, out: Floats) -> None:
    if consecutive(positions):
        store(value, out, positions[0])
    else:
        for k in range(positions.size):
            out[positions[k]] = lane(value, k)


@helper
def reset(matrix: Floats, diagonal: float) -> None:
    for a in range(matrix.shape[0]):
        for b in range(matrix.shape[1]):
            store(diagonal if a == b else 0.0, matrix, a, b)
