"""One entity: its recent slices, and how its alerts stand and have changed."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import msgspec
import numpy as np

from streamdbn.arrays import Floats, Ints, Records
from streamdbn.fleet.digits import shortened
from streamdbn.fleet.sensors import MOST_SENSORS, SensorChart, chart_sensors
from streamdbn.publish.alert_events import Event
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.signals.rules import value_of


class Past(NamedTuple):
    """What is known of an entity, oldest first."""

    slices: Ints
    results: Floats  # [slices, result columns]
    readings: Floats  # [slices, variables]
    events: list[Event]
    firing: Sequence[bool]  # by alert
    whole: bool  # false if it may have had earlier slices
    reset: int | None = None  # the slice of a reset that no reading has followed

    def last(self, count: int) -> "Past":
        return self._replace(
            slices=self.slices[-count:],
            results=self.results[-count:],
            readings=self.readings[-count:],
            whole=self.whole and len(self.slices) <= count,
        )


class Spell(NamedTuple):
    """When an alert was firing."""

    start: int | None  # None if that is not known
    end: int | None  # None if it still is


class AlertStatus(msgspec.Struct):
    firing: bool
    spells: list[Spell]


class EntityView(msgspec.Struct):
    entity: str
    slices: list[int]
    series: list[list[float]]  # [measures on charts, slices]
    sensors: list[SensorChart]
    alerts: list[AlertStatus]
    events: list[Event]  # oldest first
    whole: bool
    reset: int | None


def view_entity(compiled: CompiledModel, sources: Records, entity: str, past: Past) -> EntityView:
    """`sources` are those of the measures on charts."""
    series = shortened(*(np.asarray(value_of(watched, column, past.results.T)) for watched, column in sources.tolist()))
    sensors = list(islice(chart_sensors(compiled, past.results, past.readings), MOST_SENSORS))
    alerts = [
        AlertStatus(firing, _spells([event for event in past.events if event.alert == name], firing))
        for name, firing in zip(compiled.config.alerts, past.firing, strict=False)
    ]
    events = [event for event in past.events if event.alert in compiled.config.alerts]
    return EntityView(entity, past.slices.tolist(), series, sensors, alerts, events, past.whole, past.reset)


def _spells(events: list[Event], firing: bool) -> list[Spell]:
    """`events` are one alert's last few."""
    spells = []
    start = None
    for event in events:
        if event.state == "firing":
            start = event.slice
        else:
            spells.append(Spell(start, event.slice))
            start = None
    if firing:
        spells.append(Spell(start, None))
    return spells
