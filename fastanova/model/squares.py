"""Sums of squares and Wald statistics for terms, by type, for a whole batch."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..design.recoding import recode
from ..design.terms import Design
from ..kernels import hypothesis, wald
from ..kernels.hypothesis import ADJUSTED, LATER, Questions
from ..kernels.jit import Floats, Ints
from ..kernels.lanes import LANES
from ..runtime.background import interruptibly
from ..runtime.memory import output
from ..runtime.tiles import by_cost, map_ranges, map_tiles
from . import deferred
from .rows import Rows
from .stats import Stats

_OWN_CODING = np.zeros((0, 0))
_QUESTIONS_A_PASS = 16
_TYPES: dict[object, int] = {1: 1, 2: 2, 3: 3, "I": 1, "II": 2, "III": 3}


class Sums(NamedTuple):
    """``values`` (terms, m) are sums of squares over ``Stats.unit`` squared, or robust Wald
    statistics. ``df`` is (terms, m or 1)."""

    values: Floats
    df: Ints


def _answer(stats: Stats, questions: Questions, robust: bool, values: Floats) -> Sums:
    """Fill ``values``, a row for each of the questions' terms."""
    terms, fits = len(values), stats.fits(robust)
    p, m, size = len(stats.effects), stats.count, questions.order.shape[1]
    most = int(np.count_nonzero(questions.owners != ADJUSTED))
    rows = hypothesis.new_rows(p, most)
    own = hypothesis.new_work(p, size)
    count = interruptibly(
        lambda: hypothesis.question_rows(stats.factors, 0, questions, own, rows),
        0.5 * p * p * (most if stats.estimable.all() else questions.order.size),
    )
    rows = rows._replace(owners=rows.owners[:count])
    own_ranks = np.zeros((terms, m if stats.factor_of.size else 0), dtype=np.int32)
    map_tiles(
        lambda start, stop, work: wald.answer(
            fits, questions, rows, robust, start, stop, work, values, own_ranks
        ),
        by_cost(m, 10 + p + 2 * count * stats.cost_of_a_row, LANES),
        lambda: wald.new_work(fits, most, terms, size),
    )
    if robust and stats.deferred and (left := deferred.answer(stats, rows, values)).size:
        refit = deferred.refit(stats, left)
        values[:, left] = _answer(refit, questions, True, output(terms, left.size)).values
    df = np.bincount(rows.owners[rows.owners >= 0], minlength=terms)[:, None]
    return Sums(
        values, np.where(stats.factor_of > 0, own_ranks, df) if stats.factor_of.size else df
    )


def in_order(stats: Stats, bounds: Ints, intercept: bool, robust: bool) -> Sums:
    """What each range of columns adds to the columns before it."""
    terms = bounds.size - 1
    values = output(terms, stats.count)
    if robust or not (intercept or not stats.factors.kept[:, -1].any()):
        owners = np.repeat(np.array([ADJUSTED, *range(terms)]), np.diff(bounds, prepend=0))
        return _answer(
            stats,
            Questions(np.arange(owners.size)[None], owners[None], _OWN_CODING),
            robust,
            values,
        )
    map_ranges(
        lambda start, stop: wald.sum_effects(
            stats.effects, stats.unit, bounds, start, stop, values
        ),
        by_cost(stats.count, 0.5 + len(stats.effects) * 0.7, LANES),
    )
    ranks = np.zeros((len(stats.effects) + 1, len(stats.factors.kept)), dtype=np.int64)
    np.cumsum(stats.factors.kept.T[:-1], axis=0, out=ranks[1:])
    return Sums(values, stats.per_factor(ranks[bounds[1:]] - ranks[bounds[:-1]]))


def of_hypothesis(stats: Stats, contrasts: Floats, robust: bool) -> Sums:
    """``contrasts`` are independent, and end with their values. NaN if they are not estimable."""
    owners = np.zeros((1, len(contrasts)), dtype=np.int64)
    return _answer(
        stats, Questions(owners, owners, _OWN_CODING, contrasts), robust, output(1, stats.count)
    )


def overall(stats: Stats, design: Design, robust: bool) -> Sums:
    """What all the columns add to a constant if they span one, else to nothing."""
    p = design.width
    if design.intercept or not stats.factors.kept[:, -1].any():
        return in_order(stats, np.array([int(design.intercept), p]), design.intercept, robust)
    question = Questions(np.array([[p, *range(p)]]), np.array([[ADJUSTED] + [0] * p]), _OWN_CODING)
    return _answer(stats, question, robust, output(1, stats.count))


def _each_last(
    stats: Stats,
    positions: Sequence[int],
    later: Sequence[list[int]],
    robust: bool,
    coding: Floats,
    bounds: Ints,
) -> Sums:
    """What each of these terms adds to all the others but its ``later`` ones."""
    values = output(len(positions), stats.count)
    df = np.zeros((len(positions), stats.count if stats.factor_of.size else 1), dtype=np.int64)
    for start in range(0, len(positions), _QUESTIONS_A_PASS):
        part = slice(start, start + _QUESTIONS_A_PASS)
        owners = np.full((len(positions[part]), bounds[-1]), ADJUSTED)
        for row, (term, others) in enumerate(zip(positions[part], later[part], strict=True)):
            for other in others:
                owners[row, bounds[other] : bounds[other + 1]] = LATER
            owners[row, bounds[term] : bounds[term + 1]] = row
        order = np.argsort(np.where(owners == LATER, len(owners), owners), axis=1, kind="stable")
        questions = Questions(order, np.take_along_axis(owners, order, axis=1), coding)
        df[part] = _answer(stats, questions, robust, values[part]).df
    return Sums(values, df)


