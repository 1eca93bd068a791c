"""Finds stores' entities in the cache, and brings in those that are not there."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, filterfalse

import numpy as np

from streamdbn.arrays import Ints
from streamdbn.tracking.active import ActiveEntities
from streamdbn.tracking.cache import EntityCache
from streamdbn.tracking.stored.store import EntityStore


class Residents:
    """One store's way into the cache."""

    def __init__(self, active: ActiveEntities, store: EntityStore, most_at_once: int) -> None:
        self.active = active
        self.tenant = active.new_tenant(store)
        self._most_at_once = most_at_once

    def __contains__(self, entity: str) -> bool:
        return entity in self.tenant.rows or entity in self.tenant.store.rows

    def in_parts(self, entities: Sequence[str]) -> Iterator[tuple[slice, Ints]]:
        """Activates as many at a time as there is room for. Gives each part, and its entities' rows in the cache."""
        start = 0
        while start < len(entities):
            rows = self._locate(entities[start : start + self._most_at_once])
            yield slice(start, start + len(rows)), rows
            start += len(rows)

    def read(self, entities: Sequence[str], reader: Callable[[EntityCache, Ints], Ints]) -> Ints:
        """What `reader` finds in the entities' rows."""
        parts = [reader(self.active.cache, rows) for _, rows in self.in_parts(entities)]
        return np.concatenate(parts) if parts else reader(self.active.cache, np.zeros(0, np.int64))

    def touch(self, rows: Ints) -> None:
        self.active.touch(rows)

    def pack(self) -> None:
        """Brings the store up to date, and all that share its cache."""
        self.active.pack()

    def _locate(self, entities: Sequence[str]) -> Ints:
        """As many of the first as fit."""
        while (rows := locate_together([(self, entities)])) is None:
            one_too_many = list(dict.fromkeys(entities))[self.active.capacity]
            entities = entities[: entities.index(one_too_many)]
        return rows


Wanted = Sequence[tuple[Residents, Sequence[str]]]


def locate_together(wanted: Wanted) -> Ints | None:
    """The rows of several stores' entities, end to end, or None if the cache cannot hold them all at once.

    The stores must share one cache, and none may come twice.
    """
    active = wanted[0][0].active
    if not active.has_room(0):
        active.evict()
    try:
        return _rows_of(wanted)
    except KeyError:
        absent = _absent(wanted)
    if not active.has_room(sum(map(len, absent))):
        active.evict()
        absent = _absent(wanted)
        if sum(map(len, absent)) > active.capacity:
            return None
    active.bring_in([(residents.tenant, names) for (residents, _), names in zip(wanted, absent, strict=True) if names])
    return _rows_of(wanted)


def _absent(wanted: Wanted) -> list[list[str]]:
    return [list(filterfalse(each.tenant.rows.__contains__, dict.fromkeys(entities))) for each, entities in wanted]


def _rows_of(wanted: Wanted) -> Ints:
    rows = [map(residents.tenant.rows.__getitem__, entities) for residents, entities in wanted]
    return np.fromiter(chain(*rows), np.int64, sum(len(entities) for _, entities in wanted))
