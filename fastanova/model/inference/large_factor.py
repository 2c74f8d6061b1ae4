"""What ``adjustment`` finds, where the hat matrix also holds a factor of very many levels.

The factor adds to the orthonormal basis a vector for each level, and no two of those share a row.
So the basis is sparse, and is never factored: Lanczos's method applies a power of I - H_g to a
direction by products alone, for all the clusters at once (Higham 2008, Functions of Matrices,
section 13.2).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from fastanova.kernels.linalg.tolerances import LOST_PIVOT, ROUNDING_SHARE
from fastanova.kernels.simd.arrays import Flags, Floats, Ints, Slots
from fastanova.model.inference import adjustment
from fastanova.model.inference.adjustment import CELLS_AT_ONCE, Leaks, by_cluster
from fastanova.runtime.cancelling import raise_if_cancelled

_MOST_STEPS, _SOLVED = 3000, 1e-13


def _sum_of_products(a: Any, b: Any, c: Any, d: Any) -> float:
    """The sum of the entries of (a b') * (c d'), for sparse matrices of one pattern."""
    a, c, b, d = a.tocsr(), c.tocsr(), b.T.tocsr(), d.T.tocsr()
    work = np.square(np.diff(b.indptr), dtype=np.float64).sum()
    step, total = max(1, int(a.shape[0] * CELLS_AT_ONCE / max(work, 1))), 0.0
    for start in range(0, a.shape[0], step):
        raise_if_cancelled()
        some = slice(start, start + step)
        total += (a[some] @ b).multiply(c[some] @ d).sum()
    return total


@dataclass(frozen=True)
class _LeaksWithLevels(Leaks):
    """Of one basis. ``levels`` (levels, clusters) is sparse."""

    levels: Any

    def own(self, other: Any) -> Floats:
        return super().own(other) + self.levels.multiply(other.levels).sum(axis=0)

    def between(self, some: Ints, other: Any) -> Floats:
        return super().between(some, other) + (self.levels[:, some].T @ other.levels).toarray()

    def overlap(self, other: Any, counted: Floats) -> Floats:
        a, b = (x.levels.multiply(counted).tocsc() for x in (self, other))
        mixed = np.square(a @ other.values[0].T + b @ self.values[0].T).sum()
        a_cluster, a_level = (np.square(np.diff(x.indptr), dtype=float) for x in (a, a.tocsr()))
        if a_cluster.sum() <= a_level.sum():  # the same sum, by pairs of levels or of clusters
            rest = _sum_of_products(a, b, a, b) + _sum_of_products(a, b, b, a)
        else:
            rest = _sum_of_products(a.T, a.T, b.T, b.T) + _sum_of_products(a.T, b.T, b.T, a.T)
        return super().overlap(other, counted) + mixed + rest


class LargeFactor:
    """One weighting of the rows, which are sorted by cluster.

    ``basis`` (p, rows) is orthogonal to the levels ``codes``, and ``roots`` are the weights'.
    """

    def __init__(self, basis: Floats, codes: Slots, roots: Floats, edges: Ints) -> None:
        self._basis, self._codes, self._edges = basis, codes, edges
        self._clusters = np.repeat(np.arange(edges.size - 1), np.diff(edges))
        roots = roots / roots.max(initial=1e-300)
        lengths = np.sqrt(np.bincount(codes, roots * roots))[codes]
        self._loadings = roots / np.where(lengths > 0, lengths, 1.0)

    def _blocks(self) -> Any:
        """The sparse B for which B B' has each cluster's block of the hat matrix."""
        (p, rows), clusters = self._basis.shape, self._clusters
        cells = np.unique(clusters * (self._codes.max() + 1) + self._codes, return_inverse=True)[1]
        places = np.column_stack(
            [p * clusters[:, None] + np.arange(p), p * self._edges.size + cells]
        )
        values = np.column_stack([self._basis.T, self._loadings])
        return sparse.csr_array((values.ravel(), places.ravel(), np.arange(rows + 1) * (p + 1)))

    def _lanczos(self, blocks: Any, start: Floats) -> Iterator[tuple[Floats, Floats, Floats]]:
        """Yield each step's unit vectors, with their rows of the clusters' tridiagonal matrices.

        A cluster stops once conjugate gradients would have solved I - H_g for its ``start``, since
        a lesser power converges no slower. Its vectors and its ``link`` are then 0.
        """
        edges, clusters = self._edges, self._clusters
        link = np.sqrt(by_cluster(start * start, edges))
        following, vector = start, np.zeros_like(start)
        pivot, residual = np.full(link.size, np.inf), np.ones(link.size)
        for _ in range(_MOST_STEPS):
            if not link.any():
                return
            raise_if_cancelled()
            previous, vector = vector, following / np.where(link > 0, link, np.inf)[clusters]
            following = vector - blocks @ (blocks.T @ vector) - link[clusters] * previous
            diagonal = by_cluster(following * vector, edges)
            following -= diagonal[clusters] * vector
            yield vector, diagonal, link
            pivot = diagonal + LOST_PIVOT - link * link / pivot
            link = np.sqrt(by_cluster(following * following, edges))
            residual *= link / np.abs(pivot)
            link[residual < _SOLVED] = 0.0
        raise ValueError(
            f"the absorbed factor's leverages were not allowed for in {_MOST_STEPS:,} steps, as "
            'many of its levels have nearly all their weight in one cluster. Use cov="CR1".'
        )

    def _powered(self, blocks: Any, direction: Floats, power: float) -> tuple[Floats, float]:
        """The adjusted direction, and the square of it that no residual shows.

        The steps are taken twice, so that their vectors need not be stored.
        """
        entries = [step[1:] for step in self._lanczos(blocks, direction)]
        diagonals, links = np.reshape(entries, (-1, 2, self._edges.size - 1)).transpose(1, 2, 0)
        steps, shares, hidden = np.count_nonzero(links, axis=1), np.zeros_like(links), 0.0
        for count in np.unique(steps[steps > 0]):
            alike, k = np.flatnonzero(steps == count), np.arange(count)
            for some in np.array_split(alike, -(-alike.size * count * count // CELLS_AT_ONCE)):
                matrices = np.zeros((some.size, count, count))
                matrices[:, k, k] = diagonals[some, :count]
                matrices[:, k[1:], k[:-1]] = links[some, 1:count]
                left, axes = np.linalg.eigh(matrices)
                along, seen = axes[:, 0] * links[some, :1], left >= LOST_PIVOT
                hidden += np.square(along[~seen]).sum()
                along *= seen * np.where(seen, left, 1.0) ** -power
                shares[some, :count] = np.einsum("gka,ga->gk", axes, along)
        adjusted = np.zeros_like(direction)
        for share, (vector, *_) in zip(shares.T, self._lanczos(blocks, direction), strict=True):
            adjusted += share[self._clusters] * vector
        return adjusted, hidden

    def adjust(self, directions: Floats, power: float) -> tuple[Floats, Flags]:
        """As `adjustment.adjust`, for ``directions`` (count, rows)."""
        if self._edges.size > self._codes.size:  # each row is its own cluster
            left = 1 - np.square(self._basis).sum(axis=0) - np.square(self._loadings)
            given = self._basis[None], (left * (left > LOST_PIVOT))[None], directions[None]
            adjusted, unseen = adjustment.adjust(*given, self._edges, power)
            return adjusted[0], unseen[0]
        blocks, adjusted, hidden = (
            self._blocks(),
            np.empty_like(directions),
            np.empty(len(directions)),
        )
        for k, direction in enumerate(directions):
            adjusted[k], hidden[k] = self._powered(blocks, direction, power)
        return adjusted, hidden > ROUNDING_SHARE * np.square(directions).sum(axis=1)

    def effective_df(self, adjusted: Floats) -> float:
        """As `adjustment.effective_df`, for ``adjusted`` (q, rows)."""
        places = self._codes, self._clusters

        def leaks(s: int) -> Leaks:
            levels = sparse.csc_array((self._loadings * adjusted[s], places))
            return _LeaksWithLevels(
                by_cluster(self._basis * adjusted[s], self._edges)[None], levels
            )

        size = self._basis.size + self._codes.size
        variation = adjustment.variation_by_leaks(leaks, size, adjusted[None], self._edges)
        return float(adjustment.df_for(len(adjusted), variation)[0])
