"""Tests of a model's assumptions, from each response's weighted residuals e.

RESET (Ramsey 1969) is the F test of the fitted values' squares and cubes. Breusch-Pagan in
Koenker's (1981) form is n R² of e² on the design. Jarque and Bera's (1980) statistic is
n (skewness² + (kurtosis - 3)² / 4) / 6. Durbin and Watson's (1950) is
sum (e[i] - e[i-1])² / sum e².
"""

import numpy as np
from numpy.typing import NDArray

from fastanova.kernels.linalg.factorise import inverse_power_of_two, rank_of
from fastanova.kernels.linalg.tolerances import IN_SPAN_SQUARE, LOSS_LIMIT, ROUNDING_OF_RESIDUALS
from fastanova.kernels.rows.orthonormal_fits import (
    Bases,
    Fitted,
    Work,
    factor_own_rows,
    save_basis,
    save_residuals,
)
from fastanova.kernels.simd.arrays import Floats, Ints
from fastanova.kernels.simd.bits import low_bits, mix
from fastanova.kernels.simd.compiling import helper, inlined, kernel
from fastanova.kernels.simd.lanes import (
    LANES,
    Lanes,
    fma,
    lane,
    lane_sum,
    load,
    load_transposed,
    splat,
    sqrt,
    store,
    where,
)
from fastanova.kernels.simd.views import Problems, View, fetch, look_ahead, nothing_ahead, pack

# The rows of the results. RESET is the ratio of ``tails``.
RESET, RESET_DF, BREUSCH_PAGAN, BREUSCH_PAGAN_DF, JARQUE_BERA, DURBIN_WATSON = range(6)
# The rows of ``vectors``, the last of which belong to the basis, and of ``coordinates``.
_ERROR, _SQUARE, _CUBE, _KEPT, _INVERSE_ROOT = range(5)
_MODEL, _ONES = _KEPT, _INVERSE_ROOT
VECTORS = _INVERSE_ROOT + 1
_AHEAD = 128  # responses are fetched so many at a time


@inlined
def _combined(basis: Floats, coordinates: Floats, row: int, i: int) -> Lanes:
    total = splat(0.0)
    for a in range(coordinates.shape[1]):
        total = fma(load(basis, a, i), coordinates[row, a], total)
    return total


@helper
def _prepare(bases: Bases, rows: int, vectors: Floats, coordinates: Floats) -> None:
    roots = splat(0.0)
    for i in range(0, rows, LANES):
        roots += load(bases.roots, 0, i)
    scale = inverse_power_of_two(lane_sum(roots))  # so that cubes stay in range, in any units
    for i in range(0, rows, LANES):
        root = load(bases.roots, 0, i) * scale
        store(where(root > 0.0, 1.0 / root, 0.0), vectors, _INVERSE_ROOT, i)
    for a in range(coordinates.shape[1]):
        total = splat(0.0)
        for i in range(0, rows, LANES):
            total += load(bases.vectors, 0, a, i)
        coordinates[_ONES, a] = lane_sum(total)


@helper
def _adjust_powers(
    basis: Floats, rows: int, vectors: Floats, coordinates: Floats
) -> tuple[float, float, float]:
    """The Gram matrix of what is left of the square and the cube, from those vectors themselves."""
    ss = sc = cc = splat(0.0)
    for i in range(0, rows, LANES):
        square = load(vectors, _SQUARE, i) - _combined(basis, coordinates, _SQUARE, i)
        cube = load(vectors, _CUBE, i) - _combined(basis, coordinates, _CUBE, i)
        ss, sc, cc = fma(square, square, ss), fma(square, cube, sc), fma(cube, cube, cc)
    return lane_sum(ss), lane_sum(sc), lane_sum(cc)


