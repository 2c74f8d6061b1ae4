"""Reading the caller's arrays in place, whatever their type, strides and flags.

An array reaches a kernel as a ``View``: an address, steps in bytes, and a code for its
type. So one compiled kernel serves every input, and nothing is converted but the few
values in use.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from fastanova.kernels.simd.arrays import LINE, Floats, Ints, padded
from fastanova.kernels.simd.compiling import helper, inlined, kernel
from fastanova.kernels.simd.lanes import (
    I32,
    I64,
    LANES,
    VECTOR,
    Typed,
    lanes_type,
    load_transposed,
    store,
    transposed,
    vector_pointer,
    where,
)
from fastanova.kernels.simd.numba_internals import cgutils

READABLE = tuple(map(np.dtype, ("f8", "f4", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1", "?")))
_KINDS = {dtype: kind for kind, dtype in enumerate(READABLE)}


class _Addressing(NamedTuple):
    address: int
    kind: int
    item_size: int
    row_step: int
    response_step: int
    column_step: int


class View(_Addressing):
    """A strided array: element (row, response, column) is at address + sum of index * step.

    Kernels see only those numbers. ``array`` keeps the memory alive while any task holds the view,
    even one that runs on after Ctrl-C.
    """

    array: NDArray[Any]


def view_of(array: NDArray[Any]) -> View:
    """View an array whose axes are (row, response, column). Missing or unit axes repeat."""
    steps = [step if size > 1 else 0 for size, step in zip(array.shape, array.strides, strict=True)]
    steps += [0] * (3 - array.ndim)
    view = View(array.ctypes.data, _KINDS[array.dtype], array.itemsize, *steps)
    view.array = array
    return view


def _emit_read(builder: Any, dtype: np.dtype[Any], address: Any, vector: bool) -> Any:
    floats = {4: ir.FloatType(), 8: ir.DoubleType()}
    element = floats[dtype.itemsize] if dtype.kind == "f" else ir.IntType(8 * dtype.itemsize)
    stored = ir.VectorType(element, LANES) if vector else element
    value = builder.load(builder.inttoptr(address, stored.as_pointer()), align=1)
    if dtype == np.float64:
        return value
    convert = {"f": builder.fpext, "i": builder.sitofp}.get(dtype.kind, builder.uitofp)
    return convert(value, VECTOR if vector else ir.DoubleType())


def _for_each_kind(builder: Any, view: Any, emit: Callable[[np.dtype[Any]], None]) -> None:
    """Emit one branch for each readable type, testing for float64 first."""
    kind = builder.extract_value(view, View._fields.index("kind"))
    with builder.if_else(builder.icmp_signed("==", kind, I64(0)), likely=True) as (usual, other):
        with usual:
            emit(READABLE[0])
        with other:
            done = builder.append_basic_block()
            switch = builder.switch(kind, done)
            for code, dtype in enumerate(READABLE[1:], start=1):
                branch = builder.append_basic_block()
                switch.add_case(I64(code), branch)
                builder.position_at_end(branch)
                emit(dtype)
                builder.branch(done)
            builder.position_at_end(done)


def _reader(view: Any, vector: bool) -> Typed:
    def codegen(_: Any, builder: Any, __: Any, values: Any) -> Any:
        address = builder.add(builder.extract_value(values[0], 0), values[1])
        slot = cgutils.alloca_once(builder, VECTOR if vector else ir.DoubleType())
        _for_each_kind(
            builder,
            values[0],
            lambda dtype: builder.store(_emit_read(builder, dtype, address, vector), slot),
        )
        return builder.load(slot)

    return (lanes_type if vector else types.float64)(view, types.int64), codegen


@intrinsic
def read(_: Any, view: Any, offset: Any) -> Typed:
    """The element ``offset`` bytes into a view, as float64."""
    return _reader(view, vector=False)


@intrinsic
def read_lanes(_: Any, view: Any, offset: Any) -> Typed:
    """``LANES`` adjacent elements, as float64."""
    return _reader(view, vector=True)


@intrinsic
def _pack_square(
    _: Any, view: Any, starts: Any, offset: Any, panel: Any, slot: Any, stride: Any
) -> Typed:
    """Read ``LANES`` adjacent elements after each start, and store them transposed."""

    def codegen(context: Any, builder: Any, _: Any, values: Any) -> Any:
        base = builder.add(builder.extract_value(values[0], 0), values[2])
        data = context.make_array(starts)(context, builder, values[1]).data
        addresses = [
            builder.add(base, builder.load(cgutils.gep(builder, data, k))) for k in range(LANES)
        ]
        slots = [cgutils.alloca_once(builder, VECTOR) for _ in addresses]

        def read_all(dtype: np.dtype[Any]) -> None:
            for address, place in zip(addresses, slots, strict=True):
                builder.store(_emit_read(builder, dtype, address, vector=True), place)

        _for_each_kind(builder, values[0], read_all)
        for k, row in enumerate(transposed(builder, [builder.load(place) for place in slots])):
            index = [builder.add(values[4], builder.mul(values[5], I64(k)))]
            builder.store(row, vector_pointer(context, builder, panel, values[3], index), align=8)
        return context.get_dummy_value()

    integer = types.int64
    return types.none(view, starts, integer, panel, integer, integer), codegen


@intrinsic
def prefetch(_: Any, address: Any) -> Typed:
    """Ask for the cache line at an address. Any address is safe."""

    def codegen(context: Any, builder: Any, _: Any, values: Any) -> Any:
        pointer = builder.inttoptr(values[0], cgutils.voidptr_t)
        signature = ir.FunctionType(ir.VoidType(), [pointer.type, I32, I32, I32])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        for_reading, second_level, data = I32(0), I32(2), I32(1)
        builder.call(function, [pointer, for_reading, second_level, data])
        return context.get_dummy_value()

    return types.none(types.int64), codegen


# A prefetch plan: (address, bytes to skip after each run of adjacent cache lines, runs per line,
# lines per step, steps already taken).
# The two rates are in units of 2**-32.
type Ahead = tuple[int, int, int, int, int]
ROWS_A_FETCH = 4


@helper
def look_ahead(view: View, start: int, responses: int, rows: int, steps: int) -> Ahead:
    """Plan to prefetch a rectangle of a view, spread over ``steps`` calls of ``fetch``.

    Memory is fastest with a steady stream of requests for long runs of adjacent cache lines.
    """
    run, runs, run_step = rows * view.row_step, responses, view.response_step
    if abs(view.response_step) < abs(view.row_step):
        run, runs, run_step = responses * view.response_step, rows, view.row_step
    if run == run_step:
        run, runs = run * runs, 1
    lines = max(1, min(run // LINE + 3, responses * rows))
    lines_a_step = (lines * runs << 32) // steps + 1
    return (
        view.address + start - LINE,
        run_step - lines * LINE,
        (1 << 32) // lines + 1,
        lines_a_step,
        0,
    )


@inlined
def nothing_ahead(view: View) -> Ahead:
    return view.address, 0, 0, 0, 0


@inlined
def after(ahead: Ahead, steps: int) -> Ahead:
    return ahead[0], ahead[1], ahead[2], ahead[3], ahead[4] + steps


@inlined
def fetch(ahead: Ahead, step: int) -> None:
    """Prefetch a plan's next cache lines. Asking for a line twice costs little."""
    address, skip, runs_a_line, lines_a_step, taken = ahead
    line = (taken + step) * lines_a_step >> 32
    address += line * LINE + (line * runs_a_line >> 32) * skip
    prefetch(address)
    prefetch(address + LINE)


