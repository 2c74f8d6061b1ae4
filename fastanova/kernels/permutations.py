"""Count how often rearranged residuals beat each response's statistic, and the largest does.

The statistic is a ``share``: the term's sum of squares over itself plus the residual one.
Responses come from the least significant to the most, so that each arrangement's running
maximum is the step-down one of Westfall and Young (1993). Maxima are of minus log p, which
compares across df. Rough products settle most comparisons, and float64 the others.
"""

import math
from typing import NamedTuple

import numpy as np

from .arrangements import Arrangements, arrange
from .bases import Fitted
from .directions import add_scaled, inner, scale
from .jit import Floats, Ints, Slots, helper, inlined, kernel, padded, scratch
from .lanes import LANES, bit_count, fma, load, set_bits, splat, sqrt, store, trailing_zeros, where
from .precise import inflation
from .products import ROUGH_WIDE, TALL, Rough, new_rough, rough_products, round_vector
from .results import CLASSICAL
from .tails import equivalent_ratio, log_tail
from .triangle import EPSILON

_ONLY_ROUNDING = 1e-13
_ROUNDINGS = 8.0  # a tie may differ by this many times what rounding the inputs can do
_LEAST_TOLERANCE, _LEAST_ROBUST_TOLERANCE = 1e-13, 1e-10


class Question(NamedTuple):
    """Columns ``first:last`` are tested, after those before them. The first ``skipped`` are the
    same under every arrangement. No response has fewer df than ``least_df``, or more residual
    df than ``most_df``. ``error`` is that of rough products, and 0 where they are not used."""

    first: int
    last: int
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
    vectors: Floats
    effects: Floats
    meat: Floats
    rough: Rough
    products: Floats
    maxima: Floats


def new_work(fitted: Fitted, question: Question, rows: int, width: int) -> Work:
    p, room = fitted.bases.kept.shape[1], fitted.residuals.shape[1]
    robust = p * (question.cov != CLASSICAL)
    return Work(
        scratch(2, fitted.slots.size, dtype=np.int64),
        scratch(width, rows, dtype=np.int32),
        scratch(padded(rows, 8)),
        scratch(rows, dtype=np.int64),
        scratch(2, room),
        scratch(p),
        scratch(robust, robust),
        new_rough(p * ROUGH_WIDE * (question.error > 0), rows, ROUGH_WIDE),
        scratch(4, TALL, ROUGH_WIDE),
        scratch(2, ROUGH_WIDE),
    )


@inlined
def _strength(share: float, df: int, df_resid: int) -> float:
    return -log_tail(share / (1.0 - share), 1.0 * df, 1.0 * df_resid)


@kernel
def reduce_residuals(
    fitted: Fitted, question: Question, rows: int, start: int, stop: int, out: Observed
) -> None:
    """Turn residuals into the reduced model's, of unit length."""
    bases, results, p = fitted.bases, fitted.results, fitted.bases.kept.shape[1]
    least = _LEAST_TOLERANCE if question.cov == CLASSICAL else _LEAST_ROBUST_TOLERANCE
    for j in range(start, stop):
        slot, values = fitted.slots[j], fitted.residuals[j]
        for a in range(question.first, p):
            effect = results.effects[a, j] + results.mean[j] * bases.rows[slot, p, a]
            add_scaled(values, effect / results.unit[j], bases.vectors[slot, a], rows)
        inverse = 1.0 / sqrt(inner(values, values, rows))
        scale(values, inverse, rows)
        rounding = fitted.levels[j] * inverse + EPSILON * bases.offsets[slot]
        out.tolerances[j] = least + _ROUNDINGS * rounding
        out.shares[j] = max(sqrt(out.shares[j]) - out.tolerances[j], 0.0) ** 2
        out.strengths[j] = _strength(out.shares[j], out.df[j], out.df_resid[j])
        if slot == 0 and question.error > 0.0:
            round_vector(values, out.rough, j)


@helper
def _robust_share(fitted: Fitted, question: Question, j: int, df_resid: int, work: Work) -> float:
    """Whiten the later effects and then the tested ones by the root of their sandwich."""
    slot, n = fitted.slots[j], fitted.results.n[j]
    vectors, kept, rows = fitted.bases.vectors[slot], fitted.bases.kept[slot], work.left.size
    values, weighted, effects, meat = work.vectors[0], work.vectors[1], work.effects, work.meat
    for a in range(question.skipped, kept.size):
        add_scaled(values, -effects[a], vectors[a], rows)
    for i in range(0, rows, LANES):
        factor = inflation(question.cov, load(fitted.bases.slack, slot, i), splat(n), n - df_resid)
        square = load(values, i) * load(values, i) * factor
        store(where(load(fitted.bases.roots, slot, i) > 0.0, square, 0.0), values, i)
    wald = 0.0
    for a in range(kept.size - 1, question.first - 1, -1):
        for i in range(0, rows, LANES):
            store(load(values, i) * load(vectors, a, i), weighted, i)
        for b in range(kept.size - 1, a - 1, -1):
            entry = inner(weighted, vectors[b], rows)
            for k in range(b + 1, kept.size):
                entry -= meat[a, k] * meat[b, k]
            if b > a:
                meat[a, b] = entry / meat[b, b]
                effects[a] -= meat[a, b] * effects[b]
            elif entry * n > _ONLY_ROUNDING or not kept[a]:
                meat[a, a] = sqrt(entry) if kept[a] else 1.0
            else:
                return np.nan
        effects[a] /= meat[a, a]
        wald += effects[a] * effects[a] if a < question.last else 0.0
    return wald / (wald + df_resid)


