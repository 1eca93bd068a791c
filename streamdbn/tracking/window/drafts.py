"""What one record does to its entity's window: `draft` works it out, then `commit` or `roll_back` settles it."""

import math
from enum import IntEnum

from streamdbn.arrays import Floats, Ints, Record
from streamdbn.native.jit import apart, inline
from streamdbn.tracking.cache import EMPTY_SLOT, NO_SLOT, EntityCache, empty_window
from streamdbn.tracking.state import NEVER, Kind
from streamdbn.tracking.timing import Timing, slice_of
from streamdbn.tracking.window.departures import announce, drop_journal, hand_over, hand_over_open
from streamdbn.tracking.window.merging import has_evidence, keep_times, merge
from streamdbn.tracking.window.rewinding import before_reset, before_retiring, is_leap, rewind_for
from streamdbn.tracking.window.slicing import Slicing, reject, remove, show_findings, withdraw
from streamdbn.tracking.work import Departure, Reason, Work

# An open slice looks wrong once so many earlier ones have opened since it did.
PASSED_LIMIT = 16


class Draft(IntEnum):
    REJECTED = 0
    UNCHANGED = 1  # the record is accepted, and there is nothing to propagate
    REVISED = 2


@inline
def begin_draft(cache: EntityCache, job: Record, order: Ints) -> None:
    """The window as it is, with nothing to publish."""
    entity = cache.entities[job.row]
    for position in range(len(order)):
        order[position] = cache.order[job.row, position]
    job.length = entity.length
    job.has_checkpoint = entity.has_checkpoint
    job.retired = entity.retired
    job.retiring = 0
    job.position = entity.length
    job.first_published = entity.length
    job.opens = False
    job.ended = 0
    job.withdrawn = NO_SLOT
    job.overwritten = 0


@inline
def publish_from_first_due(cache: EntityCache, job: Record, order: Ints) -> None:
    """Slices that were held back are published before the record's own."""
    job.first_published = job.position
    if not cache.entities[job.row].has_due:
        return
    for position in range(job.has_checkpoint, job.position):
        if cache.slots[order[position]].due:
            job.first_published = position
            return


@inline
def newest_retired(cache: EntityCache, row: int) -> int:
    retired = cache.entities[row].retired
    return int(cache.slots[cache.order[row, retired - 1]].number if retired else NEVER)


@inline
def _is_late(cache: EntityCache, job: Record) -> bool:
    return bool(job.time < cache.entities[job.row].reset_at or job.number <= newest_retired(cache, job.row))


@inline
def _reject_as_late(timing: Timing, cache: EntityCache, work: Work, job: Record) -> None:
    entity = cache.entities[job.row]
    if job.time < entity.reset_at:
        rejection = reject(work, job, Reason.BEFORE_RESET, job.number)
        rejection.reset_at = entity.reset_at
        return
    rejection = reject(work, job, Reason.LATE, job.number)
    recent = entity.length - entity.retired
    open_slices = recent
    rejection.other_number = newest_retired(cache, job.row)
    if entity.boundary != NEVER:
        journaled = entity.paged + entity.tail_slices + entity.length - entity.has_checkpoint
        open_slices = min(timing.reorder, journaled)
        rejection.other_number = entity.boundary
    # Closed slices are not kept, so this assumes that all of those since the record's had evidence.
    closed = max(entity.retired_count + recent - open_slices, 0)
    rejection.amount = open_slices + min(rejection.other_number - job.number, closed) + 1


@inline
def _position_for(cache: EntityCache, job: Record, order: Ints) -> int:
    """That of the first open slice that is not before the record's."""
    position: int = job.length
    while position > job.retired and cache.slots[order[position - 1]].number >= job.number:
        position -= 1
    return position


@inline
def _end_history(job: Record, order: Ints) -> None:
    """Drops all that is before the record's position."""
    job.ended = job.position
    job.length = remove(order, job.length, 0, job.position)
    job.has_checkpoint = 0
    job.retired = 0
    job.position = 0


