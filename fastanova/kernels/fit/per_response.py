"""Least squares for problems that each need a factor of their own, in float64, one in each lane.

Each solves its normal equations by Cholesky: B'WB = LL', and the effects are L⁻¹B'Wy (Golub and
Van Loan 2013, section 5.3). For responses with missing values or cell weights, B is the shared
orthonormal basis, so B'WB is close to the identity however collinear the design is. For stacked
designs and groups, B is their own columns, shifted. A problem that would lose digits is marked,
and left to ``precise``.
"""

from typing import NamedTuple

import numpy as np

from fastanova.kernels.fit.panels import (
    BAD,
    CHECKSUM,
    CHUNK,
    COUNT,
    SHIFT,
    SQUARE,
    SUM,
    WEIGHT,
    WEIGHT_CHECKSUM,
    Panels,
    add_to,
    begin,
    fetch_burst,
    load_rows,
    new_panels,
    plan_fetches,
)
from fastanova.kernels.fit.results import (
    CLASSICAL,
    NEEDS_OWN_FACTOR,
    NEEDS_PRECISION,
    Results,
    above_rounding,
    in_range,
)
from fastanova.kernels.fit.shared_design import Basis
from fastanova.kernels.linalg.cholesky import factor_full_rank, leverages, solve_transposed
from fastanova.kernels.linalg.factorise import rank_of
from fastanova.kernels.linalg.gram import (
    add_gram,
    add_moments,
    combine,
    dot,
    reset,
    scatter,
)
from fastanova.kernels.linalg.sandwich import inflation
from fastanova.kernels.linalg.tolerances import LOSS_LIMIT, MEAT_LOSS_LIMIT, OFFSET_LIMIT
from fastanova.kernels.simd.arrays import Floats, Ints, padded, scratch
from fastanova.kernels.simd.bits import low_bits
from fastanova.kernels.simd.compiling import helper, kernel, pair
from fastanova.kernels.simd.lanes import (
    LANES,
    Lanes,
    fma,
    lane,
    load,
    set_bits,
    splat,
    sqrt,
    store,
    where,
)
from fastanova.kernels.simd.views import Problems

_FAR_FROM_CONSTANT = 1e-6
_BURSTS_A_CHUNK = 5

# The rows of ``Work.vectors``.
_MOMENT, _ONES, _EFFECT, _COEF, _SIZE = range(5)


class Work(NamedTuple):
    """``totals`` is those of ``panels`` after the first pass over the rows."""

    multiples: Floats
    totals: Floats
    vectors: Floats
    gram: Floats
    inverse: Floats
    meat: Floats
    meat_inverse: Floats
    every_row: Ints
    some_rows: Ints


def new_work(p: int, own_designs: bool, robust: bool) -> tuple[Panels, Work]:
    size, panels = padded(p, 4), new_panels(p, own_designs)
    gram, inverse = scratch(2, size, size, LANES)
    meat, meat_inverse = scratch(2, size * robust, size * robust, LANES)
    return panels, Work(
        scratch(CHUNK, LANES),
        scratch(*panels.totals.shape),
        scratch(_SIZE + 1, size, LANES),
        gram,
        inverse,
        meat,
        meat_inverse,
        np.arange(CHUNK),
        scratch(CHUNK, dtype=np.int64),
    )


@helper
def _downdate(basis: Basis, p: int, first: int, count: int, weights: Floats, work: Work) -> None:
    """Take from the Gram matrix only the rows that some lane lacks."""
    lacking = 0
    for i in range(count):
        change = load(weights, i) - basis.weights[np.uint64(first + i)]
        store(change, work.multiples, i)
        work.some_rows[np.uint64(lacking)] = i
        lacking += set_bits(change < 0.0) != 0
    add_gram(basis.vectors, p, first, work.some_rows, lacking, work.multiples, work.gram)


@helper
def _solve(
    basis: Basis, p: int, least: Lanes, identity: bool, work: Work
) -> tuple[Lanes, Lanes, Lanes]:
    """Solve the normal equations, whose errors are in proportion to at least ``least``.

    Returns the sound lanes, the residual sum, and what its error is in proportion to.
    """
    gram, inverse, totals, vectors = work.gram, work.inverse, work.totals, work.vectors
    sound = load(totals, BAD) == 0.0
    for a in range(p):
        if not basis.kept[a]:
            store(least, gram, a, a)
        store(max(load(gram, a, a), least), vectors, _SIZE, a)
        sound &= in_range(load(vectors, _SIZE, a))
    if identity:
        reset(inverse, 1.0)
    else:
        sound &= factor_full_rank(gram, p, vectors[_SIZE], inverse) < LOSS_LIMIT

    for a in range(p):
        store(dot(inverse[a], vectors[_MOMENT], a + 1), vectors, _EFFECT, a)
    if not basis.kept[p]:
        # Its own rows may span a constant though the whole design does not.
        spanned = splat(0.0)
        for a in range(p):
            part = dot(inverse[a], vectors[_ONES], a + 1)
            spanned = fma(part, part, spanned)
        sound &= spanned < (1.0 - _FAR_FROM_CONSTANT) * load(totals, WEIGHT)
    error_size = load(totals, SQUARE)
    solve_transposed(inverse, p, vectors[_EFFECT], vectors[_COEF])
    for b in range(p):
        coef = load(vectors, _COEF, b)
        error_size = fma(coef * coef, load(vectors, _SIZE, b), error_size)
    return sound, load(totals, SQUARE) - dot(vectors[_EFFECT], vectors[_EFFECT], p), error_size


