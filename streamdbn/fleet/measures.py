"""The numbers of a slice that are ranked and charted, and where each is among its results."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import msgspec

from streamdbn.arrays import int_fields
from streamdbn.config import Config
from streamdbn.config.forecasts import NumberPath
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.signals.rules import Watched

Unit = Literal["probability", "slices", "score", "value"]

_UNIT_OF_SUBJECT: dict[str, Unit] = {
    "probability": "probability",
    "life": "slices",
    "surprise": "score",
    "value": "value",
}
SOURCE = int_fields("watched", "column")  # as `value_of` takes them


class Measure(msgspec.Struct):
    """A number that each slice has, and by which the fleet can be ranked."""

    group: str  # "alert", or a part of the posterior record
    name: str  # of its alert, variable or forecast
    key: str  # its state, statistic or sensor, if it has one
    label: str  # no other measure has it, so it stands for this one in an address
    unit: Unit
    falling: bool = False  # whether lower is worse

    @property
    def scores_a_sensor(self) -> bool:
        return self.group == "surprise" and self.name == "sensors"


class Located(NamedTuple):
    measure: Measure
    watched: int
    column: int


def list_measures(compiled: CompiledModel) -> list[Located]:
    """The alerts' values come first."""
    found = [*_of_alerts(compiled), *_of_records(compiled)]
    labels = set()
    for measure, _, _ in found:
        while measure.label in labels:
            measure.label = f"{measure.group}:{measure.label}"
        labels.add(measure.label)
    return found


def _of_alerts(compiled: CompiledModel) -> Iterator[Located]:
    for (name, alert), rule in zip(compiled.config.alerts.items(), compiled.rules.alerts, strict=False):
        if unit := _UNIT_OF_SUBJECT.get(alert.subject.kind):
            yield Located(Measure("alert", name, "", name, unit, alert.falling), rule["watched"], rule["column"])


def _of_records(compiled: CompiledModel) -> Iterator[Located]:
    """Expected readings are left to the sensors' charts. The log likelihood is shown only if nothing else is."""
    config = compiled.config
    paths = [path for path in config.numbers if path[0] not in ("expected", "log_likelihood")]
    for path in paths or [("log_likelihood",)]:
        yield Located(_measure(config, path), Watched.VALUE, compiled.result_columns.columns[path])


def _measure(config: Config, path: NumberPath) -> Measure:
    """Its label is what an alert's `when` would call it."""
    match path:
        case ("surprise", "sensors", sensor):
            return Measure("surprise", "sensors", sensor, f"surprise.{sensor}", "score")
        case ("forecast", name, key) if config.forecasts[name].kind == "until":
            return Measure("forecast", name, key, f"{name}.{key}", "slices", falling=True)
        case (group, name, key) if _is_continuous(config, group, name):
            return Measure(group, name, key, f"{name}.{key}", "value")
        case ("forecast", name):
            return Measure("forecast", name, "", name, "probability")
        case (group, name, state):
            return Measure(group, name, state, f"{name}={state}", "probability")
    return Measure(path[0], path[0], "", path[0], "score")


def _is_continuous(config: Config, group: str, name: str) -> bool:
    if group == "forecast":
        return config.forecasts[name].continuous
    return not config.model.variables[name].discrete
