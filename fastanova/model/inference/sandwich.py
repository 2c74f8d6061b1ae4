"""Robust variances of only the directions that are asked for, where a fit deferred its covariances.

Each function returns the responses that float64 leaves in doubt, to be asked again after `refit`.
"""

from collections.abc import Callable, Sequence

import numpy as np

from fastanova.kernels.fit.shared_design import Basis
from fastanova.kernels.inference import robust as kernels
from fastanova.kernels.inference import wald
from fastanova.kernels.inference.hypothesis import Directions
from fastanova.kernels.simd.arrays import Flags, Floats, Ints, padded, scratch
from fastanova.kernels.simd.lanes import LANES
from fastanova.kernels.simd.views import view_of
from fastanova.model.fitting.routes import fit_sample
from fastanova.model.fitting.stats import Stats, concatenate
from fastanova.runtime.tiles import by_cost, map_tiles

_ROWS_A_PASS = 256


def is_deferred(stats: Stats) -> bool:
    return bool(stats.meat and stats.meat.deferred)


def _asked(basis: Basis, rows: Directions, count: int) -> kernels.Asked:
    p, length = basis.constant.size, basis.weights.size
    transposed = np.zeros((p, padded(count, 4)))
    transposed[:, :count] = rows.values[:count, :p].T
    directions = scratch(padded(count, 4) + 4, length)  # any test's directions may be read in fours
    map_tiles(
        lambda start, stop, panel: kernels.fill_directions(
            basis, transposed, start, stop, panel, directions
        ),
        by_cost(length, 1 + p * (0.2 + 0.03 * count), LANES),
        lambda: scratch(p, LANES),
    )
    with np.errstate(all="ignore"):
        floors = np.square(transposed[:, :count]).sum(axis=0) / basis.n
        return kernels.Asked(rows, directions, np.square(directions), floors)


def _fill(
    stats: Stats, kernel: Callable[..., None], rows: Directions, sizes: Ints, *out: Floats
) -> Flags:
    """``sizes`` are the numbers of rows that are whitened together."""
    assert stats.meat
    assert stats.meat.deferred
    sample, basis = stats.meat.deferred.sample, stats.meat.deferred.basis
    asked, n = _asked(basis, rows, int(sizes.sum())), len(sample.y)
    copy = kernels.Copy(
        stats.for_kernels(robust=True), view_of(sample.y), stats.meat.copy_of, n, basis
    )
    doubtful = np.zeros(stats.count, dtype=np.bool_)
    products = sample.width + float((sizes * (sizes + 1)).sum()) / 2
    map_tiles(
        lambda start, stop, work: kernel(copy, asked, start, stop, work, doubtful, *out),
        by_cost(stats.count, n * (0.5 + 0.03 * products), LANES),
        lambda: kernels.new_work(
            wald.new_work(stats.for_kernels(), 0, len(out[0]), 0), asked, int(sizes.max(initial=1))
        ),
    )
    return doubtful


def answer(stats: Stats, rows: Directions, sums: Floats) -> Ints:
    """Fill the Wald statistics, and return the responses in doubt."""
    tested = np.flatnonzero(rows.owners >= 0)
    owners = rows.owners[tested]
    _, firsts, term, sizes = np.unique(owners, True, True, True)
    rows = Directions(rows.values[tested], owners, firsts[term], rows.sizes[tested])
    return np.flatnonzero(_fill(stats, kernels.answer, rows, sizes, sums))


def fill_estimates(stats: Stats, rows: Directions, estimate: Floats, spread: Floats) -> Ints:
    """Fill the rows' values and spreads, likewise."""
    doubtful = np.zeros(stats.count, dtype=np.bool_)
    for start in range(0, len(estimate), _ROWS_A_PASS):
        part = slice(start, min(start + _ROWS_A_PASS, len(estimate)))
        some, sizes = (
            Directions._make(x[part] for x in rows),
            np.ones(len(estimate[part]), np.int64),
        )
        doubtful |= _fill(stats, kernels.fill_estimates, some, sizes, estimate[part], spread[part])
    return np.flatnonzero(doubtful)


def refit(stats: Stats, index: Ints) -> Stats:
    """Those responses, with their whole covariances, which are kept for later tests."""
    assert stats.meat
    assert stats.meat.deferred
    deferred, columns = stats.meat.deferred, stats.meat.copy_of[index]
    parts = list(deferred.refits)
    if (new := np.setdiff1d(columns, parts[0][0] if parts else columns[:0])).size:
        parts.append((new, fit_sample(deferred.sample.columns(new), deferred.cov, precisely=True)))
    done, fits = np.concatenate([x for x, _ in parts]), concatenate([x for _, x in parts])
    deferred.refits[:] = [(done, fits)]
    order = np.argsort(done)
    return fits.take(order[np.searchsorted(done, columns, sorter=order)])


def _undeferred(stats: Stats) -> Stats:
    if not (stats.meat and stats.meat.deferred):
        return stats
    copied, others = np.flatnonzero(stats.meat.copy_of >= 0), stats.meat.roots.holders
    joined = concatenate([refit(stats, copied), stats.take(others)])
    return joined.take(np.argsort(np.append(copied, others)))


def concatenate_alike(parts: Sequence[Stats]) -> Stats:
    """Join batches whose designs have one factor, but may have other rows."""
    bases = [x.meat.deferred.basis for x in parts if x.meat and x.meat.deferred]
    if all(
        np.array_equal(x.vectors, bases[0].vectors) and np.array_equal(x.weights, bases[0].weights)
        for x in bases
    ):
        return concatenate(parts)
    return concatenate([_undeferred(part) for part in parts])
