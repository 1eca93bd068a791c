"""Writes operations with their index tables, and finds each table a place in the pool."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Ints
from streamdbn.compiler.junction_tree import Sizes, cells
from streamdbn.model import Node
from streamdbn.tape.operations import Code, Field, Tape

# A longer loop becomes several operations that share one index table, so index tables stay small.
_MOST_ROWS = 2048


@dataclass(eq=False)
class Buffer:
    size: int
    address: int | None = None


class View(NamedTuple):
    """A table's cells: a node that is not in `strides` makes no difference to them."""

    buffer: Buffer
    strides: Mapping[Node, int]

    @property
    def nodes(self) -> tuple[Node, ...]:
        return tuple(self.strides)


def at(address: int) -> View:
    return View(Buffer(1, address), {})


class Store:
    """An array that grows by pieces, and keeps equal pieces once."""

    def __init__(self, dtype: type) -> None:
        self._array: NDArray[Any] = np.zeros(1024, dtype)
        self._size = 0
        self._places: dict[bytes, int] = {}

    def add(self, values: object) -> int:
        piece = np.ascontiguousarray(values, self._array.dtype).ravel()
        key = hashlib.blake2b(piece.data, digest_size=16).digest()
        if key not in self._places:
            self._places[key] = self._size
            self._size += len(piece)
            if self._size > len(self._array):
                self._array = np.resize(self._array, 2 * self._size)
            self._array[self._places[key] : self._size] = piece
        return self._places[key]

    @property
    def array(self) -> NDArray[Any]:
        return self._array[: self._size]


class _Pending(NamedTuple):
    ops: Tape  # with offsets in place of addresses
    buffers: dict[Field, Buffer]


class Assembler:
    """Owns the index table and the constants, which all its tapes share, and the size of the pool that they need."""

    def __init__(self, sizes: Sizes, first_free: int) -> None:
        self.sizes = sizes
        self.index = Store(np.int32)
        self.constants = Store(np.float64)
        self.pool_cells = first_free
        self._first_free = first_free
        self._pending: list[_Pending] = []
        self._tables: dict[object, int] = {}

    def view(self, order: Iterable[Node], address: int | None = None) -> View:
        """Contiguous cells, with the last node of `order` innermost."""
        nodes = tuple(order)
        strides = {node: cells(nodes[position + 1 :], self.sizes) for position, node in enumerate(nodes)}
        return View(Buffer(cells(nodes, self.sizes), address), strides)

    def offsets(self, nodes: Sequence[Node], views: Sequence[View]) -> Ints:
        """[configurations of the nodes, views]"""
        table = np.zeros((1, len(views)), np.int64)
        for node in nodes:
            steps = np.arange(self.sizes[node])[:, None] * np.array([view.strides.get(node, 0) for view in views], int)
            table = (table[:, None] + steps).reshape(len(table) * len(steps), len(views))
        return table

    def loop(self, nodes: Sequence[Node], views: Sequence[View]) -> tuple[int, int]:
        """The place and length of the index table for a loop over `nodes`."""
        key = (len(views), *((self.sizes[node], *(view.strides.get(node, 0) for view in views)) for node in nodes))
        if key not in self._tables:
            self._tables[key] = self.index.add(self.offsets(nodes, views))
        return self._tables[key], cells(nodes, self.sizes)

    def add_records(self, dtype: np.dtype[Any], records: Iterable[Mapping[str, int]]) -> int:
        """Returns their place in the index table. A field that is left out is 0."""
        return self.index.add([[record.get(name, 0) for name in dtype.names or ()] for record in records])

    def emit(
        self,
        code: Code,
        operands: Mapping[Field, View],
        fields: Mapping[Field, int] | None = None,
        rows: Sequence[Node] = (),
        indexed: Sequence[Field] = (),
    ) -> None:
        """`operands` get their addresses in `finish`. The row table has an offset for each of those in `indexed`."""
        outer = 0
        while cells(rows[outer:], self.sizes) > _MOST_ROWS and outer < len(rows) - 1:
            outer += 1
        ops = np.zeros((cells(rows[:outer], self.sizes), len(Field)), np.int32)
        ops[:, Field.CODE] = code
        ops[:, Field.ROWS], ops[:, Field.ROW_COUNT] = self.loop(rows[outer:], [operands[field] for field in indexed])
        for field, value in (fields or {}).items():
            ops[:, field] = value
        if outer:
            ops[:, list(operands)] = self.offsets(rows[:outer], list(operands.values()))
        self._pending.append(_Pending(ops, {field: view.buffer for field, view in operands.items()}))

    def finish(self, reuse: bool = True) -> Tape:
        """The operations since the last call. With `reuse`, a table's cells go to another after its last reader."""
        last_use = {buffer: step for step, each in enumerate(self._pending) for buffer in each.buffers.values()}
        temporary = {buffer for buffer in last_use if buffer.address is None} if reuse else set()
        free: dict[int, list[int]] = defaultdict(list)
        end = self._first_free if reuse else self.pool_cells
        for step, (ops, buffers) in enumerate(self._pending):
            for field, buffer in buffers.items():
                if buffer.address is None:
                    room = _room(buffer.size) if reuse else buffer.size
                    if free[room]:
                        buffer.address = free[room].pop()
                    else:
                        buffer.address = end
                        end += room
                ops[:, field] += buffer.address
            for buffer in dict.fromkeys(buffers.values()):
                if buffer in temporary and last_use[buffer] == step:
                    free[_room(buffer.size)].append(buffer.address or 0)
        self.pool_cells = max(self.pool_cells, end)
        finished = [each.ops for each in self._pending]
        self._pending = []
        return np.concatenate(finished) if finished else np.zeros((0, len(Field)), np.int32)


def _room(size: int) -> int:
    """Sizes are rounded up to a few classes, so that freed cells fit later tables."""
    return 1 << (size - 1).bit_length()
