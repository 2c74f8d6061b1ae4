"""The rows that a fit reads, arranged for the kernels."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanova.design.data.random_terms import RandomEffects
from fastanova.kernels.simd.arrays import Floats, Ints, Slots
from fastanova.kernels.simd.views import Problems, view_of
from fastanova.runtime.slabs import Slabs, is_mapped


class Grouping(NamedTuple):
    """Clusters, or an absorbed factor: its name, and each row's code."""

    name: str
    codes: Slots


class Unswept(NamedTuple):
    """A sample before its absorbed factors were swept out, with its responses' means and
    checksums."""

    sample: "Sample"
    means: Floats
    checksums: NDArray[np.uint32]


@dataclass(frozen=True)
class Sample:
    """The responses, design and weights of a fit.

    ``y`` is (rows, m), and ``x`` is (rows, 1 or m, columns) without the intercept.
    ``row_weights`` are 0 for rows that no response uses, and may be a single value for all rows.
    ``cell_weights``, if any, are shaped like ``y``. ``order`` sorts the input's rows by group, and
    group g is then ``bounds[g]:bounds[g + 1]``. ``codes`` has each factor's level in each row.
    ``index`` and ``column_labels`` are the input's, if it had any. ``sources`` are the numeric
    columns that the design uses only transformed or in interactions.
    ``kinship`` is on the rows of some weight.
    ``y``, cell weights and stacked designs are the caller's own arrays; the rest are copies.
    """

    layout: Literal["shared", "stacked", "grouped"]
    x: NDArray[Any]
    y: NDArray[Any]
    intercept: bool
    row_weights: Floats
    cell_weights: NDArray[Any] | None
    weighted: bool
    bounds: Ints
    input_rows: int
    order: Slots | None = None
    codes: dict[str, Slots] = field(default_factory=dict)
    index: Any = None
    sources: dict[str, Floats] = field(default_factory=dict)
    column_labels: Any = None
    clusters: Grouping | None = None
    absorbed: tuple[Grouping, ...] = ()
    unswept: Unswept | None = None
    random: tuple[RandomEffects, ...] = ()
    kinship: Floats | None = None

    @property
    def count(self) -> int:
        return (self.bounds.size - 1) * self.y.shape[1]

    @property
    def width(self) -> int:
        return self.x.shape[2] + self.intercept

    @property
    def most_rows(self) -> int:
        return int(self.bounds[1] if self.bounds.size == 2 else np.diff(self.bounds).max())

    @property
    def typical_rows(self) -> float:
        return int(self.bounds[-1]) / (self.bounds.size - 1)

    @property
    def in_memory(self) -> bool:
        """Whether kernels can read it. If not, ``y`` or the cell weights are ``Slabs``."""
        return not (isinstance(self.y, Slabs) or isinstance(self.cell_weights, Slabs))

    def columns(self, index: Any) -> "Sample":
        """Some of the responses of a shared design, in memory."""
        weights = None if self.cell_weights is None else self.cell_weights[:, index]
        return replace(self, y=self.y[:, index], cell_weights=weights)

    def portable(self, chosen: Ints | None) -> tuple["Sample", Ints | None]:
        """What to pickle for the ``chosen`` problems, and their positions in that.

        A selection takes only its own responses, and a whole matrix on disk stays behind.
        """
        if self.layout != "shared" or self.unswept:
            return self, chosen
        y, weights = self.y, self.cell_weights
        if chosen is not None and not (isinstance(y, Slabs) and y.source is None):
            return self.columns(chosen), None
        if not self.in_memory or (is_mapped(y) and y.shape[1] > 1):
            left: list[Any] = [None if x is None else Slabs(None, x) for x in (y, weights)]
            return replace(self, y=left[0], cell_weights=left[1]), chosen
        return self, chosen

    def problems(self) -> Problems:
        weights = self.row_weights if self.cell_weights is None else self.cell_weights
        return self._problems(self.y, weights, self.bounds)

    def pooled(self) -> Problems:
        """The design on all the rows that any response uses."""
        return self._problems(self.x, self.row_weights, self.bounds[:: self.bounds.size - 1].copy())

    def _problems(self, y: NDArray[Any], weights: NDArray[Any], bounds: Ints) -> Problems:
        views = view_of(self.x), view_of(y), view_of(weights)
        return Problems(*views, bounds, self.y.shape[1], self.width, int(self.intercept))

    def borrowed(self) -> list[NDArray[Any]]:
        """The arrays that still belong to the caller, and so are checksummed; each like ``y``."""
        if self.layout == "grouped":
            return []
        designs = list(np.moveaxis(self.x, 2, 0)) if self.layout == "stacked" else []
        return [self.y, *designs, *([] if self.cell_weights is None else [self.cell_weights])]

    def rows_of(self, sources: Ints) -> tuple[Ints, Ints]:
        """The first row of each of these problems, and its number of rows."""
        segments = sources // self.y.shape[1]
        return self.bounds[segments], self.bounds[segments + 1] - self.bounds[segments]
