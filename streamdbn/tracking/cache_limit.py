"""Decides how much of the cache is used. The system backs only that much with memory."""

from collections import deque
from itertools import chain

_PARTS = 4
_SAMPLED = 32  # one in so many of the evicted is remembered
_WORTHWHILE = 1 / 8  # the share of entities that must have come back


class CacheLimit:
    """A quarter of the rows, until entities come back so soon after an eviction that all the rows would have kept them.

    A fleet that is far larger than the cache gains nothing from more of it, and needs the memory for its stored rows.
    """

    def __init__(self, capacity: int) -> None:
        self.rows = max(capacity // _PARTS, 1)
        self._capacity = capacity
        self._evicted: deque[list[str]] = deque(maxlen=_PARTS - 1)

    def note_eviction(self, entities: list[str]) -> None:
        if self.rows == self._capacity:
            return
        came_back = _SAMPLED * len(set(chain(*self._evicted)).intersection(entities))
        if came_back >= _WORTHWHILE * self.rows:
            self.rows = self._capacity
        self._evicted.append(entities[::_SAMPLED])