@helper
def _sum_residuals(
    x: Floats,
    p: int,
    offset: int,
    count: int,
    coef: Floats,
    values: Floats,
    weights: Floats,
    shared: Floats,
) -> Lanes:
    """Return the residual sum of squares, and overwrite the values with what each row adds
    to the meat: as yet uninflated, unless there is a ``shared`` inflation."""
    for i in range(count, padded(count, 4)):
        store(0.0, weights, i)
        store(0.0, values, i)
    total = splat(0.0)
    for i in range(0, count, 4):
        fitted, square = combine(x, offset + i, coef, p), splat(0.0)
        for k in range(4):
            weight = load(weights, i + k)
            residual = where(weight > 0.0, load(values, i + k) - fitted[k], 0.0)
            score = weight * residual
            square = fma(score, residual, square)
            score *= score
            store(
                score * shared[np.uint64(offset + i + k)] if shared.size else score, values, i + k
            )
        total += square
    return total


@kernel
def fill_inflation(cov: int, one_minus_leverage: Floats, n: int, rank: int, out: Floats) -> None:
    """A shared design's ``inflation``. Where a leverage is near 1 it is NaN, which is unsound."""
    for i in range(0, one_minus_leverage.size, LANES):
        safe = load(one_minus_leverage, i) > (1.0 / LOSS_LIMIT if cov >= 2 else -1.0)
        store(
            where(safe, inflation(cov, load(one_minus_leverage, i), splat(n), rank), np.nan), out, i
        )


@helper
def _inflate_own(
    x: Floats,
    p: int,
    offset: int,
    count: int,
    cov: int,
    rank: int,
    complete: Lanes,
    basis: Basis,
    panels: Panels,
    work: Work,
) -> Lanes:
    """Inflate the values by each lane's own leverages. Returns the least of 1 - leverage."""
    least, n = splat(1.0), load(work.totals, COUNT)
    for i in range(0, count, 4):
        squares = leverages(x, offset + i, work.inverse, p if cov >= 2 else 0)
        for k in range(4):
            one_minus_leverage = fma(-load(panels.weights, i + k), squares[k], 1.0)
            least = min(least, one_minus_leverage)
            factor = inflation(cov, one_minus_leverage, n, rank)
            if basis.inflation.size:  # so that a complete response ignores its neighbours
                factor = where(complete, basis.inflation[offset + i + k], factor)
            store(load(panels.values, i + k) * factor, panels.values, i + k)
    return least


@helper
def _factor_meat(basis: Basis, p: int, ss_resid: Lanes, work: Work) -> Lanes:
    """Leave in ``meat`` the root of the effects' robust covariance. Returns the sound lanes."""
    meat, sizes = work.meat, work.vectors[_SIZE]
    typical = ss_resid / load(work.totals, COUNT)
    for a in range(p):
        store(typical * load(sizes, a), sizes, a)
        if not basis.kept[a]:
            store(load(sizes, a), meat, a, a)
        store(max(load(meat, a, a), load(sizes, a)), sizes, a)
    sound = factor_full_rank(meat, p, sizes, work.meat_inverse) < MEAT_LOSS_LIMIT
    sound &= in_range(typical * load(work.totals, WEIGHT))  # the scores have the weights squared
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
def _recentre(basis: Basis, p: int, mean: Lanes, x_shifts: Floats, work: Work) -> Lanes:
    """Move the effects to the mean and undo the columns' shifts. Returns the sound lanes."""
    totals, gram = work.totals, work.gram
    change, sound = load(totals, SHIFT) - mean, splat(0.0) == 0.0
    for b in range(p):
        if basis.constant[b] != 0.0:
            for a in range(b + 1):
                add_to(change * basis.constant[b] * load(gram, b, a), work.vectors[_EFFECT], a)
    for a in range(1, p if x_shifts.size else 0):
        offset = load(x_shifts, a) * load(gram, 0, 0)
        sound &= abs(offset) < OFFSET_LIMIT * load(gram, a, a)
        add_to(offset, gram[a], 0)
    return sound


