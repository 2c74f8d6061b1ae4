"""Coefficients, their standard errors and their t tests."""

from functools import cached_property

import numpy as np

from ..kernels import hypothesis, wald
from ..kernels.jit import Floats
from ..kernels.lanes import LANES
from ..kernels.results import Factors
from ..runtime.memory import output
from ..runtime.tiles import map_tiles, tile_size
from .distributions import critical_f, require_probability
from .ftests import FTests, quiet
from .stats import Stats


def shared_coefficient_rows(factors: Factors) -> hypothesis.Rows:
    p = factors.upper.shape[2]
    rows = hypothesis.new_rows(p, p)
    hypothesis.coefficient_rows(factors, 0, hypothesis.new_work(p, 1), rows)
    return rows


class Coefficients:
    """Arrays of shape (p, m)."""

    def __init__(self, stats: Stats) -> None:
        self.stats = stats
        p, m = stats.effects.shape
        rows, fits = shared_coefficient_rows(stats.factors), stats.fits()
        self.estimate, self._spread = estimate, spread = output(p, m), output(p, m)
        map_tiles(
            lambda start, stop, work: wald.fill_coefficients(
                fits, rows, start, stop, work, estimate, spread
            ),
            m,
            tile_size(10 + p * (2 + 0.2 * p), LANES),
            lambda: wald.new_work(fits, 0, 0, p),
        )
        refined = np.flatnonzero(stats.refined_of >= 0)
        if refined.size:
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

    def interval(self, level: float) -> tuple[Floats, Floats]:
        require_probability(level, "level")
        half = self.se * np.sqrt(critical_f(1 - level, np.ones(1), self.stats.df_error))
        if self.stats.robust:
            half[np.isnan(self.t)] = np.nan
        return self.estimate - half, self.estimate + half
