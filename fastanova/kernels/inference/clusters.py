"""The sandwich of some directions, with scores summed by cluster (Liang and Zeger 1986).

Cluster g has the rows Q_g of the weighted orthonormal basis, and the residuals e_g. A direction a
among the effects has the score u_g'e_g there, where u_g = Q_g (I - Q_g'Q_g)^(-power) a. The power
is 0 for CR0, 1/2 for CR2 (Bell and McCaffrey 2002) and 1 for CR3. A test's covariance is the Gram
matrix of its scores. ``model.inference.adjustment`` has the formula for its df.

Complete responses share u, which is given. Those with a basis of their own find it here, by the
binomial series of the power. A response for which that is not accurate is marked as doubtful.
"""

from typing import NamedTuple

import numpy as np

from fastanova.kernels.inference import wald
from fastanova.kernels.inference.hypothesis import Directions
from fastanova.kernels.inference.wald import RESID_NORM, SHARED, UPDATED, Fits, apply, gather
from fastanova.kernels.linalg.gram import add_gram, add_moments, dot, plus_columns, reset, scatter
from fastanova.kernels.linalg.sandwich import mark_doubtful, wald_statistic
from fastanova.kernels.linalg.tolerances import LOSS_LIMIT
from fastanova.kernels.simd.arrays import Flags, Floats, Ints, padded, scratch
from fastanova.kernels.simd.compiling import helper, inlined, kernel
from fastanova.kernels.simd.lanes import (
    LANES,
    Lanes,
    fma,
    load,
    present,
    set_bits,
    splat,
    sqrt,
    store,
    where,
)
from fastanova.kernels.simd.views import View, nothing_ahead, pack

_CHUNK = 64  # clusters
_MOST_TERMS, _NEGLIGIBLE_SQUARE = 300, 1e-28  # of the series
# The rows of ``Work.vectors``.
_MOMENT, _TERM, _NEXT, _ADJUSTED, _VALUE, _SIZE, _LENGTH, _VARIATION = range(8)


class Clustering(NamedTuple):
    """Cluster g has the rows ``order[edges[g]:edges[g + 1]]``.

    Row k of ``basis`` is row ``order[k]`` of the shared basis, unweighted, laid out as a direction.
    """

    order: Ints
    edges: Ints
    basis: Floats
    power: float
    small_sample: bool


class Asked(NamedTuple):
    """Test t is of the directions ``places[bounds[t]:bounds[t + 1]]`` among the ``rows``.

    ``adjusted`` has their u for complete responses, times the weights' roots and in cluster order,
    then three rows of 0 so that they can be read in fours. Estimates are tests of one direction
    each, and ``rows`` then ends with any later columns'.
    """

    rows: Directions
    places: Ints
    bounds: Ints
    adjusted: Floats
    are_estimates: bool


class Tile(NamedTuple):
    """The residuals of the responses from ``start`` on, each of ``rows`` rows."""

    fits: Fits
    residuals: View
    weights: View
    sources: Ints
    rows: int
    start: int
    stop: int


class Answers(NamedTuple):
    """(tests, responses): a Wald statistic or an estimate's spread, and the covariance's df."""

    values: Floats
    df: Floats
    doubtful: Flags


class Work(NamedTuple):
    lanes: wald.Work
    starts: Ints
    ones: Floats
    every_row: Ints
    residuals: Floats
    weights: Floats
    basis: Floats
    own_residuals: Floats
    block: Floats
    directions: Floats
    plain: Floats
    scores: Floats
    leaks: Floats
    vectors: Floats
    gram: Floats
    inverse: Floats


def new_work(fits: Fits, clustering: Clustering, asked: Asked, rows: int, own: bool) -> Work:
    """``own`` makes room for `answer_own`."""
    p, count, sizes = len(fits.effects), asked.places.size, np.diff(clustering.edges)
    together, longest = int(np.diff(asked.bounds).max()), int(sizes.max()) * own
    clusters, most = sizes.size if own else _CHUNK, max(_CHUNK, longest, sizes.size * own)
    size = padded(together * (p if own else 1), 4)
    block = padded(max(together, p * own), 4)
    return Work(
        wald.new_work(fits, asked.rows.owners.size, 1 + int(asked.rows.owners.max()), 0),
        scratch(LANES, dtype=np.int64),
        np.ones((most, LANES)),
        np.arange(most),
        scratch(rows, LANES),
        scratch(rows * own, LANES),
        scratch(padded(p, 8), longest, LANES),
        scratch(longest, LANES),
        scratch(block, block, LANES),
        scratch(count * own, p, LANES),
        scratch(count * own, p, LANES),
        scratch((count if own else together) + 4, clusters, LANES),
        scratch((count * p + 4) * own, clusters, LANES),
        scratch(_VARIATION + 1, padded(max(p, count), 8), LANES),
        scratch(size, size, LANES),
        scratch(together, together, LANES),
    )


