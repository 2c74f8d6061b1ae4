"""Least squares for complete responses that share one design, in one pass over y.

With X = QR, a response's effects are Q'y and its residual sum is ‖y‖² - ‖Q'y‖² (Golub and Van
Loan 2013, section 5.3). A response for which that difference would lose digits is left to a slower
route. A block of responses is copied, some rows at a time, to a panel that stays in the first
cache, with a response in each lane. While it is projected, the next panel is being fetched.
"""

from typing import NamedTuple

import numpy as np

from fastanova.kernels.fit.results import NEEDS_OWN_FACTOR, NEEDS_PRECISION, Results, above_rounding
from fastanova.kernels.linalg.tolerances import LOSS_LIMIT
from fastanova.kernels.simd.arrays import Flags, Floats, Ints, scratch
from fastanova.kernels.simd.bits import low_bits, mix
from fastanova.kernels.simd.compiling import helper, inlined, kernel
from fastanova.kernels.simd.lanes import (
    ALL_LANES,
    LANES,
    Lanes,
    fma,
    lane,
    load,
    present,
    set_bits,
    splat,
    sqrt,
    store,
)
from fastanova.kernels.simd.views import (
    ROWS_A_FETCH,
    Ahead,
    Problems,
    after,
    fetch,
    look_ahead,
    offset_of,
    pack,
)

_VECTORS = 4
BLOCK = _VECTORS * LANES
_CHUNK = 64
# This many panels along y's contiguous axis are fetched while as many are worked on.
_PANELS_AHEAD = 8
STRIP = _PANELS_AHEAD * BLOCK

# The rows of a block's sums, each of ``_VECTORS`` vectors.
_SHIFT, _CHECKSUM, _SQUARE, _EFFECTS = range(4)

type Quad = tuple[Lanes, Lanes, Lanes, Lanes]


class Basis(NamedTuple):
    """``vectors`` are orthonormal under ``weights``, or zero where not ``kept``.

    After the p vectors comes one of ones, then zeros up to a multiple of four.
    ``constant`` has the coordinates of a column of ones, if the design spans it.
    ``inflation`` has what a robust covariance multiplies each squared residual by.
    """

    vectors: Floats
    weights: Floats
    kept: Flags
    constant: Floats
    inflation: Floats
    total_weight: float
    n: int


class Panels(NamedTuple):
    panel: Floats
    sums: Floats
    starts: Ints


def new_panels(basis: Basis) -> Panels:
    sums = scratch(_PANELS_AHEAD, (_EFFECTS + len(basis.vectors)) * _VECTORS, LANES)
    return Panels(scratch(_CHUNK * _VECTORS, LANES), sums, scratch(LANES, dtype=np.int64))


@inlined
def _load(array: Floats, row: int) -> Quad:
    k = _VECTORS * row
    return load(array, k), load(array, k + 1), load(array, k + 2), load(array, k + 3)


@inlined
def _store(quad: Quad, array: Floats, row: int) -> None:
    for v in range(_VECTORS):
        store(quad[v], array, _VECTORS * row + v)


@inlined
def _fma(a: float, b: Quad, c: Quad) -> Quad:
    return fma(a, b[0], c[0]), fma(a, b[1], c[1]), fma(a, b[2], c[2]), fma(a, b[3], c[3])


@inlined
def _add(quad: Quad, array: Floats, row: int) -> None:
    _store(_fma(1.0, quad, _load(array, row)), array, row)


