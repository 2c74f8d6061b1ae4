"""Least squares in double-double, one response at a time: the route that settles every hard case.

With X'WX = R'R, the effects solve R'z = X'Wy and the coefficients Rb = z. A response is constant,
or a perfect fit, where its residual norm is within ``EXACT_BELOW`` times the level that rounding
the data could leave (``triangular.rounding_level``).
"""

from typing import NamedTuple

import numpy as np

from fastanova.kernels.fit.results import (
    ALIASED,
    CONSTANT,
    NEEDS_OWN_FACTOR,
    NO_RESIDUAL_DF,
    NON_FINITE,
    PERFECT_FIT,
    Results,
    is_constant,
)
from fastanova.kernels.linalg.factorise import (
    Factor,
    Factors,
    add_products,
    condition,
    decompose,
    factor_rows,
    fill_gram,
    measure,
    new_factor,
    rank_of,
    save_factor,
    solve_unshifted,
)
from fastanova.kernels.linalg.orthonormal import fill_basis, invert
from fastanova.kernels.linalg.sandwich import inflation
from fastanova.kernels.linalg.tolerances import EXACT_BELOW, UNIT_LEVERAGE_SLACK
from fastanova.kernels.linalg.triangular import back_solve, forward_solve, rounding_level
from fastanova.kernels.simd.arrays import Floats, Ints, padded, scratch
from fastanova.kernels.simd.compiling import helper, kernel, pair
from fastanova.kernels.simd.double_double import (
    CHUNK,
    add_multiple,
    at,
    clear,
    divided,
    inner,
    minus_product,
    negated,
    plus,
    plus_product,
    put,
    root,
    two_sum,
    weighted_dot,
)
from fastanova.kernels.simd.lanes import (
    LANES,
    load,
    present,
    set_bits,
    splat,
    sqrt,
    store,
    where,
)
from fastanova.kernels.simd.views import Problems, copy_rows, locate, offset_of

# Under this many rounding levels, a difference of 32-digit squares has fewer than 15 digits.
_RESUM_BELOW = 1e9


class Response(NamedTuple):
    """Scratch for one response: its values, its effects and its coefficients."""

    values: Floats
    effects: Floats
    coef: Floats


class Sandwich(NamedTuple):
    """Scratch for a robust covariance: ``meat.columns`` is the orthonormal basis."""

    cov: int
    meat: Factor
    one_minus_leverage: Floats
    places: Ints


def new_response(rows: int, columns: int) -> Response:
    return Response(scratch(padded(rows, LANES)), *scratch(2, columns + 1, 2))


def new_sandwich(cov: int, basis: Floats, one_minus_leverage: Floats, columns: int) -> Sandwich:
    return Sandwich(
        cov,
        new_factor(one_minus_leverage.size, columns, basis),
        one_minus_leverage,
        scratch(columns, dtype=np.int64),
    )


@helper
def subtract_fit(
    values: Floats, offset: float, columns: Floats, coef: Floats, count: int, rows: int
) -> None:
    """Take ``offset + coef @ columns`` from the values, rounding only the result."""
    zero = splat(0.0)
    for i in range(0, rows, LANES):
        rest = two_sum(load(values, i), splat(-offset))
        for a in range(count):
            rest = plus_product(rest, (load(columns, a, i), zero), negated(at(coef, a)))
        store(rest[0] + rest[1], values, i)


@helper
def _residual_norm(factor: Factor, response: Response, rows: int) -> float:
    """Overwrite the values with their residuals, and return their norm."""
    p, coef = factor.kept.size - 1, response.coef
    for k in range(p):
        put(at(response.effects, k), coef, k)
    back_solve(factor.upper, factor.kept, p, coef)
    subtract_fit(response.values, 0.0, factor.columns, coef, p, rows)
    return root(weighted_dot(factor.weights, response.values, response.values, 0, rows))[0]


