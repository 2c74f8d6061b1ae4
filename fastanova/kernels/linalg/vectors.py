"""Inner products and multiples of single vectors that are padded with zeros to whole lanes."""

from fastanova.kernels.simd.arrays import Floats
from fastanova.kernels.simd.compiling import helper
from fastanova.kernels.simd.lanes import LANES, fma, lane_sum, load, splat, store


@helper
def inner(a: Floats, b: Floats, count: int) -> float:
    """Of arrays that are padded with zeros to whole vectors."""
    s0 = s1 = s2 = s3 = splat(0.0)
    whole = count // (4 * LANES) * 4 * LANES
    for i in range(0, whole, 4 * LANES):
        j, k, m = i + LANES, i + 2 * LANES, i + 3 * LANES
        s0, s1 = fma(load(a, i), load(b, i), s0), fma(load(a, j), load(b, j), s1)
        s2, s3 = fma(load(a, k), load(b, k), s2), fma(load(a, m), load(b, m), s3)
    for i in range(whole, count, LANES):
        s0 = fma(load(a, i), load(b, i), s0)
    return lane_sum((s0 + s1) + (s2 + s3))


@helper
def add_scaled(target: Floats, multiple: float, source: Floats, count: int) -> None:
    for i in range(0, count, LANES):
        store(fma(multiple, load(source, i), load(target, i)), target, i)


@helper
def scale(values: Floats, multiple: float, count: int) -> None:
    for i in range(0, count, LANES):
        store(load(values, i) * multiple, values, i)
