"""The stored state of one set of entities, as the keys and values of a changelog."""

import hashlib
from collections.abc import Mapping
from itertools import repeat

Entries = Mapping[bytes, bytes]
Changes = dict[bytes, bytes | None]  # None removes the key

# An entity's key is its name in UTF-8, in which this byte never occurs.
RESERVED = b"\xff"
_CLOCK = RESERVED + b"clock"
_TRACE = RESERVED + b"deleted "


def _trace_key(entity: str) -> bytes:
    return _TRACE + hashlib.blake2b(entity.encode(), digest_size=16).hexdigest().encode()


class EntityStore:
    """Owns every entity's packed row and the watermark, and knows which have changed since the last commit.

    A deleted entity that has had alerts leaves a *trace*: a row with only their counts, under a hash of its name.
    """

    def __init__(
        self, rows: dict[str, bytes] | None = None, clock: bytes | None = None, traces: dict[bytes, bytes] | None = None
    ) -> None:
        self.rows = rows or {}
        self.clock = clock
        self.traces = traces or {}
        self.row_bytes = sum(map(len, self.rows.values()))
        self._changes: Changes = {}

    @classmethod
    def of(cls, entries: Entries) -> "EntityStore":
        """From all that `take_changes` has given."""
        rows = {key.decode(): row for key, row in entries.items() if not key.startswith(RESERVED)}
        traces = {key: row for key, row in entries.items() if key.startswith(_TRACE)}
        return cls(rows, entries.get(_CLOCK), traces)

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
        self.row_bytes += sum(map(len, rows)) - sum(map(len, map(self.rows.get, entities, repeat(b""))))
        self.rows.update(zip(entities, rows, strict=True))
        self._changes.update(zip(map(str.encode, entities), rows, strict=True))

    def remove(self, entity: str, trace: bytes = b"") -> None:
        if row := self.rows.pop(entity, None):
            self.row_bytes -= len(row)
            self._changes[entity.encode()] = None
        if trace or self.traces:
            self._put_trace(entity, trace)

    def put_clock(self, clock: bytes | None) -> None:
        if clock != self.clock:
            self.clock = clock
            self._changes[_CLOCK] = clock

    def take_changes(self) -> Changes:
        changes = self._changes
        self._changes = {}
        return changes

    def _put_trace(self, entity: str, trace: bytes) -> None:
        key = _trace_key(entity)
        if trace:
            self.traces[key] = trace
            self._changes[key] = trace
        elif self.traces.pop(key, None):
            self._changes[key] = None
