"""Moves entities between their stored rows and the cache.

An active entity has a cached belief for each open slice, so that a record in order costs one propagation. When the
cache is full, all are packed away, and each is unpacked again when it is next needed.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Protocol
from weakref import WeakSet

import numpy as np

from streamdbn import limits
from streamdbn.arrays import Ints
from streamdbn.errors import StateError, shown
from streamdbn.tracking.cache import EntityCache
from streamdbn.tracking.lists import release_all, used_bytes, with_room
from streamdbn.tracking.stored import rows
from streamdbn.tracking.stored.sections import words_of
from streamdbn.tracking.stored.slices import SHORTEST_READING
from streamdbn.tracking.stored.tail_bytes import with_room_for_tails, words_for

_PACKING_BYTES = 256 * 1024
_MOST_LIST_BYTES = 256 * limits.MIB


class Tenant(Protocol):
    def release(self) -> None:
        """Packs whatever has changed, and forgets which rows were active."""


class ActiveEntities:
    """Owns the cache, which all the trackers of a process share, and knows whose name each of its rows has."""

    def __init__(self, cache: EntityCache, form: rows.RowFormat, row_bytes: int) -> None:
        self.cache = cache
        self.capacity = len(cache.entities)
        self.names: list[str] = []  # replaced whenever the cache is emptied
        self.tenants: WeakSet[Tenant] = WeakSet()
        self._form = form
        self._words = words_of(cache)
        self._row_bytes = row_bytes
        self._packed = np.zeros(_PACKING_BYTES + row_bytes, np.uint8)

    def has_room(self, entities: int) -> bool:
        list_bytes = used_bytes(self.cache.spans) + used_bytes(self.cache.logs) + used_bytes(self.cache.tails)
        return len(self.names) + entities <= self.capacity and list_bytes <= _MOST_LIST_BYTES

    def make_room(self, spans: int, logged: int, tail_words: int) -> None:
        """For so many more items in the cache's lists."""
        self.cache = with_room_for_tails(self.cache, tail_words)
        self.cache = self.cache._replace(
            spans=with_room(self.cache.spans, spans), logs=with_room(self.cache.logs, logged)
        )

    def evict(self) -> None:
        for tenant in self.tenants:
            tenant.release()
        self.names = []
        release_all(self.cache.spans)
        release_all(self.cache.logs)
        release_all(self.cache.tails)

    def activate(self, entities: list[str], stored: list[bytes]) -> range:
        """Unpacks the entities' stored rows, which are empty for new ones, and returns their rows in the cache."""
        first = len(self.names)
        self._unpack(first, entities, stored)
        self.names += entities
        return range(first, len(self.names))

    def copies(self, active: Ints) -> list[bytes]:
        """Their rows as they are now, for some other use than to store them."""
        changed = self.cache.entities["changed"][active]
        stored = list(self.pack(active))
        self.cache.entities["changed"][active] = changed
        return stored

    def put_back(self, row: int, stored: bytes) -> None:
        """Undoes all that has happened to an active entity since `copies` gave this."""
        self._unpack(row, [self.names[row]], [stored])
        self.cache.entities["changed"][row] = 1

    def _unpack(self, first: int, entities: list[str], stored: list[bytes]) -> None:
        data = np.frombuffer(b"".join(stored), np.uint8)
        slicing = self._form.slices.slicing
        readings = len(data) // SHORTEST_READING
        spans = readings if slicing.most_spans else 0
        logged = readings if slicing.most_logged else 0
        self.make_room(spans // 2, logged, words_for(len(data)) + len(stored))
        damaged = rows.unpack(self._form, self.cache, self._words, first, data, np.cumsum([0, *map(len, stored)]))
        if damaged != rows.ALL_READ:
            raise StateError(
                f"The stored state of the entity {shown(entities[damaged])} is damaged, or comes from a later release. "
                "Use that release, or replay the input to rebuild the state."
            )

    def pack(self, active: Ints) -> Iterator[bytes]:
        ends = np.zeros(len(active) + 1, np.int64)
        while len(active):
            count = rows.pack(self._form, self.cache, self._words, active, self._packed, self._row_bytes, ends)
            data = self._packed[: ends[count]].tobytes()
            yield from [data[start:end] for start, end in pairwise(ends[: count + 1].tolist())]
            active = active[count:]
