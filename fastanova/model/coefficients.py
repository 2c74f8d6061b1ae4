"""Coefficients, their standard errors and their t tests."""

import numpy as np

from ..kernels import hypothesis, wald
from ..kernels.jit import Flags, Floats
from ..kernels.lanes import LANES
from ..kernels.results import Factors
from ..runtime.background import interruptibly
from ..runtime.caching import cached_property
from ..runtime.memory import output
from ..runtime.tiles import by_cost, map_tiles
from . import deferred
from .distributions import critical_t
from .ftests import FTests, quiet
from .stats import Stats


def shared_coefficient_rows(factors: Factors) -> hypothesis.Rows:
    p = factors.upper.shape[2]
    rows = hypothesis.new_rows(p, p)
    work = hypothesis.new_work(p, 1)
    interruptibly(lambda: hypothesis.coefficient_rows(factors, 0, work, rows), 0.1 * p**3)
    return rows


def estimable(factors: Factors, contrasts: Floats) -> tuple[hypothesis.Rows, Flags]:
    """The contrasts' rows on the shared factor, and which of them it can estimate."""
    p = factors.upper.shape[2]
    rows = hypothesis.new_rows(p, len(contrasts))
    work, cost = hypothesis.new_work(p, 1), (30 + 0.2 * p * p) * len(contrasts)
    interruptibly(lambda: hypothesis.contrast_rows(factors, 0, contrasts, work, rows), cost)
    return rows, ~np.isnan(rows.sizes)


def fill_estimates(
    stats: Stats, contrasts: Floats, rows: hypothesis.Rows, estimate: Floats, spread: Floats
) -> None:
    """Without ``contrasts`` (k, p), the coefficients. ``rows`` are theirs on the shared factor.
    ``spread`` may be empty."""
    fits, count = stats.fits(robust=spread.size > 0), len(estimate)
    map_tiles(
        lambda start, stop, work: wald.fill_estimates(
            fits, contrasts, rows, start, stop, work, estimate, spread
        ),
        by_cost(stats.count, 2 + count * stats.cost_of_a_row, LANES),
        lambda: wald.new_work(fits, count, 0, 1),
    )
    if not (spread.size and stats.deferred):
        return
    if (left := deferred.fill_estimates(stats, rows, estimate, spread)).size:
        found = output(2, count, left.size)
        fill_estimates(deferred.refit(stats, left), contrasts, rows, *found)
        spread[:, left] = found[1]


class Coefficients:
    """The coefficients, or some ``contrasts`` of them. Arrays are (p or contrasts, m)."""

    def __init__(self, stats: Stats, contrasts: Floats = hypothesis.NO_CONTRASTS) -> None:
        self.stats, shape = stats, (len(contrasts) or len(stats.effects), stats.count)
        self.estimate, self._spread = estimate, spread = output(*shape), output(*shape)
        factors = stats.factors
        rows = (
            estimable(factors, contrasts)[0] if contrasts.size else shared_coefficient_rows(factors)
        )
        fill_estimates(stats, contrasts, rows, estimate, spread)
        refined = np.flatnonzero(stats.refined_of >= 0)
        if refined.size and not contrasts.size:
            estimate[:, refined] = stats.refined[stats.refined_of[refined]].T
            spread[:, refined] = np.where(
                np.isnan(estimate[:, refined]), np.nan, spread[:, refined]
            )
        if stats.exact.size and not stats.robust:
            exact = stats.exact
            noise = np.abs(estimate[:, exact]) <= spread[:, exact] * stats.unit[exact]
            estimate[:, exact] = np.where(noise, 0.0, estimate[:, exact])

    @cached_property
    def se(self) -> Floats:
        return self._spread * self.stats.error_scale

    @cached_property
    def t(self) -> Floats:
        with quiet():
            t = self.estimate / self.se
        if self.stats.robust:
            t[self.se == 0] = np.nan  # a singular covariance, not a certain estimate
        t[:, self.stats.untestable] = np.nan
        return t

    @cached_property
    def tests(self) -> FTests:
        df_resid = self.stats.df_error
        with quiet():
            return FTests(self.t * self.t / df_resid, np.ones((1, 1), dtype=np.int64), df_resid)

    def half_width(self, critical: Floats) -> Floats:
        half = self.se * critical
        if self.stats.robust:
            half[np.isnan(self.t)] = np.nan
        return half

    def interval(self, level: float) -> tuple[Floats, Floats]:
        half = self.half_width(critical_t(level, self.stats.df_error))
        return self.estimate - half, self.estimate + half
