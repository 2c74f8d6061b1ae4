"""Fit many models, each some columns of one matrix, for their residual sums and PRESS.

PRESS is sum w (e / (1 - h))², the squared errors of predicting each row from the others (Allen
1974).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanova.kernels.fit.precise import Response, new_response, solve_response
from fastanova.kernels.fit.results import (
    ALIASED,
    NEEDS_PRECISION,
    Results,
    above_rounding,
    new_results,
)
from fastanova.kernels.linalg.factorise import Factor, factor_rows, narrowed, new_factor, rank_of
from fastanova.kernels.linalg.gram import Quad
from fastanova.kernels.linalg.orthonormal import fill_basis, invert
from fastanova.kernels.linalg.tolerances import LOSS_LIMIT, UNIT_LEVERAGE_SLACK
from fastanova.kernels.linalg.vectors import inner
from fastanova.kernels.simd.arrays import Flags, Floats, Ints, Slots, padded, scratch
from fastanova.kernels.simd.compiling import helper, inlined, kernel
from fastanova.kernels.simd.double_double import weighted_dot
from fastanova.kernels.simd.lanes import (
    LANES,
    Lanes,
    cell,
    fma,
    load,
    set_bits,
    splat,
    sqrt,
    store,
    where,
)
from fastanova.kernels.simd.products import EXACT_WIDE, TALL, multiply
from fastanova.kernels.simd.views import Problems, View, copy_rows, nothing_ahead, pack, view_of

Pair = tuple[Lanes, Lanes]


class Models(NamedTuple):
    """Model k has the terms ``members[k]``, and term t the rows ``bounds[t]:bounds[t + 1]`` of
    ``columns`` (columns, padded rows)."""

    columns: Floats
    bounds: Ints
    members: Flags
    intercepts: Flags


class Scores(NamedTuple):
    """Each is (slots, responses), padded to whole panels. ``resid_norm`` is as in ``Stats``, and
    the model's sum of squares and PRESS are over its square."""

    resid_norm: Floats
    explained: Floats
    press: Floats
    rank: Slots
    centred: Flags
    status: NDArray[np.uint8]


class Work(NamedTuple):
    """``design`` is a view of ``chosen``."""

    chosen: Floats
    design: View
    factor: Factor
    basis: Floats
    inflation: Floats
    places: Ints
    response: Response
    results: Results
    refined: Floats
    by_column: Floats
    effects: Floats
    sums: Floats


