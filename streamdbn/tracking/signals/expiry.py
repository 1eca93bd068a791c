"""Deletes the entities that have been idle for longer than `time.expire`.

Idleness is judged against the partition's own evidence, never the wall clock, so a worker that was down or is catching
up expires nobody. The partition's present is the median of the newest slices of the entities most lately heard from,
so no one wrong time, and no one wrong device, can move it. An entity that has been heard from since the last sweep is
kept, however old its own times are.
"""

from itertools import compress, filterfalse, islice

import numpy as np

from streamdbn.durations import SECOND
from streamdbn.tracking.commands import Command
from streamdbn.tracking.state import Kind
from streamdbn.tracking.tracker import Tracker

_WITNESSES = 15
_FEWEST_WITNESSES = 3
_SWEPT_AT_ONCE = 2048
_LONGEST_INTERVAL = 3600 * SECOND


class Expiry:
    """Owns the progress of a sweep through one tracker's entities."""

    def __init__(self, tracker: Tracker, slices: int) -> None:
        self._tracker = tracker
        self._slices = slices
        self._interval = max(1, min(slices // 8, _LONGEST_INTERVAL // tracker.compiled.timing.slice))
        self._witnesses: list[str] = []
        self._unswept: list[str] = []
        self._heard: set[str] = set()  # since the last sweep began
        self._next_sweep: int | None = None

    def sweep(self, changed: list[str]) -> list[Command]:
        """Call with each commit's changes. Looks at a part of the table, and returns the commands that delete."""
        self._heard.update(changed)
        present = self._present(changed)
        if present is None:
            return []
        if self._next_sweep is None:
            self._wait_from(present)
        elif present >= self._next_sweep and not self._unswept:
            self._unswept = list(filterfalse(self._heard.__contains__, self._tracker.store.rows))
            self._wait_from(present)
        part = [entity for entity in self._unswept[-_SWEPT_AT_ONCE:] if entity not in self._heard]
        del self._unswept[-_SWEPT_AT_ONCE:]
        idle = self._tracker.reader.newest_slices(part) < present - self._slices
        timing = self._tracker.compiled.timing
        time = timing.offset + present * timing.slice
        return [Command(entity, kind, time) for entity in compress(part, idle) for kind in (Kind.FLUSH, Kind.EXPIRE)]

    def _wait_from(self, present: int) -> None:
        self._next_sweep = present + self._interval
        self._heard = set()

    def _present(self, changed: list[str]) -> int | None:
        lately = list(dict.fromkeys([*islice(reversed(changed), _WITNESSES), *self._witnesses]))
        gone = self._tracker.store.rows.absent(lately)
        self._witnesses = [entity for entity in lately if entity not in gone][:_WITNESSES]
        if len(self._witnesses) < _FEWEST_WITNESSES:
            return None
        slices = np.sort(self._tracker.reader.newest_slices(self._witnesses))
        return int(slices[(len(slices) - 1) // 2])
