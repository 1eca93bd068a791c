"""Takes a batch through the windows in waves, each with at most one record of any entity.

A wave opens a job for each record, runs all the jobs' propagations together, and then settles each job.
"""

from streamdbn.arrays import Ints, Record
from streamdbn.native.jit import apart, entry, inline, shared
from streamdbn.tracking.cache import EntityCache, exists, forget, forget_alerts
from streamdbn.tracking.execution import execute
from streamdbn.tracking.lists import has_room
from streamdbn.tracking.native_model import NativeModel
from streamdbn.tracking.signals.drivers import find_drivers
from streamdbn.tracking.signals.judging import Cause, judge, mark_newest, resolve_all, resolve_removed
from streamdbn.tracking.signals.silence import Hearing, fire_if_silent, hear
from streamdbn.tracking.signals.thinning import thin
from streamdbn.tracking.state import NEVER, Batch, Kind
from streamdbn.tracking.steps import begin_steps, list_steps
from streamdbn.tracking.timing import slice_of
from streamdbn.tracking.window.departures import announce, hand_over_open
from streamdbn.tracking.window.drafts import (
    Draft,
    apply_pending_reset,
    begin_draft,
    commit,
    draft,
    publish_from_first_due,
    roll_back,
)
from streamdbn.tracking.window.slicing import Slicing
from streamdbn.tracking.work import NONE, Departure, Work


@shared
def room_for_wave(slicing: Slicing, cache: EntityCache, work: Work) -> tuple[int, int, int]:
    """The items that one wave may add to the spans, to the logs, and to the logs that are handed over."""
    spans = len(work.jobs) * (slicing.most_spans + 2 * len(slicing.states)) if slicing.most_spans else 0
    logged = len(work.jobs) * 2 * slicing.most_logged
    departed = work.departed_logs.heads[0]["length"] + cache.logs.used[0] + logged if work.hands_over else 0
    return spans, logged, departed


@inline
def _has_room_for_wave(slicing: Slicing, cache: EntityCache, work: Work) -> bool:
    spans, logged, departed = room_for_wave(slicing, cache, work)
    return has_room(cache.spans, spans) and has_room(cache.logs, logged) and has_room(work.departed_logs, departed)


@inline
def _link_records(work: Work, rows: Ints) -> None:
    """Links each record to its entity's next."""
    for row in rows:
        work.first_records[row] = NONE
    for record in range(len(rows) - 1, -1, -1):
        outcome = work.outcomes[record]
        outcome.successor = work.first_records[rows[record]]
        outcome.first_posterior = NONE
        outcome.posteriors = 0
        outcome.accepted = False
        work.first_records[rows[record]] = record


@inline
def _fill_jobs(work: Work, rows: Ints) -> None:
    """A job stays with one entity until that has no record left, so the entity's state is read from memory once."""
    counts = work.counts[0]
    jobs = 0
    for job in work.jobs[: counts.jobs]:
        if job.record != NONE:
            work.jobs[jobs].record = job.record
            jobs += 1
    while jobs < len(work.jobs) and counts.claimed < len(rows):
        if work.first_records[rows[counts.claimed]] == counts.claimed:
            work.jobs[jobs].record = counts.claimed
            jobs += 1
        counts.claimed += 1
    counts.jobs = jobs


@apart
def _remove_entity(model: NativeModel, cache: EntityCache, work: Work, job: Record) -> None:
    """The counts of its alerts' changes remain, so that their ids never repeat. Expiry must leave nothing, though."""
    entity = cache.entities[job.row]
    resolve_all(model.rules, cache, work, job, Cause.AFRESH if job.kind == Kind.START_AFRESH else Cause.DELETE)
    hand_over_open(model.slicing, cache, work, job, entity.length)
    announce(work, job, Departure.DELETE, job.number)
    forget(cache, job.row)
    if job.kind == Kind.EXPIRE:
        forget_alerts(cache, job.row)
    entity.changed = 1


@inline
def _open_record(model: NativeModel, cache: EntityCache, work: Work, job: Record, order: Ints, batch: Batch) -> Draft:
    entity = cache.entities[job.row]
    if entity.pending_reset != NEVER and job.time >= entity.pending_reset:
        apply_pending_reset(model.slicing, cache, work, job)
        resolve_all(model.rules, cache, work, job, Cause.RESET)
    return draft(model.slicing, cache, work, job, order, batch.evidence[job.record])