@helper
def solve_response(
    factor: Factor,
    intercept: int,
    rows: int,
    n: int,
    response: Response,
    want_residuals: bool,
    results: Results,
    j: int,
    refined: Floats,
) -> tuple[float, float]:
    """Fit the loaded response as response ``j``, with its coefficients in ``refined``.

    Returns its residual norm (0 for an exact fit) and rounding level, as scaled.
    """
    values, effects, coef = response
    p = factor.kept.size - 1
    centred, ones = factor.kept[p], factor.upper[p]
    results.n[j] = n
    scale, shift = condition(values, factor.weights, rows, centred)
    if scale == 0.0:
        results.status[j] = NON_FINITE
        results.mean[j] = results.resid_norm[j] = np.nan
        for k in range(p):
            results.effects[k, j] = refined[k] = np.nan
        return 0.0, 0.0

    clear(effects)
    square = (0.0, 0.0)
    for first in range(0, rows, CHUNK):
        last = min(first + CHUNK, rows)
        add_products(factor, 0, p + 1 - intercept, values, first, last, effects)
        square = plus(square, weighted_dot(factor.weights, values, values, first, last))
    total = at(effects, 0 if intercept else p)
    total_weight = inner(ones, ones, p) if centred else (factor.norms[p] ** 2, 0.0)
    average = divided(total, total_weight)
    mean = shift + average[0]
    norm = sqrt(square[0] + shift * (2.0 * total[0] + shift * total_weight[0]))
    spread = root(minus_product(square, total, average))[0] if centred else norm
    constant = is_constant(spread, mean, factor.norms[p])

    forward_solve(factor.upper, factor.kept, p, effects)
    residual = root(plus(square, negated(inner(effects, effects, p))))[0]
    for k in range(p):
        put((0.0, 0.0) if constant else at(effects, k), coef, k)
    add_multiple(coef, (mean if constant else shift, 0.0), ones, p)
    solve_unshifted(factor, p, coef)
    level = rounding_level(norm, coef, factor.norms, p)
    rank = rank_of(factor.kept)
    for k in range(p):
        estimable = factor.kept[k] and not factor.involved[k]
        refined[k] = coef[k, 0] * (factor.scales[k] / scale) if estimable else np.nan
    if want_residuals or residual < _RESUM_BELOW * level:
        residual = _residual_norm(factor, response, rows)

    status = (ALIASED if rank < p else 0) | (NO_RESIDUAL_DF if n == rank else 0)
    if constant:
        status |= CONSTANT
    elif n > rank and residual <= EXACT_BELOW * level:
        status |= PERFECT_FIT
    exact = status & ~ALIASED != 0
    if centred:
        add_multiple(effects, two_sum(shift, -mean), ones, p)
    for k in range(p):
        results.effects[k, j] = 0.0 if constant or n == 0 else effects[k, 0] / scale
    resid_norm = EXACT_BELOW * level if exact else residual
    results.resid_norm[j] = resid_norm / scale if resid_norm > 0.0 else 1.0
    results.mean[j] = mean / scale
    results.status[j] = status
    return 0.0 if exact else residual, level


