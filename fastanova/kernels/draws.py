"""Random draws from any continuous distribution, by a table of its quantile function.

Each lane is an SFC64 generator (Doty-Humphrey's, as in NumPy), so a vector of uniform
draws costs a few instructions.
"""

from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

from .jit import Floats, Ints, kernel
from .lanes import (
    ALL_LANES,
    EXPONENT_BIAS,
    I64,
    INTEGERS,
    LANES,
    MANTISSA_BITS,
    VECTOR,
    Typed,
    fma,
    lane,
    lanes_type,
    present,
    set_bits,
    store,
    vector_pointer,
    where,
)
from .pieces import evaluate, locate_piece

OCTAVES, PIECE_BITS = 20, 3
PIECES = OCTAVES << PIECE_BITS  # for each tail; they cover probabilities up to a half
_FIRST_PIECE = float((EXPONENT_BIAS - 1 - OCTAVES) << PIECE_BITS)
_WARM_UP = 12


@intrinsic
def _next_tail(_: Any, state: Any) -> Typed:
    """Advance the (4, LANES) state. Returns uniform tail probabilities, negative if lower."""

    def codegen(context: Any, builder: Any, _: Any, values: Any) -> Any:
        def constant(value: int) -> Any:
            return ir.Constant(INTEGERS, value)

        places = [vector_pointer(context, builder, state, values[0], [I64(k)]) for k in range(4)]
        places = [builder.bitcast(place, INTEGERS.as_pointer()) for place in places]
        a, b, c, counter = (builder.load(place, align=8) for place in places)
        result = builder.add(builder.add(a, b), counter)
        turned = builder.or_(builder.shl(c, constant(24)), builder.lshr(c, constant(40)))
        following = (
            builder.xor(b, builder.lshr(b, constant(11))),
            builder.add(c, builder.shl(c, constant(3))),
            builder.add(turned, result),
            builder.add(counter, constant(1)),
        )
        for place, value in zip(places, following, strict=True):
            builder.store(value, place, align=8)
        odd = builder.or_(builder.ashr(result, constant(10)), constant(1))
        return builder.fmul(builder.sitofp(odd, VECTOR), ir.Constant(VECTOR, 2.0**-54))

    return lanes_type(state), codegen


@kernel
def warm_up(state: Ints) -> None:
    for _ in range(_WARM_UP):
        _next_tail(state)


@kernel
def fill_draws(
    state: Ints,
    powers: Floats,
    centres: Floats,
    spreads: Floats,
    count: int,
    out: Floats,
    missed: Ints,
) -> int:
    """Fill ``count`` values in row i of ``out`` with ``centres[i] + spreads[i] * draw``.

    ``powers`` has the lower tail's pieces, then the upper's, then a row of NaN. Where a
    piece is NaN, the signed tail probability is stored instead and its flat position
    listed in ``missed``, whose length is returned.
    """
    misses = 0
    for i in range(out.shape[0]):
        for j in range(0, count, LANES):
            tail = _next_tail(state)
            bits, position = locate_piece(abs(tail), MANTISSA_BITS - PIECE_BITS)
            rows = bits - where(tail < 0.0, _FIRST_PIECE, _FIRST_PIECE - PIECES)
            draw = evaluate(powers, where(bits < _FIRST_PIECE, 2 * PIECES, rows), position)
            value = where(present(draw), fma(draw, spreads[i], centres[i]), tail)
            known = set_bits(present(draw))
            if known == ALL_LANES and j + LANES <= count:
                store(value, out, i, j)
                continue
            for k in range(min(LANES, count - j)):
                out[i, j + k] = lane(value, k)
                if not known >> k & 1:
                    missed[misses] = i * count + j + k
                    misses += 1
    return misses
