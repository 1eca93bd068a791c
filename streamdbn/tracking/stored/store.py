"""The stored state of one set of entities, as the keys and values of a changelog."""

from collections.abc import Mapping
from itertools import repeat

Entries = Mapping[bytes, bytes]
Changes = dict[bytes, bytes | None]  # None removes the key

# An entity's key is its name in UTF-8, in which this byte never occurs.
RESERVED = b"\xff"
_CLOCK = RESERVED + b"clock"


class EntityStore:
    """Owns every entity's packed row and the watermark, and knows which have changed since the last commit."""

    def __init__(self, rows: dict[str, bytes] | None = None, clock: bytes | None = None) -> None:
        self.rows = rows or {}
        self.clock = clock
        self.row_bytes = sum(map(len, self.rows.values()))
        self._changes: Changes = {}

    @classmethod
    def of(cls, entries: Entries) -> "EntityStore":
        """From all that `take_changes` has given."""
        rows = {key.decode(): row for key, row in entries.items() if not key.startswith(RESERVED)}
        return cls(rows, entries.get(_CLOCK))

    def get(self, entities: list[str]) -> list[bytes]:
        """An unknown entity's row is empty."""
        return list(map(self.rows.get, entities, repeat(b"")))

    def put(self, entities: list[str], rows: list[bytes]) -> None:
        """An empty row removes its entity."""
        self.row_bytes += sum(map(len, rows)) - sum(map(len, self.get(entities)))
        if all(rows):
            self.rows.update(zip(entities, rows, strict=True))
            self._changes.update(zip(map(str.encode, entities), rows, strict=True))
            return
        for entity, row in zip(entities, rows, strict=True):
            if row:
                self.rows[entity] = self._changes[entity.encode()] = row
            elif self.rows.pop(entity, None):
                self._changes[entity.encode()] = None

    def put_clock(self, clock: bytes | None) -> None:
        if clock != self.clock:
            self.clock = self._changes[_CLOCK] = clock

    def take_changes(self) -> Changes:
        changes = self._changes
        self._changes = {}
        return changes
