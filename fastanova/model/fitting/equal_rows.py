"""Find the rows of a matrix that are equal."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastanova.kernels.rows.pure_error import number_rows
from fastanova.kernels.simd.arrays import Ints, Slots


def row_codes(values: NDArray[Any], bounds: Ints | None = None) -> Slots:
    """Number a matrix's distinct rows from 0, separately within each segment of ``bounds``."""
    bounds = np.array([0, len(values)]) if bounds is None else bounds
    bits = np.add(values, 0.0, dtype=np.float64, order="C").view(np.int64)  # -0 is 0
    table, codes = np.empty(2 * np.diff(bounds).max(), np.int32), np.empty(len(bits), np.int32)
    number_rows(bits, bounds, table, codes)
    return codes