@inlined
def _load_residuals(tile: Tile, members: int, work: Work) -> None:
    for k in range(LANES):
        place = work.lanes.members[min(k, members - 1)] - tile.start
        work.starts[k] = place * tile.residuals.response_step
    pack(
        tile.residuals, work.starts, 0, tile.rows, work.residuals, 0, 1, nothing_ahead(tile.weights)
    )


@inlined
def _clear(gram: Floats, size: int) -> None:
    for a in range(size):
        for b in range(a + 1):
            store(0.0, gram, a, b)


@helper
def _save(asked: Asked, t: int, n: int, members: Ints, work: Work, out: Answers) -> None:
    """Finish test t, whose covariance is in ``gram``. Its directions have length 1."""
    first, count, vectors = asked.bounds[t], asked.bounds[t + 1] - asked.bounds[t], work.vectors
    for a in range(count):  # a variance far below the usual one may be only rounding
        store(max(load(work.gram, a, a), splat(1.0 / (n * LOSS_LIMIT))), vectors, _SIZE, a)
    values = vectors[_VALUE, first:]
    found, growth = wald_statistic(work.gram, values, count, vectors[_SIZE], work.inverse)
    if asked.are_estimates:
        found = load(work.gram, 0, 0) * load(vectors, _LENGTH, first) * abs(asked.rows.sizes[t])
    scatter(found, members, out.values[t])
    mark_doubtful(growth, members, out.doubtful)


@helper
def _sum_scores(clustering: Clustering, adjusted: Floats, count: int, work: Work) -> None:
    """Fill ``block`` with the Gram matrix of the first directions' scores, four to a pass."""
    scale, zero = 1.0 / load(work.lanes.scalars, RESID_NORM), splat(0.0)
    edges, order, residuals, scores = (
        clustering.edges,
        clustering.order,
        work.residuals,
        work.scores,
    )
    _clear(work.block, count)
    for first in range(0, edges.size - 1, _CHUNK):
        some = min(_CHUNK, edges.size - 1 - first)
        for a in range(0, count, 4):
            for g in range(some):
                sums = (zero, zero, zero, zero)
                for i in range(edges[first + g], edges[first + g + 1]):
                    sums = plus_columns(sums, load(residuals, order[np.uint64(i)]), adjusted, a, i)
                for k in range(4):
                    store(sums[k] * scale, scores, a + k, g)
        add_gram(scores, count, 0, work.every_row, some, work.ones, work.block)


@kernel
def answer_complete(
    tile: Tile, clustering: Clustering, asked: Asked, work: Work, out: Answers
) -> None:
    """For the tile's responses that have the shared basis. Their df are left to the caller."""
    lanes, start, p = work.lanes, tile.start, work.lanes.effects.shape[0]
    while start < tile.stop:
        start, size = gather(tile.fits, SHARED, start, tile.stop, lanes)
        if size == 0:
            break
        _load_residuals(tile, size, work)
        for r in range(asked.places.size):
            row = asked.rows.values[asked.places[r]]
            value = apply(row, False, False, lanes, work.vectors[_TERM])
            store(value / load(lanes.scalars, RESID_NORM), work.vectors, _VALUE, r)
            store(sqrt(wald.square_of(row, p)), work.vectors, _LENGTH, r)
        summed = origin = 0
        for t in range(asked.bounds.size - 1):
            first, count = asked.bounds[t], asked.bounds[t + 1] - asked.bounds[t]
            if np.isnan(asked.adjusted[first, 0] + asked.rows.sizes[t]):  # it is undefined
                continue
            if first + count > summed:  # small tests share a pass
                origin, summed = first, min(first + max(count, 4), asked.places.size)
                _sum_scores(clustering, asked.adjusted[first:], summed - first, work)
            for a in range(count):
                for b in range(a + 1):
                    store(load(work.block, first - origin + a, first - origin + b), work.gram, a, b)
            _save(asked, t, clustering.order.size, lanes.members[:size], work, out)


