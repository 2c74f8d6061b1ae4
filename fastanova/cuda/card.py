"""The GPU: its memory, the copies to and from it, and whose turn it is to compute.

A job's threads each take a tile. While one computes on the card, the others copy their tiles on a
second stream, or refit in float64 what the card has left them.
"""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeAlias

import cupy
import cupyx
from cupy.cuda import cublas
from cupyx import jit
from numpy.typing import DTypeLike, NDArray

from fastanova.runtime.tiles import by_cost, map_ranges

OnCard: TypeAlias = Any  # a CuPy array

_THREADS_A_BLOCK, _MOST_BLOCKS = 256, 1 << 20


class Card:
    """The first GPU that CUDA shows. Arrays on it are used only inside ``computing``."""

    def __init__(self) -> None:
        with cupy.cuda.Device(0):
            self._copying = cupy.cuda.Stream(non_blocking=True)
            self._computing = cupy.cuda.Stream(non_blocking=True)
            # CuPy would make a handle for each thread, and ours last only for one step.
            self.blas = cublas.create()
        self._turn = threading.Lock()

    def free_bytes(self) -> int:
        """What can be allocated now, within any limit on CuPy's memory pool."""
        with cupy.cuda.Device(0):
            pool = cupy.get_default_memory_pool()
            free, limit = cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes(), pool.get_limit()
            return int(min(free, limit - pool.used_bytes()) if limit else free)

    @contextmanager
    def computing(self) -> Iterator[None]:
        with self._turn, cupy.cuda.Device(0), self._computing:
            try:
                yield
            finally:
                self._computing.synchronize()  # so that the other stream may reuse the memory

    def upload(self, values: NDArray[Any], dtype: DTypeLike | None = None) -> OnCard:
        """A C-ordered copy, by way of pinned memory, which the card reads while it computes."""
        with cupy.cuda.Device(0), self._copying:
            staged = cupyx.empty_pinned(values.shape, dtype or values.dtype)

            def stage(start: int, stop: int) -> None:
                staged[start:stop] = values[start:stop]

            map_ranges(stage, by_cost(len(values), 0.02 * values[0].nbytes))
            out = cupy.empty(staged.shape, staged.dtype)
            out.set(staged, self._copying)
            self._copying.synchronize()
        return out

    def download(self, values: OnCard) -> NDArray[Any]:
        with cupy.cuda.Device(0):
            return values.get(self._copying, out=cupyx.empty_pinned(values.shape, values.dtype))


@cache
def the_card() -> Card:
    return Card()


def as_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile a function that strides over some items. Calls give their number first."""
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # "experimental"
        compiled = jit.rawkernel()(function)

    def launch(items: int, *arguments: Any) -> None:
        blocks = min(-(-items // _THREADS_A_BLOCK), _MOST_BLOCKS)
        compiled((blocks,), (_THREADS_A_BLOCK,), arguments)

    return launch
