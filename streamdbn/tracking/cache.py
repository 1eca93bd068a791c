"""The active entities, unpacked into columns.

An entity has a *row* in these columns and a fixed set of *slots*. A slot holds one slice's evidence and the belief
after it. The entity's `order` lists its slots, and a *position* is an index in that:

    | checkpoint | slices kept for smoothing and drivers | recent slices, oldest first | free slots |
    0            has_checkpoint                          retired                       length

That is the entity's *window*, and here a slice is *retired* once it is no longer recent. It may still be open in the
journal. Only the checkpoint's belief is state. The others can be worked out again, and are up to date before `fresh`.
"""

from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Bytes, Floats, Ints, Record, Records, int_fields
from streamdbn.config.forecasts import EXPECTED
from streamdbn.native.jit import inline, shared
from streamdbn.native.memory import reserved_zeros
from streamdbn.tape.repeats import READING
from streamdbn.tracking.lists import Lists, new_lists
from streamdbn.tracking.state import NEVER

MOST_DRIVERS = 3
NO_SLOT = -1
EMPTY_SLOT = 0  # stands for any slice without evidence
FIRST_SCRATCH = 1  # the jobs' scratch slots follow, then the entities' own, then one for each entity's fallback
_USUAL_READING_BYTES = 10  # when it is packed

ENTITY = int_fields(
    "length",
    "has_checkpoint",
    "retired",
    "fresh",
    "retired_count",  # slices with evidence that have been retired since the last reset
    "reset_at",
    "changed",  # since it was last packed
    "has_due",  # some slot is `due`
    "noticed",  # it has sent something, even if nothing usable
    "heard",  # the watermark at its last usable record
    "judged",  # the slice on which its alerts were last judged
    "late_count",  # these three describe a run of late records, each for a later slice than the last
    "late_first",
    "late_last",
    "has_fallback",
    "pending_reset",  # the time of a reset that a rewind has put back into the future
    "edition",  # changes whenever the stored row does otherwise than by its slices and what follows them
    # Of the row that its store has
    "stored_edition",
    "stored_body",  # where it begins
    "stored_tail",  # bytes; 0 if that is not known
    # The journal
    "has_origin",  # whether it can be filtered again, from the end of `first_page`
    "first_page",  # 0 stands for the start of the history
    "last_page",
    "paged",  # slices in the pages after the first
    "tail_slices",
    "tail_bytes",
    "unfiltered",  # bytes at the tail's end, whose slices are later than a checkpoint that was recovered
    "boundary",  # the newest slice that is closed, or NEVER if that has not been looked up since the last change
    # Revisions
    "waiting",  # late records
    "debt",  # slices that have been revised and that records have not yet paid for
    "missing",  # slices that an upload has still to send, if it is to fill the gap in which it began
    "last_late",  # the slice of that upload's latest record
    "passes",  # earlier slices that have opened since the newest did
    "revised_from",  # during a revision: the slice of its earliest late record; otherwise NEVER
    "revised",  # during a revision: whether a late record has changed anything yet
)
SLOT = np.dtype(
    [
        ("number", np.int64),
        ("age", np.int64),  # slices since the history began
        ("source", np.int64),  # the line or offset of the record that opened it
        ("passed", np.int8),  # earlier slices that have opened since it did
        ("due", np.int8),  # a revision waits to be published
        ("unseen", np.int8),  # it has never been published
        ("leapt", np.int8),  # it opened unusually far after the slice before
    ],
    align=True,
)
# How the entity stood before the latest leap in its times. The belief is in its fallback slot.
FALLBACK = int_fields(
    "has_checkpoint",  # if not, the history would begin again
    "before",  # the last slice before the leap
    "landing",  # the first slice after it
    "source",  # of that slice
    "retired_count",
)
ALERT_STATUS = int_fields(
    "changes",  # odd while it fires
    "streak",  # slices in a row that called for a change, before the one last judged
    "verdict",  # whether that one does; a later record can still revise it
    "changed_in_slice",
)
# An alert's latest firing, or its latest resolving, as the event gave it. `changes` is 0 if there is none.
KEPT_EVENT = np.dtype(
    [
        *int_fields("changes", "number", "cause", "approximate").descr,
        ("value", np.float64),
        ("driver_count", np.int64),
        ("drivers", np.int64, MOST_DRIVERS),  # their numbers in stored rows
        ("effects", np.float64, MOST_DRIVERS),
        ("stuck", np.int64, MOST_DRIVERS),
        ("has_expected", np.int64, MOST_DRIVERS),
        ("expected", np.float64, (MOST_DRIVERS, len(EXPECTED))),
    ]
)
_WORD = int_fields("column")  # eight bytes of a tail
# One or more readings of a variable, from the time `first` to `last`.
SPAN = np.dtype([*int_fields("column", "count", "first", "last").descr, ("total", np.float64)])


class EntityCache(NamedTuple):
    entities: Records
    order: Ints  # [entities, slots of each]
    fallbacks: Records  # [entities]
    alerts: Records  # [entities, alerts]
    kept_events: Records  # [entities, alerts, (resolving, firing)]
    published: Ints  # [entities, width]: 1 if it has published any, and then the bits of its last probabilities
    slots: Records
    evidence: Floats  # [slots, evidence columns]
    times: Ints  # [slots, variables]: when each reading was taken
    packed_readings: Bytes  # [slots, bytes]: as they are stored, since a slice is in several versions of its row
    packed_lengths: Ints  # [slots]: of those, or 0. Whatever changes a slot's readings must call `forget_packing`
    spans: Lists  # the readings behind each mean of more than one
    logs: Lists  # every reading, under `time.repeats: each`
    tails: Lists  # for each entity: the packed slices between its last page and its window
    tail_bytes: Bytes  # the same memory as their items
    reading_counts: Ints  # [variables]: scratch
    beliefs: Floats  # [slots, belief width]
    scores: Floats  # [slots, width]: what is remembered for surprise; up to date wherever the belief is


