"""Blocks of the caller's columns, copied so that each column is contiguous."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastanova.kernels.simd.arrays import Floats, scratch
from fastanova.kernels.simd.lanes import LANES
from fastanova.kernels.simd.views import copy_columns, view_of
from fastanova.runtime.tiles import by_cost, map_tiles

_PANEL_ROWS = 32


def as_rows(columns: NDArray[Any], missing: float = np.nan) -> Floats:
    """The transpose in float64, with NaN for the code ``missing``."""
    view, out = view_of(columns), np.empty(columns.shape[::-1])
    map_tiles(
        lambda start, stop, work: copy_columns(view, missing, start, stop, *work, out),
        by_cost(len(out), 0.5 * len(columns), LANES),
        lambda: (scratch(LANES, dtype=np.int64), scratch(_PANEL_ROWS, LANES)),
    )
    return out
