"""Going back to the rows of fitted responses: residuals, and what the rows hold."""

import math

import numpy as np
from numpy.typing import NDArray

from .extended import at, put
from .factorise import copy_design
from .jit import Flags, Floats, Ints, Slots, helper, inlined, kernel
from .lanes import LANES, load, low_bits, mix, splat, store
from .precise import Response, subtract_fit
from .triangle import back_solve
from .views import Problems, View, copy_rows, locate, nothing_ahead, offset_of, pack, read
from .wald import Fits

_SAME_COMBINATION = 1e-10


@kernel
def add_checksums(
    view: View, rows: int, responses: Ints, starts: Ints, panel: Floats, totals: NDArray[np.uint32]
) -> None:
    """Add to each total the checksum that the fitting kernels take of that response's column."""
    for origin in range(0, responses.size, LANES):
        for k in range(LANES):
            starts[k] = responses[min(origin + k, responses.size - 1)] * view.response_step
        checksum = splat(0.0)
        for first in range(0, rows, panel.shape[0]):
            count = min(panel.shape[0], rows - first)
            pack(view, starts, first, count, panel, 0, 1, nothing_ahead(view))
            for i in range(count):
                checksum = mix(checksum, load(panel, i))
        store(low_bits(checksum), panel, 0)
        for k in range(min(LANES, responses.size - origin)):
            totals[origin + k] += np.uint32(panel[0, k])


@helper
def _coefficients(fits: Fits, j: int, slot: int, coef: Floats) -> None:
    """The coefficients of the response less its mean, wide enough to cancel their offsets."""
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
    back_solve(fits.factors.upper[slot], fits.factors.kept[slot], p, coef)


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
    start: int,
    stop: int,
    columns: Floats,
    response: Response,
    offsets: Ints,
    out: Floats,
) -> None:
    """Write from ``offsets[j]`` on the residuals or fitted values of problem ``sources[j]``."""
    p, values, y, weights = problems.columns, response.values, problems.y, problems.weights
    loaded = (-1, -1)
    for j in range(start, stop):
        column, first, rows = locate(problems, sources[j])
        design = (column * problems.x.response_step, first)
        if design != loaded:
            copy_design(problems, sources[j], columns)
        loaded = design if rows else (-1, -1)
        slot = fits.factor_of[j] if fits.factor_of.size else 0
        kept = fits.factors.kept[slot]
        _coefficients(fits, j, slot, response.coef)
        copy_rows(y, offset_of(y, column, first), rows, values)
        subtract_fit(values, fits.mean[j] if kept[p] else 0.0, columns, response.coef, p, rows)
        for i in range(rows if exact[j] else 0):
            if read(weights, offset_of(weights, column, first + i)) > 0.0:
                values[i] *= 0.0
        for a in range(p):
            if fits.factors.kept[0, a] and not kept[a]:
                _blank_unpredictable(fits.factors.upper[slot], kept, a, columns, rows, response)
        target = out[offsets[j] : offsets[j] + rows]
        if as_fitted:
            for i in range(rows):
                target[i] = read(y, offset_of(y, column, first + i)) - values[i]
        else:
            for i in range(rows):
                target[i] = values[i]


@inlined
def _weight(problems: Problems, column: int, row: int) -> float:
    """A row's weight in a problem, or 0 if it does not count."""
    x, y, weights = problems.x, problems.y, problems.weights
    missing = math.isnan(read(y, offset_of(y, column, row)))
    for a in range(problems.columns - problems.intercept):
        missing |= math.isnan(read(x, offset_of(x, column, row) + a * x.column_step))
    weight = read(weights, offset_of(weights, column, row))
    return weight if weight > 0.0 and not missing else 0.0


@kernel
def fill_weights(problems: Problems, sources: Ints, offsets: Ints, out: Floats) -> None:
    """Write each problem's weights from its offset on, with 0 where a row does not count."""
    for k in range(sources.size):
        column, first, rows = locate(problems, sources[k])
        for i in range(rows):
            out[offsets[k] + i] = _weight(problems, column, first + i)


@kernel
def mark_levels(problems: Problems, sources: Ints, codes: Slots, present: Flags) -> None:
    """Mark the levels of one factor that occur in each problem's rows."""
    for k in range(sources.size):
        column, first, rows = locate(problems, sources[k])
        for row in range(first, first + rows):
            if codes[row] >= 0 and not present[k, codes[row]]:
                present[k, codes[row]] = _weight(problems, column, row) > 0.0
