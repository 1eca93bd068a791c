"""Hands each slice over to learning once its evidence is final, so that learning needs no rules of time of its own."""

from streamdbn.arrays import Ints, Record
from streamdbn.native.jit import apart, inline
from streamdbn.tracking.cache import EntityCache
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
