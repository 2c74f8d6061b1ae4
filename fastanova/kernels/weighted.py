"""Problems that each need a factor of their own, in float64, a problem to a lane.

Responses with missing values or cell weights work in the shared orthonormal basis, where
their Gram matrices are close to the identity however collinear the design is. Stacked
designs and groups work on their own shifted columns. A problem that would lose digits
is marked, and left to ``precise``.
"""

from typing import NamedTuple

import numpy as np

from .complete import Basis
from .gram import add_gram, add_moments, combine, dot, factor_and_invert, reset
from .jit import Floats, Ints, helper, inlined, padded, pair, scratch
from .lanes import (
    LANES,
    Lanes,
    cell,
    fma,
    load,
    low_bits,
    mix,
    present,
    set_bits,
    splat,
    sqrt,
    store,
    where,
)
from .precise import inflation
from .results import (
    CLASSICAL,
    LOSS_LIMIT,
    NEEDS_OWN_FACTOR,
    NEEDS_PRECISION,
    Results,
    above_rounding,
    in_range,
)
from .views import Problems, View, locate, nothing_ahead, offset_of, pack

_CHUNK = 248  # not a power of two, so that columns fall in different cache sets
# A float64 factor cannot hold a column whose offset is further from zero than this many
# of its spreads without its residuals losing digits.
_OFFSET_LIMIT = 2000.0
_FAR_FROM_CONSTANT = 1e-6

# The rows of ``Work.totals``.
_ROWS, _COUNT, _WEIGHT, _SUM, _SQUARE, _BAD, _SHIFT, _Y_CHECK, _W_CHECK = range(9)
# The rows of ``Work.vectors``. The first two are filled by ``add_moments``.
_MOMENT, _ONES, _EFFECT, _COEF, _SIZE, _X_SHIFT, _X_CHECK = range(7)
# The rows of ``Work.starts``.
_Y, _W, _X = range(3)


class Work(NamedTuple):
    values: Floats
    weights: Floats
    multiples: Floats
    raw: Floats
    x: Floats
    totals: Floats
    vectors: Floats
    gram: Floats
    inverse: Floats
    meat: Floats
    meat_inverse: Floats
    starts: Ints
    every_row: Ints
    some_rows: Ints


def new_work(p: int, own_designs: bool, robust: bool) -> Work:
    size = padded(p, 4)
    own, meat = size * own_designs, size * robust
    return Work(
        *scratch(3, _CHUNK, LANES),
        scratch(own * _CHUNK, LANES),
        scratch(own, _CHUNK, LANES),
        scratch(_W_CHECK + 1, LANES),
        scratch(_X_CHECK + 1, size, LANES),
        *scratch(2, size, size, LANES),
        *scratch(2, meat, meat, LANES),
        np.zeros((3, LANES), dtype=np.int64),
        np.arange(_CHUNK),
        np.arange(_CHUNK),
    )


@inlined
def _add(value: Lanes, totals: Floats, row: int) -> None:
    store(load(totals, row) + value, totals, row)


@helper
def _begin(problems: Problems, responses: Ints, origin: int, centred: bool, work: Work) -> int:
    """Point the lanes at their problems, and return the most rows that one has."""
    for row in range(work.totals.shape[0]):
        store(0.0, work.totals, row)
    reset(work.vectors, 0.0)
    unknown = np.nan if centred else 0.0  # a shift is the first value that counts
    store(unknown, work.totals, _SHIFT)
    for a in range(problems.intercept, problems.columns):
        store(unknown, work.vectors, _X_SHIFT, a)
    most = 0
    for k in range(LANES):
        column, first, rows = locate(problems, responses[min(origin + k, responses.size - 1)])
        work.starts[_Y, k] = offset_of(problems.y, column, first)
        work.starts[_W, k] = offset_of(problems.weights, column, first)
        work.starts[_X, k] = offset_of(problems.x, column, first)
        work.totals[_ROWS, k] = rows
        most = max(most, rows)
    return most


@helper
def _checksum(panel: Floats, slot: int, stride: int, count: int, checks: Floats, row: int) -> None:
    check = load(checks, row)
    for i in range(count):
        check = mix(check, load(panel, slot + i * stride))
    store(check, checks, row)