def new_work(rows: int, p: int) -> Work:
    chosen, tall_p = scratch(p, padded(rows, LANES)), padded(p, TALL)
    return Work(
        chosen,
        view_of(chosen.T[:, None]),
        new_factor(rows, p),
        scratch(p, padded(rows, LANES)),
        scratch(padded(rows, LANES)),
        scratch(p, dtype=np.int64),
        new_response(rows, p),
        new_results(1, p),
        np.empty(p),
        scratch(tall_p // TALL, padded(rows, LANES), TALL),
        scratch(tall_p, EXACT_WIDE),
        scratch(2, EXACT_WIDE),
    )


@helper
def _choose(models: Models, k: int, work: Work) -> int:
    """Copy a model's columns, and return their number with its intercept."""
    count = 0
    for term in range(models.members.shape[1]):
        if models.members[k, term]:
            for c in range(models.bounds[term], models.bounds[term + 1]):
                for i in range(0, work.chosen.shape[1], LANES):
                    store(load(models.columns, c, i), work.chosen, count, i)
                count += 1
    return count + models.intercepts[k]


@helper
def _factor(
    data: Problems, factor: Factor, intercept: int, response: Floats, work: Work
) -> tuple[int, int]:
    """Factor the chosen columns on a response's rows, or all. Returns those rows and the rank.

    ``work.inflation`` gets the inverse square of one minus each leverage.
    """
    rows, p = data.bounds[1], factor.kept.size - 1
    problems = Problems(work.design, data.y, data.weights, data.bounds, 1, p, intercept)
    n = factor_rows(problems, 0, response, factor)
    invert(factor, 0, p)
    fill_basis(factor, 0, rows, work.places, work.basis, work.inflation)
    for i in range(0, rows, LANES):
        one_minus_leverage = load(work.inflation, i)
        store(
            where(
                one_minus_leverage < UNIT_LEVERAGE_SLACK,
                np.nan,
                1.0 / (one_minus_leverage * one_minus_leverage),
            ),
            work.inflation,
            i,
        )
    return n, rank_of(factor.kept)


@helper
def _lay_out(factor: Factor, rows: int, union: Floats, work: Work) -> None:
    """Weight the basis, and lay out its coordinates on the ``union``, if any, for ``multiply``."""
    for a in range(factor.kept.size - 1):
        vector = work.basis[a]
        for i in range(0, rows, LANES):
            store(load(vector, i) * sqrt(load(factor.weights, i)), vector, i)
        for u in range(union.shape[0] if union.size else rows):
            work.by_column[a // TALL, u, a % TALL] = (
                inner(union[u], vector, rows) if union.size else vector[u]
            )


@inlined
def _less(rest: Quad, effects: Lanes, basis: Floats, a: int, i: int) -> Quad:
    return (
        fma(-effects, cell(basis, a, i), rest[0]),
        fma(-effects, cell(basis, a, i + 1), rest[1]),
        fma(-effects, cell(basis, a, i + 2), rest[2]),
        fma(-effects, cell(basis, a, i + 3), rest[3]),
    )


@inlined
def _four_rows(panel: Floats, i: int, k: int) -> Quad:
    return load(panel, i, k), load(panel, i + 1, k), load(panel, i + 2, k), load(panel, i + 3, k)


@inlined
def _add_squares(sums: Pair, rest: Quad, inflation: Floats, i: int) -> Pair:
    a, b, c, d = rest[0] * rest[0], rest[1] * rest[1], rest[2] * rest[2], rest[3] * rest[3]
    k = np.uint64(i)
    one, two, three = np.uint64(1), np.uint64(2), np.uint64(3)
    press = fma(a, inflation[k], fma(b, inflation[k + one], c * inflation[k + two]))
    return sums[0] + ((a + b) + (c + d)), sums[1] + fma(d, inflation[k + three], press)


@helper
def _sum_panel(panel: Floats, p: int, work: Work) -> None:
    """Leave in ``sums`` the residual sums and PRESS of a panel whose effects are known."""
    zero, basis, effects = splat(0.0), work.basis, work.effects
    for k in range(0, EXACT_WIDE, 2 * LANES):
        left = right = (zero, zero)
        for i in range(0, panel.shape[0], 4):
            first, second = _four_rows(panel, i, k), _four_rows(panel, i, k + LANES)
            for a in range(p):
                first = _less(first, load(effects, a, k), basis, a, i)
                second = _less(second, load(effects, a, k + LANES), basis, a, i)
            left = _add_squares(left, first, work.inflation, i)
            right = _add_squares(right, second, work.inflation, i)
        for row in range(2):
            store(left[row], work.sums, row, k)
            store(right[row], work.sums, row, k + LANES)


@kernel
def score_panels(
    data: Problems,
    models: Models,
    start: int,
    stop: int,
    panels: Floats,
    union: Floats,
    coordinates: Floats,
    means: Floats,
    first: int,
    work: Work,
    scores: Scores,
) -> None:
    """Fit models ``start:stop`` to weighted, centred ``panels`` (count, rows, EXACT_WIDE) of the
    responses from ``first`` on. What float64 cannot settle is marked ``NEEDS_PRECISION``.

    ``union`` is an orthonormal basis that spans every model, and ``coordinates`` are the panels'
    on it. If it is empty they are the panels themselves.
    """
    rows = data.bounds[1]
    for k in range(start, stop):
        p = _choose(models, k, work)
        factor = narrowed(work.factor, p)
        n, rank = _factor(data, factor, 1 * models.intercepts[k], work.refined[:0], work)
        _lay_out(factor, rows, union, work)
        fast, total_weight = factor.kept[p] and n > rank, splat(factor.norms[p] ** 2)
        for panel in range(panels.shape[0]):
            if fast:
                for a in range(0, p, TALL):
                    multiply(
                        coordinates[panel], work.by_column[a // TALL], work.effects[a : a + TALL]
                    )
                _sum_panel(panels[panel], p, work)
            for v in range(0, EXACT_WIDE, LANES):
                j, rss, explained = panel * EXACT_WIDE + v, load(work.sums, 0, v), splat(0.0)
                for a in range(models.intercepts[k], p):
                    explained = fma(load(work.effects, a, v), load(work.effects, a, v), explained)
                sound = rss * LOSS_LIMIT**2 > explained
                solved = set_bits(sound & above_rounding(rss, load(means, j), total_weight, p))
                store(sqrt(rss), scores.resid_norm, k, first + j)
                store(explained / rss, scores.explained, k, first + j)
                store(load(work.sums, 1, v) / rss, scores.press, k, first + j)
                for i in range(LANES):
                    place, usual = np.uint64(first + j + i), ALIASED * (rank < p)
                    scores.rank[k, place], scores.centred[k, place] = rank, True
                    scores.status[k, place] = usual if solved * fast >> i & 1 else NEEDS_PRECISION


@kernel
def score_precisely(
    data: Problems,
    models: Models,
    chosen: Ints,
    slots: Ints,
    responses: Ints,
    work: Work,
    scores: Scores,
) -> None:
    """Fit each chosen model to one response, on its own rows and in double-double."""
    rows, results, values = data.bounds[1], work.results, work.response.values
    for position in range(chosen.size):
        k, slot, j = chosen[position], slots[position], responses[position]
        p, intercept = _choose(models, k, work), 1 * models.intercepts[k]
        factor = narrowed(work.factor, p)
        copy_rows(data.y, j * data.y.response_step, rows, values)
        n, rank = _factor(data, factor, intercept, values, work)
        norm, _ = solve_response(
            factor, intercept, rows, n, work.response, True, results, 0, work.refined
        )
        explained = 0.0
        for a in range(intercept, p):
            explained += (results.effects[a, 0] / results.resid_norm[0]) ** 2
        for i in range(0, rows, LANES):
            store(load(values, i) * load(work.inflation, i), work.inflation, i)
        press = weighted_dot(factor.weights, values, work.inflation, 0, rows)[0]
        scores.resid_norm[slot, j], scores.explained[slot, j] = results.resid_norm[0], explained
        scores.press[slot, j] = press / (norm * norm) if norm > 0.0 else 0.0 * press
        scores.rank[slot, j], scores.centred[slot, j] = rank, factor.kept[p]
        scores.status[slot, j] = results.status[0]


@kernel
def project_panels(panels: Floats, basis: Floats, out: Floats) -> None:
    """``basis`` is (groups, rows, TALL), and ``out`` (panels, groups * TALL, EXACT_WIDE)."""
    for panel in range(panels.shape[0]):
        for group in range(basis.shape[0]):
            multiply(panels[panel], basis[group], out[panel, group * TALL : (group + 1) * TALL])


@kernel
def fill_panels(
    y: View, count: int, weights: Floats, starts: Ints, panels: Floats, shifts: Floats
) -> None:
    """Weight and centre ``count`` responses. ``shifts`` gets a value of each."""
    rows, vectors = weights.size, EXACT_WIDE // LANES
    first, total = 0, 0.0
    for i in range(rows):
        first, total = i if weights[i] > weights[first] else first, total + weights[i]
    for j in range(0, count, LANES):
        panel, v = panels[j // EXACT_WIDE], j // LANES % vectors
        for k in range(LANES):
            starts[k] = min(j + k, count - 1) * y.response_step
        pack(y, starts, 0, rows, panel, v, vectors, nothing_ahead(y))
        shift, mean = load(panel, first * vectors + v), splat(0.0)
        store(shift, shifts, j)
        for i in range(rows):
            value = load(panel, i * vectors + v) - shift if weights[i] > 0.0 else splat(0.0)
            store(value, panel, i * vectors + v)
            mean = fma(value, weights[i] / total, mean)
        for i in range(rows):
            store((load(panel, i * vectors + v) - mean) * sqrt(weights[i]), panel, i * vectors + v)
