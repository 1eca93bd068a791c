"""The fleet's most recent changes of alerts."""

import numpy as np

from streamdbn.arrays import Ints, Records
from streamdbn.tracking.state import NOTICE

MOST_CHANGES = 65_536


class Changes:
    def __init__(self) -> None:
        self._notices, self._places = np.zeros(MOST_CHANGES, NOTICE), np.full(MOST_CHANGES, -1)
        self._count = 0

    def add(self, places: Ints, notices: Records) -> None:
        places, notices = places[-MOST_CHANGES:], notices[-MOST_CHANGES:]
        slots = (self._count + np.arange(len(places))) % MOST_CHANGES
        self._notices[slots], self._places[slots] = notices, places
        self._count += len(places)

    def forget(self, places: Ints) -> None:
        used = self._places[: self._count]
        used[np.isin(used, places)] = -1

    def of(self, place: int) -> Records:
        """Oldest first, as the notices of a first record."""
        slots = np.flatnonzero(self._places == place)
        notices = self._notices[slots[((slots - self._count) % MOST_CHANGES).argsort()]]
        notices["record"] = 0
        return notices