@helper
def _save_meat(
    factor: Factor,
    sandwich: Sandwich,
    residuals: Floats,
    rows: int,
    n: int,
    norm: float,
    level: float,
    packed: Floats,
) -> None:
    """Store the root of the robust covariance of the effects, over the residual norm."""
    meat, p = sandwich.meat, factor.kept.size - 1
    rank, undefined = rank_of(factor.kept), False
    for i in range(0, rows if sandwich.cov >= 2 else 0, LANES):
        undefined |= set_bits(load(sandwich.one_minus_leverage, i) < UNIT_LEVERAGE_SLACK) != 0
    # Residuals at the level of rounding must not hide a singular covariance, so first try
    # without them. If the rest have full rank, they count like any others.
    noise = 2.0 * level / factor.norms[p]
    while norm > 0.0 and not undefined:
        dropped = 0
        for i in range(0, rows, LANES):
            residual = load(residuals, i)
            score = load(factor.weights, i) * residual / norm
            score *= score * inflation(
                sandwich.cov, load(sandwich.one_minus_leverage, i), splat(n), rank
            )
            store(where(abs(residual) > noise, score, 0.0), meat.weights, i)
            dropped |= set_bits((abs(residual) <= noise) & (score > 0.0))
        clear(meat.upper[p])
        measure(meat, p, rows)
        fill_gram(meat, 0, p, 0, rows, meat.upper)
        decompose(meat, 0)
        if rank_of(meat.kept) < rank or not dropped:
            break
        noise = 0.0
    for a in range(p):
        for b in range(a + 1):
            value = meat.upper[a, b, 0] if norm > 0.0 else 0.0
            packed[a * (a + 1) // 2 + b] = np.nan if undefined else value


@kernel
def add_lone_rows(
    basis: Floats, weights: Floats, one_minus_leverage: Floats, rows: int, out: Floats
) -> None:
    """Add to ``out`` the projector onto the rows of leverage 1, in the orthonormal basis."""
    for i in range(rows):
        for a in range(out.shape[0] if one_minus_leverage[i] < UNIT_LEVERAGE_SLACK else 0):
            for b in range(out.shape[0]):
                out[a, b] += weights[i] * basis[a, i] * basis[b, i]


def _fit_on_shared_factor(
    problems: Problems,
    factor: Factor,
    n: int,
    responses: Ints,
    response: Response,
    sandwich: Sandwich | None,
    results: Results,
    refined: Floats,
    meat: Floats,
) -> None:
    """Fit the listed responses. One with a missing value is marked ``NEEDS_OWN_FACTOR``."""
    rows = problems.bounds[1]
    for k in range(responses.size):
        j = responses[k]
        copy_rows(problems.y, j * problems.y.response_step, rows, response.values)
        missing = 0
        for i in range(0, rows, LANES):
            missing |= set_bits(
                ~present(load(response.values, i)) & (load(factor.weights, i) > 0.0)
            )
        if missing:
            results.status[j] = NEEDS_OWN_FACTOR
            continue
        robust = sandwich is not None
        norm, level = solve_response(
            factor, problems.intercept, rows, n, response, robust, results, j, refined[k]
        )
        if sandwich is not None:
            _save_meat(factor, sandwich, response.values, rows, n, norm, level, meat[k])


def _fit_on_own_factors(
    problems: Problems,
    factor: Factor,
    responses: Ints,
    response: Response,
    sandwich: Sandwich | None,
    results: Results,
    refined: Floats,
    meat: Floats,
    factors: Factors,
    lone: Floats,
) -> None:
    """Factor and fit each listed problem. ``factor`` is scratch."""
    intercept = problems.intercept
    for k in range(responses.size):
        j = responses[k]
        column, first, rows = locate(problems, j)
        copy_rows(problems.y, offset_of(problems.y, column, first), rows, response.values)
        n = factor_rows(problems, j, response.values, factor)
        if n < 0:
            results.status[j] = -n
            continue
        save_factor(factor, factors, k)
        robust = sandwich is not None
        norm, level = solve_response(
            factor, intercept, rows, n, response, robust, results, j, refined[k]
        )
        if sandwich is not None:
            invert(factor, 0, factor.kept.size - 1)
            fill_basis(
                factor, 0, rows, sandwich.places, sandwich.meat.columns, sandwich.one_minus_leverage
            )
            add_lone_rows(
                sandwich.meat.columns, factor.weights, sandwich.one_minus_leverage, rows, lone[k]
            )
            _save_meat(factor, sandwich, response.values, rows, n, norm, level, meat[k])


# Each is indexed by whether it is given a sandwich.
fit_on_shared_factor = pair(_fit_on_shared_factor)
fit_on_own_factors = pair(_fit_on_own_factors)
