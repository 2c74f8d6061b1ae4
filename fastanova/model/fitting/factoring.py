"""Factor a design that responses share, and find its orthonormal basis."""

from functools import cached_property, partial

import numpy as np

from fastanova.design.data.responses import refuse_weights
from fastanova.kernels.fit import results
from fastanova.kernels.fit.per_response import fill_inflation
from fastanova.kernels.fit.shared_design import Basis
from fastanova.kernels.linalg import factorise, orthonormal
from fastanova.kernels.linalg.factorise import Factor, Factors
from fastanova.kernels.rows import orthonormal_fits
from fastanova.kernels.simd.arrays import Flags, Floats, padded, scratch
from fastanova.kernels.simd.double_double import CHUNK
from fastanova.kernels.simd.lanes import LANES
from fastanova.kernels.simd.views import Problems
from fastanova.runtime.background import interruptibly
from fastanova.runtime.tiles import Tiling, by_cost, map_ranges, map_tiles, tile_size

# Beyond this root of a variance inflation factor, coefficients need extra precision.
_COLLINEARITY_LIMIT = 100.0
# Beyond this, rounding a column could change the rank or make a response a perfect fit.
_OFFSET_LIMIT = 1e10
_MOST_GRAM_BYTES = 64e6
_WIDE, _COLUMNS_A_TILE = 64, 16
_SMALL = 1e6  # rows times columns squared
_NO_RESPONSE = np.zeros(0)


def refusal(status: int) -> ValueError:
    if status == factorise.BAD_WEIGHT:
        return refuse_weights()
    return ValueError("a predictor is infinite. Correct it, or set it to NaN to drop the row.")


def new_factors(count: int, p: int) -> Factors:
    return Factors(np.zeros((count, p + 1, p, 2)), np.zeros((count, p + 1), dtype=np.bool_))


def _sum_gram(factor: Factor, columns: int) -> None:
    """Compute the Gram matrix on threads, split by rows if narrow and by columns if wide."""
    rows = factor.weights.size
    if columns >= _WIDE:
        size = max(1, min(_COLUMNS_A_TILE, tile_size(1e-4 * rows * columns)))
        map_ranges(
            lambda start, stop: factorise.fill_gram(
                factor, columns - stop, columns - start, 0, rows, factor.upper
            ),
            Tiling(columns, size),
        )
        return
    size = by_cost(rows, columns * (0.2 + 0.03 * columns), CHUNK).size
    size = max(size, padded(int(rows * factor.upper.nbytes / _MOST_GRAM_BYTES), CHUNK))
    if rows < 2 * size:
        factorise.fill_gram(factor, 0, columns, 0, rows, factor.upper)
        return
    parts = np.zeros((rows // size, *factor.upper.shape))
    map_ranges(
        lambda start, stop: factorise.fill_gram(
            factor, 0, columns, start, stop, parts[start // size]
        ),
        Tiling(rows, size),
    )
    for part in parts:
        factorise.add_gram(part, factor.upper)


def _factor_in_steps(pooled: Problems, factor: Factor) -> int:
    """Do the work of ``factorise.factor_rows`` on threads, in steps that Ctrl-C can stop."""
    cells = factor.weights.size * pooled.columns
    n = interruptibly(lambda: factorise.load_design(pooled, 0, _NO_RESPONSE, factor), 10 * cells)
    if n >= 0:
        _sum_gram(factor, pooled.columns + 1 - pooled.intercept)
        interruptibly(
            lambda: factorise.decompose(factor, pooled.intercept), 0.2 * pooled.columns**3
        )
    return n


def _inverted(factor: Factor) -> Factor:
    p = factor.kept.size - 1
    map_ranges(partial(orthonormal.invert, factor), by_cost(p, 0.05 * p * p))
    return factor


def _orthonormalised(factor: Factor) -> tuple[Floats, Floats]:
    p, rows = factor.kept.size - 1, factor.weights.size
    vectors, one_minus_leverage = scratch(padded(p + 1, 4), rows), np.empty(rows)
    map_tiles(
        lambda start, stop, places: orthonormal.fill_basis(
            factor, start, stop, places, vectors, one_minus_leverage
        ),
        by_cost(rows, 1 + p * (0.4 + 0.04 * p), LANES),
        lambda: scratch(p, dtype=np.int64),
    )
    return vectors, one_minus_leverage


def inverse_of(factors: Factors) -> Factor:
    """The inverse of a fit's shared factor, for `times_inverse`."""
    p = factors.upper.shape[2]
    factor = factorise.new_factor(0, p)
    factor.upper[:, :p], factor.kept[:] = factors.upper[0], factors.kept[0]
    factor.norms[:] = np.hypot.reduce(factors.upper[0, :, :, 0], axis=1)
    return _inverted(factor)


def times_inverse(rows: Floats, inverse: Factor) -> Floats:
    """Map new design rows (rows, p) to the orthonormal basis: return (X R⁻¹)', as (p, rows)."""
    count, p = rows.shape
    columns = scratch(p + 1, padded(count, LANES))
    columns[:p, :count] = rows.T
    return _orthonormalised(inverse._replace(columns=columns, weights=columns[p]))[0][:p, :count]


class Factored:
    """A design's triangular factor on the ``n`` rows used, with its inverse and basis on demand."""

    def __init__(self, pooled: Problems) -> None:
        rows, self.p, self._intercept = int(pooled.bounds[1]), pooled.columns, pooled.intercept
        self.factor = factor = factorise.new_factor(rows, self.p)
        small = rows * self.p**2 < _SMALL
        self.n: int = (
            factorise.factor_rows(pooled, 0, _NO_RESPONSE, factor)
            if small
            else _factor_in_steps(pooled, factor)
        )
        if self.n < 0:
            raise refusal(-self.n)
        self.estimable: Flags = factor.kept[:-1]
        self.saved = new_factors(1, self.p)
        factorise.save_factor(factor, self.saved, 0)

    @cached_property
    def inverted(self) -> Factor:
        return _inverted(self.factor)

    def suits_float64(self) -> bool:
        """Whether the design is well enough conditioned for the float64 routes."""
        collinearity, offsets = orthonormal.conditioning(self.inverted, self._intercept)
        conditioned = collinearity < _COLLINEARITY_LIMIT and offsets < _OFFSET_LIMIT
        return conditioned and bool(np.count_nonzero(self.estimable))

    @cached_property
    def orthonormal(self) -> tuple[Floats, Floats]:
        """The vectors of `basis`, and one minus the leverage of each row."""
        vectors, one_minus_leverage = _orthonormalised(self.inverted)
        vectors[self.p] = 1.0
        return vectors, one_minus_leverage

    def save_basis(self, rows: int, out: orthonormal_fits.Bases) -> None:
        """Store the orthonormal basis in slot 0 of ``out``."""
        work, cost = orthonormal_fits.new_work(0, self.p), self.p**2 * (0.1 * rows + 0.2 * self.p)
        factor = self.inverted
        interruptibly(lambda: orthonormal_fits.save_basis(factor, rows, 0, work, out), cost)

    def basis(self, cov: int = results.CLASSICAL) -> Basis:
        (vectors, one_minus_leverage), factor, p = self.orthonormal, self.factor, self.p
        inflation = np.empty(one_minus_leverage.size if cov != results.CLASSICAL else 0)
        if inflation.size:
            fill_inflation(cov, one_minus_leverage, self.n, int(self.estimable.sum()), inflation)
        constant, total_weight = self.saved.upper[0, p, :, 0].copy(), float(factor.norms[p]) ** 2
        return Basis(
            vectors, factor.weights, factor.kept, constant, inflation, total_weight, self.n
        )