@helper
def _load_designs(problems: Problems, first: int, count: int, summing: bool, work: Work) -> None:
    """Load each lane's own columns, shifted. A row with a missing one loses its weight."""
    x, intercept, raw = problems.x, problems.intercept, work.raw
    stored = problems.columns - intercept
    if x.column_step == x.item_size and x.row_step == stored * x.item_size:
        flat = View(x.address, x.kind, x.item_size, x.item_size, 0, 0)
        pack(flat, work.starts[_X], first * stored, count * stored, raw, 0, 1, nothing_ahead(x))
    else:
        for a in range(stored):
            column = View(x.address + a * x.column_step, x.kind, x.item_size, x.row_step, 0, 0)
            pack(column, work.starts[_X], first, count, raw, a, stored, nothing_ahead(x))
    checks = work.vectors[_X_CHECK]
    for i in range(count):
        weight = load(work.weights, i)
        for a in range(stored):
            value = load(raw, i * stored + a)
            weight = where(present(value), weight, 0.0)
            if summing:
                store(mix(load(checks, a), value), checks, a)
        store(weight, work.weights, i)
        store(1.0, work.x, 0, i)
    for a in range(stored):
        shift = load(work.vectors, _X_SHIFT, a + intercept)
        for i in range(count):
            value, counts = load(raw, i * stored + a), load(work.weights, i) > 0.0
            if set_bits(~present(shift)):
                shift = where(counts & ~present(shift), value, shift)
            store(where(counts, value - shift, 0.0), work.x, a + intercept, i)
        store(shift, work.vectors, _X_SHIFT, a + intercept)


@helper
def _load(
    problems: Problems, basis: Basis, first: int, count: int, summing: bool, work: Work
) -> None:
    """Load some rows: weights that are 0 where a row does not count, and shifted values."""
    totals, weights, values, w = work.totals, work.weights, work.values, problems.weights
    own_designs, own_weights = work.x.size > 0, w.response_step != 0
    pack(problems.y, work.starts[_Y], first, count, values, 0, 1, nothing_ahead(problems.y))
    if own_weights or own_designs:
        pack(w, work.starts[_W], first, count, weights, 0, 1, nothing_ahead(w))
    if summing and own_weights:
        _checksum(weights, 0, 1, count, totals, _W_CHECK)
    rows, bad, check = load(totals, _ROWS), load(totals, _BAD), load(totals, _Y_CHECK)
    for i in range(count):
        value = load(values, i)
        check = mix(check, value)
        if own_weights or own_designs:
            weight = where(rows > first + i, load(weights, i), 0.0)
            bad = where((weight < 0.0) | (weight == np.inf), 1.0, bad)
            weight = weight if own_designs else weight * basis.weights[first + i]
        else:
            weight = splat(basis.weights[first + i])
        store(where(present(value) & (weight > 0.0), weight, 0.0), weights, i)
    store(bad, totals, _BAD)
    if own_designs:
        _load_designs(problems, first, count, summing, work)

    shift = load(totals, _SHIFT)
    n = total_weight = total = square = splat(0.0)
    for i in range(count):
        value, weight = load(values, i), load(weights, i)
        counts = weight > 0.0
        if set_bits(~present(shift)):
            shift = where(counts & ~present(shift), value, shift)
        value = where(counts, value - shift, 0.0)
        store(value, values, i)
        n, total_weight = where(counts, n + 1.0, n), total_weight + weight
        total, square = fma(weight, value, total), fma(weight * value, value, square)
    store(shift, totals, _SHIFT)
    if summing:
        store(check, totals, _Y_CHECK)
        _add(n, totals, _COUNT)
        _add(total_weight, totals, _WEIGHT)
        _add(total, totals, _SUM)
        _add(square, totals, _SQUARE)


@helper
def _downdate(basis: Basis, p: int, first: int, count: int, work: Work) -> None:
    """Take from the Gram matrix only the rows that some lane lacks."""
    lacking = 0
    for i in range(count):
        change = load(work.weights, i) - basis.weights[first + i]
        store(change, work.multiples, i)
        work.some_rows[lacking] = i
        lacking += set_bits(change < 0.0) != 0
    add_gram(basis.vectors, p, first, work.some_rows, lacking, work.multiples, work.gram)


