"""Gather what a study's plots show."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastanova.design.arguments import suggestion
from fastanova.model.results.fit import Fit
from fastanova.report import plots
from fastanova.simulation.measures import Outcome
from fastanova.simulation.methods import R2, SIGMA2

_SHOWN_QUANTILES = (0.001, 0.995)


class Results(NamedTuple):
    """A study's three frames, and its significance level."""

    grid: Any
    tests: Any
    estimates: Any
    alpha: float


def _curves(
    frame: Any, by: list[str], x: str, y: str, mcse: str, exact: str, named: Sequence[str] = ()
) -> Iterator[plots.Curve]:
    by = [name for name in by if name in named or frame[name].nunique(dropna=False) > 1]
    for key, rows in frame.groupby(by, sort=False, dropna=False) if by else [((), frame)]:
        label = ", ".join(
            str(value) if name == "method" else f"{name} = {value}"
            for name, value in zip(by, key, strict=True)
        )
        rows = rows.sort_values(x) if rows[x].dtype.kind in "fiu" else rows.astype({x: str})
        yield plots.Curve(label, *(rows[name].to_numpy() for name in (x, y, mcse, exact)))


def power(study: Results, x: str | None, term: str | None, method: str | None, ax: Any) -> Any:
    names, tests = list(map(str, study.grid)), study.tests
    tests = tests if method is None else tests[tests.method == method]
    x = x or max(names, key=lambda name: study.grid[name].nunique(dropna=False), default="method")
    term = term or tests.term.iloc[0]
    for name, known in ((x, [*names, "method"]), (term, list(tests.term.unique()))):
        if name not in known:
            raise KeyError(f"the study has no {name!r}. {suggestion(name, known)}")
    by = [name for name in (*names, "method") if name != x]
    named = ["method"] if tests.method.nunique() > 1 else []  # not all need have the term
    curves = _curves(
        tests[tests.term == term], by, x, "rejection_rate", "rejection_mcse", "exact_power", named
    )
    return plots.power(list(curves), x, term, study.alpha, ax)


def variance(study: Results, method: str | None, ax: Any) -> Any:
    estimates = (
        study.estimates if method is None else study.estimates[study.estimates.method == method]
    )
    variances, shares = (estimates[estimates.parameter == name] for name in (SIGMA2, R2))
    true = variances.truth.to_numpy()
    if np.isnan(true).all():
        raise ValueError(
            "the true error variance of these scenarios is unknown, so there is no axis for it"
        )
    # The grid's values that set the variance are the axis; each of the others gets a curve.
    by = [
        name
        for name in (*study.grid, "method")
        if (variances.groupby(name, dropna=False).truth.nunique() > 1).any()
    ]
    panels = [
        list(
            _curves(
                frame.assign(truth=true, exact=frame[exact]),
                by,
                "truth",
                "mean",
                "mean_mcse",
                "exact",
            )
        )
        for frame, exact in ((shares, "truth"), (variances, "expected"))
    ]
    return plots.variance(panels[0], panels[1], ax)


def distributions(fit: Fit, outcome: Outcome, ax: Any) -> Any:
    from scipy import stats

    samples = {"overall F": fit.overall.F, "SSE": fit.ss_resid, "R²": fit.r2}
    densities: dict[str, Any] = {}
    if not np.isnan(outcome.power[-1]):
        df, df_resid, sigma2 = int(fit.df_model[0]), int(fit.df_resid[0]), outcome.tallies.truth[-2]
        f = stats.ncf(df, df_resid, max(df * (outcome.mean_square[-1] / sigma2 - 1), 1e-12))
        densities = {
            "overall F": f.pdf,
            "SSE": stats.chi2(df_resid, scale=sigma2).pdf,
            "R²": lambda r2: f.pdf(df_resid / df * r2 / (1 - r2)) * df_resid / df / (1 - r2) ** 2,
        }
    panels = []
    for name, values in samples.items():
        values = values[np.isfinite(values)]
        if values.size < 2 or values.min() == values.max():
            raise ValueError(f"the replicates' {name} has no spread to draw")
        low, high = np.quantile(values, _SHOWN_QUANTILES)
        edges = np.linspace(low, high, 61)
        heights = np.histogram(values, edges)[0] / (values.size * np.diff(edges))
        points = np.linspace((edges[0] + edges[1]) / 2, edges[-1], 300)
        panels.append(
            plots.Histogram(
                name, edges, heights, points, densities[name](points) if densities else None
            )
        )
    return plots.histograms(panels, ax)
