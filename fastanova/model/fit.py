"""``Fit``: one response or a batch, however it was fitted."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..design.terms import Design
from ..kernels.jit import Floats
from ..report.document import Displayed, Document
from ..report.frames import long_frame
from ..runtime.caching import cached_property
from . import (
    contrasts,
    criteria,
    diagnostics,
    estimates,
    marginal,
    pictures,
    prediction,
    printing,
    replicates,
    squares,
)
from .axis import Axis
from .coefficients import Coefficients
from .ftests import Tested, quiet
from .influence import Influence, influence_in_rows
from .residuals import residuals_of
from .robust import warn_if_liberal
from .rows import Rows
from .stats import Moderation, Stats
from .status import Status
from .tables import AnovaTable, Test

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

    def __init__(
        self, design: Design, stats: Stats, axis: Axis, rows: Rows | None, cov: str
    ) -> None:
        self._design, self._stats, self._axis, self._source = design, stats, axis, rows
        self.cov = cov

    @cached_property
    def _coefficients(self) -> Coefficients:
        return Coefficients(self._stats)

    @cached_property
    def _model(self) -> Tested:
        return Tested(self._stats, partial(squares.overall, self._stats, self._design))

    @property
    def _rows(self) -> Rows:
        if self._source is None:
            raise ValueError(
                "this fit has only summary statistics, and no rows. For those of a simulation, "
                "use scenario.draw."
            )
        return self._source

    @property
    def coef_names(self) -> list[str]:
        """The coefficients' names, as R gives them."""
        return list(self._design.coef_names)

    @property
    def coef(self) -> Any:
        """The estimates. One that the rows cannot determine is NaN."""
        return self._axis.public(self._coefficients.estimate)

    @property
    def se(self) -> Any:
        """The standard errors, by the fit's ``cov``."""
        return self._axis.public(self._coefficients.se)

    @property
    def t(self) -> Any:
        """Each coefficient over its standard error."""
        return self._axis.public(self._coefficients.t)

    @property
    def p(self) -> Any:
        """The two-sided p-values of `t`."""
        return self._axis.public(self._coefficients.tests.p)

    def confint(self, level: float = 0.95) -> tuple[Any, Any]:
        """The ``(low, high)`` confidence limits of the coefficients.

        Examples
        --------
        >>> fit = fa.ols([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.8, 5.3])
        >>> np.round(fit.confint(0.9), 2)
        array([[-0.61,  0.86],
               [ 0.55,  1.2 ]])
        """
        low, high = self._coefficients.interval(level)
        return self._axis.public(low), self._axis.public(high)

    @property
    def responses(self) -> Any:
        """The responses' names or group keys, else their positions."""
        return self._axis.public(self._axis.labels)

    @cached_property
    def n(self) -> Any:
        """The number of rows used."""
        return self._axis.public(self._stats.n.astype(np.int64))

    @property
    def df_model(self) -> Any:
        """The rank of the design, less one if it spans a constant."""
        return self._axis.public(self._model.classical.df[0])

    @property
    def df_resid(self) -> Any:
        """The rows used, less the rank; after `moderate`, plus the prior's df."""
        return self._axis.public(self._stats.df_error)

    @property
    def ss_model(self) -> Any:
        """The regression sum of squares."""
        return self._axis.public(self._model.ss[0])

    @property
    def ss_resid(self) -> Any:
        """The residual sum of squares."""
        return self._axis.public(self._stats.ss_resid)

    @cached_property
    def ss_total(self) -> Any:
        """The sum of squares about the mean if the design spans a constant, else about zero."""
        return self._axis.public(self._model.ss[0] + self._stats.ss_resid)

    @cached_property
    def _sigma2(self) -> Floats:
        stats = self._stats
        with quiet():
            return np.square(stats.sigma) if stats.moderation else stats.ss_resid / stats.df_resid

    @property
    def sigma2(self) -> Any:
        """The residual mean square, which estimates the error variance; see also `moderate`."""
        return self._axis.public(self._sigma2)

    @property
    def _moderation(self) -> Moderation:
        if self._stats.moderation is None:
            raise AttributeError("only the result of fastanova.moderate has a prior")
        return self._stats.moderation

    @property
    def df_prior(self) -> float:
        """After `moderate`, the df of the prior variance."""
        return self._moderation.prior_df

    @property
    def s2_prior(self) -> Any:
        """After `moderate`, the prior variance: one number, or with a trend one a response."""
        variance = np.square(self._moderation.prior_sigma)
        return variance[0] if variance.size == 1 else self._axis.public(variance)

    @property
    def r2(self) -> Any:
        """`ss_model` over `ss_total`."""
        return self._axis.public(self._model.explained[0])

    @cached_property
    def adj_r2(self) -> Any:
        """R² adjusted for the number of columns."""
        df_model, df_resid = self._model.classical.df[0], self._stats.df_resid
        return self._axis.public(criteria.adjusted_r2(self._model.explained[0], df_model, df_resid))

    @cached_property
    def _loglik(self) -> Floats:
        stats = self._stats
        log_weights = self._source.sum_log_weights() if self._source else 0.0
        return criteria.loglik(stats.n, stats.unit, stats.status, log_weights)

    @property
    def loglik(self) -> Any:
        """The normal log-likelihood at its maximum."""
        return self._axis.public(self._loglik)

    @property
    def aic(self) -> Any:
        """Akaike's criterion. As in R, the variance counts as a parameter."""
        return self._axis.public(criteria.aic(self._loglik, self._stats.rank))

    @property
    def bic(self) -> Any:
        """Schwarz's criterion. As in R, the variance counts as a parameter."""
        return self._axis.public(criteria.bic(self._loglik, self._stats.rank, self._stats.n))

    @property
    def status(self) -> Any:
        """The `Status` flags of each response; 0 is fine."""
        status = self._stats.status
        return Status(int(status[0])) if self._axis.single else self._axis.public(status)

    def _test(self, tested: Tested, row: int, position: int, kind: int) -> Test:
        """The test of the term at ``position``, which is that ``row`` of ``tested``."""
        term, stats = self._design.terms[position], self._stats
        found = partial(self._term_estimates, position, kind)
        given = tested.tests.row(row), self._axis, stats.mean, stats.status
        return Test(term.name, *given, found, contrast=term.contrast)

    def _term_estimates(self, position: int, kind: int) -> dict[str, Floats]:
        given = self._stats, self._design, self._source, position, kind
        return estimates.of_term(*given, lambda: self._coefficients)

    def _overall_estimates(self) -> dict[str, Floats]:
        if not self._design.intercept and self._stats.factors.kept[:, -1].any():
            return {}  # what is tested is how the coefficients differ, not their values
        found, columns = self._coefficients, slice(self._design.intercept, None)
        names = self._design.coef_names[columns]
        return estimates.named(names, found.estimate[columns], found.se[columns])

    @cached_property
    def overall(self) -> Test:
        """The F test of the whole model against a constant, or against zero (see `ss_total`)."""
        terms, stats = self._design.terms, self._stats
        warn_if_liberal(stats, self._source, terms, together=True)
        given = self._model.tests, self._axis, stats.mean, stats.status, self._overall_estimates
        return Test("overall", *given, contrast=terms[0].contrast if len(terms) == 1 else None)

    def test(self, term: Any, rhs: Any = 0.0) -> Test:
        """A term's type II test, or the F test of a linear hypothesis about the coefficients.

        Parameters
        ----------
        term
            A term's name: it is adjusted for every term that does not contain it. Or equations,
            such as ``"groupB - groupC = 0"``, in a list or separated by commas. Or a matrix L,
            with a column for each coefficient, to test ``L @ coef = rhs``.
        rhs
            With a matrix, one value for all its rows or one for each.

        Examples
        --------
        >>> fit = fa.lm("y ~ g", {"g": list("aabbcc"), "y": [1.0, 2.0, 4.0, 5.0, 7.0, 9.0]})
        >>> test = fit.test("gc - gb = 0")
        >>> float(test.estimate), float(test.p.round(3))
        (3.5, 0.039)
        """
        if not contrasts.names_a_term(self._design, term):
            return contrasts.test_hypothesis(self, term, rhs)
        if np.any(rhs):
            raise ValueError(f"rhs= goes with a matrix; write an equation such as '{term} = 1'")
        design, position = self._design, self._design.find(term)
        warn_if_liberal(self._stats, self._source, [design.terms[position]])
        tested = Tested(
            self._stats, partial(squares.type_two, self._stats, design, self._source, [position])
        )
        return self._test(tested, 0, position, 2)

    def anova(self, type: int | str = 1) -> AnovaTable:
        """The table of every term.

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
        stats, design, kind = self._stats, self._design, squares.of_type(type)
        warn_if_liberal(stats, self._source, design.terms)
        ask = partial(squares.every_term, stats, design, self._source, kind)
        return AnovaTable(self, kind, Tested(stats, ask))

    def tukey(self, term: str, level: float = 0.95) -> "pd.DataFrame":
        """All the pairwise differences of a factor's marginal means, by Tukey's method.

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
        return marginal.tukey(self, term, level)

    def lack_of_fit(self) -> Test:
        """Test the model against the means of the rows that have equal predictors.

        Examples
        --------
        >>> fit = fa.ols([1, 1, 2, 2, 3, 3], [1.0, 1.2, 3.9, 4.1, 9.1, 8.9])
        >>> float(fit.lack_of_fit().p.round(3))
        0.003
        """
        return replicates.lack_of_fit(self)

    def predict(
        self, new: Any, interval: str | None = None, level: float = 0.95, *, weights: Any = None
    ) -> Any:
        """The means at new rows, as (rows,) or (rows, responses); with an interval, a
        `Prediction` of ``(fit, low, high)``.

        Parameters
        ----------
        new
            A table with the formula's columns, or an array like the ``X`` that was fitted.
        interval
            ``"confidence"`` for the mean, or ``"prediction"`` for a new observation.
        level
            The interval's.
        weights
            For predictions from a weighted fit, the new rows' weights. By default they are
            read from the column that the fit's were.

        Examples
        --------
        >>> fit = fa.lm("y ~ g", {"g": list("aabbcc"), "y": [1.0, 2.0, 4.0, 5.0, 7.0, 9.0]})
        >>> fit.predict({"g": ["a", "c"]}).round(2)
        array([1.5, 8. ])
        """
        return prediction.predict(self, new, interval, level, weights)

    def influence(self) -> Influence:
        """Each row's leverage, residuals in standard errors and Cook's distance, like `fitted`.

        Examples
        --------
        >>> fit = fa.ols([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.8, 5.3])
        >>> fit.influence().cooks_distance.round(2)
        array([0.35, 0.1 , 0.06, 0.47, 1.12])
        """
        return Influence._make(map(self._arranged, influence_in_rows(self._rows)))

    def diagnostics(self) -> "pd.DataFrame":
        """A row for each response, with tests of linearity (RESET), equal variance
        (Breusch-Pagan) and normality (Jarque-Bera), and Durbin and Watson's statistic.

        Examples
        --------
        >>> x = np.arange(20.0)
        >>> bool(fa.ols(x, np.exp(x / 5)).diagnostics().reset_p[0] < 0.001)
        True
        """
        return diagnostics.tests(self)

    def plot(self, kind: str = "fit", ax: Any = None, **options: Any) -> Any:
        """Draw one response's fit, and return the axes.

        Parameters
        ----------
        kind
            ``"fit"``, with its confidence and prediction bands; the ``"decomposition"`` of its
            sums of squares, or that as the ``"variance"`` changes; ``"observed"`` against
            fitted values; or the four panels of ``"residuals"``.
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
        return pictures.plot(self, kind, ax, options)

    def _by_row(self, as_fitted: bool) -> Floats:
        return self._arranged(residuals_of(self._rows, as_fitted))

    def _arranged(self, values: Floats) -> Floats:
        values = self._rows.arranged(values)
        return values[:, 0] if self._axis.single and values.ndim == 2 else values

    def fitted(self) -> Floats:
        """The fitted values, a row for each row of the input; NaN where a value was missing.

        With ``by=`` the groups share one column, in the input's order, and a selection
        has only its own groups' rows.

        Examples
        --------
        >>> fit = fa.ols([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.8, 5.3])
        >>> fit.fitted().round(2)
        array([1.  , 2.03, 3.06, 4.09, 5.12])
        """
        return self._by_row(as_fitted=True)

    def residuals(self) -> Floats:
        """The response less `fitted`, not weighted.

        Examples
        --------
        >>> fit = fa.ols([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.8, 5.3])
        >>> fit.residuals().round(2)
        array([ 0.1 , -0.13,  0.14, -0.29,  0.18])
        """
        return self._by_row(as_fitted=False)

    def summary(self) -> Document:
        """What R's ``summary`` prints; for a batch, an overview. See `Document.format`.

        Examples
        --------
        >>> fit = fa.ols([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.8, 5.3])
        >>> "Adjusted R-squared" in str(fit.summary())
        True
        """
        return printing.summary(self) if self._axis.count == 1 else printing.overview(self)

    def tidy(self, level: float | None = None) -> "pd.DataFrame":
        """A row for each response and coefficient, with confidence limits if given a level.

        Examples
        --------
        >>> fit = fa.ols([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.8, 5.3])
        >>> fit.tidy()[["term", "estimate", "p_value"]].round(3)
                  term  estimate  p_value
        0  (Intercept)     -0.03    0.910
        1           x1      1.03    0.001
        """
        found = self._coefficients
        columns = {
            "estimate": found.estimate,
            "std_error": found.se,
            "statistic": found.t,
            "p_value": found.tests.p,
            "neg_log10_p": found.tests.neg_log10_p,
        }
        if level is not None:
            columns["conf_low"], columns["conf_high"] = found.interval(level)
        return long_frame(self._axis.labels, self._design.coef_names, columns)

    def glance(self) -> "pd.DataFrame":
        """A row for each response, with its overall test.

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
        columns = {name: getattr(self, name) for name in before}
        columns |= {
            "statistic": self.overall.F,
            "p_value": self.overall.p,
            "neg_log10_p": self.overall.neg_log10_p,
        }
        columns |= {
            "loglik": self.loglik,
            "aic": self.aic,
            "bic": self.bic,
            "status": self._stats.status,
        }
        return long_frame(self._axis.labels, None, columns)

    def __len__(self) -> int:
        return self._axis.count

    def __iter__(self) -> Iterator["Fit"]:
        return iter([self]) if self._axis.single else (self[j] for j in range(len(self)))

    def __getitem__(self, key: Any) -> "Fit":
        """Select responses by position, slice, mask or list of positions."""
        index, axis = self._axis.select(key)
        rows = self._source and self._source.take(index)
        stats = rows.stats if rows else self._stats.take(index)
        return Fit(self._design, stats, axis, rows, self.cov)

    def sel(self, label: Any) -> "Fit":
        """Select a response by its name or group key, or several by a list of them.

        Examples
        --------
        >>> fit = fa.ols([1, 2, 3, 4], {"up": [1, 3, 2, 5], "down": [8, 5, 4, 1]})
        >>> fit.sel("down").coef.round(1)
        array([10. , -2.2])
        """
        position = self._axis.find(label)
        return self if self._axis.single else self[position]

    def _document(self) -> Document:
        return printing.coefficients(self) if self._axis.count == 1 else printing.overview(self)
