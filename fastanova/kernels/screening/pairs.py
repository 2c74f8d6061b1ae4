"""Test each predictor against each response: rough products rule pairs out, float64 fits the rest.

The statistic is the ``ratio`` of ``tails``. A response's floor is the least ratio that matters
at one df and its own residual df. No pair has fewer of the first or more of the second, so no
pair below the floor can matter.
"""

import math
from typing import NamedTuple

import numpy as np

from fastanova.kernels.linalg.tolerances import LOSS_LIMIT, LOST_PIVOT
from fastanova.kernels.linalg.vectors import add_scaled, inner
from fastanova.kernels.screening.unit_vectors import DOUBTFUL, LEFT_OUT, USABLE, UnitVectors
from fastanova.kernels.simd.arrays import Floats, Ints, Slots, padded, scratch
from fastanova.kernels.simd.bits import trailing_zeros
from fastanova.kernels.simd.compiling import helper, inlined, kernel
from fastanova.kernels.simd.lanes import (
    LANES,
    Lanes,
    fma,
    load,
    set_bits,
    splat,
    sqrt,
    store,
    where,
)
from fastanova.kernels.simd.products import ROUGH_WIDE, TALL, rough_products
from fastanova.kernels.special.tails import equivalent_ratio

# ``Work.found`` has a row for each field of ``Hits``. A df of 0 means no test, and of -1 that
# float64 cannot tell.
_FIELDS = 8
# The layers of ``Work.products``, and of a panel's ``Work.allowances``.
_LENGTH, _X_LOST, _Y_LOST, _RAW = range(4)
_FREE = _X_LOST
_LEAST_SHARE_LEFT = 0.01


class Plan(NamedTuple):
    """``basis`` (p, padded rows) is the covariates' orthonormal basis, of rank p. A predictor's
    last ``tested`` columns are tested. ``discrete`` ones cannot be nearly constant without being
    so. Response j meets the predictors ``starts[j]:stops[j]``."""

    basis: Floats
    p: int
    n: int
    tested: int
    discrete: bool
    error: float
    starts: Ints
    stops: Ints


class Work(NamedTuple):
    """``best`` is each response's heap of its best ratios so far, if only a few are wanted.

    ``lost`` is what the gaps of the ``last_response`` take from the Gram matrix.
    """

    floors: Floats
    best: Floats
    found: Floats
    products: Floats
    allowances: Floats
    gram: Floats
    lost: Floats
    lacking: Floats
    rows: Slots
    last_response: Ints


