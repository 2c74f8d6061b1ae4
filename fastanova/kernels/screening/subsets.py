"""The subsets of terms of each size with the least residual sums, by branch and bound.

As in Furnival and Wilson (1974), a node has some terms in, some out and the rest free, and
knows what each free term would add to the first, and take from all that are not out. Both
come from orthogonalising: the columns of the triangular factor for one, and the rows of its
inverse for the other. So no condition number is squared.
"""

import math
from typing import NamedTuple

import numpy as np

from fastanova.kernels.inference.wald import Fits
from fastanova.kernels.linalg.tolerances import ALIASED_BELOW, ALIASED_SQUARE
from fastanova.kernels.linalg.triangular import back_solve, rounding_level
from fastanova.kernels.linalg.vectors import scale
from fastanova.kernels.simd.arrays import Flags, Floats, Ints, padded, scratch
from fastanova.kernels.simd.compiling import helper, inlined, kernel
from fastanova.kernels.simd.double_double import at, put
from fastanova.kernels.simd.lanes import LANES, fma, lane_sum, load, splat, store

# To invert the factor, an aliased column is moved this far into a direction of its own. The
# dropping side then gives only bounds, whose roots may be out by a share of the response.
_NUDGE, _NUDGED_SHARE = 1e-8, 1e-6
_CANCELLED_BELOW = 1e-3
_NEGLIGIBLE = 1e-13  # of the full model's residual sum
_ADDING, _DROPPING = range(2)
_NEW = -1


class Search(NamedTuple):
    """Columns before ``bounds[0]`` are always in; free term t has ``bounds[t]:bounds[t + 1]``.

    ``requires[t, u]``, unless empty, says that t may enter only with u. ``members`` is
    (responses, sizes from 0, best so many, terms), and ``found`` marks those that exist.
    """

    bounds: Ints
    requires: Flags
    members: Flags
    found: Flags


class Work(NamedTuple):
    """The first axis of ``vectors``, ``squares``, ``gains`` and ``rss`` is adding or dropping,
    and the next is the depth, which is the number of terms that are in. A depth shares the
    dropping vectors of its ``owners`` entry until it drops a term itself."""

    vectors: Floats
    squares: Floats
    gains: Floats
    rss: Floats
    free: Ints
    counts: Ints
    owners: Ints
    depth: Ints
    slack: Floats
    rest: Floats
    best: Floats
    subset: Flags
    coef: Floats
    norms: Floats


def new_work(search: Search) -> Work:
    _, sizes, n_best, terms = search.members.shape
    columns, p = int(search.bounds[-1] - search.bounds[0]), int(search.bounds[-1])
    return Work(
        scratch(2, sizes, columns + 1, padded(columns, LANES)),
        scratch(2, sizes, columns),
        scratch(2, sizes, terms),
        scratch(2, sizes),
        scratch(sizes, terms, dtype=np.int64),
        scratch(sizes, dtype=np.int64),
        scratch(sizes, dtype=np.int64),
        np.full(1, _NEW),
        np.zeros(1),
        scratch(1, padded(columns, LANES)),
        scratch(sizes, n_best),
        scratch(terms, dtype=np.bool_),
        scratch(p, 2),
        scratch(p),
    )


@inlined
def _dot(a: Floats, i: int, b: Floats, j: int) -> float:
    total = splat(0.0)
    for k in range(0, a.shape[1], LANES):
        total = fma(load(a, i, k), load(b, j, k), total)
    return lane_sum(total)


@inlined
def _deflate(source: Floats, c: int, along: Floats, v: int, inverse: float, out: Floats) -> None:
    overlap = -inverse * _dot(source, c, along, v)
    for k in range(0, out.shape[1], LANES):
        store(fma(overlap, load(along, v, k), load(source, c, k)), out, c, k)


@helper
def _project(
    bounds: Ints, side: int, origin: int, depth: int, term: int, count: int, work: Work
) -> None:
    """Make a depth's vectors from the ``origin``'s, without the directions of a ``term``, if
    any. Each term's vectors stay orthogonal, so its gain is a sum. The response comes last."""
    source, target = work.vectors[side, origin], work.vectors[side, depth]
    squares, free, z = work.squares[side, depth], work.free[depth], source.shape[0] - 1
    first = last = 0
    if term >= 0:
        first, last = bounds[term] - bounds[0], bounds[term + 1] - bounds[0]
    for v in range(first, last):
        inverse, current = 1.0 / work.squares[side, origin, v], source if v == first else target
        _deflate(current, z, source, v, inverse, target)
        for k in range(count):
            for c in range(bounds[free[k]] - bounds[0], bounds[free[k] + 1] - bounds[0]):
                _deflate(current, c, source, v, inverse, target)
    for k in range(count):
        start, gain = bounds[free[k]] - bounds[0], 0.0
        for c in range(start, bounds[free[k] + 1] - bounds[0]):
            for v in range(start, c):
                _deflate(target, c, target, v, 1.0 / squares[v], target)
            square = _dot(target, c, target, c)
            squares[c] = square if square > ALIASED_SQUARE or side == _DROPPING else np.inf
            gain += _dot(target, c, target, z) ** 2 / squares[c]
        work.gains[side, depth, free[k]] = gain


