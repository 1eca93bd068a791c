"""What one record does to its entity's window: `draft` works it out, then `commit` or `roll_back` settles it."""

import math

from streamdbn.arrays import Floats, Ints, Record
from streamdbn.native.jit import inline
from streamdbn.tape.operations import SOFT
from streamdbn.tracking.state import (
    BEFORE_RESET,
    CROWDED,
    DUE,
    EVENTS,
    FAR_FUTURE,
    FLUSH,
    IMPOSSIBLE,
    LAST,
    LATE,
    LOOK,
    NO_EVIDENCE,
    OUTDATED,
    OVERWRITTEN,
    REPEATED_RESETS,
    RESET,
    UNSEEN,
    Batch,
    Fleet,
    Shape,
    Work,
)
from streamdbn.tracking.timing import Timing
from streamdbn.tracking.window.reading_logs import extend_log, summarise

PASSED_LIMIT = 16


@inline
def _remove(order: Ints, length: int, position: int, count: int) -> int:
    for k in range(position, length - count):
        order[k], order[k + count] = order[k + count], order[k]
    return length - count


@inline
def _insert_spare(order: Ints, length: int, position: int) -> int:
    order[length], order[-1] = order[-1], order[length]
    for k in range(length, position, -1):
        order[k], order[k - 1] = order[k - 1], order[k]
    return length + 1


@inline
def _is_soft(shape: Shape, evidence: Floats, column: int) -> bool:
    return bool(evidence[column] == SOFT and shape.states[column] > 0)


@inline
def _copy_reading(shape: Shape, source: Floats, target: Floats, column: int) -> None:
    target[column] = source[column]
    if _is_soft(shape, source, column):
        for k in range(shape.soft_at[column], shape.soft_at[column] + shape.states[column]):
            target[k] = source[k]


@inline
def _same_reading(shape: Shape, first: Floats, second: Floats, column: int) -> bool:
    same: bool = first[column] == second[column]
    if same and _is_soft(shape, first, column):
        for k in range(shape.soft_at[column], shape.soft_at[column] + shape.states[column]):
            same &= first[k] == second[k]
    return same


@inline
def _report(work: Work, job: Record, kind: int, number: int) -> Record:
    event = work.events[work.counters[EVENTS]]
    work.counters[EVENTS] += 1
    event.record, event.kind, event.number = job.record, kind, number
    return event


@inline
def _note(shape: Shape, fleet: Fleet, work: Work, which: int, slot: int) -> None:
    """Keeps a slot's evidence for the message of the newest event."""
    for column in range(len(shape.states)):
        _copy_reading(shape, fleet.evidence[slot], work.notes[work.counters[EVENTS] - 1, which], column)


@inline
def _withdraw(shape: Shape, fleet: Fleet, work: Work, job: Record, kind: int, slot: int) -> None:
    _report(work, job, kind, fleet.slots[slot].number).source = fleet.slots[slot].source
    _note(shape, fleet, work, 0, slot)


@inline
def _merge(shape: Shape, fleet: Fleet, batch: Batch, job: Record, existing: int, spare: int) -> tuple[bool, bool]:
    """Puts the slice's readings and the record's in the spare slot. Says if a value changed, and if any is left."""
    time, reset, given = batch.times[job.record], batch.kinds[job.record] == RESET, batch.evidence[job.record]
    old, merged, changed, filled = fleet.evidence[existing], fleet.evidence[spare], False, False
    for column in range(len(shape.states)):
        if shape.repeats[column] != LAST:
            continue
        old_time = fleet.times[existing, column]
        has_old, has_new = not (math.isnan(old[column]) or (reset and old_time <= time)), not math.isnan(given[column])
        same = has_old and has_new and _same_reading(shape, old, given, column)
        job.overwritten += has_old and has_new and not (same and old_time == time)
        if has_old and not (has_new and time >= old_time):
            _copy_reading(shape, old, merged, column)
            fleet.times[spare, column] = old_time
        else:
            _copy_reading(shape, given, merged, column)
            fleet.times[spare, column] = time
            changed |= has_new and not same
        filled |= has_old or has_new
    return changed, filled


