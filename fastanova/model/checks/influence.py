"""Each row's leverage, and its influence on its fit."""

from typing import Any, NamedTuple

import numpy as np

from fastanova.kernels.fit.results import ALIASED
from fastanova.kernels.rows import influence as kernels
from fastanova.kernels.rows.orthonormal_fits import new_refit
from fastanova.kernels.simd.arrays import Floats, Ints
from fastanova.model.fitting.factoring import Factored
from fastanova.model.fitting.residuals import Residuals
from fastanova.model.fitting.routes import fit_sample
from fastanova.model.fitting.rows import Rows
from fastanova.model.fitting.subsamples import parts_of
from fastanova.model.inference.ftests import quiet
from fastanova.runtime.memory import output, require_memory


class Influence(NamedTuple):
    """What `Fit.influence` gives. Each is laid out like `Fit.fitted`, and is NaN in unused rows.

    ``standardized`` residuals are over their standard errors, and ``studentized`` ones over those
    from a fit without their own row.

    Examples
    --------
    >>> fa.ols([1, 2, 3, 4, 10], [1.1, 1.9, 3.2, 3.8, 6.0]).influence().leverage.round(2)
    array([0.38, 0.28, 0.22, 0.2 , 0.92])
    """

    leverage: Floats
    standardized: Floats
    studentized: Floats
    cooks_distance: Floats


def _by_row(one_minus_leverage: Floats, weights: Floats) -> Floats:
    out = np.empty((3, one_minus_leverage.size))
    kernels.fill_by_row(one_minus_leverage, weights, out)
    return out


def _by_own_rows(source: Rows, responses: Ints) -> Floats:
    part, sample = source.take(responses), source.sample
    offsets = part.offsets(part.sources)
    one_minus_leverage, scratch_space = (
        np.empty(offsets[-1]),
        new_refit(sample.most_rows, sample.width),
    )
    kernels.fill_one_minus_leverage(
        sample.problems(), part.sources, offsets, *scratch_space, one_minus_leverage
    )
    return _by_row(one_minus_leverage, part.weights())


def _sigma_without(source: Rows, response: Any, row: Any) -> float:
    """By refitting, for a row that holds nearly all of the residual sum."""
    one = source.take(np.array([response]))
    [part], [first] = parts_of(one), source.sample.rows_of(one.sources)[0]
    rest = part.with_rows(part.rows != first + row).sample(slice(1))
    return float(fit_sample(rest, "classical").residual_sd[0])


def _mend_cancelled(
    source: Rows, responses: Ints, offsets: Ints, fits: Floats, out: Floats
) -> None:
    for j in responses[fits[1, responses] > 1]:
        standardized, studentized = out[1:3, offsets[j] : offsets[j + 1]]
        for row in np.flatnonzero(standardized**2 > kernels.CANCELLED_ABOVE * fits[1, j]):
            with quiet():
                studentized[row] = standardized[row] * fits[0, j] / _sigma_without(source, j, row)


def influence_in_rows(source: Rows) -> Influence:
    """Laid out like ``residuals_of``."""
    source = source.loaded()
    sample, stats, complete = source.sample, source.stats, source.complete
    design = Factored(sample.pooled()) if complete.any() else None
    residuals = Residuals(source, design=design)
    offsets, rows = residuals.offsets, sample.most_rows
    require_memory(
        32 * offsets[-1], "the rows' influence", "Select some responses, as in fit[:1000]."
    )
    out, fits = output(4, offsets[-1]), np.empty((3, stats.count))
    fits[0], fits[1], fits[2] = stats.residual_sd, stats.df_resid, stats.rank
    fits[0, stats.having(0xFF ^ ALIASED)] = np.nan
    shared = np.empty((3, 0))
    if design is not None:
        shared = _by_row(design.orthonormal[1][:rows], design.factor.weights[:rows])

    def fill(start: int, stop: int, _: Floats) -> None:
        for is_shared in (True, False):
            if (responses := start + np.flatnonzero(complete[start:stop] == is_shared)).size:
                by_row = shared if is_shared else _by_own_rows(source, responses)
                if kernels.fill_influence(responses, offsets, fits, by_row, is_shared, out):
                    _mend_cancelled(source, responses, offsets, fits, out)

    residuals.run(out[1], fill, 1 + (0.5 * sample.width**2 + 10) * (not complete.all()))
    return Influence(*out)
