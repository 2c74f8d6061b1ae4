"""How much the resampled units, rows or clusters, can show of each coefficient's variance."""

from typing import NamedTuple

import numpy as np

from fastanova.kernels.linalg.tolerances import ROUNDING_SHARE
from fastanova.kernels.rows.orthonormal_fits import Bases
from fastanova.kernels.simd.arrays import Flags, Floats, Ints
from fastanova.model.inference.adjustment import adjust, effective_df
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


def of_bases(bases: Bases, slots: slice, edges: Ints, fixed: Flags, with_df: bool) -> Information:
    """Compute the `Information` of the bases in ``slots``.

    ``fixed`` marks each basis's rows whose unit is alone in its stratum, and so never varies.
    """
    p = bases.kept.shape[1]
    basis = bases.vectors[slots, :p, : edges[-1]]
    directions = bases.rows[slots, :p] @ basis
    adjusted, unseen = adjust(basis, bases.one_minus_leverage[slots], directions, edges)
    squares = np.square(bases.rows[slots, :p]).sum(axis=2)
    unseen |= (
        np.einsum("ski,ski,si->sk", directions, directions, fixed[slots]) > ROUNDING_SHARE * squares
    )
    df = np.full(unseen.shape, np.nan)
    with quiet():
        for k in range(p * with_df):
            df[:, k] = effective_df(
                basis, adjusted[:, k, None] / np.sqrt(squares[:, k, None, None]), edges
            )
    return Information(directions, adjusted, unseen, np.fmax(df, 1.0))