@helper
def _solve(basis: Basis, p: int, downdated: bool, work: Work) -> tuple[Lanes, Lanes, Lanes]:
    """Solve the normal equations. Returns which lanes are sound, the residual sum, and
    the size that its rounding error is in proportion to."""
    gram, inverse, totals, vectors = work.gram, work.inverse, work.totals, work.vectors
    own_designs, total_weight = work.x.size > 0, load(totals, _WEIGHT)
    least = splat(0.0) if own_designs else splat(1.0) if downdated else total_weight / basis.n
    sound = load(totals, _BAD) == 0.0
    for a in range(p):
        if not basis.kept[a]:
            store(least, gram, a, a)
        store(max(load(gram, a, a), least), vectors, _SIZE, a)
        sound &= in_range(load(vectors, _SIZE, a))
    growth = factor_and_invert(gram, p, vectors[_SIZE], inverse)
    sound &= growth < LOSS_LIMIT
    for a in range(p if own_designs else 0):
        shift = load(vectors, _X_SHIFT, a) / _OFFSET_LIMIT
        sound &= shift * shift * total_weight < load(vectors, _SIZE, a)

    for a in range(p - 1, -1, -1):
        store(dot(inverse[a], vectors[_MOMENT], a + 1), vectors, _EFFECT, a)
        store(dot(inverse[a], vectors[_ONES], a + 1), vectors, _ONES, a)
    if not basis.kept[p]:
        # Its own rows may span a constant though the whole design does not.
        sound &= dot(vectors[_ONES], vectors[_ONES], p) < (1.0 - _FAR_FROM_CONSTANT) * total_weight
    error_size = load(totals, _SQUARE)
    for b in range(p):
        coef = splat(0.0)
        for a in range(b, p):
            coef = fma(load(inverse, a, b), load(vectors, _EFFECT, a), coef)
        store(coef, vectors, _COEF, b)
        error_size = fma(coef * coef, load(vectors, _SIZE, b), error_size)
    return sound, load(totals, _SQUARE) - dot(vectors[_EFFECT], vectors[_EFFECT], p), error_size


@helper
def _sum_residuals(x: Floats, p: int, offset: int, count: int, work: Work) -> Lanes:
    """Overwrite the loaded values with their residuals, and return their sum of squares."""
    square = splat(0.0)
    for i in range(0, count, 4):
        fitted = combine(x, offset + i, work.vectors[_COEF], p)
        for k in range(4):
            store(load(work.values, i + k) - fitted[k], work.values, i + k)
    for i in range(count):
        square = fma(load(work.weights, i) * load(work.values, i), load(work.values, i), square)
    return square


@helper
def _add_meat(
    x: Floats, p: int, offset: int, count: int, cov: int, rank: int, complete: bool, work: Work
) -> Lanes:
    """Add the loaded rows to the robust covariance. Returns the least of 1 - leverage."""
    squares, least = work.multiples, splat(1.0)
    for i in range(0, count, 4):
        s0 = s1 = s2 = s3 = splat(0.0)
        for a in range(p if cov >= 2 else 0):
            row = offset + i
            if complete:
                q = cell(x, a, row), cell(x, a, row + 1), cell(x, a, row + 2), cell(x, a, row + 3)
            else:
                q = combine(x, row, work.inverse[a], a + 1)
            s0, s1 = fma(q[0], q[0], s0), fma(q[1], q[1], s1)
            s2, s3 = fma(q[2], q[2], s2), fma(q[3], q[3], s3)
        for k, square in enumerate((s0, s1, s2, s3)):
            store(square, squares, i + k)
    n = load(work.totals, _COUNT)
    for i in range(count):
        weight = load(work.weights, i)
        slack, score = fma(-weight, load(squares, i), 1.0), weight * load(work.values, i)
        least = min(least, slack)
        store(score * score * inflation(cov, slack, n, rank), work.multiples, i)
    add_gram(x, p, offset, work.every_row, count, work.multiples, work.meat)
    return least


@helper
def _factor_meat(basis: Basis, p: int, ss_resid: Lanes, work: Work) -> Lanes:
    """Leave in ``meat`` the root of the effects' robust covariance. Returns the sound lanes."""
    meat, sizes = work.meat, work.vectors[_SIZE]
    typical = ss_resid / load(work.totals, _COUNT)
    for a in range(p):
        store(typical * load(sizes, a), sizes, a)
        if not basis.kept[a]:
            store(load(sizes, a), meat, a, a)
        store(max(load(meat, a, a), load(sizes, a)), sizes, a)
    sound = factor_and_invert(meat, p, sizes, work.meat_inverse) < 4.0 * LOSS_LIMIT
    scale = 1.0 / sqrt(ss_resid)
    for a in range(p - 1, -1, -1):
        sound &= in_range(load(sizes, a))
        for b in range(a + 1):
            total = splat(0.0)
            for k in range(b, a + 1):
                total = fma(load(work.inverse, a, k), load(meat, k, b), total)
            store(total * scale, meat, a, b)
    return sound


@helper
def _save_triangle(matrix: Floats, p: int, lane: int, packed: Floats) -> None:
    slot = 0
    for a in range(p):
        for b in range(a + 1):
            packed[slot] = matrix[a, b, lane]
            slot += 1


