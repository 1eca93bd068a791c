"""The fleet's most recent changes of alerts."""

import numpy as np

from streamdbn.arrays import Ints, Records
from streamdbn.tracking.work import ALERT_EVENT

MOST_CHANGES = 65_536


class Changes:
    def __init__(self) -> None:
        self._events = np.zeros(MOST_CHANGES, ALERT_EVENT)
        self._places = np.full(MOST_CHANGES, -1)
        self._count = 0

    def add(self, places: Ints, events: Records) -> None:
        places = places[-MOST_CHANGES:]
        events = events[-MOST_CHANGES:]
        slots = (self._count + np.arange(len(places))) % MOST_CHANGES
        self._events[slots] = events
        self._places[slots] = places
        self._count += len(places)

    def forget(self, places: Ints) -> None:
        used = self._places[: self._count]
        used[np.isin(used, places)] = -1

    def of(self, place: int) -> Records:
        """Oldest first, as the events of a first record."""
        slots = np.flatnonzero(self._places == place)
        events = self._events[slots[((slots - self._count) % MOST_CHANGES).argsort()]]
        events["record"] = 0
        return events
