"""Watches the operator, and keeps what a ranking and an entity's charts need.

Each known entity has a *place* in the columns here. Places are found through the cache's rows, so that a record
of an active entity costs no look-up of its name.
"""

from collections.abc import Collection, Iterable, Sequence
from itertools import compress, filterfalse, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdbn import limits
from streamdbn.arrays import Ints, Records
from streamdbn.fleet.changes import Changes
from streamdbn.fleet.layout import read_layout
from streamdbn.fleet.trails import BLANK, ENTRY, NO_POINT, new_trails, record, walk
from streamdbn.tracking.cache import exists
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.looks import Extent
from streamdbn.tracking.outcomes import Outcome
from streamdbn.tracking.state import NEVER, Kind
from streamdbn.tracking.tracker import Tracker
from streamdbn.tracking.work import POSTERIOR

SHARED_BYTES = 128 * limits.MIB
FOLLOWED_BYTES = 32 * limits.MIB

_REMOVES = np.isin(list(Kind), [Kind.DELETE, Kind.EXPIRE, Kind.START_AFRESH])  # by kind


class History:
    """Owns each known entity's latest numbers, its trail of recent slices, and the recent changes of alerts."""

    def __init__(self, compiled: CompiledModel, only: Collection[str] = (), budget: int = SHARED_BYTES) -> None:
        """If `only` names entities, the whole `budget` of bytes goes to their trails."""
        self.layout, self.sources = read_layout(compiled)
        self._compiled, self._only = compiled, frozenset(only)
        self.trails = new_trails(self.layout.drawn, *((0, budget) if only else (budget, FOLLOWED_BYTES)))
        self.changes = Changes()
        self.places: dict[Tracker, dict[str, int]] = {}
        self.size = 0  # no place from here on has been used
        self.names: NDArray[Any] = np.zeros(0, object)
        self.listed, self.entries = np.zeros(0, bool), np.zeros(0, ENTRY)
        self.latest = np.zeros((0, len(self.sources)), np.float32)
        self.firing = np.zeros((0, len(compiled.config.alerts)), bool)
        self._free: list[int] = []
        self._place_of_row, self._active_names = np.full(compiled.active.capacity, -1), compiled.active.names

    def warm_up(self) -> None:
        """Loads or compiles the machine code. It touches no state, so any thread may call it."""
        none, posts = np.zeros(0, np.int64), (np.zeros(0, POSTERIOR), np.zeros((0, 1)))
        record(self.trails, self.entries, self.latest, self.sources, none, np.zeros(0, np.int8), *posts, True)
        walk(self.trails, NO_POINT, 0, none)

    def observe(self, tracker: Tracker, outcome: Outcome) -> None:
        places, new = self._locate(tracker, outcome)
        self._record(places, outcome, trailing=True)
        deletes = np.flatnonzero(_REMOVES[outcome.kinds])
        if len(outcome.alert_events) or len(deletes):
            self._note_changes(places, outcome.alert_events, deletes)
        # Neither a delete nor a reset need publish anything, and a repeated reset does nothing at all.
        blank = new[self.entries["newest"][new] == NEVER]
        unsure = np.concatenate([blank, places[deletes], places[outcome.kinds == Kind.RESET]])
        if len(unsure):
            self.survey(tracker, self.names[np.unique(unsure)].tolist())

    def survey(self, tracker: Tracker, entities: Sequence[str]) -> None:
        """Takes these distinct entities' latest values from their state, and forgets those that have none."""
        for outcome in tracker.reader.look(entities, Extent.OPEN_SLICES):
            places, _ = self._locate(tracker, outcome)
            self.entries["newest"][places], self.latest[places] = NEVER, np.nan
            self._record(places, outcome, trailing=False)
            gone = np.flatnonzero(np.logical_not(exists(self._compiled.active.cache.entities[outcome.rows])))
            if len(gone):
                self._place_of_row[outcome.rows[gone]] = -1
                self._release(self.places[tracker].pop(outcome.entities[record]) for record in gone.tolist())

    def unknown(self, tracker: Tracker, entities: Iterable[str]) -> list[str]:
        return list(filterfalse(self.places.get(tracker, {}).__contains__, entities))

    def follow(self, place: int, outcome: Outcome) -> None:
        """Keeps the entity's trail apart from the fleet's, beginning with its open slices, which `outcome` has."""
        if not self.entries["followed"][place]:
            self.entries["followed"][place], self.entries["written"][place] = 1, NEVER
            self._record(np.array([place]), outcome, trailing=True)

    def keep_only(self, trackers: Collection[Tracker]) -> None:
        for tracker in self.places.keys() - trackers:
            self._release(self.places.pop(tracker).values())
            self._place_of_row[:] = -1

    def _record(self, places: Ints, outcome: Outcome, trailing: bool) -> None:
        posted = outcome.kinds, outcome.posteriors, outcome.results
        record(self.trails, self.entries, self.latest, self.sources, places, *posted, trailing)

    def _note_changes(self, places: Ints, events: Records, deletes: Ints) -> None:
        """`deletes` are the records that remove their entities."""
        events = events[events["alert"] < self.firing.shape[1]]
        own = places[events["record"]]
        self.firing[own, events["alert"]] = events["changes"] % 2  # of several for one alert, the last stands
        kept = self.entries["followed"][own] > 0 if self._only else np.ones(len(own), bool)
        if len(deletes):
            self.changes.forget(places[deletes])
            deleted_by = dict(zip(places[deletes].tolist(), deletes.tolist(), strict=True))
            kept &= events["record"] > np.array([deleted_by.get(place, -1) for place in own.tolist()])
        self.changes.add(own[kept], events[kept])

    def _locate(self, tracker: Tracker, outcome: Outcome) -> tuple[Ints, Ints]:
        """Each record's place, and the places that are new."""
        if self._active_names is not self._compiled.active.names:
            self._place_of_row[:], self._active_names = -1, self._compiled.active.names
        places, new = self._place_of_row[outcome.rows], np.zeros(0, np.int64)
        if (missing := places < 0).any():
            known, names = self.places.setdefault(tracker, {}), list(compress(outcome.entities, missing.tolist()))
            found = np.fromiter(map(known.get, names, repeat(-1)), np.int64, len(names))
            if strangers := list(compress(names, (found < 0).tolist())):
                new = self._admit(tracker, list(dict.fromkeys(strangers)))
                found[found < 0] = list(map(known.__getitem__, strangers))
            places[missing] = self._place_of_row[outcome.rows[missing]] = found
        return places, new

    def _admit(self, tracker: Tracker, names: list[str]) -> Ints:
        reused = min(len(names), len(self._free))
        numbers = [self._free.pop() for _ in range(reused)] + list(range(self.size, self.size + len(names) - reused))
        self._grow_to(self.size + len(names) - reused)
        self.places[tracker].update(zip(names, numbers, strict=True))
        places = np.array(numbers, np.int64)
        self.names[places], self.listed[places] = np.array(names, object), True
        self.entries[places], self.latest[places], self.firing[places] = (
            BLANK,
            np.nan,
            tracker.reader.firing(names)[:, : self.firing.shape[1]],
        )
        if self._only:
            self.entries["followed"][places] = list(map(self._only.__contains__, names))
        return places

    def _grow_to(self, size: int) -> None:
        if size > len(self.names):
            columns = self.names, self.listed, self.entries, self.latest, self.firing
            self.names, self.listed, self.entries, self.latest, self.firing = (_widened(c, 2 * size) for c in columns)
        self.size = size

    def _release(self, numbers: Iterable[int]) -> None:
        places = np.fromiter(numbers, np.int64)
        self.names[places], self.listed[places], self.firing[places] = "", False, False
        self.changes.forget(places)
        self._free += places.tolist()


def _widened(column: NDArray[Any], length: int) -> NDArray[Any]:
    wider = (
        np.full(length, "", object) if column.dtype == object else np.zeros((length, *column.shape[1:]), column.dtype)
    )
    wider[: len(column)] = column
    return wider
