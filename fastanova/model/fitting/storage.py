"""Arrays that a batch holds for all its responses alike, or for only some of them."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastanova.kernels.simd.arrays import Floats, Ints, Slots


def pick(values: NDArray[Any], index: Any) -> NDArray[Any]:
    """Select responses from the last axis, unless it has one entry for all, or none."""
    return values if values.shape[-1] <= 1 else np.ascontiguousarray(values[..., index])


@dataclass(frozen=True)
class ForSome:
    """Entries that only some responses have. Response j has entry ``slots[j]``, or none if -1.

    ``slots`` is empty if no response has one. Packed triangles lie side by side, for kernels that
    give each a lane: entry k is then ``entries[k // w, :, k % w]``, where w is the last axis.
    """

    entries: Floats
    slots: Slots = field(default_factory=lambda: np.zeros(0, dtype=np.int32))

    @property
    def holders(self) -> Ints:
        """The responses that have an entry."""
        return np.flatnonzero(self.slots >= 0)

    @property
    def capacity(self) -> int:
        return self.entries[:, :1].size if self.entries.ndim == 3 else len(self.entries)

    def take(self, index: Ints) -> "ForSome":
        return ForSome(self.entries, self.slots[index]) if self.slots.size else self

    @staticmethod
    def join(parts: Sequence["ForSome"], counts: Sequence[int]) -> "ForSome":
        """``counts`` are the parts' numbers of responses."""
        entries = [part.entries for part in parts if part.entries.size] or [parts[0].entries]
        slots = joined_slots([x.slots for x in parts], [x.capacity for x in parts], counts, -1)
        return ForSome(np.concatenate(entries), slots)


NO_TRIANGLES, NO_ROWS = ForSome(np.zeros((0, 0, 0))), ForSome(np.zeros((0, 0)))


def joined_slots(
    maps: Sequence[Slots], sizes: Sequence[int], counts: Sequence[int], default: int
) -> Slots:
    """Concatenate slot maps, offset to index the concatenation of arrays of these ``sizes``.

    The ``default`` slot is not offset. An empty map gives it to all its ``counts`` responses.
    """
    if not any(slots.size for slots in maps):
        return maps[0]
    joined = [
        np.where(slots == default, default, slots + offset)
        if slots.size
        else np.full(count, default)
        for slots, offset, count in zip(
            maps, itertools.accumulate(sizes, initial=0), counts, strict=False
        )
    ]
    return np.concatenate(joined, dtype=np.int32)
