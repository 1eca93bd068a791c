"""Calls the compiled tracking for records whose entities are active, and gives it room when it asks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Bytes, Ints
from streamdbn.errors import StateError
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
    owners: Ints | None = None  # which tracker each record is for, if there are several

    def select(self, records: Ints) -> "Part":
        """Records of one tracker."""
        entities = [self.entities[record] for record in records.tolist()]
        return Part(entities, self.batch.select(records), self.rows[records], self.hearing.select(records))


@dataclass
class Paging:
    """What a run has done to one tracker's journals."""

    changes: Changes = field(default_factory=dict)
    sealed: list[int] = field(default_factory=list)  # the rows of the entities that have a new page


class Run(NamedTuple):
    """What came of a part. It has changed the cache, and nothing else yet."""

    outcome: Outcome
    counts: dict[str, int]
    pagings: dict[int, Paging]  # by owner
    stalls: Ints | None  # [records], or None if no record has stalled


class Runner(NamedTuple):
    compiled: CompiledModel
    infers: bool = True
    hands_over: bool = False

    def run(self, part: Part, packed: Bytes | None = None) -> Run:
        """With `packed`, the part is of revisions, whose commands refer to that."""
        compiled = self.compiled
        native = compiled.native_for(part.rows, part.batch.times)
        if (compiled.work.infers, compiled.work.hands_over) != (self.infers, self.hands_over):
            compiled.work = compiled.work._replace(infers=self.infers, hands_over=self.hands_over)
        work = compiled.work
        if packed is not None:
            work = work._replace(packed=packed, revises=True)
        work.counts.fill(0)
        work.departed_logs.heads["length"] = 0
        pagings: dict[int, Paging] = defaultdict(Paging)
        while not track(compiled.tracking(native, work), part.batch, part.rows, part.hearing):
            _take_pages(work, part, pagings)
            work = self._with_room(work)
        counts = work.counts[0]
        if counts["damaged"]:
            raise StateError("A stored journal is damaged. Replay the input to rebuild the state.")
        if counts["page_changes"]:
            _take_pages(work, part, pagings)
        outcome = read_outcome(compiled, work, part.entities, part.batch.kinds, part.rows)
        if len(outcome.alert_events):
            keep_events(compiled, outcome.alert_events)
        stalls = work.outcomes["stall"][: len(part.rows)].copy() if counts["stalls"] else None
        return Run(outcome, {name: int(counts[name]) for name in _COUNTED}, pagings, stalls)

    def look(self, entities: Sequence[str], rows: Ints, extent: Extent) -> Outcome:
        """The posteriors of these distinct entities. It changes no state."""
        compiled = self.compiled
        none = np.zeros(len(rows), np.int64)
        if compiled.active.cache.entities["unfiltered"][rows].any():
            batch = Batch(none, np.zeros((len(rows), 1)), np.full(len(rows), Kind.CATCH_UP, np.int8), none)
            self.run(Part(entities, batch, rows))
        compiled.work.counts.fill(0)
        native = compiled.native_for(rows, none[:1])
        look(compiled.tracking(native, compiled.work), rows, extent.value)
        kinds = np.full(len(rows), Kind.CHECK, np.int8)
        return read_outcome(compiled, compiled.work, entities, kinds, rows)

    def _with_room(self, work: Work) -> Work:
        compiled = self.compiled
        spans, logged, departed = room_for_wave(compiled.slicing, compiled.active.cache, work)
        compiled.active.make_room(spans, logged, room_for_tails(work))
        departed_logs = with_room(work.departed_logs, departed)
        compiled.work = compiled.work._replace(departed_logs=departed_logs)
        return work._replace(departed_logs=departed_logs)


def _take_pages(work: Work, part: Part, pagings: dict[int, Paging]) -> None:
    counts = work.counts[0]
    changes = work.page_changes[: counts["page_changes"]]
    data = work.pages[: counts["page_bytes"]].tobytes()
    records = changes["record"]
    owners = [0] * len(records) if part.owners is None else part.owners[records].tolist()
    rows = part.rows[records].tolist()
    for (record, first, last, start, end), owner, row in zip(changes.tolist(), owners, rows, strict=True):
        paging = pagings[owner]
        entity = part.entities[record]
        if start < end:
            paging.changes[page_key(entity, last)] = data[start:end]
            paging.sealed.append(row)
        else:
            paging.changes.update({page_key(entity, number): None for number in range(first, last + 1)})
    counts["page_changes"] = 0
    counts["page_bytes"] = 0
