"""Watches the operator, and keeps what a ranking needs. All of it can be read again from the stored state.

Each known entity has a *place* in the columns here. Places are found through the cache's rows, so that a record
of an active entity costs no look-up of its name.
"""

from collections.abc import Collection, Iterable, Sequence
from itertools import compress, filterfalse, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Floats, Ints, Records
from streamdbn.fleet.layout import read_layout
from streamdbn.native.jit import entry
from streamdbn.tracking.cache import exists
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.looks import Extent
from streamdbn.tracking.outcomes import Outcome
from streamdbn.tracking.signals.rules import value_of
from streamdbn.tracking.state import NEVER, Kind
from streamdbn.tracking.tracker import Tracker
from streamdbn.tracking.work import POSTERIOR

REMOVES = np.isin(np.arange(max(Kind) + 1), [Kind.DELETE, Kind.EXPIRE, Kind.START_AFRESH])  # by kind
_EMPTIES = REMOVES | (np.arange(len(REMOVES)) == Kind.RESET)
_NOWHERE = -1


@entry
def _keep_newest(
    newest: Ints, values: NDArray[np.float32], sources: Records, places: Ints, posteriors: Records, results: Floats
) -> None:
    """`places` are by record."""
    for index, posterior in enumerate(posteriors):
        if posterior.newest:
            place = places[posterior.record]
            newest[place] = posterior.number
            for measure, source in enumerate(sources):
                values[place, measure] = value_of(source.watched, source.column, results[index])


