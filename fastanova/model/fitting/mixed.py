"""Fit a mixed model: least squares first, and then the variances, from its residuals.

The least-squares fit deals with gaps, rank, offsets and degenerate responses. The mixed fit keeps
its factor, so that a term's hypothesis is the classical one, and corrects its effects.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fastanova.design.data.sample import Sample
from fastanova.kernels.fit import results
from fastanova.kernels.fit.results import AT_BOUNDARY, NOT_CONVERGED
from fastanova.kernels.mixed import lanes, search
from fastanova.kernels.mixed.elimination import place
from fastanova.kernels.mixed.lanes import Answers, Classes, Layout
from fastanova.kernels.simd.arrays import Floats, Ints
from fastanova.kernels.simd.views import view_of
from fastanova.model.fitting.components import Components
from fastanova.model.fitting.distributed import fit_anywhere
from fastanova.model.fitting.factoring import Factored
from fastanova.model.fitting.mixed_large import LargeModel
from fastanova.model.fitting.mixed_layout import lay_out, shared_classes
from fastanova.model.fitting.random_structure import Factor, Structure, entries_of, matrices_of
from fastanova.model.fitting.residuals import Residuals
from fastanova.model.fitting.rows import Rows
from fastanova.model.fitting.stats import Stats, concatenate
from fastanova.runtime.cancelling import raise_if_cancelled
from fastanova.runtime.memory import output, require_memory

_Works = dict[bool, lanes.Work]
_TRIMMED = 0.15  # from each end, as in limma's duplicateCorrelation
_MOST_TURNS = 6
_ONE = np.ones(1)
_FLAGS = np.array([0, AT_BOUNDARY, *[NOT_CONVERGED] * 3], dtype=np.uint8)


class _Fitter:
    """What the responses of one sample share."""

    def __init__(self, sample: Sample) -> None:
        self.structure = structure = Structure(sample)
        self.design = design = Factored(sample.pooled())
        self.basis, factors = design.orthonormal[0][: design.p, structure.rows].T, structure.factors
        self.plans: dict[bool, tuple[Layout, Classes]] = {}  # by whether a response is complete
        self.rotation: Floats | None = None
        if all(factor.codes is not None for factor in factors):
            if plan := lay_out(structure, factors, structure.rows, self.basis):
                self.plans[False] = plan
                self.plans[True] = plan[0], shared_classes(factors, structure.weights, plan[1])
        elif len(factors) == 1:  # along the kinship's eigenvectors, each row is a level of its own
            each = np.arange(structure.rows.size)
            self.rotation = (
                structure.axes * np.sqrt(structure.weights * structure.mean_weight)[:, None]
            )
            turned = [Factor(each, each, np.sqrt(structure.spectrum)[None])]
            if plan := lay_out(structure, turned, each, self.rotation.T @ self.basis):
                self.plans[True] = plan[0], plan[1]._replace(shared=True)

    def cost_of_a_row(self, complete: bool, starts: int) -> float:
        """Roughly, in nanoseconds."""
        structure, p = self.structure, self.design.p
        q, entries = structure.front()[0].size, place(len(structure.entries))
        if complete not in self.plans:
            return 1e6 + q**3 / structure.rows.size
        layout, classes = self.plans[complete]
        leaf = np.square(np.diff(layout.column_bounds) + p).mean() * layout.size**2 + 40
        fronts = np.sum((np.diff(layout.front_bounds) + p + 2.0) ** 3)
        return (
            starts
            * 0.15
            * entries
            * (leaf * classes.bounds.size + 2 * fronts)
            / structure.rows.size
        )


class _Batch:
    """The mixed fits of some responses that are in memory."""

    def __init__(self, fitter: _Fitter, rows: Rows, restricted: bool, fixed: Floats | None) -> None:
        self._fitter, self._rows, stats = fitter, rows, rows.stats
        p, count = fitter.design.p, len(fitter.structure.entries)
        self._model = fitter.structure.parameters(p, restricted, fixed)
        self._df = np.full(stats.count, stats.df_resid if restricted else stats.n, np.float64)
        self._fits, self._complete = stats.for_kernels(), rows.complete
        self._residuals = Residuals(rows, design=fitter.design)
        self._fitted = stats.status & ~np.uint8(results.ALIASED) == 0
        shape = 1 + count * (fixed is None), p * (p + 1) // 2, stats.count
        require_memory(
            8 * np.prod(shape, dtype=float),
            f"{stats.count:,} mixed fits of {p:,} columns",
            "Fit the responses in several batches.",
        )
        self._out = Answers(output(lanes.ROOTS + count + p, stats.count), output(*shape))

    @cached_property
    def _large(self) -> LargeModel:
        return LargeModel(self._fitter.structure, self._model, self._fitter.design.p)

    def _fit_alone(self, j: int, residuals: Floats, in_lanes: bool) -> None:
        """By BLAS, unless it was fitted ``in_lanes``; then along its own axes, if skewed."""
        structure, sample, p = self._fitter.structure, self._rows.sample, self._fitter.design.p
        residuals, weights = residuals[structure.rows], structure.weights * structure.mean_weight
        if sample.cell_weights is not None:
            weights = sample.cell_weights[structure.rows, self._residuals.sources[j]].astype(
                np.float64
            )
        counts, change = (weights > 0) & ~np.isnan(residuals), np.empty((p, p))
        mean = self._out.scalars[lanes.MEAN_WEIGHT, j] = weights[counts].mean()
        lanes.fill_change(self._fits, j, np.empty((p, 2)), change)
        unit = np.where(counts, residuals / self._fits.resid_norm[j], 0.0)
        columns = np.column_stack([self._fitter.basis @ change, unit]) * np.sqrt(mean)
        given, result = (
            (columns, np.where(counts, weights / mean, 0.0), self._df[j], j, self._out),
            self._out.scalars[:, j],
        )
        if not in_lanes:
            self._large.fit(*given)
        roots = result[lanes.ROOTS :][: len(structure.entries)]
        for turn in range(_MOST_TURNS):
            if result[lanes.RESULT] != search.SKEWED:
                break
            sizes, axes = zip(
                *(np.linalg.eigh(x[0]) for x in matrices_of(structure.blocks, roots[:, None])),
                strict=True,
            )
            found = entries_of([np.diag(np.abs(x)) for x in sizes])
            starts = np.vstack(
                [found, np.where(found > search.MOST_SKEW, found, self._model.starts[1:])]
            )
            model = self._model._replace(starts=starts, most_skew=search.MOST_SKEW * 2.0**turn)
            LargeModel(structure.turned(list(axes)), model, p).fit(*given)
            turned = matrices_of(structure.blocks, roots[:, None])
            roots[:] = entries_of([a @ x[0] @ a.T for a, x in zip(axes, turned, strict=True)])

    def _fit_in_lanes(
        self, complete: bool, chosen: Ints, values: Floats, start: int, works: _Works
    ) -> None:
        """``values`` has the residuals of the responses from ``start`` on, in its columns."""
        fitter, weights = self._fitter, self._residuals.problems.weights
        if fitter.rotation is not None:
            values, weights = (
                (values.T[:, fitter.structure.rows] @ fitter.rotation).T,
                view_of(_ONE),
            )
        if complete not in works:
            works[complete] = lanes.new_work(*fitter.plans[complete], len(values))
        tile = lanes.Tile(
            self._fits,
            view_of(values),
            weights,
            self._residuals.sources,
            self._df,
            len(values),
            start,
        )
        lanes.fit(*fitter.plans[complete], self._model, tile, chosen, works[complete], self._out)
        if fitter.rotation is not None:
            self._out.scalars[lanes.MEAN_WEIGHT, chosen] = fitter.structure.mean_weight

    def _fit_tile(self, start: int, stop: int, residuals: Floats, works: _Works) -> None:
        values = residuals.reshape(stop - start, -1).T
        for complete in (True, False):
            raise_if_cancelled()
            chosen = start + np.flatnonzero(
                self._fitted[start:stop] & (self._complete[start:stop] == complete)
            )
            if (in_lanes := complete in self._fitter.plans) and chosen.size:
                self._fit_in_lanes(complete, chosen, values, start, works)
                chosen = chosen[self._out.scalars[lanes.RESULT, chosen] == search.SKEWED]
            for j in chosen.tolist():
                self._fit_alone(j, values[:, j - start], in_lanes)

    def run(self) -> tuple[Stats, Floats]:
        """Also returns the search's outcome for each response, or NaN if it had none."""
        stats, (scalars, covariances), model = self._rows.stats, self._out, self._model
        complete = bool(self._complete.mean() > 0.9) if stats.count else True
        cost = self._fitter.cost_of_a_row(complete, len(model.starts))
        self._residuals.run(None, self._fit_tile, cost, lambda: ({},))
        skipped, count = np.flatnonzero(~self._fitted), model.starts.shape[1]
        scalars[:, skipped] = 0.0
        scalars[lanes.RESIDUAL_SHARE, skipped] = 1.0
        flags = _FLAGS[scalars[lanes.RESULT].astype(np.int8)]
        failed, outcome = (
            np.flatnonzero(flags == NOT_CONVERGED),
            scalars[lanes.RESULT, self._fitted],
        )
        scalars[:, failed] = covariances[:, :, failed] = covariances[:, :, skipped] = np.nan
        share, roots, effects = (
            scalars[lanes.RESIDUAL_SHARE],
            scalars[lanes.ROOTS :][:count],
            scalars[lanes.ROOTS + count :],
        )
        roots[:, skipped] = np.nan
        effects *= stats.resid_norm
        effects += stats.effects
        log_determinant = scalars[lanes.CRITERION] - self._df * np.log(share)
        found = Components(
            self._fitter.structure.blocks,
            model.fixed,
            roots,
            scalars[lanes.MEAN_WEIGHT],
            log_determinant,
            covariances,
        )
        norms, status = stats.resid_norm * np.sqrt(share), stats.status | flags
        return replace(
            stats, effects=effects, resid_norm=norms, status=status, mixed=found
        ), outcome


