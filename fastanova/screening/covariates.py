"""A scan's covariates, and what is left of a block of variables once adjusted for them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..design import gate
from ..design.formula import expand
from ..design.inputs import Table, is_pandas
from ..design.sample import Sample
from ..kernels import directions
from ..kernels.directions import Directions
from ..kernels.factorise import save_factor
from ..kernels.jit import Floats, padded, scratch
from ..kernels.lanes import LANES
from ..kernels.products import new_rough, room_for_rounding
from ..kernels.results import CLASSICAL, NON_FINITE
from ..kernels.triangle import EPSILON
from ..model.coefficients import Coefficients
from ..model.factoring import factor_design, new_factors, orthonormalise
from ..model.fitting import fit_sample
from ..model.ftests import quiet
from ..model.rows import Rows
from ..model.stats import Stats
from ..runtime.tiles import map_tiles, tile_size

# Residuals this much shorter than their variable keep a trace of the covariates.
_ADJUST_AGAIN_BELOW = 1e-3


def read_covariates(covariates: Any, y: Any, rows: int) -> gate.Request:
    """The model of the responses on the covariates alone."""
    if covariates is None:
        covariates = np.empty((rows, 0))
    if is_pandas(covariates, "Series") or type(covariates).__name__ == "Series":
        covariates = {covariates.name or "x1": covariates}
    if not (isinstance(covariates, Mapping) or hasattr(covariates, "columns")):
        return gate.from_arrays(covariates, y, True, None)
    table = Table(covariates)
    formula = expand("~ ." if table.keys else "~ 1", tuple(table.keys))
    return gate.from_table(formula, table, y, None, {}, ())


class Adjusted(NamedTuple):
    directions: Directions
    status: NDArray[np.uint8]


class Covariates:
    """``used`` is 1 in the ``n`` rows that count, and ``basis`` (rows, padded) has rank ``p``."""

    def __init__(self, sample: Sample) -> None:
        self._sample = replace(sample, y=np.empty((len(sample.y), 0)))
        self.rows, self.columns = len(sample.y), sample.x[:, 0]
        factor, self.n = factor_design(sample.pooled())
        shared = new_factors(1, sample.width)
        save_factor(factor, shared, 0)
        self._norms = np.hypot.reduce(shared.upper[0, :-1, :, 0], axis=1)
        kept = np.flatnonzero(factor.kept[:-1])
        self.p, self.used = kept.size, factor.weights
        self.basis = np.zeros((self.rows, padded(self.p, LANES)))
        vectors = orthonormalise(factor, shared, self.n, CLASSICAL)[0].vectors
        self.basis[:, : self.p] = vectors[kept, : self.rows].T

    def sample(self, y: NDArray[Any], x: Floats | None = None) -> Sample:
        """For responses (rows, count), with columns (rows, 1 or count, d) after the covariates."""
        if x is None:
            return replace(self._sample, y=y)
        shared = np.broadcast_to(self._sample.x, (*x.shape[:2], self.columns.shape[1]))
        design = np.concatenate([shared, x], axis=2)
        layout = "shared" if x.shape[1] == 1 else "stacked"
        return replace(self._sample, layout=layout, x=design, y=y)  # type: ignore[arg-type]

    def _residuals(self, values: Floats) -> tuple[Stats, Floats]:
        sample = self.sample(values.T)
        stats = fit_sample(sample, "classical")
        return stats, Rows(sample, stats, trusted=True).residuals().reshape(values.shape)

    def adjust(
        self, values: Floats, tested: int, zero_below: float, width: int, with_squares: bool
    ) -> Adjusted:
        """``values`` is (count, d, rows). ``zero_below`` is a limit of ``triangle``."""
        count, d, rows = values.shape
        stats, residuals = self._residuals(values.reshape(-1, rows))
        with quiet():
            spread = np.hypot(np.hypot.reduce(stats.effects), stats.unit)
            size = np.hypot(spread, stats.mean * np.sqrt(stats.n))
            size += self._norms @ np.abs(np.nan_to_num(Coefficients(stats).estimate))
            limits = zero_below * EPSILON * size / stats.unit
        limits[stats.exact] = limits[stats.having(NON_FINITE)] = np.inf
        residuals[stats.having(NON_FINITE)] = 0.0
        again = np.flatnonzero((stats.unit < _ADJUST_AGAIN_BELOW * spread) & (limits < 1))
        if again.size:
            residuals[again] = self._residuals(residuals[again])[1]

        gaps = np.broadcast_to(self.n - stats.n, stats.count)[::d]
        bounds, room = np.cumsum(np.append(0, gaps)), room_for_rounding(rows)
        out = Directions(
            scratch(count, d, room),
            np.empty((count, d), dtype=np.bool_),
            np.empty(count),
            np.empty(count, dtype=np.int64),
            np.zeros(bounds[-1], dtype=np.int32),
            bounds,
            np.broadcast_to(self.p - stats.rank, stats.count)[::d].copy(),
            np.zeros(count),
            new_rough((d + 2) * padded(count, width), rows, width),
        )
        given = (
            residuals.reshape(values.shape),
            np.nan_to_num(stats.unit, nan=1.0).reshape(count, d),
            limits.reshape(count, d),
            self.used,
            self.basis,
        )
        map_tiles(
            lambda start, stop, work: directions.fill_directions(
                *given, self.p, tested, with_squares, start, stop, work, out
            ),
            count,
            tile_size(2.0 * rows * d, width),
            lambda: directions.new_work(room, self.p, int(gaps.max())),
        )
        return Adjusted(out, stats.status[::d])
