"""Factor a design that responses share, and find its orthonormal basis."""

from functools import partial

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
from ..runtime.tiles import interruptibly, map_ranges, map_tiles, tile_size

# Beyond this root of a variance inflation factor, coefficients need extra precision.
_COLLINEARITY_LIMIT = 100.0
# Beyond this, rounding a column could change the rank or make a response a perfect fit.
_OFFSET_LIMIT = 1e10
_MOST_GRAM_BYTES = 64e6
_WIDE, _COLUMNS_A_TILE = 128, 16


def refusal(status: int) -> ValueError:
    if status == results.BAD_WEIGHT:
        return refuse_weights()
    return ValueError("a predictor is infinite. Correct it, or set it to NaN to drop the row.")


def new_factors(count: int, p: int) -> Factors:
    return Factors(np.zeros((count, p + 1, p, 2)), np.zeros((count, p + 1), dtype=np.bool_))


def _sum_gram(factor: Factor, columns: int) -> None:
    """Threads share the rows of a narrow design, and the columns of a wide one."""
    rows = factor.weights.size
    if columns >= _WIDE:
        size = max(1, min(_COLUMNS_A_TILE, tile_size(1e-4 * rows * columns)))
        map_ranges(
            lambda start, stop: factorise.fill_gram(
                factor, columns - stop, columns - start, 0, rows, factor.upper
            ),
            columns,
            size,
        )
        return
    size = tile_size(0.1 * columns * columns, factorise.CHUNK)
    size = max(size, padded(int(rows * factor.upper.nbytes / _MOST_GRAM_BYTES), factorise.CHUNK))
    if rows < 2 * size:
        factorise.fill_gram(factor, 0, columns, 0, rows, factor.upper)
        return
    parts = np.zeros((rows // size, *factor.upper.shape))
    map_ranges(
        lambda start, stop: factorise.fill_gram(
            factor, 0, columns, start, stop, parts[start // size]
        ),
        rows,
        size,
    )
    for part in parts:
        factorise.add_gram(part, factor.upper)


def factor_design(pooled: Problems) -> tuple[Factor, int]:
    """The factor of the design on the rows that count, and their number."""
    factor = factorise.new_factor(int(pooled.bounds[1]), pooled.columns)
    cells = factor.weights.size * pooled.columns
    n = interruptibly(lambda: factorise.load_design(pooled, 0, np.zeros(0), factor), 10 * cells)
    if n < 0:
        raise refusal(-n)
    _sum_gram(factor, pooled.columns + 1 - pooled.intercept)
    interruptibly(lambda: factorise.decompose(factor, pooled.intercept), 0.2 * pooled.columns**3)
    map_ranges(
        partial(factorise.invert, factor), pooled.columns, tile_size(0.05 * pooled.columns**2)
    )
    return factor, n


def suits_float64(factor: Factor, intercept: bool) -> bool:
    """Whether effects in float64 give every coefficient and status."""
    collinearity, offsets = factorise.conditioning(factor, int(intercept))
    return (
        bool(factor.kept[:-1].any())
        and collinearity < _COLLINEARITY_LIMIT
        and offsets < _OFFSET_LIMIT
    )


def orthonormalise(factor: Factor, shared: Factors, n: int, cov: int) -> tuple[Basis, Floats]:
    """The basis, and one minus the leverage of each row."""
    p, rows = factor.kept.size - 1, factor.weights.size
    vectors, slack = scratch(padded(p + 1, 4), rows), np.empty(rows)
    map_tiles(
        lambda start, stop, places: factorise.fill_basis(
            factor, start, stop, places, vectors, slack
        ),
        rows,
        tile_size(0.2 * p * p, LANES),
        lambda: scratch(p, dtype=np.int64),
    )
    vectors[p] = 1.0
    inflation = np.empty(rows if cov != results.CLASSICAL else 0)
    if inflation.size:
        fill_inflation(cov, slack, n, int(factor.kept[:-1].sum()), inflation)
    constant = shared.upper[0, p, :, 0].copy()
    return Basis(
        vectors, factor.weights, factor.kept, constant, inflation, float(factor.norms[p] ** 2), n
    ), slack
