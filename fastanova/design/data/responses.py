"""Check responses and weights against the rows, and find the rows that no response uses."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanova.design.data.matrices import as_matrix
from fastanova.kernels.simd.arrays import Flags, Floats

_SCAN_CELLS = 1 << 18
MOST_ROWS = 2**31 - 1


class Responses(NamedTuple):
    """The responses: ``values`` is (rows, responses), and ``names`` is None if they have none."""

    values: NDArray[Any]
    names: NDArray[Any] | None
    single: bool
    row_index: Any = None


class Weights(NamedTuple):
    by_row: Floats | None = None
    by_cell: NDArray[Any] | None = None

    @property
    def given(self) -> bool:
        return self.by_row is not None or self.by_cell is not None


def read_responses(y: Any, rows: int | None, what: str = "y") -> Responses:
    values, names = as_matrix(y, what)
    if values.ndim not in (1, 2):
        raise ValueError(
            f"{what} must be (rows,) or (rows, responses), but has shape {values.shape}"
        )
    if rows is not None and len(values) != rows:
        hint = (
            f" Observations run along axis 0: pass {what}.T." if values.shape[1:] == (rows,) else ""
        )
        raise ValueError(f"{what} has {len(values)} rows, but the predictors have {rows}.{hint}")
    if values.size == 0 or max(values.shape) > MOST_ROWS:
        raise ValueError(
            f"{what} has shape {values.shape}; each axis must have 1 to {MOST_ROWS:,} entries"
        )
    if values.ndim == 2:
        return Responses(values, names, single=False)
    return Responses(
        values[:, None], np.array(["y"], dtype=object) if names is None else names, True
    )


def refuse_weights() -> ValueError:
    return ValueError("weights must be finite and not negative; a weight of 0 or NaN drops its row")


def read_weights(values: NDArray[Any], shape: tuple[int, ...]) -> Weights:
    """Check weights for responses of this shape. Kernels check cell weights as they read them."""
    if values.shape == shape and shape[1] > 1 and getattr(values, "strides", (0, 1))[1] != 0:
        return Weights(by_cell=values)
    if values.shape not in (shape, shape[:1], (shape[0], 1)):
        raise ValueError(
            f"weights must have one value a row or a cell of y, but have shape {values.shape}"
        )
    by_row = np.array(values if values.ndim == 1 else values[:, :1], dtype=np.float64).ravel()
    if (by_row < 0).any() or np.isinf(by_row).any():
        raise refuse_weights()
    return Weights(by_row=by_row)


def observed_rows(y: NDArray[Any], weights: Weights, candidates: Flags) -> Flags:
    """The candidate rows that at least one response has, found without reading all of y."""

    def unseen(rows: Any, columns: slice) -> Flags:
        missing: Flags = np.isnan(y[rows, columns])
        if weights.by_cell is not None:
            cells = weights.by_cell[rows, columns]
            missing |= (cells == 0) | np.isnan(cells)
        return np.asarray(missing.all(axis=1))

    used = candidates if weights.by_row is None else candidates & (weights.by_row > 0)
    doubtful = np.flatnonzero(used & unseen(slice(None), slice(0, 1)))
    start = 1
    while doubtful.size and start < y.shape[1]:
        stop = start + max(1, min(4 * start, _SCAN_CELLS // doubtful.size))
        doubtful, start = doubtful[unseen(doubtful, slice(start, stop))], stop
    if doubtful.size:
        used = used.copy()
        used[doubtful] = False
    if not used.any():
        raise ValueError("no row is left to fit: each has a missing value or a weight of 0")
    return used


def row_weights(weights: Weights, used: Flags) -> Floats:
    if weights.by_row is not None:
        return np.where(used, weights.by_row, 0.0)
    return np.ones(1) if used.all() else used.astype(np.float64)
