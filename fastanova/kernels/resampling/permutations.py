"""Count how often rearranged residuals beat each response's statistic, and the largest does.

The statistic is a ``share``: the term's sum of squares over itself plus the residual one.
Responses come from the least significant to the most, so that each arrangement's running
maximum is the step-down one of Westfall and Young (1993). Maxima are of minus log p, which
compares across df. Rough products settle most comparisons, and float64 the others.
"""

import math
from typing import NamedTuple

import numpy as np

from fastanova.kernels.fit.results import CLASSICAL
from fastanova.kernels.linalg.gram import add_gram, combine, plus_columns, reset
from fastanova.kernels.linalg.sandwich import inflation, wald_statistic
from fastanova.kernels.linalg.tolerances import EPSILON, ROUNDING_SHARE
from fastanova.kernels.linalg.vectors import add_scaled, inner, scale
from fastanova.kernels.resampling.arrangements import Arrangements, arrange
from fastanova.kernels.rows.orthonormal_fits import Fitted
from fastanova.kernels.simd.arrays import Flags, Floats, Ints, Slots, padded, scratch
from fastanova.kernels.simd.bits import bit_count, trailing_zeros
from fastanova.kernels.simd.compiling import helper, inlined, kernel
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
from fastanova.kernels.simd.products import (
    ROUGH_WIDE,
    TALL,
    Rough,
    new_rough,
    rough_products,
    round_vector,
)
from fastanova.kernels.special.tails import equivalent_ratio, log_tail

# Rounding the inputs moves a root share by at most their level, and usually by that over root n.
_ROUNDINGS = 8.0
_LEAST_TOLERANCE, _LEAST_ROBUST_TOLERANCE = 1e-13, 1e-10


class TestedColumns(NamedTuple):
    """Columns ``first:last`` are tested, after those before them. The first ``skipped`` are the
    same under every arrangement. No response has fewer df than ``least_df``, or more residual
    df than ``most_df``. ``error`` is that of rough products, and 0 where they are not used."""

    first: int
    last: int
    columns: int
    skipped: int
    cov: int
    least_df: int
    most_df: int
    error: float


class Observed(NamedTuple):
    """``reduce_residuals`` lowers each share to the least that ties with it, and fills the
    ``tolerances`` of its root, and its ``strengths``."""

    shares: Floats
    df: Ints
    df_resid: Ints
    tolerances: Floats
    strengths: Floats
    rough: Rough


class Work(NamedTuple):
    """``counts`` has each response's own, then its step-down ones."""

    counts: Ints
    arrangements: Slots
    tails: Floats
    left: Ints
    gaps: Ints
    chosen: Ints
    every_row: Ints
    vector: Floats
    inflations: Floats
    values: Floats
    effects: Floats
    meat: Floats
    rough: Rough
    products: Floats
    maxima: Floats


def new_work(fitted: Fitted, question: TestedColumns, rows: int, width: int) -> Work:
    p, room = fitted.bases.kept.shape[1], fitted.residuals.shape[1]
    robust = padded(question.last - question.first, 4) * (question.cov != CLASSICAL)
    return Work(
        scratch(2, fitted.slots.size, dtype=np.int64),
        scratch(width, rows, dtype=np.int32),
        scratch(padded(rows, 8)),
        scratch(rows, dtype=np.int64),
        scratch(rows, dtype=np.int64),
        scratch(LANES, dtype=np.int64),
        np.arange(rows),
        scratch(room),
        scratch(room),
        scratch(padded(rows, 4), LANES),
        scratch(p + 4, LANES),
        scratch(3, robust, robust, LANES),
        new_rough(p * ROUGH_WIDE * (question.error > 0), rows, ROUGH_WIDE),
        scratch(4, TALL, ROUGH_WIDE),
        scratch(2, ROUGH_WIDE),
    )


@inlined
def _strength(share: float, df: int, df_resid: int) -> float:
    return -log_tail(share / (1.0 - share), 1.0 * df, 1.0 * df_resid)


