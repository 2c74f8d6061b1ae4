"""Build the orthonormal directions A of a hypothesis, such that its sum of squares is ‖AQ'y‖².

A term's directions span what its columns add to those that it is adjusted for (Searle 1971,
Linear Models). A direction has p entries, then what its value gains when the response rises by
one, then an offset. So its value for a response is ``row[:p] @ effects + row[p] * mean -
row[p + 1]``. Directions are found in double-double, once for each factor, so they are right however
ill-conditioned the design is.
"""

import math
from typing import NamedTuple

import numpy as np

from fastanova.kernels.linalg.factorise import Factors, inverse_power_of_two
from fastanova.kernels.linalg.tolerances import ALIASED_BELOW
from fastanova.kernels.linalg.triangular import back_solve, forward_solve, rounding_level
from fastanova.kernels.simd.arrays import Flags, Floats, Ints, scratch
from fastanova.kernels.simd.compiling import helper, kernel
from fastanova.kernels.simd.double_double import (
    add_multiple,
    at,
    clear,
    divided,
    inner,
    negated,
    put,
    root,
)

ADJUSTED, LATER = -2, -1
NO_CONTRASTS = OWN_CODING = np.zeros((0, 0))


class Hypotheses(NamedTuple):
    """For each row of ``order``, enter those columns: what does each add to the earlier ones?

    ``owners`` has, for each, the term that gets the credit, ``ADJUSTED`` (these come
    first) or ``LATER``. Column c is the design's column c, or if ``coding`` has rows,
    ``coding[c]`` times the design's columns. Column p is a constant.

    If there are ``contrasts`` they are the one hypothesis instead: each is the multiples of the
    coefficients, and then the value that their sum is to have.
    """

    order: Ints
    owners: Ints
    coding: Floats
    contrasts: Floats = NO_CONTRASTS


def of_contrasts(contrasts: Floats) -> Hypotheses:
    owners = np.zeros((1, len(contrasts)), dtype=np.int64)
    return Hypotheses(owners, owners, OWN_CODING, contrasts)


COEFFICIENTS = of_contrasts(NO_CONTRASTS)


class Directions(NamedTuple):
    """One direction in each row of ``values``. A hypothesis lists its last column's first.

    ``owners`` has the term that each counts for, and ``firsts`` the place where its hypothesis
    starts. An estimate's direction has instead a factor in ``sizes`` to multiply its value by.
    """

    values: Floats
    owners: Ints
    firsts: Ints
    sizes: Floats


class Work(NamedTuple):
    vectors: Floats
    upper: Floats
    coef: Floats
    norms: Floats
    scales: Floats
    kept: Flags
    shares: Floats
    lengths: Floats
    levels: Floats


def new_directions(p: int, count: int) -> Directions:
    owners, firsts = scratch(2, count, dtype=np.int64)
    return Directions(scratch(count, p + 2), owners, firsts, scratch(count))


def new_work(p: int, count: int) -> Work:
    vectors, upper, coef = (
        scratch(count, p, 2),
        scratch(count, count, 2),
        scratch(count, 2),
    )
    norms, scales = scratch(2, count)
    by_column = np.empty((p, 2)), np.empty(p), np.empty(p)
    return Work(vectors, upper, coef, norms, scales, scratch(count, dtype=np.bool_), *by_column)


@helper
def _rescale(vector: Floats) -> float:
    """Multiply by a power of two, which is returned, so that squares cannot overflow."""
    size = 0.0
    for k in range(vector.shape[0]):
        size = max(size, abs(vector[k, 0]))
    scale = inverse_power_of_two(size) if size > 0.0 else 1.0
    for k in range(vector.shape[0]):
        put((vector[k, 0] * scale, vector[k, 1] * scale), vector, k)
    return scale


