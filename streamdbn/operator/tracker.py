"""The state of one set of entities, such as those of one partition."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import filterfalse, repeat
from typing import NamedTuple

import numpy as np

from streamdbn.inference.repeats import weigh_into
from streamdbn.inference.tape import Ints
from streamdbn.model.network import Floats
from streamdbn.operator import state
from streamdbn.operator.core import Core
from streamdbn.operator.refusals import Refusal, explain
from streamdbn.operator.state import Batch, Records
from streamdbn.operator.waves import track

_COUNTED = {
    "overwritten": state.OVERWRITTEN,
    "repeated_resets": state.REPEATED_RESETS,
    "propagations": state.PROPAGATIONS,
}


class Outcome(NamedTuple):
    """In the order of the records. `record` counts within the part."""

    posts: Records
    results: Floats  # [posts, result width]
    refusals: list[Refusal]


class Newest(NamedTuple):
    outcome: Outcome
    age: int
    prior: Floats
    evidence: Floats


class Tracker:
    def __init__(self, core: Core) -> None:
        self.core = core
        self.stored: dict[str, bytes] = {}  # up to date after `take_changes`
        self.stored_bytes = 0
        self._active: dict[str, int] = {}
        self._touched: list[Ints] = []
        self._changes: dict[str, bytes | None] = {}
        core.tenants.add(self)

    def restore(self, stored: dict[str, bytes]) -> None:
        """Before any record is applied."""
        self.stored, self.stored_bytes = stored, sum(map(len, stored.values()))

    def apply(self, entities: Sequence[str], batch: Batch, counts: Counter[str]) -> Iterator[tuple[int, int, Outcome]]:
        """Takes the records in order, a part at a time. Yields each part's first record, its length and its outcome."""
        core, work = self.core, self.core.work
        start = 0
        while start < len(entities):
            rows = self.locate(entities[start : start + core.most_records])
            part = batch.select(slice(start, start + len(rows)))
            work.counters[:] = 0
            published = core.published[
                : track(core.machine, core.fleet, part, rows, work, core.scratch, core.published)
            ]
            counts.update({name: int(work.counters[counter]) for name, counter in _COUNTED.items()})
            self._note_touched(rows)
            refusals = self._refusals(entities, start)
            yield start, len(rows), Outcome(work.posts.take(published), work.results.take(published, axis=0), refusals)
            start += len(rows)

    def look(self, entity: str) -> Newest | None:
        """The entity's newest slice, or None if it has none that is open. Changes no state."""
        if entity not in self._active and entity not in self.stored:
            return None
        core, zero = self.core, np.zeros(1, np.int64)
        ((_, _, outcome),) = self.apply(
            [entity], Batch(zero, np.zeros((1, 1)), np.array([state.LOOK], np.int8), zero), Counter()
        )
        if not len(outcome.posts):
            return None
        fleet, row = core.fleet, self._active[entity]
        *earlier, newest = fleet.order[row, : fleet.entities[row]["length"]]
        age = int(fleet.slots[newest]["age"])
        adjacent = age and fleet.slots[earlier[-1]]["age"] == age - 1
        prior = fleet.beliefs[earlier[-1] if adjacent else state.FIRST_SCRATCH].copy()
        return Newest(outcome, age, prior, self._full_evidence(newest, age))

    def _full_evidence(self, slot: int, age: int) -> Floats:
        """The slot's evidence row with every regime's state, then the tables of its repeats."""
        fleet, machine, layout = self.core.fleet, self.core.machine, self.core.layout
        tables = np.zeros(layout.features - layout.repeats)
        if len(tables):
            weigh_into(machine.weigher, fleet.logs[slot, : fleet.logged[slot]], age, tables)
        evidence = np.concatenate([fleet.evidence[slot], tables])
        evidence[machine.calendar.columns] = fleet.beliefs[slot, 2 * layout.belief_cells : layout.memories]
        return evidence

    def newest_slices(self, entities: Sequence[str]) -> Ints:
        """For each entity, its newest slice with evidence, or else that of its reset."""
        fleet, timing, numbers = self.core.fleet, self.core.timing, [np.zeros(0, np.int64)]
        while len(entities):
            rows = self.locate(entities)
            lengths, resets = fleet.entities["length"][rows], fleet.entities["reset_at"][rows]
            newest = fleet.slots["number"][fleet.order[rows, lengths - 1]]
            numbers.append(np.where(lengths > 0, newest, (resets - timing.offset) // timing.slice))
            entities = entities[len(rows) :]
        return np.concatenate(numbers)

    def forget(self, entities: Sequence[str]) -> None:
        self._pack_changed()
        for entity in entities:
            self._active.pop(entity, None)
            self.stored_bytes -= len(self.stored.pop(entity))
            self._changes[entity] = None

    def take_changes(self) -> dict[str, bytes | None]:
        """The rows that have changed since the last call. That of a forgotten entity is None."""
        self._pack_changed()
        changes, self._changes = self._changes, {}
        return changes

    def release(self) -> None:
        self._pack_changed()
        self._active = {}

    def locate(self, entities: Sequence[str]) -> Ints:
        """The active rows of the entities, or of as many of the first as there is room for."""
        try:
            return np.fromiter(map(self._active.__getitem__, entities), np.int64, len(entities))
        except KeyError:
            absent = list(filterfalse(self._active.__contains__, dict.fromkeys(entities)))
        if len(self.core.names) + len(absent) > self.core.capacity:
            self.core.evict()
            absent = list(dict.fromkeys(entities))
            if len(absent) > self.core.capacity:
                entities, absent = entities[: entities.index(absent[self.core.capacity])], absent[: self.core.capacity]
        rows = self.core.activate(absent, list(map(self.stored.get, absent, repeat(b""))))
        self._active.update(zip(absent, rows, strict=True))
        return self.locate(entities)

    def _note_touched(self, rows: Ints) -> None:
        self._touched.append(rows)
        if len(self._touched) > 64:
            self._touched = [self._dirty_rows()]

    def _dirty_rows(self) -> Ints:
        touched = np.concatenate(self._touched)
        entities, positions = self.core.fleet.entities, np.arange(len(touched))
        # Whichever of a row's positions is written last stands for it: quicker than sorting out the repeats.
        entities["waiting"][touched] = positions
        rows: Ints = touched[entities["waiting"][touched] == positions]
        return rows.compress(entities["dirty"][rows])

    def _pack_changed(self) -> None:
        if self._touched:
            rows, self._touched = self._dirty_rows(), []
            packed = dict(zip(map(self.core.names.__getitem__, rows.tolist()), self.core.pack(rows), strict=True))
            self.stored_bytes += sum(map(len, packed.values())) - sum(
                map(len, map(self.stored.get, packed, repeat(b"")))
            )
            self.stored.update(packed)
            self._changes.update(packed)

    def _refusals(self, entities: Sequence[str], start: int) -> list[Refusal]:
        core, events = self.core, self.core.work.events[: self.core.work.counters[state.EVENTS]]
        refusals = [
            explain(core.timing, core.columns, entities[start + event[0]], event, notes, bool(core.template.repeated))
            for event, notes in zip(events.tolist(), core.work.notes, strict=False)
        ]
        return sorted(refusals, key=lambda refusal: refusal.record)
