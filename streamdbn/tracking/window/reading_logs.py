"""A slot's log: every reading, in the order of arrival, of the variables that count each (`time.repeats: each`).

The log is the state. Those variables' cells in the slot's evidence row are worked out from it by `settle_log`.
"""

import math

from streamdbn.arrays import Floats, Records
from streamdbn.native.jit import apart, inline
from streamdbn.tape.repeats import LIKELIHOOD
from streamdbn.tracking.cache import EntityCache
from streamdbn.tracking.lists import append, items_of, resize
from streamdbn.tracking.window.slicing import Repeats, Slicing, likelihood_count


@apart
def log_reading(cache: EntityCache, slot: int, column: int, time: int, value: float) -> None:
    reading = append(cache.logs, slot)
    reading.column = column
    reading.time = time
    reading.value = value


@inline
def copy_log(cache: EntityCache, source: int, target: int, after: int) -> bool:
    """The readings after this time. Says whether any was left out."""
    originals = items_of(cache.logs, source)
    resize(cache.logs, target, 0)
    for reading in originals:
        if reading.time > after:
            log_reading(cache, target, reading.column, reading.time, reading.value)
    return bool(cache.logs.heads[target].length < len(originals))


@inline
def _is_logged(slicing: Slicing, log: Records, column: int, time: int, given: Floats) -> bool:
    for at in range(len(log)):
        same = log[at].column == column and log[at].time == time and log[at].value == given[column]
        if same:
            for state in range(likelihood_count(slicing, column, given[column])):
                same &= log[at + 1 + state].value == given[slicing.soft_at[column] + state]
        if same:
            return True
    return False


@inline
def add_to_log(slicing: Slicing, cache: EntityCache, slot: int, time: int, given: Floats) -> bool:
    """Adds a record's readings, but for those that have been sent before. Says whether there was any."""
    before = cache.logs.heads[slot].length
    for column in range(len(slicing.states)):
        if slicing.repeats[column] != Repeats.EACH or math.isnan(given[column]):
            continue
        if _is_logged(slicing, items_of(cache.logs, slot)[:before], column, time, given):
            continue
        log_reading(cache, slot, column, time, given[column])
        for state in range(likelihood_count(slicing, column, given[column])):
            log_reading(cache, slot, LIKELIHOOD, time, given[slicing.soft_at[column] + state])
    return bool(cache.logs.heads[slot].length > before)


@apart
def settle_log(slicing: Slicing, cache: EntityCache, slot: int) -> None:
    """Each variable's latest reading stands in the evidence row. Of two with one time, that is the later to arrive."""
    log = items_of(cache.logs, slot)
    evidence = cache.evidence[slot]
    times = cache.times[slot]
    for column in range(len(slicing.states)):
        if slicing.repeats[column] == Repeats.EACH:
            evidence[column] = math.nan
    for reading in log:
        if reading.column != LIKELIHOOD:
            times[reading.column] = reading.time
    for reading in log:
        if reading.column != LIKELIHOOD:
            times[reading.column] = max(times[reading.column], reading.time)
    for at in range(len(log) - 1, -1, -1):
        reading = log[at]
        column = reading.column
        reading.stands = column != LIKELIHOOD and reading.time == times[column] and math.isnan(evidence[column])
        if reading.stands:
            evidence[column] = reading.value
            for state in range(likelihood_count(slicing, column, reading.value)):
                evidence[slicing.soft_at[column] + state] = log[at + 1 + state].value
