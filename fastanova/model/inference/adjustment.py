"""Adjust directions for the leverage of their clusters, and find the df of their sandwich.

An estimate is d'y for a direction d among the rows. Cluster g's residuals have the covariance
I - H_g, where H_g = Q_g Q_g' is its block of the hat matrix. So with u_g = (I - H_g)^(-1/2) d_g,
the sum of (u_g'e_g)² is unbiased for the variance (Bell and McCaffrey 2002, Survey Methodology
28:169). Where H_g has an eigenvalue of 1 the residuals are always 0, and show nothing.

Arrays start with an axis of bases and end with one of rows, sorted so that cluster g has the rows
``edges[g]:edges[g + 1]``. No matrix has a cluster's size on both sides.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastanova.kernels.linalg.tolerances import LOST_PIVOT, ROUNDING_SHARE
from fastanova.kernels.simd.arrays import Flags, Floats, Ints
from fastanova.model.inference.ftests import quiet
from fastanova.runtime.cancelling import raise_if_cancelled

CELLS_AT_ONCE = 1 << 22
_HEAVY = 100.0  # the squared length of a cluster's adjusted directions, which were at most 1


def run_bounds(*keys: NDArray[Any]) -> Ints:
    """The positions at which any of the sorted keys changes, with both ends."""
    changes = np.flatnonzero(np.any([np.diff(key) for key in keys], axis=0)) + 1
    return np.concatenate([[0], changes, [keys[0].size]])


def by_cluster(values: NDArray[Any], edges: Ints) -> NDArray[Any]:
    """Sum the last axis over the rows of each cluster."""
    lone_rows = edges.size - 1 == values.shape[-1]
    return values if lone_rows else np.add.reduceat(values, edges[:-1], axis=-1)


def adjust(
    basis: Floats, one_minus_leverage: Floats, directions: Floats, edges: Ints, power: float = 0.5
) -> tuple[Floats, Flags]:
    """The directions times (I - H_g)^(-power), and which have a part that no residual shows."""
    adjusted, hidden, sizes = np.empty_like(directions), 0.0, np.diff(edges)
    for size in np.flatnonzero(np.bincount(sizes)):
        rows = edges[:-1][sizes == size, None] + np.arange(size)
        own = np.moveaxis(directions[:, :, rows], 1, 3)
        if size == 1:
            axes, left, along = None, one_minus_leverage[:, rows, None], own
        else:
            blocks = np.moveaxis(basis[:, :, rows], 1, 3)
            axes, roots, _ = np.linalg.svd(blocks, full_matrices=False)
            left, along = 1 - np.square(roots[..., None]), axes.mT @ own
            left[left < LOST_PIVOT] = 0.0
        seen = left > 0
        hidden += np.square(np.where(seen, 0.0, along)).sum(axis=(1, 2))
        along = along * (seen * np.where(seen, left, 1.0) ** -power)
        adjusted[:, :, rows] = np.moveaxis(along if axes is None else axes @ along, 3, 1)
    return adjusted, hidden > ROUNDING_SHARE * np.square(directions).sum(axis=2)


@dataclass(frozen=True)
class Leaks:
    """One direction's Q_g'u_g (bases, p, clusters): what fitting the model takes of its scores."""

    values: Floats

    def own(self, other: "Leaks") -> Floats:
        """Each cluster's product with its own leak in the other direction."""
        return (self.values * other.values).sum(axis=1)

    def between(self, some: Ints, other: "Leaks") -> Floats:
        """The products of some clusters' leaks with all of the other's."""
        return self.values[:, :, some].mT @ other.values

    def overlap(self, other: "Leaks", counted: Floats) -> Floats:
        """The sum of (a_g'a_h)(b_g'b_h) + (a_g'b_h)(b_g'a_h) over all g and h that are counted."""
        across = (self.values if counted.all() else self.values * counted) @ other.values.mT
        return (across * (across + across.mT)).sum(axis=(1, 2))


def variation_by_leaks(
    find_leaks: Callable[[int], Leaks], cells_each: int, adjusted: Floats, edges: Ints
) -> Floats:
    bases, count, _ = adjusted.shape
    leaks = cache(find_leaks) if count * cells_each < 8 * CELLS_AT_ONCE else find_leaks
    total, traces = np.zeros(bases), np.zeros((2, bases, edges.size - 1))
    heavy = np.flatnonzero(
        (by_cluster(np.square(adjusted).sum(axis=1), edges) > _HEAVY).any(axis=0)
    )
    light = np.ones(edges.size - 1)
    light[heavy] = 0.0
    # Each heavy cluster is paired with every other directly, since sums over all would cancel.
    times = (1 + light) * (heavy[:, None] != np.arange(light.size))
    for s in range(count):
        raise_if_cancelled()
        first = leaks(s)
        for t in range(s + 1):
            second = first if t == s else leaks(t)
            part, leaked = first.overlap(second, light), first.own(second)
            kept = by_cluster(adjusted[:, s] * adjusted[:, t], edges) - leaked
            if heavy.size:
                pairs = first.between(heavy, first) * second.between(heavy, second)
                pairs += first.between(heavy, second) * second.between(heavy, first)
                part += (pairs * times).sum(axis=(1, 2))
            total += (part + (kept * kept - light * leaked * leaked).sum(axis=1)) * (2 - (s == t))
        traces += kept, leaked * light
    variation: Floats = total + (traces[0] ** 2 - traces[1] ** 2).sum(axis=1)
    return variation


def _variation_by_pairs(basis: Floats, adjusted: Floats) -> Floats:
    """Where each row is its own cluster, C_gh is (I - H)_gh u_g u_h'."""
    bases, _, rows = adjusted.shape
    total, step = np.zeros(bases), max(1, CELLS_AT_ONCE // (bases * rows))
    for start in range(0, rows, step):
        raise_if_cancelled()
        some = slice(start, start + step)
        traces = basis[:, :, some].mT @ basis
        traces -= np.eye(traces.shape[1], rows, start)
        traces *= adjusted[:, :, some].mT @ adjusted
        total += 2 * np.einsum("sgh,sgh->s", traces, traces)
    return total


def df_for(q: int | Ints, variation: Floats) -> Floats:
    with quiet():
        return q * (q + 1) / np.where(variation > 0, variation, np.nan)


def effective_df(basis: Floats, adjusted: Floats, edges: Ints) -> Floats:
    """The df of the Wishart matrix that varies as much as the sandwich of q orthonormal directions.

    It is q (q + 1) over the sum of the variances of the sandwich's entries (Pustejovsky and Tipton
    2018, Journal of Business and Economic Statistics 36:672), and for q = 1 it is Satterthwaite's.
    That sum is of tr(C_gh)² + tr(C_gh²) over all pairs of clusters, where C_gh is the covariance of
    their scores if the errors are independent and alike.
    """
    (bases, p, rows), q = basis.shape, adjusted.shape[1]
    if edges.size - 1 == rows and 2 * rows * (p + q) < (p * q) ** 2:
        return df_for(q, _variation_by_pairs(basis, adjusted))

    def leaks(s: int) -> Leaks:
        return Leaks(by_cluster(basis * adjusted[:, s, None], edges))

    return df_for(q, variation_by_leaks(leaks, bases * p * edges.size, adjusted, edges))
