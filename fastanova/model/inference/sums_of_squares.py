"""Sums of squares and Wald statistics for terms, by type, for a whole batch."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastanova.design.formula.recoding import recode
from fastanova.design.formula.terms import Design
from fastanova.kernels.inference import hypothesis, wald
from fastanova.kernels.inference.hypothesis import ADJUSTED, LATER, OWN_CODING, Hypotheses
from fastanova.kernels.simd.arrays import Flags, Floats, Ints
from fastanova.kernels.simd.lanes import LANES
from fastanova.model.fitting.rows import Rows
from fastanova.model.fitting.stats import Stats
from fastanova.model.fitting.storage import pick
from fastanova.model.inference.covariance import (
    CLASSICAL_COVARIANCE,
    Covariance,
    Sums,
    covariance_of,
    relative_squares,
    stacked,
    with_columns,
)
from fastanova.model.inference.criteria import explained_share
from fastanova.model.inference.ftests import FTests, quiet
from fastanova.runtime.memory import output
from fastanova.runtime.messages import Hint, Message
from fastanova.runtime.tiles import by_cost, map_ranges

_QUESTIONS_A_PASS = 16
_TYPES: dict[object, int] = {1: 1, 2: 2, 3: 3, "I": 1, "II": 2, "III": 3}


def entering_in_order(bounds: Ints) -> Hypotheses:
    owners = np.repeat(np.array([ADJUSTED, *range(bounds.size - 1)]), np.diff(bounds, prepend=0))
    return Hypotheses(np.arange(owners.size)[None], owners[None], OWN_CODING)


def later_terms(design: Design, position: int, kind: int) -> list[int]:
    """Those that a term's test of this type is not adjusted for."""
    if kind == 2:
        return design.containing(position)
    return list(range(position + 1, len(design.terms) if kind == 1 else 0))


def in_order(stats: Stats, bounds: Ints, intercept: bool, covariance: Covariance) -> Sums:
    """What each range of columns adds to the columns before it."""
    terms = bounds.size - 1
    values = output(terms, stats.count)
    if covariance.uses_sandwich or not (intercept or not stats.factorisation.any_spans_a_constant):
        return covariance.wald(stats, entering_in_order(bounds), values)
    map_ranges(
        lambda start, stop: wald.sum_effects(
            stats.effects, stats.resid_norm, bounds, start, stop, values
        ),
        by_cost(stats.count, 0.5 + len(stats.effects) * 0.7, LANES),
    )
    ranks = np.zeros(
        (len(stats.effects) + 1, len(stats.factorisation.factors.kept)), dtype=np.int64
    )
    np.cumsum(stats.factorisation.factors.kept.T[:-1], axis=0, out=ranks[1:])
    return Sums(values, stats.factorisation.per_response(ranks[bounds[1:]] - ranks[bounds[:-1]]))


def of_hypothesis(stats: Stats, contrasts: Floats, covariance: Covariance) -> Sums:
    """``contrasts`` are independent, and end with their values. NaN if they are not estimable."""
    return covariance.wald(stats, hypothesis.of_contrasts(contrasts), output(1, stats.count))


def overall(stats: Stats, design: Design, covariance: Covariance) -> Sums:
    """What all the columns add to a constant if they span one, else to nothing."""
    p = design.width
    if design.intercept or not stats.factorisation.any_spans_a_constant:
        return in_order(stats, np.array([int(design.intercept), p]), design.intercept, covariance)
    question = Hypotheses(np.array([[p, *range(p)]]), np.array([[ADJUSTED] + [0] * p]), OWN_CODING)
    return covariance.wald(stats, question, output(1, stats.count))


def entering_last(
    positions: Sequence[int], later: Sequence[Sequence[int]], coding: Floats, bounds: Ints
) -> Hypotheses:
    """Ask what each of these terms adds to all the others but its ``later`` ones."""
    owners = np.full((len(positions), bounds[-1]), ADJUSTED)
    for row, (term, others) in enumerate(zip(positions, later, strict=True)):
        for other in others:
            owners[row, bounds[other] : bounds[other + 1]] = LATER
        owners[row, bounds[term] : bounds[term + 1]] = row
    order = np.argsort(np.where(owners == LATER, len(owners), owners), axis=1, kind="stable")
    return Hypotheses(order, np.take_along_axis(owners, order, axis=1), coding)