@inline
def _open_command(model: NativeModel, cache: EntityCache, work: Work, job: Record, order: Ints) -> bool:
    """True if there is anything to propagate."""
    if job.kind == Kind.FLUSH:
        begin_draft(cache, job, order)
        publish_from_first_due(cache, job, order)
        return bool(job.first_published < job.length)
    if job.kind == Kind.HAND_OVER:
        hand_over_open(model.slicing, cache, work, job, cache.entities[job.row].length)
    elif job.kind == Kind.DELETE or job.kind == Kind.EXPIRE or job.kind == Kind.START_AFRESH:
        _remove_entity(model, cache, work, job)
    return False


@inline
def _carries_evidence(job: Record) -> bool:
    return bool(job.kind == Kind.READINGS or job.kind == Kind.RESET)


@inline
def _open(model: NativeModel, cache: EntityCache, work: Work, index: int, batch: Batch, hearing: Hearing) -> None:
    """Settles the job's record at once if it can, and otherwise drafts its window and lists the steps."""
    job = work.jobs[index]
    order = work.drafts[index]
    job.kind = batch.kinds[job.record]
    job.time = batch.times[job.record]
    job.number = slice_of(model.slicing.timing, job.time)
    job.source = batch.sources[job.record]
    scratch = begin_steps(work, index)
    if job.kind != Kind.START_AFRESH:
        resolve_removed(model.rules, cache, work, job)
    if model.rules.watches_silence:
        fire_if_silent(model.rules, model.slicing.timing, cache, work, job, hearing)
        if not exists(cache.entities[job.row]) and (_carries_evidence(job) or job.kind == Kind.UNUSABLE):
            hear(model.rules, cache, work, job, hearing)
    if _carries_evidence(job):
        drafted = _open_record(model, cache, work, job, order, batch)
        work.outcomes[job.record].accepted = drafted == Draft.UNCHANGED
        job.drafted = drafted == Draft.REVISED
    else:
        job.drafted = _open_command(model, cache, work, job, order)
    if job.drafted:
        list_steps(model, cache, work, job, order, scratch)


@inline
def _accept(model: NativeModel, cache: EntityCache, work: Work, job: Record, order: Ints) -> None:
    outcome = work.outcomes[job.record]
    outcome.posteriors = job.length - job.first_published
    thin(model.thinning, cache, work, job, order)
    if _carries_evidence(job):
        commit(model.slicing, cache, work, job, order)
        outcome.accepted = True
    else:
        cache.entities[job.row].fresh = job.length
        cache.entities[job.row].changed = 1


@inline
def _settle(model: NativeModel, cache: EntityCache, work: Work, index: int, hearing: Hearing) -> None:
    """Leaves the job with the record that it is to take next."""
    job = work.jobs[index]
    outcome = work.outcomes[job.record]
    revised = job.drafted and job.impossible_at == NONE
    if revised:
        _accept(model, cache, work, job, work.drafts[index])
    elif job.drafted and roll_back(model.slicing, cache, work, job, work.drafts[index]):
        return
    if outcome.accepted and model.rules.watches_silence:
        hear(model.rules, cache, work, job, hearing)
    if revised:
        if job.kind == Kind.RESET:
            resolve_all(model.rules, cache, work, job, Cause.RESET)
        newest = mark_newest(cache, work, job)
        if newest != NONE and _carries_evidence(job) and work.infers:
            judge(model.rules, cache, work, job, newest)
    job.record = outcome.successor


@entry
def track(
    model: NativeModel, cache: EntityCache, work: Work, trials: Work, batch: Batch, rows: Ints, hearing: Hearing
) -> bool:
    """Applies every record. False if it has stopped for want of room: make some, and call it again to go on."""
    counts = work.counts[0]
    if not counts.claimed:
        _link_records(work, rows)
    while True:
        _fill_jobs(work, rows)
        if not counts.jobs:
            return True
        if not _has_room_for_wave(model.slicing, cache, work):
            return False
        for index in range(counts.jobs):
            work.jobs[index].row = rows[work.jobs[index].record]
            _open(model, cache, work, index, batch, hearing)
        if work.infers:
            execute(model, cache, work, counts.jobs)
        first_event = counts.alert_events
        for index in range(counts.jobs):
            _settle(model, cache, work, index, hearing)
        if counts.alert_events > first_event:
            find_drivers(model, cache, work, trials, first_event)


@entry
def posteriors_in_order(outcomes: Record, places: Ints) -> int:
    """Lists where the records' posteriors are, in the order of the records. Returns how many there are."""
    count = 0
    for outcome in outcomes:
        for k in range(outcome.posteriors):
            places[count] = outcome.first_posterior + k
            count += 1
    return count
