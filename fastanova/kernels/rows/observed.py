"""What the rows of fitted responses hold: their checksums, weights, means and levels."""

import math

import numpy as np
from numpy.typing import NDArray

from fastanova.kernels.simd.arrays import Flags, Floats, Ints, Slots
from fastanova.kernels.simd.bits import low_bits, mix
from fastanova.kernels.simd.compiling import inlined, kernel
from fastanova.kernels.simd.lanes import LANES, load, splat, store
from fastanova.kernels.simd.views import (
    Problems,
    View,
    locate,
    nothing_ahead,
    offset_of,
    pack,
    read,
)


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


@inlined
def counted_weight(problems: Problems, column: int, row: int) -> float:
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
            out[offsets[k] + i] = counted_weight(problems, column, first + i)


@kernel
def fill_plain_means(problems: Problems, sources: Ints, out: Floats) -> None:
    """Each response's mean over the rows that count, whatever their weights."""
    for k in range(sources.size):
        column, first, rows = locate(problems, sources[k])
        total = count = 0.0
        for row in range(first, first + rows):
            if counted_weight(problems, column, row) > 0.0:
                total += read(problems.y, offset_of(problems.y, column, row))
                count += 1.0
        out[k] = total / count


@kernel
def mark_levels(problems: Problems, sources: Ints, codes: Slots, present: Flags) -> None:
    """Mark the levels of one factor that occur in each problem's rows."""
    for k in range(sources.size):
        column, first, rows = locate(problems, sources[k])
        for row in range(first, first + rows):
            if codes[row] >= 0 and not present[k, codes[row]]:
                present[k, codes[row]] = counted_weight(problems, column, row) > 0.0
