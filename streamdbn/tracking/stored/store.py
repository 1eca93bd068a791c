"""The stored state of one set of entities, as the keys and values of a changelog."""

import hashlib
from collections import deque
from collections.abc import Mapping
from itertools import repeat

from streamdbn.tracking.stored.deltas import RESERVED, Changes, Deltas, is_delta
from streamdbn.tracking.stored.page_store import PageStore, late_key, page_key
from streamdbn.tracking.stored.rows import Header

__all__ = ["RESERVED", "Changes", "EntityStore", "Entries"]

Entries = Mapping[bytes, bytes]

_CLOCK = RESERVED + b"clock"
_TRACE = RESERVED + b"deleted "
_WAITING = RESERVED + b"waiting "


def _trace_key(entity: str) -> bytes:
    return _TRACE + hashlib.blake2b(entity.encode(), digest_size=16).hexdigest().encode()


class EntityStore:
    """Owns every entity's packed row, the watermark and the journals' pages, and knows what has changed since a commit.

    A deleted entity that has had alerts leaves a *trace*: a row with only their counts, under a hash of its name.
    """

    def __init__(
        self,
        rows: dict[str, bytes] | None = None,
        clock: bytes | None = None,
        traces: dict[bytes, bytes] | None = None,
        waiting: dict[str, int] | None = None,
        pages: PageStore | None = None,
    ) -> None:
        self.rows = rows or {}
        self.clock = clock
        self.traces = traces or {}
        self.waiting = waiting or {}  # how many late records each entity has in `pages`, if any
        self.pages = pages or PageStore()
        self.row_bytes = sum(map(len, self.rows.values()))
        self._committed: dict[str, bytes] = {}  # of each entity that has changed: its row before, for a delta
        self._deltas = Deltas()
        self._have_waited: set[str] = set()  # those of which the changelog has a count of 0
        self._changes: Changes = {}  # of the reserved keys

    @classmethod
    def of(cls, entries: Entries) -> "EntityStore":
        """From all that `take_changes` has given. Its pages must be restored apart."""
        rows = {key.decode(): row for key, row in entries.items() if not key.startswith(RESERVED)}
        reserved = {key: value for key, value in entries.items() if key.startswith(RESERVED)}
        traces = {key: row for key, row in reserved.items() if key.startswith(_TRACE)}
        counts = {key: count for key, count in reserved.items() if key.startswith(_WAITING)}
        waiting = {key.removeprefix(_WAITING).decode(): int(count) for key, count in counts.items()}
        deltas = Deltas()
        deltas.recover(rows, {key: delta for key, delta in reserved.items() if is_delta(key)})
        still_waiting = {entity: count for entity, count in waiting.items() if count}
        store = cls(rows, entries.get(_CLOCK), traces, still_waiting, PageStore(logged=True))
        store._have_waited = waiting.keys() - still_waiting.keys()
        store._deltas = deltas
        return store

    @property
    def changed(self) -> list[str]:
        """The entities that have, since the last commit."""
        return list(self._committed)

    def get(self, entities: list[str]) -> list[bytes]:
        """A deleted entity's row is its trace, and an unknown one's is empty."""
        if not self.traces:
            return list(map(self.rows.get, entities, repeat(b"")))
        return [self.rows.get(entity) or self.traces.get(_trace_key(entity), b"") for entity in entities]

    def put(self, entities: list[str], rows: list[bytes]) -> None:
        if self.traces:
            for entity in entities:
                if entity not in self.rows:
                    self._put_trace(entity, b"")
        before = list(map(self.rows.get, entities, repeat(b"")))
        self.row_bytes += sum(map(len, rows)) - sum(map(len, before))
        self.rows.update(zip(entities, rows, strict=True))
        deque(map(self._committed.setdefault, entities, before), maxlen=0)

    def remove(self, entity: str, trace: bytes = b"") -> None:
        if row := self.rows.pop(entity, None):
            self.row_bytes -= len(row)
            self._committed[entity] = b""
        if entity in self._have_waited:
            self._have_waited.remove(entity)
            self._changes[_WAITING + entity.encode()] = None
        if trace or self.traces:
            self._put_trace(entity, trace)

    def remove_all(self) -> None:
        """With their journals. The traces stay."""
        for entity, row in list(self.rows.items()):
            self.pages.update({page_key(entity, number): None for number in Header.of(row).pages})
            self.drop_waiting(entity)
            self.remove(entity)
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
        changes = self._changes
        self._changes = {}
        if self._committed:
            entities = list(self._committed)
            rows = list(map(self.rows.get, entities, repeat(b"")))
            changes |= self._deltas.changes(entities, list(self._committed.values()), rows)
            self._committed = {}
        return changes

    def _put_trace(self, entity: str, trace: bytes) -> None:
        key = _trace_key(entity)
        if trace:
            self.traces[key] = trace
            self._changes[key] = trace
        elif self.traces.pop(key, None):
            self._changes[key] = None
