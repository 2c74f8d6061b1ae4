"""Fit a mixed model to least-squares residuals e, a response in each lane.

The model sees the rows only through Z'W[Z Q e], where Q is the response's orthonormal basis, so
that [Q e] has the Gram matrix I. The factor with most effects is eliminated a level at a time:
those are the *leaves*. The other factors' effects that leaves connect form a dense *front*, which
is eliminated next, and the fixed effects go last. Leaves that have the same Z'WZ form a *class*,
and share their algebra.
"""

from typing import NamedTuple

import numpy as np

from fastanova.kernels.inference.wald import Fits
from fastanova.kernels.linalg.cholesky import factor_and_invert
from fastanova.kernels.linalg.gram import dot, scatter
from fastanova.kernels.linalg.tolerances import LOST_PIVOT
from fastanova.kernels.linalg.triangular import forward_solve
from fastanova.kernels.mixed import elimination
from fastanova.kernels.mixed.elimination import Jet, eliminate, fill_covariances, new_jet, place
from fastanova.kernels.mixed.search import (
    DF,
    OUTCOME,
    RESIDUAL,
    VALUE,
    Parameters,
    Search,
    advance,
    begin,
    new_search,
)
from fastanova.kernels.mixed.small_leaves import solve_pair, solve_single
from fastanova.kernels.simd.arrays import Floats, Ints, Slots, scratch
from fastanova.kernels.simd.compiling import apart, helper, inlined, kernel
from fastanova.kernels.simd.double_double import at, put
from fastanova.kernels.simd.lanes import LANES, Lanes, fma, load, present, splat, sqrt, store, where
from fastanova.kernels.simd.views import View, nothing_ahead, pack

# The rows of ``Work.scalars``.
_MEAN_WEIGHT, _NORM = range(2)
_MOST_CACHED = 1 << 14  # vectors of the classes' products
# The rows of ``Answers.scalars``, before the roots and then the changes of the effects.
CRITERION, RESIDUAL_SHARE, RESULT, MEAN_WEIGHT, ROOTS = range(5)


class Layout(NamedTuple):
    """Where each sum is kept.

    Row i is the sample's ``rows[i]``. It has ``basis[i]`` in the shared basis, and the random
    columns ``z[i]``, of which the first ``size`` are its leaf's.

    The product of its columns a and b goes to the sum ``pairs[i, a, b]``, and those of a with
    [Q e] to the sums from ``moments[i, a]`` on. ``all_moments`` lists each such place once.

    Leaf g has ``size`` rows of sums from ``leaves[g]`` on: with its own columns, with its front's
    ``columns[column_bounds[g]:column_bounds[g + 1]]``, and with [Q e]. Front f has the columns
    ``front_bounds[f]:front_bounds[f + 1]`` of ``front_picks``, and a row of sums for each from
    ``fronts[f]`` on. The picks are as in `eliminate`.
    """

    rows: Ints
    z: Floats
    basis: Floats
    size: int
    pairs: Slots
    moments: Slots
    all_moments: Ints
    total: int
    leaves: Ints
    column_bounds: Ints
    columns: Ints
    leaf_picks: Ints
    fronts: Ints
    front_bounds: Ints
    front_picks: Ints


class Classes(NamedTuple):
    """Class k has the leaves ``members[bounds[k]:bounds[k + 1]]``, and front f the classes from
    ``of_fronts[f]`` on. If ``shared``, all the responses have the same rows and weights."""

    members: Ints
    bounds: Ints
    of_fronts: Ints
    shared: bool


class Tile(NamedTuple):
    """Response j has column ``j - start`` of the ``residuals``, and ``sources[j]`` of the
    ``weights``. Its criterion has the multiple ``df[j]`` of log r."""

    fits: Fits
    residuals: View
    weights: View
    sources: Ints
    df: Floats
    rows: int
    start: int


class Answers(NamedTuple):
    """``covariances`` is (1 + parameters, packed triangle, responses); see `fill_covariances`."""

    scalars: Floats
    covariances: Floats


