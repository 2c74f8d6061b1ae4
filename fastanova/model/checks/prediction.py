"""Predictions at new rows, and their intervals."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanova.design.data.columns import numbers_of
from fastanova.design.data.labels import labels_of, places_of, require_labels, require_same_rows
from fastanova.design.data.libraries import is_pandas
from fastanova.design.data.matrices import as_numbers
from fastanova.design.data.model_matrix import require_finite
from fastanova.design.data.new_rows import refill
from fastanova.design.data.responses import read_weights
from fastanova.design.data.table import Table
from fastanova.design.formula.terms import Design, numbered
from fastanova.kernels.fit.precise import new_response
from fastanova.kernels.inference import hypothesis
from fastanova.kernels.rows.residuals import fill_residuals
from fastanova.kernels.simd.arrays import Floats, padded, scratch
from fastanova.kernels.simd.lanes import LANES
from fastanova.kernels.simd.views import Problems, view_of
from fastanova.model.checks.random_effects import Predicted
from fastanova.model.fitting.factoring import inverse_of, times_inverse
from fastanova.model.fitting.variances import FromRows
from fastanova.model.inference.covariance import stacked
from fastanova.model.inference.directions import estimable
from fastanova.model.inference.distributions import critical_t
from fastanova.model.inference.ftests import quiet
from fastanova.model.inference.sandwich import is_deferred
from fastanova.model.inference.state import FitState
from fastanova.runtime.memory import output, require_memory
from fastanova.runtime.tiles import by_cost, map_ranges

INTERVALS = ("confidence", "prediction")
_FEW = 32


class Prediction(NamedTuple):
    """What `Fit.predict` gives with an interval. Each is (rows,) or (rows, responses).

    Examples
    --------
    >>> fit, low, high = fa.ols([1, 2, 3, 4], [1.1, 1.9, 3.2, 3.8]).predict([5], "prediction")
    >>> np.round([fit, low, high], 2).ravel()
    array([4.85, 3.47, 6.23])
    """

    fit: Floats
    low: Floats
    high: Floats


def _is_table(design: Design, new: Any) -> bool:
    """A frame for a fit of unnamed arrays goes by position, unless it has their names."""
    if design.recipe is not None or isinstance(new, Mapping):
        return True
    names = list(getattr(new, "column_names", getattr(new, "columns", ())))
    unnamed = design.term_names == numbered(len(design.terms))
    return bool(names) and (not unnamed or set(design.term_names) <= set(names))


def _as_table(design: Design, new: Any) -> Table:
    learned = design.recipe.learned if design.recipe else {}
    if not isinstance(new, Mapping):
        return Table(new, learned=learned)
    single = {name for name, x in new.items() if not isinstance(x, list | tuple) and not np.ndim(x)}
    rows = max((len(x) for name, x in new.items() if name not in single), default=1)
    columns = {k: [np.asarray(x)[()]] * rows if k in single else x for k, x in new.items()}
    table = Table(columns, learned=learned)
    table.rows = None if design.variables else rows
    return table


def _new_rows(design: Design, labels: Any, new: Any) -> tuple[NDArray[Any], Table | None]:
    columns, table = design.width - design.intercept, None
    if is_pandas(new, "Series") and new.index.inferred_type == "string":
        named = design.recipe is not None or set(design.term_names) <= set(new.index)
        new = new.to_dict() if named else new
    if _is_table(design, new):
        table = _as_table(design, new)
        x = refill(design, table).T
    else:
        x = as_numbers(new, "new")[0]
        found = labels_of(new, x.ndim - 1) if x.ndim else None
        x = x.reshape((-1, 1) if columns == 1 else (1, -1)) if x.ndim < 2 else x
        x = x[:, places_of(labels, "X's columns", found, "new")]
        if x.ndim != 2 or x.shape[1] != columns:
            raise ValueError(f"new must have {columns} column(s), like X, but has shape {x.shape}")
    require_finite("a new predictor", x.T, np.ones(len(x), dtype=np.bool_))
    return x, table


def _new_weights(fit: FitState, weights: Any, table: Table | None, rows: int) -> Floats:
    recipe = fit.design.recipe
    if (
        weights is None
        and table is not None
        and recipe is not None
        and recipe.weights in table.keys
    ):
        weights = recipe.weights
    if weights is None and fit.weighted:
        raise ValueError(
            "a new observation's variance depends on its weight: pass weights=, such as weights=1"
        )
    if isinstance(weights, str) and table is not None:
        weights = numbers_of(table[weights], f"the weights {weights!r}")
    values = as_numbers(1.0 if weights is None else weights, "weights")[0]
    checked = read_weights(np.full(rows, values) if values.ndim == 0 else values, (rows, 1)).by_row
    assert checked is not None
    return np.where(checked > 0, checked, np.nan)


def _is_plain(fit: FitState, factors: int | None = None) -> bool:
    """Whether the first ``factors`` have full rank, and any constant is the intercept's.

    Columns that add up to a constant in the fitted rows need not do so in a new one.
    """
    kept = fit.stats.factorisation.factors.kept[:factors]
    return bool(kept[:, :-1].all() and (fit.design.intercept or not kept[:, -1].any()))


def _means_by_coefficients(fit: FitState, x: NDArray[Any]) -> Floats:
    """For a few responses this is quicker than solving for each row. The means are the fitted
    values of a response of zeros."""
    stats, p, count = fit.stats, fit.design.width, len(x)
    fits, responses, inexact = (
        stats.for_kernels(),
        np.arange(stats.count),
        np.zeros(stats.count, np.bool_),
    )
    zero, means = np.zeros(1), output(stats.count, count)

    def fill(start: int, stop: int) -> None:
        views = view_of(x[start:stop, None]), view_of(zero), view_of(zero)
        bounds, room = np.array([0, stop - start]), padded(stop - start, LANES)
        problems = Problems(*views, bounds, stats.count, p, int(fit.design.intercept))
        work = scratch(p, room), new_response(room, p), responses * count + start
        fill_residuals(problems, fits, responses, inexact, True, responses, *work, means.ravel())

    map_ranges(fill, by_cost(count, p * (0.5 + 0.2 * stats.count), padded(4 * p, LANES)))
    return means.T


def _solver(fit: FitState, count: int) -> Callable[[Floats], hypothesis.Directions]:
    """What turns rows of the design into rows that act on the effects."""
    factors, p = fit.stats.factorisation.factors, fit.design.width
    if count < p + _FEW or not _is_plain(fit, factors=1):
        return lambda rows: estimable(factors, rows)[0]
    inverse = inverse_of(factors)

    def solve(rows: Floats) -> hypothesis.Directions:
        found = hypothesis.new_directions(p, len(rows))
        found.values[:, :p] = times_inverse(rows, inverse).T
        found.values[:, p], found.sizes[:] = fit.design.intercept, 1.0
        return found

    return solve


def at_rows(fit: FitState, x: NDArray[Any], with_spreads: bool) -> tuple[Floats, Floats, Any]:
    """The means at rows of the design, less its intercept, and if asked for their standard
    errors over ``Covariance.scale`` and their df."""
    stats, count, p = fit.stats, len(x), fit.design.width
    require_memory(
        8 * count * stats.count * (1 + 2 * with_spreads),
        f"{count:,} predictions of each of {stats.count:,} responses",
        "Select some responses first, as in fit[:1000].",
    )
    spreads = output(count * with_spreads, stats.count)
    if 0 < stats.count < _FEW < count and not with_spreads and _is_plain(fit):
        return _means_by_coefficients(fit, x), spreads, fit.df_error
    means = output(count, stats.count)
    solve, dfs = _solver(fit, count), {}

    def fill(start: int, stop: int) -> None:
        rows = np.ones((stop - start, p))
        rows[:, fit.design.intercept :] = x[start:stop]
        hypotheses = hypothesis.of_contrasts(rows)
        dfs[start] = fit.covariance.fill_estimates(
            stats, hypotheses, solve(rows), means[start:stop], spreads[start:stop]
        )

    tiling = by_cost(count, 20 + p * (3 + 0.05 * p), 256)
    from_rows = with_spreads and (isinstance(stats.variances, FromRows) or bool(stats.mixed))
    if from_rows or (with_spreads and is_deferred(stats)):  # in turn, as each uses the threads
        for tile in range(tiling.tiles if count else 0):
            fill(*tiling.bounds(tile))
    else:
        map_ranges(fill, tiling)
    return means, spreads, stacked(list(dfs.values())) if from_rows and count else fit.df_error


def prediction_df(spread: Floats, df: Any, sigma: Any, weights: Any, df_sigma: Any) -> Any:
    """Satterthwaite's, for a mean's variance plus a new row's, where the mean has df of its own."""
    if df.ndim < 2:
        return df
    with quiet():
        share = 1 / (1 + np.square(sigma / spread) / weights)
        return 1 / (share**2 / df + (1 - share) ** 2 / df_sigma)


