"""Deletes the entities that have been idle for longer than `time.expire`.

Idleness is judged against the partition's own evidence, never the wall clock, so a worker that was down or is catching
up expires nobody. The partition's present is the median of the newest slices of the entities most lately heard from,
so no one wrong time, and no one wrong device, can move it. An entity that has been heard from since the last sweep is
kept, however old its own times are.
"""

from itertools import compress

import numpy as np

from streamdbn.arrays import Ints
from streamdbn.durations import SECOND
from streamdbn.tracking.commands import Command
from streamdbn.tracking.state import Kind
from streamdbn.tracking.tracker import Tracker

_WITNESSES = 15
_FEWEST_WITNESSES = 3
_SWEPT_AT_ONCE = 2048
_LONGEST_INTERVAL = 3600 * SECOND


class Expiry:
    """Owns the progress of a sweep through one tracker's entities, which it knows by their entries in the store."""

    def __init__(self, tracker: Tracker, slices: int) -> None:
        self._tracker = tracker
        self._rows = tracker.store.rows
        self._slices = slices
        self._interval = max(1, min(slices // 8, _LONGEST_INTERVAL // tracker.compiled.timing.slice))
        self._lately: list[int] = []  # the latest first, with some to spare in case any are deleted
        self._unswept: Ints = np.zeros(0, np.int64)
        self._heard = np.zeros(0, bool)  # by entry: since the last sweep began
        self._next_sweep: int | None = None

    def sweep(self) -> list[Command]:
        """Call at each commit, with the store up to date. Looks at a part, and returns the commands that delete."""
        self._note_changes()
        newest = self._tracker.residents.tenant.take_newest()
        if self._next_sweep is not None and newest < self._next_sweep and not len(self._unswept):
            return []  # the present cannot have reached it, which saves finding it at nearly every commit
        present = self._present()
        if present is None:
            return []
        if self._next_sweep is None:
            self._wait_from(present)
        elif present >= self._next_sweep and not len(self._unswept):
            self._unswept = self._unheard(self._rows.in_use())
            self._wait_from(present)
        part = self._rows.names(self._rows.living(self._unheard(self._unswept[-_SWEPT_AT_ONCE:])))
        self._unswept = self._unswept[:-_SWEPT_AT_ONCE]
        idle = self._tracker.reader.newest_slices(part) < present - self._slices
        timing = self._tracker.compiled.timing
        time = timing.offset + present * timing.slice
        return [Command(entity, kind, time) for entity in compress(part, idle) for kind in (Kind.FLUSH, Kind.EXPIRE)]

    def _note_changes(self) -> None:
        changed = self._rows.changed
        if len(self._heard) < self._rows.capacity:
            self._heard = np.append(self._heard, np.zeros(self._rows.capacity - len(self._heard), bool))
        self._heard[changed] = True
        latest = changed[: -_WITNESSES - 1 : -1].tolist()
        self._lately = list(dict.fromkeys(latest + self._lately))[: 2 * _WITNESSES]

    def _unheard(self, entries: Ints) -> Ints:
        return entries.compress(~self._heard[entries])

    def _wait_from(self, present: int) -> None:
        self._next_sweep = present + self._interval
        self._heard.fill(False)

    def _present(self) -> int | None:
        witnesses = self._rows.living(np.array(self._lately, np.int64))[:_WITNESSES]
        if len(witnesses) < _FEWEST_WITNESSES:
            return None
        slices = np.sort(self._tracker.reader.newest_slices(self._rows.names(witnesses)))
        return int(slices[(len(slices) - 1) // 2])
