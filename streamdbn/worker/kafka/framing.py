"""Frames columns of keys and values as Kafka's records, with no Python object for each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Bytes, Ints
from streamdbn.native.jit import entry, inline
from streamdbn.native.lanes import copy, pointer, shift
from streamdbn.native.varints import put_varint
from streamdbn.publish.json_posteriors import Block

# The most that a record takes beside its key, value and header, and that a header takes beside its name and value.
RECORD_OVERHEAD, _HEADER_OVERHEAD = 21, 10


class Column(NamedTuple):
    text: Bytes
    starts: Ints
    lengths: Ints  # -1 for null

    @classmethod
    def of(cls, values: "Sequence[bytes | None] | Block") -> "Column":
        if isinstance(values, Block):
            starts = values.lengths.cumsum() - values.lengths
            return cls(np.frombuffer(values.text, np.uint8), starts[::2].copy(), values.lengths[::2].copy())
        present = [value or b"" for value in values] if None in values else values
        lengths = np.fromiter(map(len, present), np.int64, len(values))  # type: ignore[arg-type]
        starts = lengths.cumsum() - lengths
        if present is not values:
            lengths[[value is None for value in values]] = -1
        return cls(np.frombuffer(b"".join(present), np.uint8), starts, lengths)  # type: ignore[arg-type]


class Table(NamedTuple):
    keys: Column
    values: Column
    header: Column  # one name
    headers: Column  # its value in each record; empty if there is none

    def most_bytes(self) -> Ints:
        """For each record."""
        sizes: Ints = RECORD_OVERHEAD + np.maximum(self.keys.lengths, 0) + np.maximum(self.values.lengths, 0)
        return (
            sizes + self.headers.lengths + (len(self.header.text) + _HEADER_OVERHEAD)
            if len(self.headers.lengths)
            else sizes
        )


@inline
def _varint_bytes(number: int) -> int:
    count, rest = 1, number >> 6
    while rest > 0:
        count, rest = count + 1, rest >> 7
    return count


@inline
def _field_bytes(column: Column, index: int) -> int:
    return int(_varint_bytes(column.lengths[index]) + max(column.lengths[index], 0))


@inline
def _put_field(column: Column, index: int, out: Bytes, at: int) -> int:
    at, length = put_varint(out, at, column.lengths[index]), max(column.lengths[index], 0)
    copy(shift(pointer(column.text), column.starts[index]), shift(pointer(out), at), length)
    return int(at + length)


@entry
def frame(table: Table, start: int, end: int, offset: int, out: Bytes) -> int:
    """Writes these records, the first at that offset in its batch, and returns their length."""
    at, headed = 0, len(table.headers.lengths) > 0
    for index in range(start, end):
        size = 3 + _varint_bytes(offset) + _field_bytes(table.keys, index) + _field_bytes(table.values, index)
        size += _field_bytes(table.header, 0) + _field_bytes(table.headers, index) if headed else 0
        at = put_varint(out, at, size)
        out[at] = out[at + 1] = 0  # no attributes, and the batch's own timestamp
        at = _put_field(table.values, index, out, _put_field(table.keys, index, out, put_varint(out, at + 2, offset)))
        at, offset = put_varint(out, at, int(headed)), offset + 1
        if headed:
            at = _put_field(table.headers, index, out, _put_field(table.header, 0, out, at))
    return at
