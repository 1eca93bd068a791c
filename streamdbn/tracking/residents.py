"""Keeps one store's entities in step with the cache."""

from collections.abc import Callable, Iterator, Sequence
from itertools import compress, filterfalse

import numpy as np

from streamdbn.arrays import Ints
from streamdbn.tracking.active import ActiveEntities
from streamdbn.tracking.cache import EntityCache, exists
from streamdbn.tracking.stored.store import EntityStore

_MOST_UNMERGED = 64


class Residents:
    """Knows which of a store's entities are in the cache, and which may have changed since they were packed."""

    def __init__(self, active: ActiveEntities, store: EntityStore, most_at_once: int) -> None:
        self._active = active
        self._store = store
        self._most_at_once = most_at_once
        self._rows: dict[str, int] = {}
        self._touched: list[Ints] = []
        self._places = np.zeros(active.capacity, np.int64)  # scratch
        active.tenants.add(self)

    def __contains__(self, entity: str) -> bool:
        return entity in self._rows or entity in self._store.rows

    def in_parts(self, entities: Sequence[str]) -> Iterator[tuple[slice, Ints]]:
        """Activates as many at a time as there is room for. Gives each part, and its entities' rows in the cache."""
        start = 0
        while start < len(entities):
            rows = self._locate(entities[start : start + self._most_at_once])
            yield slice(start, start + len(rows)), rows
            start += len(rows)

    def read(self, entities: Sequence[str], reader: Callable[[EntityCache, Ints], Ints]) -> Ints:
        """What `reader` finds in the entities' rows."""
        parts = [reader(self._active.cache, rows) for _, rows in self.in_parts(entities)]
        return np.concatenate(parts) if parts else reader(self._active.cache, np.zeros(0, np.int64))

    def touch(self, rows: Ints) -> None:
        self._touched.append(rows)
        if len(self._touched) > _MOST_UNMERGED:
            self._touched = [self._changed_rows()]

    def pack(self) -> None:
        """Brings the store up to date."""
        if not self._touched:
            return
        rows = self._changed_rows()
        self._touched = []
        names = list(map(self._active.names.__getitem__, rows.tolist()))
        packed = list(self._active.pack(rows))
        living = exists(self._active.cache.entities[rows])
        if not np.all(living):
            for index in np.flatnonzero(np.logical_not(living)).tolist():
                self._store.remove(names[index], trace=packed[index])
            names = list(compress(names, np.ravel(living)))
            packed = list(compress(packed, np.ravel(living)))
        self._store.put(names, packed)

    def release(self) -> None:
        self.pack()
        self._rows = {}

    def _locate(self, entities: Sequence[str]) -> Ints:
        if not self._active.has_room(0):
            self._active.evict()
        try:
            return self._rows_of(entities)
        except KeyError:
            absent = list(filterfalse(self._rows.__contains__, dict.fromkeys(entities)))
        if not self._active.has_room(len(absent)):
            self._active.evict()
            absent = list(dict.fromkeys(entities))
            if len(absent) > self._active.capacity:
                entities = entities[: entities.index(absent[self._active.capacity])]
                del absent[self._active.capacity :]
        rows = self._active.activate(absent, self._store.get(absent))
        self._rows.update(zip(absent, rows, strict=True))
        return self._rows_of(entities)

    def _rows_of(self, entities: Sequence[str]) -> Ints:
        return np.fromiter(map(self._rows.__getitem__, entities), np.int64, len(entities))

    def _changed_rows(self) -> Ints:
        touched = np.concatenate(self._touched)
        places = np.arange(len(touched))
        # Whichever of a row's places is written last stands for it: quicker than sorting out the repeats.
        self._places[touched] = places
        rows: Ints = touched[self._places[touched] == places]
        return rows.compress(self._active.cache.entities["changed"][rows])
