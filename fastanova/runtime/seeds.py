"""Random streams that depend on a seed and a purpose, never on the thread that uses them."""

import hashlib
import numbers
import sys
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from fastanova.kernels.simd.arrays import Floats, scratch
from fastanova.kernels.special.draws import GENERATORS, fill_tails

OPAQUE = "<opaque>"
_WARM_UP = 12 * GENERATORS


def root_key(rng: Any) -> bytes:
    """Derive a 32-byte key from anything that ``numpy.random.default_rng`` accepts."""
    return np.random.default_rng(rng).bytes(32)


def is_scipy_family(value: Any) -> bool:
    """Whether ``value`` is a frozen SciPy distribution defined by its family and parameters.

    One built from a table or a histogram is not: it holds data too, and may have any name.
    """
    family = getattr(value, "dist", None)
    named = getattr(sys.modules.get("scipy.stats"), str(getattr(family, "name", "")), None)
    return hasattr(value, "kwds") and named is not None and type(named) is type(family)


def describe(value: Any) -> str:
    """Text that identifies a value in any process, and is equal for 1 and 1.0.

    A function, or any other object that shows nothing of what it does, is `OPAQUE`.
    """
    if isinstance(value, str):
        return repr(str(value))
    if isinstance(value, int | np.integer) and float(value) != int(value):
        return repr(int(value))  # such as a 64-bit seed, whose neighbours have the same float
    if isinstance(value, float | int | numbers.Real | np.bool_):
        return repr(float(value) + 0.0)
    if isinstance(value, Mapping):
        return (
            "{"
            + ",".join(sorted(f"{describe(key)}:{describe(item)}" for key, item in value.items()))
            + "}"
        )
    if isinstance(value, list | tuple | np.ndarray):
        return (
            "["
            + ",".join(map(describe, np.ravel(value) if isinstance(value, np.ndarray) else value))
            + "]"
        )
    if is_scipy_family(value):
        return type(value.dist).__name__ + describe([value.args, value.kwds])
    text = repr(value)
    return OPAQUE if callable(value) or hasattr(value, "rvs") or " at 0x" in text else text


class Stream:
    """The draws of one tile: a state for kernels, and a generator for everything else."""

    def __init__(self, key: bytes, tile: int) -> None:
        self._hash = hashlib.shake_256(key + tile.to_bytes(8, "little"))

    @cached_property
    def state(self) -> Floats:
        words = np.frombuffer(self._hash.digest(32 + 32 * GENERATORS), np.int64, offset=32)
        state = scratch(4, GENERATORS)
        state.view(np.int64)[:] = words.reshape(4, GENERATORS)
        fill_tails(state, _WARM_UP, np.empty(_WARM_UP))
        return state

    @cached_property
    def generator(self) -> np.random.Generator:
        return np.random.Generator(np.random.SFC64(np.frombuffer(self._hash.digest(32), np.uint32)))
