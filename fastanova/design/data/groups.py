"""Sort the rows of a long table into groups."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanova.design.data.columns import Categories, factorised
from fastanova.kernels.fit.grouping import count_codes, place_rows, take_rows
from fastanova.kernels.simd.arrays import Floats, Ints, Slots
from fastanova.kernels.simd.views import view_of
from fastanova.runtime.messages import Hint, Message
from fastanova.runtime.tiles import Tiling, map_ranges, tile_size


class Groups(NamedTuple):
    """Group g has the key ``labels[g]`` and the rows ``order[bounds[g]:bounds[g + 1]]``."""

    labels: NDArray[Any]
    bounds: Ints
    order: Slots


def _crossed(first: Categories, second: Categories) -> Categories:
    """Cross two factors, keeping the pairs that occur. ``first`` must have tuples as levels."""
    size = len(second.levels)
    missing = (first.codes < 0) | (second.codes < 0)
    pairs = factorised(np.where(missing, -1, first.codes.astype(np.int64) * size + second.codes))
    skipped = int(missing.any())
    left, right = np.divmod(pairs.levels[skipped:], size)
    keys = ((*a, b) for a, b in zip(first.levels[left], second.levels[right].tolist(), strict=True))
    return Categories(pairs.codes - np.int32(skipped), np.fromiter(keys, dtype=object))


def crossed(keys: Sequence[Categories]) -> Categories:
    """One factor of the combinations that occur, whose levels are tuples if there are several."""
    key = keys[0]
    if len(keys) > 1:
        key = Categories(key.codes, np.fromiter(zip(key.levels.tolist()), dtype=object))
        for other in keys[1:]:
            key = _crossed(key, other)
    return key


def sort_into_groups(keys: Sequence[Categories]) -> Groups:
    """Sort rows by their keys. Rows with a missing key belong to no group."""
    key = crossed(keys)
    counts = np.zeros(len(key.levels), dtype=np.int64)
    count_codes(key.codes, counts)
    ends = np.cumsum(counts)
    if not ends.size or ends[-1] == 0:
        raise ValueError(Message("no row is left to fit: each has a missing value in ", Hint.BY))
    order = np.empty(ends[-1], dtype=np.int32)
    place_rows(key.codes, ends - counts, order)
    return Groups(key.levels[counts > 0], np.concatenate([[0], ends[counts > 0]]), order)


def room_for(groups: Groups, columns: int) -> Floats:
    """Zeros for sorted columns, with room after them for a kernel to read a whole group."""
    return np.zeros((columns, groups.order.size + int(np.diff(groups.bounds).max())))


def sorted_columns(groups: Groups, columns: Sequence[NDArray[Any]], out: Sequence[Floats]) -> None:
    rows, size = groups.order.size, tile_size(2.0)
    tiles = -(-rows // size)

    def take(start: int, stop: int) -> None:
        for task in range(start, stop):
            column, tile = divmod(task, tiles)
            part = slice(tile * size, min((tile + 1) * size, rows))
            take_rows(view_of(columns[column]), groups.order[part], out[column][part])

    map_ranges(take, Tiling(len(columns) * tiles, max(1, size // rows)))
