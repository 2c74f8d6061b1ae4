"""Split a fit's responses into parts that share rows and a design, as resampling needs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastanova.design.data.sample import Sample
from fastanova.kernels.rows import orthonormal_fits
from fastanova.kernels.rows.orthonormal_fits import Fitted
from fastanova.kernels.simd.arrays import Flags, Floats, Ints
from fastanova.model.fitting.factoring import Factored
from fastanova.model.fitting.rows import Rows
from fastanova.runtime.tiles import by_cost, map_ranges, map_tiles

_BLOCK_CELLS = 1 << 21


def _columns(source: NDArray[Any], columns: Ints) -> NDArray[Any]:
    """``source[:, columns]``, each column contiguous. Threads share the wait for memory."""
    if not (isinstance(source, np.ndarray) and columns.size):
        return source[:, columns]
    if source.flags.f_contiguous and (np.diff(columns) == 1).all():
        return source[:, columns[0] : columns[-1] + 1]
    out = np.empty((columns.size, len(source)), source.dtype)

    def copy(start: int, stop: int) -> None:
        out[start:stop] = source.T[columns[start:stop]]

    map_ranges(copy, by_cost(columns.size, 3.0 * len(source)))
    return out.T


@dataclass(frozen=True)
class Part:
    """Responses that share a design: the ``columns`` of ``y`` on ``rows``.

    ``positions`` are their places in the fit, and ``counts`` their numbers of observed rows. ``x``,
    ``weights`` and ``input_rows`` align with ``rows``. A response that lacks some rows, or has cell
    weights, needs its ``own`` basis. Parts of different ``segment`` share no row.
    """

    y: NDArray[Any]
    cell_weights: NDArray[Any] | None
    intercept: bool
    segment: int
    rows: Ints
    x: Floats
    weights: Floats
    input_rows: Ints
    positions: Ints
    columns: Ints
    counts: Ints

    @property
    def width(self) -> int:
        return self.x.shape[1] + self.intercept

    @property
    def own(self) -> Flags:
        return (self.counts < self.rows.size) | (self.cell_weights is not None)

    @property
    def equally_weighted(self) -> bool:
        return self.cell_weights is None and self.weights.min() == self.weights.max()

    def with_rows(self, index: NDArray[Any]) -> "Part":
        names = "rows", "x", "weights", "input_rows"
        return replace(self, **{name: getattr(self, name)[index] for name in names})

    def with_responses(self, index: Any) -> "Part":
        names = "positions", "columns", "counts"
        return replace(self, **{name: getattr(self, name)[index] for name in names})

    def cells(self, source: NDArray[Any], members: Any) -> NDArray[Any]:
        """``y`` or the cell weights, for some of the responses. It may be a view."""
        columns = self.columns[members]
        if 2 * self.rows.size < len(source) and isinstance(source, np.ndarray):
            return source[np.ix_(self.rows, columns)]
        block = _columns(source, columns)
        in_order = self.rows.size == len(source) and (np.diff(self.rows) > 0).all()
        return block if in_order else block[self.rows]

    def alone(self, members: Any) -> "Part":
        """Return a part with a copy of only these responses' data, to send to a worker."""
        weights = None if self.cell_weights is None else self.cells(self.cell_weights, members)
        chosen = self.with_responses(members)
        rows, columns = np.arange(self.rows.size), np.arange(chosen.columns.size)
        return replace(
            chosen, y=self.cells(self.y, members), cell_weights=weights, rows=rows, columns=columns
        )

    def sample(self, members: Any) -> Sample:
        return Sample(
            "shared",
            self.x[:, None],
            self.cells(self.y, members),
            self.intercept,
            self.weights,
            None if self.cell_weights is None else self.cells(self.cell_weights, members),
            True,
            np.array([0, self.rows.size]),
            self.rows.size,
        )

    @cached_property
    def design(self) -> Factored:
        return Factored(self.sample(slice(0, 0)).pooled())

    @cached_property
    def block_size(self) -> int:
        """How many responses `fitted` should be asked for at once."""
        cells = self.rows.size * (1 + (self.width + 5) * self.own.mean())
        return max(1, int(_BLOCK_CELLS / cells))

    def fitted(self, members: Any) -> Fitted:
        sample, own = self.sample(members), self.own[members]
        factor, n = self.design.factor, self.design.n
        (rows, count), p, problems = sample.y.shape, self.width, sample.problems()
        out = orthonormal_fits.new_fitted(np.cumsum(own) * own, rows, p)
        self.design.save_basis(rows, out.bases)
        map_tiles(
            lambda start, stop, work: orthonormal_fits.fill_fitted(
                problems, factor, n, start, stop, work, out
            ),
            by_cost(count, 300 + rows * (2 + p * (0.5 + 0.3 * p * own.mean()))),
            lambda: orthonormal_fits.new_work(rows, p),
        )
        return out


def parts_of(source: Rows) -> Iterator[Part]:
    """One part for a shared design, else one for each group or replicate."""
    sample, sources = source.sample, source.verified()
    segments, columns = np.divmod(sources, sample.y.shape[1])
    keys = columns if sample.layout == "stacked" else segments
    order = np.argsort(keys, kind="stable")
    counts = np.broadcast_to(source.stats.n, sources.size)
    weights = np.broadcast_to(sample.row_weights, len(sample.y))
    for positions in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        if not positions.size:
            return
        segment, column = int(segments[positions[0]]), columns[positions[0]]
        first, last = sample.bounds[segment : segment + 2]
        x = sample.x[first:last, column if sample.layout == "stacked" else 0]
        used = np.flatnonzero(weights[first:last] > 0)
        rows = first + used
        yield Part(
            sample.y,
            sample.cell_weights,
            sample.intercept,
            segment,
            rows,
            x[used].astype(np.float64, copy=False),
            weights[rows],
            rows if sample.order is None else sample.order[rows].astype(np.int64),
            positions,
            columns[positions],
            counts[positions].astype(np.int64),
        )
