"""Go back to a fit's original rows, after checking by checksum that they have not changed."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastanova.design.data.columns import Categories
from fastanova.design.data.sample import Sample
from fastanova.design.formula.terms import Variable
from fastanova.kernels.rows import observed as kernels
from fastanova.kernels.simd.arrays import Flags, Floats, Ints, scratch
from fastanova.kernels.simd.lanes import LANES
from fastanova.kernels.simd.views import view_of
from fastanova.model.fitting.stats import Stats
from fastanova.runtime.memory import require_memory
from fastanova.runtime.slabs import slab_width
from fastanova.runtime.tiles import by_cost, map_ranges, map_tiles

_PANEL_ROWS = 128
_REMEDY = "Select some responses first, as in fit[:1000]."


def checksums(sample: Sample, sources: Ints) -> NDArray[np.uint32]:
    totals = np.zeros(sources.size, dtype=np.uint32)
    views, rows = [view_of(array) for array in sample.borrowed()], len(sample.y)

    def add(start: int, stop: int, work: tuple[Ints, Floats]) -> None:
        for view in views:
            kernels.add_checksums(view, rows, sources[start:stop], *work, totals[start:stop])

    map_tiles(
        add,
        by_cost(sources.size if views else 0, 0.5 * rows * max(len(views), 1), LANES),
        lambda: (scratch(LANES, dtype=np.int64), scratch(_PANEL_ROWS, LANES)),
    )
    return totals


def require_equal_checksums(found: NDArray[np.uint32], expected: NDArray[np.uint32]) -> None:
    if (found != expected).any():
        raise RuntimeError(
            "the data has been overwritten since it was fitted, and this needs its rows. "
            "Fit again, or fit a copy of an array that you mean to reuse."
        )


@dataclass(frozen=True)
class Rows:
    """The data behind some fits: fit j is the sample's problem ``chosen[j]``, or j.

    ``trusted`` data is the package's own copy, which nobody can have overwritten. ``basis`` caches
    the design's basis, in a list so that selections share it.
    """

    sample: Sample
    stats: Stats
    chosen: Ints | None = None
    trusted: bool = False
    basis: list[Floats] = field(default_factory=list)

    @property
    def sources(self) -> Ints:
        return np.arange(self.stats.count) if self.chosen is None else self.chosen

    @property
    def complete(self) -> Flags:
        """Whether each response has all the rows of a shared design, and their weights."""
        sample, count = self.sample, self.stats.count
        if sample.layout != "shared" or sample.cell_weights is not None:
            return np.zeros(count, dtype=np.bool_)
        weights = sample.row_weights
        rows = len(sample.y) if weights.size == 1 else np.count_nonzero(weights)
        return np.full(count, self.stats.n == rows)

    def take(self, index: Ints) -> "Rows":
        chosen = index if self.chosen is None else self.chosen[index]
        return Rows(self.sample, self.stats.take(index), chosen, self.trusted, self.basis)

    def unswept(self) -> "Rows":
        """The rows as they were given. Of an absorbed fit's, only the data and means are of use."""
        if (before := self.sample.unswept) is None:
            return self
        sources = self.sources
        stats = replace(self.stats, mean=before.means[sources], checksum=before.checksums[sources])
        return Rows(before.sample, stats, self.chosen)

    def loaded(self) -> "Rows":
        """Return these rows with the responses read into memory."""
        if self.sample.in_memory:
            return self
        cells = len(self.sample.y) * self.stats.count
        require_memory(16 * cells, f"{cells:,} values", _REMEDY)
        index = slice(None) if self.chosen is None else self.chosen
        return Rows(self.sample.columns(index), self.stats, None, self.trusted, self.basis)

    def in_slabs(self) -> Iterator["Rows"]:
        """Yield these rows in memory, a slab of responses at a time."""
        count = self.stats.count
        if self.sample.in_memory or not count:
            yield self.loaded()
            return
        for index in np.array_split(np.arange(count), -(-count // slab_width(len(self.sample.y)))):
            yield self.take(index).loaded()

    def __reduce__(self) -> tuple[Any, ...]:
        sample, chosen = self.sample.portable(self.chosen)
        return Rows, (sample, self.stats, chosen, self.trusted)

    def require_unchanged(self, found: NDArray[np.uint32]) -> None:
        require_equal_checksums(found, self.stats.checksum)

    def verified(self) -> Ints:
        """Return ``sources``, after checking that their data has not changed."""
        sources = self.sources
        if not self.trusted and self.sample.borrowed():
            for part in self.in_slabs():
                part.require_unchanged(checksums(part.sample, part.sources))
        return sources

    def offsets(self, sources: Ints) -> Ints:
        if self.sample.bounds.size == 2:
            offsets = np.arange(sources.size + 1) * self.sample.most_rows
        else:
            offsets = np.append(0, np.cumsum(self.sample.rows_of(sources)[1]))
        require_memory(8 * offsets[-1], f"{offsets[-1]:,} values", _REMEDY)
        return offsets

    def weights(self) -> Floats:
        """Each row's weight, or 0 if it is unused, concatenated over the fits."""
        if not self.sample.in_memory:
            return self.loaded().weights()
        sources = self.verified()
        offsets = self.offsets(sources)
        out = np.empty(offsets[-1])
        kernels.fill_weights(self.sample.problems(), sources, offsets, out)
        return out

    def cells(self) -> tuple[Ints, Ints]:
        """Each value's row and column in the sample's ``y``, in the order of `weights`."""
        first, counts = self.sample.rows_of(self.sources)
        rows = np.arange(counts.sum()) + np.repeat(first - (np.cumsum(counts) - counts), counts)
        return rows, np.repeat(self.sources % self.sample.y.shape[1], counts)

    def values(self) -> NDArray[Any]:
        """The response values, in the order of `weights`."""
        rows = self.loaded()
        rows.verified()
        return rows.sample.y[rows.cells()]

    def input_rows(self) -> Ints:
        """Each row's position in the input, in the order of `weights`."""
        places = self.cells()[0]
        return places if self.sample.order is None else self.sample.order[places].astype(np.int64)

    def arranged(self, values: Floats) -> Floats:
        """Reorder values from `weights` order to the input's: (rows, responses), or (rows,)."""
        sample = self.sample
        if sample.order is None:
            return values.reshape(self.stats.count, sample.input_rows).T
        width, rows = sample.y.shape[1], self.input_rows()
        shown = list(dict.fromkeys((self.sources % width).tolist())) if width > 1 else [0]
        place = np.zeros(width, dtype=np.int64)
        place[shown] = np.arange(len(shown))
        kept, rows = (
            (range(sample.input_rows), rows)
            if self.chosen is None
            else np.unique(rows, return_inverse=True)
        )
        out = np.full((len(kept), len(shown)), np.nan)
        out[rows, place[self.cells()[1]]] = values
        return out[:, 0] if width == 1 else out

    def sum_log_weights(self) -> Floats:
        sample, count = self.sample, self.stats.count
        if sample.unswept:
            return self.unswept().sum_log_weights()
        if not sample.weighted:
            return np.zeros(1)
        by_row = sample.row_weights[sample.row_weights > 0]
        if (
            sample.layout == "shared"
            and sample.cell_weights is None
            and (self.stats.n == by_row.size).all()
        ):
            return np.array([np.log(by_row).sum()])
        if not sample.in_memory:
            parts = (np.broadcast_to(x.sum_log_weights(), x.stats.count) for x in self.in_slabs())
            return np.concatenate(list(parts))
        sums = np.empty(count)

        def add(start: int, stop: int) -> None:
            part = self.take(np.arange(start, stop))
            weights = part.weights()
            np.log(weights, out=weights, where=weights > 0)
            sums[start:stop] = np.add.reduceat(weights, part.offsets(part.sources)[:-1])

        map_ranges(add, by_cost(count, 2 * sample.typical_rows))
        return sums

    def plain_means(self) -> Floats:
        """Each response's mean over the rows that it uses, whatever their weights."""
        if self.sample.unswept:
            return self.unswept().plain_means()
        if not self.sample.weighted:
            return self.stats.mean
        if not self.sample.in_memory:
            return np.concatenate([part.plain_means() for part in self.in_slabs()])
        sources, problems, means = (
            self.verified(),
            self.sample.problems(),
            np.empty(self.stats.count),
        )
        map_ranges(
            lambda a, b: kernels.fill_plain_means(problems, sources[a:b], means[a:b]),
            by_cost(sources.size, self.sample.typical_rows * (3 + self.sample.width)),
        )
        return means

    def levels_present(self, factors: Mapping[str, Categories]) -> Flags:
        """(responses, all the factors' levels): whether the response has rows at the level."""
        if not self.sample.in_memory:
            return np.concatenate([part.levels_present(factors) for part in self.in_slabs()])
        sources, present = self.verified(), []
        for codes, levels, _ in factors.values():
            present.append(marks := np.zeros((sources.size, len(levels)), dtype=np.bool_))
            kernels.mark_levels(self.sample.problems(), sources, codes, marks)
        return np.hstack(present)

    def categories(self, factors: Iterable[Variable]) -> dict[str, Categories]:
        return {x.name: Categories(self.sample.codes[x.name], np.array(x.labels)) for x in factors}

    def by_levels_present(
        self, factors: Mapping[str, Categories]
    ) -> Iterator[tuple[Ints, dict[str, Flags]]]:
        """Group the responses by the levels that they have; yield (responses, level masks)."""
        patterns, which = np.unique(self.levels_present(factors), axis=0, return_inverse=True)
        edges = np.cumsum([len(factor.levels) for factor in factors.values()])[:-1]
        for k, pattern in enumerate(patterns):
            yield (
                np.flatnonzero(which == k),
                dict(zip(factors, np.split(pattern, edges), strict=True)),
            )
