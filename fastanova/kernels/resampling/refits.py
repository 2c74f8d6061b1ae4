"""Refit bootstrap resamples, one in each lane, in each response's own orthonormal basis Q.

A resample has row counts C and errors e, and moves the effects by (Q'CQ)⁻¹Q'Ce. The pairs scheme
draws C (Freedman 1981). The residual and wild schemes keep C = I, and draw e (Wu 1986).

A draw has the coefficients' changes, over ``sizes`` and the residual norm; sigma², over that norm
squared; R²; and if asked for, each coefficient's t.
"""

from typing import NamedTuple

import numpy as np

from fastanova.kernels.fit.results import CLASSICAL
from fastanova.kernels.linalg.cholesky import factor_and_invert, leverages, solve_transposed
from fastanova.kernels.linalg.gram import add_gram, add_moments, combine, dot, reset
from fastanova.kernels.linalg.sandwich import inflation
from fastanova.kernels.linalg.tolerances import (
    INESTIMABLE_ABOVE,
    LOST_PIVOT,
    ROUNDING_SHARE,
    UNIT_LEVERAGE_SLACK,
)
from fastanova.kernels.rows.orthonormal_fits import Bases, Fitted
from fastanova.kernels.simd.arrays import Floats, Ints, Slots, padded, scratch
from fastanova.kernels.simd.compiling import helper, inlined, kernel
from fastanova.kernels.simd.lanes import (
    LANES,
    Lanes,
    cell,
    fma,
    lane,
    load,
    splat,
    sqrt,
    store,
    where,
)
from fastanova.kernels.simd.products import EXACT_WIDE, TALL, multiply
from fastanova.kernels.simd.views import prefetch
from fastanova.kernels.special.draws import GENERATORS, fill_tails

PAIRS, RESIDUAL, WILD, JACKKNIFE = range(4)
# The rows of ``Work.vectors``, and of ``Work.totals``.
_MOMENT, _EFFECT, _COEF, _MODEL, _LOST, _SCORE, _UNIT_SUM, _VARIANCE, _UNKNOWN = range(9)
_COUNT, _RANK, _SQUARE = range(3)


class Scheme(NamedTuple):
    """Row i is in the unit ``unit_of[i]``, itself or its cluster. Unit u is replaced by one of the
    ``sizes[u]`` of its stratum, from ``firsts[u]`` on."""

    kind: int
    cov: int
    studentized: bool
    unit_of: Slots
    firsts: Floats
    sizes: Floats


class Errors(NamedTuple):
    """Each response's ``values`` are what is resampled, from the ``counts`` rows in its ``pools``.
    Those with slot 0 that are ``packed``, with their squares, are refitted by products."""

    values: Floats
    pools: Slots
    counts: Ints
    members: Ints
    packed: Floats


class Work(NamedTuple):
    tails: Floats
    places: Ints
    tallies: Floats
    weights: Floats
    values: Floats
    every_row: Ints
    gram: Floats
    inverse: Floats
    rows: Floats
    vectors: Floats
    totals: Floats
    directions: Floats
    panels: Floats
    products: Floats


def new_work(scheme: Scheme, p: int, packed: int) -> Work:
    rows, units, size = scheme.unit_of.size, scheme.firsts.size, padded(p, 8)
    return Work(
        scratch(units * GENERATORS),
        scratch(rows * (EXACT_WIDE if packed else 0), dtype=np.int64),
        scratch(units * (units < rows), LANES),
        scratch(padded(rows, 4), LANES),
        scratch(padded(rows, 4), LANES),
        np.arange(rows),
        scratch(size, size, LANES),
        scratch(p, p, LANES),
        scratch(p + 1, p, LANES),
        scratch(_UNKNOWN + 1, size, LANES),
        scratch(_SQUARE + 1, LANES),
        scratch(p, p, LANES),
        scratch(2 * (packed > 0), rows, EXACT_WIDE),
        scratch(p + 1, padded(packed, TALL), EXACT_WIDE),
    )