class Work(NamedTuple):
    """``held`` says whether the sums without e are those that complete responses share."""

    starts: Ints
    residuals: Floats
    weights: Floats
    sums: Floats
    scalars: Floats
    change: Floats
    changes: Floats
    column: Floats
    products: Floats
    held: Ints
    bordered: Jet
    leaf: Jet
    front: Jet
    root: Jet
    final: Jet
    picks: Ints
    covariances: Floats
    algebra: elimination.Work
    search: Search


def new_work(layout: Layout, classes: Classes, rows: int) -> Work:
    s, p, old = layout.size, layout.basis.shape[1], len(layout.leaf_picks)
    count, q = old + len(layout.front_picks), int(np.diff(layout.front_bounds).max())
    width = int(np.diff(layout.column_bounds).max()) + p + 1
    entries, kinds = s * (s + 1) * width * (width + 1) // 4, classes.bounds.size - 1
    cached = kinds * entries <= _MOST_CACHED or 4 * kinds <= classes.members.size
    return Work(
        scratch(LANES, dtype=np.int64),
        scratch(rows, LANES),
        scratch(rows, LANES),
        scratch(layout.total, LANES),
        scratch(_NORM + 1, LANES),
        scratch(p, p),
        scratch(p + 1, p, LANES),
        scratch(p, 2),
        scratch(kinds if cached else 1, entries, LANES),
        scratch(1, dtype=np.int64),
        new_jet(0, 2 * s, LANES, scratch),
        new_jet(old, s, LANES, scratch),
        new_jet(old, (q + p + 1) * (q > 0), LANES, scratch),
        new_jet(count, p + 1, LANES, scratch),
        new_jet(count, 1, LANES, scratch),
        scratch(len(layout.front_picks), q, dtype=np.int64),
        scratch(1 + count, p, p, LANES),
        elimination.new_work(count, max(q, p, s), max(p + 1, s), LANES, scratch),
        new_search(count),
    )


