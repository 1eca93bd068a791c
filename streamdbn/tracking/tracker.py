"""The state of one set of entities, such as those of one partition, and the one path by which it changes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from streamdbn.arrays import Ints
from streamdbn.tracking.commands import NO_RECORD, Command, Merged, no_records, with_commands
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.lists import with_room
from streamdbn.tracking.outcomes import Outcome, read_outcome
from streamdbn.tracking.reader import EntityReader
from streamdbn.tracking.residents import Residents
from streamdbn.tracking.signals.silence import NO_HEARING, Hearing, date_events
from streamdbn.tracking.signals.timers import HeldSlices, SilenceTimer
from streamdbn.tracking.state import Batch, Kind
from streamdbn.tracking.stored.descriptor import Descriptor
from streamdbn.tracking.stored.outdated import alert_counts
from streamdbn.tracking.stored.store import Changes, EntityStore
from streamdbn.tracking.waves import room_for_wave, track
from streamdbn.tracking.work import Work

_COUNTED = ("overwritten", "repeated_resets", "propagations")


class Tracker:
    """Owns a store of entities and their timers. Records and commands go in, and outcomes come out.

    If the store was written under the `outdated` descriptor, every entity starts afresh.
    """

    def __init__(
        self,
        compiled: CompiledModel,
        store: EntityStore | None = None,
        live: bool = False,
        outdated: Descriptor | None = None,
    ) -> None:
        self.compiled = compiled
        self.store = store or EntityStore()  # up to date after `take_changes`
        self.infers = True  # if not, it only slices
        self.hands_over = False  # whether outcomes have departures
        self._residents = Residents(compiled.active, self.store, compiled.most_records)
        self.reader = EntityReader(compiled, self._residents)
        self._pending = self._start_afresh(outdated) if outdated else self._removed_alerts()
        self._held: HeldSlices | None = None
        self._silence: SilenceTimer | None = None
        if compiled.config.publish.when == "slice":
            entities = list(self.store.rows)
            self._held = HeldSlices(compiled.config, due=compress(entities, self.reader.field(entities, "has_due")))
        if compiled.rules.watches_silence:
            entities = list(self.store.rows)
            heard = dict(zip(entities, self.reader.field(entities, "heard").tolist(), strict=True))
            self._silence = SilenceTimer(compiled.config, live, self.store.clock, heard)

    def apply(self, entities: Sequence[str], batch: Batch, counts: Counter[str], now: int) -> Iterator[Outcome]:
        """Takes the records in order, a part at a time. `obey` must have been called since the start."""
        if not entities:
            return
        commands = self._held.take(entities, batch, now) if self._held else []
        if self._silence:
            yield from self._apply_hearing(self._silence, entities, batch, commands, counts)
        else:
            yield from self._run(with_commands(entities, batch, commands), NO_HEARING, counts)

    def _apply_hearing(
        self, timer: SilenceTimer, entities: Sequence[str], batch: Batch, commands: list[Command], counts: Counter[str]
    ) -> Iterator[Outcome]:
        checks, hearing = timer.take(entities, batch)
        merged = with_commands(entities, batch, commands + checks)
        unheard: dict[str, None] = {}
        done = 0
        for outcome in self._run(merged, hearing.select(merged.moments), counts):
            accepted = self.compiled.work.outcomes["accepted"][: len(outcome.rows)]
            rejected = (accepted == 0) & (outcome.origins != NO_RECORD)
            unheard |= dict.fromkeys(compress(outcome.entities, rejected.tolist()))
            date_events(outcome.alert_events, merged.moments[done:], hearing.watermarks)
            done += len(outcome.rows)
            yield outcome
        if unheard:
            timer.put_back(unheard, self.reader.field(list(unheard), "heard"))
            for outcome in self.obey(timer.overdue(), counts):
                date_events(outcome.alert_events, np.full(len(outcome.rows), len(entities)), hearing.watermarks)
                yield outcome

    def obey(self, commands: list[Command], counts: Counter[str]) -> Iterator[Outcome]:
        """Whatever has been waiting since the start goes first."""
        commands = self._pending + commands
        self._pending = []
        if commands:
            merged = with_commands([], no_records(), commands)
            hearing = self._silence.hearing() if self._silence else NO_HEARING
            yield from self._run(merged, hearing.select(merged.moments), counts)

    def overdue(self, elapsed: int, now: int) -> list[Command]:
        """What is to be done after so many microseconds in which every record that came has been taken."""
        commands = self._held.overdue(now) if self._held else []
        return commands + (self._silence.wait(elapsed, now) if self._silence else [])

    def held_back(self) -> list[Command]:
        """The commands that publish every slice that is held back."""
        return self._held.flush() if self._held else []

    def take_changes(self) -> Changes:
        """What has changed in the store since the last call."""
        self._residents.pack()
        self.store.put_clock(self._silence.save() if self._silence else None)
        return self.store.take_changes()

    def _run(self, merged: Merged, hearing: Hearing, counts: Counter[str]) -> Iterator[Outcome]:
        for part, rows in self._residents.in_parts(merged.entities):
            batch = merged.batch.select(part)
            work = self._track(batch, rows, hearing.select(part))
            self._residents.touch(rows)
            counts.update({name: int(work.counts[0][name]) for name in _COUNTED})
            yield read_outcome(self.compiled, work, merged.entities[part], merged.origins[part], batch.kinds, rows)

    def _track(self, batch: Batch, rows: Ints, hearing: Hearing) -> Work:
        compiled = self.compiled
        native = compiled.native_for(rows, batch.times)
        work = compiled.work._replace(infers=self.infers, hands_over=self.hands_over)
        work.counts.fill(0)
        work.departed_logs.heads["length"] = 0
        while not track(native, compiled.active.cache, work, compiled.trials, batch, rows, hearing):
            spans, logged, departed = room_for_wave(compiled.slicing, compiled.active.cache, work)
            compiled.active.make_room(spans, logged)
            work = work._replace(departed_logs=with_room(work.departed_logs, departed))
            compiled.work = compiled.work._replace(departed_logs=work.departed_logs)
        return work

    def _removed_alerts(self) -> list[Command]:
        """Checks for the entities on which an alert is firing that the config no longer has."""
        configured = self.compiled.rules.configured
        if len(self.compiled.alert_names) == configured:
            return []
        entities = list(self.store.rows)
        firing = self.reader.firing(entities)[:, configured:]
        entities = list(compress(entities, np.any(firing, axis=1)))
        timing = self.compiled.timing
        times = self.reader.newest_slices(entities) * timing.slice + timing.offset
        return [Command(entity, Kind.CHECK, time) for entity, time in zip(entities, times.tolist(), strict=True)]

    def _start_afresh(self, outdated: Descriptor) -> list[Command]:
        """Drops every row. Entities that have had alerts are put back with only those, for the commands to resolve."""
        compiled = self.compiled
        alerted = list(alert_counts(self.store.rows, outdated, compiled.slicing, compiled.sections))
        for entity in list(self.store.rows):
            self.store.remove(entity)
        self.store.put_clock(None)
        for part, rows in self._residents.in_parts([each.entity for each in alerted]):
            cache = compiled.active.cache
            cache.alerts["changes"][rows] = np.array([each.changes for each in alerted[part]])
            cache.entities["changed"][rows] = 1
            self._residents.touch(rows)
        return [Command(each.entity, Kind.START_AFRESH, each.time) for each in alerted]
