"""Inner products of many vectors with many others, a block of registers at a time.

``exact`` products are float64. ``rough`` ones round each vector to 16-bit integers, which
multiply four times as fast and add without error, so that ``rough_error`` bounds all that
is lost. Rough products serve only to rule pairs out, and are never reported.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastanova.kernels.simd.arrays import Floats, Slots, padded, scratch
from fastanova.kernels.simd.bits import MANTISSA_BITS
from fastanova.kernels.simd.compiling import helper
from fastanova.kernels.simd.lanes import (
    I32,
    I64,
    LANES,
    VECTOR,
    Typed,
    broadcast,
    call_llvm,
    fma,
    lane,
    lane_sum,
    load,
    splat,
    sqrt,
    store,
    where,
)
from fastanova.kernels.simd.numba_internals import cgutils

# A block of the result is _REGISTERS SIMD vectors wide and TALL high, filling nearly all registers.
_REGISTERS = 4 if LANES == 8 else 2
TALL = 6
EXACT_WIDE, ROUGH_WIDE = _REGISTERS * LANES, 2 * _REGISTERS * LANES

_RUN = 512  # rows that share a scale
_LENGTH = 32_000.0  # a rounded run's norm: entries fit in 16 bits, and inner products in 31
_ROUNDER = 1.5 * 2.0**MANTISSA_BITS
_WORDS = ir.VectorType(I32, 2 * LANES)


def _picked(builder: Any, vector: Any, order: range) -> Any:
    return builder.shuffle_vector(
        vector, vector, ir.Constant(ir.VectorType(I32, len(order)), list(order))
    )


def _add_word_products(builder: Any, left: Any, right: Any, total: Any) -> Any:
    """Multiply and add the 16-bit pairs in each word, in one instruction where there is one."""
    halves, whole = ir.VectorType(ir.IntType(16), 4 * LANES), ir.VectorType(I32, 4 * LANES)
    product = builder.mul(*(builder.sext(builder.bitcast(x, halves), whole) for x in (left, right)))
    pairs = (_picked(builder, product, range(first, 4 * LANES, 2)) for first in (0, 1))
    return builder.add(total, builder.add(*pairs))


@intrinsic
def multiply(_: Any, left: Any, right: Any, out: Any) -> Typed:
    """``out = right.T @ left``, for C-ordered (steps, EXACT_WIDE) and (steps, TALL) arrays of
    float64, or (steps, ROUGH_WIDE) and (steps, TALL) arrays of words."""
    rough = left.dtype == types.int32
    vector = _WORDS if rough else VECTOR

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        a, b, c = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, values, strict=True)
        )

        def place(array: Any, kind: Any, step: Any, width: int, k: int) -> Any:
            index = builder.add(builder.mul(step, I64(width)), I64(k))
            return builder.gep(builder.bitcast(array.data, kind.as_pointer()), [index])

        zero = ir.Constant(vector, None)
        totals = [cgutils.alloca_once_value(builder, zero) for _ in range(TALL * _REGISTERS)]
        with cgutils.for_range(builder, builder.extract_value(a.shape, 0)) as loop:
            lefts = [
                builder.load(place(a, vector, loop.index, _REGISTERS, v), align=4)
                for v in range(_REGISTERS)
            ]
            for t in range(TALL):
                scalar = builder.load(place(b, vector.element, loop.index, TALL, t))
                copies = broadcast(builder, scalar, vector)
                for column, total in zip(lefts, totals[t * _REGISTERS :], strict=False):
                    operands = column, copies, builder.load(total)
                    builder.store(
                        _add_word_products(builder, *operands)
                        if rough
                        else call_llvm(builder, "fma", *operands),
                        total,
                    )
        results = [builder.load(total) for total in totals]
        if rough:
            results = [
                builder.sitofp(_picked(builder, words, range(first, first + LANES)), VECTOR)
                for words in results
                for first in (0, LANES)
            ]
        for k, result in enumerate(results):
            builder.store(result, place(c, VECTOR, I64(0), 0, k), align=8)
        return context.get_dummy_value()

    return types.none(left, right, out), codegen


class Rough(NamedTuple):
    """Rounded vectors in groups: vector k is ``[k // width, :, k % width]`` of each array."""

    words: Slots
    scales: Floats


def room_for_rounding(rows: int) -> int:
    """How long a vector must be, zeros included, for ``round_vector`` to read it."""
    return padded(rows, LANES) + LANES


def new_rough(count: int, rows: int, width: int) -> Rough:
    groups = padded(count, width) // width
    return Rough(
        scratch(groups, (rows + 1) // 2, width, dtype=np.int32),
        scratch(groups, padded(rows, _RUN) // _RUN, width),
    )


def rough_error(rows: int) -> float:
    """Bound the error of a rough product, relative to the product of the two norms.

    Rounding moves each entry by at most half a step, so a run by a share ``e`` of its norm,
    and Cauchy-Schwarz gives 2e + e². The rest covers float64's own rounding many times over.
    """
    share = math.sqrt(min(rows, _RUN)) / (2.0 * _LENGTH)
    return share * (2.0 + share) + 1e-8


@helper
def round_vector(values: Floats, rough: Rough, index: int) -> None:
    steps, width = rough.words.shape[1], rough.words.shape[2]
    words, place = rough.words[index // width], np.uint64(index % width)
    for run in range(rough.scales.shape[1]):
        first = run * _RUN
        half = min(_RUN, 2 * steps - first) // 2
        square = splat(0.0)
        for i in range(first, first + 2 * half, LANES):
            square = fma(load(values, i), load(values, i), square)
        scale = sqrt(lane_sum(square)) / _LENGTH
        rough.scales[index // width, run, place] = scale
        inverse = 1.0 / scale if scale > 0.0 else 0.0
        for i in range(0, half, LANES):
            low = fma(load(values, first + i), inverse, _ROUNDER) - _ROUNDER
            high = fma(load(values, first + half + i), inverse, _ROUNDER) - _ROUNDER
            word = fma(high, 65536.0, where(low < 0.0, low + 65536.0, low))
            step = np.uint64(first // 2 + i)
            if i + LANES <= half:
                for k in range(LANES):
                    words[step + np.uint64(k), place] = np.int32(lane(word, k))
            else:
                for k in range(half - i):
                    words[step + np.uint64(k), place] = np.int32(lane(word, k))


@helper
def rough_products(
    left: Rough, panel: int, right: Rough, group: int, raw: Floats, out: Floats
) -> None:
    """Fill ``out`` (TALL, ROUGH_WIDE) with the products of two groups. ``raw`` is as large."""
    for run in range(left.scales.shape[1]):
        first, last = run * _RUN // 2, (run + 1) * _RUN // 2
        multiply(left.words[panel, first:last], right.words[group, first:last], raw)
        for t in range(TALL):
            scale = right.scales[group, run, t]
            for k in range(0, ROUGH_WIDE, LANES):
                product = load(raw, t, k) * (load(left.scales, panel, run, k) * scale)
                store(product + load(out, t, k) if run else product, out, t, k)
