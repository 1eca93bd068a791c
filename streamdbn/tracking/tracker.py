"""The state of one set of entities, such as those of one partition."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress

import numpy as np

from streamdbn.tracking.commands import Command, no_records, with_commands
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.journal.revisions import Revisions
from streamdbn.tracking.outcomes import Outcome
from streamdbn.tracking.reader import EntityReader
from streamdbn.tracking.residents import Residents
from streamdbn.tracking.running import run_parts
from streamdbn.tracking.signals.silence import NO_HEARING
from streamdbn.tracking.signals.timers import HeldSlices, SilenceTimer
from streamdbn.tracking.state import Batch, Kind
from streamdbn.tracking.stored.descriptor import Descriptor
from streamdbn.tracking.stored.outdated import alert_counts
from streamdbn.tracking.stored.store import Changes, EntityStore
from streamdbn.tracking.timing import slice_of


class Tracker:
    """Owns a store of entities and their timers. Commands go to `obey`, and records to `apply_together`.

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
        self.store = store or EntityStore()  # up to date after `pack`
        self.infers = True  # if not, it only slices
        self.hands_over = False  # whether outcomes have departures
        self.was_holding: list[str] = []  # the entities whose outdated rows had a slice still to publish
        self.residents = Residents(compiled.active, self.store, compiled.most_records)
        self.reader = EntityReader(compiled, self.store, self.residents)
        # Commands that must come before any record.
        self.pending = self._start_afresh(outdated) if outdated else self._removed_alerts()
        self.revisions = Revisions(compiled, self.store)
        self.held: HeldSlices | None = None
        self.silence: SilenceTimer | None = None
        if compiled.config.publish.when == "slice":
            entities = list(self.store.rows)
            self.held = HeldSlices(compiled.config, due=compress(entities, self.reader.field(entities, "has_due")))
        if compiled.rules.watches_silence:
            entities = list(self.store.rows)
            heard = dict(zip(entities, self.reader.field(entities, "heard").tolist(), strict=True))
            self.silence = SilenceTimer(compiled.config, live, self.store.clock, heard)

    def obey(self, commands: list[Command], counts: Counter[str]) -> Iterator[Outcome]:
        """Whatever has been waiting since the start goes first."""
        commands = self.pending + commands
        self.pending = []
        if commands:
            merged = with_commands([], no_records(), commands)
            hearing = self.silence.hearing() if self.silence else NO_HEARING
            owners = np.zeros(len(commands), np.int64)
            yield from run_parts([self], owners, merged, hearing.select(merged.moments), counts)

    def overdue(self, elapsed: int, now: int) -> list[Command]:
        """What is to be done after so many microseconds in which every record that came has been taken."""
        if not self.store.pages.restored:
            return self.silence.wait(elapsed, now) if self.silence else []
        commands = self.revisions.overdue(elapsed)
        commands += self.held.overdue(now) if self.held else []
        return commands + (self.silence.wait(elapsed, now) if self.silence else [])

    def held_back(self) -> list[Command]:
        """The commands that publish every slice that is held back, or that waits for a revision."""
        waiting = [Command(entity, Kind.FLUSH) for entity in sorted(self.store.waiting)]
        return waiting + (self.held.flush() if self.held else [])

    def may_need_journal(self, batches: Iterable[tuple[Sequence[str], Batch]]) -> bool:
        """Whether any of these records could have to read a page, if they were applied in turn."""
        timing = self.compiled.timing
        newest: dict[str, int] = {}
        for entities, batch in batches:
            if not self.store.waiting.keys().isdisjoint(entities):
                return True
            unmet = [entity for entity in dict.fromkeys(entities) if entity not in newest]
            newest.update(zip(unmet, self.reader.newest_slices(unmet).tolist(), strict=True))
            for entity, number in zip(entities, slice_of(timing, batch.times).tolist(), strict=True):
                if number > newest[entity]:
                    newest[entity] = number
                elif newest[entity] - number >= timing.recent and timing.reorder > timing.recent:
                    return True
        return False

    def pack(self) -> None:
        """Brings the store up to date."""
        self.residents.pack()
        self.store.put_clock(self.silence.save() if self.silence else None)

    def take_changes(self) -> Changes:
        """What has changed in the store since the last call."""
        self.pack()
        return self.store.take_changes()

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
        found = list(alert_counts(self.store.rows, outdated, compiled.slicing, compiled.sections))
        self.was_holding = [each.entity for each in found if each.was_holding]
        alerted = [each for each in found if each.changes.any()]
        self.store.remove_all()
        for part, rows in self.residents.in_parts([each.entity for each in alerted]):
            cache = compiled.active.cache
            cache.alerts["changes"][rows] = np.array([each.changes for each in alerted[part]])
            cache.entities["changed"][rows] = 1
            self.residents.touch(rows)
        return [Command(each.entity, Kind.START_AFRESH, each.time) for each in alerted]
