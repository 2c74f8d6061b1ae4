"""Each row's influence, from its residual e and leverage h (Cook and Weisberg 1982).

The standardized residual is r = e / (s √(1 - h)), the studentized one r √((df - 1) / (df - r²)),
and Cook's distance r² h / (p (1 - h)).
"""

import numpy as np

from fastanova.kernels.linalg.orthonormal import fill_basis
from fastanova.kernels.linalg.tolerances import UNIT_LEVERAGE_SLACK
from fastanova.kernels.rows.orthonormal_fits import Fitted, Work, factor_own_rows
from fastanova.kernels.simd.arrays import Floats, Ints
from fastanova.kernels.simd.compiling import inlined, kernel
from fastanova.kernels.simd.lanes import LANES, Lanes, load, set_bits, splat, sqrt, store
from fastanova.kernels.simd.views import Problems

# The rows of ``by_row``.
_LEVERAGE, _SCALE, _ODDS = range(3)
CANCELLED_ABOVE = 1 - 1e-6  # a row's share of the residual sum


@kernel
def fill_one_minus_leverage(
    problems: Problems, sources: Ints, offsets: Ints, work: Work, one: Fitted, out: Floats
) -> None:
    """Write from each problem's offset on one minus its leverages."""
    one_minus_leverage = one.bases.one_minus_leverage[0]
    for k in range(sources.size):
        rows, _ = factor_own_rows(problems, sources[k], work)
        fill_basis(work.factor, 0, rows, work.places, one.bases.vectors[0], one_minus_leverage)
        for i in range(rows):
            out[offsets[k] + i] = one_minus_leverage[i]


@kernel
def fill_by_row(one_minus_leverage: Floats, weights: Floats, out: Floats) -> None:
    """What `fill_influence` needs of each row."""
    for i in range(one_minus_leverage.size):
        certain = weights[i] > 0.0 and one_minus_leverage[i] <= UNIT_LEVERAGE_SLACK
        rest = one_minus_leverage[i] if weights[i] > 0.0 and not certain else np.nan
        out[_LEVERAGE, i] = 1.0 if certain else 1.0 - rest
        out[_SCALE, i], out[_ODDS, i] = sqrt(weights[i] / rest), (1.0 - rest) / rest


@inlined
def _measures(standardized: Lanes, odds: Lanes, df: float, rank: float) -> tuple[Lanes, Lanes]:
    square, df_without = standardized * standardized, df - 1.0 if df > 1.0 else np.nan
    return standardized * sqrt(df_without / (df - square)), square * odds * (1.0 / rank)


@kernel
def fill_influence(
    responses: Ints, offsets: Ints, fits: Floats, by_row: Floats, shared: bool, out: Floats
) -> bool:
    """Turn the residuals in ``out[1]`` into the four arrays of ``Influence``.

    ``fits`` has each response's sigma, residual df and rank. ``by_row`` is ``shared``, or has
    these responses one after another. Returns whether a studentized residual may have cancelled.
    """
    first, cancelled = 0, False
    for j in responses:
        start, count = offsets[j], offsets[j + 1] - offsets[j]
        sigma, df, rank = fits[0, j], fits[1, j], fits[2, j]
        whole, largest = count // LANES * LANES, splat(0.0)
        for i in range(0, whole, LANES):
            z = load(out, 1, start + i) / sigma * load(by_row, _SCALE, first + i)
            studentized, cooks = _measures(z, load(by_row, _ODDS, first + i), df, rank)
            for row, value in enumerate(
                (load(by_row, _LEVERAGE, first + i), z, studentized, cooks)
            ):
                store(value, out, row, start + i)
            largest = max(largest, z * z)
        for i in range(whole, count):
            one = out[1, start + i] / sigma * by_row[_SCALE, first + i]
            out[0, start + i], out[1, start + i] = by_row[_LEVERAGE, first + i], one
            out[2, start + i], out[3, start + i] = _measures(
                one, by_row[_ODDS, first + i], df, rank
            )
            largest = max(largest, one * one)
        cancelled |= set_bits(largest > CANCELLED_ABOVE * df) != 0
        first += 0 if shared else count
    return cancelled
