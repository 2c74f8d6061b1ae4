"""Tests and estimates under a mixed fit's covariance, each with its own df."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastanova.kernels.inference.hypothesis import Directions, Hypotheses
from fastanova.kernels.mixed import satterthwaite as kernels
from fastanova.kernels.simd.arrays import Floats
from fastanova.kernels.simd.lanes import LANES
from fastanova.model.fitting.stats import Stats
from fastanova.runtime.memory import output
from fastanova.runtime.tiles import by_cost, map_tiles


def _run(
    kernel: Callable[..., None],
    stats: Stats,
    df: NDArray[Any],
    hypotheses: Hypotheses,
    shared: Directions,
    together: int,
    *out: Floats,
) -> None:
    assert stats.mixed is not None
    fits, rows = (
        stats.for_kernels(),
        max(len(shared.values), hypotheses.order.size, len(stats.effects)),
    )
    errors = kernels.Errors(stats.mixed.covariances, np.full(stats.count, df, np.float64))
    each = errors.covariances[:, :, :1].size * (1 + 0.1 * shared.owners.size) + together**3
    columns = max(1, hypotheses.order.shape[1])
    map_tiles(
        lambda start, stop, work: kernel(fits, errors, hypotheses, shared, start, stop, work, *out),
        by_cost(stats.count, 10 + each + shared.owners.size * stats.cost_of_a_direction, LANES),
        lambda: kernels.new_work(fits, errors, rows, together, columns),
    )


def answer(
    stats: Stats, df: NDArray[Any], hypotheses: Hypotheses, shared: Directions, values: Floats
) -> Floats:
    """Fill each term's Wald statistic over the residual sum, and return its df."""
    owners, own_df = hypotheses.owners[hypotheses.owners >= 0], output(*values.shape)
    values.fill(0.0)
    own_df.fill(np.nan)
    together = int(np.bincount(owners).max(initial=1))
    _run(kernels.answer, stats, df, hypotheses, shared, together, values, own_df)
    return own_df


def fill_estimates(
    stats: Stats,
    df: NDArray[Any],
    hypotheses: Hypotheses,
    shared: Directions,
    estimate: Floats,
    spread: Floats,
) -> Floats:
    """Returns their df."""
    own_df = output(*estimate.shape)
    _run(kernels.fill_estimates, stats, df, hypotheses, shared, 1, estimate, spread, own_df)
    return own_df
