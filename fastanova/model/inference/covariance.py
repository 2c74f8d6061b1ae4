"""How a hypothesis is tested: classically, with moderated variances, by a sandwich, or mixed.

A hypothesis is some directions among the effects, chosen by the type of the table. Its `Covariance`
gives their Wald statistic, their standard errors, and the denominator df. A kind holds no data:
what it needs is in ``Stats.variances``, which is selected and joined with the rest.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanova.kernels.fit.results import (
    CONSTANT,
    NO_RESIDUAL_DF,
    NON_FINITE,
    NOT_CONVERGED,
    PERFECT_FIT,
)
from fastanova.kernels.inference import wald
from fastanova.kernels.inference.hypothesis import Directions, Hypotheses
from fastanova.kernels.simd.arrays import Floats, Ints
from fastanova.kernels.simd.lanes import LANES
from fastanova.model.fitting.stats import Stats
from fastanova.model.fitting.variances import FromRows, Meat, Moderation
from fastanova.model.inference import clustered, directions, sandwich, satterthwaite
from fastanova.model.inference.ftests import FTests, quiet
from fastanova.runtime.memory import output
from fastanova.runtime.tiles import by_cost, map_tiles


class Sums(NamedTuple):
    """``values`` (terms, m) are sums of squares over ``Stats.resid_norm`` squared, or robust Wald
    statistics. ``df`` is (terms, m or 1), and so is ``effective_df`` if the covariance has df of
    its own for each term."""

    values: Floats
    df: Ints
    effective_df: Floats | None = None


def with_columns(
    rows: NDArray[Any], count: int, index: Ints, columns: NDArray[Any] | float
) -> NDArray[Any]:
    """Replace some responses' entries in an array that may have one column for all ``count``."""
    rows = rows if rows.shape[1] == count else rows.repeat(count, axis=1)
    rows[:, index] = columns
    return rows


