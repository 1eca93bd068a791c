"""Takes a batch through the windows in waves, each with at most one record of any entity.

A wave opens a job for each record, runs all the jobs' propagations together, and then settles each job.
"""

from streamdbn.arrays import Ints, Record
from streamdbn.limits import READINGS_PER_SLICE
from streamdbn.native.jit import apart, entry, inline, shared
from streamdbn.native.pinning import Pinned, unpinned
from streamdbn.tracking.cache import EntityCache, exists, forget, forget_alerts
from streamdbn.tracking.execution import execute
from streamdbn.tracking.journal.refiltering import (
    draft_catching_up,
    draft_restored,
    go_back,
    settle_catching_up,
)
from streamdbn.tracking.journal.stalls import pay_debt, stall, why_stalled
from streamdbn.tracking.journal.tails import extend_tail, has_room_for_pages, room_for_tails
from streamdbn.tracking.lists import has_room
from streamdbn.tracking.native_model import NativeModel, Tracking
from streamdbn.tracking.prefetching import AHEAD, prefetch_outline, prefetch_window
from streamdbn.tracking.signals.drivers import find_drivers
from streamdbn.tracking.signals.judging import (
    Cause,
    follows_late_records,
    judge,
    mark_newest,
    resolve_all,
    resolve_removed,
)
from streamdbn.tracking.signals.silence import Hearing, fire_if_silent, hear
from streamdbn.tracking.signals.thinning import thin
from streamdbn.tracking.state import NEVER, Batch, Kind
from streamdbn.tracking.steps import begin_steps, list_steps
from streamdbn.tracking.stored.rows import RowFormat
from streamdbn.tracking.timing import slice_of
from streamdbn.tracking.window.departures import announce, drop_journal, hand_over_open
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
from streamdbn.tracking.work import NONE, Departure, Stall, Work


@shared
def room_for_wave(slicing: Slicing, cache: EntityCache, work: Work) -> tuple[int, int, int]:
    """The items that one wave may add to the spans, to the logs, and to the logs that are handed over."""
    # A packed slice may have been written under another `time.repeats`.
    most_spans = max(slicing.most_spans, READINGS_PER_SLICE) + 2 * len(slicing.states)
    spans = len(work.jobs) * most_spans if slicing.most_spans else 0
    logged = len(work.jobs) * 2 * slicing.most_logged
    departed = work.departed_logs.heads[0]["length"] + cache.logs.used[0] + logged if work.hands_over else 0
    return spans, logged, departed


@inline
def _has_room_for_wave(slicing: Slicing, cache: EntityCache, work: Work) -> bool:
    spans, logged, departed = room_for_wave(slicing, cache, work)
    if not (has_room(cache.tails, room_for_tails(work)) and has_room_for_pages(work)):
        return False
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
        outcome.stall = Stall.NOT_STALLED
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
    drop_journal(cache, work, job)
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
def _open_command(
    model: NativeModel, form: RowFormat, cache: EntityCache, work: Work, job: Record, order: Ints
) -> bool:
    """True if there is anything to propagate."""
    entity = cache.entities[job.row]
    if job.kind == Kind.RESTORE:
        return draft_restored(form, cache, work, job, order)
    if job.kind == Kind.CONCLUDE:
        begin_draft(cache, job, order)
        job.first_published = job.retired
        judges = entity.revised and not follows_late_records(entity, model.slicing.timing.reorder)
        entity.revised = 0
        entity.revised_from = NEVER
        return bool(judges and job.first_published < job.length)
    if job.kind == Kind.FLUSH:
        begin_draft(cache, job, order)
        publish_from_first_due(cache, job, order)
        return bool(job.first_published < job.length)
    if job.kind == Kind.HAND_OVER:
        hand_over_open(model.slicing, cache, work, job, entity.length)
    elif job.kind == Kind.GO_BACK:
        go_back(form, cache, work, job)
    elif job.kind == Kind.DEFER:
        work.outcomes[job.record].accepted = True
        entity.late_count = 0
        entity.boundary = NEVER
        entity.changed = 1
    elif job.kind == Kind.DELETE or job.kind == Kind.EXPIRE or job.kind == Kind.START_AFRESH:
        _remove_entity(model, cache, work, job)
    return False


@inline
def _carries_evidence(job: Record) -> bool:
    return bool(job.kind == Kind.READINGS or job.kind == Kind.RESET)


@inline
def _draft(
    model: NativeModel,
    form: RowFormat,
    cache: EntityCache,
    work: Work,
    job: Record,
    order: Ints,
    batch: Batch,
    hearing: Hearing,
) -> bool:
    """True if there is anything to propagate."""
    if job.kind != Kind.START_AFRESH:
        resolve_removed(model.rules, cache, work, job)
    if not work.revises:
        pay_debt(cache.entities[job.row], job)
        if model.rules.watches_silence:
            fire_if_silent(model.rules, model.slicing.timing, cache, work, job, hearing)
            if not exists(cache.entities[job.row]) and (_carries_evidence(job) or job.kind == Kind.UNUSABLE):
                hear(model.rules, cache, work, job, hearing)
    if not _carries_evidence(job):
        return _open_command(model, form, cache, work, job, order)
    drafted = _open_record(model, cache, work, job, order, batch)
    work.outcomes[job.record].accepted = drafted == Draft.UNCHANGED
    return drafted == Draft.REVISED


