"""Allocate results quickly, and refuse at once what could never fit."""

import math
import os
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_HUGE_PAGE = 1 << 21


def _installed() -> float:
    if not hasattr(os, "sysconf"):
        return float("inf")  # Windows commits memory as it is asked for, so NumPy refuses
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


_INSTALLED = _installed()


def require_memory(size: float, what: str, remedy: str) -> None:
    if size > _INSTALLED:
        raise MemoryError(
            f"{what} would take {size / 1e9:,.0f} GB, and this machine has "
            f"{_INSTALLED / 1e9:,.0f} GB. {remedy}"
        )


def output(*shape: int, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """An empty array that, if large, lies on whole huge pages.

    Faulting in small pages can take longer than computing what goes in them. NumPy asks
    for huge ones from twice their size, and the excess is never touched.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < _HUGE_PAGE // 4:
        return np.empty(shape, dtype)
    block = np.empty((math.ceil(size / _HUGE_PAGE) + 1) * _HUGE_PAGE, np.uint8)
    start = -block.ctypes.data % _HUGE_PAGE
    return block[start : start + size].view(dtype).reshape(shape)
