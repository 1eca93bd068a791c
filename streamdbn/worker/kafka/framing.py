"""Frames columns of keys and values as Kafka's records, with no Python object for each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Bytes, Ints
from streamdbn.native.jit import entry, inline
from streamdbn.native.varints import put_varint
from streamdbn.publish.json_posteriors import Block
from streamdbn.tracking.stored.columns import Column, copy_bytes, item_of

# The most that a record takes beside its key, value and header, and that a header takes beside its name and value.
RECORD_OVERHEAD = 21
_HEADER_OVERHEAD = 10
_FIXED_BYTES = 3  # of a record: its attributes, its timestamp's delta and its count of headers


Values = Sequence[bytes | None] | Block | Column


def column_of(values: Values) -> Column:
    if isinstance(values, Column):
        return values
    if isinstance(values, Block):
        starts = values.lengths.cumsum() - values.lengths
        return Column(np.frombuffer(values.text, np.uint8), starts[::2].copy(), values.lengths[::2].copy())
    return Column.of(values)


class Table(NamedTuple):
    keys: Column
    values: Column
    header: Column  # one name
    headers: Column  # its value in each record; empty if there is none


@entry
def measure(table: Table, before: Ints) -> None:
    """Fills in the most bytes that the records before each can take, and last that for them all."""
    before[0] = 0
    for index in range(len(table.keys.lengths)):
        size = RECORD_OVERHEAD + max(table.keys.lengths[index], 0) + max(table.values.lengths[index], 0)
        if len(table.headers.lengths):
            size += _HEADER_OVERHEAD + table.header.lengths[0] + table.headers.lengths[index]
        before[index + 1] = before[index] + size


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
    return copy_bytes(item_of(column, index), out, at)


@inline
def _put_record(table: Table, index: int, offset: int, out: Bytes, at: int) -> int:
    has_header = len(table.headers.lengths) > 0
    size = _FIXED_BYTES + _varint_bytes(offset) + _field_bytes(table.keys, index) + _field_bytes(table.values, index)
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
    return at


@entry
def frame(table: Table, runs: Ints, out: Bytes, ends: Ints) -> None:
    """Each of `runs` is where a run of records ends, and its first offset in its batch. Run k ends at `ends[k + 1]`."""
    start = 0
    at = 0
    for run in range(len(runs)):
        end = runs[run, 0]
        first_offset = runs[run, 1]
        for index in range(start, end):
            at = _put_record(table, index, first_offset + index - start, out, at)
        ends[run + 1] = at
        start = end
