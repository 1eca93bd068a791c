"""Decides what becomes of records for slices that are no longer recent, and when an entity is revised.

A revision costs as much for one late record as for many, so late records *wait* and share one. All that decides when is
in the entity's own records, but for the timer that serves an entity which has gone quiet.

- A revision adds to a *debt* the slices that it went over. Each later record pays off a few.
- A late record that finds little debt and none waiting is merged at once. Any other waits.
- Those waiting are merged before a recent record that finds little debt, and as soon as they fill the gap in which
  their upload began, are as many as `time.reorder`, or include a reset.
"""

from collections import Counter, defaultdict, deque
from functools import cached_property
from itertools import islice

import numpy as np

from streamdbn.arrays import Ints, Record
from streamdbn.tracking.commands import Command
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.journal.late_records import LateRecord, encode_late
from streamdbn.tracking.journal.pages import Stretch, read_all
from streamdbn.tracking.journal.reviser import Request, Reviser
from streamdbn.tracking.journal.stalls import DEBT_LIMIT
from streamdbn.tracking.runner import Part, Runner
from streamdbn.tracking.state import NEVER, Kind
from streamdbn.tracking.stored.store import EntityStore
from streamdbn.tracking.timing import slice_of
from streamdbn.tracking.work import Stall

_TRIED_AT_ONCE = 128  # of an entity's records, any of which may stall again
_OVERDUE_SLICES = 250_000  # the most that the timer's revisions may go over in one turn

Line = deque[int]  # an entity's records that are still to be applied


