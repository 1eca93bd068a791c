"""Alerts' changes to JSON events."""

from typing import Any

import msgspec

from streamdbn import limits
from streamdbn.publish.slice_times import iso_starts
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.signals.judging import CAUSES
from streamdbn.tracking.tracker import Outcome

_STATES = ("resolved", "firing")


class Driver(msgspec.Struct, gc=False):
    sensor: str
    effect: float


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
    def __init__(self, compiled: CompiledModel) -> None:
        config, variables = compiled.config, list(compiled.config.model.variables)
        self._time, self._names = config.time, list(config.alerts)
        self._drivers = [config.scored if a.subject.kind == "surprise" else variables for a in config.alerts.values()]
        self._model, self._approximate = config.model.label, not compiled.template.sectioning.exact
        # A name's control characters take six bytes each in JSON.
        names = 2 * (limits.ENTITY_NAME_BYTES + limits.RULE_NAME) + 3 * max(map(len, variables)) + len(self._model)
        self.longest = 6 * names + 512

    def events(self, outcome: Outcome) -> list[Event]:
        notices = outcome.notices
        if not len(notices):
            return []
        times: list[Any] = notices["number"].tolist()
        if self._time.slice:
            starts, places = iso_starts(self._time, notices["number"])
            times = list(map(starts.__getitem__, places.tolist()))
        keys = ("record", "alert", "number", "changes", "cause", "value", "named", "drivers", "effects")
        return [
            Event(
                f"{self._names[alert]}:{outcome.entities[record]}:{number}:{changes}",
                self._names[alert],
                outcome.entities[record],
                number,
                time,
                _STATES[changes % 2],
                CAUSES[cause],
                value,
                list(map(Driver, map(self._drivers[alert].__getitem__, drivers[:named]), effects)),
                self._model,
                self._approximate,
            )
            for time, record, alert, number, changes, cause, value, named, drivers, effects in zip(
                times, *(notices[key].tolist() for key in keys), strict=True
            )
        ]
