"""What `eliminate` gives for a leaf of one or two columns, many times as fast.

With Z'WZ = LL', the leaf's rows have V = I + L'S²L along L's columns. If J = LV⁻¹ and W = JL', the
matrices of its jet are V⁻¹ - I, J'G_kJ and J'G_kWG_lJ, and the traces those of G_kW and G_kWG_lW.
"""

from fastanova.kernels.mixed.elimination import Jet
from fastanova.kernels.simd.arrays import Floats
from fastanova.kernels.simd.compiling import inlined
from fastanova.kernels.simd.lanes import Lanes, fma, load, splat, store
from fastanova.kernels.special.logarithm import log

Triangle = tuple[Lanes, Lanes, Lanes]


@inlined
def solve_single(weight: Lanes, root: Lanes, leaf: Jet) -> None:
    """``weight`` is the leaf's Z'WZ, and its sums are not whitened."""
    pivot = fma(root * root, weight, 1.0)
    left = 1.0 / pivot
    for j, trace in enumerate((log(pivot), weight * left, weight * left * weight * left)):
        store(trace, leaf.traces, j, 0)
    for j, entry in enumerate((-root * root * left, left * left, left * left * left * weight)):
        store(entry, leaf.matrices, j, 0, 0)


@inlined
def _sum(x: Lanes, a: Triangle, y: Lanes, b: Triangle) -> Triangle:
    return fma(x, a[0], y * b[0]), fma(x, a[1], y * b[1]), fma(x, a[2], y * b[2])


@inlined
def _put(leaf: Jet, entry: int, matrix: Triangle, trace: Lanes) -> None:
    store(matrix[0], leaf.matrices, entry, 0, 0)
    store(matrix[1], leaf.matrices, entry, 1, 0)
    store(matrix[2], leaf.matrices, entry, 1, 1)
    store(trace, leaf.traces, entry, 0)


@inlined
def solve_pair(lower: Triangle, roots: Floats, correlated: bool, leaf: Jet) -> None:
    """Fill only the lower triangles."""
    (l00, l10, l11), zero, one = lower, splat(0.0), splat(1.0)
    s00, s11 = load(roots, 0, 0), load(roots, 2 if correlated else 1, 0)
    s10 = load(roots, 1, 0) if correlated else zero
    a00, a01, a10, a11 = fma(s00, l00, s10 * l10), s10 * l11, fma(s10, l00, s11 * l10), s11 * l11
    v00, v10, v11 = fma(a00, a00, a10 * a10), fma(a00, a01, a10 * a11), fma(a01, a01, a11 * a11)
    area = fma(s00, s11, -s10 * s10) * l00 * l11  # so that the determinant is a sum of squares
    determinant = fma(area, area, 1.0 + v00 + v11)
    inverse = 1.0 / determinant
    p00, p10, p11 = (1.0 + v11) * inverse, -v10 * inverse, (1.0 + v00) * inverse
    j00, j01, j10, j11 = l00 * p00, l00 * p10, fma(l10, p00, l11 * p10), fma(l10, p10, l11 * p11)
    w00, w10, w11 = j00 * l00, j10 * l00, fma(j10, l10, j11 * l11)
    first, second = (j00 * j00, j00 * j01, j01 * j01), (j10 * j10, j10 * j11, j11 * j11)
    both, half = (2.0 * j00 * j10, fma(j00, j11, j01 * j10), 2.0 * j01 * j11), 0.5 * w10
    last = 6 if correlated else 3
    _put(leaf, 0, (p00 - 1.0, p10, p11 - 1.0), log(determinant))
    _put(leaf, 1, first, w00)
    _put(leaf, 2, _sum(w00, first, zero, first), w00 * w00)
    _put(leaf, last, second, w11)
    _put(leaf, last + 1, _sum(half, both, zero, both), w10 * w10)
    _put(leaf, last + (3 if correlated else 2), _sum(w11, second, zero, second), w11 * w11)
    if correlated:
        _put(leaf, 3, both, 2.0 * w10)
        _put(leaf, 4, _sum(w10, first, 0.5 * w00, both), 2.0 * w00 * w10)
        ends = _sum(w11, first, w00, second)
        _put(leaf, 5, _sum(one, ends, w10, both), 2.0 * fma(w10, w10, w00 * w11))
        _put(leaf, 8, _sum(w10, second, 0.5 * w11, both), 2.0 * w11 * w10)
