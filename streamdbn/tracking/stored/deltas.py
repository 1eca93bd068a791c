"""Between a table of rows and a changelog's records.

A row that has changed a little is written as a *delta*: the end of its body, from the first byte that differs. An
entity's deltas have the keys 1, 2, ... and apply in that order to the row that was last written whole. The last is
written again, longer, for as long as it is small, so that a recovery has few to read. A whole row removes them.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Bytes, Ints, Record, Records, int_fields
from streamdbn.native.jit import entry, inline
from streamdbn.native.pinning import Pinned, unpinned
from streamdbn.tracking.prefetching import AHEAD
from streamdbn.tracking.stored.chunks import common_length, has_room, overwrite, prefetch_string, read
from streamdbn.tracking.stored.columns import NULL, Column, item_of
from streamdbn.tracking.stored.header import NO_EDITION, edition_and_body
from streamdbn.tracking.stored.table import (
    COMMITTED,
    NO_ENTRY,
    Table,
    drop,
    find,
    has_room_for_entry,
    prefetch_ahead,
    prefetch_finding,
    replace_end,
    replace_row,
)

Changes = dict[bytes, bytes | None]  # None removes the key

# An entity's key is its name in UTF-8, in which this byte never occurs.
_RESERVED_BYTE = 0xFF
RESERVED = bytes([_RESERVED_BYTE])

_MOST_DELTAS = 31  # their numbers come before any letter with which another reserved key begins
_PREFIX_BYTES = 2  # of a delta's key
_START_BYTES = 3
_LAST_START = 256**_START_BYTES - 1
_SMALL_DELTA = 128
_WHOLE = 0  # in place of a delta's number
_NO_ROW = -1  # the same, for a record with some other reserved key
_ALL_CHANGED = -1  # in place of `unchanged`
_PROGRESS = int_fields("records", "bytes")


class ChangeWriter(NamedTuple):
    """The keys and values share one text."""

    keys: Column
    values: Column
    written: Records  # [1]

    @classmethod
    def with_room(cls, records: int, length: int) -> "ChangeWriter":
        text = np.empty(length, np.uint8)
        places = np.empty((4, records), np.int64)
        return cls(Column(text, places[0], places[1]), Column(text, places[2], places[3]), np.zeros(1, _PROGRESS))

    def add(self, key: bytes, value: bytes | None) -> None:
        record, at = self.written.item(0)
        both = key + (value or b"")
        self.keys.text.data[at : at + len(both)] = both
        self.keys.starts[record] = at
        self.keys.lengths[record] = len(key)
        self.values.starts[record] = at + len(key)
        self.values.lengths[record] = NULL if value is None else len(value)
        self.written[0] = record + 1, at + len(both)


def delta_key(name: bytes, number: int) -> bytes:
    return RESERVED + bytes([number]) + name


@inline
def _most_bytes(own: Record) -> int:
    """Of the entry's records in one commit."""
    return int((own.deltas + 1) * (_PREFIX_BYTES + own.name_bytes) + _START_BYTES + own.row_bytes)


@inline
def _put(table: Table, own: Record, row: Bytes, gap: int) -> None:
    edition, body = edition_and_body(row)
    if edition == NO_EDITION or edition != own.edition:
        own.unchanged = _ALL_CHANGED
        replace_row(table, own, row)
        return
    comparable = row[body + gap : body + own.row_bytes - own.body]
    common = gap + common_length(table.chunks, own.string, own.name_bytes + own.body + gap, comparable)
    own.unchanged = min(own.unchanged, common)
    if body == own.body:
        overwrite(table.chunks, own.string, own.name_bytes, row[:body])
        replace_end(table, own, body + common, row[body + common :])
    else:
        replace_row(table, own, row)


@entry
def put_all(pinned: Pinned[Table], numbers: Ints, rows: Column, gaps: Ints, first: int, end: int) -> int:
    """Gives these entries their rows, as changes still to be written. Returns where it ran out of room, or `end`.

    A row's *gap* is how many of its body's first bytes are not filled in, and stay as they are. A row can have one
    only if its edition and the length of its front have not changed.
    """
    table = unpinned(pinned)
    counts = table.counts[0]
    for k in range(first, end):
        prefetch_ahead(table, numbers[k:end], gaps[min(k + AHEAD, end - 1)])
        if numbers[k] == NO_ENTRY:
            continue
        row = item_of(rows, k)
        if not has_room(table.chunks, len(row)):
            return k
        own = table.entries[numbers[k]]
        if own.unchanged == COMMITTED:
            table.changed[counts.changed] = numbers[k]
            counts.changed += 1
            counts.most_records += own.deltas + 1
            counts.most_bytes += _most_bytes(own)
        counts.most_bytes += len(row) - own.row_bytes
        _put(table, own, row, gaps[k])
    return end


@inline
def _allot(writer: ChangeWriter, column: Column, length: int) -> int:
    """Makes the next bytes of the text the present record's key or value, and returns where they begin."""
    written = writer.written[0]
    start: int = written.bytes
    column.starts[written.records] = start
    column.lengths[written.records] = length
    written.bytes += max(length, 0)
    return start


@inline
def _write_key(table: Table, own: Record, number: int, writer: ChangeWriter) -> None:
    text = writer.keys.text
    at = _allot(writer, writer.keys, own.name_bytes + (0 if number == _WHOLE else _PREFIX_BYTES))
    if number != _WHOLE:
        text[at] = _RESERVED_BYTE
        text[at + 1] = number
        at += _PREFIX_BYTES
    read(table.chunks, own.string, 0, text[at : at + own.name_bytes])


