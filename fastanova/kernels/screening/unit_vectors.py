"""Scale a scan's predictors or responses, once adjusted for the covariates, to unit length.

The inner product of two such vectors is their partial correlation r, and F = df r² / (1 - r²)
(Shabalin 2012).
"""

import math
from typing import NamedTuple

import numpy as np

from fastanova.kernels.linalg.vectors import add_scaled, inner, scale
from fastanova.kernels.simd.arrays import Flags, Floats, Ints, Slots, padded, scratch
from fastanova.kernels.simd.compiling import helper, kernel
from fastanova.kernels.simd.lanes import (
    LANES,
    fma,
    load,
    present,
    set_bits,
    splat,
    sqrt,
    store,
    where,
)
from fastanova.kernels.simd.products import Rough, round_vector

USABLE, DOUBTFUL, LEFT_OUT = range(3)
# A column within this factor of its limit for aliasing might cross it when rows are lost.
_MARGIN = 1000.0
_MOST_CANCELLED = 1e-3
_SQUARINGS = 2


class UnitVectors(NamedTuple):
    """Each variable has d orthonormal columns in ``values`` (count, d, room), zero where not
    ``kept`` and in the rows ``gaps[gap_bounds[j]:gap_bounds[j + 1]]``, which it lacks.

    ``lengths`` is the norm that the last column had. ``lost_rank`` is the covariates' rank
    that the gaps take away, and ``leverage`` bounds the hat matrix's largest eigenvalue on
    them. ``rough`` has d + 2 layers of groups: the columns, their summed squares, and the
    indicator of the gaps.
    """

    values: Floats
    kept: Flags
    lengths: Floats
    states: Ints
    gaps: Slots
    gap_bounds: Ints
    lost_rank: Ints
    leverage: Floats
    rough: Rough


class Work(NamedTuple):
    vector: Floats
    gathered: Floats
    grams: Floats


def new_work(room: int, columns: int, most_gaps: int) -> Work:
    small, large = sorted((columns, most_gaps))
    return Work(
        scratch(room), scratch(small, padded(large, LANES)), scratch(2, small, padded(small, LANES))
    )


@helper
def _fill_gram(rows: Floats, count: int, length: int, gram: Floats) -> None:
    for a in range(count):
        store(0.0, gram, a, padded(count, LANES) - LANES)
    for a in range(count):
        for b in range(a + 1):
            gram[a, b] = gram[b, a] = inner(rows[a], rows[b], length)


@helper
def _bound_leverage(basis: Floats, p: int, gaps: Slots, work: Work) -> float:
    """The Schatten 8-norm of the hat matrix on some rows, which exceeds its 2-norm a little."""
    count, length = min(p, gaps.size), max(p, gaps.size)
    for a in range(count):
        store(0.0, work.gathered, a, padded(length, LANES) - LANES)
        for b in range(length):
            work.gathered[a, b] = basis[a, gaps[b]] if p <= gaps.size else basis[b, gaps[a]]
    _fill_gram(work.gathered, count, length, work.grams[0])
    for k in range(_SQUARINGS):
        _fill_gram(work.grams[k % 2], count, count, work.grams[1 - k % 2])
    last, total = work.grams[_SQUARINGS % 2], 0.0
    for a in range(count):
        total += inner(last[a], last[a], count)
    return math.pow(total, 0.5 ** (_SQUARINGS + 1)) + 1e-9


@helper
def _note_gaps(column: Floats, rows: int, used: Floats, inverse_unit: float, gaps: Slots) -> None:
    """Scale a column, with zeros in its gaps and in the rows that are not used."""
    found = 0
    for i in range(0, rows, LANES):
        value, counts = load(column, i), load(used, i) > 0.0
        store(where(counts & present(value), value * inverse_unit, 0.0), column, i)
        lacking = set_bits(counts & ~present(value))
        for k in range(LANES if lacking else 0):
            if lacking >> k & 1 and found < gaps.size:
                gaps[found] = i + k
                found += 1


@helper
def _orthonormalise(columns: Floats, rows: int, limits: Floats, kept: Flags) -> tuple[float, bool]:
    """Returns the last column's norm, and whether any column's fate is in doubt."""
    length, doubtful = 0.0, False
    for a in range(columns.shape[0]):
        for b in range(2 * a):  # a second pass restores what the first one rounded
            earlier = columns[b % a]
            add_scaled(columns[a], -inner(earlier, columns[a], rows), earlier, rows)
        length = sqrt(inner(columns[a], columns[a], rows))
        kept[a] = length > limits[a]
        doubtful |= kept[a] and length < max(_MARGIN * limits[a], _MOST_CANCELLED)
        scale(columns[a], 1.0 / length if kept[a] else 0.0, rows)
    return length, doubtful


@kernel
def fill_directions(
    rows: int,
    units: Floats,
    limits: Floats,
    used: Floats,
    basis: Floats,
    p: int,
    tested: int,
    with_squares: bool,
    first: int,
    work: Work,
    out: UnitVectors,
) -> None:
    """Finish the variables whose residuals are in ``out.values`` from ``first`` on. The gaps of
    ``out`` are theirs alone.

    Their columns have the norms ``units`` (count, d), and add no rank if they keep at most
    ``limits`` of that. A variable is left out if its last ``tested`` columns add none.
    """
    count, d = units.shape
    layer = out.rough.words.shape[0] // (d + 2) * out.rough.words.shape[2]
    for k in range(count):
        j = first + k
        columns, gaps = out.values[j], out.gaps[out.gap_bounds[k] : out.gap_bounds[k + 1]]
        for a in range(d):
            _note_gaps(columns[a], rows, used, 1.0 / units[k, a], gaps)
        length, doubtful = _orthonormalise(columns, rows, limits[k], out.kept[j])
        out.lengths[j] = length * units[k, d - 1]
        out.states[j] = LEFT_OUT
        for a in range(d):
            round_vector(columns[a], out.rough, a * layer + j)
            if a >= d - tested and out.kept[j, a]:
                out.states[j] = DOUBTFUL if doubtful else USABLE
        if with_squares:
            for i in range(0, rows, LANES):
                square = splat(0.0)
                for a in range(d):
                    square = fma(load(columns, a, i), load(columns, a, i), square)
                store(square, work.vector, i)
            round_vector(work.vector, out.rough, d * layer + j)
        if gaps.size:
            scale(work.vector, 0.0, rows)
            for row in gaps:
                work.vector[row] = 1.0
            round_vector(work.vector, out.rough, (d + 1) * layer + j)
            out.leverage[j] = _bound_leverage(basis, p, gaps, work)


@kernel
def number_classes(values: Floats, used: Floats, classes: Floats) -> int:
    """Replace each row's distinct values by 0, 1, ..., and return the most that a row has.

    At the first row with more than ``classes`` can hold, returns minus one less its position.
    """
    most = 0
    for j in range(values.shape[0]):
        count = 0
        for i in range(values.shape[1]):
            if used[i] > 0.0 and np.isfinite(values[j, i]):
                place = count
                for k in range(count):
                    place = k if classes[k] == values[j, i] else place
                if place == classes.size:
                    return -1 - j
                classes[place], values[j, i] = values[j, i], place
                count = max(count, place + 1)
        most = max(most, count)
    return most