@helper
def _finish(p: int, centred: bool, ss_resid: Lanes, work: Work) -> None:
    """Move the effects to the mean and undo the columns' shifts. ``totals`` gets the mean
    for its sum, and the residual norm for its square."""
    totals, vectors = work.totals, work.vectors
    shift = load(totals, _SHIFT)
    mean = shift + load(totals, _SUM) / load(totals, _WEIGHT)
    store(mean, totals, _SUM)
    store(sqrt(ss_resid), totals, _SQUARE)
    for a in range(p if centred else 0):
        _add((shift - mean) * load(vectors, _ONES, a), vectors[_EFFECT], a)
        if work.x.size:
            _add(load(vectors, _X_SHIFT, a) * load(work.gram, 0, 0), work.gram[a], 0)


def _fit_lanes(
    problems: Problems,
    basis: Basis,
    x: Floats,
    cov: int,
    responses: Ints,
    work: Work,
    results: Results,
    updates: Floats,
) -> None:
    """Fit the listed problems, storing each one's Cholesky factor in ``updates``.

    ``x`` is ``basis.vectors``, or ``work.x`` where each problem has its own design. An
    unsound problem is marked ``NEEDS_OWN_FACTOR``, or ``NEEDS_PRECISION`` if the shared will do.
    """
    p, totals = problems.columns, work.totals
    own_designs, centred, robust = work.x.size > 0, basis.kept[p], cov != CLASSICAL
    own_weights = problems.weights.response_step != 0
    downdated = not (own_designs or own_weights)
    rank = 0
    for a in range(p):
        rank += basis.kept[a]

    for origin in range(0, responses.size, LANES):
        rows = _begin(problems, responses, origin, centred, work)
        reset(work.gram, 1.0 if downdated else 0.0)
        for first in range(0, rows, _CHUNK):
            count, offset = min(_CHUNK, rows - first), 0 if own_designs else first
            _load(problems, basis, first, count, True, work)
            if downdated:
                _downdate(basis, p, first, count, work)
            else:
                add_gram(x, p, offset, work.every_row, count, work.weights, work.gram)
            add_moments(x, p, offset, count, work.weights, work.values, work.vectors)
        sound, ss_resid, error_size = _solve(basis, p, downdated, work)
        sound &= (load(totals, _COUNT) > rank) & (ss_resid * LOSS_LIMIT**2 > error_size)

        # Summing the residuals themselves loses only the root of what subtracting does.
        cancelled = ss_resid * LOSS_LIMIT <= error_size
        if set_bits(sound if robust else sound & cancelled):
            complete = downdated and set_bits(load(totals, _COUNT) < basis.n) == 0
            reset(work.meat, 0.0)
            summed = splat(0.0)
            for first in range(0, rows, _CHUNK):
                count, offset = min(_CHUNK, rows - first), 0 if own_designs else first
                if rows > _CHUNK:
                    _load(problems, basis, first, count, False, work)
                summed += _sum_residuals(x, p, offset, count, work)
                if robust:
                    slack = _add_meat(x, p, offset, count, cov, rank, complete, work)
                    sound &= slack * LOSS_LIMIT > 1.0
            ss_resid = where(cancelled, summed, ss_resid)
            if robust:
                sound &= _factor_meat(basis, p, ss_resid, work)
        sound &= above_rounding(ss_resid, load(totals, _SHIFT), load(totals, _WEIGHT), p)
        _finish(p, centred, ss_resid, work)

        solved = set_bits(sound)
        for k in range(min(LANES, responses.size - origin)):
            j = responses[origin + k]
            checksum = low_bits(totals[_Y_CHECK, k]) + low_bits(totals[_W_CHECK, k])
            for a in range(p):
                checksum += low_bits(work.vectors[_X_CHECK, a, k])
                results.effects[a, j] = work.vectors[_EFFECT, a, k]
            results.checksum[j], results.n[j] = checksum, totals[_COUNT, k]
            results.mean[j], results.unit[j] = totals[_SUM, k], totals[_SQUARE, k]
            _save_triangle(work.gram, p, k, updates[origin + k])
            if robust:
                _save_triangle(work.meat, p, k, results.meat[j])
            shares = downdated and totals[_COUNT, k] == basis.n
            results.status[j] = (
                0 if solved >> k & 1 else NEEDS_PRECISION if shares else NEEDS_OWN_FACTOR
            )


fit_in_basis, fit_own_designs = pair(_fit_lanes)
