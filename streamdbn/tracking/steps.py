"""Lists the propagations that bring a drafted window up to date."""

import math

from streamdbn.arrays import Ints, Record
from streamdbn.native.jit import apart, inline
from streamdbn.native.lanes import pointer, prefetch, shift
from streamdbn.tracking.cache import EMPTY_SLOT, FIRST_SCRATCH, NO_SLOT, EntityCache
from streamdbn.tracking.native_model import NativeModel
from streamdbn.tracking.state import NEVER
from streamdbn.tracking.window.slicing import set_ages
from streamdbn.tracking.work import NONE, Tape, Work

_WIDEST_PREFETCHED = 512
_FLOATS_IN_CACHE_LINE = 8


def most_steps(window: int, smooth: int) -> int:
    """For one job."""
    smoothing = 2 * smooth + 3 if smooth else 0
    return (window + 1) * (2 + smoothing)


def scratch_slots(smooth: int) -> int:
    """For one job: one for the end of a gap and, for smoothing, one that travels back and one for each slice passed."""
    return smooth + 4 if smooth else 1


@inline
def begin_steps(work: Work, index: int) -> int:
    """Gives a job its share of the list of steps. Returns the first of its scratch slots."""
    job = work.jobs[index]
    job.next_step = index * (len(work.steps) // len(work.jobs))
    job.end_step = job.next_step
    job.impossible_at = NONE
    return FIRST_SCRATCH + index * work.scratch_slots


@inline
def _add_step(work: Work, job: Record, tape: int, age: int, number: int, source: int, target: int) -> Record:
    step = work.steps[job.end_step]
    job.end_step += 1
    step.tape = tape
    step.age = age
    step.number = number
    step.source = source
    step.target = target
    step.repeats = 1
    step.evidence = EMPTY_SLOT
    step.posterior = NONE
    step.position = NONE
    step.left_out = NONE
    return step


@inline
def _observes_hidden(model: NativeModel, cache: EntityCache, slot: int) -> bool:
    found = False
    for column in model.hidden:
        found |= not math.isnan(cache.evidence[slot, column])
    return found


@inline
def _add_slice(
    model: NativeModel, cache: EntityCache, work: Work, job: Record, slot: int, source: int, target: int
) -> Record:
    tape = Tape.GENERAL if _observes_hidden(model, cache, slot) else Tape.SENSORS
    step = _add_step(work, job, tape, cache.slots[slot].age, cache.slots[slot].number, source, target)
    step.evidence = slot
    return step


@inline
def _add_gap(cache: EntityCache, work: Work, job: Record, after: int, age: int, source: int, target: int) -> int:
    """The empty slices between the slot `after` and the slice of this age. Returns the slot of the belief then."""
    start = cache.slots[after]
    gap = age - 1 - start.age
    if gap <= 0:
        return source
    step = _add_step(work, job, Tape.EMPTY, start.age + 1, start.number + 1, source, target)
    step.repeats = gap
    return target


@apart
def _add_smoothing(
    model: NativeModel, cache: EntityCache, work: Work, job: Record, order: Ints, position: int, scratch: int
) -> int:
    """The steps for the posterior `smooth` slices before the one at `position`. Returns that slice, or NEVER."""
    newest_age = cache.slots[order[position]].age
    oldest_age = newest_age - model.slicing.timing.smooth
    if oldest_age < 0:
        return NEVER
    start = position
    while start > 0 and cache.slots[order[start]].age >= max(oldest_age, 1):
        start -= 1
    if start == 0 and job.has_checkpoint and cache.slots[order[0]].age >= oldest_age:
        return NEVER
    travelling = scratch
    # The belief after an empty slice is kept in the slot `stand_ins + age`.
    stand_ins = scratch + 2 - oldest_age

    # Forward, for the beliefs of the empty slices. Those with evidence have theirs.
    before_oldest = _add_gap(cache, work, job, order[start], oldest_age, order[start], stand_ins + oldest_age - 1)
    prior = before_oldest
    ahead = start + 1 if oldest_age > 0 else start  # the position of the next slice with evidence
    for age in range(oldest_age, newest_age):
        slot = cache.slots[order[ahead]]
        if slot.age == age:
            prior = order[ahead]
            ahead += 1
        else:
            _add_step(work, job, Tape.EMPTY, age, slot.number - (slot.age - age), prior, stand_ins + age)
            prior = stand_ins + age

    # And back.
    later = order[position]
    behind = position  # the position of the next slice with evidence, going back
    number: int = cache.slots[later].number
    for age in range(newest_age, oldest_age - 1, -1):
        if behind >= 0 and cache.slots[order[behind]].age == age:
            evidence = order[behind]
            filtered = evidence
            number = cache.slots[evidence].number
            behind -= 1
        else:
            evidence = EMPTY_SLOT
            filtered = stand_ins + age
            number -= 1
        if age == oldest_age:
            prior = before_oldest
        elif cache.slots[order[behind]].age == age - 1:
            prior = order[behind]
        else:
            prior = stand_ins + age - 1
        tape = Tape.REVERSE_GENERAL if _observes_hidden(model, cache, evidence) else Tape.REVERSE_SENSORS
        step = _add_step(work, job, tape, age, number, prior, travelling)
        step.evidence = evidence
        step.filtered = filtered
        step.later = later
        later = travelling
    work.steps[job.end_step - 1].posterior = job.first_posterior + position - job.first_published
    return number


@inline
def _prefetch_belief(cache: EntityCache, slot: int) -> None:
    """A whole wave is listed before any of it runs, which is time enough to fetch a small belief from memory."""
    width = cache.beliefs.shape[1]
    if width <= _WIDEST_PREFETCHED:
        for cell in range(0, width, _FLOATS_IN_CACHE_LINE):
            prefetch(shift(pointer(cache.beliefs[slot]), cell))


@inline
def _reserve_posteriors(work: Work, job: Record) -> None:
    """A record that is tried again keeps those that it had. A slice that it withdraws now may then be among them."""
    outcome = work.outcomes[job.record]
    if outcome.first_posterior == NONE:
        counts = work.counts[0]
        outcome.first_posterior = counts.posteriors
        counts.posteriors += job.length - job.first_published + (job.withdrawn != NO_SLOT)
    job.first_posterior = outcome.first_posterior


@inline
def list_steps(model: NativeModel, cache: EntityCache, work: Work, job: Record, order: Ints, scratch: int) -> None:
    """Slices before `job.first_published` are worked out only if they are stale."""
    timing = model.slicing.timing
    start = min(cache.entities[job.row].fresh, job.first_published)
    set_ages(timing, cache, order, start, job.length)
    _reserve_posteriors(work, job)
    for position in range(start, job.length):
        own = order[position]
        slot = cache.slots[own]
        previous = EMPTY_SLOT
        prior = EMPTY_SLOT
        if slot.age:
            previous = order[position - 1]
            prior = _add_gap(cache, work, job, previous, slot.age, previous, scratch)
        step = _add_slice(model, cache, work, job, own, prior, own)
        step.position = position
        step.previous = previous
        _prefetch_belief(cache, prior)
        _prefetch_belief(cache, own)
        if position < job.first_published:
            continue
        step.posterior = job.first_posterior + position - job.first_published
        posterior = work.posteriors[step.posterior]
        posterior.record = job.record
        posterior.number = slot.number
        posterior.restarted = position > 0 and slot.age == 0
        posterior.shown = True
        posterior.newest = False
        posterior.smoothed = NEVER
        if timing.smooth:
            posterior.smoothed = _add_smoothing(model, cache, work, job, order, position, scratch + 1)


@inline
def list_trial(
    model: NativeModel, cache: EntityCache, trials: Work, index: int, order: Ints, start: int, left_out: int
) -> None:
    """Filters the slices from `start` on again, without one evidence column. Its results go to the row `index`."""
    scratch = begin_steps(trials, index)
    job = trials.jobs[index]
    prior = order[start - 1] if cache.slots[order[start]].age else EMPTY_SLOT
    for position in range(start, len(order)):
        age = cache.slots[order[position]].age
        if age:
            prior = _add_gap(cache, trials, job, order[position - 1], age, prior, scratch)
        step = _add_slice(model, cache, trials, job, order[position], prior, scratch)
        step.left_out = left_out
        prior = scratch
    trials.steps[job.end_step - 1].posterior = index
