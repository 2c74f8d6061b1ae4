"""What the fitting kernels fill, and the limits that send a response to a slower one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .jit import Flags, Floats, Slots, inlined
from .lanes import Lanes

# The bits of ``fastanova.Status``.
CONSTANT, PERFECT_FIT, NON_FINITE, ALIASED, NO_RESIDUAL_DF = 1, 2, 4, 8, 16

# Whole values of ``status`` that never reach the user.
NEEDS_PRECISION = 32
NEEDS_OWN_FACTOR = 64
BAD_WEIGHT = 128
INFINITE_PREDICTOR = 129

CLASSICAL = -1  # otherwise a ``cov`` is the k of HCk

# A float64 route may lose this factor of accuracy, which leaves about 13 digits.
LOSS_LIMIT = 512.0
MEAT_LOSS_LIMIT = 4.0 * LOSS_LIMIT  # in a robust variance, whose root is what is reported
_SMALLEST_SQUARE, _LARGEST_SQUARE = 1e-200, 1e200
# A residual this far below the response's offset may be rounding; the exact rule decides.
_NEAR_ROUNDING = 2e-11


class Results(NamedTuple):
    """The statistics of each response. See ``model.stats.Stats`` for their meaning."""

    n: Slots
    mean: Floats
    effects: Floats
    unit: Floats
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


class Factors(NamedTuple):
    """Double-double triangular factors of p design columns and then of a column of ones.

    ``upper`` is (factors, p + 1, p, 2), as in ``triangle``. The last of ``kept`` tells
    whether the design spans a constant; if not, that last column is zero.
    """

    upper: Floats
    kept: Flags


@inlined
def in_range(square: Lanes) -> Lanes:
    """Whether a sum of squares is safe from overflow and underflow."""
    return (square > _SMALLEST_SQUARE) & (square < _LARGEST_SQUARE)


@inlined
def above_rounding(ss_resid: Lanes, shift: Lanes, total_weight: Lanes, columns: int) -> Lanes:
    """Whether a response is surely neither constant nor a perfect fit."""
    floor = _NEAR_ROUNDING * columns * shift
    return in_range(ss_resid) & (ss_resid > floor * floor * total_weight)
