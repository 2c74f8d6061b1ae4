"""Tails and quantiles of the F distribution."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastanova.design.arguments import require_probability
from fastanova.kernels.simd.arrays import Floats
from fastanova.kernels.simd.lanes import LANES
from fastanova.kernels.special import tails
from fastanova.runtime.memory import output
from fastanova.runtime.tiles import by_cost, map_ranges, map_tiles

# A table pays for itself from about this many values for each pair of df, or fewer if it is
# kept for later calls.
_VALUES_A_TABLE, _VALUES_A_KEPT_TABLE = 3000, 750
_MOST_TABLE_ROWS = 1 << 18
_SAMPLE = 512
ENDLESS = 2.0**70
_kept_table = lru_cache(maxsize=32)(tails.new_table)


def _tail_directly(ratio: Floats, df1: NDArray[Any], df2: NDArray[Any], as_log: bool) -> Floats:
    """For arrays that broadcast against ``ratio``."""
    flat, out = np.ascontiguousarray(ratio).reshape(-1), output(ratio.size)
    dfs = [
        (df.astype(np.float64) if df.size == 1 else np.full(ratio.shape, df, np.float64)).ravel()
        for df in (df1, df2)
    ]

    def fill(start: int, stop: int) -> None:
        first, second = (df[start:stop] if df.size > 1 else df for df in dfs)
        tails.tail_directly(flat[start:stop], first, second, as_log, out[start:stop])

    map_ranges(fill, by_cost(flat.size, 100))
    return out.reshape(ratio.shape)


def _typical(values: NDArray[Any]) -> NDArray[Any]:
    return np.sort(values[:: max(1, values.size // _SAMPLE)]) if values.size > 1 else values


def _new_table(df1: float, df2: NDArray[Any], values: int, as_log: bool) -> tails.TailTable | None:
    """A table for the usual ``df2``, if that many values repay it."""
    typical = _typical(df2)
    least, most = (
        max(1, typical[k].item()) for k in (typical.size // 100, -1 - typical.size // 100)
    )
    density = tails.pieces_an_octave(df1)
    count = int(most - least) + 1
    if (
        values < (_VALUES_A_TABLE * count if count > 1 else _VALUES_A_KEPT_TABLE) * density // 16
        or count * density * tails.OCTAVES > _MOST_TABLE_ROWS
    ):
        return None
    return (tails.new_table if count > 1 else _kept_table)(df1, float(least), count, as_log)


def _one_if_alike(values: NDArray[Any]) -> NDArray[Any]:
    return (
        values[:1]
        if values.size and values[0] == values[-1] and (values == values[0]).all()
        else values
    )


def upper_tail(ratio: Floats, df1: NDArray[Any], df2: NDArray[Any], as_log: bool = False) -> Floats:
    """P(F > ratio * df2 / df1), for ratios (k, m), df1 (k or 1, m or 1), and df2 (m or 1,) or
    (k, m or 1)."""
    k, m = ratio.shape
    if df2.ndim == 2:
        dfs = ((_one_if_alike(df1[a % len(df1)])[None], _one_if_alike(df2[a])) for a in range(k))
        rows = [upper_tail(row[None], *df, as_log) for row, df in zip(ratio, dfs, strict=True)]
        return np.reshape(rows, (k, m))
    if ratio.size < _VALUES_A_KEPT_TABLE or m < LANES or (df2.dtype.kind == "f" and df2.size > 1):
        return _tail_directly(ratio, df1, df2, as_log)
    df1 = df1 if len(df1) == k else df1.repeat(k, axis=0)
    usual = [float(np.median(_typical(row)) // 1) if row.size > 1 else float(row[0]) for row in df1]
    tables = {df: _new_table(df, df2, m * usual.count(df), as_log) for df in set(usual) if df > 0}
    tabled = [(row, table) for row, df in enumerate(usual) if (table := tables.get(df)) is not None]
    ratio, out, df2_floats = np.ascontiguousarray(ratio), output(k, m), df2.astype(np.float64)

    def fill(start: int, stop: int, work: tails.Work) -> None:
        df = df2_floats[start:stop] if df2.size > 1 else df2_floats
        for row, table in tabled:
            tails.tail_from_table(ratio[row, start:stop], df, table, work, out[row, start:stop])

    map_tiles(fill, by_cost(m if tabled else 0, 3 * max(1, len(tabled)), 1024), tails.new_work)
    for row, df in enumerate(usual):
        if tables.get(df) is None:
            out[row] = _tail_directly(ratio[row], df1[row], df2, as_log)
        elif df1.shape[1] > 1:
            odd = np.flatnonzero(df1[row] != df)
            out[row, odd] = _tail_directly(
                ratio[row, odd], df1[row, odd], df2[odd % df2.size], as_log
            )
    return out


def neg_log10_tail(ratio: Floats, df1: NDArray[Any], df2: NDArray[Any]) -> Floats:
    values = upper_tail(ratio, df1, df2, as_log=True)
    np.divide(values, -math.log(10), out=values)
    return np.abs(values, out=values)  # so that p = 1 gives 0, not -0


def critical_f(alpha: float, df1: NDArray[Any], df2: NDArray[Any]) -> Floats:
    """The F that is exceeded with probability ``alpha``."""
    from scipy import special

    require_probability(alpha, "alpha")
    if (
        df1.size == 1
        and df2.dtype.kind == "i"
        and df2.min(initial=0) >= 0
        and df2.max(initial=0) < df2.size
    ):
        present = np.flatnonzero(np.bincount(df2.ravel()))  # no sort for a batch of few distinct df
        table = np.empty(present[-1] + 1)
        table[present] = critical_f(alpha, df1.ravel(), present.astype(np.float64))
        return table[df2].reshape(np.broadcast_shapes(df1.shape, df2.shape))
    df1, df2 = np.broadcast_arrays(df1, df2)
    pairs, place = np.unique(df1 + 1j * df2, return_inverse=True)
    a, b = (np.where(df > 0, df / 2, np.nan) for df in (pairs.real, pairs.imag))
    # Each of x and 1 - x from its own inverse, so that neither cancels.
    quantiles: Floats = special.betainccinv(a, b, alpha) / special.betaincinv(b, a, alpha) * (b / a)
    return quantiles[place].reshape(df1.shape)


def critical_t(level: float, df: NDArray[Any]) -> Floats:
    """The standard errors in half of an interval."""
    require_probability(level, "level")
    return np.sqrt(critical_f(1 - level, np.ones(1), df))


def chi_square_tail(statistic: Floats, df: NDArray[Any]) -> Floats:
    """It is F's with endless residual df, and these many change nothing that float64 holds."""
    return upper_tail(statistic[None] / ENDLESS, df[None], np.array([ENDLESS]))[0]
