"""Lists the propagations that bring a drafted window up to date."""

import math

from streamdbn.arrays import Ints, Record
from streamdbn.native.jit import inline
from streamdbn.native.lanes import pointer, prefetch, shift
from streamdbn.tracking.state import (
    EMPTY,
    GENERAL,
    NEVER,
    NO_EVIDENCE,
    POSTS,
    REVERSE_SENSORS,
    SENSORS,
    Fleet,
    Shape,
    Work,
)
from streamdbn.tracking.timing import Timing

_MOST_PREFETCHED = 512


def most_steps(window: int, smooth: int) -> int:
    """For one job."""
    return (window + 1) * (2 + (2 * smooth + 3 if smooth else 0))


def scratch_slots(smooth: int) -> int:
    """For one job: the belief at the end of a gap; those of the empty slices that smoothing passes; one that travels
    back.
    """
    return 1 + (smooth + 3 if smooth else 0)


@inline
def _add(work: Work, job: Record, family: int, age: int, number: int, prior: int, target: int, evidence: int) -> Record:
    step = work.steps[job.end]
    job.end += 1
    step.family, step.age, step.number, step.times = family, age, number, 1
    step.prior, step.next, step.evidence = prior, target, evidence
    step.result = step.position = step.blank = -1
    return step


@inline
def _family(shape: Shape, fleet: Fleet, slot: int) -> int:
    for column in shape.hidden:
        if not math.isnan(fleet.evidence[slot, column]):
            return GENERAL
    return SENSORS


@inline
def _cross(fleet: Fleet, work: Work, job: Record, source: int, target: int, age: int) -> int:
    """Takes the belief in `source` through empty slices up to this age. Returns the slot that then holds it."""
    start = fleet.slots[source]
    if start.age >= age:
        return source
    _add(work, job, EMPTY, start.age + 1, start.number + 1, source, target, NO_EVIDENCE).times = age - start.age
    return target


@inline
def _smooth(
    timing: Timing, shape: Shape, fleet: Fleet, work: Work, job: Record, order: Ints, position: int, scratch: int
) -> int:
    """Adds the steps for the posterior `smooth` slices before the one at `position`. Returns that slice, or NEVER."""
    newest = fleet.slots[order[position]].age
    oldest, start = newest - timing.smooth, position
    while start > 0 and fleet.slots[order[start]].age >= max(oldest, 1):
        start -= 1
    if oldest < 0 or (start == 0 and job.based and fleet.slots[order[0]].age >= oldest):
        return NEVER
    # The slot `scratch + age - oldest + 1` stands in for the empty slice of that age.
    prior = _cross(fleet, work, job, order[start], scratch, oldest - 1)
    before_oldest, k = prior, start + (oldest > 0)
    for age in range(oldest, newest):
        slot = fleet.slots[order[k]]
        if slot.age == age:
            prior, k = order[k], k + 1
        else:
            prior = _add(
                work, job, EMPTY, age, slot.number - (slot.age - age), prior, scratch + age - oldest + 1, NO_EVIDENCE
            ).next
    later, travelling, k, number = order[position], scratch + timing.smooth + 2, position, 0
    for age in range(newest, oldest - 1, -1):
        filled = k >= 0 and fleet.slots[order[k]].age == age
        own, number = (order[k], fleet.slots[order[k]].number) if filled else (NO_EVIDENCE, number - 1)
        k -= filled
        prior = (
            before_oldest
            if age == oldest
            else order[k]
            if fleet.slots[order[k]].age == age - 1
            else scratch + age - oldest
        )
        step = _add(
            work, job, _family(shape, fleet, own) - SENSORS + REVERSE_SENSORS, age, number, prior, travelling, own
        )
        step.filtered, step.later, later = own if filled else scratch + age - oldest + 1, later, travelling
    step.result = job.first_post + position - job.first
    return number


@inline
def list_steps(timing: Timing, shape: Shape, fleet: Fleet, work: Work, job: Record, order: Ints, scratch: int) -> None:
    """From `job.end` on. Slices before `job.first` are worked out only if stale, and are not published."""
    job.cursor, job.first_post, job.failed = job.end, work.spans[job.record, 0], -1
    # A record that is tried again keeps the posts that it had.
    if job.first_post < 0:
        job.first_post = work.counters[POSTS]
        work.counters[POSTS] += job.length - job.first + (job.withdrawn >= 0)
    for position in range(min(fleet.entities[job.row].valid, job.first), job.length):
        own, slot, prior, restarted = order[position], fleet.slots[order[position]], NO_EVIDENCE, False
        slot.age = 0
        if position:
            previous = fleet.slots[order[position - 1]]
            restarted = slot.number - previous.number > timing.max_gap
            if not restarted:
                slot.age = previous.age + (1 if timing.pause else slot.number - previous.number)
                prior = _cross(fleet, work, job, order[position - 1], scratch, slot.age - 1)
        step = _add(work, job, _family(shape, fleet, own), slot.age, slot.number, prior, own, own)
        step.position, step.earlier = position, order[position - 1] if slot.age else NO_EVIDENCE
        # A whole wave is listed before any of it runs, which is time enough to fetch these from memory.
        for cell in range(0, fleet.beliefs.shape[1] if fleet.beliefs.shape[1] <= _MOST_PREFETCHED else 0, 8):
            prefetch(shift(pointer(fleet.beliefs[prior]), cell))
            prefetch(shift(pointer(fleet.beliefs[own]), cell))
        if position >= job.first:
            step.result = job.first_post + position - job.first
            post = work.posts[step.result]
            post.record, post.number, post.restarted = job.record, slot.number, restarted
            post.shown, post.newest = 1, 0
            post.smoothed = (
                _smooth(timing, shape, fleet, work, job, order, position, scratch + 1) if timing.smooth else NEVER
            )


@inline
def list_trial(shape: Shape, fleet: Fleet, work: Work, job: Record, order: Ints, start: int, scratch: int) -> None:
    """Filters the slices from `start` on again, in the scratch slot, without the column `job.position`."""
    job.cursor, prior = job.end, order[start - 1] if fleet.slots[order[start]].age else NO_EVIDENCE
    for position in range(start, len(order)):
        own, slot = order[position], fleet.slots[order[position]]
        gap = slot.age - 1 - fleet.slots[order[position - 1]].age if slot.age else 0
        if gap:
            number = fleet.slots[order[position - 1]].number + 1
            _add(work, job, EMPTY, slot.age - gap, number, prior, scratch, NO_EVIDENCE).times, prior = gap, scratch
        step = _add(work, job, _family(shape, fleet, own), slot.age, slot.number, prior, scratch, own)
        step.blank, prior = job.position, scratch
    work.steps[job.end - 1].result = job.first_post
