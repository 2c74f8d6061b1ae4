"""Compare nested models, as R's ``anova`` does when given several."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from fastanova.kernels.fit.results import NON_FINITE
from fastanova.kernels.simd.arrays import Floats
from fastanova.model.fitting.storage import pick
from fastanova.model.inference.covariance import CLASSICAL_COVARIANCE, Sums
from fastanova.model.inference.ftests import FTests, quiet
from fastanova.model.inference.nesting import is_nested, require_same_data
from fastanova.model.inference.state import FitState
from fastanova.model.results import printing
from fastanova.model.results.fit import Fit
from fastanova.model.results.likelihood_ratios import LikelihoodRatios
from fastanova.model.results.tables import FResults
from fastanova.report import layouts
from fastanova.report.document import Document
from fastanova.report.frames import long_frame

if TYPE_CHECKING:
    import pandas as pd


class Comparison(FResults):
    """The result of `compare`: an F test of each model against the one before it.

    Arrays are (models - 1, responses). ``models`` lists the formulas.

    Examples
    --------
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.2, 3.9, 9.3, 15.8, 25.1, 36.2]}
    >>> steps = fa.compare(*(fa.lm(f"y ~ {x}", data) for x in ("1", "x", "poly(x, 2)")))
    >>> steps.p < 0.001
    array([ True,  True])
    """

    def __init__(self, fits: Sequence[FitState]) -> None:
        self.models = [printing.formula_of(fit) for fit in fits]
        self._axis = fits[0].axis
        count = self._axis.count
        self._dfs = np.array([np.broadcast_to(fit.stats.df_resid, count) for fit in fits])
        self._rss = np.array([fit.stats.ss_resid for fit in fits])
        self._largest = largest = fits[int(np.argmin(self._dfs.sum(axis=1)))].stats
        with quiet():
            relative = np.array([(fit.stats.resid_norm / largest.resid_norm) ** 2 for fit in fits])
        for row, fit in zip(relative, fits, strict=True):
            row[fit.stats.exact] = 0.0
        steps = -np.diff(self._dfs, axis=0)
        gains = np.maximum(-np.diff(relative, axis=0) * np.sign(steps), 0.0)
        gains[:, largest.having(NON_FINITE)] = np.nan
        with quiet():
            self._ss: Floats = gains * largest.resid_norm * largest.resid_norm
        self._signs = np.sign(steps)
        df = np.abs(steps)
        self._tests: FTests = CLASSICAL_COVARIANCE.tests(
            largest, Sums(gains, df[:, :1] if (df == df[:, :1]).all() else df)
        )

    @property
    def ss(self) -> Any:
        """The fall in the residual sum of squares from the smaller model to the larger."""
        return self._public(self._ss)

    @property
    def ss_resid(self) -> Any:
        """Each model's residual sum of squares, as (models, responses)."""
        return self._public(self._rss)

    def to_frame(self, adjust: str | None = None) -> "pd.DataFrame":
        """Return a DataFrame with a row for each response and model.

        The first model has no test. ``adjust`` names a method of `fastanova.adjust`, which is
        applied across the responses.

        Examples
        --------
        >>> data = {"x": [1, 2, 3, 4, 5], "y": [1.1, 1.9, 3.2, 3.8, 5.3]}
        >>> steps = fa.compare(fa.lm("y ~ 1", data), fa.lm("y ~ x", data))
        >>> steps.to_frame()[["term", "df_resid", "statistic"]].round(1)
            term  df_resid  statistic
        0  y ~ 1         4        NaN
        1  y ~ x         3      195.3
        """
        tested = {"df": self._tests.df, "sum_sq": self._ss, **self._test_columns(adjust)}
        columns = {"df_resid": self._dfs, "ss_resid": self._rss}
        columns |= {
            name: np.insert(x.astype(np.float64), 0, np.nan, axis=0) for name, x in tested.items()
        }
        return long_frame(self._axis.labels, self.models, columns)

    def format(self, to: str = "text") -> str:
        """Return R's table as a string in ``"text"``, ``"markdown"``, ``"html"`` or ``"latex"``.

        Examples
        --------
        >>> data = {"x": [1, 2, 3, 4, 5], "y": [1.1, 1.9, 3.2, 3.8, 5.3]}
        >>> steps = fa.compare(fa.lm("y ~ 1", data), fa.lm("y ~ x", data))
        >>> steps.format().splitlines()[2:4]
        ['Model 1: y ~ 1', 'Model 2: y ~ x']
        """
        return self._document().format(to)

    def _document(self) -> Document:
        if self._axis.count != 1:
            return printing.f_table(
                "Nested models",
                self.models[1:],
                self._tests,
                self._axis,
                self._largest.status,
                0.05,
            )

        def after_first(values: Any) -> Floats:
            return np.append(np.nan, pick(values, 0))

        columns = {
            "Res.Df": self._dfs[:, 0],
            "RSS": self._rss[:, 0],
            "Df": after_first(self._tests.df * self._signs),
            "Sum of Sq": after_first(self._ss * self._signs),
            "F": after_first(self._tests.F),
        }
        listed = [f"Model {k + 1}: {model}" for k, model in enumerate(self.models)]
        names = [str(k + 1) for k in range(len(listed))]
        return layouts.r_table(
            ["Analysis of Variance Table", "", *listed],
            names,
            columns,
            after_first(self._tests.p),
            [],
        )


def compare(*fits: Fit) -> Comparison | LikelihoodRatios:
    """Test each nested model against the one before it, and return a `Comparison`.

    As in R, the denominator of every F is the largest model's residual mean square. If any model
    is mixed, all are fitted again by maximum likelihood, and the result is `LikelihoodRatios`.

    Parameters
    ----------
    *fits
        Two or more classical fits of the same responses, rows and weights.

    Examples
    --------
    >>> data = {"x": [1, 2, 3, 4, 5, 6], "y": [1.2, 3.9, 9.3, 15.8, 25.1, 36.2]}
    >>> fa.compare(fa.lm("y ~ x", data), fa.lm("y ~ poly(x, 2)", data)).F.round()
    array([751.])
    """
    if len(fits) < 2 or not all(isinstance(fit, Fit) for fit in fits):
        raise TypeError("compare takes two or more fits, as in compare(small, large)")
    states = [fit.state.with_dummies("compare") for fit in fits]
    if any(fit.stats.is_robust for fit in states):
        raise ValueError(
            "compare is a classical test; for a robust one use the larger fit's test(term)"
        )
    if any(fit.stats.moderation for fit in states):
        raise ValueError("compare takes fits that are not moderated; use the larger one's test()")
    if any(fit.stats.mixed and fit.stats.mixed.shared for fit in states):
        raise ValueError(
            "compare takes fits that have their own variances; use the larger one's test()"
        )
    largest = max(states, key=lambda fit: float(np.mean(fit.whole_rank)))
    for first, second in pairwise(states):
        require_same_data(first, second)
    for pair in dict.fromkeys(
        [*pairwise(states), *((fit, largest) for fit in states if fit is not largest)]
    ):
        small, large = sorted(pair, key=lambda fit: float(np.mean(fit.whole_rank)))
        if not is_nested(small, large):
            raise ValueError(
                f"{printing.formula_of(small)!r} is not nested in {printing.formula_of(large)!r}, "
                "so no test compares them. Compare their aic or bic instead."
            )
    return (LikelihoodRatios if largest.stats.mixed else Comparison)(states)
