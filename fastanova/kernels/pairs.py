"""Test each predictor against each response: rough products rule pairs out, float64 fits the rest.

The statistic is the ``ratio`` of ``tails``. A response's floor is the least ratio that matters
at one df and its own residual df. No pair has fewer of the first or more of the second, so no
pair below the floor can matter.
"""

import math
from typing import NamedTuple

import numpy as np

from .directions import DOUBTFUL, LEFT_OUT, USABLE, Directions, add_scaled, inner
from .jit import Floats, Ints, helper, inlined, kernel, padded, scratch
from .lanes import LANES, Lanes, fma, load, set_bits, splat, sqrt, store, where
from .products import ROUGH_WIDE, TALL, rough_products
from .results import LOSS_LIMIT
from .tails import log_tail

# The rows of ``Work.found``. A ``DF`` of 0 means no test, and of -1 that float64 cannot tell.
PREDICTOR, RESPONSE, ROWS, DF, DF_RESID, RATIO, ESTIMATE, STD_ERROR = range(8)
_ONLY_ROUNDING = 1e-11  # of a unit pivot
_LEAST_SHARE_LEFT = 0.01
_BISECTIONS = 10


class Plan(NamedTuple):
    """``basis`` (n, p padded) is the covariates' orthonormal basis, of rank p. A predictor's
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
    """``best`` is each response's heap of its best ratios so far, if only a few are wanted."""

    floors: Floats
    best: Floats
    found: Floats
    products: Floats
    allowances: Floats
    gram: Floats
    row: Floats


def new_work(floors: Floats, best: Floats, p: int, d: int, strip: int) -> Work:
    size = padded(p + d + 1, LANES)
    return Work(
        floors,
        best,
        np.empty((STD_ERROR + 1, 16 * TALL * strip + 8)),
        scratch(d + 3, TALL, ROUGH_WIDE),
        scratch(2, strip),
        scratch(size, size),
        scratch(size),
    )


@inlined
def _gaps(side: Directions, j: int) -> int:
    return side.gap_bounds[j + 1] - side.gap_bounds[j]


@helper
def _downdate(plan: Plan, columns: Floats, response: Floats, row: int, work: Work) -> None:
    p, d, gram, values = plan.p, columns.shape[0], work.gram, work.row
    for a in range(0, p, LANES):
        store(load(plan.basis, row, a), values, a)
    for a in range(d):
        values[p + a] = columns[a, row]
    values[p + d] = response[row]
    for b in range(0, p + d + 1, LANES):
        vector = load(values, b)
        for a in range(min(b + LANES, p + d + 1)):
            store(fma(-values[np.uint64(a)], vector, load(gram, a, b)), gram, a, b)


@helper
def _drop_rows(plan: Plan, x: Directions, i: int, y: Directions, j: int, work: Work) -> int:
    """Take the rows that either side lacks from the upper triangle. Returns how many."""
    left = x.gaps[x.gap_bounds[i] : x.gap_bounds[i + 1]]
    right = y.gaps[y.gap_bounds[j] : y.gap_bounds[j + 1]]
    a = b = count = 0
    while a < left.size or b < right.size:
        row = left[a] if b == right.size or (a < left.size and left[a] < right[b]) else right[b]
        a += a < left.size and left[a] == row
        b += b < right.size and right[b] == row
        _downdate(plan, x.values[i], y.values[j, 0], row, work)
        count += 1
    return count


@helper
def _fit_pair(
    plan: Plan, x: Directions, i: int, y: Directions, j: int, work: Work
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
        gram[p + a, last] = inner(x.values[i, a], y.values[j, 0], plan.basis.shape[0])
    n = plan.n if complete else plan.n - _drop_rows(plan, x, i, y, j, work)

    may_lose = max(x.lost_rank[i], y.lost_rank[j])
    rank, df, explained, pivot = first, 0, 0.0, 1.0
    for a in range(first, last):
        pivot = gram[a, a]
        if a >= p and not x.kept[i, a - p]:
            continue
        if not pivot * LOSS_LIMIT > 1.0:
            may_lose -= a < p
            if pivot < _ONLY_ROUNDING and (may_lose >= 0 if a < p else plan.discrete):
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
    if df != 1 or df_resid != most_df:
        target = log_tail(ratio, 1.0 * df, 1.0 * df_resid)
        low, high = heap[0], ratio
        if log_tail(low, 1.0, 1.0 * most_df) <= target:
            return
        for _ in range(_BISECTIONS):
            middle = 0.5 * (low + high)
            weaker = log_tail(middle, 1.0, 1.0 * most_df) > target
            low, high = (middle, high) if weaker else (low, middle)
        ratio = low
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
def _reach(products: Floats, d: int, t: int, k: int) -> Lanes:
    if d == 1:
        return abs(load(products, 0, t, k))
    square = splat(0.0)
    for a in range(d):
        square = fma(load(products, a, t, k), load(products, a, t, k), square)
    return sqrt(square)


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
    x: Directions, panel: int, x_gaps: bool, y: Directions, group: int, y_gaps: bool, out: Floats
) -> None:
    """Fill the products with each column, then each side's squares on the other's gaps."""
    d = x.values.shape[1]
    panels, groups = x.rough.words.shape[0] // (d + 2), y.rough.words.shape[0] // 3
    for a in range(d + 2):
        if a < d or (y_gaps if a == d else x_gaps):
            layer = 0 if a < d else 2 if a == d else 1
            rough_products(
                x.rough, a * panels + panel, y.rough, layer * groups + group, out[d + 2], out[a]
            )


