"""Judges an entity's alerts after each of its records, and lists their changes as events."""

import math
from enum import IntEnum

from streamdbn.arrays import Record
from streamdbn.native.jit import apart, inline
from streamdbn.tracking.cache import EntityCache
from streamdbn.tracking.signals.rules import AlertRules, Watched, value_of
from streamdbn.tracking.state import NEVER
from streamdbn.tracking.work import NONE, Work

# A slice is no longer the newest once this many earlier ones have opened since it did.
_PASSED_OVER = 3
_SHORTEST_RUN = 16  # of late slices, that alerts follow


class Cause(IntEnum):
    """Of an event. Users see the name in lower case."""

    LEVEL = 0
    RESET = 1
    DELETE = 2
    SILENCE = 3
    HEARD = 4
    REMOVED = 5
    AFRESH = 6


@inline
def is_firing(status: Record) -> bool:
    return bool(status.changes % 2)


@inline
def _add_event(cache: EntityCache, work: Work, job: Record, alert: int, number: int, cause: int) -> Record:
    counts = work.counts[0]
    event = work.alert_events[counts.alert_events]
    counts.alert_events += 1
    event.record = job.record
    event.row = job.row
    event.alert = alert
    event.number = number
    event.cause = cause
    event.changes = cache.alerts[job.row, alert].changes
    event.posterior = NONE
    event.judged = NONE
    event.deadline = NEVER
    event.moment = 0
    event.value = math.nan
    event.driver_count = 0
    return event


@inline
def _break_streak(status: Record) -> None:
    status.streak = 0
    status.verdict = False
    status.changed_in_slice = False


@inline
def change(cache: EntityCache, work: Work, job: Record, alert: int, number: int, cause: int) -> Record:
    """Fires the alert, or resolves it if it is firing."""
    status = cache.alerts[job.row, alert]
    status.changes += 1
    _break_streak(status)
    # The rest of the event is kept once its drivers are known.
    kept = cache.kept_events[job.row, alert, status.changes % 2]
    kept.changes = status.changes
    kept.number = number
    cache.entities[job.row].edition += 1
    cache.entities[job.row].changed = 1
    return _add_event(cache, work, job, alert, number, cause)


@apart
def resolve_all(rules: AlertRules, cache: EntityCache, work: Work, job: Record, cause: int) -> None:
    for alert in range(len(rules.alerts)):
        _break_streak(cache.alerts[job.row, alert])
        if is_firing(cache.alerts[job.row, alert]):
            change(cache, work, job, alert, job.number, cause)


@inline
def resolve_removed(rules: AlertRules, cache: EntityCache, work: Work, job: Record) -> None:
    """In the slice on which the entity's alerts were last judged."""
    judged = cache.entities[job.row].judged
    for alert in range(rules.configured, len(rules.alerts)):
        if is_firing(cache.alerts[job.row, alert]):
            change(cache, work, job, alert, job.number if judged == NEVER else judged, Cause.REMOVED)


@inline
def mark_newest(cache: EntityCache, work: Work, job: Record) -> int:
    """After any commit: the job's posterior for the entity's newest slice, or NONE if it has none for that."""
    entity = cache.entities[job.row]
    count = job.length - job.first_published
    for back in range(min(count, entity.length - entity.has_checkpoint)):
        slot = cache.slots[cache.order[job.row, entity.length - 1 - back]]
        if slot.passed < _PASSED_OVER:
            posterior: int = job.first_posterior + count - 1 - back
            work.posteriors[posterior].newest = True
            return posterior
    return NONE


@inline
def _calls_for_change(rule: Record, status: Record, value: float) -> bool:
    raised: bool = rule.sign * value >= rule.sign * rule.raise_at
    if not is_firing(status):
        return raised
    return not raised and rule.sign * value <= rule.sign * rule.clear_at


@inline
def follows_late_records(entity: Record, reorder: int) -> bool:
    """So many have come since its newest slice that they are probably the right times, and that one is wrong.

    Fewer show that if they are further behind it than the journal is long.
    """
    return bool(entity.passes >= reorder or (entity.passes >= _SHORTEST_RUN and entity.missing > reorder))


@inline
def _changed_later(cache: EntityCache, row: int, alert: int, number: int, reorder: int) -> bool:
    """Whether a later slice has changed the alert. An upload must not undo that, until it looks like a wrong clock."""
    entity = cache.entities[row]
    kept = cache.kept_events[row, alert, cache.alerts[row, alert].changes % 2]
    newest = cache.slots[cache.order[row, entity.length - 1]].number
    looks_wrong = entity.passes >= reorder - 1 or follows_late_records(entity, reorder)
    return bool(kept.changes and number < kept.number <= newest and not looks_wrong)


@inline
def judge(rules: AlertRules, reorder: int, cache: EntityCache, work: Work, job: Record, posterior: int) -> None:
    entity = cache.entities[job.row]
    number = work.posteriors[posterior].number
    for alert in range(rules.configured):
        rule = rules.alerts[alert]
        status = cache.alerts[job.row, alert]
        if rule.watched == Watched.SILENT:
            continue
        if number > entity.judged:
            status.streak = status.streak + 1 if status.verdict else 0
        if number != entity.judged:
            status.changed_in_slice = False
        value = value_of(rule.watched, rule.column, work.results[posterior])
        status.verdict = _calls_for_change(rule, status, value) and not _changed_later(
            cache, job.row, alert, number, reorder
        )
        if status.verdict and status.streak + 1 >= rule.hold and not status.changed_in_slice:
            event = change(cache, work, job, alert, number, Cause.LEVEL)
            event.value = value
            event.judged = posterior
            if is_firing(status):
                event.posterior = posterior
            status.changed_in_slice = True
    entity.judged = number
