"""Finds the sensors behind an alert: its last few slices are filtered again, once without each sensor."""

import math

from streamdbn.arrays import Floats, Ints, Record
from streamdbn.native.jit import inline
from streamdbn.tracking.execution import Machine, execute
from streamdbn.tracking.signals.judging import LIFE, SURPRISE
from streamdbn.tracking.state import DRIVERS, FIRST_SCRATCH, NOTICES, Fleet, Work
from streamdbn.tracking.window.steps import list_trial

_TINY = 2.0**-1022


@inline
def _rank(notice: Record, driver: int, effect: float, sign: int) -> None:
    """Keeps the few that did most to raise the alert."""
    place = notice.named
    while place and sign * effect > sign * notice.effects[place - 1]:
        if place < DRIVERS:
            notice.drivers[place], notice.effects[place] = notice.drivers[place - 1], notice.effects[place - 1]
        place -= 1
    if place < DRIVERS:
        notice.drivers[place], notice.effects[place] = driver, effect
        notice.named = min(notice.named + 1, DRIVERS)


@inline
def _measure(rule: Record, result: Floats) -> float:
    """A life's slices, or a probability's log odds."""
    if rule.kind == LIFE:
        return float(result[rule.column])
    return math.log(max(result[rule.column], _TINY)) - math.log(max(result[rule.column + 1], _TINY))


@inline
def _has_reading(fleet: Fleet, slots: Ints, column: int) -> bool:
    found = False
    for slot in slots:
        found |= not math.isnan(fleet.evidence[slot, column])
    return found


@inline
def _run_trials(machine: Machine, fleet: Fleet, work: Work, trials: Work, count: int) -> None:
    execute(machine, fleet, trials, count)
    for number in range(count):
        trial = trials.jobs[number]
        notice = work.notices[trial.record]
        rule = machine.rules.alerts[notice.alert]
        effect = _measure(rule, work.results[notice.post]) - _measure(rule, trials.results[number])
        if not math.isnan(effect):
            _rank(notice, trial.position, effect, rule.sign)


@inline
def explain(machine: Machine, fleet: Fleet, work: Work, trials: Work, first: int, scratch: int) -> None:
    """For the notices from `first` on. Their entities must have taken no record since."""
    count, room = 0, len(trials.steps) // len(trials.jobs)
    for index in range(first, work.counters[NOTICES]):
        notice = work.notices[index]
        rule, entity, order = machine.rules.alerts[notice.alert], fleet.entities[notice.row], fleet.order[notice.row]
        if notice.post < 0:
            continue
        if rule.kind == SURPRISE:
            for k in range(machine.scorer.sensors.shape[1]):
                score = work.results[notice.post, machine.scorer.column + 1 + k]
                if score > 0:
                    _rank(notice, k, score, 1)
            continue
        end = entity.length
        while fleet.slots[order[end - 1]].number != notice.number:
            end -= 1
        start = end - 1
        while start > max(end - rule.explained, entity.based) and fleet.slots[order[start]].age:
            start -= 1
        for column in machine.rules.sensors:
            if _has_reading(fleet, order[start:end], column):
                trial = trials.jobs[count]
                trial.record, trial.position, trial.first_post, trial.end = index, column, count, count * room
                list_trial(machine.shape, fleet, trials, trial, order[:end], start, FIRST_SCRATCH + count * scratch)
                count += 1
            if count == len(trials.jobs):
                _run_trials(machine, fleet, work, trials, count)
                count = 0
    if count:
        _run_trials(machine, fleet, work, trials, count)
