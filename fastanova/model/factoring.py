"""Factor a design that responses share, and find its orthonormal basis."""

import numpy as np

from ..design.responses import refuse_weights
from ..kernels import factorise, results
from ..kernels.complete import Basis
from ..kernels.factorise import Factor
from ..kernels.jit import Floats, padded, scratch
from ..kernels.lanes import LANES
from ..kernels.results import Factors
from ..kernels.views import Problems
from ..kernels.weighted import fill_inflation
from ..runtime.tiles import map_ranges, map_tiles, tile_size

# Beyond this root of a variance inflation factor, coefficients need extra precision.
_COLLINEARITY_LIMIT = 100.0
# Beyond this, rounding a column could change the rank or make a response a perfect fit.
_OFFSET_LIMIT = 1e10
_MOST_GRAM_BYTES = 64e6


def refusal(status: int) -> ValueError:
    if status == results.BAD_WEIGHT:
        return refuse_weights()
    return ValueError("a predictor is infinite. Correct it, or set it to NaN to drop the row.")


def new_factors(count: int, p: int) -> Factors:
    return Factors(np.zeros((count, p + 1, p, 2)), np.zeros((count, p + 1), dtype=np.bool_))


def _sum_gram(factor: Factor, columns: int) -> None:
    rows = factor.weights.size
    size = tile_size(0.1 * columns * columns, factorise.CHUNK)
    size = max(size, padded(int(rows * factor.upper.nbytes / _MOST_GRAM_BYTES), factorise.CHUNK))
    if rows < 2 * size:
        factorise.fill_gram(factor, columns, 0, rows, factor.upper)
        return
    parts = np.empty((rows // size, *factor.upper.shape))
    map_ranges(
        lambda start, stop: factorise.fill_gram(factor, columns, start, stop, parts[start // size]),
        rows,
        size,
    )
    for part in parts:
        factorise.add_gram(part, factor.upper)


def factor_design(pooled: Problems) -> tuple[Factor, int]:
    """The factor of the design on the rows that count, and their number."""
    factor = factorise.new_factor(int(pooled.bounds[1]), pooled.columns)
    n = factorise.load_design(pooled, 0, np.zeros(0), factor)
    if n < 0:
        raise refusal(-n)
    _sum_gram(factor, pooled.columns + 1 - pooled.intercept)
    factorise.decompose(factor, pooled.intercept)
    return factor, n


def suits_float64(factor: Factor, intercept: bool) -> bool:
    """Whether effects in float64 give every coefficient and status."""
    kept = np.flatnonzero(factor.kept[:-1])[int(intercept) :]
    if kept.size == 0:
        return intercept
    lower = factor.upper[kept[:, None], kept, 0]
    sensitivity = np.linalg.norm(np.linalg.inv(lower), axis=0)
    collinearity = sensitivity * np.linalg.norm(lower, axis=1)
    return bool(
        collinearity.max() < _COLLINEARITY_LIMIT
        and sensitivity @ factor.norms[kept] < _OFFSET_LIMIT
    )


def orthonormalise(factor: Factor, shared: Factors, n: int, cov: int) -> tuple[Basis, Floats]:
    """The basis, and one minus the leverage of each row."""
    p, rows = factor.kept.size - 1, factor.weights.size
    vectors, slack = scratch(padded(p + 1, 4), rows), np.empty(rows)
    map_tiles(
        lambda start, stop, wide: factorise.fill_basis(factor, start, stop, wide, vectors, slack),
        rows,
        tile_size(0.2 * p * p, LANES),
        lambda: scratch(p, 2, LANES),
    )
    vectors[p] = 1.0
    inflation = np.empty(rows if cov != results.CLASSICAL else 0)
    if inflation.size:
        fill_inflation(cov, slack, n, int(factor.kept[:-1].sum()), inflation)
    constant = shared.upper[0, p, :, 0].copy()
    return Basis(
        vectors, factor.weights, factor.kept, constant, inflation, float(factor.norms[p] ** 2), n
    ), slack