@helper
def _orthonormalise(work: Work, j: int, may_drop: bool) -> bool:
    """One step of modified Gram-Schmidt. Returns whether vector j adds a direction."""
    vector, column = work.vectors[j], work.upper[j]
    p = vector.shape[0]
    work.scales[j] = _rescale(vector)
    work.norms[j] = root(inner(vector, vector, p))[0]
    for k in range(j):
        overlap = inner(work.vectors[k], vector, p) if work.kept[k] else (0.0, 0.0)
        if overlap[0] != 0.0:
            add_multiple(vector, negated(overlap), work.vectors[k], p)
        put(overlap, column, k)
        put(overlap, work.coef, k)
    length = root(inner(vector, vector, p))
    put(length, column, j)
    work.kept[j] = True
    if may_drop:
        back_solve(work.upper, work.kept, j, work.coef)
        work.kept[j] = length[0] > ALIASED_BELOW * rounding_level(
            work.norms[j], work.coef, work.norms, j
        )
    for k in range(p if work.kept[j] else 0):
        put(divided(at(vector, k), length), vector, k)
    return work.kept[j]


@helper
def _unit_vector(column: int, vector: Floats) -> None:
    clear(vector)
    vector[column, 0] = 1.0


@helper
def _save_row(vector: Floats, ones: Floats, row: Floats) -> None:
    p = vector.shape[0]
    for k in range(p):
        row[k] = vector[k, 0]
    row[p] = inner(vector, ones, p)[0]


@helper
def _enter_columns(upper: Floats, order: Ints, coding: Floats, work: Work) -> None:
    p = upper.shape[1]
    for c in range(order.size):
        clear(work.vectors[c])
        for k in range(p + 1):
            share = coding[order[c], k] if coding.size else 1.0 * (k == order[c])
            if share != 0.0:
                add_multiple(work.vectors[c], (share, 0.0), upper[k], p)
        _orthonormalise(work, c, True)


@helper
def _fill_levels(upper: Floats, kept: Flags, count: int, work: Work) -> None:
    """How far rounding can have moved each aliased column from its combination of the others."""
    for c in range(count):
        work.lengths[c] = 0.0
        for k in range(c + 1):
            work.lengths[c] = math.hypot(work.lengths[c], upper[c, k, 0])
            put(at(upper[c], k), work.shares, k)
        if not kept[c]:
            back_solve(upper, kept, c, work.shares)
            work.levels[c] = rounding_level(work.lengths[c], work.shares, work.lengths, c)


@helper
def _solve_contrast(
    upper: Floats, kept: Flags, levels: Floats, contrast: Floats, vector: Floats
) -> float:
    """Fill a contrast's row, times the power of two that is returned: NaN if not estimable."""
    p = vector.shape[0]
    for k in range(p):
        put((contrast[k], 0.0), vector, k)
    forward_solve(upper, kept, p, vector)
    scale = _rescale(vector)
    for c in range(p):
        if not kept[c]:
            gap = inner(upper[c], vector, c)[0] - contrast[c] * scale
            if not abs(gap) <= ALIASED_BELOW * levels[c]:
                return np.nan
    return scale


@helper
def _hypothesis_rows(
    upper: Floats, kept: Flags, contrasts: Floats, work: Work, rows: Directions
) -> None:
    p = kept.size - 1
    _fill_levels(upper, kept, p, work)
    for r in range(contrasts.shape[0]):
        offset = contrasts[r, p] * _solve_contrast(
            upper, kept, work.levels, contrasts[r], work.vectors[r]
        )
        _orthonormalise(work, r, False)
        for k in range(r):
            offset -= work.upper[r, k, 0] * rows.values[k, p + 1]
        _save_row(work.vectors[r], upper[p], rows.values[r])
        rows.values[r, p + 1], rows.owners[r], rows.firsts[r] = offset / work.upper[r, r, 0], 0, 0


@kernel
def contrast_directions(
    factors: Factors, slot: int, contrasts: Floats, work: Work, rows: Directions
) -> None:
    """Fill the rows whose values, times ``rows.sizes``, are the contrasts of the coefficients."""
    upper, kept, vector = factors.upper[slot], factors.kept[slot], work.vectors[0]
    _fill_levels(upper, kept, kept.size - 1, work)
    for r in range(contrasts.shape[0]):
        rows.sizes[r] = 1.0 / _solve_contrast(upper, kept, work.levels, contrasts[r], vector)
        _save_row(vector, upper[kept.size - 1], rows.values[r])