def predict(fit: FitState, new: Any, interval: str | None, level: float, weights: Any) -> Any:
    if interval is not None and interval not in INTERVALS:
        raise ValueError(f"interval must be 'confidence', 'prediction' or None, not {interval!r}")
    labels = fit.source.sample.column_labels if fit.source else None
    (x, table), stats = _new_rows(fit.design, labels, new), fit.stats
    if table is not None or np.shape(new)[:1] == (len(x),):
        rows = require_same_rows(**table.labelled) if table else labels_of(new)
        require_labels(labels_of(weights), "weights", rows, "new")
    means, low, df = at_rows(fit, x, interval is not None)
    pick, of_levels = 0 if fit.axis.single else slice(None), None
    if stats.mixed and table is not None:
        effects, of_levels, any_known = Predicted(fit, "predict").on_new_rows(table, len(x))
        if any_known and interval is not None:
            raise ValueError(
                "a mixed model has intervals only for new levels, or for the average one. Leave "
                "the grouping columns out of the new rows."
            )
        means = means + effects
    if interval is None:
        return means[:, pick]
    noise = _new_weights(fit, weights, table, len(x)) if interval == "prediction" else None
    sigma, high = fit.covariance.sigma_over_scale(stats), output(*means.shape)
    if noise is not None and of_levels is not None:  # its df are taken to be the mean's
        np.hypot(low, np.sqrt(of_levels), out=low)
    elif noise is not None:
        df = prediction_df(low, df, sigma, noise[:, None], fit.df_error)
    scale = np.broadcast_to(fit.covariance.scale(stats) * critical_t(level, df), means.shape)

    def fill(start: int, stop: int) -> None:
        part, half = slice(start, stop), low[start:stop]
        with quiet():
            if noise is not None:
                np.hypot(half, sigma / np.sqrt(noise[part, None]), out=half)
            half *= scale[part]
            np.add(means[part], half, out=high[part])
            np.subtract(means[part], half, out=half)

    map_ranges(fill, by_cost(len(x), 2 * stats.count + 1))
    return Prediction(means[:, pick], low[:, pick], high[:, pick])
