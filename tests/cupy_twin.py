"""As much of CuPy as the library uses, on NumPy and Numba, so that its GPU code runs anywhere.

It checks the logic: the indexes, the padding, the rules and the memory. Only a real card can check
the streams, the compiled kernels and the bounds on cuBLAS.
"""

import contextlib
import ctypes
import threading
import types
import weakref
from functools import cache

import numba
import numpy as np

KINDS = {0: np.float32, 1: np.float64, 2: np.float16}


class Pool:
    limit = used = 0
    lock = threading.RLock()

    def change(self, size):
        with self.lock:
            self.used += size

    def take(self, array):
        if self.limit and self.used + array.nbytes > self.limit:
            raise MemoryError(f"{array.nbytes} bytes more than {self.used}")
        self.change(array.nbytes)
        weakref.finalize(array, self.change, -array.nbytes)
        return array.view(OnCard)

    def set_limit(self, size):
        self.limit = size

    def get_limit(self):
        return self.limit

    def used_bytes(self):
        return self.used

    def free_bytes(self):
        return 0

    def free_all_blocks(self):
        pass


POOL = Pool()


class OnCard(np.ndarray):
    @property
    def data(self):
        return types.SimpleNamespace(ptr=self.ctypes.data)

    def get(self, stream=None, out=None):
        out = np.empty(self.shape, self.dtype) if out is None else out
        out[...] = self
        return out

    def set(self, values, stream=None):
        assert (values.shape, values.dtype) == (self.shape, self.dtype)
        self[...] = values


class Stream:
    """A GPU does not warn of NaN."""

    def __init__(self, non_blocking):
        self.entered = threading.local()

    def __enter__(self):
        self.entered.state = np.errstate(all="ignore")
        self.entered.state.__enter__()

    def __exit__(self, *error):
        self.entered.state.__exit__(*error)

    def synchronize(self):
        pass


def matrix_at(address, kind, step, rows, columns):
    """In column-major order."""
    assert step >= rows
    size = np.dtype(KINDS[kind]).itemsize
    memory = (ctypes.c_char * (size * (step * (columns - 1) + rows))).from_address(address)
    return np.ndarray((rows, columns), KINDS[kind], memory, strides=(size, size * step))


def gemm(handle, turn_a, turn_b, m, n, k, alpha, *rest):
    assert (turn_a, turn_b) == (1, 0)
    a, b, c = matrix_at(*rest[:3], k, m), matrix_at(*rest[3:6], k, n), matrix_at(*rest[7:10], m, n)
    alpha, beta = (matrix_at(x, rest[8], 1, 1, 1)[0, 0] for x in (alpha, rest[6]))
    c[...] = alpha * (a.T.astype(c.dtype) @ b.astype(c.dtype)) + (beta * c if beta else 0)


@numba.njit
def grid(dimensions):
    return 0


@numba.njit
def gridsize(dimensions):
    return 1


@numba.njit
def atomic_add(array, index, value):
    array[index] += value
    return array[index] - value


def rawkernel():
    def decorate(function):
        compiled = numba.njit(boundscheck=True)(function)

        def launch(blocks, threads, arguments):
            assert blocks[0] > 0
            assert all(isinstance(x, OnCard) or np.isscalar(x) for x in arguments)
            compiled(*(x if np.isscalar(x) else np.asarray(x) for x in arguments))

        return launch

    return decorate


def garbage(shape, dtype=np.float64):
    return POOL.take(np.full(shape, 77, dtype))


def module(name, **members):
    made = types.ModuleType(name)
    vars(made).update(members)
    return made


@cache
def modules():
    cublas = module(
        "cupy.cuda.cublas",
        create=int,
        gemmEx=gemm,
        CUBLAS_OP_N=0,
        CUBLAS_OP_T=1,
        CUBLAS_GEMM_DEFAULT=-1,
        CUBLAS_COMPUTE_32F=68,
        CUBLAS_COMPUTE_32F_PEDANTIC=69,
        CUBLAS_COMPUTE_64F=70,
    )
    runtime = module(
        "cupy.cuda.runtime",
        getDeviceCount=lambda: 1,
        memGetInfo=lambda: (1 << 31, 1 << 31),
        CUDA_R_32F=0,
        CUDA_R_64F=1,
        CUDA_R_16F=2,
    )
    cuda = module(
        "cupy.cuda", cublas=cublas, runtime=runtime, Stream=Stream, Device=contextlib.nullcontext
    )
    cupy = module(
        "cupy",
        cuda=cuda,
        ndarray=OnCard,
        get_default_memory_pool=lambda: POOL,
        empty=garbage,
        empty_like=lambda x: garbage(x.shape, x.dtype),
        zeros=lambda *how: POOL.take(np.zeros(*how)),
        asarray=lambda values: POOL.take(np.array(values)),
        **{
            name: getattr(np, name)
            for name in ["abs", "sqrt", "multiply", "copyto", "int64", "float32"]
        },
    )
    jit = module(
        "cupyx.jit", rawkernel=rawkernel, grid=grid, gridsize=gridsize, atomic_add=atomic_add
    )
    cupyx = module("cupyx", jit=jit, empty_pinned=np.empty)
    return {x.__name__: x for x in (cublas, runtime, cuda, cupy, jit, cupyx)}