@inlined
def _reset(
    basis: Floats,
    rows: int,
    gram: tuple[float, float, float],
    along: float,
    across: float,
    vectors: Floats,
    coordinates: Floats,
) -> tuple[float, int]:
    """What the square and the cube of the fitted values explain, and the rank that they add.

    ``gram`` is theirs, and ``along`` and ``across`` their products with the residuals.
    """
    first, cross, second = gram
    for a in range(coordinates.shape[1]):
        square, cube = coordinates[_SQUARE, a], coordinates[_CUBE, a]
        first, cross, second = first - square * square, cross - square * cube, second - cube * cube
    if not (
        first * LOSS_LIMIT > gram[0] and (second - cross * cross / first) * LOSS_LIMIT > gram[2]
    ):
        first, cross, second = _adjust_powers(basis, rows, vectors, coordinates)
    explained, df, left = 0.0, 0, second
    if first > IN_SPAN_SQUARE * gram[0]:
        explained, df = along * along / first, 1
        across, left = across - along * cross / first, second - cross * cross / first
    if second > IN_SPAN_SQUARE * gram[2] and left > ROUNDING_OF_RESIDUALS * second:
        explained, df = explained + across * across / left, df + 1
    return explained, df


@inlined
def _durbin_watson(rows: int, n: int, vectors: Floats) -> float:
    """The sum of squared steps between the rows that count."""
    errors = vectors[_ERROR] if n == rows else vectors[_KEPT]
    count = 0
    for i in range(rows if n < rows else 0):
        errors[np.uint64(count)] = vectors[_ERROR, i]
        count += vectors[_INVERSE_ROOT, i] > 0.0
    whole, squares = (n - 1) // LANES * LANES, splat(0.0)
    for i in range(0, whole, LANES):
        step = load(errors, i + 1) - load(errors, i)
        squares = fma(step, step, squares)
    total = lane_sum(squares)
    for i in range(whole, n - 1):
        total += (errors[i + 1] - errors[i]) ** 2
    return total


@helper
def _diagnose(
    basis: Floats, rows: int, n: int, rank: int, vectors: Floats, coordinates: Floats, out: Floats
) -> None:
    """From the residuals and, where their square goes, the weighted fitted values."""
    p, length = coordinates.shape[1], 0.0
    for a in range(p):
        length += coordinates[_MODEL, a] ** 2
    scale = 1.0 / sqrt(length) if length > 0.0 else 0.0
    e1 = e2 = e3 = e4 = squares = crosses = cubes = se = ce = splat(0.0)
    for i in range(0, rows, LANES):
        error, weighted = load(vectors, _ERROR, i), load(vectors, _SQUARE, i) * scale
        fitted = weighted * load(vectors, _INVERSE_ROOT, i)
        square, cube, u = weighted * fitted, weighted * fitted * fitted, error * error
        store(square, vectors, _SQUARE, i)
        store(cube, vectors, _CUBE, i)
        e1, e2, e3, e4 = e1 + error, e2 + u, fma(u, error, e3), fma(u, u, e4)
        squares, cubes = fma(square, square, squares), fma(cube, cube, cubes)
        crosses, se, ce = fma(square, cube, crosses), fma(square, error, se), fma(cube, error, ce)
    mean, second, third, fourth = (
        lane_sum(e1) / n,
        lane_sum(e2) / n,
        lane_sum(e3) / n,
        lane_sum(e4) / n,
    )

    spread = along = spanned = 0.0
    for a in range(p):
        us = ss = cs = splat(0.0)
        for i in range(0, rows, LANES):
            error, q = load(vectors, _ERROR, i), load(basis, a, i)
            us = fma(fma(error, error, -second), q, us)
            ss, cs = fma(load(vectors, _SQUARE, i), q, ss), fma(load(vectors, _CUBE, i), q, cs)
        coordinates[_SQUARE, a], coordinates[_CUBE, a], effect = (
            lane_sum(ss),
            lane_sum(cs),
            lane_sum(us),
        )
        spread, along = spread + effect * effect, along + effect * coordinates[_ONES, a]
        spanned += coordinates[_ONES, a] ** 2
    adds_constant = n - spanned > 1e3 * ROUNDING_OF_RESIDUALS * n
    spread += along * along / (n - spanned) if adds_constant else 0.0
    varies = fourth - second * second > ROUNDING_OF_RESIDUALS * fourth and rank + adds_constant > 1
    out[BREUSCH_PAGAN] = spread / (fourth - second * second) if varies else np.nan
    out[BREUSCH_PAGAN_DF] = rank + adds_constant - 1

    gram = lane_sum(squares), lane_sum(crosses), lane_sum(cubes)
    explained, df = _reset(basis, rows, gram, lane_sum(se), lane_sum(ce), vectors, coordinates)
    left = n * second - explained
    ratio = explained / left if left > 0.01 * ROUNDING_OF_RESIDUALS * explained else np.inf
    out[RESET], out[RESET_DF] = ratio if 0 < df < n - rank else np.nan, df

    variance = second - mean * mean
    skew = third - mean * (3.0 * second - 2.0 * mean * mean)
    tails = fourth - mean * (4.0 * third - mean * (6.0 * second - 3.0 * mean * mean))
    out[JARQUE_BERA] = (
        n / 6.0 * (skew * skew / variance**3 + (tails / variance**2 - 3.0) ** 2 / 4.0)
    )
    out[DURBIN_WATSON] = _durbin_watson(rows, n, vectors) / (n * second)


