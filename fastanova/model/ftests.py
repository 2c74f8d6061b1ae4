"""F tests for several terms and a batch of responses, each number derived on first use."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..kernels.jit import Floats
from ..kernels.results import CONSTANT, NON_FINITE
from ..runtime.caching import cached_property
from ..runtime.memory import output
from ..runtime.tiles import by_cost, map_ranges
from .distributions import neg_log10_tail, upper_tail
from .squares import Sums
from .stats import Stats


def quiet() -> np.errstate:
    """NaN and infinity are results here, not accidents."""
    return np.errstate(all="ignore")


@dataclass(frozen=True)
class FTests:
    """``ratio`` (k, m) is F * df / df_resid. ``df`` is (k, m or 1), ``df_resid`` (m or 1,)."""

    ratio: Floats
    df: NDArray[Any]
    df_resid: NDArray[Any]

    def row(self, k: int) -> "FTests":
        return FTests(self.ratio[k : k + 1], self.df[k : k + 1], self.df_resid)

    @cached_property
    def F(self) -> Floats:
        out = output(*self.ratio.shape)

        def fill(start: int, stop: int) -> None:
            part = slice(start, stop)
            df, df_resid = (
                x if x.shape[-1] == 1 else x[..., part] for x in (self.df, self.df_resid)
            )
            with quiet():
                np.multiply(self.ratio[:, part], df_resid / df, out=out[:, part])

        map_ranges(fill, by_cost(out.shape[1], 1 + len(out)))
        return out

    @cached_property
    def p(self) -> Floats:
        return upper_tail(self.ratio, self.df, self.df_resid)

    @cached_property
    def neg_log10_p(self) -> Floats:
        return neg_log10_tail(self.ratio, self.df, self.df_resid)


def f_tests(stats: Stats, sums: Sums, robust: bool) -> FTests:
    """Test the sums, so that rounding noise never becomes a finite F."""
    ratio = sums.values
    if robust:
        with quiet():
            ratio /= stats.df_resid
    if stats.moderation is not None:
        shrinkage = np.square(stats.unit / stats.sigma) / stats.df_error
        ratio = relative_squares(stats, sums)[0] * shrinkage
    if stats.flagged.size or not sums.df.all():
        ratio = np.where(sums.df == 0, np.nan, ratio)
        if stats.moderation is None:
            ratio[:, stats.exact] = np.where(ratio[:, stats.exact] > 1, np.inf, np.nan)
        ratio[:, stats.untestable] = np.nan
    return FTests(ratio, sums.df, stats.df_error)


def relative_squares(stats: Stats, sums: Sums) -> tuple[Floats, Floats]:
    """The terms' and the residual sums of squares, over ``unit`` squared."""
    if not stats.flagged.size:
        return sums.values, np.ones(1)
    values, residual = sums.values.copy(), np.ones(stats.count)
    values[:, stats.exact] *= values[:, stats.exact] > 1
    residual[stats.exact] = 0.0
    values[:, stats.having(NON_FINITE)] = np.nan
    return values, residual


@dataclass(frozen=True)
class Tested:
    """A fit's tests of some terms. ``ask(robust)`` gives their sums."""

    stats: Stats
    ask: Callable[[bool], Sums]

    @cached_property
    def classical(self) -> Sums:
        return self.ask(False)

    @cached_property
    def tests(self) -> FTests:
        robust = self.stats.robust
        return f_tests(self.stats, self.ask(True) if robust else self.classical, robust)

    @cached_property
    def ss(self) -> Floats:
        with quiet():
            return (
                relative_squares(self.stats, self.classical)[0] * self.stats.unit * self.stats.unit
            )

    @cached_property
    def explained(self) -> Floats:
        """Each sum of squares over itself plus the residual one."""
        values, residual = relative_squares(self.stats, self.classical)
        with quiet():
            share = values / (values + residual)
        share[:, self.stats.having(CONSTANT)] = np.nan
        return share