@inline
def _write_delta(table: Table, own: Record, writer: ChangeWriter) -> None:
    text = writer.values.text
    cut = own.body + own.delta_start
    _write_key(table, own, own.deltas, writer)
    at = _allot(writer, writer.values, _START_BYTES + own.row_bytes - cut)
    for k in range(_START_BYTES):
        text[at + k] = own.delta_start >> 8 * (_START_BYTES - 1 - k) & 0xFF
    at += _START_BYTES
    read(table.chunks, own.string, own.name_bytes + cut, text[at : at + own.row_bytes - cut])
    writer.written[0].records += 1


@inline
def _write_whole(table: Table, own: Record, writer: ChangeWriter) -> None:
    """Then the removal of each delta."""
    for number in range(_WHOLE, own.deltas + 1):
        has_value = number == _WHOLE and own.row_bytes > 0
        _write_key(table, own, number, writer)
        at = _allot(writer, writer.values, own.row_bytes if has_value else NULL)
        if has_value:
            read(table.chunks, own.string, own.name_bytes, writer.values.text[at : at + own.row_bytes])
        writer.written[0].records += 1
    own.deltas = 0


@inline
def _plan_delta(own: Record) -> bool:
    """Says whether the change is worth a delta, which is then the entry's last."""
    if own.unchanged == _ALL_CHANGED:
        return False
    body_bytes = own.row_bytes - own.body
    start = own.unchanged
    number = own.deltas
    if number and (start <= own.delta_start or body_bytes - own.delta_start <= _SMALL_DELTA):
        start = min(start, own.delta_start)
    else:
        number += 1
    saves_much = 2 * (body_bytes - start) < own.row_bytes
    if not saves_much or start > _LAST_START or number > _MOST_DELTAS:
        return False
    own.deltas = number
    own.delta_start = start
    return True


@inline
def _prefetch_changes(table: Table, changed: NDArray[np.int32]) -> None:
    """For a loop that is at the first of these. Of a row that becomes a delta, it needs the name and the end."""
    if len(changed) > AHEAD:
        own = table.entries[changed[AHEAD]]
        if own.unchanged != _ALL_CHANGED:
            end = own.name_bytes + own.body + own.unchanged - _SMALL_DELTA
            prefetch_string(table.chunks, own.string, own.name_bytes, end)


@entry
def write_changes(pinned: Pinned[Table], writer: ChangeWriter) -> int:
    """The writer must have room for the table's `most_records` and `most_bytes`. Returns the records that it has."""
    table = unpinned(pinned)
    counts = table.counts[0]
    changed = table.changed[: counts.changed]
    for k, number in enumerate(changed):
        _prefetch_changes(table, changed[k:])
        own = table.entries[number]
        if _plan_delta(own):
            _write_delta(table, own, writer)
        else:
            _write_whole(table, own, writer)
        own.unchanged = COMMITTED
        if not own.row_bytes:
            drop(table, number)
    counts.changed = 0
    counts.most_records = 0
    counts.most_bytes = 0
    return int(writer.written[0].records)


@inline
def _replay_row(table: Table, name: Bytes, row: Bytes) -> None:
    number = find(table, name, len(row) > 0)
    if number == NO_ENTRY:
        return
    own = table.entries[number]
    own.deltas = 0
    replace_row(table, own, row)
    if not len(row):
        drop(table, number)


@inline
def _replay_delta(table: Table, name: Bytes, delta_number: int, delta: Bytes) -> None:
    number = find(table, name, False)
    own = table.entries[number]
    if number == NO_ENTRY or own.edition == NO_EDITION:
        return
    start = 0
    for byte in delta[:_START_BYTES]:
        start = start << 8 | byte
    own.deltas = delta_number
    own.delta_start = min(start, own.row_bytes - own.body)
    replace_end(table, own, own.body + own.delta_start, delta[_START_BYTES:])


class Replay(NamedTuple):
    """Those of a changelog's records that count toward a row."""

    names: Column
    numbers: Ints  # of the deltas, or 0 for a whole row
    values: Column


@entry
def _number_records(keys: Column, numbers: Ints) -> None:
    for k in range(len(numbers)):
        key = item_of(keys, k)
        if not len(key) or key[0] != _RESERVED_BYTE:
            numbers[k] = _WHOLE
        elif len(key) >= _PREFIX_BYTES and _WHOLE < key[1] <= _MOST_DELTAS:
            numbers[k] = key[1]
        else:
            numbers[k] = _NO_ROW


def sort_out(keys: Column, values: Column) -> tuple[Replay, Ints]:
    """A changelog's records. Also gives those that are no part of a row.

    A replica that was away can miss tombstones, so those of deltas count for nothing: a whole row ends the deltas
    before it, and a delta counts only if it comes after its entity's whole row.
    """
    numbers = np.empty(len(keys.starts), np.int64)
    _number_records(keys, numbers)
    is_delta = numbers > _WHOLE
    prefixes = _PREFIX_BYTES * is_delta
    names = Column(keys.text, keys.starts + prefixes, keys.lengths - prefixes)
    (counted,) = ((numbers == _WHOLE) | (is_delta & (values.lengths > 0))).nonzero()
    (others,) = (numbers == _NO_ROW).nonzero()
    return Replay(names.select(counted), numbers[counted], values.select(counted)), others


@entry
def replay(pinned: Pinned[Table], records: Replay, first: int) -> int:
    """Takes them in order. Returns how far it had room."""
    table = unpinned(pinned)
    for k in range(first, len(records.numbers)):
        name = item_of(records.names, k)
        value = item_of(records.values, k)
        if not has_room_for_entry(table, len(name) + len(value)):
            return k
        prefetch_finding(table, records.names, k)
        if records.numbers[k] == _WHOLE:
            _replay_row(table, name, value)
        else:
            _replay_delta(table, name, records.numbers[k], value)
    return len(records.numbers)
