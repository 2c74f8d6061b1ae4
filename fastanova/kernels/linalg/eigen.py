"""The eigenvalues of a small symmetric matrix in each lane, by Jacobi's rotations (Golub and Van
Loan 2013, section 8.5)."""

from fastanova.kernels.linalg.tolerances import EPSILON
from fastanova.kernels.simd.arrays import Floats
from fastanova.kernels.simd.compiling import helper, inlined
from fastanova.kernels.simd.lanes import Lanes, fma, load, set_bits, sqrt, store, where

_MOST_SWEEPS = 30


@inlined
def _rotate(rows: Floats, a: int, b: int, size: int, cosine: Lanes, sine: Lanes) -> None:
    for c in range(size):
        first, second = load(rows, a, c), load(rows, b, c)
        store(fma(cosine, first, -sine * second), rows, a, c)
        store(fma(sine, first, cosine * second), rows, b, c)


@helper
def diagonalise(matrix: Floats, size: int, vectors: Floats) -> None:
    """Leave the eigenvalues on the diagonal, and the eigenvectors in the rows of ``vectors``."""
    for a in range(size):
        for b in range(size):
            store(1.0 if a == b else 0.0, vectors, a, b)
    for _ in range(_MOST_SWEEPS):
        turned = False
        for b in range(size):
            for a in range(b):
                first, second, off = load(matrix, a, a), load(matrix, b, b), load(matrix, a, b)
                turns = off * off > EPSILON**2 * abs(first * second)
                if not set_bits(turns):
                    continue
                turned, half = True, 0.5 * (second - first)
                radius = sqrt(fma(half, half, off * off))
                tangent = where(turns, off / (half + where(half < 0.0, -radius, radius)), 0.0)
                cosine = 1.0 / sqrt(fma(tangent, tangent, 1.0))
                _rotate(vectors, a, b, size, cosine, tangent * cosine)
                _rotate(matrix, a, b, size, cosine, tangent * cosine)
                store(fma(-tangent, off, first), matrix, a, a)
                store(fma(tangent, off, second), matrix, b, b)
                store(where(turns, 0.0, off), matrix, a, b)
                store(load(matrix, a, b), matrix, b, a)
                for c in range(size):
                    store(load(matrix, a, c), matrix, c, a)
                    store(load(matrix, b, c), matrix, c, b)
        if not turned:
            return
