"""Random draws from any continuous distribution, by a table of its quantile function.

Each lane is an SFC64 generator (Doty-Humphrey's, as in NumPy), so a vector of uniform
draws costs a few instructions.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastanova.kernels.simd.arrays import Floats, Ints
from fastanova.kernels.simd.bits import EXPONENT_BIAS, MANTISSA_BITS
from fastanova.kernels.simd.compiling import kernel
from fastanova.kernels.simd.lanes import (
    ALL_LANES,
    INTEGERS,
    LANES,
    VECTOR,
    Typed,
    fma,
    lane,
    lanes_type,
    load,
    present,
    set_bits,
    splat,
    store,
    where,
)
from fastanova.kernels.simd.numba_internals import cgutils
from fastanova.kernels.simd.views import View, offset_of, read, read_lanes
from fastanova.kernels.special.polynomials import evaluate, locate_piece

OCTAVES, PIECE_BITS = 20, 3
PIECES = OCTAVES << PIECE_BITS  # for each tail; they cover probabilities up to a half
_FIRST_PIECE = float((EXPONENT_BIAS - 1 - OCTAVES) << PIECE_BITS)
GENERATORS = 8  # independent of LANES, so that every processor gives the same draws
RUN = 256


@intrinsic
def _next_tail(_: Any, state: Any) -> Typed:
    """Uniform tail probabilities, negative for the lower tail, and the next state.

    The state is four words per lane, whose bits are carried as floats.
    """

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def constant(value: int) -> Any:
            return ir.Constant(INTEGERS, value)

        a, b, c, counter = (
            builder.bitcast(word, INTEGERS) for word in cgutils.unpack_tuple(builder, values[0])
        )
        result = builder.add(builder.add(a, b), counter)
        turned = builder.or_(builder.shl(c, constant(24)), builder.lshr(c, constant(40)))
        following = (
            builder.xor(b, builder.lshr(b, constant(11))),
            builder.add(c, builder.shl(c, constant(3))),
            builder.add(turned, result),
            builder.add(counter, constant(1)),
        )
        odd = builder.or_(builder.ashr(result, constant(10)), constant(1))
        tail = builder.fmul(builder.sitofp(odd, VECTOR), ir.Constant(VECTOR, 2.0**-54))
        words = context.make_tuple(
            builder, state, [builder.bitcast(word, VECTOR) for word in following]
        )
        return context.make_tuple(builder, signature.return_type, [tail, words])

    return types.Tuple([lanes_type, state])(state), codegen


@kernel
def fill_tails(state: Floats, count: int, tails: Floats) -> None:
    """Draw ``count`` signed tail probabilities, rounded up to a multiple of ``GENERATORS``."""
    for first in range(0, GENERATORS, LANES):
        words = (
            load(state, 0, first),
            load(state, 1, first),
            load(state, 2, first),
            load(state, 3, first),
        )
        for j in range(0, count, GENERATORS):
            tail, words = _next_tail(words)
            store(tail, tails, j + first)
        for k in range(4):
            store(words[k], state, k, first)


@kernel
def fill_draws(
    state: Floats,
    powers: Floats,
    centres: Floats,
    spreads: Floats,
    add: bool,
    work: Floats,
    places: Ints,
    out: Floats,
    missed: Floats,
) -> int:
    """Fill row i of ``out`` with ``centres[i] + spreads[i] * draw``, or ``add`` that to it.

    ``powers`` has the lower tail's pieces, then the upper's, then a row of NaN. A draw whose
    piece is NaN counts as 0, and its flat position and signed tail probability go to a row of
    ``missed``. Returns how many did. ``work`` (2, RUN) and ``places`` (RUN,) are scratch.
    """
    misses, count = 0, out.shape[1]
    for i in range(out.shape[0]):
        centre, spread = centres[i], spreads[i]
        for first in range(0, count, RUN):
            stop = min(first + RUN, count)
            # Short loops keep more vectors in flight than one long one.
            fill_tails(state, stop - first, work[0])
            for j in range(0, stop - first, LANES):
                tail = load(work, 0, j)
                bits, position = locate_piece(abs(tail), MANTISSA_BITS - PIECE_BITS)
                rows = bits - where(tail < 0.0, _FIRST_PIECE, _FIRST_PIECE - PIECES)
                store(position, work, 1, j)
                store(where(bits < _FIRST_PIECE, 2 * PIECES, rows), places, j)
            for j in range(first, stop, LANES):
                draw = evaluate(powers, places[np.uint64(j - first) :], load(work, 1, j - first))
                known = set_bits(present(draw))
                if known == ALL_LANES and j + LANES <= count:
                    value = fma(draw, spread, centre)
                    store(value + load(out, i, j) if add else value, out, i, j)
                    continue
                value = fma(where(present(draw), draw, 0.0), spread, centre)
                for k in range(min(LANES, count - j)):
                    out[i, j + k] = lane(value, k) + (out[i, j + k] if add else 0.0)
                    if not known >> k & 1 and misses < missed.shape[0]:
                        missed[misses, 0], missed[misses, 1] = (
                            i * count + j + k,
                            work[0, j - first + k],
                        )
                        misses += 1
    return misses


@kernel
def fill_linear(x: View, intercept: float, slopes: Floats, out: Floats) -> None:
    """Fill ``out`` (rows, replicates) with ``intercept + x @ slopes``, in one pass."""
    whole = out.shape[1] // LANES * LANES if x.response_step == x.item_size else 0
    for i in range(out.shape[0]):
        for j in range(0, whole, LANES):
            means = splat(intercept)
            for a in range(slopes.size):
                means = fma(read_lanes(x, offset_of(x, j, i) + a * x.column_step), slopes[a], means)
            store(means, out, i, j)
        for j in range(whole, out.shape[1]):
            mean = intercept
            for a in range(slopes.size):
                mean = fma(read(x, offset_of(x, j, i) + a * x.column_step), slopes[a], mean)
            out[i, j] = mean
