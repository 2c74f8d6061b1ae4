"""Allocate results quickly, and refuse at once what could never fit."""

import ctypes
import math
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastanova.runtime.messages import Message

_HUGE_PAGE = 1 << 21
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def _installed() -> float:
    if not hasattr(os, "sysconf"):
        return float("inf")  # Windows commits memory as it is asked for, so NumPy refuses
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


_INSTALLED = _installed()


def require_memory(size: float, what: str, remedy: str) -> None:
    if size > _INSTALLED:
        raise MemoryError(
            Message(
                f"{what} would take {size / 1e9:,.0f} GB, and this machine has "
                f"{_INSTALLED / 1e9:,.0f} GB. ",
                remedy,
            )
        )


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Stop glibc from returning freed memory to the system within the block.

    Dask's workers are set to return it at once. Each tile would then fault its memory in again,
    which doubles a study's time.
    """
    threshold = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not threshold.isdigit() or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 1 << 25)
    libc.mallopt(_M_TRIM_THRESHOLD, 1 << 28)
    try:
        yield
    finally:
        libc.mallopt(_M_MMAP_THRESHOLD, int(os.environ.get("MALLOC_MMAP_THRESHOLD_", 1 << 17)))
        libc.mallopt(_M_TRIM_THRESHOLD, int(threshold))
        libc.malloc_trim(0)


def output(*shape: int, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """An empty array that, if large, lies on whole huge pages.

    Faulting in small pages can take longer than computing what goes in them. NumPy asks for
    huge pages only for arrays that span two, so this allocates extra, which is never touched.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < _HUGE_PAGE // 4:
        return np.empty(shape, dtype)
    block = np.empty((math.ceil(size / _HUGE_PAGE) + 1) * _HUGE_PAGE, np.uint8)
    start = -block.ctypes.data % _HUGE_PAGE
    return block[start : start + size].view(dtype).reshape(shape)
