"""How much the resampled units, rows or clusters, can show of each coefficient's variance.

A coefficient is a'y for a direction a. Unit g's residuals have the covariance I - H_g, where H_g
is its block of the hat matrix, so sum_g (a_g' (I - H_g)^(-1/2) e_g)² is unbiased for the variance.
Its effective df are Satterthwaite's (Bell and McCaffrey 2002, Survey Methodology 28:169). Where
H_g has an eigenvalue of 1 the residuals are always 0, and show nothing.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanova.kernels.linalg.tolerances import LOST_PIVOT, ROUNDING_SHARE
from fastanova.kernels.rows.orthonormal_fits import Bases
from fastanova.kernels.simd.arrays import Flags, Floats, Ints
from fastanova.model.inference.ftests import quiet


class Information(NamedTuple):
    """What the residuals can show of each coefficient's variance.

    Arrays are (bases, coefficients); ``directions`` and ``adjusted`` have a third axis of rows.
    ``unseen`` marks a variance that depends on residuals that resampling cannot vary.
    """

    directions: Floats
    adjusted: Floats
    unseen: Flags
    df: Floats


def by_unit(values: NDArray[Any], edges: Ints) -> NDArray[Any]:
    """Sum the last axis over the rows ``edges[g]:edges[g + 1]`` of each unit."""
    lone_rows = edges.size - 1 == values.shape[-1]
    return values if lone_rows else np.add.reduceat(values, edges[:-1], axis=-1)


def _adjust(
    basis: Floats, one_minus_leverage: Floats, directions: Floats, edges: Ints
) -> tuple[Floats, Floats]:
    """Return (I - H_g)^(-1/2) a, and the squared length of a in the null space of I - H_g."""
    adjusted, hidden, sizes = np.empty_like(directions), 0.0, np.diff(edges)
    for size in np.unique(sizes):
        rows = edges[:-1][sizes == size, None] + np.arange(size)
        blocks, own = (np.moveaxis(x[:, :, rows], 1, 3) for x in (basis, directions))
        if size == 1:
            axes, left, along = None, one_minus_leverage[:, rows, None], own
        else:
            axes, roots, _ = np.linalg.svd(blocks, full_matrices=False)
            left, along = 1 - np.square(roots[..., None]), axes.mT @ own
            left[left < LOST_PIVOT] = 0.0
        seen = left > 0
        hidden += np.square(np.where(seen, 0.0, along)).sum(axis=(1, 2))
        along = along * seen / np.sqrt(np.where(seen, left, 1.0))
        adjusted[:, :, rows] = np.moveaxis(along if axes is None else axes @ along, 3, 1)
    return adjusted, np.asarray(hidden)


def _effective_df(basis: Floats, adjusted: Floats, edges: Ints) -> Floats:
    """tr(B)² / tr(B²), where B is the covariance of the units' adjusted scores."""
    df = np.empty(adjusted.shape[:2])
    for k in range(adjusted.shape[1]):
        lengths = by_unit(np.square(adjusted[:, k]), edges)
        fitted = by_unit(basis * adjusted[:, k, None], edges)
        lost = np.square(fitted).sum(axis=1)
        squares = (lengths * (lengths - 2 * lost)).sum(axis=1)
        squares += np.square(fitted @ fitted.mT).sum(axis=(1, 2))
        with quiet():
            df[:, k] = np.square((lengths - lost).sum(axis=1)) / squares
    return np.fmax(df, 1.0)  # the sums cancel where one leverage is all but 1


def of_bases(bases: Bases, slots: slice, edges: Ints, fixed: Flags, with_df: bool) -> Information:
    """Compute the `Information` of the bases in ``slots``.

    ``fixed`` marks each basis's rows whose unit is alone in its stratum, and so never varies.
    """
    p = bases.kept.shape[1]
    basis = bases.vectors[slots, :p, : edges[-1]]
    directions = bases.rows[slots, :p] @ basis
    adjusted, hidden = _adjust(basis, bases.one_minus_leverage[slots], directions, edges)
    hidden = hidden + np.einsum("ski,ski,si->sk", directions, directions, fixed[slots])
    unseen = hidden > ROUNDING_SHARE * np.square(bases.rows[slots, :p]).sum(axis=2)
    df = _effective_df(basis, adjusted, edges) if with_df else np.full(unseen.shape, np.nan)
    return Information(directions, adjusted, unseen, df)
