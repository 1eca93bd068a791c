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
RECORD_OVERHEAD = 21
_HEADER_OVERHEAD = 10
_FIXED_BYTES = 3  # of a record: its attributes, its timestamp's delta and its count of headers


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
        if len(self.headers.lengths):
            sizes += self.headers.lengths + (len(self.header.text) + _HEADER_OVERHEAD)
        return sizes


@inline
def _varint_bytes(number: int) -> int:
    count = 1
    rest = number >> 6  # the first byte has the sign too
    while rest > 0:
        count += 1
        rest >>= 7
    return count


@inline
def _field_bytes(column: Column, index: int) -> int:
    return int(_varint_bytes(column.lengths[index]) + max(column.lengths[index], 0))


@inline
def _put_field(column: Column, index: int, out: Bytes, at: int) -> int:
    at = put_varint(out, at, column.lengths[index])
    length = max(column.lengths[index], 0)
    copy(shift(pointer(column.text), column.starts[index]), shift(pointer(out), at), length)
    return int(at + length)


@entry
def frame(table: Table, start: int, end: int, offset: int, out: Bytes) -> int:
    """Writes these records, the first at that offset in its batch, and returns their length."""
    has_header = len(table.headers.lengths) > 0
    at = 0
    for index in range(start, end):
        size = (
            _FIXED_BYTES + _varint_bytes(offset) + _field_bytes(table.keys, index) + _field_bytes(table.values, index)
        )
        if has_header:
            size += _field_bytes(table.header, 0) + _field_bytes(table.headers, index)
        at = put_varint(out, at, size)
        out[at] = 0  # no attributes
        out[at + 1] = 0  # the batch's own timestamp
        at = put_varint(out, at + 2, offset)
        at = _put_field(table.keys, index, out, at)
        at = _put_field(table.values, index, out, at)
        at = put_varint(out, at, int(has_header))
        if has_header:
            at = _put_field(table.header, 0, out, at)
            at = _put_field(table.headers, index, out, at)
        offset += 1
    return at
