"""Take the effects of factors out of columns, without forming their dummies.

By the theorem of Frisch, Waugh and Lovell (Lovell 1963), a fit of what is left has the coefficients
and residuals of the fit with dummies. The first factor's effects are weighted means, whose removal
is M. The others', whose dummies are B, solve B'WMB c = B'WMv, by conjugate gradients with each
level's weight as the preconditioner (Hestenes and Stiefel 1952). Each column is in a lane.

What is left gets a constant as large as the column was. A fit with an intercept ignores that, but
then finds the column's true level of rounding, and so knows an aliased column or a perfect fit.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanova.kernels.linalg.factorise import inverse_power_of_two
from fastanova.kernels.linalg.tolerances import EPSILON
from fastanova.kernels.simd.arrays import Flags, Floats, Ints, Slots, scratch
from fastanova.kernels.simd.bits import low_bits, mix
from fastanova.kernels.simd.compiling import helper, inlined, kernel
from fastanova.kernels.simd.lanes import (
    LANES,
    Lanes,
    fma,
    lane,
    load,
    present,
    set_bits,
    splat,
    sqrt,
    store,
    where,
)
from fastanova.kernels.simd.views import View, nothing_ahead, pack, unpack

MOST_STEPS = 20_000
_MOST_ROUNDS = 6
# A round ends when its squared error has fallen this far. The last leaves this share of the square.
_GAIN_OF_A_ROUND, _SOLVED_SHARE = 1e-20, 1e-28
_ITERATED_ROUNDING = 8.0  # iterating leaves more rounding than one subtraction does
# The rows of ``Work.tables``.
_INVERSE_WEIGHT, _RESIDUAL, _SOLUTION, _DIRECTION, _PRODUCT = range(5)


class Levels(NamedTuple):
    """``codes`` is (factors, rows). Factor f has the codes from ``bounds[f]`` to ``bounds[f +
    1]``."""

    codes: Slots
    bounds: Ints


class Columns(NamedTuple):
    """Each column of ``y`` is swept. If it has its ``own`` rows and ``cell_weights``, then so is
    each column of ``x`` with those. ``row_weights`` may be one for all."""

    y: View
    x: View
    cell_weights: View
    row_weights: Floats
    own: bool


class Swept(NamedTuple):
    """``values`` is (1 + columns of x, columns of y * rows). ``means`` are y's as it was, and
    ``checksums`` those of y and of the cell weights. ``ranks`` count each column's dummies."""

    values: Floats
    means: Floats
    checksums: NDArray[np.uint32]
    ranks: Slots
    converged: Flags


class Work(NamedTuple):
    """``weights`` has one row if all are alike."""

    starts: Ints
    values: Floats
    weights: Floats
    tables: Floats
    parents: Slots


def new_work(levels: Levels, columns: Columns) -> Work:
    rows, count = levels.codes.shape[1], levels.bounds[-1]
    return Work(
        scratch(LANES, dtype=np.int64),
        scratch(rows, LANES),
        scratch(rows if columns.own else columns.row_weights.size, LANES),
        scratch(_PRODUCT + 1, count, LANES),
        scratch(count, dtype=np.int32),
    )


@inlined
def _weight(work: Work, i: int) -> Lanes:
    return load(work.weights, min(i, work.weights.shape[0] - 1))


@inlined
def _add(value: Lanes, table: Floats, level: int) -> None:
    store(load(table, level) + value, table, level)


@inlined
def _clear(table: Floats, first: int, last: int) -> None:
    for level in range(first, last):
        store(0.0, table, level)


@inlined
def _others(levels: Levels, table: Floats, i: int) -> Lanes:
    """Row i's sum of the effects of all factors but the first."""
    total = splat(0.0)
    for f in range(1, levels.codes.shape[0]):
        total += load(table, levels.codes[f, i])
    return total


@helper
def _take_means(levels: Levels, work: Work) -> Lanes:
    """Subtract the first factor's means. Fill the others' sums, and return the sum of squares."""
    codes, sums, inverse = levels.codes, work.tables[_RESIDUAL], work.tables[_INVERSE_WEIGHT]
    _clear(sums, 0, levels.bounds[-1])
    for i in range(codes.shape[1]):
        _add(_weight(work, i) * load(work.values, i), sums, codes[0, i])
    for level in range(levels.bounds[1]):
        store(load(sums, level) * load(inverse, level), sums, level)
    square = splat(0.0)
    for i in range(codes.shape[1]):
        value = load(work.values, i) - load(sums, codes[0, i])
        store(value, work.values, i)
        weighted = _weight(work, i) * value
        square = fma(weighted, value, square)
        for f in range(1, codes.shape[0]):
            _add(weighted, sums, codes[f, i])
    return square


