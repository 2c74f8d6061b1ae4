"""The count, mean and sum of squares of replicates, which can be merged without loss.

Two parts whose means differ by d merge as S = S1 + S2 + d² n1 n2 / (n1 + n2) (Chan, Golub and
LeVeque 1979).
"""

import math

import numpy as np

from fastanova.kernels.inference.hypothesis import Directions
from fastanova.kernels.simd.arrays import Floats, Ints
from fastanova.kernels.simd.compiling import helper, inlined, kernel
from fastanova.kernels.simd.lanes import LANES, Lanes, fma, lane, load, present, splat, store, where

# A tally's last axis.
COUNT, MEAN, SQUARES = range(3)
# What is tallied of a test, and of an estimate.
REJECTED, MEAN_SQUARE = range(2)
ESTIMATE, SQUARED_ERROR, VARIANCE, COVERED = range(4)

_Sums = tuple[Lanes, Lanes, Lanes]


@inlined
def _load(values: Floats, j: int, stop: int, spare: Floats) -> Lanes:
    """A vector, with NaN beyond ``stop``. An array of one value has it for all."""
    if values.size > 1 and j + LANES <= stop:
        return load(values, j)
    if values.size == 1 and j + LANES <= stop:
        return splat(values[0])
    store(np.nan, spare, 0)
    for k in range(stop - j):
        spare[k] = values[min(j + k, values.size - 1)]
    return load(spare, 0)


@inlined
def _first(values: Floats, start: int, stop: int) -> float:
    """A value near the mean, to sum about."""
    for j in range(start, min(stop, start + 256)):
        if math.isfinite(values[j]):
            return values[j]
    return 0.0


@inlined
def _plus(sums: _Sums, deviation: Lanes) -> _Sums:
    seen = present(deviation)
    deviation = where(seen, deviation, 0.0)
    return (
        where(seen, sums[0] + 1.0, sums[0]),
        sums[1] + deviation,
        fma(deviation, deviation, sums[2]),
    )


@inlined
def _indicator(outcome: Lanes, defined: Lanes) -> Lanes:
    return where(present(defined), where(outcome, 1.0, 0.0), np.nan)


@helper
def _save(sums: _Sums, centre: float, out: Floats) -> None:
    count = total = squares = 0.0
    for k in range(LANES):
        count, total, squares = (
            count + lane(sums[0], k),
            total + lane(sums[1], k),
            squares + lane(sums[2], k),
        )
    mean = total / count if count else 0.0
    out[COUNT], out[MEAN], out[SQUARES] = count, centre + mean, squares - total * mean


@kernel
def tally_tests(
    statistic: Floats,
    critical: Floats,
    mean_square: Floats,
    bounds: Ints,
    spare: Floats,
    out: Floats,
) -> None:
    """Fill ``out[segment, term]``. A test rejects where its statistic reaches ``critical``."""
    zero = splat(0.0)
    for s in range(bounds.size - 1):
        start, stop = bounds[s], bounds[s + 1]
        for t in range(statistic.shape[0]):
            centre = _first(mean_square[t], start, stop)
            rejected = squares = (zero, zero, zero)
            for j in range(start, stop, LANES):
                value = _load(statistic[t], j, stop, spare)
                rejected = _plus(
                    rejected, _indicator(value >= _load(critical[t], j, stop, spare), value)
                )
                squares = _plus(
                    squares,
                    where(present(value), _load(mean_square[t], j, stop, spare) - centre, np.nan),
                )
            _save(rejected, 0.0, out[s, t, REJECTED])
            _save(squares, centre, out[s, t, MEAN_SQUARE])


@kernel
def tally_estimates(
    estimate: Floats,
    se: Floats,
    critical: Floats,
    truth: Floats,
    bounds: Ints,
    spare: Floats,
    out: Floats,
) -> None:
    """Fill ``out[segment, parameter]``. Intervals reach ``critical`` standard errors each way."""
    zero = splat(0.0)
    for s in range(bounds.size - 1):
        start, stop = bounds[s], bounds[s + 1]
        for a in range(estimate.shape[0]):
            centre, true = _first(estimate[a], start, stop), truth[s, a]
            multiples = critical[min(a, critical.shape[0] - 1)]
            typical = _first(se[a], start, stop) ** 2 if se.shape[1] >= stop else 0.0
            values = errors = variances = covered = (zero, zero, zero)
            for j in range(start, stop, LANES):
                value, spread = _load(estimate[a], j, stop, spare), _load(se[a], j, stop, spare)
                error, reach = value - true, spread * _load(multiples, j, stop, spare)
                values, errors = _plus(values, value - centre), _plus(errors, error * error)
                variances = _plus(variances, fma(spread, spread, -typical))
                covered = _plus(covered, _indicator(abs(error) <= reach, error + reach))
            _save(values, centre, out[s, a, ESTIMATE])
            _save(errors, 0.0, out[s, a, SQUARED_ERROR])
            _save(variances, typical, out[s, a, VARIANCE])
            _save(covered, 0.0, out[s, a, COVERED])


@kernel
def merge(total: Floats, part: Floats) -> None:
    """Add tallies, a row each, by the formula of Chan, Golub and LeVeque (1979)."""
    for k in range(total.shape[0]):
        if part[k, COUNT] > 0:
            count, gap = total[k, COUNT] + part[k, COUNT], part[k, MEAN] - total[k, MEAN]
            share = part[k, COUNT] / count
            total[k, SQUARES] += part[k, SQUARES] + gap * gap * total[k, COUNT] * share
            total[k, MEAN] = total[k, MEAN] + gap * share if total[k, COUNT] else part[k, MEAN]
            total[k, COUNT] = count


@kernel
def derive(
    effects: Floats,
    mean: Floats,
    resid_norm: Floats,
    ratio: Floats,
    df: Floats,
    df_resid: int,
    rows: Directions,
    spare: Floats,
    mean_square: Floats,
    estimate: Floats,
    se: Floats,
) -> None:
    """In one pass, what is tallied of ordinary fits on one factor. Outputs are padded to vectors.

    The last of ``ratio`` is the whole model's. After the coefficients come the variance and
    R squared, whose errors are NaN.
    """
    p, count = effects.shape
    for j in range(0, count, LANES):
        norm = _load(resid_norm, j, count, spare)
        for t in range(ratio.shape[0]):
            store(_load(ratio[t], j, count, spare) * norm * norm * (1.0 / df[t]), mean_square, t, j)
        for a in range(p):
            value = rows.values[a, p] * _load(mean, j, count, spare)
            for b in range(a, p):
                value = fma(rows.values[a, b], _load(effects[b], j, count, spare), value)
            store(value * rows.sizes[a], estimate, a, j)
        whole = _load(ratio[-1], j, count, spare)
        store(norm * norm * (1.0 / df_resid), estimate, p, j)
        store(whole / (whole + 1.0), estimate, p + 1, j)
    for a in range(p + 2):
        length = np.nan
        if a < p:
            length = 0.0
            for b in range(a, p):
                length += rows.values[a, b] ** 2
            length = math.sqrt(length / df_resid) * rows.sizes[a]
        for j in range(0, count, LANES):
            store(length * _load(resid_norm, j, count, spare), se, a, j)