@helper
def _project(
    panel: Floats, first: int, count: int, basis: Basis, width: int, sums: Floats, ahead: Ahead
) -> None:
    """Add a panel's rows to its block's sums, fetching a later panel meanwhile."""
    vectors, zero = basis.vectors, splat(0.0)
    zeros = (zero, zero, zero, zero)

    shift, check, square = _load(sums, _SHIFT), _load(sums, _CHECKSUM), zeros
    for i in range(count):
        fetch(ahead, i)
        y, weight = _load(panel, i), basis.weights[np.uint64(first + i)]
        check = mix(check[0], y[0]), mix(check[1], y[1]), mix(check[2], y[2]), mix(check[3], y[3])
        d = _fma(-1.0, shift, y) if weight > 0.0 else zeros
        wd = weight * d[0], weight * d[1], weight * d[2], weight * d[3]
        square = (
            fma(wd[0], d[0], square[0]),
            fma(wd[1], d[1], square[1]),
            fma(wd[2], d[2], square[2]),
            fma(wd[3], d[3], square[3]),
        )
        _store(wd, panel, i)
    _store(check, sums, _CHECKSUM)
    _add(square, sums, _SQUARE)

    for a in range(0, width, 4):
        four = width - a > 2
        s0 = s1 = s2 = s3 = zeros
        for i in range(count):
            fetch(ahead, (1 + a // 4) * count + i)
            wd, row = _load(panel, i), np.uint64(first + i)
            s0, s1 = _fma(vectors[a, row], wd, s0), _fma(vectors[a + 1, row], wd, s1)
            if four:
                s2, s3 = _fma(vectors[a + 2, row], wd, s2), _fma(vectors[a + 3, row], wd, s3)
        _add(s0, sums, _EFFECTS + a)
        _add(s1, sums, _EFFECTS + a + 1)
        _add(s2, sums, _EFFECTS + a + 2)
        _add(s3, sums, _EFFECTS + a + 3)


@helper
def _finish(sums: Floats, basis: Basis, intercept: int, results: Results, start: int) -> None:
    """Store a block's results, and mark the responses whose residual sum is in doubt."""
    p = basis.constant.size
    for v in range(_VECTORS):
        j = start + v * LANES
        shift, square = load(sums, _SHIFT * _VECTORS + v), load(sums, _SQUARE * _VECTORS + v)
        total = load(sums, (_EFFECTS + (0 if intercept else p)) * _VECTORS + v)
        mean = fma(total, 1.0 / (basis.constant[0] if intercept else basis.total_weight), shift)
        ss_resid = square
        for a in range(p):
            effect = load(sums, (_EFFECTS + a) * _VECTORS + v)
            ss_resid = fma(-effect, effect, ss_resid)
            store(fma(shift - mean, basis.constant[a], effect), results.effects, a, j)
        store(mean, results.mean, j)
        store(sqrt(ss_resid), results.resid_norm, j)
        checksum = low_bits(load(sums, _CHECKSUM * _VECTORS + v))
        for k in range(LANES):
            results.checksum[np.uint64(j + k)] = lane(checksum, k)
        safe = above_rounding(ss_resid, shift, splat(basis.total_weight), p)
        solved = set_bits(safe & (ss_resid * LOSS_LIMIT > square))
        if solved != ALL_LANES:
            hopeful = set_bits(~present(square) | (safe & (ss_resid * LOSS_LIMIT**2 > square)))
            for k in range(LANES):
                route = NEEDS_OWN_FACTOR if hopeful >> k & 1 else NEEDS_PRECISION
                results.status[j + k] = 0 if solved >> k & 1 else route


@kernel
def fit_complete(
    problems: Problems, basis: Basis, start: int, stop: int, work: Panels, results: Results
) -> None:
    """Fit responses ``start:stop`` of at least ``BLOCK``, or mark the route that they need."""
    y, rows, p = problems.y, problems.bounds[1], problems.columns
    by_rows = abs(y.response_step) < abs(y.row_step)
    strip, band = (_PANELS_AHEAD, 1) if by_rows else (1, _PANELS_AHEAD)
    chunks = (rows + _CHUNK - 1) // _CHUNK
    width = p + 1 - problems.intercept
    passes = 2 + (width + 3) // 4
    last_block = problems.width - BLOCK  # it overlaps the one before
    shift_row = 0
    while basis.weights[shift_row] == 0.0:
        shift_row += 1

    ahead = (0, 0, 0, 0, 0)
    for origin in range(start, stop, strip * BLOCK):
        blocks = min(strip, (stop - origin + BLOCK - 1) // BLOCK)
        for b in range(blocks):
            for k in range(work.sums.shape[1]):
                store(0.0, work.sums, b, k)
        for chunk in range(chunks):
            first = rows * chunk // chunks
            count = rows * (chunk + 1) // chunks - first
            if chunk % band == 0:
                end = rows * min(chunk + band, chunks) // chunks
                later = (
                    offset_of(y, origin, end)
                    if end < rows
                    else offset_of(y, origin + blocks * BLOCK, 0)
                )
                extent = min(rows * band // chunks + 1, rows - end if end < rows else rows)
                ahead = look_ahead(
                    y, later, blocks * BLOCK, extent, (end - first) * blocks * passes
                )
            for b in range(blocks):
                sums, j = work.sums[b], min(origin + b * BLOCK, last_block)
                for v in range(_VECTORS):
                    for k in range(LANES):
                        work.starts[k] = (j + v * LANES + k) * y.response_step
                    pack(
                        y,
                        work.starts,
                        first,
                        count,
                        work.panel,
                        v,
                        _VECTORS,
                        after(ahead, v * count // ROWS_A_FETCH),
                    )
                    if chunk == 0 and basis.kept[p]:
                        if shift_row < count:
                            store(load(work.panel, shift_row * _VECTORS + v), sums, v)
                        else:
                            pack(y, work.starts, shift_row, 1, sums, v, 1, ahead)
                _project(work.panel, first, count, basis, width, sums, after(ahead, count))
                ahead = after(ahead, count * passes)
                if chunk + 1 == chunks:
                    _finish(sums, basis, problems.intercept, results, j)
