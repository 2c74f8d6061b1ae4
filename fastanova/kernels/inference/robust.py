"""The sandwich of only the directions that are asked for, from a copy of the responses.

A direction a among the effects is the direction d = Qa among the rows. Some directions have the
covariance D' diag(c e²) D (see ``linalg.sandwich``). A response for which float64 would lose digits
of that is marked as doubtful.
"""

from typing import NamedTuple

import numpy as np

from fastanova.kernels.fit.panels import CHUNK
from fastanova.kernels.fit.shared_design import Basis
from fastanova.kernels.inference import wald
from fastanova.kernels.inference.hypothesis import Directions
from fastanova.kernels.inference.wald import DEFERRED, MEAN, RESID_NORM, Fits, apply, gather
from fastanova.kernels.linalg.gram import (
    add_gram,
    add_moments,
    combine,
    scatter,
)
from fastanova.kernels.linalg.sandwich import mark_doubtful, wald_statistic
from fastanova.kernels.simd.arrays import Flags, Floats, Ints, padded, scratch
from fastanova.kernels.simd.compiling import helper, kernel
from fastanova.kernels.simd.lanes import (
    LANES,
    Lanes,
    load,
    splat,
    sqrt,
    store,
    where,
)
from fastanova.kernels.simd.views import View, nothing_ahead, pack

# The rows of ``Work.vectors``.
_VARIANCE, _SIZE, _VALUE = range(3)


class Copy(NamedTuple):
    """Response j is column ``columns[j]`` of ``y``, which has ``n`` rows."""

    fits: Fits
    y: View
    columns: Ints
    n: int
    basis: Basis


class Asked(NamedTuple):
    """``floors`` are the rows' variances where all the residuals are alike."""

    rows: Directions
    directions: Floats
    squares: Floats
    floors: Floats


class Work(NamedTuple):
    lanes: wald.Work
    starts: Ints
    scores: Floats
    ones: Floats
    every_row: Ints
    vectors: Floats
    gram: Floats
    inverse: Floats


def new_work(lanes: wald.Work, asked: Asked, together: int) -> Work:
    """``together`` is the most directions in one test."""
    count, rows = asked.directions.shape
    gram, inverse = scratch(2, padded(together, 4), padded(together, 4), LANES)
    return Work(
        lanes,
        scratch(LANES, dtype=np.int64),
        scratch(rows, LANES),
        np.ones((CHUNK, LANES)),
        np.arange(CHUNK),
        scratch(_VALUE + 1, count, LANES),
        gram,
        inverse,
    )


@kernel
def fill_directions(
    basis: Basis, transposed: Floats, start: int, stop: int, panel: Floats, out: Floats
) -> None:
    """Fill observations ``start:stop``, from the rows as (p, a multiple of four)."""
    p = transposed.shape[0]
    for i in range(start, stop, LANES):
        scale = load(basis.weights, i) * sqrt(load(basis.inflation, i))
        for a in range(p):
            store(load(basis.vectors, a, i) * scale, panel, a)
        for r in range(0, transposed.shape[1], 4):
            four = combine(transposed, r, panel, p)
            for k in range(4):
                store(four[k], out, r + k, i)


@helper
def _sum_variances(copy: Copy, asked: Asked, members: int, work: Work) -> None:
    """Leave the squared residuals in ``scores``, and the rows' variances, over ``resid_norm``
    squared."""
    y, n, basis = copy.y, copy.n, copy.basis
    lanes, scores, p = work.lanes, work.scores, basis.constant.size
    for k in range(LANES):
        work.starts[k] = copy.columns[lanes.members[min(k, members - 1)]] * y.response_step
    pack(y, work.starts, 0, n, scores, 0, 1, nothing_ahead(y))
    centre = load(lanes.scalars, MEAN) if basis.kept[p] else splat(0.0)
    scale = 1.0 / load(lanes.scalars, RESID_NORM)
    for i in range(0, n, 4):
        fitted = combine(basis.vectors, i, lanes.effects, p)
        for k in range(4):
            residual = ((load(scores, i + k) - centre) - fitted[k]) * scale
            store(residual * residual if basis.weights[i + k] > 0.0 else splat(0.0), scores, i + k)
    variances, count = work.vectors[_VARIANCE], asked.floors.size
    for r in range(count):
        store(0.0, variances, r)
    for i in range(0, n, CHUNK):
        add_moments(asked.squares, count, i, min(CHUNK, n - i), work.ones, scores[i:], variances)


@helper
def _test_term(n: int, asked: Asked, first: int, count: int, work: Work) -> Lanes:
    """Find the Wald statistic of one term's rows. Returns how far errors grow."""
    lanes, gram, vectors = work.lanes, work.gram, work.vectors
    for a in range(count):
        variance = load(vectors, _VARIANCE, first + a)
        store(max(variance, splat(asked.floors[first + a])), vectors, _SIZE, a)
        value = apply(asked.rows.values[first + a], False, False, lanes, vectors[_VALUE])
        store(value / load(lanes.scalars, RESID_NORM), vectors, _VALUE, a)
        for b in range(a + 1):
            store(variance if count == 1 else splat(0.0), gram, a, b)
    for i in range(0, n if count > 1 else 0, CHUNK):
        chunk, scores = min(CHUNK, n - i), work.scores[i:]
        add_gram(asked.directions[first:], count, i, work.every_row, chunk, scores, gram)
    total, growth = wald_statistic(gram, vectors[_VALUE], count, vectors[_SIZE], work.inverse)
    store(total, lanes.sums, asked.rows.owners[first])
    return growth


@kernel
def answer(
    copy: Copy, asked: Asked, start: int, stop: int, work: Work, doubtful: Flags, sums: Floats
) -> None:
    """``wald.answer`` for the deferred responses. ``firsts`` are those of each term's rows."""
    lanes, count = work.lanes, asked.floors.size
    while start < stop:
        start, size = gather(copy.fits, DEFERRED, start, stop, lanes)
        if size == 0:
            break
        _sum_variances(copy, asked, size, work)
        for term in range(sums.shape[0]):
            store(0.0, lanes.sums, term)
        for r in range(count):
            first = asked.rows.firsts[r]
            if r + 1 == count or asked.rows.firsts[r + 1] != first:
                growth = _test_term(copy.n, asked, first, r + 1 - first, work)
                mark_doubtful(growth, lanes.members[:size], doubtful)
        for term in range(sums.shape[0]):
            scatter(load(lanes.sums, term), lanes.members[:size], sums[term])


@kernel
def fill_estimates(
    copy: Copy,
    asked: Asked,
    start: int,
    stop: int,
    work: Work,
    doubtful: Flags,
    coef: Floats,
    spread: Floats,
) -> None:
    """``wald.fill_estimates``, likewise."""
    lanes, rows = work.lanes, asked.rows
    while start < stop:
        start, size = gather(copy.fits, DEFERRED, start, stop, lanes)
        if size == 0:
            break
        _sum_variances(copy, asked, size, work)
        members, growth = lanes.members[:size], splat(0.0)
        for r in range(asked.floors.size):
            value = apply(rows.values[r], False, False, lanes, work.vectors[_VALUE])
            variance = load(work.vectors, _VARIANCE, r)
            scatter(value * rows.sizes[r], members, coef[r])
            scatter(sqrt(variance) * rows.sizes[r], members, spread[r])
            if asked.floors[r] > 0.0 and not np.isnan(rows.sizes[r]):
                growth = max(growth, where(variance < np.inf, asked.floors[r] / variance, np.inf))
        mark_doubtful(growth, members, doubtful)