def _of_eigenvalues(matrices: Floats, function: Callable[[Floats], Any]) -> Floats:
    values, axes = np.linalg.eigh(matrices)
    return axes * function(values)[..., None, :] @ axes.mT


def _consensus(found: Components) -> Floats:
    """The trimmed mean of Fisher's z of each term's correlation, which is log(1 + 2 S²) / 2."""
    from scipy.stats import trim_mean

    known = found.roots[:, ~np.isnan(found.roots).any(axis=0)]
    if known.shape[1] < 2:
        raise ValueError(
            f'variances="shared" needs many responses with a fit of their own, not {known.shape[1]}'
        )
    matrices = []
    for roots in matrices_of(found.blocks, known):
        typical: Any = trim_mean(_of_eigenvalues(roots, lambda x: np.log1p(2 * x * x)), _TRIMMED)
        matrices.append(_of_eigenvalues(typical, lambda x: np.sqrt(np.expm1(np.maximum(x, 0)) / 2)))
    return entries_of(matrices)


def fit_mixed(sample: Sample, shared: bool = False, restricted: bool = True) -> Stats:
    """By REML if ``restricted``, else by maximum likelihood."""
    fitter, rows = _Fitter(sample), Rows(sample, fit_anywhere(sample, "classical"), trusted=True)

    def fit(fixed: Floats | None) -> Stats:
        parts, outcomes = zip(
            *(_Batch(fitter, part, restricted, fixed).run() for part in rows.in_slabs()),
            strict=True,
        )
        if (outcome := np.concatenate(outcomes)).size and (outcome == search.UNIDENTIFIED).all():
            raise ValueError(
                "these rows cannot tell the model's variances apart. A grouping may be a fixed "
                "term too, or group the rows as another does, or a slope may not vary within its "
                "groups."
            )
        return concatenate(parts)

    stats = fit(None)
    assert stats.mixed is not None
    return fit(_consensus(stats.mixed)) if shared else stats
