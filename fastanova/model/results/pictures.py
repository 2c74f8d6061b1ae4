"""Gather the numbers that each picture of one fit shows, for ``report`` to draw."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastanova.design.arguments import require_choice, suggestion
from fastanova.design.data.matrices import as_numbers
from fastanova.kernels.fit.results import ALIASED, NON_FINITE
from fastanova.kernels.simd.arrays import Floats, Ints
from fastanova.model.checks.influence import influence_in_rows
from fastanova.model.checks.prediction import at_rows, prediction_df
from fastanova.model.checks.random_effects import shares_by_group
from fastanova.model.fitting.residuals import residuals_of
from fastanova.model.inference import marginal_means
from fastanova.model.inference.distributions import critical_t
from fastanova.model.inference.state import FitState
from fastanova.report import fit_plots

_CURVE_POINTS = 200
_MOST_LINES = 6
_VARIANCE_MULTIPLES = (0.1, 1.0, 4.0)


class _Used(NamedTuple):
    """The rows a fit used. ``own`` indexes the response's rows, and ``places`` the sample's."""

    own: Ints
    places: Ints
    y: Floats
    residuals: Floats
    weights: Floats


def _used(fit: FitState) -> _Used:
    rows, weights = fit.rows, fit.rows.weights()
    own = np.flatnonzero(weights > 0)
    y = rows.values()[own].astype(np.float64)
    return _Used(own, rows.cells()[0][own], y, residuals_of(rows)[own], weights[own])


def _response_name(fit: FitState) -> str:
    left = fit.design.formula.partition("~")[0].strip()
    by_group = fit.rows.sample.layout == "grouped" and left and not left.startswith("cbind")
    return f"{left} ({fit.axis.labels[0]})" if by_group else str(fit.axis.labels[0])


def _fit(fit: FitState, ax: Any, x: str | None = None, level: float = 0.95) -> Any:
    """Draw the fitted curve along ``x``, with the other predictors at their averages.

    Each point is drawn at the curve plus its residual.
    """
    design, used, columns = fit.design, _used(fit), marginal_means.numeric_columns(fit)
    factors = {v.name: v for v in design.variables if v.is_factor}
    known = [*sorted(columns, key=design.formula.partition("~")[2].find), *factors]
    if x not in known and (x is not None or not known):
        raise ValueError(f"x= must name a predictor of the model. {suggestion(x, known)}")
    x = known[0] if x is None else x
    codes = {name: fit.rows.sample.codes[name][used.places] for name in factors}
    values = codes[x] if x in factors else columns[x][used.places].astype(np.float64)
    split = next(
        (v for v in factors.values() if v.name != x and len(v.labels) <= _MOST_LINES), None
    )
    sigma, weight = fit.sigma[0], np.median(used.weights)
    curves = []
    for code, label in enumerate(split.labels if split else [""]):
        own = np.flatnonzero(codes[split.name] == code) if split else np.arange(values.size)
        if not own.size:
            continue
        seen = values[own]
        grid = (
            np.unique(seen) if x in factors else np.linspace(seen.min(), seen.max(), _CURVE_POINTS)
        )
        places = np.concatenate([grid, seen])
        given = {x: places} | ({split.name: np.full(places.size, code)} if split else {})
        rows = marginal_means.rows_at(fit, given, design.terms)[:, design.intercept :]
        means = at_rows(fit, rows, False)[0][:, 0]
        if np.isnan(means).all():
            raise ValueError("the design is aliased, so it cannot predict there; draw 'observed'")
        _, spreads, df = at_rows(fit, rows[: grid.size], True)
        errors = spreads * fit.covariance.scale(fit.stats)
        wide = np.hypot(errors, sigma / np.sqrt(weight))
        wide *= critical_t(level, prediction_df(errors, df, sigma, weight, fit.df_error))
        halves = (errors * critical_t(level, df))[:, 0], wide[:, 0]
        points = means[grid.size :] + used.residuals[own]
        curves.append(fit_plots.Band(label, seen, points, grid, means[: grid.size], *halves))
    adjusted = len(known) > 1 + (split is not None)
    name = _response_name(fit) + ", adjusted for the other predictors" * adjusted
    return fit_plots.bands(curves, x, factors[x].labels if x in factors else None, name, level, ax)


def _parts(fit: FitState) -> fit_plots.Parts:
    """Gather the decomposition along the sole numeric predictor, or else the fitted values."""
    used, columns, stats = _used(fit), marginal_means.numeric_columns(fit), fit.stats
    fitted, name, x = used.y - used.residuals, "fitted value", used.y - used.residuals
    if len(columns) == 1 and not any(variable.is_factor for variable in fit.design.variables):
        [(name, column)] = columns.items()
        x = column[used.places].astype(np.float64)
    sums = fit.model.ss[0, 0], stats.ss_resid[0]
    if not (stats.exact.size or 0 < sums[1] <= sum(sums) < np.inf):
        raise ValueError("the sums of squares are beyond float64's range; rescale the response")
    baseline = stats.mean[0] if stats.factorisation.kept[-1, 0] else 0.0
    return fit_plots.Parts(x, fitted, used.residuals, baseline, *sums, name, _response_name(fit))


def _decomposition(fit: FitState, ax: Any) -> Any:
    return fit_plots.decomposition(_parts(fit), ax)


def _variance(fit: FitState, ax: Any, sigma2: Any = None) -> Any:
    """Draw the decomposition with the same line and residuals rescaled to each variance."""
    if fit.stats.exact.size:
        raise ValueError("the fit is exact, so it has no residuals to scale")
    estimate = float(fit.stats.residual_sd[0] ** 2)
    parts = _parts(fit)
    if sigma2 is None and ax is None and fit_plots.is_interactive():
        return fit_plots.variance_slider(parts, estimate)
    given = np.multiply(_VARIANCE_MULTIPLES, estimate) if sigma2 is None else sigma2
    values = np.ravel(as_numbers(given, "sigma2")[0])
    if not (values.size and np.isfinite(values).all() and (values >= 0).all()):
        raise ValueError(f"sigma2 must be some variances, not {sigma2!r}")
    return fit_plots.variance_panels(parts, estimate, values.tolist(), ax)


def _observed(fit: FitState, ax: Any) -> Any:
    used = _used(fit)
    r2 = float(fit.r2[0])
    return fit_plots.observed(used.y - used.residuals, used.y, _response_name(fit), r2, ax)


def _residuals(fit: FitState, ax: Any) -> Any:
    from scipy.special import ndtri

    if fit.stats.status[0] & ~np.uint8(ALIASED):
        raise ValueError("the fit is exact, so it has no residuals to draw")
    used, found = _used(fit), influence_in_rows(fit.rows)
    standardized = found.standardized[used.own]
    known = np.flatnonzero(~np.isnan(standardized))
    scores = np.full(standardized.size, np.nan)
    scores[known[np.argsort(standardized[known])]] = ndtri(
        (np.arange(known.size) + 0.5) / known.size
    )
    rows = fit_plots.Residuals(
        used.y - used.residuals,
        used.residuals,
        standardized,
        scores,
        found.leverage[used.own],
        found.cooks_distance[used.own],
        fit.rows.input_rows()[used.own],
    )
    return fit_plots.residuals(rows, int(fit.stats.rank[0]), ax)


_KINDS: dict[str, Callable[..., Any]] = {
    "fit": _fit,
    "decomposition": _decomposition,
    "variance": _variance,
    "observed": _observed,
    "residuals": _residuals,
}


def plot(fit: FitState, kind: str, ax: Any, options: dict[str, Any]) -> Any:
    require_choice(kind, [*_KINDS, "variances"], "kind")
    if kind == "variances":
        fit.components("the picture of variances")
        return fit_plots.variance_shares(shares_by_group(fit), ax, **options)
    fit.by_least_squares(f'the {kind!r} picture, unlike "variances",')
    if fit.count != 1:
        raise ValueError(
            f"a picture shows one response, and this fit has {fit.count:,}. Select one, as in "
            "fit[0].plot(); for them all, see fit.test(term).plot()."
        )
    if fit.stats.status[0] & NON_FINITE or not fit.stats.n[0]:
        raise ValueError("the response has no finite fit to draw")
    for name in options.keys() - list(inspect.signature(_KINDS[kind]).parameters)[2:]:
        raise TypeError(f"the {kind!r} picture takes no {name}=")
    return _KINDS[kind](fit, ax, **options)
