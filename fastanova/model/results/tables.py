"""``Test`` and ``AnovaTable``: F tests as users read, rank and print them."""

import numbers
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fastanova.design.arguments import require_probability
from fastanova.design.formula.terms import RESIDUALS, TOTAL
from fastanova.kernels.simd.arrays import Floats
from fastanova.model.fitting.storage import pick
from fastanova.model.inference import multiplicity
from fastanova.model.inference.axis import Axis
from fastanova.model.inference.distributions import critical_f, critical_t
from fastanova.model.inference.ftests import FTests
from fastanova.model.inference.term_tests import TableState, TestState
from fastanova.model.results import discoveries, printing
from fastanova.report.document import Displayed, Document
from fastanova.report.frames import long_frame, text_column

if TYPE_CHECKING:
    import pandas as pd


class FResults(Displayed):
    """Base class of the results that hold F tests."""

    _tests: FTests
    _axis: Axis

    def _public(self, values: NDArray[Any]) -> Any:
        return self._axis.public(values)

    @property
    def responses(self) -> Any:
        """The responses' names or group keys, else their positions."""
        return self._axis.public(self._axis.labels)

    @property
    def F(self) -> Any:
        """The F statistics; NaN where a test is undefined."""
        return self._public(self._tests.F)

    @property
    def df(self) -> Any:
        """The numerator degrees of freedom: the rank of the hypothesis."""
        return self._public(self._tests.df)

    @property
    def df_resid(self) -> Any:
        """The denominator degrees of freedom."""
        return self._axis.public(self._tests.df_resid)

    @property
    def p(self) -> Any:
        """The p-values."""
        return self._public(self._tests.p)

    @property
    def neg_log10_p(self) -> Any:
        """Minus log10 of `p`, which stays finite where `p` rounds to 0."""
        return self._public(self._tests.neg_log10_p)

    def critical(self, alpha: float = 0.05) -> Any:
        """Return the critical F, above which each test rejects at level ``alpha``.

        Examples
        --------
        >>> fit = fa.lm("y ~ g", {"g": list("aabbcc"), "y": [1.0, 2.0, 4.0, 5.0, 7.0, 9.0]})
        >>> float(fit.overall.critical(0.05).round(2))
        9.55
        """
        return self._public(critical_f(alpha, self._tests.df, self._tests.df_resid))

    def _test_columns(self, adjust: str | None) -> dict[str, NDArray[Any]]:
        tests = self._tests
        columns = {"statistic": tests.F, "p_value": tests.p, "neg_log10_p": tests.neg_log10_p}
        if adjust is not None:
            columns["p_adjusted"] = multiplicity.adjust_rows(tests.p, adjust)
        return columns


