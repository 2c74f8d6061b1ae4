"""Coefficients, their standard errors and their t tests."""

import numpy as np

from ..kernels import hypothesis, wald
from ..kernels.hypothesis import Questions
from ..kernels.jit import Flags, Floats, Ints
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


def _shared_rows(factors: Factors, questions: Questions) -> hypothesis.Rows:
    if questions.contrasts.size:
        return estimable(factors, questions.contrasts)[0]
    if not questions.order.size:
        return shared_coefficient_rows(factors)
    p, size = factors.upper.shape[2], questions.order.size
    rows, work = hypothesis.new_rows(p, size), hypothesis.new_work(p, size)
    count = interruptibly(lambda: hypothesis.term_rows(factors, 0, questions, work, rows), p**3)
    return rows._replace(owners=rows.owners[:count])


def fill_estimates(
    stats: Stats, questions: Questions, rows: hypothesis.Rows, estimate: Floats, spread: Floats
) -> None:
    """``rows`` are the questions' on the shared factor. ``spread`` may be empty."""
    fits, count = stats.fits(robust=spread.size > 0), len(estimate)
    columns = 1 if questions.contrasts.size else max(1, questions.order.size)
    later = rows.owners.size - count
    map_tiles(
        lambda start, stop, work: wald.fill_estimates(
            fits, questions, rows, start, stop, work, estimate, spread
        ),
        by_cost(stats.count, 2 + (count + later) * stats.cost_of_a_row, LANES),
        lambda: wald.new_work(fits, count, 0, columns, later),
    )
    if not (spread.size and stats.deferred):
        return
    if (left := deferred.fill_estimates(stats, rows, estimate, spread)).size:
        found = output(2, count, left.size)
        fill_estimates(deferred.refit(stats, left), questions, rows, *found)
        spread[:, left] = found[1]


class Coefficients:
    """The coefficients, or what the ``questions`` ask for: contrasts, or a term's coefficients in
    the model without its later terms. Arrays are (estimates, m)."""

    def __init__(self, stats: Stats, questions: Questions = hypothesis.COEFFICIENTS) -> None:
        asked = int(np.count_nonzero(questions.owners == 0))
        self.stats, shape = stats, (asked or len(stats.effects), stats.count)
        self.estimate, self._spread = estimate, spread = output(*shape), output(*shape)
        fill_estimates(stats, questions, _shared_rows(stats.factors, questions), estimate, spread)
        refined = np.flatnonzero(stats.refined_of >= 0)
        if refined.size and not asked:
            estimate[:, refined] = stats.refined[stats.refined_of[refined]].T
            spread[:, refined] = np.where(
                np.isnan(estimate[:, refined]), np.nan, spread[:, refined]
            )
        if stats.exact.size and not stats.robust:
            exact = stats.exact
            noise = np.abs(estimate[:, exact]) <= spread[:, exact] * stats.unit[exact]
            estimate[:, exact] = np.where(noise, 0.0, estimate[:, exact])

    def replace(self, index: Ints, questions: Questions | None) -> None:
        """Before anything is read, ask some responses other questions. None gives NaN."""
        if questions is None:
            self.estimate[:, index] = self._spread[:, index] = np.nan
        else:
            found = Coefficients(self.stats.take(index), questions)
            self.estimate[:, index], self._spread[:, index] = found.estimate, found._spread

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
