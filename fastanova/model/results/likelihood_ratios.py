"""Compare nested mixed models by their likelihoods, as lme4's ``anova`` does."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fastanova.kernels.simd.arrays import Floats
from fastanova.model.fitting.mixed import fit_mixed
from fastanova.model.fitting.status import warn_of
from fastanova.model.inference import criteria
from fastanova.model.inference.distributions import ENDLESS
from fastanova.model.inference.ftests import FTests, quiet
from fastanova.model.inference.state import FitState
from fastanova.model.results import printing
from fastanova.model.results.tables import FResults
from fastanova.report import layouts
from fastanova.report.document import Document
from fastanova.report.frames import long_frame

if TYPE_CHECKING:
    import pandas as pd


def _greatest_loglik(fit: FitState) -> tuple[Floats, Any]:
    """By maximum likelihood, with each response's status."""
    if fit.stats.mixed is None:
        return fit.loglik, fit.stats.status
    rows = fit.rows
    rows.verified()
    stats = fit_mixed(
        rows.sample if rows.chosen is None else rows.sample.columns(rows.chosen), restricted=False
    )
    assert stats.mixed is not None
    plain = criteria.loglik(stats.n, stats.resid_norm, stats.status, rows.sum_log_weights())
    return plain - stats.mixed.log_determinant / 2, stats.status


class LikelihoodRatios(FResults):
    """What `compare` gives for mixed models: a chi-square test of each against the one before it.

    Arrays are (models - 1, responses). ``F`` is ``chi2`` over ``df``. ``models`` lists the
    formulas.

    Examples
    --------
    >>> data = {"g": list("aabbcc"), "y": [1.0, 2.0, 4.0, 5.0, 7.0, 9.0]}
    >>> fa.compare(fa.lm("y ~ 1", data), fa.lm("y ~ (1 | g)", data)).chi2.round(2)
    array([4.19])
    """

    def __init__(self, fits: Sequence[FitState]) -> None:
        self.models, self._axis = [printing.formula_of(fit) for fit in fits], fits[0].axis
        logliks, flags = zip(*map(_greatest_loglik, fits), strict=True)
        self._loglik, self._status = np.array(logliks), np.bitwise_or.reduce(flags)
        self._sizes = np.array([np.broadcast_to(fit.whole_rank, fit.count) for fit in fits])
        self._n, steps = fits[0].stats.n, np.diff(self._sizes, axis=0)
        with quiet():
            gains = 2 * np.diff(self._loglik, axis=0) * np.sign(steps)
        self._chi2 = np.where(steps == 0, np.nan, np.maximum(gains, 0.0))
        self._tests = FTests(self._chi2 / ENDLESS, np.abs(steps), np.array([ENDLESS]))
        warn_of(self._status & ~np.bitwise_or.reduce([fit.stats.status for fit in fits]))

    @property
    def chi2(self) -> Any:
        """Twice the gain in the log-likelihood, from the smaller model to the larger."""
        return self._public(self._chi2)

    @property
    def df_resid(self) -> Any:
        """Infinite, as for any chi-square test."""
        return self._public(np.array([np.inf]))

    @property
    def loglik(self) -> Any:
        """Each model's greatest log-likelihood, which is not REML's, as (models, responses)."""
        return self._public(self._loglik)

    @cached_property
    def _columns(self) -> dict[str, Any]:
        aic, bic = (
            criteria.aic(self._loglik, self._sizes),
            criteria.bic(self._loglik, self._sizes, self._n),
        )
        return {"parameters": self._sizes + 1, "aic": aic, "bic": bic, "loglik": self._loglik}

    def to_frame(self, adjust: str | None = None) -> "pd.DataFrame":
        """Return a DataFrame with a row for each response and model, as `Comparison.to_frame` does.

        Examples
        --------
        >>> data = {"g": list("aabbcc"), "y": [1.0, 2.0, 4.0, 5.0, 7.0, 9.0]}
        >>> steps = fa.compare(fa.lm("y ~ 1", data), fa.lm("y ~ (1 | g)", data))
        >>> steps.to_frame().parameters.tolist()
        [2, 3]
        """
        tested = {"df": self._tests.df, **self._test_columns(adjust), "statistic": self._chi2}
        later = {
            name: np.insert(x.astype(np.float64), 0, np.nan, axis=0) for name, x in tested.items()
        }
        return long_frame(self._axis.labels, self.models, self._columns | later)

    def _document(self) -> Document:
        title = "Likelihood ratio tests, after refitting by maximum likelihood"
        if self._axis.count != 1:
            return printing.f_table(
                title, self.models[1:], self._tests, self._axis, self._status, 0.05
            )
        columns = {
            name: x[:, 0]
            for name, x in zip(
                ("npar", "AIC", "BIC", "logLik"), self._columns.values(), strict=True
            )
        }
        chi2, df, p = (np.append(np.nan, x) for x in (self._chi2, self._tests.df, self._tests.p))
        listed = [f"Model {k + 1}: {model}" for k, model in enumerate(self.models)]
        names = [str(k + 1) for k in range(len(listed))]
        return layouts.r_table(
            [title, "", *listed], names, columns | {"Chisq": chi2, "Df": df}, p, [], "Pr(>Chisq)"
        )
