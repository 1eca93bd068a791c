"""A slot's log: every reading of the variables whose repeats count, under `time.repeats: mean` or `each`.

The log is the state. Those variables' cells in the slot's evidence row are worked out from it by `summarise`.
"""

import math

import numpy as np

from streamdbn import limits
from streamdbn.arrays import Floats, Ints
from streamdbn.config import Config
from streamdbn.model import Variable
from streamdbn.native.jit import inline
from streamdbn.tape.evidence import Columns
from streamdbn.tape.operations import SOFT
from streamdbn.tape.repeats import LIKELIHOOD, Log
from streamdbn.tracking.state import EACH, LAST, MEAN, Fleet, Shape


def repeat_rules(config: Config) -> Ints:
    """LAST, MEAN or EACH for every variable."""
    repeats, variables = config.time.repeats, config.model.variables.values()
    sources = {variable.feature.source for variable in variables if variable.feature}

    def rule(variable: Variable) -> int:
        if repeats == "last" or variable.regime or not variable.reported:
            return LAST
        if repeats == "mean":
            return LAST if variable.discrete else MEAN
        # A feature takes one value from each slice.
        return MEAN if variable.name in sources else EACH

    return np.array(list(map(rule, variables)), np.int64)


def most_logged(config: Config, columns: Columns) -> int:
    return max(limits.READINGS_PER_SLICE, columns.width) if (repeat_rules(config) != LAST).any() else 0


def room_for_log(config: Config, columns: Columns) -> int:
    """A change of `time.repeats` can add one reading of every variable to a full log."""
    most = most_logged(config, columns)
    return most and most + columns.width


@inline
def append(fleet: Fleet, slot: int, column: int, time: int, value: float) -> None:
    """Past the log's end it only counts. The caller checks how far it has got."""
    if fleet.logged[slot] < fleet.logs.shape[1]:
        reading = fleet.logs[slot, fleet.logged[slot]]
        reading.column, reading.time, reading.value = column, time, value
    fleet.logged[slot] += 1


@inline
def _likelihoods(shape: Shape, column: int, value: float) -> int:
    return int(shape.states[column]) if value == SOFT else 0


@inline
def _is_given(shape: Shape, log: Log, at: int, given: Floats) -> bool:
    column, value = log[at]["column"], log[at]["value"]
    same: bool = value == given[column]
    for state in range(_likelihoods(shape, column, value) if same else 0):
        same &= log[at + 1 + state]["value"] == given[shape.soft_at[column] + state]
    return same


@inline
def extend_log(shape: Shape, fleet: Fleet, existing: int, spare: int, given: Floats, time: int, reset: bool) -> bool:
    """Gives the spare slot the slice's log and the record's readings. Says if any of those is not a repeat."""
    old, repeated, fleet.logged[spare] = fleet.logs[existing, : fleet.logged[existing]], fleet.tally, 0
    for column in range(len(repeated)):
        repeated[column] = False
    for at in range(len(old)):
        reading = old[at]
        if not reset or reading.time > time:
            append(fleet, spare, reading.column, reading.time, reading.value)
            if reading.time == time and reading.column != LIKELIHOOD:
                repeated[reading.column] |= _is_given(shape, old, at, given)
    kept = fleet.logged[spare]
    for column in range(len(repeated)):
        if shape.repeats[column] != LAST and not (math.isnan(given[column]) or repeated[column]):
            append(fleet, spare, column, time, given[column])
            for state in range(_likelihoods(shape, column, given[column])):
                append(fleet, spare, LIKELIHOOD, time, given[shape.soft_at[column] + state])
    return bool(fleet.logged[spare] > kept)


@inline
def summarise(shape: Shape, fleet: Fleet, slot: int) -> None:
    """A variable's tally is the count of its readings under MEAN, and under EACH one past the place of the latest."""
    log, evidence, tally = fleet.logs[slot, : fleet.logged[slot]], fleet.evidence[slot], fleet.tally
    for column in range(len(tally)):
        if shape.repeats[column] != LAST:
            evidence[column], fleet.times[slot, column], tally[column] = math.nan, 0, 0
    for at in range(len(log)):
        reading, column = log[at], log[at]["column"]
        reading.stands = 0
        if column == LIKELIHOOD:
            continue
        if shape.repeats[column] == MEAN:
            evidence[column] = reading.value + (evidence[column] if tally[column] else 0.0)
            tally[column] += 1
        elif not tally[column] or reading.time >= log[tally[column] - 1]["time"]:
            tally[column] = at + 1
    for column in range(len(tally)):
        if shape.repeats[column] == MEAN:
            evidence[column] /= tally[column]
        elif shape.repeats[column] == EACH and tally[column]:
            latest = log[tally[column] - 1]
            evidence[column], latest.stands = latest.value, 1
            for state in range(_likelihoods(shape, column, latest.value)):
                evidence[shape.soft_at[column] + state] = log[tally[column] + state]["value"]
