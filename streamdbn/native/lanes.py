"""A numba type for one float64 in each of several SIMD lanes, and the operations that the kernel does on it.

Code written against it serves every width. Each operation is a single IEEE one, never reordered, so a lane's result
does not depend on the width or on the other lanes. A plain float operand is copied to every lane.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model
from numpy.typing import NDArray

from streamdbn.native.jit import inline

WIDE = 16
_ALIGNMENT = 8 * WIDE
_DOUBLE = ir.DoubleType()
_INT64 = ir.IntType(64)
_INT32 = ir.IntType(32)

Vector = Any  # a value of type Lanes, in annotations
Pointer = Any


class Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Lanes{width}")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(_DOUBLE, lanes.width))


def aligned_zeros(size: int) -> NDArray[np.float64]:
    """Memory that may be read as vectors of any width."""
    memory = np.zeros(size + WIDE)
    start = -memory.ctypes.data % _ALIGNMENT // 8
    return memory[start : start + size]


def _signature(arguments: tuple[Any, ...]) -> Any:
    lanes = next((each for each in arguments if isinstance(each, Lanes)), None)
    return lanes(*(each if each == lanes else types.float64 for each in arguments)) if lanes else None


def _generator(emit: Callable[..., Any]) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        width = signature.return_type.width
        return emit(builder, *(v if isinstance(v.type, ir.VectorType) else spread(builder, v, width) for v in values))

    return generate


def spread(builder: Any, value: Any, width: int) -> Any:
    first = builder.insert_element(ir.VectorType(_DOUBLE, width)(ir.Undefined), value, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, width)([0] * width))


def _overload(operation: Any, emit: Callable[..., Any]) -> None:
    @infer_global(operation)
    class _Typing(AbstractTemplate):  # type: ignore[misc]
        def generic(self, arguments: tuple[Any, ...], keywords: Any) -> Any:
            return _signature(arguments)

    for operands in [(Lanes, Lanes), (Lanes, types.Float), (types.Float, Lanes)]:
        lower_builtin(operation, *operands)(_generator(emit))


_overload(operator.add, ir.IRBuilder.fadd)
_overload(operator.sub, ir.IRBuilder.fsub)
_overload(operator.mul, ir.IRBuilder.fmul)
_overload(operator.truediv, ir.IRBuilder.fdiv)


def _call(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *values: Any) -> Any:
        vector = values[0].type
        kind = ir.FunctionType(vector, [vector] * len(values))
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{vector.count}f64"), values
        )

    return emit


def _select(comparison: str) -> Callable[..., Any]:
    return lambda builder, a, b, yes, no: builder.select(builder.fcmp_ordered(comparison, a, b), yes, no)


def _first_lanes(count: int) -> Any:
    return ir.VectorType(_INT32, count)(list(range(count)))


def _on_bits(emit: Callable[[Any, Any, Callable[[int], Any]], Any]) -> Callable[..., Any]:
    def on_floats(builder: Any, value: Any) -> Any:
        # A single lane is doubled, since it would otherwise make a slow trip through the integer registers.
        width = value.type.count
        wider = builder.shuffle_vector(value, value, _first_lanes(max(width, 2)))
        words = ir.VectorType(_INT64, wider.type.count)
        bits = emit(builder, builder.bitcast(wider, words), lambda n: words([n] * words.count))
        floats = builder.bitcast(bits, wider.type)
        return builder.shuffle_vector(floats, floats, _first_lanes(width))

    return _generator(on_floats)


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once on every CPU that can."""
    return _signature((a, b, c)), _generator(_call("fmuladd"))


@intrinsic
def nearest(typing: Any, a: Any) -> Any:
    return _signature((a,)), _generator(_call("rint"))


@intrinsic
def root(typing: Any, a: Any) -> Any:
    return _signature((a,)), _generator(_call("sqrt"))


