"""Compiles a trace to straight-line code, whose values stay in registers.

The results of its common work are kept in a *memo*, by a hash of their key. A call whose lanes all have one key takes
them from there, or works them out for a single lane. Any other call, and one in which a guess fails, does everything.
"""

import inspect
import operator
from collections.abc import Container, Iterable, Mapping
from functools import cache, reduce
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from streamdbn.native import lanes
from streamdbn.native.common_work import CommonWork, ancestors, common_work
from streamdbn.native.tracing import Call, Symbol, Trace, trace

_ARITHMETIC = {operator.add: "fadd", operator.sub: "fsub", operator.mul: "fmul", operator.truediv: "fdiv"}
_LANES_AT_ONCE = 8  # with more, the values of a whole trace do not fit in the registers
_LEAST_COMMON_SHARE = 0.25  # of a trace, for a memo to pay
_MEMO_BITS = 8  # a covariance may settle into a short cycle, and each new block of entities goes the same way there
_GOLDEN_RATIO = 0x9E3779B97F4A7C15  # of 2**64, for Fibonacci hashing
_DOUBLE = ir.DoubleType()
_WORD = ir.IntType(64)


class Unrolled(NamedTuple):
    address: int
    pool_cells: int  # with the memo
    engine: object  # owns the machine code


class Pool(NamedTuple):
    """The pool that the code is for."""

    lanes: int
    cells: int  # a memo goes after these, and must start as zeros
    alike: Container[int]  # the cells that its lanes are likely to agree on


@cache
def _generator(intrinsic: Any, operands: int, width: int) -> Any:
    return inspect.unwrap(intrinsic)(None, *[lanes.Lanes(width)] * operands)


class _Writer:
    """Writes operations on so many of a pool's lanes, and owns the values that it has so far."""

    def __init__(self, builder: Any, first_lane: Any, pool: Pool, width: int, guesses: Mapping[Symbol, Any]) -> None:
        self.values: dict[Symbol, Any] = {}
        self._builder = builder
        self._first_lane = first_lane
        self._pool = pool
        self._type = ir.VectorType(_DOUBLE, width)
        self._guesses = guesses

    def __getitem__(self, operand: Any) -> Any:
        if isinstance(operand, Symbol):
            return self.values[operand]
        return self._type([float(operand)] * self._type.count)

    def work_out(self, wanted: Iterable[Any], symbols: list[Symbol]) -> None:
        needed = ancestors(wanted, self._lacks)
        for symbol in symbols:
            if symbol in needed and symbol not in self.values:
                self.values[symbol] = self._operation(symbol)

    def store(self, stores: Mapping[int, Any]) -> None:
        for cell, operand in stores.items():
            self._builder.store(self[operand], self._address(cell), align=8)

    def _lacks(self, symbol: Symbol) -> list[Symbol]:
        operands = [self._guesses[symbol]] if symbol in self._guesses else symbol.operands
        return [] if symbol in self.values else [each for each in operands if isinstance(each, Symbol)]

    def _address(self, cell: int) -> Any:
        place = self._builder.gep(self._first_lane, [_WORD(cell * self._pool.lanes)])
        return self._builder.bitcast(place, self._type.as_pointer())

    def _operation(self, symbol: Symbol) -> Any:
        if symbol.cell is not None:
            return self._builder.load(self._address(symbol.cell), align=8)
        if symbol in self._guesses:
            return self[self._guesses[symbol]]
        operands = [self[operand] for operand in symbol.operands]
        if symbol.operation in _ARITHMETIC:
            return getattr(self._builder, _ARITHMETIC[symbol.operation])(*operands)
        signature, generate = _generator(symbol.operation, len(operands), self._type.count)
        return generate(None, self._builder, signature, operands)


