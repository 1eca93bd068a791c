"""Deletes the entities that have been idle for longer than `time.expire`.

Idleness is judged against the partition's own evidence, never the wall clock, so a worker that was down or is catching
up expires nobody. The partition's present is the median of the newest slices of the entities most lately heard from,
so no one wrong time, and no one wrong device, can move it.
"""

from itertools import islice

import numpy as np

from streamdbn.operator.tracker import Tracker

_WITNESSES, _FEWEST_WITNESSES = 15, 3
_SWEPT_AT_ONCE = 2048


class Expiry:
    def __init__(self, tracker: Tracker, slices: int) -> None:
        self._tracker, self._slices = tracker, slices
        self._witnesses: list[str] = []
        self._unswept: list[str] = []
        self._swept_at: float = -np.inf

    def sweep(self, changed: dict[str, bytes | None]) -> int:
        """Call with each commit's changes. Looks at a part of the table, and returns how many entities it forgot."""
        tracker = self._tracker
        lately = dict.fromkeys([*islice(reversed(changed), _WITNESSES), *self._witnesses])
        self._witnesses = [entity for entity in lately if entity in tracker.stored][:_WITNESSES]
        if len(self._witnesses) < _FEWEST_WITNESSES:
            return 0
        present = int(np.sort(tracker.newest_slices(self._witnesses))[(len(self._witnesses) - 1) // 2])
        if not self._unswept and present >= self._swept_at + self._slices / 8:
            self._unswept, self._swept_at = list(tracker.stored), present
        part = [entity for entity in self._unswept[-_SWEPT_AT_ONCE:] if entity in tracker.stored]
        del self._unswept[-_SWEPT_AT_ONCE:]
        idle = [
            entity
            for entity, newest in zip(part, tracker.newest_slices(part).tolist(), strict=True)
            if newest < present - self._slices
        ]
        tracker.forget(idle)
        return len(idle)