@intrinsic
def anywhere(typing: Any, a: Any) -> Any:
    """Whether any lane is not zero. Branch on it only to skip work that would change no bit in any lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        flags = builder.fcmp_unordered("!=", values[0], values[0].type(None))
        word = ir.IntType(a.width)
        return builder.icmp_unsigned("!=", builder.bitcast(flags, word), word(0))

    return types.boolean(a), generate


@intrinsic
def is_wide(typing: Any, pool: Any) -> Any:
    """1 for a pointer to several lanes, or else 0."""
    return types.int64(pool), lambda context, builder, signature, values: _INT64(int(pool.dtype.width > 1))


@intrinsic
def if_greater(typing: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
    return _signature((a, b, yes, no)), _generator(_select(">"))


@intrinsic
def usually_greater(typing: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
    """`if_greater`, with a hint for `native.common_work`."""
    return _signature((a, b, yes, no)), _generator(_select(">"))


@intrinsic
def rarely_greater(typing: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
    """`if_greater`, with the opposite hint."""
    return _signature((a, b, yes, no)), _generator(_select(">"))


@intrinsic
def if_equal(typing: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
    return _signature((a, b, yes, no)), _generator(_select("=="))


@intrinsic
def larger(typing: Any, a: Any, b: Any) -> Any:
    return _signature((a, b)), _generator(lambda builder, a, b: _select(">")(builder, a, b, a, b))


@intrinsic
def like(typing: Any, lanes: Any, value: Any) -> Any:
    """`value` in as many lanes as `lanes` has."""
    return _signature((lanes, value)), _generator(lambda builder, lanes, value: value)


@intrinsic
def one_lane(typing: Any, value: Any) -> Any:
    """A plain float as a vector."""
    return Lanes(1)(types.float64), _generator(lambda builder, value: value)


@intrinsic
def significand(typing: Any, a: Any) -> Any:
    """`a` with its binary exponent set to 0."""
    return _signature((a,)), _on_bits(lambda b, bits, word: b.or_(b.and_(bits, word(2**52 - 1)), word(1023 << 52)))


@intrinsic
def exponent_field(typing: Any, a: Any) -> Any:
    """2**52 plus the biased binary exponent of a positive `a`."""
    return _signature((a,)), _on_bits(lambda b, bits, word: b.or_(b.lshr(bits, word(52)), word(1075 << 52)))


@intrinsic
def from_exponent_field(typing: Any, a: Any) -> Any:
    """The power of two whose `exponent_field` is `a`."""
    return _signature((a,)), _on_bits(lambda b, bits, word: b.shl(bits, word(52)))


@intrinsic
def pointer(typing: Any, array: Any) -> Any:
    """An array's first element, for indexing with no checks and no wrapping of negative indices."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return types.CPointer(array.dtype)(array), generate


@intrinsic
def shift(typing: Any, base: Any, offset: Any) -> Any:
    return base(base, types.int64), lambda context, builder, signature, values: builder.gep(values[0], [values[1]])


@inline
def copy(source: Pointer, target: Pointer, count: int) -> None:
    for k in range(count):
        target[k] = source[k]


@intrinsic
def floats_at(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.float64)(types.int64), generate


def _cast(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.bitcast(values[0], context.get_value_type(signature.return_type))


@intrinsic
def as_wide(typing: Any, base: Any) -> Any:
    return types.CPointer(Lanes(WIDE))(base), _cast


@intrinsic
def as_integers(typing: Any, base: Any) -> Any:
    return types.CPointer(types.int64)(base), _cast


@intrinsic
def call_routine(typing: Any, address: Any, arguments: Any) -> Any:
    """Calls a `jit.routine` with a tuple of arguments."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        unpacked = cgutils.unpack_tuple(builder, values[1])
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in unpacked])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), unpacked)
        return context.get_dummy_value()

    return types.none(types.int64, arguments), generate


@intrinsic
def bits_of(typing: Any, value: Any) -> Any:
    return types.int64(types.float64), lambda context, builder, signature, values: builder.bitcast(values[0], _INT64)


@intrinsic
def float_of(typing: Any, bits: Any) -> Any:
    return types.float64(types.int64), lambda context, builder, signature, values: builder.bitcast(values[0], _DOUBLE)


@intrinsic
def put_word(typing: Any, text: Any, at: Any, word: Any) -> Any:
    """Stores 8 bytes, lowest first, at any offset from a pointer to bytes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], builder.bitcast(builder.gep(values[0], [values[1]]), _INT64.as_pointer()), align=1)
        return context.get_dummy_value()

    return types.none(text, types.int64, types.int64), generate


@intrinsic
def get_word(typing: Any, text: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(builder.bitcast(builder.gep(values[0], [values[1]]), _INT64.as_pointer()), align=1)

    return types.int64(text, types.int64), generate


@intrinsic
def prefetch(typing: Any, place: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.bitcast(values[0], cgutils.voidptr_t), _INT32(0), _INT32(2), _INT32(1)])
        return context.get_dummy_value()

    return types.none(place), generate
