"""Marginal means: a model's predictions with other predictors at their averages."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fastanova.design.arguments import require_probability
from fastanova.design.data.columns import Categories
from fastanova.design.data.model_matrix import term_columns
from fastanova.design.data.new_rows import values_of
from fastanova.design.data.table import Table
from fastanova.design.formula.syntax import names_in
from fastanova.design.formula.terms import Design, Term, Variable, combinations
from fastanova.kernels.inference.hypothesis import of_contrasts
from fastanova.kernels.simd.arrays import Floats, Ints
from fastanova.model.inference import studentized_range
from fastanova.model.inference.cautions import warn_if_liberal
from fastanova.model.inference.clustered import Question
from fastanova.model.inference.coefficients import Coefficients
from fastanova.model.inference.directions import estimable
from fastanova.model.inference.distributions import critical_t
from fastanova.model.inference.ftests import quiet
from fastanova.model.inference.state import FitState
from fastanova.model.inference.studentized_range import StudentizedRange
from fastanova.report.frames import long_frame, text_column
from fastanova.runtime.memory import require_memory

if TYPE_CHECKING:
    import pandas as pd


_MOST_COMBINATIONS = 1 << 12


def sources_of(design: Design, variable: Variable) -> set[str]:
    return names_in(design.recipe.nodes[variable.name]) if design.recipe else {variable.name}


def numeric_columns(fit: FitState) -> dict[str, Floats]:
    """The numeric columns of the data that the model uses, on the rows of the fit's sample."""
    design, sample = fit.design, fit.rows.unswept().sample
    x = sample.x[: sample.bounds[-1], fit.rows.sources[0] if sample.layout == "stacked" else 0]
    plain = {
        term.name: x[:, start - design.intercept]
        for term, start in zip(design.terms, design.bounds, strict=False)
        if term.kind == "numeric" and sources_of(design, term.variables[0]) == {term.name}
    }
    return plain | sample.sources


def _used_rows(fit: FitState) -> Ints:
    """Those of the batch, or of the first response's group."""
    sample = fit.rows.sample
    [first], [count] = sample.rows_of(fit.rows.sources[:1] if fit.count else np.zeros(1, np.int64))
    return first + np.flatnonzero(
        np.broadcast_to(sample.row_weights, len(sample.y))[first : first + count]
    )


def _typical_values(column: Floats) -> Floats:
    """As in emmeans: a column's values if it has only two, and else its mean."""
    known = column[~np.isnan(column)].astype(np.float64)
    if not known.size:
        return np.array([np.nan])
    ends = np.unique([known.min(), known.max()])
    return ends if np.isin(known, ends).all() else known.mean(keepdims=True)


def _averaged_columns(
    design: Design, term: Term, fixed: Mapping[str, Any], typical: Mapping[str, Floats], count: int
) -> Floats:
    """A term's columns, averaged over the ``typical`` values of the data that is not ``fixed``."""
    numeric = [variable for variable in term.variables if not variable.is_factor]
    sources = {n for v in numeric for n in ({v.name} & typical.keys() or sources_of(design, v))}
    free = sorted(sources.intersection(typical).difference(fixed))
    if (size := math.prod(typical[name].size for name in free)) > _MOST_COMBINATIONS:
        raise ValueError(f"{term.name!r} combines too many columns of two values to average over")
    total = np.zeros((term.width, count))
    for point in itertools.product(*(typical[name] for name in free)):
        at = {name: np.full(count, value) for name, value in zip(free, point, strict=True)}
        at |= {name: fixed[name] for name in sources.intersection(fixed)}
        table = Table(at, learned=design.recipe.learned if design.recipe else {})
        values = {
            v.name: at[v.name][None] if v.name in at else values_of(design, v, table)
            for v in numeric
        }
        total += term_columns(term, {**fixed, **values})
    return total / size


def rows_at(fit: FitState, given: Mapping[str, NDArray[Any]], terms: tuple[Term, ...]) -> Floats:
    """Rows of the design, with only these terms' columns, at some columns' or factors' values.

    Other factors are averaged over their levels, and other numeric columns over their
    `_typical_values`. A factor is given by its codes, or by (levels, rows) shares.
    """
    design, count = fit.design, next(iter(given.values())).shape[-1]
    variables = {variable for term in terms for variable in term.variables}
    typical, fixed = {}, dict(given)
    if not all(variable.is_factor for variable in variables):
        used = _used_rows(fit)
        typical = {name: _typical_values(x[used]) for name, x in numeric_columns(fit).items()}
    for factor in (v for v in variables if v.is_factor and v.name not in given):
        present: NDArray[Any] = np.ones(len(factor.labels))
        if fit.source is not None:
            codes = fit.source.sample.codes[factor.name][_used_rows(fit)]
            present = np.bincount(codes, minlength=present.size) > 0
        fixed[factor.name] = _equal_shares(present, count)
    rows = np.zeros((count, design.width))
    rows[:, : design.intercept] = 1.0
    for term, start, stop in zip(design.terms, design.bounds, design.bounds[1:], strict=False):
        if term in terms:
            rows[:, start:stop] = _averaged_columns(design, term, fixed, typical, count).T
    return rows


def _equal_shares(present: NDArray[Any], count: int) -> Floats:
    return np.outer(present / max(present.sum(), 1), np.ones(count))


