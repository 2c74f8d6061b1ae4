"""Split a residual sum into lack of fit and pure error (Draper and Smith 1998, chapter 2).

Rows with equal predictors form a group. Lack of fit is the sum over groups of their weight times
their mean residual squared, and pure error is the rest.
"""

import numpy as np

from fastanova.kernels.rows.observed import counted_weight
from fastanova.kernels.simd.arrays import Floats, Ints, Slots
from fastanova.kernels.simd.compiling import kernel
from fastanova.kernels.simd.lanes import sqrt
from fastanova.kernels.simd.views import Problems, locate, offset_of, read

# The rows of the output of `split_residuals`.
LACK, PURE, DISTINCT = range(3)
_MOST_LOST = 4.0  # beyond this factor, pure error is summed and not found by subtraction
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@kernel
def number_rows(bits: Ints, bounds: Ints, table: Slots, codes: Slots) -> None:
    """Number the distinct rows of each segment from 0, in the order that they appear.

    ``table`` is scratch for hashing, twice as long as the longest segment.
    """
    for segment in range(bounds.size - 1):
        first, last, count = bounds[segment], bounds[segment + 1], 0
        size = 2 * (last - first)
        for place in range(size):
            table[place] = -1
        for i in range(first, last):
            key = np.uint64(0)
            for a in range(bits.shape[1]):
                key += np.uint64(bits[i, a])
                key = (key ^ (key >> np.uint64(32))) * _MULTIPLIER
            place = int(np.int64((key >> np.uint64(32)) * np.uint64(size) >> np.uint64(32)))
            while table[place] >= 0:
                same = True
                for a in range(bits.shape[1]):
                    same &= bits[first + table[place], a] == bits[i, a]
                if same:
                    break
                place = place + 1 if place + 1 < size else 0
            if table[place] < 0:
                table[place], codes[i], count = i - first, count, count + 1
            else:
                codes[i] = codes[first + table[place]]


@kernel
def split_residuals(
    problems: Problems,
    sources: Ints,
    units: Floats,
    residuals: Floats,
    codes: Slots,
    groups: Floats,
    out: Floats,
) -> None:
    """Fill a row of ``out`` for each problem, with sums of squares over its residual norm squared.

    ``codes`` has one for each row of each design. ``groups`` is scratch for their weights and sums.
    """
    weights, start = problems.weights, 0
    for j in range(sources.size):
        column, first, rows = locate(problems, sources[j])
        errors, start = residuals[start : start + rows], start + rows
        scale = 1.0 / sqrt(units[j])  # twice over, since the whole might overflow
        own = codes[column * rows if problems.x.response_step else first :]
        origin, used = offset_of(weights, column, first), groups[: min(rows, groups.shape[0])]
        for g in range(used.shape[0]):
            used[g, 0] = used[g, 1] = 0.0
        square = lack = distinct = 0.0
        for i in range(rows):
            weight, error = read(weights, origin + i * weights.row_step), errors[i] * scale * scale
            if scale != scale:  # a response that is not finite has its rows, but no residuals
                weight, error = counted_weight(problems, column, first + i), 0.0
            if weight > 0.0 and error == error:
                group = np.uint32(own[i])
                used[group, 0] += weight
                used[group, 1] += weight * error
                square += weight * error * error
        for g in range(used.shape[0]):
            if used[g, 0] > 0.0:
                used[g, 1] /= used[g, 0]
                lack, distinct = lack + used[g, 0] * used[g, 1] ** 2, distinct + 1.0
        pure = square - lack
        if not pure * _MOST_LOST > square:
            pure = 0.0
            for i in range(rows):
                weight = read(weights, origin + i * weights.row_step)
                error = errors[i] * scale * scale
                if weight > 0.0 and error == error:
                    pure += weight * (error - used[own[i], 1]) ** 2
        out[j, LACK], out[j, PURE], out[j, DISTINCT] = lack, pure, distinct