class Test(FResults):
    """One F test for each response, as from `Fit.test` or `oneway`.

    Attributes
    ----------
    term : str
        The term or hypothesis that was tested.
    contrast : str or None
        For a term with a factor, which levels the estimates compare, such as ``"case - control"``.

    Examples
    --------
    >>> y = np.array([[1, 5], [2, 3], [4, 6], [8, 4], [9, 5]])
    >>> test = fa.ols([1, 2, 3, 4, 5], y).test("x1")
    >>> test.top(1)[["response", "estimate", "p_adjusted"]].round(3)
       response  estimate  p_adjusted
    0         0       2.2       0.009
    """

    __test__ = False  # pytest would otherwise collect it wherever it is imported

    def __init__(self, state: TestState) -> None:
        self.state, self.term, self.contrast = state, state.term, state.contrast
        self._tests, self._axis = state.tests, state.axis

    @cached_property
    def _estimates(self) -> dict[str, Floats]:
        return self.state.estimates()

    def _public(self, values: NDArray[Any]) -> Any:
        return self._axis.public(values[0])

    @property
    def status(self) -> Any:
        """The `Status` flags of each response; 0 means that none is set."""
        return self._axis.public(self.state.status)

    def _estimated(self, name: str) -> Floats:
        if name not in self._estimates:
            raise AttributeError("only a test of one coefficient or contrast has an estimate")
        return self._estimates[name]

    @property
    def estimate(self) -> Any:
        """The estimated coefficient or contrast. Only a test of a single one has it."""
        return self._axis.public(self._estimated("estimate"))

    @property
    def se(self) -> Any:
        """The standard error of `estimate`."""
        return self._axis.public(self._estimated("std_error"))

    def confint(self, level: float = 0.95) -> tuple[Any, Any]:
        """Return the ``(low, high)`` confidence limits of `estimate`.

        Examples
        --------
        >>> fit = fa.lm("y ~ g", {"g": list("aabbcc"), "y": [1.0, 2.0, 4.0, 5.0, 7.0, 9.0]})
        >>> np.round(fit.test("gc - gb = 0").confint(), 2)
        array([0.32, 6.68])
        """
        half = self._estimated("std_error") * critical_t(level, self._tests.df_resid)
        half[np.isnan(self._tests.ratio[0])] = np.nan
        estimate = self._estimated("estimate")
        return self._axis.public(estimate - half), self._axis.public(estimate + half)

    def _columns(self, adjust: str | None) -> dict[str, NDArray[Any]]:
        dfs = {"df": self._tests.df, "df_resid": self._tests.df_resid}
        return {"mean": self.state.mean, **self._estimates, **dfs, **self._test_columns(adjust)}

    def _frame(self, labels: NDArray[Any], columns: dict[str, NDArray[Any]]) -> "pd.DataFrame":
        frame = long_frame(labels, None, columns)
        if self.contrast is not None and "estimate" in columns:  # of a single estimate only
            frame["contrast"] = text_column([self.contrast], len(frame))
        return frame

    def to_frame(self, adjust: str | None = None) -> "pd.DataFrame":
        """Return a DataFrame with a row for each response.

        ``adjust`` names a method of `fastanova.adjust`, and adds the column ``p_adjusted``.

        Examples
        --------
        >>> fit = fa.ols([1, 2, 3, 4], [[1, 8], [3, 5], [2, 4], [5, 1]])
        >>> fit.test("x1").to_frame("holm")[["response", "p_adjusted"]].round(3)
           response  p_adjusted
        0         0       0.168
        1         1       0.032
        """
        return self._frame(self._axis.labels, self._columns(adjust))

    def top(self, k: int = 10, adjust: str | None = "bh") -> "pd.DataFrame":
        """Return the ``k`` most significant rows of `to_frame`, indexed by response position.

        ``p_adjusted`` is adjusted over all the responses, by the method ``adjust``.

        Examples
        --------
        >>> fit = fa.ols([1, 2, 3, 4], [[1, 8], [3, 5], [2, 4], [5, 1]])
        >>> fit.test("x1").top(1).response.tolist()
        [1]
        """
        if not isinstance(k, numbers.Integral) or k < 0:
            raise ValueError(f"k must be a whole number that is not negative, not {k!r}")
        p, strength = self._tests.p[0], self._tests.neg_log10_p[0]
        ranked = np.sort(p)
        ranked = ranked[: np.searchsorted(ranked, np.nan)]
        best = np.flatnonzero(p <= (ranked[min(k, ranked.size) - 1] if k and ranked.size else -1))
        best = best[np.argsort(-strength[best], kind="stable")[:k]]
        columns = {name: pick(values, best) for name, values in self._columns(None).items()}
        if adjust is not None:
            adjusted = multiplicity.adjust_sorted(ranked, adjust, ranked.size)
            columns["p_adjusted"] = adjusted[np.searchsorted(ranked, p[best])]
        return self._frame(self._axis.labels[best], columns).set_axis(best)

    def plot(self, kind: str = "histogram", ax: Any = None) -> Any:
        """Draw a batch's p-values, and return the axes.

        Parameters
        ----------
        kind
            ``"histogram"``; ``"qq"``, against the uniform on a log scale; or ``"volcano"``,
            against the estimates of a test of one df.
        ax
            The matplotlib axes to draw on.

        Examples
        --------
        >>> fit = fa.ols([1, 2, 3, 4], [[1, 8], [3, 5], [2, 4], [5, 1]])
        >>> fit.test("x1").plot("volcano").get_xlabel()
        'estimate'
        """
        estimate = self._estimates.get("estimate") if kind == "volcano" else None
        return discoveries.plot(kind, self._tests.neg_log10_p[0], estimate, None, ax, self.contrast)

    def _document(self) -> Document:
        notes = []
        if self._axis.count == 1 and "estimate" in self._estimates:
            values = np.ravel([self.estimate, self.se, *self.confint()])
            estimate, se, low, high = (f"{value:.6g}" for value in values)
            what = "Estimate" if self.contrast is None else f"Estimate of {self.contrast}:"
            notes = [f"{what} {estimate}, standard error {se}, 95% interval {low} to {high}."]
        return printing.f_table(
            self.state.title, [self.term], self._tests, self._axis, self.state.status, 0.05, notes
        )


