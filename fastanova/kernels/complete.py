"""The main job: complete responses that share one orthonormal basis, in one pass over y.

A block of responses is copied, some rows at a time, to a panel that stays in the first
cache, a response to a lane. While it is projected, the next panel is being fetched.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from .jit import Flags, Floats, Ints, helper, inlined, kernel, scratch
from .lanes import (
    ALL_LANES,
    LANES,
    Lanes,
    fma,
    load,
    low_bits,
    mix,
    present,
    set_bits,
    splat,
    sqrt,
    store,
)
from .results import LOSS_LIMIT, NEEDS_OWN_FACTOR, NEEDS_PRECISION, Results, above_rounding
from .views import Problems, View, pack, prefetch

_VECTORS = 4
BLOCK = _VECTORS * LANES
_CHUNK = 64
# Where rows are contiguous, this many blocks advance together, to read long runs of each.
_STRIP_BLOCKS = 32
STRIP = _STRIP_BLOCKS * BLOCK
_BLOCKS_AHEAD = 3
_LINE = 64

# The rows of a block's sums, each of ``_VECTORS`` vectors.
_SHIFT, _CHECKSUM, _SQUARE, _EFFECTS = range(4)

Quad: TypeAlias = tuple[Lanes, Lanes, Lanes, Lanes]
# The next address, lines left in its run, lines left in all, lines a run, the step after a run.
Cursor: TypeAlias = tuple[int, int, int, int, int]


class Basis(NamedTuple):
    """``vectors`` are orthonormal under ``weights``, or zero where not ``kept``.

    After the p vectors comes one of ones, then zeros up to a multiple of four.
    ``constant`` has the coordinates of a column of ones, if the design spans it.
    """

    vectors: Floats
    weights: Floats
    kept: Flags
    constant: Floats
    total_weight: float
    n: int


class Panels(NamedTuple):
    panel: Floats
    sums: Floats
    starts: Ints


def new_panels(basis: Basis) -> Panels:
    sums = scratch(_STRIP_BLOCKS, (_EFFECTS + len(basis.vectors)) * _VECTORS, LANES)
    return Panels(scratch(_CHUNK * _VECTORS, LANES), sums, np.zeros(LANES, dtype=np.int64))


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


@inlined
def _fetch(cursor: Cursor, lines: int) -> Cursor:
    address, in_run, in_all, run, jump = cursor
    for _ in range(min(lines, in_all)):
        prefetch(address)
        address += jump if in_run == 1 else _LINE
        in_run = run if in_run == 1 else in_run - 1
    return address, in_run, in_all - lines, run, jump


@inlined
def _cursor(y: View, response: int, row: int, count: int) -> Cursor:
    """The cache lines of ``count`` rows of a block."""
    inner, runs, outer = count * y.row_step, BLOCK, y.response_step
    if abs(y.response_step) < abs(y.row_step):
        inner, runs, outer = BLOCK * y.response_step, count, y.row_step
    if inner == outer:
        inner, runs = inner * runs, 1
    run = max((inner + _LINE - 1) // _LINE, 1)
    address = y.address + response * y.response_step + row * y.row_step + _LINE - 1
    return address, run, min(run * runs, BLOCK * count), run, outer - _LINE * (run - 1)


@helper
def _project(
    panel: Floats, first: int, count: int, basis: Basis, width: int, sums: Floats, cursor: Cursor
) -> None:
    """Add a panel's rows to its block's sums, spreading the cursor's fetches over the work."""
    vectors, zero = basis.vectors, splat(0.0)
    zeros = (zero, zero, zero, zero)
    steps = count * (1 + (width + 3) // 4)
    lines = (cursor[2] + steps - 1) // steps

    shift, check, square = _load(sums, _SHIFT), _load(sums, _CHECKSUM), zeros
    for i in range(count):
        cursor = _fetch(cursor, lines)
        y, weight = _load(panel, i), basis.weights[first + i]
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
            cursor = _fetch(cursor, lines)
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
        store(sqrt(ss_resid), results.unit, j)
        for k in range(LANES):
            results.checksum[j + k] = low_bits(sums[_CHECKSUM * _VECTORS + v, k])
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
    strip = _STRIP_BLOCKS if by_rows else 1
    ahead = _BLOCKS_AHEAD if by_rows or rows <= _CHUNK // 2 else 1
    chunks = (rows + _CHUNK - 1) // _CHUNK
    last_block = problems.width - BLOCK  # it overlaps the one before
    shift_row = 0
    while basis.weights[shift_row] == 0.0:
        shift_row += 1

    for origin in range(start, stop, strip * BLOCK):
        blocks = min(strip, (stop - origin + BLOCK - 1) // BLOCK)
        for b in range(blocks):
            for k in range(work.sums.shape[1]):
                store(0.0, work.sums, b, k)
        for chunk in range(chunks):
            first = rows * chunk // chunks
            count = rows * (chunk + 1) // chunks - first
            for b in range(blocks):
                sums, j = work.sums[b], min(origin + b * BLOCK, last_block)
                for v in range(_VECTORS):
                    for k in range(LANES):
                        work.starts[k] = (j + v * LANES + k) * y.response_step
                    pack(y, work.starts, first, count, work.panel, v, _VECTORS)
                    if chunk == 0 and basis.kept[p]:
                        if shift_row < count:
                            store(load(work.panel, shift_row * _VECTORS + v), sums, v)
                        else:
                            pack(y, work.starts, shift_row, 1, sums, v, 1)
                if b + ahead < blocks:
                    cursor = _cursor(y, j + ahead * BLOCK, first, count)
                elif chunk + 1 < chunks:
                    cursor = _cursor(y, origin + (b + ahead) % blocks * BLOCK, first + count, count)
                else:
                    cursor = _cursor(y, j + ahead * BLOCK, 0, count)
                _project(work.panel, first, count, basis, p + 1 - problems.intercept, sums, cursor)
                if chunk + 1 == chunks:
                    _finish(sums, basis, problems.intercept, results, j)