def _lacking_levels(
    fit: FitState, averaged: Iterable[Variable], count: int
) -> Iterator[tuple[Ints, dict[str, Floats]]]:
    """The responses that lack the same levels of some variables, and where those then stand.

    A numeric column of two values has those as its levels.
    """
    stats, rows = fit.stats, fit.source
    lost = stats.short_of_rank
    if not (lost.size and rows):
        return
    factors, pairs = rows.categories(v for v in averaged if v.is_factor), {}
    for name, x in numeric_columns(fit).items():
        if (values := _typical_values(x[_used_rows(fit)])).size == 2:
            pairs[name] = Categories(
                np.select([x == v for v in values], [0, 1], -1).astype(np.int32), values
            )
    for members, present in (
        rows.take(lost).by_levels_present(factors | pairs) if factors or pairs else ()
    ):
        given = {name: _equal_shares(present[name], count) for name in factors}
        given |= {
            name: x.levels[present[name]].repeat(count)
            for name, x in pairs.items()
            if present[name].sum() == 1
        }
        if not all(marks.all() for marks in present.values()):
            yield lost[members], given


def tukey(fit: FitState, name: str, level: float) -> "pd.DataFrame":
    require_probability(level, "level")
    if not isinstance(name, str):
        raise TypeError(f"tukey takes a term's name, one of {list(fit.design.term_names)}")
    design, stats = fit.design, fit.stats
    term = design.terms[design.find(name)]
    if len(term.factors) < len(term.variables):
        raise ValueError(f"tukey compares a factor's levels, and {name!r} is numeric; see factor()")
    cells = np.array(list(combinations([range(len(factor.labels)) for factor in term.factors])))
    count = len(cells) * (len(cells) - 1) // 2
    if count == 0:
        raise ValueError(f"{name!r} has one level, so there is nothing to compare")
    require_memory(
        count * (200 * stats.count + 24 * design.width),
        f"{count:,} pairs of each of {stats.count:,} responses",
        "Select some responses first, as in fit[:1000], or test chosen pairs with test().",
    )
    codes = {factor.name: column for factor, column in zip(term.factors, cells.T, strict=True)}
    changing = tuple(other for other in design.terms if set(other.factors) & set(term.factors))
    averaged = any(set(other.variables) - set(term.factors) for other in changing)
    if averaged and fit.count > 1 and fit.source and fit.source.sample.layout == "grouped":
        import pandas as pd

        groups = (tukey(fit.select(slice(j, j + 1)), name, level) for j in range(fit.count))
        return pd.concat(groups, ignore_index=True)
    means, (earlier, later) = rows_at(fit, codes, changing), np.triu_indices(len(cells), 1)
    contrasts = means[later] - means[earlier]
    if not estimable(stats.factorisation.factors, contrasts)[1].any():
        raise ValueError(
            f"no difference between the marginal means of {name!r} is estimable, because the "
            "design is aliased or has empty cells. Compare the cells of the interaction instead."
        )

    found = Coefficients(stats, of_contrasts(contrasts))
    others = dict.fromkeys(f for other in changing for f in other.factors if f not in term.factors)
    for index, shares in _lacking_levels(fit, others, len(cells)):
        means = rows_at(fit, codes | shares, changing)
        found.replace(index, of_contrasts(means[later] - means[earlier]))
    compared = np.array([len(cells)])
    if stats.count and (stats.factorisation.has_own or not stats.factorisation.estimable.all()):
        known = ~np.isnan(found.estimate)
        compared = np.sum(
            [known[(earlier == c) | (later == c)].any(axis=0) for c in range(len(cells))], axis=0
        )
    if fit.cov == "robust":  # the studentized range needs one variance estimate for all pairs
        family = np.maximum(compared * (compared - 1) / 2, 1)
        critical = np.empty(np.broadcast_shapes(found.df.shape, family.shape))
        for size in np.unique(family):
            np.copyto(critical, critical_t(level ** (1 / size), found.df), where=family == size)
        with quiet():
            adjusted = -np.expm1(family * np.log1p(-found.tests.p))
    elif stats.mixed and stats.count:
        critical, multiple = studentized_range.with_own_df(compared, found.df, found.t, level)
        adjusted = studentized_range.adjusted(multiple, found.tests.p)
    else:
        df = np.fmax.reduce(found.df) if found.df.ndim == 2 else found.df
        spread = StudentizedRange(compared, df if stats.count else np.ones(1))
        critical = spread.critical_t(level)
        adjusted = studentized_range.adjusted(spread.log_multiple(found.t), found.tests.p)
    half = found.half_width(critical)
    labels = [
        ":".join(f.labels[k] for f, k in zip(term.factors, cell, strict=True)) for cell in cells
    ]
    pairs = [f"{labels[b]}-{labels[a]}" for a, b in zip(earlier, later, strict=True)]
    warn_if_liberal(fit, pairs, partial(Question, of_contrasts(contrasts), count, True))
    columns = {
        "estimate": found.estimate,
        "std_error": found.se,
        "conf_low": found.estimate - half,
        "conf_high": found.estimate + half,
        "statistic": found.t,
        **({"df": found.df} if found.df.ndim == 2 else {}),
        "p_value": found.tests.p,
        "p_adjusted": adjusted,
    }
    frame = long_frame(fit.axis.labels, pairs, columns).rename(columns={"term": "contrast"})
    frame.insert(1, "term", text_column([term.name], len(frame)))
    return frame
