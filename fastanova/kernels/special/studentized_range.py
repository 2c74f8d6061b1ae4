"""Evaluate the tables from which the studentized range's tail is found.

Each is a smooth function of x from 0 to infinity, held as equal polynomial pieces of
x / (x + KNEE). ``model.inference.studentized_range`` builds them.
"""

import numpy as np

from fastanova.kernels.simd.arrays import Floats, Ints
from fastanova.kernels.simd.compiling import kernel
from fastanova.kernels.special.polynomials import TERMS

PIECES, KNEE = 128, 5.0


@kernel
def look_up(x: Floats, powers: Floats, tables: Ints, out: Floats) -> None:
    """Evaluate tabulated functions at ``x``.

    ``powers`` is (tables, PIECES, TERMS). ``tables`` picks one for all ``x``, or one for each.
    """
    for j in range(x.size):
        place = PIECES - PIECES * KNEE / (x[j] + KNEE)
        piece = np.uint64(min(place, PIECES - 1.0) if place >= 0.0 else 0.0)
        position, row = 2.0 * (place - piece) - 1.0, powers[tables[min(j, tables.size - 1)], piece]
        square, even, odd = position * position, 0.0, 0.0
        for k in range(TERMS - 2, -1, -2):
            even, odd = even * square + row[k], odd * square + row[k + 1]
        out[j] = even + position * odd
