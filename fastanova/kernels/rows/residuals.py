"""Compute y - Xb for fitted responses, through the shared basis or in double-double."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanova.kernels.fit.precise import Response, subtract_fit
from fastanova.kernels.inference.wald import Fits
from fastanova.kernels.linalg.factorise import copy_design
from fastanova.kernels.linalg.gram import combine
from fastanova.kernels.linalg.triangular import back_solve
from fastanova.kernels.simd.arrays import Flags, Floats, Ints, padded, scratch
from fastanova.kernels.simd.bits import low_bits, mix
from fastanova.kernels.simd.compiling import helper, inlined, kernel
from fastanova.kernels.simd.double_double import at, put
from fastanova.kernels.simd.lanes import LANES, lane, load, store
from fastanova.kernels.simd.views import (
    Problems,
    View,
    after,
    copy_rows,
    fetch,
    locate,
    look_ahead,
    offset_of,
    pack,
    read,
    unpack,
)

_SAME_COMBINATION = 1e-10
_CHUNK, _GROUPS = 128, 8
STRIP = _GROUPS * LANES
# The rows of a group's ``Panels.terms``.
_CHECKSUM, _CENTRE, _COORDINATES = range(3)


class Panels(NamedTuple):
    panel: Floats
    terms: Floats
    starts: Ints
    coordinates: Floats


def new_panels(p: int) -> Panels:
    terms = scratch(_GROUPS, _COORDINATES + p, LANES)
    return Panels(scratch(_CHUNK, LANES), terms, scratch(LANES, dtype=np.int64), scratch(p, 2))


@inlined
def _coordinates(fits: Fits, j: int, coef: Floats) -> None:
    """Those of the fitted values less the mean, on the basis of the response's factor."""
    p = fits.effects.shape[0]
    for a in range(p):
        put((fits.effects[a, j], 0.0), coef, a)
    if fits.update_of.size and fits.update_of[j] >= 0:
        width = fits.updates.shape[2]
        lower = fits.updates[fits.update_of[j] // width, :, fits.update_of[j] % width]
        for a in range(p - 1, -1, -1):
            first = a * (a + 1) // 2
            coef[a, 0] /= lower[first + a]
            for b in range(a):
                coef[b, 0] -= coef[a, 0] * lower[first + b]


@helper
def _blank_unpredictable(
    upper: Floats, kept: Flags, lost: int, columns: Floats, rows: int, response: Response
) -> None:
    """A column that a response has lost is a combination of others on its rows. The fit says
    nothing of a row, of weight 0, where it is not."""
    coef, size = response.coef, 0.0
    for k in range(lost):
        put(at(upper[lost], k), coef, k)
        size += abs(upper[lost, k, 0])
    back_solve(upper, kept, lost, coef)
    for i in range(rows):
        gap, scale = columns[lost, i], size + abs(columns[lost, i])
        for k in range(lost):
            gap, scale = gap - coef[k, 0] * columns[k, i], scale + abs(coef[k, 0] * columns[k, i])
        if abs(gap) > _SAME_COMBINATION * scale:
            response.values[i] = np.nan


@kernel
def fill_residuals(
    problems: Problems,
    fits: Fits,
    sources: Ints,
    exact: Flags,
    as_fitted: bool,
    responses: Ints,
    columns: Floats,
    response: Response,
    offsets: Ints,
    out: Floats,
) -> None:
    """Write the residuals or fitted values of some responses, each from its offset on.

    The coefficients are in double-double, which is wide enough to cancel their offsets.
    """
    p, values, y, weights = problems.columns, response.values, problems.y, problems.weights
    loaded = (-1, -1)
    for place, j in enumerate(responses):
        column, first, rows = locate(problems, sources[j])
        design = (column * problems.x.response_step, first)
        if design != loaded:
            copy_design(problems, sources[j], columns)
        loaded = design if rows else (-1, -1)
        slot = fits.factor_of[j] if fits.factor_of.size else 0
        kept = fits.factors.kept[slot]
        _coordinates(fits, j, response.coef)
        back_solve(fits.factors.upper[slot], kept, p, response.coef)
        copy_rows(y, offset_of(y, column, first), rows, values)
        subtract_fit(values, fits.mean[j] if kept[p] else 0.0, columns, response.coef, p, rows)
        for i in range(rows if exact[j] else 0):
            if read(weights, offset_of(weights, column, first + i)) > 0.0:
                values[i] *= 0.0
        for a in range(p):
            if fits.factors.kept[0, a] and not kept[a]:
                _blank_unpredictable(fits.factors.upper[slot], kept, a, columns, rows, response)
        target = out[offsets[place] : offsets[place] + rows]
        if as_fitted:
            for i in range(rows):
                target[i] = read(y, offset_of(y, column, first + i)) - values[i]
        else:
            for i in range(rows):
                target[i] = values[i]


@inlined
def _begin_group(fits: Fits, first: int, stop: int, coordinates: Floats, terms: Floats) -> None:
    store(0.0, terms, _CHECKSUM)
    for k in range(LANES):
        j = min(first + k, stop - 1)
        _coordinates(fits, j, coordinates)
        terms[_CENTRE, k] = fits.mean[j] if fits.factors.kept[0, -1] else 0.0
        for a in range(coordinates.shape[0]):
            terms[_COORDINATES + a, k] = coordinates[a, 0]


@kernel
def fill_in_basis(
    y: View,
    rows: int,
    fits: Fits,
    sources: Ints,
    basis: Floats,
    as_fitted: bool,
    start: int,
    stop: int,
    work: Panels,
    step: int,
    out: Floats,
    checksums: NDArray[np.uint32],
) -> None:
    """Like `fill_residuals`, in float64, from the ``basis`` of a shared design. It is NaN in the
    rows that do not count. The responses' runs in ``out`` are ``step`` apart."""
    panel, p = work.panel, fits.effects.shape[0]
    for origin in range(start, stop, STRIP):
        end = min(origin + STRIP, stop)
        for first in range(0, rows, _CHUNK):
            count = min(_CHUNK, rows - first)
            later = (origin, first + count) if first + count < rows else (min(end, stop - 1), 0)
            steps = padded(count, 4) // 2
            ahead = look_ahead(
                y,
                offset_of(y, sources[later[0]], later[1]),
                STRIP,
                min(rows, _CHUNK),
                _GROUPS * steps,
            )
            for j in range(origin, end, LANES):
                terms, lanes = work.terms[(j - origin) // LANES], min(LANES, stop - j)
                if first == 0:
                    _begin_group(fits, j, stop, work.coordinates, terms)
                for k in range(LANES):
                    work.starts[k] = sources[min(j + k, stop - 1)] * y.response_step
                pack(y, work.starts, first, count, panel, 0, 1, ahead)
                checksum, centre = load(terms, _CHECKSUM), load(terms, _CENTRE)
                for i in range(0, count, 4):
                    fetch(ahead, steps // 2 + i // 4)
                    fitted = combine(basis, first + i, terms[_COORDINATES:], p)
                    for k in range(4):
                        value = load(panel, i + k)
                        checksum = mix(checksum, value) if i + k < count else checksum
                        residual = (value - centre) - fitted[k]
                        store(value - residual if as_fitted else residual, panel, i + k)
                store(checksum, terms, _CHECKSUM)
                for k in range(lanes if first + count == rows else 0):
                    checksums[j + k] = lane(low_bits(checksum), k)
                unpack(panel, count, lanes, work.starts, out[(j - start) * step + first :], step)
                ahead = after(ahead, steps)
