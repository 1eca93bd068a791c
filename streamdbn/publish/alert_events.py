"""Alerts' changes to JSON events."""

import math
from itertools import islice
from typing import Any

import msgspec
import numpy as np

from streamdbn import limits
from streamdbn.arrays import Records
from streamdbn.publish.slice_times import iso_starts
from streamdbn.tracking.cache import MOST_DRIVERS
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.outcomes import Outcome
from streamdbn.tracking.signals.judging import Cause
from streamdbn.tracking.state import NEVER

_STATES = ("resolved", "firing")
_CAUSES = {cause.value: cause.name.lower() for cause in Cause}


class Expected(msgspec.Struct, gc=False):
    mean: float
    sd: float
    read: float  # infinite, and so null, if the slice has no reading


class Driver(msgspec.Struct, gc=False, omit_defaults=True):
    sensor: str
    effect: float
    expected: Expected | None = None
    stuck: bool = False


class Event(msgspec.Struct, gc=False, omit_defaults=True):
    id: str
    alert: str
    entity: str
    slice: int
    time: str | int
    state: str
    cause: str
    value: float
    drivers: list[Driver]
    model: str
    approximate: bool = False


class AlertEncoder:
    """Owns the names that an event's numbers stand for."""

    def __init__(self, compiled: CompiledModel) -> None:
        config = compiled.config
        variables = list(config.model.variables)
        self._time = config.time
        self._names = compiled.alert_names
        self._variables = variables
        self._model = config.model.label
        self._approximate = not compiled.template.sectioning.exact
        names = 2 * (limits.ENTITY_NAME_BYTES + limits.RULE_NAME) + 3 * max(map(len, variables)) + len(self._model)
        # A name's control characters take six bytes each in JSON.
        self.longest = 6 * names + 1024

    def events(self, outcome: Outcome) -> list[Event]:
        found = outcome.alert_events
        if not len(found):
            return []
        times: list[Any] = found["number"].tolist()
        if self._time.slice:
            starts, places = iso_starts(self._time, found["number"])
            times = list(map(starts.__getitem__, places.tolist()))
        keys = ("record", "alert", "number", "changes", "cause", "value", "approximate")
        rows = zip(times, self._drivers(found), *(found[key].tolist() for key in keys), strict=True)
        return [
            Event(
                id=f"{self._names[alert]}:{outcome.entities[record]}:{number}:{changes}",
                alert=self._names[alert],
                entity=outcome.entities[record],
                slice=number,
                time=time,
                state=_STATES[changes % 2],
                cause=_CAUSES[cause],
                value=value,
                drivers=drivers,
                model=self._model,
                approximate=approximate or self._approximate,
            )
            for time, drivers, record, alert, number, changes, cause, value, approximate in rows
        ]

    def _drivers(self, found: Records) -> list[list[Driver]]:
        """Each event's."""
        counts = found["driver_count"]
        in_use = np.arange(MOST_DRIVERS) < counts[:, None]
        sensors = map(self._variables.__getitem__, found["drivers"][in_use].tolist())
        expected = (None if math.isnan(each[0]) else Expected(*each) for each in found["expected"][in_use].tolist())
        stuck = map(bool, found["stuck"][in_use].tolist())
        drivers = map(Driver, sensors, found["effects"][in_use].tolist(), expected, stuck)
        return [list(islice(drivers, count)) for count in counts.tolist()]


def order_of_moments(events: list[Event], found: Records) -> list[int]:
    """At each record, the silences that ran out come first, oldest first. `found` has the events' own records."""

    def place(index: int) -> tuple[int, bool, int, str]:
        deadline = int(found["deadline"][index])
        silent = deadline != NEVER
        return int(found["moment"][index]), not silent, deadline, events[index].entity if silent else ""

    return sorted(range(len(events)), key=place)
