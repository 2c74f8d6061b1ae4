"""Double-double arithmetic: a number is a pair (high, low), good to about 32 digits.

The error-free sums and products are Knuth's and Dekker's; the running sum is the Dot2
of Ogita, Rump and Oishi (2005). Each works on scalars and on vectors. Arrays of such
numbers have a last axis of length 2.
"""

from typing import Any, TypeAlias

from .jit import Floats, helper, inlined
from .lanes import (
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

Wide: TypeAlias = tuple[Any, Any]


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
def at(array: Floats, k: int) -> Wide:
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
def plus_multiple(total: Wide, weighted: Wide, right: Lanes) -> Wide:
    product = weighted[0] * right
    error = fma(weighted[1], right, fma(weighted[0], right, -product))
    high, carry = two_sum(total[0], product)
    return high, total[1] + (carry + error)


@inlined
def _weighted(weights: Floats, values: Floats, i: int) -> Wide:
    product = load(weights, i) * load(values, i)
    return product, fma(load(weights, i), load(values, i), -product)


@helper
def weighted_dot(weights: Floats, a: Floats, b: Floats, start: int, stop: int) -> Wide:
    """The sum of ``weights * a * b`` over float64 arrays that are padded to whole vectors."""
    total = (splat(0.0), splat(0.0))
    for i in range(start, stop, LANES):
        total = plus_multiple(total, _weighted(weights, a, i), load(b, i))
    return _summed(total[0], total[1])


@helper
def add_four_dots(
    weights: Floats, a: Floats, columns: Floats, first: int, start: int, stop: int, sums: Floats
) -> None:
    """Add to ``sums`` the ``weighted_dot`` with each of four columns, skipping zeros in ``a``."""
    s0 = s1 = s2 = s3 = (splat(0.0), splat(0.0))
    for i in range(start, stop, LANES):
        weighted = _weighted(weights, a, i)
        if set_bits(~(weighted[0] == 0.0)):
            s0 = plus_multiple(s0, weighted, load(columns, first, i))
            s1 = plus_multiple(s1, weighted, load(columns, first + 1, i))
            s2 = plus_multiple(s2, weighted, load(columns, first + 2, i))
            s3 = plus_multiple(s3, weighted, load(columns, first + 3, i))
    for k, total in enumerate((s0, s1, s2, s3)):
        put(plus(at(sums, first + k), _summed(total[0], total[1])), sums, first + k)
