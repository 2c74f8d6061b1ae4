"""Random streams that depend on a seed and on what they are for, never on who runs them."""

import hashlib
import numbers
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from ..kernels.draws import GENERATORS, fill_tails
from ..kernels.jit import Floats, scratch
from .caching import cached_property

_WARM_UP = 12 * GENERATORS


def root_key(rng: Any) -> bytes:
    """From anything that ``numpy.random.default_rng`` takes."""
    return np.random.default_rng(rng).bytes(32)


def describe(value: Any) -> str:
    """Text that identifies a value in any process: equal for 1 and 1.0, and free of addresses."""
    if isinstance(value, str):
        return repr(str(value))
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
    if hasattr(value, "dist") and hasattr(value, "kwds"):
        return type(value.dist).__name__ + describe([value.args, value.kwds])
    if isinstance(value, partial):
        return describe([value.func, value.args, value.keywords])
    if hasattr(value, "__code__"):
        code = value.__code__
        return value.__name__ + describe(
            [code.co_names, [c for c in code.co_consts if not hasattr(c, "co_code")]]
        )
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))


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
