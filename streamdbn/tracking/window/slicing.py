"""All that the rules of time need to know of a model and a config, and the moves that they share."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn import limits
from streamdbn.arrays import Floats, Ints, Record
from streamdbn.config import Config
from streamdbn.model import Role, Variable
from streamdbn.model.renewals import showing
from streamdbn.native.jit import inline
from streamdbn.tape.evidence import Columns
from streamdbn.tape.operations import SOFT
from streamdbn.tracking.cache import EntityCache
from streamdbn.tracking.timing import Timing
from streamdbn.tracking.work import Work

# Under the default, all of an entity's recent slices keep at most so many readings apart. That bounds its stored row.
_SPANS_IN_WINDOW = 8192


class Repeats(IntEnum):
    """What several readings of one variable in a slice mean."""

    LAST = 0
    MEAN_BY_TIME = 1
    MEAN = 2
    EACH = 3


class Slicing(NamedTuple):
    timing: Timing
    states: Ints  # [variables]; 0 if continuous
    soft_at: Ints  # [variables]: the evidence column of its first likelihood
    repeats: Ints  # [variables]
    most_spans: int  # in a slice; 0 if no variable takes a mean
    most_logged: int  # in a slice; 0 if no variable counts each reading
    renewals: Ints  # [components]: the evidence column of its regime
    shows: NDArray[np.bool_]  # [components, variables]: whether the variable's readings are of that part


def repeat_rules(config: Config) -> Ints:
    setting = config.time.repeats
    variables = config.model.variables.values()
    feature_sources = {variable.feature.source for variable in variables if variable.feature}

    def rule(variable: Variable) -> Repeats:
        if setting == "last" or variable.regime or not variable.reported:
            return Repeats.LAST
        if setting == "each":
            # A feature takes one value from each slice, and a linked variable or a covariate has only one.
            has_one_value = variable.name in feature_sources or variable.role in (Role.LINKED, Role.COVARIATE)
            return Repeats.MEAN if has_one_value else Repeats.EACH
        if variable.discrete:
            return Repeats.LAST
        if setting == "mean":
            return Repeats.MEAN
        # With `step`, all of a slice's readings have one time, so each corrects the one before.
        return Repeats.MEAN_BY_TIME if config.time.slice else Repeats.LAST

    return np.array(list(map(rule, variables)), np.int64)


def read_slicing(config: Config, timing: Timing, columns: Columns, window: int = 0) -> Slicing:
    """`window` is the most slices that a stored row may have unpacked."""
    repeats = repeat_rules(config)
    most_spans = limits.READINGS_PER_SLICE
    if config.time.repeats == "mean_by_time":
        most_spans = min(most_spans, _SPANS_IN_WINDOW // max(config.time.recent_slices, window - config.kept_slices))
    averaged = int(np.isin(repeats, [Repeats.MEAN_BY_TIME, Repeats.MEAN]).sum())
    shows = np.zeros((len(columns.renewals), len(columns.variables)), bool)
    for row, component in zip(shows, columns.renewals, strict=True):
        row[[columns.number[name] for name in showing(config.model, component)]] = True
    return Slicing(
        timing,
        columns.states,
        columns.soft_at,
        repeats,
        most_spans=max(most_spans, 2 * averaged) if averaged else 0,
        most_logged=max(limits.READINGS_PER_SLICE, columns.width) if Repeats.EACH in repeats else 0,
        renewals=np.array(list(columns.renewals.values()), np.int64),
        shows=shows,
    )


@inline
def takes_mean(slicing: Slicing, column: int) -> bool:
    rule = slicing.repeats[column]
    return bool(rule == Repeats.MEAN_BY_TIME or rule == Repeats.MEAN)


@inline
def likelihood_count(slicing: Slicing, column: int, value: float) -> int:
    """How many likelihoods go with this value of a variable."""
    return int(slicing.states[column]) if value == SOFT else 0


@inline
def copy_reading(slicing: Slicing, source: Floats, target: Floats, column: int) -> None:
    target[column] = source[column]
    first = slicing.soft_at[column]
    for k in range(first, first + likelihood_count(slicing, column, source[column])):
        target[k] = source[k]


@inline
def copy_evidence(slicing: Slicing, source: Floats, target: Floats) -> None:
    for column in range(len(slicing.states)):
        copy_reading(slicing, source, target, column)


@inline
def remove(order: Ints, length: int, position: int, count: int) -> int:
    """Frees so many slots from this position on, and returns the new length."""
    for k in range(position, length - count):
        order[k], order[k + count] = order[k + count], order[k]
    return length - count


@inline
def set_ages(timing: Timing, cache: EntityCache, order: Ints, start: int, end: int) -> None:
    """For these positions. A history begins at the first slice, and again after each gap longer than `max_gap`."""
    for position in range(start, end):
        slot = cache.slots[order[position]]
        slot.age = 0
        if position:
            previous = cache.slots[order[position - 1]]
            gap = slot.number - previous.number
            if gap <= timing.max_gap:
                slot.age = previous.age + (1 if timing.pause else gap)


@inline
def reject(work: Work, job: Record, reason: int, number: int) -> Record:
    """Returns the rejection, for the caller to add what its reason needs."""
    counts = work.counts[0]
    rejection = work.rejections[counts.rejections]
    counts.rejections += 1
    rejection.record = job.record
    rejection.reason = reason
    rejection.number = number
    return rejection


@inline
def show_findings(slicing: Slicing, cache: EntityCache, work: Work, own: int, other: int) -> None:
    """Keeps two slots' evidence for the message of the newest rejection."""
    findings = work.findings[work.counts[0].rejections - 1]
    copy_evidence(slicing, cache.evidence[own], findings[0])
    copy_evidence(slicing, cache.evidence[other], findings[1])


@inline
def withdraw(slicing: Slicing, cache: EntityCache, work: Work, job: Record, reason: int, slot: int) -> None:
    """Reports that a slice is taken back. The caller takes it out of the window."""
    rejection = reject(work, job, reason, cache.slots[slot].number)
    rejection.source = cache.slots[slot].source
    show_findings(slicing, cache, work, slot, slot)
