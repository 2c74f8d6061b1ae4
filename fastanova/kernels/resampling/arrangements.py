"""The rearrangements of a permutation test, drawn or enumerated."""

from typing import NamedTuple

import numpy as np

from fastanova.kernels.simd.arrays import Floats, Ints, Slots
from fastanova.kernels.simd.compiling import helper
from fastanova.kernels.special.draws import fill_tails


class Arrangements(NamedTuple):
    """An arrangement gives each residual a row of the design, or with ``flips`` a sign.

    Rows are sorted into the blocks ``bounds``. If ``total`` is not 0 they are enumerated: rows
    are then also sorted into the ``classes`` of equal ones, and block k has ``totals[k]``.
    Where runs of ``run`` rows move together, all of these count runs in place of rows.
    """

    flips: bool
    bounds: Ints
    total: int
    classes: Ints
    totals: Ints
    run: int = 1


@helper
def _unrank(plan: Arrangements, rank: int, left: Ints, out: Slots) -> None:
    """Each block takes a digit of the rank, and its rows come in lexicographic order."""
    classes, first = plan.classes, 0
    for block in range(plan.totals.size):
        ways, stop, last = plan.totals[block], plan.bounds[block + 1], first
        rank, rest = rank // ways, rank % ways
        while classes[last] < stop:
            left[last], last = classes[last + 1] - classes[last], last + 1
        for i in range(plan.bounds[block], stop):
            for c in range(first, last):
                starting_so = ways * left[c] // (stop - i)
                if rest < starting_so:
                    out[i], ways = classes[c + 1] - left[c], starting_so
                    left[c] -= 1
                    break
                rest -= starting_so
        first = last


@helper
def _flip_or_shuffle(plan: Arrangements, rank: int, tails: Floats, out: Slots) -> None:
    for block in range(plan.bounds.size - 1):
        start, stop = plan.bounds[block], plan.bounds[block + 1]
        if plan.flips:
            flipped = rank >> block & 1 == 1 if plan.total else tails[block] < 0.0
            for i in range(start, stop):
                out[i] = 1 - 2 * flipped
        else:
            for i in range(start, stop):  # Fisher and Yates's shuffle, inside out
                choice = min(start + int((tails[np.uint64(i)] + 0.5) * (i + 1 - start)), i)
                out[np.uint64(i)], out[np.uint64(choice)] = out[np.uint64(choice)], i


@helper
def arrange(
    plan: Arrangements, rank: int, state: Floats, tails: Floats, left: Ints, out: Slots
) -> None:
    """Fill ``out`` with arrangement ``rank``, or the next that ``state`` draws."""
    blocks = plan.bounds.size - 1
    if plan.total == 0:
        fill_tails(state, blocks if plan.flips else plan.bounds[blocks], tails)
    if plan.total == 0 or plan.flips:
        _flip_or_shuffle(plan, rank, tails, out)
    else:
        _unrank(plan, rank, left, out)
    for i in range(out.size - 1 if plan.run > 1 else -1, -1, -1):
        out[i] = out[i // plan.run] * plan.run + i % plan.run
