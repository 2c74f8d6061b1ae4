"""Matrices that are read a slab of columns at a time: HDF5, Zarr, Dask, and others like them."""

import mmap
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastanova.kernels.simd.views import READABLE
from fastanova.runtime import executors, settings

_SLABS_IN_MEMORY = 8
_MOST_SLAB_BYTES = 1 << 26


def _is_dask(array: Any) -> bool:
    return "dask.array" in sys.modules and isinstance(array, sys.modules["dask.array"].Array)


def is_mapped(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


def is_sliceable(values: Any) -> bool:
    """Whether ``values`` is a numeric matrix to be read in slabs, not in place or all at once."""
    dtype = getattr(values, "dtype", None)
    if not isinstance(dtype, np.dtype) or dtype.kind not in "fiub" or hasattr(values, "toarray"):
        return False
    in_memory = isinstance(values, np.ndarray) and (dtype in READABLE or not is_mapped(values))
    return len(getattr(values, "shape", ())) == 2 and not in_memory


def _readable(block: Any) -> NDArray[Any]:
    if np.ma.is_masked(block):
        return np.ma.filled(block.astype(np.float64), np.nan)
    block = np.asarray(block)
    return block if block.dtype in READABLE else block.astype(np.float64)


def slab_width(rows: int) -> int:
    return max(
        1, min(settings.current().memory // _SLABS_IN_MEMORY, _MOST_SLAB_BYTES) // (8 * rows)
    )


class Slabs:
    """A matrix that is read only when indexed. Rows and columns are indexed independently."""

    ndim = 2

    def __init__(self, source: Any, like: Any = None) -> None:
        """Wrap ``source``. If it is None, keep only the shape and dtype of ``like``."""
        described = source if like is None else like
        if np.isnan(described.shape).any():
            raise ValueError(
                "the array's shape is unknown; call .compute_chunk_sizes() on it first"
            )
        self.source, self.dtype = source, described.dtype
        self.shape: tuple[int, int] = int(described.shape[0]), int(described.shape[1])
        self.size = self.shape[0] * self.shape[1]

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        return self[:, :]

    def _read(self, rows: slice, columns: slice) -> NDArray[Any]:
        if self.source is None:
            raise ValueError(
                "this needs the rows, and a fit of a matrix on disk is pickled without them. "
                "Fit again, or select some responses before pickling, as in fit[:1000]."
            )
        if tuple(self.source.shape) != self.shape:
            raise RuntimeError(
                f"the matrix had shape {self.shape} when it was fitted, and now has "
                f"{self.source.shape}. Fit again."
            )
        block = self.source[rows, columns]
        return _readable(block.compute(scheduler=executors.chosen()) if _is_dask(block) else block)

    def __getitem__(self, key: tuple[Any, Any]) -> NDArray[Any]:
        rows, columns = key
        if isinstance(rows, slice) and isinstance(columns, slice):
            return self._read(rows, columns)
        span = rows
        if not isinstance(rows, slice):
            span, rows = slice(int(rows.min()), int(rows.max()) + 1), rows - rows.min()
        else:
            rows = slice(None)
        wanted = (
            np.arange(*columns.indices(self.shape[1]))
            if isinstance(columns, slice)
            else np.asarray(columns)
        )
        order = np.argsort(wanted, kind="stable")
        slabs = wanted[order] // slab_width(len(range(*span.indices(len(self)))))
        parts = []
        for run in np.split(wanted[order], np.flatnonzero(np.diff(slabs)) + 1):
            first, last = (int(run[0]), int(run[-1]) + 1) if run.size else (0, 0)
            parts.append(self._read(span, slice(first, last))[rows][:, run - first])
        return np.hstack(parts)[:, np.argsort(order)]


def _on_chunk(job: Any, first: int, *blocks: Any) -> Any:
    return executors.run_piece(job, (first, *(x if x is None else _readable(x) for x in blocks)))


def _where_chunks_live(job: Any, matrices: Sequence[Any], start: int, stop: int) -> Any:
    import dask
    import dask.array

    lead = matrices[0].source[:, start:stop]
    lead = lead.rechunk({0: -1, 1: "auto"}) if len(lead.chunks[0]) > 1 else lead
    parts = [lead.to_delayed().ravel()]
    for other in matrices[1:]:
        whole = getattr(other, "source", other)
        aligned = (
            None if other is None else dask.array.asarray(whole)[:, start:stop].rechunk(lead.chunks)
        )
        parts.append([None] * len(parts[0]) if aligned is None else aligned.to_delayed().ravel())
    firsts, held = start + np.cumsum([0, *lead.chunks[1]]), dask.delayed(job, traverse=False)
    tasks = [
        dask.delayed(_on_chunk)(held, int(first), *blocks)
        for first, width, *blocks in zip(firsts, lead.chunks[1], *parts, strict=False)
        if width
    ]
    return dask.compute(*tasks, scheduler=executors.chosen())


def map_slabs[Result](
    function: Callable[..., Result],
    shared: Any,
    matrices: Sequence[Any],
    tile: int,
    span: tuple[int, int] | None = None,
) -> Iterator[Result]:
    """Yield ``function(shared, first column, *blocks)`` for each slab of whole tiles, in order.

    All the matrices, of which any but the first may be None, have their columns on axis 1.
    """
    lead = matrices[0]
    start, stop = span or (0, lead.shape[1])
    if isinstance(lead, Slabs) and _is_dask(lead.source):
        return iter(_where_chunks_live((function, shared), matrices, start, stop))
    in_place = executors.chosen() is None and not any(isinstance(x, Slabs) for x in matrices)
    most = None if in_place else slab_width(len(lead))
    bounds = executors.piece_bounds(stop - start, tile, most)
    pieces = (
        (start + a, *(x if x is None else x[:, start + a : start + b] for x in matrices))
        for a, b in bounds
    )
    return executors.spread(function, shared, pieces, len(bounds))
