"""Fit a sample in pieces, if it is on disk or the settings name an executor."""

from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from fastanova.design.data.sample import Sample
from fastanova.kernels.fit.shared_design import BLOCK
from fastanova.kernels.simd.arrays import Flags
from fastanova.model.fitting.factoring import Factored
from fastanova.model.fitting.routes import fit_sample, require_cov, with_sandwich_from_rows
from fastanova.model.fitting.stats import Stats, concatenate
from fastanova.model.fitting.variances import POWERS
from fastanova.runtime import executors
from fastanova.runtime.slabs import map_slabs


def _fit_columns(
    shared: tuple[Sample, str], first: int, y: NDArray[Any], weights: Any, x: Any
) -> Stats:
    sample, cov = shared
    return fit_sample(
        replace(sample, y=y, cell_weights=weights, x=sample.x if x is None else x), cov
    )


def _fit_groups(shared: tuple[str, Flags], sample: Sample) -> Stats:
    return fit_sample(sample, *shared)


def _groups_between(sample: Sample, first: int, last: int) -> Sample:
    bounds = sample.bounds[first : last + 1]
    rows = slice(bounds[0], bounds[-1] + sample.most_rows)  # kernels read a whole group's length
    by_row = sample.row_weights if sample.row_weights.size == 1 else sample.row_weights[rows]
    by_cell = None if sample.cell_weights is None else sample.cell_weights[rows]
    given = sample.x[rows], sample.y[rows], sample.intercept, by_row, by_cell, sample.weighted
    return Sample("grouped", *given, bounds - bounds[0], sample.input_rows)


def fit_anywhere(sample: Sample, cov: str) -> Stats:
    """Fit a sample in this process or in pieces, as its storage and the settings require.

    A piece has at least ``BLOCK`` responses, so each takes the same route as in a whole fit.
    """
    require_cov(cov, sample.clusters is not None)
    if cov in POWERS:
        stats = fit_anywhere(replace(sample, clusters=None), "classical")
        return with_sandwich_from_rows(stats, sample, cov)
    if executors.chosen() is None and sample.in_memory:
        return fit_sample(sample, cov)
    if sample.layout == "grouped":
        bounds = executors.piece_bounds(sample.bounds.size - 1, BLOCK)
        shared = cov, Factored(sample.pooled()).estimable
        pieces = ((_groups_between(sample, *bound),) for bound in bounds)
        return concatenate(list(executors.spread(_fit_groups, shared, pieces, len(bounds))))
    stacked = sample.layout == "stacked"
    design = Sample(
        sample.layout,
        sample.x[:, :0] if stacked else sample.x,
        sample.row_weights[:0, None],
        sample.intercept,
        sample.row_weights,
        None,
        sample.weighted,
        sample.bounds,
        sample.input_rows,
    )
    matrices = sample.y, sample.cell_weights, sample.x if stacked else None
    return concatenate(list(map_slabs(_fit_columns, (design, cov), matrices, BLOCK)))
