"""Compiles one call of a routine to straight-line code, by running its own source with symbols in place of lanes.

Every loop and every look-up in a table of constants is settled on the way, so only the arithmetic is left, and it stays
in registers. Work that `anywhere` would skip is done, which changes no bit. Nor does dropping a product with 0, unless
a number has overflowed.
"""

import inspect
import operator
from collections.abc import Callable, Container, Mapping, Sequence
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import is_jitted
from numpy.typing import NDArray

from streamdbn.native import lanes

_ARITHMETIC = {operator.add: "fadd", operator.sub: "fsub", operator.mul: "fmul", operator.truediv: "fdiv"}
_ALWAYS_EMITTED = (lanes.nearest, lanes.root, lanes.significand, lanes.exponent_field, lanes.from_exponent_field)
_LANES_AT_ONCE = 8  # with more, the values do not fit in the registers


class TooLong(Exception):
    """The straight-line code would not repay its compilation."""


class Unrolled(NamedTuple):
    address: int
    engine: object  # owns the machine code


class _Symbol:
    """Lanes that are not known until the code runs. Those that are known now are plain floats."""

    def __init__(self, tracer: "_Tracer", value: Any) -> None:
        self.tracer = tracer
        self.value = value

    def __add__(self, other: Any) -> Any:
        return self if other == 0 else self.tracer.arithmetic(operator.add, self, other)

    def __mul__(self, other: Any) -> Any:
        if other == 0:
            return np.float64(0)
        return self if other == 1 else self.tracer.arithmetic(operator.mul, self, other)

    def __sub__(self, other: Any) -> Any:
        return self.tracer.arithmetic(operator.sub, self, other)

    def __rsub__(self, other: Any) -> Any:
        return self.tracer.arithmetic(operator.sub, other, self)

    def __truediv__(self, other: Any) -> Any:
        return self.tracer.arithmetic(operator.truediv, self, other)

    def __rtruediv__(self, other: Any) -> Any:
        return self.tracer.arithmetic(operator.truediv, other, self)

    __radd__ = __add__
    __rmul__ = __mul__
    __array_ufunc__ = None  # so that a numpy float leaves the operation to this class


class _Pointer:
    def __init__(self, memory: Any, offset: int = 0) -> None:
        self.memory = memory
        self.offset = offset

    def __getitem__(self, index: int) -> Any:
        return self.memory[self.offset + index]

    def __setitem__(self, index: int, value: Any) -> None:
        self.memory[self.offset + index] = value


class _Pool(dict[int, Any]):
    """Holds the cells that have been written, and loads any other."""

    def __init__(self, load: Callable[[int], Any]) -> None:
        self._load = load

    def __missing__(self, cell: int) -> Any:
        return self._load(cell)


def _record_reader(dtype: np.dtype[Any]) -> Callable[[_Pointer, int], SimpleNamespace]:
    """For records of one integer type, in a table of that type."""
    names = dtype.names or ()
    return lambda base, k: SimpleNamespace(**{name: int(base[k * len(names) + n]) for n, name in enumerate(names)})


