"""Explicit SIMD for Numba, which does not auto-vectorize table lookups or byte sums.

A `Vector` is an LLVM vector of any length, which LLVM splits across the CPU's registers. Every operation that uses a
specific machine instruction also has a portable fallback. Offsets count elements from the start of a C-contiguous array
and are not bounds-checked.
"""

import inspect
import operator
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, overload, register_model

from fastrkr.backend.cpu.jit import jit_inline

_CPU_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
REGISTER_BYTES = 64 if "+avx512bw" in _CPU_FEATURES else 32 if "+avx2" in _CPU_FEATURES else 16
TILE_BYTES = REGISTER_BYTES * (4 if REGISTER_BYTES == 64 else 2)
"""The width of an accumulator, chosen so that four accumulators fill half of the register file."""
LANES = 16
"""The number of float32 values in a cache line."""

_PSADBW = {64: "llvm.x86.avx512.psad.bw.512", 32: "llvm.x86.avx2.psad.bw", 16: "llvm.x86.sse2.psad.bw"}
_PMADDWD = {64: "llvm.x86.avx512.pmaddw.d.512", 32: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.sse2.pmadd.wd"}
_I32 = ir.IntType(32)


Lanes: TypeAlias = Any
"""The annotation for a vector in compiled code. Its Numba type is a `Vector`."""


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype = dtype
        self.lanes = lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


class _Argument(NamedTuple):
    """The Numba type and the LLVM value of an intrinsic's argument."""

    type: Any
    value: Any


def _define_intrinsic(get_result_type: Callable[..., Any], prefer_literal: bool = False) -> Any:
    """Return a decorator that makes an intrinsic of `emit(context, builder, result_type, *arguments)`.

    `get_result_type` receives the Numba types of the intrinsic's arguments, and `emit` an `_Argument` for each.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emit(context, builder, signature.return_type, *map(_Argument, signature.args, values))

        @wraps(emit)
        def resolve_types(_: Any, *argument_types: Any) -> Any:
            return get_result_type(*argument_types)(*argument_types), generate_code

        # Numba binds a call's arguments to the parameters of this signature, after the first.
        resolve_types.__signature__ = inspect.signature(partial(emit, None, None))  # type: ignore[attr-defined]
        return intrinsic(prefer_literal=prefer_literal)(resolve_types)

    return decorate


def _emit_call(builder: Any, name: str, result_type: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result_type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _emit_shuffle(builder: Any, first: Any, second: Any, indices: Any) -> Any:
    indices = list(indices)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_I32, len(indices)), indices))


def _emit_broadcast(builder: Any, value: Any, lanes: int) -> Any:
    one_lane = builder.insert_element(ir.Constant(ir.VectorType(value.type, 1), None), value, _I32(0))
    return _emit_shuffle(builder, one_lane, one_lane, [0] * lanes)


def _emit_pointer(context: Any, builder: Any, array: _Argument, offset: _Argument, pointee_type: Any) -> Any:
    data = context.make_array(array.type)(context, builder, array.value).data
    index = context.cast(builder, offset.value, offset.type, types.intp)
    return builder.bitcast(builder.gep(data, [index]), context.get_value_type(pointee_type).as_pointer())


def _emit_conversion(context: Any, builder: Any, value: Any, source_dtype: Any, target_dtype: Any) -> Any:
    if source_dtype in types.real_domain:
        float_cast = "fpext" if target_dtype.bitwidth > source_dtype.bitwidth else "fptrunc"
        instruction = float_cast if target_dtype in types.real_domain else "fptosi" if target_dtype.signed else "fptoui"
    elif target_dtype in types.real_domain:
        instruction = "sitofp" if source_dtype.signed else "uitofp"
    else:
        instruction = (
            "trunc" if target_dtype.bitwidth < source_dtype.bitwidth else "sext" if source_dtype.signed else "zext"
        )
    target_type = context.get_value_type(Vector(target_dtype, value.type.count))
    return value if value.type == target_type else getattr(builder, instruction)(value, target_type)


def _emit_operand(context: Any, builder: Any, operand: _Argument, vector: Vector) -> Any:
    """Emit the conversion of `operand`, a scalar or a vector, to the type `vector`."""
    if isinstance(operand.type, Vector):
        return _emit_conversion(context, builder, operand.value, operand.type.dtype, vector.dtype)
    return _emit_broadcast(builder, context.cast(builder, operand.value, operand.type, vector.dtype), vector.lanes)


@_define_intrinsic(lambda array: types.literal(TILE_BYTES * 8 // array.dtype.bitwidth))
def get_tile_lanes(context: Any, builder: Any, result_type: Any, array: _Argument) -> Any:
    """Return the number of elements of `array` in `TILE_BYTES`, as a compile-time constant."""
    return context.get_constant(types.intp, result_type.literal_value)


@_define_intrinsic(lambda array, offset, lanes: Vector(array.dtype, lanes.literal_value), prefer_literal=True)
def load(context: Any, builder: Any, vector: Vector, array: _Argument, offset: _Argument, lanes: _Argument) -> Any:
    return builder.load(_emit_pointer(context, builder, array, offset, vector), align=1)


def _create_store_intrinsic(accumulate: bool) -> Any:
    """Return an intrinsic that converts a vector to an array's dtype and stores it, or adds it if `accumulate`."""

    @_define_intrinsic(lambda *_: types.none)
    def store_vector(context: Any, builder: Any, _: Any, array: _Argument, offset: _Argument, value: _Argument) -> None:
        vector = Vector(array.type.dtype, value.type.lanes)
        pointer = _emit_pointer(context, builder, array, offset, vector)
        result = _emit_operand(context, builder, value, vector)
        if accumulate:
            result = _create_emitter("fadd", "add")(builder, vector, builder.load(pointer, align=1), result)
        builder.store(result, pointer, align=1)

    return store_vector


store = _create_store_intrinsic(accumulate=False)
add_to = _create_store_intrinsic(accumulate=True)


@_define_intrinsic(lambda like, value, lanes: Vector(like.dtype, lanes.literal_value), prefer_literal=True)
def full(context: Any, builder: Any, vector: Vector, like: _Argument, value: _Argument, lanes: _Argument) -> Any:
    """Return `value`, a scalar or a vector, as a vector with the dtype of the array `like`."""
    return _emit_operand(context, builder, value, vector)


def _create_binary_intrinsic(emit: Callable[..., Any]) -> Any:
    """Return an intrinsic of a vector and a second operand, which is broadcast or converted to the vector's type."""

    @_define_intrinsic(lambda a, b: a)
    def apply_operation(context: Any, builder: Any, vector: Vector, a: _Argument, b: _Argument) -> Any:
        return emit(builder, vector, a.value, _emit_operand(context, builder, b, vector))

    return apply_operation


def _create_emitter(float_opcode: str, integer_opcode: str) -> Callable[..., Any]:
    def emit(builder: Any, vector: Vector, a: Any, b: Any) -> Any:
        if vector.dtype in types.real_domain:
            return getattr(builder, float_opcode)(a, b, flags=("contract",))
        return getattr(builder, integer_opcode)(a, b)

    return emit


def _overload_operator(symbol: Any, float_opcode: str, integer_opcode: str) -> None:
    apply_operation = _create_binary_intrinsic(_create_emitter(float_opcode, integer_opcode))

    @overload(symbol)
    def _(a, b):  # type: ignore[no-untyped-def]  # Numba requires this signature to equal the lambda's
        return (lambda a, b: apply_operation(a, b)) if isinstance(a, Vector) else None


_overload_operator(operator.add, "fadd", "add")
_overload_operator(operator.sub, "fsub", "sub")
_overload_operator(operator.mul, "fmul", "mul")
_overload_operator(operator.truediv, "fdiv", "udiv")


def _emit_comparison(builder: Any, vector: Vector, relation: str, a: Any, b: Any) -> Any:
    if vector.dtype in types.real_domain:
        return builder.fcmp_ordered(relation, a, b)
    return (builder.icmp_signed if vector.dtype.signed else builder.icmp_unsigned)(relation, a, b)


def _emit_minimum(builder: Any, vector: Vector, a: Any, b: Any) -> Any:
    return builder.select(_emit_comparison(builder, vector, "<", a, b), a, b)


def _emit_per_register(builder: Any, instruction: str, element_type: Any, result_type: Any, a: Any, b: Any) -> Any:
    """Emit an x86 `instruction` for each register-sized slice of `a` and `b`, reinterpreted as `element_type`.

    The result has the same size in bytes as each operand.
    """
    step = REGISTER_BYTES * 8 // a.type.element.width
    operand = ir.VectorType(element_type, REGISTER_BYTES * 8 // element_type.width)
    parts = []
    for start in range(0, a.type.count, step):
        x, y = (builder.bitcast(_emit_shuffle(builder, v, v, range(start, start + step)), operand) for v in (a, b))
        parts.append(
            _emit_call(builder, instruction, ir.VectorType(result_type, REGISTER_BYTES * 8 // result_type.width), x, y)
        )
    while len(parts) > 1:
        parts = [
            _emit_shuffle(builder, x, y, range(2 * x.type.count)) for x, y in zip(parts[::2], parts[1::2], strict=True)
        ]
    return parts[0]


def _emit_pair_sums(builder: Any, value: Any, extend: Callable[..., Any]) -> Any:
    """Emit the sums of adjacent lanes, in half as many lanes of twice the width. This is one instruction on Arm."""
    count = value.type.count
    wide_type = ir.VectorType(ir.IntType(2 * value.type.element.width), count // 2)
    return builder.add(*(extend(_emit_shuffle(builder, value, value, range(i, count, 2)), wide_type) for i in (0, 1)))


def _emit_byte_distance(builder: Any, vector: Vector, a: Any, b: Any) -> Any:
    """Emit, for each 64-bit lane, the sum of the absolute differences of its eight bytes."""
    if "+sse2" in _CPU_FEATURES:
        return _emit_per_register(builder, _PSADBW[REGISTER_BYTES], ir.IntType(8), ir.IntType(64), a, b)
    x, y = (builder.bitcast(v, ir.VectorType(ir.IntType(8), 8 * vector.lanes)) for v in (a, b))
    total = builder.select(builder.icmp_unsigned(">", x, y), builder.sub(x, y), builder.sub(y, x))
    for _ in range(3):
        total = _emit_pair_sums(builder, total, builder.zext)
    return total


def _emit_int16_dots(builder: Any, vector: Vector, a: Any, b: Any) -> Any:
    """Emit, for each 32-bit lane, the sum of the products of its two int16 values."""
    if "+sse2" in _CPU_FEATURES:
        return _emit_per_register(builder, _PMADDWD[REGISTER_BYTES], ir.IntType(16), _I32, a, b)
    int16_type = ir.VectorType(ir.IntType(16), 2 * vector.lanes)
    x, y = (builder.sext(builder.bitcast(v, int16_type), ir.VectorType(_I32, int16_type.count)) for v in (a, b))
    products = builder.mul(x, y)
    return builder.add(*(_emit_shuffle(builder, products, products, range(i, int16_type.count, 2)) for i in (0, 1)))


def _emit_int16_minima(builder: Any, vector: Vector, a: Any, b: Any) -> Any:
    """Emit, for each 32-bit lane, the sum of the minima of its two int16 values."""
    int16_type = ir.VectorType(ir.IntType(16), 2 * vector.lanes)
    x, y = (builder.bitcast(v, int16_type) for v in (a, b))
    minima = builder.select(builder.icmp_signed("<", x, y), x, y)
    return _emit_int16_dots(builder, vector, minima, ir.Constant(int16_type, [1] * int16_type.count))


def _emit_intersection(builder: Any, vector: Vector, a: Any, b: Any) -> Any:
    emit = {types.uint64: _emit_byte_distance, types.int32: _emit_int16_minima}.get(vector.dtype, _emit_minimum)
    return emit(builder, vector, a, b)


cast_like = _create_binary_intrinsic(lambda builder, vector, a, b: b)
"""Return the second operand, a scalar or a vector, as a vector of the first operand's type."""
minimum = _create_binary_intrinsic(_emit_minimum)
maximum = _create_binary_intrinsic(
    lambda builder, vector, a, b: builder.select(_emit_comparison(builder, vector, ">", a, b), a, b)
)
intersect_lanes = _create_binary_intrinsic(_emit_intersection)
"""Return the lanewise minimum. For uint64 lanes see `_emit_byte_distance`, and for int32 see `_emit_int16_minima`."""
multiply_unfused = _create_binary_intrinsic(lambda builder, vector, a, b: builder.fmul(a, b))
"""Return a product that is rounded separately, whereas `*` may be fused with an addition."""
dot_int16_pairs = _create_binary_intrinsic(_emit_int16_dots)
"""Return the sum of the two products in each int32 lane, which holds two int16 values."""


@_define_intrinsic(lambda integers: Vector(types.int32, integers.lanes // 2))
def pack_int16_pairs(context: Any, builder: Any, vector: Vector, integers: _Argument) -> Any:
    """Pack integers in the int16 range into int32 lanes, two per lane."""
    narrowed = _emit_conversion(context, builder, integers.value, integers.type.dtype, types.int16)
    return builder.bitcast(narrowed, context.get_value_type(vector))


def _create_unary_intrinsic(name: str) -> Any:
    """Return an intrinsic that applies `llvm.<name>` to a float vector."""

    @_define_intrinsic(lambda a: a)
    def apply_operation(context: Any, builder: Any, vector: Vector, a: _Argument) -> Any:
        return _emit_call(builder, f"llvm.{name}.v{vector.lanes}f{vector.dtype.bitwidth}", a.value.type, a.value)

    return apply_operation


sqrt = _create_unary_intrinsic("sqrt")
absolute = _create_unary_intrinsic("fabs")


@_define_intrinsic(lambda a: types.UniTuple(a, 2))
def _split_exponent(context: Any, builder: Any, result_type: Any, a: _Argument) -> Any:
    """Return integers e and mantissas a / 2^e within a factor of sqrt(2) of 1, for a vector of positive float32."""
    word_vector = ir.VectorType(_I32, a.type.lanes)
    bits = builder.bitcast(a.value, word_vector)
    fraction_bits = ir.Constant(word_vector, [23] * a.type.lanes)
    sqrt_half_bits = ir.Constant(word_vector, [0x3F3504F3] * a.type.lanes)
    exponent = builder.ashr(builder.sub(bits, sqrt_half_bits), fraction_bits)
    mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, fraction_bits)), a.value.type)
    return context.make_tuple(builder, result_type, [builder.sitofp(exponent, a.value.type), mantissa])


@jit_inline
def log(a: Lanes) -> Lanes:
    """Return the natural logarithm of positive float32 values, accurate to rounding error.

    It uses log m = 2 artanh((m - 1) / (m + 1)), whose series converges quickly near m = 1.
    """
    exponent, mantissa = _split_exponent(a)
    ratio = (mantissa - 1) / (mantissa + 1)
    square = ratio * ratio
    series = ((square * (2 / 7) + 2 / 5) * square + 2 / 3) * square + 2
    return ratio * series + exponent * 0.6931471805599453


@_define_intrinsic(lambda a, b, if_true, if_false: if_true)
def where_at_least(
    context: Any, builder: Any, _: Any, a: _Argument, b: _Argument, if_true: _Argument, if_false: _Argument
) -> Any:
    """Return `if_true` in the lanes where a >= b, and `if_false` elsewhere, as for NaN. `b` may be a scalar."""
    mask = _emit_comparison(builder, a.type, ">=", a.value, _emit_operand(context, builder, b, a.type))
    return builder.select(mask, if_true.value, if_false.value)


@_define_intrinsic(lambda vector: vector.dtype)
def reduce_sum(context: Any, builder: Any, dtype: Any, vector: _Argument) -> Any:
    """Return the sum of the lanes, by a fixed reduction tree. The lane count must be a power of two."""
    value = vector.value
    add = builder.fadd if dtype in types.real_domain else builder.add
    while (count := value.type.count) > 1:
        value = add(*(_emit_shuffle(builder, value, value, range(i, i + count // 2)) for i in (0, count // 2)))
    return builder.extract_element(value, _I32(0))


def _get_masked_name(operation: str, vector: Vector) -> str:
    prefix = "f" if vector.dtype in types.real_domain else "i"
    return f"llvm.masked.{operation}.v{vector.lanes}{prefix}{vector.dtype.bitwidth}.p0"


def _emit_partial_access(
    context: Any, builder: Any, count: _Argument, lanes: int, emit_full: Any, emit_masked: Any
) -> None:
    """Emit a branch to `emit_full()` if count >= lanes, and otherwise to `emit_masked(mask of the first lanes)`."""
    wide_count = context.cast(builder, count.value, count.type, types.int64)
    with builder.if_else(builder.icmp_signed(">=", wide_count, wide_count.type(lanes)), True) as (then, otherwise):
        with then:
            emit_full()
        with otherwise:
            limit = _emit_operand(context, builder, count, Vector(types.int32, lanes))
            emit_masked(builder.icmp_signed("<", ir.Constant(limit.type, list(range(lanes))), limit))


@_define_intrinsic(lambda array, offset, lanes, count: Vector(array.dtype, lanes.literal_value), prefer_literal=True)
def load_partial(
    context: Any, builder: Any, vector: Vector, array: _Argument, offset: _Argument, lanes: _Argument, count: _Argument
) -> Any:
    """Load at most `count` elements, and zero the other lanes. A partial vector is slow without AVX-512."""
    pointer = _emit_pointer(context, builder, array, offset, vector)
    zero = context.get_value_type(vector)(None)
    result = cgutils.alloca_once(builder, zero.type)
    name = _get_masked_name("load", vector)
    _emit_partial_access(
        context,
        builder,
        count,
        vector.lanes,
        lambda: builder.store(builder.load(pointer, align=1), result),
        lambda mask: builder.store(_emit_call(builder, name, zero.type, pointer, _I32(1), mask, zero), result),
    )
    return builder.load(result)


@_define_intrinsic(lambda *_: types.none)
def store_partial(
    context: Any, builder: Any, _: Any, array: _Argument, offset: _Argument, value: _Argument, count: _Argument
) -> None:
    """Store at most `count` lanes of `value`, converted to the array's dtype."""
    vector = Vector(array.type.dtype, value.type.lanes)
    pointer = _emit_pointer(context, builder, array, offset, vector)
    result = _emit_operand(context, builder, value, vector)
    name = _get_masked_name("store", vector)
    _emit_partial_access(
        context,
        builder,
        count,
        vector.lanes,
        lambda: builder.store(result, pointer, align=1),
        lambda mask: _emit_call(builder, name, ir.VoidType(), result, pointer, _I32(1), mask),
    )


@_define_intrinsic(lambda vector: types.literal(vector.lanes))
def get_lane_count(context: Any, builder: Any, _: Any, vector: _Argument) -> Any:
    """Return the number of lanes in `vector`, as a compile-time constant."""
    return context.get_constant(types.intp, vector.type.lanes)


@_define_intrinsic(lambda *_: types.UniTuple(Vector(types.float32, LANES), 4))
def gather_2x2(
    context: Any,
    builder: Any,
    result_type: Any,
    array: _Argument,
    offset: _Argument,
    pitch: _Argument,
    indices: _Argument,
    start: _Argument,
) -> Any:
    """Return the 2x2 neighborhoods at offset + indices[start:], as four float32 vectors in row-major order.

    Rows are `pitch` elements apart. Each horizontal pair is one scalar load, which is faster than the gather
    instructions of most CPUs.
    """
    dtype = array.type.dtype
    word = ir.IntType(2 * dtype.bitwidth)
    upper = _emit_pointer(context, builder, array, offset, dtype)
    bases = upper, builder.gep(upper, [pitch.value])
    table = _emit_pointer(context, builder, indices, start, indices.type.dtype)
    rows = [ir.VectorType(word, LANES)(None)] * 2
    for lane in range(LANES):
        # Without the atomic load, LLVM extracts each index from the stored vector, which is slower.
        index = builder.zext(builder.load_atomic(builder.gep(table, [_I32(lane)]), "monotonic", 4), ir.IntType(64))
        for row, base in enumerate(bases):
            pair = builder.load(builder.bitcast(builder.gep(base, [index]), word.as_pointer()), align=1)
            rows[row] = builder.insert_element(rows[row], pair, _I32(lane))

    rows = [builder.bitcast(words, context.get_value_type(Vector(dtype, 2 * LANES))) for words in rows]
    corners = (_emit_shuffle(builder, pairs, pairs, range(i, 2 * LANES, 2)) for pairs in rows for i in (0, 1))
    floats = [_emit_conversion(context, builder, corner, dtype, types.float32) for corner in corners]
    return context.make_tuple(builder, result_type, floats)


@_define_intrinsic(lambda lanes: Vector(types.float32, lanes.literal_value), prefer_literal=True)
def get_lane_indices(context: Any, builder: Any, vector: Vector, lanes: _Argument) -> Any:
    """Return the float32 vector 0, 1, 2, ..."""
    return ir.Constant(context.get_value_type(vector), [float(lane) for lane in range(vector.lanes)])


@_define_intrinsic(lambda *_: types.none)
def transpose(
    context: Any,
    builder: Any,
    _: Any,
    source: _Argument,
    source_offset: _Argument,
    source_pitch: _Argument,
    target: _Argument,
    target_offset: _Argument,
    target_pitch: _Argument,
) -> None:
    """Copy a `LANES` x `LANES` tile from `source` to `target`, transposed. Both have the same dtype."""
    vector = Vector(source.type.dtype, LANES)

    def emit_row_pointers(array: _Argument, offset: _Argument, pitch: _Argument) -> list[Any]:
        start, step = (context.cast(builder, index.value, index.type, types.intp) for index in (offset, pitch))
        offsets = (builder.add(start, builder.mul(step, step.type(row))) for row in range(LANES))
        return [_emit_pointer(context, builder, array, _Argument(types.intp, index), vector) for index in offsets]

    rows = [builder.load(pointer, align=1) for pointer in emit_row_pointers(source, source_offset, source_pitch)]
    half = LANES // 2
    interleaved = [lane + LANES * side for lane in range(LANES) for side in (0, 1)]
    for _ in range(4):  # each round of interleaving rotates the bits of (row, column) by one position
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [
            _emit_shuffle(builder, *pair, part) for pair in pairs for part in (interleaved[:LANES], interleaved[LANES:])
        ]
    for row, pointer in zip(rows, emit_row_pointers(target, target_offset, target_pitch), strict=True):
        builder.store(row, pointer, align=1)


@_define_intrinsic(lambda *_: types.none)
def prefetch(context: Any, builder: Any, _: Any, array: _Argument, offset: _Argument) -> None:
    """Prefetch the cache line of the element at `offset`. An out-of-bounds offset is safe."""
    pointer = _emit_pointer(context, builder, array, offset, types.uint8)
    _emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _I32(0), _I32(2), _I32(1))


@_define_intrinsic(lambda *_: types.none)
def add_products(context: Any, builder: Any, _: Any, sums: _Argument, weight: _Argument, terms: _Argument) -> None:
    """Add weight * terms[i] * terms[j], for j <= i, to consecutive vectors of `sums`."""
    values = cgutils.unpack_tuple(builder, terms.value)
    data = _emit_pointer(context, builder, sums, _Argument(types.int32, _I32(0)), weight.type)
    for i, first in enumerate(values):
        for j, second in enumerate(values[: i + 1]):
            pointer = builder.gep(data, [_I32(i * (i + 1) // 2 + j)])
            product = builder.fmul(builder.fmul(weight.value, first), second, flags=("contract",))
            builder.store(builder.fadd(builder.load(pointer, align=1), product, flags=("contract",)), pointer, align=1)


@jit_inline
def allocate_scratch(size: int, dtype: Any) -> Any:
    """Return zeros aligned to a cache line. A vector that spans two lines takes twice as long to load."""
    buffer = np.zeros(size + 64, dtype)
    alignment_offset = (-np.int64(buffer.ctypes.data) & 63) // buffer.itemsize
    return buffer[alignment_offset : alignment_offset + size]