@inline
def _open_slice(cache: EntityCache, job: Record, order: Ints) -> None:
    """Moves the spare slot to the record's position."""
    slot = cache.slots[order[-1]]
    slot.number = job.number
    slot.source = job.source
    slot.passed = 0
    slot.due = False
    slot.unseen = True
    slot.leapt = is_leap(cache, order[: job.position], job.number)
    order[job.length], order[-1] = order[-1], order[job.length]
    for position in range(job.length, job.position, -1):
        order[position], order[position - 1] = order[position - 1], order[position]
    job.length += 1
    job.opens = True


@inline
def _revise_slice(cache: EntityCache, job: Record, order: Ints) -> None:
    """Puts the spare slot in place of the slice's own."""
    cache.slots[order[-1]] = cache.slots[order[job.position]]
    order[job.position], order[-1] = order[-1], order[job.position]


@inline
def _make_way_if_blocked(slicing: Slicing, cache: EntityCache, job: Record, order: Ints) -> None:
    """Stray future slices must not add up to fill the window. If they nearly have, the farthest is withdrawn."""
    strays = 0
    farthest = 0
    for position in range(job.retired + job.retiring, job.length):
        passed = cache.slots[order[position]].passed + (position > job.position)
        if passed >= PASSED_LIMIT:
            strays += 1
            farthest = position
    if strays >= max(slicing.timing.reorder - 1, 2) and farthest > job.position:
        job.withdrawn = order[farthest]
        job.length = remove(order, job.length, farthest, 1)


@inline
def draft(slicing: Slicing, cache: EntityCache, work: Work, job: Record, order: Ints, given: Floats) -> Draft:
    """Fills `order` with the window as it would be after a record of readings, or a reset."""
    entity = cache.entities[job.row]
    resets = job.kind == Kind.RESET
    if resets and slicing.timing.clock and job.time <= entity.reset_at:
        work.counts[0].repeated_resets += 1
        return Draft.UNCHANGED
    late = _is_late(cache, job)
    if late and not resets and not rewind_for(slicing, cache, work, job):
        _reject_as_late(slicing.timing, cache, work, job)
        return Draft.REJECTED

    begin_draft(cache, job, order)
    if not (late and resets):
        job.position = _position_for(cache, job, order)
    if resets:
        _end_history(job, order)
    slice_exists = job.position < job.length and cache.slots[order[job.position]].number == job.number
    existing = order[job.position] if slice_exists else EMPTY_SLOT
    spare = order[-1]

    merged = merge(slicing, cache, job, existing, spare, given)
    if merged.too_late:
        reject(work, job, Reason.AVERAGED, job.number)
        return Draft.REJECTED
    if merged.crowded:
        rejection = reject(work, job, Reason.CROWDED, job.number)
        rejection.amount = slicing.most_logged
        return Draft.REJECTED
    if not (merged.changed or resets):
        entity.changed |= keep_times(slicing, cache, existing, spare)
        work.counts[0].overwritten += job.overwritten
        return Draft.UNCHANGED
    job.ended += merged.split

    if resets and not has_evidence(slicing, cache, spare):
        job.length = remove(order, job.length, job.position, int(slice_exists))
    elif slice_exists:
        _revise_slice(cache, job, order)
    else:
        _open_slice(cache, job, order)
    job.retiring = max(job.length - job.retired - slicing.timing.recent, 0)
    if job.opens:
        _make_way_if_blocked(slicing, cache, job, order)
    publish_from_first_due(cache, job, order)
    return Draft.REVISED


@inline
def _commit_reset(slicing: Slicing, cache: EntityCache, work: Work, job: Record) -> None:
    entity = cache.entities[job.row]
    before_reset(cache, job)
    hand_over_open(slicing, cache, work, job, job.ended)
    announce(work, job, Departure.RESET, job.number)
    entity.reset_at = job.time
    entity.pending_reset = NEVER
    entity.retired_count = 0
    entity.passes = 0


