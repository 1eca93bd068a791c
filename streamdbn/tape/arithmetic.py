"""Chooses the cheapest operations that keep a contraction exact at any range.

A table's exponents vary over only some of its nodes. Summing a node against a table without zeros mixes its states, so
afterwards they can share one exponent, and the sum itself is a plain one. The range of the mantissas is known in
advance, from the tables' own, so nothing is tested while the tape runs and no entity ever takes a slower path.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdbn.compiler.junction_tree import Scope, cells
from streamdbn.model import Node
from streamdbn.native.extended import MANTISSA_BITS, NEARLY_ZERO
from streamdbn.tape.assembler import Assembler, View, at
from streamdbn.tape.constants import Extended, spread
from streamdbn.tape.operations import ONE_CELL, ZERO_CELL, Code, Field

NO_EXPONENT = at(ZERO_CELL)


class Value(NamedTuple):
    """A table in the pool. Its mantissas lie between 2**low and 2**high."""

    mantissa: View
    exponent: View = NO_EXPONENT
    low: float = 0.0
    high: float = 1.0


class Known(NamedTuple):
    """A table of constants."""

    scope: Scope
    numbers: Extended


ONE = Value(at(ONE_CELL), high=0.0)
KNOWN_ONE = Known((), Extended.of(np.ones(())))


class Arithmetic:
    """Emits the operations for products and sums of tables, and tracks the range of each result's mantissas."""

    def __init__(self, assembler: Assembler) -> None:
        self._assembler = assembler
        self._sizes = assembler.sizes

    def contract(
        self, a: Value, b: Value | Known, keep: Scope, maximise: bool = False, out: View | None = None
    ) -> Value:
        """`a` and `b` both hold every node that is eliminated, unless `b` is a single number."""
        a = self._within_range(a)
        if isinstance(b, Value):
            a, b = sorted([a, self._within_range(b)], key=lambda value: -value.mantissa.buffer.size)
        summed = tuple(node for node in a.mantissa.nodes if node not in keep)
        if isinstance(b, Value) and _varies(b, summed):
            if _varies(a, summed):
                return self._full(a, b, summed, maximise)
            a, b = b, a
        if isinstance(b, Value):
            return self._dot(Code.DOT, self._align(a, summed), b, summed, maximise, out)
        if np.abs(b.numbers.exponent).max() > MANTISSA_BITS:
            return self._sparse(a, b, summed, maximise)
        numbers = np.ldexp(b.numbers.mantissa, b.numbers.exponent.astype(np.int32))
        table = Value(self.constant(numbers, b.scope), NO_EXPONENT, math.log2(numbers.min()), math.log2(numbers.max()))
        return self._dot(Code.DOT_TABLE, self._align(a, summed), table, summed, maximise, out)

    def constant(self, numbers: object, scope: Scope) -> View:
        return self._assembler.view(scope, self._assembler.constants.add(numbers))

    def elementwise(self, code: Code, a: Value, low: float, high: float) -> Value:
        order = a.mantissa.nodes
        out = Value(self._assembler.view(order), self._assembler.view(order), low, high)
        operands = {
            Field.OUT: out.mantissa,
            Field.OUT_EXPONENT: out.exponent,
            Field.A: a.mantissa,
            Field.A_EXPONENT: a.exponent,
        }
        self._assembler.emit(code, operands, rows=order, indexed=[Field.A, Field.A_EXPONENT])
        return out

    def normalise(self, a: Value, given: Scope, maximise: bool, out: Value, total: Value) -> View:
        """Writes `out`, and returns the same numbers as plain floats."""
        floats = self._assembler.view(out.mantissa.nodes)
        a = self._within_range(a)
        operands = {
            Field.A: a.mantissa,
            Field.A_EXPONENT: a.exponent,
            Field.OUT: out.mantissa,
            Field.OUT_EXPONENT: out.exponent,
            Field.FLOATS: floats,
        }
        rest = [node for node in out.mantissa.nodes if node not in given]
        fields = self._terms(rest, [a.mantissa, a.exponent, out.mantissa], maximise)
        operands |= {Field.TOTAL: total.mantissa, Field.TOTAL_EXPONENT: total.exponent}
        self._assembler.emit(Code.NORMALISE, operands, fields, given, [Field.A, Field.A_EXPONENT, Field.OUT])
        return floats

    def _within_range(self, a: Value) -> Value:
        if max(-a.low, a.high) <= MANTISSA_BITS:
            return a
        return self.elementwise(Code.RESCALE, a, 0.0, 1.0)

    def _terms(self, nodes: Sequence[Node], views: Sequence[View], maximise: bool) -> dict[Field, int]:
        place, count = self._assembler.loop(nodes, views)
        return {Field.TERMS: place, Field.TERM_COUNT: count, Field.MAXIMISE: maximise}

    def _result(self, a: View, b_nodes: Scope, summed: Scope) -> View:
        """In `a`'s order, with the new nodes innermost, so that a large table is read once and in sequence."""
        return self._assembler.view(node for node in dict.fromkeys(a.nodes + b_nodes) if node not in summed)

    def _align(self, a: Value, summed: Scope) -> Value:
        if not _varies(a, summed):
            return a
        groups = [node for node in a.mantissa.nodes if node in a.exponent.strides and node not in summed]
        terms = [node for node in summed if node in a.exponent.strides]
        sharing = [node for node in a.mantissa.nodes if node not in a.exponent.strides]
        out = a._replace(mantissa=self._assembler.view(groups + terms + sharing), exponent=self._assembler.view(groups))
        fields = self._terms(terms, [a.mantissa, a.exponent], maximise=False)
        fields[Field.SHARING], fields[Field.SHARING_COUNT] = self._assembler.loop(sharing, [a.mantissa])
        operands = {
            Field.OUT: out.mantissa,
            Field.OUT_EXPONENT: out.exponent,
            Field.A: a.mantissa,
            Field.A_EXPONENT: a.exponent,
        }
        self._assembler.emit(Code.ALIGN, operands, fields, groups, [Field.A, Field.A_EXPONENT])
        return out

    def _dot(self, code: Code, a: Value, b: Value, summed: Scope, maximise: bool, out: View | None) -> Value:
        out = out or self._result(a.mantissa, b.mantissa.nodes, summed)
        fields = self._terms(summed, [a.mantissa, b.mantissa], maximise)
        self._assembler.emit(
            code, {Field.OUT: out, Field.A: a.mantissa, Field.B: b.mantissa}, fields, out.nodes, [Field.A, Field.B]
        )
        exponent = self._add(a.exponent, b.exponent)
        return Value(out, exponent, a.low + b.low, a.high + b.high + math.log2(cells(summed, self._sizes)))

    def _add(self, a: View, b: View) -> View:
        if a is NO_EXPONENT or b is NO_EXPONENT:
            return b if a is NO_EXPONENT else a
        out = self._result(a, b.nodes, ())
        self._assembler.emit(
            Code.ADD, {Field.OUT: out, Field.A: a, Field.B: b}, rows=out.nodes, indexed=[Field.A, Field.B]
        )
        return out

    def _full(self, a: Value, b: Value, summed: Scope, maximise: bool) -> Value:
        fields = self._terms(summed, [a.mantissa, a.exponent, b.mantissa, b.exponent], maximise)
        ranges = at(self._assembler.index.add([0, fields[Field.TERM_COUNT]]))
        return self._emit_full(Code.FULL, a, b, ranges, self._result(a.mantissa, b.mantissa.nodes, summed), fields)

    def _sparse(self, a: Value, b: Known, summed: Scope, maximise: bool) -> Value:
        """Against a table with zeros or very small numbers. Each row lists the terms that are not zero."""
        kept = tuple(node for node in b.scope if node not in summed)
        shape = [self._sizes[node] for node in kept + summed]
        mantissas, exponents = (
            np.broadcast_to(spread(part, b.scope, kept + summed), shape).reshape(cells(kept, self._sizes), -1)
            for part in b.numbers
        )
        present = exponents > NEARLY_ZERO
        offsets = self._assembler.offsets(summed, [a.mantissa, a.exponent])[present.nonzero()[1]]
        positions = np.arange(len(offsets))
        terms = self._assembler.index.add(np.column_stack([offsets, positions, positions]))
        ranges = self._assembler.view(kept, self._assembler.index.add(np.r_[0, present.sum(axis=1).cumsum()]))
        table = Value(self.constant(mantissas[present], ()), self.constant(exponents[present], ()))
        fields = {Field.TERMS: terms, Field.TERM_COUNT: present.shape[1], Field.MAXIMISE: int(maximise)}
        return self._emit_full(Code.FULL_TABLE, a, table, ranges, self._result(a.mantissa, kept, summed), fields)

    def _emit_full(self, code: Code, a: Value, b: Value, ranges: View, out: View, fields: dict[Field, int]) -> Value:
        exponent = self._assembler.view(out.nodes)
        operands = {
            Field.A: a.mantissa,
            Field.A_EXPONENT: a.exponent,
            Field.B: b.mantissa,
            Field.B_EXPONENT: b.exponent,
            Field.TERM_RANGES: ranges,
        }
        self._assembler.emit(
            code, {Field.OUT: out, Field.OUT_EXPONENT: exponent, **operands}, fields, out.nodes, list(operands)
        )
        return Value(out, exponent, a.low + b.low, a.high + b.high + math.log2(fields[Field.TERM_COUNT]))


def _varies(value: Value, nodes: Scope) -> bool:
    return any(node in value.exponent.strides for node in nodes)
