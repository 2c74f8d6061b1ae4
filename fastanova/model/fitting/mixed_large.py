"""Fit a mixed model to one response by BLAS, where many effects are crossed or related.

The steps are those of ``kernels.mixed.lanes``, with all the effects that are not leaves in one
front.
"""

from typing import Any

import numpy as np

from fastanova.kernels.linalg.tolerances import LOST_PIVOT
from fastanova.kernels.mixed import elimination, lanes, search
from fastanova.kernels.mixed.elimination import Jet, eliminate, new_jet, place
from fastanova.kernels.simd.arrays import Floats
from fastanova.kernels.simd.lanes import LANES
from fastanova.model.fitting.random_structure import MOST_CROSSED, Factor, Structure
from fastanova.runtime.cancelling import raise_if_cancelled
from fastanova.runtime.memory import require_memory

_DENSE_ABOVE = 0.05  # the share of entries that are not zero


def _zeros(*shape: int) -> Floats:
    return np.zeros(shape)


def _dense(matrix: Any) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def _side_by_side(parts: list[Any]) -> Any:
    from scipy import sparse

    filled = sum(x.size for x in parts) / (parts[0].shape[0] * sum(x.shape[1] for x in parts))
    if filled > _DENSE_ABOVE:
        return np.hstack([_dense(part) for part in parts])
    return sparse.hstack([sparse.csr_array(part) for part in parts], format="csr")


def _diagonal(blocks: Floats) -> Any:
    from scipy import sparse

    return sparse.bsr_array((blocks, np.arange(len(blocks)), np.arange(len(blocks) + 1))).tocsr()


def _whitened(leaves: Factor, weights: Floats, moments: Any) -> tuple[Jet, Any]:
    """Each leaf's Z'WZ bordered by a root of it, and the ``moments`` over those roots."""
    assert leaves.codes is not None
    s, z = leaves.size, leaves.columns
    bordered = new_jet(0, 2 * s, leaves.present.size, _zeros)
    for u, v in np.ndindex(s, s):
        bordered.matrices[0, u, v] = np.bincount(leaves.codes, weights * z[u] * z[v])
    values, axes = np.linalg.eigh(bordered.matrices[0, :s, :s].T)
    sizes = np.sqrt(values * (values > LOST_PIVOT))[:, :, None]
    bordered.matrices[0, s:, :s] = np.moveaxis(axes.mT * sizes, 0, 2)
    return bordered, _side_by_side(
        [_diagonal(axes.mT / np.where(sizes > 0, sizes, np.inf)) @ moments]
    )


class LargeModel:
    def __init__(self, structure: Structure, model: search.Parameters, p: int) -> None:
        self._model, self._p, (owners, columns) = model, p, structure.front()
        self._leaves = structure.factors[0] if structure.has_leaves else None
        self._leaf_picks = structure.leaf_picks()
        self._picks = structure.picks(owners, columns, np.arange(owners.size), False)
        crossed = sum(x.effects for x in structure.factors[1:] if x.codes is not None)
        if crossed > MOST_CROSSED:
            raise ValueError(
                f"the groupings other than the largest have {crossed:,} random effects that rows "
                f"connect, and the limit is {MOST_CROSSED:,}"
            )
        count, old = len(structure.entries), len(self._leaf_picks)
        require_memory(
            8 * ((place(old) + count + 12) * (owners.size + p) ** 2 + place(count) * p * p),
            f"a model with {count} variances and {owners.size:,} connected random effects",
            "Give it fewer slopes, or make them uncorrelated with ||.",
        )
        self._z = [factor.matrix() for factor in structure.factors]

    def _add_leaves(self, bordered: Jet, moments: Any, roots: Floats, front: Jet) -> None:
        s, count, old = (
            bordered.matrices.shape[1] // 2,
            bordered.traces.shape[2],
            len(self._leaf_picks),
        )
        leaf, work = new_jet(old, s, count, _zeros), elimination.new_work(old, s, s, count, _zeros)
        eliminate(bordered, s, s, 0, self._leaf_picks, roots, leaf, work)
        front.traces[:] = leaf.traces.sum(axis=2, keepdims=True)
        for blocks, out in zip(leaf.matrices, front.matrices, strict=True):
            raise_if_cancelled()
            out[:, :, 0] = _dense(moments.T @ (_diagonal(np.moveaxis(blocks, 2, 0)) @ moments))

    def fit(self, columns: Floats, weights: Floats, df: float, j: int, out: lanes.Answers) -> None:
        """``columns`` are [Q e], orthonormal under the ``weights``, whose mean is 1."""
        model, p, leaves, (count, q) = self._model, self._p, self._leaves, self._picks.shape
        old = len(self._leaf_picks)
        count, roots = count + old, np.sqrt(weights)[:, None]
        weighted = _side_by_side([x * roots for x in (*self._z[leaves is not None :], columns)])
        gram, front = _dense(weighted.T @ weighted), new_jet(old, q + p + 1, 1, _zeros)
        gram[q:, q:] = np.eye(p + 1)
        if leaves is not None:
            bordered, moments = _whitened(leaves, weights, (self._z[0] * roots).T @ weighted)
        work, state = (
            elimination.new_work(count, max(q, p), p + 1, 1, _zeros),
            search.new_search(count),
        )
        state.scalars[search.DF] = df
        search.begin(model, state)
        going = True
        while going:
            raise_if_cancelled()
            root, final = new_jet(count, p + 1, 1, _zeros), new_jet(count, 1, 1, _zeros)
            theta = state.roots[:, :, :1]
            front.matrices[0], front.traces[0] = 0.0, 0.0
            if leaves is not None:
                self._add_leaves(bordered, moments, theta, front)
            front.matrices[0, :, :, 0] += gram
            eliminate(front, q, p + 1, old, self._picks, theta[old:], root, work)
            eliminate(root, p, 1, count, self._picks[:0], theta, final, work)
            in_lanes = Jet._make(x.repeat(LANES, axis=-1) for x in final)
            going = search.advance(model, root.traces.repeat(LANES, axis=-1), in_lanes, state)
        covariances, (lower, upper) = _zeros(1 + count, p, p, 1), np.tril_indices(p)
        elimination.fill_covariances(p, state.loadings[..., :1], work, covariances)
        out.covariances[:, :, j] = covariances[: len(out.covariances), lower, upper, 0]
        out.scalars[: lanes.MEAN_WEIGHT, j] = state.scalars[
            [search.VALUE, search.RESIDUAL, search.OUTCOME], 0
        ]
        out.scalars[lanes.ROOTS :, j] = np.append(state.roots[:, 0, 0], -work.effects[:p, 0, 0])