@helper
def _load_columns(y: View, rows: int, starts: Ints, panel: Floats, columns: Floats) -> Lanes:
    """Copy ``LANES`` responses to the rows of ``columns``, and return their checksums."""
    pack(y, starts, 0, rows, panel, 0, 1, nothing_ahead(y))
    checksum = splat(0.0)
    for i in range(rows):
        checksum = mix(checksum, load(panel, i))
    for i in range(0, rows, LANES):
        for k in range(LANES):
            starts[k] = i + k
        for k, column in enumerate(load_transposed(panel, starts, 0)):
            store(column, columns, k, i)
    return low_bits(checksum)


@kernel
def diagnose_complete(
    problems: Problems,
    sources: Ints,
    responses: Ints,
    fits: tuple[Floats, Floats, Floats],
    bases: Bases,
    n: int,
    rank: int,
    loading: tuple[Ints, Floats, Floats],
    vectors: Floats,
    coordinates: Floats,
    out: Floats,
    checksums: NDArray[np.uint32],
) -> None:
    """For responses whose float64 centres, effects and units, in ``fits``, give their residuals."""
    (centres, effects, units), (starts, panel, columns) = fits, loading
    y, rows, basis = problems.y, problems.bounds[1], bases.vectors[0]
    steps, ahead = (rows + LANES - 1) // LANES, nothing_ahead(y)
    _prepare(bases, rows, vectors, coordinates)
    checksum = splat(0.0)
    for place, j in enumerate(responses):
        if place % _AHEAD == 0:
            later = (sources[j] + _AHEAD) * y.response_step
            ahead = look_ahead(y, later, _AHEAD, rows, _AHEAD * steps)
        if place % LANES == 0:
            for k in range(LANES):
                starts[k] = sources[responses[min(place + k, responses.size - 1)]] * y.response_step
            checksum = _load_columns(y, rows, starts, panel, columns)
        checksums[j], scale = lane(checksum, place % LANES), 1.0 / units[j]
        for a in range(coordinates.shape[1]):
            coordinates[_MODEL, a] = effects[a, j] * scale
        for i in range(0, rows, LANES):
            fetch(ahead, place % _AHEAD * steps + i // LANES)
            root, fitted = load(bases.roots, 0, i), _combined(basis, coordinates, _MODEL, i)
            error = (load(columns, place % LANES, i) - centres[j]) * (scale * root) - fitted
            store(where(root > 0.0, error, 0.0), vectors, _ERROR, i)
            store(fitted, vectors, _SQUARE, i)
        _diagnose(basis, rows, n, rank, vectors, coordinates, out[j])


@kernel
def diagnose_own(
    problems: Problems,
    sources: Ints,
    responses: Ints,
    work: Work,
    one: Fitted,
    vectors: Floats,
    coordinates: Floats,
    out: Floats,
) -> None:
    """Refit each response in double-double, in the scratch ``one``."""
    for j in responses:
        rows, n = factor_own_rows(problems, sources[j], work)
        save_basis(work.factor, rows, 0, work, one.bases)
        save_residuals(work.factor, problems.intercept, rows, n, 0, work, one)
        _prepare(one.bases, rows, vectors, coordinates)
        for a in range(problems.columns):
            coordinates[_MODEL, a] = one.results.effects[a, 0] / one.results.resid_norm[0]
        for i in range(0, rows, LANES):
            store(load(one.residuals, 0, i), vectors, _ERROR, i)
            store(_combined(one.bases.vectors[0], coordinates, _MODEL, i), vectors, _SQUARE, i)
        _diagnose(
            one.bases.vectors[0], rows, n, rank_of(work.factor.kept), vectors, coordinates, out[j]
        )