@helper
def _save_triangle(matrix: Floats, p: int, packed: Floats) -> None:
    for a in range(p):
        for b in range(a + 1):
            store(load(matrix, a, b), packed, a * (a + 1) // 2 + b)


def _fit_lanes(
    problems: Problems,
    basis: Basis,
    x: Floats,
    cov: int,
    responses: Ints,
    panels: Panels,
    work: Work,
    results: Results,
    updates: Floats,
    meat: Floats,
) -> None:
    """Fit the listed problems. Their triangles go in order to ``updates`` and ``meat``.

    ``x`` is ``basis.vectors``, or ``panels.x`` where each problem has its own design. An
    unsound problem is marked ``NEEDS_OWN_FACTOR``, or ``NEEDS_PRECISION`` if it is complete.
    A complete one's update is the identity, and may not be stored.
    """
    p, totals, vectors = problems.columns, work.totals, work.vectors
    values, weights = panels.values, panels.weights
    own_designs, centred, robust = panels.x.size > 0, basis.kept[p], cov != CLASSICAL
    downdated = not own_designs and problems.weights.response_step == 0
    bursts = _BURSTS_A_CHUNK * ((problems.bounds[1] + CHUNK - 1) // CHUNK) + 1 + 2 * robust
    rank = rank_of(basis.kept)

    for origin in range(0, responses.size, LANES):
        plan_fetches(problems, responses, origin, bursts, panels)
        rows = begin(problems, responses, origin, centred, panels)
        reset(work.gram, 1.0 if downdated else 0.0)
        reset(vectors, 0.0)
        for first in range(0, rows, CHUNK):
            count, offset = min(CHUNK, rows - first), 0 if own_designs else first
            before = load(panels.totals, COUNT)
            load_rows(problems, basis.weights, first, count, panels)
            if not downdated:
                add_gram(x, p, offset, work.every_row, count, weights, work.gram)
            elif set_bits(load(panels.totals, COUNT) - before < count):
                _downdate(basis, p, first, count, weights, work)
            fetch_burst(panels.plans)
            add_moments(x, p, offset, count, weights, values, vectors[_MOMENT])
            if not centred:
                for i in range(count):
                    store(1.0, work.multiples, i)
                add_moments(x, p, offset, count, weights, work.multiples, vectors[_ONES])
            fetch_burst(panels.plans)
        for row in range(totals.shape[0]):
            store(load(panels.totals, row), totals, row)
        x_checksum = splat(0.0)
        for a in range(panels.x_checksums.shape[0]):
            x_checksum += low_bits(load(panels.x_checksums, a))

        n, total_weight = load(totals, COUNT), load(totals, WEIGHT)
        complete = n == (basis.n if downdated else -1)
        all_complete = set_bits(~complete) == 0
        least = splat(0.0) if own_designs else splat(1.0) if downdated else total_weight / basis.n
        sound, ss_resid, error_size = _solve(basis, p, least, all_complete, work)
        sound &= (n > rank) & (ss_resid * LOSS_LIMIT**2 > error_size)
        fetch_burst(panels.plans)

        # Summing the residuals themselves loses only the root of what subtracting does.
        cancelled = ss_resid * LOSS_LIMIT <= error_size
        if set_bits(sound if robust else sound & cancelled):
            reset(work.meat, 0.0)
            summed = splat(0.0)
            for first in range(0, rows, CHUNK):
                count, offset = min(CHUNK, rows - first), 0 if own_designs else first
                if rows > CHUNK:
                    load_rows(problems, basis.weights, first, count, panels)
                shared = basis.inflation[: basis.inflation.size * all_complete]
                summed += _sum_residuals(
                    x, p, offset, count, vectors[_COEF], values, weights, shared
                )
                if robust:
                    fetch_burst(panels.plans)
                    if not all_complete:
                        one_minus_leverage = _inflate_own(
                            x, p, offset, count, cov, rank, complete, basis, panels, work
                        )
                        sound &= complete | (one_minus_leverage * LOSS_LIMIT > 1.0)
                    add_gram(x, p, offset, work.every_row, count, values, work.meat)
                    fetch_burst(panels.plans)
            ss_resid = where(cancelled, summed, ss_resid)
            if robust:
                sound &= _factor_meat(basis, p, ss_resid, work)
                _save_triangle(work.meat, p, meat[origin // LANES])
        sound &= above_rounding(ss_resid, load(totals, SHIFT), total_weight, p)
        mean = load(totals, SHIFT) + load(totals, SUM) / total_weight
        sound &= _recentre(basis, p, mean, panels.x_shifts, work)
        if not all_complete:
            _save_triangle(work.gram, p, updates[origin // LANES])

        checksum = (
            x_checksum + low_bits(load(totals, CHECKSUM)) + low_bits(load(totals, WEIGHT_CHECKSUM))
        )
        route = where(sound, 0, where(complete, NEEDS_PRECISION, NEEDS_OWN_FACTOR))
        members = responses[origin : origin + LANES]
        for a in range(p):
            scatter(load(vectors, _EFFECT, a), members, results.effects[a])
        scatter(mean, members, results.mean)
        scatter(sqrt(ss_resid), members, results.resid_norm)
        for k in range(members.size):
            j = np.uint64(members[k])
            results.n[j], results.status[j] = lane(n, k), lane(route, k)
            results.checksum[j] = np.int64(lane(checksum, k))


fit_in_basis, fit_own_designs = pair(_fit_lanes)