def stacked(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Stack arrays, of which some may have one column for all the responses."""
    [count] = np.broadcast_shapes(*(part.shape[1:] for part in parts))
    return np.vstack([np.broadcast_to(part, (len(part), count)) for part in parts])


def relative_squares(stats: Stats, sums: Sums) -> tuple[Floats, Floats]:
    """The terms' and the residual sums of squares, over ``resid_norm`` squared."""
    if not stats.flagged.size:
        return sums.values, np.ones(1)
    values, residual = sums.values.copy(), np.ones(stats.count)
    values[:, stats.exact] *= values[:, stats.exact] > 1
    residual[stats.exact] = 0.0
    values[:, stats.having(NON_FINITE)] = np.nan
    return values, residual


def _shared_ranks(shared: Directions, terms: int) -> Ints:
    return np.bincount(shared.owners[shared.owners >= 0], minlength=terms)[:, None]


class Covariance:
    """The classical kind, σ² I, from which the others differ."""

    uses_sandwich = False
    has_own_sums = False  # whether a table shows its Wald statistics as the sums of squares
    untestable_flags = CONSTANT | NON_FINITE | NO_RESIDUAL_DF

    def df(self, stats: Stats) -> NDArray[Any]:
        """The denominator df of a test."""
        return stats.df_resid

    def sigma(self, stats: Stats) -> Floats:
        """The estimate of the errors' standard deviation."""
        return stats.residual_sd

    def sigma2(self, stats: Stats) -> Floats:
        with quiet():
            return stats.ss_resid / stats.df_resid

    def scale(self, stats: Stats) -> Floats:
        """What turns a spread from `fill_estimates` into a standard error."""
        return self.sigma(stats)

    def sigma_over_scale(self, stats: Stats) -> Any:
        return 1.0

    def wald(self, stats: Stats, hypotheses: Hypotheses, values: Floats) -> Sums:
        """Fill ``values``, which has a row for each of the hypotheses' terms."""
        shared = directions.of_terms(stats.factorisation.factors, hypotheses)
        return self._wald(stats, hypotheses, shared, values)

    def _wald(
        self, stats: Stats, hypotheses: Hypotheses, shared: Directions, values: Floats
    ) -> Sums:
        robust, terms, parts = self.uses_sandwich, len(values), stats.factorisation
        fits, size = stats.for_kernels(robust), hypotheses.order.shape[1]
        own_ranks = np.zeros((terms, stats.count * parts.has_own), dtype=np.int32)
        cost = 10 + len(stats.effects) + 2 * shared.owners.size * stats.cost_of_a_direction
        map_tiles(
            lambda start, stop, work: wald.answer(
                fits, hypotheses, shared, robust, start, stop, work, values, own_ranks
            ),
            by_cost(stats.count, cost, LANES),
            lambda: wald.new_work(fits, len(shared.values), terms, size),
        )
        return Sums(values, parts.where_own(own_ranks, _shared_ranks(shared, terms)))

    def fill_estimates(
        self,
        stats: Stats,
        hypotheses: Hypotheses,
        shared: Directions,
        estimate: Floats,
        spread: Floats,
    ) -> NDArray[Any]:
        """Returns the estimates' df, as `FTests` takes them.

        ``shared`` are the estimates' directions on factor 0. ``spread`` may be empty.
        """
        fits, count = stats.for_kernels(self.uses_sandwich and spread.size > 0), len(estimate)
        columns = 1 if hypotheses.contrasts.size else max(1, hypotheses.order.size)
        later = shared.owners.size - count
        map_tiles(
            lambda start, stop, work: wald.fill_estimates(
                fits, hypotheses, shared, start, stop, work, estimate, spread
            ),
            by_cost(stats.count, 2 + (count + later) * stats.cost_of_a_direction, LANES),
            lambda: wald.new_work(fits, count, 0, columns, later),
        )
        return self.df(stats)

    def _ratio(self, stats: Stats, sums: Sums) -> Floats:
        """F * df / df_resid. An exact fit's is infinite, unless the term too is only rounding."""
        ratio = sums.values.copy() if stats.exact.size else sums.values
        ratio[:, stats.exact] = np.where(ratio[:, stats.exact] > 1, np.inf, np.nan)
        return ratio

    def tests(self, stats: Stats, sums: Sums) -> FTests:
        """Test the sums from `wald`, so that rounding noise never becomes a finite F."""
        ratio = self._ratio(stats, sums)
        if stats.flagged.size or not sums.df.all():
            ratio = np.where(sums.df == 0, np.nan, ratio)
            ratio[:, stats.having(self.untestable_flags)] = np.nan
        return FTests(ratio, sums.df, self.df(stats))


class Moderated(Covariance):
    """σ² is the posterior variance, which needs no residual df of the response's own."""

    untestable_flags = CONSTANT | NON_FINITE

    def df(self, stats: Stats) -> NDArray[Any]:
        assert stats.moderation is not None
        return stats.moderation.df

    def sigma(self, stats: Stats) -> Floats:
        assert stats.moderation is not None
        return stats.moderation.sigma

    def sigma2(self, stats: Stats) -> Floats:
        with quiet():
            return np.square(self.sigma(stats))

    def _ratio(self, stats: Stats, sums: Sums) -> Floats:
        shrinkage = np.square(stats.resid_norm / self.sigma(stats)) / self.df(stats)
        return relative_squares(stats, sums)[0] * shrinkage


class Sandwich(Covariance):
    """HC0 to HC3. Deferred responses whose answers are in doubt are fitted again, whole."""

    uses_sandwich = True

    def scale(self, stats: Stats) -> Floats:
        return np.where(stats.residual_sd > 0, stats.resid_norm, stats.residual_sd)

    def sigma_over_scale(self, stats: Stats) -> Any:
        with quiet():
            return 1 / np.sqrt(stats.df_resid)

    def _wald(
        self, stats: Stats, hypotheses: Hypotheses, shared: Directions, values: Floats
    ) -> Sums:
        sums = super()._wald(stats, hypotheses, shared, values)
        if sandwich.is_deferred(stats) and (left := sandwich.answer(stats, shared, values)).size:
            again = sandwich.refit(stats, left), hypotheses, shared, output(len(values), left.size)
            values[:, left] = super()._wald(*again).values
        return sums

    def fill_estimates(
        self,
        stats: Stats,
        hypotheses: Hypotheses,
        shared: Directions,
        estimate: Floats,
        spread: Floats,
    ) -> NDArray[Any]:
        df = super().fill_estimates(stats, hypotheses, shared, estimate, spread)
        if not (spread.size and sandwich.is_deferred(stats)):
            return df
        if (left := sandwich.fill_estimates(stats, shared, estimate, spread)).size:
            found = output(2, len(estimate), left.size)
            super().fill_estimates(sandwich.refit(stats, left), hypotheses, shared, *found)
            spread[:, left] = found[1]
        return df

    def _ratio(self, stats: Stats, sums: Sums) -> Floats:
        with quiet():
            np.divide(sums.values, stats.df_resid, out=sums.values)
        return super()._ratio(stats, sums)


def _ranks(stats: Stats, hypotheses: Hypotheses, shared: Directions, values: Floats) -> Ints:
    if stats.factorisation.has_own:
        return CLASSICAL_COVARIANCE.wald(stats, hypotheses, values).df
    return _shared_ranks(shared, len(values))


class SandwichFromRows(Sandwich):
    """The covariances "robust" and CR0 to CR3, where each test has its own df."""

    def _wald(
        self, stats: Stats, hypotheses: Hypotheses, shared: Directions, values: Floats
    ) -> Sums:
        df = _ranks(stats, hypotheses, shared, values)
        question = clustered.Question(hypotheses, len(values), are_estimates=False)
        return Sums(values, df, clustered.answer(stats, question, shared, values, df > 0))

    def fill_estimates(
        self,
        stats: Stats,
        hypotheses: Hypotheses,
        shared: Directions,
        estimate: Floats,
        spread: Floats,
    ) -> NDArray[Any]:
        df = CLASSICAL_COVARIANCE.fill_estimates(stats, hypotheses, shared, estimate, spread[:0])
        if not spread.size:
            return df
        question = clustered.Question(hypotheses, len(estimate), are_estimates=True)
        known = ~np.isnan(estimate)
        df = clustered.answer(stats, question, shared, spread, known)
        spread[~known] = np.nan
        df[~(known if df.shape == known.shape else known.any(axis=1))] = np.nan
        return df

    def tests(self, stats: Stats, sums: Sums) -> FTests:
        """With effective df, this is the approximate Hotelling test."""
        if sums.effective_df is None:  # there is no term
            return super().tests(stats, sums)
        assert isinstance(stats.variances, FromRows)
        ratio = np.divide(sums.values, sums.effective_df, out=sums.values)
        ratio[:, stats.having(self.untestable_flags | PERFECT_FIT)] = np.nan
        lost = (sums.df - 1) * stats.variances.small_sample
        return FTests(ratio, sums.df, sums.effective_df - lost)


class Mixed(Covariance):
    """σ² C, where the variance components give C. ``errors`` is the kind that gives σ²."""

    uses_sandwich = has_own_sums = True
    untestable_flags = Covariance.untestable_flags | PERFECT_FIT | NOT_CONVERGED

    def __init__(self, errors: Covariance) -> None:
        self._errors = errors

    def df(self, stats: Stats) -> NDArray[Any]:
        return self._errors.df(stats)

    def sigma(self, stats: Stats) -> Floats:
        return self._errors.sigma(stats)

    def sigma2(self, stats: Stats) -> Floats:
        return self._errors.sigma2(stats)

    def _wald(
        self, stats: Stats, hypotheses: Hypotheses, shared: Directions, values: Floats
    ) -> Sums:
        df = _ranks(stats, hypotheses, shared, values)
        return Sums(
            values, df, satterthwaite.answer(stats, self.df(stats), hypotheses, shared, values)
        )

    def fill_estimates(
        self,
        stats: Stats,
        hypotheses: Hypotheses,
        shared: Directions,
        estimate: Floats,
        spread: Floats,
    ) -> NDArray[Any]:
        if not spread.size:
            return super().fill_estimates(stats, hypotheses, shared, estimate, spread)
        return satterthwaite.fill_estimates(
            stats, self.df(stats), hypotheses, shared, estimate, spread
        )

    def tests(self, stats: Stats, sums: Sums) -> FTests:
        plain = self._errors.tests(stats, sums)
        if sums.effective_df is None:  # there is no term
            return plain
        with quiet():
            return FTests(
                plain.ratio * (plain.df_resid / sums.effective_df), sums.df, sums.effective_df
            )


CLASSICAL_COVARIANCE = Covariance()
_KINDS = {
    type(None): CLASSICAL_COVARIANCE,
    Moderation: Moderated(),
    Meat: Sandwich(),
    FromRows: SandwichFromRows(),
}


def covariance_of(stats: Stats) -> Covariance:
    kind = _KINDS[type(stats.variances)]
    return kind if stats.mixed is None else Mixed(kind)
