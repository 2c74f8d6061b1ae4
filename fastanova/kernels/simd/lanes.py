"""A vector of ``LANES`` float64 values as a Numba type, with arithmetic and comparisons.

Most kernels give each lane its own response. Naming the vectors, instead of hoping that
the compiler finds them, fixes the order of every sum and needs no fastmath. LLVM lowers
them to whatever the processor has. Scalars mix freely with vectors.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from fastanova.kernels.simd.numba_internals import CPU_FEATURES, cgutils, checks_bounds

LANES = 8 if "+avx512f" in CPU_FEATURES else 4
HALVINGS = LANES.bit_length() - 1
ALL_LANES = (1 << LANES) - 1

type Lanes = Any
type Typed = tuple[Any, Callable[..., Any]]

I32, I64 = ir.IntType(32), ir.IntType(64)
VECTOR = ir.VectorType(ir.DoubleType(), LANES)
INTEGERS = ir.VectorType(I64, LANES)


class _VectorType(types.Type):
    def __init__(self, name: str, element: Any) -> None:
        self.element = element
        super().__init__(name)


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        super().__init__(manager, vector, ir.VectorType(vector.element, LANES))


lanes_type = _VectorType("Lanes", ir.DoubleType())
mask_type = _VectorType("LaneMask", ir.IntType(1))
square_type = types.UniTuple(lanes_type, LANES)


def _shuffle(builder: Any, left: Any, right: Any, order: Sequence[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(I32, LANES), order))


def broadcast(builder: Any, scalar: Any, kind: Any = VECTOR) -> Any:
    first = builder.insert_element(ir.Constant(kind, ir.Undefined), scalar, I32(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(I32, kind.count), None))


def _widest(*operands: Any) -> Any:
    return lanes_type if lanes_type in operands else types.float64


def _promoted(context: Any, builder: Any, operands: Any, values: Any, target: Any) -> list[Any]:
    """The values as float64, broadcast if the target type is a vector."""
    result = []
    for operand, value in zip(operands, values, strict=True):
        if operand != lanes_type:
            value = context.cast(builder, value, operand, types.float64)
            value = broadcast(builder, value) if target == lanes_type else value
        result.append(value)
    return result


def call_llvm(builder: Any, name: str, *values: Any) -> Any:
    kind = values[0].type
    suffix = f"v{LANES}f64" if kind == VECTOR else "f64"
    signature = ir.FunctionType(kind, [kind] * len(values))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, values)


def elementwise(emit: Callable[..., Any], *operands: Any) -> Typed:
    """Type an intrinsic whose result is a vector if any operand is."""
    target = _widest(*operands)

    def codegen(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return emit(builder, *_promoted(context, builder, operands, values, target))

    return target(*operands), codegen


def _define_operator(function: Any, result: Any, emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda _: lambda a, b: result if lanes_type in (a, b) else None)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_promoted(context, builder, signature.args, values, lanes_type))

    for pair in (
        (lanes_type, lanes_type),
        (lanes_type, types.Number),
        (types.Number, lanes_type),
    ):
        lower_builtin(function, *pair)(codegen)


def _define_unary(function: Any, operand: Any, emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda _: lambda a: operand if a == operand else None)
    lower_builtin(function, operand)(lambda _, builder, __, values: emit(builder, *values))


def _define_logic(function: Any, emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda _: lambda a, b: mask_type if a == b == mask_type else None)
    lower_builtin(function, mask_type, mask_type)(lambda _, b, __, values: emit(b, *values))


def _define_operators() -> None:
    for name, instruction in {
        "add": "fadd",
        "sub": "fsub",
        "mul": "fmul",
        "truediv": "fdiv",
    }.items():
        for prefix in ("", "i"):
            emit = getattr(ir.IRBuilder, instruction)
            _define_operator(getattr(operator, prefix + name), lanes_type, emit)
    for name, symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
        _define_operator(
            getattr(operator, name), mask_type, lambda b, x, y, s=symbol: b.fcmp_ordered(s, x, y)
        )
    _define_operator(max, lanes_type, lambda b, x, y: b.select(b.fcmp_ordered(">", y, x), y, x))
    _define_operator(min, lanes_type, lambda b, x, y: b.select(b.fcmp_ordered("<", y, x), y, x))
    _define_unary(operator.neg, lanes_type, ir.IRBuilder.fneg)
    _define_unary(abs, lanes_type, lambda builder, x: call_llvm(builder, "fabs", x))
    _define_unary(operator.invert, mask_type, ir.IRBuilder.not_)
    for function in (operator.and_, operator.iand):
        _define_logic(function, ir.IRBuilder.and_)
    for function in (operator.or_, operator.ior):
        _define_logic(function, ir.IRBuilder.or_)


_define_operators()


@intrinsic
def splat(_: Any, value: Any) -> Typed:
    """The value in every lane."""

    def codegen(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _promoted(context, builder, [value], values, lanes_type)[0]

    return lanes_type(value), codegen


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Typed:
    """``a * b + c``, rounded once."""
    return elementwise(lambda builder, *values: call_llvm(builder, "fma", *values), a, b, c)


@intrinsic
def sqrt(_: Any, a: Any) -> Typed:
    return elementwise(lambda builder, value: call_llvm(builder, "sqrt", value), a)


@intrinsic
def where(_: Any, mask: Any, chosen: Any, other: Any) -> Typed:
    def codegen(context: Any, builder: Any, _: Any, values: Any) -> Any:
        pair = _promoted(context, builder, (chosen, other), values[1:], lanes_type)
        return builder.select(values[0], *pair)

    return lanes_type(mask, chosen, other), codegen


@intrinsic
def set_bits(_: Any, mask: Any) -> Typed:
    """The mask as an integer: bit k is set if lane k is true."""

    def codegen(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(LANES)), I64)

    return types.int64(mask), codegen


@intrinsic
def present(_: Any, vector: Any) -> Typed:
    """The mask of the lanes that are not NaN."""

    def codegen(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.fcmp_ordered("ord", values[0], values[0])

    return mask_type(vector), codegen


@intrinsic
def lane(_: Any, vector: Any, index: Any) -> Typed:
    def codegen(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.extract_element(*values)

    return types.float64(vector, index), codegen


@intrinsic
def unzip(_: Any, vector: Any) -> Typed:
    """The even lanes and the odd lanes, each twice over.

    Combining the two ``HALVINGS`` times reduces a vector, into every lane.
    """

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        orders = [2 * list(range(first, LANES, 2)) for first in (0, 1)]
        halves = [_shuffle(builder, values[0], values[0], order) for order in orders]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(lanes_type, 2)(vector), codegen


@intrinsic
def lane_sum(_: Any, vector: Any) -> Typed:
    def codegen(_: Any, builder: Any, __: Any, values: Any) -> Any:
        total = values[0]
        for level in range(1, HALVINGS + 1):
            order = [k ^ (LANES >> level) for k in range(LANES)]
            total = builder.fadd(total, _shuffle(builder, total, total, order))
        return builder.extract_element(total, I32(0))

    return types.float64(vector), codegen


def transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """Emit the transpose of a square of vectors."""
    block = 1
    while block < LANES:
        low = [k + LANES - block if k & block else k for k in range(LANES)]
        high = [k + LANES if k & block else k + block for k in range(LANES)]
        rows = [
            _shuffle(builder, rows[k & ~block], rows[k | block], high if k & block else low)
            for k in range(LANES)
        ]
        block *= 2
    return rows


def vector_pointer(context: Any, builder: Any, kind: Any, array: Any, index: list[Any]) -> Any:
    """Emit the address of a vector in a C-ordered array.

    Without its last index the array is one of vectors: its last axis must be ``LANES`` long.
    """
    assert kind.layout == "C"
    record = context.make_array(kind)(context, builder, array)
    shape = cgutils.unpack_tuple(builder, record.shape)
    if len(index) < kind.ndim:
        index, shape[-1] = [*index, I64(0)], I64(LANES)
    if checks_bounds(context):
        last = [*index[:-1], builder.add(index[-1], I64(LANES - 1))]
        cgutils.get_item_pointer(context, builder, kind, record, last, boundscheck=True)
    offset = index[0]
    for size, position in zip(shape[1:], index[1:], strict=True):
        offset = builder.add(builder.mul(offset, size, flags=["nsw"]), position, flags=["nsw"])
    return builder.bitcast(builder.gep(record.data, [offset], inbounds=True), VECTOR.as_pointer())


def _pair_pointers(context: Any, builder: Any, kind: Any, array: Any, row: Any) -> list[Any]:
    assert kind.layout == "C"
    record = context.make_array(kind)(context, builder, array)
    if checks_bounds(context):
        last = [builder.add(row, I64(LANES - 1)), I64(1)]
        cgutils.get_item_pointer(context, builder, kind, record, last, boundscheck=True)
    first = builder.bitcast(builder.gep(record.data, [builder.add(row, row)]), VECTOR.as_pointer())
    return [first, builder.gep(first, [I64(1)])]


@intrinsic
def load(_: Any, array: Any, *index: Any) -> Typed:
    """The vector that starts at ``array[index]``, along the last axis."""

    def codegen(context: Any, builder: Any, _: Any, values: Any) -> Any:
        place = cgutils.unpack_tuple(builder, values[1])
        return builder.load(vector_pointer(context, builder, array, values[0], place), align=8)

    return lanes_type(array, types.StarArgTuple.from_types([types.int64] * len(index))), codegen


@intrinsic
def store(_: Any, vector: Any, array: Any, *index: Any) -> Typed:
    """Write a vector, or a scalar to every lane, where ``load`` would read it."""

    def codegen(context: Any, builder: Any, _: Any, values: Any) -> Any:
        place = cgutils.unpack_tuple(builder, values[2])
        [value] = _promoted(context, builder, [vector], values[:1], lanes_type)
        if array.dtype == types.int64:
            value = builder.bitcast(builder.fptosi(value, INTEGERS), VECTOR)
        builder.store(value, vector_pointer(context, builder, array, values[1], place), align=8)
        return context.get_dummy_value()

    indices = types.StarArgTuple.from_types([types.int64] * len(index))
    return types.none(vector, array, indices), codegen


@intrinsic
def cell(_: Any, array: Any, row: Any, column: Any) -> Typed:
    """``array[row, column]`` for each lane: a 2-D array is shared by all, a 3-D one is not."""

    def codegen(context: Any, builder: Any, _: Any, values: Any) -> Any:
        place = list(values[1:])
        if array.ndim == 3:
            return builder.load(vector_pointer(context, builder, array, values[0], place), align=8)
        record = context.make_array(array)(context, builder, values[0])
        checked = checks_bounds(context)
        pointer = cgutils.get_item_pointer(
            context, builder, array, record, place, boundscheck=checked
        )
        return broadcast(builder, builder.load(pointer))

    return lanes_type(array, types.int64, types.int64), codegen


@intrinsic
def load_pairs(_: Any, array: Any, row: Any) -> Typed:
    """Load ``array[row : row + LANES]`` of a two-column array, as a vector for each column."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        low, high = [
            builder.load(x, align=8) for x in _pair_pointers(context, builder, array, *values)
        ]
        columns = [_shuffle(builder, low, high, list(range(k, 2 * LANES, 2))) for k in (0, 1)]
        return context.make_tuple(builder, signature.return_type, columns)

    return types.UniTuple(lanes_type, 2)(array, types.int64), codegen