@kernel
def fill_change(fits: Fits, j: int, column: Floats, out: Floats) -> None:
    """Fill the matrix that turns a row of the shared basis, from the right, into response j's."""
    p, slot = out.shape[0], fits.factor_of[j] if fits.factor_of.size else 0
    update = fits.update_of[j] if fits.update_of.size and slot == 0 else -1
    for a in range(p):
        if slot > 0:
            for k in range(p):
                put(at(fits.factors.upper[0, k], a), column, k)
            forward_solve(fits.factors.upper[slot], fits.factors.kept[slot], p, column)
        for b in range(p):
            out[a, b] = column[b, 0] * fits.factors.kept[slot, b] if slot > 0 else 1.0 * (a == b)
            if update >= 0:
                width = fits.updates.shape[2]
                lower = fits.updates[update // width, b * (b + 1) // 2 :, update % width]
                for k in range(a, b):
                    out[a, b] -= lower[k] * out[a, k]
                out[a, b] /= lower[b]


@inlined
def _add(value: Lanes, sums: Floats, slot: int) -> None:
    store(load(sums, slot) + value, sums, slot)


@helper
def _load(tile: Tile, members: Ints, work: Work) -> None:
    values = tile.residuals
    for k in range(LANES):
        j = members[min(k, members.size - 1)]
        work.starts[k] = (j - tile.start) * values.response_step
        work.scalars[_NORM, k], work.search.scalars[DF, k] = tile.fits.resid_norm[j], tile.df[j]
    pack(values, work.starts, 0, tile.rows, work.residuals, 0, 1, nothing_ahead(values))


@helper
def _sum_design(layout: Layout, tile: Tile, members: Ints, shared: bool, work: Work) -> None:
    """Scale each lane's weights to a mean of 1, and fill all the sums but those of e."""
    (n, r), p, sums, changes = layout.z.shape, layout.basis.shape[1], work.sums, work.changes
    for k in range(LANES):
        j = members[min(k, members.size - 1)]
        work.starts[k] = tile.sources[j] * tile.weights.response_step
        fill_change(tile.fits, j, work.column, work.change)
        for a in range(p):
            for b in range(p):
                changes[a, b, k] = work.change[a, b]
    pack(tile.weights, work.starts, 0, tile.rows, work.weights, 0, 1, nothing_ahead(tile.weights))
    total = count = splat(0.0)
    for row in layout.rows:
        counts = load(work.weights, row) > 0.0
        counts = counts if shared else counts & present(load(work.residuals, row))
        store(where(counts, load(work.weights, row), 0.0), work.weights, row)
        total, count = total + load(work.weights, row), count + where(counts, 1.0, 0.0)
    store(total / count, work.scalars, _MEAN_WEIGHT)
    inverse, root = count / total, sqrt(total / count)
    for slot in range(layout.total):
        store(0.0, sums, slot)
    for i in range(n):
        weight = load(work.weights, layout.rows[i]) * inverse
        store(weight, work.weights, layout.rows[i])
        for a in range(r):
            weighted, first = weight * layout.z[i, a], layout.moments[i, a]
            for b in range(0 if a < layout.size else layout.size, r):
                _add(weighted * layout.z[i, b], sums, layout.pairs[i, a, b])
            for b in range(p):
                _add(weighted * layout.basis[i, b], sums, first + b)
    for first in layout.all_moments:
        for b in range(p):
            entry = splat(0.0)
            for a in range(p):
                entry = fma(load(sums, first + a), load(changes, a, b), entry)
            store(entry * root, changes, p, b)
        for b in range(p):
            store(load(changes, p, b), sums, first + b)


@helper
def _whiten_leaves(layout: Layout, with_design: bool, work: Work) -> None:
    """Replace each leaf's Z'WZ by its Cholesky factor L, and its other sums by L⁻¹ times them.

    A leaf with fewer rows than columns would otherwise multiply its rounding by a large variance.
    """
    s, sums, gram = layout.size, work.sums, work.bordered.matrices[0]
    for g in range(layout.leaves.size - 1 if s > 1 else 0):
        first, step = layout.leaves[g], (layout.leaves[g + 1] - layout.leaves[g]) // s
        if with_design:
            for u in range(s):
                for v in range(u + 1):
                    store(load(sums, first + u * step + v), gram, u, v)
            factor_and_invert(gram, s, LOST_PIVOT, work.algebra.half)
            for u in range(s):
                for v in range(s):
                    store(load(gram, u, v) if v <= u else splat(0.0), sums, first + u * step + v)
        for column in range(s if with_design else step - 1, step - 1 if with_design else step):
            for u in range(s):
                row = first + u * step
                rest, pivot = load(sums, row + column), load(sums, row + u)
                for v in range(u):
                    rest -= load(sums, row + v) * load(sums, first + v * step + column)
                store(where(pivot > 0.0, rest / pivot, 0.0), sums, row + column)


@helper
def _sum_residuals(layout: Layout, work: Work) -> None:
    z, moments, sums, p = layout.z, layout.moments, work.sums, layout.basis.shape[1]
    scale = sqrt(load(work.scalars, _MEAN_WEIGHT)) / load(work.scalars, _NORM)
    for first in layout.all_moments:
        store(0.0, sums, first + p)
    for i in range(z.shape[0]):
        row = layout.rows[i]
        weight = load(work.weights, row)
        weighted = where(weight > 0.0, weight * (load(work.residuals, row) * scale), 0.0)
        for a in range(z.shape[1]):
            _add(weighted * z[i, a], sums, moments[i, a] + p)
    _whiten_leaves(layout, False, work)


@inlined
def _fill_products(
    layout: Layout, classes: Classes, kind: int, s: int, sums: Floats, out: Floats
) -> None:
    """Sum over a class's leaves the products of their sums, for each pair of their rows and of the
    columns that they meet."""
    leaves = classes.members[classes.bounds[kind] : classes.bounds[kind + 1]]
    met = layout.column_bounds[leaves[0] + 1] - layout.column_bounds[leaves[0]]
    width, entry = met + layout.basis.shape[1] + 1, 0
    for a in range(width):
        for b in range(a + 1):
            for u in range(s):
                for v in range(u + 1):
                    total = splat(0.0)
                    for leaf in leaves:
                        one = layout.leaves[leaf] + u * (s + width) + s
                        other = one + (v - u) * (s + width)
                        total = fma(load(sums, one + a), load(sums, other + b), total)
                        if u != v:
                            total = fma(load(sums, other + a), load(sums, one + b), total)
                    store(total, out, entry)
                    entry += 1


@apart
def _products_of(layout: Layout, classes: Classes, kind: int, sums: Floats, out: Floats) -> None:
    if layout.size == 1:  # the compiler then drops the loops over the leaf's rows
        _fill_products(layout, classes, kind, 1, sums, out)
    else:
        _fill_products(layout, classes, kind, layout.size, sums, out)


@inlined
def _clear(jet: Jet, size: int) -> None:
    for j in range(jet.traces.shape[0]):
        store(0.0, jet.traces, j, 0)
        for a in range(size):
            for b in range(size):
                store(0.0, jet.matrices, j, a, b)


@apart
def _solve_leaf(sums: Floats, step: int, picks: Ints, work: Work) -> None:
    """Fill ``leaf`` with what multiplies the products of its ``sums``, in each entry of a jet."""
    bordered, s = work.bordered.matrices[0], picks.shape[1]
    for u in range(s):
        for v in range(s):
            store(dot(sums[u * step :], sums[v * step :], s), bordered, u, v)
            store(load(sums, u * step + v), bordered, s + v, u)
    _clear(work.leaf, s)
    eliminate(work.bordered, s, s, 0, picks, work.search.roots, work.leaf, work.algebra)


@inlined
def _weighed(matrices: Floats, j: int, s: int, products: Floats, entry: int) -> Lanes:
    """The lower triangle of matrix j, times the products from ``entry`` on."""
    total = load(matrices, j, 0, 0) * load(products, entry)
    if s > 1:
        total = fma(load(matrices, j, 1, 0), load(products, entry + 1), total)
        total = fma(load(matrices, j, 1, 1), load(products, entry + 2), total)
    for u in range(2, s):
        for v in range(u + 1):
            total = fma(
                load(matrices, j, u, v), load(products, entry + u * (u + 1) // 2 + v), total
            )
    return total


@inlined
def _add_leaves(
    layout: Layout, classes: Classes, front: int, s: int, entries: int, target: Jet, work: Work
) -> None:
    """Eliminate a front's leaves, into the lower triangles of its jet."""
    q, c = layout.front_bounds[front + 1] - layout.front_bounds[front], layout.basis.shape[1] + 1
    cached, matrices, leaf = (
        work.products.shape[0] == classes.bounds.size - 1,
        target.matrices,
        work.leaf,
    )
    for kind in range(classes.of_fronts[front], classes.of_fronts[front + 1]):
        g, count = (
            classes.members[classes.bounds[kind]],
            classes.bounds[kind + 1] - classes.bounds[kind],
        )
        columns = layout.columns[layout.column_bounds[g] : layout.column_bounds[g + 1]]
        met, products, entry = columns.size, work.products[kind if cached else 0], 0
        if not cached:
            _products_of(layout, classes, kind, work.sums, products)
        if s == 1:
            solve_single(load(work.sums, layout.leaves[g]), load(work.search.roots, 0, 0), leaf)
        elif s == 2:
            first, second = layout.leaves[g], layout.leaves[g] + s + met + c
            lower = load(work.sums, first), load(work.sums, second), load(work.sums, second + 1)
            solve_pair(lower, work.search.roots, entries == 10, leaf)
        else:
            _solve_leaf(work.sums[layout.leaves[g] :], s + met + c, layout.leaf_picks, work)
        for j in range(entries):
            store(
                fma(count, load(leaf.traces, j, 0), load(target.traces, j, 0)), target.traces, j, 0
            )
        for a in range(met + c):
            row = columns[a] if a < met else q + a - met
            for b in range(a + 1):
                column = columns[b] if b < met else q + b - met
                for j in range(entries):
                    total = load(matrices, j, row, column) + _weighed(
                        leaf.matrices, j, s, products, entry
                    )
                    store(total, matrices, j, row, column)
                entry += s * (s + 1) // 2


@helper
def _fill_front(layout: Layout, classes: Classes, front: int, target: Jet, work: Work) -> None:
    q, c = layout.front_bounds[front + 1] - layout.front_bounds[front], layout.basis.shape[1] + 1
    entries, matrices = place(layout.leaf_picks.shape[0]), target.matrices
    for a in range(q):
        for b in range(a, q + c):
            store(load(work.sums, layout.fronts[front] + a * (q + c) + b), matrices, 0, b, a)
    if layout.size == 1:  # the compiler unrolls the loops for the usual sizes
        _add_leaves(layout, classes, front, 1, 3, target, work)
    elif layout.size == 2 and entries == 10:
        _add_leaves(layout, classes, front, 2, 10, target, work)
    else:
        _add_leaves(layout, classes, front, layout.size, entries, target, work)
    for j in range(entries):
        for a in range(q + c):
            for b in range(a):
                store(load(matrices, j, a, b), matrices, j, b, a)


@helper
def _evaluate(layout: Layout, classes: Classes, work: Work) -> None:
    p, old, roots = layout.basis.shape[1], layout.leaf_picks.shape[0], work.search.roots
    _clear(work.root, p + 1)
    _clear(work.final, 1)
    for a in range(p + 1):
        store(1.0, work.root.matrices, 0, a, a)
    for front in range(layout.fronts.size):
        first, q = (
            layout.front_bounds[front],
            layout.front_bounds[front + 1] - layout.front_bounds[front],
        )
        if q:
            _clear(work.front, q + p + 1)
        _fill_front(layout, classes, front, work.front if q else work.root, work)
        if q:
            for k in range(work.picks.shape[0]):
                for a in range(q):
                    work.picks[k, a] = layout.front_picks[k, first + a]
            eliminate(work.front, q, p + 1, old, work.picks, roots[old:], work.root, work.algebra)
    eliminate(work.root, p, 1, roots.shape[0], work.picks[:0], roots, work.final, work.algebra)


@helper
def _save(members: Ints, work: Work, out: Answers) -> None:
    search, p, count = work.search, work.change.shape[0], work.search.roots.shape[0]
    for row, source in enumerate((VALUE, RESIDUAL, OUTCOME)):
        scatter(load(search.scalars, source), members, out.scalars[row])
    scatter(load(work.scalars, _MEAN_WEIGHT), members, out.scalars[MEAN_WEIGHT])
    for k in range(count):
        scatter(load(search.roots, k, 0), members, out.scalars[ROOTS + k])
    for a in range(p):
        scatter(-load(work.algebra.effects, a, 0), members, out.scalars[ROOTS + count + a])
    fill_covariances(p, search.loadings, work.algebra, work.covariances)
    for j in range(out.covariances.shape[0]):
        for a in range(p):
            for b in range(a + 1):
                scatter(
                    load(work.covariances, j, a, b),
                    members,
                    out.covariances[j, a * (a + 1) // 2 + b],
                )


@kernel
def fit(
    layout: Layout,
    classes: Classes,
    model: Parameters,
    tile: Tile,
    responses: Ints,
    work: Work,
    out: Answers,
) -> None:
    for first in range(0, responses.size, LANES):
        members = responses[first : first + LANES]
        _load(tile, members, work)
        if not work.held[0]:
            _sum_design(layout, tile, members, classes.shared, work)
            _whiten_leaves(layout, True, work)
            work.held[0] = classes.shared
        _sum_residuals(layout, work)
        for kind in range(work.products.shape[0]):
            _products_of(layout, classes, kind, work.sums, work.products[kind])
        begin(model, work.search)
        going = True
        while going:
            _evaluate(layout, classes, work)
            going = advance(model, work.root.traces, work.final, work.search)
        _save(members, work, out)
