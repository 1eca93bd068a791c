"""One entity: its recent slices, and how its alerts stand and have changed."""

import msgspec
import numpy as np

from streamdbn.fleet.history import History
from streamdbn.fleet.trails import Singles, walk
from streamdbn.publish.alert_events import AlertEncoder, Driver, Event
from streamdbn.tracking.looks import Extent
from streamdbn.tracking.outcomes import Outcome
from streamdbn.tracking.signals.rules import value_of
from streamdbn.tracking.state import NEVER
from streamdbn.tracking.tracker import Tracker

_MOST_EVENTS = 20


class AlertStatus(msgspec.Struct):
    firing: bool
    drivers: list[Driver]  # those of the newest slice
    spells: list[tuple[int | None, int | None]]  # when it fired; None is before what is known, or not yet


class EntityView(msgspec.Struct):
    entity: str
    slices: list[int]
    series: list[list[float]]  # [drawn measures, slices]
    whole: bool  # false if earlier slices may have been dropped
    latest: list[float] | None  # by measure; None if it has had no reading since its reset
    alerts: list[AlertStatus]
    events: list[Event]  # the last few, oldest first


def view_entity(
    history: History, alert_encoder: AlertEncoder, tracker: Tracker, entity: str, most: int
) -> EntityView | None:
    """With at most `most` slices. None if the tracker has no such entity."""
    if entity in tracker.store.rows and history.unknown(tracker, [entity]):
        history.survey(tracker, [entity])
    if (place := history.places.get(tracker, {}).get(entity)) is None:
        return None
    (outcome,) = tracker.reader.look([entity], Extent.WITH_ALERTS)
    history.follow(place, outcome)
    slices, series, whole = _slices(history, place, outcome, most)
    events = alert_encoder.events(outcome._replace(alert_events=history.changes.of(place)))
    drivers = {event.alert: event.drivers for event in alert_encoder.events(outcome)}
    alerts = [
        AlertStatus(firing, drivers.get(rule.name, []), _spells([e for e in events if e.alert == rule.name], firing))
        for rule, firing in zip(history.layout.alerts, history.firing[place].tolist(), strict=True)
    ]
    latest = None if history.entries["newest"][place] == NEVER else history.latest[place].tolist()
    return EntityView(entity, slices, series.T.tolist(), whole, latest, alerts, events[-_MOST_EVENTS:])


def _slices(history: History, place: int, outcome: Outcome, most: int) -> tuple[list[int], Singles, bool]:
    """The open slices come from the entity's state, so they are there whatever its trail has lost."""
    trails, own, numbers = history.trails, history.entries[place], outcome.posteriors["number"]
    found, before = np.empty(most, np.int64), numbers.min(initial=np.iinfo(np.int64).max)
    count, whole = walk(trails, own["head"], before, found)
    points, shown = found[:count][::-1], numbers <= own["newest"]
    results = outcome.results[shown].T
    opened = np.array(
        [value_of(kind, column, results) for kind, column in history.sources[: history.layout.drawn]], np.float32
    )
    slices = np.append(trails.points["number"][points], numbers[shown])
    return slices[-most:].tolist(), np.r_[trails.values[points], opened.T][-most:], whole and len(slices) <= most


def _spells(events: list[Event], firing: bool) -> list[tuple[int | None, int | None]]:
    began_before = events[0].state == "resolved" if events else firing
    edges = [*[None] * began_before, *(event.slice for event in events), None]
    return list(zip(edges[::2], edges[1::2], strict=False))