class _Tracer:
    """Owns the code that is being written, and a copy of each module in which the lanes' operations write it."""

    def __init__(self, builder: Any, most_instructions: int) -> None:
        self._builder = builder
        self._most_instructions = most_instructions
        self._modules: dict[str, dict[str, Any]] = {}
        stand_ins: dict[Any, Callable[..., Any]] = {
            lanes.fma: self._fma,
            lanes.if_greater: self._selector(lanes.if_greater, operator.gt),
            lanes.if_equal: self._selector(lanes.if_equal, operator.eq),
            lanes.larger: lambda a, b: stand_ins[lanes.if_greater](a, b, a, b),
            lanes.like: lambda _, value: value if isinstance(value, _Symbol) else np.float64(value),
            lanes.anywhere: lambda a: isinstance(a, _Symbol) or a != 0,
            lanes.shift: lambda base, offset: _Pointer(base.memory, base.offset + int(offset)),
            lanes.as_integers: lambda _: _Pointer({}),
        }
        stand_ins |= {each: lambda a, each=each: self._emit(each, a) for each in _ALWAYS_EMITTED}
        self._stand_ins = {id(original): stand_in for original, stand_in in stand_ins.items()}

    def vector(self, value: Any) -> Any:
        if isinstance(value, _Symbol):
            return value.value
        return ir.VectorType(ir.DoubleType(), _LANES_AT_ONCE)([float(value)] * _LANES_AT_ONCE)

    def symbol(self, value: Any) -> _Symbol:
        if len(self._builder.block.instructions) > self._most_instructions:
            raise TooLong
        return _Symbol(self, value)

    def arithmetic(self, operation: Any, a: Any, b: Any) -> _Symbol:
        return self.symbol(getattr(self._builder, _ARITHMETIC[operation])(self.vector(a), self.vector(b)))

    def _emit(self, intrinsic: Any, *operands: Any) -> _Symbol:
        signature, generate = inspect.unwrap(intrinsic)(None, *[lanes.Lanes(_LANES_AT_ONCE)] * len(operands))
        return self.symbol(generate(None, self._builder, signature, list(map(self.vector, operands))))

    def _fma(self, a: Any, b: Any, c: Any) -> Any:
        rounds_once = a in (0, 1) or b in (0, 1) or c == 0
        return a * b + c if rounds_once else self._emit(lanes.fma, a, b, c)

    def _selector(self, intrinsic: Any, compare: Callable[[Any, Any], Any]) -> Callable[..., Any]:
        def select(a: Any, b: Any, yes: Any, no: Any) -> Any:
            if yes == no:
                chosen = yes
            elif isinstance(a, _Symbol) or isinstance(b, _Symbol):
                return self._emit(intrinsic, a, b, yes, no)
            else:
                chosen = yes if compare(a, b) else no
            return chosen if isinstance(chosen, _Symbol) else np.float64(chosen)

        return select

    def traced(self, function: Any) -> Any:
        """The same source, among the stand-ins of its module's names."""
        if function.__module__ not in self._modules:
            names = self._modules[function.__module__] = dict(function.__globals__)
            names.update({name: self._stand_in(value) for name, value in function.__globals__.items()})
        return FunctionType(function.__code__, self._modules[function.__module__])

    def _stand_in(self, value: Any) -> Any:
        if is_jitted(value):
            return self.traced(value.py_func)
        if hasattr(value, "record_dtype"):
            return _record_reader(value.record_dtype)
        return self._stand_ins.get(id(value), value)


def unroll(
    function: Callable[..., None],
    tables: Sequence[NDArray[Any]],
    known: Mapping[int, float],
    scratch: Container[int],
    most_instructions: int,
) -> Unrolled:
    """A routine with the arguments of `function(*tables, pool)`, for a wide pool. It reads only the pool.

    `known` gives the pool's cells that never change. What is written to those in `scratch` is not kept.
    """
    module = ir.Module()
    parts = lanes.WIDE // _LANES_AT_ONCE
    pool_type = ir.VectorType(ir.DoubleType(), _LANES_AT_ONCE).as_pointer()
    compiled = ir.Function(module, ir.FunctionType(ir.VoidType(), [pool_type] * (len(tables) + 1)), "unrolled")
    builder = ir.IRBuilder(compiled.append_basic_block())
    tracer = _Tracer(builder, most_instructions)

    with cgutils.for_range(builder, cgutils.intp_t(parts)) as loop, np.errstate(all="ignore"):
        first = builder.gep(compiled.args[-1], [loop.index])

        def address(cell: int) -> Any:
            return builder.gep(first, [cgutils.intp_t(int(cell) * parts)])

        def load(cell: int) -> Any:
            return np.float64(known[cell]) if cell in known else tracer.symbol(builder.load(address(cell)))

        pool = _Pool(load)
        tracer.traced(function)(*map(_Pointer, tables), _Pointer(pool))
        for cell, value in pool.items():
            if int(cell) not in scratch:
                builder.store(tracer.vector(value), address(cell))
    builder.ret_void()
    engine = _machine_code(module)
    return Unrolled(engine.get_function_address("unrolled"), engine)


@global_compiler_lock  # type: ignore[untyped-decorator]
def _machine_code(module: Any) -> Any:
    """For numba's processor, and with no optimiser, which could round a multiply-add of two constants twice."""
    triple, processor, features = cpu_target.target_context.codegen().magic_tuple()
    machine = binding.Target.from_triple(triple).create_target_machine(processor, features, jit=True)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), machine)
    engine.finalize_object()
    return engine