@kernel
def reduce_residuals(
    fitted: Fitted,
    question: TestedColumns,
    shifts: Floats,
    rows: int,
    start: int,
    stop: int,
    out: Observed,
) -> None:
    """Turn residuals into the null model's, of unit length.

    That model lacks only the tested directions. A real later term left in the residuals would
    make all the responses' rearranged statistics alike, and their maximum too small. Tested effect
    k goes back along its own vector or, with ``shifts``, along ``shifts[slot, k] @ vectors``.
    """
    bases, results, p = fitted.bases, fitted.results, fitted.bases.kept.shape[1]
    least = _LEAST_TOLERANCE if question.cov == CLASSICAL else _LEAST_ROBUST_TOLERANCE
    for j in range(start, stop):
        slot, values = fitted.slots[j], fitted.residuals[j]
        for a in range(p):
            total = 0.0
            for b in range(question.first, question.last):
                share = shifts[slot, b - question.first, a] if shifts.size else 1.0 * (a == b)
                total += share * (results.effects[b, j] + results.mean[j] * bases.rows[slot, p, b])
            if total != 0.0:
                add_scaled(values, total / results.resid_norm[j], bases.vectors[slot, a], rows)
        inverse = 1.0 / sqrt(inner(values, values, rows))
        scale(values, inverse, rows)
        rounding = fitted.levels[j] * inverse + EPSILON * bases.offsets[slot]
        out.tolerances[j] = least + rounding * min(2.0, _ROUNDINGS / math.sqrt(results.n[j]))
        out.shares[j] = max(sqrt(out.shares[j]) - out.tolerances[j], 0.0) ** 2
        out.strengths[j] = _strength(out.shares[j], out.df[j], out.df_resid[j])
        if slot == 0 and question.error > 0.0:
            round_vector(values, out.rough, j)


@inlined
def _permute(
    source: Floats, roots: Floats, gaps: Ints, order: Slots, values: Floats, k: int
) -> None:
    """Rearrange residuals, which are 0 in the ``gaps``, into lane k.

    One that is sent to a gap goes on where that row's would. So most go where other responses'
    do, and their dependence is kept.
    """
    for i in range(order.size):
        values[np.uint64(order[i]), k] = source[i]
    for gap in gaps:
        value, row = values[gap, k], np.uint64(order[gap])
        if value != 0.0:
            while roots[row] == 0.0:
                row = np.uint64(order[row])
            values[row, k] = value


@helper
def _project(basis: Floats, p: int, rows: int, values: Floats, effects: Floats) -> None:
    zero = splat(0.0)
    for a in range(0, p, 4):
        even = odd = (zero, zero, zero, zero)
        for i in range(0, rows, 2):
            even = plus_columns(even, load(values, i), basis, a, i)
            odd = plus_columns(odd, load(values, i + 1), basis, a, i + 1)
        for k in range(4):
            store(even[k] + odd[k], effects, a + k)


@helper
def _fill_meat(
    basis: Floats,
    first: int,
    last: int,
    p: int,
    inflations: Floats,
    values: Floats,
    effects: Floats,
    every_row: Ints,
    meat: Floats,
) -> None:
    """The sandwich of the effects ``first:last``."""
    for i in range(0, every_row.size, 4):
        for k, fitted in enumerate(combine(basis, i, effects, p)):
            residual = load(values, i + k) - fitted
            store(residual * residual * inflations[np.uint64(i + k)], values, i + k)
    reset(meat, 0.0)
    add_gram(basis[first:], last - first, 0, every_row, every_row.size, values, meat)


@helper
def _wald(work: Work, effects: Floats, kept: Flags, n: int) -> Lanes:
    """The tested effects' statistic under the sandwich ``work.meat``. NaN if it is singular."""
    meat, inverse, sizes = work.meat[0], work.meat[1], work.meat[2, 0]
    for a in range(kept.size):
        store(1.0 / n, sizes, a)  # an effect's variance where all the residuals are alike
        if not kept[a]:
            store(1.0, meat, a, a)
    wald, growth = wald_statistic(meat, effects, kept.size, sizes, inverse)
    return where(growth * ROUNDING_SHARE < 1.0, wald, np.nan)