def _each_last(
    stats: Stats,
    positions: Sequence[int],
    later: Sequence[list[int]],
    covariance: Covariance,
    coding: Floats,
    bounds: Ints,
) -> Sums:
    values = output(len(positions), stats.count)
    parts = []
    for start in range(0, len(positions), _QUESTIONS_A_PASS):
        part = slice(start, start + _QUESTIONS_A_PASS)
        hypotheses = entering_last(positions[part], later[part], coding, bounds)
        parts.append(covariance.wald(stats, hypotheses, values[part]))
    if len(parts) == 1:
        return parts[0]
    own = [part.effective_df for part in parts if part.effective_df is not None]
    df = stacked([np.zeros((0, 1), dtype=np.int64), *(part.df for part in parts)])
    return Sums(values, df, stacked(own) if own else None)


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
    lost = stats.short_of_rank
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
    covariance: Covariance,
) -> Sums:
    """Type II or III."""
    later = [later_terms(design, term, kind) for term in positions]
    values, df, own = _each_last(stats, positions, later, covariance, *coding_for(design, kind))
    for index, recoded in lone_codings(stats, design, rows, kind):
        if recoded is None:
            values[:, index] = np.nan
            continue
        found = _each_last(stats.take(index), positions, later, covariance, *recoded)
        values[:, index], df = found.values, with_columns(df, stats.count, index, found.df)
        if own is not None and found.effective_df is not None:
            own = with_columns(own, stats.count, index, found.effective_df)
    return Sums(values, df, own)


def type_two(
    stats: Stats,
    design: Design,
    rows: Rows | None,
    positions: Sequence[int],
    covariance: Covariance,
) -> Sums:
    last = len(design.terms) - 1
    if design.intercept and list(positions) == [last]:  # it is adjusted for all, as in type I
        return in_order(stats, design.bounds[last:], True, covariance)
    return _adjusted(stats, design, rows, positions, 2, covariance)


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
        name
        for name, kept in zip(design.coef_names, stats.factorisation.estimable, strict=True)
        if not kept
    ]
    return f"the design is aliased: {', '.join(names[:5])} cannot be estimated"


def _type_three(stats: Stats, design: Design, rows: Rows | None, covariance: Covariance) -> Sums:
    """Each term after all the others, with factors coded to sum to zero."""
    if not stats.factorisation.estimable.all():
        raise ValueError(
            Message(
                f"type III tests are undefined because {_why_aliased(stats, design, rows)}. Use ",
                Hint.TYPE_TWO,
                ".",
            )
        )
    return _adjusted(stats, design, rows, range(len(design.terms)), 3, covariance)


def of_type(kind: int | str) -> int:
    if not isinstance(kind, int | str | np.integer) or kind not in _TYPES:
        raise ValueError(f"type must be 1, 2 or 3, not {kind!r}")
    return _TYPES[kind]


def every_term(
    stats: Stats, design: Design, rows: Rows | None, kind: int, covariance: Covariance
) -> Sums:
    if kind == 1:
        return in_order(stats, design.bounds, design.intercept, covariance)
    if kind == 2:
        return type_two(stats, design, rows, range(len(design.terms)), covariance)
    return _type_three(stats, design, rows, covariance)


@dataclass(frozen=True)
class Tested:
    """A fit's tests of some terms. ``ask(covariance)`` gives their sums."""

    stats: Stats
    ask: Callable[[Covariance], Sums]

    @cached_property
    def classical(self) -> Sums:
        kind = covariance_of(self.stats)
        return self.ask(kind if kind.has_own_sums else CLASSICAL_COVARIANCE)

    @cached_property
    def tests(self) -> FTests:
        kind = covariance_of(self.stats)
        apart = kind.uses_sandwich and not kind.has_own_sums
        return kind.tests(self.stats, self.ask(kind) if apart else self.classical)

    @cached_property
    def ss(self) -> Floats:
        with quiet():
            return (
                relative_squares(self.stats, self.classical)[0]
                * self.stats.resid_norm
                * self.stats.resid_norm
            )

    @cached_property
    def explained(self) -> Floats:
        """Each sum of squares over itself plus the residual one."""
        return explained_share(*relative_squares(self.stats, self.classical), self.stats.status)
