"""The stored state of one set of entities, as the keys and values of a changelog."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Ints
from streamdbn.tracking.stored.columns import Column
from streamdbn.tracking.stored.deltas import RESERVED, Changes, ChangeWriter
from streamdbn.tracking.stored.header import Header
from streamdbn.tracking.stored.page_store import PageStore, late_key, page_key
from streamdbn.tracking.stored.stored_rows import StoredRows
from streamdbn.tracking.stored.table import NO_ENTRY

__all__ = ["RESERVED", "ChangeColumns", "Changes", "EntityStore", "Entries", "Replayed", "collect_changes"]

_CLOCK = RESERVED + b"clock"
_TRACE = RESERVED + b"deleted "
_WAITING = RESERVED + b"waiting "


def _trace_key(entity: str) -> bytes:
    return _TRACE + hashlib.blake2b(entity.encode(), digest_size=16).hexdigest().encode()


class Replayed:
    """Owns what a changelog has said so far: the rows with their deltas applied, and the other reserved keys."""

    def __init__(self) -> None:
        self.rows = StoredRows()
        self.reserved: dict[bytes, bytes] = {}

    @classmethod
    def of(cls, records: Sequence[tuple[bytes, bytes | None]]) -> "Replayed":
        replayed = cls()
        if records:
            replayed.take(Column.of([key for key, _ in records]), Column.of([value for _, value in records]))
        return replayed

    def __iter__(self) -> Iterator[bytes]:
        """The keys that have a value."""
        yield from self.reserved
        yield from self.rows.changelog_keys()

    def take(self, keys: Column, values: Column) -> None:
        """The next records."""
        others = self.rows.replay(keys, values)
        for key, value in zip(keys.select(others).tolist(), values.select(others).tolist(), strict=True):
            if value is None:
                self.reserved.pop(key, None)
            else:
                self.reserved[key] = value


Entries = Replayed | Mapping[bytes, bytes]  # a mapping is a compacted changelog, in its order


class ChangeColumns(NamedTuple):
    """Records for the changelogs of several stores. Store k has those from `ends[k]` to `ends[k + 1]`."""

    keys: Column
    values: Column
    ends: list[int]


class EntityStore:
    """Owns every entity's packed row, the watermark and the journals' pages, and knows what has changed since a commit.

    A deleted entity that has had alerts leaves a *trace*: a row with only their counts, under a hash of its name.
    """

    def __init__(
        self,
        rows: Mapping[str, bytes] | None = None,
        clock: bytes | None = None,
        traces: dict[bytes, bytes] | None = None,
        waiting: dict[str, int] | None = None,
        pages: PageStore | None = None,
    ) -> None:
        self.rows = rows if isinstance(rows, StoredRows) else StoredRows.of(rows or {})
        self.clock = clock
        self.traces = traces or {}
        self.waiting = waiting or {}  # how many late records each entity has in `pages`, if any
        self.pages = pages or PageStore()
        self._have_waited: set[str] = set()  # those of which the changelog has a count of 0
        self._changes: Changes = {}  # of the reserved keys

    @classmethod
    def of(cls, entries: Entries) -> "EntityStore":
        """From all that `take_changes` has given. It takes over rows that were replayed. Pages are restored apart."""
        replayed = entries if isinstance(entries, Replayed) else Replayed.of(list(entries.items()))
        reserved = replayed.reserved
        traces = {key: row for key, row in reserved.items() if key.startswith(_TRACE)}
        counts = {key: count for key, count in reserved.items() if key.startswith(_WAITING)}
        waiting = {key.removeprefix(_WAITING).decode(): int(count) for key, count in counts.items()}
        still_waiting = {entity: count for entity, count in waiting.items() if count}
        store = cls(replayed.rows, reserved.get(_CLOCK), traces, still_waiting, PageStore(logged=True))
        store._have_waited = waiting.keys() - still_waiting.keys()
        return store

    @property
    def row_bytes(self) -> int:
        return self.rows.row_bytes

    def get(self, entities: list[str]) -> tuple[Ints, Column]:
        """Their entries and their rows. A deleted entity's row is its trace, and an unknown one's is empty."""
        entries = self.rows.find(entities)
        rows = self.rows.read(entries)
        if not self.traces or NO_ENTRY not in entries:
            return entries, rows
        unknown = np.flatnonzero(entries == NO_ENTRY)
        traces = Column.of([self.traces.get(_trace_key(entities[index]), b"") for index in unknown.tolist()])
        order = np.arange(len(entities))
        order[unknown] = len(entities) + np.arange(len(unknown))
        return entries, Column.joined([rows, traces]).select(order)

    def admit(self, entities: list[str]) -> Ints:
        """Entries for entities that have no row, and are about to be given one."""
        if self.traces:
            for entity in entities:
                self._put_trace(entity, b"")
        return self.rows.add(entities)

    def note_deletion(self, entity: str, trace: bytes = b"") -> None:
        """Of an entity whose row is about to be removed."""
        if entity in self._have_waited:
            self._have_waited.remove(entity)
            self._changes[_WAITING + entity.encode()] = None
        if trace or self.traces:
            self._put_trace(entity, trace)

    def remove_all(self) -> None:
        """With their journals. The traces stay."""
        for entity, row in self.rows.items():
            self.pages.update({page_key(entity, number): None for number in Header.of(row).pages})
            self.drop_waiting(entity)
            self.note_deletion(entity)
        self.rows.clear()
        self.put_clock(None)

    def add_waiting(self, entity: str, records: list[bytes]) -> None:
        first = self.waiting.get(entity, 0)
        self.pages.update({late_key(entity, number): record for number, record in enumerate(records, first)})
        self.waiting[entity] = first + len(records)
        self._changes[_WAITING + entity.encode()] = b"%d" % self.waiting[entity]

    def get_waiting(self, entity: str) -> list[bytes]:
        """In the order in which they came."""
        return [self.pages.get(late_key(entity, number)) for number in range(self.waiting.get(entity, 0))]

    def drop_waiting(self, entity: str) -> None:
        if count := self.waiting.pop(entity, 0):
            self.pages.update({late_key(entity, number): None for number in range(count)})
            # No tombstone, since a replica that missed it would bring the old count back.
            self._changes[_WAITING + entity.encode()] = b"0"
            self._have_waited.add(entity)

    def put_clock(self, clock: bytes | None) -> None:
        if clock != self.clock:
            self.clock = clock
            self._changes[_CLOCK] = clock

    def take_changes(self) -> Changes:
        """For the changelog. Those of the pages go elsewhere."""
        keys, values, _ = collect_changes([self])
        return dict(zip(keys.tolist(), values.tolist(), strict=True))

    def most_changes(self) -> tuple[int, int]:
        """The records that `write_changes` may write, and their bytes."""
        records, length = self.rows.most_changes
        for key, value in self._changes.items():
            records += 1
            length += len(key) + len(value or b"")
        return records, length

    def write_changes(self, writer: ChangeWriter) -> int:
        """Returns the records that the writer then has."""
        for key, value in self._changes.items():
            writer.add(key, value)
        self._changes = {}
        return self.rows.write_changes(writer)

    def _put_trace(self, entity: str, trace: bytes) -> None:
        key = _trace_key(entity)
        if trace:
            self.traces[key] = trace
            self._changes[key] = trace
        elif self.traces.pop(key, None):
            self._changes[key] = None


def collect_changes(stores: Sequence[EntityStore]) -> ChangeColumns:
    """Takes what has changed in each since the last commit, but for its pages."""
    sizes = [store.most_changes() for store in stores]
    writer = ChangeWriter.with_room(sum(records for records, _ in sizes), sum(length for _, length in sizes))
    ends = [0]
    for store, (records, _) in zip(stores, sizes, strict=True):
        ends.append(store.write_changes(writer) if records else ends[-1])
    written = slice(ends[-1])
    return ChangeColumns(writer.keys.select(written), writer.values.select(written), ends)
