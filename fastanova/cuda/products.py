"""Inner products of many vectors with many others by cuBLAS, and bounds on their error.

As on the CPU, rough products only rule comparisons out, and are never reported. docs/gpu.md
derives the bounds.
"""

import math

import cupy
import numpy as np
from cupy.cuda import cublas, runtime

from fastanova.cuda.card import Card, OnCard
from fastanova.kernels.simd.arrays import padded

# Entries of at most 1 are stored in float16 times this, which keeps small ones out of the
# subnormal range. One that is still there may be flushed to zero, and so lose `HALF_UNDERFLOW`.
HALF_SCALE, HALF_UNDERFLOW = 2.0**14, 2.0**-28
ALIGNED = 32  # tensor cores are fastest on multiples of this
MOST_PRODUCTS = 1 << 29  # at a time, which keeps every count within 31 bits

_HALF_UNIT, SINGLE_UNIT = 2.0**-11, 2.0**-24
_TENSOR_UNIT = 4 * SINGLE_UNIT  # tensor cores truncate, both as they align and as they store
_RUNS = {"float16": 4096, "float32": 512}  # rows that cuBLAS adds up, in an order of its own
_TYPES = {
    "float16": runtime.CUDA_R_16F,
    "float32": runtime.CUDA_R_32F,
    "float64": runtime.CUDA_R_64F,
}
_ARITHMETIC = {
    "float16": cublas.CUBLAS_COMPUTE_32F,
    "float32": cublas.CUBLAS_COMPUTE_32F_PEDANTIC,  # never TF32, whatever the environment says
    "float64": cublas.CUBLAS_COMPUTE_64F,
}


def multiply(
    card: Card, left: OnCard, right: OnCard, out: OnCard, times: float = 1.0, keep: float = 0.0
) -> None:
    """``out = times * left @ right.T + keep * out``, for matrices whose rows are contiguous."""
    scalars = np.array([times, keep], dtype=out.dtype)

    def described(matrix: OnCard) -> tuple[int, int, int]:
        step = max(matrix.strides[0] // matrix.itemsize, matrix.shape[1])
        return matrix.data.ptr, _TYPES[matrix.dtype.name], step

    cublas.gemmEx(  # which reads each matrix as its transpose
        card.blas,
        cublas.CUBLAS_OP_T,
        cublas.CUBLAS_OP_N,
        len(right),
        *left.shape,
        scalars[:1].ctypes.data,
        *described(right),
        *described(left),
        scalars[1:].ctypes.data,
        *described(out),
        _ARITHMETIC[left.dtype.name],
        cublas.CUBLAS_GEMM_DEFAULT,
    )


def rough_products(card: Card, left: OnCard, right: OnCard, out: OnCard) -> None:
    """Fill the float32 ``out`` with the products of float32 vectors, or of those of `as_halves`."""
    run, times = _RUNS[left.dtype.name], HALF_SCALE**-2 if left.dtype == np.float16 else 1.0
    multiply(card, left[:, :run], right[:, :run], out, times)
    if left.shape[1] > run:
        part = cupy.empty_like(out)
        for start in range(run, left.shape[1], run):
            multiply(card, left[:, start : start + run], right[:, start : start + run], part, times)
            out += part


def new_halves(layers: int, count: int, rows: int) -> OnCard:
    return cupy.zeros((layers, padded(count, ALIGNED), padded(rows, ALIGNED)), np.float16)


def as_halves(vectors: OnCard) -> OnCard:
    """Round ``vectors`` (layers, count, rows), whose entries are at most 1, and pad with zeros."""
    out = new_halves(*vectors.shape)
    cupy.multiply(vectors, HALF_SCALE, out=out[:, : vectors.shape[1], : vectors.shape[2]])
    return out


def _compounded(roundings: float) -> float:
    """Bound the relative effect of roundings whose units add up to this (Higham 2002, 3.1)."""
    return roundings / (1.0 - roundings)


def _additions(rows: int, kind: str) -> int:
    return min(rows, _RUNS[kind]) + rows // _RUNS[kind]


def half_error(rows: int) -> float:
    """Bound the error of a float16 product of vectors of at most unit length."""
    inputs = 2 * (_HALF_UNIT + 2 * SINGLE_UNIT)  # each may pass through float32 twice
    sums = _additions(rows, "float16") * _TENSOR_UNIT
    return _compounded(inputs + sums) + 3 * HALF_UNDERFLOW * math.sqrt(rows)


def single_error(rows: int) -> float:
    """Likewise in float32. One more unit covers underflow."""
    return _compounded((_additions(rows, "float32") + 3) * SINGLE_UNIT)
