"""``FitState``: all that is known of a fit. Functions take it, and ``Fit`` only wraps it."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from numpy.typing import NDArray

from fastanova.design.formula.terms import Design
from fastanova.kernels.simd.arrays import Floats, Ints
from fastanova.model.fitting.components import Components
from fastanova.model.fitting.rows import Rows
from fastanova.model.fitting.stats import Stats
from fastanova.model.inference import criteria, sums_of_squares
from fastanova.model.inference.axis import Axis
from fastanova.model.inference.coefficients import Coefficients
from fastanova.model.inference.covariance import Covariance, covariance_of
from fastanova.model.inference.sums_of_squares import Tested


@dataclass(frozen=True, eq=False)
class FitState:
    """``source`` is None for a fit that has no rows, such as one from summary statistics.

    Arrays here always have the response axis, or one entry for all the responses.
    """

    design: Design
    stats: Stats
    axis: Axis
    source: Rows | None
    cov: str

    @staticmethod
    def without_rows(design: Design, stats: Stats, cov: str) -> "FitState":
        return FitState(design, stats, Axis(stats.count, None, single=False), None, cov)

    @property
    def rows(self) -> Rows:
        if self.source is None:
            raise ValueError(
                "this fit has only summary statistics, and no rows. For those of a simulation, "
                "use scenario.draw."
            )
        return self.source

    def with_dummies(self, what: str) -> "FitState":
        """This fit, for something that needs the effects or leverages of all its factors."""
        if absorbed := self.design.absorbed:
            raise ValueError(
                f"{what} needs a fit that absorbs no factor. Write {' and '.join(absorbed)} among "
                "the terms, in place of after |."
            )
        return self

    def by_least_squares(self, what: str) -> "FitState":
        """This fit, for something that has no meaning with random effects."""
        if self.stats.mixed:
            raise ValueError(f"{what} is not defined for a mixed model")
        return self

    def ordinary(self, what: str) -> "FitState":
        """This fit, for something that needs independent rows, and all its effects as columns."""
        return self.by_least_squares(what).with_dummies(what)

    def components(self, what: str) -> Components:
        if self.stats.mixed is None:
            raise ValueError(f"{what} needs a mixed model, with a term such as (1 | subject)")
        return self.stats.mixed

    @property
    def mean(self) -> Floats:
        return self.source.unswept().stats.mean if self.source else self.stats.mean

    @property
    def count(self) -> int:
        return self.axis.count

    @property
    def weighted(self) -> bool:
        return self.source is not None and self.source.sample.weighted

    def select(self, key: Any) -> "FitState":
        """Some responses, by position, slice, mask or list of positions."""
        index, axis = self.axis.select(key)
        rows = self.source and self.source.take(index)
        return FitState(
            self.design, rows.stats if rows else self.stats.take(index), axis, rows, self.cov
        )

    @property
    def covariance(self) -> Covariance:
        return covariance_of(self.stats)

    @property
    def df_error(self) -> NDArray[Any]:
        """The df of `sigma`, and so of every test."""
        return self.covariance.df(self.stats)

    @property
    def sigma(self) -> Floats:
        return self.covariance.sigma(self.stats)

    @cached_property
    def sigma2(self) -> Floats:
        return self.covariance.sigma2(self.stats)

    @cached_property
    def coefficients(self) -> Coefficients:
        return Coefficients(self.stats)

    @cached_property
    def model(self) -> Tested:
        """All the terms together."""
        return Tested(self.stats, partial(sums_of_squares.overall, self.stats, self.design))

    def terms(self, kind: int) -> Tested:
        """Each term, by the sums of squares of type ``kind``."""
        given = self.stats, self.design, self.source, kind
        return Tested(self.stats, partial(sums_of_squares.every_term, *given))

    @property
    def whole_rank(self) -> Ints:
        """The rank of the design with any absorbed factors, and the variance components."""
        components = len(self.stats.mixed.roots) if self.stats.mixed else 0
        return self.stats.rank + self.stats.absorbed_df + components

    @property
    def df_model(self) -> Ints:
        return self.model.classical.df[0]

    @property
    def r2(self) -> Floats:
        return self.by_least_squares("R²").model.explained[0]

    @cached_property
    def adj_r2(self) -> Floats:
        return criteria.adjusted_r2(self.r2, self.df_model, self.stats.df_resid)

    @cached_property
    def ss_total(self) -> Floats:
        return self.by_least_squares("ss_total").model.ss[0] + self.stats.ss_resid

    @cached_property
    def loglik(self) -> Floats:
        log_weights = self.source.sum_log_weights() if self.source else 0.0
        stats = self.stats
        if stats.mixed is None:
            return criteria.loglik(stats.n, stats.resid_norm, stats.status, log_weights)
        plain = criteria.loglik(stats.df_resid, stats.resid_norm, stats.status, log_weights)
        return plain - stats.mixed.log_determinant / 2 - stats.factorisation.log_determinant()
