"""Operations on the leading corners of (rows, columns, lanes) arrays.

Each has two bodies. Kernels get the one for lanes. Python gets NumPy's, where the last axis has any
length, and large products go to BLAS. So what is written with them serves small and large models.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import overload

from fastanova.kernels.linalg.cholesky import factor_and_invert
from fastanova.kernels.simd.arrays import Floats, Ints
from fastanova.kernels.simd.compiling import inlined
from fastanova.kernels.simd.lanes import Lanes, fma, load, splat, store
from fastanova.kernels.simd.numba_internals import OPTIONS
from fastanova.kernels.special.logarithm import log


def _in_lanes(function: Callable[..., None]) -> Callable[[Any], None]:
    def register(body: Any) -> None:
        overload(function, jit_options=OPTIONS, strict=False)(lambda *_: body)

    return register


def _corner(a: Floats, m: int, n: int, turned: bool) -> Floats:
    return a[:n, :m].swapaxes(0, 1) if turned else a[:m, :n]


def _put(out: Floats, values: Floats, adds: bool) -> None:
    if adds:
        out[: len(values), : values.shape[1]] += values
    else:
        out[: len(values), : values.shape[1]] = values


@inlined
def _entry(a: Floats, i: int, j: int, turned: bool) -> Lanes:
    return load(a, j if turned else i, i if turned else j)


@inlined
def _put_entry(out: Floats, i: int, j: int, value: Lanes, adds: bool) -> None:
    store(load(out, i, j) + value if adds else value, out, i, j)


def copy(out: Floats, a: Floats, m: int, n: int, turned: bool, adds: bool) -> None:
    """Set ``out`` (m, n) to ``a``, or to its transpose if ``turned``; or add that to ``out``."""
    _put(out, _corner(a, m, n, turned), adds)


@_in_lanes(copy)
def _(out: Floats, a: Floats, m: int, n: int, turned: bool, adds: bool) -> None:
    for i in range(m):
        for j in range(n):
            _put_entry(out, i, j, _entry(a, i, j, turned), adds)


def multiply(
    out: Floats,
    times: float,
    a: Floats,
    b: Floats,
    m: int,
    n: int,
    k: int,
    turned: bool,
    adds: bool,
) -> None:
    """Likewise for ``times`` the product of ``a`` (m, k) and ``b`` (k, n)."""
    left, right = (np.moveaxis(x, 2, 0) for x in (_corner(a, m, k, turned), b[:k, :n]))
    _put(out, np.moveaxis(times * (left @ right), 0, 2), adds)


@_in_lanes(multiply)
def _(
    out: Floats,
    times: float,
    a: Floats,
    b: Floats,
    m: int,
    n: int,
    k: int,
    turned: bool,
    adds: bool,
) -> None:
    whole = n // 4 * 4
    for i in range(m):
        for j in range(0, whole, 4):
            s0 = s1 = s2 = s3 = splat(0.0)
            for c in range(k):
                x = _entry(a, i, c, turned)
                s0, s1 = fma(x, load(b, c, j), s0), fma(x, load(b, c, j + 1), s1)
                s2, s3 = fma(x, load(b, c, j + 2), s2), fma(x, load(b, c, j + 3), s3)
            for c, total in enumerate((s0, s1, s2, s3)):
                _put_entry(out, i, j + c, times * total, adds)
        for j in range(whole, n):
            total = splat(0.0)
            for c in range(k):
                total = fma(_entry(a, i, c, turned), load(b, c, j), total)
            _put_entry(out, i, j, times * total, adds)


def pick(
    out: Floats, times: Floats, a: Floats, rows: Ints, m: int, n: int, turned: bool, adds: bool
) -> None:
    """Likewise for some ``rows`` of ``a``, where -1 is a row of zeros. ``times`` is (1, lanes)."""
    _put(out, _corner(a, m, n, turned)[rows[:m]] * ((rows[:m, None, None] >= 0) * times), adds)


@_in_lanes(pick)
def _(
    out: Floats, times: Floats, a: Floats, rows: Ints, m: int, n: int, turned: bool, adds: bool
) -> None:
    multiple = load(times, 0)
    for i in range(m):
        row = rows[i]
        for j in range(n):
            _put_entry(
                out, i, j, multiple * _entry(a, row, j, turned) if row >= 0 else splat(0.0), adds
            )


def add_trace(total: Floats, times: float, a: Floats, b: Floats, m: int) -> None:
    """Add to ``total`` (1, lanes) a multiple of the trace of the product of two (m, m) matrices."""
    total += times * np.einsum("ij...,ji...", a[:m, :m], b[:m, :m])


@_in_lanes(add_trace)
def _(total: Floats, times: float, a: Floats, b: Floats, m: int) -> None:
    for i in range(m):
        part = splat(0.0)
        for j in range(m):
            part = fma(load(a, i, j), load(b, j, i), part)
        store(fma(times, part, load(total, 0)), total, 0)


def invert_root(out: Floats, a: Floats, m: int, total: Floats) -> None:
    """Fill the inverse of the Cholesky factor of ``a``, which is lost, and add its log
    determinant to ``total``. NaN if it is not positive definite."""
    try:
        lower = np.linalg.cholesky(np.moveaxis(a[:m, :m], 2, 0))
    except np.linalg.LinAlgError:
        lower = np.full((a.shape[2], m, m), np.nan)
    if len(lower) == 1 and m:
        from scipy.linalg.lapack import dtrtri

        out[:m, :m, 0] = dtrtri(lower[0].T)[0].T
    else:
        out[:m, :m] = np.moveaxis(np.linalg.inv(lower), 0, 2)
    total += 2 * np.log(np.diagonal(lower, 0, 1, 2)).sum(axis=1)


@_in_lanes(invert_root)
def _(out: Floats, a: Floats, m: int, total: Floats) -> None:
    factor_and_invert(a, m, -np.inf, out)
    for first in range(0, m, 8):  # a product of this many pivots cannot overflow
        product = splat(1.0)
        for i in range(first, min(first + 8, m)):
            product *= load(a, i, i)
            for j in range(i):
                store(0.0, out, j, i)
        store(fma(2.0, log(product), load(total, 0)), total, 0)
