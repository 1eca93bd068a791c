"""Finds the records that cannot be applied to a window as it is. They are left for `revisions.py`."""

from streamdbn.arrays import Record
from streamdbn.native.jit import inline
from streamdbn.tracking.cache import EntityCache
from streamdbn.tracking.state import NEVER, Kind
from streamdbn.tracking.timing import Timing
from streamdbn.tracking.window.drafts import newest_retired
from streamdbn.tracking.work import NONE, Stall, Work

DEBT_LIMIT = 64  # revised slices: an entity that owes so many must wait for its next revision
_PAYMENT = 4  # revised slices, for each record


@inline
def _meets_pending_reset(entity: Record, job: Record) -> bool:
    return bool(entity.pending_reset != NEVER and job.time >= entity.pending_reset)


@inline
def _needs_journal(timing: Timing, cache: EntityCache, job: Record) -> bool:
    """Whether the record is before the recent slices, and is not known to be late or a repeat."""
    entity = cache.entities[job.row]
    if job.number > newest_retired(cache, job.row) or job.number <= entity.boundary:
        return False
    if timing.reorder == timing.recent or not entity.has_origin:
        return False
    if job.time < entity.reset_at or _meets_pending_reset(entity, job):
        return False
    if job.kind == Kind.RESET:
        return not (timing.counter_restarts or (timing.clock and job.time == entity.reset_at))
    return True


@inline
def _revision_is_due(entity: Record, job: Record) -> bool:
    """Late records must not still be waiting when their history ends."""
    if job.kind == Kind.READINGS:
        return entity.debt < DEBT_LIMIT or _meets_pending_reset(entity, job)
    return bool(job.kind != Kind.UNUSABLE and job.kind != Kind.CHECK and job.kind != Kind.DEFER)


@inline
def why_stalled(timing: Timing, cache: EntityCache, job: Record) -> Stall:
    if (job.kind == Kind.READINGS or job.kind == Kind.RESET) and _needs_journal(timing, cache, job):
        return Stall.NEEDS_JOURNAL
    entity = cache.entities[job.row]
    if entity.waiting and _revision_is_due(entity, job):
        return Stall.REVISION_DUE
    return Stall.NOT_STALLED


@inline
def stall(work: Work, job: Record, reason: Stall) -> None:
    work.counts[0].stalls += 1
    work.outcomes[job.record].stall = reason
    record = work.outcomes[job.record].successor
    while record != NONE:
        work.outcomes[record].stall = Stall.IN_LINE
        record = work.outcomes[record].successor


@inline
def pay_debt(entity: Record, job: Record) -> None:
    if not (job.kind == Kind.READINGS or job.kind == Kind.DEFER):
        return
    if entity.debt:
        entity.debt = max(entity.debt - _PAYMENT, 0)
        entity.changed = 1
    elif entity.missing and job.kind == Kind.READINGS:
        entity.missing = 0
        entity.changed = 1