@helper
def pack(
    view: View,
    starts: Ints,
    first: int,
    count: int,
    panel: Floats,
    slot: int,
    stride: int,
    ahead: Ahead,
) -> None:
    """Copy ``count`` rows from ``first`` on to ``panel[slot::stride]``, one vector per row.

    Lane k is the column whose row 0 is ``starts[k]`` bytes into the view. Every
    ``ROWS_A_FETCH`` rows are a step of ``ahead``.
    """
    step, start = view.row_step, starts[0]
    adjacent = same = True
    for k in range(LANES):
        adjacent &= starts[k] == start + k * view.item_size
        same &= starts[k] == start
    if same:
        for i in range(count):
            store(read(view, start + (first + i) * step), panel, slot + i * stride)
    elif step == view.item_size and count >= LANES:
        for i in range(0, count, LANES):
            for k in range(0, LANES, ROWS_A_FETCH):
                fetch(ahead, (i + k) // ROWS_A_FETCH)
            i = min(i, count - LANES)  # the last square overlaps the one before
            _pack_square(view, starts, (first + i) * step, panel, slot + i * stride, stride)
    elif adjacent:
        for i in range(count):
            if i % ROWS_A_FETCH == 0:
                fetch(ahead, i // ROWS_A_FETCH)
            store(read_lanes(view, start + (first + i) * step), panel, slot + i * stride)
    else:
        for i in range(count):
            for k in range(LANES):
                panel[slot + i * stride, k] = read(view, starts[k] + (first + i) * step)


@helper
def copy_rows(view: View, start: int, count: int, values: Floats) -> None:
    """Copy one column, whose first row is ``start`` bytes into the view, and pad with zeros."""
    step = view.row_step
    whole = count // LANES * LANES if step == view.item_size else 0
    for i in range(0, whole, LANES):
        store(read_lanes(view, start + i * step), values, i)
    if count > whole:
        store(0.0, values, padded(count, LANES) - LANES)
    for i in range(whole, count):
        values[i] = read(view, start + i * step)


@kernel
def copy_columns(
    view: View, missing: float, start: int, stop: int, starts: Ints, panel: Floats, out: Floats
) -> None:
    """Copy columns ``start:stop`` to those rows of ``out``, with NaN for the code ``missing``.

    The code also matches its float32 rounding, which a frame of mixed types may hold.
    """
    rows, rounded = out.shape[1], np.float64(np.float32(missing))
    for first in range(0, rows, panel.shape[0]):
        count = min(panel.shape[0], rows - first)
        for j in range(start, stop, LANES):
            for k in range(LANES):
                starts[k] = min(j + k, stop - 1) * view.response_step
            pack(view, starts, first, count, panel, 0, 1, nothing_ahead(view))
            whole = count // LANES * LANES if j + LANES <= stop else 0
            for i in range(0, whole, LANES):
                for k in range(LANES):
                    starts[k] = i + k
                for k, column in enumerate(load_transposed(panel, starts, 0)):
                    store(
                        where((column == missing) | (column == rounded), np.nan, column),
                        out,
                        j + k,
                        first + i,
                    )
            for k in range(min(LANES, stop - j)):
                for i in range(whole, count):
                    value = panel[i, k]
                    out[j + k, first + i] = np.nan if value in (missing, rounded) else value


class Problems(NamedTuple):
    """Least-squares problems, one for each segment of the rows and each column of ``y``.

    Problem j is column ``j % width`` of ``y`` on rows ``bounds[s]:bounds[s + 1]``, where
    ``s = j // width``. The design has ``columns`` columns; with ``intercept``, the first
    is all ones and is not in ``x``. A row counts if its weight is positive and nothing
    in it is NaN.
    """

    x: View
    y: View
    weights: View
    bounds: Ints
    width: int
    columns: int
    intercept: int


@inlined
def locate(problems: Problems, j: int) -> tuple[int, int, int]:
    """A problem's column of ``y``, its first row and its number of rows."""
    segment = j // problems.width if j >= problems.width else 0
    first = problems.bounds[segment]
    return j - segment * problems.width, first, problems.bounds[segment + 1] - first


@inlined
def offset_of(view: View, response: int, row: int) -> int:
    return response * view.response_step + row * view.row_step


@inlined
def unpack(panel: Floats, count: int, lanes: int, places: Ints, out: Floats, step: int) -> None:
    """Copy the first ``count`` rows of some lanes to runs of ``out`` that are ``step`` apart."""
    if count < LANES:
        for k in range(lanes):
            for i in range(count):
                out[k * step + i] = panel[i, k]
        return
    for i in range(0, count, LANES):
        i = min(i, count - LANES)  # the last square overlaps the one before
        for k in range(LANES):
            places[k] = i + k
        columns = load_transposed(panel, places, 0)
        for k in range(LANES):
            if k < lanes:
                store(columns[k], out, k * step + i)