class CacheShape(NamedTuple):
    window: int  # the most slices with evidence that an entity holds
    variables: int
    evidence_width: int
    belief_width: int
    score_width: int
    alerts: int
    published_width: int

    @property
    def entity_slots(self) -> int:
        """The window, the checkpoint, and a spare in which a record is drafted."""
        return self.window + 2

    @property
    def packed_bytes(self) -> int:
        """Enough for the readings of most slices."""
        return _USUAL_READING_BYTES * self.variables

    @property
    def slot_bytes(self) -> int:
        words = self.variables + self.evidence_width + self.belief_width + self.score_width + 5
        return SLOT.itemsize + 8 * words + self.packed_bytes

    @property
    def entity_bytes(self) -> int:
        alert_bytes = ALERT_STATUS.itemsize + 2 * KEPT_EVENT.itemsize
        own = ENTITY.itemsize + self.alerts * alert_bytes + 8 * self.published_width
        return own + self.entity_slots * self.slot_bytes


def new_cache(shape: CacheShape, capacity: int, scratch_slots: int = 0) -> EntityCache:
    """The arrays are full size from the start. The system backs a page with memory only when it is first used."""
    slots = FIRST_SCRATCH + scratch_slots + capacity * (shape.entity_slots + 1)
    cache = EntityCache(
        entities=reserved_zeros(capacity, ENTITY),
        order=reserved_zeros((capacity, shape.entity_slots), np.int64),
        fallbacks=reserved_zeros(capacity, FALLBACK),
        alerts=reserved_zeros((capacity, max(shape.alerts, 1)), ALERT_STATUS),
        kept_events=reserved_zeros((capacity, shape.alerts, 2), KEPT_EVENT),
        published=reserved_zeros((capacity, shape.published_width), np.int64),
        slots=reserved_zeros(slots, SLOT),
        evidence=reserved_zeros((slots, shape.evidence_width)),
        times=reserved_zeros((slots, shape.variables), np.int64),
        packed_readings=reserved_zeros((slots, shape.packed_bytes), np.uint8),
        packed_lengths=reserved_zeros(slots, np.int64),
        spans=new_lists(SPAN, slots),
        logs=new_lists(READING, slots),
        tails=new_lists(_WORD, capacity),
        tail_bytes=reserved_zeros(0, np.uint8),
        reading_counts=reserved_zeros(shape.variables, np.int64),
        beliefs=reserved_zeros((slots, shape.belief_width)),
        scores=reserved_zeros((slots, shape.score_width)),
    )
    cache.evidence[EMPTY_SLOT] = np.nan
    return cache


@inline
def fallback_slot(cache: EntityCache, row: int) -> int:
    return len(cache.slots) - len(cache.entities) + row


@inline
def first_slot(cache: EntityCache, row: int) -> int:
    return int(fallback_slot(cache, 0) - (len(cache.entities) - row) * cache.order.shape[1])


@inline
def forget_packing(cache: EntityCache, slot: int) -> None:
    cache.packed_lengths[slot] = 0


@shared
def exists(entity: Record) -> bool:
    """From Python, `entity` may be an array of them."""
    return (entity["length"] > 0) | (entity["reset_at"] != NEVER) | (entity["noticed"] > 0)  # type: ignore[no-any-return]


@inline
def empty_window(entity: Record) -> None:
    entity.length = 0
    entity.has_checkpoint = 0
    entity.retired = 0
    entity.fresh = 0
    entity.retired_count = 0
    entity.has_due = 0
    entity.has_fallback = 0
    entity.late_count = 0
    entity.passes = 0
    entity.edition += 1


@inline
def empty_tail(entity: Record) -> None:
    entity.tail_slices = 0
    entity.tail_bytes = 0
    entity.unfiltered = 0
    entity.edition += 1


@inline
def empty_journal(entity: Record) -> None:
    """For a history that begins now. Whoever calls this must see that the pages are dropped."""
    empty_tail(entity)
    entity.has_origin = 1
    entity.first_page = 0
    entity.last_page = 0
    entity.paged = 0
    entity.boundary = NEVER


@inline
def forget(cache: EntityCache, row: int) -> None:
    """Makes the entity one that has never sent anything, but for its alerts."""
    entity = cache.entities[row]
    empty_window(entity)
    empty_journal(entity)
    entity.waiting = 0
    entity.debt = 0
    entity.missing = 0
    entity.revised = 0
    entity.revised_from = NEVER
    entity.noticed = 0
    entity.reset_at = NEVER
    entity.pending_reset = NEVER
    entity.heard = NEVER
    entity.judged = NEVER
    for k in range(cache.published.shape[1]):
        cache.published[row, k] = 0
    for alert in range(cache.kept_events.shape[1]):
        for event in cache.kept_events[row, alert]:
            event.changes = 0


@inline
def forget_alerts(cache: EntityCache, row: int) -> None:
    for status in cache.alerts[row]:
        status.changes = 0
        status.streak = 0
        status.verdict = 0
        status.changed_in_slice = 0
