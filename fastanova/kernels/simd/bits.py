"""Bit operations on floats, scalar or vector, and on integer masks."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastanova.kernels.simd.lanes import I64, INTEGERS, VECTOR, Typed, elementwise

MANTISSA_BITS, EXPONENT_BIAS = 52, 1023


def _integers_like(value: Any) -> Any:
    return INTEGERS if value.type == VECTOR else I64


@intrinsic
def mix(_: Any, checksum: Any, value: Any) -> Typed:
    """Fold the bits of a value into a checksum, itself 64 bits carried as a float."""

    def emit(builder: Any, *values: Any) -> Any:
        integers = _integers_like(values[0])
        total = result = builder.add(*(builder.bitcast(value, integers) for value in values))
        for turn in (23, 46):
            left = builder.shl(total, ir.Constant(integers, turn))
            right = builder.lshr(total, ir.Constant(integers, 64 - turn))
            result = builder.xor(result, builder.or_(left, right))
        return builder.bitcast(result, values[0].type)

    return elementwise(emit, checksum, value)


@intrinsic
def leading_bits(_: Any, value: Any, dropped: Any) -> Typed:
    """The bits of a float without the last ``dropped``, as a number."""

    def emit(builder: Any, value: Any, dropped: Any) -> Any:
        integers = _integers_like(value)
        bits = builder.lshr(builder.bitcast(value, integers), builder.fptosi(dropped, integers))
        return builder.sitofp(bits, value.type)

    return elementwise(emit, value, dropped)


@intrinsic
def from_leading_bits(_: Any, bits: Any, dropped: Any) -> Typed:
    """The smallest float with these ``leading_bits``."""

    def emit(builder: Any, bits: Any, dropped: Any) -> Any:
        integers = _integers_like(bits)
        shifted = builder.shl(builder.fptosi(bits, integers), builder.fptosi(dropped, integers))
        return builder.bitcast(shifted, bits.type)

    return elementwise(emit, bits, dropped)


@intrinsic
def trailing_bits(_: Any, value: Any, dropped: Any) -> Typed:
    """One plus the fraction that the last ``dropped`` bits of a float make."""

    def emit(builder: Any, value: Any, dropped: Any) -> Any:
        integers = _integers_like(value)
        kept = builder.sub(ir.Constant(integers, 64), builder.fptosi(dropped, integers))
        bits = builder.shl(builder.bitcast(value, integers), kept)
        bits = builder.lshr(bits, ir.Constant(integers, 64 - MANTISSA_BITS))
        one = ir.Constant(integers, EXPONENT_BIAS << MANTISSA_BITS)
        return builder.bitcast(builder.or_(bits, one), value.type)

    return elementwise(emit, value, dropped)


@intrinsic
def low_bits(_: Any, value: Any) -> Typed:
    """The last 32 bits of a float, as a number."""

    def emit(builder: Any, value: Any) -> Any:
        integers = _integers_like(value)
        bits = builder.and_(builder.bitcast(value, integers), ir.Constant(integers, 2**32 - 1))
        return builder.sitofp(bits, value.type)

    return elementwise(emit, value)


@intrinsic
def trailing_zeros(_: Any, bits: Any) -> Typed:
    """The position of the lowest bit that is set."""
    return types.int64(types.int64), lambda _, builder, __, x: builder.cttz(x[0], ir.IntType(1)(0))


@intrinsic
def bit_count(_: Any, bits: Any) -> Typed:
    return types.int64(types.int64), lambda _, builder, __, values: builder.ctpop(values[0])
