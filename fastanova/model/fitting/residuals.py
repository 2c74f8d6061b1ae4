"""Residuals and fitted values, a tile of responses at a time."""

from collections.abc import Callable

import numpy as np

from fastanova.kernels.fit.precise import Response, new_response
from fastanova.kernels.rows import residuals as kernels
from fastanova.kernels.simd.arrays import Floats, padded, scratch
from fastanova.kernels.simd.lanes import LANES
from fastanova.model.fitting.factoring import Factored
from fastanova.model.fitting.rows import Rows
from fastanova.runtime.memory import output
from fastanova.runtime.tiles import Tiling, by_cost, map_tiles

_MOST_STRIP_CELLS = 1 << 21

_Work = tuple[kernels.Panels, Floats, Response]


def basis_of(design: Factored) -> Floats:
    """What ``kernels.fill_in_basis`` takes."""
    return np.where(design.factor.weights > 0, design.orthonormal[0][: design.p], np.nan)


def _basis_for(rows: Rows, design: Factored | None) -> Floats | None:
    """The shared basis, if any response was fitted in it."""
    sample, stats = rows.sample, rows.stats
    if sample.layout != "shared" or stats.refined.holders.size == stats.count:
        return None
    if sample.weighted:  # a row of weight 0 has fitted values, and no place in the basis
        unused = sample.x[np.flatnonzero(sample.row_weights == 0), 0]
        if not np.isnan(unused).any(axis=1).all():
            return None
    if not rows.basis:
        rows.basis[:] = [basis_of(design or Factored(sample.pooled()))]
    return rows.basis[0]


class Residuals:
    """Compute y - Xb by tiles, for fits in memory. Fit j's residuals are from ``offsets[j]`` on."""

    def __init__(self, rows: Rows, as_fitted: bool = False, design: Factored | None = None) -> None:
        """``design`` saves factoring it again."""
        basis = _basis_for(rows, design)
        self._rows, self._basis, self._as_fitted = rows, basis, as_fitted
        self._checks_itself = basis is not None and rows.sample.cell_weights is None
        self.sources = rows.sources if self._checks_itself else rows.verified()
        self.offsets, self.problems = rows.offsets(self.sources), rows.sample.problems()
        self._fits, self._checksums = (
            rows.stats.for_kernels(),
            np.empty(self.sources.size, np.uint32),
        )
        self._exact = np.zeros(self.sources.size, dtype=np.bool_)
        self._exact[rows.stats.exact] = True
        self._precise = np.full(self.sources.size, basis is None)
        self._precise[rows.stats.refined.holders] = True

    def _tiling(self, cost_of_a_row: float) -> Tiling:
        sample = self._rows.sample
        rows, p, y = sample.typical_rows, sample.width, self.problems.y
        if self._basis is None:
            return by_cost(self.sources.size, 100 + rows * (cost_of_a_row + 1 + 0.2 * p))
        strips = abs(y.response_step) < abs(y.row_step) and rows * kernels.STRIP < _MOST_STRIP_CELLS
        cost = 5 + rows * (cost_of_a_row + 0.5 + 0.02 * p)
        return by_cost(self.sources.size, cost, kernels.STRIP if strips else LANES)

    def _new_work(self) -> _Work:
        p, rows = self.problems.columns, self._rows.sample.most_rows * bool(self._precise.any())
        return kernels.new_panels(p), scratch(p, padded(rows, LANES)), new_response(rows, p)

    def _fill(self, start: int, stop: int, work: _Work, out: Floats) -> None:
        problems, fits, sources = self.problems, self._fits, self.sources
        as_fitted = self._as_fitted
        if self._basis is not None:
            given = problems.y, int(problems.bounds[1]), fits, sources, self._basis, as_fitted
            step = int(self.offsets[1])
            kernels.fill_in_basis(*given, start, stop, work[0], step, out, self._checksums)
        if (precise := start + np.flatnonzero(self._precise[start:stop])).size:
            offsets = self.offsets[precise] - self.offsets[start]
            kernels.fill_residuals(
                problems, fits, sources, self._exact, as_fitted, precise, *work[1:], offsets, out
            )

    def run(
        self,
        out: Floats | None,
        then: Callable[..., object] | None = None,
        cost_of_a_row: float = 0.0,
        new_work: Callable[[], tuple[object, ...]] = tuple,
    ) -> None:
        """Fill ``out``, if given. ``then(start, stop, values, *work)`` meets each tile while it is
        in the cache, with its thread's ``new_work``."""

        def fill(start: int, stop: int, work: tuple[_Work, tuple[object, ...]]) -> None:
            first, last = self.offsets[start], self.offsets[stop]
            values = np.empty(last - first) if out is None else out[first:last]
            self._fill(start, stop, work[0], values)
            if then is not None:
                then(start, stop, values, *work[1])

        map_tiles(fill, self._tiling(cost_of_a_row), lambda: (self._new_work(), new_work()))
        if self._checks_itself and not self._rows.trusted:
            self._rows.require_unchanged(self._checksums)

    def fill_rows(self, out: Floats) -> None:
        """Begin each row of a C-ordered matrix with one fit's."""
        self.offsets = np.arange(len(out) + 1) * out.shape[1]
        self.run(out.reshape(-1))


def residuals_of(rows: Rows, as_fitted: bool = False) -> Floats:
    """Each fit's residuals, or fitted values, one fit after another."""
    if as_fitted and rows.sample.unswept:
        return rows.unswept().values() - residuals_of(rows)
    residuals = Residuals(rows.loaded(), as_fitted)
    residuals.run(out := output(residuals.offsets[-1]))
    return out
