"""Each response's weighted residuals and orthonormal basis Q = √W XR⁻¹, on its own rows."""

from typing import NamedTuple

import numpy as np

from fastanova.kernels.fit.precise import Response, new_response, solve_response
from fastanova.kernels.fit.results import Results, new_results
from fastanova.kernels.inference import hypothesis
from fastanova.kernels.linalg.factorise import Factor, Factors, factor_rows, new_factor, save_factor
from fastanova.kernels.linalg.orthonormal import fill_basis, invert
from fastanova.kernels.linalg.tolerances import EXACT_BELOW, UNIT_LEVERAGE_SLACK
from fastanova.kernels.simd.arrays import Flags, Floats, Ints, scratch
from fastanova.kernels.simd.compiling import helper, kernel
from fastanova.kernels.simd.double_double import clear
from fastanova.kernels.simd.lanes import LANES, load, splat, sqrt, store, where
from fastanova.kernels.simd.products import room_for_rounding
from fastanova.kernels.simd.views import Problems, copy_rows, locate, offset_of


class Bases(NamedTuple):
    """The first axis is the slot. Rows that do not count are 0, but NaN in ``one_minus_leverage``.

    ``vectors`` are orthonormal, or 0 where not ``kept``; three more of 0 let kernels read four at
    a time. ``roots`` are the weights'. ``one_minus_leverage`` is also NaN for 0. Coefficient a is
    ``sizes[a] * rows[a] @ effects``, and ``rows[p]`` has the coordinates of a column of ones, if
    the design spans it. ``offsets`` is how far rounding the design moves the basis, over eps.
    """

    vectors: Floats
    roots: Floats
    one_minus_leverage: Floats
    kept: Flags
    rows: Floats
    sizes: Floats
    offsets: Floats
    factors: Factors


class Fitted(NamedTuple):
    """Response j has the basis ``slots[j]``. Its weighted ``residuals`` and its rounding
    ``levels`` are over its ``results.resid_norm``."""

    bases: Bases
    slots: Ints
    residuals: Floats
    levels: Floats
    results: Results


class Work(NamedTuple):
    factor: Factor
    response: Response
    solving: hypothesis.Work
    rows: hypothesis.Directions
    places: Ints
    refined: Floats


def new_fitted(slots: Ints, rows: int, p: int) -> Fitted:
    count, room = int(slots.max()) + 1, room_for_rounding(rows)
    bases = Bases(
        scratch(count, p + 3, room),
        scratch(count, room),
        scratch(count, room),
        np.empty((count, p), dtype=np.bool_),
        np.empty((count, p + 1, p)),
        np.empty((count, p)),
        np.empty(count),
        Factors(np.zeros((count, p + 1, p, 2)), np.zeros((count, p + 1), dtype=np.bool_)),
    )
    return Fitted(
        bases, slots, scratch(slots.size, room), np.empty(slots.size), new_results(slots.size, p)
    )


def new_work(rows: int, p: int) -> Work:
    solving, found = hypothesis.new_work(p, 1), hypothesis.new_directions(p, p)
    own = new_factor(rows, p), new_response(rows, p)
    return Work(*own, solving, found, scratch(p, dtype=np.int64), np.empty(p))


def new_refit(rows: int, p: int) -> tuple[Work, Fitted]:
    """Scratch for fitting responses again, one at a time."""
    return new_work(rows, p), new_fitted(np.zeros(1, dtype=np.int64), rows, p)


@kernel
def save_basis(factor: Factor, rows: int, slot: int, work: Work, bases: Bases) -> None:
    p = factor.kept.size - 1
    vectors, one_minus_leverage = bases.vectors[slot], bases.one_minus_leverage[slot]
    fill_basis(factor, 0, rows, work.places, vectors, one_minus_leverage)
    for i in range(0, rows, LANES):
        root, rest = sqrt(load(factor.weights, i)), load(one_minus_leverage, i)
        store(root, bases.roots, slot, i)
        store(
            where((root > 0.0) & (rest > UNIT_LEVERAGE_SLACK), rest, np.nan), one_minus_leverage, i
        )
        for a in range(p):
            store(load(vectors, a, i) * root, vectors, a, i)
    clear(bases.factors.upper[slot, p])
    save_factor(factor, bases.factors, slot)
    hypothesis.coefficient_directions(bases.factors, slot, work.solving, work.rows)
    bases.offsets[slot] = 0.0
    for a in range(p):
        bases.kept[slot, a], bases.sizes[slot, a] = factor.kept[a], work.rows.sizes[a]
        bases.offsets[slot] += factor.norms[a] / factor.upper[a, a, 0] if factor.kept[a] else 0.0
        bases.rows[slot, p, a] = bases.factors.upper[slot, p, a, 0]
        for b in range(p):
            bases.rows[slot, a, b] = work.rows.values[a, b]


@helper
def factor_own_rows(problems: Problems, source: int, work: Work) -> tuple[int, int]:
    """Load a problem's response and factor its design. Returns its rows, and those that count."""
    column, first, rows = locate(problems, source)
    copy_rows(problems.y, offset_of(problems.y, column, first), rows, work.response.values)
    n = factor_rows(problems, source, work.response.values, work.factor)
    invert(work.factor, 0, problems.columns)
    return rows, n


@helper
def save_residuals(
    factor: Factor, intercept: int, rows: int, n: int, j: int, work: Work, out: Fitted
) -> None:
    """Fit the loaded response as the j-th, whose basis is saved."""
    values, roots = work.response.values, out.bases.roots[out.slots[j]]
    norm, level = solve_response(
        factor, intercept, rows, n, work.response, True, out.results, j, work.refined
    )
    out.levels[j] = level / norm if norm > 0.0 else 1.0 / EXACT_BELOW
    for i in range(0, rows, LANES):
        store(
            load(values, i) * load(roots, i) / norm if norm > 0.0 else splat(0.0),
            out.residuals,
            j,
            i,
        )


@kernel
def fill_fitted(
    problems: Problems, shared: Factor, n: int, start: int, stop: int, work: Work, out: Fitted
) -> None:
    """Slot 0 is the ``shared`` factor's, of ``n`` rows. Any other slot has one response."""
    rows, y = problems.bounds[1], problems.y
    for j in range(start, stop):
        factor, count = shared, n
        if out.slots[j] > 0:
            factor, count = work.factor, factor_own_rows(problems, j, work)[1]
            save_basis(factor, rows, out.slots[j], work, out.bases)
        else:
            copy_rows(y, j * y.response_step, rows, work.response.values)
        save_residuals(factor, problems.intercept, rows, count, j, work, out)