class Revisions:
    """Owns the timers of the entities that have late records waiting."""

    def __init__(self, compiled: CompiledModel, store: EntityStore) -> None:
        self._compiled = compiled
        self._store = store
        self._idle = 0  # microseconds in which every record that came had been taken
        self._late_at = dict.fromkeys(store.waiting, 0)  # by that clock, oldest first

    def finish(self, runner: Runner, part: Part, stalls: Ints, counts: Counter[str]) -> Reviser:
        """Applies, in rounds, this store's records that have stalled in a run. `stalls` must show no others."""
        reviser = Reviser(runner, self._store, counts)
        lines: dict[int, Line] = defaultdict(deque)
        for record in np.flatnonzero(stalls).tolist():
            lines[int(part.rows[record])].append(record)
        while lines:
            self._clear_stalls(reviser, part, lines, stalls)
            records = np.array([record for line in lines.values() for record in islice(line, _TRIED_AT_ONCE)], np.int64)
            if len(records):
                again = reviser.apply(part.select(records), records)
                stalls[records] = Stall.NOT_STALLED if again.stalls is None else again.stalls
            for record in records[stalls[records] == Stall.NOT_STALLED].tolist():
                lines[int(part.rows[record])].popleft()
            lines = {row: line for row, line in lines.items() if line}
        return reviser

    def overdue(self, elapsed: int) -> list[Command]:
        """After so many microseconds in which every record that came has been taken."""
        self._idle += elapsed
        quiet_since = self._idle - self._compiled.config.publish.wait
        most = max(1, _OVERDUE_SLICES // self._compiled.timing.reorder)
        oldest = islice(self._late_at.items(), most)
        return [Command(entity, Kind.FLUSH) for entity, time in oldest if time <= quiet_since]

    def _clear_stalls(self, reviser: Reviser, part: Part, lines: dict[int, Line], stalls: Ints) -> None:
        """Afterwards the first record of each line can be applied, or at least gets further."""
        deferred: list[int] = []
        requests = []
        for row, line in lines.items():
            request = None
            if stalls[line[0]] == Stall.REVISION_DUE:
                request = Request(part.entities[line[0]], row, line[0], is_late=False)
            elif stalls[line[0]] == Stall.NEEDS_JOURNAL:
                request = self._admit(part, row, line, deferred)
            if request:
                requests.append(request)
        if deferred:
            records = np.array(deferred)
            waiting = part.select(records)
            waiting.batch.kinds[:] = Kind.DEFER
            reviser.apply(waiting, records)
        if requests:
            reviser.revise(requests)
        for request in requests:
            del self._late_at[request.entity]

    def _admit(self, part: Part, row: int, line: Line, deferred: list[int]) -> Request | None:
        """Moves the late records at the head of the line to `deferred`, until one calls for a revision."""
        compiled = self._compiled
        name = part.entities[line[0]]
        entity = compiled.active.cache.entities[row]
        reach = _Reach(compiled, self._store, name, row)
        first = line[0]
        number = slice_of(compiled.timing, int(part.batch.times[first]))
        if not reach.is_open(number, int(entity["waiting"])):
            if reach.is_open(number, waiting=0):
                # It depends on whether those waiting open new slices.
                return Request(name, row, first, is_late=False)
            entity["boundary"] = reach.boundary(waiting=0)
            return None
        request = None
        records: list[bytes] = []
        while request is None and line and (not records or self._can_follow(part, line[0], entity, reach)):
            record = line.popleft()
            deferred.append(record)
            records.append(encode_late(LateRecord.of(compiled.columns, part.batch, record)))
            at_once = entity["debt"] < DEBT_LIMIT and not entity["waiting"]
            if self._add_waiting(part, record, entity) or at_once:
                request = Request(name, row, record, is_late=True, begins_upload=at_once)
        self._store.add_waiting(name, records)
        self._late_at.pop(name, None)
        self._late_at[name] = self._idle
        return request

    def _can_follow(self, part: Part, record: int, entity: Record, reach: "_Reach") -> bool:
        """Whether it is a plain late record too. Any other goes to the tracking, to be applied or to stall."""
        time = int(part.batch.times[record])
        number = slice_of(self._compiled.timing, time)
        meets_reset = time < entity["reset_at"] or NEVER != entity["pending_reset"] <= time
        if part.batch.kinds[record] != Kind.READINGS or meets_reset or number > reach.before_recent:
            return False
        return reach.is_open(number, int(entity["waiting"]))

    def _add_waiting(self, part: Part, record: int, entity: Record) -> bool:
        """Says whether the entity must now be revised."""
        timing = self._compiled.timing
        number = slice_of(timing, int(part.batch.times[record]))
        entity["waiting"] += 1
        fills_gap = False
        if entity["missing"] and number != entity["last_late"]:
            entity["missing"] -= 1
            entity["last_late"] = number
            fills_gap = not entity["missing"]
        return bool(fills_gap or entity["waiting"] >= timing.reorder or part.batch.kinds[record] == Kind.RESET)


class _Reach:
    """Tells which of an entity's slices are open. It reads the journal only if it must."""

    def __init__(self, compiled: CompiledModel, store: EntityStore, name: str, row: int) -> None:
        self._compiled = compiled
        self._store = store
        self._name = name
        self._row = row
        cache = compiled.active.cache
        entity = cache.entities[row]
        numbers = cache.slots["number"][cache.order[row, : entity["length"]]].tolist()
        self.before_recent = numbers[entity["retired"] - 1]
        self._newest = numbers[-1]
        self._covers_reorder = not entity["first_page"] or entity["paged"] >= compiled.timing.reorder

    def is_open(self, number: int, waiting: int) -> bool:
        """Whether it is, even if each of so many waiting records opens a later slice."""
        if self._covers_reorder and self._newest - number + waiting < self._compiled.timing.reorder:
            return True
        return number > self.boundary(waiting)

    def boundary(self, waiting: int) -> int:
        """The newest slice that would then be closed."""
        numbers = self._stretch.numbers
        closed = len(numbers) + waiting - self._compiled.timing.reorder
        return int(numbers[closed - 1]) if closed > 0 else self._stretch.page.number

    @cached_property
    def _stretch(self) -> Stretch:
        (stored,) = self._compiled.active.copies(np.array([self._row]))
        return read_all(self._store.pages, self._name, stored)
