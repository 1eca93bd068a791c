"""Calls the compiled tracking for records whose entities are active, and gives it room when it asks."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Bytes, Ints
from streamdbn.errors import StateError
from streamdbn.tracking.commands import NO_RECORD
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.journal.tails import room_for_tails
from streamdbn.tracking.lists import with_room
from streamdbn.tracking.looks import Extent, look
from streamdbn.tracking.outcomes import Outcome, read_outcome
from streamdbn.tracking.signals.kept_events import keep_events
from streamdbn.tracking.signals.silence import NO_HEARING, Hearing
from streamdbn.tracking.state import Batch, Kind
from streamdbn.tracking.stored.deltas import Changes
from streamdbn.tracking.stored.page_store import page_key
from streamdbn.tracking.waves import room_for_wave, track
from streamdbn.tracking.work import Work

_COUNTED = ("overwritten", "repeated_resets", "propagations")


class Part(NamedTuple):
    """No more records than the working memory takes at once."""

    entities: Sequence[str]
    batch: Batch
    rows: Ints
    hearing: Hearing = NO_HEARING

    def select(self, records: Ints) -> "Part":
        entities = [self.entities[record] for record in records.tolist()]
        return Part(entities, self.batch.select(records), self.rows[records], self.hearing.select(records))


class Run(NamedTuple):
    """What came of a part. It has changed the cache, and nothing else yet."""

    outcome: Outcome
    counts: Counter[str]
    pages: Changes
    sealed: list[int]  # the rows of the entities that have a new page
    stalls: Ints | None  # [records], or None if no record has stalled


class Runner(NamedTuple):
    compiled: CompiledModel
    infers: bool = True
    hands_over: bool = False

    def run(self, part: Part, packed: Bytes | None = None) -> Run:
        """With `packed`, the part is of revisions, whose commands refer to that."""
        compiled = self.compiled
        native = compiled.native_for(part.rows, part.batch.times)
        work = compiled.work._replace(infers=self.infers, hands_over=self.hands_over)
        if packed is not None:
            work = work._replace(packed=packed, revises=True)
        work.counts.fill(0)
        work.departed_logs.heads["length"] = 0
        pages: Changes = {}
        sealed: list[int] = []
        given = part.batch, part.rows, part.hearing
        while not track(native, compiled.form, compiled.active.cache, work, compiled.trials, *given):
            _take_pages(work, part, pages, sealed)
            work = self._with_room(work)
        counts = work.counts[0]
        if counts["damaged"]:
            raise StateError("A stored journal is damaged. Replay the input to rebuild the state.")
        if counts["page_changes"]:
            _take_pages(work, part, pages, sealed)
        origins = np.full(len(part.rows), NO_RECORD)
        outcome = read_outcome(compiled, work, part.entities, origins, part.batch.kinds, part.rows)
        if len(outcome.alert_events):
            keep_events(compiled, outcome.alert_events)
        stalls = work.outcomes["stall"][: len(part.rows)].copy() if counts["stalls"] else None
        return Run(outcome, Counter({name: int(counts[name]) for name in _COUNTED}), pages, sealed, stalls)

    def look(self, entities: Sequence[str], rows: Ints, extent: Extent) -> Outcome:
        """The posteriors of these distinct entities. It changes no state."""
        compiled = self.compiled
        none = np.zeros(len(rows), np.int64)
        if compiled.active.cache.entities["unfiltered"][rows].any():
            batch = Batch(none, np.zeros((len(rows), 1)), np.full(len(rows), Kind.CATCH_UP, np.int8), none)
            self.run(Part(entities, batch, rows))
        compiled.work.counts.fill(0)
        native = compiled.native_for(rows, none[:1])
        look(native, compiled.active.cache, compiled.work, rows, extent.value)
        origins = np.full(len(rows), NO_RECORD)
        kinds = np.full(len(rows), Kind.CHECK, np.int8)
        return read_outcome(compiled, compiled.work, entities, origins, kinds, rows)

    def _with_room(self, work: Work) -> Work:
        compiled = self.compiled
        spans, logged, departed = room_for_wave(compiled.slicing, compiled.active.cache, work)
        compiled.active.make_room(spans, logged, room_for_tails(work))
        departed_logs = with_room(work.departed_logs, departed)
        compiled.work = compiled.work._replace(departed_logs=departed_logs)
        return work._replace(departed_logs=departed_logs)


def _take_pages(work: Work, part: Part, pages: Changes, sealed: list[int]) -> None:
    counts = work.counts[0]
    changes = work.page_changes[: counts["page_changes"]]
    data = work.pages[: counts["page_bytes"]].tobytes()
    for record, first, last, start, end in changes.tolist():
        if start < end:
            pages[page_key(part.entities[record], last)] = data[start:end]
        else:
            pages.update({page_key(part.entities[record], number): None for number in range(first, last + 1)})
    sealed += part.rows[changes["record"][changes["start"] < changes["end"]]].tolist()
    counts["page_changes"] = 0
    counts["page_bytes"] = 0