@kernel
def fill_errors(fitted: Fitted, kind: int, rows: int, out: Errors) -> None:
    """Undo the shrinking of residuals by leverage, and centre those that are to be drawn."""
    for j in range(fitted.slots.size):
        slot, values, total = fitted.slots[j], out.values[j], 0.0
        for i in range(0, rows, LANES):
            one_minus_leverage = load(fitted.bases.one_minus_leverage, slot, i)
            store(
                where(
                    one_minus_leverage > 0.0,
                    load(fitted.residuals, j, i) / sqrt(one_minus_leverage),
                    0.0,
                ),
                values,
                i,
            )
        if kind == RESIDUAL:
            count, pool = 0, out.pools[slot]
            for i in range(rows):
                pool[count], total = i, total + values[i]
                count += fitted.bases.one_minus_leverage[slot, i] > 0.0
            out.counts[slot] = count
            for i in range(rows):
                values[i] -= total / max(count, 1)
    for k in range(out.members.size):
        values, packed = out.values[out.members[k]], out.packed[:, k // TALL, :, k % TALL]
        for i in range(rows):
            packed[0, i], packed[1, i] = values[i], values[i] * values[i]


@inlined
def _choice(scheme: Scheme, tails: Floats, unit: int, v: int) -> Lanes:
    """The unit that replaces this one, plus a fraction that is as random."""
    size, first = scheme.sizes[np.uint64(unit)], scheme.firsts[np.uint64(unit)]
    choice = fma(load(tails, unit * GENERATORS + v) + 0.5, size, first)
    return min(choice, (first + size) * (1.0 - 2.0**-52))


@inlined
def _sign(scheme: Scheme, tails: Floats, row: int, v: int) -> Lanes:
    return where(load(tails, scheme.unit_of[np.uint64(row)] * GENERATORS + v) < 0.0, -1.0, 1.0)


@helper
def _fill_weights(scheme: Scheme, first: int, v: int, work: Work) -> None:
    """How often each row is in each resample, of which the first is number ``first``."""
    rows, units = scheme.unit_of.size, scheme.firsts.size
    tallies = work.tallies if units < rows else work.weights
    for unit in range(units):
        store(1.0 * (scheme.kind != PAIRS), tallies, unit)
    for k in range(min(LANES, units - first) if scheme.kind == JACKKNIFE else 0):
        tallies[first + k, k] = 0.0
    for unit in range(units if scheme.kind == PAIRS else 0):
        choice = _choice(scheme, work.tails, unit, v)
        for k in range(LANES):
            tallies[np.uint64(lane(choice, k)), k] += 1.0
    for i in range(rows if units < rows else 0):
        store(load(tallies, scheme.unit_of[i]), work.weights, i)


@helper
def _fill_values(
    scheme: Scheme, bases: Bases, slot: int, errors: Errors, j: int, v: int, work: Work
) -> None:
    source, one_minus_leverage = errors.values[j], bases.one_minus_leverage[slot]
    for i in range(scheme.unit_of.size):
        if scheme.kind == WILD:
            store(_sign(scheme, work.tails, i, v) * source[i], work.values, i)
        elif scheme.kind != RESIDUAL:
            store(source[i], work.values, i)
        elif bases.roots[slot, i] == 0.0 or errors.counts[slot] == 0:
            store(0.0, work.values, i)
        else:
            choice = _choice(scheme, work.tails, i, v)
            for k in range(LANES):
                row = np.int64(lane(choice, k))
                if (
                    not one_minus_leverage[row] > 0.0
                ):  # the response lacks that row, so it draws one of its own
                    row = errors.pools[slot, int((lane(choice, k) - row) * errors.counts[slot])]
                work.values[i, k] = source[np.uint64(row)]


@helper
def _factor(scheme: Scheme, bases: Bases, slot: int, work: Work) -> None:
    """Factor each resample's Gram matrix as L L', and put the coefficients' rows in its basis."""
    p, rows, gram, inverse = bases.kept.shape[1], scheme.unit_of.size, work.gram, work.inverse
    reweighted = scheme.kind in (PAIRS, JACKKNIFE)
    reset(gram, 0.0)
    for a in range(0 if reweighted else p):
        store(1.0 * bases.kept[slot, a], gram, a, a)
    if reweighted:
        add_gram(bases.vectors[slot], p, 0, work.every_row, rows, work.weights, gram)
        factor_and_invert(gram, p, LOST_PIVOT, inverse)
    else:
        reset(inverse, 1.0)
    count, rank, lost = splat(0.0), splat(0.0), work.vectors[_LOST]
    for i in range(rows):
        if bases.roots[slot, i] > 0.0:
            count += load(work.weights, i)
    for a in range(p):
        store(where(load(gram, a, a) > 0.0, 0.0, 1.0), lost, a)
        rank += 1.0 - load(lost, a)
    for a in range(p):
        unknown = ones = splat(0.0)
        for b in range(a, p):
            entry = splat(0.0)
            for k in range(a if reweighted else b, b + 1):
                entry = fma(load(inverse, b, k), bases.rows[slot, a, k], entry)
            store(entry * (1.0 - load(lost, b)), work.rows, a, b)
            unknown = where(abs(entry) * load(lost, b) > INESTIMABLE_ABOVE, np.nan, unknown)
            ones = fma(load(gram, b, a), bases.rows[slot, p, b], ones)
        store(unknown, work.vectors, _UNKNOWN, a)
        store(ones, work.rows, p, a)
    store(count, work.totals, _COUNT)
    store(rank, work.totals, _RANK)


@helper
def _project(fitted: Fitted, j: int, rows: int, work: Work) -> None:
    """Find the effects of the resampled errors, and with the fitted values, in the new basis."""
    slot, p, vectors = fitted.slots[j], work.inverse.shape[0], work.vectors
    for a in range(p):
        store(0.0, vectors, _MOMENT, a)
    add_moments(fitted.bases.vectors[slot], p, 0, rows, work.weights, work.values, vectors[_MOMENT])
    even = odd = splat(0.0)
    for i in range(0, rows, 2):
        even = fma(load(work.weights, i) * load(work.values, i), load(work.values, i), even)
        odd = fma(
            load(work.weights, i + 1) * load(work.values, i + 1), load(work.values, i + 1), odd
        )
    store(even + odd, work.totals, _SQUARE)
    for a in range(p):
        effect = dot(work.inverse[a], vectors[_MOMENT], a + 1) * (1.0 - load(vectors, _LOST, a))
        model = splat(0.0)
        for b in range(a, p):
            model = fma(load(work.gram, b, a), fitted.results.effects[b, j], model)
        store(effect, vectors, _EFFECT, a)
        store(fma(model, 1.0 / fitted.results.resid_norm[j], effect), vectors, _MODEL, a)


@helper
def _sum_sandwich(scheme: Scheme, basis: Floats, work: Work) -> None:
    """Leave each coefficient's robust variance in ``vectors``. Scores are summed by unit."""
    rows, cov, unit_of = scheme.unit_of.size, scheme.cov, scheme.unit_of
    p, vectors, directions = work.inverse.shape[0], work.vectors, work.directions
    count, rank = load(work.totals, _COUNT), load(work.totals, _RANK)
    solve_transposed(work.inverse, p, vectors[_EFFECT], vectors[_COEF])
    for a in range(p):
        solve_transposed(work.inverse, p, work.rows[a], directions[a])
        store(0.0, vectors, _VARIANCE, a)
        store(0.0, vectors, _UNIT_SUM, a)
    for i in range(0, rows, 4):
        fitted = combine(basis, i, vectors[_COEF], p)
        leverage = leverages(basis, i, work.inverse, p)
        for k in range(4):
            residual, weight = load(work.values, i + k) - fitted[k], load(work.weights, i + k)
            one_minus_leverage = 1.0 - leverage[k]
            one_minus_leverage = where(
                one_minus_leverage > 100.0 * UNIT_LEVERAGE_SLACK, one_minus_leverage, np.nan
            )
            score = residual * sqrt(inflation(cov, one_minus_leverage, count, rank))
            store(where(weight > 0.0, score, 0.0), vectors, _SCORE, k)
        for a in range(p):
            total, summed = load(vectors, _VARIANCE, a), load(vectors, _UNIT_SUM, a)
            for k, influence in enumerate(combine(basis, i, directions[a], p)):
                summed = fma(load(vectors, _SCORE, k), influence, summed)
                if i + k + 1 >= rows or unit_of[i + k + 1] != unit_of[i + k]:
                    total, summed = (
                        fma(load(work.weights, i + k) * summed, summed, total),
                        splat(0.0),
                    )
            store(total, vectors, _VARIANCE, a)
            store(summed, vectors, _UNIT_SUM, a)


@inlined
def _save(scheme: Scheme, rows: Floats, work: Work, draws: Floats, b: int) -> None:
    """``rows`` are the coefficients', shared or by lane."""
    p, vectors, square = work.inverse.shape[0], work.vectors, load(work.totals, _SQUARE)
    rss = square - dot(vectors[_EFFECT], vectors[_EFFECT], p)
    rss = where(rss > ROUNDING_SHARE * square, rss, 0.0)
    df = load(work.totals, _COUNT) - load(work.totals, _RANK)
    sigma2 = where(df > 0.0, rss / df, np.nan)
    for a in range(p):
        change, length = load(vectors, _UNKNOWN, a), splat(0.0)
        for k in range(a, p):
            change = fma(cell(rows, a, k), load(vectors, _EFFECT, k), change)
            length = fma(cell(rows, a, k), cell(rows, a, k), length)
        store(change, draws, a, b)
        if scheme.studentized:
            usual = sigma2 * length
            variance = usual if scheme.cov == CLASSICAL else load(vectors, _VARIANCE, a)
            positive = (usual > 0.0) & (variance > ROUNDING_SHARE * usual)
            store(where(positive, change / sqrt(variance), np.nan), draws, p + 2 + a, b)
    if scheme.kind != WILD:
        along = length = whole = splat(0.0)
        for a in range(p):
            ones, model = cell(rows, p, a), load(vectors, _MODEL, a)
            along, length = fma(ones, model, along), fma(ones, ones, length)
            whole = fma(model, model, whole)
        explained = whole - where(length > 0.0, along * along / length, 0.0)
        explained = where(explained > 0.01 * ROUNDING_SHARE * (whole + square), explained, 0.0)
        store(sigma2, draws, p, b)
        store(explained / (explained + rss), draws, p + 1, b)


@helper
def _refit_lanes(
    scheme: Scheme,
    fitted: Fitted,
    errors: Errors,
    others: Ints,
    first: int,
    v: int,
    work: Work,
    draws: Floats,
) -> None:
    rows, factored = scheme.unit_of.size, -1
    _fill_weights(scheme, first, v, work)
    for j in others:
        slot = fitted.slots[j]
        if slot != factored:
            _factor(scheme, fitted.bases, slot, work)
            factored = slot
        _fill_values(scheme, fitted.bases, slot, errors, j, v, work)
        _project(fitted, j, rows, work)
        if scheme.studentized and scheme.cov != CLASSICAL:
            _sum_sandwich(scheme, fitted.bases.vectors[slot], work)
        _save(scheme, work.rows, work, draws[j], first)
        if scheme.kind == JACKKNIFE:  # a cluster that the response lacks is none of its own
            untouched = load(work.totals, _COUNT) == fitted.results.n[j]
            for a in range(draws.shape[1]):
                store(where(untouched, np.nan, load(draws, j, a, first)), draws, j, a, first)


@helper
def _multiply(scheme: Scheme, basis: Floats, errors: Errors, work: Work) -> None:
    """Apply the resamples to the shared basis, so that one product serves every response."""
    p, rows = work.inverse.shape[0], scheme.unit_of.size
    for a in range(p + (scheme.kind == RESIDUAL)):
        panel = work.panels[1]
        for i in range(rows):
            for k in range(0, EXACT_WIDE, LANES):
                value = (
                    load(work.panels, 0, i, k) * basis[a, i] if scheme.kind == WILD else splat(0.0)
                )
                store(value, panel, i, k)
        for i in range(rows if scheme.kind == RESIDUAL else 0):
            entry = basis[a, i] if a < p else 1.0
            for k in range(EXACT_WIDE):
                panel[np.uint64(work.places[np.uint64(i * EXACT_WIDE + k)]), k] += entry
        for group in range(errors.packed.shape[1]):
            out = work.products[a, group * TALL : (group + 1) * TALL]
            multiply(panel, errors.packed[1 * (a == p), group], out)


@helper
def _save_products(
    scheme: Scheme,
    fitted: Fitted,
    errors: Errors,
    first: int,
    work: Work,
    draws: Floats,
) -> None:
    p, rank = work.inverse.shape[0], 0
    for a in range(p):
        rank += fitted.bases.kept[0, a]
        store(0.0, work.vectors, _UNKNOWN, a)
    store(rank, work.totals, _RANK)
    store(scheme.unit_of.size, work.totals, _COUNT)
    for k, j in enumerate(errors.members):
        scale, square = 1.0 / fitted.results.resid_norm[j], 0.0
        for i in range(scheme.unit_of.size if scheme.kind == WILD and scheme.studentized else 0):
            square += errors.packed[1, k // TALL, i, k % TALL]
        for v in range(0, EXACT_WIDE, LANES):
            total = splat(square) if scheme.kind == WILD else load(work.products, p, k, v)
            store(total, work.totals, _SQUARE)
            for a in range(draws.shape[1]):  # where the next response but one will be written
                prefetch(
                    draws.ctypes.data
                    + 8 * (((j + 2) * draws.shape[1] + a) * draws.shape[2] + first + v)
                )
            for a in range(p):
                effect = load(work.products, a, k, v)
                store(effect, work.vectors, _EFFECT, a)
                store(effect + fitted.results.effects[a, j] * scale, work.vectors, _MODEL, a)
            _save(scheme, fitted.bases.rows[0], work, draws[j], first + v)


@kernel
def refit(
    scheme: Scheme,
    fitted: Fitted,
    errors: Errors,
    others: Ints,
    state: Floats,
    start: int,
    stop: int,
    work: Work,
    draws: Floats,
) -> None:
    """Fill ``draws`` (responses, statistics, resamples) from ``start`` to ``stop``, and beyond it
    to a whole panel. ``others`` are the responses that are not packed."""
    rows = scheme.unit_of.size
    for origin in range(start, stop, EXACT_WIDE):
        for first in range(0, EXACT_WIDE, GENERATORS):
            fill_tails(state, work.tails.size * (scheme.kind != JACKKNIFE), work.tails)
            for v in range(0, GENERATORS, LANES):
                b = first + v
                if others.size and origin + b < stop:
                    _refit_lanes(scheme, fitted, errors, others, origin + b, v, work, draws)
                for i in range(rows if errors.members.size else 0):
                    if scheme.kind == WILD:
                        store(_sign(scheme, work.tails, i, v), work.panels, 0, i, b)
                    else:
                        store(_choice(scheme, work.tails, i, v), work.places, i * EXACT_WIDE + b)
        if errors.members.size:
            _multiply(scheme, fitted.bases.vectors[0], errors, work)
            _save_products(scheme, fitted, errors, origin, work, draws)


@kernel
def fill_counts(scheme: Scheme, state: Floats, work: Work, counts: Ints) -> None:
    """How often each row is in each of the pairs resamples that ``refit`` draws from this state."""
    for first in range(0, counts.shape[0], GENERATORS):
        fill_tails(state, work.tails.size, work.tails)
        for v in range(0, GENERATORS, LANES):
            _fill_weights(scheme, 0, v, work)
            for k in range(LANES):
                for i in range(counts.shape[1]):
                    counts[first + v + k, i] = work.weights[i, k]