class AnovaTable(FResults):
    """The result of `Fit.anova`: an F test of each term for each response.

    Arrays are (terms, responses), and ``table[term]`` is a `Test`.

    Examples
    --------
    >>> data = {"g": list("aaabbb"), "y": [2.2, 1.8, 2.6, 7.9, 7.5, 8.4]}
    >>> table = fa.lm("y ~ g", data).anova()
    >>> table.terms, table.F.round(2)
    (['g'], array([271.41]))
    """

    def __init__(self, state: TableState) -> None:
        self.state, self.type = state, state.kind
        self._tests, self._axis = state.tested.tests, state.fit.axis

    @property
    def terms(self) -> list[str]:
        """The terms' names. There is no row for the intercept or the residuals."""
        return list(self.state.fit.design.term_names)

    @property
    def kinds(self) -> list[str]:
        """Whether each term is ``"numeric"``, a ``"factor"`` or an ``"interaction"``."""
        return [term.kind for term in self.state.fit.design.terms]

    @property
    def ss(self) -> Any:
        """The sums of squares: classical whatever the ``cov``, and F df σ² for a mixed model."""
        return self._public(self.state.tested.ss)

    @property
    def ms(self) -> Any:
        """The mean squares."""
        return self._public(self.state.mean_squares)

    @property
    def partial_eta2(self) -> Any:
        """Partial eta squared: SS / (SS + residual SS) for each term."""
        self.state.fit.by_least_squares("partial_eta2")
        return self._public(np.where(self._tests.df == 0, np.nan, self.state.tested.explained))

    def __iter__(self) -> Iterator[str]:
        return iter(self.terms)

    def __getitem__(self, term: str) -> Test:
        if not isinstance(term, str):
            raise TypeError(
                "index a table by a term's name; for response j's table use fit[j].anova()"
            )
        return Test(self.state.row(self.state.fit.design.find(term)))

    def to_frame(self, adjust: str | None = None, residuals: bool = False) -> "pd.DataFrame":
        """Return a DataFrame with a row for each response and term.

        Parameters
        ----------
        adjust
            A method of `fastanova.adjust`, applied across the responses within each term.
        residuals
            Whether to add each response's ``Residuals`` and ``Total`` rows.

        Examples
        --------
        >>> fit = fa.lm("y ~ g", {"g": list("aabbcc"), "y": [1.0, 2.0, 4.0, 5.0, 7.0, 9.0]})
        >>> fit.anova().to_frame(residuals=True)[["term", "df", "sum_sq"]].round(1)
                term  df  sum_sq
        0          g   2    42.3
        1  Residuals   3     3.0
        2      Total   5    45.3
        """
        fit, terms = self.state.fit, self.terms
        columns = {
            "df": self._tests.df,
            "sum_sq": self.state.tested.ss,
            "mean_sq": self.state.mean_squares,
        }
        if self._tests.df_resid.ndim == 2:
            columns["df_resid"] = self._tests.df_resid
        columns |= self._test_columns(adjust)
        if residuals:
            fit.by_least_squares("a row of residuals")
            if TOTAL in terms:
                raise ValueError(
                    f"the name {TOTAL!r} is reserved for a row of this frame; rename that column"
                )
            extra: dict[str, list[Any]] = {
                "df": [fit.df_error, fit.df_model + fit.stats.df_resid],
                "sum_sq": [fit.stats.ss_resid, fit.ss_total],
                "mean_sq": [fit.sigma2, np.nan],
            }
            count = self._axis.count
            for name, values in columns.items():
                rows = [*values, *extra.get(name, [np.nan, np.nan])]
                columns[name] = np.array([np.broadcast_to(row, count) for row in rows])
            terms += [RESIDUALS, TOTAL]
        return long_frame(self._axis.labels, terms, columns)

    def format(self, layout: str = "r", to: str = "text", alpha: float = 0.05) -> str:
        """Return the table as a string; for many responses, a short overview.

        Parameters
        ----------
        layout
            ``"r"`` has a row for each term. ``"textbook"`` and ``"excel"`` pool the terms.
        to
            ``"text"``, ``"markdown"``, ``"html"`` or ``"latex"``.
        alpha
            The significance level for the ``"textbook"`` decision and for an overview's counts.

        Examples
        --------
        >>> fit = fa.lm("y ~ g", {"g": list("aabbcc"), "y": [1.0, 2.0, 4.0, 5.0, 7.0, 9.0]})
        >>> "Significance F" in fit.anova().format("excel", to="markdown")
        True
        """
        require_probability(alpha, "alpha")
        return printing.anova(self.state, layout, alpha).format(to)

    def _document(self) -> Document:
        return printing.anova(self.state, "r", 0.05)