@inline
def _open(
    model: NativeModel, form: RowFormat, cache: EntityCache, work: Work, index: int, batch: Batch, hearing: Hearing
) -> None:
    """Settles the job's record at once if it can, and otherwise drafts its window and lists the steps."""
    job = work.jobs[index]
    order = work.drafts[index]
    job.kind = batch.kinds[job.record]
    job.time = batch.times[job.record]
    job.number = slice_of(model.slicing.timing, job.time)
    job.source = batch.sources[job.record]
    job.drafted = False
    job.catches_up = cache.entities[job.row].unfiltered > 0
    scratch = begin_steps(work, index)
    if job.catches_up:
        job.drafted = draft_catching_up(form, cache, work, job, order)
    elif job.kind != Kind.CATCH_UP:
        reason = Stall.NOT_STALLED if work.revises else why_stalled(model.slicing.timing, cache, job)
        if reason == Stall.NOT_STALLED:
            job.drafted = _draft(model, form, cache, work, job, order, batch, hearing)
        else:
            stall(work, job, reason)
    if job.drafted:
        list_steps(model, cache, work, job, order, scratch)


@inline
def _accept(model: NativeModel, form: RowFormat, cache: EntityCache, work: Work, job: Record, order: Ints) -> None:
    entity = cache.entities[job.row]
    outcome = work.outcomes[job.record]
    outcome.posteriors = job.length - job.first_published
    if job.kind == Kind.CONCLUDE:
        for posterior in work.posteriors[job.first_posterior : job.first_posterior + outcome.posteriors]:
            posterior.shown = False
    elif outcome.posteriors or job.kind != Kind.RESTORE:
        thin(model.thinning, cache, work, job, order)
    if not (_carries_evidence(job) or job.kind == Kind.RESTORE):
        entity.fresh = job.length
        entity.changed = 1
        return
    if job.kind == Kind.RESET:
        drop_journal(cache, work, job)
    extend_tail(form, cache, work, job, order)
    commit(model.slicing, cache, work, job, order)
    entity.revised |= work.revises and _carries_evidence(job)
    outcome.accepted = True


@inline
def _judge_newest(model: NativeModel, cache: EntityCache, work: Work, job: Record) -> None:
    """A revision passes through old slices, so as a rule only its conclusion is judged."""
    followed = _carries_evidence(job) and follows_late_records(cache.entities[job.row], model.slicing.timing.reorder)
    if work.revises and job.kind != Kind.CONCLUDE and not followed:
        return
    newest = mark_newest(cache, work, job)
    if newest != NONE and job.kind != Kind.FLUSH and work.infers:
        judge(model.rules, model.slicing.timing.reorder, cache, work, job, newest)


@inline
def _settle(model: NativeModel, form: RowFormat, cache: EntityCache, work: Work, index: int, hearing: Hearing) -> None:
    """Leaves the job with the record that it is to take next."""
    job = work.jobs[index]
    outcome = work.outcomes[job.record]
    if job.catches_up and settle_catching_up(model.slicing, cache, work, job):
        return
    if job.catches_up or outcome.stall:
        job.record = NONE
        return
    revised = job.drafted and job.impossible_at == NONE
    if revised:
        _accept(model, form, cache, work, job, work.drafts[index])
    elif job.drafted and roll_back(model.slicing, cache, work, job, work.drafts[index]):
        return
    if outcome.accepted and model.rules.watches_silence and not work.revises:
        hear(model.rules, cache, work, job, hearing)
    if revised:
        if job.kind == Kind.RESET:
            resolve_all(model.rules, cache, work, job, Cause.RESET)
        _judge_newest(model, cache, work, job)
    job.record = outcome.successor


@inline
def _look_ahead(cache: EntityCache, work: Work, rows: Ints, index: int) -> None:
    """To the records that are next to be claimed, one for each job that is opened."""
    record = work.counts[0].claimed + index
    if record < len(rows):
        prefetch_outline(cache, rows[record])
    if index + AHEAD < work.counts[0].jobs:
        prefetch_window(cache, rows[work.jobs[index + AHEAD].record])


@entry
def track(tracking: Pinned[Tracking], batch: Batch, rows: Ints, hearing: Hearing) -> bool:
    """Applies every record but those that stall.

    False if it has stopped for want of room: make some, and call it again to go on.
    """
    model, form, cache, work, trials = unpinned(tracking)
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
            _look_ahead(cache, work, rows, index)
            work.jobs[index].row = rows[work.jobs[index].record]
            _open(model, form, cache, work, index, batch, hearing)
        if work.infers:
            execute(model, cache, work, counts.jobs)
        first_event = counts.alert_events
        for index in range(counts.jobs):
            _settle(model, form, cache, work, index, hearing)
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
