"""Refit pairs resamples from scratch when the data has extreme values.

Resamples are normally refitted in the full sample's basis. One that omits an extreme value keeps
too little of that basis, or of the residual sum, for this to work in float64.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastanova.design.data.sample import Sample
from fastanova.design.formula.terms import numeric_design
from fastanova.kernels.resampling import refits
from fastanova.kernels.resampling.refits import Scheme
from fastanova.kernels.simd.arrays import Flags, Floats, padded
from fastanova.kernels.special.draws import GENERATORS
from fastanova.model.fitting.routes import fit_sample
from fastanova.model.fitting.subsamples import Part
from fastanova.model.inference.state import FitState
from fastanova.runtime.tiles import Tiling, map_tiles

_WIDEST_RANGE = 1e4


def has_giant(sizes: NDArray[Any]) -> bool:
    """Whether the largest size is far above the median of the nonzero sizes."""
    sizes = sizes[sizes > 0]
    return bool(sizes.size and sizes.max() > _WIDEST_RANGE * np.median(sizes))


def is_extreme(values: NDArray[Any]) -> bool:
    known = values[~np.isnan(values)].astype(np.float64)
    return bool(known.size) and has_giant(np.abs(known - np.median(known)))


def refit_whole(
    part: Part,
    member: int,
    scheme: Scheme,
    cov: str,
    estimable: Flags,
    total: int,
    length: int,
    state_of: Callable[[int], Floats],
) -> Floats:
    """Refit one response in each resample. Rows are coefficients, sigma², R², standard errors."""
    sample, p = part.sample(slice(member, member + 1)), part.width
    weights = part.weights if sample.cell_weights is None else sample.cell_weights[:, 0]
    design = numeric_design(p - part.intercept, part.intercept)
    out = np.empty((2 * p + 2, total))

    def run(first: int, last: int, work: refits.Work) -> None:
        for stream in range(first, last):
            start, count = stream * length, min(length, total - stream * length)
            counts = np.empty((padded(count, GENERATORS), part.rows.size), dtype=np.int64)
            refits.fill_counts(scheme, state_of(stream), work, counts)
            sizes = counts[:count].sum(axis=1)
            filled = np.arange(sizes.max()) < sizes[:, None]
            rows = np.zeros(filled.shape, dtype=np.int64)
            rows[filled] = np.repeat(
                np.tile(np.arange(part.rows.size), count), counts[:count].ravel()
            )
            rows, edges = rows.T, np.array([0, filled.shape[1]])
            given = part.x[rows], sample.y[rows, 0], part.intercept, np.ones(1)
            stack = Sample("stacked", *given, weights[rows] * filled.T, True, edges, len(rows))
            stats = fit_sample(stack, cov, estimable)
            fit = FitState.without_rows(design, stats, cov)
            coef, se = fit.coefficients.estimate, fit.coefficients.se
            out[:, start : start + count] = np.vstack([coef, fit.sigma2, fit.r2, se])

    map_tiles(run, Tiling(-(-total // length), 1), lambda: refits.new_work(scheme, 1, 0))
    return out
