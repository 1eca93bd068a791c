"""Tells of what leaves a window: the journal's pages, and slices for learning, which so needs no rules of time.

A slice is handed over when it stops being recent. A revision takes back those that it goes over, and hands them again.
"""

from streamdbn.arrays import Ints, Record
from streamdbn.native.jit import apart, inline
from streamdbn.tracking.cache import EntityCache, empty_journal
from streamdbn.tracking.lists import append, items_of
from streamdbn.tracking.window.slicing import Slicing, copy_evidence, set_ages
from streamdbn.tracking.work import Departure, Work


@inline
def announce(work: Work, job: Record, kind: int, number: int) -> None:
    if not work.hands_over:
        return
    counts = work.counts[0]
    departure = work.departures[counts.departures]
    counts.departures += 1
    departure.record = job.record
    departure.kind = kind
    departure.number = number
    departure.age = 0
    departure.log_length = 0


@inline
def change_pages(work: Work, job: Record, first: int, last: int, end: int) -> None:
    """Lists the page that has been written up to `end`. If nothing has, these pages are dropped."""
    counts = work.counts[0]
    change = work.page_changes[counts.page_changes]
    counts.page_changes += 1
    change.record = job.record
    change.first = first
    change.last = last
    change.start = counts.page_bytes
    change.end = end
    counts.page_bytes = end


@inline
def drop_journal(cache: EntityCache, work: Work, job: Record) -> None:
    entity = cache.entities[job.row]
    if entity.last_page:
        change_pages(work, job, max(entity.first_page, 1), entity.last_page, work.counts[0].page_bytes)
    empty_journal(entity)


@apart
def _hand_over(slicing: Slicing, cache: EntityCache, work: Work, job: Record, slots: Ints) -> None:
    for slot in slots:
        announce(work, job, Departure.SLICE, cache.slots[slot].number)
        index = work.counts[0].departures - 1
        work.departures[index].age = cache.slots[slot].age
        copy_evidence(slicing, cache.evidence[slot], work.departed[index])
        if slicing.most_logged:
            work.departures[index].log_length = cache.logs.heads[slot].length
            for reading in items_of(cache.logs, slot):
                copy = append(work.departed_logs, 0)
                copy.column = reading.column
                copy.time = reading.time
                copy.value = reading.value


@inline
def hand_over(slicing: Slicing, cache: EntityCache, work: Work, job: Record, slots: Ints) -> None:
    """Their ages must be up to date."""
    if work.hands_over:
        _hand_over(slicing, cache, work, job, slots)


@inline
def hand_over_open(slicing: Slicing, cache: EntityCache, work: Work, job: Record, end: int) -> None:
    """The entity's open slices before this position, as they were last committed."""
    if work.hands_over:
        entity = cache.entities[job.row]
        order = cache.order[job.row]
        set_ages(slicing.timing, cache, order, entity.has_checkpoint, end)
        _hand_over(slicing, cache, work, job, order[entity.retired : end])
