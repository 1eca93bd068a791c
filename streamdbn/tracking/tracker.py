"""The state of one set of entities, such as those of one partition."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import compress, filterfalse
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Floats, Ints, Records
from streamdbn.tape.repeats import fill_repeats_into
from streamdbn.tracking import state
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.signals.judging import CHANGES, KEPT
from streamdbn.tracking.signals.timers import Command, Timers, with_commands
from streamdbn.tracking.state import Batch
from streamdbn.tracking.stored.store import Changes, EntityStore
from streamdbn.tracking.waves import track
from streamdbn.tracking.window.explanations import Refusal, explain

_COUNTED = {
    "overwritten": state.OVERWRITTEN,
    "repeated_resets": state.REPEATED_RESETS,
    "propagations": state.PROPAGATIONS,
}


class Outcome(NamedTuple):
    """What came of a part of a batch, in the order of its records. Every `record` counts within the part."""

    entities: Sequence[str]  # [records]
    origins: Ints  # [records]: the index in the batch, or -1 for a command
    posts: Records  # those that are held back too
    results: Floats  # [posts, the sheet's columns]
    refusals: list[Refusal]
    notices: Records
    kinds: NDArray[np.int8]  # [records]
    rows: Ints  # [records]: the entity's active row, which is its own for as long as `compiled.names` is the same list


class Newest(NamedTuple):
    outcome: Outcome
    age: int
    prior: Floats
    evidence: Floats


class Tracker:
    def __init__(self, compiled: CompiledModel, store: EntityStore | None = None, live: bool = False) -> None:
        self.compiled, self.timers = compiled, Timers(compiled.config, live)
        self.store = store or EntityStore()  # up to date after `take_changes`
        self._active: dict[str, int] = {}
        self._touched: list[Ints] = []
        compiled.tenants.add(self)
        if self.timers.needed:
            fleet, entities = self.compiled.fleet, list(self.store.rows)
            heard, due = self.read(
                entities, lambda rows: np.c_[fleet.watch[rows, state.HEARD], fleet.entities["due"][rows]]
            ).T
            self.timers.restore(self.store.clock, entities, heard, compress(entities, due))

    def apply(self, entities: Sequence[str], batch: Batch, counts: Counter[str], now: int) -> Iterator[Outcome]:
        """Takes the records in order, a part at a time."""
        commands, heard = self.timers.take(entities, batch, now) if self.timers.needed else ([], None)
        return self._run(entities, batch, commands, counts, heard)

    def obey(self, commands: list[Command], counts: Counter[str] | None = None) -> Iterator[Outcome]:
        none = np.zeros(0, np.int64)
        batch = Batch(none, np.zeros((0, 1)), np.zeros(0, np.int8), none)
        return self._run([], batch, commands, Counter() if counts is None else counts)

    def _run(
        self,
        entities: Sequence[str],
        batch: Batch,
        commands: list[Command],
        counts: Counter[str],
        heard: Ints | None = None,
    ) -> Iterator[Outcome]:
        compiled, work, start, origins = self.compiled, self.compiled.work, 0, np.arange(len(entities))
        if commands:
            entities, batch, origins = with_commands(entities, batch, commands)
        while start < len(entities):
            rows = self.locate(entities[start : start + compiled.most_records])
            own = slice(start, start + len(rows))
            part, work.counters[:] = batch.select(own), 0
            machine = compiled.machine_for(rows, part)
            posted = compiled.published[
                : track(
                    machine, compiled.fleet, part, rows, work, compiled.trials, compiled.scratch, compiled.published
                )
            ]
            counts.update({name: int(work.counters[counter]) for name, counter in _COUNTED.items()})
            if heard is not None:
                senders = rows[sent := origins[own] >= 0]
                compiled.fleet.watch[senders, state.HEARD], compiled.fleet.entities["dirty"][senders] = (
                    heard[origins[own][sent]],
                    1,
                )
            self._note_touched(rows)
            notices, names = work.notices[: work.counters[state.NOTICES]], entities[own]
            posts, results = work.posts.take(posted), work.results.take(posted, axis=0)
            yield Outcome(
                names,
                origins[own],
                posts,
                results,
                self._refusals(names),
                notices[notices["record"].argsort(kind="stable")],
                part.kinds,
                rows,
            )
            start += len(rows)

    def look(self, entity: str) -> Newest | None:
        """The entity's newest slice, or None if it has none that is open. Changes no state."""
        if entity not in self._active and entity not in self.store.rows:
            return None
        compiled, (outcome,) = self.compiled, self.obey([Command(0, entity, state.LOOK)])
        if not len(outcome.posts):
            return None
        fleet, row = compiled.fleet, self._active[entity]
        *earlier, newest = fleet.order[row, : fleet.entities[row]["length"]]
        age = int(fleet.slots[newest]["age"])
        adjacent = age and fleet.slots[earlier[-1]]["age"] == age - 1
        prior = fleet.beliefs[earlier[-1] if adjacent else state.FIRST_SCRATCH].copy()
        return Newest(outcome, age, prior, self._full_evidence(newest, age))

    def _full_evidence(self, slot: int, age: int) -> Floats:
        """The slot's evidence row with every regime's state, then the tables of its repeats."""
        fleet, machine, layout = self.compiled.fleet, self.compiled.machine, self.compiled.layout
        tables = np.zeros(layout.features - layout.repeats)
        if len(tables):
            fill_repeats_into(machine.repeats, fleet.logs[slot, : fleet.logged[slot]], age, tables)
        evidence = np.concatenate([fleet.evidence[slot], tables])
        evidence[machine.calendar.columns] = fleet.beliefs[
            slot, layout.belief.regimes.start : layout.belief.features.start
        ]
        return evidence

    def read(self, entities: Sequence[str], reader: Callable[[Ints], Ints]) -> Ints:
        """What `reader` finds in the entities' active rows."""
        parts, start = [reader(np.zeros(0, np.int64))], 0
        while start < len(entities):
            parts.append(reader(self.locate(entities[start : start + self.compiled.most_records])))
            start += len(parts[-1])
        return np.concatenate(parts)

    def newest_slices(self, entities: Sequence[str]) -> Ints:
        """For each entity, its newest slice with evidence, or else that of its reset."""
        fleet, timing = self.compiled.fleet, self.compiled.timing

        def newest(rows: Ints) -> Ints:
            lengths, resets = fleet.entities["length"][rows], fleet.entities["reset_at"][rows]
            numbers = fleet.slots["number"][fleet.order[rows, lengths - 1]]
            found: Ints = np.where(lengths > 0, numbers, (resets - timing.offset) // timing.slice)
            return found

        return self.read(entities, newest)

    def firing(self, entities: Sequence[str]) -> NDArray[np.bool_]:
        """[entities, alerts]"""
        changes = state.ALERTS + CHANGES + KEPT * np.arange(len(self.compiled.config.alerts))
        return (self.read(entities, lambda rows: self.compiled.fleet.watch[rows[:, None], changes]) % 2).astype(bool)

    def take_changes(self) -> Changes:
        """What has changed in the store since the last call."""
        self._pack_changed()
        self.store.put_clock(self.timers.save())
        return self.store.take_changes()

    def release(self) -> None:
        self._pack_changed()
        self._active = {}

    def locate(self, entities: Sequence[str]) -> Ints:
        """The active rows of the entities, or of as many of the first as there is room for."""
        try:
            return np.fromiter(map(self._active.__getitem__, entities), np.int64, len(entities))
        except KeyError:
            absent = list(filterfalse(self._active.__contains__, dict.fromkeys(entities)))
        if len(self.compiled.names) + len(absent) > self.compiled.capacity:
            self.compiled.evict()
            absent = list(dict.fromkeys(entities))
            if len(absent) > self.compiled.capacity:
                entities, absent = (
                    entities[: entities.index(absent[self.compiled.capacity])],
                    absent[: self.compiled.capacity],
                )
        rows = self.compiled.activate(absent, self.store.get(absent))
        self._active.update(zip(absent, rows, strict=True))
        return self.locate(entities)

    def _note_touched(self, rows: Ints) -> None:
        self._touched.append(rows)
        if len(self._touched) > 64:
            self._touched = [self._dirty_rows()]

    def _dirty_rows(self) -> Ints:
        touched = np.concatenate(self._touched)
        entities, positions = self.compiled.fleet.entities, np.arange(len(touched))
        # Whichever of a row's positions is written last stands for it: quicker than sorting out the repeats.
        entities["waiting"][touched] = positions
        rows: Ints = touched[entities["waiting"][touched] == positions]
        return rows.compress(entities["dirty"][rows])

    def _pack_changed(self) -> None:
        if self._touched:
            rows, self._touched = self._dirty_rows(), []
            self.store.put(list(map(self.compiled.names.__getitem__, rows.tolist())), list(self.compiled.pack(rows)))

    def _refusals(self, entities: Sequence[str]) -> list[Refusal]:
        compiled, events = self.compiled, self.compiled.work.events[: self.compiled.work.counters[state.EVENTS]]
        refusals = [
            explain(
                compiled.timing, compiled.columns, entities[event[0]], event, notes, bool(compiled.template.repeated)
            )
            for event, notes in zip(events.tolist(), compiled.work.notes, strict=False)
        ]
        return sorted(refusals, key=lambda refusal: refusal.record)
