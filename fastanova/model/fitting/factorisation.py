"""Each response's triangular factor R, where X = QR on its own rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastanova.kernels.linalg.factorise import Factors
from fastanova.kernels.simd.arrays import Flags, Floats, Ints, Slots
from fastanova.model.fitting.factoring import new_factors
from fastanova.model.fitting.storage import NO_TRIANGLES, ForSome, joined_slots


@dataclass(frozen=True)
class Factorisation:
    """The triangular factors of a batch. Factor 0 is the shared design's. A response's R is:

    - factor 0 itself;
    - factor 0 times the transpose of its float64 triangle in ``updates``;
    - a double-double factor of its own, number ``factor_of[j]``. That map is empty if all use 0.

    ``estimable`` marks the columns that the batch as a whole keeps. In a robust fit, ``lone``
    has each factor's projector onto its rows of leverage 1, whose variance no residual shows.
    """

    factors: Factors
    estimable: Flags
    factor_of: Slots = field(default_factory=lambda: np.zeros(0, dtype=np.int32))
    updates: ForSome = NO_TRIANGLES
    lone: Floats = field(default_factory=lambda: np.zeros((0, 0, 0)))

    @staticmethod
    def of_triangles(triangles: Floats, kept: Flags, own: Flags) -> "Factorisation":
        """Build from each R' as a packed (entries, m) triangle, for designs with an intercept.

        ``kept`` is (p, m). The responses marked in ``own`` get a factor, and the rest an update.
        """
        (p, count), index = kept.shape, np.flatnonzero(own)
        factors = new_factors(1 + index.size, p)
        factors.upper[0, :, :, 0] = np.vstack([np.eye(p), np.eye(1, p)])
        factors.upper[(slice(1, None), *np.tril_indices(p), 0)] = triangles[:, index].T
        factors.upper[1:, p, 0, 0] = triangles[0, index]
        factors.kept[:] = True
        factors.kept[1:, :p] = kept[:, index].T
        factor_of = (np.cumsum(own) * own).astype(np.int32)[: count * bool(index.size)]
        updates = ForSome(triangles[None], np.where(own, -1, np.arange(count)).astype(np.int32))
        return Factorisation(factors, np.count_nonzero(kept, axis=1) > 0, factor_of, updates)

    @property
    def has_own(self) -> bool:
        """Whether some response may have a factor of its own, and so another rank."""
        return self.factor_of.size > 0

    @property
    def all_of_full_rank(self) -> bool:
        return bool(self.factors.kept[:, :-1].all())

    @property
    def any_spans_a_constant(self) -> bool:
        return bool(self.factors.kept[:, -1].any())

    @cached_property
    def kept(self) -> Flags:
        """(p + 1, m or 1): the columns that add rank, then whether they span a constant."""
        return self.factors.kept[self.factor_of if self.has_own else slice(1)].T

    def per_response(self, values: NDArray[Any]) -> NDArray[Any]:
        """Spread a last axis of factors over the responses, or keep one entry if they agree."""
        if not self.has_own or (values == values[..., :1]).all():
            return values[..., :1]
        return values[..., self.factor_of]

    def where_own(self, own: NDArray[Any], shared: NDArray[Any]) -> NDArray[Any]:
        return np.where(self.factor_of > 0, own, shared) if self.has_own else shared

    def shared_columns(self, count: int) -> Floats:
        """The last columns of factor 0, each as a row."""
        return self.factors.upper[0, -1 - count : -1, :, 0]

    def last_pivot(self) -> Floats:
        """The last column's norm after the others, for responses without their own factor."""
        pivot, (entries, slots) = (
            self.shared_columns(1)[:, -1],
            (self.updates.entries, self.updates.slots),
        )
        if not slots.size:
            return pivot
        block, lane = np.divmod(slots, entries.shape[2])
        return pivot * np.where(slots < 0, 1.0, entries[block, -1, lane])

    def log_determinant(self) -> Floats:
        """The logarithm of the product of each response's pivots."""
        p, (entries, slots) = self.estimable.size, (self.updates.entries, self.updates.slots)
        pivots = np.where(
            self.factors.kept[:, :p], np.diagonal(self.factors.upper[:, :p, :, 0], 0, 1, 2), 1.0
        )
        total = np.log(pivots).sum(axis=1)[self.factor_of if self.has_own else slice(1)]
        if not slots.size:
            return total
        block, lane = np.divmod(np.maximum(slots, 0), entries.shape[2])
        diagonal = entries[block[:, None], np.cumsum(np.arange(1, p + 1)) - 1, lane[:, None]]
        updated = (slots >= 0) & (self.factor_of == 0 if self.has_own else True)
        return total + np.log(
            np.where(updated[:, None] & self.factors.kept[0, :p], diagonal, 1.0)
        ).sum(axis=1)

    def take(self, index: Ints) -> "Factorisation":
        if not (self.has_own or self.updates.slots.size):
            return self
        factor_of = self.factor_of[index] if self.has_own else self.factor_of
        return replace(self, factor_of=factor_of, updates=self.updates.take(index))

    @staticmethod
    def join(parts: Sequence["Factorisation"], counts: Sequence[int]) -> "Factorisation":
        """Concatenate parts that have the same factor 0 and ``counts`` responses each."""

        def one_shared(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
            return np.concatenate([arrays[0][:1], *(array[1:] for array in arrays)])

        sizes, p = [len(part.factors.kept) - 1 for part in parts], parts[0].estimable.size
        lone = parts[0].lone
        if any(part.lone.size for part in parts):
            zeros = (np.zeros((1 + size, p, p)) for size in sizes)
            lone = one_shared(
                [x.lone if x.lone.size else z for x, z in zip(parts, zeros, strict=True)]
            )
        return Factorisation(
            Factors(*map(one_shared, zip(*(part.factors for part in parts), strict=True))),
            parts[0].estimable,
            joined_slots([part.factor_of for part in parts], sizes, counts, 0),
            ForSome.join([part.updates for part in parts], counts),
            lone,
        )
