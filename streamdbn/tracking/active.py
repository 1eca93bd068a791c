"""Moves entities between their stored rows and the cache.

An active entity has a cached belief for each open slice, so that a record in order costs one propagation. When the
cache is full, all are packed away, and each is unpacked again when it is next needed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, pairwise
from weakref import WeakValueDictionary

import numpy as np

from streamdbn import limits
from streamdbn.arrays import Ints
from streamdbn.errors import StateError, shown
from streamdbn.native.memory import reserved_zeros
from streamdbn.native.pinning import Pinned, Pinner
from streamdbn.tracking.cache import EntityCache
from streamdbn.tracking.cache_limit import CacheLimit
from streamdbn.tracking.lists import has_room, release_all, used_bytes, with_room
from streamdbn.tracking.state import NEVER
from streamdbn.tracking.stored import rows
from streamdbn.tracking.stored.columns import Column
from streamdbn.tracking.stored.sections import words_of
from streamdbn.tracking.stored.slices import SHORTEST_READING
from streamdbn.tracking.stored.store import EntityStore
from streamdbn.tracking.stored.table import NO_ENTRY
from streamdbn.tracking.stored.tail_bytes import with_room_for_tails, words_for
from streamdbn.tracking.timing import FOREVER

_PACKING_BYTES = 512 * 1024
_MOST_LIST_BYTES = 256 * limits.MIB
_MOST_UNMERGED = 64


@dataclass
class Tenant:
    """A store that uses the cache. It is forgotten as soon as nothing else refers to it."""

    number: int
    store: EntityStore
    rows: dict[str, int] = field(default_factory=dict)  # of its active entities
    newest: int = NEVER  # no entity that has been packed since `take_newest` has a later slice

    def take_newest(self) -> int:
        newest = self.newest
        self.newest = NEVER
        return newest


class ActiveEntities:
    """Owns the cache, which all the trackers of a process share. Knows whose each row is, and which have changed."""

    def __init__(self, cache: EntityCache, form: rows.RowFormat, row_bytes: int, notes_newest: bool) -> None:
        """Unless it `notes_newest`, which expiry needs, it leaves that field of its tenants alone."""
        self.cache = cache
        self.capacity = len(cache.entities)
        self.names: list[str] = []  # replaced whenever the cache is emptied
        self._limit = CacheLimit(self.capacity)
        self._tenants: WeakValueDictionary[int, Tenant] = WeakValueDictionary()
        self._tenant_numbers = count()
        self._owners = reserved_zeros(self.capacity, np.int64)  # the number of each row's tenant
        self._entries = reserved_zeros(self.capacity, np.int64)  # each row's entry in that tenant's store
        self._touched: list[Ints] = []
        self._places = reserved_zeros(self.capacity, np.int64)  # scratch
        self._notes_newest = notes_newest
        self._form = form
        self._words = words_of(cache)
        self._pinner = Pinner[rows.Packing]()
        self._row_bytes = row_bytes
        self._text = np.zeros(_PACKING_BYTES + row_bytes, np.uint8)

    def new_tenant(self, store: EntityStore) -> Tenant:
        tenant = Tenant(next(self._tenant_numbers), store)
        self._tenants[tenant.number] = tenant
        return tenant

    def has_room(self, entities: int) -> bool:
        """An empty cache takes as many as its capacity, whatever this says."""
        list_bytes = used_bytes(self.cache.spans) + used_bytes(self.cache.logs) + used_bytes(self.cache.tails)
        return len(self.names) + entities <= self._limit.rows and list_bytes <= _MOST_LIST_BYTES

    def make_room(self, spans: int, logged: int, tail_words: int) -> None:
        """For so many more items in the cache's lists."""
        self.cache = with_room_for_tails(self.cache, tail_words)
        if not has_room(self.cache.spans, spans):
            self.cache = self.cache._replace(spans=with_room(self.cache.spans, spans))
        if not has_room(self.cache.logs, logged):
            self.cache = self.cache._replace(logs=with_room(self.cache.logs, logged))

    def evict(self) -> None:
        self.pack()
        self._limit.note_eviction(self.names)
        for tenant in self._tenants.values():
            tenant.rows = {}
        self.names = []
        release_all(self.cache.spans)
        release_all(self.cache.logs)
        release_all(self.cache.tails)

    def bring_in(self, absent: Sequence[tuple[Tenant, list[str]]]) -> None:
        """Activates each tenant's entities, for which there must be room."""
        found = [tenant.store.get(entities) for tenant, entities in absent]
        names = [entity for _, entities in absent for entity in entities]
        first = len(self.names)
        self._unpack(first, names, Column.joined([stored for _, stored in found]))
        self.names += names
        for (tenant, entities), (entries, _) in zip(absent, found, strict=True):
            end = first + len(entities)
            self._owners[first:end] = tenant.number
            self._entries[first:end] = entries
            tenant.rows.update(zip(entities, range(first, end), strict=True))
            first = end

    def activate(self, entities: list[str], stored: list[bytes]) -> range:
        """Unpacks copies, which belong to no tenant and must not be touched. Returns their rows in the cache."""
        first = len(self.names)
        self._unpack(first, entities, Column.of(stored))
        self.names += entities
        return range(first, len(self.names))

    def touch(self, active: Ints) -> None:
        """Says that these rows may have changed."""
        self._touched.append(active)
        if len(self._touched) > _MOST_UNMERGED:
            self._touched = [self._changed_rows()]

    def pack(self) -> None:
        """Brings every tenant's store up to date."""
        if not self._touched:
            return
        changed = self._changed_rows()
        self._touched = []
        by_tenant = changed[self._owners[changed].argsort(kind="stable")]
        for active, packed in self._in_pieces(by_tenant, stores=True):
            self._store(active, packed)

    def copies(self, active: Ints) -> list[bytes]:
        """Their rows as they are now, for some other use than to store them."""
        return [row for _, packed in self._in_pieces(active, stores=False) for row in packed.rows.tolist()]

    def put_back(self, row: int, stored: bytes) -> None:
        """Undoes all that has happened to an active entity since `copies` gave this."""
        self._unpack(row, [self.names[row]], Column.of([stored]))
        self.cache.entities["changed"][row] = 1
        self.cache.entities["stored_tail"][row] = 0  # the copy is not what the store has

    def _packing(self) -> Pinned[rows.Packing]:
        return self._pinner.pin(rows.Packing(self._form, self.cache, self._words))

    def _unpack(self, first: int, entities: list[str], stored: Column) -> None:
        """An empty row makes a new entity."""
        slicing = self._form.slices.slicing
        readings = len(stored.text) // SHORTEST_READING
        spans = readings if slicing.most_spans else 0
        logged = readings if slicing.most_logged else 0
        self.make_room(spans // 2, logged, words_for(len(stored.text)) + len(entities))
        damaged = rows.unpack(self._packing(), first, stored)
        if damaged != rows.ALL_READ:
            raise StateError(
                f"The stored state of the entity {shown(entities[damaged])} is damaged, or comes from a later release. "
                "Use that release, or replay the input to rebuild the state."
            )

    def _changed_rows(self) -> Ints:
        touched = np.concatenate(self._touched)
        places = np.arange(len(touched))
        # Whichever of a row's places is written last stands for it: quicker than sorting out the repeats.
        self._places[touched] = places
        distinct: Ints = touched[self._places[touched] == places]
        return distinct.compress(self.cache.entities["changed"][distinct])

    def _in_pieces(self, active: Ints, stores: bool) -> Iterator[tuple[Ints, rows.Packed]]:
        """Each is small enough to stay in the CPU's cache, and lasts until the next is packed."""
        room = rows.Packed.with_room(len(active), self._text)
        while len(active):
            done = rows.pack(self._packing(), active, stores, self._row_bytes, room)
            yield active[:done], room.select(slice(done))
            active = active[done:]

    def _store(self, active: Ints, packed: rows.Packed) -> None:
        """Each tenant's rows must be together."""
        owners = self._owners[active]
        entries = self._entries[active]
        all_stay = packed.living.all() and NO_ENTRY not in entries
        boundaries = (owners[1:] != owners[:-1]).nonzero()[0] + 1
        newest = self._newest_slices(active) if self._notes_newest else []
        for first, end in pairwise([0, *boundaries.tolist(), len(owners)]):
            if tenant := self._tenants.get(owners.item(first)):
                if not all_stay:
                    own = slice(first, end)
                    self._come_and_go(tenant.store, active[own], packed.select(own), entries[own])
                tenant.store.rows.put(entries, packed.rows, packed.gaps, first, end)
                if newest:
                    tenant.newest = max(tenant.newest, *newest[first:end])

    def _newest_slices(self, active: Ints) -> list[int]:
        """FOREVER for an entity that has none, since the time of its reset may stand in."""
        lengths = self.cache.entities["length"][active]
        numbers = self.cache.slots["number"][self.cache.order[active, lengths - 1]]
        newest: list[int] = np.where(lengths > 0, numbers, FOREVER).tolist()
        return newest

    def _come_and_go(self, store: EntityStore, active: Ints, packed: rows.Packed, entries: Ints) -> None:
        """Gives each new entity an entry, and each deleted one an empty row."""
        new = np.flatnonzero(packed.living & (entries == NO_ENTRY))
        if len(new):
            entries[new] = store.admit(self._names_of(active[new]))
            self._entries[active[new]] = entries[new]
        gone = np.flatnonzero(~packed.living)
        if len(gone):
            for entity, trace in zip(self._names_of(active[gone]), packed.rows.select(gone).tolist(), strict=True):
                store.note_deletion(entity, trace)
            packed.rows.lengths[gone] = 0
            self._entries[active[gone]] = NO_ENTRY

    def _names_of(self, active: Ints) -> list[str]:
        return list(map(self.names.__getitem__, active.tolist()))
