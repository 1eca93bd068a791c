"""A hash table of entities' packed rows, for compiled code.

Each entity has an *entry*, whose number stays the same until it is dropped, and a string with its name and then its
row. An entry with an empty row stands for no entity: it waits for its first row, or for its removal to be committed.
"""

import secrets
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Bytes, Ints, Record, Records, int_fields
from streamdbn.native.jit import apart, entry, inline, shared
from streamdbn.native.memory import reserved_zeros
from streamdbn.native.pinning import Pinned, unpinned
from streamdbn.native.varints import get_bits
from streamdbn.tracking.prefetching import AHEAD, prefetch_rows
from streamdbn.tracking.stored.chunks import (
    Chunks,
    common_length,
    enlarged,
    free_string,
    has_room,
    new_chunks,
    new_string,
    prefetch_start,
    prefetch_string,
    read,
    with_room,
    write,
)
from streamdbn.tracking.stored.columns import Column, item_of
from streamdbn.tracking.stored.header import NO_EDITION, edition_and_body

NO_ENTRY = 0  # that entry is never used, so its row is empty
COMMITTED = 2**31 - 1  # in place of `unchanged`

_ENTRY = np.dtype(
    [
        ("edition", np.int64),
        ("body", np.int32),  # where it begins in the row
        ("hash", np.int32),
        ("next", np.int32),  # in its bucket, or among the free entries
        ("string", np.int32),
        ("name_bytes", np.int32),
        ("row_bytes", np.int32),
        ("deltas", np.int32),  # that the changelog has
        ("delta_start", np.int32),  # of the last of them
        ("unchanged", np.int32),  # the bytes of the body that are still as the changelog has them
    ]
)
_COUNTS = int_fields(
    "seed",  # secret, so that nobody can choose names that share a bucket
    "last_used",  # no entry after it has ever been in use
    "first_free",
    "rows",
    "row_bytes",
    "changed",
    "most_records",  # that the changes can come to
    "most_bytes",
)
_FEWEST_ENTRIES = 64
_BUCKETS_FOR_AN_ENTRY = 4  # so that an entry is nearly always the first in its bucket
_FINDS_AHEAD = 6
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)


class Table(NamedTuple):
    entries: Records
    buckets: NDArray[np.int32]  # a power of two: the first entry of each
    changed: NDArray[np.int32]  # the entries that are not COMMITTED, in order of their first change
    counts: Records  # [1]
    chunks: Chunks


def new_table() -> Table:
    counts = np.zeros(1, _COUNTS)
    counts["seed"] = secrets.randbits(63)
    return Table(np.zeros(1, _ENTRY), np.zeros(1, np.int32), np.zeros(1, np.int32), counts, new_chunks())


@shared
def _has_free_entry(table: Table) -> bool:
    counts = table.counts[0]
    return bool(counts["first_free"] != NO_ENTRY or counts["last_used"] + 1 < len(table.entries))


@inline
def has_room_for_entry(table: Table, length: int) -> bool:
    """With so many bytes of name and row."""
    return _has_free_entry(table) and has_room(table.chunks, length)


def with_room_for_entry(table: Table, length: int) -> Table:
    """The former table must not be used again."""
    table = table._replace(chunks=with_room(table.chunks, length))
    if _has_free_entry(table):
        return table
    size = max(2 * len(table.entries), _FEWEST_ENTRIES)
    table = table._replace(
        entries=enlarged(table.entries, size),
        buckets=reserved_zeros(_BUCKETS_FOR_AN_ENTRY * size, np.int32),
        changed=enlarged(table.changed, size),
    )
    _fill_buckets(table)
    return table


@inline
def _mixed(state: np.uint64, word: int) -> np.uint64:
    state = (state ^ np.uint64(word)) * _MIXER
    state = (state ^ state >> _HALF) * _MIXER
    return state ^ state >> _HALF


@inline
def _hash(table: Table, name: Bytes) -> int:
    state = np.uint64(table.counts[0].seed)
    whole = len(name) - len(name) % 8
    for at in range(0, whole, 8):
        state = _mixed(state, get_bits(name, at)[0])
    rest = 1
    for at in range(whole, len(name)):
        rest = rest << 8 | name[at]
    return int(np.int32(_mixed(state, rest)))


@inline
def _bucket(table: Table, hashed: int) -> int:
    return hashed & len(table.buckets) - 1


@inline
def _link(table: Table, number: int) -> None:
    own = table.entries[number]
    own.next = table.buckets[_bucket(table, own.hash)]
    table.buckets[_bucket(table, own.hash)] = number


@entry
def _fill_buckets(table: Table) -> None:
    """No entry may be free."""
    for number in range(NO_ENTRY + 1, table.counts[0].last_used + 1):
        _link(table, number)


