"""The arrays that the fitting kernels fill, and the status that each response gets."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanova.kernels.linalg.tolerances import EPSILON, EXACT_BELOW, NEAR_ROUNDING
from fastanova.kernels.simd.arrays import Floats, Slots
from fastanova.kernels.simd.compiling import inlined
from fastanova.kernels.simd.lanes import Lanes

# The bits of ``fastanova.Status``.
CONSTANT, PERFECT_FIT, NON_FINITE, ALIASED, NO_RESIDUAL_DF = 1, 2, 4, 8, 16
AT_BOUNDARY, NOT_CONVERGED = 32, 64

# Whole values of ``status`` that never reach the user.
NEEDS_PRECISION, NEEDS_OWN_FACTOR = 128, 192

CLASSICAL = -1  # otherwise a ``cov`` is the k of HCk

_SMALLEST_SQUARE, _LARGEST_SQUARE = 1e-200, 1e200


class Results(NamedTuple):
    """The statistics of each response. See ``model.fitting.stats.Stats`` for their meaning."""

    n: Slots
    mean: Floats
    effects: Floats
    resid_norm: Floats
    status: NDArray[np.uint8]
    checksum: NDArray[np.uint32]


def new_results(count: int, p: int, empty: Callable[..., NDArray[Any]] = np.empty) -> Results:
    return Results(
        empty((count,), np.int32),
        empty((count,), np.float64),
        empty((p, count), np.float64),
        empty((count,), np.float64),
        empty((count,), np.uint8),
        empty((count,), np.uint32),
    )


@inlined
def in_range(square: Lanes) -> Lanes:
    """Whether a sum of squares is safe from overflow and underflow."""
    return (square > _SMALLEST_SQUARE) & (square < _LARGEST_SQUARE)


@inlined
def is_constant(spread: Any, mean: Any, root_weight: Any) -> Any:
    """Whether values vary only by rounding, given their norm about their mean.

    This is ``triangular.rounding_level`` for a design of one constant column, where both the norm
    of the values and that of their fit are ``mean * root_weight``. It takes numbers or lanes.
    """
    return spread <= 2.0 * EXACT_BELOW * EPSILON * abs(mean) * root_weight


@inlined
def above_rounding(ss_resid: Lanes, shift: Lanes, total_weight: Lanes, columns: int) -> Lanes:
    """Whether a response is surely neither constant nor a perfect fit."""
    floor = NEAR_ROUNDING * columns * shift
    return in_range(ss_resid) & (ss_resid > floor * floor * total_weight)
