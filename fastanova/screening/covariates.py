"""Read a scan's covariates, and adjust blocks of variables for them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanova.design.data import gate
from fastanova.design.data.columns import length
from fastanova.design.data.matrices import as_numbers
from fastanova.design.data.model_matrix import require_finite
from fastanova.design.data.sample import Sample
from fastanova.design.data.table import Table
from fastanova.design.formula.expansion import expand
from fastanova.kernels.fit.results import NON_FINITE
from fastanova.kernels.linalg.tolerances import EPSILON
from fastanova.kernels.screening import unit_vectors
from fastanova.kernels.screening.unit_vectors import UnitVectors
from fastanova.kernels.simd.arrays import Floats, Slots, padded, scratch
from fastanova.kernels.simd.products import new_rough, room_for_rounding
from fastanova.model.fitting.factoring import Factored
from fastanova.model.fitting.residuals import Residuals, basis_of
from fastanova.model.fitting.routes import fit_sample
from fastanova.model.fitting.rows import Rows
from fastanova.model.fitting.stats import Stats
from fastanova.model.inference.coefficients import Coefficients
from fastanova.model.inference.ftests import quiet

# Rounding leaves a trace of the covariates in residuals this much shorter than their variable.
_ADJUST_AGAIN_BELOW = 1e-3


def read_covariates(covariates: Any, y: Any, rows: int) -> gate.Request:
    """The model of the responses on the covariates alone."""
    if covariates is None:
        covariates = np.empty((rows, 0))
    if not (isinstance(covariates, Mapping) or hasattr(covariates, "columns")):
        if np.ndim(covariates) == 1:
            covariates = {getattr(covariates, "name", None) or "x1": covariates}
        else:
            values = as_numbers(covariates, "covariates")[0]
            covariates = {f"x{k + 1}": column for k, column in enumerate(np.atleast_2d(values).T)}
    table = Table(covariates)
    for name in table.keys:
        if length(column := table[name]) != rows:
            raise ValueError(f"the covariates have {length(column)} rows, but X has {rows}")
        if isinstance(column, np.ndarray):
            require_finite(f"the covariate {name!r}", column[None], np.ones(rows, dtype=np.bool_))
    formula = expand("~ ." if table.keys else "~ 1", tuple(table.keys))
    return gate.from_table(formula, table, y, None, {}, ())


class Adjusted(NamedTuple):
    """The variables' missing rows (concatenated), their number for each, and each one's status."""

    gaps: Slots
    counts: Slots
    status: NDArray[np.uint8]


def with_gaps(side: UnitVectors, gaps: Slots, counts: Slots) -> UnitVectors:
    return side._replace(gaps=gaps, gap_bounds=np.cumsum(np.append(0, counts)))


class Covariates:
    """The factored covariates, which variables are adjusted for.

    ``used`` is 1 in the ``n`` rows that count, and ``basis`` has ``p`` orthonormal vectors.
    """

    def __init__(self, sample: Sample) -> None:
        self._sample = replace(sample, y=np.empty((len(sample.y), 0)))
        self.rows, self.columns = len(sample.y), sample.x[:, 0]
        self._design = design = Factored(sample.pooled())
        self._norms = np.hypot.reduce(design.saved.upper[0, :-1, :, 0], axis=1)
        kept = np.flatnonzero(design.estimable)
        self.n, self.p, self.used = design.n, kept.size, design.factor.weights
        self.basis, self._whole_basis = design.orthonormal[0][kept], basis_of(design)

    def sample(self, y: NDArray[Any], x: Floats | None = None) -> Sample:
        """Build the sample of ``y`` on the covariates and ``x`` (rows, 1 or responses, d)."""
        if x is None:
            return replace(self._sample, y=y)
        shared = np.broadcast_to(self._sample.x, (*x.shape[:2], self.columns.shape[1]))
        design = np.concatenate([shared, x], axis=2)
        layout = "shared" if x.shape[1] == 1 else "stacked"
        return replace(self._sample, layout=layout, x=design, y=y)  # type: ignore[arg-type]

    def _fill_residuals(self, values: NDArray[Any], out: Floats) -> Stats:
        sample = self.sample(values.T)
        stats = fit_sample(sample, "classical", design=self._design)
        Residuals(Rows(sample, stats, trusted=True, basis=[self._whole_basis])).fill_rows(out)
        return stats

    def new_directions(self, count: int, d: int, width: int) -> UnitVectors:
        """Allocate for ``count`` variables of d columns, rounded in groups of ``width``."""
        return UnitVectors(
            scratch(count, d, room_for_rounding(self.rows)),
            np.empty((count, d), dtype=np.bool_),
            np.empty(count),
            np.empty(count, dtype=np.int64),
            np.zeros(0, dtype=np.int32),
            np.zeros(count + 1, dtype=np.int64),
            np.empty(count, dtype=np.int64),
            np.zeros(count),
            new_rough((d + 2) * padded(count, width), self.rows, width),
        )

    def adjust(
        self,
        values: NDArray[Any],
        tested: int,
        zero_below: float,
        with_squares: bool,
        first: int,
        out: UnitVectors,
    ) -> Adjusted:
        """Adjust ``values`` (count, d, rows), and store unit vectors in ``out`` from ``first``.

        A residual counts as zero below ``zero_below`` times its rounding error.
        """
        count, d, rows = values.shape
        residuals = out.values[first : first + count].reshape(count * d, -1)
        stats = self._fill_residuals(values.reshape(-1, rows), residuals)
        with quiet():
            spread = np.hypot(np.hypot.reduce(stats.effects), stats.resid_norm)
            size = np.hypot(spread, stats.mean * np.sqrt(stats.n))
            size += np.einsum(
                "a,aj", self._norms, np.abs(np.nan_to_num(Coefficients(stats).estimate))
            )
            limits = zero_below * EPSILON * size / stats.resid_norm
        limits[stats.exact] = limits[stats.having(NON_FINITE)] = np.inf
        residuals[stats.having(NON_FINITE)] = 0.0
        again = np.flatnonzero((stats.resid_norm < _ADJUST_AGAIN_BELOW * spread) & (limits < 1))
        if again.size:
            self._fill_residuals(residuals[again, :rows], purer := residuals[again])
            residuals[again] = purer

        counts = np.broadcast_to(self.n - stats.n, stats.count)[::d]
        gaps = np.zeros(counts.sum(), dtype=np.int32)
        out.lost_rank[first : first + count] = np.broadcast_to(self.p - stats.rank, stats.count)[
            ::d
        ]
        unit_vectors.fill_directions(
            rows,
            np.nan_to_num(stats.resid_norm, nan=1.0).reshape(count, d),
            limits.reshape(count, d),
            self.used,
            self.basis,
            self.p,
            tested,
            with_squares,
            first,
            unit_vectors.new_work(out.values.shape[2], self.p, int(counts.max())),
            with_gaps(out, gaps, counts),
        )
        return Adjusted(gaps, counts, stats.status[::d])