@helper
def _share(
    fitted: Fitted, question: Question, flips: bool, j: int, df_resid: int, order: Slots, work: Work
) -> float:
    slot, source, values = fitted.slots[j], fitted.residuals[j], work.vectors[0]
    if flips:
        for i in range(order.size):
            values[i] = source[i] * order[i]
    elif slot == 0:
        for i in range(order.size):
            values[np.uint64(order[i])] = source[i]
    else:
        # A residual sent to a row that the response lacks goes on where that row's would. So most
        # go where other responses' do, and their dependence is kept.
        roots = fitted.bases.roots[slot]
        for i in range(order.size):
            if roots[i] > 0.0:
                row = np.uint64(order[i])
                while roots[row] == 0.0:
                    row = np.uint64(order[row])
                values[row] = source[i]
    tested = others = 0.0
    for a in range(question.skipped, work.effects.size):
        effect = work.effects[a] = inner(values, fitted.bases.vectors[slot, a], order.size)
        if question.first <= a < question.last:
            tested += effect * effect
        else:
            others += effect * effect
    if not 1.0 - others > _ONLY_ROUNDING:
        return np.nan
    if question.cov == CLASSICAL:
        return min(tested / (1.0 - others), 1.0)
    return _robust_share(fitted, question, j, df_resid, work)


@helper
def _round_bases(fitted: Fitted, question: Question, flips: bool, count: int, work: Work) -> None:
    values = work.vectors[0]
    for a in range(question.skipped, work.effects.size):
        vector = fitted.bases.vectors[0, a]
        for b in range(count):
            order = work.arrangements[b]
            for i in range(order.size):
                values[i] = vector[i] * order[i] if flips else vector[np.uint64(order[i])]
            round_vector(values, work.rough, a * ROUGH_WIDE + b)


@helper
def _multiply(question: Question, rough: Rough, group: int, work: Work) -> None:
    """Leave in the first two ``products`` the squares of the tested effects and of the others."""
    out = work.products
    for t in range(TALL):
        for k in range(0, ROUGH_WIDE, LANES):
            store(0.0, out, 0, t, k)
            store(0.0, out, 1, t, k)
    for a in range(question.skipped, work.effects.size):
        rough_products(work.rough, a, rough, group, out[3], out[2])
        sums = out[0 if question.first <= a < question.last else 1]
        for t in range(TALL):
            for k in range(0, ROUGH_WIDE, LANES):
                effect = load(out, 2, t, k)
                store(fma(effect, effect, load(sums, t, k)), sums, t, k)


@inlined
def _decide(
    question: Question, t: int, share: float, tolerance: float, work: Work
) -> tuple[int, int]:
    """Bits for the arrangements that surely reach ``share``, and for those that need float64."""
    own = question.error * math.sqrt(question.last - question.first) + tolerance
    rest = question.error * math.sqrt(work.effects.size)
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
    question: Question, share: float, df: int, df_resid: int, b: int, work: Work
) -> None:
    """``maxima`` has the greatest strength, then a share below which no response can beat it."""
    strength = _strength(share, df, df_resid)
    if strength > work.maxima[0, b]:
        work.maxima[0, b] = strength
        if share < 1.0:
            floor = work.maxima[1, b] / (1.0 - work.maxima[1, b])
            reference = question.least_df, question.most_df
            ratio = equivalent_ratio(share / (1.0 - share), df, df_resid, *reference, floor)
            share = ratio / (1.0 + ratio)
        work.maxima[1, b] = share


@kernel
def count_exceedances(
    fitted: Fitted,
    question: Question,
    observed: Observed,
    plan: Arrangements,
    state: Floats,
    start: int,
    stop: int,
    maxima: Floats,
    work: Work,
    shares: Floats,
) -> None:
    """Count over arrangements ``start:stop``, and carry on their ``maxima`` (2, arrangements).

    An undefined statistic counts as a tie, and is left out of the maxima. ``shares``, unless
    empty, gets the one response's.
    """
    responses, width = fitted.slots.size, work.arrangements.shape[0]
    for origin in range(start, stop, width):
        count = min(width, stop - origin)
        every = (1 << count - 1) * 2 - 1
        for b in range(count):
            arrange(plan, origin + b, state, work.tails, work.left, work.arrangements[b])
            work.maxima[0, b], work.maxima[1, b] = maxima[0, origin + b], maxima[1, origin + b]
        if question.error > 0.0:
            _round_bases(fitted, question, plan.flips, count, work)
        multiplied = -1
        for j in range(responses):
            reached, unsure, tolerance = 0, every, observed.tolerances[j]
            if question.error > 0.0 and fitted.slots[j] == 0:
                if multiplied != j // TALL:
                    multiplied = j // TALL
                    _multiply(question, observed.rough, multiplied, work)
                reached, unsure = _decide(question, j % TALL, observed.shares[j], tolerance, work)
            own, unsure = bit_count(reached & every), unsure & every
            df, df_resid = observed.df[j], observed.df_resid[j]
            while unsure:
                b, unsure = trailing_zeros(unsure), unsure & (unsure - 1)
                share = _share(
                    fitted, question, plan.flips, j, df_resid, work.arrangements[b], work
                )
                own += not share < observed.shares[j]
                if shares.size:
                    shares[origin + b] = share
                raised = (sqrt(share) + tolerance) ** 2
                if raised > work.maxima[1, b]:
                    _raise_maximum(question, min(raised, 1.0), df, df_resid, b, work)
            beaten = 0
            for k in range(0, ROUGH_WIDE, LANES):
                beaten |= set_bits(load(work.maxima, 0, k) >= observed.strengths[j]) << k
            work.counts[0, j] += own
            work.counts[1, j] += bit_count(beaten & every)
        for b in range(count):
            maxima[0, origin + b], maxima[1, origin + b] = work.maxima[0, b], work.maxima[1, b]
