"""Double-double arithmetic: a number is a pair (high, low), good to about 32 digits.

The error-free sums and products are Knuth's and Dekker's; the running sum is the Dot2
of Ogita, Rump and Oishi (2005), and the anchored one uses their extraction (2008). Each works
on scalars and on vectors. Arrays of such numbers have a last axis of length 2.
"""

from typing import Any

import numpy as np

from fastanova.kernels.simd.arrays import Floats
from fastanova.kernels.simd.bits import trailing_zeros
from fastanova.kernels.simd.compiling import helper, inlined
from fastanova.kernels.simd.lanes import (
    HALVINGS,
    LANES,
    Lanes,
    fma,
    lane,
    load,
    load_pairs,
    set_bits,
    splat,
    sqrt,
    store_pairs,
    unzip,
)

type Wide = tuple[Any, Any]

CHUNK = 64 * LANES  # rows: as many vectors as a 64-bit mask can mark
_ANCHOR = 3.0


@inlined
def two_sum(a: Any, b: Any) -> Wide:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


@inlined
def plus_product(total: Wide, a: Wide, b: Wide) -> Wide:
    """``total + a * b``. Pass the last of a run of these through ``settled``."""
    product = a[0] * b[0]
    error = fma(a[0], b[1], fma(a[1], b[0], fma(a[0], b[0], -product)))
    high, low = two_sum(total[0], product)
    return high, total[1] + (low + error)


@inlined
def settled(a: Wide) -> Wide:
    return two_sum(a[0], a[1])


@inlined
def negated(a: Wide) -> Wide:
    return -a[0], -a[1]


@inlined
def plus(a: Wide, b: Wide) -> Wide:
    high, low = two_sum(a[0], b[0])
    return two_sum(high, low + (a[1] + b[1]))


@inlined
def minus_product(total: Wide, a: Wide, b: Wide) -> Wide:
    return settled(plus_product(total, negated(a), b))


@inlined
def divided(a: Wide, b: Wide) -> Wide:
    first = a[0] / b[0]
    rest = fma(-first, b[1], fma(-first, b[0], a[0]) + a[1])
    return two_sum(first, rest / b[0])


@inlined
def root(a: Wide) -> Wide:
    """The square root, or 0 where rounding has left nothing positive."""
    if a[0] <= 0.0:
        return 0.0, 0.0
    first = sqrt(a[0])
    return two_sum(first, (fma(-first, first, a[0]) + a[1]) / (2.0 * first))


@inlined
def at(array: Floats, k: int | np.uint64) -> Wide:
    return array[k, 0], array[k, 1]


@inlined
def put(value: Wide, array: Floats, k: int) -> None:
    array[k, 0] = value[0]
    array[k, 1] = value[1]


@helper
def clear(array: Floats) -> None:
    for k in range(array.shape[0]):
        array[k, 0] = array[k, 1] = 0.0


@inlined
def _summed(high: Lanes, low: Lanes) -> Wide:
    for _ in range(HALVINGS):
        highs, lows = unzip(high), unzip(low)
        high, carry = two_sum(highs[0], highs[1])
        low = carry + (lows[0] + lows[1])
    return two_sum(lane(high, 0), lane(low, 0))


@helper
def inner(a: Floats, b: Floats, count: int) -> Wide:
    total, whole = (0.0, 0.0), count // LANES * LANES if count >= 2 * LANES else 0
    if whole:
        totals = (splat(0.0), splat(0.0))
        for k in range(0, whole, LANES):
            totals = plus_product(totals, load_pairs(a, k), load_pairs(b, k))
        total = _summed(totals[0], totals[1])
    for k in range(whole, count):
        total = plus_product(total, at(a, k), at(b, k))
    return settled(total)


@helper
def add_multiple(target: Floats, multiple: Wide, source: Floats, count: int) -> None:
    whole = count // LANES * LANES
    for k in range(0, whole, LANES):
        sums = plus_product(load_pairs(target, k), load_pairs(source, k), multiple)
        store_pairs(settled(sums), target, k)
    for k in range(whole, count):
        put(settled(plus_product(at(target, k), at(source, k), multiple)), target, k)


@inlined
def _weighted(weights: Floats, values: Floats, i: int) -> Wide:
    product = load(weights, i) * load(values, i)
    return product, fma(load(weights, i), load(values, i), -product)


@helper
def weighted_dot(weights: Floats, a: Floats, b: Floats, start: int, stop: int) -> Wide:
    """The sum of ``weights * a * b`` over float64 arrays that are padded to whole vectors."""
    total = (splat(0.0), splat(0.0))
    for i in range(start, stop, LANES):
        total = plus_product(total, _weighted(weights, a, i), (load(b, i), splat(0.0)))
    return _summed(total[0], total[1])


@inlined
def anchored(bound: Lanes) -> Wide:
    """Begin a sum whose terms' sizes add up to at most ``bound``.

    The sum starts so far from zero that it never halves or doubles, so each step's change is
    exact. `plus_anchored` then needs half the operations of `plus_product`.
    """
    return _ANCHOR * bound, splat(0.0)


@inlined
def plus_anchored(total: Wide, a: Wide, b: Lanes) -> Wide:
    high = fma(a[0], b, total[0])
    return high, total[1] + fma(a[1], b, fma(a[0], b, total[0] - high))


@inlined
def released(total: Wide, start: Wide) -> Wide:
    return two_sum(total[0] - start[0], total[1])


@helper
def lane_norms(weights: Floats, values: Floats, start: int, stop: int) -> Lanes:
    square = splat(0.0)
    for i in range(start, stop, LANES):
        square = fma(load(weights, i) * load(values, i), load(values, i), square)
    return sqrt(square)


@helper
def add_dots(
    weights: Floats,
    a: Floats,
    columns: Floats,
    norms: Floats,
    first: int,
    last: int,
    start: int,
    stop: int,
    sums: Floats,
) -> None:
    """Add to ``sums`` the `weighted_dot` of ``a`` with each of the columns ``first:last``.

    ``norms`` are the columns' `lane_norms` on rows ``start:stop``, which are at most ``CHUNK``.
    """
    size, occupied = lane_norms(weights, a, start, stop), 0
    for i in range(start, stop, LANES):  # a factor's columns are mostly zeros
        occupied |= (set_bits(~(load(a, i) == 0.0)) != 0) << (i - start) // LANES
    for k0 in range(first, last if occupied else first, 4):
        k1, k2, k3 = min(k0 + 1, last - 1), min(k0 + 2, last - 1), min(k0 + 3, last - 1)
        s0, s1 = anchored(size * load(norms, k0)), anchored(size * load(norms, k1))
        s2, s3 = anchored(size * load(norms, k2)), anchored(size * load(norms, k3))
        starts, bits = (s0, s1, s2, s3), occupied
        while bits:
            i, bits = start + LANES * trailing_zeros(bits), bits & (bits - 1)
            weighted = _weighted(weights, a, i)
            s0 = plus_anchored(s0, weighted, load(columns, k0, i))
            s1 = plus_anchored(s1, weighted, load(columns, k1, i))
            s2 = plus_anchored(s2, weighted, load(columns, k2, i))
            s3 = plus_anchored(s3, weighted, load(columns, k3, i))
        totals = s0, s1, s2, s3
        for k in range(min(4, last - k0)):
            high, low = released(totals[k], starts[k])
            put(plus(at(sums, k0 + k), _summed(high, low)), sums, k0 + k)
