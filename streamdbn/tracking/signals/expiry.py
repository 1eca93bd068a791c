"""Deletes the entities that have been idle for longer than `time.expire`.

Idleness is judged against the partition's own evidence, never the wall clock, so a worker that was down or is catching
up expires nobody. The partition's present is the median of the newest slices of the entities most lately heard from,
so no one wrong time, and no one wrong device, can move it. An entity that has been heard from since the last sweep is
kept, however old its own times are.
"""

from itertools import compress, islice

import numpy as np

from streamdbn.durations import SECOND
from streamdbn.tracking.signals.timers import Command
from streamdbn.tracking.state import DELETE, FLUSH
from streamdbn.tracking.tracker import Tracker

_WITNESSES, _FEWEST_WITNESSES = 15, 3
_SWEPT_AT_ONCE = 2048
_LONGEST_INTERVAL = 3600 * SECOND


class Expiry:
    def __init__(self, tracker: Tracker, slices: int) -> None:
        self._tracker, self._slices = tracker, slices
        self._interval = max(1, min(slices // 8, _LONGEST_INTERVAL // tracker.compiled.timing.slice))
        self._witnesses: list[str] = []
        self._unswept: list[str] = []
        self._heard: set[str] = set()  # since the last sweep began
        self._due: int | None = None

    def sweep(self, changed: list[str]) -> list[Command]:
        """Call with each commit's changes. Looks at a part of the table, and returns the commands that delete."""
        self._heard.update(changed)
        if (present := self._present(changed)) is None:
            return []
        if self._due is None or (present >= self._due and not self._unswept):
            self._unswept = [] if self._due is None else list(self._tracker.store.rows.keys() - self._heard)
            self._due, self._heard = present + self._interval, set()
        part = [entity for entity in self._unswept[-_SWEPT_AT_ONCE:] if entity not in self._heard]
        del self._unswept[-_SWEPT_AT_ONCE:]
        timing, idle = self._tracker.compiled.timing, self._tracker.newest_slices(part) < present - self._slices
        time = timing.offset + present * timing.slice
        return [Command(0, entity, kind, time) for entity in compress(part, idle) for kind in (FLUSH, DELETE)]

    def _present(self, changed: list[str]) -> int | None:
        lately = dict.fromkeys([*islice(reversed(changed), _WITNESSES), *self._witnesses])
        self._witnesses = [entity for entity in lately if entity in self._tracker.store.rows][:_WITNESSES]
        if len(self._witnesses) < _FEWEST_WITNESSES:
            return None
        return int(np.sort(self._tracker.newest_slices(self._witnesses))[(len(self._witnesses) - 1) // 2])
