"""Finds the sensors behind an alert: its last few slices are filtered again, once without each sensor."""

import math

from streamdbn.arrays import Floats, Ints, Record
from streamdbn.native.jit import apart, inline
from streamdbn.tracking.cache import MOST_DRIVERS, EntityCache
from streamdbn.tracking.execution import execute
from streamdbn.tracking.native_model import NativeModel
from streamdbn.tracking.signals.rules import Watched
from streamdbn.tracking.steps import list_trial
from streamdbn.tracking.work import NONE, Work

_TINY = 2.0**-1022


@inline
def _rank(event: Record, driver: int, effect: float, sign: int) -> None:
    """Keeps the few that did most to raise the alert."""
    place = event.driver_count
    while place and sign * effect > sign * event.effects[place - 1]:
        if place < MOST_DRIVERS:
            event.drivers[place] = event.drivers[place - 1]
            event.effects[place] = event.effects[place - 1]
        place -= 1
    if place < MOST_DRIVERS:
        event.drivers[place] = driver
        event.effects[place] = effect
        event.driver_count = min(event.driver_count + 1, MOST_DRIVERS)


@inline
def _measure(rule: Record, results: Floats) -> float:
    """A life's slices, a value, or a probability's log odds."""
    if rule.watched != Watched.PROBABILITY:
        return float(results[rule.column])
    return math.log(max(results[rule.column], _TINY)) - math.log(max(results[rule.column + 1], _TINY))


@inline
def _has_reading(cache: EntityCache, slots: Ints, column: int) -> bool:
    found = False
    for slot in slots:
        found |= not math.isnan(cache.evidence[slot, column])
    return found


@inline
def _run_trials(model: NativeModel, cache: EntityCache, work: Work, trials: Work, count: int) -> None:
    execute(model, cache, trials, count)
    for index in range(count):
        trial = trials.trials[index]
        event = work.alert_events[trial.event]
        rule = model.rules.alerts[event.alert]
        effect = _measure(rule, work.results[event.posterior]) - _measure(rule, trials.results[index])
        if not math.isnan(effect):
            _rank(event, trial.left_out, effect, rule.sign)


@inline
def _rank_by_surprise(model: NativeModel, event: Record, results: Floats) -> None:
    for k, sensor in enumerate(model.scorer.sensors[0]):
        score = results[model.scorer.column + 1 + k]
        if score > 0:
            _rank(event, sensor.variable, score, 1)


@inline
def _explained_positions(cache: EntityCache, event: Record, slices: int) -> tuple[int, int]:
    """Up to so many slices of one history, ending with the event's."""
    entity = cache.entities[event.row]
    order = cache.order[event.row]
    end = entity.length
    while cache.slots[order[end - 1]].number != event.number:
        end -= 1
    start = end - 1
    while start > max(end - slices, entity.has_checkpoint) and cache.slots[order[start]].age:
        start -= 1
    return start, end


@apart
def find_drivers(model: NativeModel, cache: EntityCache, work: Work, trials: Work, first_event: int) -> None:
    """For the events from that one on. Their entities must have taken no record since."""
    count = 0
    for index in range(first_event, work.counts[0].alert_events):
        event = work.alert_events[index]
        rule = model.rules.alerts[event.alert]
        if event.posterior == NONE:
            continue
        if rule.watched == Watched.SURPRISE:
            _rank_by_surprise(model, event, work.results[event.posterior])
            continue
        start, end = _explained_positions(cache, event, rule.explained_slices)
        order = cache.order[event.row, :end]
        for column in model.rules.sensors:
            if _has_reading(cache, order[start:], column):
                trials.trials[count].event = index
                trials.trials[count].left_out = column
                list_trial(model, cache, trials, count, order, start, column)
                count += 1
            if count == len(trials.jobs):
                _run_trials(model, cache, work, trials, count)
                count = 0
    _run_trials(model, cache, work, trials, count)