class Roster:
    """Owns each known entity's name, the measures of its newest slice, and which of its alerts are firing."""

    def __init__(self, compiled: CompiledModel) -> None:
        self.layout, self.sources = read_layout(compiled)
        self.places: dict[Tracker, dict[str, int]] = {}
        self.size = 0  # no place from here on has been used
        self.names: NDArray[Any] = np.zeros(0, object)
        self.listed = np.zeros(0, bool)
        self.newest = np.zeros(0, np.int64)  # the slice, or NEVER if it has had no reading since its reset
        self.values = np.zeros((0, len(self.sources)), np.float32)
        self.firing = np.zeros((0, len(compiled.config.alerts)), bool)
        self._active = compiled.active
        self._active_names = compiled.active.names
        self._place_of_row = np.full(compiled.active.capacity, _NOWHERE)
        self._free: list[int] = []

    def warm_up(self) -> None:
        """Loads or compiles the machine code. It touches no state, so any thread may call it."""
        no_places = np.zeros(0, np.int64)
        _keep_newest(self.newest, self.values, self.sources, no_places, np.zeros(0, POSTERIOR), np.zeros((0, 1)))

    def observe(self, trackers: Sequence[Tracker], outcome: Outcome) -> None:
        places, new = self._locate(trackers, outcome)
        self._keep(places, outcome)
        if len(outcome.alert_events):
            self._note_changes(places, outcome.alert_events)
        # Neither a delete nor a reset need publish anything, and a repeated reset does nothing at all.
        doubtful = _EMPTIES[outcome.kinds]
        if len(new):
            doubtful |= np.isin(places, new[self.newest[new] == NEVER])
        if doubtful.any():
            for owner in np.unique(outcome.owners[doubtful]).tolist():
                own = np.unique(places[doubtful & (outcome.owners == owner)])
                self.survey(trackers[owner], self.names[own].tolist())

    def survey(self, tracker: Tracker, entities: Sequence[str]) -> None:
        """Takes these distinct entities' values from their state, and forgets those that have none."""
        for outcome in tracker.reader.look(entities, Extent.OPEN_SLICES):
            places, _ = self._locate([tracker], outcome)
            self._blank(places)
            self._keep(places, outcome)
            gone = np.flatnonzero(np.logical_not(exists(self._active.cache.entities[outcome.rows])))
            if len(gone):
                self._place_of_row[outcome.rows[gone]] = _NOWHERE
                self._release(self.places[tracker].pop(outcome.entities[record]) for record in gone.tolist())

    def unknown(self, tracker: Tracker, entities: Iterable[str]) -> list[str]:
        return list(filterfalse(self.places.get(tracker, {}).__contains__, entities))

    def find(self, entities: Sequence[str]) -> Ints:
        """The places of those that are known."""
        return np.array([known[name] for known in self.places.values() for name in entities if name in known], np.int64)

    def keep_only(self, trackers: Collection[Tracker]) -> None:
        for tracker in self.places.keys() - trackers:
            self._release(self.places.pop(tracker).values())
            self._place_of_row[:] = _NOWHERE

    def _keep(self, places: Ints, outcome: Outcome) -> None:
        _keep_newest(self.newest, self.values, self.sources, places, outcome.posteriors, outcome.results)

    def _blank(self, places: Ints) -> None:
        self.newest[places] = NEVER
        self.values[places] = np.nan

    def _note_changes(self, places: Ints, events: Records) -> None:
        """Of several events for one alert, the last stands."""
        configured = events[events["alert"] < self.firing.shape[1]]
        self.firing[places[configured["record"]], configured["alert"]] = configured["changes"] % 2

    def _locate(self, trackers: Sequence[Tracker], outcome: Outcome) -> tuple[Ints, Ints]:
        """Each record's place, and the places that are new."""
        if self._active_names is not self._active.names:
            # The cache has been emptied, so its rows are other entities' now.
            self._place_of_row[:] = _NOWHERE
            self._active_names = self._active.names
        places = self._place_of_row[outcome.rows]
        new = np.zeros(0, np.int64)
        missing = places == _NOWHERE
        if missing.any():
            for owner in np.unique(outcome.owners[missing]).tolist():
                records = np.flatnonzero(missing & (outcome.owners == owner))
                names = list(map(outcome.entities.__getitem__, records.tolist()))
                places[records], admitted = self._find_or_admit(trackers[owner], names)
                new = np.append(new, admitted)
            self._place_of_row[outcome.rows[missing]] = places[missing]
        return places, new

    def _find_or_admit(self, tracker: Tracker, names: list[str]) -> tuple[Ints, Ints]:
        """Each name's place, and the places that are new."""
        known = self.places.setdefault(tracker, {})
        found = np.fromiter(map(known.get, names, repeat(_NOWHERE)), np.int64, len(names))
        new = np.zeros(0, np.int64)
        is_stranger = found == _NOWHERE
        if strangers := list(compress(names, is_stranger.tolist())):
            new = self._admit(tracker, list(dict.fromkeys(strangers)))
            found[is_stranger] = list(map(known.__getitem__, strangers))
        return found, new

    def _admit(self, tracker: Tracker, names: list[str]) -> Ints:
        numbers = [self._free.pop() for _ in range(min(len(names), len(self._free)))]
        size = self.size + len(names) - len(numbers)
        numbers += range(self.size, size)
        self._grow_to(size)
        self.places[tracker].update(zip(names, numbers, strict=True))
        places = np.array(numbers, np.int64)
        self.names[places] = np.array(names, object)
        self.listed[places] = True
        self.firing[places] = tracker.reader.firing(names)[:, : self.firing.shape[1]]
        self._blank(places)
        return places

    def _grow_to(self, size: int) -> None:
        if size > len(self.names):
            room = 2 * size
            self.names = np.append(self.names, np.full(room - len(self.names), "", object))
            self.listed = _lengthened(self.listed, room)
            self.newest = _lengthened(self.newest, room)
            self.values = _lengthened(self.values, room)
            self.firing = _lengthened(self.firing, room)
        self.size = size

    def _release(self, numbers: Iterable[int]) -> None:
        places = np.fromiter(numbers, np.int64)
        self.names[places] = ""
        self.listed[places] = False
        self.firing[places] = False
        self._free += places.tolist()


def _lengthened(column: NDArray[Any], length: int) -> NDArray[Any]:
    """The system backs the rest with memory only when it is first used."""
    longer = np.zeros((length, *column.shape[1:]), column.dtype)
    longer[: len(column)] = column
    return longer