@helper
def _fill_own_directions(fits: Fits, asked: Asked, work: Work) -> None:
    """Write the directions in each response's own basis, with length 1."""
    lanes, rows, count = work.lanes, asked.rows, asked.places.size
    p, later = lanes.effects.shape[0], rows.owners.size - count
    if asked.are_estimates:
        wald.whiten_later(rows, count, later, lanes)
    else:
        wald.sum_squares(fits, rows, rows.owners.size, True, False, lanes)
    for r in range(count):
        place = later if asked.are_estimates else asked.places[r]
        vector = lanes.vectors[place]
        if asked.are_estimates:
            wald.estimate_of(rows.values[r], True, True, later, lanes)
        length = sqrt(dot(vector, vector, p))
        for a in range(p):
            store(where(length > 0.0, load(vector, a) / length, 0.0), work.directions, r, a)
        store(length, work.vectors, _LENGTH, r)
        store(load(lanes.values, place), work.vectors, _VALUE, r)


@helper
def _sum_block(clustering: Clustering, g: int, work: Work) -> Lanes:
    """Fill cluster g's Q'Q and Q'e in each response's own basis. Returns whether it has a row."""
    lanes, first, vectors = work.lanes, clustering.edges[g], work.vectors
    p, rows = lanes.effects.shape[0], clustering.edges[g + 1] - first
    scale, occupied = 1.0 / load(lanes.scalars, RESID_NORM), splat(0.0)
    for i in range(rows):
        row = clustering.order[first + i]
        residual, weight = load(work.residuals, row), load(work.weights, row)
        counts = present(residual) & (weight > 0.0)
        root, occupied = where(counts, sqrt(weight), 0.0), where(counts, 1.0, occupied)
        store(where(counts, residual * scale * root, 0.0), work.own_residuals, i)
        apply(clustering.basis[first + i], True, True, lanes, vectors[_TERM])
        for a in range(p):
            store(load(vectors, _TERM, a) * root, work.basis, a, i)
    _clear(work.block, p)
    add_gram(work.basis, p, 0, work.every_row, rows, work.ones, work.block)
    for a in range(p):
        store(0.0, vectors, _MOMENT, a)
        for b in range(a):
            store(load(work.block, a, b), work.block, b, a)
    add_moments(work.basis, p, 0, rows, work.ones, work.own_residuals, vectors[_MOMENT])
    return occupied


@inlined
def _adjust(direction: Floats, plain: Floats, power: float, lone: bool, work: Work) -> Lanes:
    """Fill (I - Q'Q)^(-power) times a direction. Returns NaN where that fails, else 0.

    ``plain`` is Q'Q times the direction. The series fails where the direction has a part on which
    Q'Q is near 1. A ``lone`` row needs no series, as only the part along it counts.
    """
    p, vectors, block = direction.shape[0], work.vectors, work.block
    if lone:
        rest = splat(1.0)
        for a in range(p):
            rest -= load(block, a, a)
        factor = splat(1.0) if power == 0.0 else 1.0 / (rest if power == 1.0 else sqrt(rest))
        for a in range(p):
            store(load(direction, a) * factor, vectors, _ADJUSTED, a)
        return where(rest * LOSS_LIMIT > 1.0, 0.0, np.nan)
    term, following, multiple, square = vectors[_TERM], vectors[_NEXT], power, splat(0.0)
    for a in range(p):
        store(load(plain, a), term, a)
        store(fma(power, load(plain, a), load(direction, a)), vectors, _ADJUSTED, a)
    for k in range(2, _MOST_TERMS):
        square = dot(term, term, p)
        going = square > _NEGLIGIBLE_SQUARE
        if not set_bits(going):
            break
        multiple *= (power + k - 1) / k
        for a in range(p):  # a lane that has ended ignores its neighbours
            entry = where(going, dot(block[a], term, p), 0.0)
            store(entry, following, a)
            store(fma(multiple, entry, load(vectors, _ADJUSTED, a)), vectors, _ADJUSTED, a)
        term, following = following, term
    return where(square > _NEGLIGIBLE_SQUARE, np.nan, 0.0)