@helper
def _record(
    search: Search, j: int, depth: int, side: int, term: int, rss: float, work: Work
) -> None:
    """Offer the terms that are in, plus one; or all that are not out, less one, if any."""
    subset, size = work.subset, 0
    for t in range(subset.size):
        subset[t] = False
    for level in range(depth):
        subset[work.free[level, work.counts[level]]] = True
    for k in range(work.counts[depth] if side == _DROPPING else 0):
        subset[work.free[depth, k]] = True
    if term >= 0:
        subset[term] = side == _ADDING
    for t in range(subset.size):
        size += subset[t]
        for u in range(search.requires.shape[1] if subset[t] else 0):
            if search.requires[t, u] and not subset[u]:
                return
    members, best = search.members[j, size], work.best[size]
    place = 0
    while place < best.size and search.found[j, size, place]:
        differences = 0
        for t in range(subset.size):
            differences += members[place, t] != subset[t]
        if differences == 0:
            return
        place += 1
    place = min(place, best.size - 1)
    search.found[j, size, place] = True
    while place > 0 and best[place - 1] > rss:
        best[place] = best[place - 1]
        for t in range(subset.size):
            members[place, t] = members[place - 1, t]
        place -= 1
    best[place] = rss
    for t in range(subset.size):
        members[place, t] = subset[t]


@inlined
def _to_beat(work: Work, size: int) -> float:
    """A sum that is only rounding cannot be beaten, or an exact fit would never be pruned."""
    rss = work.best[size, work.best.shape[1] - 1] if size < work.best.shape[0] else -np.inf
    return rss if rss > _NEGLIGIBLE else -np.inf


@helper
def _left_after(bounds: Ints, depth: int, term: int, work: Work) -> float:
    """The residual sum with one more term in, from the residuals themselves."""
    vectors, rest = work.vectors[_ADDING, depth], work.rest
    z = vectors.shape[0] - 1
    for k in range(0, rest.shape[1], LANES):
        store(load(vectors, z, k), rest, 0, k)
    for v in range(bounds[term] - bounds[0], bounds[term + 1] - bounds[0]):
        _deflate(rest, 0, vectors, v, 1.0 / work.squares[_ADDING, depth, v], rest)
    return _dot(rest, 0, rest, 0)


@helper
def _offer_neighbours(search: Search, j: int, depth: int, side: int, work: Work) -> None:
    """Record the subsets one term away from a side. Dropping also sorts the free terms."""
    count, free, gains = work.counts[depth], work.free[depth], work.gains[side, depth]
    size = depth + 1 if side == _ADDING else depth + count - 1
    for k in range(count if side == _ADDING or work.slack[0] == 0.0 else 0):
        term = free[k]
        rss = work.rss[side, depth] + (-gains[term] if side == _ADDING else gains[term])
        if side == _ADDING and rss < _CANCELLED_BELOW * gains[term]:
            rss = _left_after(search.bounds, depth, term, work)
        if rss < _to_beat(work, size):
            _record(search, j, depth, side, term, rss, work)
    for k in range(1, count if side == _DROPPING else 0):
        term, place = free[k], k
        while place > 0 and gains[free[place - 1]] > gains[term]:
            free[place], place = free[place - 1], place - 1
        free[place] = term


@helper
def _spanned_by_forced(upper: Floats, kept: Flags, forced: int, c: int, work: Work) -> bool:
    rest = 0.0
    for k in range(c + 1):
        put(at(upper[c], k), work.coef, k)
        rest = math.hypot(rest, upper[c, k, 0]) if k >= forced else rest
    back_solve(upper, kept, forced, work.coef)
    return rest <= ALIASED_BELOW * rounding_level(work.norms[c], work.coef, work.norms, forced)