@apart
def apply_pending_reset(slicing: Slicing, cache: EntityCache, work: Work, job: Record) -> None:
    """For a record that is not before it. Every open slice is earlier, or it would have been applied already."""
    entity = cache.entities[job.row]
    hand_over_open(slicing, cache, work, job, entity.length)
    announce(work, job, Departure.RESET, slice_of(slicing.timing, entity.pending_reset))
    empty_window(entity)
    drop_journal(cache, work, job)
    entity.reset_at = entity.pending_reset
    entity.pending_reset = NEVER
    entity.changed = 1


@inline
def _retire(slicing: Slicing, cache: EntityCache, work: Work, job: Record, order: Ints) -> None:
    """Of the retired slices, the oldest that is kept serves as the checkpoint."""
    entity = cache.entities[job.row]
    retired = job.retired + job.retiring
    for position in range(job.retired, retired):
        before_retiring(cache, job.row, order, position)
        entity.retired_count += 1
    hand_over(slicing, cache, work, job, order[job.retired : retired])
    dropped = max(retired - slicing.timing.kept - 1, 0)
    entity.has_checkpoint = job.has_checkpoint or retired > slicing.timing.kept
    entity.length = remove(order, job.length, 0, dropped)
    entity.retired = retired - dropped


@inline
def commit(slicing: Slicing, cache: EntityCache, work: Work, job: Record, order: Ints) -> None:
    """Once every slice of the draft has proved possible."""
    entity = cache.entities[job.row]
    if job.kind == Kind.RESET:
        _commit_reset(slicing, cache, work, job)
    if job.withdrawn != NO_SLOT:
        withdraw(slicing, cache, work, job, Reason.FAR_FUTURE, job.withdrawn)
    if job.opens:
        for later in order[job.position + 1 : job.length]:
            cache.slots[later].passed = min(cache.slots[later].passed + 1, PASSED_LIMIT)
        is_newest = job.position == job.length - 1 and not work.revises
        entity.passes = 0 if is_newest else entity.passes + 1
    _retire(slicing, cache, work, job, order)
    for position in range(len(order)):
        cache.order[job.row, position] = order[position]
    entity.fresh = entity.length
    entity.changed = 1
    entity.late_count = 0
    entity.boundary = NEVER
    work.counts[0].overwritten += job.overwritten


@inline
def _likely_conflict(slicing: Slicing, cache: EntityCache, job: Record, order: Ints) -> int:
    """The nearest earlier slot with a discrete reading, for choice of a variable that the record's slice has too."""
    own = cache.evidence[order[job.position]]
    nearest = EMPTY_SLOT
    for position in range(job.position - 1, job.has_checkpoint - 1, -1):
        slot: int = order[position]
        for column in range(len(slicing.states)):
            if not slicing.states[column] or math.isnan(cache.evidence[slot, column]):
                continue
            if not math.isnan(own[column]):
                return slot
            if nearest == EMPTY_SLOT:
                nearest = slot
    return nearest


@apart
def roll_back(slicing: Slicing, cache: EntityCache, work: Work, job: Record, order: Ints) -> bool:
    """After a slice of the draft proved impossible. True if the record is not to blame, and must be tried again."""
    entity = cache.entities[job.row]
    spoiled = entity.has_checkpoint if job.kind == Kind.RESET else min(job.position, job.impossible_at)
    entity.fresh = min(entity.fresh, spoiled)
    if job.impossible_at < job.position:
        # Only a change of model or config can make accepted evidence impossible. It must not block the entity.
        withdraw(slicing, cache, work, job, Reason.OUTDATED, order[job.impossible_at])
        entity.length = remove(cache.order[job.row], entity.length, job.impossible_at, 1)
        entity.retired -= job.impossible_at < entity.retired
        entity.boundary = NEVER
        entity.changed = 1
        return True
    own = order[job.position]
    if job.kind == Kind.RESTORE:
        withdraw(slicing, cache, work, job, Reason.OUTDATED, own)
        return False
    other = order[job.impossible_at]
    if other == own:
        other = _likely_conflict(slicing, cache, job, order)
    rejection = reject(work, job, Reason.IMPOSSIBLE, cache.slots[own].number)
    rejection.other_number = cache.slots[other].number
    show_findings(slicing, cache, work, own, other)
    return False
