"""Exact power, expected mean squares and true parameters of scenarios under one model."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from fastanova.design.formula.terms import Term
from fastanova.kernels.simd.arrays import Flags, Floats, Ints
from fastanova.model.fitting.routes import fit_sample
from fastanova.model.fitting.stats import Stats
from fastanova.model.inference import sums_of_squares
from fastanova.model.inference.coefficients import Coefficients
from fastanova.model.inference.covariance import CLASSICAL_COVARIANCE, Sums, relative_squares
from fastanova.model.inference.distributions import critical_f
from fastanova.model.inference.ftests import quiet
from fastanova.simulation.population import ScenarioState, linear_mean
from fastanova.simulation.predictors import Model

_SURE_NONCENTRALITY = 1e10  # SciPy fails far beyond it
_NEGLIGIBLE_MISFIT = 1e-12


def terms_and_overall(stats: Stats, model: Model, kind: int) -> tuple[Sums, Sums]:
    return sums_of_squares.every_term(
        stats, model.design, None, kind, CLASSICAL_COVARIANCE
    ), sums_of_squares.overall(stats, model.design, CLASSICAL_COVARIANCE)


def noncentral_power(noncentrality: Floats, df: Ints, df_resid: int, alpha: float) -> Floats:
    from scipy.stats import ncf

    critical = critical_f(alpha, df, np.array(df_resid))
    power = np.asarray(
        ncf.sf(critical, df, df_resid, np.clip(noncentrality, 1e-20, _SURE_NONCENTRALITY))
    )
    # SciPy returns a negative number at 0, and warns just above it.
    return np.where((noncentrality == 0) & ~np.isnan(critical), alpha, power)


def _by_row(values: object, rows: int) -> Floats:
    return values if isinstance(values, np.ndarray) else np.full(rows, np.nan)


def _linear_variance(scenario: ScenarioState) -> float:
    """The variance of the true mean; NaN unless drawn columns enter it only as plain terms."""
    model, beta = scenario.model, scenario.beta
    if beta is None or scenario.mean_is_given or not model.centred:
        return np.nan
    drawn, slopes = model.predictors.drawn_names, {}
    for term, start in zip(model.design.terms, model.design.bounds, strict=False):
        if term.name in drawn and not term.factors:
            slopes[term.name] = beta[start]
        elif any(model.is_drawn(variable.name) for variable in term.variables):
            return np.nan
    at_zero = model.columns({name: np.zeros((model.rows, 1)) for name in drawn}, 1)
    variance = float(linear_mean(model, beta, at_zero).var())
    for group in model.predictors.drawn:
        vector = np.array([slopes.get(name, 0.0) for name in group.names])
        variance += vector @ group.covariance @ vector if vector.any() else 0.0
    return variance if np.isfinite(variance) else np.nan


def _sources(model: Model, terms: Iterable[Term]) -> set[str]:
    return {name for term in terms for v in term.variables for name in model.sources(v.name)}


def _given_coefficients(scenario: ScenarioState, model: Model) -> dict[str, float]:
    """Return the true coefficients of ``model`` that the scenario's ``beta`` determines.

    A name keeps its meaning where the models differ only by terms in other columns. It does not
    where one recodes the other, or has an interaction or power of a column that both use.
    """
    own = scenario.model
    if scenario.beta is None or scenario.beta[~own.estimable].any():
        return {}
    given = dict(zip(own.design.coef_names, scenario.beta, strict=True))
    if model is own:
        return given
    if own.design.intercept != model.design.intercept:
        return {}
    omitted = [term for term in own.design.terms if term not in model.design.terms]
    added = [term for term in model.design.terms if term not in own.design.terms]
    if not _sources(own, omitted).isdisjoint(_sources(model, added)):
        return {}
    real = [t for t in omitted if scenario.mean_is_given or any(map(given.get, t.column_names()))]
    if not (real or scenario.mean_is_given):  # the model contains the true mean
        return dict.fromkeys(model.design.coef_names, 0.0) | given
    shared = _sources(own, set(own.design.terms).difference(omitted))
    return given if shared.isdisjoint(_sources(own, real) | _sources(model, added)) else {}


class Theory:
    """Exact results for scenarios under one model.

    Results have a last axis of scenarios, and are NaN where nothing exact is known.
    """

    def __init__(
        self, scenarios: Sequence[ScenarioState], model: Model, weights: Floats | None = None
    ) -> None:
        self.scenarios, self.model, self.weights = scenarios, model, weights
        self.means = np.array([_by_row(scenario.mean, model.rows) for scenario in scenarios])
        self.variances = np.array([_by_row(scenario.sigma2, model.rows) for scenario in scenarios])
        for row, scenario in zip(self.variances, scenarios, strict=True):
            if not scenario.errors.variance_is_known:
                row[:] = np.nan
        self.equal = (self.variances == self.variances[:, :1]).all(axis=1)
        self.sigma2 = np.where(self.equal, self.variances[:, 0], self.variances.mean(axis=1))
        self.known = ~np.isnan(self.means[:, 0]) & model.fixed
        self.normal = (
            np.array([scenario.errors.normal for scenario in scenarios]) & self.equal & self.known
        )

    @cached_property
    def fit(self) -> Stats:
        """The fit of each true mean. Its residuals are what the model cannot represent."""
        means = np.where(self.known[:, None], self.means, np.inf)
        sample = self.model.sample_of(self.model.sample.x, means.T, self.weights)
        return fit_sample(sample, "classical", precisely=True)  # so batching changes no bits

    @property
    def represented(self) -> Flags:
        return self.fit.ss_resid <= _NEGLIGIBLE_MISFIT * self.sigma2

    def _squares(self, sums: Sums) -> Floats:
        return relative_squares(self.fit, sums)[0] * self.fit.resid_norm**2

    def tests(self, kind: int, alpha: float, robust: bool) -> tuple[Floats, Floats]:
        """The power and expected mean square of each term, and then of the whole model."""
        model, shape = self.model, (len(self.model.design.terms) + 1, len(self.scenarios))
        if not self.known.any() or self.weights is not None:
            return np.full(shape, np.nan), np.full(shape, np.nan)
        parts = terms_and_overall(self.fit, model, kind)
        signal, df = (
            np.vstack([self._squares(part) for part in parts]),
            np.vstack([part.df[:, :1] for part in parts]),
        )
        noise = df * self.sigma2
        if not self.equal.all():
            # A row adds its variance times its leverage on the term, which is the sum of
            # squares that the term finds in that row of the basis.
            unit_rows = model.stats(
                np.zeros(model.rows), np.ascontiguousarray(model.basis), np.ones(model.rows)
            )
            leverages = np.vstack(
                [part.values for part in terms_and_overall(unit_rows, model, kind)]
            )
            for s in np.flatnonzero(~self.equal):
                noise[:, s] = (leverages * self.variances[s]).sum(axis=1)
        exact = self.normal & self.represented & (self.sigma2 > 0) & (not robust)
        power = np.full(shape, np.nan)
        with quiet():
            if exact.any():
                power[:, exact] = noncentral_power(
                    signal[:, exact] / self.sigma2[exact], df, model.df_resid, alpha
                )
            return power, np.where(df > 0, (signal + noise) / df, np.nan)

    @cached_property
    def expected_mse(self) -> Floats:
        if not self.known.any() or self.weights is not None or self.model.df_resid < 1:
            return np.full(len(self.scenarios), np.nan)
        one_minus_leverage = 1 - (self.model.basis**2).sum(axis=0)
        noise = np.where(
            self.equal,
            self.sigma2 * self.model.df_resid,
            (self.variances * one_minus_leverage).sum(axis=1),
        )
        return (noise + self.fit.ss_resid) / self.model.df_resid

    def truth(self) -> Floats:
        """The true coefficients, then the true error variance and R squared."""
        model, names = self.model, self.model.design.coef_names
        truth = np.full((len(names) + 2, len(self.scenarios)), np.nan)
        truth[-2] = self.sigma2
        with quiet():
            if self.known.any():
                explained = self._squares(
                    sums_of_squares.overall(self.fit, model.design, CLASSICAL_COVARIANCE)
                )[0]
                truth[:-2] = Coefficients(self.fit).estimate
                truth[-1] = explained / (explained + self.fit.ss_resid + model.rows * self.sigma2)
            for s, scenario in enumerate(self.scenarios):
                given = _given_coefficients(scenario, model)
                truth[:-2, s] = [given.get(name, truth[k, s]) for k, name in enumerate(names)]
                if scenario.model is model and not model.fixed:
                    variance = np.float64(_linear_variance(scenario))
                    truth[-1, s] = variance / (variance + self.sigma2[s])
        if self.weights is not None:
            used = self.weights > 0
            truth[-2], truth[-1] = (self.variances * self.weights)[:, used].mean(axis=1), np.nan
        return truth