@inline
def _add(table: Table, name: Bytes, hashed: int) -> int:
    counts = table.counts[0]
    number: int = counts.first_free
    if number == NO_ENTRY:
        counts.last_used += 1
        number = counts.last_used
    else:
        counts.first_free = table.entries[number].next
    own = table.entries[number]
    own.edition = NO_EDITION
    own.body = 0
    own.hash = hashed
    own.string = new_string(table.chunks)
    own.name_bytes = len(name)
    own.deltas = 0
    own.unchanged = COMMITTED
    write(table.chunks, own.string, 0, name)
    _link(table, number)
    return number


@apart
def find(table: Table, name: Bytes, adds: bool) -> int:
    """The name's entry. If it has none, that is a new one or NO_ENTRY."""
    hashed = _hash(table, name)
    number = int(table.buckets[_bucket(table, hashed)])
    while number != NO_ENTRY:
        own = table.entries[number]
        is_alike = own.hash == hashed and own.name_bytes == len(name)
        if is_alike and common_length(table.chunks, own.string, 0, name) == len(name):
            return number
        number = own.next
    return _add(table, name, hashed) if adds else NO_ENTRY


@apart
def prefetch_finding(table: Table, names: Column, k: int) -> None:
    """For a loop that is about to `find` name k. A bucket, an entry and a string each say where the next one is."""
    last = len(names.starts) - 1
    hashed = _hash(table, item_of(names, min(k + 3 * _FINDS_AHEAD, last)))
    prefetch_rows(table.buckets, _bucket(table, hashed), 1)
    hashed = _hash(table, item_of(names, min(k + 2 * _FINDS_AHEAD, last)))
    prefetch_rows(table.entries, table.buckets[_bucket(table, hashed)], 1)
    hashed = _hash(table, item_of(names, min(k + _FINDS_AHEAD, last)))
    own = table.entries[table.buckets[_bucket(table, hashed)]]
    prefetch_start(table.chunks, own.string)
    prefetch_rows(table.entries, own.next, 1)


@inline
def drop(table: Table, number: int) -> None:
    """Its row must be empty."""
    own = table.entries[number]
    bucket = _bucket(table, own.hash)
    before = table.buckets[bucket]
    if before == number:
        table.buckets[bucket] = own.next
    else:
        while table.entries[before].next != number:
            before = table.entries[before].next
        table.entries[before].next = own.next
    free_string(table.chunks, own.string)
    own.next = table.counts[0].first_free
    table.counts[0].first_free = number


@inline
def prefetch_ahead(table: Table, numbers: Ints, gap: int) -> None:
    """For a loop that is at the first of these entries. It will not need so many bytes of the body that is AHEAD."""
    if len(numbers) > 2 * AHEAD:
        prefetch_rows(table.entries, numbers[2 * AHEAD], 1)
    if len(numbers) > AHEAD:
        own = table.entries[numbers[AHEAD]]
        body = own.name_bytes + own.body
        prefetch_string(table.chunks, own.string, body, body + gap)


@inline
def replace_end(table: Table, own: Record, at: int, end: Bytes) -> None:
    """Of the entry's row, from `at` on."""
    counts = table.counts[0]
    length = at + len(end)
    counts.rows += int(length > 0) - int(own.row_bytes > 0)
    counts.row_bytes += length - own.row_bytes
    own.row_bytes = length
    write(table.chunks, own.string, own.name_bytes + at, end)


@inline
def replace_row(table: Table, own: Record, row: Bytes) -> None:
    own.edition, own.body = edition_and_body(row)
    replace_end(table, own, 0, row)


@entry
def find_all(pinned: Pinned[Table], names: Column, adds: bool, numbers: Ints, first: int) -> int:
    """Notes each name's entry, from the first on, and returns where it ran out of room or of names.

    Unless it adds, an entry with an empty row counts as none.
    """
    table = unpinned(pinned)
    for k in range(first, len(numbers)):
        if adds and not has_room_for_entry(table, names.lengths[k]):
            return k
        prefetch_finding(table, names, k)
        number = find(table, item_of(names, k), adds)
        numbers[k] = number if adds or table.entries[number].row_bytes else NO_ENTRY
    return len(numbers)


@entry
def read_all(pinned: Pinned[Table], numbers: Ints, of_names: bool, found: Column) -> None:
    """The entries' names or rows, into a column that has been laid out for them."""
    table = unpinned(pinned)
    for k, number in enumerate(numbers):
        if not of_names:
            prefetch_ahead(table, numbers[k:], 0)
        own = table.entries[number]
        read(table.chunks, own.string, 0 if of_names else own.name_bytes, item_of(found, k))
