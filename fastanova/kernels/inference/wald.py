"""Apply directions A to the effects z = Q'y: sums of squares, Wald statistics and standard errors.

The classical sum of squares is ‖Az‖². If the effects have the robust covariance MM', the Wald
statistic is (Az)'(AMM'A')⁻¹(Az), found by Gram-Schmidt on the rows of AM. Everything is divided by
the response's ``resid_norm`` before it is squared, so no scale of the data overflows.
"""

from typing import NamedTuple

import numpy as np

from fastanova.kernels.inference import hypothesis
from fastanova.kernels.inference.hypothesis import (
    Directions,
    Hypotheses,
    directions_of_estimates,
    term_directions,
)
from fastanova.kernels.linalg.factorise import Factors
from fastanova.kernels.linalg.gram import consecutive, dot, scatter
from fastanova.kernels.linalg.tolerances import ALIASED_BELOW, EPSILON, ROUNDING_SHARE
from fastanova.kernels.simd.arrays import Floats, Ints, Slots, scratch
from fastanova.kernels.simd.compiling import helper, inlined, kernel
from fastanova.kernels.simd.lanes import (
    LANES,
    Lanes,
    fma,
    lane_sum,
    load,
    present,
    set_bits,
    splat,
    sqrt,
    store,
    where,
)

_SINGULAR_BELOW = ALIASED_BELOW * EPSILON
MEAN, RESID_NORM, _MEAT_SIZE = range(3)
SHARED, UPDATED, OWN, DEFERRED = range(4)


class Fits(NamedTuple):
    """The arrays of a ``Stats``. An empty map means factor 0, or no update, for all.

    Kernels here pass over the responses whose covariance is deferred.
    """

    mean: Floats
    effects: Floats
    resid_norm: Floats
    factors: Factors
    factor_of: Slots
    updates: Floats
    update_of: Slots
    meat: Floats
    meat_of: Slots
    lone: Floats


class Work(NamedTuple):
    members: Ints
    slots: Ints
    effects: Floats
    scalars: Floats
    update: Floats
    meat: Floats
    vectors: Floats
    values: Floats
    sums: Floats
    own: hypothesis.Work
    own_rows: Directions


def new_work(fits: Fits, rows: int, terms: int, own_columns: int, later: int = 0) -> Work:
    """Scratch for ``rows`` rows, whitened together if there are ``terms``, and for hypotheses of
    ``own_columns`` columns. Estimates may be freed of ``later`` rows."""
    p = len(fits.effects)
    own = own_columns if fits.factor_of.size else 0
    whitened = rows if terms and (fits.updates.size or fits.meat.size) else later + 1
    return Work(
        scratch(LANES, dtype=np.int64),
        scratch(LANES, dtype=np.int64),
        scratch(p, LANES),
        scratch(_MEAT_SIZE + 1, LANES),
        scratch(fits.updates.shape[1] if fits.updates.size else 0, LANES),
        scratch(fits.meat.shape[1] if fits.meat.size else 0, LANES),
        scratch(max(whitened, 1), p, LANES),
        scratch(max(whitened, 1), LANES),
        scratch(terms, LANES),
        hypothesis.new_work(p, own),
        hypothesis.new_directions(p, max(rows, p) if own else 0),
    )