def _mend_lost_levels(
    sums: Sums,
    stats: Stats,
    design: Design,
    rows: Rows | None,
    positions: Sequence[int],
    later: Sequence[list[int]],
    robust: bool,
    third: bool,
) -> Sums:
    """Give responses that lack whole levels the coding that their lone fits would have.

    Type III is undefined for those that have lost more rank than their levels explain.
    """
    lost = np.flatnonzero(np.broadcast_to(stats.rank, stats.count) < stats.estimable.sum())
    if not lost.size:
        return sums
    values, df = sums.values, np.broadcast_to(sums.df, sums.values.shape).copy()
    factors = [variable for variable in design.variables if variable.is_factor and rows]
    short = stats.take(lost)
    present = rows.take(lost).levels_present(factors) if rows else []
    counts = {
        factor.name: marks.sum(axis=1) for factor, marks in zip(factors, present, strict=True)
    }
    expected = np.full(lost.size, int(design.intercept))
    for term in design.terms:
        sizes = [
            counts.get(v.name, len(v.labels)) - skip
            for v, skip in zip(term.variables, term.skips, strict=True)
        ]
        expected += np.prod(np.broadcast_arrays(*sizes), axis=0)
    defined = expected == short.rank if third else short.n > np.zeros(lost.size)
    values[:, lost[~defined]] = np.nan
    if not (factors and _coding_matters(design)):
        return Sums(values, df)
    patterns, members = np.unique(np.hstack(present)[defined], axis=0, return_inverse=True)
    edges = np.cumsum([len(factor.labels) for factor in factors])[:-1]
    for k, pattern in enumerate(patterns):
        index = lost[defined][members.ravel() == k]
        levels = {
            f.name: np.flatnonzero(marks).tolist()
            for f, marks in zip(factors, np.split(pattern, edges), strict=True)
        }
        recoded = recode(design, levels, sum_to_zero=third)
        if recoded is None:
            values[:, index] = np.nan
        else:
            values[:, index], df[:, index] = _each_last(
                stats.take(index), positions, later, robust, *recoded
            )
    return Sums(values, df)


def _coding_matters(design: Design) -> bool:
    return any(
        term.factors and (len(term.variables) > 1 or not design.intercept) for term in design.terms
    )


def type_two(
    stats: Stats, design: Design, rows: Rows | None, positions: Sequence[int], robust: bool
) -> Sums:
    later = [design.containing(term) for term in positions]
    last = len(design.terms) - 1
    if design.intercept and list(positions) == [last]:  # it is adjusted for all, as in type I
        return in_order(stats, design.bounds[last:], True, robust)
    sums = _each_last(stats, positions, later, robust, _OWN_CODING, design.bounds)
    if design.intercept or not _coding_matters(design):
        return sums
    return _mend_lost_levels(sums, stats, design, rows, positions, later, robust, third=False)


def _why_aliased(stats: Stats, design: Design, rows: Rows | None) -> str:
    for term in design.terms if rows else ():
        assert rows is not None
        codes = [rows.sample.codes[factor.name] for factor in term.factors]
        if len(codes) > 1:
            used = np.broadcast_to(rows.sample.row_weights[: codes[0].size] > 0, codes[0].shape)
            seen = set(map(tuple, np.unique(np.array(codes)[:, used], axis=1).T.tolist()))
            cells = itertools.product(*(range(len(factor.labels)) for factor in term.factors))
            if empty := next((cell for cell in cells if cell not in seen), None):
                parts = (
                    f"{f.name}={f.labels[level]}"
                    for f, level in zip(term.factors, empty, strict=True)
                )
                return f"the cell ({', '.join(parts)}) is empty"
    names = [
        name for name, kept in zip(design.coef_names, stats.estimable, strict=True) if not kept
    ]
    return f"the design is aliased: {', '.join(names[:5])} cannot be estimated"


def _type_three(stats: Stats, design: Design, rows: Rows | None, robust: bool) -> Sums:
    """Each term after all the others, with factors coded to sum to zero."""
    if not stats.estimable.all():
        raise ValueError(
            f"type III tests are undefined because {_why_aliased(stats, design, rows)}. Use type=2."
        )
    recoded = (
        recode(design, {}, sum_to_zero=True)
        if _coding_matters(design)
        else (_OWN_CODING, design.bounds)
    )
    if recoded is None:
        raise ValueError(
            "type III tests are undefined because this model changes with the coding of its "
            "factors. "
            "Add the lower-order terms of its interactions, or use type=2."
        )
    positions = range(len(design.terms))
    later: list[list[int]] = [[] for _ in positions]
    sums = _each_last(stats, positions, later, robust, *recoded)
    return _mend_lost_levels(sums, stats, design, rows, positions, later, robust, third=True)


def of_type(kind: int | str) -> int:
    if not isinstance(kind, int | str | np.integer) or kind not in _TYPES:
        raise ValueError(f"type must be 1, 2 or 3, not {kind!r}")
    return _TYPES[kind]


def every_term(stats: Stats, design: Design, rows: Rows | None, kind: int, robust: bool) -> Sums:
    if kind == 1:
        return in_order(stats, design.bounds, design.intercept, robust)
    if kind == 2:
        return type_two(stats, design, rows, range(len(design.terms)), robust)
    return _type_three(stats, design, rows, robust)
