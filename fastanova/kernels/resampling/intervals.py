"""Summarise bootstrap draws by their mean, spread and quantiles. NaN is a failed draw.

A BCa limit (Efron 1987) is the quantile at the normal score z0 + (z0 + z) / (1 - a (z0 + z)). The
bias z0 is the score of the share of draws below the estimate, and the acceleration a comes from
the jackknife.
"""

import math
from typing import NamedTuple

import numpy as np

from fastanova.kernels.linalg.vectors import add_scaled, scale
from fastanova.kernels.rows.orthonormal_fits import Fitted
from fastanova.kernels.simd.arrays import Flags, Floats, Ints, scratch
from fastanova.kernels.simd.bits import bit_count, trailing_zeros
from fastanova.kernels.simd.compiling import helper, inlined, kernel
from fastanova.kernels.simd.lanes import (
    LANES,
    fma,
    lane_sum,
    load,
    present,
    set_bits,
    splat,
    sqrt,
    store,
    where,
)

FAILED, MEAN, SPREAD, LOW, HIGH = range(5)
_TIED_WITHIN = 1e-10  # of the spread


class Work(NamedTuple):
    window: Floats
    influences: Floats
    deleted: Floats
    vectors: Floats


def new_work(resamples: int, p: int, room: int) -> Work:
    return Work(scratch(resamples), scratch(p, room), scratch(p + 2, room), scratch(2, room))


@inlined
def _normal_cdf(z: float) -> float:
    return 0.5 * math.erfc(-z / math.sqrt(2.0))


@helper
def _normal_quantile(share: float) -> float:
    """Newton's method on the log of the tail, which is concave, and so converges from anywhere."""
    tail = min(share, 1.0 - share)
    z = -math.sqrt(-2.0 * math.log(2.0 * tail))
    for _ in range(50):
        cdf = _normal_cdf(z)
        step = math.log(cdf / tail) * cdf * math.sqrt(2.0 * math.pi) * math.exp(0.5 * z * z)
        z -= step
        if not abs(step) > 1e-9:
            break
    return z if share < 0.5 else -z


