"""Sums of squares and Wald statistics for terms, by type, for a whole batch."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..design.recoding import recode
from ..design.terms import Design
from ..kernels import hypothesis, wald
from ..kernels.hypothesis import ADJUSTED, LATER, OWN_CODING, Questions
from ..kernels.jit import Flags, Floats, Ints
from ..kernels.lanes import LANES
from ..runtime.background import interruptibly
from ..runtime.memory import output
from ..runtime.messages import Hint, Message
from ..runtime.tiles import by_cost, map_ranges, map_tiles
from . import deferred
from .rows import Rows
from .stats import Stats, pick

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
            Questions(np.arange(owners.size)[None], owners[None], OWN_CODING),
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
    return _answer(stats, hypothesis.of_contrasts(contrasts), robust, output(1, stats.count))


def overall(stats: Stats, design: Design, robust: bool) -> Sums:
    """What all the columns add to a constant if they span one, else to nothing."""
    p = design.width
    if design.intercept or not stats.factors.kept[:, -1].any():
        return in_order(stats, np.array([int(design.intercept), p]), design.intercept, robust)
    question = Questions(np.array([[p, *range(p)]]), np.array([[ADJUSTED] + [0] * p]), OWN_CODING)
    return _answer(stats, question, robust, output(1, stats.count))


def entering_last(
    positions: Sequence[int], later: Sequence[Sequence[int]], coding: Floats, bounds: Ints
) -> Questions:
    """Ask what each of these terms adds to all the others but its ``later`` ones."""
    owners = np.full((len(positions), bounds[-1]), ADJUSTED)
    for row, (term, others) in enumerate(zip(positions, later, strict=True)):
        for other in others:
            owners[row, bounds[other] : bounds[other + 1]] = LATER
        owners[row, bounds[term] : bounds[term + 1]] = row
    order = np.argsort(np.where(owners == LATER, len(owners), owners), axis=1, kind="stable")
    return Questions(order, np.take_along_axis(owners, order, axis=1), coding)


def _each_last(
    stats: Stats,
    positions: Sequence[int],
    later: Sequence[list[int]],
    robust: bool,
    coding: Floats,
    bounds: Ints,
) -> Sums:
    values = output(len(positions), stats.count)
    df = np.zeros((len(positions), stats.count if stats.factor_of.size else 1), dtype=np.int64)
    for start in range(0, len(positions), _QUESTIONS_A_PASS):
        part = slice(start, start + _QUESTIONS_A_PASS)
        questions = entering_last(positions[part], later[part], coding, bounds)
        df[part] = _answer(stats, questions, robust, values[part]).df
    return Sums(values, df)


def lone_codings(
    stats: Stats, design: Design, rows: Rows | None, kind: int
) -> Iterator[tuple[Ints, tuple[Floats, Ints] | None]]:
    """The responses that lack whole levels, with the coding that their lone fits would have.

    It is None where the test is undefined, as type III is for a response that has lost more rank
    than its levels explain.
    """
    third = kind == 3
    if not (third or (kind == 2 and not design.intercept and _coding_matters(design))):
        return
    lost = np.flatnonzero(np.broadcast_to(stats.rank, stats.count) < stats.estimable.sum())
    if not lost.size:
        return
    factors = [variable for variable in design.variables if variable.is_factor]
    patterns: Iterable[tuple[Ints, dict[str, Flags]]] = [(np.arange(lost.size), {})]
    if rows and factors:
        patterns = rows.take(lost).by_levels_present(rows.categories(factors))
    for members, present in patterns:
        index = lost[members]
        levels = {name: np.flatnonzero(marks).tolist() for name, marks in present.items()}
        columns = design.intercept + sum(
            math.prod(
                len(levels.get(v.name, v.labels)) - skip
                for v, skip in zip(term.variables, term.skips, strict=True)
            )
            for term in design.terms
        )
        rank, n = pick(stats.rank, index), np.broadcast_to(stats.n, stats.count)[index]
        defined = (n > 0) & ((rank == columns) | (not third))
        yield index[~defined], None
        if defined.any() and levels and _coding_matters(design):
            yield index[defined], recode(design, levels, sum_to_zero=third)


def _coding_matters(design: Design) -> bool:
    return any(
        term.factors and (len(term.variables) > 1 or not design.intercept) for term in design.terms
    )


def coding_for(design: Design, kind: int) -> tuple[Floats, Ints]:
    """The columns that a type's tests use, as in `recode`. Type III's factors sum to zero."""
    if kind != 3 or not _coding_matters(design):
        return OWN_CODING, design.bounds
    if (recoded := recode(design, {}, sum_to_zero=True)) is None:
        raise ValueError(
            Message(
                "type III tests are undefined because this model changes with the coding of its "
                "factors. Add the lower-order terms of its interactions, or use ",
                Hint.TYPE_TWO,
                ".",
            )
        )
    return recoded


def _adjusted(
    stats: Stats,
    design: Design,
    rows: Rows | None,
    positions: Sequence[int],
    kind: int,
    robust: bool,
) -> Sums:
    """Type II or III."""
    later = [design.containing(term) if kind == 2 else [] for term in positions]
    values, df = _each_last(stats, positions, later, robust, *coding_for(design, kind))
    for index, recoded in lone_codings(stats, design, rows, kind):
        if recoded is None:
            values[:, index] = np.nan
        else:
            df = df if df.shape == values.shape else df.repeat(stats.count, axis=1)
            values[:, index], df[:, index] = _each_last(
                stats.take(index), positions, later, robust, *recoded
            )
    return Sums(values, df)


def type_two(
    stats: Stats, design: Design, rows: Rows | None, positions: Sequence[int], robust: bool
) -> Sums:
    last = len(design.terms) - 1
    if design.intercept and list(positions) == [last]:  # it is adjusted for all, as in type I
        return in_order(stats, design.bounds[last:], True, robust)
    return _adjusted(stats, design, rows, positions, 2, robust)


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
            Message(
                f"type III tests are undefined because {_why_aliased(stats, design, rows)}. Use ",
                Hint.TYPE_TWO,
                ".",
            )
        )
    return _adjusted(stats, design, rows, range(len(design.terms)), 3, robust)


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
