"""Bring the rows of each group together, by a counting sort."""

from fastanova.kernels.simd.arrays import Floats, Ints, Slots
from fastanova.kernels.simd.compiling import kernel
from fastanova.kernels.simd.views import View, read


@kernel
def count_codes(codes: Slots, counts: Ints) -> None:
    for code in codes:
        if code >= 0:
            counts[code] += 1


@kernel
def place_rows(codes: Slots, next_place: Ints, order: Slots) -> None:
    """List the rows group by group. ``next_place`` starts as each group's first place."""
    for row in range(codes.size):
        code = codes[row]
        if code >= 0:
            order[next_place[code]] = row
            next_place[code] += 1


@kernel
def take_rows(column: View, order: Slots, out: Floats) -> None:
    for place in range(order.size):
        out[place] = read(column, order[place] * column.row_step)
