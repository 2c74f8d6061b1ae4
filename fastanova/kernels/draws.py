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
    load,
    present,
    set_bits,
    store,
    vector_pointer,
    where,
)
from .pieces import evaluate, locate_piece
from .views import View, offset_of, read, read_lanes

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
    add: bool,
    out: Floats,
    missed: Floats,
) -> int:
    """Fill row i of ``out`` with ``centres[i] + spreads[i] * draw``, or ``add`` that to it.

    ``powers`` has the lower tail's pieces, then the upper's, then a row of NaN. A draw whose
    piece is NaN counts as 0, and its flat position and signed tail probability go to a row of
    ``missed``. Returns how many did.
    """
    misses, count = 0, out.shape[1]
    for i in range(out.shape[0]):
        centre, spread = centres[i], spreads[i]
        for j in range(0, count, LANES):
            tail = _next_tail(state)
            bits, position = locate_piece(abs(tail), MANTISSA_BITS - PIECE_BITS)
            rows = bits - where(tail < 0.0, _FIRST_PIECE, _FIRST_PIECE - PIECES)
            draw = evaluate(powers, where(bits < _FIRST_PIECE, 2 * PIECES, rows), position)
            known = set_bits(present(draw))
            if known == ALL_LANES and j + LANES <= count:
                value = fma(draw, spread, centre)
                store(value + load(out, i, j) if add else value, out, i, j)
                continue
            value = fma(where(present(draw), draw, 0.0), spread, centre)
            for k in range(min(LANES, count - j)):
                out[i, j + k] = lane(value, k) + (out[i, j + k] if add else 0.0)
                if not known >> k & 1:
                    missed[misses, 0], missed[misses, 1] = i * count + j + k, lane(tail, k)
                    misses += 1
    return misses


@kernel
def add_multiple(column: View, multiple: float, out: Floats) -> None:
    """Add a multiple of a (rows, replicates) view, in one pass."""
    whole = out.shape[1] // LANES * LANES if column.response_step == column.item_size else 0
    for i in range(out.shape[0]):
        for j in range(0, whole, LANES):
            store(
                fma(read_lanes(column, offset_of(column, j, i)), multiple, load(out, i, j)),
                out,
                i,
                j,
            )
        for j in range(whole, out.shape[1]):
            out[i, j] = fma(read(column, offset_of(column, j, i)), multiple, out[i, j])