@inline
def _refuse_if_late(
    timing: Timing, fleet: Fleet, work: Work, job: Record, time: int, number: int, report: bool
) -> bool:
    entity = fleet.entities[job.row]
    if time < entity.reset_at:
        if report:
            _report(work, job, BEFORE_RESET, number).other = entity.reset_at
        return True
    if not entity.closed:
        return False
    newest = fleet.slots[fleet.order[job.row, entity.closed - 1]].number
    if number <= newest and report:
        event = _report(work, job, LATE, number)
        # Retired slices are not kept, so this assumes that all of those since the record's had evidence.
        event.other, event.detail = newest, entity.length - entity.closed + min(newest - number, entity.retired) + 1
    return bool(number <= newest)


@inline
def _plan_retirement(timing: Timing, fleet: Fleet, job: Record, order: Ints) -> None:
    job.closing = max(job.length - job.closed - timing.reorder, 0)
    stale, farthest = 0, -1
    for k in range(job.closed + job.closing, job.length if job.opened else 0):
        if fleet.slots[order[k]].passed + (k > job.position) >= PASSED_LIMIT:
            stale, farthest = stale + 1, k
    if stale >= max(timing.reorder - 1, 2) and farthest > job.position:
        job.withdrawn = order[farthest]
        job.length = _remove(order, job.length, farthest, 1)


@inline
def _begin(fleet: Fleet, job: Record, order: Ints) -> None:
    entity = fleet.entities[job.row]
    for k in range(len(order)):
        order[k] = fleet.order[job.row, k]
    job.length, job.based, job.closed, job.withdrawn, job.overwritten = (
        entity.length,
        entity.based,
        entity.closed,
        -1,
        0,
    )


@inline
def _first_due(fleet: Fleet, job: Record, order: Ints) -> int:
    for position in range(job.based, job.position if fleet.entities[job.row].due else 0):
        if fleet.slots[order[position]].flags & DUE:
            return position
    return int(job.position)


@inline
def _draft_command(fleet: Fleet, job: Record, order: Ints, kind: int) -> bool:
    _begin(fleet, job, order)
    job.position, job.closing = job.length, 0
    if kind == FLUSH:
        job.first = _first_due(fleet, job, order)
    else:
        job.first = max(job.closed, job.length - 1 if kind == LOOK else 0)
    return bool(job.first < job.length)


@inline
def draft(timing: Timing, shape: Shape, fleet: Fleet, batch: Batch, work: Work, job: Record, order: Ints) -> bool:
    """Fills `order` with the window as it would be. False if that settles the record, with nothing to propagate."""
    entity, time, reset = fleet.entities[job.row], batch.times[job.record], batch.kinds[job.record] == RESET
    if batch.kinds[job.record] >= FLUSH:
        return _draft_command(fleet, job, order, batch.kinds[job.record])
    number = (time - timing.offset) // timing.slice
    if reset and timing.clock and time <= entity.reset_at:
        work.counters[REPEATED_RESETS] += 1
        return False
    late = _refuse_if_late(timing, fleet, work, job, time, number, not reset)
    if late and not reset:
        return False
    _begin(fleet, job, order)
    position = job.length
    while not late and position > job.closed and fleet.slots[order[position - 1]].number >= number:
        position -= 1
    if reset:
        job.length, job.based, job.closed, position = _remove(order, job.length, 0, position), 0, 0, 0
    exists = position < job.length and fleet.slots[order[position]].number == number
    existing, spare = order[position] if exists else NO_EVIDENCE, order[-1]
    changed, filled = _merge(shape, fleet, batch, job, existing, spare)
    if shape.most_logged:
        added = extend_log(shape, fleet, existing, spare, batch.evidence[job.record], time, reset)
        if added and fleet.logged[spare] > shape.most_logged:
            _report(work, job, CROWDED, number).detail = shape.most_logged
            return False
        summarise(shape, fleet, spare)
        changed, filled = changed or added, filled or fleet.logged[spare] > 0
    if not changed and not reset:
        # A later time on an equal value changes no posterior, but it decides which reading stands in future.
        for column in range(len(shape.states)):
            later = fleet.times[existing, column] < fleet.times[spare, column]
            entity.dirty |= later and not math.isnan(fleet.evidence[existing, column])
            fleet.times[existing, column] = fleet.times[spare, column]
        work.counters[OVERWRITTEN] += job.overwritten
        return False
    slot, job.position, job.opened = fleet.slots[spare], position, filled and not exists
    slot.number, slot.passed = number, fleet.slots[existing].passed
    slot.flags = fleet.slots[existing].flags if exists else UNSEEN
    slot.source = fleet.slots[existing].source if exists else batch.sources[job.record]
    if exists and filled:
        order[position], order[-1] = spare, existing
    elif exists:
        job.length = _remove(order, job.length, position, 1)
    elif filled:
        job.length = _insert_spare(order, job.length, position)
    _plan_retirement(timing, fleet, job, order)
    job.first = _first_due(fleet, job, order)
    return True


