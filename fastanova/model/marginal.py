"""Marginal means: a model's predictions with other predictors at their averages."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..design import gate
from ..design.arguments import require_probability
from ..design.columns import term_columns
from ..design.syntax import names_in
from ..design.table import Table
from ..design.terms import Design, Term, Variable, combinations
from ..kernels.jit import Floats, Ints
from ..report.frames import long_frame, text_column
from ..runtime.memory import require_memory
from .coefficients import Coefficients, estimable
from .ranges import StudentizedRange

if TYPE_CHECKING:
    import pandas as pd

    from .fit import Fit


def sources_of(design: Design, variable: Variable) -> set[str]:
    return names_in(design.recipe.nodes[variable.name]) if design.recipe else {variable.name}


def numeric_columns(fit: "Fit") -> dict[str, Floats]:
    """The numeric columns of the data that the model uses, on the rows of the fit's sample."""
    design, sample = fit._design, fit._rows.sample
    x = sample.x[: sample.bounds[-1], fit._rows.sources[0] if sample.layout == "stacked" else 0]
    plain = {
        term.name: x[:, start - design.intercept]
        for term, start in zip(design.terms, design.bounds, strict=False)
        if term.kind == "numeric" and sources_of(design, term.variables[0]) == {term.name}
    }
    return plain | sample.sources


def _used_rows(fit: "Fit") -> Ints:
    """Those of the batch, or of the first response's group."""
    sample = fit._rows.sample
    [first], [count] = sample.rows_of(fit._rows.sources[:1] if len(fit) else np.zeros(1, np.int64))
    return first + np.flatnonzero(
        np.broadcast_to(sample.row_weights, len(sample.y))[first : first + count]
    )


def rows_at(fit: "Fit", given: Mapping[str, NDArray[Any]], terms: tuple[Term, ...]) -> Floats:
    """Rows of the design, with only these terms' columns, at some columns' or factors' values.

    Other factors are averaged over their levels, and other numeric columns are at their means.
    """
    design, count = fit._design, len(next(iter(given.values())))
    variables = {variable for term in terms for variable in term.variables}
    numeric = [variable for variable in variables if not variable.is_factor]
    values: dict[str, NDArray[Any]] = {}
    if numeric:
        used, columns = _used_rows(fit), numeric_columns(fit)
        at = {
            name: np.full(count, np.nanmean(x[used]) if used.size else np.nan)
            for name, x in columns.items()
        } | dict(given)
        table = Table(at, learned=design.recipe.learned if design.recipe else {})
        for v in numeric:
            values[v.name] = at[v.name][None] if v.name in at else gate.values_of(design, v, table)
    for factor in variables.difference(numeric):
        present: NDArray[Any] = np.ones(len(factor.labels))
        if fit._source is not None and factor.name not in given:
            codes = fit._source.sample.codes[factor.name][_used_rows(fit)]
            present = 1.0 * (np.bincount(codes, minlength=present.size) > 0)
        values[factor.name] = given.get(
            factor.name, np.outer(present / max(present.sum(), 1), np.ones(count))
        )
    rows = np.zeros((count, design.width))
    rows[:, : design.intercept] = 1.0
    for term, start, stop in zip(design.terms, design.bounds, design.bounds[1:], strict=False):
        if term in terms:
            rows[:, start:stop] = term_columns(term, values).T
    return rows


def tukey(fit: "Fit", name: str, level: float) -> "pd.DataFrame":
    require_probability(level, "level")
    if not isinstance(name, str):
        raise TypeError(f"tukey takes a term's name, one of {list(fit._design.term_names)}")
    design, stats = fit._design, fit._stats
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
    if averaged and len(fit) > 1 and fit._source and fit._source.sample.layout == "grouped":
        import pandas as pd

        groups = (tukey(fit[j : j + 1], name, level) for j in range(len(fit)))
        return pd.concat(groups, ignore_index=True)
    means, (earlier, later) = rows_at(fit, codes, changing), np.triu_indices(len(cells), 1)
    contrasts = means[later] - means[earlier]
    if not estimable(stats.factors, contrasts)[1].any():
        raise ValueError(
            f"no difference between the marginal means of {name!r} is estimable, because the "
            "design is aliased or has empty cells. Compare the cells of the interaction instead."
        )

    found = Coefficients(stats, contrasts)
    compared = np.array([len(cells)])
    if stats.count and (stats.factor_of.size or not stats.estimable.all()):
        known = ~np.isnan(found.estimate)
        compared = np.sum(
            [known[(earlier == c) | (later == c)].any(axis=0) for c in range(len(cells))], axis=0
        )
    spread = StudentizedRange(compared, stats.df_error if stats.count else np.ones(1))
    half = found.half_width(spread.critical_t(level))
    labels = [
        ":".join(f.labels[k] for f, k in zip(term.factors, cell, strict=True)) for cell in cells
    ]
    pairs = [f"{labels[b]}-{labels[a]}" for a, b in zip(earlier, later, strict=True)]
    columns = {
        "estimate": found.estimate,
        "std_error": found.se,
        "conf_low": found.estimate - half,
        "conf_high": found.estimate + half,
        "statistic": found.t,
        "p_value": found.tests.p,
        "p_adjusted": spread.adjusted(found.t, found.tests.p),
    }
    frame = long_frame(fit._axis.labels, pairs, columns).rename(columns={"term": "contrast"})
    frame.insert(1, "term", text_column([term.name], len(frame)))
    return frame