@helper
def _multiply(levels: Levels, work: Work) -> Lanes:
    """Fill B'WMB times the direction, and return its product with the direction."""
    codes, direction, product = levels.codes, work.tables[_DIRECTION], work.tables[_PRODUCT]
    _clear(product, 0, levels.bounds[-1])
    for i in range(codes.shape[1]):
        _add(_weight(work, i) * _others(levels, direction, i), product, codes[0, i])
    for level in range(levels.bounds[1]):
        store(load(product, level) * load(work.tables, _INVERSE_WEIGHT, level), product, level)
    square = splat(0.0)
    for i in range(codes.shape[1]):
        value = _others(levels, direction, i) - load(product, codes[0, i])
        weighted = _weight(work, i) * value
        square = fma(weighted, value, square)
        for f in range(1, codes.shape[0]):
            _add(weighted, product, codes[f, i])
    return square


@inlined
def _error(levels: Levels, tables: Floats) -> Lanes:
    """The sum of squares that the other factors' own means would still explain."""
    total = splat(0.0)
    for level in range(levels.bounds[1], levels.bounds[-1]):
        residual = load(tables, _RESIDUAL, level)
        total = fma(residual * load(tables, _INVERSE_WEIGHT, level), residual, total)
    return total


@helper
def _take_others(levels: Levels, enough: Lanes, work: Work) -> bool:
    """One round of conjugate gradients. Returns whether its error came down to ``enough``."""
    tables, first, last = work.tables, levels.bounds[1], levels.bounds[-1]
    error, kept = _error(levels, tables), splat(0.0)
    _clear(tables[_SOLUTION], first, last)
    _clear(tables[_DIRECTION], first, last)
    for _ in range(MOST_STEPS):
        going = error > enough
        if not set_bits(going):
            break
        for level in range(first, last):
            steepest = load(tables, _RESIDUAL, level) * load(tables, _INVERSE_WEIGHT, level)
            store(fma(kept, load(tables, _DIRECTION, level), steepest), tables, _DIRECTION, level)
        curvature = _multiply(levels, work)
        going &= curvature > 0.0
        step = where(going, error / curvature, 0.0)  # a lane that has ended ignores its neighbours
        for level in range(first, last):
            _add(step * load(tables, _DIRECTION, level), tables[_SOLUTION], level)
            _add(-step * load(tables, _PRODUCT, level), tables[_RESIDUAL], level)
        smaller = where(going, _error(levels, tables), 0.0)
        error, kept = smaller, where(going, smaller / error, 0.0)
    for i in range(levels.codes.shape[1]):
        store(load(work.values, i) - _others(levels, tables[_SOLUTION], i), work.values, i)
    return set_bits(error > enough) == 0


@helper
def _sweep(levels: Levels, lanes: int, work: Work, out: Floats) -> tuple[Lanes, bool]:
    """Sweep the loaded columns into runs of ``out``. Returns their means, and whether it ended.

    Rows that do not count become NaN, and all those of a column that has an infinite value become
    infinite.
    """
    rows, size = levels.codes.shape[1], splat(0.0)
    for i in range(rows):
        store(where(_weight(work, i) > 0.0, load(work.values, i), 0.0), work.values, i)
        size = max(size, abs(load(work.values, i)))
    scale = where(size > 0.0, inverse_power_of_two(size), 1.0)
    total = whole = weight = splat(0.0)
    for i in range(rows):
        value = where(size < np.inf, load(work.values, i) * scale, 0.0)
        store(value, work.values, i)
        weighted, weight = _weight(work, i) * value, weight + _weight(work, i)
        total, whole = total + weighted, fma(weighted, value, whole)
    solved = False
    for _ in range(_MOST_ROUNDS):
        _take_means(levels, work)
        square = _take_means(levels, work)  # again, for what rounding left of large means
        error = _error(levels, work.tables)
        enough = max(_SOLVED_SHARE * square, 1e-4 * EPSILON**2 * whole)
        solved = set_bits(error > enough) == 0
        if solved or not _take_others(levels, max(enough, _GAIN_OF_A_ROUND * error), work):
            break
    constant = sqrt(whole / weight) * (_ITERATED_ROUNDING if levels.codes.shape[0] > 1 else 1.0)
    constant, unscale = where(size < np.inf, constant, np.inf), 1.0 / scale
    for i in range(rows):
        value = where(_weight(work, i) > 0.0, (load(work.values, i) + constant) * unscale, np.nan)
        store(value, work.values, i)
    unpack(work.values, rows, lanes, work.starts, out, rows)
    return where(size < np.inf, total / weight * unscale, np.nan), solved