@helper
def _load_factor(fits: Fits, j: int, forced: int, work: Work) -> None:
    """Make the adding vectors the free columns of response j's own factor, of unit length."""
    slot = fits.factor_of[j] if fits.factor_of.size else 0
    update = fits.update_of[j] if fits.update_of.size else -1
    upper, kept, columns = fits.factors.upper[slot], fits.factors.kept[slot], work.vectors[0, 0]
    width = max(fits.updates.shape[2], 1)
    for c in range(kept.size - 1):
        work.norms[c] = 0.0
        for k in range(c + 1):
            work.norms[c] = math.hypot(work.norms[c], upper[c, k, 0])
        if c < forced:
            continue
        column, length = columns[c - forced], 0.0
        for k in range(0, column.size, LANES):
            store(0.0, column, k)
        for k in range(forced, c + 1):
            value = upper[c, k, 0] if update < 0 else 0.0
            for b in range(k, c + 1 if update >= 0 else k):
                lower = fits.updates[update // width, b * (b + 1) // 2 + k, update % width]
                value += lower * upper[c, b, 0]
            column[k - forced], length = value, math.hypot(length, value)
        if kept[c]:
            scale(column, 1.0 / length, column.size)
        elif _spanned_by_forced(upper, kept, forced, c, work):
            scale(column, 0.0, column.size)
            column[c - forced] = 1.0
        else:
            scale(column, 1.0 / length, column.size)
            column[c - forced] = _NUDGE


@helper
def _begin(fits: Fits, search: Search, j: int, work: Work) -> None:
    forced, terms = search.bounds[0], search.bounds.size - 1
    _load_factor(fits, j, forced, work)
    columns, duals = work.vectors[_ADDING, 0], work.vectors[_DROPPING, 0]
    z, kept = (
        columns.shape[0] - 1,
        fits.factors.kept[fits.factor_of[j] if fits.factor_of.size else 0],
    )
    for a in range(z):
        for c in range(0, duals.shape[1], LANES):
            store(0.0, duals, a, c)
        for c in range(a, z):
            duals[a, c] = (1.0 * (c == a) - _dot(duals, a, columns, c)) / columns[c, c]
        effect = fits.effects[forced + a, j] / fits.resid_norm[j]
        columns[z, a] = duals[z, a] = effect if np.isfinite(effect) else 0.0
    work.slack[0] = 0.0
    for c in range(z):
        if not kept[forced + c]:
            columns[c, c] = 0.0
            work.slack[0] = _NUDGED_SHARE * (1.0 + math.sqrt(_dot(columns, z, columns, z)))
    for size in range(work.best.shape[0]):
        for k in range(work.best.shape[1]):
            work.best[size, k] = np.inf
    for t in range(terms):
        work.free[0, t] = t
    work.depth[0], work.owners[0], work.counts[0] = 0, 0, terms
    work.rss[_ADDING, 0], work.rss[_DROPPING, 0] = _dot(columns, z, columns, z), 0.0
    for side in (_ADDING, _DROPPING):
        if work.rss[side, 0] < _to_beat(work, side * terms):
            _record(search, j, 0, side, -1, work.rss[side, 0], work)
        _project(search.bounds, side, 0, 0, -1, terms, work)
        _offer_neighbours(search, j, 0, side, work)


@inlined
def _bound(work: Work, rss: float) -> float:
    return rss if work.slack[0] == 0.0 else max(math.sqrt(rss) - work.slack[0], 0.0) ** 2


@inlined
def _is_hopeful(work: Work, depth: int) -> bool:
    """Dropping several terms costs at least as much as dropping the dearest of them alone."""
    count = work.counts[depth]
    for size in range(
        depth + 2, min(depth + count - 1 + 2 * (work.slack[0] > 0), work.best.shape[0])
    ):
        dearest = depth + count - size - 1
        cost = work.gains[_DROPPING, depth, work.free[depth, dearest]] if dearest >= 0 else 0.0
        if _bound(work, work.rss[_DROPPING, depth] + cost) < _to_beat(work, size):
            return True
    return False


@helper
def _take_in(search: Search, j: int, depth: int, work: Work) -> None:
    """Go down with the dearest free term in. The parent keeps it just past its free ones."""
    count = work.counts[depth] = work.counts[depth + 1] = work.counts[depth] - 1
    term = work.free[depth, count]
    for k in range(count):
        t = work.free[depth + 1, k] = work.free[depth, k]
        work.gains[_DROPPING, depth + 1, t] = work.gains[_DROPPING, depth, t]
    work.owners[depth + 1] = work.owners[depth]
    work.rss[_DROPPING, depth + 1] = work.rss[_DROPPING, depth]
    _project(search.bounds, _ADDING, depth, depth + 1, term, count, work)
    vectors = work.vectors[_ADDING, depth + 1]
    z = vectors.shape[0] - 1
    work.rss[_ADDING, depth + 1] = _dot(vectors, z, vectors, z)
    _offer_neighbours(search, j, depth + 1, _ADDING, work)


@helper
def _leave_out(search: Search, j: int, depth: int, work: Work) -> bool:
    """Drop the term that this depth last took in, unless nothing could come of it."""
    count = work.counts[depth]
    term = work.free[depth, count]
    rss = work.rss[_DROPPING, depth] + work.gains[_DROPPING, depth, term]
    for size in range(depth + 2, min(depth + count + (work.slack[0] > 0), work.best.shape[0])):
        if _bound(work, rss) < _to_beat(work, size):
            _project(search.bounds, _DROPPING, work.owners[depth], depth, term, count, work)
            work.owners[depth], work.rss[_DROPPING, depth] = depth, rss
            _offer_neighbours(search, j, depth, _DROPPING, work)
            return True
    return False


@kernel
def search_subsets(fits: Fits, search: Search, j: int, stop: int, nodes: int, work: Work) -> int:
    """Search for responses ``j:stop``, for so many nodes. Returns the response to go on with."""
    while j < stop and nodes > 0:
        if work.depth[0] == _NEW:
            _begin(fits, search, j, work)
        depth = work.depth[0]
        if _is_hopeful(work, depth):
            _take_in(search, j, depth, work)
            depth += 1
        else:
            depth -= 1
            while depth >= 0 and not _leave_out(search, j, depth, work):
                depth -= 1
        work.depth[0], nodes, j = depth, nodes - 1, j + (depth == _NEW)
    return j