@inlined
def _shares(fitted: Fitted, question: TestedColumns, j: int, df_resid: int, work: Work) -> Lanes:
    """Of the rearranged residuals in ``work.values``."""
    slot, effects, rows = fitted.slots[j], work.effects, work.every_row.size
    basis, kept, first = fitted.bases.vectors[slot], fitted.bases.kept[slot], question.first
    _project(
        basis[question.skipped :],
        kept.size - question.skipped,
        rows,
        work.values,
        effects[question.skipped :],
    )
    tested, left = splat(0.0), splat(1.0)
    for a in range(question.skipped, kept.size):
        if first <= a < question.last:
            tested = fma(load(effects, a), load(effects, a), tested)
        else:
            left = fma(-load(effects, a), load(effects, a), left)
    if question.cov != CLASSICAL:
        _fill_meat(
            basis,
            first,
            question.last,
            kept.size,
            work.inflations,
            work.values,
            effects,
            work.every_row,
            work.meat[0],
        )
        wald = _wald(work, effects[first:], kept[first : question.last], fitted.results.n[j])
        return where(left > ROUNDING_SHARE, wald / (wald + df_resid), np.nan)
    return where(left > ROUNDING_SHARE, min(tested / left, 1.0), np.nan)


@inlined
def _fill_inflations(fitted: Fitted, cov: int, j: int, df_resid: int, out: Floats) -> None:
    slot, n = fitted.slots[j], fitted.results.n[j]
    for i in range(0, out.size, LANES):
        factor = inflation(
            cov, load(fitted.bases.one_minus_leverage, slot, i), splat(n), n - df_resid
        )
        store(where(load(fitted.bases.roots, slot, i) > 0.0, factor, 0.0), out, i)


@helper
def _round_bases(
    fitted: Fitted, question: TestedColumns, flips: bool, count: int, work: Work
) -> None:
    values = work.vector
    for a in range(question.skipped, question.columns):
        vector = fitted.bases.vectors[0, a]
        for b in range(count):
            order = work.arrangements[b]
            for i in range(order.size):
                values[i] = vector[i] * order[i] if flips else vector[np.uint64(order[i])]
            round_vector(values, work.rough, a * ROUGH_WIDE + b)


@inlined
def _multiply(question: TestedColumns, rough: Rough, group: int, work: Work) -> None:
    """Leave in the first two ``products`` the squares of the tested effects and of the others."""
    out = work.products
    for t in range(TALL):
        for k in range(0, ROUGH_WIDE, LANES):
            store(0.0, out, 0, t, k)
            store(0.0, out, 1, t, k)
    for a in range(question.skipped, question.columns):
        rough_products(work.rough, a, rough, group, out[3], out[2])
        sums = out[0 if question.first <= a < question.last else 1]
        for t in range(TALL):
            for k in range(0, ROUGH_WIDE, LANES):
                effect = load(out, 2, t, k)
                store(fma(effect, effect, load(sums, t, k)), sums, t, k)


@inlined
def _decide(
    question: TestedColumns, t: int, share: float, tolerance: float, work: Work
) -> tuple[int, int]:
    """Bits for the arrangements that surely reach ``share``, and for those that need float64."""
    own = question.error * math.sqrt(question.last - question.first) + tolerance
    rest = question.error * math.sqrt(question.columns)
    reached = unsure = 0
    for k in range(0, ROUGH_WIDE, LANES):
        # The root of a square s moves by at most e, so s by 2 e root(s) + e².
        tested, left = load(work.products, 0, t, k), 1.0 - load(work.products, 1, t, k)
        slack = fma(2.0 * own, sqrt(tested), own * own)
        least_left, most_left = left - rest * (2.0 + rest), left + rest * (2.0 + rest)
        high = tested + slack
        above = tested - slack > share * most_left
        sure = (above | (high < share * least_left)) & (high < load(work.maxima, 1, k) * least_left)
        reached |= set_bits(above & sure) << k
        unsure |= set_bits(~sure) << k
    return reached, unsure


