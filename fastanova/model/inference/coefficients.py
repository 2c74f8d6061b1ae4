"""Coefficients, their standard errors and their t tests."""

from functools import cached_property

import numpy as np

from fastanova.kernels.inference import hypothesis
from fastanova.kernels.inference.hypothesis import Hypotheses
from fastanova.kernels.simd.arrays import Floats, Ints
from fastanova.model.fitting.stats import Stats
from fastanova.model.inference.covariance import covariance_of, with_columns
from fastanova.model.inference.directions import of_estimates
from fastanova.model.inference.distributions import critical_t
from fastanova.model.inference.ftests import FTests, quiet
from fastanova.runtime.memory import output


class Coefficients:
    """The coefficients, or what the ``hypotheses`` ask for: contrasts, or a term's coefficients in
    the model without its later terms. Arrays are (estimates, m), and ``df`` is as in `FTests`."""

    def __init__(self, stats: Stats, hypotheses: Hypotheses = hypothesis.COEFFICIENTS) -> None:
        asked = int(np.count_nonzero(hypotheses.owners == 0))
        self.stats, shape = stats, (asked or len(stats.effects), stats.count)
        self.estimate, self.spread = estimate, spread = output(*shape), output(*shape)
        self.covariance = covariance_of(stats)
        shared = of_estimates(stats.factorisation.factors, hypotheses)
        self.df = self.covariance.fill_estimates(stats, hypotheses, shared, estimate, spread)
        refined = stats.refined.holders
        if refined.size and not asked and stats.mixed is None:
            estimate[:, refined] = stats.refined.entries[stats.refined.slots[refined]].T
            spread[:, refined] = np.where(
                np.isnan(estimate[:, refined]), np.nan, spread[:, refined]
            )
        if stats.exact.size and not self.covariance.uses_sandwich:
            exact = stats.exact
            noise = np.abs(estimate[:, exact]) <= spread[:, exact] * stats.resid_norm[exact]
            estimate[:, exact] = np.where(noise, 0.0, estimate[:, exact])

    def replace(self, index: Ints, hypotheses: Hypotheses | None) -> None:
        """Before anything is read, ask some responses other hypotheses. None gives NaN."""
        if hypotheses is None:
            self.estimate[:, index] = self.spread[:, index] = np.nan
        else:
            found = Coefficients(self.stats.take(index), hypotheses)
            self.estimate[:, index], self.spread[:, index] = found.estimate, found.spread
            if self.df.ndim == 2:
                self.df = with_columns(self.df, self.stats.count, index, found.df)

    @cached_property
    def se(self) -> Floats:
        return self.spread * self.covariance.scale(self.stats)

    @cached_property
    def t(self) -> Floats:
        with quiet():
            t = self.estimate / self.se
        if self.covariance.uses_sandwich:
            t[self.se == 0] = np.nan  # a singular covariance, not a certain estimate
        t[:, self.stats.having(self.covariance.untestable_flags)] = np.nan
        return t

    @cached_property
    def tests(self) -> FTests:
        with quiet():
            return FTests(self.t * self.t / self.df, np.ones((1, 1), dtype=np.int64), self.df)

    def half_width(self, critical: Floats) -> Floats:
        half = self.se * critical
        if self.covariance.uses_sandwich:
            half[np.isnan(self.t)] = np.nan
        return half

    def interval(self, level: float) -> tuple[Floats, Floats]:
        half = self.half_width(critical_t(level, self.df))
        return self.estimate - half, self.estimate + half