@kernel
def scan_strip(
    plan: Plan, x: Directions, start: int, stop: int, y: Directions, group: int, work: Work
) -> tuple[int, int]:
    """Test predictors ``start:stop`` against groups of responses, until ``found`` might fill.

    Returns the group to go on from, and the number of pairs found.
    """
    d, responses = x.values.shape[1], y.states.size
    x_gaps = x.gap_bounds[stop] > x.gap_bounds[start]
    for i in range(start, stop):
        doubtful = x.states[i] == DOUBTFUL
        work.allowances[0, i - start] = np.inf if doubtful else plan.error * math.sqrt(d)
        work.allowances[1, i - start] = plan.error * math.sqrt(_gaps(x, i))
    count = fitted = 0
    while group * TALL < responses and fitted + TALL * (stop - start) <= work.found.shape[1]:
        members = range(group * TALL, min((group + 1) * TALL, responses))
        y_gaps = y.gap_bounds[members.stop] > y.gap_bounds[members.start]
        earliest, latest = stop, start
        for j in members:
            earliest, latest = min(earliest, plan.starts[j]), max(latest, plan.stops[j])
        earliest = max(earliest, start) // ROUGH_WIDE * ROUGH_WIDE
        for origin in range(earliest, min(latest, stop), ROUGH_WIDE):
            _multiply(x, origin // ROUGH_WIDE, x_gaps, y, group, y_gaps, work.products)
            for j in members:
                if y.states[j] == LEFT_OUT:
                    continue
                t, floor = j - members.start, work.floors[j]
                share = floor / (1.0 + floor) if y.states[j] == USABLE else 0.0
                allowance = plan.error * d * math.sqrt(_gaps(y, j))
                for k in range(0, ROUGH_WIDE, LANES):
                    place = origin + k - start
                    reach = _reach(work.products, d, t, k) + load(work.allowances, 0, place)
                    if x_gaps or y_gaps:
                        x_lost = y_lost = splat(0.0)
                        if y_gaps:
                            x_lost = load(work.products, d, t, k) + allowance
                        if x_gaps:
                            y_lost = load(work.products, d + 1, t, k)
                            y_lost += load(work.allowances, 1, place)
                        free = (1.0 - y.leverage[j]) - load(x.leverage, origin + k)
                        hopeful = set_bits(~_ruled_out(reach, share, free, x_lost, y_lost))
                    else:
                        hopeful = set_bits(reach * reach >= share)
                    if not hopeful:
                        continue
                    for i in range(origin + k, min(origin + k + LANES, stop, plan.stops[j])):
                        if not hopeful >> (i - origin - k) & 1:
                            continue
                        if i < plan.starts[j] or x.states[i] == LEFT_OUT:
                            continue
                        fitted += 1
                        n, df, df_resid, ratio, estimate, error = _fit_pair(plan, x, i, y, j, work)
                        if df > 0 and ratio < work.floors[j]:
                            continue
                        record = (1.0 * i, 1.0 * j, 1.0 * n, 1.0 * df, 1.0 * df_resid)
                        for field, value in enumerate((*record, ratio, estimate, error)):
                            work.found[field, count] = value
                        count += 1
                        if df > 0 and work.best.size:
                            most_df = plan.n - _gaps(y, j) - plan.p + y.lost_rank[j] - 1
                            _raise_floor(ratio, df, df_resid, most_df, j, work)
        group += 1
    return group, count
