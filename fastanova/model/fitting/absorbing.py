"""Fit a sample whose formula absorbs factors: sweep them out, and fit what is left.

The fit keeps the swept copy as its rows. Its intercept stands for the absorbed effects, and is not
shown. If any response has its own gaps or weights, each has its own swept design, and the
copy is not made until something reads it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastanova.design.data.sample import Grouping, Sample, Unswept
from fastanova.kernels.fit import absorbed as kernels
from fastanova.kernels.fit.results import NO_RESIDUAL_DF, NON_FINITE, PERFECT_FIT
from fastanova.kernels.linalg.tolerances import LOST_PIVOT
from fastanova.kernels.simd.arrays import Floats, Slots, padded
from fastanova.kernels.simd.lanes import LANES
from fastanova.kernels.simd.views import view_of
from fastanova.model.fitting.factoring import Factored
from fastanova.model.fitting.routes import fit_sample, require_cov
from fastanova.model.fitting.rows import Rows, checksums, require_equal_checksums
from fastanova.model.fitting.stats import Stats, concatenate
from fastanova.model.fitting.variances import FromRows
from fastanova.runtime.memory import output, require_memory
from fastanova.runtime.tiles import Tiling, by_cost, collect_tiles, map_tiles

# A sandwich forms the dummies whose leverages it needs, up to so many, of so many cells in all.
MOST_DUMMIES, _MOST_DUMMY_CELLS = 1000, 3e7
_DUMMIES_WORTH_FORMING = 100  # in place of one factor's sparse basis
_BLOCK_CELLS = 1 << 20
_ONE = np.ones(1)


def _levels_of(codes: Sequence[Slots]) -> kernels.Levels:
    """The factor with most levels comes first, since its means are taken exactly."""
    codes = sorted(codes, key=np.max, reverse=True)
    bounds = np.cumsum([0, *(own.max() + 1 for own in codes)])
    stacked = [np.maximum(own, 0) + int(first) for own, first in zip(codes, bounds, strict=False)]
    return kernels.Levels(np.array(stacked, dtype=np.int32), bounds)


def _levels_in(sample: Sample) -> kernels.Levels:
    return _levels_of([factor.codes for factor in sample.absorbed])


def _sweep(
    levels: kernels.Levels,
    y: NDArray[Any],
    row_weights: Floats,
    own: tuple[NDArray[Any], NDArray[Any]] | None = None,
    ranks: int = 0,
) -> kernels.Swept:
    """``own`` has a design and cell weights, if each column of ``y`` is to sweep its own copy.

    The dummies' rank is counted for the first ``ranks`` columns.
    """
    (x, cell_weights), (rows, count) = own or (np.empty((len(y), 1, 0)), _ONE), y.shape
    columns = kernels.Columns(
        view_of(y), view_of(x), view_of(cell_weights), row_weights, own is not None
    )
    shape = 1 + x.shape[2], count, rows
    require_memory(
        8 * shape[0] * y.size,
        f"{count:,} columns with the absorbed factors taken out",
        "Fit the responses in several batches.",
    )
    counts, converged = np.empty(ranks, dtype=np.int32), np.ones(count, dtype=np.bool_)
    sums = np.zeros((2, count), dtype=np.uint32)
    out = kernels.Swept(output(shape[0], y.size), np.empty(count), sums, counts, converged)
    map_tiles(
        lambda start, stop, work: kernels.sweep(levels, columns, start, stop, work, out),
        by_cost(count, shape[0] * rows * (2 + 20 * (len(levels.codes) - 1)), LANES)._replace(
            least=1
        ),
        lambda: kernels.new_work(levels, columns),
    )
    if not converged.all():
        raise ValueError(
            f"the absorbed factors' effects were not found in {kernels.MOST_STEPS:,} steps, as too "
            "few rows connect their levels. Make the smallest of them an ordinary term."
        )
    return out._replace(values=out.values.reshape(shape))


def without_gaps(sample: Sample) -> Sample:
    """Sweep only the design, as for a response with no gaps or cell weights."""
    columns = _sweep(_levels_in(sample), sample.x[:, 0], sample.row_weights).values[0]
    return replace(sample, x=columns.T[:, None])


def _has_gaps(sample: Sample) -> bool:
    if sample.y.dtype.kind != "f":
        return False
    with np.errstate(all="ignore"):
        return bool((np.isnan(sample.y.sum(axis=1)) & (sample.row_weights > 0)).any())


def _each_its_own(levels: kernels.Levels, sample: Sample) -> tuple[Sample, kernels.Swept]:
    """Sweep each response, and a copy of the design, with its own gaps and weights."""
    own = sample.x, _ONE if sample.cell_weights is None else sample.cell_weights
    found = _sweep(levels, sample.y, sample.row_weights, own, sample.count)
    return replace(sample, layout="stacked", x=found.values[1:].T, y=found.values[0].T), found


class _SweptOnDemand(Sample):
    """What `_each_its_own` gives, which is large. ``x`` and ``y`` are made when first read."""

    @classmethod
    def of(cls, before: Unswept) -> Sample:
        swept = cls(**vars(replace(before.sample, layout="stacked", unswept=before)))
        del vars(swept)["x"], vars(swept)["y"]
        return swept

    def __getattr__(self, name: str) -> NDArray[Any]:
        if name not in ("x", "y") or self.unswept is None:
            raise AttributeError(name)
        given = self.unswept.sample
        require_equal_checksums(checksums(given, np.arange(given.count)), self.unswept.checksums)
        swept = _each_its_own(_levels_in(given), given)[0]
        vars(self).update(x=swept.x, y=swept.y)
        return vars(self)[name]


def _fit_each_its_own(sample: Sample) -> tuple[Sample, Stats, Slots]:
    """A block at a time, so that the swept copies never leave the cache."""
    levels, estimable = _levels_in(sample), Factored(without_gaps(sample).pooled()).estimable

    def fit(start: int, stop: int, _: object) -> tuple[Any, ...]:
        block = sample.columns(slice(start, stop))
        swept, found = _each_its_own(levels, block)
        sums = found.checksums[: len(block.borrowed())].sum(axis=0, dtype=np.uint32)
        return fit_sample(swept, "classical", estimable), found.ranks, found.means, sums

    cells = len(sample.y) * sample.width
    tiling = Tiling(sample.count, padded(max(1, _BLOCK_CELLS // cells), LANES), 1)
    parts = collect_tiles(fit, tiling, tuple, 8 * tiling.size * cells) or [fit(0, 0, ())]
    stats, *others = zip(*parts, strict=True)
    ranks, means, sums = map(np.concatenate, others)
    return _SweptOnDemand.of(Unswept(sample, means, sums)), concatenate(list(stats)), ranks


def _fit_shared(sample: Sample) -> tuple[Sample, Stats, Slots]:
    """Like `_fit_each_its_own`: the swept sample, its fit, and the rank of the dummies."""
    levels, x, count = _levels_in(sample), sample.x[:, 0], sample.count
    if 0 < count <= LANES - x.shape[1]:  # one vector then takes them all
        found = _sweep(levels, np.vstack([x.T, sample.y.T]).T, sample.row_weights, ranks=1)
        columns, y = np.split(found.values[0], [x.shape[1]])
        swept = replace(sample, x=columns.T[:, None], y=y.T)
    else:
        found = _sweep(levels, sample.y, sample.row_weights, ranks=min(count, 1))
        swept = replace(without_gaps(sample), y=found.values[0].T)
    before = Unswept(sample, found.means[-count:], found.checksums[0, -count:])
    return replace(swept, unswept=before), fit_sample(swept, "classical"), found.ranks


def _across_clusters(sample: Sample) -> list[Grouping]:
    """The absorbed factors that have a level in several clusters. The others' leverages change no
    score, since the swept columns are orthogonal to their dummies within each cluster."""
    if sample.clusters is None:
        return list(sample.absorbed)
    used = np.broadcast_to(sample.row_weights > 0, len(sample.y))
    clusters, across = sample.clusters.codes[used], []
    for factor in sample.absorbed:
        codes, cluster_of = factor.codes[used], np.empty(factor.codes.max() + 1, dtype=np.int32)
        cluster_of[codes] = clusters
        across += [factor] * bool((cluster_of[codes] != clusters).any())
    return across


def sandwich_for(sample: Sample, cov: str) -> FromRows:
    """Choose how the absorbed factors' leverages enter the sandwich of a swept sample."""
    levels = {factor.name: int(factor.codes.max()) + 1 for factor in sample.absorbed}
    across = tuple(factor.name for factor in _across_clusters(sample))
    dummies, most = (
        sum(map(levels.__getitem__, across)),
        min(MOST_DUMMIES, _MOST_DUMMY_CELLS / len(sample.y)),
    )
    largest = max(across, key=levels.__getitem__, default="")
    others = sum(levels.values()) - levels.get(largest, 0)
    if others <= most and dummies > min(most, others + _DUMMIES_WORTH_FORMING):
        return FromRows(
            cov, sample, dummies=tuple(x for x in levels if x != largest), large=largest
        )
    if dummies <= most:
        return FromRows(cov, sample, dummies=across)
    plain = "HC1" if sample.clusters is None else "CR1"
    if cov == "robust":
        return FromRows(plain, sample, is_fallback=True)
    if FromRows(cov, sample).power:
        raise ValueError(
            f"{cov} needs the leverages of several large absorbed factors. Use {plain}, or "
            "cluster by the largest."
        )
    return FromRows(cov, sample)


