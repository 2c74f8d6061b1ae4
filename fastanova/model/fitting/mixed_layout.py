"""Plan where the kernel of mixed models keeps each sum, and the order in which it eliminates."""

import numpy as np

from fastanova.kernels.mixed.lanes import Classes, Layout
from fastanova.kernels.simd.arrays import Floats, Ints
from fastanova.model.fitting.random_structure import Factor, Structure

_MOST_IN_LANES = 100  # columns of a front and the design together; BLAS is faster for more


def _starts(sizes: Ints, first: int = 0) -> Ints:
    return np.cumsum(np.append(first, sizes))


def _fronts(leaves: Factor, others: list[Factor]) -> tuple[Ints, Ints, Ints]:
    """Each row's effects in the other factors, the front of each leaf, and that of each effect."""
    assert leaves.codes is not None
    count, firsts = (
        leaves.present.size,
        _starts(np.array([x.effects for x in others], dtype=np.int64)),
    )
    met = np.zeros((leaves.codes.size, 0), dtype=np.int64)
    if not others:
        return met, np.zeros(count, dtype=np.int64), np.zeros(0, dtype=np.int64)
    from scipy import sparse

    met = np.hstack(
        [
            first + x.matrix().indices.reshape(-1, x.size)
            for first, x in zip(firsts, others, strict=False)
        ]
    )
    links = (
        np.ones(met.size, dtype=np.bool_),
        (leaves.codes.repeat(met.shape[1]), count + met.ravel()),
    )
    graph = sparse.coo_array(links, (count + firsts[-1],) * 2)
    labels = sparse.csgraph.connected_components(graph, directed=False)[1].astype(np.int64)
    return met, labels[:count], labels[count:]


def _alike(leaves: Factor, weights: Floats) -> Classes:
    """Put in one class the leaves whose Z'WZ are equal to the last bit."""
    assert leaves.codes is not None
    z = leaves.columns
    grams = [
        np.bincount(leaves.codes, weights * z[u] * z[v])
        for u in range(len(z))
        for v in range(u + 1)
    ]
    members = np.lexsort(grams)
    changes = np.flatnonzero(np.diff(np.array(grams)[:, members]).any(axis=0)) + 1
    bounds = np.concatenate([[0], changes, [members.size]])
    return Classes(members, bounds, np.array([0, bounds.size - 1]), True)


def lay_out(
    structure: Structure, factors: list[Factor], rows: Ints, basis: Floats
) -> tuple[Layout, Classes] | None:
    """The layout, and a class for each leaf. None if a front is too large for lanes."""
    leaves, *others = factors
    assert leaves.codes is not None
    met, of_leaf, of_effect = _fronts(leaves, others)
    s, c, codes, sizes = (
        leaves.size,
        basis.shape[1] + 1,
        leaves.codes,
        np.bincount(of_effect, minlength=1),
    )
    if sizes.max() + c > _MOST_IN_LANES:
        return None
    order, front_bounds = np.argsort(of_effect, kind="stable"), _starts(sizes)
    local = np.argsort(order) - front_bounds[of_effect]
    links, link_of = np.unique(codes[:, None] * _MOST_IN_LANES + local[met], return_inverse=True)
    column_bounds = _starts(np.bincount(links // _MOST_IN_LANES, minlength=leaves.present.size))
    widths = s + np.diff(column_bounds) + c
    leaf_starts = _starts(s * widths)
    front_starts = _starts(sizes * (sizes + c), int(leaf_starts[-1]))
    if front_starts[-1] >= 2**31:
        return None
    by_leaf = leaf_starts[:-1, None] + widths[:, None] * np.arange(s)
    front_widths = sizes[of_effect] + c
    by_effect = front_starts[of_effect] + local * front_widths
    pairs = np.zeros((codes.size, s + met.shape[1], s + met.shape[1]), dtype=np.int32)
    pairs[:, :s, :s] = by_leaf[codes, :, None] + np.arange(s)
    pairs[:, :s, s:] = by_leaf[codes, :, None] + s + (link_of - column_bounds[codes, None])[:, None]
    pairs[:, s:, s:] = by_effect[met][:, :, None] + local[met][:, None]
    leaf_moments, front_moments = by_leaf + widths[:, None] - c, by_effect + front_widths - c
    owners, columns = (x[order] for x in structure.front()) if others else (order, order)
    layout = Layout(
        rows,
        np.ascontiguousarray(np.vstack([x.columns for x in factors]).T),
        np.ascontiguousarray(basis),
        s,
        pairs,
        np.hstack([leaf_moments[codes], front_moments[met]], dtype=np.int32),
        np.append(leaf_moments, front_moments),
        int(front_starts[-1]),
        leaf_starts,
        column_bounds,
        links % _MOST_IN_LANES,
        structure.leaf_picks() if structure.has_leaves else np.zeros((1, 1), dtype=np.int64),
        front_starts[:-1],
        front_bounds,
        structure.picks(owners, columns, local[order], False)[
            : len(structure.entries) * bool(others)
        ],
    )
    members, of_fronts = np.argsort(of_leaf, kind="stable"), _starts(np.bincount(of_leaf))
    return layout, Classes(members, np.arange(members.size + 1), of_fronts, False)


def shared_classes(factors: list[Factor], weights: Floats, apart: Classes) -> Classes:
    """Those of complete responses."""
    return apart._replace(shared=True) if factors[1:] else _alike(factors[0], weights)