class _Routine:
    """Owns the function that is being written."""

    def __init__(self, traced: Trace, arguments: int, pool: Pool) -> None:
        self.module = ir.Module()
        self.pool_cells = pool.cells
        self._trace = traced
        self._pool = pool
        # Only the last argument is read, and each of the others takes one register, whatever its type.
        kind = ir.FunctionType(ir.VoidType(), [_DOUBLE.as_pointer()] * (arguments + 1))
        function = ir.Function(self.module, kind, "unrolled")
        self._cells = function.args[-1]
        self._builder = ir.IRBuilder(function.append_basic_block())

    def do_everything(self) -> None:
        width = min(self._pool.lanes, _LANES_AT_ONCE)
        with cgutils.for_range_slice(self._builder, _WORD(0), _WORD(self._pool.lanes), _WORD(width)) as (lane, _):
            writer = _Writer(self._builder, self._builder.gep(self._cells, [lane]), self._pool, width, {})
            writer.work_out(self._trace.stores.values(), self._trace.symbols)
            writer.store(self._trace.stores)
        self._builder.ret_void()

    def try_the_memo(self, common: CommonWork) -> None:
        """Returns from the routine if that succeeds. Otherwise it has written nothing but the memo."""
        builder = self._builder
        writer = _Writer(builder, self._cells, self._pool, self._pool.lanes, common.guesses)
        writer.work_out(common.key, self._trace.symbols)
        key = [writer[symbol] for symbol in common.key]
        first = [builder.extract_element(part, _WORD(0)) for part in key]
        with builder.if_then(self._same_bits(key, list(map(self._spread, first)))):
            results = self._look_up(common, first)
            writer.values |= dict(zip(common.results, map(self._spread, results), strict=True))
            compared = [operand for guess in common.guesses for operand in guess.operands[:2]]
            writer.work_out([*self._trace.stores.values(), *compared], self._trace.symbols)
            with builder.if_then(self._guesses_hold(common, writer), likely=True):
                writer.store(self._trace.stores)
                builder.ret_void()

    def _look_up(self, common: CommonWork, key: list[Any]) -> list[Any]:
        """An entry holds 1 once it is used, then its key, and then the results."""
        builder = self._builder
        label = [_DOUBLE(1), *key]
        entry_size = len(label) + len(common.results)
        self.pool_cells += -(-(entry_size << _MEMO_BITS) // self._pool.lanes)
        start = builder.add(builder.mul(self._hash(key), _WORD(entry_size)), _WORD(self._pool.cells * self._pool.lanes))
        entry = builder.gep(self._cells, [start])
        places = [builder.gep(entry, [_WORD(k)]) for k in range(entry_size)]
        is_there = self._same_bits(label, [builder.load(place) for place in places[: len(label)]])
        with builder.if_then(builder.not_(is_there), likely=False):
            writer = _Writer(builder, self._cells, self._pool, 1, common.guesses)
            writer.work_out(common.results, self._trace.symbols)
            results = [builder.extract_element(writer[symbol], _WORD(0)) for symbol in common.results]
            for value, place in zip(label + results, places, strict=True):
                builder.store(value, place)
        return [builder.load(place) for place in places[len(label) :]]

    def _hash(self, key: list[Any]) -> Any:
        builder = self._builder
        total = _WORD(0)
        for power, part in enumerate(key, 1):
            total = builder.add(total, builder.mul(self._bits(part), _WORD(pow(_GOLDEN_RATIO, power, 2**64))))
        return builder.lshr(total, _WORD(64 - _MEMO_BITS))

    def _guesses_hold(self, common: CommonWork, writer: _Writer) -> Any:
        builder = self._builder
        holds = ir.VectorType(cgutils.bool_t, self._pool.lanes)([True] * self._pool.lanes)
        for guess in common.guesses:
            greater = builder.fcmp_ordered(">", *(writer[operand] for operand in guess.operands[:2]))
            holds = builder.and_(holds, greater if guess.operation is lanes.usually_greater else builder.not_(greater))
        return self._in_every_lane(holds)

    def _same_bits(self, these: list[Any], those: list[Any]) -> Any:
        builder = self._builder
        differences = [builder.xor(self._bits(a), self._bits(b)) for a, b in zip(these, those, strict=True)]
        difference = reduce(builder.or_, differences)
        return self._in_every_lane(builder.icmp_unsigned("==", difference, difference.type(None)))

    def _in_every_lane(self, flags: Any) -> Any:
        word = ir.IntType(getattr(flags.type, "count", 1))
        return self._builder.icmp_signed("==", self._builder.bitcast(flags, word), word(-1))

    def _bits(self, value: Any) -> Any:
        return self._builder.bitcast(value, _WORD if value.type == _DOUBLE else ir.VectorType(_WORD, value.type.count))

    def _spread(self, value: Any) -> Any:
        return lanes.spread(self._builder, value, self._pool.lanes)


def unroll(call: Call, pool: Pool, most_instructions: int) -> Unrolled:
    """A routine with the arguments of the call. It reads only the pool."""
    traced = trace(call, most_instructions)
    routine = _Routine(traced, len(call.arguments), pool)
    common = common_work(traced, pool.alike)
    if common.size > _LEAST_COMMON_SHARE * len(traced.symbols):
        routine.try_the_memo(common)
    routine.do_everything()
    engine = _machine_code(routine.module)
    return Unrolled(engine.get_function_address("unrolled"), routine.pool_cells, engine)


@global_compiler_lock  # type: ignore[untyped-decorator]
def _machine_code(module: Any) -> Any:
    """For numba's processor, and with no optimiser, which could round a multiply-add of two constants twice."""
    triple, processor, features = cpu_target.target_context.codegen().magic_tuple()
    machine = binding.Target.from_triple(triple).create_target_machine(processor, features, jit=True)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), machine)
    engine.finalize_object()
    return engine