@kernel
def term_directions(
    factors: Factors, slot: int, hypotheses: Hypotheses, work: Work, rows: Directions
) -> int:
    """Fill orthonormal rows for the directions that columns add, and return their number."""
    upper, kept = factors.upper[slot], factors.kept[slot]
    p, size = kept.size - 1, hypotheses.order.shape[1]
    count = 0
    if hypotheses.contrasts.size:
        _hypothesis_rows(upper, kept, hypotheses.contrasts, work, rows)
        return hypotheses.contrasts.shape[0]
    for q in range(hypotheses.order.shape[0]):
        order, owners, first = hypotheses.order[q], hypotheses.owners[q], count
        in_order = full_rank = hypotheses.coding.size == 0 and size == p
        for c in range(min(size, p)):
            in_order &= order[c] == c
            full_rank &= kept[c]
        if not (in_order or full_rank):
            _enter_columns(upper, order, hypotheses.coding, work)
        for c in range(size - 1, -1, -1):
            if owners[c] == ADJUSTED:
                break
            place = count - first if in_order or full_rank else c
            if in_order:
                _unit_vector(c, work.vectors[place])
            elif full_rank:
                # The rows of the inverse factor span what the other columns do not.
                _unit_vector(order[c], work.vectors[place])
                forward_solve(upper, kept, p, work.vectors[place])
                _orthonormalise(work, place, False)
            if kept[c] if in_order else work.kept[place]:
                _save_row(work.vectors[place], upper[p], rows.values[count])
                rows.owners[count], rows.firsts[count] = owners[c], first
                count += 1
    return count


@kernel
def coefficient_directions(factors: Factors, slot: int, work: Work, rows: Directions) -> None:
    """Fill the rows whose values, times ``rows.sizes``, are the coefficients."""
    upper, kept, vector = factors.upper[slot], factors.kept[slot], work.vectors[0]
    p = kept.size - 1
    for a in range(p):
        _unit_vector(a, vector)
        forward_solve(upper, kept, p, vector)
        rows.sizes[a] = 1.0 / _rescale(vector) if kept[a] else np.nan
        _save_row(vector, upper[p], rows.values[a])


@kernel
def estimate_directions(
    factors: Factors, slot: int, hypotheses: Hypotheses, work: Work, rows: Directions
) -> int:
    """Fill the rows whose values, times ``rows.sizes``, are a term's coefficients in the model
    without the later columns. The later columns' directions follow. Returns the number of rows."""
    upper, owners, p = factors.upper[slot], hypotheses.owners[0], factors.kept.shape[1] - 1
    _enter_columns(upper, hypotheses.order[0], hypotheses.coding, work)
    first = last = 0
    for owner in owners:
        first, last = first + (owner == ADJUSTED), last + (owner != LATER)
    _fill_levels(work.upper, work.kept, last, work)
    contrast, solved, vector = work.lengths, work.coef[:last], work.shares
    for c in range(first, last):
        for k in range(last):
            contrast[k] = 1.0 * (k == c)
        scale = _solve_contrast(work.upper, work.kept, work.levels, contrast, solved)
        clear(vector)
        for k in range(c, last):
            add_multiple(vector, at(solved, k), work.vectors[k], p)
        _save_row(vector, upper[p], rows.values[c - first])
        rows.sizes[c - first] = work.scales[c] / scale
    count = last - first
    for c in range(last, owners.size):
        if work.kept[c]:
            _save_row(work.vectors[c], upper[p], rows.values[count])
            count += 1
    return count


@helper
def directions_of_estimates(
    factors: Factors, slot: int, hypotheses: Hypotheses, work: Work, rows: Directions
) -> None:
    """Those of the contrasts, or else of a term's estimates, or else of the coefficients."""
    if hypotheses.contrasts.size:
        contrast_directions(factors, slot, hypotheses.contrasts, work, rows)
    elif hypotheses.order.size:
        estimate_directions(factors, slot, hypotheses, work, rows)
    else:
        coefficient_directions(factors, slot, work, rows)


@kernel
def on_every_factor(
    factors: Factors, hypotheses: Hypotheses, are_estimates: bool, work: Work, out: Directions
) -> None:
    """Fill the directions of estimates or tests. Each array of ``out`` starts with the factors."""
    for slot in range(factors.kept.shape[0]):
        rows = Directions(out.values[slot], out.owners[slot], out.firsts[slot], out.sizes[slot])
        if are_estimates:
            directions_of_estimates(factors, slot, hypotheses, work, rows)
        else:
            for r in range(
                term_directions(factors, slot, hypotheses, work, rows), rows.owners.size
            ):
                rows.owners[r] = LATER
