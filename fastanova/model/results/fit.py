"""``Fit``, the result of fitting a linear model to one response or many."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fastanova.kernels.simd.arrays import Floats
from fastanova.model.checks import diagnostics, prediction, random_effects
from fastanova.model.checks.influence import Influence, influence_in_rows
from fastanova.model.checks.lack_of_fit import against_pure_error
from fastanova.model.fitting.residuals import residuals_of
from fastanova.model.fitting.status import Status
from fastanova.model.fitting.variances import FromRows, Moderation
from fastanova.model.inference import (
    contrasts,
    criteria,
    marginal_means,
    sums_of_squares,
    term_tests,
)
from fastanova.model.inference.coefficients import Coefficients
from fastanova.model.inference.state import FitState
from fastanova.model.results import pictures, printing
from fastanova.model.results.tables import AnovaTable, Test
from fastanova.report.document import Displayed, Document
from fastanova.report.frames import long_frame

if TYPE_CHECKING:
    import pandas as pd


class Fit(Displayed):
    """Linear models of one response or many, from `lm`, `ols`, `ols_stack` or `from_summary`.

    Arrays have the coefficient or term axis first and the response axis last; a lone
    response has no response axis. They are computed on first use, and are read-only.

    Examples
    --------
    >>> fit = fa.lm("cbind(a, b) ~ x", {"x": [1, 2, 3, 4], "a": [1, 3, 2, 5], "b": [8, 5, 4, 1]})
    >>> fit.coef.round(2)
    array([[ 0. , 10. ],
           [ 1.1, -2.2]])
    >>> float(fit.sel("b").r2.round(3))
    0.968
    """

    def __init__(self, state: FitState) -> None:
        self.state = state

    @property
    def cov(self) -> str:
        """The coefficients' covariance estimator: ``"classical"``, or ``"HC0"`` to ``"HC3"``."""
        return self.state.cov

    def _public(self, values: NDArray[Any]) -> Any:
        return self.state.axis.public(values)

    def _by_coefficient(self, values: NDArray[Any]) -> Any:
        return self._public(values[self.state.design.shown])

    @cached_property
    def _tested_coefficients(self) -> Coefficients:
        return term_tests.coefficients(self.state)

    @property
    def coef_names(self) -> list[str]:
        """The coefficients' names, as R gives them."""
        return list(self.state.design.coef_names[self.state.design.shown])

    @property
    def coef(self) -> Any:
        """The estimated coefficients; NaN for one that the data cannot determine."""
        return self._by_coefficient(self.state.coefficients.estimate)

    @property
    def se(self) -> Any:
        """The coefficients' standard errors, from the estimator named by `cov`."""
        return self._by_coefficient(self.state.coefficients.se)

    @property
    def t(self) -> Any:
        """The t statistics: each coefficient divided by its standard error."""
        return self._by_coefficient(self.state.coefficients.t)

    @property
    def p(self) -> Any:
        """The two-sided p-values of `t`."""
        return self._by_coefficient(self._tested_coefficients.tests.p)

    @property
    def coef_df(self) -> Any:
        """The degrees of freedom of each coefficient's t test and interval."""
        found = self.state.coefficients
        return self._by_coefficient(np.broadcast_to(found.df, found.estimate.shape))

    def confint(self, level: float = 0.95) -> tuple[Any, Any]:
        """Return the coefficients' ``(low, high)`` confidence limits, each shaped like `coef`.

        Examples
        --------
        >>> fit = fa.ols([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.8, 5.3])
        >>> np.round(fit.confint(0.9), 2)
        array([[-0.61,  0.86],
               [ 0.55,  1.2 ]])
        """
        low, high = self._tested_coefficients.interval(level)
        return self._by_coefficient(low), self._by_coefficient(high)

    @property
    def responses(self) -> Any:
        """The responses' names or group keys, else their positions."""
        return self._public(self.state.axis.labels)

    @cached_property
    def n(self) -> Any:
        """The number of rows used."""
        return self._public(self.state.stats.n.astype(np.int64))

    @property
    def df_model(self) -> Any:
        """The rank of the design, less one if it spans a constant."""
        return self._public(self.state.df_model)

    @property
    def df_resid(self) -> Any:
        """The residual df: rows used minus rank. `moderate` adds the prior's df."""
        return self._public(self.state.df_error)

    @property
    def ss_model(self) -> Any:
        """The regression sum of squares."""
        return self._public(self.state.by_least_squares("ss_model").model.ss[0])

    @property
    def ss_resid(self) -> Any:
        """The residual sum of squares."""
        return self._public(self.state.by_least_squares("ss_resid").stats.ss_resid)

    @property
    def ss_total(self) -> Any:
        """The sum of squares about the mean if the design spans a constant, else about zero."""
        return self._public(self.state.ss_total)

    @property
    def sigma2(self) -> Any:
        """The residual mean square, which estimates the error variance; see also `moderate`."""
        return self._public(self.state.sigma2)

    @property
    def _moderation(self) -> Moderation:
        if self.state.stats.moderation is None:
            raise AttributeError("only the result of fastanova.moderate has a prior")
        return self.state.stats.moderation

    @property
    def df_prior(self) -> float:
        """After `moderate`, the df of the prior variance."""
        return self._moderation.prior_df

    @property
    def s2_prior(self) -> Any:
        """After `moderate`, the prior variance: a scalar, or with a trend one per response."""
        variance = np.square(self._moderation.prior_sigma)
        return variance[0] if variance.size == 1 else self._public(variance)

    @property
    def r2(self) -> Any:
        """R²: `ss_model` divided by `ss_total`."""
        return self._public(self.state.r2)

    @property
    def adj_r2(self) -> Any:
        """R² adjusted for the number of columns."""
        return self._public(self.state.adj_r2)

    @property
    def loglik(self) -> Any:
        """The normal log-likelihood at its maximum; for a mixed model, the restricted one."""
        return self._public(self.state.loglik)

    @property
    def aic(self) -> Any:
        """Akaike's criterion. As in R, the variance counts as a parameter."""
        return self._public(criteria.aic(self.state.loglik, self.state.whole_rank))

    @property
    def bic(self) -> Any:
        """Schwarz's criterion. As in R, the variance counts as a parameter."""
        return self._public(
            criteria.bic(self.state.loglik, self.state.whole_rank, self.state.stats.n)
        )

    @property
    def status(self) -> Any:
        """The `Status` flags of each response; 0 means that none is set."""
        status = self.state.stats.status
        return Status(int(status[0])) if self.state.axis.single else self._public(status)

    @cached_property
    def overall(self) -> Test:
        """The F test of the whole model against a constant, or against zero (see `ss_total`)."""
        return Test(term_tests.overall(self.state))

    def test(self, term: Any, rhs: Any = 0.0) -> Test:
        """Test a term (type II) or a linear hypothesis about the coefficients; return a `Test`.

        Parameters
        ----------
        term
            A term's name: it is adjusted for every term that does not contain it. Or equations,
            such as ``"groupB - groupC = 0"``, in a list or separated by commas. Or a matrix L,
            with a column for each coefficient, to test ``L @ coef = rhs``.
        rhs
            With a matrix L, the right-hand side: one value for all its rows or one for each.

        Examples
        --------
        >>> fit = fa.lm("y ~ g", {"g": list("aabbcc"), "y": [1.0, 2.0, 4.0, 5.0, 7.0, 9.0]})
        >>> test = fit.test("gc - gb = 0")
        >>> float(test.estimate), float(test.p.round(3))
        (3.5, 0.039)
        """
        if not contrasts.names_a_term(self.state.design, term):
            return Test(contrasts.test_hypothesis(self.state, term, rhs))
        if np.any(rhs):
            raise ValueError(f"rhs= goes with a matrix; write an equation such as '{term} = 1'")
        return Test(term_tests.type_two(self.state, self.state.design.find(term)))

    def anova(self, type: int | str = 1) -> AnovaTable:
        """Test every term, and return an `AnovaTable`.

        Parameters
        ----------
        type
            1 adjusts a term for those before it, as R's ``anova`` does; 2 for those that do
            not contain it; 3 for all the others, with factors coded to sum to zero.

        Examples
        --------
        >>> fit = fa.lm("y ~ g", {"g": list("aabbcc"), "y": [1.0, 2.0, 4.0, 5.0, 7.0, 9.0]})
        >>> fit.anova(type=2).p.round(3)
        array([0.017])
        """
        return AnovaTable(term_tests.table(self.state, sums_of_squares.of_type(type)))

    def tukey(self, term: str, level: float = 0.95) -> "pd.DataFrame":
        """Compare all pairs of a factor's marginal means by Tukey's method; return a DataFrame.

        Other factors, and numeric predictors of two values, are averaged over their levels
        equally. Other predictors are at their means. ``p_adjusted`` and the intervals hold for all
        of one response's pairs together.

        Examples
        --------
        >>> fit = fa.lm("y ~ g", {"g": list("aabbcc"), "y": [1.0, 2.0, 4.0, 5.0, 7.0, 9.0]})
        >>> fit.tukey("g")[["contrast", "estimate", "p_adjusted"]].round(3)
          contrast  estimate  p_adjusted
        0      b-a       3.0       0.113
        1      c-a       6.5       0.015
        2      c-b       3.5       0.078
        """
        return marginal_means.tukey(self.state, term, level)

    def lack_of_fit(self) -> Test:
        """Return the `Test` of lack of fit against pure error.

        Pure error is the variation among rows that have equal predictors.

        Examples
        --------
        >>> fit = fa.ols([1, 1, 2, 2, 3, 3], [1.0, 1.2, 3.9, 4.1, 9.1, 8.9])
        >>> float(fit.lack_of_fit().p.round(3))
        0.003
        """
        return Test(against_pure_error(self.state.ordinary("lack_of_fit")))

    def predict(
        self, new: Any, interval: str | None = None, level: float = 0.95, *, weights: Any = None
    ) -> Any:
        """Predict the mean at new rows, as an array (rows,) or (rows, responses).

        With ``interval``, return a `Prediction` of three such arrays: ``(fit, low, high)``.
        A mixed model adds the effects of the levels that it knows. Those of a new level, or of a
        grouping that ``new`` lacks, are 0, and only such rows have intervals.

        Parameters
        ----------
        new
            A table with the formula's columns, or an array like the ``X`` that was fitted.
        interval
            ``"confidence"`` for the mean, or ``"prediction"`` for a new observation.
        level
            The interval's confidence level.
        weights
            The new rows' weights, for a prediction interval from a weighted fit. By default they
            are read from the column of ``new`` that has the name of the fit's weights.

        Examples
        --------
        >>> fit = fa.lm("y ~ g", {"g": list("aabbcc"), "y": [1.0, 2.0, 4.0, 5.0, 7.0, 9.0]})
        >>> fit.predict({"g": ["a", "c"]}).round(2)
        array([1.5, 8. ])
        """
        return prediction.predict(self.state.with_dummies("predict"), new, interval, level, weights)

    def influence(self) -> Influence:
        """Return an `Influence`: each row's leverage, scaled residuals and Cook's distance.

        Its arrays are shaped like `fitted`.

        Examples
        --------
        >>> fit = fa.ols([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.8, 5.3])
        >>> fit.influence().cooks_distance.round(2)
        array([0.35, 0.1 , 0.06, 0.47, 1.12])
        """
        return Influence._make(
            map(self._arranged, influence_in_rows(self.state.ordinary("influence").rows))
        )

    def diagnostics(self) -> "pd.DataFrame":
        """Check the model's assumptions, and return a DataFrame with a row for each response.

        It has tests of linearity (RESET), equal variance (Breusch-Pagan) and normality
        (Jarque-Bera), and the Durbin-Watson statistic.

        Examples
        --------
        >>> x = np.arange(20.0)
        >>> bool(fa.ols(x, np.exp(x / 5)).diagnostics().reset_p[0] < 0.001)
        True
        """
        return diagnostics.tests(self.state.ordinary("diagnostics"))

    def plot(self, kind: str = "fit", ax: Any = None, **options: Any) -> Any:
        """Draw one response's fit, and return the axes.

        Parameters
        ----------
        kind
            ``"fit"`` draws the curve with its confidence and prediction bands, ``"decomposition"``
            the sums of squares, ``"variance"`` how those change with the error variance,
            ``"observed"`` the response against the fitted values, and ``"residuals"`` four
            diagnostic panels. A mixed model has only ``"variances"``, its variances' shares, which
            takes a whole batch.
        ax
            The matplotlib axes to draw on, one for each panel.
        **options
            ``"fit"`` takes ``x``, the predictor to draw, and ``level``. ``"variance"`` takes
            ``sigma2``, the values to show side by side in place of a slider.

        Examples
        --------
        >>> fit = fa.ols([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.8, 5.3])
        >>> fit.plot("observed").get_xlabel()
        'fitted value'
        """
        return pictures.plot(self.state.with_dummies("plot"), kind, ax, options)

    def _by_row(self, as_fitted: bool) -> Floats:
        values = self._arranged(residuals_of(self.state.rows, as_fitted))
        if self.state.stats.mixed:
            effects = random_effects.Predicted(self.state, "fitted").on_the_rows()
            values += (effects if as_fitted else -effects).reshape(values.shape)
        return values

    def _arranged(self, values: Floats) -> Floats:
        values = self.state.rows.arranged(values)
        return values[:, 0] if self.state.axis.single and values.ndim == 2 else values

    def fitted(self) -> Floats:
        """Return the fitted values, a row for each input row; NaN where a value was missing.

        With ``by=`` the groups share one column, in the input's order, and a selection
        has only its own groups' rows. A mixed model's include its random effects.

        Examples
        --------
        >>> fit = fa.ols([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.8, 5.3])
        >>> fit.fitted().round(2)
        array([1.  , 2.03, 3.06, 4.09, 5.12])
        """
        return self._by_row(as_fitted=True)

    def residuals(self) -> Floats:
        """Return the unweighted residuals: the response minus `fitted`.

        Examples
        --------
        >>> fit = fa.ols([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.8, 5.3])
        >>> fit.residuals().round(2)
        array([ 0.1 , -0.13,  0.14, -0.29,  0.18])
        """
        return self._by_row(as_fitted=False)

    def variances(self) -> "pd.DataFrame":
        """Return a mixed model's variances, as a DataFrame with the residual one last.

        A row whose ``other`` is not null is the covariance of two effects. ``share`` is the part of
        a row's variance that each makes up, on average; a response's shares add up to 1.

        Examples
        --------
        >>> data = {"g": list("aabbcc"), "y": [1.0, 2.0, 4.0, 5.0, 7.0, 9.0]}
        >>> fa.lm("y ~ (1 | g)", data).variances()[["group", "variance", "share"]].round(2)
              group  variance  share
        0         g     10.08   0.91
        1  Residual      1.00   0.09
        """
        return random_effects.variances_frame(self.state)

    def random_effects(self) -> "pd.DataFrame":
        """Return a DataFrame of a mixed model's predicted effects, for each level and term.

        Examples
        --------
        >>> data = {"g": list("aabbcc"), "y": [1.0, 2.0, 4.0, 5.0, 7.0, 9.0]}
        >>> fa.lm("y ~ (1 | g)", data).random_effects().estimate.round(2).tolist()
        [-3.02, -0.16, 3.18]
        """
        return random_effects.Predicted(self.state, "random_effects").frame(self.state.axis.labels)

    def summary(self) -> Document:
        """Return what R's ``summary`` prints, as a `Document`; for many responses, an overview.

        Examples
        --------
        >>> fit = fa.ols([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.8, 5.3])
        >>> "Adjusted R-squared" in str(fit.summary())
        True
        """
        return (
            printing.summary(self.state)
            if self.state.axis.count == 1
            else printing.overview(self.state)
        )

    def tidy(self, level: float | None = None) -> "pd.DataFrame":
        """Return a DataFrame with a row for each response and coefficient.

        A confidence ``level``, such as 0.95, adds the columns ``conf_low`` and ``conf_high``.

        Examples
        --------
        >>> fit = fa.ols([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.8, 5.3])
        >>> fit.tidy()[["term", "estimate", "p_value"]].round(3)
                  term  estimate  p_value
        0  (Intercept)     -0.03    0.910
        1           x1      1.03    0.001
        """
        found = self._tested_coefficients
        columns = {
            "estimate": found.estimate,
            "std_error": found.se,
            "statistic": found.t,
            "p_value": found.tests.p,
            "neg_log10_p": found.tests.neg_log10_p,
        }
        if found.df.ndim == 2:
            columns["df"] = found.df
        if level is not None:
            columns["conf_low"], columns["conf_high"] = found.interval(level)
        columns = {name: values[self.state.design.shown] for name, values in columns.items()}
        return long_frame(self.state.axis.labels, self.coef_names, columns)

    def glance(self) -> "pd.DataFrame":
        """Return a DataFrame with each response's measures of fit and overall F test.

        Examples
        --------
        >>> fit = fa.ols([1, 2, 3, 4], [[1, 8], [3, 5], [2, 4], [5, 1]])
        >>> fit.glance()[["response", "n", "r2"]].round(2)
           response  n    r2
        0         0  4  0.69
        1         1  4  0.97
        """
        before = (
            "n",
            "df_model",
            "df_resid",
            "ss_model",
            "ss_resid",
            "ss_total",
            "sigma2",
            "r2",
            "adj_r2",
        )
        mixed = self.state.stats.mixed is not None
        columns = {
            x: getattr(self, x)
            for x in before
            if not (mixed and x.startswith(("ss_", "r2", "adj_")))
        }
        if mixed or isinstance(self.state.stats.variances, FromRows):
            columns["df_denominator"] = self.overall.df_resid
        columns |= {
            "statistic": self.overall.F,
            "p_value": self.overall.p,
            "neg_log10_p": self.overall.neg_log10_p,
        }
        columns |= {
            "loglik": self.loglik,
            "aic": self.aic,
            "bic": self.bic,
            "status": self.state.stats.status,
        }
        return long_frame(self.state.axis.labels, None, columns)

    def __len__(self) -> int:
        return self.state.axis.count

    def __iter__(self) -> Iterator["Fit"]:
        return iter([self]) if self.state.axis.single else (self[j] for j in range(len(self)))

    def __getitem__(self, key: Any) -> "Fit":
        """Select responses by position, slice, mask or list of positions."""
        return Fit(self.state.select(key))

    def sel(self, label: Any) -> "Fit":
        """Return the `Fit` of the response with this name or group key, or of a list of them.

        Examples
        --------
        >>> fit = fa.ols([1, 2, 3, 4], {"up": [1, 3, 2, 5], "down": [8, 5, 4, 1]})
        >>> fit.sel("down").coef.round(1)
        array([10. , -2.2])
        """
        position = self.state.axis.find(label)
        return self if self.state.axis.single else self[position]

    def _document(self) -> Document:
        return (
            printing.coefficients(self.state)
            if self.state.axis.count == 1
            else printing.overview(self.state)
        )


def state_of(fit: Any, function: str) -> FitState:
    """Unwrap a user's `Fit`, or raise a TypeError that names ``function``."""
    if not isinstance(fit, Fit):
        raise TypeError(f"{function} takes a Fit, not {type(fit).__name__}")
    return fit.state
