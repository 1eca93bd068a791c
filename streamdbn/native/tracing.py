"""Records what one call of a routine does, by running its own source with symbols in place of lanes.

Every loop and every look-up in a table of constants is settled on the way, so only the arithmetic is left. Work that
`anywhere` would skip is done, which changes no bit. Nor does dropping a product with 0, unless a number has overflowed.
"""

import operator
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numba.extending import is_jitted

from streamdbn.native import lanes

_ALWAYS_RECORDED = (lanes.nearest, lanes.root, lanes.significand, lanes.exponent_field, lanes.from_exponent_field)
_COMPARISONS = {
    lanes.if_equal: operator.eq,
    lanes.if_greater: operator.gt,
    lanes.usually_greater: operator.gt,
    lanes.rarely_greater: operator.gt,
}


class TooLong(Exception):
    """The straight-line code would not repay its compilation."""


class Symbol:
    """Lanes that are not known until the code runs: a cell of the pool as the call finds it, or an operation's result.

    Lanes that are known now are plain floats.
    """

    def __init__(self, tracer: "_Tracer", operation: Any, operands: tuple[Any, ...], cell: int | None) -> None:
        self._tracer = tracer
        self.operation = operation
        self.operands = operands
        self.cell = cell

    @property
    def inputs(self) -> list["Symbol"]:
        return [operand for operand in self.operands if isinstance(operand, Symbol)]

    @property
    def is_presence(self) -> bool:
        """Whether it is 1 where its one input is a number, and 0 where that is missing."""
        return self.operation is lanes.if_equal and self.operands[0] is self.operands[1] and self.operands[2:] == (1, 0)

    def __add__(self, other: Any) -> Any:
        return self if other == 0 else self._tracer.record(operator.add, self, other)

    def __mul__(self, other: Any) -> Any:
        if other == 0:
            return np.float64(0)
        return self if other == 1 else self._tracer.record(operator.mul, self, other)

    def __sub__(self, other: Any) -> Any:
        return self._tracer.record(operator.sub, self, other)

    def __rsub__(self, other: Any) -> Any:
        return self._tracer.record(operator.sub, other, self)

    def __truediv__(self, other: Any) -> Any:
        return self._tracer.record(operator.truediv, self, other)

    def __rtruediv__(self, other: Any) -> Any:
        return self._tracer.record(operator.truediv, other, self)

    __radd__ = __add__
    __rmul__ = __mul__
    __array_ufunc__ = None  # so that a numpy float leaves the operation to this class


class Trace(NamedTuple):
    symbols: list[Symbol]  # each after its inputs
    stores: dict[int, Any]  # what the call leaves in each cell


class Call(NamedTuple):
    """`function(*arguments, pool)`, where every argument is a number or a table of constants."""

    function: Callable[..., None]
    arguments: Sequence[Any]
    routines: Mapping[float, Callable[..., None]]  # the source of each that it may call, by its address for one lane
    known: Mapping[int, float]  # the pool's cells that never change
    scratch: Container[int]  # the cells that nothing reads afterwards


class _Pointer:
    def __init__(self, memory: Any, offset: int = 0) -> None:
        self.memory = memory
        self.offset = offset

    def __getitem__(self, index: int) -> Any:
        return self.memory[self.offset + int(index)]

    def __setitem__(self, index: int, value: Any) -> None:
        self.memory[self.offset + int(index)] = value


class _Pool(dict[int, Any]):
    """Holds the cells that have been written, and loads any other."""

    def __init__(self, load: Callable[[int], Any]) -> None:
        self._load = load

    def __missing__(self, cell: int) -> Any:
        return self._load(cell)


def _read_record(dtype: np.dtype[Any], base: _Pointer, position: int) -> SimpleNamespace:
    record = np.frombuffer(base.memory[base.offset :], dtype, count=position + 1)[position]
    return SimpleNamespace(**dict(zip(dtype.names or (), record.item(), strict=True)))


class _Tracer:
    """Owns the symbols so far, and a copy of each module in which the lanes' operations add to them."""

    def __init__(self, call: Call, most_symbols: int) -> None:
        self.symbols: dict[object, Symbol] = {}  # by what they stand for, so that no work is recorded twice
        self._known = call.known
        self._most_symbols = most_symbols
        self._modules: dict[str, dict[str, Any]] = {}
        stand_ins: dict[Any, Callable[..., Any]] = {
            lanes.fma: self._fma,
            lanes.larger: lambda a, b: self._select(lanes.if_greater, a, b, a, b),
            lanes.like: lambda _, value: value if isinstance(value, Symbol) else np.float64(value),
            lanes.anywhere: lambda a: isinstance(a, Symbol) or a != 0,
            lanes.shift: lambda base, offset: _Pointer(base.memory, base.offset + int(offset)),
            lanes.as_integers: lambda _: _Pointer({}),
            lanes.is_wide: lambda _: 0,
            lanes.call_routine: lambda address, arguments: self.traced(call.routines[address])(*arguments),
        }
        stand_ins |= {each: partial(self.record, each) for each in _ALWAYS_RECORDED}
        stand_ins |= {each: partial(self._select, each) for each in _COMPARISONS}
        self._stand_ins = {id(original): stand_in for original, stand_in in stand_ins.items()}

    def load(self, cell: int) -> Any:
        if cell in self._known:
            return np.float64(self._known[cell])
        return self.symbols.setdefault(cell, Symbol(self, None, (), cell))

    def record(self, operation: Any, *operands: Any) -> Symbol:
        if len(self.symbols) > self._most_symbols:
            raise TooLong
        key = (operation, *(each if isinstance(each, Symbol) else float(each).hex() for each in operands))
        return self.symbols.setdefault(key, Symbol(self, operation, operands, None))

    def _fma(self, a: Any, b: Any, c: Any) -> Any:
        rounds_once = a in (0, 1) or b in (0, 1) or c == 0
        return a * b + c if rounds_once else self.record(lanes.fma, a, b, c)

    def _select(self, operation: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
        if yes == no:
            chosen = yes
        elif operation is lanes.if_equal and a is b and isinstance(a, Symbol):
            # The choice then depends on whether a reading is there, and not on its value.
            return self.record(operation, self.record(operation, a, a, 1.0, 0.0), 1.0, yes, no)
        elif isinstance(a, Symbol) or isinstance(b, Symbol):
            return self.record(operation, a, b, yes, no)
        else:
            chosen = yes if _COMPARISONS[operation](a, b) else no
        return chosen if isinstance(chosen, Symbol) else np.float64(chosen)

    def traced(self, function: Any) -> Any:
        """The same source, among the stand-ins of its module's names."""
        if function.__module__ not in self._modules:
            names = dict(function.__globals__)
            self._modules[function.__module__] = names
            names.update({name: self._stand_in(value) for name, value in function.__globals__.items()})
        return FunctionType(function.__code__, self._modules[function.__module__])

    def _stand_in(self, value: Any) -> Any:
        if is_jitted(value):
            return self.traced(value.py_func)
        if hasattr(value, "record_dtype"):
            return partial(_read_record, value.record_dtype)
        return self._stand_ins.get(id(value), value)


def trace(call: Call, most_symbols: int) -> Trace:
    tracer = _Tracer(call, most_symbols)
    pool = _Pool(tracer.load)
    arguments = [_Pointer(each.ravel()) if isinstance(each, np.ndarray) else each for each in call.arguments]
    with np.errstate(all="ignore"):
        tracer.traced(call.function)(*arguments, _Pointer(pool))
    return Trace(list(tracer.symbols.values()), {cell: pool[cell] for cell in pool if cell not in call.scratch})
