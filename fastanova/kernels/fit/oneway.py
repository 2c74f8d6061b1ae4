"""One-way analysis of variance from each group's count, mean and sum of squares.

Both tests rest on sum w (mean - centre)² over the groups, where the centre is the mean weighted by
w. The classical weight is n. Welch's (1951) is n / s², and his test has its own correction and df.
Each row touches only its own group's sums, so the cost does not depend on the number of groups.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanova.kernels.fit.results import (
    ALIASED,
    CONSTANT,
    NO_RESIDUAL_DF,
    NON_FINITE,
    PERFECT_FIT,
    is_constant,
)
from fastanova.kernels.linalg.factorise import inverse_power_of_two
from fastanova.kernels.linalg.tolerances import EPSILON, EXACT_BELOW
from fastanova.kernels.simd.arrays import Floats, Ints, Slots, scratch
from fastanova.kernels.simd.compiling import helper, inlined, kernel
from fastanova.kernels.simd.lanes import (
    LANES,
    Lanes,
    fma,
    load,
    present,
    set_bits,
    splat,
    sqrt,
    store,
    where,
)
from fastanova.kernels.simd.views import View, nothing_ahead, pack, prefetch

_CHUNK = 512
# What is kept for each group. Its mean is its first value plus its average.
_FIRST, _COUNT, _AVERAGE, _SQUARE = range(4)
# The rows of the output.
RATIO, DF, DF_RESID, MEAN = range(4)


class Work(NamedTuple):
    starts: Ints
    panel: Floats
    groups: Floats
    results: Floats


def new_work(groups: int) -> Work:
    starts = scratch(LANES, dtype=np.int64)
    return Work(starts, scratch(_CHUNK, LANES), scratch(groups, 4, LANES), scratch(5, LANES))


@helper
def _summarise_groups(y: View, codes: Slots, work: Work) -> Lanes:
    """Find each group's count, mean and sum of squares about it, in two passes.

    They are in units that bring the largest value near 1. Returns that scale, or NaN
    where a value is infinite.
    """
    groups, panel, rows = work.groups, work.panel, codes.size
    for g in range(groups.shape[0]):
        for field in range(4):
            store(np.nan if field == _FIRST else 0.0, groups, g, field)
    size = splat(0.0)
    following = y.address + work.starts[0] + 2 * LANES * y.response_step
    fetch_step = y.row_step * (LANES if y.row_step == y.item_size else 1)
    for first in range(0, rows, _CHUNK):
        count = min(_CHUNK, rows - first)
        pack(y, work.starts, first, count, panel, 0, 1, nothing_ahead(y))
        for i in range(count):
            prefetch(following + (first + i) * fetch_step)
            g = codes[first + i]
            if g >= 0:
                value, origin = load(panel, i), load(groups, g, _FIRST)
                if set_bits(~present(origin)):
                    origin = where(present(origin), origin, value)
                    store(origin, groups, g, _FIRST)
                seen, size = present(value), max(size, abs(value))
                store(load(groups, g, _COUNT) + where(seen, 1.0, 0.0), groups, g, _COUNT)
                store(
                    load(groups, g, _AVERAGE) + where(seen, value - origin, 0.0),
                    groups,
                    g,
                    _AVERAGE,
                )
    scale = inverse_power_of_two(size)
    for g in range(groups.shape[0]):
        store(load(groups, g, _FIRST) * scale, groups, g, _FIRST)
        store(load(groups, g, _AVERAGE) * scale / load(groups, g, _COUNT), groups, g, _AVERAGE)
    for first in range(0, rows, _CHUNK):
        count = min(_CHUNK, rows - first)
        if rows > _CHUNK:
            pack(y, work.starts, first, count, panel, 0, 1, nothing_ahead(y))
        for i in range(count):
            g = codes[first + i]
            if g >= 0:
                value = fma(load(panel, i), scale, -load(groups, g, _FIRST)) - load(
                    groups, g, _AVERAGE
                )
                value = where(present(value), value, 0.0)
                store(fma(value, value, load(groups, g, _SQUARE)), groups, g, _SQUARE)
    return where(size < np.inf, scale, np.nan)


@inlined
def _mean_from(groups: Floats, g: int, origin: Lanes) -> Lanes:
    mean = (load(groups, g, _FIRST) - origin) + load(groups, g, _AVERAGE)
    return where(load(groups, g, _COUNT) > 0.0, mean, 0.0)


@inlined
def _weight(groups: Floats, g: int, welch: bool) -> Lanes:
    count = load(groups, g, _COUNT)
    return (
        where(count > 0.0, count * (count - 1.0) / load(groups, g, _SQUARE), 0.0)
        if welch
        else count
    )


@helper
def _between(groups: Floats, origin: Lanes, welch: bool) -> tuple[Lanes, Lanes, Lanes]:
    """The total weight, the weighted mean of the means, and their sum of squares about it.

    In the limit, a group of infinite weight is the centre, and adds nothing to the sum.
    """
    total = centre = square = splat(0.0)
    pinned = splat(np.nan)
    for g in range(groups.shape[0]):
        weight, mean = _weight(groups, g, welch), _mean_from(groups, g, origin)
        total, centre = total + weight, fma(weight, mean, centre)
        pinned = where(weight == np.inf, mean, pinned)
    centre = where(present(pinned), pinned, centre / total)
    for g in range(groups.shape[0]):
        weight, deviation = _weight(groups, g, welch), _mean_from(groups, g, origin) - centre
        square = fma(where(weight < np.inf, weight, 0.0) * deviation, deviation, square)
    return total, centre, square


@helper
def _test(scale: Lanes, welch: bool, work: Work) -> None:
    """Fill ``work.results``: the rows of the output, and then the status."""
    groups, zero = work.groups, splat(0.0)
    origin = reference = splat(np.nan)
    for g in range(groups.shape[0] - 1, -1, -1):
        origin = where(load(groups, g, _COUNT) > 0.0, load(groups, g, _FIRST), origin)
        reference = where(load(groups, g, _COUNT) > 0.0, load(groups, g, _AVERAGE), reference)
    n, centre, between = _between(groups, origin, False)
    within = levels = contrasts = lonely = flat = zero
    for g in range(groups.shape[0]):
        count, square, mean = (
            load(groups, g, _COUNT),
            load(groups, g, _SQUARE),
            _mean_from(groups, g, origin),
        )
        within, levels = within + square, levels + where(count > 0.0, 1.0, 0.0)
        contrasts = fma(abs(mean - reference), sqrt(count), contrasts)
        lonely = where(count == 1.0, 1.0, lonely)
        no_spread = (count > 1.0) & is_constant(sqrt(square), origin + mean, sqrt(count))
        flat += where(no_spread, 1.0, 0.0)
        store(where(no_spread, 0.0, square), groups, g, _SQUARE)

    mean = origin + centre
    norm = sqrt(fma(mean * mean, n, between + within))
    constant = is_constant(sqrt(between + within), mean, sqrt(n))
    # ``triangular.rounding_level``, for treatment coding.
    level = EXACT_BELOW * EPSILON * (fma(abs(origin + reference), sqrt(n), norm) + contrasts)
    perfect, no_df = sqrt(within) <= level, n == levels
    ratio = where(perfect, where(sqrt(between) > level, np.inf, np.nan), between / within)
    df_resid = n - levels
    if welch:
        total, _, square = _between(groups, origin, True)
        imbalance = zero
        for g in range(groups.shape[0]):
            count, weight = load(groups, g, _COUNT), _weight(groups, g, True)
            share = where(weight < np.inf, 1.0 - weight / total, 0.0)
            imbalance += where(count > 0.0, share * share / (count - 1.0), 0.0)
        imbalance /= levels * levels - 1.0
        perfect, no_df = flat > 1.0, no_df | (lonely > 0.0)
        df_resid = where(perfect | no_df, np.nan, 1.0 / (3.0 * imbalance))
        ratio = square / fma(2.0 * (levels - 2.0), imbalance, 1.0) / df_resid

    status = where(constant, CONSTANT, where(perfect & ~no_df, PERFECT_FIT, 0))
    status += where(no_df, NO_RESIDUAL_DF, 0) + where(levels < groups.shape[0], ALIASED, 0)
    undefined = constant | no_df | (levels < 2.0) | ~present(scale)
    store(where(undefined, np.nan, ratio), work.results, RATIO)
    store(max(levels - 1.0, 0.0), work.results, DF)
    store(df_resid, work.results, DF_RESID)
    store(mean / scale, work.results, MEAN)
    store(where(present(scale), status, NON_FINITE), work.results, MEAN + 1)


@kernel
def compare_groups(
    y: View,
    codes: Slots,
    welch: bool,
    start: int,
    stop: int,
    work: Work,
    out: Floats,
    status: NDArray[np.uint8],
) -> None:
    """Test responses ``start:stop``. A row whose code is negative is left out."""
    for origin in range(start, stop, LANES):
        for k in range(LANES):
            work.starts[k] = min(origin + k, stop - 1) * y.response_step
        _test(_summarise_groups(y, codes, work), welch, work)
        for k in range(min(LANES, stop - origin)):
            for row in range(MEAN + 1):
                out[row, origin + k] = work.results[row, k]
            status[origin + k] = work.results[MEAN + 1, k]