@helper
def _select(values: Floats, count: int, rank: int) -> tuple[float, float]:
    """The values of this rank and the next, by Hoare's partitioning."""
    low, high = 0, count - 1
    while low < high:
        pivot, i, k = values[(low + high) // 2], low, high
        while i <= k:
            while values[np.uint64(i)] < pivot:
                i += 1
            while pivot < values[np.uint64(k)]:
                k -= 1
            if i <= k:
                values[i], values[k], i, k = values[k], values[i], i + 1, k - 1
        low, high = i if k < rank else low, k if rank < i else high
    following = np.inf
    for i in range(rank + 1, count):
        following = min(following, values[i])
    return values[rank], following


@helper
def _quantile(
    draws: Floats, count: int, z: float, mean: float, spread: float, window: Floats
) -> float:
    """NumPy's linear quantile at a normal score. Only the draws near a guess are sorted."""
    if math.isnan(z):
        return np.nan
    place = _normal_cdf(z) * (count - 1)
    rank, guess = int(place), mean + spread * max(-4.0, min(z, 4.0))
    low = high = guess
    lower = upper = reach = spread * (0.02 + 5.0 / math.sqrt(count))
    while True:
        low, high, below, inside = low - lower, high + upper, 0, 0
        for i in range(0, draws.size, LANES):
            value = load(draws, i)
            below += bit_count(set_bits(value < low))
            bits = set_bits((value >= low) & (value <= high))
            while bits:
                window[np.uint64(inside)] = draws[np.uint64(i + trailing_zeros(bits))]
                inside, bits = inside + 1, bits & (bits - 1)
        if below <= rank and min(rank + 1, count - 1) < below + inside:
            value, following = _select(window, inside, rank - below)
            return value if place == rank else value + (place - rank) * (following - value)
        reach = 2.0 * reach + 1e-16 * abs(guess) + 1e-300
        lower, upper = (reach, 0.0) if below > rank else (0.0, reach)


@helper
def _moments(values: Floats, start: int, stop: int) -> tuple[int, float, float, float]:
    """The number of values that are not NaN, their mean, and their summed squares and cubes."""
    whole, count = start + (stop - start) // LANES * LANES, 0
    totals = squares = cubes = splat(0.0)
    for i in range(start, whole, LANES):
        value = load(values, i)
        totals, count = (
            totals + where(present(value), value, 0.0),
            count + bit_count(set_bits(present(value))),
        )
    total = lane_sum(totals)
    for i in range(whole, stop):
        if not math.isnan(values[i]):
            total, count = total + values[i], count + 1
    mean = total / count
    for i in range(start, whole, LANES):
        value = load(values, i)
        change = where(present(value), value - mean, 0.0)
        squares, cubes = squares + change * change, fma(change * change, change, cubes)
    square, cube = lane_sum(squares), lane_sum(cubes)
    for i in range(whole, stop):
        if not math.isnan(values[i]):
            square, cube = square + (values[i] - mean) ** 2, cube + (values[i] - mean) ** 3
    return count, mean, square, cube


@helper
def _acceleration(deleted: Floats, strata: Ints) -> float:
    """Efron's (1987), from the statistic without each unit."""
    squares = cubes = 0.0
    for s in range(strata.size - 1):
        count, _, square, cube = _moments(deleted, strata[s], strata[s + 1])
        weight = (count - 1) / max(count, 1)
        squares, cubes = squares + weight**2 * square, cubes - weight**3 * cube
    return cubes / (6.0 * squares * sqrt(squares)) if squares > 0.0 else 0.0


@helper
def _delete_rows(fitted: Fitted, j: int, rows: int, new_basis: bool, work: Work) -> None:
    """Each statistic without each row, up to a shift and a positive scale, by Sherman-Morrison."""
    slot, p, results = fitted.slots[j], work.influences.shape[0], fitted.results
    basis, coordinates = fitted.bases.vectors[slot], fitted.bases.rows[slot]
    ones, model, total, weight = work.vectors[0], work.vectors[1], 1.0, 0.0
    for a in range(p + 1 if new_basis else 0):
        target = work.influences[a] if a < p else ones
        scale(target, 0.0, rows)
        for b in range(a % p, p):
            add_scaled(target, coordinates[a, b], basis[b], rows)
    for i in range(0, rows, LANES):
        store(load(fitted.residuals, j, i), model, i)
    for a in range(p):
        effect = results.effects[a, j] / results.resid_norm[j]
        add_scaled(model, effect, basis[a], rows)
        total, weight = total + effect * effect, weight + coordinates[p, a] ** 2
    inverse = 1.0 / weight if weight > 0.0 else 0.0
    for i in range(0, rows, LANES):
        residual, value, root = load(fitted.residuals, j, i), load(model, i), load(ones, i)
        error = residual / load(fitted.bases.one_minus_leverage, slot, i)
        for a in range(p):
            store(-load(work.influences, a, i) * error, work.deleted, a, i)
        store(-residual * error, work.deleted, p, i)
        rest = total - value * value / (1.0 - root * root * inverse)
        store((residual * error - 1.0) / rest * total, work.deleted, p + 1, i)


@helper
def _corrected(
    draws: Floats, count: int, estimate: float, spread: float, acceleration: float, z: float
) -> tuple[float, float]:
    """The normal scores of the BCa interval's ends."""
    below, tied = 0, _TIED_WITHIN * spread
    for i in range(0, draws.size, LANES):
        value = load(draws, i) - estimate
        below += bit_count(set_bits(value < -tied)) + bit_count(set_bits(value <= tied))
    if not 0 < below < 2 * count:
        return np.nan, np.nan
    bias = _normal_quantile(below / (2.0 * count))
    low, high = 1.0 - acceleration * (bias - z), 1.0 - acceleration * (bias + z)
    return (
        bias + (bias - z) / low if low > 0.0 else np.nan,
        bias + (bias + z) / high if high > 0.0 else np.nan,
    )


@kernel
def summarise(
    fitted: Fitted,
    rows: int,
    draws: Floats,
    estimates: Floats,
    resamples: int,
    wanted: Flags,
    z: float,
    strata: Ints,
    deleted: Floats,
    start: int,
    stop: int,
    work: Work,
    out: Floats,
) -> None:
    """Fill ``out`` (HIGH + 1, statistics, responses) for the ``wanted`` statistics.

    The ends are at the normal scores ``-z`` and ``z``, or BCa's if there are ``strata``: bounds in
    the last axis of ``deleted``, or if that is empty in the rows.
    """
    for j in range(start, stop):
        if strata.size and not deleted.size:
            _delete_rows(
                fitted, j, rows, j == start or fitted.slots[j] != fitted.slots[j - 1], work
            )
        for a in range(wanted.size):
            if not wanted[a]:
                continue
            values = draws[j, a]
            for i in range(resamples, values.size):
                values[i] = np.nan
            count, mean, square, _ = _moments(values, 0, values.size)
            spread = sqrt(square / (count - 1)) if count > 1 else np.nan
            out[FAILED, a, j], out[MEAN, a, j], out[SPREAD, a, j] = resamples - count, mean, spread
            out[LOW, a, j] = out[HIGH, a, j] = mean if spread == 0.0 or count == 1 else np.nan
            if 0.0 < spread < np.inf:
                scores = -z, z
                if strata.size:
                    skew = _acceleration(deleted[j, a] if deleted.size else work.deleted[a], strata)
                    scores = _corrected(values, count, estimates[a, j], spread, skew, z)
                for side in range(2):
                    out[LOW + side, a, j] = _quantile(
                        values, count, scores[side], mean, spread, work.window
                    )
