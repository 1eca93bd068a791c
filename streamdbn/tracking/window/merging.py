"""Merges a record's readings with those that its slice has, into the entity's spare slot."""

import math
from typing import NamedTuple

from streamdbn.arrays import Floats, Record
from streamdbn.native.jit import inline
from streamdbn.tracking.cache import EMPTY_SLOT, EntityCache, forget_packing
from streamdbn.tracking.lists import items_of, resize
from streamdbn.tracking.state import NEVER, Kind
from streamdbn.tracking.window.means import Effect, add_to_mean, copy_spans, is_lone, settle_means
from streamdbn.tracking.window.reading_logs import add_to_log, copy_log, settle_log
from streamdbn.tracking.window.renewals import drop_old_readings, has_renewal
from streamdbn.tracking.window.slicing import (
    Repeats,
    Slicing,
    copy_evidence,
    copy_reading,
    likelihood_count,
    takes_mean,
)


class Merge(NamedTuple):
    changed: bool  # whether the slice's evidence has
    split: bool  # whether a reset has dropped any of its readings
    too_late: bool  # whether a reading's time is among those that a mean no longer keeps apart
    crowded: bool  # whether the log would be over its limit


@inline
def _same_reading(slicing: Slicing, first: Floats, second: Floats, column: int) -> bool:
    same: bool = first[column] == second[column]
    if same:
        start = slicing.soft_at[column]
        for k in range(start, start + likelihood_count(slicing, column, first[column])):
            same &= first[k] == second[k]
    return same


@inline
def _open_slice(slicing: Slicing, cache: EntityCache, spare: int, time: int, given: Floats) -> bool:
    """The usual case, with nothing to merge. Says whether the record has any reading."""
    found = False
    copy_evidence(slicing, given, cache.evidence[spare])
    for column in range(len(slicing.states)):
        cache.times[spare, column] = time
        found |= not math.isnan(given[column])
    if slicing.most_spans:
        resize(cache.spans, spare, 0)
    return found


@inline
def _copy_slice(slicing: Slicing, cache: EntityCache, existing: int, spare: int, after: int) -> bool:
    """The readings after this time, logs apart. Says whether any was left out."""
    dropped = False
    copy_evidence(slicing, cache.evidence[existing], cache.evidence[spare])
    for column in range(len(slicing.states)):
        cache.times[spare, column] = cache.times[existing, column]
        if cache.times[existing, column] <= after and not math.isnan(cache.evidence[existing, column]):
            cache.evidence[spare, column] = math.nan
            dropped = True
    if slicing.most_spans and copy_spans(cache, existing, spare, after):
        # A mean may have lost all its spans, or only some.
        for span in items_of(cache.spans, existing):
            cache.evidence[spare, span.column] = math.nan
        settle_means(slicing, cache, spare)
        dropped = True
    return dropped


@inline
def _keep_last(slicing: Slicing, cache: EntityCache, job: Record, spare: int, column: int, given: Floats) -> bool:
    """For a variable that has a reading already. Says whether its value has changed."""
    evidence = cache.evidence[spare]
    earlier_time = cache.times[spare, column]
    same = _same_reading(slicing, evidence, given, column)
    job.overwritten += not (same and earlier_time == job.time)
    if job.time < earlier_time:
        return False
    copy_reading(slicing, given, evidence, column)
    cache.times[spare, column] = job.time
    return not same


@inline
def _add_readings(slicing: Slicing, cache: EntityCache, job: Record, spare: int, given: Floats) -> tuple[bool, bool]:
    """Logs apart. Says whether the evidence has changed, and whether a reading is too late."""
    changed = False
    averaged = False
    for column in range(len(slicing.states)):
        if math.isnan(given[column]) or slicing.repeats[column] == Repeats.EACH:
            continue
        if math.isnan(cache.evidence[spare, column]):
            copy_reading(slicing, given, cache.evidence[spare], column)
            cache.times[spare, column] = job.time
            changed = True
        elif not takes_mean(slicing, column) or _corrects_lone_reading(slicing, cache, job, spare, column):
            changed |= _keep_last(slicing, cache, job, spare, column, given)
        else:
            effect = add_to_mean(slicing, cache, spare, column, job.time, given[column])
            if effect == Effect.TOO_LATE:
                return False, True
            job.overwritten += effect == Effect.CORRECTED
            changed |= effect != Effect.NOTHING
            averaged = True
    if averaged:
        settle_means(slicing, cache, spare)
    return changed, False


@inline
def _corrects_lone_reading(slicing: Slicing, cache: EntityCache, job: Record, spare: int, column: int) -> bool:
    corrects = slicing.repeats[column] == Repeats.MEAN_BY_TIME
    return corrects and cache.times[spare, column] == job.time and is_lone(cache, spare, column)


@inline
def merge(slicing: Slicing, cache: EntityCache, job: Record, existing: int, spare: int, given: Floats) -> Merge:
    """A reset first drops the readings that are not later than it."""
    after = job.time if job.kind == Kind.RESET else NEVER
    split = False
    too_late = False
    crowded = False
    forget_packing(cache, spare)
    if existing == EMPTY_SLOT:
        changed = _open_slice(slicing, cache, spare, job.time, given)
    else:
        split = _copy_slice(slicing, cache, existing, spare, after)
        changed, too_late = _add_readings(slicing, cache, job, spare, given)
    if slicing.most_logged:
        split |= copy_log(cache, existing, spare, after)
        if add_to_log(slicing, cache, spare, job.time, given):
            changed = True
            crowded = cache.logs.heads[spare].length > slicing.most_logged
        settle_log(slicing, cache, spare)
    if has_renewal(slicing, cache, spare):
        changed |= drop_old_readings(slicing, cache, spare)
    return Merge(changed, split, too_late, crowded)


@inline
def has_evidence(slicing: Slicing, cache: EntityCache, slot: int) -> bool:
    found = False
    for column in range(len(slicing.states)):
        found |= not math.isnan(cache.evidence[slot, column])
    return found


@inline
def keep_times(slicing: Slicing, cache: EntityCache, existing: int, spare: int) -> bool:
    """A later time on an equal value changes no posterior, but it decides which reading stands in future."""
    moved = False
    for column in range(len(slicing.states)):
        if cache.times[spare, column] > cache.times[existing, column] and not math.isnan(
            cache.evidence[existing, column]
        ):
            cache.times[existing, column] = cache.times[spare, column]
            forget_packing(cache, existing)
            moved = True
    return moved
