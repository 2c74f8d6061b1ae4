"""The array types that kernels take, and scratch space for them."""

import ctypes
import math
from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from fastanova.kernels.simd.numba_internals import OPTIONS

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Slots = NDArray[np.int32]
Flags = NDArray[np.bool_]
LINE, _PAGE = 64, 4096


@register_jitable(**OPTIONS)
def padded(count: int, multiple: int) -> int:
    return (count + multiple - 1) // multiple * multiple


def scratch(*shape: int, dtype: type = np.float64) -> NDArray[Any]:
    """Zeros that start on a cache line, a page away from anything else.

    Processors fetch ahead of what they read, and a line taken from another thread's
    scratch can halve the speed of both.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    block = np.zeros(size + 2 * _PAGE + LINE, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(block.data))
    return np.ndarray(shape, dtype, block, _PAGE + -address % LINE)