@helper
def _score_cluster(clustering: Clustering, asked: Asked, g: int, work: Work) -> None:
    """Fill cluster g's scores and leaks, and add its own part to each test's variation."""
    p, vectors, block = work.directions.shape[1], work.vectors, work.block
    lone = clustering.edges[g + 1] - clustering.edges[g] == 1
    for r in range(asked.places.size):
        for a in range(p):
            store(dot(block[a], work.directions[r], p), work.plain, r, a)
        failed = _adjust(work.directions[r], work.plain[r], clustering.power, lone, work)
        store(dot(vectors[_ADJUSTED], vectors[_MOMENT], p) + failed, work.scores, r, g)
        for a in range(p if clustering.small_sample else 0):
            store(dot(block[a], vectors[_ADJUSTED], p), work.leaks, r * p + a, g)
    for t in range(asked.bounds.size - 1 if clustering.small_sample else 0):
        total, trace, leaked_trace = load(vectors, _VARIATION, t), splat(0.0), splat(0.0)
        for r in range(asked.bounds[t], asked.bounds[t + 1]):
            for s in range(asked.bounds[t], asked.bounds[t + 1]):
                kept, leaked = dot(work.directions[r], work.plain[s], p), splat(0.0)
                for a in range(p):
                    leak = load(work.leaks, r * p + a, g)
                    leaked = fma(leak, load(work.leaks, s * p + a, g), leaked)
                total += kept * kept - leaked * leaked
                if r == s:
                    trace, leaked_trace = trace + kept, leaked_trace + leaked
        store(total + trace * trace - leaked_trace * leaked_trace, vectors, _VARIATION, t)


@helper
def _effective_df(first: int, count: int, variation: Lanes, work: Work) -> Lanes:
    p, gram, clusters = work.directions.shape[1], work.gram, work.leaks.shape[1]
    _clear(gram, count * p)
    add_gram(work.leaks[first * p :], count * p, 0, work.every_row, clusters, work.ones, gram)
    for r in range(count):
        for s in range(count):
            for a in range(p):
                for b in range(p):
                    i, j, k, m = r * p + a, s * p + b, r * p + b, s * p + a
                    entry = load(gram, max(i, j), min(i, j))
                    variation = fma(entry, entry + load(gram, max(k, m), min(k, m)), variation)
    return count * (count + 1.0) / variation


@kernel
def answer_own(tile: Tile, clustering: Clustering, asked: Asked, work: Work, out: Answers) -> None:
    """For the tile's responses whose basis is an update of the shared one."""
    lanes, start, clusters = work.lanes, tile.start, clustering.edges.size - 1
    while start < tile.stop:
        start, size = gather(tile.fits, UPDATED, start, tile.stop, lanes)
        if size == 0:
            break
        members, occupied = lanes.members[:size], splat(0.0)
        _load_residuals(tile, size, work)
        for k in range(LANES):
            work.starts[k] = tile.sources[members[min(k, size - 1)]] * tile.weights.response_step
        pack(
            tile.weights, work.starts, 0, tile.rows, work.weights, 0, 1, nothing_ahead(tile.weights)
        )
        reset(work.vectors, 0.0)
        _fill_own_directions(tile.fits, asked, work)
        for g in range(clusters):
            occupied += _sum_block(clustering, g, work)
            _score_cluster(clustering, asked, g, work)
        for t in range(asked.bounds.size - 1):
            first, count = asked.bounds[t], asked.bounds[t + 1] - asked.bounds[t]
            if asked.are_estimates and np.isnan(asked.rows.sizes[t]):
                continue
            df = occupied - 1.0
            if clustering.small_sample:
                df = _effective_df(first, count, load(work.vectors, _VARIATION, t), work)
            df = where((occupied > count) & (df > count - 1.0), df, np.nan)
            scatter(df, members, out.df[t])
            _clear(work.gram, count)
            add_gram(work.scores[first:], count, 0, work.every_row, clusters, work.ones, work.gram)
            _save(asked, t, clustering.order.size, members, work, out)
