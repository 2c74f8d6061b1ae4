"""F tests for several terms and a batch of responses, each number derived on first use."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastanova.kernels.simd.arrays import Floats
from fastanova.model.inference.distributions import neg_log10_tail, upper_tail
from fastanova.runtime.memory import output
from fastanova.runtime.tiles import by_cost, map_ranges


def quiet() -> np.errstate:
    """NaN and infinity are results here, not accidents."""
    return np.errstate(all="ignore")


@dataclass(frozen=True)
class FTests:
    """``ratio`` (k, m) is F * df / df_resid. ``df`` is (k, m or 1).

    ``df_resid`` is (m or 1,) where a response's tests share it, else (k, m or 1).
    """

    ratio: Floats
    df: NDArray[Any]
    df_resid: NDArray[Any]

    def row(self, k: int) -> "FTests":
        df_resid = self.df_resid[k] if self.df_resid.ndim == 2 else self.df_resid
        return FTests(self.ratio[k : k + 1], self.df[k : k + 1], df_resid)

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