@inline
def commit(timing: Timing, shape: Shape, fleet: Fleet, batch: Batch, work: Work, job: Record, order: Ints) -> None:
    entity = fleet.entities[job.row]
    if batch.kinds[job.record] >= FLUSH:
        entity.valid, entity.dirty = entity.length, entity.dirty or batch.kinds[job.record] == FLUSH
        return
    if batch.kinds[job.record] == RESET:
        entity.reset_at, entity.retired = batch.times[job.record], 0
    if job.withdrawn >= 0:
        _withdraw(shape, fleet, work, job, FAR_FUTURE, job.withdrawn)
    for k in range(job.position + 1, job.length if job.opened else 0):
        fleet.slots[order[k]].passed = min(fleet.slots[order[k]].passed + 1, PASSED_LIMIT)
    closed = job.closed + job.closing
    entity.based = job.based or closed > timing.kept
    folded = max(closed - timing.kept - 1, 0)
    entity.length = entity.valid = _remove(order, job.length, 0, folded)
    entity.closed, entity.retired, entity.dirty = closed - folded, entity.retired + job.closing, 1
    for k in range(len(order)):
        fleet.order[job.row, k] = order[k]
    work.counters[OVERWRITTEN] += job.overwritten


@inline
def _likely_conflict(shape: Shape, fleet: Fleet, job: Record, order: Ints) -> int:
    """The nearest earlier slot with a discrete reading, for choice of a variable that the record's slice has too."""
    own, nearest = fleet.evidence[order[job.position]], NO_EVIDENCE
    for k in range(job.position - 1, job.based - 1, -1):
        for column in range(len(shape.states)):
            if shape.states[column] and not math.isnan(fleet.evidence[order[k], column]):
                if not math.isnan(own[column]):
                    return int(order[k])
                nearest = nearest or order[k]
    return nearest


@inline
def roll_back(shape: Shape, fleet: Fleet, batch: Batch, work: Work, job: Record, order: Ints) -> bool:
    """After the slice at `job.failed` proved impossible. True if the record is not to blame, and must be retried."""
    entity = fleet.entities[job.row]
    spoiled = entity.based if batch.kinds[job.record] == RESET else min(job.position, job.failed)
    entity.valid = min(entity.valid, spoiled)
    if batch.kinds[job.record] >= LOOK:
        return False
    if job.failed < job.position:
        # Only a change of model or config can make accepted evidence impossible. It must not block the entity.
        _withdraw(shape, fleet, work, job, OUTDATED, order[job.failed])
        entity.length = _remove(fleet.order[job.row], entity.length, job.failed, 1)
        entity.closed, entity.dirty = entity.closed - (job.failed < entity.closed), 1
        return True
    own = order[job.position]
    other = order[job.failed] if job.failed > job.position else _likely_conflict(shape, fleet, job, order)
    _report(work, job, IMPOSSIBLE, fleet.slots[own].number).other = fleet.slots[other].number
    _note(shape, fleet, work, 0, own)
    _note(shape, fleet, work, 1, other)
    return False