def basis_of_dummies(kind: FromRows, rows: NDArray[Any], roots: Floats) -> Floats:
    """What the dummies of ``kind.dummies`` add to the other absorbed factors and the intercept.

    For each of the ``roots`` (bases, rows) of the weights, it is a weighted orthonormal basis.
    """
    codes = {factor.name: factor.codes[rows] for factor in kind.sample.absorbed}
    across = [codes.pop(name) for name in kind.dummies]
    dummies = np.vstack([own == np.unique(own)[:, None] for own in across])
    levels = _levels_of([*codes.values()] or [np.zeros(rows.size, dtype=np.int32)])
    out = np.empty((len(roots), *dummies.shape))
    for basis, own in zip(
        out, roots / roots.max(axis=1, keepdims=True, initial=1e-300), strict=True
    ):
        weights = own * own
        swept = np.nan_to_num(_sweep(levels, dummies.T, weights).values[0])
        with np.errstate(all="ignore"):
            swept -= (swept @ weights / weights.sum())[:, None]
            swept = np.nan_to_num(
                swept * own / np.sqrt(dummies @ weights)[:, None], posinf=0, neginf=0
            )
        _, sizes, vectors = np.linalg.svd(swept, full_matrices=False)
        basis[:] = 0.0
        basis[: sizes.size] = vectors * (sizes * sizes > LOST_PIVOT)[:, None]
    return out


def fit_absorbed(sample: Sample, cov: str) -> Rows:
    require_cov(cov, sample.clusters is not None)
    if not sample.in_memory:
        require_memory(16 * len(sample.y) * sample.count, "these responses", "Fit some at a time.")
        sample = sample.columns(slice(None))
    own = sample.cell_weights is not None or _has_gaps(sample)
    swept, stats, ranks = (_fit_each_its_own if own else _fit_shared)(sample)
    stats = replace(
        stats,
        absorbed_df=np.maximum(ranks - 1, 0),
        variances=None if cov == "classical" else sandwich_for(swept, cov),
    )
    full = np.flatnonzero((stats.df_resid <= 0) & (stats.status & NON_FINITE == 0))
    stats.status[full] = stats.status[full] & ~np.uint8(PERFECT_FIT) | NO_RESIDUAL_DF
    return Rows(swept, stats)