@intrinsic
def store_pairs(_: Any, pair: Any, array: Any, row: Any) -> Typed:
    def codegen(context: Any, builder: Any, _: Any, values: Any) -> Any:
        left, right = cgutils.unpack_tuple(builder, values[0])
        order = [k // 2 + k % 2 * LANES for k in range(2 * LANES)]
        for half, pointer in enumerate(_pair_pointers(context, builder, array, *values[1:])):
            mixed = _shuffle(builder, left, right, order[half * LANES : (half + 1) * LANES])
            builder.store(mixed, pointer, align=8)
        return context.get_dummy_value()

    return types.none(pair, array, types.int64), codegen


@intrinsic
def load_transposed(_: Any, table: Any, rows: Any, column: Any) -> Typed:
    """A tuple of vectors: lane k of the j-th is ``table[rows[k], column + j]``."""

    def codegen(context: Any, builder: Any, _: Any, values: Any) -> Any:
        data = context.make_array(rows)(context, builder, values[1]).data
        positions = [builder.load(cgutils.gep(builder, data, k)) for k in range(LANES)]
        square = []
        for row in positions:
            place = [row, values[2]]
            pointer = vector_pointer(context, builder, table, values[0], place)
            square.append(builder.load(pointer, align=8))
        return context.make_tuple(builder, square_type, transposed(builder, square))

    return square_type(table, rows, types.int64), codegen