@helper
def _raise_maximum(
    question: TestedColumns, share: float, df: int, df_resid: int, b: int, maxima: Floats
) -> None:
    """``maxima`` has the greatest strength, then a share below which no response can beat it."""
    strength = _strength(share, df, df_resid)
    if strength > maxima[0, b]:
        maxima[0, b] = strength
        if share < 1.0:
            floor = maxima[1, b] / (1.0 - maxima[1, b])
            reference = question.least_df, question.most_df
            ratio = equivalent_ratio(share / (1.0 - share), df, df_resid, *reference, floor)
            share = ratio / (1.0 + ratio)
        maxima[1, b] = share


@kernel
def count_exceedances(
    fitted: Fitted,
    question: TestedColumns,
    observed: Observed,
    plan: Arrangements,
    state: Floats,
    skipped: int,
    start: int,
    stop: int,
    maxima: Floats,
    work: Work,
    shares: Floats,
) -> None:
    """Count over arrangements ``start:stop`` after some ``skipped``, and carry on their ``maxima``.

    An undefined statistic counts as a tie, and is left out of the maxima. ``shares``, unless
    empty, gets the one response's.
    """
    responses, (width, rows) = fitted.slots.size, work.arrangements.shape
    for origin in range(start, stop, width):
        count = min(width, stop - origin)
        every = (1 << count - 1) * 2 - 1
        for b in range(count):
            arrange(plan, skipped + origin + b, state, work.tails, work.left, work.arrangements[b])
            work.maxima[0, b], work.maxima[1, b] = maxima[0, origin + b], maxima[1, origin + b]
        if question.error > 0.0:
            _round_bases(fitted, question, plan.flips, count, work)
        multiplied = -1
        for j in range(responses):
            reached, unsure, tolerance = 0, every, observed.tolerances[j]
            slot = fitted.slots[j]
            if question.error > 0.0 and slot == 0:
                if multiplied != j // TALL:
                    multiplied = j // TALL
                    _multiply(question, observed.rough, multiplied, work)
                reached, unsure = _decide(question, j % TALL, observed.shares[j], tolerance, work)
            own, unsure = bit_count(reached & every), unsure & every
            df, df_resid = observed.df[j], observed.df_resid[j]
            source, roots, lacking = fitted.residuals[j], fitted.bases.roots[slot], 0
            for i in range(rows if slot > 0 else 0):
                work.gaps[lacking] = i
                lacking += roots[i] == 0.0
            if question.cov != CLASSICAL:
                _fill_inflations(fitted, question.cov, j, df_resid, work.inflations)
            while unsure:
                taken = 0
                while unsure and taken < LANES:
                    b = work.chosen[taken] = trailing_zeros(unsure)
                    if plan.flips:
                        for i in range(rows):
                            work.values[i, taken] = source[i] * work.arrangements[b, i]
                    else:
                        _permute(
                            source,
                            roots,
                            work.gaps[:lacking],
                            work.arrangements[b],
                            work.values,
                            taken,
                        )
                    unsure, taken = unsure & (unsure - 1), taken + 1
                found = _shares(fitted, question, j, df_resid, work)
                own += bit_count(set_bits(~(found < observed.shares[j])) & (1 << taken) - 1)
                raised = min((sqrt(found) + tolerance) * (sqrt(found) + tolerance), 1.0)
                for k in range(taken):
                    b = work.chosen[k]
                    if shares.size:
                        shares[origin + b] = lane(found, k)
                    if lane(raised, k) > work.maxima[1, b]:
                        _raise_maximum(question, lane(raised, k), df, df_resid, b, work.maxima)
            beaten = 0
            for k in range(0, ROUGH_WIDE, LANES):
                beaten |= set_bits(load(work.maxima, 0, k) >= observed.strengths[j]) << k
            work.counts[0, j] += own
            work.counts[1, j] += bit_count(beaten & every)
        for b in range(count):
            maxima[0, origin + b], maxima[1, origin + b] = work.maxima[0, b], work.maxima[1, b]