def new_work(floors: Floats, best: Floats, p: int, d: int, strip: int, most_gaps: int) -> Work:
    size = padded(p + d + 1, LANES)
    return Work(
        floors,
        best,
        np.empty((_FIELDS, 16 * TALL * strip + 8)),
        scratch(_RAW + 1, TALL, ROUGH_WIDE),
        scratch(strip // ROUGH_WIDE, _Y_LOST + 1, ROUGH_WIDE),
        scratch(size, size),
        scratch(size, size),
        scratch(2, size, padded(most_gaps + 1, LANES)),
        np.empty(most_gaps, dtype=np.int32),
        np.full(1, -1),
    )


@inlined
def _gaps(side: UnitVectors, j: int) -> int:
    return side.gap_bounds[j + 1] - side.gap_bounds[j]


@helper
def _gather(values: Floats, rows: Slots, out: Floats) -> None:
    store(0.0, out, rows.size // LANES * LANES)
    for k in range(rows.size):
        out[k] = values[np.uint64(rows[k])]


@helper
def _drop_response_gaps(plan: Plan, columns: Floats, y: UnitVectors, j: int, work: Work) -> None:
    """Take from the upper triangle the rows that the response lacks, where it is 0."""
    p, gaps, lacking = plan.p, y.gaps[y.gap_bounds[j] : y.gap_bounds[j + 1]], work.lacking[0]
    for a in range(p + columns.shape[0]):
        known = a < p and work.last_response[0] == j
        if not known:
            _gather(plan.basis[a] if a < p else columns[a - p], gaps, lacking[a])
        for b in range(a + 1):
            if not known:
                work.lost[b, a] = inner(lacking[a], lacking[b], gaps.size)
            work.gram[b, a] -= work.lost[b, a]
    work.last_response[0] = j


@helper
def _drop_predictor_gaps(
    plan: Plan, x: UnitVectors, i: int, y: UnitVectors, j: int, work: Work
) -> int:
    """Likewise for the rows that only the predictor lacks. Returns how many they are."""
    p, lacking, last = plan.p, work.lacking[1], plan.p + x.values.shape[1]
    count, place = 0, y.gap_bounds[j]
    for row in x.gaps[x.gap_bounds[i] : x.gap_bounds[i + 1]]:
        while place < y.gap_bounds[j + 1] and y.gaps[place] < row:
            place += 1
        work.rows[count] = row
        count += place == y.gap_bounds[j + 1] or y.gaps[place] != row
    for a in range(p + 1 if count else 0):
        _gather(plan.basis[a] if a < p else y.values[j, 0], work.rows[:count], lacking[a])
    for a in range(p + 1 if count else 0):
        for b in range(a + 1):
            product = inner(lacking[a], lacking[b], count)
            work.gram[b if b < p else last, a if a < p else last] -= product
    return count


@helper
def _fit_pair(
    plan: Plan, x: UnitVectors, i: int, y: UnitVectors, j: int, work: Work
) -> tuple[int, int, int, float, float, float]:
    """Eliminate down the Gram matrix of covariates, predictor and response on the shared rows.

    Returns those rows, the two df, the ratio, and the last column's coefficient and its error.
    """
    p, d, gram = plan.p, x.values.shape[1], work.gram
    doubt, last = (0, -1, 0, np.nan, np.nan, np.nan), p + d
    if x.states[i] == DOUBTFUL or y.states[j] == DOUBTFUL:
        return doubt
    complete = _gaps(x, i) + _gaps(y, j) == 0
    first = p if complete else 0
    for a in range(first, last + 1):
        for b in range(0, last + 1, LANES):
            store(0.0, gram, a, b)
        gram[a, a] = 1.0
    for a in range(d):
        gram[p + a, last] = inner(x.values[i, a], y.values[j, 0], plan.basis.shape[1])
    n = plan.n - _gaps(y, j)
    if _gaps(y, j):
        _drop_response_gaps(plan, x.values[i], y, j, work)
    if _gaps(x, i):
        n -= _drop_predictor_gaps(plan, x, i, y, j, work)

    may_lose = max(x.lost_rank[i], y.lost_rank[j])
    rank, df, explained, pivot = first, 0, 0.0, 1.0
    for a in range(first, last):
        pivot = gram[a, a]
        if a >= p and not x.kept[i, a - p]:
            continue
        if not pivot * LOSS_LIMIT > 1.0:
            may_lose -= a < p
            if pivot < LOST_PIVOT and (may_lose >= 0 if a < p else plan.discrete):
                continue
            return doubt
        rank += 1
        inverse = 1.0 / pivot
        if a >= last - plan.tested:
            df, explained = df + 1, explained + gram[a, last] * gram[a, last] * inverse
        for b in range(a + 1, last):
            skip = b // LANES * LANES
            add_scaled(gram[b, skip:], -gram[a, b] * inverse, gram[a, skip:], last + 1 - skip)
        gram[last, last] -= gram[a, last] * gram[a, last] * inverse
    left = gram[last, last]
    if df > 0 and not (left * LOSS_LIMIT > 1.0 and n > rank):
        return doubt
    units = y.lengths[j] / x.lengths[i]
    estimate, error = gram[last - 1, last] / pivot, sqrt(left / (pivot * (n - rank)))
    return n, df, n - rank, explained / left, estimate * units, error * units


@helper
def _raise_floor(ratio: float, df: int, df_resid: int, most_df: int, j: int, work: Work) -> None:
    """Enter in the heap a ratio at (1, ``most_df``) df that is no more significant than this."""
    heap = work.best[j]
    ratio = equivalent_ratio(ratio, df, df_resid, 1, most_df, heap[0])
    if ratio <= heap[0]:
        return
    place, child = 0, 1
    while child < heap.size:
        child += child + 1 < heap.size and heap[child + 1] < heap[child]
        if heap[child] >= ratio:
            break
        heap[place], place, child = heap[child], child, 2 * child + 1
    heap[place] = ratio
    work.floors[j] = max(work.floors[j], heap[0] * (1.0 - 1e-9))


@inlined
def _ruled_out(reach: Lanes, share: float, free: Lanes, x_lost: Lanes, y_lost: Lanes) -> Lanes:
    """Whether a pair that lacks some rows surely explains less than a ``share`` of the response.

    Dropping rows is adjusting for their indicators. With ``free`` one less the leverage of
    those rows, that takes at most ``x_lost / free`` from the predictor's unit square, where
    ``x_lost`` is its square on them; likewise from the response's. It moves their product
    by at most the root of ``x_lost * y_lost``, times ``(1 - free) / free``.
    """
    cross = where(x_lost * y_lost > 0.0, 0.5 * (x_lost + y_lost), 0.0)
    reach = fma(reach, free, (1.0 - free) * cross)
    x_left, y_left = free - x_lost, free - y_lost
    return (min(x_left, y_left) > _LEAST_SHARE_LEFT) & (reach * reach < share * x_left * y_left)


@helper
def _multiply(
    x: UnitVectors, panel: int, x_gaps: bool, y: UnitVectors, group: int, y_gaps: bool, out: Floats
) -> None:
    """Fill the length of the products with the columns, then each side's square on the other's
    gaps."""
    d = x.values.shape[1]
    panels, groups = x.rough.words.shape[0] // (d + 2), y.rough.words.shape[0] // 3
    for a in range(d):
        rough_products(x.rough, a * panels + panel, y.rough, group, out[_RAW], out[min(a, 1)])
        for t in range(TALL if a else 0):
            for k in range(0, ROUGH_WIDE, LANES):
                length, part = load(out, _LENGTH, t, k), load(out, 1, t, k)
                store(sqrt(fma(length, length, part * part)), out, _LENGTH, t, k)
    if y_gaps:
        squares, gaps = d * panels + panel, 2 * groups + group
        rough_products(x.rough, squares, y.rough, gaps, out[_RAW], out[_X_LOST])
    if x_gaps:
        gaps, squares = (d + 1) * panels + panel, groups + group
        rough_products(x.rough, gaps, y.rough, squares, out[_RAW], out[_Y_LOST])


@inlined
def _hopeful(products: Floats, t: int, allowances: Floats, share: float) -> int:
    """A bit for each of a panel's predictors that may explain ``share`` of response t."""
    bits = 0
    for k in range(0, ROUGH_WIDE, LANES):
        reach = abs(load(products, _LENGTH, t, k)) + load(allowances, _LENGTH, k)
        bits |= set_bits(reach * reach >= share) << k
    return bits


@inlined
def _hopeful_with_gaps(
    products: Floats, t: int, allowances: Floats, share: float, error: float, leverage: float
) -> int:
    """``error`` is that of the squares on the response's gaps, and 0 if it has none."""
    bits = 0
    for k in range(0, ROUGH_WIDE, LANES):
        reach = abs(load(products, _LENGTH, t, k)) + load(allowances, _LENGTH, k)
        x_lost = load(products, _X_LOST, t, k) + error if error > 0.0 else splat(0.0)
        allowance = load(allowances, _Y_LOST, k)
        y_lost = where(allowance > 0.0, load(products, _Y_LOST, t, k) + allowance, 0.0)
        free = load(allowances, _FREE, k) - leverage
        bits |= set_bits(~_ruled_out(reach, share, free, x_lost, y_lost)) << k
    return bits


@helper
def _record_pair(
    plan: Plan, x: UnitVectors, i: int, y: UnitVectors, j: int, work: Work, count: int
) -> int:
    """Fit a pair, and return the new number of pairs found."""
    n, df, df_resid, ratio, estimate, error = _fit_pair(plan, x, i, y, j, work)
    if df > 0 and ratio < work.floors[j]:
        return count
    record = (1.0 * i, 1.0 * j, 1.0 * n, 1.0 * df, 1.0 * df_resid, ratio, estimate, error)
    for field, value in enumerate(record):
        work.found[field, count] = value
    if df > 0 and work.best.size:
        most_df = plan.n - _gaps(y, j) - plan.p + y.lost_rank[j] - 1
        _raise_floor(ratio, df, df_resid, most_df, j, work)
    return count + 1


@kernel
def scan_strip(
    plan: Plan, x: UnitVectors, start: int, stop: int, y: UnitVectors, group: int, work: Work
) -> tuple[int, int]:
    """Test predictors ``start:stop`` against groups of responses, until ``found`` might fill.

    Returns the group to go on from, and the number of pairs found.
    """
    d, responses, products = x.values.shape[1], y.states.size, work.products
    x_gaps = x.gap_bounds[stop] > x.gap_bounds[start]
    for i in range(start, stop):
        allowances, k = work.allowances[(i - start) // ROUGH_WIDE], i % ROUGH_WIDE
        allowances[_LENGTH, k] = np.inf if x.states[i] == DOUBTFUL else plan.error * math.sqrt(d)
        allowances[_FREE, k] = 1.0 - x.leverage[i]
        allowances[_Y_LOST, k] = plan.error * math.sqrt(_gaps(x, i))
    count = fitted = 0
    while group * TALL < responses and fitted + TALL * (stop - start) <= work.found.shape[1]:
        first, last = group * TALL, min((group + 1) * TALL, responses)
        y_gaps = y.gap_bounds[last] > y.gap_bounds[first]
        earliest, latest = stop, start
        for j in range(first, last):
            earliest, latest = min(earliest, plan.starts[j]), max(latest, plan.stops[j])
        earliest = max(earliest, start) // ROUGH_WIDE * ROUGH_WIDE
        for origin in range(earliest, min(latest, stop), ROUGH_WIDE):
            _multiply(x, origin // ROUGH_WIDE, x_gaps, y, group, y_gaps, products)
            allowances = work.allowances[(origin - start) // ROUGH_WIDE]
            for j in range(first, last):
                floor = work.floors[j]
                share = floor / (1.0 + floor) if y.states[j] == USABLE else 0.0
                if x_gaps or y_gaps:
                    error = plan.error * d * math.sqrt(_gaps(y, j))
                    bits = _hopeful_with_gaps(
                        products, j - first, allowances, share, error, y.leverage[j]
                    )
                else:
                    bits = _hopeful(products, j - first, allowances, share)
                while bits and y.states[j] != LEFT_OUT:
                    i, bits = origin + trailing_zeros(bits), bits & (bits - 1)
                    if plan.starts[j] <= i < min(plan.stops[j], stop) and x.states[i] != LEFT_OUT:
                        fitted, count = fitted + 1, _record_pair(plan, x, i, y, j, work, count)
        group += 1
    return group, count