@helper
def _gather_triangles(
    blocks: Floats, slot_of: Slots, members: Ints, count: int, slots: Ints, out: Floats
) -> None:
    width = blocks.shape[2]  # a fit may have been pickled where vectors have another width
    for k in range(count):
        slots[k] = slot_of[members[k]]
    if width == LANES and consecutive(slots[:count]) and slots[0] % LANES == 0:
        for row in range(out.shape[0]):
            store(load(blocks, slots[0] // LANES, row), out, row)
        return
    for k in range(count):
        triangle = blocks[slots[k] // width, :, slots[k] % width]
        for row in range(out.shape[0]):
            out[row, k] = triangle[row]


@inlined
def gather(fits: Fits, kind: int, start: int, stop: int, work: Work) -> tuple[int, int]:
    """Load the next responses of one kind into the lanes. Returns where to go on, and how many.

    A response with its own factor has its own rows, and so comes alone.
    """
    count, members, p = 0, work.members, work.effects.shape[0]
    while start < stop and count < (1 if kind == OWN else LANES):
        own = fits.factor_of.size > 0 and fits.factor_of[np.uint64(start)] > 0
        updated = fits.update_of.size > 0 and fits.update_of[np.uint64(start)] >= 0
        plain = DEFERRED if fits.meat_of.size and fits.meat_of[np.uint64(start)] < 0 else SHARED
        members[np.uint64(count)] = start
        count += kind == (OWN if own else UPDATED if updated else plain)
        start += 1
    if count == 0:
        return start, 0
    if consecutive(members[:count]):
        store(load(fits.mean, members[0]), work.scalars, MEAN)
        store(load(fits.resid_norm, members[0]), work.scalars, RESID_NORM)
        for a in range(p):
            store(load(fits.effects, a, members[0]), work.effects, a)
    else:
        for k in range(count):
            j = members[k]
            work.scalars[MEAN, k], work.scalars[RESID_NORM, k] = fits.mean[j], fits.resid_norm[j]
            for a in range(p):
                work.effects[a, k] = fits.effects[a, j]
    if kind == UPDATED:
        _gather_triangles(fits.updates, fits.update_of, members, count, work.slots, work.update)
        for a in range(p):
            diagonal = a * (a + 3) // 2
            store(1.0 / load(work.update, diagonal), work.update, diagonal)
    if work.meat.size:
        _gather_triangles(fits.meat, fits.meat_of, members, count, work.slots, work.meat)
        size = splat(0.0)
        for a in range(p):
            size = max(size, load(work.meat, a * (a + 3) // 2))
        store(size, work.scalars, _MEAT_SIZE)
    return start, count


@inlined
def may_have(fits: Fits, kind: int) -> bool:
    return kind == SHARED or (fits.update_of if kind == UPDATED else fits.factor_of).size > 0


@inlined
def _combined(row: Floats, effects: Floats) -> Lanes:
    s0 = s1 = s2 = s3 = splat(0.0)
    whole = effects.shape[0] // 4 * 4
    for a in range(0, whole, 4):
        four = row[np.uint64(a) :]
        s0, s1 = fma(four[0], load(effects, a), s0), fma(four[1], load(effects, a + 1), s1)
        s2, s3 = fma(four[2], load(effects, a + 2), s2), fma(four[3], load(effects, a + 3), s3)
    for a in range(whole, effects.shape[0]):
        s0 = fma(row[a], load(effects, a), s0)
    return (s0 + s1) + (s2 + s3)


@inlined
def apply(row: Floats, updated: bool, wanted: bool, work: Work, vector: Floats) -> Lanes:
    """The row's value. If ``wanted``, as it must be where ``updated``, ``vector`` gets the row
    in each response's own orthonormal basis."""
    p = work.effects.shape[0]
    value = splat(-row[p + 1]) if wanted else _combined(row, work.effects) - row[p + 1]
    for a in range(p if wanted else 0):
        entry = splat(row[a])
        if updated:
            first = a * (a + 1) // 2
            for b in range(a):
                entry = fma(-load(work.update, first + b), load(vector, b), entry)
            entry *= load(work.update, first + a)
        store(entry, vector, a)
        value = fma(entry, load(work.effects, a), value)
    return value if row[p] == 0.0 else fma(row[p], load(work.scalars, MEAN), value)


@helper
def _rests_on_lone_row(lone: Floats, vector: Floats) -> Lanes:
    """Whether a vector has a part along the rows of leverage 1, whose projector is ``lone``."""
    p, part = lone.shape[0], splat(0.0)
    for a in range(p):
        total = splat(0.0)
        for b in range(p):
            total = fma(lone[a, b], load(vector, b), total)
        part = fma(total, total, part)
    return part > ROUNDING_SHARE * dot(vector, vector, p)


@inlined
def _through_meat(fits: Fits, work: Work, vector: Floats) -> Lanes:
    """Multiply by the root of the robust covariance. Returns the length below which the covariance
    is singular, or NaN where the data cannot show the variance."""
    p = work.effects.shape[0]
    noise = _SINGULAR_BELOW * sqrt(dot(vector, vector, p)) * load(work.scalars, _MEAT_SIZE)
    if fits.lone.size:
        factor = fits.factor_of[work.members[0]] + 0 if fits.factor_of.size else 0
        noise = where(_rests_on_lone_row(fits.lone[factor], vector), np.nan, noise)
    for a in range(p):
        entry, row = load(vector, a), work.meat[a * (a + 1) // 2 :]
        for b in range(a if set_bits(~(entry == 0.0)) else 0):
            store(fma(load(row, b), entry, load(vector, b)), vector, b)
        store(load(row, a) * entry, vector, a)
    return noise


@inlined
def _free_of(first: int, r: int, value: Lanes, work: Work) -> Lanes:
    """Take from vector r its parts along vectors ``first:r``, and return the value that is left."""
    vector, p = work.vectors[r], work.effects.shape[0]
    for earlier in range(first, r):
        overlap = dot(vector, work.vectors[earlier], p)
        for a in range(p):
            store(fma(-overlap, load(work.vectors, earlier, a), load(vector, a)), vector, a)
        value = fma(-overlap, load(work.values, earlier), value)
    return value


@inlined
def _whiten(first: int, r: int, value: Lanes, noise: Lanes, work: Work) -> Lanes:
    """One step of Gram-Schmidt, which vector r's value follows."""
    vector, p = work.vectors[r], work.effects.shape[0]
    value = _free_of(first, r, value, work)
    length = sqrt(dot(vector, vector, p))
    inverse = where(length > noise, 1.0 / length, np.nan)
    for a in range(p):
        store(load(vector, a) * inverse, vector, a)
    store(value * inverse, work.values, r)
    return value * inverse


@inlined
def value_of(
    rows: Directions, r: int, updated: bool, wanted: bool, scale: Lanes, work: Work
) -> Lanes:
    """`apply`, for row r made orthonormal to the earlier ones of its hypothesis on each response's
    own data. If ``wanted``, it goes to ``vectors[r]``."""
    value = apply(rows.values[r], updated, wanted, work, work.vectors[r if wanted else 0]) * scale
    return _whiten(rows.firsts[r], r, value, splat(0.0), work) if updated else value


@inlined
def sum_squares(
    fits: Fits, rows: Directions, count: int, updated: bool, robust: bool, work: Work
) -> None:
    """Credit each row's squared value to its owner.

    The rows are first made orthonormal on each response's own data, which fixes the hypothesis.
    A robust test then whitens each owner's rows, and only those, by the sandwich.
    """
    scale, by_lane = 1.0 / load(work.scalars, RESID_NORM), updated or robust
    for term in range(work.sums.shape[0]):
        store(0.0, work.sums, term)
    for r in range(count):
        owner = rows.owners[r]
        if owner < 0 and not updated:
            continue
        value = value_of(rows, r, updated, by_lane, scale, work)
        if robust:
            store(value, work.values, r)
        elif owner >= 0:
            store(fma(value, value, load(work.sums, owner)), work.sums, owner)
    first = 0
    for r in range(count if robust else 0):
        owner = rows.owners[r]
        first = first if owner == rows.owners[first] else r
        if owner >= 0:
            noise = _through_meat(fits, work, work.vectors[r])
            value = _whiten(first, r, load(work.values, r), noise, work)
            store(fma(value, value, load(work.sums, owner)), work.sums, owner)


@kernel
def answer(
    fits: Fits,
    hypotheses: Hypotheses,
    shared_rows: Directions,
    robust: bool,
    start: int,
    stop: int,
    work: Work,
    sums: Floats,
    own_ranks: Slots,
) -> None:
    """Fill each term's sum of squares over ``resid_norm`` squared, or its robust Wald statistic.

    For a response with its own factor, ``own_ranks[:, j]`` gets each term's df.
    """
    terms = sums.shape[0]
    for kind in (SHARED, UPDATED, OWN):
        position = start
        while position < stop and may_have(fits, kind):
            position, members = gather(fits, kind, position, stop, work)
            if members == 0:
                break
            rows, count = shared_rows, shared_rows.owners.size
            if kind == OWN:
                j, rows = work.members[0], work.own_rows
                count = term_directions(
                    fits.factors, fits.factor_of[j] + 0, hypotheses, work.own, rows
                )
                for r in range(count):
                    if rows.owners[r] >= 0:
                        own_ranks[rows.owners[r], j] += 1
            sum_squares(fits, rows, count, kind == UPDATED, robust, work)
            for term in range(terms):
                scatter(load(work.sums, term), work.members[:members], sums[term])


@inlined
def square_of(row: Floats, p: int) -> float:
    whole, squares, rest = p // LANES * LANES, splat(0.0), 0.0
    for a in range(0, whole, LANES):
        squares = fma(load(row, a), load(row, a), squares)
    for a in range(whole, p):
        rest = fma(row[a], row[a], rest)
    return lane_sum(squares) + rest if whole else rest


@inlined
def whiten_later(rows: Directions, first: int, later: int, work: Work) -> None:
    """A term's estimates are free of the ``later`` columns on each response's own rows."""
    for r in range(later):
        value = apply(rows.values[first + r], True, True, work, work.vectors[r])
        _whiten(0, r, value, splat(0.0), work)


@inlined
def estimate_of(row: Floats, updated: bool, wanted: bool, later: int, work: Work) -> Lanes:
    """`apply`, after `whiten_later`. The direction goes to ``vectors[later]``."""
    return _free_of(0, later, apply(row, updated, wanted, work, work.vectors[later]), work)


@kernel
def fill_estimates(
    fits: Fits,
    hypotheses: Hypotheses,
    shared_rows: Directions,
    start: int,
    stop: int,
    work: Work,
    coef: Floats,
    spread: Floats,
) -> None:
    """Fill the contrasts, a term's estimates or the coefficients, and unless ``spread`` is empty
    their standard deviations over the errors' or over ``resid_norm``."""
    p, count = work.effects.shape[0], coef.shape[0]
    for kind in (SHARED, UPDATED, OWN):
        position = start
        while position < stop and may_have(fits, kind):
            position, members = gather(fits, kind, position, stop, work)
            if members == 0:
                break
            rows = shared_rows
            if kind == OWN:
                rows, slot = work.own_rows, fits.factor_of[work.members[0]] + 0
                directions_of_estimates(fits.factors, slot, hypotheses, work.own, rows)
            by_lane = kind == UPDATED or work.meat.size > 0
            later = rows.owners.size - count if kind == UPDATED else 0
            whiten_later(rows, count, later, work)
            vector = work.vectors[later]
            for a in range(count):
                value = estimate_of(rows.values[a], kind == UPDATED, by_lane, later, work)
                scatter(value * rows.sizes[a], work.members[:members], coef[a])
                if not spread.size:
                    continue
                noise = _through_meat(fits, work, vector) if work.meat.size else splat(0.0)
                square = dot(vector, vector, p) if by_lane else splat(square_of(rows.values[a], p))
                length = sqrt(square)
                length = where(length <= noise, 0.0, where(present(noise), length, np.nan))
                scatter(length * rows.sizes[a], work.members[:members], spread[a])


@kernel
def sum_effects(
    effects: Floats, resid_norm: Floats, bounds: Ints, start: int, stop: int, sums: Floats
) -> None:
    """The sum of squares, over ``resid_norm`` squared, of effects ``bounds[t]:bounds[t + 1]``."""
    whole = start + (stop - start) // LANES * LANES
    for term in range(bounds.size - 1):
        for j in range(start, whole, LANES):
            scale, total = 1.0 / load(resid_norm, j), splat(0.0)
            for a in range(bounds[term], bounds[term + 1]):
                value = load(effects, a, j) * scale
                total = fma(value, value, total)
            store(total, sums, term, j)
        for j in range(whole, stop):
            sums[term, j] = 0.0
            for a in range(bounds[term], bounds[term + 1]):
                single = effects[a, j] * (1.0 / resid_norm[j])
                sums[term, j] = fma(single, single, sums[term, j])