@inlined
def _root(parents: Slots, level: int) -> int:
    while parents[level] != level:
        parents[level] = parents[parents[level]]
        level = parents[level]
    return level


@helper
def _count_dummies(levels: Levels, k: int, work: Work) -> int:
    """The rank of the dummies on lane k's rows, or with over two factors an upper bound.

    Levels that share a row are connected, and two factors lose one rank for each connected set
    (Abowd, Creecy and Kramarz 2002). A later factor loses the most that it does with any earlier.
    """
    codes, parents, rank, most = levels.codes, work.parents, 0, work.weights.shape[0] - 1
    counts = work.tables[_INVERSE_WEIGHT]
    for f in range(codes.shape[0]):
        own = lost = 0
        for level in range(levels.bounds[f], levels.bounds[f + 1]):
            own += counts[level, k] > 0.0
        for earlier in range(f):
            sets = own
            for level in range(parents.size):
                parents[level] = level
            for level in range(levels.bounds[earlier], levels.bounds[earlier + 1]):
                sets += counts[level, k] > 0.0
            for i in range(codes.shape[1]):
                if work.weights[min(i, most), k] > 0.0:
                    a, b = _root(parents, codes[f, i]), _root(parents, codes[earlier, i])
                    parents[min(a, b)], sets = max(a, b), sets - (a != b)
            lost = max(lost, sets)
        rank += own - lost
    return rank


@helper
def _load_weights(levels: Levels, columns: Columns, work: Work) -> None:
    """For the columns of y that are loaded. Weights are scaled, so that no sum overflows."""
    inverse, most, last = work.tables[_INVERSE_WEIGHT], splat(0.0), columns.row_weights.size - 1
    for i in range(work.weights.shape[0]):
        weight = splat(columns.row_weights[min(i, last)])
        if columns.own:
            weight *= load(work.weights, i)
            weight = where(present(load(work.values, i)) & (weight > 0.0), weight, 0.0)
        store(weight, work.weights, i)
        most = max(most, weight)
    scale = where(most > 0.0, inverse_power_of_two(most), 1.0)
    for i in range(work.weights.shape[0]):
        store(load(work.weights, i) * scale, work.weights, i)
    _clear(inverse, 0, levels.bounds[-1])
    for f in range(levels.codes.shape[0]):
        for i in range(levels.codes.shape[1]):
            _add(_weight(work, i), inverse, levels.codes[f, i])
    for level in range(levels.bounds[-1]):
        store(where(load(inverse, level) > 0.0, 1.0 / load(inverse, level), 0.0), inverse, level)


@inlined
def _load(view: View, first: int, lanes: int, offset: int, work: Work, out: Floats) -> None:
    for k in range(LANES):
        work.starts[k] = (first + min(k, lanes - 1)) * view.response_step + offset
    pack(view, work.starts, 0, out.shape[0], out, 0, 1, nothing_ahead(view))


@inlined
def _checksum(values: Floats, lanes: int, out: NDArray[np.uint32]) -> None:
    total = splat(0.0)
    for i in range(values.shape[0]):
        total = mix(total, load(values, i))
    for k in range(lanes):
        out[k] = lane(low_bits(total), k)


@kernel
def sweep(levels: Levels, columns: Columns, start: int, stop: int, work: Work, out: Swept) -> None:
    """Sweep the columns ``start:stop`` of y."""
    for first in range(start, stop, LANES):
        lanes = min(LANES, stop - first)
        _load(columns.y, first, lanes, 0, work, work.values)
        _checksum(work.values, lanes, out.checksums[0, first:])
        if columns.own:
            _load(columns.cell_weights, first, lanes, 0, work, work.weights)
            _checksum(work.weights, lanes, out.checksums[1, first:])
        _load_weights(levels, columns, work)
        for k in range(min(lanes, out.ranks.size - first)):
            out.ranks[first + k] = _count_dummies(levels, k, work)
        for a in range(out.values.shape[0]):
            if a:
                _load(columns.x, first, lanes, (a - 1) * columns.x.column_step, work, work.values)
            means, solved = _sweep(levels, lanes, work, out.values[a, first * len(work.values) :])
            out.converged[first] &= solved
            for k in range(0 if a else lanes):
                out.means[first + k] = lane(means, k)
