"""The response axis: its labels, selecting from it, and how arrays along it reach users."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastanova.design.arguments import suggestion
from fastanova.design.data.labels import labels_of, places_of
from fastanova.design.data.libraries import is_pandas
from fastanova.kernels.simd.arrays import Ints


@dataclass(frozen=True)
class Axis:
    """``names`` is None where responses go by position. A ``single`` one has no axis."""

    count: int
    names: NDArray[Any] | None
    single: bool

    @cached_property
    def labels(self) -> NDArray[Any]:
        return np.arange(self.count) if self.names is None else self.names

    def public(self, values: NDArray[Any]) -> Any:
        """An array whose last axis has every response, or one entry for all, made read-only.

        Results are cached and shared, so a write to one would corrupt others.
        """
        if self.single:
            values = values[..., 0]
            if values.ndim == 0:
                return values[()]
        elif values.shape[-1] != self.count:
            return np.broadcast_to(values, (*values.shape[:-1], self.count))
        values = values.view()
        values.flags.writeable = False
        return values

    def select(self, key: Any) -> tuple[Ints, "Axis"]:
        """The positions that a position, slice, mask or list picks, and their axis."""
        if self.single:
            raise TypeError("this fit has one response, so there is no response axis to index")
        if isinstance(key, slice):
            index = np.arange(*key.indices(self.count))
        else:
            index = np.asarray(key)
            if index.dtype == np.bool_ and index.shape == (self.count,):
                index = np.flatnonzero(index[self._places_in(labels_of(key))])
            elif index.dtype == np.bool_:
                raise IndexError(f"a mask must have shape ({self.count},), not {index.shape}")
            elif index.ndim > 1 or (index.size and index.dtype.kind not in "iu"):
                raise TypeError("select by position, slice or mask; to select by name use .sel()")
            elif ((index < -self.count) | (index >= self.count)).any():
                raise IndexError(f"position {key} is out of range for {self.count:,} responses")
        positions = index.astype(np.int64).reshape(-1) % max(self.count, 1)
        names = positions.copy() if self.names is None else self.names[positions]
        return positions, Axis(positions.size, names, single=index.ndim == 0)

    def _places_in(self, labels: Any) -> Ints | slice:
        """A mask's labels are the responses', or else their positions, as in a frame of results."""
        if labels is None or (is_pandas(labels, "RangeIndex") and labels.step == 1 > labels.start):
            return slice(None)
        by_name = labels.dtype.kind not in "iu" or set(labels) == set(self.labels.tolist())
        return places_of(self.labels if by_name else range(self.count), "the fit", labels, "a mask")

    def find(self, label: Any) -> int | list[int]:
        """The position of a label, or the positions of a list of them."""
        if isinstance(label, list | np.ndarray) or hasattr(label, "to_list"):
            return [self._position(one) for one in label]
        return self._position(label)

    def only(self, label: Any) -> int:
        """The position of one response, which needs no label if there is no other."""
        if label is None and self.count != 1:
            raise ValueError(f"there are {self.count:,} responses; choose one with response=")
        return 0 if label is None else self._position(label)

    @cached_property
    def _positions(self) -> dict[Any, int]:
        """A label that several responses share has position -1."""
        positions: dict[Any, int] = {}
        for position, label in enumerate(self.labels.tolist()):
            positions[label] = -1 if label in positions else position
        return positions

    def _position(self, label: Any) -> int:
        if self.names is None and isinstance(label, int | np.integer) and 0 <= label < self.count:
            return int(label)
        if label not in self._positions:
            known = [str(name) for name in self.labels[:1000].tolist()]
            raise KeyError(f"there is no response {label!r}. {suggestion(label, known)}")
        if self._positions[label] < 0:
            raise KeyError(f"several responses are named {label!r}; select by position")
        return self._positions[label]
